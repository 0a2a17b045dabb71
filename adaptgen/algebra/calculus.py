"""Derivatives of real expressions, valid everywhere except on their switching surfaces."""

from collections.abc import Callable

import sympy as sp

from adaptgen.algebra.exact import exact, nodes

_STEP_FUNCTIONS = (sp.sign, sp.Heaviside, sp.floor, sp.ceiling)


def switches(*expressions: sp.Expr) -> list[sp.Expr]:
    """The parts that can jump, which no derivative here accounts for."""
    return [node for node in nodes(*expressions) if isinstance(node, (*_STEP_FUNCTIONS, sp.Piecewise))]


def total_derivative(expression: sp.Expr, rate_of: Callable[[sp.Symbol], sp.Expr]) -> sp.Expr:
    """The chain rule in one pass. sympy would take a pass per symbol, and give impulses at steps."""
    return differentiator(rate_of)(expression)


def differentiator(rate_of: Callable[[sp.Symbol], sp.Expr]) -> Callable[[sp.Expr], sp.Expr]:
    """The total derivative as a function that remembers, for many expressions with parts in common."""
    done: dict[sp.Expr, sp.Expr] = {}

    def rate(node: sp.Expr) -> sp.Expr:
        if node not in done:
            done[node] = compute(node)
        return done[node]

    def compute(node: sp.Expr) -> sp.Expr:
        if node.is_Symbol:
            return rate_of(node)
        if not node.args or isinstance(node, _STEP_FUNCTIONS):
            return sp.S.Zero
        if isinstance(node, sp.Piecewise):
            return sp.Piecewise(*((rate(value), condition) for value, condition in node.args))
        if isinstance(node, sp.log) and (soft := _soft_slope(node.args[0])):
            return soft[0] * rate(soft[1])
        if node.is_Pow and node.exp.is_number and node.base.is_Add:
            # In one product, because sympy would multiply the exponent into the sum.
            return sp.Mul(node.exp, rate(node.base), node.base ** (node.exp - 1))
        moving = [position for position, arg in enumerate(node.args) if rate(arg) != 0]
        return sp.Add(*(_partial(node, position) * rate(node.args[position]) for position in moving))

    return rate


def partial_derivative(expression: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    return total_derivative(expression, lambda other: sp.S.One if other == symbol else sp.S.Zero)


def _soft_slope(argument: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """For log(cosh a) and log(1 + exp a): the slope in a, in a form that cannot overflow, and a."""
    if isinstance(argument, sp.cosh):
        return sp.tanh(argument.args[0]), argument.args[0]
    constant, rest = argument.as_coeff_Add()
    factor, growth = rest.as_independent(*rest.free_symbols, as_Add=False)
    if isinstance(growth, sp.exp) and constant.is_positive and factor.is_positive:
        return (1 + sp.tanh((growth.args[0] + sp.log(factor / constant)) / 2)) / 2, growth.args[0]
    return None


def _partial(node: sp.Expr, position: int) -> sp.Expr:
    if node.is_Add:
        return sp.S.One
    if node.is_Mul:
        return sp.Mul(*node.args[:position], *node.args[position + 1 :])
    if node.is_Pow:
        return node * sp.log(node.base) if position else node.exp * node.base ** (node.exp - 1)
    if isinstance(node, sp.Abs):
        return sp.sign(node.args[0])
    return exact(node.fdiff(position + 1))
