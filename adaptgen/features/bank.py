"""What every kind of features gives to a model, and to the pass over its bank."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import sympy as sp

from adaptgen import limits
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Axis, Expr, View


@dataclass(frozen=True)
class Bank(ABC):
    """The features in a program. `scale` is left to the caller, who can apply it outside the pass."""

    name: str
    scale: Expr
    reach: View
    """The size of argument below which the features can be computed."""
    formula: ClassVar[str]

    def prepare(self, builder: Builder, arguments: View) -> View:
        """The arguments as the passes take them. This runs once, before any of them."""
        return arguments

    @abstractmethod
    def activations(self, builder: Builder, arguments: View) -> View:
        """Statements of a pass. A feature that a printer adds as padding must come out as zero.

        The last operation must not be a sum, which the verifier would split into sums over the bank.
        """

    def apply(self, weights: Expr, activations: View) -> Expr:
        return weights @ activations

    def transpose_apply(self, signal: View, activations: View) -> Expr:
        return (signal.column if signal.shape else signal) * activations


class Features(ABC):
    """`count` fixed functions. Their `repr` goes into the model's hash, so it must tell any two apart."""

    count: int

    def check(self, arguments: int, outputs: int) -> None:
        numbers = self.count * (arguments + 1 + outputs)
        limits.require_at_most(numbers, limits.BANK_NUMBERS, "the count of numbers in the bank", "use fewer features")

    @abstractmethod
    def vector(self, x: Any) -> sp.Matrix:
        """The features of a scalar or a column, written out for use with ordinary estimates."""

    @abstractmethod
    def bank(self, builder: Builder, name: str, axis: Axis, arguments: int) -> Bank: ...
