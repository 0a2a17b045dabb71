"""Laws against closed forms and independent solvers, and the ways in which a sampled law can go wrong."""

import daqp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import sympy as sp
from support import Stepper

import adaptgen as ag

GAIN = np.array([[2, 0.9, 0], [0.9, 1, 0.2], [0, 0.2, 0.5]])
PRECISIONS = pytest.mark.parametrize("precision", ["float32", "float64"])


def regression(size, dt=0.01, initial=0, **slots):
    """y = phi·theta. A slot may be a function of theta."""
    m = ag.Model("fit", dt=dt)
    phi, y, theta = m.input("phi", size), m.input("y"), m.estimate("theta", size, initial=initial)
    slots = {name: slot(theta) if callable(slot) else slot for name, slot in slots.items()}
    m.adapt(theta, ag.Regression(sp.Eq(y, phi.dot(theta))), **slots)
    return m


def descent(loss, size, dt=0.01, initial=0, **slots):
    m = ag.Model("descent", dt=dt)
    m.input("unused", simulated=0)
    theta = m.estimate("theta", size, initial=initial)
    m.adapt(theta, ag.Loss(loss(theta)), **{name: s(theta) if callable(s) else s for name, s in slots.items()})
    return m


def history(model, folder, samples, precision="float64"):
    run = Stepper(model, folder).run({"unused": np.zeros(samples)}, "c", precision, ["-O1"])
    assert not run["status"].any()
    return run["theta"]


def cycled(rows, targets, rounds):
    return {"phi": np.tile(rows, (rounds, 1)), "y": np.tile(targets, rounds)}


def bowl(curvature, centre):
    return lambda theta: (theta - sp.Matrix(centre)).dot(sp.Matrix(curvature) * (theta - sp.Matrix(centre))) / 2


def test_the_implicit_step_is_normalised_lms(tmp_path):
    random = np.random.RandomState(0)
    inputs = {"phi": 10 * random.normal(size=(200, 4)), "y": random.normal(size=200)}
    found, theta = Stepper(regression(4, geometry=ag.Gain(7)), tmp_path).run(inputs)["theta"], np.zeros(4)
    for phi, y, after in zip(*inputs.values(), found, strict=True):
        theta = theta + phi * (y - phi @ theta) / (1 / 0.07 + phi @ phi)
        assert after == pytest.approx(theta, abs=1e-13)


def test_the_gradient_law_ends_at_the_nearest_interpolant(tmp_path):
    rows, y, start = np.array([[1, 2, -1], [0.5, -1, 3]]), np.array([1, 2]), np.array([0.3, -0.2, 1])
    final = Stepper(regression(3, initial=start, geometry=ag.Gain(GAIN)), tmp_path).run(cycled(rows, y, 5000))["theta"][
        -1
    ]
    assert final == pytest.approx(
        start + GAIN @ rows.T @ np.linalg.solve(rows @ GAIN @ rows.T, y - rows @ start), abs=1e-10
    )


@pytest.mark.parametrize(
    ("potential", "slope"),
    [
        (lambda t: ag.PNorm(1.2), lambda v: np.sign(v) * abs(v) ** 0.2),
        (lambda t: ag.PNorm(4), lambda v: v**3),
        (lambda t: ag.Entropy(), np.log),
        (lambda t: ag.Hypentropy(0.01), lambda v: np.arcsinh(100 * v)),
        (lambda t: sum(t.applyfunc(sp.cosh)), np.sinh),
        (lambda t: -sum(t.applyfunc(sp.log)), lambda v: -1 / v),
        (lambda t: t.dot(t) ** 2 + t.dot(t), lambda v: (4 * v @ v + 2) * v),
    ],
)
def test_a_mirror_law_ends_at_the_interpolant_of_least_divergence(potential, slope, tmp_path):
    """It is the one interpolant at which the potential's gradient has moved along the rows."""
    random = np.random.RandomState(1)
    rows, start = random.normal(size=(2, 5)), random.uniform(0.3, 0.6, 5).round(2)
    y = rows @ random.uniform(0.2, 2, 5)
    model = regression(5, initial=start, geometry=lambda theta: ag.Mirror(potential(theta), 20))
    final = Stepper(model, tmp_path).run(cycled(rows, y, 3000))["theta"][-1]
    assert rows @ final == pytest.approx(y, abs=1e-9)
    assert scipy.linalg.null_space(rows).T @ (slope(final) - slope(start)) == pytest.approx(0, abs=1e-8)


def test_the_sparse_example_finds_the_two_terms():
    final, truth = ag.simulate("sparse_mirror").final, [0, 0, 1.5, 0, 0, 0, 0, -1, 0, 0, 0, 0]
    assert (
        np.abs(np.subtract(final["sparse"], truth)).max()
        < 0.1
        < 0.8
        < np.abs(np.subtract(final["euclidean"], truth)).max()
    )


@pytest.mark.parametrize("geometry", [ag.Gain(3), ag.Gain(GAIN), ag.Mirror(ag.Hypentropy(1), 3)])
def test_sigma_modification_rests_at_the_ridge_solution(geometry, tmp_path):
    gramian, ideal = np.array([[2, 1, 0], [1, 0.5, 0], [0, 0, 3]]), np.array([1, -2, 0.5])
    final = history(descent(bowl(gramian, ideal), 3, dt=0.1, geometry=geometry, leakage=0.4), tmp_path, 3000)[-1]
    assert final == pytest.approx(np.linalg.solve(gramian + 0.4 * np.eye(3), gramian @ ideal), abs=1e-10)


def test_projection_on_a_half_space(tmp_path):
    normal, push = np.array([1, -2, 0.5]), np.array([3, -1, 2])
    limit = lambda theta: ag.Projection(ag.Inequalities([theta.dot(normal) <= 0.7]))  # noqa: E731
    model = descent(lambda theta: -theta.dot(push), 3, dt=1, geometry=ag.Gain(GAIN), constraint=limit)
    z = GAIN @ push
    expected = z - GAIN @ normal * (normal @ z - 0.7) / (normal @ GAIN @ normal)
    assert history(model, tmp_path, 1)[0] == pytest.approx(expected, abs=1e-12)


@PRECISIONS
@pytest.mark.parametrize("stiffness", [2.1, 100, 1e5])
@pytest.mark.parametrize(
    "loss",
    [bowl([[1, 0.2], [0.2, 0.5]], [1, -1]), lambda t: sp.log(sp.cosh(t[0] - 1)) + sp.log(sp.cosh(t[0] + t[1]))],
    ids=["quadratic", "log_cosh"],
)
def test_the_step_is_stable_at_any_gain(loss, stiffness, precision, tmp_path):
    theta = history(descent(loss, 2, initial=[-4, 9], geometry=ag.Gain(100 * stiffness)), tmp_path, 300, precision)
    assert np.abs(theta).max() < 10
    assert theta[-1] == pytest.approx([1, -1], abs=1e-5)


@pytest.mark.parametrize("kind", [ag.Projection, ag.Barrier, lambda region: ag.PrimalDual(region, 10)])
@pytest.mark.parametrize("geometry", [ag.Gain(50), ag.Gain(20 * GAIN), ag.Mirror(ag.Hypentropy(1), 20)])
def test_a_constrained_law_rests_at_the_constrained_optimum(kind, geometry, tmp_path):
    """Clipping under a full gain, or projecting an implicit step in the gain alone, would rest elsewhere."""
    curvature, centre = np.array([[3, 1, 0.5], [1, 2, 0], [0.5, 0, 1]]), np.array([2, 0.3, -3])
    model = descent(bowl(curvature, centre), 3, geometry=geometry, leakage=0.2, constraint=kind(ag.Box(-1, 1)))
    optimum = daqp.solve(curvature + 0.2 * np.eye(3), -curvature @ centre, np.eye(3), np.ones(3), -np.ones(3))[0]
    assert history(model, tmp_path, 5000)[-1] == pytest.approx(optimum, abs=1e-8)


@PRECISIONS
@pytest.mark.parametrize("gain", [5, [[5, 2], [2, 3]]])
@pytest.mark.parametrize("kind", [ag.Projection, lambda region: ag.Barrier(region, 3)])
def test_estimates_that_slide_along_a_ball_stay_in_it(kind, gain, precision, tmp_path):
    angle = 0.02 * np.arange(3000)
    m = ag.Model("circle", dt=0.01)
    pull, theta = m.input("pull", 2), m.estimate("theta", 2)
    m.adapt(theta, ag.Loss(-pull.dot(theta)), geometry=ag.Gain(gain), constraint=kind(ag.Ball(1)))
    run = Stepper(m, tmp_path).run({"pull": 3 * np.column_stack([np.cos(angle), np.sin(angle)])}, "c", precision)
    slack = 1 - np.square(run["theta"]).sum(axis=1)
    assert 0 <= slack.min() < 1e-4
    if kind is not ag.Projection:
        assert (slack[1:] >= np.exp(-0.03) * slack[:-1] - 40 * np.finfo(precision).eps).all()


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_a_bound_holds_where_float32_has_no_number_for_it(target, tmp_path):
    inputs = {"phi": np.ones((40, 2)), "y": np.repeat([9, -9], 20)}
    model = regression(2, geometry=ag.Gain(50), constraint=ag.Projection(ag.Box(-0.1, 0.3)))
    theta = Stepper(model, tmp_path).run(inputs, target, "float32")["theta"]
    assert -0.1 <= theta.min() < -0.0999999
    assert 0.2999999 < theta.max() <= 0.3


def test_multipliers_do_not_swing_in_a_direction_without_excitation(tmp_path):
    limit = lambda theta: ag.PrimalDual(ag.Inequalities([sp.Eq(theta[1], 1)]), gain=4)  # noqa: E731
    theta = history(descent(lambda t: t[0] ** 2, 2, initial=[1, 3], constraint=limit), tmp_path, 2000)
    assert np.abs(theta[1000:, 1] - 1).max() < 1e-3


@pytest.mark.parametrize("potential", [ag.Hypentropy(0.1), ag.Entropy()])
def test_a_mirror_map_neither_overflows_nor_oscillates(potential, tmp_path):
    inputs = {"phi": np.full((60, 1), 10), "y": np.repeat([5000, 3], 30)}
    run = Stepper(regression(1, initial=0.1, geometry=ag.Mirror(potential, 50)), tmp_path).run(inputs, "c", "float32")
    theta = run["theta"][:, 0]
    assert not run["status"].any()
    assert (theta[29], theta[59]) == pytest.approx((500, 0.3), rel=1e-4)
    assert 0.2999 < theta.min() <= theta.max() < 500.01


def test_a_share_that_has_underflowed_comes_back(tmp_path):
    m = ag.Model("experts", dt=1)
    cost, theta = m.input("cost", 3), m.estimate("theta", 3, initial=1 / 3)
    m.adapt(theta, ag.Loss(cost.dot(theta)), geometry=ag.Mirror(ag.Entropy()), constraint=ag.Projection(ag.Simplex()))
    costs = np.array([[-300, 0, 0], [-300, 0, 0], [600, 1, 2]])
    shares = Stepper(m, tmp_path).run({"cost": costs}, "c", "float32")["theta"]
    assert shares[1].tolist() == [1, 0, 0]
    assert shares[2] == pytest.approx(scipy.special.softmax(-costs.sum(axis=0)), abs=1e-4)


def test_a_mirror_law_goes_on_from_an_estimate_that_the_caller_has_set(tmp_path):
    controller = Stepper(regression(2, initial=1, geometry=ag.Mirror(ag.Entropy())), tmp_path).controller()
    controller.estimates.theta[0] = 7
    controller.step(phi=[0, 1], y=1)
    assert controller.estimates.theta == pytest.approx([7, 1], rel=1e-14)


@pytest.mark.parametrize("target", ["c", "numpy"])
@pytest.mark.parametrize("deadzone", [0.01, ag.Deadzone(0.01, smoothing=0.1), None])
def test_everything_is_finite_at_rest(deadzone, target, tmp_path):
    m = ag.Model("rest", dt=0.01)
    x, u, theta = m.state("x", 2), m.control("u", 2), m.estimate("theta", 2, initial=1)
    m.ode(x, -x + u - m.unknown("ideal", 2))
    m.feedback(u, theta)
    m.adapt(theta, ag.Lyapunov(x.dot(x), error=x), deadzone=deadzone, leakage=ag.EModification(1))
    run = Stepper(m, tmp_path).run({"x": [[0, 0], [0.05 * bool(deadzone), 0], [1, 0]]}, target)
    assert not run["status"].any()
    assert (run["theta"][:2] == 1).all()
    assert (run["theta"][2] < 1).all()


def test_a_deadzone_stops_the_drift_that_noise_causes():
    def drift(**slots):
        m = ag.Model("drift", dt=0.01)
        x, u, k = m.state("x"), m.control("u"), m.estimate("k", initial=-2)
        m.ode(x, m.unknown("a", true=1) * x + u)
        m.feedback(u, k * x)
        m.adapt(k, ag.Lyapunov(x**2 / 2, error=x), geometry=ag.Gain(50), **slots)
        m.scenario("noisy", seconds=300, noise={x: 0.05})
        return abs(ag.simulate(m).final["k"] + 2)

    assert drift() > 20
    assert drift(deadzone=0.3**2 / 2) == 0
    assert drift(leakage=ag.SigmaModification(0.05, center=-2)) < 0.1


@pytest.mark.parametrize(
    "slots",
    [
        {},
        {"constraint": ag.Projection(ag.Box(0, 200))},
        {"geometry": ag.Mirror(ag.Hypentropy(1), 0.01)},
        {"inertia": 0.1},
    ],
    ids=["plain", "box", "mirror", "inertia"],
)
def test_small_steps_add_up_in_float32(slots, tmp_path):
    model = descent(lambda theta: (theta - 100) ** 2 / 2, None, dt=1e-4, initial=99, **slots)
    assert history(model, tmp_path, 150_000, "float32")[-1] == pytest.approx(100, abs=1e-4)


def test_the_inertial_tuner_follows_its_differential_equation(tmp_path):
    mass, damping, curvature = np.array([[2, 0.5], [0.5, 1]]), np.diag([0.3, 0.6]), np.array([[3, 1], [1, 2]])
    exact = scipy.integrate.solve_ivp(
        lambda t, s: [*s[2:], *np.linalg.solve(mass, -curvature @ s[:2] - damping @ s[2:])],
        (0, 4),
        [1, -1, 0, 0],
        rtol=1e-10,
        atol=1e-12,
    ).y[:2, -1]
    misses = []
    for dt in (2e-3, 1e-3):
        model = descent(bowl(curvature, [0, 0]), 2, dt, [1, -1], inertia=ag.Inertia(mass, damping))
        misses.append(np.abs(history(model, tmp_path, round(4 / dt))[-1] - exact).max())
    assert misses[1] < 2e-3
    assert misses[0] / misses[1] == pytest.approx(2, rel=0.05)


def test_a_high_order_barrier_brakes_as_its_equation_says(tmp_path):
    """Pushed hard from rest, the slack follows h'' + 5h' + 6h = 0."""
    limit = ag.Barrier(ag.Box(upper=1), rate=(2, 3))
    theta = history(descent(lambda t: -100 * t, None, 1e-3, inertia=ag.Inertia(1, 0), constraint=limit), tmp_path, 3000)
    time = 1e-3 * np.arange(1, 3001)
    assert 1 - theta == pytest.approx(3 * np.exp(-2 * time) - 2 * np.exp(-3 * time), abs=1e-3)


def test_a_natural_law_with_the_curvature_as_its_metric_is_newtons(tmp_path):
    loss = lambda t: sp.exp(t[0] + t[1]) + 50 * (t[0] - t[1]) ** 2 - 2 * (t[0] + t[1])  # noqa: E731
    model = descent(loss, 2, 1e-3, [1, 0.5], geometry=lambda t: ag.Natural(sp.hessian(loss(t), t)))
    a, b = history(model, tmp_path, 1000)[-1]
    # Newton's flow makes the gradient decay as exp(-t).
    assert (np.exp(a + b) - 2, a - b) == pytest.approx(np.array([np.exp(1.5) - 2, 0.5]) / np.e, rel=2e-3)


def test_a_natural_law_does_not_step_out_of_its_metric(tmp_path):
    model = descent(lambda t: 300 * t, None, initial=1, geometry=lambda t: ag.Natural(1 / t))
    assert (history(model, tmp_path, 20) > 0).all()


def test_a_kink_in_a_regularizer_does_not_stop_the_others(tmp_path):
    lasso = lambda theta: ag.Regularizer(sum(theta.applyfunc(sp.Abs)) / 2)  # noqa: E731
    theta = history(descent(bowl(np.eye(3), [2, 0.2, -1]), 3, leakage=lasso), tmp_path, 3000)
    assert theta[-1] == pytest.approx([1.5, 0, -0.5], abs=0.01)


def test_a_regression_that_is_not_linear_in_its_estimates(tmp_path):
    m = ag.Model("decay", dt=0.1)
    x, y, a, b = m.input("x"), m.input("y"), m.estimate("a", initial=1), m.estimate("b")
    m.adapt([a, b], ag.Regression(sp.Eq(y, a * sp.exp(-b * x))), geometry=ag.Gain(100))
    x = np.random.RandomState(0).uniform(0, 2, 500)
    run = Stepper(m, tmp_path).run({"x": x, "y": 3 * np.exp(-1.5 * x)})
    assert (run["a"][-1], run["b"][-1]) == pytest.approx((3, 1.5), abs=1e-8)


def test_groups_that_share_an_equation_are_stable_together(tmp_path):
    m = ag.Model("groups", dt=1)
    phi, y, parts = m.input("phi", 4), m.input("y"), [m.estimate(name) for name in "abcd"]
    for part in parts:
        m.adapt(part, ag.Regression(sp.Eq(y, phi.dot(sp.Matrix(parts)))), geometry=ag.Gain(0.5))
    phi = np.random.RandomState(0).normal(size=(3000, 4)) + 1
    run = Stepper(m, tmp_path).run({"phi": phi, "y": phi @ [1, 2, 3, 4]})
    assert [run[name][-1] for name in "abcd"] == pytest.approx([1, 2, 3, 4], abs=1e-6)


def test_composite_adaptation_finds_the_parameters_sooner():
    def miss(composite):
        m = ag.Model("composite", dt=0.001)
        x, u, r = m.state("x"), m.control("u"), m.input("r", simulated=sp.sin(4 * m.t), derivatives=1)
        ideal, terms = m.unknown("ideal", 2, true=[1, -2]), sp.Matrix([x, 1])
        m.ode(x, terms.dot(ideal) + u)
        theta, rate = m.estimate("theta", 2, of=ideal), m.input("rate", simulated=m.d(x))
        m.feedback(u, m.d(r) - 10 * (x - r) - terms.dot(theta))
        fit = [ag.Regression(sp.Eq(rate, terms.dot(theta) + u))] * composite
        m.adapt(theta, ag.Lyapunov((x - r) ** 2 / 2, error=x - r), *fit, geometry=ag.Gain(2))
        return np.abs(np.subtract(ag.simulate(m, seconds=20).final["theta"], [1, -2])).max()

    assert miss(composite=True) < miss(composite=False) / 100


@pytest.mark.parametrize("region", [lambda k: ag.Box(-1, k), ag.Ball], ids=["box", "ball"])
def test_a_tunable_that_empties_the_set_stops_the_learning(region, tmp_path):
    m = ag.Model("retuned", dt=1)
    theta, limit = m.estimate("theta"), m.tunable("limit", 1)
    m.adapt(theta, ag.Loss(-theta), constraint=ag.Projection(region(limit)))
    controller = Stepper(m, tmp_path).controller()
    for limit, status, expected in ((0.5, "OK", 0.5), (-2, "NOT_LEARNED", 0.5), (0.25, "OK", 0.25)):
        controller.tunables.limit = limit
        assert (controller.step().status.name, controller.estimates.theta) == (status, pytest.approx(expected))


@PRECISIONS
@pytest.mark.parametrize("p", [1.1, 3, 6])
def test_a_p_norm_law_leaves_a_corner_of_the_simplex(p, precision, tmp_path):
    phi = np.random.RandomState(0).normal(size=(3000, 3))
    y = np.concatenate([phi[:1000] @ [3, -1, -1], phi[1000:] @ [0.2, 0.3, 0.5]])
    model = regression(3, initial=1 / 3, geometry=ag.Mirror(ag.PNorm(p), 5), constraint=ag.Projection(ag.Simplex()))
    run = Stepper(model, tmp_path).run({"phi": phi, "y": y}, "c", precision)
    assert run["theta"][999, 0] > 0.9
    assert run["theta"][-1] == pytest.approx([0.2, 0.3, 0.5], abs=1e-4)
    # Above 2 the map is infinitely steep just where the corner is, and the solver may reach its cap there.
    assert not run["status"][1500 * (p > 2) :].any()


def test_a_high_order_barrier_adds_no_energy(tmp_path):
    limit = ag.Barrier(ag.Box(lower=-1), rate=2)
    theta = history(
        descent(lambda t: 50 * t**2, None, 1e-3, -0.9, inertia=ag.Inertia(1, 0), constraint=limit), tmp_path, 3000
    )
    assert np.abs(theta).max() <= 0.9


def test_multipliers_add_up_in_float32(tmp_path):
    limit = ag.PrimalDual(ag.Box(upper=1), gain=1)
    model = descent(lambda t: -100 * t, None, dt=1e-4, constraint=limit)
    assert history(model, tmp_path, 300_000, "float32")[-1] == pytest.approx(1, abs=1e-3)


@PRECISIONS
@pytest.mark.parametrize(
    ("p", "gain", "lower"), [(3, 1, 0), (2.5, 30, 0), (1.1, 100, 0), (1.1, 100, -0.5), (5, 1, -0.5)]
)
def test_a_p_norm_step_in_a_box_is_the_exact_one(p, gain, lower, precision, tmp_path):
    random = np.random.RandomState(0)
    phi = random.normal(size=(600, 3))
    y = phi @ [0.7, -0.6, 0.05] + random.normal(size=600)
    stepper = Stepper(
        regression(3, geometry=ag.Mirror(ag.PNorm(p), gain), constraint=ag.Projection(ag.Box(lower, 1))), tmp_path
    )
    run = stepper.run({"phi": phi, "y": y}, "c", precision)
    assert np.count_nonzero(run["status"]) <= 6 * (p > 2 and precision == "float32")
    dual = np.zeros(3)
    for row, target, found in zip(phi, y, run["theta"], strict=True):

        def moved(residual, dual=dual, row=row):
            z = np.clip(dual - 0.01 * gain * residual * row, -(abs(lower) ** (p - 1)), 1)
            return z, np.sign(z) * abs(z) ** (1 / (p - 1))

        residual = scipy.optimize.brentq(
            lambda r, row=row, target=target: r - row @ moved(r)[1] + target, -50, 50, xtol=1e-15
        )
        dual, expected = moved(residual)
        assert found == pytest.approx(expected, abs=1e-5 if precision == "float64" else 0.02)


def test_a_group_lasso_leaves_zero(tmp_path):
    lasso = lambda theta: ag.Regularizer(theta[:2, 0].norm())  # noqa: E731
    theta = history(descent(bowl(np.eye(3), [3, 4, 1]), 3, leakage=lasso), tmp_path, 3000)
    assert theta[-1] == pytest.approx([2.4, 3.2, 1], abs=1e-6)


@PRECISIONS
def test_a_set_may_close_to_nothing_at_zero(precision, tmp_path):
    m = ag.Model("closing", dt=0.1)
    limit, theta = m.input("limit"), m.estimate("theta", 2)
    region = ag.Projection(ag.Inequalities([abs(theta[0]) <= limit]))
    m.adapt(theta, ag.Loss(bowl(np.eye(2), [2, 1])(theta)), geometry=ag.Gain(GAIN[:2, :2]), constraint=region)
    run = Stepper(m, tmp_path).run({"limit": np.repeat([1, 0], 400)}, "c", precision)
    assert not run["status"].any()
    assert run["theta"][-1] == pytest.approx([0, 1], abs=1e-6)


def test_a_large_estimate_does_not_hide_a_small_one(tmp_path):
    loss = lambda t: (sp.exp(10**6 * t[0]) - 2) ** 2 + (t[1] - 10**6) ** 2  # noqa: E731
    model = descent(loss, 2, dt=1, initial=[2e-6, 1e6], geometry=ag.Gain([1e-12, 1]))
    assert history(model, tmp_path, 3, "float32") == pytest.approx(history(model, tmp_path, 3), rel=1e-4)


def test_an_entropy_between_two_bounds_comes_back_from_one(tmp_path):
    potential = lambda t: ag.Mirror(t * sp.log(t) + (1 - t) * sp.log(1 - t), 50)  # noqa: E731
    inputs = {"phi": np.ones((400, 1)), "y": np.repeat([2, 0.3], [100, 300])}
    run = Stepper(regression(1, initial=0.5, geometry=lambda t: potential(t[0])), tmp_path).run(inputs, "c", "float32")
    assert not run["status"].any()
    assert run["theta"][[99, -1], 0] == pytest.approx([1, 0.3], abs=1e-5)
