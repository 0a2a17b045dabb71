"""Sign proofs by intervals: what they prove is true, and what they suspect is a failure."""

import numpy as np
import pytest
import sympy as sp

import adaptgen as ag
from adaptgen.algebra import intervals
from adaptgen.algebra.intervals import enclose
from adaptgen.algebra.symbols import TIME

E, F, A, B = sp.symbols("e f a b", real=True)
R = sp.Rational


def ranges(**ends):
    return {sp.Symbol(name, real=True): tuple(map(sp.S, each)) for name, each in ends.items()}


UNIT = ranges(e=(-1, 1), f=(-1, 1), a=(0, 1), b=(0, 1))


@pytest.mark.parametrize(
    ("expression", "errors"),
    [
        (E * sp.sin(E), [E]),
        (E**2 + F**2 + sp.sin(E * F), [E, F]),
        (E**2 * (sp.exp(A) - A) + E**3 * R(9, 10), [E]),
        (sp.cos(A) + sp.sqrt(1 + B) - R(154, 100), []),
        (sp.Max(E, -E / 2) + R(1, 10**6), []),
        (E**2 * (sp.sin(TIME) + sp.cos(TIME) + R(142, 100)), [E]),
    ],
)
def test_a_true_sign_is_proved_and_a_near_miss_is_not(expression, errors):
    assert enclose(expression, errors, UNIT).is_proved
    wrong = expression - (E**2 if errors else 1)
    found = enclose(wrong, errors, UNIT)
    assert not found.is_proved
    assert found.suspect
    assert wrong.has(TIME) or wrong.xreplace(found.suspect) < 0


@pytest.mark.parametrize(
    "expression",
    [
        E**2 - E**3 * R(10**9 + 1, 10**9),  # only at the very end of the range
        E**4 - E**2 / 10**12,  # only very near zero
        E**2 + E / 10**12,
        E**2 * (E - R(1, 3)) ** 2,  # zero at a point that no box's middle meets
        E**2 * (1 + sp.log(A)),
        E**2 / (A - R(1, 3)) ** 2,
        E**2 * sp.sqrt(A - R(1, 3)),
        E**2 * (sp.sin(TIME) + sp.cos(TIME) + R(141, 100)),
        E**2 * sp.exp(-TIME),  # no margin is left
    ],
)
def test_what_fails_anywhere_is_not_proved(expression):
    assert not enclose(expression, [E], UNIT).is_proved


def test_a_symbol_that_enters_linearly_is_tried_at_both_ends():
    weights = sp.symbols("w:6", real=True)
    box = dict.fromkeys(weights, (-sp.S.One, sp.S.One))
    # Intervals overestimate this badly, so that only the corners are within reach.
    total = sp.expand(sp.prod(1 + w for w in weights))
    assert enclose(total + R(1, 10**9), [], box).is_proved
    for signs in ([1] * 6, [-1] * 6, [1, -1] * 3):
        corner = sp.expand(sp.prod(1 + sign * w for sign, w in zip(signs, weights, strict=True)))
        found = enclose(64 - R(1, 10**9) - corner, [], box)
        assert not found.is_proved
        assert [found.suspect[w] for w in weights] == pytest.approx(signs)


@pytest.mark.parametrize(
    "expression",
    [
        (A - R(1, 2)) ** 2 - R(1, 10**6),
        A * B * (A - 1) + R(24, 100),
        # Its slope is 1 wherever it has one, and it is positive at both ends.
        sp.atan(sp.tan(A + 1)) + R(12, 10),
    ],
)
def test_a_symbol_that_does_not_is_tried_between_them(expression):
    assert not enclose(expression, [], UNIT).is_proved


def test_nothing_is_proved_beyond_the_part_of_an_open_range_that_is_searched():
    assert not enclose(E**2 * (1000 - A), [E], ranges(e=(-1, 1), a=(0, sp.oo))).is_proved
    assert not enclose(E * sp.atan(sp.tan(E / 100)), [E], {}).is_proved
    assert list(enclose(E**2 - E**4 / 10**4, [E], {}).unbounded) == [E]


@pytest.mark.parametrize("limits", [{E + A: (100, sp.oo)}, {E + F + A: (100, 101)}])
def test_a_range_far_from_the_searched_errors_does_not_excuse_them(limits):
    limits = {key: tuple(map(sp.S, ends)) for key, ends in limits.items()}
    assert not enclose(F**2 - E**2 * (1 + A), [E, F], ranges(a=(0, 1)), limits).is_proved


def test_an_angle_that_also_moves_a_range_is_not_kept_to_one_turn():
    assert not enclose(E**2 * (2 + sp.sin(A)) - E**4 / 100, [E], {}, {E + A: UNIT[E]}).is_proved


def test_angles_that_print_alike_stay_apart():
    other = sp.Symbol("t", real=True)
    assert not enclose(1 + sp.sin(2 * TIME) - sp.sin(2 * other), [], {}).is_proved


def test_a_piecewise_value_is_not_taken_for_a_switch():
    assert not enclose(1 + sp.Piecewise((-1, R(1, 2) < A), (2, True)), [], UNIT).is_proved
    assert enclose(2 + sp.Piecewise((-1, R(1, 2) < A), (2, True)), [], UNIT).is_proved


@pytest.mark.parametrize("broken", [False, True])
def test_a_long_search_is_shared_or_else_runs_alone(monkeypatch, broken):
    used, pool = [], intervals.ProcessPoolExecutor

    def counted(*arguments):
        used.append(arguments)
        if broken:
            raise OSError("this system has no semaphores")
        return pool(*arguments)

    monkeypatch.setattr(intervals, "ProcessPoolExecutor", counted)
    monkeypatch.setattr(intervals, "_WORK", (1000, 4_000_000))
    valley = sp.expand((A - B) ** 2 + (A - R(1, 3)) ** 2)
    assert enclose(valley + R(1, 10**4), [], UNIT).is_proved
    assert valley.xreplace(enclose(valley - R(1, 10**6), [], UNIT).suspect) < 1e-6
    assert len(used) == 2


def test_random_signs_agree_with_a_grid(monkeypatch):
    monkeypatch.setattr(intervals, "_WORK", (100_000, 0))
    random = np.random.RandomState(0)
    bodies = [E**2, E**3, E * sp.sin(E), E * sp.tanh(2 * E), sp.cosh(E) - 1, sp.log(1 + E**2)]
    weights = [1, A, -A, B * A, sp.cos(3 * A), sp.exp(-A * B), 1 / (1 + B), sp.sqrt(2 - A), sp.atan(A - B), -(B**2)]
    grid, proved = np.meshgrid(np.linspace(-1, 1, 60), *[np.linspace(0, 1, 21)] * 2), 0
    for _ in range(40):
        terms = (weights[random.randint(len(weights))] * bodies[random.randint(len(bodies))] for _ in range(3))
        expression = sp.Add(*terms, E**2 / 2)
        found = enclose(expression, [E], UNIT)
        if found.is_proved:
            proved += 1
            assert sp.lambdify([E, A, B], expression)(*grid).min() > 0, expression
        elif found.suspect:
            assert expression.xreplace(found.suspect) < 0
    assert proved >= 8


def sine_feedback(reference, **state):
    """The error falls only while it is below pi."""
    m = ag.Model("sine", dt=0.01)
    x, u, k = m.state("x", **state), m.control("u"), m.estimate("k")
    m.ode(x, u + m.unknown("bias", true=1))
    e = x - (goal := reference(m))
    m.feedback(u, m.d(goal) - sp.sin(e) - k)
    m.adapt(k, ag.Lyapunov(e**2, error=e))
    return ag.verify(m, emitted=False)


def still(m, **declared):
    xm = m.internal("xm", **declared)
    m.ode(xm, -xm)
    return xm


@pytest.mark.parametrize(
    ("reference", "reach", "verdict"),
    [
        (lambda m: sp.S.Zero, 3.14, "proved"),
        (lambda m: sp.S.Zero, 3.15, "refuted"),
        (lambda m: sp.sin(m.t), 2.1, "proved"),
        (lambda m: sp.sin(m.t), 2.3, "refuted"),
        (lambda m: still(m, range=(-1, 1)), 2.1, "proved"),
        (lambda m: still(m, range=(-1, 1)), 2.3, "refuted"),
        (still, 0.1, "refuted"),
    ],
)
def test_a_proof_that_needs_a_states_range_says_so(reference, reach, verdict):
    found = sine_feedback(reference, range=(-reach, reach))
    assert found["decrease"].verdict == verdict
    if verdict == "proved":
        assert "on the declared ranges" in found["decrease"].detail
        assert found["ranges"].detail.startswith("x")
        assert "Outside the declared ranges" in found["conclusion"].detail
