"""Writing a program statement by statement, with its shapes and aliases checked."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.program import nodes
from adaptgen.program.cleanup import clean_up
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import Apply, Counter, Expr, Kind, Scope, Shape, Span, Stack, Status, Variable, View
from adaptgen.program.statements import (
    Assign,
    Break,
    Call,
    Comment,
    Declare,
    For,
    Function,
    If,
    Program,
    Return,
    Solver,
    Statement,
    variables_read,
    walk,
)


class Builder:
    def __init__(self, names: Namespace) -> None:
        self.names = names
        self._constants: list[Variable] = []
        self._functions: list[Function] = []
        self._helpers: list[Function] = []
        self._methods: list[Function] = []
        self._actions: list[Function] = []
        self._called: dict[Hashable, Function] = {}
        self._block: list[Statement] = []
        # A helper's locals have a namespace of their own, and must not hide a constant or a function.
        self._file_names, self._helper_names = names, set[str]()

    def emit(self, statement: Statement) -> None:
        self._block.append(statement)

    def extend(self, statements: Sequence[Statement]) -> None:
        self._block += statements

    def declare(self, name: str, shape: Shape) -> View:
        """A new local array, to be filled later."""
        local = self.variable(name, shape)
        self.emit(Declare(local.variable))
        return local

    def comment(self, *lines: str) -> None:
        self._block += map(Comment, lines)

    def constant(self, name: str, exact: NDArray[Any], note: str = "") -> View:
        """Exact numbers. Without a note, they are nameless coefficients that printers may write in place."""
        return self.table(name, exact.astype(float), meaning=exact, note=note, literal=not note)

    def table(self, name: str, value: NDArray[np.float64], shape: Shape | None = None, **details: Any) -> View:
        variable = Variable(self._global(name), shape or value.shape, Scope.CONSTANT, value=value, **details)
        self._constants.append(variable)
        return variable.view

    @cached_property
    def epsilon(self) -> View:
        return self.table("epsilon", np.array(1.0), epsilon_power=1, note="the spacing of numbers near 1")

    @cached_property
    def tiny(self) -> View:
        return self.table("tiny", np.array(1.0), epsilon_power=3, note="in place of zero, where that would divide")

    def variable(self, name: str, shape: Shape, scope: Scope = Scope.LOCAL, kind: Kind = Kind.REAL) -> View:
        return Variable(self.names.fresh(name), shape, scope, kind).view

    def let(self, name: str, value: Expr, shape: Shape | None = None) -> View:
        """A new local that holds the value, broadcast to `shape`."""
        local = self.variable(name, value.shape if shape is None else shape)
        self.assign(local, value)
        return local

    def whole(self, name: str, value: Expr) -> View:
        """A new local for a flag or an index."""
        local = self.variable(name, (), kind=Kind.INDEX)
        self.assign(local, value)
        return local

    def like(self, name: str, model: View, value: Expr) -> View:
        """A new local of another's shape and kind."""
        local = replace(model.variable, name=self.names.fresh(name), scope=Scope.LOCAL, value=None).view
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
        vector = self.declare(name, (sum(size_of(part.shape) for part in parts),))
        self.pack(vector, parts)
        return vector

    @contextmanager
    def when(self, condition: Expr | None) -> Iterator[None]:
        """Statements for when every element of the condition is true. None is always."""
        with self.nested() as body:
            yield
        self.extend(body if condition is None else [If(nodes.every(condition), body)])

    def break_if(self, condition: Expr) -> None:
        with self.when(condition):
            self.emit(Break())

    @contextmanager
    def reaction(self) -> Iterator[None]:
        """Statements outside the law's smooth drift: a constraint's reaction, noise or a failure."""
        with self.nested() as body:
            yield
        self.extend([Solver(body)] if body else [])

    @contextmanager
    def solving(self, unknown: View, near: Expr, residual: Callable[[], Expr], opaque: bool = True) -> Iterator[None]:
        """Statements that leave `unknown` where the residual is zero. Unless `opaque`, proofs can follow them."""
        with self.nested() as body:
            yield
        if not opaque:
            self.extend(body)
            return
        with self.nested() as defining, self._local_names(Namespace(self.names.taken)):
            value = residual()
        self.emit(Solver(body, unknown, near, tuple(defining), value))

    @contextmanager
    def repeat(self, name: str, count: int | Expr, backwards: bool = False) -> Iterator[Counter]:
        counter = self.variable(name, (), kind=Kind.INDEX).variable
        with self.nested() as body:
            yield Counter(counter)
        self.emit(For(counter, count, body, backwards))

    def require(self, tests: Sequence[Expr], otherwise: Status) -> None:
        """Ends the step or the action with a status unless every element of every test is true."""
        if tests:
            with self.when(~nodes.all_of(*tests)):
                self.emit(Return(otherwise))

    @contextmanager
    def function(self, name: str, parameters: Sequence[View] = ()) -> Iterator[None]:
        with self.nested() as body:
            yield
        variables = [parameter.variable for parameter in parameters]
        self._functions.append(Function(name, variables, clean_up(body, self.names)))

    def call(
        self, name: str, note: str, write: Callable[..., View | None], arguments: dict[str, View], rare: bool = False
    ) -> View:
        """Calls a helper function whose body is `write(**arguments)`, and gives the flag that it returns.

        The body is written at the first call. It reads constants directly, so that compilers can fold them.
        """
        passed = {key: view for key, view in arguments.items() if view.variable.scope is not Scope.CONSTANT}
        key = (name, *((k, v.shape if k in passed else v) for k, v in arguments.items()))
        if key not in self._called:
            identifier = self._global(name)
            with self.nested() as body, self._own_names(identifier):
                own = {k: self.variable(k, v.shape, Scope.ARGUMENT, v.variable.kind) for k, v in passed.items()}
                flag = write(**arguments | own)
                result = flag.variable if flag else None
                cleaned = clean_up(body, self.names, result)
            self._called[key] = Function(
                identifier, [view.variable for view in own.values()], cleaned, note, result, rare
            )
            self._helpers.append(self._called[key])
        function = self._called[key]
        flag = self.variable(function.result.name if function.result else "unused", (), kind=Kind.INDEX)
        self.emit(Call(function, tuple(passed.values()), function.result and flag.variable))
        return flag

    def method(self, name: str, note: str, shapes: dict[str, Shape], write: Callable[..., Expr]) -> Function:
        """A public function of the instance that returns `write(*parameters)`."""
        with self.nested() as body, self._own_names():
            parameters = [self.variable(key, shape, Scope.ARGUMENT) for key, shape in shapes.items()]
            value = write(*parameters)
            result = self.variable("value", value.shape, Scope.RESULT)
            self.assign(result, value)
            cleaned = clean_up(body, self.names)
        self._methods.append(Function(name, [each.variable for each in parameters], cleaned, note, result.variable))
        return self._methods[-1]

    def action(self, name: str, note: str, parameters: Sequence[Variable], write: Callable[[], None]) -> Function:
        """A public function that may change the instance."""
        with self.nested() as body, self._own_names():
            self.names.taken |= {each.name for each in parameters}
            write()
            cleaned = clean_up(body, self.names)
        self._actions.append(Function(name, list(parameters), cleaned, note, is_action=True))
        return self._actions[-1]

    def ask(self, name: str, method: Function, *arguments: View) -> View:
        """Calls a method, and gives a new local that holds its value."""
        assert method.result
        value = self.variable(name, method.result.shape)
        self.emit(Call(method, arguments, value.variable))
        return value

    def program(self, name: str, fields: list[Variable]) -> Program:
        functions = (*self._functions, *self._helpers, *self._methods, *self._actions)
        statements = [statement for function in functions for statement in function.body]
        called = {statement.function for statement in walk(statements) if isinstance(statement, Call)}
        read = variables_read(statements)
        constants = [constant for constant in self._constants if constant in read]
        names = frozenset(self.names.taken | self._helper_names)
        helpers = [helper for helper in self._helpers if helper in called]
        return Program(name, fields, constants, self._functions, names, helpers, self._methods, self._actions)

    def _global(self, wanted: str) -> str:
        while (name := self._file_names.fresh(wanted)) in self._helper_names or (
            self.names is not self._file_names and name in self.names.taken
        ):
            pass
        self.names.taken.add(name)
        return name

    @contextmanager
    def _own_names(self, *taken: str) -> Iterator[None]:
        with self._local_names(
            Namespace([*taken, *(c.name for c in self._constants), *(f.name for f in self._helpers)])
        ):
            yield
            self._helper_names |= self.names.taken

    @contextmanager
    def _local_names(self, names: Namespace) -> Iterator[None]:
        outer, self.names = self.names, names
        yield
        outer.taken |= {each.name for each in self._constants} | {each.name for each in self._helpers}
        self.names = outer

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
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
