"""One pass over a bank's features: evaluate each, move its weights, and add it to the output."""

import numpy as np
import sympy as sp

from adaptgen.algebra.floats import Array
from adaptgen.design.approximator import Approximator
from adaptgen.design.confinement import barrier_level
from adaptgen.design.controller import Controller
from adaptgen.design.elementwise import Element
from adaptgen.design.workspace import Workspace
from adaptgen.features.bank import FixedFeatures
from adaptgen.laws.sets import Ball
from adaptgen.model.declarations import Declaration
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Axis, Expr, Life, View, extent, total


class BankPass(Approximator):
    is_opaque = False

    def __init__(self, work: Workspace, controller: Controller, estimate: Declaration) -> None:
        super().__init__(work, controller, estimate)
        features, update = estimate.features, self.update
        assert isinstance(features, FixedFeatures)
        axis, start = Axis(self.name, features.count), update.adaptation.group.start
        shape = (*features.rows(self.outputs), axis)

        def filled(value: sp.Expr) -> Array | None:
            return np.full(tuple(map(extent, shape)), float(value)) if value != 0 else None

        self.weights = self.field("", shape, f"weights of {features}", filled(start[estimate.symbols.flat[0]]))
        self.element = element = Element(work, update, estimate)
        self.bank = features.bank(self.builder, self.name, axis, estimate.seen)
        self.scale, self.reach = self.bank.scale, self.bank.reach
        constraint = update.adaptation.law.constraint
        self.ball = constraint.set if constraint and isinstance(constraint.set, Ball) else None
        self.dual = None
        if element.slope is not None:
            note = "the potential's gradient at each weight, from which the weights are computed"
            self.dual = work.state(
                f"{self.name}_dual", shape, note, filled(element.slope.flat[0].xreplace(start)), life=Life.LEARNED
            )
            work.arrays[estimate].append(self.dual.variable)

    def prepare(self, point: View) -> View:
        return self.bank.prepare(self.builder, point)

    def evaluate(self, point: View) -> Expr:
        return self._value(self.weights, self.bank.activations(self.builder, point))

    def potential(self, point: View) -> Expr:
        return self.bank.potential(self.builder, self.weights, point)

    def largest_gain(self, point: View) -> Expr:
        return self.bank.largest_gain(self.builder, point)

    def trial(self, push: Expr, leak: View | None) -> tuple[Expr, Expr]:
        if self.factor is not None:
            return super().trial(push, leak)
        increment = ZERO if push == ZERO else self.let("increment", self.scale * push)
        value, slope = self._sweep(increment, leak, store=False)
        return value, self.scale * self.scale * slope

    def move(self, leak: View | None, source: str, is_open: View | None) -> Expr:
        builder, bank = self.builder, self.bank
        builder.comment(
            f"One pass over the features of {self.name}: evaluate, learn and sum.",
            f"  features = {bank.formula.format(arguments=self.point.variable.name)}",
            f"  {'dual' if self.dual else 'weights'} += {source} * {bank.spread}" + ", less the leakage" * bool(leak),
            f"  {self.name} = {'factor * ' * (self.factor is not None)}{bank.summed}",
        )
        if leak or self.dual or self.element.ends or self.ball:
            return self._sweep(self.increment, leak, store=True, is_open=is_open)[0]
        activations = bank.activations(builder, self.point)
        builder.assign(self.weights, bank.transpose_apply(builder, self.increment, activations), accumulate=True)
        return self._value(self.weights, activations)

    def _value(self, weights: View, activations: View) -> Expr:
        return self.scale * self.let("sum", self.bank.apply(self.builder, weights, activations))

    def _sweep(self, increment: Expr, leak: View | None, store: bool, is_open: View | None = None) -> tuple[Expr, Expr]:
        builder, bank = self.builder, self.bank
        move = self.element.mover(self.dual, leak, is_open)
        activations = bank.activations(builder, self.point)
        moved = move(
            bank.transpose_apply(builder, increment, activations) if isinstance(increment, View) else ZERO, None
        )
        lengths = []
        if self.ball:
            ones = builder.let(f"{self.name}_one", ONE, activations.shape)
            lengths = [self.let("squares", Apply("square", each) @ ones) for each in (self.weights, moved.value)]
        value = self._value(moved.value, activations)
        slope = self.let("reach", (moved.slope * activations) @ activations)
        if store:
            for field, after in ((self.dual, moved.dual), (self.weights, moved.value)):
                if field and after:
                    builder.assign(field, after)
        if not self.ball:
            return value, slope
        factor = builder.let(f"{self.name}_shrinkage", ONE)
        with builder.reaction(), builder.when(is_open or Apply("eq", self.work.frozen, ZERO)):
            level, count = barrier_level(self.work, self.update, self.weights), size_of(self.weights.shape)
            before, now = map(total, lengths)
            builder.assign(
                factor, self.ball.shrinkage(self.work.lowering, now, lambda _: before, level, count, sp.S.Zero)
            )
            if store:
                with builder.when(factor < 1):
                    builder.assign(self.weights, factor * self.weights)
        return factor * value, factor * slope
