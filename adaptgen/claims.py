"""What a design asserts, as plain data. This and the step's program are all that the verifier sees."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from adaptgen.algebra.exact import Cells
from adaptgen.program.nodes import Variable
from adaptgen.program.statements import Program


@dataclass(frozen=True)
class Learned:
    name: str
    symbols: Cells
    variable: Variable
    """The estimate in the program: for a bank, its weights."""
    factors: Cells
    """For each element, the positive unknown that the gain absorbs."""
    ideal: Cells | None


@dataclass(frozen=True)
class Storage:
    """The term ½·θ̃ᵀ·diag(factors)·Γ⁻¹·θ̃ that a group of estimates adds to Q."""

    estimates: list[Learned]
    gain: Cells
    """Γ, or its diagonal."""


@dataclass(frozen=True)
class LyapunovArgument:
    """Q is positive definite in the errors, and V = Q + storage falls as Q does with ideal estimates."""

    function: sp.Expr
    errors: dict[sp.Symbol, sp.Expr]
    storage: list[Storage]


@dataclass(frozen=True)
class Subject:
    """A step, the plant that it is meant for, and the arguments made about the two together."""

    step: Program
    symbols: dict[Variable, Cells]
    """What the step's fields, and its local for time, stand for."""
    plant: dict[sp.Symbol, sp.Expr]
    """The rate of each of the plant's states."""
    inputs: dict[sp.Symbol, sp.Symbol | None]
    """Each input, with the input that is its rate if there is one."""
    open_rates: dict[sp.Symbol, sp.Symbol]
    """Symbols for rates that no equation gives, and what each is the rate of."""
    tunables: dict[sp.Symbol, sp.Expr]
    unknowns: dict[sp.Symbol, sp.Expr | None]
    """With their true values, where those are given."""
    unknown_functions: dict[sp.Symbol, sp.Expr | None]
    function_arguments: dict[sp.Symbol, list[sp.Expr]]
    """What the value of each unknown or learned function depends on."""
    ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]
    arguments: list[LyapunovArgument]

    @cached_property
    def nominal(self) -> dict[sp.Symbol, sp.Expr]:
        """The declared value of each tunable, and the true value of each unknown that has one."""
        return self.tunables | {symbol: value for symbol, value in self.unknowns.items() if value is not None}
