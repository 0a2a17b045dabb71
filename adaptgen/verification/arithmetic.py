"""Is every division, root and logarithm in the step within its domain?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import may_jump
from adaptgen.algebra.convexity import bounds_of
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.algebra.intervals import enclose
from adaptgen.algebra.signs import Positivity, Ranges, positivity
from adaptgen.algebra.symbols import TIME
from adaptgen.algebra.text import text
from adaptgen.claims import Storage
from adaptgen.verification.execution import Hazard
from adaptgen.verification.loop import Loop
from adaptgen.verification.sampling import Point, Samples, named, sign_at
from adaptgen.verification.verdicts import Claim, Verdict, weakest

_NAME = "arithmetic"
_BISECTIONS = 80


def arithmetic_claim(loop: Loop, groups: list[Storage]) -> Claim:
    subject = loop.subject
    kept = [row.xreplace(subject.tunables) for group in groups if not group.multipliers for row in group.rows]
    ranges = {**subject.ranges, **bounds_of(kept)}
    known = {
        TIME,
        *subject.plant,
        *subject.inputs,
        *subject.tunables,
        *loop.internals,
        *loop.estimates,
        *loop.law.results,
    }
    # A geometry's own terms are evaluated only where its solver has found them defined.
    own = {
        symbol for group in groups if group.slope is not None or group.metric is not None for symbol in group.symbols
    }
    hazards = [
        each
        for each in dict.fromkeys(loop.law.hazards)
        if known.issuperset(symbols_in(each.value)) and not each.value.has(*own)
    ]
    claims = [_judge(Loop(replace(subject, ranges=ranges), loop.law, {}), hazard, ranges) for hazard in hazards]
    failed = [claim for claim in claims if claim.verdict is not Verdict.PROVED]
    if not failed:
        detail = "no division by zero, and no root or logarithm outside its domain, on the declared ranges and sets"
        return Claim(
            _NAME, Verdict.PROVED, detail if hazards else "the law has no division, root or logarithm of a signal"
        )
    return next(claim for claim in failed if claim.verdict is weakest(failed))


def _judge(loop: Loop, hazard: Hazard, ranges: Ranges) -> Claim:
    value = hazard.value.xreplace(loop.subject.tunables)
    needed = Positivity.SEMIDEFINITE if hazard.needs == "not negative" else Positivity.STRICT
    signs = (1, -1) if hazard.needs == "not zero" else (1,)
    statement = f"{text(hazard.value)}, in {hazard.operation}, is {hazard.needs}"
    if (hazard.needs == "not negative" and value.is_nonnegative) or any(
        _is_guarded(hazard, sign * value, needed) or positivity(sign * value, (), ranges) >= needed for sign in signs
    ):
        return Claim(_NAME, Verdict.PROVED, statement)
    found = [enclose(sign * value, (), ranges) for sign in signs]
    if any(each.is_proved for each in found):
        return Claim(_NAME, Verdict.PROVED, statement)
    guard = sp.Piecewise((1, hazard.guard.xreplace(loop.subject.tunables)), (0, True))
    samples = Samples(loop, [value, guard])
    point = next(
        (p for p in _failures(samples, value, hazard, [f.suspect for f in found]) if sign_at(guard, p) == 1), None
    )
    unbounded = [symbol for symbol in symbols_in(value) if symbol not in ranges and symbol != TIME]
    if point is None:
        return Claim(_NAME, Verdict.SAMPLED, f"{statement} at {samples.count} points, but no proof was found")
    if unbounded:
        how = "a Projection" if unbounded[0] in loop.estimates else "a range="
        detail = (
            f"it is not shown that {statement}; the step rejects a sample where it is not. Give {unbounded[0]} {how}"
        )
        return Claim(_NAME, Verdict.UNDECIDED, detail)
    return Claim(_NAME, Verdict.REFUTED, f"within the declared ranges it is false that {statement}", named(point))


def _is_guarded(hazard: Hazard, value: sp.Expr, needed: Positivity) -> bool:
    """Does a condition on the way to it say as much?"""
    for test in sp.And.make_args(hazard.guard):
        if isinstance(test, sp.Ne) and hazard.needs == "not zero":
            if sp.cancel(value.as_base_exp()[0] / (test.lhs - test.rhs)).is_nonzero:
                return True
        elif isinstance(test, sp.Gt | sp.Lt | sp.Ge | sp.Le):
            rest = positivity(value - (test.gts - test.lts), (), {})
            if rest >= needed or (rest and isinstance(test, sp.Gt | sp.Lt)):
                return True
    return False


def _failures(samples: Samples, value: sp.Expr, hazard: Hazard, suspects: list[Point]) -> Iterator[Point]:
    """Points where the value is on the wrong side of zero, at zero, or within rounding of a change of sign."""
    first = samples.point(0) or {}
    ranges, values = samples.loop.subject.ranges, samples.values(value)
    at_zero = {
        s: sp.S.Zero for s in first if ranges.get(s, (0, 0))[0] <= 0 <= ranges.get(s, (0, 0))[1] and not s.is_nonzero
    }
    ends = np.argsort(np.nan_to_num(values))[[0, -1]].tolist() if samples.count else []
    points = [
        first | at_zero,
        *(first | each for each in suspects if each.keys() <= first.keys()),
        *filter(None, map(samples.point, ends)),
    ]
    bad = {"positive": (0, -1), "not negative": (-1,), "not zero": (0,)}[hazard.needs]
    yield from (point for point in points if sign_at(value, point) in bad)
    sides = {sign_at(value, point): point for point in points}
    if hazard.needs == "not zero" and {1, -1} <= sides.keys() and not may_jump([value], list(first)):
        low, high = ({s: float(v) for s, v in sides[sign].items()} for sign in (-1, 1))
        for _ in range(_BISECTIONS):
            middle = {symbol: (low[symbol] + high[symbol]) / 2 for symbol in low}
            below = evaluate(value, {symbol: np.array([each]) for symbol, each in middle.items()}).item() < 0
            low, high = (middle, high) if below else (low, middle)
        yield {symbol: sp.Rational(repr(each)) for symbol, each in high.items()}
