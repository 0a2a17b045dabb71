"""Any expression of a design, evaluated along a run from the signals that the run recorded."""

import math
from collections.abc import Sequence

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.algebra.symbols import DT, TIME
from adaptgen.design.derivatives import Rate
from adaptgen.design.design import Design
from adaptgen.model.declarations import Declaration, Role, Scenario
from adaptgen.model.lagrangian import LargePlant
from adaptgen.running.results import Array, Simulation

_MOST_POINTS = 20_000
_MOST_POINTS_IF_LARGE = 2_000  # where each needs a large plant's regressor


class NotRecordedError(Exception):
    """The expression needs something that only the inside of the step knows."""


class Trace:
    """`trace(expression)` has a value for each entry of `trace.time`. `thinned` is for costly ones, in a long run."""

    def __init__(self, design: Design, scenario: Scenario, run: Simulation, thinned: bool = False) -> None:
        self.design, self.model, self.run = design, design.model, run
        self._large = [each for each in self.model.plants if isinstance(each, LargePlant)]
        most = _MOST_POINTS_IF_LARGE if self._large else _MOST_POINTS
        self._kept = slice(None, None, math.ceil(len(run.time) / most) if thinned else 1)
        self.time = run.time[self._kept]
        self._recorded: dict[sp.Symbol, Array] = {TIME: run.time} | {
            each.symbols[at]: run[name][(slice(None), *at)]
            for name, each in self.model.declarations.items()
            if name in run.signals
            for at in np.ndindex(each.shape)
        }
        controller = design.controller
        errors = (symbol for each in controller.derivations for symbol in each.error.symbols.flat)
        self._recorded |= {symbol: run.errors[str(symbol)] for symbol in errors}
        self._defined = {DT: self.model.dt} | self.model.values(Role.UNKNOWN, Role.TUNABLE) | scenario.values
        self._defined |= {symbol: value for each in controller.definitions for symbol, value in each.pairs().items()}
        self._rates = {s: rate for u in controller.updates for data in u.measurements for s, rate in data.rates.items()}
        self._rates |= {s: Rate(of, 1) for s, of in self.model.open_rates.items() if of in controller.system.estimates}
        self._columns: dict[sp.Symbol, Array] = {TIME: self.time}

    def __call__(self, expression: sp.Expr, changed: dict[sp.Symbol, Array] | None = None) -> Array:
        """`changed` gives other values for some of the symbols in the expression itself."""
        columns = {TIME: self.time} | (changed or {})
        columns |= {symbol: self._column(symbol) for symbol in symbols_in(expression) if symbol not in columns}
        return np.broadcast_to(evaluate(expression, columns), self.time.shape)

    def array(self, cells: Cells | Sequence[sp.Expr], changed: dict[sp.Symbol, Array] | None = None) -> Array:
        """With time as the first axis."""
        cells = np.array(cells, dtype=object)
        columns = np.array([self(cell, changed) for cell in cells.flat])
        return columns.T.reshape(len(self.time), *cells.shape)

    def recorded(self, symbol: sp.Symbol) -> Array:
        """At every entry of the run's own time."""
        if symbol not in self._recorded:
            raise NotRecordedError(symbol)
        return self._recorded[symbol]

    def _column(self, symbol: sp.Symbol) -> Array:
        if symbol not in self._columns:
            self._columns[symbol] = self._find(symbol)
        return self._columns[symbol]

    def _find(self, symbol: sp.Symbol) -> Array:
        owner, run = self.model.owner.get(symbol), self.run
        if symbol in self._recorded:
            return self._recorded[symbol][self._kept]
        if owner and owner.lag and run.stride == 1:
            now = self.recorded(_unlagged(owner, symbol))
            return now[np.maximum(np.arange(len(now)) - owner.lag, 0)][self._kept]
        if symbol in self._rates and len(run.time) > 2:
            values = self.recorded(self._rates[symbol].source)
            for _ in range(self._rates[symbol].order):
                values = np.gradient(values, run.time)
            return values[self._kept]
        if symbol in self._defined:
            return self(self.design.controller.system.resolve(self._defined[symbol]))
        while self._large:
            self._add_mechanics(self._large.pop())
        if symbol not in self._columns:
            raise NotRecordedError(symbol)
        return self._columns[symbol]

    def _add_mechanics(self, plant: LargePlant) -> None:
        """A large plant has no formulas for its mass matrix and its regressor."""
        mechanism, resolve = plant.mechanism, self.design.controller.system.resolve
        given = mechanism.regressor
        wanted = (
            [[resolve(given.operands[s]) for s in each] for each in (given.acceleration, given.velocity)]
            if given
            else [mechanism.v] * 2
        )
        points = (mechanism.q, mechanism.v, *wanted, plant.dynamics.signals, mechanism.parameters)
        mass, regressor = plant.dynamics.along(*map(self.array, points))
        for symbols, values in [(mechanism.mass, mass), *([(given.matrix, regressor)] if given else [])]:
            self._columns |= {symbols[at]: values[(slice(None), *at)] for at in np.ndindex(symbols.shape)}


def _unlagged(owner: Declaration, symbol: sp.Symbol) -> sp.Symbol:
    return owner.lag_of.symbols.flat[list(owner.symbols.flat).index(symbol)] if owner.lag_of else TIME
