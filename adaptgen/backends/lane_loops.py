"""Scalar statements for the lane printer: short loops written out, and every local declared.

Each sum keeps the order that the plain C printer gives it, so that the two agree to the last bit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adaptgen.backends.loops import Loops, Position
from adaptgen.program import nodes
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import ONE, Apply, Counter, Expr, Number, Reduce, Scope, Shape, Variable, View
from adaptgen.program.statements import Assign, Break, Call, CallStep, Declare, For, If, Statement, walk, with_values

_MOST_ELEMENTS = 32  # of an array whose loop is written out, so that the compiler can keep it in registers
_MOST_PASSES, _MOST_STATEMENTS = 5, 200  # of a loop in the program that is written out


class LaneLoops(Loops):
    def scalars(self, body: list[Statement]) -> list[Statement]:
        return _declared(_unrolled(self.convert(body)), set())

    def each(self, shape: Shape, unrolled: bool, visit: Callable[[Position], None], outer: Position = ()) -> None:
        super().each(shape, unrolled or size_of(shape) <= _MOST_ELEMENTS, visit, outer)

    def element(self, node: Expr, at: Position) -> Expr:
        if not (isinstance(node, Reduce) and node.operation == "and"):
            return super().element(node, at)
        (tests,) = node.args
        return nodes.all_of(*(self.element(tests, each) for each in np.ndindex(*map(nodes.extent, tests.shape))))


def _unrolled(body: list[Statement]) -> list[Statement]:
    """Writes out short loops over a table, such as the stages of Runge-Kutta, most of whose entries are zero."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, If | For):
            statement = replace(statement, body=_unrolled(statement.body))
        if isinstance(statement, For) and isinstance(statement.count, int) and _is_worth_unrolling(statement):
            passes = range(statement.count)[:: -1 if statement.backwards else 1]
            result += [If(ONE, _at_pass(statement.body, statement.counter, each)) for each in passes]
        else:
            result.append(statement)
    return result


def _is_worth_unrolling(loop: For) -> bool:
    inner = list(walk(loop.body))
    if not isinstance(loop.count, int) or loop.count > _MOST_PASSES or loop.count * len(inner) > _MOST_STATEMENTS:
        return False
    values = [node for each in inner if isinstance(each, Assign) for node in (each.target, *each.value.walk())]
    views = [node for node in values if isinstance(node, View)]
    if any(isinstance(each, Break | Call) for each in inner) or any(v.variable is loop.counter for v in views):
        return False
    return any(view.variable.scope is Scope.CONSTANT and loop.counter in view.reads for view in views)


def _at_pass(body: list[Statement], counter: Variable, number: int) -> list[Statement]:
    def place(view: View) -> View:
        index = (number + i.offset if isinstance(i, Counter) and i.variable is counter else i for i in view.index)
        return View(view.variable, tuple(index))

    def is_zero(node: Expr) -> bool:
        if nodes.is_operation(node, "mul") or nodes.is_operation(node, "add"):
            return (any if nodes.is_operation(node, "mul") else all)(map(is_zero, node.args))
        if not (isinstance(node, View) and node.variable.scope is Scope.CONSTANT and counter in node.reads):
            return False
        table, index = node.variable.value, place(node).index
        return table is not None and all(isinstance(i, int) for i in index) and table[index] == 0  # type: ignore[index]

    def value(node: Expr) -> Expr:
        if counter not in node.reads:
            return node
        if isinstance(node, View):
            return Number(number) if node.variable is counter else place(node)
        if not nodes.is_operation(node, "add"):
            return node.with_args(tuple(map(value, node.args)))
        terms = [value(term) for term in node.args if not is_zero(term)] or [nodes.ZERO]
        return Apply("add", *terms) if len(terms) > 1 else terms[0]

    def statement(each: Statement) -> Statement:
        if isinstance(each, Assign):
            each = replace(each, target=place(each.target))
        elif isinstance(each, If | For):
            each = replace(each, body=list(map(statement, each.body)))
        return with_values(each, value)

    return list(map(statement, body))


def _declared(body: list[Statement], known: set[Variable]) -> list[Statement]:
    """With a Declare for each scalar local too, where C would declare it: at its first assignment."""
    result: list[Statement] = []
    for statement in body:
        match statement:
            case Assign(View(variable=new)) | Call(result=Variable() as new) | CallStep(new):
                if new.scope is Scope.LOCAL and not new.shape and new not in known:
                    known.add(new)
                    result.append(Declare(new))
            case Declare(new):
                known.add(new)
            case If(body=inner) | For(body=inner):
                statement = replace(statement, body=_declared(inner, set(known)))
        result.append(statement)
    return result
