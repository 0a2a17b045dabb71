"""Derivatives of real expressions, valid everywhere except on their switching surfaces."""

from collections.abc import Callable, Collection, Iterable

import sympy as sp

from adaptgen.algebra.exact import exact, nodes, symbols_in

_STEP_FUNCTIONS = (sp.sign, sp.Heaviside, sp.floor, sp.ceiling)


def switches(*expressions: sp.Expr) -> list[sp.Expr]:
    """The parts that can jump, which no derivative here accounts for."""
    return [node for node in nodes(*expressions) if isinstance(node, (*_STEP_FUNCTIONS, sp.Piecewise))]


def jumps(expression: sp.Expr) -> list[sp.Expr]:
    """The signs and Heaviside steps that make the expression jump. That in |x|·sign(x) does not."""
    found = []
    for step in (node for node in nodes(expression) if isinstance(node, sp.sign | sp.Heaviside)):
        argument, mark = step.args[0], sp.Dummy(real=True)
        marked = expression.xreplace({step: mark})
        kinks = (node for node in nodes(marked) if isinstance(node, sp.Abs | sp.Max | sp.Min))
        vanishing = (n for n in kinks if {argument, -argument} & set(n.args) and (len(n.args) == 1 or 0 in n.args))
        if partial_derivative(marked, mark).xreplace(dict.fromkeys([argument, *vanishing], sp.S.Zero)) != 0:
            found.append(step)
    return found


def may_jump(expressions: Iterable[sp.Expr], symbols: Collection[sp.Symbol]) -> bool:
    """Might one of them jump as the symbols vary? A Piecewise might."""
    parts = list(expressions)
    others = (node for node in switches(*parts) if not isinstance(node, sp.sign | sp.Heaviside))
    tests = (part for n in others for part in ([p.cond for p in n.args] if isinstance(n, sp.Piecewise) else [n]))
    return not set(symbols).isdisjoint(symbols_in(*tests, *(step for part in parts for step in jumps(part))))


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
