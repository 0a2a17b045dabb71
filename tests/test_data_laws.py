"""Filters, lags, memories, discrete plants and uneven samples."""

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import sympy as sp
from support import Stepper, edited, verdicts

import adaptgen as ag

TARGETS = ["c", "numpy"]
EXACT = ag.LeastSquares(covariance=sp.oo)
WING_ROCK = [0.8, 0.2314, 0.6918, -0.6245, 0.0095, 0.0214]


def oscillator(uneven=False, filter=30):
    m = ag.Model("oscillator", dt=0.002, uneven=uneven)
    q, k, c = m.input("q"), m.estimate("k"), m.estimate("c")
    m.adapt([k, c], ag.Regression(sp.Eq(m.d(q, 2), -k * q - c * m.d(q)), filter=filter), geometry=EXACT)
    return m


def ringing(time):
    """It solves q'' = -25.04 q - 0.4 q'."""
    return np.exp(-0.2 * time) * np.cos(5 * time)


@pytest.mark.parametrize("target", TARGETS)
def test_the_filter_is_scipys_bilinear_one_on_central_differences(tmp_path, target):
    q = ringing(0.002 * np.arange(1500)) + 1e-4 * np.random.default_rng(0).normal(size=1500)
    raw = np.column_stack([-q[1:-1], -(q[2:] - q[:-2]) / 0.004, np.diff(q, 2) / 0.002**2])
    rows = scipy.signal.lfilter(*scipy.signal.bilinear([900], [1, 60, 900], fs=500), raw, axis=0)[166:]
    found = Stepper(oscillator(), tmp_path).run({"q": q}, target)
    assert not found["k"][:168].any()
    assert [found["k"][-1], found["c"][-1]] == pytest.approx(np.linalg.lstsq(rows[:, :2], rows[:, 2])[0], rel=1e-8)
    assert [found["k"][-1], found["c"][-1]] == pytest.approx([25.04, 0.4], rel=2e-3)


@pytest.mark.parametrize(("target", "precision"), [("c", "float64"), ("c", "float32"), ("numpy", "float64")])
def test_uneven_samples_and_a_long_gap(tmp_path, target, precision):
    intervals = np.random.default_rng(0).uniform(0.0005, 0.004, 3000)
    intervals[1500] = 0.7
    log = {"q": ringing(np.cumsum(intervals)), "dt": intervals}
    found = Stepper(oscillator(uneven=True), tmp_path).run(log, target, precision)
    assert [found["k"][-1], found["c"][-1]] == pytest.approx([25.04, 0.4], rel=1e-3)


def test_a_fourth_derivative(tmp_path):
    m = ag.Model("beam", dt=0.005)
    q, a, b = m.input("q"), m.estimate("a"), m.estimate("b")
    m.adapt([a, b], ag.Regression(sp.Eq(m.d(q, 4), a * m.d(q, 2) + b * q), filter=20), geometry=EXACT)
    time = 0.005 * np.arange(3000)
    found = Stepper(m, tmp_path).run({"q": np.sin(time) + np.cos(2 * time)})
    assert [found["a"][-1], found["b"][-1]] == pytest.approx([-5, -4], rel=1e-3)


def test_friction_is_formed_from_the_raw_difference_and_then_filtered(tmp_path):
    m = ag.Model("joint", dt=0.001)
    q, torque, w = m.input("q"), m.input("torque"), m.estimate("w", 3)
    terms = sp.Matrix([m.d(q, 2), m.d(q), sp.sign(m.d(q))])
    m.adapt(w, ag.Regression(sp.Eq(torque, w.dot(terms)), filter=10), geometry=EXACT)
    t = 0.001 * np.arange(10_000)
    rate = 3 * np.cos(3 * t) + 3.5 * np.cos(7 * t)
    applied = 0.5 * (-9 * np.sin(3 * t) - 24.5 * np.sin(7 * t)) + 0.2 * rate + 0.7 * np.sign(rate)
    found = Stepper(m, tmp_path).run({"q": np.sin(3 * t) + 0.5 * np.sin(7 * t), "torque": applied})
    assert found["w"][-1] == pytest.approx([0.5, 0.2, 0.7], rel=1e-3)


@pytest.mark.parametrize("declared_first", [True, False])
def test_a_states_derivative_is_recovered_from_the_plant(declared_first):
    """The mass divides, another state shares the unknown, and the control is held between samples."""
    m = ag.Model("cart", dt=0.01)
    other, v, u = m.state("other", initial=0), m.state("v"), m.control("u")
    mass, drag = m.unknown("mass", true=2, positive=True), m.unknown("drag", true=0.5)
    w = m.estimate("w", 2)
    plant = [(other, -drag * other), (v, (u - drag * v) / mass)]
    for equation in plant if declared_first else []:
        m.ode(*equation)
    m.adapt(w, ag.Regression(sp.Eq(u, w[0] * m.d(v) + w[1] * v), filter=10), geometry=EXACT)
    for equation in [] if declared_first else plant:
        m.ode(*equation)
    m.feedback(u, sp.sign(sp.sin(2 * m.t)))
    assert ag.simulate(m, seconds=10).final["w"] == pytest.approx([2, 0.5], rel=1e-3)


@pytest.mark.parametrize("plant", ["mass", "time constant", "squared", "nominal"])
def test_plants_that_are_not_linear_in_an_unknown_or_have_none(plant):
    m = ag.Model("first_order", dt=0.002)
    x, u, c, w = m.state("x"), m.control("u"), m.unknown("c", true=2), m.estimate("w", 2)
    rate, expected = {
        "mass": (u / c, [2, 0]),
        "time constant": ((u - x) / c, [2, 1]),
        "squared": (u - c**2 * x, [1, 4]),
        "nominal": (u - x, [-3, 2]),
    }[plant]
    m.ode(x, rate)
    m.feedback(u, sp.sin(m.t) + sp.cos(4 * m.t))
    equation = sp.Eq(m.d(x), w[0] * x + w[1] * u) if plant == "nominal" else sp.Eq(m.d(w[0] * x) + w[1] * x, u)
    m.adapt(w, ag.Regression(equation, filter=20), geometry=EXACT)
    m.scenario("real", odes={x: 2 * u - 3 * x} if plant == "nominal" else None)
    assert ag.simulate(m).final["w"] == pytest.approx(expected, abs=1e-3)


def test_an_arms_accelerations_are_recovered_through_its_mass_matrix():
    m = ag.Model("arm", dt=0.001)
    q, v, u = m.state("q", 2), m.state("v", 2), m.control("u", 2)
    a, a_hat = m.unknown("a", 3, true=[3.34, 0.97, 1.04]), m.estimate("a_hat", 3)

    def mass(p):
        return sp.Matrix(
            [[p[0] + 2 * p[2] * sp.cos(q[1]), p[1] + p[2] * sp.cos(q[1])], [p[1] + p[2] * sp.cos(q[1]), p[1]]]
        )

    def coriolis(p):
        return p[2] * sp.sin(q[1]) * sp.Matrix([-v[1] * (2 * v[0] + v[1]), v[0] ** 2])

    m.ode(q, v)
    m.ode(v, mass(a).LUsolve(u - coriolis(a)))
    m.feedback(u, sp.Matrix([sp.sin(m.t), sp.cos(3 * m.t)]) - v - q)
    m.adapt(a_hat, ag.Regression(sp.Eq(u, mass(a_hat) * m.d(q, 2) + coriolis(a_hat)), filter=20), geometry=EXACT)
    assert ag.simulate(m, seconds=10).final["a_hat"] == pytest.approx([3.34, 0.97, 1.04], abs=1e-3)


@pytest.mark.parametrize("target", TARGETS)
def test_rejected_samples_do_not_corrupt_differences_or_lags(tmp_path, target):
    q, log = ringing(0.002 * np.arange(3000)), arx_log()
    q[::97], q[1000:1100], log["y"][::13] = np.nan, np.nan, np.nan
    found = Stepper(oscillator(), tmp_path).run({"q": q}, target)
    assert [found["k"][-1], found["c"][-1]] == pytest.approx([25.04, 0.4], rel=1e-3)
    assert Stepper(arx(), tmp_path).run(log, target)["w"][-1] == pytest.approx([1.5, -0.7, 0.5], abs=1e-12)


def test_a_control_and_its_first_lag_are_one_signal():
    m = ag.Model("fir", dt=1)
    y, u, w = m.input("y"), m.control("u"), m.estimate("w", 2)
    m.feedback(u, -y)
    m.adapt(w, ag.Regression(sp.Eq(y, w[0] * u + w[1] * m.lag(u))))
    with pytest.raises(ag.ModelError, match="for the one before"):
        ag.derive(m)


@pytest.mark.parametrize("features", [ag.RadialBasis([-1, 0, 1], 0.8), ag.Fourier(5, seed=2)], ids=str)
@pytest.mark.parametrize("outputs", [None, 2])
def test_least_squares_writes_a_bank_out(tmp_path, features, outputs):
    def model(geometry):
        m = ag.Model("curve", dt=1)
        x, y = m.input("x"), m.input("y", outputs)
        f = m.estimate("f", of=m.unknown_function("h", x, outputs), features=features)
        m.adapt(f, ag.Regression(sp.Eq(y, f)), geometry=geometry)
        return m

    x = np.random.default_rng(0).uniform(-2, 2, 50)
    y, rows = (
        np.column_stack([np.sin(x), x**2][: outputs or 1]),
        np.array([features.vector(p).T for p in x], float)[:, 0],
    )
    found = Stepper(model(EXACT), tmp_path).run({"x": x, "y": y})
    assert found["f_weights"][-1].ravel() == pytest.approx(np.linalg.lstsq(rows, y)[0].T.ravel(), rel=1e-6)
    # Those are the features of the fused bank, whose first step is along them.
    fused = Stepper(model(ag.OnlineGradient(1)), tmp_path).run({"x": x, "y": y})
    assert np.ravel(fused["f"][0]) == pytest.approx(y[0] * (rows[0] @ rows[0]))


def test_a_bank_in_concurrent_learning_and_behind_a_lag():
    basis, true = ag.RadialBasis([-1, 0, 1], 0.8), [1, -2, 0.5]
    for discrete in (False, True):
        m = ag.Model("field", dt=0.01)
        x, u = m.state("x"), m.control("u")
        h = m.unknown_function("h", x, true=basis.vector(x).dot(true))
        h_hat, error = m.estimate("h_hat", of=h, features=basis), x - sp.sin(m.t)
        m.feedback(u, sp.cos(m.t) - 3 * error - h_hat)
        if discrete:
            m.difference(x, x + 0.01 * (h + u))
            m.adapt(
                h_hat, ag.Regression(sp.Eq(100 * (x - m.lag(x)), m.lag(h_hat) + u)), geometry=ag.OnlineGradient(0.02, 0)
            )
        else:
            m.ode(x, h + u)
            stack = ag.Regression(sp.Eq(m.d(x), h_hat + u), memory=ag.HistoryStack(10))
            m.adapt(h_hat, ag.Lyapunov(error**2 / 2, error=error), stack, geometry=ag.Gain(5))
            assert [verdicts(m)[name] for name in ("cancellation", "approximation")] == ["proved", "assumed"]
        assert ag.simulate(m, seconds=60).final["h_hat_weights"] == pytest.approx(true, abs=0.01)


def arx(uneven=False):
    m = ag.Model("arx", dt=0.1, uneven=uneven)
    y, u, w = m.input("y"), m.input("u"), m.estimate("w", 3)
    m.adapt(w, ag.Regression(sp.Eq(y, w[0] * m.lag(y) + w[1] * m.lag(y, 2) + m.lag(w[2] * u))), geometry=EXACT)
    return m


def arx_log(samples=60):
    u = np.random.default_rng(0).normal(size=samples + 20)
    return {"u": u[20:], "y": scipy.signal.lfilter([0, 0.5], [1, -1.5, 0.7], u)[20:]}


@pytest.mark.parametrize("target", TARGETS)
def test_lags_wait_for_real_samples(tmp_path, target):
    assert Stepper(arx(), tmp_path).run(arx_log(), target)["w"][-1] == pytest.approx([1.5, -0.7, 0.5], abs=1e-12)


def test_lags_do_not_reach_across_a_missing_row():
    log = arx_log()
    log["y"][30] = np.nan
    result = ag.replay(arx(), log)
    assert result.skipped_rows == 1
    assert result.final["w"] == pytest.approx([1.5, -0.7, 0.5], abs=1e-12)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("glitch", [-1, 1e30])
@pytest.mark.parametrize("delayed", ["lag", "filter"])
def test_a_bad_value_does_not_stick_among_the_past_samples(tmp_path, target, glitch, delayed):
    m = ag.Model("root", dt=0.01)
    x, y, w, t = m.input("x"), m.input("y"), m.estimate("w"), 0.01 * np.arange(200)
    term, log = w * x * sp.sqrt(x), {"x": np.full(200, 4.0), "y": 16 * t if delayed == "filter" else 16 + 0 * t}
    fit = ag.Regression(sp.Eq(y, m.lag(term))) if delayed == "lag" else ag.Regression(sp.Eq(m.d(y), term), filter=50)
    m.adapt(w, fit, geometry=ag.LeastSquares())
    log["x"][5] = glitch
    found = Stepper(m, tmp_path).run(log, target, "float32")
    assert list(found["status"][found["status"] > 0]) == [3]
    assert found["w"][-1] == pytest.approx(2, rel=1e-4)


def remembering(memory, geometry, size=3, **slots):
    m = ag.Model("fit", dt=0.1)
    x, y, w = m.input("x", size), m.input("y"), m.estimate("w", size)
    m.adapt(w, ag.Regression(sp.Eq(y, w.dot(x)), memory=memory), geometry=geometry, **slots)
    return m


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("memory", "weight"),
    [(ag.Forgetting(0.7), lambda age: np.exp(-0.07 * age)), (ag.Window(0.8), lambda age: age < 8)],
)
def test_a_memory_gives_the_implicit_step_on_its_integral(tmp_path, target, memory, weight):
    random = np.random.default_rng(0)
    x, y, theta, expected = random.normal(size=(40, 3)), random.normal(size=40), np.zeros(3), []
    for k in range(40):
        weighted = x[: k + 1].T * 0.1 * weight(np.arange(k, -1, -1))
        theta = np.linalg.solve(np.eye(3) + 0.5 * weighted @ x[: k + 1], theta + 0.5 * weighted @ y[: k + 1])
        expected.append(theta)
    found = Stepper(remembering(memory, ag.Gain(5)), tmp_path).run({"x": x, "y": y}, target)
    assert found["w"] == pytest.approx(np.array(expected), abs=1e-10)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_least_squares_on_a_window_forgets_a_glitch_and_holds_when_idle(tmp_path, precision):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3))
    x[50] *= 1e4
    x[300:] = 0
    y = x @ [1, 2, 3] + 0.1 * random.normal(size=400) * x.any(axis=1)
    model = remembering(ag.Window(2), ag.LeastSquares())
    found = Stepper(model, tmp_path).run({"x": x, "y": y}, "c", precision)["w"]
    assert found[199] == pytest.approx(np.linalg.lstsq(x[180:200], y[180:200])[0], abs=1e-4)
    assert found[-1] == pytest.approx(found[325])
    assert np.abs(found[-1] - [1, 2, 3]).max() < 1


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_least_squares_on_a_window_keeps_to_a_box(tmp_path, precision):
    random = np.random.default_rng(0)
    x = random.normal(size=(100, 3))
    y = x @ [0.5, 2, -3] + 0.1 * random.normal(size=100)
    model = remembering(ag.Window(1), ag.LeastSquares(), constraint=ag.Projection(ag.Box(-1, 1)))
    found = Stepper(model, tmp_path).run({"x": x, "y": y}, "c", precision)
    assert not found["status"].any()
    assert found["w"][-1] == pytest.approx(scipy.optimize.lsq_linear(x[-10:], y[-10:], (-1, 1)).x, abs=1e-4)


def exchanged_by_svd(rows, size):
    """The least singular value under the classical rule, which tries the candidate in every slot."""
    stack = rows[:size]
    for row in rows[size:]:
        tried = np.repeat(stack[None], size + 1, axis=0)
        tried[np.arange(size), np.arange(size)] = row
        stack = tried[np.linalg.svd(tried)[1][:, -1].argmax()]
    return np.linalg.svd(stack)[1][-1]


def test_the_stack_never_lowers_its_least_singular_value(tmp_path):
    stepper, ratios = Stepper(remembering(ag.HistoryStack(12), ag.Gain(1e4), 4), tmp_path), []
    for seed in range(5):
        controller, least = stepper.controller(), []
        rows = np.sin(0.02 * np.arange(700)[:, None] * np.random.default_rng(seed).uniform(0.5, 2, 4)) * [1, 2, 0.5, 1]
        for row in [*rows, *[rows[-1]] * 50]:
            controller.step(x=row, y=row.sum())
            least.append(np.linalg.svd(controller.learning.w_points[:, :4])[1][-1])
        assert np.all(np.diff(least)[np.array(least[:-1]) > 1e-5] >= -1e-12)
        assert controller.estimates.w == pytest.approx(np.ones(4), abs=1e-9)
        ratios.append(least[-1] / exchanged_by_svd(rows, 12))
    assert np.median(ratios) > 0.95


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_concurrent_learning_finds_the_wing_rock_weights(tmp_path, precision):
    integral = ag.simulate("wing_rock_concurrent", precision=precision).final["W_hat"]
    measured = edited("wing_rock_concurrent", tmp_path, ("sp.Eq(m.d(p),", 'sp.Eq(m.input("a", simulated=m.d(p)),'))
    assert np.linalg.norm(np.subtract(ag.simulate(measured, precision=precision).final["W_hat"], WING_ROCK)) < 0.05
    assert np.linalg.norm(np.subtract(integral, WING_ROCK)) < 0.1


@pytest.mark.parametrize(("scenario", "settles"), [("exact_model", 4.83), ("learning", 4.88), ("wrong_model", None)])
def test_the_no_regret_pendulum(scenario, settles):
    result = ag.simulate("no_regret_pendulum", scenario)
    distance = np.hypot(result["q"] - np.pi, result["v"])
    if settles is None:
        assert result.final["q"] == pytest.approx(3.76752, abs=1e-5)
        return
    assert result.time[np.flatnonzero(distance >= 0.05)[-1] + 1] == pytest.approx(settles, abs=0.015)
    assert result.final["q"] == pytest.approx(np.pi, abs=1e-6)
    assert (np.linalg.norm(np.subtract(result.final["theta"], [-12, -10, 10, 12])) > 5) == (scenario == "learning")


def test_the_regressions_median_error_and_its_regret(tmp_path):
    stepper, errors = Stepper(ag.load("rbf_regression"), tmp_path), []

    def features(x):
        return np.exp(-(((x[:, None] - [-1, -1 / 3, 1 / 3, 1]) / [1, 1 / 3, 1 / 3, 1]) ** 2))

    for seed in range(50):
        random, controller = np.random.default_rng(seed), stepper.controller()
        true, controller.estimates.theta[:] = random.uniform(-1, 1, (2, 4))
        x, history = random.uniform(-2, 2, 1000), []
        for point, target in zip(x, features(x) @ true, strict=True):
            history.append(controller.estimates.theta.copy())
            controller.step(x=point, y=target)
        misses = np.array(history) - true
        errors.append(np.mean((misses[[0, 100, 999]] @ features(np.linspace(-2, 2, 200)).T) ** 2, axis=1))
        slopes = (misses * features(x)).sum(axis=1) * np.linalg.norm(features(x), axis=1)
        regret = ((misses * features(x)).sum(axis=1) ** 2).sum() / 2
        assert regret < 16 * 1000**0.5 / 4 + 2 * np.abs(slopes).max() ** 2 * (1000**0.5 - 0.5)
    assert np.log10(np.median(errors, axis=0)) == pytest.approx(np.log10([0.43, 4e-4, 3e-9]), abs=0.7)


@pytest.mark.parametrize("backend", TARGETS)
def test_discrete_and_continuous_states_move_together(backend):
    m = ag.Model("hybrid", dt=0.5)
    x, count, z = m.state("x"), m.state("count", initial=1), m.internal("z", 2, initial=[0, 1])
    m.ode(x, count)
    m.difference(count, 2 * count)
    m.difference(z, [z[1], z[0] + z[1]])
    m.output("fibonacci", z[0])
    result = ag.simulate(m, seconds=3, backend=backend)
    assert result["x"] == pytest.approx((2.0 ** np.arange(7) - 1) / 2)
    assert list(result["fibonacci"]) == [0, 1, 1, 2, 3, 5, 8]
    assert "next(count) = 2*count" in str(ag.derive(m))


@pytest.mark.parametrize("target", TARGETS)
def test_uneven_samples_move_time_and_internal_states_correctly(tmp_path, target):
    m = ag.Model("smooth", dt=0.01, uneven=True)
    r, z, clock = m.input("r"), m.internal("z"), m.internal("clock")
    m.ode(z, 5 * (r - z))
    m.ode(clock, 2 * m.t)
    for name, value in {"now": m.t, "smoothed": z, "area": clock}.items():
        m.output(name, value)
    random = np.random.default_rng(0)
    intervals, signal, expected = random.uniform(0.001, 0.2, 50), random.normal(size=50), [0]
    for interval, held in zip(intervals[1:], signal, strict=False):
        expected.append(held + (expected[-1] - held) * np.exp(-5 * interval))
    found = Stepper(m, tmp_path).run({"r": signal, "dt": intervals}, target)
    assert found["now"] == pytest.approx(np.cumsum(intervals) - intervals[0])
    assert found["area"] == pytest.approx(found["now"] ** 2)
    assert found["smoothed"] == pytest.approx(expected, abs=1e-6)
    refused = Stepper(m, tmp_path).run({"r": np.ones(5), "dt": [0, 0, -1, np.nan, 0.01]}, target)
    assert list(refused["status"]) == [0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "name", ["mrac", "bounded_mrac", "inertia_barrier", "shared_budget", "sparse_mirror", "lti_fourier", "double_well"]
)
def test_an_uneven_model_fed_evenly_is_the_even_one(name):
    model = ag.load(name)
    even, uneven = (ag.simulate(each, seconds=1) for each in (model, model.resampled(model.dt, uneven=True)))
    for signal, history in (even.signals | even.errors).items():
        assert (uneven.signals | uneven.errors)[signal] == pytest.approx(history, abs=1e-6)


def test_the_claims_of_an_uneven_model_say_what_was_read():
    assert verdicts(oscillator(uneven=True))["uneven_samples"] == "assumed"


def test_a_lyapunov_function_of_a_discrete_state_is_refused():
    m = ag.Model("discrete", dt=0.1)
    x, u, k = m.state("x"), m.control("u"), m.estimate("k")
    m.difference(x, x + u)
    m.feedback(u, k * x)
    m.adapt(k, ag.Lyapunov(x**2, error=x))
    with pytest.raises(ag.ModelError, match="moves by"):
        ag.derive(m)
    with pytest.raises(ag.ModelError, match="already has its equation"):
        m.ode(x, u)
