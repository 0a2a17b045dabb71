"""Solving the matching conditions for the ideal values of estimates that declare none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.normal_form import Form, normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.verification.definiteness import with_true_functions
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import Point, Samples, sign_at

_MARGIN = 1e-6
_ABSURD = 10**15  # no estimate is this large


@dataclass(frozen=True)
class Match:
    ideal: dict[sp.Symbol, sp.Expr]
    """Declared and solved values. A solved one may be in terms of the free estimates."""
    free: list[sp.Symbol]
    leftover: sp.Expr | None
    """What still drives an error away from zero: 0 if nothing does, and None if that cannot be told."""
    dropped: tuple[sp.Expr, ...] = ()


def match(loop: Loop, estimates: list[sp.Symbol], declared: Values) -> Match:
    """Chooses the estimates so that an error that is zero stays zero, whatever the other signals do."""
    wanted = [symbol for symbol in estimates if symbol not in declared]
    if not loop.coordinates.complete or (rates := loop.rest_conditions()) is None:
        return Match(dict(declared), wanted, None)
    try:
        forms = [loop.form(rate, declared, loop.at_rest, drop_rounding=True) for rate in rates]
        solved = _solve(loop, forms, wanted)
        if solved:
            forms = [loop.form(rate, declared, solved, loop.at_rest, drop_rounding=True) for rate in rates]
    except ZeroDivisionError:
        return Match(dict(declared), wanted, None)
    leftover = next((form.expression() for form in forms if not form.is_zero), sp.S.Zero)
    free = [symbol for symbol in wanted if symbol not in solved]
    return Match({**declared, **solved}, free, leftover, tuple(term for form in forms for term in form.dropped))


def completions(loop: Loop, function: sp.Expr, found: Match, initial: Values) -> Iterator[dict[sp.Symbol, sp.Expr]]:
    """Candidates for the estimates that matching leaves free, as it does when the goal is a state of rest.

    The first cancels the plant's unknown terms. The others add ever more feedback along −∂Q̇/∂u, which
    by Finsler's lemma works in the end if any linear feedback does.
    """
    start = {symbol: initial[symbol] for symbol in found.free}
    if not found.free or not loop.errors:
        yield _written_out(found.ideal | start)
        return
    controls = [symbol for symbol in loop.law.results if symbol in loop.bindings]
    nudges = {control: Auxiliary(f"change of {control.name}", real=True) for control in controls}
    nudged = {control: loop.bindings[control] + nudge for control, nudge in nudges.items()}
    rates = [loop.form(loop.rate(e), found.ideal, nudged, drop_rounding=True) for e in loop.errors]
    expressions = [rate.expression() for rate in rates]
    gains = [[partial_derivative(rate, nudge) for nudge in nudges.values()] for rate in expressions]
    # An unknown that scales the control, or divides, is put at plus or minus one and not at zero.
    scaling = set(symbols_in(function, *(r.to_sympy(r.denominator) for r in rates), *(g for row in gains for g in row)))
    plain = {s: sp.Integer(s in scaling and (sign_of(s, loop.subject.ranges) or 1)) for s in loop.subject.unknowns}
    actual = sp.Matrix(expressions).xreplace(dict.fromkeys(nudges.values(), sp.S.Zero))
    nominal = actual.xreplace(plain | start)
    gain = sp.Matrix(gains).xreplace(plain | start) if controls else sp.eye(len(rates))
    push = gain * (gain.T * sp.Matrix([partial_derivative(function, e).xreplace(plain) for e in loop.errors]))
    for strength in (0, 1, 10**2, 10**5, 10**9):
        forms = [normal_form(miss) for miss in actual - nominal + strength * push]
        yield _written_out(start | found.ideal | _solve(loop, forms, found.free))


def _written_out(values: Values) -> dict[sp.Symbol, sp.Expr]:
    return {
        symbol: value if values.keys().isdisjoint(symbols_in(value)) else normal_form(symbol, values).expression()
        for symbol, value in values.items()
    }


def no_values_decrease(
    loop: Loop, rate: sp.Expr, declared: Values, estimates: list[sp.Symbol], suspect: Point
) -> Point | None:
    """If no constant estimates keep dQ/dt ≤ 0 at all sample points, the point where the best ones fail.

    The plant is the one at the `suspect` point. dQ/dt is linear in the estimates, so this is a linear program.
    """
    import scipy.optimize  # slow to import, and only designs that fail get here

    wanted = [symbol for symbol in estimates if symbol not in declared]
    expression = with_true_functions(loop, loop.form(rate, declared, drop_rounding=True).expression())
    typical = Samples(loop, [expression]).point(0) or {}
    plant = {symbol: value for symbol, value in (typical | suspect).items() if symbol in loop.subject.unknowns}
    expression = expression.xreplace(plant)
    slopes = [partial_derivative(expression, symbol) for symbol in wanted]
    offset = expression.xreplace(dict.fromkeys(wanted, sp.S.Zero))
    linear = sp.Add(offset, *(slope * symbol for slope, symbol in zip(slopes, wanted, strict=True)))
    if (
        not set(wanted).isdisjoint(symbols_in(*slopes))
        or offset.has(sp.nan, sp.zoo)
        or not normal_form(expression - linear).is_zero
    ):
        return None
    samples = Samples(loop, [offset, *slopes])
    table = np.column_stack([samples.values(part) for part in (*slopes, offset)])
    usable = np.flatnonzero(np.isfinite(table).all(axis=1) & table.any(axis=1))
    if not usable.size:
        return None
    # Very near zero or very far from it, a term that no estimate can touch may be all that counts.
    hopeless = offset - _ABSURD * sp.Add(*map(sp.Abs, slopes))
    if (table[:, -1] > _ABSURD * np.abs(table[:, :-1]).sum(axis=1)).any() and (
        point := samples.where_negative(-hopeless)
    ):
        return point | dict.fromkeys(wanted, sp.S.Zero) | plant
    # Scaled, so that neither the units of an estimate nor the size of a point decides.
    table = table[usable] / np.abs(table[usable]).max(axis=1, keepdims=True)
    units = np.array([np.median(abs(column[column != 0])) if column.any() else 1 for column in table.T])
    table = table / units
    table /= np.abs(table).max(axis=1, keepdims=True)
    worst = np.column_stack([table[:, :-1], -np.ones(len(table))])
    bounds = [(None, None)] * len(wanted) + [(-1, None)]
    result = scipy.optimize.linprog([0] * len(wanted) + [1], worst, -table[:, -1], bounds=bounds)
    if not result.success or result.fun < _MARGIN:
        return None
    best = {
        s: sp.Rational(f"{value:.9g}") for s, value in zip(wanted, result.x[:-1] * units[-1] / units[:-1], strict=True)
    }
    point = samples.point(int(usable[np.argmax(table @ [*result.x[:-1], 1] > result.fun / 2)]))
    return point | best | plant if point and sign_at(expression, point | best) == 1 else None


def _solve(loop: Loop, forms: list[Form], wanted: list[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
    """Values that zero as many of the forms' coefficients, as functions of the signals, as can be."""
    equations = [equation for form in forms for equation in _coefficients(form, {*loop.constants, *wanted})]
    solved: dict[sp.Symbol, sp.Expr] = {}
    while True:
        # An equation in a product of estimates has to wait until another has fixed one of them.
        waiting = [equation for equation in equations if not _use(equation, wanted, solved)]
        if len(waiting) in (0, len(equations)):
            return _written_out({symbol: solved[symbol] for symbol in wanted if symbol in solved})
        equations = waiting


def _use(equation: sp.Expr, wanted: list[sp.Symbol], solved: dict[sp.Symbol, sp.Expr]) -> bool:
    form = normal_form(equation, solved, drop_rounding=True)
    remaining = form.to_sympy(form.numerator)
    present = set(symbols_in(remaining)).intersection(wanted)
    slopes = {symbol: partial_derivative(remaining, symbol) for symbol in wanted if symbol in present}
    linear = [symbol for symbol, slope in slopes.items() if slope != 0 and present.isdisjoint(symbols_in(slope))]
    if linear:
        # The largest pivot, so that rounding in the model's floats is not magnified.
        symbol = max(linear, key=lambda each: abs(slopes[each].as_coeff_Mul()[0]))
        rest = normal_form(remaining - slopes[symbol] * symbol).expression()
        if symbol not in symbols_in(rest):
            solved[symbol] = -rest / slopes[symbol]
            return True
    return not present


def _coefficients(form: Form, constants: set[sp.Symbol]) -> list[sp.Expr]:
    is_signal = [not constants.issuperset(symbols_in(generator)) for generator in form.generators]
    groups = defaultdict(list)
    for powers, value in form.numerator.terms():
        signal = tuple(power if flag else 0 for power, flag in zip(powers, is_signal, strict=True))
        groups[signal].append(form.term(tuple(p - q for p, q in zip(powers, signal, strict=True)), value))
    return [sp.Add(*terms) for terms in groups.values()]
