"""Checks on the arguments of a declaration that need nothing else from the model."""

import math
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import BooleanFunction

from adaptgen import limits
from adaptgen.algebra.exact import Cells, nodes, read_cells, read_count
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.operations import BY_SYMPY_CLASS

_FUNCTIONS = sorted(
    {"sqrt", "Mod", "Piecewise"}
    | {kind.__name__ for kind in BY_SYMPY_CLASS if issubclass(kind, sp.Expr) and kind not in (sp.Add, sp.Mul, sp.Pow)}
)
_TOTALS = {Role.STATE: limits.STATES, Role.CONTROL: limits.STATES, Role.ESTIMATE: limits.ESTIMATES}


class Matrix(sp.Matrix):
    """A sympy Matrix that can be a dictionary key, as in `values={x: [1, 0]}`."""

    def __hash__(self) -> int:
        return hash(tuple(self))


def public(cells: Cells) -> Any:
    return Matrix(cells.tolist()) if cells.ndim else cells.item()


def read_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        hint = r'write LaTeX as a raw string, such as r"\theta"' if isinstance(name, str) and name.strip() else ""
        raise ModelError(f"{name!r} cannot be a name", hint or 'give the name as text, such as "x"')
    return name


def read_shape(name: str, size: Any, *values: Cells | None) -> tuple[int, ...]:
    """The declared shape or, without one, the shape of the first value that has any."""
    if size is None:
        shape = next((value.shape for value in values if value is not None and value.ndim), ())
    else:
        sizes = size if isinstance(size, tuple | list) and len(size) in (1, 2) else [size]
        shape = tuple(read_count(each, f"the size of {name}", 1, limits.ELEMENTS) for each in sizes)
        shape = shape[:1] if shape[1:] == (1,) else shape
    limits.require_at_most(math.prod(shape), limits.ELEMENTS, f"the size of {name}", "use a smaller size")
    return shape


def count_in(totals: dict[Role, int], role: Role, name: str, shape: tuple[int, ...]) -> None:
    """Adds a declaration to the totals of a model."""
    total = totals.get(role, 0) + math.prod(shape)
    remedy = "learn a function with features=, whose weights do not count" if role is Role.ESTIMATE else "use fewer"
    limits.require_at_most(
        total, _TOTALS.get(role, limits.ELEMENTS), f"with {name}, the count of {role.value}s", remedy
    )
    totals[role] = total


def fitted(cells: Cells, shape: tuple[int, ...], what: str, fill: bool = True) -> Cells:
    """The cells in the given shape. With `fill`, one scalar serves for every element."""
    if fill and not cells.ndim:
        return np.full(shape, cells.item())
    if cells.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ModelError(
            f"shape mismatch: {what} is {_describe(cells.shape)}, but {_describe(shape)} is needed",
            "give one entry for each element",
        )
    return cells.reshape(shape)


def read_numbers(value: Any, what: str, infinite: bool = False) -> Cells | None:
    if value is None:
        return None
    cells = read_cells(value, what, infinite)
    for cell in cells.flat:
        if not cell.is_number:
            raise ModelError(f"{what} holds {text(cell)}, which is not a number", "give numbers")
    return cells


def read_ranges(
    bounds: Any, symbols: Cells, name: str, kind: str = "range"
) -> dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]:
    if bounds is None:
        return {}
    remedy = "give (lower, upper), each a number, a list with one for each element, or None"
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ModelError(f"the {kind} of {name} is not a pair", remedy)
    ends = []
    for end, unbounded in zip(bounds, (-sp.oo, sp.oo), strict=True):
        cells = read_numbers(_filled(end, unbounded), f"the {kind} of {name}", infinite=True)
        assert cells is not None
        ends.append(fitted(cells, symbols.shape, f"each end of the {kind} of {name}").flat)
    ranges = dict(zip(symbols.flat, zip(*ends, strict=True), strict=True))
    for symbol, (lower, upper) in ranges.items():
        if lower > upper or lower == sp.oo or upper == -sp.oo:
            raise ModelError(f"the {kind} of {symbol}, from {text(lower)} to {text(upper)}, is empty", remedy)
    return ranges


def require_within(each: Declaration, ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]], kind: str) -> None:
    for symbol, (lower, upper) in ranges.items():
        if not lower <= (value := each.values()[symbol]) <= upper:
            raise ModelError(f"{symbol} starts at {text(value)}, outside its {kind}", "correct one of the two")


def read_safe(value: Any, control: Declaration, tunables: dict[sp.Symbol, sp.Expr]) -> Cells:
    what = f"the safe value of {control.name}"
    cells = fitted(read_cells(value, what), control.shape, what)
    for cell, *ends in np.broadcast(cells, *(control.limits or (-sp.oo, sp.oo))):
        safe, lower, upper = (each.xreplace(tunables) for each in (cell, *ends))
        if not safe.is_number:
            raise ModelError(f"{what} is {text(cell)}", "use numbers and tunables: no signal can be trusted then")
        if (lower.is_number and safe < lower) or (upper.is_number and safe > upper):
            raise ModelError(f"{what}, {text(safe)}, is outside its limits", "correct one of the two")
    return cells


def read_limits(bounds: Any, shape: tuple[int, ...], name: str) -> tuple[Cells, Cells]:
    remedy = "give (lower, upper), each a value, a list with one for each element, or None"
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ModelError(f"the limits of {name} are not a pair", remedy)
    lower, upper = (
        fitted(
            read_cells(_filled(end, far), f"the limits of {name}", infinite=True),
            shape,
            f"each limit of {name}",
        )
        for end, far in zip(bounds, (-sp.oo, sp.oo), strict=True)
    )
    return lower, upper


def require_supported(cells: Cells, what: str) -> None:
    for node in nodes(*cells.flat):
        if isinstance(node, sp.Piecewise) and node.args[-1].cond != sp.true:
            raise ModelError(f"a Piecewise in {what} does not cover every case", "end it with (value, True)")
        if isinstance(node, ExprCondPair) and not isinstance(node.expr, sp.Expr):
            raise ModelError(
                f"a Piecewise in {what} has the condition {node.expr} as a value", "write (value, condition)"
            )
        tests = (
            node.args[1:] if isinstance(node, ExprCondPair) else node.args if isinstance(node, BooleanFunction) else ()
        )
        for test in filter(lambda test: isinstance(test, sp.Expr), tests):
            raise ModelError(f"{what} uses {test} as a condition", f"compare it with something, as in {test} > 0")
        known = node.func in BY_SYMPY_CLASS or isinstance(node, sp.Piecewise | ExprCondPair | sp.ITE)
        if node.args and not known and not node.is_number:
            if node.func.__name__ == "Entry":
                raise ModelError(
                    f"{what} uses the terms of a large mechanical plant at estimated parameters",
                    "they can enter only a feedback law",
                )
            if isinstance(node, sp.Derivative):
                remedy = "write a time derivative as m.d(expr)"
            elif isinstance(node, AppliedUndef):
                remedy = "declare unknown dynamics with m.unknown_function"
            else:
                remedy = f"write it in terms of {', '.join(_FUNCTIONS)}"
            raise ModelError(f"{what} uses the unsupported function {node.func.__name__}", remedy)


def _filled(end: Any, far: sp.Expr) -> Any:
    """With `far` for each None."""
    return [_filled(each, far) for each in end] if isinstance(end, list | tuple) else far if end is None else end


def _describe(shape: tuple[int, ...]) -> str:
    return ("a scalar", "a vector of {}", "a {} by {} matrix")[len(shape)].format(*shape)
