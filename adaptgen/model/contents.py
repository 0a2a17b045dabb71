"""What a model holds, and the questions that can be asked of it."""

from collections.abc import Container
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.exact import (
    Cells,
    cells_of,
    map_cells,
    read_cells,
    read_count,
    read_number,
    symbols_in,
)
from adaptgen.algebra.symbols import TIME, Auxiliary
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError, caller
from adaptgen.limits import HOLD
from adaptgen.model.declarations import (
    Adaptation,
    Declaration,
    Equation,
    Forecast,
    Gauge,
    Role,
    Safety,
    Scenario,
)
from adaptgen.model.lagrangian import LargePlant
from adaptgen.model.mechanics import Plant
from adaptgen.model.reading import (
    read_name,
    require_supported,
)


class Contents:
    def __init__(self, name: str, dt: Any, uneven: bool, hold: int | None) -> None:
        self.name = read_name(name)
        self.dt = self.declared_dt = read_number(dt, "dt", positive=True)
        self.uneven = bool(uneven)
        self.hold = None if hold is None else read_count(hold, "hold, which counts samples,", 0, HOLD)
        self.place = caller()
        self.description = ""
        self.declarations: dict[str, Declaration] = {}
        self.totals: dict[Role, int] = {}
        self.owner: dict[sp.Symbol, Declaration] = {}
        self.odes: dict[sp.Symbol, Equation] = {}
        self.differences: dict[sp.Symbol, Equation] = {}
        self.jumps: dict[sp.Symbol, Equation] = {}
        self.forecasts: dict[Declaration, Forecast] = {}
        self.plants: list[Plant] = []
        self.safeties: list[Safety] = []
        self.hedged: list[Declaration] | None = None
        """The controls whose deficit moves a reference model, once that has been arranged."""
        self.implicit: dict[sp.Symbol, sp.Expr | None] = {}
        """What a mechanical plant gives without a formula, such as accelerations, and the rate of each that has one."""
        self.gauges: dict[sp.Symbol, Gauge] = {}
        self.differentiated: set[sp.Symbol] = set()
        """The symbols that have been given to `m.d`."""
        self.feedbacks: dict[sp.Symbol, Equation] = {}
        self.adaptations: list[Adaptation] = []
        self.scenarios: dict[str, Scenario] = {}
        # The rates that are known by name, and what each not yet resolved rate is the rate of.
        self.input_rates: dict[sp.Symbol, sp.Symbol] = {}
        self.open_rates: dict[sp.Symbol, sp.Symbol] = {}

    def copied(self) -> Self:
        """A model that more can be declared in, without changing this one."""
        other = copy(self)
        vars(other).update(
            {name: copy(value) for name, value in vars(self).items() if isinstance(value, dict | list | set)}
        )
        return other

    def declared_so_far(self) -> tuple[Any, ...]:
        """Declarations only ever add, so this changes whenever the model does."""
        return tuple(len(each) if isinstance(each, dict | list | set) else each for each in vars(self).values())

    def free_name(self, name: str) -> str:
        while name in self.declarations:
            name += "_"
        return name

    def shaped_controls(self) -> list[Declaration]:
        """Those that can differ from what their law demands."""
        return [each for each in self.declared(Role.CONTROL) if each.bounds or each.applied or self.safeties]

    def resampled(self, dt: sp.Expr, uneven: bool) -> Self:
        """The same declarations at another sample time."""
        other = copy(self)
        other.dt, other.uneven = dt, uneven
        other.adaptations = [replace(a, group=replace(a.group, dt=dt, uneven=uneven)) for a in self.adaptations]
        return other

    def with_jumps_spread(self) -> Self:
        """With each jump as a rate that makes it in one sample."""
        other = self.copied()
        other.jumps = {}
        for symbol, jump in self.jumps.items():
            other.odes[symbol] = replace(jump, right=self.odes[symbol].right + (jump.right - symbol) / self.dt)
        return other

    def gauges_of(self, adaptation: Adaptation) -> list[Gauge]:
        return [gauge for gauge in dict.fromkeys(self.gauges.values()) if gauge.estimate in adaptation.estimates]

    def declared(self, *roles: Role) -> list[Declaration]:
        return [each for role in roles for each in self.declarations.values() if each.role is role]

    def symbols(self, *roles: Role) -> list[sp.Symbol]:
        return [symbol for each in self.declared(*roles) for symbol in each.symbols.flat]

    def values(self, *roles: Role) -> dict[sp.Symbol, sp.Expr]:
        return {symbol: value for each in self.declared(*roles) for symbol, value in each.values().items()}

    def role_of(self, symbol: sp.Symbol) -> Role | None:
        return self.owner[symbol].role if symbol in self.owner else None

    def rate_of(self, symbol: sp.Symbol) -> sp.Expr:
        """The symbol's time derivative, or a symbol that stands for it until more is declared."""
        role = self.role_of(symbol)
        if symbol == TIME or role in (Role.UNKNOWN, Role.TUNABLE):
            return sp.S.Zero if role else sp.S.One
        if role is Role.OUTPUT:
            return total_derivative(self.owner[symbol].values()[symbol], self.rate_of)
        if symbol in self.odes:
            return self.odes[symbol].right
        if rate := self.implicit.get(symbol):
            return rate
        if symbol in self.input_rates:
            return self.input_rates[symbol]
        rate = Auxiliary(f"d({symbol.name})", real=True)
        self.open_rates[rate] = symbol
        return rate

    @property
    def _large_plants(self) -> list[LargePlant]:
        return [plant for plant in self.plants if isinstance(plant, LargePlant)]

    def read(self, value: Any, what: str, shared: bool = False) -> Cells:
        """With `shared`, an expression's size counts each of its parts once."""
        cells = read_cells(value, what, shared=shared)
        for plant in self._large_plants:
            cells = map_cells(plant.in_symbols, cells)
        require_supported(cells, what)
        given = (plant.mechanism.regressor for plant in self._large_plants)
        regressors = {symbol for each in given if each for symbol in (*each.matrix.flat, *each.known)}
        for symbol in symbols_in(*cells.flat):
            if symbol != TIME and not any(
                symbol in known for known in (self.owner, self.open_rates, self.gauges, self.implicit, regressors)
            ):
                if symbol.name in self.declarations:
                    remedy = f"use the symbol that the declaration at {self.declarations[symbol.name].place} returned"
                else:
                    remedy = "declare it with m.state, m.input, m.unknown or m.tunable; time is m.t"
                raise ModelError(f"{what} uses the undeclared symbol {symbol}", remedy)
        return cells

    def flat(self, value: Any, what: str) -> Cells:
        parts = value if isinstance(value, list | tuple) else [value]
        return cells_of([cell for part in parts for cell in self.read(part, what).flat])

    def targets(self, value: Any, call: str, *roles: Role, also: Container[Declaration] = ()) -> Cells:
        """The declared symbols that a call is about, given as symbols, names or a list of them."""
        if isinstance(value, list | tuple) and value:
            return np.concatenate([self.targets(part, call, *roles, also=also).ravel() for part in value])
        if isinstance(value, str) and value not in self.declarations:
            raise ModelError(
                f"{call} names {value!r}, which is undeclared", f"choose from {', '.join(self.declarations)}"
            )
        cells = self.declarations[value].symbols if isinstance(value, str) else self.read(value, call)
        for cell in cells.flat:
            if self.role_of(cell) not in roles and self.owner.get(cell) not in also:
                actual = f"declared as {self.owner[cell].role.value}" if cell in self.owner else "not a declared symbol"
                raise ModelError(
                    f"{call} was given {text(cell)}, which is {actual}",
                    f"give one of these kinds: {', '.join(role.value for role in roles)}",
                )
        return cells
