"""Merges neighbouring loops over the same elements, as a person would have written them."""

from collections import Counter as Tally
from collections.abc import Iterator
from dataclasses import replace

from adaptgen.program.nodes import Counter, Expr, Kind, Scope, Variable, View
from adaptgen.program.statements import Assign, Declare, For, If, Statement, values_of, walk, with_values

# A caller may give one array as both an argument and a result.
_MAY_OVERLAP = (Scope.ARGUMENT, Scope.RESULT)


def merge_loops(body: list[Statement]) -> list[Statement]:
    """Takes scalar statements. An array that then never leaves its loop becomes a scalar."""
    merged = _merged(body)
    return _without_arrays(merged, Tally(view.variable for view in _views(merged)))


def _merged(block: list[Statement]) -> list[Statement]:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If | For):
            statement = replace(statement, body=_merged(statement.body))
        places = (i for i in reversed(range(len(result))) if not isinstance(result[i], Declare))
        earlier = result[at] if (at := next(places, -1)) >= 0 else None
        if isinstance(earlier, For) and isinstance(statement, For) and _can_merge(earlier, statement):
            del result[at]
            statement = replace(earlier, body=[*earlier.body, *statement.body])
        result.append(statement)
    return result


def _can_merge(first: For, second: For) -> bool:
    """If each round touches only its own element of every array that is written."""
    body = [*first.body, *second.body]
    if replace(first, body=[]) != replace(second, body=[]) or not isinstance(first.count, int):
        return False
    targets = {each.target.variable: each.target for each in body if isinstance(each, Assign)}
    return (
        all(isinstance(each, Assign) for each in body)
        and all(v.kind is Kind.REAL and v.scope not in _MAY_OVERLAP for v in targets)
        and all(Counter(first.counter) in target.index for target in targets.values())
        and all(view == targets.get(view.variable, view) for view in _views(body))
    )


def _without_arrays(block: list[Statement], uses: Tally[Variable]) -> list[Statement]:
    declared = {each.variable for each in block if isinstance(each, Declare) and not each.zeroed}
    scalars: dict[Expr, View] = {}
    for loop in (each for each in block if isinstance(each, For) and all(isinstance(s, Assign) for s in each.body)):
        own, seen = Tally(_views(loop.body)), set[Variable]()
        for statement in (each for each in loop.body if isinstance(each, Assign)):
            target, variable = statement.target, statement.target.variable
            seen |= statement.value.reads
            is_fresh = variable in declared and variable not in seen and not statement.accumulate
            if is_fresh and target.index == (Counter(loop.counter),) and own[target] == uses[variable]:
                scalars[target] = replace(variable, shape=()).view
            seen.add(variable)
    gone = {view.variable for view in scalars if isinstance(view, View)}

    def value(node: Expr) -> Expr:
        if node.reads.isdisjoint(gone):
            return node
        return scalars.get(node) or node.with_args(tuple(map(value, node.args)))

    def assignment(each: Statement) -> Statement:
        if not isinstance(each, Assign):
            return each
        return with_values(replace(each, target=scalars.get(each.target, each.target)), value)

    return [
        replace(each, body=_without_arrays(list(map(assignment, each.body)), uses))
        if isinstance(each, If | For)
        else each
        for each in block
        if not (isinstance(each, Declare) and each.variable in gone)
    ]


def _views(statements: list[Statement]) -> Iterator[View]:
    for statement in walk(statements):
        for root in (*values_of(statement), *([statement.target] if isinstance(statement, Assign) else [])):
            yield from (node for node in root.walk() if isinstance(node, View))
