"""Exact Jacobians of sympy expressions, by CasADi's sparse automatic differentiation.

CasADi folds constants in floating point and has its own conventions at kinks, so it is shown only the
smooth skeleton of an expression. Numbers, parts that do not vary and all other functions are opaque
symbols to it.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import casadi
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import symbols_in
from adaptgen.scalar.interrupts import keeping_interrupts

_TO_CASADI: dict[type, Callable[..., Any]] = {
    sp.Add: lambda *terms: reduce(operator.add, terms),
    sp.Mul: lambda *factors: reduce(operator.mul, factors),
    sp.Pow: operator.pow,
    sp.sin: casadi.sin,
    sp.cos: casadi.cos,
    sp.exp: casadi.exp,
}
_FROM_CASADI: dict[int, Callable[..., sp.Expr]] = {
    casadi.OP_ASSIGN: lambda a: a,
    casadi.OP_ADD: operator.add,
    casadi.OP_SUB: operator.sub,
    casadi.OP_MUL: operator.mul,
    casadi.OP_DIV: operator.truediv,
    casadi.OP_NEG: operator.neg,
    casadi.OP_TWICE: lambda a: 2 * a,
    casadi.OP_SQ: lambda a: a**2,
    casadi.OP_INV: lambda a: 1 / a,
    casadi.OP_POW: operator.pow,
    casadi.OP_SIN: sp.sin,
    casadi.OP_COS: sp.cos,
    casadi.OP_EXP: sp.exp,
    casadi.OP_LOG: sp.log,
}


@keeping_interrupts()
def jacobian(expressions: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> list[dict[sp.Symbol, sp.Expr]]:
    """For each expression, its derivatives that are not zero."""
    wanted = set(symbols)
    varying: dict[sp.Expr, Any] = {}
    fixed: dict[sp.Expr, Any] = {}
    converted: dict[sp.Expr, Any] = {}
    known_to_vary: dict[sp.Basic, bool] = {}

    def varies(node: sp.Basic) -> bool:
        if node not in known_to_vary:
            known_to_vary[node] = node in wanted or any(map(varies, node.args))
        return known_to_vary[node]

    def convert(node: sp.Expr) -> Any:
        if node not in converted:
            if varies(node) and node.func in _TO_CASADI:
                converted[node] = _TO_CASADI[node.func](*map(convert, node.args))
            else:
                converted[node] = (varying if varies(node) else fixed)[node] = casadi.SX.sym("s")
        return converted[node]

    outputs = casadi.vertcat(*map(convert, expressions))
    rows: list[dict[sp.Symbol, sp.Expr]] = [{} for _ in expressions]
    if not varying:
        return rows
    matrix = casadi.jacobian(outputs, casadi.vertcat(*varying.values()))
    leaves = [*varying, *fixed]
    function = casadi.Function("jacobian", [casadi.vertcat(*varying.values(), *fixed.values())], [matrix])
    for row, column, value in zip(*matrix.sparsity().get_triplet(), _replay(function, leaves), strict=True):
        for symbol in filter(wanted.__contains__, symbols_in(leaves[column])):
            rows[row][symbol] = rows[row].get(symbol, 0) + value * partial_derivative(leaves[column], symbol)
    return [{symbol: value for symbol, value in row.items() if value != 0} for row in rows]


def _replay(function: Any, inputs: list[sp.Expr]) -> list[sp.Expr]:
    """Runs a function's instruction list on sympy values, and returns its output's nonzeros."""
    registers: dict[int, sp.Expr] = {}
    outputs = [sp.S.Zero] * function.nnz_out(0)
    for k in range(function.n_instructions()):
        code = function.instruction_id(k)
        sources, targets = function.instruction_input(k), function.instruction_output(k)
        if code == casadi.OP_OUTPUT:
            outputs[targets[1]] = registers[sources[0]]
        elif code == casadi.OP_INPUT:
            registers[targets[0]] = inputs[sources[1]]
        elif code == casadi.OP_CONST:
            registers[targets[0]] = sp.Rational(function.instruction_constant(k))
        else:
            registers[targets[0]] = _FROM_CASADI[code](*(registers[source] for source in sources))
    return outputs
