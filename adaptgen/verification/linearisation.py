"""The step's law and the plant, to first order about each operating point."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import gradient_of
from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.algebra.matrices import as_square
from adaptgen.claims import Method, Storage
from adaptgen.program.nodes import SAMPLE_TIME
from adaptgen.verification.loop import Loop
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.operating_points import OperatingPoints


class NotLinearisedError(Exception):
    """Its argument says why not."""


@dataclass(frozen=True)
class Linearisation:
    """The state is the plant's, the internal states, then the estimates. Each array has a matrix for each point."""

    sizes: tuple[int, int, int]
    rates: Array
    """Of the state, in the state and then the controls."""
    controls: Array
    discrete: Array
    """Which of the state moves by a difference equation."""
    implicit: Array
    """Which of it takes an implicit step."""
    is_exact: bool
    """Is it the law itself? Otherwise a loss that only steadies it was left out, or a gain is a bound."""


def linearise(loop: Loop, checks: list[LyapunovCheck], points: OperatingPoints) -> Linearisation:
    subject, law = loop.subject, loop.law
    if any(each.is_large for each in loop.mechanisms):
        raise NotLinearisedError("the mechanical plant is too large")
    groups = [(check, group) for check in checks for group in check.argument.storage]
    learned = {symbol: rate for check, group in groups for symbol, rate in _law(check, group).items()}
    states = [*subject.plant, *loop.internals, *learned]
    driving = [*subject.plant.values(), *(force for each in loop.mechanisms for force in each.forces)]
    controls = [symbol for symbol in symbols_in(*driving) if symbol in law.results and symbol not in learned]
    # The energy's slope along a geodesic is that of the straight line, to first order.
    given = {group.pace: sp.S.One for _, group in groups if group.deadzone}
    given |= {price: sp.S.Zero for _, group in groups if group.multipliers for price in group.multipliers.symbols}
    for check in checks:
        slopes = check.argument.metric.slopes if check.argument.metric else ()
        given |= zip(slopes, gradient_of(check.chord, list(check.argument.errors)), strict=False)
    definitions = {error: value for check in checks for error, value in check.argument.errors.items()}

    def slopes_of(expressions: list[sp.Expr] | Cells, symbols: list[sp.Symbol]) -> Array:
        table = np.zeros((len(points.columns[next(iter(points.columns))]), len(expressions), len(symbols)))
        for row, expression in enumerate(expressions):
            for column, slope in enumerate(gradient_of(expression.xreplace(given).xreplace(definitions), symbols)):
                if slope != 0:
                    table[:, row, column] = points.values(slope)
        return table

    equations = [*subject.plant.values(), *map(law.rates.__getitem__, loop.internals), *learned.values()]
    rates = slopes_of(equations, [*states, *controls])
    for each in loop.mechanisms:
        mass = slopes_of(each.residual, list(each.accelerations))
        pull = [-points.values(value.xreplace(dict.fromkeys(each.accelerations, sp.S.Zero))) for value in each.residual]
        points.columns |= zip(
            each.accelerations, np.linalg.solve(mass, np.transpose(pull)[..., None])[..., 0].T, strict=True
        )
        rates[:, list(map(states.index, each.v))] = -np.linalg.solve(
            mass, slopes_of(each.residual, [*states, *controls])
        )
    implicit = {symbol for _, group in groups if group.leak or group.multipliers for symbol in group.symbols}
    bounded = any(
        group.terms or any(each.method and not each.has_exact_gain for each in group.estimates) for _, group in groups
    )
    return Linearisation(
        (len(subject.plant), len(loop.internals), len(learned)),
        rates,
        slopes_of([law.results[control] for control in controls], states),
        np.array([each.has(SAMPLE_TIME) for each in equations]),
        np.array([state in implicit for state in states]),
        not bounded and not subject.descents and all(check.is_unique for check in checks),
    )


def _law(check: LyapunovCheck, group: Storage) -> dict[sp.Symbol, sp.Expr]:
    """The rate of each estimate. For a learned function it is that of its value, with its arguments held."""
    law, is_function = check.loop.law, any(each.method for each in group.estimates)
    if not (is_function or group.terms) and law.balances.keys().isdisjoint(
        symbols_in(*map(law.rates.__getitem__, group.symbols))
    ):
        return {symbol: law.rates[symbol] for symbol in group.symbols}
    if group.metric is not None or group.slope is not None:
        raise NotLinearisedError(f"the gain of {group.estimates[0].name} changes as it learns")
    for each in (each for each in group.estimates if each.method and each.self_gain is None):
        kind = "network" if each.method in (Method.NETWORK, Method.TANGENT) else "function"
        raise NotLinearisedError(f"the gain of the {kind} {each.name} is not known beforehand")
    # The claim `cancellation` has shown that the step follows this gradient.
    gradient = gradient_of(check.loop.form(check.rate).expression(), group.symbols)
    reach = cells_of([sp.Rational(each.self_gain or 1) for each in group.estimates for _ in each.symbols.flat])
    factors = cells_of([factor for each in group.estimates for factor in each.factors.flat])
    rates = group.gain * (gradient / factors) if group.gain.ndim == 1 else as_square(group.gain) @ (gradient / factors)
    return dict(zip(group.symbols, -reach * rates, strict=True))
