"""What the two printers share: precedence, numbers, line wrapping and the templates."""

import re
import textwrap
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache
from itertools import accumulate
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from adaptgen.backends.loops import array_test
from adaptgen.errors import AdaptgenError
from adaptgen.program import nodes
from adaptgen.program.cleanup import for_precision
from adaptgen.program.nodes import Apply, Counter, Expr, Number, Scope, Variable, View
from adaptgen.program.operations import OPERATIONS, Operation, Precedence
from adaptgen.program.statements import (
    Comment,
    Function,
    If,
    Program,
    Return,
    Statement,
    unwrapped,
    values_of,
    variables_read,
    variables_written,
    walk,
)

WIDTH = 100
INDENT = "    "

MEMBERS = {
    Scope.ESTIMATE: "estimates",
    Scope.INTERNAL: "internals",
    Scope.LEARNING: "learning",
    Scope.TUNABLE: "tunables",
    Scope.OUTPUT: "held",
    Scope.TELEMETRY: "telemetry",
}
"""The parts of an instance."""

_WARNINGS = {
    nodes.Status.NOT_LEARNED: "the outputs are new, but a law kept its last feasible estimates",
    nodes.Status.FULL: "the outputs are new, but a kernel has no room to learn from the sample",
    nodes.Status.INFEASIBLE: "no control was safe, and the outputs are the least unsafe",
}

_REFUSALS = {
    nodes.Status.OUT_OF_BOUNDS: "a tunable or a snapshot was refused: a value is not allowed",
    nodes.Status.CORRUPT: "a snapshot was refused: it is damaged or cut short",
    nodes.Status.FOREIGN: "a snapshot was refused: it is of other estimates, or of a later format",
}

Printed = tuple[str, Precedence]


class Precision(StrEnum):
    FLOAT32 = "float32"
    FLOAT64 = "float64"


def decimals(values: ArrayLike, precision: Precision) -> list[str]:
    """The shortest text for each number that reads back exactly in that precision."""
    exact = np.ravel(np.asarray(values, dtype=float))
    with np.errstate(over="ignore"):
        rounded = exact.astype(precision.value)
    for lost in exact[~np.isfinite(rounded) | ((rounded == 0) & (exact != 0))]:
        raise AdaptgenError(
            f"the constant {lost:g} does not fit in {precision}",
            "rescale the model's units" + ", or use float64" * (precision is Precision.FLOAT32),
        )
    if precision is Precision.FLOAT32:
        exact = rounded.astype(str).astype(float)
    return list(map(repr, (exact + 0.0).tolist()))


def constant_value(variable: Variable, precision: Precision) -> NDArray[np.float64]:
    if variable.value is None:
        return np.zeros(tuple(map(nodes.extent, variable.shape)))
    value = np.asarray(variable.value * float(np.finfo(precision).eps) ** variable.epsilon_power)
    value = np.asarray(value * np.log(float(np.finfo(precision).eps))) if variable.logarithmic else value
    if not variable.rounding:
        return value
    with np.errstate(over="ignore"):
        nearest = value.astype(precision.value)
    next_one = np.nextafter(nearest, nearest.dtype.type(variable.rounding * np.inf))
    return np.where(variable.rounding * (nearest - value) < 0, next_one, nearest).astype(float)


def comment_text(text: str) -> str:
    """Users' text as ASCII that cannot end a comment, open one, splice a line or form a trigraph."""
    text = "".join(c if " " <= c <= "~" else f"<U+{ord(c):04X}>" for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text).rstrip("\\ ")


def fill(text: str, width: int) -> list[str]:
    """A comment's lines. An indented comment is an equation, and continues further in."""
    hanging = " " * 6 if text.startswith(" ") else ""
    lines = textwrap.wrap(text, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False)
    return [comment_text(line) for line in lines] or [""]


def bracket_depths(code: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(accumulate((character in "([") - (character in ")]") for character in code))


def wrap(code: str, width: int) -> list[str]:
    """Breaks code before a weak operator or after a comma, as far outside brackets as it can."""
    depths = bracket_depths(code)
    breaks = [found.start() for found in re.finditer(r" (?=(?:[-+?:]|&&|\|\||and|or|if|else) )|(?<=,) ", code)]
    lines, start = [], 0
    while len(code) - start > width and (first := bisect(breaks, start + width // 3)) < len(breaks):
        choices = breaks[first : max(bisect(breaks, start + width), first + 1)]
        stop = min(reversed(choices), key=depths.__getitem__)
        lines.append(code[start:stop])
        start = stop + 1
    return [*lines, code[start:]]


def operations_used(statements: list[Statement]) -> set[str]:
    values = (value for statement in walk(statements) for value in values_of(statement))
    found = (node for value in values for node in value.walk())
    tests = (array_test(node) or node if isinstance(node, nodes.Reduce) else node for node in found)
    return {
        "every" if isinstance(n, nodes.Reduce) and n.operation == "and" else getattr(n, "operation", "") for n in tests
    }


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("adaptgen_templates", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.jinja").render(values)


class Printer(ABC):
    """Prints functions in `precision`. A simulation also reaches into a controller of its own precision."""

    has_else = True

    def __init__(self, program: Program, precision: Precision, controller: Precision) -> None:
        self.program = for_precision(program, controller is Precision.FLOAT32)
        self.precision, self.controller = precision, controller
        self.in_action = False
        """There, to return is to give a status and nothing else."""

    def text(self, node: Expr, above: Precedence | None = None) -> str:
        """The expression, in parentheses unless it binds more tightly than `above`."""
        text, precedence = self.expression(node)
        return f"({text})" if above is not None and precedence <= above else text

    def expression(self, node: Expr) -> Printed:
        if isinstance(node, Number):
            return self.number(float(node.value)), Precedence.ATOM
        if isinstance(node, View):
            return self.read(node)
        assert isinstance(node, Apply)
        operation = OPERATIONS[node.operation]
        spelling, precedence = self.spelling(operation), operation.precedence
        if spelling.endswith(")"):
            return spelling.format(*map(self.text, node.args)), Precedence.ATOM
        if node.operation == "neg" and self.expression(node.args[0])[1] is Precedence.PRODUCT:
            return f"-{self.text(node.args[0])}", Precedence.PRODUCT
        if "{" in spelling:
            return spelling.format(*(self.text(arg, precedence) for arg in node.args)), precedence
        first, *others = node.args
        if isinstance(first, View) and first.variable.kind is not nodes.Kind.REAL and isinstance(others[0], Number):
            return f"{self.text(first)}{spelling}{self.whole(int(others[0].value), first.variable.kind)}", precedence
        leftmost = Precedence(precedence - 1) if precedence >= Precedence.SUM else precedence
        text = self.text(first, leftmost)
        for arg in others:
            subtracted = node.operation == "add" and nodes.is_operation(arg, "neg")
            text += f" - {self.text(arg.args[0], precedence)}" if subtracted else spelling + self.text(arg, precedence)
        return text, precedence

    def block(self, statements: Sequence[Statement], depth: int) -> list[str]:
        """The statements' lines, indented `depth` levels."""
        lines: list[str] = []
        comments: list[str] = []
        width = WIDTH - len(INDENT) * depth
        flat = unwrapped(statements)
        for earlier, statement in zip([None, *flat], flat, strict=False):
            if isinstance(statement, Comment):
                comments += fill(statement.text, width - 6)
                continue
            if comments:
                lines += [""] * bool(lines) + [INDENT * depth + line for line in self.comment(comments)]
                comments = []
            if self.has_else and isinstance(statement, If) and _is_other_branch(earlier, statement):
                self.add_else(lines, self.block(statement.body, depth + 1), depth)
            else:
                lines += self.statement(statement, depth)
        return lines

    def whole(self, value: int, kind: nodes.Kind) -> str:
        return str(value)

    def first_value(self, field: Variable) -> Variable:
        """Without one, if it is the resets that give it."""
        return field if field.life is nodes.Life.LASTING else replace(field, value=None)

    def inputs_of(self, action: Function) -> list[Variable]:
        """All of them, if it reads a sample."""
        return self.program.scope(Scope.INPUT) * any(v.scope is Scope.INPUT for v in variables_read(action.body))

    def value_of(self, variable: Variable) -> NDArray[np.float64]:
        return constant_value(variable, self.precision)

    def warnings(self) -> list[dict[str, object]]:
        """The statuses that this step can return for a sample that it accepts, apart from OK, and the refusals."""
        returned = {s.status for f in self.program.functions for s in walk(f.body) if isinstance(s, Return)}
        notes = {status: note for status, note in _WARNINGS.items() if status in returned} | _REFUSALS
        return [{"name": status.name, "value": status.value, "note": note} for status, note in notes.items()]

    def is_foreign(self, variable: Variable) -> bool:
        return self.precision is not self.controller and variable.scope in (Scope.INPUT, *MEMBERS)

    def counter(self, index: Counter) -> str:
        return f"{index.variable.name} + {index.offset}" if index.offset else index.variable.name

    @abstractmethod
    def number(self, value: float) -> str: ...

    @abstractmethod
    def read(self, view: View) -> Printed: ...

    @abstractmethod
    def spelling(self, operation: Operation) -> str: ...

    @abstractmethod
    def comment(self, lines: list[str]) -> list[str]: ...

    @abstractmethod
    def statement(self, statement: Statement, depth: int) -> Iterator[str]: ...

    @abstractmethod
    def add_else(self, lines: list[str], body: list[str], depth: int) -> None: ...


def _is_other_branch(first: Statement | None, second: If) -> bool:
    if not isinstance(first, If) or second.condition != ~first.condition:
        return False
    return first.condition.reads.isdisjoint(variables_written(first.body))
