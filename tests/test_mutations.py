"""Wrong designs made by seeded mutation are never proved, and no proof about a random system is contradicted."""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement

import mpmath
import numpy as np
import pytest
import sympy as sp
from designs import DESIGNS
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import assignments, verdicts, with_value

import adaptgen as ag
from adaptgen.backends.precise import Interpreter
from adaptgen.design.design import design
from adaptgen.program.nodes import Apply, Kind, Number, Scope
from adaptgen.verification.verifier import verify_subject

TINY, RADIUS = sp.Rational(1, 10**9), sp.Rational(1, 1000)
LAWS = [
    {},
    {"geometry": ag.Gain([[2, 1], [1, 3]])},
    {"geometry": ag.Mirror(ag.Hypentropy(1))},
    {"leakage": ag.SigmaModification(0.1)},
    {"deadzone": 0.01},
]
# Each fault, and the claim that it makes false.
FAULTS = {
    "sign_of_the_input": "declared_signs",
    "wrong_regressor": "matching",
    "ideal_off_by_1e-9": "matching",
    "feedforward_off_by_1e-9": "matching",
    "cubic_of_1e-9": "decrease",
    "unstable_feedback": "decrease",
    "indefinite_function": "positive_definite",
    "unstable_reference": "reference_model",
    "ideal_outside_by_1e-9": "ideal_in_set",
    "gain_too_high": "sampled_loop",
}


def tracker(seed, fault=None):
    """A chain of integrators with an unknown input gain and two unknown terms, that follows a reference."""
    random, m = np.random.RandomState(seed), ag.Model("mutant", dt=0.002)
    n, true = 1 + seed % 3, [sp.Rational(int(each), 4) for each in random.randint(1, 9, 2)]
    gains = np.poly(-random.randint(1, 5, n))[:0:-1].astype(int)
    x, xm = (sp.Matrix(sp.flatten([declare(name, n)])) for declare, name in ((m.state, "x"), (m.internal, "xm")))
    u, r = m.control("u"), m.input("r", simulated=1 + sp.sin(m.t) / 2)
    W = m.unknown("W", true=true, range=(0, 2))
    b = m.unknown("b", true=-1 if fault == "sign_of_the_input" else 1, positive=True)
    terms = [x[0], sp.sin(x[-1]), x[0] ** 2, x[-1] * abs(x[-1]), sp.tanh(x[0])]
    first, other = (terms[i] for i in random.permutation(len(terms))[:2])
    e, wanted = x - xm, r + (1 if fault == "unstable_reference" else -1) * xm.dot(gains)
    feedback = e.dot(gains) * (-1 if fault == "unstable_feedback" else 1)
    cubic = TINY * e[-1] ** 3 * int(fault == "cubic_of_1e-9")
    m.ode(x, [*x[1:], wanted - feedback + cubic + b * (u + W.dot([r, first]))])
    m.ode(xm, [*xm[1:], wanted + TINY * r**2 * int(fault == "feedforward_off_by_1e-9")])
    W_hat = m.estimate("W_hat", of=W * (1 + TINY * int(fault == "ideal_off_by_1e-9")), initial=0.1)
    m.feedback(u, -W_hat.dot([r, other if fault == "wrong_regressor" else first]))
    P = sp.Matrix(ag.lyapunov_matrix(np.vstack([np.eye(n, k=1)[:-1], -gains])))
    P[0, 0] *= -1 if fault == "indefinite_function" else 1
    law = dict(LAWS[seed % len(LAWS)])
    if fault == "gain_too_high":
        law = {"geometry": ag.Gain(1e8)}
    elif fault == "ideal_outside_by_1e-9":
        law["constraint"] = ag.Projection(ag.Box(0, [true[0] - TINY, 2]))
    m.adapt(W_hat, ag.Lyapunov(e.dot(P * e), error=e), **law)
    m.scenario("run", seconds=0.2)
    return m


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_model_is_refuted(seed):
    assert verdicts(tracker(seed))["conclusion"] == "proved"
    for i, (fault, claim) in enumerate(FAULTS.items()):
        found = verdicts(tracker(seed + 4 * i, fault))
        assert (found[claim], found["conclusion"]) == ("refuted", "undecided"), fault


def pitted(center, shape, span, depth=1):
    """The error falls everywhere but, at a depth of 1, within RADIUS of the center."""
    m = ag.Model("pitted", dt=0.01)
    x, u, k = m.state("x", len(center), range=span), m.control("u"), m.estimate("k")
    x = sp.Matrix(sp.flatten([x]))
    far = sum((each - sp.Rational(str(at))) ** 2 for each, at in zip(x, center, strict=True)) / RADIUS**2
    pull = {"bowl": far + 1 - 2 * depth, "well": 1 - 2 * depth / (1 + far), "pinhole": 1 - depth * sp.exp(1 - far)}
    m.ode(x, -pull[shape] * x + sp.eye(len(x))[:, 0] * (u + m.unknown("bias", true=1)))
    m.feedback(u, -k)
    m.adapt(k, ag.Lyapunov(x.dot(x), error=x))
    return ag.verify(m, emitted=False)["decrease"]


@pytest.mark.parametrize("shape", ["bowl", "well", "pinhole"])
@pytest.mark.parametrize(("center", "span"), [((0, 0), None), ((0.737,), None), ((0.312, -0.577), (-1, 1))])
def test_a_decrease_that_fails_only_in_a_small_ball_is_refuted_there(center, shape, span):
    claim = pitted(center, shape, span)
    assert claim.verdict == "refuted"
    point = [value for name, value in claim.counterexample.items() if name.startswith("x")]
    assert np.linalg.norm(np.subtract(point, center)) <= RADIUS


def test_a_shallow_pit_is_proved_harmless():
    assert pitted((0.312, -0.577), "pinhole", (-1, 1), depth=sp.Rational(1, 4)).verdict == "proved"


def test_without_ranges_a_ball_beyond_the_search_is_still_not_proved():
    claim = pitted((312.5, -57.7), "pinhole", None)
    assert claim.verdict == "sampled"
    assert "a range= for x" in claim.detail


CHANGES = [
    lambda node: -node,
    lambda node: node * (1 + 1e-9),
    lambda node: node + Number(1e-9),
    lambda node: Apply("abs", node),
    lambda node: Apply("tanh", node),
]


def mutated(node, random):
    """With one part changed, at a random depth."""
    if isinstance(node, Apply) and node.operation in ("add", "mul", "neg", "div") and random.rand() < 0.6:
        args, i = list(node.args), random.randint(len(node.args))
        return node.with_args([*args[:i], mutated(args[i], random), *args[i + 1 :]])
    return CHANGES[random.randint(len(CHANGES))](node)


def learned(program):
    """The estimates after one step, in 40 digits. It is the verifier's business only if they change."""
    random = np.random.RandomState(0)
    with mpmath.workdps(40):
        interpreter = Interpreter(program)
        interpreter.step({each: random.uniform(-1, 1, each.shape) for each in program.scope(Scope.INPUT)})
        return [value for each in program.scope(Scope.ESTIMATE) for value in interpreter.array(each).flat]


@pytest.mark.parametrize("name", ["mrac", "wing_rock", "payload_arm", "pendulum", "backstepping", "log_cosh"])
def test_a_mutated_program_is_refuted(name):
    subject = replace(design(DESIGNS[name]() if name in DESIGNS else ag.load(name)).subject, operation=None)
    random, right = np.random.RandomState(len(name)), learned(subject.step)
    places, tried = [each for each in assignments(subject) if each.target.variable.kind is Kind.REAL], {}
    while len(tried) < 5:
        place = places[i := random.randint(len(places))]
        wrong = with_value(subject, place, value := mutated(place.value, random))
        if (i, value) not in tried and learned(wrong.step) != right:
            found = verify_subject(wrong)
            assert found["conclusion"].verdict == "undecided", place.target.variable.name
            tried[i, value] = bool(found.refuted)
    # An estimate that jumps towards zero at every sample can only lower V, but then nothing matches.
    assert sum(tried.values()) >= 5 - (name == "pendulum")


EXAMPLES = int(os.environ.get("ADAPTGEN_SYSTEMS", "24"))
X = sp.Matrix(sp.symbols("x[0] x[1]", real=True))
MONOMIALS = [sp.prod(each) for degree in (1, 2, 3) for each in combinations_with_replacement(X, degree)]


def polynomials(terms, most):
    pairs = st.tuples(st.sampled_from(terms), st.integers(-6, 6))
    return st.lists(pairs, max_size=most).map(
        lambda each: sp.Add(*(term * sp.Rational(size, 6) for term, size in each))
    )


@cache
def grid(reach):
    """Dense in the box, and along every direction towards zero."""
    line, angles = np.linspace(-reach, reach, 150), np.linspace(0, 2 * np.pi, 720)
    rays = (np.outer(np.geomspace(1e-6, reach, 25), wave(angles)) for wave in (np.cos, np.sin))
    return [np.append(dense, ray) for dense, ray in zip(np.meshgrid(line, line), rays, strict=True)]


def least(expression, reach):
    """Of a scalar, or of a symmetric matrix's eigenvalues."""
    entries = sp.Matrix([expression])
    values = [np.broadcast_to(each, len(grid(reach)[0])) for each in sp.lambdify([X], list(entries))(grid(reach))]
    return np.linalg.eigvalsh(np.transpose(values).reshape(-1, *entries.shape)).min()


@pytest.mark.parametrize("rates", [[None], [sp.Rational(1, 10), sp.Rational(1, 2)]], ids=["function", "metric"])
def test_no_proof_about_a_random_system_is_contradicted_by_dense_sampling(rates):
    seen = Counter()

    @settings(max_examples=EXAMPLES)
    @given(
        st.tuples(*[polynomials(MONOMIALS, 3)] * 2),
        st.tuples(*[polynomials([1, *MONOMIALS[:5]], 2)] * 3),
        st.sampled_from([0.5, 1, 2, None]),
        st.sampled_from(rates),
    )
    def check(drift, entries, reach, rate):
        flow, matrix = sp.Matrix(drift) - X, sp.eye(2) + sp.Matrix([entries[:2], entries[1:]]) / 2
        assume(sp.expand(X.dot(matrix * X)).has(X[1]))  # or there is nothing to learn from
        m = ag.Model("random", dt=0.01)
        x, u, k = m.state("x", 2, range=reach and (-reach, reach)), m.control("u"), m.estimate("k")
        m.ode(x, flow + sp.Matrix([0, u + m.unknown("bias", true=1)]))
        m.feedback(u, -k)
        if rate is None:
            Q = X.dot(matrix * X)
            m.adapt(k, ag.Lyapunov(Q, error=x))
            truths = {"positive_definite": Q, "decrease": -sp.Matrix([Q]).jacobian(X).dot(flow)}
        else:
            m.adapt(k, ag.Contraction(matrix, error=x, rate=rate))
            half = matrix * flow.jacobian(X)
            growth = matrix.diff(X[0]) * flow[0] + matrix.diff(X[1]) * flow[1] + half + half.T
            decrease = -growth if matrix.free_symbols else -2 * X.dot(matrix * flow)
            truths = {"positive_definite": matrix, "decrease": decrease, "contraction": -growth - 2 * rate * matrix}
        found = verdicts(m)
        for name, truth in truths.items():
            lowest = least(truth, reach or 300)
            seen[name] += found[name] == "proved"
            seen["false"] += int(lowest < 0)
            if found[name] == "proved":
                assert lowest > (-1e-12 if name == "contraction" else 0), name
            elif found[name] == "refuted" and reach:
                assert lowest < 1e-9, name

    check()
    # Every claim was often proved, and some were often false.
    assert min(seen.values()) >= EXAMPLES / 6, seen
