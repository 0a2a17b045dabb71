"""A large mechanical plant's regressor in floats, at many points at once, from the step's own helpers."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.algebra.mechanics import Mechanism
from adaptgen.claims import Subject
from adaptgen.program import nodes
from adaptgen.program.nodes import Expr, Variable, View
from adaptgen.program.operations import OPERATIONS
from adaptgen.program.statements import Assign, Call, Comment, Declare, Function, walk

_AT_ONCE = 2048  # columns: a helper keeps thousands of locals


def signals_of(subject: Subject, mechanism: Mechanism) -> list[sp.Symbol]:
    own = {*mechanism.q, *mechanism.v, *subject.unknowns}
    return [symbol for symbol in symbols_in(mechanism.lagrangian) if symbol not in own]


def run_helpers(subject: Subject, arguments: Mapping[str, Array]) -> dict[str, Array]:
    """The result of each, by its kind. Every array has a column for each point."""
    calls = (each.function for each in walk(subject.step.functions[0].body) if isinstance(each, Call))
    helpers = {f: f.name.rstrip("_0123456789") for f in calls if f.parameters and f.parameters[-1].name == "result"}
    found: dict[str, Array] = {}
    for function, kind in helpers.items():
        found["terms" if kind == "mechanics_terms" else kind] = _run(function, {**arguments, **found})
    return found


def regressor_at(subject: Subject, mechanism: Mechanism, operands: Array) -> Array:
    """The matrix's entries and then the known forces. The rows of `operands` are q, v, a, w and the signals."""
    size, count = len(mechanism.q), mechanism.parameters.size
    if operands.shape[1] > (most := max(1, _AT_ONCE // size)):
        parts = np.split(operands, range(most, operands.shape[1], most), axis=1)
        return np.hstack([regressor_at(subject, mechanism, part) for part in parts])
    rows = np.split(np.tile(operands, size), size * np.arange(1, 5))
    given = dict(zip(("q", "v", "acceleration", "velocity", "signals"), rows, strict=True))
    points = operands.shape[1]
    given |= {"signal": np.repeat(np.eye(size), points, axis=1), "parameters": np.zeros((count, size * points))}
    found = run_helpers(subject, given)
    if "form_regressor" in found:
        matrix = found["form_regressor"][..., :points]
    elif "times_regressor" in found:
        matrix = found["times_regressor"].reshape(count, size, points).swapaxes(0, 1)
    else:
        matrix = np.full((size, count, points), np.nan)
    return np.vstack([matrix.reshape(-1, points), found.get("known_forces", 0 * given["q"])[:, :points]])


def _run(function: Function, arguments: Mapping[str, Array]) -> Array:
    """A helper has no loop or branch, and fills its last parameter."""
    check_time()
    (*given, result), points = function.parameters, arguments["q"].shape[1]
    values: dict[Variable, Array] = {each: arguments[each.name] for each in given}

    def place(view: View) -> tuple[Array, tuple[Any, ...]]:
        if view.variable not in values:
            values[view.variable] = np.zeros((*(nodes.extent(size) for size in view.variable.shape), points))
        index = (slice(entry.start, entry.stop) if isinstance(entry, nodes.Span) else entry for entry in view.index)
        return values[view.variable], (*index, ...)

    def value(node: Expr) -> Any:
        if isinstance(node, nodes.Number):
            return float(node.value)
        if isinstance(node, View):
            array, index = place(node)
            return array[index]
        if isinstance(node, nodes.Stack):
            return np.stack([value(arg) + np.zeros(points) for arg in node.args])
        assert isinstance(node, nodes.Apply)
        return _operation(node.operation, len(node.args))(*map(value, node.args))

    for statement in function.body:
        if isinstance(statement, Assign):
            array, index = place(statement.target)
            array[index] = value(statement.value) + (array[index] if statement.accumulate else 0)
        elif not isinstance(statement, Comment | Declare):
            raise nodes.ProgramError(f"the verifier cannot read {type(statement).__name__} in a helper")
    return place(result.view)[0]


@cache
def _operation(name: str, arity: int) -> Callable[..., Any]:
    arguments = sp.symbols(f"a:{arity}", real=True)
    return sp.lambdify(arguments, OPERATIONS[name].meaning(*arguments), ["scipy", "numpy"])
