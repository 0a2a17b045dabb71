"""Contraction metrics in whole models, against closed forms, and what the verifier says of them."""

import numpy as np
import pytest
import sympy as sp
from support import Stepper, edited, verdicts

import adaptgen as ag
from adaptgen.algebra.signs import Positivity, positivity

TARGETS = [(target, precision) for target in ("c", "numpy") for precision in ("float64", "float32")]


def tracker(objective, **slots):
    """Each sample adds a tenth of x times the slope of Q in x to the estimates."""
    m = ag.Model("tracker", dt=0.1)
    x, u, goal, theta = m.state("x", 2), m.control("u", 2), m.input("goal", 2), m.unknown("theta", 2)
    theta_hat = m.estimate("theta_hat", of=theta)
    m.ode(x, u + theta.multiply_elementwise(x))
    m.feedback(u, goal - x - theta_hat.multiply_elementwise(x))
    m.adapt(theta_hat, objective(x, goal), **slots)
    return m


def scalar(metric, rate=None, drift=lambda z: -z, pull=0, extra=lambda m, x, e: 0, error=lambda e: e, **state):
    m = ag.Model("scalar", dt=0.01)
    x, u, goal, theta = m.state("x", **state), m.control("u"), m.internal("goal"), m.unknown("theta", true=1)
    theta_hat = m.estimate("theta_hat", of=theta)
    m.ode(x, drift(x) + u + theta * x + extra(m, x, x - goal))
    m.ode(goal, drift(goal) + pull * (x - goal))
    m.feedback(u, -theta_hat * x)
    m.adapt(theta_hat, ag.Contraction(metric(m, x), error=error(x - goal), rate=rate))
    return m


def pairs_of_points():
    random = np.random.RandomState(0)
    goal = random.uniform([-1, 1], [1, 2], (20, 2))
    return {"x": goal + random.uniform(-0.5, 0.5, (20, 2)), "goal": goal}


def half_plane(x, goal):
    """The square of the hyperbolic distance, and its slope in x."""
    heights = x[:, 1] * goal[:, 1]
    excess = ((x - goal) ** 2).sum(axis=1) / (2 * heights)
    distance = np.arccosh(1 + excess)
    slope = (x - goal) / heights[:, None] - np.outer(excess / x[:, 1], [0, 1])
    return distance**2, (2 * distance / np.sinh(distance))[:, None] * slope


@pytest.mark.parametrize("scale", [1, -2])
def test_the_law_in_the_half_plane_is_the_closed_form(scale, tmp_path):
    inputs = pairs_of_points()
    expected = 0.1 * np.cumsum(inputs["x"] * half_plane(**inputs)[1], axis=0)
    model = tracker(lambda x, goal: ag.Contraction(1 / (scale * x[1]) ** 2, error=scale * (x - goal)))
    stepper = Stepper(model, tmp_path)
    for target, precision in TARGETS:
        run = stepper.run(inputs, target, precision)
        assert not run["status"].any()
        assert np.abs(run["theta_hat"] - expected).max() < (1e-7 if precision == "float64" else 2e-4)


def test_a_deadzone_is_measured_in_the_energy(tmp_path):
    inputs = pairs_of_points()
    model = tracker(lambda x, goal: ag.Contraction(1 / x[1] ** 2, error=x - goal), deadzone=0.07)
    moved = np.diff(Stepper(model, tmp_path).run(inputs)["theta_hat"], axis=0, prepend=0).any(axis=1)
    assert 3 < moved.sum() < 17
    assert moved.tolist() == (half_plane(**inputs)[0] > 0.07).tolist()


@pytest.mark.parametrize(("target", "precision"), TARGETS[1:3])
def test_outside_the_metrics_domain_nothing_is_learned(target, precision, tmp_path):
    model = tracker(lambda x, goal: ag.Contraction(sp.sqrt(x[1]), error=x - goal))
    run = Stepper(model, tmp_path).run({"x": [[1, -1], [1, 2]], "goal": [[0, 1], [0, 1]]}, target, precision)
    assert (run["status"] != 0).tolist() == [True, False]
    assert run["theta_hat"].any(axis=1).tolist() == [False, True]


def test_a_search_that_is_cut_short_says_so_and_uses_its_best_curve(tmp_path):
    inputs = pairs_of_points()
    model = tracker(lambda x, goal: ag.Contraction(1 / x[1] ** 2, error=x - goal, iterations=1))
    run = Stepper(model, tmp_path).run(inputs, "numpy")
    assert run["status"].all()
    assert run["theta_hat"][-1] == pytest.approx(0.1 * (inputs["x"] * half_plane(**inputs)[1]).sum(axis=0), abs=0.02)


@pytest.mark.parametrize(
    "metric",
    [
        lambda goal: sp.Matrix([[2, 1], [1, 3]]),
        lambda goal: sp.Matrix([[2 + sp.sin(ag.Model.t), 0.5], [0.5, 1 + goal[0] ** 2]]),
    ],
    ids=["constant", "signals"],
)
def test_a_metric_that_is_constant_along_the_error_gives_the_lyapunov_law(metric, tmp_path):
    def run(objective):
        return Stepper(tracker(objective), tmp_path).run(pairs_of_points())["theta_hat"]

    expected = run(lambda x, goal: ag.Lyapunov((x - goal).dot(metric(goal) * (x - goal)), error=x - goal))
    assert np.ptp(expected) > 0.2
    assert run(lambda x, goal: ag.Contraction(metric(goal), error=x - goal)) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize(("backend", "precision", "seconds"), [("c", "float32", 10), ("numpy", "float64", 1)])
def test_energy_and_storage_fall_together_at_the_declared_rate(backend, precision, seconds):
    def arc(z):
        return z * np.sqrt(1 + 2 * z**2) / 2 + np.arcsinh(2**0.5 * z) / 8**0.5

    run = ag.simulate("curved_metric", seconds=seconds, backend=backend, precision=precision)
    x, goal = run["x"], run["goal"]
    energy = (arc(x[:, 0]) - arc(goal[:, 0])) ** 2 + (x[:, 1] - goal[:, 1]) ** 2
    total = energy + ((run["theta_hat"] - [1.5, -0.8]) ** 2).sum(axis=1) / (2 * 2)
    owed = total + 2 * 0.25 * 0.002 * np.cumsum(energy)
    assert np.diff(energy).max() > 1e-4  # alone, it does not
    assert np.diff(owed[::50]).max() < 1e-4
    assert total[-1] < 0.6 * total[0]


@pytest.mark.parametrize("rate", [0.25, 0.45])
def test_a_right_rate_is_proved(rate, tmp_path):
    found = verdicts(edited("curved_metric", tmp_path, ("rate=0.25", f"rate={rate}")))
    assert (found["decrease"], found["contraction"]) == ("proved", "proved")


@pytest.mark.parametrize("rate", [0.55, 2])
def test_a_rate_that_is_too_high_has_a_true_counterexample(rate, tmp_path):
    claims = ag.verify(edited("curved_metric", tmp_path, ("rate=0.25", f"rate={rate}"))).claims
    (claim,) = (claim for claim in claims if claim.verdict == "refuted")
    point = claim.counterexample
    x, r, delta = point["x[0]"], point["r"], np.array([point["displacement[0]"], point["displacement[1]"]])
    metric, jacobian = np.diag([1 + 2 * x**2, 1]), np.array([[-1, 0], [2 * x, -1]])
    growth = np.diag([4 * x * (r - x), 0]) + 2 * metric @ jacobian + 2 * rate * metric
    assert (claim.name, abs(r) <= 0.7) == ("contraction", True)
    assert delta @ growth @ delta > 0


def curved(m, x):
    return 1 + x**2


def unit(m, x):
    return 1


def hidden(m, x, e):
    return -(m.unknown_function("h", x, true=3 * sp.sin(5 * x)) ** 2) * e


VERDICTS = {
    "exact_rate": (lambda: scalar(unit, 1), "contraction", "proved"),
    "just_too_fast": (lambda: scalar(unit, 1.001), "contraction", "refuted"),
    "time": (lambda: scalar(lambda m, x: 2 + sp.sin(m.t) + x**2, 0.5), "contraction", "proved"),
    "time_too_fast": (lambda: scalar(lambda m, x: 2 + sp.sin(m.t) + x**2, 0.8), "contraction", "refuted"),
    "tunable": (lambda: scalar(lambda m, x: 1 + m.tunable("c", 1, positive=True) * x**2), "decrease", "proved"),
    "indefinite": (lambda: scalar(lambda m, x: 1 - x**2), "positive_definite", "refuted"),
    "definite_in_range": (lambda: scalar(lambda m, x: 1 - x**2, range=(-0.5, 0.5)), "positive_definite", "proved"),
    "fading": (lambda: scalar(lambda m, x: sp.exp(-m.t) * (1 + x**2)), "positive_definite", "undecided"),
    # In each of the next four the energy can rise, although no derivative shows it.
    "relay": (lambda: scalar(curved, extra=lambda m, x, e: sp.sign(e) / 10, range=(-1, 1)), "decrease", "undecided"),
    "relay_rate": (lambda: scalar(unit, 0.5, extra=lambda m, x, e: sp.sign(e)), "contraction", "undecided"),
    "square_wave": (lambda: scalar(lambda m, x: 2 + sp.sign(sp.sin(m.t)) + x**2), "decrease", "undecided"),
    "pulled_reference": (
        lambda: scalar(lambda m, x: sp.exp(2 * x), drift=lambda z: 0.5, pull=1),
        "decrease",
        "undecided",
    ),
    "slope_of_a_function": (lambda: scalar(unit, 0.5, extra=hidden), "contraction", "undecided"),
    "no_coordinates": (lambda: scalar(unit, 0.5, error=sp.sinh), "contraction", "undecided"),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_the_verdict_is_the_right_one(case):
    make, name, verdict = VERDICTS[case]
    assert verdicts(make())[name] == verdict


def test_time_in_both_the_metric_and_the_error_needs_no_geodesic():
    model = scalar(lambda m, x: 2 + sp.sin(m.t), error=lambda e: sp.sinh(e - sp.sin(ag.Model.t)))
    assert "geodesic" not in verdicts(model)


def test_minors_prove_the_forms_that_are_definite_and_no_others():
    (z, *errors), random = sp.symbols("z a b c", real=True), np.random.RandomState(0)
    grid, proved = np.tan(np.linspace(-1.57, 1.57, 2001)), []
    for _ in range(40):
        parts = [part + part.T for part in random.randint(-1, 2, (3, 3, 3))]
        for k in (0, 2):
            parts[k] += random.randint(2, 7) * np.eye(3, dtype=int)
        lowest = np.linalg.eigvalsh(sum(np.multiply.outer(grid**k, part) for k, part in enumerate(parts))).min()
        form = sum(z**k * (np.array(errors) @ part @ errors) for k, part in enumerate(parts))
        proved.append(positivity(form, errors, {}) >= Positivity.DEFINITE)
        assert proved[-1] == (lowest > 1e-9)
    assert 5 < sum(proved) < 35


def test_minors_do_not_hide_a_form_that_flattens_with_time():
    a, b, z = sp.symbols("a b z", real=True)
    assert positivity((a + z * b) ** 2 + b**2, [a, b], {}) == Positivity.DEFINITE
    assert positivity((a + ag.Model.t * b) ** 2 + b**2, [a, b], {}) < Positivity.DEFINITE
    assert positivity((a + z * b) ** 2 + (z - 1) ** 2 * b**2, [a, b], {}) < Positivity.DEFINITE


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda x, g: ag.Contraction([1, 2, 3], error=x - g), "for an error of 2 elements"),
        (lambda x, g: ag.Contraction([[1, x[0]], [0, 1]], error=x - g), "not symmetric"),
        (lambda x, g: ag.Contraction(1, error=x - g, rate=-1), "rate of contraction"),
        (lambda x, g: ag.Contraction(1, error=x - g, degree=0), "degree"),
        (lambda x, g: ag.Contraction(1, error=x - g, iterations=2.5), "iterations"),
        (lambda x, g: ag.Contraction(sp.Symbol("c"), error=x - g), "undeclared symbol c"),
        (lambda x, g: ag.Contraction(1 + x[0] ** 2, error=(x - g).applyfunc(sp.sinh)), "not a set of coordinates"),
        (lambda x, g: ag.Contraction(1 + x.dot(x), error=x[0] - g[0]), r"depends on x\[1\], which the estimates move"),
    ],
)
def test_a_bad_metric_is_named(objective, message):
    with pytest.raises(ag.ModelError, match=message):
        ag.derive(tracker(objective))


def test_a_geodesic_needs_a_known_metric_and_no_other_objective(tmp_path):
    with pytest.raises(ag.ModelError, match="the geodesic depends on the unknown c"):
        ag.derive(scalar(lambda m, x: m.unknown("c", positive=True) + x**2))
    with pytest.raises(ag.ModelError, match="the only tracking objective"):
        ag.derive(edited("curved_metric", tmp_path, ("0.25),", "0.25), ag.Lyapunov(x.dot(x), error=x),")))
