"""Which variables differ between runs that share a vector, and which loops those runs may leave at different times.

A region is a function, or the body of a branch or loop that runs may take differently. Each has a mask of the runs
that are in it. A variable is the same for all runs if it is assigned only such values, and only in its own region.
"""

from collections.abc import Iterable

from adaptgen.program.nodes import Expr, Kind, Scope, Variable
from adaptgen.program.statements import (
    Assign,
    Break,
    Call,
    CallStep,
    Declare,
    For,
    Function,
    If,
    Statement,
    variables_written,
)


class Variation:
    def __init__(self, functions: Iterable[Function], shared: Iterable[Variable]) -> None:
        """Every local must have a Declare. Parameters differ between runs unless they are `shared`."""
        self._shared, self._varying = set(shared), set[Variable]()
        self._homes: dict[Variable, int] = {}
        functions, known = list(functions), -1
        while known < (known := len(self._varying)):
            for function in functions:
                self._varying.update([function.result] if function.result else [])
                self._visit(function.body, 0)

    def varies(self, node: Expr) -> bool:
        return any(map(self.is_varying, node.reads))

    def is_varying(self, variable: Variable) -> bool:
        if variable.scope is Scope.LOCAL:
            return variable in self._varying
        if variable.scope is Scope.INSTANCE and variable.kind is Kind.INDEX:
            return False  # no run is ever frozen
        return variable.scope is not Scope.CONSTANT and variable not in self._shared

    def is_region(self, statement: If | For) -> bool:
        if isinstance(statement, If):
            return self.varies(statement.condition)
        return (isinstance(statement.count, Expr) and self.varies(statement.count)) or self._some_leave(statement.body)

    def _some_leave(self, body: list[Statement]) -> bool:
        branches = (each for each in body if isinstance(each, If))
        return any(breaks(each.body) if self.is_region(each) else self._some_leave(each.body) for each in branches)

    def _visit(self, body: list[Statement], depth: int) -> None:
        for statement in body:
            match statement:
                case Declare(variable):
                    self._homes[variable] = depth
                case Assign(target, value):
                    if self.varies(value) or self.varies(target) or self._homes.get(target.variable) != depth:
                        self._varying.add(target.variable)
                case If(body=inner) | For(body=inner):
                    self._visit(inner, depth + self.is_region(statement))
                case Call(arguments=arguments):
                    self._varying.update(
                        variables_written([statement]), (each.variable for each in arguments if each.shape)
                    )
                case CallStep(status):
                    self._varying.add(status)


def breaks(body: list[Statement]) -> bool:
    """Can these statements leave the loop that they are in?"""
    return any(isinstance(each, Break) or (isinstance(each, If) and breaks(each.body)) for each in body)
