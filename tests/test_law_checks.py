"""Laws that are refused, and what the verifier says of those that are not."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, Stepper, edited, verdicts

import adaptgen as ag
from adaptgen.design.design import design
from adaptgen.program.statements import Assign, Block
from adaptgen.verification.verifier import verify_subject

HEAD = """import sympy as sp
import adaptgen as ag
from adaptgen import Ball, Barrier, Box, Inequalities, Mirror, Natural, PrimalDual, Projection, Simplex
m = ag.Model("checked", dt=0.01)
x, u, y = m.state("x"), m.control("u"), m.input("y", simulated=1)
a, b, c = m.estimate("a", initial=0.5), m.estimate("b", initial=0.25), m.unknown("c", true=1)
m.ode(x, c * x + u)
m.feedback(u, a * x + b)
track, fit = ag.Lyapunov(x**2, error=x), ag.Regression(sp.Eq(y, a * x + b))
"""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fit, constraint=Projection(Box(1, 0))", "the box is empty"),
        ("fit, constraint=Projection(Box([0, 0, 0], 1))", "3 entries, but the estimates have 2"),
        ("fit, constraint=Projection(Box())", "no ends"),
        ("fit, constraint=Projection(Box(0, y))", "is not constant"),
        ("fit, constraint=Projection(Ball(-1))", "the ball is empty"),
        ("fit, constraint=Projection(Inequalities([a + b <= 0, a >= 1, b >= 0]))", "the set is empty"),
        ("fit, constraint=PrimalDual(Inequalities([a**2 + b**2 <= 1, a + b >= 2]))", "the set is empty"),
        ("fit, constraint=Projection(Inequalities([a**2 + b**2 <= -1]))", "the set is empty"),
        ("fit, constraint=Projection(Inequalities([a**2 + b**2 >= 0.1]))", "not convex: it holds"),
        ("fit, constraint=PrimalDual(Inequalities([a * b <= 1]))", "not convex: it holds"),
        ("fit, constraint=Projection(Inequalities([abs(a) >= 0.1]))", "not smooth"),
        ("fit, constraint=Projection(Inequalities([sp.Eq(a**2, b)]))", "not linear"),
        ("fit, constraint=Projection(Inequalities([(a < 1) | (b < 1)]))", "does not describe a convex set"),
        ("fit, constraint=Projection(Inequalities([a + b == 1]))", "sp.Eq"),
        ("fit, constraint=Projection(Inequalities([a <= c]))", "the set depends on the unknown c"),
        ("fit, constraint=Projection(Box(0.3, 1))", "start outside their set: 0.3 - b <= 0 fails at b = 0.25"),
        ("fit, constraint=Barrier(Simplex())", "start outside"),
        ("fit, constraint=Barrier(Ball(1), rate=0)", "rate is 0"),
        ("fit, constraint=Barrier(Ball(1), rate=(1, 2))", "only for a law with inertia"),
        ("fit, constraint=Barrier(Inequalities([a <= y]))", "can outrun"),
        ("fit, constraint=Box(0, 1)", "constraint is Box(...)"),
        ("fit, constraint=Projection((0, 1))", "the set of a constraint is (0, 1)"),
        ("fit, geometry=Mirror(ag.PNorm(1))", "not strictly convex"),
        ("fit, geometry=Mirror(ag.Hypentropy(0))", "not a positive number"),
        ("fit, geometry=Mirror(ag.Entropy)", "call it"),
        ("fit, geometry=Mirror(a**2)", "no curvature in b"),
        ("fit, geometry=Mirror(a**2 - b**2)", "not strictly convex"),
        ("fit, geometry=Mirror((a + b) ** 2)", "not strictly convex"),
        ("fit, geometry=Mirror(sp.exp(a + b))", "not strictly convex"),
        ("fit, geometry=Mirror(a**3 + b**2)", "not positive definite at a = -"),
        ("fit, geometry=Mirror(abs(a) + abs(b))", "not strictly convex"),
        ("fit, geometry=Mirror(a**2 + b**2 - 10 * abs(a))", "its gradient jumps where a = 0"),
        ("fit, geometry=Mirror(a**2 + b**2 + sp.Piecewise((-9 * a, a > 1), (-9, True)))", "falls between two pieces"),
        ("track, geometry=Natural([sp.Piecewise((1, b > 0), (2, True)), 1])", "this one jumps"),
        ("fit, geometry=Mirror(b**2 - sp.log(a - 1))", "no gradient at the start"),
        ("fit, geometry=Mirror((1 + y**2) * (a**2 + b**2))", "depends on y"),
        ("fit, geometry=Natural([[1, a], [b, 1]])", "not symmetric"),
        ("fit, geometry=Natural([[x**2, x], [x, 1]])", "not positive definite"),
        ("fit, geometry=Natural([a - 1, 1])", "not positive definite at a = 0.5"),
        ("track, geometry=Natural(1 + 0.8 * sp.sin(2 * m.t))", "changes with t"),
        ("track, geometry=Natural([1 + b**2, 1])", "its derivatives in a and b do not match"),
        ("track, inertia=0.1", "goes unstable"),
        ("fit, inertia=ag.Inertia(0)", "the mass"),
        ("fit, inertia=ag.Inertia(1, -1)", "the damping"),
        ("fit, leakage=-0.1", "sigma is -0.1"),
        ("fit, leakage='sigma'", "leakage is 'sigma'"),
        ("fit, leakage=ag.Regularizer(y**2)", "does not depend on these estimates"),
        ("fit, deadzone=ag.Deadzone(0)", "width"),
        ("ag.Lyapunov(x**2 + c**2, error=x), deadzone=1", "needs the value of Q"),
        ("fit, noise=0.1", "noise is 0.1"),
        ("fit, noise=ag.Langevin(-1)", "inverse temperature"),
        ("fit, when=y", "not a condition"),
        ("fit, when=(y == 1)", "not a condition"),
        ("fit, when=c > 0", "when depends on the unknown c"),
        ("ag.Regression(y == a + b)", "sp.Eq(left, right)"),
        ("ag.Regression(sp.Eq(y, a + b), weight=x)", "can be negative"),
        ("ag.Regression(sp.Eq(m.d(x), a * x + b))", "the regression depends on the derivative d(x)"),
        ("ag.Regression(sp.Eq(y, a * x + b + c**2 * sp.sin(c)))", "the regression depends on"),
        ("ag.Loss((y - a) ** 2)", "the loss does not depend on b"),
        ("ag.Loss((y - u) ** 2)", "the loss does not depend on a"),
        ("ag.Loss(sp.Matrix([a, b]))", "must be a scalar"),
        ("fit, ag.Gain(2)", "every other slot given by name"),
    ],
)
def test_a_bad_law_is_refused_at_its_line(arguments, words, tmp_path):
    (path := tmp_path / "model.py").write_text(f"{HEAD}m.adapt([a, b], {arguments})\n")
    with pytest.raises(ag.ModelError) as raised:
        ag.verify(path)
    assert raised.value.place.line == HEAD.count("\n") + 1
    assert words in str(raised.value)
    assert raised.value.remedy


@pytest.mark.parametrize(
    ("model", "old", "new", "words"),
    [
        (
            "bounded_mrac",
            '"noisy", seconds=40',
            '"noisy", values={kx: 1}',
            "in this scenario the estimates start outside",
        ),
        ("mixture_weights", ", initial=sp.Rational(1, 3)", "", "for Entropy, a positive one"),
        (
            "lti_fourier",
            "ag.Gain(20)",
            "ag.Gain(20), constraint=ag.Projection(ag.Simplex())",
            "not available for a bank",
        ),
        ("lti_fourier", "ag.Gain(20)", "ag.Mirror(h_hat.dot(h_hat))", "cannot name the weights"),
        (
            "mrac",
            "m.adapt([kx, kr]",
            "m.adapt(kx, ag.Lyapunov(e**2 / 2, error=e), deadzone=1)\nm.adapt(kr",
            "share Q but not a deadzone",
        ),
    ],
)
def test_a_law_that_does_not_fit_its_model_is_refused(model, old, new, words, tmp_path):
    with pytest.raises(ag.ModelError, match=words):
        ag.simulate(edited(model, tmp_path, (old, new)))


def test_a_set_cannot_couple_estimates_whose_unknown_factors_differ():
    def model(region):
        m = ag.Model("factors", dt=0.01)
        x, u, k = m.state("x", 2), m.control("u", 2), m.estimate("k", 2)
        m.ode(x, m.unknown("d", 2) - x + m.unknown("b", 2, positive=True).multiply_elementwise(u))
        m.feedback(u, k)
        m.adapt(k, ag.Lyapunov(x.dot(x), error=x), constraint=ag.Projection(region))
        return m

    assert verdicts(model(ag.Box(-1, 1)))["cancellation"] == "proved"
    with pytest.raises(ag.ModelError, match="cannot absorb their unknown factors"):
        ag.verify(model(ag.Ball(1)))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("fit, constraint=Projection(Inequalities([abs(a) + abs(b) <= 1]))", {"convex_set": "proved"}),
        ("fit, constraint=Projection(Inequalities([a * b >= 0.1, a >= 0]))", {"convex_set": "undecided"}),
        ("fit, constraint=Projection(Inequalities([a <= 1 + y**2]))", {"feasible_start": "assumed"}),
        ("fit, constraint=PrimalDual(Box(2, 3))", {"multipliers": "proved"}),
        ("fit, geometry=Mirror(a**3 + b**2), constraint=Projection(Box(0.1, 1))", {"potential": "proved"}),
        ("fit, geometry=Mirror(a**4 + b**4)", {"potential": "sampled"}),
        ("fit, geometry=Natural([[1 + x**2, x], [x, 2]])", {"descent": "proved"}),
        ("ag.Regression(sp.Eq(y, a * b))", {"convex_regression": "undecided"}),
        ("ag.Loss(sp.log(1 + sp.exp(a * x + b)))", {"convex_loss": "proved", "closed_loop": "undecided"}),
        ("fit, leakage=ag.Regularizer(-(a**2))", {"convex_regularizer": "undecided"}),
        ("track, fit, when=y > 0", {"consistent_loss": "assumed", "gate": "assumed", "decrease": "proved"}),
        ("fit, constraint=Projection(Inequalities([abs(a) ** 3 + abs(b) ** 3 <= 1]))", {"convex_set": "proved"}),
        ("track, geometry=Mirror(sp.sqrt(1 + a**2) + b**2)", {"bounded_estimates": "undecided"}),
        ("track, geometry=Mirror(sp.exp(a) + b**2), constraint=Projection(Ball(9))", {"bounded_estimates": "proved"}),
        ("track, geometry=Natural([1 + a**2, 1])", {"bounded_estimates": "proved", "metric": "proved"}),
        ("track, constraint=Barrier(Box(-9, 9))", {"barrier": "assumed"}),
    ],
)
def test_each_slot_brings_its_claim(arguments, expected, tmp_path):
    (path := tmp_path / "model.py").write_text(f"{HEAD}m.adapt([a, b], {arguments})\n")
    assert expected.items() <= verdicts(path).items()


@pytest.mark.parametrize(
    ("model", "changes", "claim", "verdict"),
    [
        ("bounded_mrac", [], "ideal_in_set", "proved"),
        ("bounded_mrac", [("[-5, 0.5]", "[-3, 0.5]")], "ideal_in_set", "sampled"),
        ("bounded_mrac", [("[0, 3]", "[0, 1.25]")], "ideal_in_set", "refuted"),
        ("mixture_weights", [("1 - viscous", "1.125 - viscous")], "ideal_in_set", "refuted"),
        ("mixture_weights", [("true=0.125, range=(0.05, 0.25)", "true=-0.125")], "ideal_in_domain", "refuted"),
    ],
)
def test_the_ideal_values_must_be_within_reach(model, changes, claim, verdict, tmp_path):
    assert verdicts(edited(model, tmp_path, *changes))[claim] == verdict


def with_changed(subject, target, change):
    def changed(statement):
        if isinstance(statement, Block):
            return replace(statement, body=list(map(changed, statement.body)))
        hit = isinstance(statement, Assign) and statement.target.variable.name == target
        return replace(statement, value=change(statement.value)) if hit else statement

    step, rejection = subject.step.functions
    body = list(map(changed, step.body))
    assert body != step.body
    return replace(subject, step=replace(subject.step, functions=[replace(step, body=body), rejection]))


@pytest.mark.parametrize(
    ("arguments", "target", "change", "claim"),
    [
        ("fit", "residual", lambda value: -value, "descent"),
        ("fit", "step_weight", lambda value: value * (1 + 1e-9), "descent"),
        ("fit, geometry=ag.Gain([[2, 1], [1, 2]]), leakage=1", "force", lambda value: value * 2, "descent"),
        ("fit, inertia=1", "velocity", lambda value: value * 0.9, "inertia"),
        ("track, leakage=0.1", "a_leak", lambda value: -value, "cancellation"),
        ("track, geometry=Mirror(ag.Entropy())", "a_change", lambda value: -value, "cancellation"),
        ("track, geometry=Natural([1 + a**2, 1])", "metric", lambda value: value + 1, "cancellation"),
        ("track, deadzone=0.1", "pace", lambda value: value + 1e-9, "deadzone"),
        ("track, deadzone=0.1", "pace", lambda value: -value, "deadzone"),
        ("track, deadzone=0.1", "deadzone_level", lambda value: value * 2, "deadzone"),
        ("track, constraint=PrimalDual(Box(-9, 9))", "multipliers_next", lambda value: value * 1.01, "multipliers"),
    ],
)
def test_a_fault_in_the_printed_law_loses_its_proof(arguments, target, change, claim, tmp_path):
    (path := tmp_path / "model.py").write_text(f"{HEAD}m.adapt([a, b], {arguments})\n")
    subject = design(ag.load(path)).subject
    assert verify_subject(subject)[claim].verdict == "proved"
    assert verify_subject(with_changed(subject, target, change))[claim].verdict in ("refuted", "undecided")


def test_the_law_that_the_docs_add_is_one_file(tmp_path):
    law, model = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "switching_sigma.py").write_text(law, encoding="utf-8")
    (path := tmp_path / "regulator.py").write_text(model)
    assert {"leakage": "proved", "cancellation": "proved"}.items() <= verdicts(path).items()
    assert 6 < ag.simulate(path).peak["k"] < 7
    x, expected = np.random.RandomState(0).normal(size=200), [0]
    for sample in x:
        strength = 0.5 * np.clip(abs(expected[-1]) / 6 - 1, 0, 1)
        expected.append((expected[-1] - 0.2 * sample**2) / (1 + 0.2 * strength))
    for target in ("c", "numpy"):
        assert Stepper(ag.load(path), tmp_path).run({"x": x}, target)["k"] == pytest.approx(expected[1:], rel=1e-12)
    path.write_text(model.replace(", leakage=SwitchingSigma(0.5, bound=6)", ""))
    assert ag.simulate(path).final["k"] < -30
