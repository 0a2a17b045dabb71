"""Deciding whether an expression is positive wherever the error is not zero."""

from dataclasses import dataclass

import sympy as sp

from adaptgen.algebra.coordinates import error_coordinates
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.intervals import enclose
from adaptgen.algebra.matrices import lowest_direction
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import Positivity, Ranges, positivity, quadratic_part
from adaptgen.algebra.symbols import TIME
from adaptgen.algebra.text import text
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import Point, Samples, sign_at

_VALUES_SHOWN = 8


@dataclass(frozen=True)
class Proof:
    strength: Positivity
    expression: sp.Expr
    fixed: Values
    """Tunables or unknowns that the proof needed values for."""
    dropped: tuple[sp.Expr, ...]
    by_intervals: bool = False
    """If so, it may rest on the ranges of the states that the errors stand in for."""

    @property
    def definite(self) -> bool:
        return self.strength >= Positivity.DEFINITE


def prove_definite(loop: Loop, expression: sp.Expr, *values: Values) -> Proof:
    """The strongest proof that can be found, with the fewest conditions."""
    subject = loop.subject
    cleaned = loop.form(expression, *values, drop_rounding=True)
    forms = [(cleaned.expression(), cleaned.dropped)]
    # A term that is linear in the errors spoils any exact proof, so there is no point in trying.
    if cleaned.dropped and all(sum(term.as_powers_dict()[e] for e in loop.errors) > 1 for term in cleaned.dropped):
        forms.insert(0, (loop.form(expression, *values).expression(), ()))
    present = symbols_in(forms[-1][0])
    choices = dict.fromkeys(
        tuple(s for s in present if s in table) for table in ({}, subject.tunables, subject.nominal)
    )
    best = Proof(Positivity.UNPROVED, forms[-1][0], {}, forms[-1][1])
    for choice in choices:
        fixed = {symbol: subject.nominal[symbol] for symbol in choice}
        for candidate, dropped in forms:
            strength = positivity(candidate.xreplace(fixed), loop.errors, subject.ranges)
            if not loop.coordinates.complete and strength is Positivity.DEFINITE:
                strength = Positivity.SEMIDEFINITE
            if strength > best.strength:
                best = Proof(strength, candidate, fixed, dropped)
            if best.definite:
                return best
        candidate, dropped = forms[-1]
        if loop.coordinates.complete and _encloses(loop, candidate.xreplace(fixed)):
            return Proof(Positivity.DEFINITE, candidate, fixed, dropped, by_intervals=True)
    return best


def _encloses(loop: Loop, expression: sp.Expr) -> bool:
    """By intervals, in the errors and the references, and then in the errors and the states that have ranges."""
    ranges, replaced = loop.subject.ranges, loop.coordinates.replaced
    ranged = {state: value for state, value in replaced.items() if state in ranges}
    marks = {sp.Dummy(real=True): value - state for state, value in ranged.items()}
    references = [s for s in symbols_in(*ranged.values()) if s not in loop.errors and s not in ranges and s != TIME]
    swapped = {
        s: value.xreplace(dict.fromkeys(marks, sp.S.Zero))
        for s, value in error_coordinates(marks, references, []).replaced.items()
    }
    readings: list[tuple[sp.Expr, Ranges, dict[sp.Symbol, sp.Expr]]]
    readings = [(expression, {value: ranges[state] for state, value in ranged.items()}, {})]
    if swapped.keys() & set(symbols_in(expression)):
        readings.append((normal_form(expression.xreplace(swapped)).expression(), {}, swapped))
    for reading, limits, back in readings:
        if (reading, *limits) not in loop.enclosures:
            loop.enclosures[reading, *limits] = found = enclose(reading, loop.errors, ranges, limits)
            if found.suspect:
                loop.suspects.append(found.suspect | {s: value.xreplace(found.suspect) for s, value in back.items()})
        if loop.enclosures[reading, *limits].is_proved:
            return True
    return False


def ranged_signals(loop: Loop, proof: Proof) -> list[sp.Symbol]:
    """Those whose declared ranges the proof, or the sampling in its place, may have used."""
    involved = symbols_in(proof.expression)
    if proof.by_intervals or not proof.definite:
        involved += symbols_in(*loop.coordinates.replaced, *loop.coordinates.replaced.values())
    return [s for s in dict.fromkeys(involved) if s in loop.subject.ranges and s not in loop.constants]


def hint(loop: Loop) -> str:
    """What would let intervals decide."""
    found = min((each.unbounded for each in loop.enclosures.values()), key=len, default=())
    states = [
        state
        for state, value in loop.coordinates.replaced.items()
        if value.has(*(s for s in found if s in loop.errors))
    ]
    names = [str(symbol) for symbol in (*states, *(s for s in found if s not in loop.errors and s != TIME))]
    return f"; a range= for {', '.join(names[:6])} would let intervals try" * bool(names)


def with_true_functions(loop: Loop, expression: sp.Expr) -> sp.Expr:
    functions = loop.subject.unknown_functions.items()
    true = {symbol: value for symbol, value in functions if value is not None and symbol not in loop.claimed}
    return expression if true.keys().isdisjoint(symbols_in(expression)) else loop.form(expression, true).expression()


def critical_points(samples: Samples, expression: sp.Expr) -> list[Point]:
    """Points along the direction in which the quadratic part is least, however narrow the cone around it."""
    loop = samples.loop
    first = samples.point(0) if samples.count else None
    if not first or not loop.errors:
        return []
    constants = {symbol: value for symbol, value in first.items() if symbol in loop.constants}
    form = normal_form(expression.xreplace(constants))
    sign, direction = lowest_direction(quadratic_part(form, loop.errors))
    return [] if sign == 1 else [point | constants for point in samples.along(direction)]


def counterexample(samples: Samples, expression: sp.Expr, zero_fails: bool) -> Point | None:
    """A point where the error is not zero, and the expression is negative or, if that fails too, zero."""
    if expression == 0 and zero_fails and samples.count:
        return samples.point(0)
    candidates = [*filter(None, map(samples.completed, samples.loop.suspects)), *critical_points(samples, expression)]
    points = [(point, sign_at(expression, point)) for point in candidates]
    negative = next((point for point, sign in points if sign == -1), None) or samples.where_negative(expression)
    return negative or next((point for point, sign in points if sign == 0 and zero_fails), None)


def listed(values: Values) -> str:
    pairs = [f"{text(symbol)} = {text(value)}" for symbol, value in list(values.items())[:_VALUES_SHOWN]]
    return ", ".join(pairs) + (f" and {len(values) - _VALUES_SHOWN} more" if len(values) > _VALUES_SHOWN else "")
