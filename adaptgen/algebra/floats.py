"""Expressions evaluated in floating point, at many points at once."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

Array = NDArray[np.float64]


def evaluate(expression: sp.Expr, columns: Mapping[sp.Symbol, Array]) -> Array:
    """Node by node, because lambdify takes seconds over an expression of thousands of terms."""

    @cache
    def value(node: sp.Basic) -> Any:
        if node.is_Symbol or node.is_number or not node.args:
            return columns[node] if node.is_Symbol else np.float64(node) if node.is_number else bool(node)
        if isinstance(node, sp.Piecewise):
            return np.select(
                [np.broadcast_to(value(p.cond), size) for p in node.args], [value(p.expr) for p in node.args]
            )
        if isinstance(node, sp.ITE):
            return np.where(*map(value, node.args))
        if node.is_Add:
            return sum(map(value.__wrapped__, node.args))  # terms are too many to keep
        return _numpy_function(node.func, len(node.args))(*np.broadcast_arrays(*map(value, node.args)))

    size = len(next(iter(columns.values()), [0]))
    with np.errstate(all="ignore"):
        return np.asarray(value(expression), dtype=float)


@cache
def _numpy_function(function: type, arity: int) -> Callable[..., Any]:
    arguments = sp.symbols(f"a:{arity}", real=True)
    return sp.lambdify(arguments, function(*arguments), ["scipy", "numpy"])
