"""One pass over a bank's features: evaluate each, move its weights, and add it to the output."""

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells
from adaptgen.design.confinement import barrier_level
from adaptgen.design.elementwise import Element
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Workspace
from adaptgen.laws.sets import Ball
from adaptgen.model.declarations import Declaration
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, View, extent, total


class BankPass:
    def __init__(self, work: Workspace, update: Update, estimate: Declaration, arguments: Cells) -> None:
        self.work, self.builder, self.update = work, work.builder, update
        self.element = element = Element(work, update, estimate)
        self.name, self.weights = element.name, element.field
        assert estimate.features and self.weights.bank
        self.bank = estimate.features.bank(self.builder, self.name, self.weights.bank, arguments.size)
        lowered = work.lowering.lower(f"{self.name}_arguments", arguments)
        stored = self.builder.stored(f"{self.name}_arguments", lowered, arguments.shape)
        self.arguments = self.bank.prepare(self.builder, stored)
        constraint = update.adaptation.law.constraint
        self.ball = constraint.set if constraint and isinstance(constraint.set, Ball) else None
        self.dual = None
        if element.slope is not None:
            first = float(element.slope.flat[0].xreplace(update.adaptation.group.start))
            values = np.full(tuple(map(extent, self.weights.shape)), first) if first else None
            note = "the potential's gradient at each weight, from which the weights are computed"
            self.dual = work.state(f"{self.name}_dual", self.weights.shape, note, values)

    def value(self) -> View:
        """The learned function at this sample, before anything is learned from it."""
        self.builder.comment(f"{self.name} at this sample, from the weights as they stand.")
        sums = self._sum("sum", self.bank.apply(self.weights, self.bank.activations(self.builder, self.arguments)))
        return self.builder.let(f"{self.name}_before", self.bank.scale * sums)

    def trial(self, push: Expr, leak: View | None) -> tuple[Expr, Expr]:
        """The learned function that a push on it would give, and its slope in the push. Nothing is stored."""
        increment = ZERO if push == ZERO else self.builder.let(f"{self.name}_increment", self.bank.scale * push)
        value, slope = self._sweep(increment, leak, store=False)
        return value, self.bank.scale * self.bank.scale * slope

    def learn(self, increment: View, leak: View | None, source: str, is_open: View | None) -> Expr:
        """Moves the weights in place, and gives the learned function."""
        plain = not (leak or self.dual or self.element.ends or self.ball)
        self.builder.comment(
            f"One pass over the features of {self.name}: evaluate, learn and sum.",
            f"  features = {self.bank.formula.format(arguments=self.arguments.variable.name)}",
            f"  {'dual' if self.dual else 'weights'} += {source} * features" + ", less the leakage" * bool(leak),
            f"  {self.name} = weights . features",
        )
        if not plain:
            return self._sweep(increment, leak, store=True, is_open=is_open)[0]
        activations = self.bank.activations(self.builder, self.arguments)
        self.builder.assign(self.weights, self.bank.transpose_apply(increment, activations), accumulate=True)
        return self.bank.scale * self._sum("sum", self.bank.apply(self.weights, activations))

    def _sweep(self, increment: Expr, leak: View | None, store: bool, is_open: View | None = None) -> tuple[Expr, Expr]:
        builder, bank = self.builder, self.bank
        move = self.element.mover(self.dual, leak, is_open)
        activations = bank.activations(builder, self.arguments)
        moved = move(bank.transpose_apply(increment, activations) if isinstance(increment, View) else ZERO, None)
        lengths = []
        if self.ball:
            ones = builder.let(f"{self.name}_one", ONE, activations.shape)
            lengths = [self._sum("squares", Apply("square", each) @ ones) for each in (self.weights, moved.value)]
        value: Expr = bank.scale * self._sum("sum", bank.apply(moved.value, activations))
        slope = self._sum("reach", bank.apply(moved.slope * activations, activations))
        if store:
            for field, after in ((self.dual, moved.dual), (self.weights, moved.value)):
                if field and after:
                    builder.assign(field, after)
        if not self.ball:
            return value, slope
        factor = builder.let(f"{self.name}_shrinkage", ONE)
        with builder.reaction(), builder.when(is_open):
            level, count = barrier_level(self.work, self.update, self.weights), size_of(self.weights.shape)
            before, now = map(total, lengths)
            builder.assign(
                factor, self.ball.shrinkage(self.work.lowering, now, lambda _: before, level, count, sp.S.Zero)
            )
            if store:
                with builder.when(factor < 1):
                    builder.assign(self.weights, factor * self.weights)
        return factor * value, factor * slope

    def _sum(self, suffix: str, value: Expr) -> View:
        return self.builder.let(f"{self.name}_{suffix}", value)
