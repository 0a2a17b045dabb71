"""Wrong designs are refuted, and nothing false is proved."""

import flint
import numpy as np
import pytest
import sympy as sp
from designs import DESIGNS, first_order
from hypothesis import given
from hypothesis import strategies as st
from support import edited, verdicts, with_changed_statement

import adaptgen as ag
from adaptgen.algebra.matrices import lowest_direction
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import Positivity, positivity
from adaptgen.program.nodes import Apply, Number
from adaptgen.verification.verifier import verify_subject

WRONG_BASIS = ("- W_hat.dot(basis)", "- W_hat.dot(basis.subs(phi**3, phi**2))")
NO_IDEAL = (", of=W", "")


@pytest.mark.parametrize(
    ("model", "changes", "refuted"),
    [
        ("mrac", [("true=0.5", "true=-0.5")], "declared_signs"),
        ("mrac", [("e**2 / 2", "-(e**2) / 2")], "positive_definite"),
        ("mrac", [("e**2 / 2", "e**2 / 2 + e**3")], "positive_definite"),
        ("mrac", [("-2 * xm", "2 * xm")], "decrease"),
        ("mrac", [("-2 * xm", "2 * xm")], "reference_model"),
        ("mrac", [("-2 * xm", "0 * xm")], "decrease"),
        ("mrac", [("kx * x +", "kx * sp.sin(x) +")], "matching"),
        ("mrac", [("kx * x +", "kx * x**2 +")], "decrease"),
        ("mrac", [("kx * x + kr * r", "sp.sin(kx) * x + kr * r"), ('"kx")', '"kx", of=0)')], "cancellation"),
        ("wing_rock", [("- W_hat.dot", "+ W_hat.dot")], "matching"),
        ("wing_rock", [("- Kd * e[1]", "+ Kd * e[1]")], "decrease"),
        ("wing_rock", [("1.5, 1.3", "1.5, -1.3")], "positive_definite"),
        ("wing_rock", [WRONG_BASIS], "matching"),
        ("wing_rock", [WRONG_BASIS, NO_IDEAL], "matching"),
        ("wing_rock", [("of=W", "of=W * (1 + 1e-9)")], "decrease"),
        ("wing_rock", [("r - phi_m - p_m", "r - phi_m + p_m")], "reference_model"),
        ("wing_rock", [("e.dot(P * e) / 2", "e[1]**2")], "positive_definite"),
        ("mrac", [("-2 * xm", "2 * xm + sp.sin(xm)")], "reference_model"),
        ("mrac", [("a * x + b * u", "a * x + b * u + 1e-9 * x**3")], "decrease"),
        ("lti_fourier", [("feedback(u, h_hat)", "feedback(u, -9 * e - h_hat)"), ("1.5 *", "0 *")], "matching"),
        ("lti_fourier", [("feedback(u, h_hat)", "feedback(u, -h_hat)")], "decrease"),
        ("lti_fourier", [("m.ode(x, A * e", "m.ode(x, -A * e")], "decrease"),
    ],
)
def test_a_wrong_model_is_refuted_with_a_point(tmp_path, model, changes, refuted):
    claim = ag.verify(edited(model, tmp_path, *changes))[refuted]
    assert claim.verdict == "refuted"
    assert claim.counterexample


def test_a_counterexample_is_one(tmp_path):
    point = ag.verify(edited("wing_rock", tmp_path, ("- Kd * e[1]", "+ Kd * e[1]")))["decrease"].counterexample
    e = np.array([point["phi"] - point["phi_m"], point["p"] - point["p_m"]])
    P = np.array(ag.lyapunov_matrix([[0, 1], [-1.5, -1.3]]), float)
    assert e @ P @ [[0, 1], [-1.5, 1.3]] @ e > 0


def test_a_wrong_ideal_value_is_answered_with_the_right_one(tmp_path):
    claim = ag.verify(edited("wing_rock", tmp_path, ("- W_hat.dot", "+ W_hat.dot")))["matching"]
    assert "W_hat[0] = -W[0]" in claim.detail


def test_ideal_gains_are_solved():
    detail = ag.verify("mrac")["matching"].detail
    values = {pair.split(" = ")[0]: sp.sympify(pair.split(" = ")[1]) for pair in detail.split("values ")[1].split(", ")}
    assert {name: value.subs({"a": -1, "b": 0.5}) for name, value in values.items()} == {"kx": -2.0, "kr": 4.0}


@pytest.mark.parametrize(
    ("model", "target", "change"),
    [
        ("mrac", "kx_next", lambda value: value.args[0] * 2 - value),
        ("mrac", "kr_next", lambda value: value + (value - value.args[0]) * 1e-9),
        ("mrac", "kx_next", lambda value: value * 0.999),
        ("mrac", "error", lambda value: value + Number(1e-6)),
        ("wing_rock", "signal", lambda value: value.args[0]),
        ("wing_rock", "W_hat_push", lambda value: Apply("abs", value)),
        ("lti_fourier", "h_hat_rate", lambda value: -value),
        ("lti_fourier", "h_hat_increment", lambda value: value * 2),
        ("lti_fourier", "h_hat_sum", lambda value: value.args[0] @ Apply("square", value.args[1])),
    ],
)
def test_a_wrong_program_is_refuted_although_its_model_is_right(model, target, change):
    assert (
        verify_subject(with_changed_statement(model, target, lambda value: value))["cancellation"].verdict == "proved"
    )
    assert verify_subject(with_changed_statement(model, target, change))["cancellation"].verdict == "refuted"


def regulator(feedback, **unknown):
    m = ag.Model("regulator", dt=0.01)
    x, u = m.state("x"), m.control("u")
    a, theta = m.unknown("a", **unknown), m.unknown("theta", true=1)
    m.ode(x, a * x + theta * x**2 + u)
    estimate = m.estimate("estimate")
    m.feedback(u, feedback * x - estimate * x**2)
    m.adapt(estimate, ag.Lyapunov(x**2, error=x))
    return m


@pytest.mark.parametrize(
    ("feedback", "unknown", "verdict"),
    [
        (-3, {"true": 1, "range": (-1, 2.9)}, "proved"),
        (-3, {"true": -1, "negative": True}, "proved"),
        (-3, {"true": 1, "range": (-1, 3.5)}, "refuted"),
        (-3, {"true": 1}, "sampled"),
        (-3, {"true": 4}, "refuted"),
        (3, {"true": 1}, "refuted"),
    ],
)
def test_an_unknown_that_is_not_learned_is_covered_only_as_far_as_declared(feedback, unknown, verdict):
    assert verdicts(regulator(feedback, **unknown))["decrease"] == verdict


def test_a_failure_in_a_narrow_cone_is_found():
    m = ag.Model("cone", dt=0.01)
    x, u = m.state("x", 2), m.control("u")
    m.ode(x, [-x[0] + (2 + 1e-10) * x[1], -x[1] + u + m.unknown("bias", true=1)])
    estimate = m.estimate("estimate")
    m.feedback(u, -estimate)
    m.adapt(estimate, ag.Lyapunov(x.dot(x), error=x))
    assert verdicts(m)["decrease"] == "refuted"


def test_a_semidefinite_rate_is_neither_proved_nor_refuted():
    m = ag.Model("damped", dt=0.01)
    q, v, u = m.state("q"), m.state("v"), m.control("u")
    m.ode([q, v], [v, u + m.unknown("load", true=1)])
    estimate = m.estimate("estimate")
    m.feedback(u, -q - v - estimate)
    m.adapt(estimate, ag.Lyapunov(q**2 + v**2, error=[q, v]))
    assert verdicts(m)["decrease"] == "undecided"


def test_a_weight_that_fades_with_time_is_not_proved_definite():
    m = ag.Model("fading", dt=0.01)
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(sp.exp(-m.t) * e**2, error=e))
    assert verdicts(m)["positive_definite"] != "proved"


def test_unstable_zero_dynamics_are_refuted_and_a_still_command_is_assumed():
    m = ag.Model("hidden", dt=0.01)
    y, z, u, r = m.state("y"), m.state("z"), m.control("u"), m.input("r")
    m.ode([y, z], [u + z + m.unknown("bias", true=1), z + y])
    estimate = m.estimate("estimate")
    m.feedback(u, r - y - z - estimate)
    m.adapt(estimate, ag.Lyapunov((y - r) ** 2, error=y - r))
    found = verdicts(m)
    assert (found["decrease"], found["zero_dynamics"], found["constant_inputs"]) == ("proved", "refuted", "assumed")


@pytest.mark.parametrize(
    ("hidden", "verdict"),
    [
        (lambda m, z, k: -z, "proved"),
        (lambda m, z, k: -z + m.unknown_function("h", z, true=3 * z), "assumed"),
        (lambda m, z, k: z + m.unknown_function("h", z, true=-3 * z), "assumed"),
        (lambda m, z, k: (k - 2) * z, "assumed"),
        (lambda m, z, k: m.unknown("c", true=-1) * z, "sampled"),
        (lambda m, z, k: m.unknown("c", true=1) * z, "refuted"),
    ],
)
def test_states_outside_the_error_are_proved_stable_only_when_that_is_known(hidden, verdict):
    m = ag.Model("hidden", dt=0.01)
    y, z, u, k = m.state("y"), m.state("z"), m.control("u"), m.estimate("k")
    m.ode([y, z], [u + m.unknown("bias", true=1), hidden(m, z, k) + y])
    m.feedback(u, -y - k)
    m.adapt(k, ag.Lyapunov(y**2, error=y))
    assert verdicts(m)["zero_dynamics"] == verdict


@pytest.mark.parametrize(("scale", "verdict"), [(2, "proved"), (0, "refuted")])
def test_an_ideal_value_is_not_trusted_where_it_divides_by_zero(tmp_path, scale, verdict):
    claim = ag.verify(edited("mrac", tmp_path, ("kr * r)", f'kr * r * m.tunable("c", {scale}))')))["decrease"]
    assert claim.verdict == verdict
    assert verdict == "refuted" or claim.detail.endswith("at c = 2")


def test_a_large_term_is_not_mistaken_for_rounding():
    m = ag.Model("cancelling", dt=0.01)
    x, u, k = m.state("x", 2), m.control("u"), m.estimate("k")
    m.ode(x, [-x[0] + (10**14 + 5) * x[1], -(10**14) * x[0] - x[1] + u + m.unknown("bias", true=1)])
    m.feedback(u, -k)
    m.adapt(k, ag.Lyapunov(x.dot(x), error=x))
    assert verdicts(m)["decrease"] == "refuted"


@pytest.mark.parametrize(("term", "ideal"), [(lambda x: x**3, False), (lambda x: 1, False), (lambda x: -x / 10, True)])
def test_a_wrong_regressor_in_regulation_is_refuted_however_mild_the_true_plant(term, ideal):
    m = ag.Model("mild", dt=0.01)
    x, u, theta = m.state("x"), m.control("u"), m.unknown("theta", true=0.01)
    m.ode(x, theta * term(x) + u)
    k = m.estimate("k", of=theta if ideal else None)
    m.feedback(u, -3 * x - k * x)
    m.adapt(k, ag.Lyapunov(x**2, error=x))
    assert verdicts(m)["decrease"] == "refuted"


def test_a_barrier_function_is_not_refuted_where_it_is_undefined(tmp_path):
    assert not ag.verify(edited("mrac", tmp_path, ("e**2 / 2", "sp.log(4 / (4 - e**2))"))).refuted


def test_a_claim_that_needs_a_tunables_value_states_it(tmp_path):
    path = edited("mrac", tmp_path, ("-2 * xm", '-m.tunable("pole", 2.5) * xm'))
    assert ag.verify(path)["decrease"].detail.endswith("at pole = 2.5")
    assert " at " not in ag.verify(DESIGNS["pendulum"]())["decrease"].detail


@given(st.integers(1, 5), st.integers(0, 2**31))
def test_exact_definiteness_agrees_with_eigenvalues(size, seed):
    random = np.random.RandomState(seed)
    factor = random.randint(-2, 3, (random.randint(1, size + 2), size))
    matrix = factor.T @ factor - np.diag(random.rand(size) < 0.15)
    sign, witness = lowest_direction(flint.fmpq_mat(matrix.tolist()))
    assert sign == np.sign(np.linalg.eigvalsh(matrix).min().round(9))
    if sign < 1:
        assert any(witness)
        assert sp.sign(witness @ matrix.astype(object) @ witness) == sign


X, Y, T, RANGED = sp.symbols("x y t ranged", real=True)
SIGNED = sp.Symbol("positive", positive=True), sp.Symbol("negative", negative=True)
WEIGHTS = [
    1,
    2,
    -1,
    sp.S.Half,
    sp.sin(T),
    sp.cos(T),
    1 + sp.sin(2 * T),
    RANGED,
    RANGED**2,
    1 / (3 + RANGED),
    *SIGNED,
    T,
]
BODIES = [X**2, Y**2, X * Y, (X - Y) ** 2, X**4, X**3, X * sp.tanh(X), abs(Y), sp.log(1 + Y**2), sp.cosh(X) - 1]
BODIES += [sp.sqrt(1 + X**2) - 1, (X**2 + X * Y + Y**2) ** 2, Y * sp.sign(Y), sp.exp(Y) - 1, X**2 + Y**2]


def test_no_sign_proof_is_contradicted_by_sampling():
    random = np.random.RandomState(0)
    points = random.standard_normal((2, 4000)) * 10 ** random.uniform(-1.5, 1, (2, 4000))
    points[0, :300], points[1, 300:600] = 0, 0
    others = random.uniform([-7, -1, 0.01, -5], [7, 2, 5, -0.01], (4000, 4)).T
    others[1, ::7], others[0, ::5] = 0, 0
    proved = 0
    for _ in range(500):
        terms = [WEIGHTS[random.randint(len(WEIGHTS))] * BODIES[random.randint(len(BODIES))] for _ in range(3)]
        expression = sp.Add(*terms, random.randint(3) * (X**2 + Y**2))
        strength = positivity(expression, [X, Y], {RANGED: (-sp.S.One, sp.Integer(2))})
        if strength:
            least = np.min(sp.lambdify([X, Y, T, RANGED, *SIGNED], expression)(*points, *others))
            assert least > (0 if strength >= Positivity.DEFINITE else -1e-12), expression
            proved += 1
    assert proved > 50


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (sp.sin(X + Y), sp.sin(X) * sp.cos(Y) + sp.cos(X) * sp.sin(Y)),
        (sp.cos(2 * X) + sp.tan(Y) * sp.cos(Y), 1 - 2 * sp.sin(X) ** 2 + sp.sin(Y)),
        ((abs(X) + 1) * (abs(X) - 1), X**2 - 1),
        ((sp.sqrt(1 + X**2) + X) * (sp.sqrt(1 + X**2) - X), sp.S.One),
        ((sp.exp(X) + sp.exp(-Y)) * sp.exp(Y), sp.exp(X + Y) + 1),
        (X * abs(X), X**2 * sp.sign(X)),
        (sp.Piecewise((X, (X > 0) | (Y <= 1)), (1, True)), sp.Piecewise((1, (X <= 0) & (Y > 1)), (X, True))),
        (1 / (X - 1) - 1 / (X + 1), 2 / (X**2 - 1)),
        (Y * sp.Piecewise((X, X > 0), (1, True)), sp.Piecewise((X * Y, X > 0), (Y, True))),
    ],
)
def test_the_normal_form_knows_identities_and_no_near_misses(left, right):
    assert normal_form(left - right).is_zero
    assert not normal_form(left - right * (1 + sp.Rational(1, 10**30))).is_zero


@pytest.mark.parametrize(("wrapped", "verdict"), [(lambda u: u, "undecided"), (lambda u: sp.Max(u, 0), "proved")])
def test_a_root_that_a_control_limit_keeps_real_is_not_refuted(wrapped, verdict):
    m = ag.Model("root", dt=0.01)
    x, u = m.state("x", range=(-1, 1)), m.control("u", limits=(0, 1))
    load = m.unknown("load", true=-0.5)
    guess = m.estimate("guess", of=load)
    m.ode(x, load + u)
    m.feedback(u, -guess - x)
    m.output("current", sp.sqrt(wrapped(u)))
    m.adapt(guess, ag.Lyapunov(x**2 / 2, error=x), constraint=ag.Projection(ag.Box(-1, 0)))
    assert ag.verify(m, emitted=False)["arithmetic"].verdict == verdict
