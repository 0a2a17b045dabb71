"""A safety condition h ≥ 0 as rows that are linear in the control, and hold for every unknown in its range."""

from dataclasses import dataclass, replace
from itertools import product

import sympy as sp

from adaptgen import limits
from adaptgen.algebra.calculus import partial_derivative, switches, total_derivative
from adaptgen.algebra.convexity import is_affine
from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.symbols import DT, TIME
from adaptgen.algebra.text import text
from adaptgen.design.system import System
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Role, Safety

_MOST_TRIED = 4


@dataclass(frozen=True)
class BarrierRows:
    """gains·u + drift ≥ 0, now and at the end of the sample. A control in a gain stands for the last one."""

    levels: list[sp.Expr]
    """h and, at relative degree two, ḣ + rate·h. The state must start where these are not negative."""
    gains: Cells
    drifts: Cells


def barriers_of(system: System, safety: Safety) -> list[BarrierRows]:
    """A bound on an absolute value is a bound on each side."""
    level = system.resolve(safety.level)
    for term in sp.Add.make_args(level):
        weight, part = term.as_coeff_Mul()
        if isinstance(part, sp.Abs) and weight < 0:
            sides = (level - term + sign * weight * part.args[0] for sign in (1, -1))
            return [rows for side in sides for rows in barriers_of(system, replace(safety, level=side))]
    return [_barrier_rows(system, safety)]


def _barrier_rows(system: System, safety: Safety) -> BarrierRows:
    controls, what = system.model.symbols(Role.CONTROL), f"the safety condition {text(safety.level)} >= 0"
    levels = [system.resolve(safety.level)]
    if levels[0].has(*controls) or not system.estimates.isdisjoint(symbols_in(levels[0])):
        raise ModelError(
            f"{what} depends on a control or an estimate",
            "write it in states; bound a control with limits=",
            safety.place,
        )
    for rate in safety.rates:
        if stepped := [symbol for symbol in symbols_in(levels[-1]) if symbol in system.model.differences]:
            raise ModelError(
                f"{what} depends on {stepped[0]}, which moves in steps",
                "write it in states that have an m.ode",
                safety.place,
            )
        if len(levels) > 1 and switches(levels[-1]):
            raise ModelError(
                f"{what} has a kink, and the control acts only on its second derivative",
                "give each smooth piece as a condition of its own",
                safety.place,
            )
        condition = normal_form(system.rate(levels[-1]) + rate * levels[-1]).expression()
        if not system.model.implicit.keys().isdisjoint(symbols_in(condition)):
            raise ModelError(
                f"{what} depends on an acceleration that a coupled mass matrix gives",
                "write the plant with m.ode, or keep the reference inside the safe set instead",
                safety.place,
            )
        if controls and condition.has(*controls):
            return BarrierRows(levels, *_robust(system, safety, what, condition))
        levels.append(condition)
    raise ModelError(
        f"the control has no effect on {what}, or on its first two derivatives",
        "choose a condition of relative degree one or two",
        safety.place,
    )


def _robust(system: System, safety: Safety, what: str, condition: sp.Expr) -> tuple[Cells, Cells]:
    """A condition that is linear in each uncertain value is least at a corner of their ranges."""
    controls, form = system.model.symbols(Role.CONTROL), normal_form(condition)
    below = form.to_sympy(form.denominator)
    if any(map(system.unavailable, symbols_in(below))):
        if not (sign := sign_of(below, system.ranges)):
            raise ModelError(
                f"{what} divides by {text(below)}, whose sign is not known", "declare its range", safety.place
            )
        condition = sign * form.to_sympy(form.numerator)
    if not is_affine(condition, controls):
        raise ModelError(
            f"the rate of {what} is not linear in the control", "make the control a new state's rate", safety.place
        )
    uncertain = [symbol for symbol in symbols_in(condition) if system.unavailable(symbol)]
    for symbol in uncertain:
        if not _is_bounded(system, symbol):
            reason, remedy = system.unavailable(symbol) or ("", "")
            remedy = (
                f"declare {system.model.owner[symbol].name} with a finite range="
                if symbol in system.model.owner
                else remedy
            )
            raise ModelError(f"{what} depends on {reason}, and nothing bounds it", remedy, safety.place)
        if not is_affine(condition, [symbol]):
            raise ModelError(
                f"{what} is not linear in {symbol}", "declare what it is linear in as the unknown", safety.place
            )
    # Those that multiply neither a control nor each other need no corners: each is simply at its worst.
    slopes = {symbol: partial_derivative(condition, symbol) for symbol in uncertain}
    cornered = [symbol for symbol in uncertain if slopes[symbol].has(*controls)]
    for symbol in uncertain:
        cornered += [symbol] * (symbol not in cornered and slopes[symbol].has(*(set(uncertain) - set(cornered))))
    try:
        limits.require_at_most(2 ** len(cornered), limits.CORNERS, f"the count of corners in {what}", "merge unknowns")
    except ModelError as error:
        raise ModelError(error.cause, error.remedy, safety.place) from None
    drifts = _rows(system, condition, sp.S.Zero, uncertain, cornered)
    rate = _rate_while_held(system, condition)
    uncertain = [symbol for symbol in symbols_in(condition, rate) if system.unavailable(symbol)]
    if all(_is_bounded(system, symbol) for symbol in uncertain) and system.estimates.isdisjoint(symbols_in(rate)):
        # The rate need not be linear in an unknown, so as many as is cheap are tried at both ends.
        cornered = list(dict.fromkeys([*cornered, *uncertain]))[: max(len(cornered), _MOST_TRIED)]
        for gains, later in _rows(system, condition, DT * rate, uncertain, cornered).items():
            drifts.setdefault(gains, []).extend(later)
    least = [
        each[0] if len(each) == 1 else sp.Min(*each, evaluate=False)
        for each in map(list, map(dict.fromkeys, drifts.values()))
    ]
    return cells_of(list(map(list, drifts))), cells_of(least)


def _is_bounded(system: System, symbol: sp.Symbol) -> bool:
    return all(end.is_finite for end in system.ranges.get(symbol, (sp.oo,)))


def _rows(
    system: System, condition: sp.Expr, change: sp.Expr, uncertain: list[sp.Symbol], cornered: list[sp.Symbol]
) -> dict[tuple[sp.Expr, ...], list[sp.Expr]]:
    """The drifts of condition + change ≥ 0 at each corner, by their gains."""
    controls = system.model.symbols(Role.CONTROL)
    middles = {symbol: sum(system.ranges[symbol]) / 2 for symbol in uncertain if symbol not in cornered}
    drift = (condition + change).xreplace(dict.fromkeys(controls, sp.S.Zero))
    drift -= sp.Add(*((system.ranges[s][1] - at) * sp.Abs(partial_derivative(drift, s)) for s, at in middles.items()))
    # The change can be quadratic in the control. Its slope at half of the last one is exact if that is repeated.
    halves = {u: u / 2 for u in controls}
    slopes = [partial_derivative(condition + change, u).xreplace(halves) for u in controls]
    drifts: dict[tuple[sp.Expr, ...], list[sp.Expr]] = {}
    for corner in product(*(system.ranges[symbol] for symbol in cornered)):
        values = middles | dict(zip(cornered, corner, strict=True))
        drifts.setdefault(tuple(slope.xreplace(values) for slope in slopes), []).append(drift.xreplace(values))
    return drifts


def _rate_while_held(system: System, condition: sp.Expr) -> sp.Expr:
    model = system.model

    def rate_of(symbol: sp.Symbol) -> sp.Expr:
        return (
            system.resolve(model.rate_of(symbol))
            if symbol == TIME or symbol in model.odes or symbol in model.input_rates
            else sp.S.Zero
        )

    return total_derivative(condition, rate_of)
