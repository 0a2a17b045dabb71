"""Reading users' numbers and expressions as exact sympy, in a small set of functions."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen import limits
from adaptgen.errors import ModelError

Cells = NDArray[Any]
"""A scalar, vector or matrix of sympy expressions."""

_REWRITES: dict[type, Callable[..., sp.Basic]] = {
    sp.sec: lambda x: 1 / sp.cos(x),
    sp.csc: lambda x: 1 / sp.sin(x),
    sp.cot: lambda x: sp.cos(x) / sp.sin(x),
    sp.sech: lambda x: 1 / sp.cosh(x),
    sp.csch: lambda x: 1 / sp.sinh(x),
    sp.coth: lambda x: 1 / sp.tanh(x),
    sp.sinc: lambda x: sp.Piecewise((1, sp.Eq(x, 0)), (sp.sin(x) / x, True)),
    sp.frac: lambda x: x - sp.floor(x),
    sp.Mod: lambda x, period: x - period * sp.floor(x / period),
    # Every signal is real, but sympy cannot always tell, as in the norm of (1/x, y).
    sp.re: lambda x: x,
    sp.im: lambda x: sp.S.Zero,
    sp.conjugate: lambda x: x,
}


def rational(value: float) -> sp.Rational:
    """The number that a float most likely stands for: 0.1 * 3 is 3/10, and 1 / 7 is 1/7."""
    literal = Fraction(value)
    for simple in (Fraction(f"{value:.12g}"), literal.limit_denominator(100_000)):
        if abs(simple - literal) <= 4 * math.ulp(value):
            return sp.Rational(simple.numerator, simple.denominator)
    return sp.Rational(repr(value))


def exact(expression: sp.Basic) -> sp.Basic:
    """The expression with rationals for floats, and derived functions such as sec written out."""
    done: dict[sp.Basic, sp.Basic] = {}

    def visit(node: sp.Basic) -> sp.Basic:
        if node.is_Float and math.isfinite(node):
            return rational(float(node))
        if node.args and node not in done:
            args = [visit(arg) for arg in node.args]
            unchanged = all(new is old for new, old in zip(args, node.args, strict=True))
            build = _REWRITES.get(node.func, node.func)
            done[node] = node if unchanged and build is node.func else build(*args)
        return done.get(node, node)

    return visit(expression)


def substituted(expression: sp.Basic, values: Mapping[sp.Symbol, sp.Expr]) -> sp.Basic:
    """Like `xreplace`, which would visit a shared part each time that it is used."""

    @cache
    def visit(node: sp.Basic) -> sp.Basic:
        args = tuple(map(visit, node.args))
        return values.get(node, node) if all(map(operator.is_, args, node.args)) else node.func(*args)

    return visit(expression) if values else expression


def nodes(*expressions: sp.Basic) -> Iterator[sp.Basic]:
    """Each distinct subexpression once, outermost first."""
    seen: set[sp.Basic] = set()
    pending = list(reversed(expressions))
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            yield node
            pending.extend(reversed(node.args))


def symbols_in(*expressions: sp.Basic) -> list[sp.Symbol]:
    """The free symbols in a repeatable order, which sympy's sets do not have."""
    return [node for node in nodes(*expressions) if node.is_Symbol]


def cells_of(items: Any, shape: tuple[int, ...] | None = None) -> Cells:
    """Expressions that are already sympy, as an array."""
    cells = np.array(items, dtype=object)
    return cells if shape is None else cells.reshape(shape)


def map_cells(function: Callable[..., Any], *arrays: Cells) -> Cells:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def read_cells(value: Any, what: str, infinite: bool = False, shared: bool = False) -> Cells:
    """Reads a number, an expression, a sympy or numpy matrix, or nested lists. A column becomes a vector."""
    if isinstance(value, sp.MatrixExpr):
        value = value.as_explicit()
    try:
        cells = np.array(value, dtype=object)
    except ValueError:
        raise ModelError(f"{what} has rows of different lengths", "make it rectangular") from None
    while cells.ndim > 1 and cells.shape[-1] == 1:
        cells = cells[..., 0]
    if cells.ndim > 2 or cells.size == 0:
        raise ModelError(f"{what} has shape {cells.shape}", "give a scalar, a vector or a matrix")
    return map_cells(lambda cell: _read_cell(cell, what, infinite, shared), cells)


def read_number(value: Any, what: str, positive: bool = False) -> sp.Expr:
    cells = read_cells(value, what)
    number = cells.flat[0]
    if cells.size != 1 or not number.is_number or not number.is_real or (positive and not number > 0):
        kind = "a positive number" if positive else "a number"
        raise ModelError(f"{what} is {value}, which is not {kind}", f"give {kind}")
    return number


def read_count(value: Any, what: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer | sp.Integer) or value < least:
        raise ModelError(f"{what} is {value!r}", f"give a whole number, at least {least}")
    limits.require_at_most(int(value), most, what, "use a smaller number")
    return int(value)


def _read_cell(cell: Any, what: str, infinite: bool, shared: bool) -> sp.Expr:
    if isinstance(cell, sp.MatrixBase) and cell.shape == (1, 1):
        cell = cell[0]
    if isinstance(cell, list | tuple | np.ndarray | sp.MatrixBase):
        raise ModelError(f"{what} has rows of different lengths", "make it rectangular")
    try:
        # Strict, so that text is never evaluated as code.
        expression = sp.sympify(cell, strict=True)
    except sp.SympifyError:
        expression = None
    if not isinstance(expression, sp.Expr):
        remedy = "give numbers or sympy expressions in the model's symbols"
        if isinstance(expression, sp.logic.boolalg.Boolean):
            remedy = "make a condition into a number with sp.Piecewise((1, condition), (0, True))"
        raise ModelError(f"{what} holds {cell!r}, which is not a numeric expression", remedy)
    if infinite and expression in (sp.oo, -sp.oo):
        return expression
    _require_modest(expression, what, shared)
    expression = exact(expression)
    for node in nodes(expression):
        value = node.evalf() if node.is_number and not node.is_Rational else node
        if node.is_number and not (value.is_real and math.isfinite(value)):
            raise ModelError(
                f"{what} holds {sp.N(node, 6)}, which is not a finite real number",
                "look for a division by zero, an overflow or the root of a negative number",
            )
    return expression


def _require_modest(expression: sp.Basic, what: str, shared: bool) -> None:
    """Measured level by level: sympy's own traversals overflow the stack on what this refuses."""
    level, total = {id(expression): (expression, 1)}, 0
    for _ in range(depth := limits.EXPRESSION_DEPTH * (1 + shared)):
        below: dict[int, tuple[sp.Basic, int]] = {}
        for node, uses in level.values():
            total += 1 if shared else uses
            for arg in node.args:
                below[id(arg)] = (arg, uses + below.get(id(arg), (arg, 0))[1])
        limits.require_at_most(total, limits.EXPRESSION_NODES, f"the size of {what}", "simplify it")
        if not below:
            return
        level = below
    raise ModelError(f"{what} is nested more than {depth} deep", "simplify it")
