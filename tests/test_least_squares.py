"""Least squares, online gradients and the Fisher metric, against closed forms and peers."""

import daqp
import numpy as np
import padasip
import pytest
import scipy.optimize
import sympy as sp
from support import Stepper, edited, run_firmware, verdicts

import adaptgen as ag

TARGETS = ["c", "numpy"]


def linear(size, geometry, dt=0.01, initial=0, outputs=(), **slots):
    m = ag.Model("fit", dt=dt)
    x, y, w = m.input("x", size), m.input("y"), m.estimate("w", size, initial=initial)
    m.adapt(w, ag.Regression(sp.Eq(y, w.dot(x))), geometry=geometry, **slots)
    for name in outputs:
        m.output(name, getattr(m, name)(w))
    return m


def data(size, samples, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    x, true = random.normal(size=(samples, size)), random.normal(size=size)
    return {"x": x, "y": x @ true + noise * random.normal(size=samples)}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("size", "forgetting", "covariance"), [(1, 1, 10), (4, 0.99, 10), (8, 0.95, 1000), (13, 1, 1)])
def test_it_is_padasips_rls(tmp_path, target, size, forgetting, covariance):
    log = data(size, 300)
    peer = padasip.filters.FilterRLS(size, mu=forgetting, eps=1 / covariance, w="zeros")
    expected = np.vstack([peer.run(log["y"], log["x"])[2][1:], peer.w])
    found = Stepper(linear(size, ag.LeastSquares(forgetting, covariance)), tmp_path).run(log, target)
    assert found["w"] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("target", TARGETS)
def test_the_implicit_gradient_is_padasips_nlms(tmp_path, target):
    log, gain, dt = data(5, 300), 40, 0.01
    peer = padasip.filters.FilterNLMS(5, mu=1, eps=1 / (gain * dt), w="zeros")
    expected = np.vstack([peer.run(log["y"], log["x"])[2][1:], peer.w])
    assert Stepper(linear(5, ag.Gain(gain), dt), tmp_path).run(log, target)["w"] == pytest.approx(expected, abs=1e-12)


def test_it_is_weighted_ridge_regression_about_the_initial_values(tmp_path):
    log, start, covariance = data(3, 40), np.array([1.0, -2, 3]), np.array([0.1, 1, 10])
    model = linear(3, ag.LeastSquares(0.9, list(covariance)), initial=list(start))
    fade, prior = 0.9 ** np.arange(39, -1, -1), np.diag(0.9**40 / covariance)
    expected = np.linalg.solve((log["x"].T * fade) @ log["x"] + prior, (log["x"].T * fade) @ log["y"] + prior @ start)
    assert Stepper(model, tmp_path).run(log)["w"][-1] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_with_no_prior_a_repeated_column_is_left_alone(tmp_path, precision):
    log = data(2, 500, noise=0.01)
    best = np.linalg.lstsq(log["x"], log["y"])[0]
    log["x"] = np.column_stack([log["x"], 0.3 * log["x"][:, 0].astype(precision)])
    found = Stepper(linear(3, ag.LeastSquares(covariance=sp.oo)), tmp_path).run(log, "c", precision)["w"][-1]
    assert found == pytest.approx([*best, 0], abs=1e-5)


@pytest.mark.parametrize("idle", ["0, 0, 0", "1, 0.5f, -0.3f"])
def test_ten_million_idle_samples_do_not_wind_it_up(tmp_path, idle):
    main = f"""
        static fit_instance c; fit_outputs out; uint32_t seed = 1; int faults = 0;
        float w[3] = {{1, -2, 0.5f}}, idle[3] = {{{idle}}};
        fit_init(&c);
        for (long k = 0; k < 10001500; ++k) {{
            fit_inputs in = {{.y = 0}};
            if (k == 10000500) {{ for (int i = 0; i < 3; ++i) printf("%g ", c.estimates.w[i]); w[0] = 3; w[2] = -1; }}
            for (int i = 0; i < 4; ++i) {{
                seed = seed * 1664525u + 1013904223u;
                const float draw = (float)(seed >> 8) / 8388608 - 1;
                if (i < 3) in.x[i] = k < 500 || k >= 10000500 ? draw : idle[i];
                in.y += i < 3 ? w[i] * in.x[i] : 0.01f * draw;
            }}
            faults += fit_step(&c, &in, &out) != FIT_OK;
        }}
        for (int i = 0; i < 3; ++i) printf("%g ", c.estimates.w[i]);
        printf("%d", faults);"""
    *values, faults = run_firmware(linear(3, ag.LeastSquares(0.99)), tmp_path, main, "float32")
    assert faults == 0
    assert values == pytest.approx([1, -2, 0.5, 3, -2, -1], abs=0.03)


def test_forgetting_bounds_the_covariance(tmp_path):
    controller = Stepper(linear(3, ag.LeastSquares(0.9, 100)), tmp_path).controller()
    for _ in range(600):
        controller.step(x=[1e-3, 1, 1], y=1)
    root = np.sqrt(controller.learning.w_pivots)[:, None] * controller.learning.w_upper
    assert 100 < np.linalg.inv(root.T @ root).diagonal().max() < 2 * 100 / 0.9**6


@pytest.mark.parametrize("target", TARGETS)
def test_a_box_gives_the_best_fit_inside_it(tmp_path, target):
    log = data(4, 60)
    log["x"] = log["x"] @ np.triu(np.ones((4, 4)))
    model = linear(4, ag.LeastSquares(covariance=100), constraint=ag.Projection(ag.Box(-0.4, 0.4)))
    found = Stepper(model, tmp_path).run(log, target)
    for k in (2, 10, 59):
        x, y, edge = log["x"][: k + 1], log["y"][: k + 1], np.full(4, 0.4)
        expected = daqp.solve(x.T @ x + np.eye(4) / 100, -x.T @ y, np.eye(4), edge, -edge, np.zeros(4, np.int32))[0]
        assert found["w"][k] == pytest.approx(expected, abs=1e-8)
    assert not found["status"].any()
    assert np.abs(found["w"]).max() == pytest.approx(0.4)


def test_a_ball_gives_the_best_fit_inside_it(tmp_path):
    log = data(3, 80)
    log["x"] = log["x"] * [1, 5, 0.3]
    found = Stepper(linear(3, ag.LeastSquares(), constraint=ag.Projection(ag.Ball(0.2))), tmp_path).run(log)

    def ridge(price):
        return np.linalg.solve(log["x"].T @ log["x"] + price * np.eye(3), log["x"].T @ log["y"])

    price = scipy.optimize.brentq(lambda price: np.linalg.norm(ridge(price)) - 0.2, 0, 1e6)
    assert found["w"][-1] == pytest.approx(ridge(price), abs=1e-7)


@pytest.mark.parametrize("target", TARGETS)
def test_the_spread_is_the_standard_error(tmp_path, target):
    log = data(3, 200)
    found = Stepper(linear(3, ag.LeastSquares(covariance=sp.oo), outputs=["spread"]), tmp_path).run(log, target)
    squares = np.linalg.lstsq(log["x"], log["y"])[1][0]
    expected = np.sqrt(squares / 197 * np.linalg.inv(log["x"].T @ log["x"]).diagonal())
    assert found["spread"][-1] == pytest.approx(expected)


def test_the_fit_goes_on_from_estimates_that_the_caller_sets(tmp_path):
    controller = Stepper(linear(2, ag.LeastSquares(covariance=1)), tmp_path).controller()
    controller.estimates.w[:] = [5, 7]
    controller.step(x=[1, 0], y=7)
    assert controller.estimates.w == pytest.approx([6, 7])


@pytest.mark.parametrize("target", TARGETS)
def test_a_weighted_vector_equation(tmp_path, target):
    m = ag.Model("fit", dt=0.01)
    x, y, a, b = m.input("x"), m.input("y", 2), m.estimate("a"), m.estimate("b")
    equation = sp.Eq(y, sp.Matrix([a * x + b, b * x**2]))
    m.adapt([a, b], ag.Regression(equation, weight=[1, 9]), geometry=ag.LeastSquares(covariance=sp.oo))
    random = np.random.default_rng(1)
    xs, ys = random.normal(size=30), random.normal(size=(30, 2))
    rows = np.vstack([np.column_stack([xs, xs**0]), np.column_stack([0 * xs, 3 * xs**2])])
    found = Stepper(m, tmp_path).run({"x": xs, "y": ys}, target)
    assert [found["a"][-1], found["b"][-1]] == pytest.approx(np.linalg.lstsq(rows, (ys * [1, 3]).T.ravel())[0])


def test_a_nonlinear_equation_uses_its_jacobian(tmp_path):
    m = ag.Model("fit", dt=0.01)
    x, y, a, b = m.input("x"), m.input("y"), m.estimate("a", initial=1), m.estimate("b", initial=1)
    m.adapt([a, b], ag.Regression(sp.Eq(y, a * sp.exp(-b * x))), geometry=ag.LeastSquares(0.95, 10))
    xs = np.random.default_rng(0).uniform(0, 2, 600)
    found = Stepper(m, tmp_path).run({"x": xs, "y": 2 * np.exp(-0.7 * xs)})
    assert [found["a"][-1], found["b"][-1]] == pytest.approx([2, 0.7], abs=1e-8)
    assert verdicts(m)["linearisation"] == "undecided"


@pytest.mark.parametrize("target", TARGETS)
def test_a_row_that_is_not_finite_is_rejected(tmp_path, target):
    m = ag.Model("fit", dt=0.01)
    x, y, w = m.input("x"), m.input("y"), m.estimate("w")
    m.adapt(w, ag.Regression(sp.Eq(y, w * sp.sqrt(x))), geometry=ag.LeastSquares())
    assert list(Stepper(m, tmp_path).run({"x": [1, -1, 4], "y": [1, 1, 2]}, target)["status"]) == [0, 2, 0]


def composite(geometry, **regression):
    m = ag.Model("composite", dt=0.001)
    x, u, a = m.state("x", initial=1), m.control("u"), m.unknown("a", 2, true=[2, -1])
    basis, a_hat, target = sp.Matrix([x, sp.cos(x)]), m.estimate("a_hat", 2, of=a), sp.sin(m.t)
    m.ode(x, a.dot(basis) + u)
    m.feedback(u, m.d(target) - 2 * (x - target) - a_hat.dot(basis))
    fit = ag.Regression(sp.Eq(m.d(x), a_hat.dot(basis) + u), **regression)
    m.adapt(a_hat, ag.Lyapunov((x - target) ** 2 / 2, error=x - target), fit, geometry=geometry)
    return m


@pytest.mark.parametrize(
    ("geometry", "regression"),
    [
        (ag.LeastSquares(0.999, 10), {"filter": 20}),
        (ag.LeastSquares(), {"filter": 20}),
        (ag.Gain(5), {"filter": 20, "memory": ag.Forgetting(0.5)}),
        (ag.Gain(5), {"filter": 20, "memory": ag.Window(2)}),
        (ag.Gain(5), {"memory": ag.HistoryStack(8, window=0.05)}),
    ],
)
def test_composite_adaptation_is_proved_and_finds_the_parameters(geometry, regression):
    model = composite(geometry, **regression)
    assert verdicts(model)["cancellation"] == "proved"
    result = ag.simulate(model, seconds=15)
    assert result.final["a_hat"] == pytest.approx([2, -1], abs=0.005)
    assert result.peak["u"] < 20


def test_a_composite_equation_with_a_wrong_sign_is_pointed_out(tmp_path):
    wrong = edited("wing_rock_concurrent", tmp_path, ("u + W_hat.dot(basis))", "u - W_hat.dot(basis))"))
    assert verdicts(wrong)["consistent_loss"] == "undecided"


def test_the_tracking_error_pushes_through_the_covariance(tmp_path):
    m = ag.Model("pushed", dt=0.1)
    x, u, z, y, a = m.state("x"), m.control("u"), m.input("z", 2), m.input("y"), m.unknown("a", 2)
    a_hat = m.estimate("a_hat", 2, of=a)
    m.ode(x, a.dot(z) + u)
    m.feedback(u, -x - a_hat.dot(z))
    objectives = ag.Lyapunov(x**2 / 2, error=x), ag.Regression(sp.Eq(y, a_hat.dot(z)))
    m.adapt(a_hat, *objectives, geometry=ag.LeastSquares(covariance=3))
    log, theta, information = data(2, 20), np.zeros(2), np.eye(2) / 3
    errors = np.linspace(-1, 2, 20)
    for row, target, error in zip(log["x"], log["y"], errors, strict=True):
        information += np.outer(row, row)
        theta += np.linalg.solve(information, row * (target - row @ theta + 0.1 * error))
    assert Stepper(m, tmp_path).run({"x": errors, "z": log["x"], "y": log["y"]})["a_hat"][-1] == pytest.approx(theta)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("decay", [0, 0.5, 1])
@pytest.mark.parametrize("shape", ["box", "ball"])
def test_online_gradient_is_greedy_projection(tmp_path, target, decay, shape):
    log, theta, expected = data(3, 100), np.zeros(3), []
    for k, (x, y) in enumerate(zip(log["x"], log["y"], strict=True), 1):
        theta = theta + 0.3 / k**decay * (y - x @ theta) * x
        theta = theta.clip(-0.5, 0.5) if shape == "box" else theta * min(1, 0.5 / np.linalg.norm(theta))
        expected.append(theta)
    region = ag.Box(-0.5, 0.5) if shape == "box" else ag.Ball(0.5)
    model = linear(3, ag.OnlineGradient(0.3, decay), constraint=ag.Projection(region))
    assert Stepper(model, tmp_path).run(log, target)["w"] == pytest.approx(np.array(expected), abs=1e-10)
    assert verdicts(model)["descent"] == "proved"


@pytest.mark.parametrize("target", TARGETS)
def test_the_fisher_metric_learns_badly_scaled_estimates_alike(tmp_path, target):
    log, scales = data(3, 400, noise=0), np.array([1, 100, 0.01])
    model = linear(3, ag.Natural(ag.Fisher(rate=0.5, floor=1e-12), gain=2))
    plain = Stepper(model, tmp_path).run(log, target)["w"]
    scaled = Stepper(model, tmp_path).run(log | {"x": log["x"] * scales}, target)["w"]
    assert scaled[-1] * scales == pytest.approx(plain[-1], abs=1e-4)
    true = np.linalg.lstsq(log["x"], log["y"])[0]
    # Every error falls at about the gain, here for four seconds.
    assert 1e-5 < np.linalg.norm(plain[-1] - true) / np.linalg.norm(true) < 2e-3


@pytest.mark.parametrize("target", TARGETS)
def test_the_excitation_signal_bounds_the_least_eigenvalue(tmp_path, target):
    log = data(3, 1500)
    log["x"][500:, 2] = log["x"][500:, 0]
    level = Stepper(linear(3, ag.Gain(1), outputs=["excitation"]), tmp_path).run(log, target)["excitation"]
    for k in (100, 499, 1499):
        x = log["x"][: k + 1]
        least = np.linalg.eigvalsh((x.T * 0.01 * np.exp(-0.01 * np.arange(k, -1, -1))) @ x)[0]
        assert least / 3 <= level[k] <= least
    assert level[-1] < 1e-3 * level[499]


def test_a_signal_that_is_read_before_it_is_computed_is_that_of_the_last_step(tmp_path):
    m = ag.Model("fit", dt=0.01)
    x, early, late = m.input("x"), m.estimate("early"), m.estimate("late")
    m.adapt(early, ag.Loss((early - m.excitation(late)) ** 2), geometry=ag.Gain(1e12))
    m.adapt(late, ag.Regression(sp.Eq(1, late * x)))
    m.output("level", m.excitation(late))
    found = Stepper(m, tmp_path).run({"x": np.linspace(1, 2, 20)})
    assert found["early"] == pytest.approx([0, *found["level"][:-1]])


def test_a_gate_on_excitation_opens_by_itself(tmp_path):
    m = ag.Model("fit", dt=0.01)
    x, y, w = m.input("x", 2), m.input("y"), m.estimate("w", 2)
    fit = ag.Regression(sp.Eq(y, w.dot(x)), filter=100)
    m.adapt(w, fit, geometry=ag.LeastSquares(), when=m.excitation(w) > 0.01)
    log = data(2, 400, noise=0)
    true = np.linalg.lstsq(log["x"], log["y"])[0]
    log["x"][:200], log["y"][:200] = 1, true.sum()
    found = Stepper(m, tmp_path).run(log)["w"]
    assert not found[:200].any()
    assert found[-1] == pytest.approx(true, abs=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: linear(2, ag.LeastSquares(1.5)), "forgetting factor is 1.5"),
        (lambda: linear(2, ag.LeastSquares(covariance=0)), "covariance is 0"),
        (lambda: linear(2, ag.LeastSquares(covariance=[1, 2, 3])), "3 entries"),
        (lambda: linear(2, ag.LeastSquares(), leakage=0.1), "does not go with SigmaModification"),
        (lambda: linear(2, ag.OnlineGradient(0)), "step is 0"),
        (lambda: linear(2, ag.OnlineGradient(1, decay=2)), "decay is 2"),
        (lambda: linear(2, ag.Gain(1), outputs=["spread"]), "has no spread"),
        (lambda: linear(300, ag.LeastSquares()), "limit is 256"),
        (lambda: composite(ag.OnlineGradient(1), filter=1), "not sound on a tracking error"),
        (lambda: composite(ag.Natural(ag.Fisher()), filter=1), "not sound on a tracking error"),
        (lambda: composite(ag.LeastSquares(covariance=sp.oo), filter=1), "first gain"),
        (lambda: composite(ag.Gain(1)), "give ag.Regression a filter"),
        (lambda: composite(ag.Gain(1), filter=-1), "bandwidth is -1"),
        (lambda: composite(ag.Gain(1), filter=1, memory=30), "memory is 30"),
        (lambda: composite(ag.Gain(1), filter=1, memory=ag.Window(1e6)), "the limit is"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ag.ModelError, match=message):
        ag.derive(make())
