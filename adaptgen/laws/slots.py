"""What every slot of `Model.adapt` is given, and the few things that it can give back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import jacobian_of
from adaptgen.algebra.exact import Cells, read_cells
from adaptgen.algebra.matrices import compact
from adaptgen.algebra.symbols import DT
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError

Show = Callable[[sp.Expr], str]
"""Writes an expression for people, in the names that suit where it will stand."""


@dataclass(frozen=True)
class Group:
    """The estimates of one `m.adapt`, element by element."""

    symbols: list[sp.Symbol]
    start: Mapping[sp.Symbol, sp.Expr]
    tunables: Mapping[sp.Symbol, sp.Expr]
    dt: sp.Expr
    banks: frozenset[sp.Symbol] = frozenset()
    """Those that are the value of a bank. Geometry, leakage and constraints act on its weights."""
    is_one_bank: bool = False
    uneven: bool = False
    conditions: dict[sp.Basic, None] = field(default_factory=dict, compare=False)
    """What the slots' checks have asked of tunables, which must stay true as they are retuned."""

    @property
    def interval(self) -> sp.Expr:
        """The time from one sample to the next: a number, unless the step is given it."""
        return DT if self.uneven else self.dt

    def nominal(self, value: sp.Expr, what: str) -> sp.Expr:
        """The number that a constant has at the tunables' declared values."""
        number = value.xreplace(self.tunables)
        if not number.is_number:
            raise ModelError(f"{what}, {text(value)}, is not constant", "use numbers and tunables")
        return number

    def require_positive(self, value: sp.Expr, what: str, zero: bool = False) -> None:
        number = self.nominal(value, what)
        if not (number.is_positive or (zero and number == 0)):
            wanted = "a number that is not negative" if zero else "a positive number"
            raise ModelError(f"{what} is {text(number)}", f"give {wanted}")
        self.rely_on(value >= 0 if zero else value > 0)

    def rely_on(self, *conditions: sp.Basic) -> None:
        self.conditions.update(dict.fromkeys(each for each in conditions if each != sp.true))

    def spread(self, values: Cells, what: str) -> Cells:
        """One value for each element, from one for all or from a list."""
        if values.size not in (1, len(self.symbols)):
            raise ModelError(
                f"{what} has {values.size} entries, but the estimates have {len(self.symbols)} elements",
                "give one for all, or one for each element in the order that the estimates are listed",
            )
        return np.broadcast_to(values.ravel(), len(self.symbols))


class Slot:
    """Keeps what users gave it in attributes, as sympy expressions, arrays of them or other slots."""

    def check(self, group: Group) -> None:
        """Raises ModelError unless the slot makes sense for these estimates."""

    def describe(self, show: Show) -> str:
        """A line for derivations and for comments in generated code."""
        return type(self).__name__

    def parts(self) -> Iterator[Any]:
        """Everything that defines the slot, flattened."""
        yield type(self).__name__
        for name, value in vars(self).items():
            if isinstance(value, Slot):
                yield from value.parts()
            elif name != "place":
                yield from np.ravel(value) if isinstance(value, np.ndarray | tuple) else [value]


@dataclass(frozen=True)
class Cost:
    """A term weight·value that the estimates descend. The weight is held during a step, and is never negative."""

    name: str
    value: sp.Expr
    weight: sp.Expr = sp.S.One


@dataclass(frozen=True)
class Chart:
    """A geometry in symbols. The metric is Γ⁻¹, times `metric` or the Jacobian of `slope` if there is one."""

    gain: Cells
    """Γ, or its diagonal."""
    metric: Cells | None = None
    """A matrix or its diagonal, held during a step."""
    slope: Cells | None = None
    """∇ψ, the dual state of a mirror law."""
    inverse: Cells | None = None
    """Each estimate as a function of its own dual state, for which its symbol then stands."""
    defined: list[sp.Expr] = field(default_factory=list)
    """Expressions that are real only where the geometry is defined."""

    @property
    def is_constant(self) -> bool:
        return self.metric is None and self.slope is None

    def bend(self, symbols: list[sp.Symbol]) -> Cells:
        """What multiplies Γ⁻¹ in the metric: a matrix or its diagonal."""
        if self.slope is not None:
            return compact(jacobian_of(self.slope, symbols))
        return np.full(len(symbols), sp.S.One) if self.metric is None else self.metric


class Objective(Slot):
    def costs(self) -> list[Cost]:
        return []

    def misses(self) -> list[sp.Expr]:
        """The signals that are zero once there is nothing left to learn."""
        return []


class Geometry(Slot):
    def chart(self, group: Group) -> Chart:
        raise NotImplementedError


def read_scalar(value: Any, what: str) -> sp.Expr:
    cells = read_cells(value, what)
    if cells.size != 1:
        raise ModelError(f"{what} has shape {cells.shape}, but it must be a scalar", "give one value")
    return cells.item()


def listing(cells: Cells, show: Show) -> str:
    """One value if all are alike, and otherwise the first few."""
    values = ["inf" if v == sp.oo else "-inf" if v == -sp.oo else show(v) for v in cells.ravel()[:7]]
    return values[0] if len(set(cells.flat)) == 1 else f"[{', '.join(values[:6])}{', ...' * (cells.size > 6)}]"
