"""Is every division, root and logarithm in the step within its domain?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import may_jump
from adaptgen.algebra.convexity import bounds_of, domain_rows, excess
from adaptgen.algebra.exact import nodes, symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.algebra.intervals import enclose
from adaptgen.algebra.signs import Positivity, Ranges, positivity
from adaptgen.algebra.symbols import TIME, Auxiliary
from adaptgen.algebra.text import text
from adaptgen.claims import Storage
from adaptgen.verification.definiteness import listed
from adaptgen.verification.execution import Hazard
from adaptgen.verification.loop import Loop
from adaptgen.verification.sampling import Point, Samples, named, sign_at
from adaptgen.verification.verdicts import Claim, Verdict, weakest

_NAME = "arithmetic"
_BISECTIONS = 80
_CLEAR = 1e-9  # of a guard's boundary, at a point that is only within rounding of a zero


def arithmetic_claim(loop: Loop, groups: list[Storage]) -> Claim:
    check = _Domains(loop, groups)
    hazards = list(dict.fromkeys(part for hazard in loop.law.hazards for part in _parts(hazard)))
    claims = [check.judge(hazard) for hazard in hazards if check.is_the_models(hazard)]
    if (verdict := weakest(claims)) is not Verdict.PROVED:
        return next(claim for claim in claims if claim.verdict is verdict)
    present = symbols_in(*(hazard.value for hazard in hazards))
    tuned = {symbol: value for symbol, value in loop.subject.tunables.items() if symbol in present}
    detail = (
        "no division by zero, and no root or logarithm outside its domain, on the declared ranges and sets"
        if claims
        else "the model's formulas have no division, root or logarithm of a signal"
    )
    detail += f", at {listed(tuned)}" * bool(tuned)
    detail += "; the law's own are left to the step's checks" * (len(claims) < len(hazards))
    return Claim(_NAME, Verdict.PROVED, detail)


class _Domains:
    def __init__(self, loop: Loop, groups: list[Storage]) -> None:
        subject, law = loop.subject, loop.law
        # A set on a function's weights says nothing of its value.
        values = [symbol for group in groups for each in group.estimates if each.method for symbol in each.symbols.flat]
        rows = (row.xreplace(subject.tunables) for group in groups if not group.multipliers for row in group.rows)
        self.rows = [row for row in rows if not row.has(*values)]
        self.ranges = {**subject.ranges, **bounds_of(self.rows)}
        self.loop = Loop(replace(subject, ranges=self.ranges), law, {})
        curved = [group for group in groups if group.slope is not None or group.metric is not None]
        self.curved = {symbol for group in curved for symbol in group.symbols}
        # A logarithm in the potential's gradient keeps its estimate positive.
        logs = (n for g in curved if g.slope is not None for n in nodes(*g.slope) if isinstance(n, sp.log))
        kept = (-row for row in domain_rows(list(logs), list(self.curved)))
        self.positive = {s: Auxiliary(s.name, positive=True) for s in kept if s in self.curved and s not in values}
        # A geometry's own terms are evaluated only where its solver has found them defined.
        formulas = [*law.results.values(), *(law.rates[symbol] for symbol in loop.internals if symbol in law.rates)]
        formulas += [term.value for group in groups for term in group.terms]
        excused = self.curved.difference(symbols_in(*filter(_is_partial, nodes(*formulas))))
        signals = {TIME, *subject.plant, *subject.inputs, *subject.tunables, *loop.internals, *loop.estimates}
        self.known = (signals | law.results.keys()) - excused

    def is_the_models(self, hazard: Hazard) -> bool:
        """Or else it is in a solver's scratch, a table, or a geometry."""
        return self.known.issuperset(symbols_in(hazard.value))

    def judge(self, hazard: Hazard) -> Claim:
        statement = f"{text(hazard.value)}, in {hazard.operation}, is {hazard.needs}"
        value, guard = (each.xreplace(self.loop.subject.tunables) for each in (hazard.value, hazard.guard))
        ranges = {self.positive.get(symbol, symbol): ends for symbol, ends in self.ranges.items()}
        signed, signed_guard = (each.xreplace(self.positive) for each in (value, guard))
        if guard == sp.false or _holds(signed, signed_guard, hazard.needs, ranges):
            return Claim(_NAME, Verdict.PROVED, statement)
        found = [enclose(sign * value, (), self.ranges) for sign in _signs(hazard.needs)]
        if any(each.is_proved for each in found):
            return Claim(_NAME, Verdict.PROVED, statement)
        rows = self.rows if value.has(*symbols_in(*self.rows)) else []
        samples = Samples(self.loop, [value, guard, *rows])
        points = _failures(samples, value, guard, hazard.needs, [each.suspect for each in found])
        if (point := next(points, None)) is None:
            return Claim(_NAME, Verdict.SAMPLED, f"{statement} at {samples.count} points, but no proof was found")
        doubt = f"it is not shown that {statement}; the step rejects a sample where it is not"
        # The step is read with each control at its demand, so a limit may keep out the point that was found.
        limited = self.loop.subject.limited
        for control, demand in self.loop.law.results.items():
            is_limited = any(control.name == name or control.name.startswith(f"{name}[") for name in limited)
            if is_limited and not demand.is_number and set(symbols_in(demand)) <= set(symbols_in(hazard.value)):
                remedy = f"If the limits of {control} see to that, repeat them there with Max or Min"
                return Claim(_NAME, Verdict.UNDECIDED, f"{doubt}. {remedy}")
        if free := [symbol for symbol in symbols_in(value) if symbol not in self.ranges and symbol != TIME]:
            how = "a Projection on a Box" if free[0] in self.loop.estimates else "a range="
            return Claim(_NAME, Verdict.UNDECIDED, f"{doubt}. Give {free[0]} {how}")
        is_reached = hazard.is_certain and all(excess(row, point) in (0, -1) for row in rows)
        if not is_reached or value.has(*self.curved):
            return Claim(_NAME, Verdict.UNDECIDED, doubt)
        return Claim(_NAME, Verdict.REFUTED, f"within the declared ranges it is false that {statement}", named(point))


def _parts(hazard: Hazard) -> Iterator[Hazard]:
    """A divisor is zero where one of its factors is."""
    value = hazard.value
    is_power = isinstance(value, sp.Abs) or (value.is_Pow and value.exp.is_number)
    if hazard.needs != "not zero" or not (value.is_Mul or is_power):
        yield hazard
        return
    for part in value.args:
        yield from () if part.is_number else _parts(replace(hazard, value=part))


def _is_partial(node: sp.Basic) -> bool:
    if node.is_Pow:
        return not (node.exp.is_Integer and node.exp > 0)
    return isinstance(node, sp.log | sp.tan | sp.asin | sp.acos | sp.atanh | sp.acosh)


def _signs(needs: str) -> tuple[int, ...]:
    return (1, -1) if needs == "not zero" else (1,)


def _holds(value: sp.Expr, guard: sp.Basic, needs: str, ranges: Ranges) -> bool:
    """In exact arithmetic."""
    needed = Positivity.SEMIDEFINITE if needs == "not negative" else Positivity.STRICT
    if value.is_positive or (value.is_nonnegative and needs == "not negative"):
        return True
    # With the symbols as errors, a square that was multiplied out is still seen to be one.
    return any(
        _is_guarded(guard, sign * value, needs, needed)
        or any(positivity(sign * value, errors, ranges) >= needed for errors in ((), symbols_in(value)))
        for sign in _signs(needs)
    )


def _is_guarded(guard: sp.Basic, value: sp.Expr, needs: str, needed: Positivity) -> bool:
    """Does a condition on the way to it say as much?"""
    for test in sp.And.make_args(guard):
        if isinstance(test, sp.Ne) and needs == "not zero":
            difference, parts = test.lhs - test.rhs, symbols_in(value)
            at_zero = difference.xreplace({value: sp.S.Zero, -value: sp.S.Zero})
            if at_zero == 0 or sp.cancel(value / difference).is_nonzero:
                return True
            # A norm is zero only at rest, and there the guard is false.
            is_shut = difference.xreplace(dict.fromkeys(parts, sp.S.Zero)) == 0
            if is_shut and positivity(value, parts, {}) >= Positivity.DEFINITE:
                return True
        elif isinstance(test, sp.Gt | sp.Lt | sp.Ge | sp.Le):
            margin, is_strict = test.gts - test.lts, isinstance(test, sp.Gt | sp.Lt)
            for each in (value, abs(value)) if needs == "not zero" else (value,):
                if (rest := positivity(each - margin, (), {})) >= needed or (rest and is_strict):
                    return True
    return False


def _failures(samples: Samples, value: sp.Expr, guard: sp.Basic, needs: str, suspects: list[Point]) -> Iterator[Point]:
    """Points where the value is on the wrong side of zero, at zero, or within rounding of a change of sign."""
    first, passes = samples.point(0) if samples.count else None, sp.Piecewise((1, guard), (0, True))
    if first is None:
        return
    values = np.where(samples.values(passes) == 1, samples.values(value), np.nan)
    ends = np.flatnonzero(~np.isnan(values))
    ends = ends[np.argsort(values[ends])[[0, -1]]] if ends.size else ends
    zeros = [dict.fromkeys(first, sp.S.Zero), *({symbol: sp.S.Zero} for symbol in first)]
    tried = [*map(samples.completed, (*zeros, *suspects)), *map(samples.point, ends.tolist())]
    points = [point for point in tried if point is not None and sign_at(passes, point) == 1]
    bad = {"positive": (0, -1), "not negative": (-1,), "not zero": (0,)}[needs]
    yield from (point for point in points if sign_at(value, point) in bad)
    sides = {sign_at(value, point): point for point in points}
    if needs == "not zero" and {1, -1} <= sides.keys() and not may_jump([value], list(first)):
        low, high = ({s: np.array([float(v)]) for s, v in sides[sign].items()} for sign in (-1, 1))
        for _ in range(_BISECTIONS):
            middle = {symbol: (low[symbol] + high[symbol]) / 2 for symbol in low}
            low, high = (middle, high) if evaluate(value, middle).item() < 0 else (low, middle)
        # The sign changes at a pole too, and a guard may leave out just the zero.
        gaps = [abs(evaluate(test.lhs - test.rhs, high).item()) for test in nodes(guard) if test.is_Relational]
        if abs(evaluate(value, high).item()) < _CLEAR < min(gaps, default=1) and evaluate(passes, high).item():
            yield {symbol: sp.Rational(repr(each.item())) for symbol, each in high.items()}
