"""The step's law and the plant, to first order about each operating point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.convexity import gradient_of
from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.algebra.matrices import as_square
from adaptgen.algebra.mechanics import Mechanism
from adaptgen.algebra.symbols import TIME
from adaptgen.claims import Storage
from adaptgen.program.nodes import SAMPLE_TIME
from adaptgen.verification.large_plant import regressor_at, signals_of
from adaptgen.verification.loop import Loop
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.operating_points import OperatingPoints

_STEP = 1e-5  # of central differences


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
    doubt: str
    """Why this may not be the loop that the design settles into, if it may not."""
    learning_doubt: str
    """Likewise, but of the law alone."""
    learns_feedback: bool
    """Do the estimates set how hard the control reacts to the state?"""


def linearise(loop: Loop, checks: list[LyapunovCheck], points: OperatingPoints) -> Linearisation:
    subject, law = loop.subject, loop.law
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

    def partials(expressions: Sequence[sp.Expr] | Cells, symbols: list[sp.Symbol]) -> Array:
        table = np.zeros((len(points.columns[TIME]), len(expressions), len(symbols)))
        for row, expression in enumerate(expressions):
            check_time()
            for column, slope in enumerate(gradient_of(expression.xreplace(given).xreplace(definitions), symbols)):
                if slope != 0:
                    table[:, row, column] = points.values(slope)
        return table

    # A large plant's regressor is symbols, whose values and slopes come from the step's helpers.
    inner: list[sp.Symbol] = []
    for each in (each for each in loop.mechanisms if each.is_large):
        if not each.regressor:
            raise NotLinearisedError("the large mechanical plant has no regressor")
        wanted = [*each.regressor.acceleration, *each.regressor.velocity]
        operands = [*each.q, *each.v, *map(loop.bindings.get, wanted, wanted), *signals_of(subject, each)]
        inner, moved = [*wanted, *each.regressor.matrix.flat, *each.regressor.known], partials(operands, states)
        chain = np.hstack([moved[:, len(wanted) : 2 * len(wanted)], _regressor(loop, each, operands, points) @ moved])

    def slopes_of(expressions: Sequence[sp.Expr] | Cells, symbols: list[sp.Symbol]) -> Array:
        table = partials(expressions, symbols)
        table[..., : len(states)] += partials(expressions, inner) @ chain if inner else 0
        return table

    doubt = "" if all(check.is_unique for check in checks) else "other ideal values may serve"
    equations = [*subject.plant.values(), *map(law.rates.__getitem__, loop.internals), *learned.values()]
    rates = slopes_of(equations, [*states, *controls])
    for each in loop.mechanisms:
        mass = partials(each.residual, list(each.accelerations))
        pull = [-points.values(value.xreplace(dict.fromkeys(each.accelerations, sp.S.Zero))) for value in each.residual]
        points.columns |= zip(
            each.accelerations, np.linalg.solve(mass, np.transpose(pull)[..., None])[..., 0].T, strict=True
        )
        rates[:, list(map(states.index, each.v))] = -np.linalg.solve(
            mass, slopes_of(each.residual, [*states, *controls])
        )
        if each.regressor:
            misses = [*(each.accelerations - each.regressor.acceleration), *(each.v - each.regressor.velocity)]
            if not np.allclose(list(map(points.values, misses)), 0, atol=1e-6):
                doubt = "the slopes of the mass matrix are left out"
    implicit = {symbol for _, group in groups if group.leak or group.multipliers for symbol in group.symbols}
    reactions = (s for each in controls for s in gradient_of(law.results[each], [*subject.plant, *inner]))
    return Linearisation(
        (len(subject.plant), len(loop.internals), len(learned)),
        rates,
        slopes_of([law.results[control] for control in controls], states),
        np.array([each.has(SAMPLE_TIME) for each in equations]),
        np.array([state in implicit for state in states]),
        "the laws without a Lyapunov function are held still" if subject.descents else doubt,
        next(filter(None, (_learning_doubt(loop, group) for _, group in groups)), ""),
        any(each.method for check in checks for each in check.learned)
        or not learned.keys().isdisjoint(symbols_in(*reactions)),
    )


def _learning_doubt(loop: Loop, group: Storage) -> str:
    if group.deadzone or group.gate != sp.true:
        return "this is only while the deadzone or the gate lets it learn"
    if group.leak and not loop.constants.issuperset(symbols_in(group.leak.strength)):
        return "the leakage, which steadies it, is taken at zero error"
    if any(each.method and not each.has_exact_gain for each in group.estimates):
        return "a function's gain is taken at its largest"
    return "the losses, which steady it, are left out" * bool(group.terms)


def _regressor(loop: Loop, mechanism: Mechanism, operands: list[sp.Expr], points: OperatingPoints) -> Array:
    """Gives the plant's symbols their values, and returns the slopes of the regressor's in the operands."""
    given = mechanism.regressor
    assert given
    size, at = len(mechanism.q), np.array(list(map(points.values, operands)))
    steps = _STEP * np.eye(len(at))
    nudged = at[:, None] + np.hstack([0 * steps[:, :1], steps, -steps])[..., None]
    found = regressor_at(loop.subject, mechanism, nudged.reshape(len(at), -1)).reshape(-1, *nudged.shape[1:])
    slopes = (found[:, 1 : len(at) + 1] - found[:, len(at) + 1 :]) / (2 * _STEP)
    points.columns |= zip([*given.matrix.flat, *given.known], found[:, 0], strict=True)
    parameters = np.reshape(list(map(points.values, mechanism.parameters)), (-1, 1, at.shape[1]))
    forces = (slopes[:-size].reshape(size, -1, *slopes.shape[1:]) * parameters).sum(axis=1) + slopes[-size:]
    for matrix, start in ((mechanism.mass, 2 * size), (mechanism.coriolis, 3 * size)):
        points.columns |= zip(matrix.flat, forces[:, start : start + size].reshape(size * size, -1), strict=True)
    return np.moveaxis(slopes, -1, 0)


def _law(check: LyapunovCheck, group: Storage) -> dict[sp.Symbol, sp.Expr]:
    """The rate of each estimate. For a learned function it is that of its value, with its arguments held.

    A function whose K(x, x) is not known beforehand is given 1.
    """
    law, is_function = check.loop.law, any(each.method for each in group.estimates)
    if not (is_function or group.terms) and law.balances.keys().isdisjoint(
        symbols_in(*map(law.rates.__getitem__, group.symbols))
    ):
        return {symbol: law.rates[symbol] for symbol in group.symbols}
    if group.metric is not None or group.slope is not None:
        raise NotLinearisedError(f"the gain of {group.estimates[0].name} changes as it learns")
    # The claim `cancellation` has shown that the step follows this gradient.
    gradient = gradient_of(check.loop.form(check.rate).expression(), group.symbols)
    reach = cells_of([sp.Rational(each.self_gain or 1) for each in group.estimates for _ in each.symbols.flat])
    factors = cells_of([factor for each in group.estimates for factor in each.factors.flat])
    rates = group.gain * (gradient / factors) if group.gain.ndim == 1 else as_square(group.gain) @ (gradient / factors)
    return dict(zip(group.symbols, -reach * rates, strict=True))
