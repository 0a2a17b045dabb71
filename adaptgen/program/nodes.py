"""The variables and expressions of an array program.

Arrays have at most two axes, with sizes fixed when the program is built, and broadcast as in numpy.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.program.operations import OPERATIONS


class ProgramError(Exception):
    """A malformed program. This is a fault in adaptgen, never in a model."""


@dataclass(frozen=True)
class Axis:
    """The axis along a bank's features: a name to proofs and a size to printers. It always comes last."""

    name: str
    size: int
    filled: Variable | None = None
    """Counts the places in use, if they fill up in order. A pass may leave out the rest, which must add nothing."""


Dimension = int | Axis
Shape = tuple[Dimension, ...]


def extent(dimension: Dimension) -> int:
    return dimension.size if isinstance(dimension, Axis) else dimension


class Scope(Enum):
    CONSTANT = auto()
    LOCAL = auto()
    ARGUMENT = auto()
    RESULT = auto()
    INPUT = auto()
    # The rest live in the controller's instance.
    ESTIMATE = auto()
    INTERNAL = auto()
    LEARNING = auto()
    TUNABLE = auto()
    OUTPUT = auto()
    TELEMETRY = auto()
    INSTANCE = auto()  # in none of its parts


class Life(Enum):
    """What gives a member of the instance its first value again, and whether a snapshot holds it."""

    LEARNED = auto()  # resetting the estimates; it is saved
    SCRATCH = auto()  # resetting or restoring the estimates
    SIGNAL = auto()  # resetting the internal states
    LASTING = auto()  # only init


class Kind(Enum):
    REAL = auto()
    INDEX = auto()
    TICKS = auto()


class Status(IntEnum):
    OK = 0
    BAD_INPUT = 1
    BAD_RESULT = 2
    NOT_LEARNED = 3
    FULL = 4
    INFEASIBLE = 5
    # The step returns none of these.
    OUT_OF_BOUNDS = 6
    CORRUPT = 7
    FOREIGN = 8


REJECTED = (Status.BAD_INPUT, Status.BAD_RESULT)


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    shape: Shape
    scope: Scope
    kind: Kind = Kind.REAL
    note: str = ""
    value: NDArray[np.float64] | None = None
    """A constant's value or a field's first value. None is zero."""
    meaning: NDArray[Any] | None = None
    """A constant's exact value, to first order in SAMPLE_TIME. None is an arbitrary table."""
    padding: float = 0.0
    """What a bank's table holds for features that a printer adds, so that they are always zero."""
    epsilon_power: int = 0
    """For a limit that depends on the precision: `value` is multiplied by this power of the machine epsilon."""
    logarithmic: bool = False
    """`value` is multiplied by the logarithm of the machine epsilon."""
    rounding: int = 0
    """For a bound that must hold in float32 too: 1 rounds it up, and -1 down."""
    single_only: bool = False
    """Only float32 needs it. In float64 it is left out, with every statement that touches it."""
    narrow: bool = False
    """A table of float32 numbers, which a printer may store as such in either precision."""
    literal: bool = False
    """A constant whose name says nothing, so that printers may write its numbers in place."""
    life: Life = Life.LASTING
    least: float = -np.inf
    """A snapshot that holds less is refused."""

    @property
    def view(self) -> View:
        return View(self, ())

    @property
    def bank(self) -> Axis | None:
        return self.view.bank


SAMPLE_TIME = sp.Dummy("dt", positive=True)


@dataclass(frozen=True)
class Span:
    start: int
    stop: int


@dataclass(frozen=True)
class Counter:
    """A loop's counter or another whole number, plus an offset, used as an index."""

    variable: Variable
    offset: int = 0


# None adds an axis of size one.
Index = int | Span | Counter | None


class Expr:
    """An immutable value, compared by structure."""

    def __init__(self, shape: Shape, args: tuple[Expr, ...], label: Any) -> None:
        self.shape, self.args = shape, args
        self._key = (type(self), label, args)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self._hash == other._hash and self._key == other._key)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return self

    @property
    def bank(self) -> Axis | None:
        return self.shape[-1] if self.shape and isinstance(self.shape[-1], Axis) else None

    @cached_property
    def reads(self) -> frozenset[Variable]:
        return frozenset().union(*(arg.reads for arg in self.args))

    def walk(self) -> Iterator[Expr]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def __add__(self, other: Expr | float) -> Expr:
        return add(self, _wrap(other))

    def __sub__(self, other: Expr | float) -> Expr:
        return add(self, -_wrap(other))

    def __mul__(self, other: Expr | float) -> Expr:
        return multiply(self, _wrap(other))

    def __truediv__(self, other: Expr | float) -> Expr:
        return self if _wrap(other) == ONE else Apply("div", self, _wrap(other))

    def __abs__(self) -> Expr:
        return Apply("abs", self)

    def __lt__(self, other: Expr | float) -> Expr:
        return Apply("lt", self, _wrap(other))

    def __le__(self, other: Expr | float) -> Expr:
        return Apply("le", self, _wrap(other))

    def __gt__(self, other: Expr | float) -> Expr:
        return Apply("gt", self, _wrap(other))

    def __ge__(self, other: Expr | float) -> Expr:
        return Apply("ge", self, _wrap(other))

    def __invert__(self) -> Expr:
        return Apply("not", self)

    def __matmul__(self, other: Expr) -> Expr:
        return Dot(self, other)

    def __neg__(self) -> Expr:
        if isinstance(self, Number) and self.value == 0:
            return self
        return self.args[0] if is_operation(self, "neg") else Apply("neg", self)


class Number(Expr):
    def __init__(self, value: sp.Expr | float) -> None:
        self.value = value if isinstance(value, sp.Expr) else sp.Rational(repr(value))
        super().__init__((), (), self.value)


class View(Expr):
    """A variable or a part of it. Axes past the end of `index` are taken whole."""

    def __init__(self, variable: Variable, index: tuple[Index, ...]) -> None:
        self.variable, self.index = variable, index
        axes, shape = list(variable.shape), []
        for entry in index:
            if entry is None:
                shape.append(1)
                continue
            size = extent(axes.pop(0)) if axes else 0
            last = entry.stop - 1 if isinstance(entry, Span) else entry if isinstance(entry, int) else 0
            if not 0 <= last < size:
                raise ProgramError(f"index {index} is outside {variable.name}")
            if isinstance(entry, Span):
                shape.append(entry.stop - entry.start)
        super().__init__((*shape, *axes), (), (variable, index))

    @cached_property
    def reads(self) -> frozenset[Variable]:
        return frozenset({self.variable, *(i.variable for i in self.index if isinstance(i, Counter))})

    @property
    def column(self) -> View:
        """A whole vector as a matrix of one column."""
        return self[Span(0, extent(self.shape[0]))][None]

    def place(self, index: Counter) -> View:
        """What a bank's variable holds for one feature."""
        return View(self.variable, (*(Span(0, extent(rows)) for rows in self.shape[:-1]), index))

    def __getitem__(self, entry: Index) -> View:
        """Indexes the first axis that has not been indexed yet."""
        return View(self.variable, (*self.index, entry))


class Apply(Expr):
    def __init__(self, operation: str, *args: Expr) -> None:
        self.operation = operation
        shape = broadcast(*(arg.shape for arg in args))
        if shape and OPERATIONS[operation].scalar_only:
            raise ProgramError(f"{operation} takes scalars only")
        super().__init__(shape, args, operation)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Apply(self.operation, *args)


class Dot(Expr):
    """The sum of products over the last axis of one array and the first of another."""

    def __init__(self, left: Expr, right: Expr) -> None:
        if not left.shape or left.shape[-1:] != right.shape[:1]:
            raise ProgramError(f"cannot multiply shapes {left.shape} and {right.shape}")
        super().__init__(left.shape[:-1] + right.shape[1:], (left, right), None)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Dot(*args)


class Reduce(Expr):
    """All of an array's elements combined by "and", "max" or "add", or the index of a vector's "argmax"."""

    def __init__(self, operation: str, array: Expr) -> None:
        self.operation = operation
        super().__init__((), (array,), operation)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Reduce(self.operation, *args)


class Transpose(Expr):
    def __init__(self, matrix: Expr) -> None:
        super().__init__(matrix.shape[::-1], (matrix,), None)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Transpose(*args)


class Stack(Expr):
    """Scalars as a vector, or vectors as the rows of a matrix."""

    def __init__(self, *items: Expr) -> None:
        if len({item.shape for item in items}) != 1:
            raise ProgramError("stacked items must have one shape")
        super().__init__((len(items), *items[0].shape), items, None)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Stack(*args)


ZERO, ONE = Number(0), Number(1)


def _wrap(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else Number(value)


def is_operation(node: Expr, operation: str) -> bool:
    return isinstance(node, Apply) and node.operation == operation


def broadcast(*shapes: Shape) -> Shape:
    result: list[Dimension] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        wide = set(sizes) - {1}
        if len(wide) > 1:
            raise ProgramError(f"shapes {shapes} do not broadcast")
        result.append(wide.pop() if wide else 1)
    return tuple(reversed(result))


def signed(value: sp.Expr) -> Expr:
    """A number with its sign outside, where sums and products can absorb it."""
    return -Number(-value) if value < 0 else Number(value)


def add(*terms: Expr) -> Expr:
    kept = [part for term in terms for part in (term.args if is_operation(term, "add") else (term,)) if part != ZERO]
    return Apply("add", *kept) if len(kept) > 1 else kept[0] if kept else ZERO


def multiply(*factors: Expr) -> Expr:
    negative = sum(is_operation(factor, "neg") for factor in factors) % 2
    unsigned = (factor.args[0] if is_operation(factor, "neg") else factor for factor in factors)
    kept = [part for f in unsigned for part in (f.args if is_operation(f, "mul") else (f,)) if part != ONE]
    if ZERO in kept:
        return ZERO
    # Scalars first, so that they are multiplied together once and not once for each element.
    kept.sort(key=lambda factor: (len(factor.shape), not isinstance(factor, Number)))
    product = Apply("mul", *kept) if len(kept) > 1 else kept[0] if kept else ONE
    return -product if negative else product


def every(test: Expr) -> Expr:
    return Reduce("and", test) if test.shape else test


def all_of(*tests: Expr) -> Expr:
    scalars = [every(test) for test in tests]
    return Apply("and", *scalars) if len(scalars) > 1 else scalars[0]


def largest(array: Expr) -> Expr:
    return Reduce("max", array) if array.shape else array


def total(array: Expr) -> Expr:
    return Reduce("add", array) if array.shape else array


def maximum(a: Expr, b: Expr) -> Expr:
    return Apply("max", a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    return Apply("min", a, b)


def select(test: Expr, yes: Expr, no: Expr) -> Expr:
    """Element by element. Both branches may be evaluated."""
    return Apply("select" if broadcast(test.shape, yes.shape, no.shape) else "where", test, yes, no)


def sqrt(value: Expr) -> Expr:
    return Apply("sqrt", value)


def is_accepted(status: Expr) -> Expr:
    """Did a step that returned this status take its sample?"""
    return all_of(*(Apply("ne", status, Number(int(rejected))) for rejected in REJECTED))
