"""Where the loop runs in its default scenario once it has learned: at zero error, with ideal estimates."""

import warnings
from contextlib import suppress
from itertools import count

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.symbols import TIME
from adaptgen.claims import Operation
from adaptgen.program.nodes import SAMPLE_TIME
from adaptgen.verification.loop import Loop, Values

_CORNERS = 6
_MOST_EVALUATIONS = 20_000


class NoValueError(Exception):
    """For a symbol, which is its argument."""


class OperatingPoints:
    """Columns that run over `times`, once for each of the `plants`: the true one, then corners of the ranges."""

    def __init__(self, loop: Loop, operation: Operation, ideal: Values, points: int) -> None:
        self.loop, self.operation, self.ideal = loop, operation, ideal
        # Off the grid, so that no periodic signal is always met at one phase.
        self.times = (np.arange(points) + np.arange(1, points + 1) * 0.618034 % 1) * operation.seconds / points
        self.plants = self._plants()
        self.columns = {TIME: np.tile(self.times, len(self.plants))}
        self._open: set[sp.Symbol] = set()

    def values(self, expression: sp.Expr) -> Array:
        for symbol in symbols_in(expression):
            if symbol not in self.columns:
                if symbol in self._open:
                    raise NoValueError(symbol)
                self._open.add(symbol)
                self.columns[symbol] = self._column(symbol)
        return np.broadcast_to(evaluate(expression, self.columns), self.columns[TIME].shape)

    def can_be_held(self) -> NDArray[np.bool_]:
        """Where the state is safe, and the control that it needs is within its limits."""
        subject, allowed = self.loop.subject, np.full(self.columns[TIME].shape, True)
        for margin in (*(levels[0] for levels in subject.barriers), *subject.headroom):
            with suppress(NoValueError):
                allowed &= ~(self.values(margin) < 0)
        return allowed

    def _plants(self) -> list[dict[sp.Symbol, float]]:
        subject, random = self.loop.subject, np.random.RandomState(0)
        ranged = {
            s: subject.ranges[s] for s in subject.unknowns if all(e.is_finite for e in subject.ranges.get(s, [sp.oo]))
        }
        sides = [[0] * len(ranged), [1] * len(ranged), *random.randint(2, size=(_CORNERS - 2, len(ranged))).tolist()]
        corners = [
            dict(zip(ranged, (float(ends[i]) for ends, i in zip(ranged.values(), each, strict=True)), strict=True))
            for each in dict.fromkeys(map(tuple, sides))
        ]
        has_true = all(symbol in self.operation.values for symbol in ranged)
        return [{}] * has_true + corners * bool(ranged)

    def _column(self, symbol: sp.Symbol) -> Array:
        loop, given = self.loop, self.operation.values
        if symbol in self.plants[-1]:
            true = self.values(given[symbol])[: len(self.times)] if symbol in given else None
            return np.concatenate([np.full(len(self.times), plant[symbol]) if plant else true for plant in self.plants])
        if symbol in loop.errors or symbol in loop.subject.deficits:
            return self.values(sp.S.Zero)
        if symbol == SAMPLE_TIME:
            return self.values(loop.subject.dt)
        for table in (self.ideal, loop.coordinates.replaced, loop.bindings):
            if symbol in table:
                return self.values(table[symbol])
        if symbol in loop.subject.plant or symbol in loop.internals:
            self.columns |= self._trajectory(symbol)
            return self.columns[symbol]
        if symbol in given or symbol in loop.subject.unknown_functions:
            return self.values(given.get(symbol, sp.S.Zero))
        raise NoValueError(symbol)

    def _trajectory(self, state: sp.Symbol) -> dict[sp.Symbol, Array]:
        """Of a state that no error stands in for, and those that drive it. One with no formula stays at its start."""
        from scipy.integrate import odeint  # slow to import

        loop, given = self.loop, self.operation.values
        signals = {s: v for s, v in given.items() if s not in loop.subject.plant and s not in loop.internals}
        known = {**{s: sp.Rational(v) for s, v in self.plants[0].items()}, **signals, **self.ideal, **loop.at_rest}
        known |= dict.fromkeys(loop.subject.deficits, sp.S.Zero)
        rates, pending = dict[sp.Symbol, sp.Expr](), [state]
        while pending:
            if (symbol := pending.pop()) not in rates:
                rate = loop.rate(symbol)
                for _ in range(len(loop.subject.inputs) + 8):
                    if not (
                        changes := {
                            s: known.get(s, loop.bindings.get(s))
                            for s in symbols_in(rate)
                            if s in known or s in loop.bindings
                        }
                    ):
                        break
                    rate = rate.xreplace(changes)
                moving = [s for s in symbols_in(rate) if s in loop.subject.plant or s in loop.internals]
                rates[symbol] = rate if {TIME, *moving}.issuperset(symbols_in(rate)) else sp.S.Zero
                pending += moving if rates[symbol] != 0 else []
        start = [float(given[symbol]) for symbol in rates]
        function, calls = sp.lambdify([list(rates), TIME], list(rates.values()), "math", dummify=True), count()

        def slope(point: Array, time: float) -> list[float]:
            if next(calls) > _MOST_EVALUATIONS:
                raise ArithmeticError
            return function(point.tolist(), time)

        path = np.full((len(self.times), len(rates)), np.nan)
        with (
            suppress(ArithmeticError, ValueError, TypeError, NameError),
            warnings.catch_warnings(action="error"),
            suppress(Warning),
        ):
            longest = self.operation.seconds / 200
            path = odeint(slope, start, [0, *self.times], rtol=1e-3, atol=1e-6, hmax=longest, mxstep=_MOST_EVALUATIONS)[
                1:
            ]
        return {symbol: np.tile(column, len(self.plants)) for symbol, column in zip(rates, path.T, strict=True)}
