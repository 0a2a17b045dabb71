"""Recipes, against python-control's simulation of the textbook laws and against closed forms."""

import re

import control
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import sympy as sp
from support import ROOT, numpy_controller, verdicts

import adaptgen as ag
from adaptgen import recipes

# dx/dt = A·x + B·(Λ·u + W·φ), with A = NOMINAL + B·ROWS. The inputs share a row, and no input moves the first.
NOMINAL = np.array([[0, 1, 0], [-1, -0.5, 0], [0, 0.3, -1]])
B = np.array([[0, 0], [1, 0.5], [0, 2]])
ROWS, W = np.array([[1.5, 0.4, -0.3], [0.2, -0.5, 0.8]]), np.array([[0.5, -0.3], [0.2, 0.4]])
EFFECT, START = np.array([0.6, 1.5]), np.array([0.3, 0, -0.2])
A = NOMINAL + B @ ROWS
K = control.lqr(NOMINAL, B, 4 * np.eye(3), np.eye(2))[0]
AM, BM = NOMINAL - B @ K, 2 * B


def command(t, f=np):
    return [f.sin(t) + f.sin(3.1 * t), f.cos(2 * t) + f.sin(0.4 * t)]


def basis(x, f=np):
    return [f.sin(2 * x[0]), 1]


def two_inputs(dt=1e-4):
    m = ag.Model("two_inputs", dt=dt)
    x, u, r = m.state("x", initial=START), m.control("u", 2), m.input("r", simulated=command(m.t, sp))
    effect = m.unknown("effect", true=EFFECT, range=(0.2, 3))
    matched = m.unknown("rows", true=ROWS) * x + m.unknown("W", true=W) * sp.Matrix(basis(x, sp))
    m.ode(x, NOMINAL @ x + B @ (sp.diag(*effect) * u + matched))
    return m, x, u, r


def first_order(m=None, name="", **gain):
    m = m or ag.Model("first_order", dt=0.001)
    x, u, r = m.state(f"x{name}"), m.control(f"u{name}"), m.input(f"r{name}", simulated=sp.sin(m.t) + sp.sin(3 * m.t))
    a, b = m.unknown(f"a{name}", true=1), m.unknown(f"b{name}", **(gain or {"true": 2, "range": (0.5, 4)}))
    m.ode(x, a * x + b * u)
    return m, x, u, r


def integrated(rates, start, times):
    system = control.nlsys(lambda t, z, u, params: rates(t, z), None, states=len(start), inputs=0)
    tight = {"rtol": 1e-9, "atol": 1e-11}
    return control.input_output_response(system, times, 0, start, solve_ivp_kwargs=tight).states.T


def assert_follows(m, names, rates, start, tolerance=2e-3):
    """The sampled law differs from the continuous one by a multiple of dt."""
    run, every = ag.simulate(m, seconds=5), slice(None, None, 500)
    found = np.hstack([run[name][every].reshape(len(run.time[every]), -1) for name in names])
    np.testing.assert_allclose(found, integrated(rates, start, run.time[every])[:, : found.shape[1]], atol=tolerance)


def open_claims(m):
    claims = {name: verdict for name, verdict in verdicts(m).items() if name not in ("sampled_loop", "conclusion")}
    return {name: verdict for name, verdict in claims.items() if verdict != "proved"}


def ideal(m, name):
    """What the recipe told the verifier that an estimate stands for, at the true values."""
    true = {s: value for each in m.declarations.values() if each.ideal is None for s, value in each.values().items()}
    return np.vectorize(lambda entry: float(entry.xreplace(true)))(m.declarations[name].ideal)


@pytest.mark.parametrize(("on_baseline", "pull"), [(False, 0), (True, 3)])
def test_direct_mrac_is_the_textbook_law(on_baseline, pull):
    m, x, u, r = two_inputs()
    options = {"baseline": -K @ x + 2 * r} if on_baseline else {}
    reference = control.ss(AM, BM, np.eye(3), 0)
    recipes.direct_mrac(m, x, u, r, reference, regressor=basis(x, sp), error_feedback=pull, Q=2, gain=5, **options)
    P = control.lyap((AM - pull * np.eye(3)).T, 2 * np.eye(3))

    def rates(t, z):
        x, xm, Kx, Kr, Kphi = z[:3], z[3:6], z[6:12].reshape(2, 3), z[12:16].reshape(2, 2), z[16:].reshape(2, 2)
        r, phi, push = np.array(command(t)), np.array(basis(x)), -5 * B.T @ P @ (x - xm)
        u = on_baseline * (2 * r - K @ x) + Kx @ x + Kr @ r + Kphi @ phi
        learning = [np.outer(push, signal).ravel() for signal in (x, r, phi)]
        return np.concatenate([A @ x + B @ (EFFECT * u + W @ phi), AM @ xm + BM @ r + pull * (x - xm), *learning])

    assert_follows(m, ["x", "xm", "Kx", "Kr", "Kphi"], rates, [*START, *START, *np.zeros(14)])
    undo = np.linalg.pinv(B * EFFECT)
    np.testing.assert_allclose(ideal(m, "Kx"), undo @ (AM - A) + on_baseline * K, atol=1e-10)
    np.testing.assert_allclose(ideal(m, "Kr"), undo @ BM - on_baseline * 2 * np.eye(2), atol=1e-10)
    np.testing.assert_allclose(ideal(m, "Kphi"), -undo @ B @ W, atol=1e-10)
    assert open_claims(m).keys() <= {"rounding"}


@pytest.mark.parametrize(("on_baseline", "pull"), [(False, 3), (True, 0)])
def test_indirect_mrac_is_the_textbook_law(on_baseline, pull):
    m, x, u, r = two_inputs()
    options = {"baseline": -K @ x + 2 * r} if on_baseline else {}
    options |= {"regressor": basis(x, sp), "error_feedback": pull, "effectiveness_law": {"gain": 0.5}}
    recipes.indirect_mrac(m, x, u, r, (AM, BM), gain=5, **options)
    P, undo = control.lyap((AM - pull * np.eye(3)).T, np.eye(3)), np.linalg.pinv(B)

    def rates(t, z):
        x, x_hat, A_hat, W_hat, effect = z[:3], z[3:6], z[6:12].reshape(2, 3), z[12:16].reshape(2, 2), z[16:]
        r, phi, push = np.array(command(t)), np.array(basis(x)), B.T @ P @ (x - x_hat)
        u = ((2 * r - K @ x if on_baseline else undo @ (AM @ x + BM @ r)) - A_hat @ x - W_hat @ phi) / effect
        learning = [5 * np.outer(push, x).ravel(), 5 * np.outer(push, phi).ravel(), 0.5 * push * u]
        # Under this control the predictor must behave as the reference model.
        return np.concatenate([A @ x + B @ (EFFECT * u + W @ phi), AM @ x_hat + BM @ r + pull * (x - x_hat), *learning])

    assert_follows(m, ["x", "x_hat", "A_hat", "W_hat", "Lambda_hat"], rates, [*START, *START, *np.zeros(10), 1, 1])
    np.testing.assert_allclose(ideal(m, "A_hat"), ROWS if on_baseline else undo @ A, atol=1e-10)
    assert open_claims(m).keys() <= {"rounding"}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [(recipes.direct_mrac, {"Kx": 2, "Kr": -1.5}), (recipes.indirect_mrac, {"A_hat": -1, "Lambda_hat": 2})],
)
def test_a_rich_command_finds_the_ideal_values_under_a_negative_gain(recipe, expected):
    m, x, u, r = first_order(true=-2, range=(-4, -0.5))
    made = recipe(m, x, u, r, (-3, 3), gain=20, Q=6)
    run = ag.simulate(m, seconds=150)
    assert {name: run.final[name] for name in made.estimates} == pytest.approx(expected, abs=0.02)
    assert (made.error, open_claims(m)) == (x - made.reference, {})


def test_the_divisor_of_indirect_control_stops_at_its_declared_range():
    m, x, u, r = first_order()
    recipes.indirect_mrac(m, x, u, r, (-3, 3), constraint=ag.Projection(ag.Box(-9, 9)), effectiveness_law={"gain": 50})
    m.scenario("dead_actuator", seconds=10, odes={x: -x})
    run = ag.simulate(m)
    assert (run["Lambda_hat"].min(), run.divergence) == (0.5, None)


@pytest.mark.parametrize("recipe", [recipes.direct_mrac, recipes.indirect_mrac])
def test_an_addition_starts_as_its_baseline_and_may_hold_an_integrator(recipe, tmp_path):
    m = ag.Model("servo", dt=0.001)
    y, u, r, total = m.state("y"), m.control("u"), m.input("r"), m.internal("total")
    J, w = m.unknown("J", true=0.2, range=(0.1, 0.5)), m.tunable("w", 2, positive=True)
    m.ode([total, y], [y - r, (u - m.unknown("drag", true=1) * y) / J])
    recipe(m, [total, y], u, r, ([[0, 1], [-(w**2), -2 * w]], [-1, 0]), baseline=r - total - 3 * y, when=r > 5)
    assert numpy_controller(m, tmp_path).step(y=0.5, r=2.0).u == pytest.approx(0.5)
    assert {name.split("(")[0] for name in open_claims(m)} == {"gate"}


@pytest.mark.parametrize("recipe", [recipes.direct_mrac, recipes.indirect_mrac])
def test_float_rounding_in_a_dense_design_is_no_mismatch(recipe):
    m, random = ag.Model("dense", dt=0.001), np.random.RandomState(0)
    A, B, feedforward = random.randn(4, 4), random.randn(4, 2), random.randn(2, 2)
    x, u, r, K = m.state("x", 4), m.control("u", 2), m.input("r", 2), control.lqr(A, B, np.eye(4), np.eye(2))[0]
    m.ode(x, A @ x + B @ sp.diag(*m.unknown("effect", 2, true=0.8, range=(0.5, 2))) @ u)
    with pytest.raises(ag.ModelError, match="cannot be matched"):
        recipe(m, x, u, r, (A - B @ K + 1e-8, B))
    made = recipe(m, x, u, r, (A - B @ K, B @ feedforward), baseline=feedforward @ r - K @ x)
    assert (len(made.estimates), open_claims(m)) == (2, {"rounding": "assumed"})


def test_every_kind_of_linear_model_gives_the_same_law():
    laws, matrices = set(), ([[-3]], [[3]], [[1]], [[0]])
    for reference in (control.ss(*matrices), scipy.signal.StateSpace(*matrices), matrices[:2], (-3, 3)):
        recipes.direct_mrac(*(plant := first_order()), reference)
        laws.add(str(ag.derive(plant[0])))
    assert len(laws) == 1


def test_a_prefix_lets_recipes_share_a_model():
    m, x, u, r = first_order()
    recipes.direct_mrac(m, x, u, r, (-3, 3), leakage=0.1)
    alone = ag.simulate(m, seconds=2).final
    second = first_order(m, "2")
    with pytest.raises(ag.ModelError, match="prefix="):
        recipes.direct_mrac(*second, (-3, 3))
    recipes.direct_mrac(*second, (-3, 3), prefix="second_", leakage=0.1)
    both = ag.simulate(m, seconds=2).final
    assert [both["Kx"], both["second_Kx"]] == pytest.approx([alone["Kx"]] * 2)
    assert (open_claims(m), "leakage" in str(ag.derive(m)).lower()) == ({}, True)


def test_matched_uncertainty_is_the_law_of_the_paper():
    m, centers, width = ag.Model("matched", dt=1e-4), np.array([-1, 0, 1]), 1e-3
    x, u, alpha = m.state("x", initial=[1, 0]), m.control("u"), m.unknown("alpha", true=[0.8, -0.5])
    h, flow = m.unknown_function("h", x[0], true=sp.cos(2 * x[0])), np.array([[0, 1], [-2, -3]])
    m.ode(x, flow @ x + sp.Matrix([0, 1 + x[0] ** 2]) * (u - alpha.dot([x[1], sp.sin(m.t)]) - h))
    P = scipy.linalg.solve_continuous_lyapunov(flow.T, -np.eye(2))
    options = {"features": ag.RadialBasis(centers, 1), "function_law": {"gain": 7}, "initial": {alpha: [0.1, 0.2]}}
    recipes.matched_uncertainty(m, u, x, x.dot(P @ x) / 2, gain=3, deadzone=width, **options)

    def rates(t, z):
        x, g = z[:2], np.array([0, 1 + z[0] ** 2])
        Y, features = np.array([x[1], np.sin(t)]), np.exp(-((x[0] - centers) ** 2))
        miss = Y @ (z[2:4] - [0.8, -0.5]) + features @ z[4:] - np.cos(2 * x[0])
        push = -(1 - np.sqrt(width / max(x @ P @ x / 2, width))) * g @ P @ x
        return np.concatenate([flow @ x + g * miss, 3 * push * Y, 7 * push * features])

    assert_follows(m, ["x", "alpha_hat"], rates, [1, 0, 0.1, 0.2, 0, 0, 0])
    assert open_claims(m) == {"approximation": "assumed"}


def test_feedback_linearisation_is_the_textbook_law_and_regroups_products():
    m = ag.Model("chain", dt=1e-4)
    z, u, goal = m.state("z", initial=[0.5, 0, 0]), m.control("u"), m.input("goal", None, sp.sin(m.t), derivatives=3)
    b, a = m.unknown("b", true=-2, negative=True), m.unknown("a", true=1.5)
    m.ode(z, [z[1], z[2], a * sp.sin(z[0]) + b * (2 + sp.cos(z[0])) * u])
    made = recipes.feedback_linearisation(m, z[0], u, goal, bandwidth=2, k=3, gain=[0.5, 2])

    def rates(t, z):
        e = z[:3] - [np.sin(t), np.cos(t), -np.sin(t)]
        s, Y = e @ [4, 4, 1], np.array([np.cos(t) + 4 * e[2] + 4 * e[1], np.sin(z[0])])
        return [z[1], z[2], 1.5 * np.sin(z[0]) - 2 * (3 * s + Y @ z[3:]), *([0.5, 2] * Y * s)]

    assert_follows(m, ["z", *made.estimates], rates, [0.5, 0, 0, 0, 0])
    assert {name: ideal(m, name) for name in made.estimates} == {"minus_1_over_b_hat": 0.5, "minus_a_over_b_hat": 0.75}
    assert open_claims(m) == {}


def test_outputs_of_different_degrees_are_decoupled():
    m = ag.Model("coupled", dt=1e-4)
    x, u, c = m.state("x", initial=[1, 0, 2]), m.control("u", 2), m.unknown("c", true=0.7)
    m.ode(x, [x[1], u[0] + x[0] * u[1] + c * x[2], 2 * u[1] - x[0]])
    recipes.feedback_linearisation(m, [x[0], x[2]], u, 0, bandwidth=[3, 1], initial={c: 0.7}, gain=1e-12)
    assert ag.simulate(m, seconds=1).final["x"] == pytest.approx([4 * np.exp(-3), -9 * np.exp(-3), 2 / np.e], abs=1e-3)
    assert open_claims(m) == {}


def escaping(recipe, region=None, dt=0.001, **law):
    """It starts beyond its features, where the unknown term outgrows the nominal feedback."""
    m = ag.Model("escaping", dt=dt)
    x, u, goal = m.state("x", initial=3), m.control("u"), sp.sin(m.t) / 2
    h = m.unknown_function("h", x, true=x**3 + sp.cos(x))
    m.ode(x, u + h)
    if region:
        law["sliding"] = recipes.sliding_region(m, h, bound=2 + abs(x) ** 3, **region)
    law |= {"features": ag.RadialBasis(np.linspace(-1, 1, 7), 0.4), "gain": 20}
    if recipe is recipes.matched_uncertainty:
        recipe(m, u, x - goal, (x - goal) ** 2 / 2, baseline=m.d(goal) - 2 * (x - goal), **law)
    else:
        recipe(m, x, u, goal, k=2, **law)
    return m


@pytest.mark.parametrize(
    ("recipe", "region"),
    [
        (recipes.matched_uncertainty, {"region": ag.Box(-1, 1)}),
        (recipes.feedback_linearisation, {"region": ag.Ball(1), "layer": 0.05}),
    ],
)
def test_the_sliding_term_brings_the_state_back_and_keeps_it(recipe, region):
    assert ag.simulate(escaping(recipe), seconds=2).divergence
    run = ag.simulate(m := escaping(recipe, region), seconds=20)
    outside = np.abs(run["x"]) >= 1
    entered = int(np.argmin(outside))
    assert 0 < entered == outside.sum() and not run["h_hat"][:entered].any()
    assert open_claims(m) == {"approximation": "assumed"}


@pytest.mark.parametrize("recipe", [recipes.matched_uncertainty, recipes.feedback_linearisation])
def test_the_sliding_term_is_the_textbook_modulation(recipe):
    def rates(t, z):
        x, s, features = z[0], z[0] - np.sin(t) / 2, np.exp(-(((z[0] - np.linspace(-1, 1, 7)) / 0.4) ** 2))
        share = np.clip((abs(x) - 0.5) / 0.5, 0, 1)
        u = np.cos(t) / 2 - 2 * s - (1 - share) * features @ z[1:] - share * (2 + abs(x) ** 3) * np.tanh(s / 0.1)
        return [u + x**3 + np.cos(x), *(20 * (1 - share) * s * features)]

    m = escaping(recipe, {"region": ag.Box(-1, 1), "margin": 0.5, "layer": 0.1}, dt=1e-4)
    assert_follows(m, ["x"], rates, [3, *np.zeros(7)])


def test_nothing_leaks_outside_the_region(tmp_path):
    step = numpy_controller(escaping(recipes.feedback_linearisation, {"region": ag.Box(-1, 1)}, leakage=1), tmp_path)
    step.step(x=0.5)
    learned = step.evaluate_h_hat(0.5)
    assert step.step(x=2.0).u == pytest.approx(0.5 - 2 * (2 - 0.0005) - 10, abs=1e-6)
    assert step.evaluate_h_hat(0.5) == learned != 0


def oscillator(dt):
    m = ag.Model("oscillator", dt=dt)
    x, stiffness = m.state("x", initial=[1, 0]), m.unknown("stiffness", true=4, range=(1, 5))
    m.ode(x, [x[1], -stiffness * x[0]])
    return m, x


def test_the_continuous_predictor_is_the_textbook_law():
    m, x = oscillator(1e-4)
    recipes.adaptive_predictor(m, x, correction=3, gain=10)

    def rates(t, z):
        e = z[2:4] - z[:2]
        return [z[1], -4 * z[0], z[1] - 3 * e[0], -z[4] * z[0] - 3 * e[1], 10 * e[1] * z[0]]

    assert_follows(m, ["x", "x_hat", "stiffness_hat"], rates, [1, 0, 1, 0, 0])
    assert open_claims(m) == {"reference_model": "assumed"}


def test_a_predictor_with_jumps_forecasts_exactly_from_sparse_samples():
    m, x = oscillator(0.1)
    recipes.adaptive_predictor(m, x, jump=0.9, gain=20)
    forecast = ag.simulate(m, seconds=60).learned.forecast_x_hat([0.3, 1], 2.0)
    np.testing.assert_allclose(forecast, scipy.linalg.expm(2 * np.array([[0, 1], [-4, 0]])) @ [0.3, 1], atol=2e-3)
    assert open_claims(m) == {"reference_model": "assumed", "intervals": "sampled"}


@pytest.mark.parametrize("form", [{"correction": 3}, {"jump": 0.5}])
def test_a_predictor_learns_a_function_beside_what_is_known(form):
    m = ag.Model("swing", dt=0.005)
    x = m.state("x", initial=[2, 0])
    m.ode(x, [x[1], m.unknown_function("pull", x[0], true=-sp.sin(x[0]))])
    recipes.adaptive_predictor(m, x, gain=10, **form)
    forecast = ag.simulate(m, seconds=400).learned.forecast_x_hat([1, 0], 2.0)
    true = integrated(lambda t, z: [z[1], -np.sin(z[0])], [1, 0], [0, 2])[-1]
    np.testing.assert_allclose(forecast, true, atol=0.05)
    assert {verdicts(m)[name] for name in ("matching", "cancellation", "decrease")} == {"proved"}


def test_the_motor_tracks_and_finds_its_load_although_its_current_lags():
    run = ag.simulate("dc_motor", "load_step")
    assert np.abs(run["miss"][-2000:]).max() < 0.005 and run.peak["voltage"] < 24
    assert [run.final["inertia_hat"], run.final["load_hat"]] == pytest.approx([4e-4, 0.16], rel=0.05)


def test_the_quadrotor_learns_its_mass_and_the_wind():
    run, air = ag.simulate("quadrotor_wind"), np.array([6, -3, 0])
    air = air - run.final["v"]
    assert np.abs(run["miss"][-2000:]).max() < 0.02 and run.final["mass_hat"] == pytest.approx(1.4, rel=0.02)
    assert run.final["wind_hat"] == pytest.approx((0.2 + 0.03 * np.linalg.norm(air)) * air, abs=0.15)


class Mistakes:
    """A second-order plant, which each case spoils in one way."""

    def __init__(self, first=lambda p: p.x[1], second=lambda p: p.a * p.x[0] + p.b * p.u):
        m = self.m = ag.Model("mistakes", dt=0.001)
        self.x, self.u, self.r = m.state("x", 2), m.control("u"), m.input("r")
        self.a, self.b = m.unknown("a", true=1), m.unknown("b", true=2, positive=True)
        self.h = m.unknown_function("h", self.x[0], true=self.x[0] ** 2)
        m.ode(self.x, [first(self), second(self)])

    def mrac(self, reference=([[0, 1], [-1, -2]], [0, 1]), recipe=recipes.direct_mrac, **options):
        recipe(self.m, self.x, self.u, self.r, reference, **options)

    def linearise(self, goal=0, **options):
        recipes.feedback_linearisation(self.m, self.x[0], self.u, goal, **options)

    def match(self):
        recipes.matched_uncertainty(self.m, self.u, self.x, self.x.dot(self.x))

    def region(self, region, bound=9):
        return recipes.sliding_region(self.m, self.h, region, bound)

    def predict(self, **options):
        recipes.adaptive_predictor(self.m, self.x, **options)


MISTAKES = {
    "not stable: it has a pole at 1": lambda: Mistakes().mrac(([[0, 1], [1, 0]], [0, 1])),
    "not stable: it has a pole at 0 ± 2j": lambda: Mistakes().mrac(([[0, 1], [-4, 0]], [0, 1])),
    "error_feedback is not stable": lambda: Mistakes().mrac(error_feedback=-5),
    "the rate of x[0] differs from the model's by x[0] + x[1]": lambda: Mistakes().mrac((-np.eye(2), [0, 1])),
    "the rate of x[0] differs from the model's by -r": lambda: Mistakes().mrac(([[0, 1], [-1, -2]], [1, 1])),
    "cancel the term in sin(x[0])": lambda: Mistakes(second=lambda p: p.a * sp.sin(p.x[0]) + p.u).mrac(),
    "cancel the term in h": lambda: Mistakes(second=lambda p: p.h + p.u).mrac(),
    "discrete time, with dt = 0.1": lambda: Mistakes().mrac(control.ss(np.eye(2) / 2, [[0], [1]], [1, 0], 0, dt=0.1)),
    "discrete time, with dt = True": lambda: Mistakes().mrac(scipy.signal.dlti(np.eye(2), [[0], [1]], [1, 0], 0)),
    "TransferFunction, which is not a state-space": lambda: Mistakes().mrac(control.tf(1, [1, 2, 1])),
    "is 1 by 1, but 2 by 2": lambda: Mistakes().mrac((-1, 1)),
    "Q is not positive definite": lambda: Mistakes().mrac(Q=[1, 0]),
    "whose sign is not known": lambda: Mistakes(second=lambda p: p.a * p.u).mrac(),
    "not one unknown constant times": lambda: Mistakes(first=lambda p: p.x[1] + p.u).mrac(),
    "not linear in the control": lambda: Mistakes(second=lambda p: sp.tanh(p.u)).mrac(),
    "does not act on": lambda: Mistakes(second=lambda p: p.a).mrac(),
    "no declared range keeps that from zero": lambda: Mistakes().mrac(recipe=recipes.indirect_mrac),
    "keeps its own": lambda: Mistakes().mrac(recipe=recipes.indirect_mrac, effectiveness_law={"constraint": None}),
    "starts at 0.1, outside 1/2 to 4": lambda: recipes.indirect_mrac(*first_order(), (-3, 3), effectiveness=0.1),
    "gian= is neither": lambda: Mistakes().mrac(gian=2),
    "gain= and geometry=": lambda: Mistakes().mrac(gain=2, geometry=ag.Gain(2)),
    "the baseline depends on the unknown a": lambda: (p := Mistakes()).mrac(baseline=p.a),
    "a is not matched": lambda: Mistakes(lambda p: p.x[1] + p.a, lambda p: p.u).match(),
    "the control's gain depends on the unknown b": lambda: Mistakes().match(),
    "nothing is unknown": lambda: Mistakes(second=lambda p: p.u).match(),
    "not linear in the unknown a": lambda: Mistakes(second=lambda p: sp.sin(p.a * p.x[0]) + p.u).match(),
    "error of x[0] depends on the unknown a": lambda: Mistakes(first=lambda p: p.a * p.x[1]).linearise(),
    "needs the rate of the input r": lambda: (p := Mistakes()).linearise(p.r),
    "acts on no derivative": lambda: Mistakes(first=lambda p: -p.x[0]).linearise(),
    "singular at the initial state": lambda: Mistakes(second=lambda p: p.a + p.x[0] * p.u).linearise(),
    "bandwidth is -1": lambda: Mistakes().linearise(bandwidth=-1),
    "no unknown function acts": lambda: Mistakes().linearise(features=ag.Fourier(10)),
    "the bound is less than the size of h": lambda: Mistakes().region(ag.Box(-2, 2), bound=3),
    "open on one side": lambda: Mistakes().region(ag.Box(0, None)),
    "that has no bound": lambda: (p := Mistakes(second=lambda p: p.h + p.b * p.u)).linearise(
        sliding=p.region(ag.Ball(1))
    ),
    "exactly one of": lambda: Mistakes().predict(),
    "overshoots": lambda: Mistakes().predict(jump=1.5),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named_at_the_call(cause):
    with pytest.raises(ag.ModelError, match=re.escape(cause)) as caught:
        MISTAKES[cause]()
    assert caught.value.remedy and caught.value.place.file == __file__


def test_the_examples_in_the_manual_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, variables := {})
        assert set(verdicts(variables["m"]).values()) <= {"proved", "assumed", "sampled"}
        assert ag.simulate(variables["m"], seconds=5).divergence is None
