"""A safety condition h ≥ 0 as rows that are linear in the control, and hold for every unknown in its range."""

from dataclasses import dataclass
from itertools import product

import sympy as sp

from adaptgen import limits
from adaptgen.algebra.calculus import partial_derivative, total_derivative
from adaptgen.algebra.convexity import is_affine
from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.symbols import DT, TIME
from adaptgen.algebra.text import text
from adaptgen.design.system import System
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Role, Safety


@dataclass(frozen=True)
class BarrierRows:
    """gains·u + drift ≥ 0. A control in either stands for the one of the last sample."""

    levels: list[sp.Expr]
    """h and, at relative degree two, ḣ + rate·h. The state must start where these are not negative."""
    gains: Cells
    drifts: Cells


def barrier_rows(system: System, safety: Safety) -> BarrierRows:
    controls, what = system.model.symbols(Role.CONTROL), f"the safety condition {text(safety.level)} >= 0"
    levels = [system.resolve(safety.level)]
    if levels[0].has(*controls) or not system.estimates.isdisjoint(symbols_in(levels[0])):
        raise ModelError(
            f"{what} depends on a control or an estimate",
            "write it in states; bound a control with limits=",
            safety.place,
        )
    for rate in safety.rates:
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
        if not all(end.is_finite for end in system.ranges.get(symbol, (sp.oo,))):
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
    middles = {symbol: sum(system.ranges[symbol]) / 2 for symbol in uncertain if symbol not in cornered}
    spread = sp.Add(*((system.ranges[s][1] - middle) * sp.Abs(slopes[s]) for s, middle in middles.items()))
    sag = _sag(system, condition)
    drifts: dict[tuple[sp.Expr, ...], list[sp.Expr]] = {}
    for corner in product(*(system.ranges[symbol] for symbol in cornered)):
        values = middles | dict(zip(cornered, corner, strict=True))
        gains = tuple(partial_derivative(condition, u).xreplace(values) for u in controls)
        drift = condition.xreplace(dict.fromkeys(controls, sp.S.Zero)) - spread - sag
        drifts.setdefault(gains, []).append(drift.xreplace(values))
    least = [
        each[0] if len(each) == 1 else sp.Min(*each, evaluate=False)
        for each in map(list, map(dict.fromkeys, drifts.values()))
    ]
    return cells_of(list(map(list, drifts))), cells_of(least)


def _sag(system: System, condition: sp.Expr) -> sp.Expr:
    """How far the condition falls while the control is held for a sample: twice what it loses on average."""
    model = system.model

    def rate_of(symbol: sp.Symbol) -> sp.Expr:
        return (
            system.resolve(model.rate_of(symbol))
            if symbol == TIME or symbol in model.odes or symbol in model.input_rates
            else sp.S.Zero
        )

    rate = total_derivative(condition, rate_of)
    hidden = [s for s in symbols_in(rate) if system.unavailable(s) and not condition.has(s)]
    ranged = {
        s: sum(system.ranges[s]) / 2 for s in hidden if all(end.is_finite for end in system.ranges.get(s, (sp.oo,)))
    }
    if len(ranged) < len(hidden) or not system.estimates.isdisjoint(symbols_in(rate)):
        return sp.S.Zero
    return DT * sp.Max(-rate.xreplace(ranged), 0, evaluate=False)
