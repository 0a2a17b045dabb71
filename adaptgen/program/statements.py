"""The statements of an array program. There is no allocation, recursion or loop without a bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from adaptgen.program.nodes import ZERO, Axis, Dimension, Expr, Scope, Status, Variable, View


@dataclass(frozen=True)
class Comment:
    text: str


@dataclass(frozen=True)
class Declare:
    """A local array that is then filled in parts."""

    variable: Variable
    zeroed: bool = False
    ahead: bool = False
    """It is given its value in one of the branches that follow, and may be a scalar."""


@dataclass(frozen=True)
class Assign:
    target: View
    value: Expr
    accumulate: bool = False


@dataclass(frozen=True)
class Support:
    """Within a bank's pass: the rest adds nothing for features that fail this test, so a printer may skip them."""

    condition: Expr


@dataclass(frozen=True)
class If:
    condition: Expr
    body: list[Statement]
    gate: bool = False
    """Proofs are about the samples at which a gate's condition holds."""


@dataclass(frozen=True)
class For:
    counter: Variable
    count: Dimension | Expr
    body: list[Statement]
    backwards: bool = False


@dataclass(frozen=True)
class Break:
    pass


@dataclass(frozen=True)
class Return:
    """Ends an action or the step, which hands the caller the instance's outputs as they then stand.

    A step that rejects its sample first runs the program's `rejection`.
    """

    status: Status


@dataclass(frozen=True)
class CallStep:
    """Runs the controller's step on the INPUT variables, from a simulation."""

    status: Variable


@dataclass(frozen=True, eq=False)
class Function:
    """Arrays are passed by reference. A helper has a note, and may return a flag.

    A method is public. It reads the instance, changes nothing, and returns a value of any shape. An action is
    public too. It may change the instance and read a sample, and returns a status or nothing.
    """

    name: str
    parameters: list[Variable]
    body: list[Statement]
    note: str = ""
    result: Variable | None = None
    rare: bool = False
    """Most steps do not call it."""
    is_action: bool = False

    @property
    def is_method(self) -> bool:
        return self.result is not None and self.result.scope is Scope.RESULT


@dataclass(frozen=True)
class Call:
    function: Function
    arguments: tuple[View, ...]
    result: Variable | None = None


@dataclass(frozen=True)
class Solver:
    """A numerical method with its contract. Printers print `body`, and proofs rely on the contract.

    The contract is that `unknown` ends within O(dt) of `near`, at a value for which `defining` computes a
    `residual` of zero, apart from the reaction of a constraint. A body with no unknown adds nothing to the
    smooth drift: it is such a reaction, or noise.
    """

    body: list[Statement]
    unknown: View | None = None
    near: Expr = ZERO
    defining: tuple[Statement, ...] = ()
    residual: Expr = ZERO


Statement = Comment | Declare | Assign | Support | If | For | Break | Return | Call | CallStep | Solver
Block = If | For | Solver


def values_of(statement: Statement) -> tuple[Expr, ...]:
    """The expressions that a statement evaluates, leaving out those in its body."""
    match statement:
        case Assign(value=value) | Support(value) | If(condition=value) | For(count=Expr() as value):
            return (value,)
        case Call(arguments=arguments):
            return arguments
    return ()


def with_values(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    match statement:
        case Assign(value=value):
            return replace(statement, value=change(value))
        case If(condition=value):
            return replace(statement, condition=change(value))
        case For(count=Expr() as value):
            return replace(statement, count=change(value))
    return statement


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Block):
            yield from walk(statement.body)


def unwrapped(statements: Sequence[Statement]) -> list[Statement]:
    """With each solver's body in its place."""
    return [part for s in statements for part in (unwrapped(s.body) if isinstance(s, Solver) else [s])]


def variables_read(statements: list[Statement]) -> set[Variable]:
    everything = list(walk(statements))
    indices = {v for s in everything if isinstance(s, Assign) for v in s.target.reads - {s.target.variable}}
    return indices | {variable for s in everything for value in values_of(s) for variable in value.reads}


def variables_written(statements: list[Statement]) -> list[Variable]:
    written = []
    for statement in walk(statements):
        match statement:
            case Assign(target=target):
                written.append(target.variable)
            case Call(function, arguments, result):
                changed = variables_written(function.body)
                written += [a.variable for a, p in zip(arguments, function.parameters, strict=True) if p in changed]
                written += [result] if result else []
    return written


def bank_of(statement: Statement) -> Axis | None:
    """The bank axis along which a statement works, if there is one."""
    if isinstance(statement, Support):
        return statement.condition.bank
    if not isinstance(statement, Assign) or not any(v.bank for v in statement.target.reads | statement.value.reads):
        return None
    return next((node.bank for node in (statement.target, *statement.value.walk()) if node.bank), None)


@dataclass(frozen=True)
class Saved:
    """An array in a snapshot, and the bounds within which it may be restored."""

    field: Variable
    lower: float = -math.inf
    upper: float = math.inf


@dataclass(frozen=True)
class Section:
    """Arrays that are restored together or not at all. The identity is a hash of what their numbers mean."""

    identity: int
    parts: list[Saved]


@dataclass(frozen=True)
class Snapshot:
    estimates: Section
    laws: Section
    check: Function | None
    """The action that tests the first numbers of `estimates`."""


@dataclass(frozen=True)
class Program:
    """A controller with the functions `step` and `rejection`, or a simulation that calls it."""

    name: str
    fields: list[Variable]
    """The controller's inputs and the members of its instance."""
    constants: list[Variable]
    functions: list[Function]
    names: frozenset[str] = field(default_factory=frozenset)
    """Identifiers in use, for printers that need more."""
    helpers: list[Function] = field(default_factory=list)
    """Functions that the others call, each after those that it needs."""
    methods: list[Function] = field(default_factory=list)
    actions: list[Function] = field(default_factory=list)
    snapshot: Snapshot | None = None

    @property
    def everything(self) -> list[Function]:
        return [*self.helpers, *self.methods, *self.actions, *self.functions]

    def scope(self, scope: Scope) -> list[Variable]:
        return [variable for variable in self.fields if variable.scope is scope]
