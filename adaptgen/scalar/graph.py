"""Expressions too large to multiply out, as a graph of scalar operations: from sympy, through CasADi, to a program."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import casadi
import sympy as sp

from adaptgen.errors import ModelError
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Apply, Expr, Number, signed

_FUNCTIONS = ("sin", "cos", "tan", "exp", "log", "sqrt", "sinh", "cosh", "tanh", "atan", "asin", "acos")
_BY_CODE = {getattr(casadi, f"OP_{name.upper()}"): name for name in _FUNCTIONS}
_MOST_NESTED = 8  # operations in one statement

Node = tuple[Any, ...]
"""An operation's name and its operands, which are positions of earlier nodes."""
Value = tuple[float, int]
"""A power of two with a sign, times the node at a position. Keeping those apart shows more nodes to be the same."""


def to_casadi(expression: sp.Expr, symbols: Mapping[sp.Symbol, Any]) -> Any:
    @cache
    def convert(node: sp.Expr) -> Any:
        if node.is_Symbol or node.is_number:
            return symbols[node] if node.is_Symbol else casadi.SX(float(node))
        if node.is_Add or node.is_Mul or node.is_Pow:
            return reduce(
                {sp.Add: operator.add, sp.Mul: operator.mul}.get(node.func, operator.pow), map(convert, node.args)
            )
        if node.func.__name__ not in _FUNCTIONS:
            raise ModelError(f"a large Lagrangian cannot hold {node.func.__name__}", f"use {', '.join(_FUNCTIONS)}")
        return getattr(casadi, node.func.__name__)(convert(node.args[0]))

    return convert(expression)


class Graph:
    """`outputs[i]` holds the elements of output i, row by row. The node ("input", i, j) is element j of input i."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.nodes: list[Node] = []
        self._positions: dict[Node, int] = {}
        function = casadi.Function("graph", list(inputs), [casadi.densify(casadi.vec(each.T)) for each in outputs])
        self.outputs: list[list[Value]] = [[(0, 0)] * function.nnz_out(i) for i in range(len(outputs))]
        registers: dict[int, Value] = {}
        for k in range(function.n_instructions()):
            code, sources, targets = (
                function.instruction_id(k),
                function.instruction_input(k),
                function.instruction_output(k),
            )
            if code == casadi.OP_OUTPUT:
                self.outputs[targets[0]][targets[1]] = registers[sources[0]]
            elif code == casadi.OP_INPUT:
                registers[targets[0]] = (1, self.find("input", *sources))
            elif code == casadi.OP_CONST:
                registers[targets[0]] = self._constant(function.instruction_constant(k))
            else:
                registers[targets[0]] = self._apply(code, *(registers[source] for source in sources))

    def find(self, *node: Any) -> int:
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def operands(self, position: int) -> Sequence[int]:
        kind, *rest = self.nodes[position]
        return () if kind in ("input", "number") else rest[:2]

    def needed(self, values: Iterable[Value], given: Iterable[int] = ()) -> list[int]:
        """The nodes that must be computed for these values, in order."""
        found, known = {position for _, position in values}, set(given)
        for position in reversed(range(len(self.nodes))):
            if position in found and position not in known:
                found.update(self.operands(position))
        return sorted(found - known)

    def write(self, builder: Builder, values: Sequence[Value], given: Callable[[int], Expr | None]) -> list[Expr]:
        """Names each node that is used twice or deeply nested, and gives the values. `given` must know the inputs."""
        done = {position: value for position in range(len(self.nodes)) if (value := given(position))}
        order, sizes = self.needed(values, done), Counter[int]()
        uses = Counter(
            [*(operand for position in order for operand in self.operands(position)), *(p for _, p in values)]
        )
        for position in order:
            operands = self.operands(position)
            done[position] = _expression(self.nodes[position], [done[each] for each in operands])
            sizes[position] = bool(operands) + sum(sizes[each] for each in operands)
            if operands and (uses[position] > 1 or sizes[position] >= _MOST_NESTED):
                done[position], sizes[position] = builder.let("term", done[position]), 0
        return [signed(sp.Rational(scale)) * done[position] for scale, position in values]

    def _constant(self, number: float) -> Value:
        if number and abs(math.frexp(number)[0]) == 0.5:
            return number, self.find("number", 1.0)
        return math.copysign(1, number), self.find("number", abs(number))

    def _plain(self, value: Value) -> int:
        return value[1] if value[0] == 1 else self.find("scale", value[1], value[1], value[0])

    def _apply(self, code: int, a: Value, b: Value | None = None) -> Value:
        one = self.find("number", 1.0)
        if code in (casadi.OP_ASSIGN, casadi.OP_NEG, casadi.OP_TWICE):
            return a[0] * {casadi.OP_NEG: -1, casadi.OP_TWICE: 2}.get(code, 1), a[1]
        if code in _BY_CODE:
            return 1, self.find(_BY_CODE[code], self._plain(a))
        if code == casadi.OP_INV:
            return 1 / a[0], self.find("div", one, a[1])
        b = b or a
        if code in (casadi.OP_MUL, casadi.OP_SQ):
            first, second = sorted((a[1], b[1]))
            return a[0] * b[0], second if first == one else first if second == one else self.find("mul", first, second)
        if code == casadi.OP_DIV:
            return a[0] / b[0], self.find("div", a[1], b[1])
        if code not in (casadi.OP_ADD, casadi.OP_SUB):
            return 1, self.find("pow", self._plain(a), self._plain(b))
        left, right = sorted((a, (b[0] if code == casadi.OP_ADD else -b[0], b[1])), key=lambda value: value[1])
        if left[1] == right[1] and abs(math.frexp(left[0] + right[0])[0]) == 0.5:
            return left[0] + right[0], left[1]
        return left[0], self.find("add", left[1], right[1], right[0] / left[0])


def _expression(node: Node, operands: list[Expr]) -> Expr:
    kind = node[0]
    if kind == "number":
        return Number(node[1])
    if kind in ("add", "scale"):
        scaled = _times(node[3], operands[1])
        return scaled if kind == "scale" else Apply("add", operands[0], scaled)
    return Apply(kind, *operands)


def _times(scale: float, value: Expr) -> Expr:
    size = value if abs(scale) == 1 else Apply("mul", Number(abs(scale)), value)
    return -size if scale < 0 else size
