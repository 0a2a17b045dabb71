"""What the writers of a step's parts share: the program so far, its fields, and what is waiting to be stored."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.exact import Cells, cells_of, map_cells
from adaptgen.algebra.symbols import DT, Auxiliary
from adaptgen.algebra.text import equation_lines, text
from adaptgen.model.declarations import Declaration, Gauge
from adaptgen.program.builder import Builder
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import (
    ONE,
    SAMPLE_TIME,
    ZERO,
    Apply,
    Expr,
    Kind,
    Life,
    Number,
    Scope,
    Shape,
    Variable,
    View,
    every,
    maximum,
    minimum,
    select,
)
from adaptgen.scalar.lowering import Lowering

LARGEST_WEIGHT = 10**15


@dataclass
class Outcome:
    """What one law gives, by the field that will hold it or by a key of the writer's own."""

    values: dict[Hashable, View] = field(default_factory=dict)
    idle: dict[Hashable, Expr] = field(default_factory=dict)
    """What each is while the gate is shut."""

    def add(self, key: Hashable, value: View, idle: Expr | None = None) -> None:
        self.values[key] = value
        self.idle[key] = idle or (key if isinstance(key, View) else ZERO)


class Workspace:
    def __init__(self, names: Namespace, identifiers: dict[str, str], dt: sp.Expr) -> None:
        self.builder = Builder(names)
        self.lowering = Lowering(self.builder)
        self.identifiers = identifiers
        self.dt = self.builder.table(
            "dt", np.array(float(dt)), meaning=cells_of(SAMPLE_TIME), note="sample time, in seconds"
        )
        self.lowering.bind(cells_of(DT), self.dt)
        self.elapsed: View = self.dt
        """The whole time since the last sample that was accepted, of which `dt` is what counts for learning."""
        self.usual: Expr = self.dt
        """What to expect of that: the sample time, or the interval before if it was longer."""
        self.records: dict[Hashable, View] | None = None
        """In a replay, where each regression leaves its rows."""
        self.fields: dict[Declaration, View] = {}
        self.gauges: dict[Gauge, View] = {}
        """Each as the last step left it."""
        self.learning: list[Variable] = []
        """The laws' own states, and the further arrays of a learned function."""
        self.symbols: dict[Variable, Cells] = {}
        """What those and some locals stand for, in the claims."""
        self.pending: dict[View, View] = {}
        """Stored at the very end, so that a rejected sample changes nothing."""
        self.stalled = self.builder.variable("stalled", (), kind=Kind.INDEX)
        self.full = self.builder.variable("full", (), kind=Kind.INDEX)
        self.infeasible = self.builder.variable("infeasible", (), kind=Kind.INDEX)
        self.pushes: dict[Declaration, Variable] = {}
        """For each function whose weights the verifier does not follow, the push that it learns from."""
        self.frozen = Variable("frozen", (), Scope.INSTANCE, Kind.INDEX, "1 while nothing is learned").view
        flag = Auxiliary("frozen", real=True)
        self.is_learning = sp.Eq(flag, 0)
        self.lowering.bind(cells_of(flag), self.frozen)
        self.symbols[self.frozen.variable] = cells_of(sp.S.Zero)  # the claims are about a step that learns
        self.arrays: dict[Declaration, list[Variable]] = defaultdict(list)
        """All that a learned function consists of."""
        self.counters: dict[str, View] = {}
        self._members = Namespace()

    def counter(self, name: str, note: str, kind: Kind = Kind.TICKS) -> View:
        """A member of the telemetry."""
        return self.counters.setdefault(name, Variable(name, (), Scope.TELEMETRY, kind, note).view)

    @cached_property
    def largest_increment(self) -> View:
        return self.builder.table(
            "largest_increment", np.array(float(LARGEST_WEIGHT)), note="so that no weight overflows"
        )

    def show(self, expression: sp.Expr) -> str:
        return text(expression, self.identifiers)

    def equations(self, left: str, symbols: Cells, values: Cells) -> list[str]:
        return [f"  {line}" for line in equation_lines(left, symbols, values, self.identifiers)]

    def state(
        self,
        name: str,
        shape: Shape,
        note: str,
        first: NDArray[np.float64] | None = None,
        kind: Kind = Kind.REAL,
        life: Life = Life.SCRATCH,
        least: float = -np.inf,
        rounding: int = 0,
    ) -> View:
        name = self._members.fresh(name)
        self.learning.append(
            Variable(name, shape, Scope.LEARNING, kind, note, first, life=life, least=least, rounding=rounding)
        )
        return self.learning[-1].view

    def signal(self, name: str, shape: Shape, note: str) -> View:
        """A state that follows the samples, whatever has been learned."""
        return self.state(name, shape, note, life=Life.SIGNAL)

    def bound_state(
        self,
        name: str,
        symbols: Cells,
        note: str,
        first: NDArray[np.float64] | None = None,
        life: Life = Life.SCRATCH,
        least: float = -np.inf,
    ) -> View:
        view = self.state(name, symbols.shape, note, first, life=life, least=least)
        self.give(symbols, view)
        return view

    def give(self, symbols: Cells, view: View) -> None:
        """The symbols stand for this variable, in the program and in the claims."""
        self.lowering.bind(symbols, view)
        self.symbols[view.variable] = symbols

    def kept(
        self,
        name: str,
        shape: Shape,
        note: str,
        first: NDArray[np.float64] | None = None,
        outcome: Outcome | None = None,
        life: Life = Life.SCRATCH,
        least: float = -np.inf,
    ) -> View:
        """A working copy of a new state, which takes its place at the end of the step."""
        state = self.state(name, shape, note, first, life=life, least=least)
        local = self.builder.let(name, state)
        if outcome:
            outcome.add(state, local)
        else:
            self.pending[state] = local
        return local

    def run_length(self, name: str, most: int, unbroken: Expr, usable: Expr | None) -> View:
        """Counts usable samples in a row, this one included, up to `most`. A run starts again after a break."""
        before = self.signal(name, (), f"usable samples in a row, up to {most}")
        length = minimum(select(unbroken, before, ZERO) + ONE, Number(most))
        self.pending[before] = self.builder.let(name, select(usable, length, ZERO) if usable else length)
        return self.pending[before]

    def add(self, name: str, before: View, step: Expr, outcome: Outcome | None, after: View | None = None) -> View:
        """before + step. With an outcome to keep it in, float32 carries over what rounding takes from the step."""
        builder = self.builder
        after = after or builder.variable(f"{name}_next", before.shape)
        if not outcome:
            builder.assign(after, before + step)
            return after
        life = (
            Life.LASTING
            if before.variable.scope is Scope.LEARNING and before.variable.life is Life.LASTING
            else Life.SCRATCH
        )
        self.state(f"{name}_lost", after.shape, "what rounding has kept from it so far", life=life)
        self.learning[-1] = replace(self.learning[-1], single_only=True)
        kept = self.learning[-1].view
        # What shows in before + kept is left from a value that a constraint or the caller has since replaced.
        whole = builder.like(f"{name}_step", kept, step + kept - Apply("add", before, kept, -before))
        builder.assign(after, before + step)
        builder.assign(after, before + whole)
        outcome.add(kept, builder.like(f"{name}_lost", kept, whole - Apply("add", after, -before)))
        return after

    def is_modest(self, value: Expr) -> Expr:
        """Is every element a number that can be squared and summed without overflow?"""
        return every(abs(value) < ONE / (self.builder.epsilon * self.builder.epsilon))

    def bounded(self, slope: Expr) -> Expr:
        """A mirror map's slope, kept from zero and infinity so that it can multiply and divide."""
        return minimum(maximum(slope, self.builder.tiny), ONE / self.builder.tiny)

    def mirroring(
        self, value: View, before: View, change: Expr, symbols: Cells, slope: Cells
    ) -> AbstractContextManager[None]:
        """Statements that find the value at which the potential's gradient has changed by `change`."""

        def residual() -> Expr:
            new, old = (self.lowering.mapped("dual", slope, symbols, view) for view in (value, before))
            return new - old - change

        return self.builder.solving(value, before, residual)

    def dual(self, name: str, estimate: View, symbols: Cells, slope: Cells, start: dict[sp.Symbol, sp.Expr]) -> "Dual":
        first = (map_cells(lambda cell: cell.xreplace(start), cells).astype(float) for cells in (slope, symbols))
        notes = ("the potential's gradient: what a mirror law integrates", "the estimates that the dual state gave")
        dual, mapped = (
            self.state(f"{name}_{suffix}", symbols.shape, note, value, life=Life.LEARNED)
            for suffix, note, value in zip(("dual", "mapped"), notes, first, strict=True)
        )
        local = self.builder.let(f"{name}_dual", dual)
        with self.builder.reaction():
            self.builder.comment("If the caller has set an estimate, its dual state follows.")
            followed = self.lowering.mapped(f"{name}_dual", slope, symbols, estimate)
            self.builder.assign(local, select(Apply("eq", estimate, mapped), local, followed))
        return Dual(local, dual, mapped)


@dataclass(frozen=True)
class Dual:
    """A mirror law's state. It is kept because an estimate that has underflowed could not give it back."""

    now: View
    field: View
    mapped: View
