"""Writing a program statement by statement, with its shapes and aliases checked."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.program import nodes
from adaptgen.program.cleanup import clean_up
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import (
    Apply,
    Assign,
    Counter,
    Expr,
    Kind,
    Scope,
    Shape,
    Span,
    Stack,
    Statement,
    Status,
    Variable,
    View,
)


class Builder:
    def __init__(self, names: Namespace) -> None:
        self.names = names
        self._constants: list[Variable] = []
        self._functions: list[nodes.Function] = []
        self._block: list[Statement] = []

    def emit(self, statement: Statement) -> None:
        self._block.append(statement)

    def comment(self, *lines: str) -> None:
        self._block += map(nodes.Comment, lines)

    def constant(self, name: str, exact: NDArray[Any], note: str = "") -> View:
        """Exact numbers. Without a note, they are nameless coefficients that printers may write in place."""
        return self.table(name, exact.astype(float), meaning=exact, note=note, literal=not note)

    def table(self, name: str, value: NDArray[np.float64], shape: Shape | None = None, **details: Any) -> View:
        variable = Variable(self.names.fresh(name), shape or value.shape, Scope.CONSTANT, value=value, **details)
        self._constants.append(variable)
        return variable.view

    def variable(self, name: str, shape: Shape, scope: Scope = Scope.LOCAL, kind: Kind = Kind.REAL) -> View:
        return Variable(self.names.fresh(name), shape, scope, kind).view

    def let(self, name: str, value: Expr, shape: Shape | None = None) -> View:
        """A new local that holds the value, broadcast to `shape`."""
        local = self.variable(name, value.shape if shape is None else shape)
        self.assign(local, value)
        return local

    def stored(self, name: str, value: Expr, shape: Shape | None = None) -> View:
        """The value itself if it is a whole variable of that shape, and otherwise a new local."""
        if isinstance(value, View) and not value.index and shape in (None, value.shape):
            return value
        return self.let(name, value, shape)

    def assign(self, target: View, value: Expr, accumulate: bool = False) -> None:
        if nodes.broadcast(target.shape, value.shape) != target.shape:
            raise nodes.ProgramError(f"{target.variable.name} has shape {target.shape}, not {value.shape}")
        # numpy evaluates x = A @ x before it stores anything, and a C loop would not.
        if target.shape and _reads_other_elements(value, target):
            value = self.let(f"{target.variable.name}_new", value)
        self.emit(Assign(target, value, accumulate))

    def pack(self, target: View, parts: Sequence[Expr]) -> None:
        """Stores the parts end to end, row by row, in a vector."""
        start = 0
        for part in parts:
            if len(part.shape) == 2:
                matrix = self.stored("rows", part)
                rows: list[Expr] = [matrix[i] for i in range(nodes.extent(part.shape[0]))]
            else:
                rows = [part]
            for row in rows:
                self.assign(_part(target, start, row.shape), row)
                start += size_of(row.shape)

    def joined(self, name: str, parts: Sequence[Expr]) -> View:
        """The parts end to end in one vector."""
        if len(parts) == 1 and len(parts[0].shape) == 1:
            return self.stored(name, parts[0])
        if not any(part.shape for part in parts):
            return self.let(name, Stack(*parts))
        vector = self.variable(name, (sum(size_of(part.shape) for part in parts),))
        self.emit(nodes.Declare(vector.variable))
        self.pack(vector, parts)
        return vector

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.emit(nodes.If(condition, body))

    @contextmanager
    def repeat(self, name: str, count: int | Expr) -> Iterator[Counter]:
        counter = self.variable(name, (), kind=Kind.INDEX).variable
        with self._nested() as body:
            yield Counter(counter)
        self.emit(nodes.For(counter, count, body))

    def require(self, tests: Sequence[Expr], otherwise: Status) -> None:
        """Ends the step with a status unless every element of every test is true."""
        if tests:
            scalars = [nodes.every(test) for test in tests]
            with self.when(Apply("not", Apply("and", *scalars) if len(scalars) > 1 else scalars[0])):
                self.emit(nodes.Return(otherwise))

    @contextmanager
    def function(self, name: str, parameters: Sequence[View] = ()) -> Iterator[None]:
        with self._nested() as body:
            yield
        variables = [parameter.variable for parameter in parameters]
        self._functions.append(nodes.Function(name, variables, clean_up(body, self.names)))

    def program(self, name: str, fields: list[Variable]) -> nodes.Program:
        read = nodes.variables_read([statement for f in self._functions for statement in f.body])
        constants = [constant for constant in self._constants if constant in read]
        return nodes.Program(name, fields, constants, self._functions, frozenset(self.names.taken))

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer, self._block = self._block, []
        yield self._block
        self._block = outer


def size_of(shape: Shape) -> int:
    return math.prod(map(nodes.extent, shape))


def section(vector: View, start: int, shape: Shape) -> Expr:
    """The array of that shape which is stored in a vector from `start` on."""
    if len(shape) < 2:
        return _part(vector, start, shape)
    width = size_of(shape[1:])
    return Stack(*(section(vector, start + row * width, shape[1:]) for row in range(nodes.extent(shape[0]))))


def _part(vector: View, start: int, shape: Shape) -> View:
    if not shape:
        return vector[start]
    return vector if shape == vector.shape else vector[Span(start, start + size_of(shape))]


def unpack(vector: View, shapes: Sequence[Shape]) -> list[Expr]:
    """The inverse of `Builder.pack`."""
    starts = np.cumsum([0, *map(size_of, shapes)]).tolist()
    return [section(vector, start, shape) for start, shape in zip(starts, shapes, strict=False)]


def _reads_other_elements(value: Expr, target: View) -> bool:
    if target.variable not in value.reads or value == target:
        return False
    return not isinstance(value, Apply) or any(_reads_other_elements(arg, target) for arg in value.args)
