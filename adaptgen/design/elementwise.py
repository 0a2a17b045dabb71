"""The step of a law whose elements move one by one: a diagonal geometry, with leakage and a box at most."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import DT
from adaptgen.design.confinement import barrier_level
from adaptgen.design.updates import Update
from adaptgen.design.workspace import LARGEST_WEIGHT, Outcome, Workspace
from adaptgen.laws.constraints import Barrier
from adaptgen.laws.sets import Box, clipper
from adaptgen.model.declarations import Declaration
from adaptgen.program.builder import size_of, unpack
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, View, select

_LARGEST_DUAL = 10**30


@dataclass(frozen=True)
class Moved:
    value: View
    dual: View | None
    slope: Expr
    """Of the value, in the push."""


def velocities(work: Workspace, update: Update, gradients: Sequence[Expr]) -> list[Expr]:
    """−Γ·gradient for each estimate."""
    builder, gain, shapes = work.builder, update.chart.gain, [each.shape for each in update.adaptation.estimates]

    def lowered(entries: Cells) -> Expr:
        if all(entry.is_number for entry in entries.flat):
            return builder.constant("gain", entries, "adaptation gain")
        return work.lowering.lower("gain", entries)

    if gain.ndim == 1 and len(set(gain)) == 1:
        scalar = lowered(cells_of(gain[0]))
        return [-(scalar * gradient) for gradient in gradients]
    if gain.ndim == 1:
        parts = (own(update, each, gain) for each in update.adaptation.estimates)
        return [-(lowered(part) * gradient) for part, gradient in zip(parts, gradients, strict=True)]
    velocity = -(lowered(gain) @ joined_gradient(work, update, gradients))
    return [velocity] if len(shapes) == 1 and len(shapes[0]) == 1 else unpack(builder.let("velocity", velocity), shapes)


def joined_gradient(work: Workspace, update: Update, gradients: Sequence[Expr]) -> View:
    estimates = update.adaptation.estimates
    name = f"{work.identifiers[estimates[0].name]}_gradient"
    pairs = zip(gradients, estimates, strict=True)
    return work.builder.joined(
        name, [g if g.shape == e.shape else work.builder.let(name, g, e.shape) for g, e in pairs]
    )


def own(update: Update, estimate: Declaration, cells: Cells) -> Cells:
    """One estimate's part of an array that has an entry for each element of its group."""
    estimates = update.adaptation.estimates
    start = sum(size_of(each.shape) for each in estimates[: estimates.index(estimate)])
    return cells[start : start + estimate.symbols.size].reshape(estimate.shape)


class Element:
    """One estimate's step from a push on its dual state. For a bank it is the step of every weight.

        dual⁺ = dual + (push − leak·(value − center)) / (1 + leak·slope),    value⁺ = clip(map(dual⁺))

    Under a Gain the dual state is the value itself, and this is the implicit step exactly.
    """

    def __init__(self, work: Workspace, update: Update, estimate: Declaration) -> None:
        self.work, self.update, self.estimate = work, update, estimate
        self.name, self.field, self.symbols = work.identifiers[estimate.name], work.fields[estimate], estimate.symbols
        chart, law = update.chart, update.adaptation.law
        self.slope, self.inverse = (
            None if c is None else own(update, estimate, c) for c in (chart.slope, chart.inverse)
        )
        box = law.constraint.set if law.constraint else None
        self.ends = (
            [own(update, estimate, e) for e in box.ends(update.adaptation.group)] if isinstance(box, Box) else []
        )

    def leak(self) -> View | None:
        """dt·Γ·κ, for each element."""
        if not self.update.leak:
            return None
        cells = own(self.update, self.estimate, self.update.chart.gain) * (
            DT * self.update.pace * self.update.leak.strength
        )
        return self.work.builder.let(
            f"{self.name}_leak", self.work.lowering.lower(f"{self.name}_leak", cells_of(cells))
        )

    def mover(
        self, dual: View | None, leak: View | None, is_open: View | None = None
    ) -> Callable[[Expr, Outcome | None], Moved]:
        """Does the work that comes before a bank's pass. What it returns writes only statements of that pass.

        With an outcome to record that in, the sum is compensated.
        """
        builder, lowering, field, name = self.work.builder, self.work.lowering, self.field, self.name

        def rows(view: View) -> View:
            return view.column if field.bank and view.shape else view

        offset: Expr = field
        if self.update.leak and not field.bank:
            offset = field - lowering.lower(f"{name}_center", own(self.update, self.estimate, self.update.leak.center))
        kept = rows(builder.let(f"{name}_kept", ONE / (ONE + leak))) if leak and not dual else ONE
        level = barrier_level(self.work, self.update, field)
        limit = self._dual_limit() if dual and field.bank else None
        with builder.reaction():
            clip = clipper(lowering, self.ends[0], self.ends[1], level, bool(field.bank), name) if self.ends else None

        def move(push: Expr, outcome: Outcome | None) -> Moved:
            change = push - (rows(leak) * offset if leak else ZERO)
            slope: Expr = kept
            if dual:
                assert self.slope is not None and self.inverse is not None
                damping = ONE + rows(leak) * self._stretch(dual) if leak else ONE
                change = builder.let(f"{name}_change", change / damping, field.shape)
                after = self.work.add(f"{name}_dual", dual, change, outcome)
                if limit:
                    builder.assign(after, limit(after))
                value = builder.variable(f"{name}_next", field.shape)
                with self.work.mirroring(value, field, change, self.symbols, self.slope):
                    builder.assign(value, lowering.mapped(name, self.inverse, self.symbols, after))
                slope = self._stretch(after) / damping
                if limit:
                    slope = select(Apply("eq", after, dual + change), slope, ZERO)
            else:
                after, value = None, self.work.add(name, field, kept * change, outcome)
            if clip:
                free = builder.let(f"{name}_free", value)
                with builder.reaction():
                    # Mapped anew from its dual state, a weight at a bound could be rounded past it.
                    still = field if dual else value
                    builder.assign(value, select(is_open, clip(value), still) if is_open else clip(value))
                    if after and self.slope is not None and not self._limit_holds_box():
                        followed = lowering.mapped(name, self.slope, self.symbols, value)
                        builder.assign(after, select(Apply("eq", value, free), after, followed))
                slope = select(Apply("eq", value, free), slope, ZERO)
            return Moved(value, after, slope)

        return move

    def _stretch(self, dual: View) -> Expr:
        assert self.inverse is not None
        slopes = map_cells(partial_derivative, self.inverse, self.symbols)
        return self.work.bounded(self.work.lowering.mapped("stretch", slopes, self.symbols, dual))

    def _limit_holds_box(self) -> bool:
        fixed = not symbols_in(*(end for ends in self.ends for end in ends.flat))
        return bool(self.field.bank) and fixed and not isinstance(self.update.adaptation.law.constraint, Barrier)

    def _dual_limit(self) -> Callable[[Expr], Expr]:
        """Weights change in place, so their dual state is kept where the map cannot overflow, and in a fixed box."""
        assert self.slope is not None
        slope, symbol = self.slope.flat[0], self.symbols.flat[0]

        def dual_end(side: int, end: sp.Expr) -> sp.Expr:
            value = slope.xreplace({symbol: side * min(side * end, LARGEST_WEIGHT)})
            return (
                side * min(side * value, sp.Integer(_LARGEST_DUAL))
                if value.is_real
                else sp.Integer(side * _LARGEST_DUAL)
            )

        ends = self.ends if self.ends and self._limit_holds_box() else [cells_of(-sp.oo), cells_of(sp.oo)]
        lower, upper = (map_cells(dual_end, np.array(side), end) for side, end in zip((-1, 1), ends, strict=True))
        return clipper(self.work.lowering, lower, upper, lambda rows: ZERO, rows=True, name=f"{self.name}_dual")


class ElementMover:
    """The step of an estimate that is not a bank, with its dual state if it has one."""

    def __init__(self, element: Element, leak: View | None) -> None:
        self.element, self.dual = element, None
        if element.slope is not None:
            start = dict(element.update.adaptation.group.start)
            self.dual = element.work.dual(element.name, element.field, element.symbols, element.slope, start)
        self.move = element.mover(self.dual.now if self.dual else None, leak)

    def trial(self, push: Expr) -> tuple[Expr, Expr]:
        moved = self.move(push, None)
        return moved.value, moved.slope

    def store(self, push: Expr, outcome: Outcome) -> None:
        moved = self.move(push, outcome)
        outcome.add(self.element.field, moved.value)
        if self.dual and moved.dual:
            outcome.add(self.dual.field, moved.dual)
            outcome.add(self.dual.mapped, self.element.work.builder.let(f"{self.element.name}_mapped", moved.value))
