"""What the step needs of a learned function, whether it is a bank, a kernel or a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.algebra.floats import Array
from adaptgen.algebra.symbols import symbol_array
from adaptgen.design.controller import Controller
from adaptgen.design.workspace import Workspace
from adaptgen.features.structures import Field, symplectic
from adaptgen.model.declarations import Declaration
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Expr,
    Kind,
    Life,
    Scope,
    Shape,
    Span,
    Variable,
    View,
    all_of,
    extent,
    select,
)
from adaptgen.program.statements import Function


class Approximator(ABC):
    """Subclasses learn the field that the structure's factor multiplies. Making one writes no statement."""

    scale: Expr = ONE
    """A constant factor of the features, which the increment already holds."""
    reach: Expr
    """The size of argument below which the function can be computed."""
    is_opaque = True
    """Does the verifier see only the push that it is given?"""

    def __init__(self, work: Workspace, controller: Controller, estimate: Declaration) -> None:
        self.work, self.builder, self.estimate, self.factor = work, work.builder, estimate, estimate.factor
        self.update = next(update for update in controller.updates if estimate in update.adaptation.estimates)
        self.name, self.cells = work.identifiers[estimate.name], controller.bank_arguments[estimate]
        self.outputs: Shape = estimate.shape if self.factor is None else self.factor.shape[1:]

    @cached_property
    def arguments(self) -> View:
        """At this sample."""
        lowered = self.work.lowering.lower(f"{self.name}_arguments", self.cells)
        return self.builder.stored(f"{self.name}_arguments", lowered, self.cells.shape)

    @cached_property
    def point(self) -> View:
        return self._seen(self.arguments)

    @cached_property
    def before(self) -> View:
        """The learned function at this sample, before anything is learned from it."""
        assert self.point  # computed here, where the verifier reads it
        self.builder.comment(f"{self.name} at this sample, from the weights as they stand.")
        value = self.let("before", self._outward(self._contained(self.evaluate_now), self.arguments))
        self.work.symbols[value.variable] = self.estimate.symbols
        return value

    def trial(self, push: Expr, leak: View | None) -> tuple[Expr, Expr]:
        """The learned function that a push on it would give, and its slope in the push. Nothing is stored.

        Where outputs are coupled the slope is a matrix. Its largest eigenvalue stands in for it, which shortens
        the step in some directions and keeps it stable at any gain.
        """
        slope = self._contained(lambda: self.largest_gain(self.point))
        if self.factor is not None:
            with self.work.lowering.at(self.estimate.placeholders, self.arguments):
                slope = slope * self.work.lowering.lower(f"{self.name}_factor", cells_of(_squared_norm(self.factor)))
        kept = ONE / (ONE + leak) if leak else ONE
        return kept * (self.before + slope * push), kept * slope

    def plan(self, push: Expr) -> list[Expr]:
        """Takes this sample's push, and gives what must hold for the weights to stay finite."""
        tests = self._within(self.point if self.estimate.seen == self.cells.size else self.arguments)
        self.increment = self.let("increment", self.scale * push)
        if self.is_opaque:
            self.work.pushes[self.estimate] = self.increment.variable
        if self.factor is not None:
            inward = self._times(self.factor.T, self.increment, self.arguments)
            self.increment = self.builder.stored(f"{self.name}_inward", inward, self.outputs)
        return [*tests, abs(self.increment) < self.work.largest_increment]

    def learn(self, leak: View | None, source: str, is_open: View | None) -> Expr:
        """Moves the weights in place, and gives the learned function."""
        source = source if self.factor is None else self.increment.variable.name
        return self._outward(self._contained(lambda: self.move(leak, source, is_open)), self.arguments)

    @cached_property
    def evaluator(self) -> Function:
        def write(arguments: View) -> Expr:
            return self._guarded(self._outward(self.evaluate(self._seen(arguments)), arguments), arguments)

        note = f"{self.name} at any arguments ({self._listed}), or NaN if they are out of its reach."
        return self.builder.method(f"evaluate_{self.name}", note, {"arguments": self.cells.shape}, write)

    def write_methods(self) -> None:
        assert self.evaluator and self.estimate.features
        if self.estimate.features.structure.field is Field.GRADIENT:
            self.builder.method(
                f"potential_{self.name}",
                f"The potential or Hamiltonian of {self.name}, up to a constant, at any arguments ({self._listed}).",
                {"arguments": self.cells.shape},
                lambda arguments: self._guarded(self.potential(self._seen(arguments)), arguments),
            )

    @abstractmethod
    def evaluate(self, point: View) -> Expr:
        """The field at any point, from the weights as they stand."""

    @abstractmethod
    def largest_gain(self, point: View) -> Expr:
        """At least the largest eigenvalue of the field's slope in its increment."""

    @abstractmethod
    def move(self, leak: View | None, source: str, is_open: View | None) -> Expr:
        """Learns from `increment`, and gives the field at this sample."""

    def evaluate_now(self) -> Expr:
        return self.evaluate(self.point)

    def potential(self, point: View) -> Expr:
        raise NotImplementedError

    def prepare(self, point: View) -> View:
        return point

    def let(self, suffix: str, value: Expr) -> View:
        return self.builder.let(f"{self.name}_{suffix}", value)

    def field(self, suffix: str, shape: Shape, note: str, first: Array | None = None, kind: Kind = Kind.REAL) -> View:
        """A member of the instance's estimates. The one without a suffix has the function's own name."""
        name = self.builder.names.fresh(f"{self.name}_{suffix}") if suffix else self.name
        view = Variable(name, shape, Scope.ESTIMATE, kind, note, first, life=Life.LEARNED).view
        self.work.arrays[self.estimate].append(view.variable)
        if suffix:
            self.work.learning.append(view.variable)
        else:
            self.work.fields[self.estimate] = view
        return view

    @property
    def _listed(self) -> str:
        assert self.estimate.arguments is not None
        shown = list(map(self.work.show, self.estimate.arguments))
        return ", ".join(shown if len(shown) <= 8 else [*shown[:2], "...", shown[-1]])

    def _seen(self, arguments: View) -> View:
        """The features see the first arguments, and only the factor any others."""
        if self.estimate.seen < self.cells.size:
            arguments = self.let("seen", arguments[Span(0, self.estimate.seen)])
        return self.prepare(arguments)

    def _contained(self, write: Callable[[], Expr]) -> Expr:
        if not self.is_opaque:
            return write()
        with self.builder.reaction():
            value = write()
            return self.builder.stored(f"{self.name}_value", value) if value.reads else value

    def _outward(self, field: Expr, arguments: View) -> Expr:
        if self.factor is None:
            return field
        value = self._times(self.factor, self.builder.stored(f"{self.name}_field", field), arguments)
        return value if value.shape == self.estimate.shape else self.builder.let(self.name, value, self.estimate.shape)

    def _times(self, matrix: Cells, vector: View, arguments: View) -> Expr:
        lowering, symbols = self.work.lowering, symbol_array("operand", tuple(map(extent, vector.shape)))
        if halves := _swapped_halves(matrix):
            return self.builder.joined(
                f"{self.name}_turned", [vector[span] if sign > 0 else -vector[span] for span, sign in halves]
            )
        products = cells_of([sp.Add(*(row * symbols.ravel())[row != 0]) for row in matrix])
        shape = self.estimate.shape if matrix is self.factor else products.shape
        with lowering.at(self.estimate.placeholders, arguments), lowering.at(symbols, vector):
            return lowering.lower(f"{self.name}_factor", products.reshape(shape))

    def _within(self, arguments: View) -> list[Expr]:
        """The length scales say nothing of the signals that only a factor sees."""
        if (seen := self.estimate.seen) == self.cells.size:
            return [abs(arguments) < self.reach]
        own, others = (
            self.let("own", arguments[Span(0, seen)]),
            self.let("others", arguments[Span(seen, self.cells.size)]),
        )
        return [abs(own) < self.reach, abs(others) < self.work.largest_increment]

    def _guarded(self, value: Expr, arguments: View) -> Expr:
        within = self.builder.whole("within", all_of(*self._within(arguments)))
        return value + select(within, ZERO, Apply("nan"))


def _swapped_halves(matrix: Cells) -> list[tuple[Span, int]]:
    """For the symplectic J or its transpose, the two parts of its product with a vector."""
    half, turn = len(matrix) // 2, symplectic(len(matrix))
    signs = (sign for sign in (1, -1) if half > 1 and np.array_equal(matrix, sign * turn))
    return next(([(Span(half, 2 * half), sign), (Span(0, half), -sign)] for sign in signs if len(matrix) % 2 == 0), [])


def _squared_norm(matrix: Cells) -> sp.Expr:
    """At least the largest eigenvalue of B·Bᵀ."""
    entries = matrix[matrix != 0]
    if max((matrix != 0).sum(axis=axis).max() for axis in (0, 1)) == 1:
        return sp.Max(*set(entries**2))
    return sp.Add(*entries**2)
