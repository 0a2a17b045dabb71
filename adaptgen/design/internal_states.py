"""How the controller's own states, such as a reference model, advance by one sample."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.calculus import switches
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import connected
from adaptgen.algebra.symbols import TIME
from adaptgen.design.system import System
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.numerics.linear_hold import linear_hold
from adaptgen.numerics.runge_kutta import runge_kutta
from adaptgen.program.builder import unpack
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, View, maximum
from adaptgen.scalar.jacobian import jacobian
from adaptgen.scalar.lowering import Lowering

# In units of one over the substep. Runge-Kutta is stable up to 2.78, which leaves room to retune by four times.
_FASTEST_POLE = 0.69
_MOST_SUBSTEPS = 200
_FASTEST_GROWTH = 50  # e-foldings in one sample


@dataclass(frozen=True)
class InternalGroup:
    """Internal states whose equations involve one another."""

    members: list[Declaration]
    rates: dict[sp.Symbol, sp.Expr]
    matrix: Cells | None
    """A in z' = A z + (terms without z), if the equations have that form with numbers in A."""
    substeps: int
    functions: dict[Declaration, Cells] = field(default_factory=dict)
    """The learned functions that are evaluated anew along the way, with their arguments."""
    drift: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    """For a predictor, its model of the measurement's rate. `rates` is then only the correction."""

    @property
    def equations(self) -> dict[sp.Symbol, sp.Expr]:
        return {symbol: rate + self.drift.get(symbol, 0) for symbol, rate in self.rates.items()}

    @property
    def method(self) -> str:
        how = "by fourth-order Runge-Kutta" if self.matrix is None else "exactly"
        how += f" in {self.substeps} substeps" * (self.substeps > 1)
        how += "".join(f", with {each.name} evaluated along the way" for each in self.functions)
        how += ", as if the measurement moved as predicted" * bool(self.drift)
        return f"advanced {how}, with the other signals held"

    def reads(self) -> list[sp.Symbol]:
        used = symbols_in(*self.equations.values(), *(cell for cells in self.functions.values() for cell in cells))
        evaluated = {symbol for each in self.functions for symbol in each.symbols.flat}
        return [symbol for symbol in used if symbol not in evaluated]

    def advance(
        self,
        lowering: Lowering,
        fields: dict[Declaration, View],
        dt: sp.Expr,
        step: View,
        time: Expr | None,
        samples: Expr | None,
        refresh: Callable[[], None],
        lead: Expr = ZERO,
    ) -> list[Expr]:
        """Each member's value a step after `time + lead`. An uneven step is cut up as for that many `samples`."""
        builder = lowering.builder
        if self.drift:
            drifts = [
                builder.stored("drift", lowering.lower("drift", map_cells(self.drift.get, each.symbols)))
                for each in self.members
            ]
            corrected = replace(self, drift={}).advance(lowering, fields, dt, step, time, samples, refresh, lead)
            return [value + step * drift for value, drift in zip(corrected, drifts, strict=True)]
        own, shapes = [fields[member] for member in self.members], [member.shape for member in self.members]
        name = own[0].variable.name if len(own) == 1 else "internal"
        whole = len(own) == 1 and len(shapes[0]) < 2

        def rates_of(member: Declaration) -> Cells:
            return map_cells(self.rates.get, member.symbols)

        if self.matrix is not None:
            rate = lowering.let(
                f"{name}_rate", rates_of(self.members[0]) if whole else cells_of([*self.rates.values()])
            )
            change = linear_hold(builder, name, self.matrix, dt, rate)
            changes = [change] if whole else unpack(builder.let(f"{name}_change", change), shapes)
            return [state + part for state, part in zip(own, changes, strict=True)]

        after = builder.let(f"{name}_after", builder.joined(f"{name}_stacked", own))
        clock = builder.let("substep_start", lead)
        parts = (samples or ONE) * self.substeps
        length = (
            step
            if parts == ONE
            else builder.let("substep_length", step / maximum(parts, ONE))
            if samples
            else step / parts
        )

        def slope(point: View, elapsed: Expr, target: View) -> None:
            lowering.move_time("stage_time", time or ZERO, clock + elapsed)
            lowering.bind(cells_of(list(self.rates)), point)
            refresh()
            builder.assign(target, lowering.lower(f"{name}_rate", cells_of(list(self.rates.values()))))

        count = Apply("index", parts) if samples else self.substeps
        with builder.repeat("substep", count) if parts != ONE else nullcontext():
            with lowering.keeping([cells_of(TIME), *(each.symbols for each in self.functions)]):
                builder.assign(after, runge_kutta(builder, name, after, length, slope)[0])
            if parts != ONE:
                builder.assign(clock, length, accumulate=True)
        for member, view in zip(self.members, own, strict=True):
            lowering.bind(member.symbols, view)
        return unpack(after, shapes)


def held_arguments(system: System, learned: Iterable[Declaration]) -> dict[Declaration, Cells]:
    """What each learned function sees between samples, where a control is held and no longer follows its law."""
    return {each: map_cells(system.resolve, each.arguments) for each in learned if each.arguments is not None}


def internal_groups(system: System, learned: Iterable[Declaration], errors: set[sp.Expr]) -> list[InternalGroup]:
    """A state that jumps runs on the `learned` functions themselves between samples."""
    model, arguments = system.model, held_arguments(system, learned)
    internals = [each for each in model.declared(Role.INTERNAL) if each.symbols.flat[0] in system.dynamics]
    reads = [
        {model.owner.get(s) for s in symbols_in(*(system.dynamics[symbol] for symbol in each.symbols.flat))}
        for each in internals
    ]
    seen = {function: set(map(model.owner.get, symbols_in(*cells))) for function, cells in arguments.items()}
    flowing = {
        each: [function for function in arguments if function in read and not seen[function].isdisjoint(internals)]
        for each, read in zip(internals, reads, strict=True)
        if not model.jumps.keys().isdisjoint(each.symbols.flat)
    }
    for each, read in zip(internals, reads, strict=True):
        read.update(*(seen[function] for function in flowing.get(each, ())))
    links = np.array([[other in read for other in internals] for read in reads], dtype=bool)
    pairs = (symbols_in(error) for error in errors if error.is_Add and len(error.args) == 2)
    sides = (side for pair in pairs if len(pair) == 2 for side in (pair, pair[::-1]))
    predicted = {
        z: x
        for z, x in sides
        if model.owner.get(z) in internals and model.role_of(x) is Role.STATE and {z - x, x - z} & errors
    }
    groups = []
    for indices in connected(links) if internals else []:
        members = [internals[i] for i in indices]
        rates = {symbol: system.dynamics[symbol] for member in members for symbol in member.symbols.flat}
        functions = {function: arguments[function] for member in members for function in flowing.get(member, ())}
        drift = {} if any(symbol in model.jumps for symbol in rates) else _drift(system, rates, predicted)
        rates = {symbol: sp.expand_mul(rate - drift[symbol]) if drift else rate for symbol, rate in rates.items()}
        # The exact method's matrix holds for one interval only.
        group = internal_group(system, members, rates, exact=not (model.uneven or functions))
        groups.append(replace(group, functions=functions, drift=drift))
    return groups


def _drift(
    system: System, rates: dict[sp.Symbol, sp.Expr], predicted: dict[sp.Symbol, sp.Symbol]
) -> dict[sp.Symbol, sp.Expr]:
    """Holding a measurement that moves would bias what a predictor learns by its gain times dt/2."""
    if not rates.keys() <= predicted.keys():
        return {}
    drift = {symbol: rate.xreplace(predicted) for symbol, rate in rates.items()}
    used = symbols_in(*drift.values())
    known = (value.xreplace(dict.fromkeys(system.estimates.intersection(used), sp.S.Zero)) for value in drift.values())
    # Known dynamics of the predictor's own state are better integrated with the correction.
    is_plain = set(predicted.values()).isdisjoint(symbols_in(*known))
    return drift if is_plain and not system.estimates.isdisjoint(used) else {}


def internal_group(
    system: System, members: list[Declaration], rates: dict[sp.Symbol, sp.Expr], exact: bool
) -> InternalGroup:
    rows = jacobian(list(rates.values()), list(rates))
    matrix = cells_of([[row.get(symbol, sp.S.Zero) for symbol in rates] for row in rows])
    switched = symbols_in(*switches(*rates.values()))
    linear = exact and all(entry.is_number for entry in matrix.flat) and rates.keys().isdisjoint(switched)
    poles = _poles_per_sample(system.model, matrix)
    substeps = 1 if linear else max(1, math.ceil(np.abs(poles).max() / _FASTEST_POLE))
    if substeps > _MOST_SUBSTEPS or poles.real.max() > _FASTEST_GROWTH:
        raise ModelError(
            f"the internal state {members[0].name} is too fast for samples of {float(system.model.dt):g} s",
            "slow it down, or use a smaller dt",
            system.model.odes[next(iter(rates))].place,
        )
    return InternalGroup(members, rates, matrix if linear else None, substeps)


def _poles_per_sample(model: Model, matrix: Cells) -> NDArray[np.complex128]:
    """The eigenvalues times dt, at the controller's first values and with every other signal at zero."""
    start = dict.fromkeys(symbols_in(*matrix.flat), sp.S.Zero)
    start |= model.values(Role.INTERNAL, Role.ESTIMATE, Role.TUNABLE)
    values = map_cells(lambda entry: entry.xreplace(start) * model.dt, matrix)
    return np.linalg.eigvals(map_cells(lambda value: value if value.is_real else 0, values).astype(float)).astype(
        complex
    )
