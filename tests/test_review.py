"""The claims around the Lyapunov argument: arithmetic, emitted code, structure, the conclusion and the time budget."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import sympy as sp
from designs import DESIGNS, first_order
from support import edited, tool, verdicts, with_changed_statement

import adaptgen as ag
from adaptgen.algebra import budget
from adaptgen.program.operations import OPERATIONS
from adaptgen.verification import verifier
from adaptgen.verification.verifier import verify_subject


def verified(model):
    return ag.verify(model, emitted=False)


def computing(formula, span=None, estimate=None, **law):
    """The step also outputs a formula in two inputs and two estimates."""
    m = ag.Model("computing", dt=0.01)
    x, y = (m.input(name, range=span) for name in "xy")
    k = m.estimate("k", 2, initial=0.5) if estimate is None else estimate(m, x)
    m.adapt(k, ag.Loss((sp.Add(*sp.flatten([k])) - x) ** 2), **law)
    m.output("value", formula(SimpleNamespace(m=m, x=x, y=y, k=k)))
    return verified(m)["arithmetic"]


def guarded(value, condition):
    return sp.Piecewise((value, condition), (0, True))


@pytest.mark.parametrize(
    ("formula", "span", "verdict"),
    [
        (lambda s: 1 / s.x, (1, 2), "proved"),
        (lambda s: 1 / s.x, (0, 2), "refuted"),
        (lambda s: 1 / s.x, None, "undecided"),
        (lambda s: 1 / (s.x**2 - 2), (1, 2), "refuted"),  # at no rational point
        (lambda s: 1 / (s.x**2 - 2), (1.42, 2), "proved"),
        (lambda s: 1 / (1 + (s.x - s.y) ** 2), None, "proved"),
        (lambda s: sp.sqrt(s.x), (0, 1), "proved"),
        (lambda s: sp.sqrt(s.x - 1e-9), (0, 1), "refuted"),
        (lambda s: sp.log(s.x), (0, 1), "refuted"),
        (lambda s: sp.log(sp.cos(s.x) + s.y / 2), (0, 1), "proved"),
        (lambda s: sp.log((s.x - 0.3) ** 2 + (s.y - 0.7) ** 2 - 1e-6), (0, 1), "refuted"),
        (lambda s: sp.tan(s.x), (-1.57, 1.57), "proved"),
        (lambda s: sp.tan(s.x), (-1, 1.58), "refuted"),
        (lambda s: sp.asin(s.x), (-1, 1), "proved"),
        (lambda s: sp.atanh(s.x), (-1, 1), "refuted"),
        (lambda s: 1 / (1 - s.m.t), None, "refuted"),
        (lambda s: 1 / (1 + sp.Piecewise((-1, s.x > 0), (2, True))), (-1, 1), "refuted"),
        (lambda s: guarded(1 / s.x, sp.Ne(s.x, 0)), (-1, 1), "proved"),
        (lambda s: guarded(1 / s.x, abs(s.x) > 0.1), (-1, 1), "proved"),
        (lambda s: guarded(sp.log(s.x), s.x > 0), None, "proved"),
        (lambda s: guarded(sp.log(s.x), s.x >= 0), (-1, 1), "refuted"),
        (lambda s: guarded(sp.log(s.x), s.y > 0), (-1, 1), "refuted"),
        (lambda s: guarded(s.x / sp.sin(s.x), sp.Ne(s.x, 0)), (-1, 1), "sampled"),
        (lambda s: s.x / sp.sqrt(s.x**2 + s.y**2), (-1, 1), "proved"),
        (lambda s: s.x / (sp.sqrt(s.x**2 + s.y**2) * (s.y - 0.5)), (-1, 1), "refuted"),
    ],
)
def test_arithmetic_on_the_declared_ranges(formula, span, verdict):
    claim = computing(formula, span)
    assert claim.verdict == verdict
    if verdict == "refuted" and span:
        assert all(span[0] <= value <= span[1] for value in claim.counterexample.values())


def bank(m, x):
    return m.estimate("k", of=m.unknown_function("h", x), features=ag.Fourier(20))


@pytest.mark.parametrize(
    ("formula", "law", "verdict"),
    [
        (lambda s: 1 / s.k[0], {"constraint": ag.Projection(ag.Box(0.1, 1))}, "proved"),
        (lambda s: 1 / s.k[0], {"constraint": ag.Projection(ag.Box(0, 1))}, "refuted"),
        (lambda s: 1 / s.k[0], {"constraint": ag.PrimalDual(ag.Box(0.1, 1), 5)}, "undecided"),
        (lambda s: 1 / s.k[0], {"geometry": ag.Mirror(ag.Entropy())}, "proved"),
        (lambda s: 1 / s.k[0], {"geometry": ag.Mirror(ag.Hypentropy(1))}, "undecided"),
        (lambda s: 1 / (s.k[0] + s.k[1]), {"constraint": ag.Projection(ag.Simplex())}, "undecided"),
        (lambda s: 1 / (2 + s.k), {"estimate": bank, "constraint": ag.Projection(ag.Box(-1, 1))}, "undecided"),
    ],
)
def test_arithmetic_in_estimates_counts_only_what_holds_them(formula, law, verdict):
    assert computing(formula, **law).verdict == verdict


def test_arithmetic_states_the_tunables_that_it_needs():
    assert computing(lambda s: 1 / (s.x + s.m.tunable("c", 3)), (-1, 1)).detail.endswith("at c = 3")


@pytest.mark.parametrize(
    ("target", "spelling"),
    [
        ("numpy", "np.maximum({}, 0)"),
        ("c", "fmax$f({}, 0)"),
        ("c", "(1 + 1e-6) * fabs$f({})"),
        ("numpy", "(lambda v: v * v / abs(v))({})"),  # wrong only at zero
    ],
)
def test_a_sabotaged_printer_is_caught(target, spelling, monkeypatch):
    tool("gcc")
    monkeypatch.setitem(OPERATIONS, "abs", replace(OPERATIONS["abs"], **{target: f"({spelling})"}))
    found = ag.verify("wing_rock")
    claim = found["emitted_code"]
    assert claim.detail.startswith("the C differs" if target == "c" else "the numpy differs")
    if "1e-6" in spelling:
        assert claim.verdict != "sampled"
    else:
        assert (claim.verdict, found["conclusion"].verdict) == ("refuted", "undecided")
        assert claim.counterexample


def test_without_a_compiler_the_c_is_not_vouched_for(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    claim = ag.verify("mrac")["emitted_code"]
    assert claim.verdict == "undecided"
    assert "the C was not run" in claim.detail


def test_each_claim_ends_undecided_past_its_budget_and_never_with_a_weaker_verdict(monkeypatch):
    """The clock ticks once each time that it is read."""
    model, cut = DESIGNS["time_varying"](), set()
    whole = verdicts(model)
    for seconds in (1, 10, 30, 100, 10**6):
        monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=count().__next__))
        claims = ag.verify(model, budget=seconds, emitted=False).claims
        late = {claim.name for claim in claims if "--budget" in claim.detail}
        assert all(claim.verdict in ("undecided", whole.get(claim.name)) for claim in claims)
        assert bool(late) == (seconds < 10**6)
        if late - {"sampled_loop", "two_generators"}:
            assert all(claim.verdict == "undecided" for claim in claims if claim.name == "conclusion")
        cut |= late
    assert {"law", "positive_definite", "cancellation"} <= cut


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "3", True, None])
def test_a_budget_is_a_positive_number(seconds):
    with pytest.raises(ag.AdaptgenError, match="budget"):
        ag.verify("mrac", budget=seconds)


@pytest.mark.parametrize("group", ["slot_claims", "set_claims"])
def test_claims_that_were_never_reached_are_missed_by_the_conclusion(group, monkeypatch):
    def too_slow(*_):
        raise budget.OutOfTimeError

    monkeypatch.setattr(verifier, group, too_slow)
    assert verdicts("bounded_mrac")["conclusion"] == "undecided"


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ([], "proved"),
        ([("Gain(1)", "Gain([[2, 1], [1, 3]]), leakage=ag.SigmaModification(0.1)")], "proved"),
        ([("-2 * xm", "2 * xm")], "undecided"),
        ([("e**2 / 2", "-(e**2) / 2"), ("-2 * xm", "2 * xm")], "undecided"),  # Q falls, but is no energy
        ([("e**2 / 2", "e**4 + e**2")], None),
        ([("Gain(1)", "Mirror(ag.Hypentropy(1))")], None),
    ],
)
def test_two_generators_are_claimed_only_for_laws_of_that_form(changes, verdict, tmp_path):
    assert verdicts(edited("mrac", tmp_path, *changes)).get("two_generators") == verdict


def test_a_law_that_is_not_the_transpose_of_its_effect_has_no_skew_generator():
    subject = with_changed_statement("mrac", "kr_next", lambda value: value + (value - value.args[0]) * 1e-9)
    assert verify_subject(subject)["two_generators"].verdict == "undecided"


def concluded(function=lambda e: e**2 / 2, **law):
    m = ag.Model("concluded", dt=0.002)
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(function(e), error=e), **law)
    m.scenario("run", seconds=1)
    return verified(m)["conclusion"]


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, "the error tends to zero", "not shown"),
        ({}, "excites 2 of 2 directions", "ball"),
        ({"deadzone": 0.02}, "ends within 0.2 of zero", "tends to zero"),
        ({"leakage": ag.SigmaModification(0.1)}, "ends in a ball", "tends to zero"),
        ({"when": sp.Symbol("r", real=True) > 0}, "While the gate is shut", "ball"),
        ({"function": lambda e: e**2 / (1 + e**2)}, "From a start that is near enough", "The error and"),
        ({"function": lambda e: sp.log(1 + e**2)}, "The error and kx, kr stay bounded", "near enough"),
        ({"function": lambda e: sp.log(sp.cosh(e))}, "The error and kx, kr stay bounded", "near enough"),
        ({"geometry": ag.Gain(1e7), "deadzone": 0.02}, "not shown that dt is short enough", "Nothing"),
    ],
)
def test_the_conclusion_says_what_holds_and_no_more(options, said, unsaid):
    claim = concluded(**options)
    assert claim.verdict == "proved"
    assert said in claim.detail
    assert unsaid not in claim.detail


@pytest.mark.parametrize(
    ("model", "verdict", "said"),
    [
        (DESIGNS["indirect"], "undecided", "arithmetic is undecided"),
        (lambda: "unstable_network", "undecided", "hidden layers"),
        (lambda: "hybrid_predictor", "sampled", "displacement, intervals are sampled"),
        (lambda: "lti_kernel", "proved", "takes kernel as given"),
        (lambda: "dc_motor", "proved", "at a limit"),
    ],
)
def test_the_conclusion_is_as_sure_as_what_it_rests_on(model, verdict, said):
    claim = verified(model())["conclusion"]
    assert claim.verdict == verdict
    assert said in claim.detail


def test_a_deadzone_is_proved_for_laws_that_share_a_loss_with_a_bank():
    m = ag.Model("shared", dt=0.01)
    x, y, a = m.input("x"), m.input("y"), m.estimate("a")
    fit = ag.Regression(sp.Eq(y, a * x + (k := bank(m, x))))
    for estimate in (k, a):
        m.adapt(estimate, fit, deadzone=0.1)
    found = verdicts(m)
    assert found["deadzone(a)"] == found["deadzone(k)"] == "proved"


@pytest.mark.parametrize(("span", "verdict"), [((1, 2), "proved"), ((-1, 2), "undecided")])
def test_a_relative_degree_needs_the_control_to_act_at_every_state(span, verdict):
    m = ag.Model("steered", dt=0.01)
    x, u = m.state("x", 2, initial=[1.5, 1.5], range=span), m.control("u", 2)
    m.ode(x, [x[0] * u[0], u[1]])
    m.feedback(u, [1, 1])
    m.safety([x[0] <= 1.9, x[1] <= 1.9], rate=2)
    assert verdicts(m)["relative_degree"] == verdict


def test_a_set_is_invariant_at_the_degree_of_its_law():
    first, second = (verified(name)["invariance"] for name in ("bounded_mrac", "inertia_barrier"))
    assert (first.verdict, second.verdict) == ("proved", "proved")
    assert "degree is one" in first.detail
    assert "degree is two" in second.detail


@pytest.mark.parametrize(("declared", "verdict"), [({}, "refuted"), ({"positive": True}, "sampled")])
def test_zero_dynamics_are_tried_over_the_range_of_an_unknown(declared, verdict):
    m = ag.Model("hidden", dt=0.001)
    x, z, u = m.state("x"), m.state("z"), m.control("u")
    m.ode([x, z], [m.unknown("a", true=1) * x + u, x - m.unknown("k", true=0.5, range=(-1, 1), **declared) * z])
    ag.recipes.feedback_linearisation(m, x, u, sp.sin(m.t))
    assert verdicts(m)["zero_dynamics"] == verdict


def test_a_function_outside_its_range_and_a_decrease_that_needs_an_input():
    m = ag.Model("idle", dt=0.01)
    x, u, w = m.state("x"), m.control("u"), m.input("w")
    load, h = m.unknown("load"), m.unknown_function("h", x, true=3 + x, range=(-1, 1))
    m.ode([x, m.state("z")], [u + load, h])
    m.feedback(u, -(w**2) * x - (estimate := m.estimate("load_hat", of=load)))
    m.adapt(estimate, ag.Lyapunov(x**2, error=x))
    found = verdicts(m)
    assert (found["declared_signs"], found["decrease"]) == ("refuted", "undecided")
