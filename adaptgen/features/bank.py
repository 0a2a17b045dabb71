"""What every kind of features gives to a model, and what fixed ones give to the pass over their bank."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import sympy as sp

from adaptgen import limits
from adaptgen.algebra.exact import cells_of
from adaptgen.features.structures import PLAIN, Structure
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Axis, Expr, Shape, View


@dataclass(frozen=True)
class Bank(ABC):
    """The features in a program. `scale` is left to the caller, who can apply it outside the pass."""

    name: str
    scale: Expr
    reach: View
    """The size of argument below which the features can be computed."""
    formula: ClassVar[str]
    spread: ClassVar[str] = "features"
    """What the signal multiplies in the weights' update, in words."""
    summed: ClassVar[str] = "weights . features"

    def prepare(self, builder: Builder, arguments: View) -> View:
        """The arguments as the passes take them. This runs once, before any of them."""
        return arguments

    @abstractmethod
    def activations(self, builder: Builder, arguments: View) -> View:
        """Statements of a pass. A feature that a printer adds as padding must come out as zero.

        The last operation must not be a sum, which the verifier would split into sums over the bank.
        """

    def apply(self, builder: Builder, weights: Expr, activations: View) -> Expr:
        """A sum over the bank, which the caller must assign as it is."""
        return weights @ activations

    def transpose_apply(self, builder: Builder, signal: View, activations: View) -> Expr:
        return (signal.column if signal.shape else signal) * activations

    def largest_gain(self, builder: Builder, arguments: View) -> Expr:
        """At least the largest eigenvalue of ΦΦᵀ, with the scale."""
        activations = self.activations(builder, arguments)
        return self.scale * self.scale * builder.let(f"{self.name}_squares", activations @ activations)

    def potential(self, builder: Builder, weights: View, arguments: View) -> Expr:
        """The function whose gradient the bank is, if its structure has one."""
        raise NotImplementedError


class Features(ABC):
    """A way to learn a function. Its `repr` goes into the model's hash, so it must tell any two apart."""

    count: int

    @property
    def identity(self) -> str:
        """What tells a snapshot of these features' weights from that of any others."""
        return repr(self)

    structure: Structure = PLAIN

    def fitted(self, arguments: int, outputs: int) -> Self:
        """For a function of this size, apart from its structure's factor. Raises ModelError if they do not fit."""
        self.require_room(self.count * (arguments + 1 + outputs))
        return self

    def require_room(self, numbers: int) -> None:
        limits.require_at_most(numbers, limits.BANK_NUMBERS, "the count of numbers in the bank", "use fewer features")


class FixedFeatures(Features):
    """`count` fixed functions, each with its own weights."""

    def rows(self, outputs: Shape) -> Shape:
        """The shape of one feature's weights."""
        return outputs

    @abstractmethod
    def vector(self, x: Any) -> sp.Matrix:
        """The features of a scalar or a column, written out for use with ordinary estimates."""

    def matrix(self, x: Any, outputs: int) -> sp.Matrix:
        """What multiplies all the weights, row after row, apart from the structure's factor."""
        return sp.diag(*[self.vector(x).T] * outputs)

    @abstractmethod
    def bank(self, builder: Builder, name: str, axis: Axis, arguments: int) -> Bank: ...


def column_sums(builder: Builder, name: str, matrix: Expr) -> Expr:
    """For each feature, the sum of its rows."""
    assert isinstance(matrix.shape[0], int)
    return builder.constant(f"{name}_ones", cells_of([sp.S.One] * matrix.shape[0])) @ matrix
