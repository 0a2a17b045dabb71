"""Proofs that an expression is convex, by rules of composition or by its Hessian. Failing proves nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import sympy as sp

from adaptgen.algebra.budget import TooLargeError
from adaptgen.algebra.calculus import may_jump, partial_derivative
from adaptgen.algebra.exact import Cells, cells_of, nodes, symbols_in
from adaptgen.algebra.matrices import as_square, connected
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import Positivity, Ranges, positivity
from adaptgen.algebra.symbols import Auxiliary, symbol_array

_ROUNDING = sp.Rational(1, 10**12)
_AFFINE = frozenset({1, -1})
_UNKNOWN: frozenset[int] = frozenset()


def gradient_of(expression: sp.Expr, symbols: Sequence[sp.Symbol]) -> Cells:
    slopes = _slopes(expression, frozenset(symbols))
    return cells_of([slopes.get(symbol, sp.S.Zero) for symbol in symbols])


def _slopes(expression: sp.Expr, symbols: frozenset[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
    """Term by term, so that a sum over many symbols takes time in proportion to its length."""
    parts: dict[sp.Symbol, list[sp.Expr]] = defaultdict(list)
    for term in sp.Add.make_args(expression):
        factor, (base, power) = (split := term.as_coeff_Mul())[0], split[1].as_base_exp()
        if base.is_Add and power == 2:
            # A squared residual is a long sum too, and so may a factor be.
            for symbol, slope in _slopes(base, symbols).items():
                parts[symbol].append(sp.Mul(2 * factor * slope, base))
        elif term.is_Mul and any(each.is_Add for each in term.args):
            for i, each in enumerate(term.args):
                others = sp.Mul(*term.args[:i], *term.args[i + 1 :])
                for symbol, slope in _slopes(each, symbols).items():
                    parts[symbol].append(others * slope)
        else:
            for symbol in filter(symbols.__contains__, symbols_in(term)):
                parts[symbol].append(partial_derivative(term, symbol))
    return {symbol: sp.Add(*terms) for symbol, terms in parts.items()}


def jacobian_of(expressions: Cells, symbols: Sequence[sp.Symbol]) -> Cells:
    return np.array([gradient_of(expression, symbols) for expression in expressions], dtype=object)


def is_affine(expression: sp.Expr, symbols: Collection[sp.Symbol]) -> bool:
    return _bend(expression, set(symbols)) == _AFFINE


def is_convex(expression: sp.Expr, symbols: Sequence[sp.Symbol], ranges: Ranges) -> bool:
    if 1 in _bend(expression, set(symbols)):
        return True
    # A Hessian says nothing about kinks.
    gradient = gradient_of(expression, symbols)
    if may_jump([expression, *gradient], symbols):
        return False
    return definiteness(jacobian_of(gradient, symbols), ranges, [expression]) >= Positivity.SEMIDEFINITE


def definiteness(matrix: Cells, ranges: Ranges, defined: Sequence[sp.Expr] = ()) -> Positivity:
    """Of a symmetric matrix or a diagonal, in the ranges and wherever the `defined` expressions are real."""
    inside = (-row for row in domain_rows(defined, symbols_in(*defined)))
    positive = {s: Auxiliary(s.name, positive=True) for s in inside if s.is_Symbol}
    ranges = {positive.get(symbol, symbol): ends for symbol, ends in ranges.items()}
    blocks = [[i] for i in range(len(matrix))] if matrix.ndim == 1 else connected(np.asarray(matrix != 0))
    forms = {}
    for block in blocks:
        direction = symbol_array("direction", (len(block),))
        entries = np.diag(matrix[block]) if matrix.ndim == 1 else matrix[np.ix_(block, block)]
        forms[sp.Add(*(entries * np.outer(direction, direction)).flat).xreplace(positive)] = list(direction)
    try:
        return min(min(positivity(form, errors, ranges), Positivity.DEFINITE) for form, errors in forms.items())
    except (TooLargeError, ZeroDivisionError):
        return Positivity.UNPROVED


def bounds_of(rows: Sequence[sp.Expr]) -> dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]:
    """The range that the rows in a single symbol give it."""
    ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]] = {}
    for row in filter(lambda row: len(symbols_in(row)) == 1, rows):
        (symbol,) = symbols_in(row)
        if (slope := partial_derivative(row, symbol)).is_number:
            end, (lower, upper) = -row.xreplace({symbol: sp.S.Zero}) / slope, ranges.get(symbol, (-sp.oo, sp.oo))
            ranges[symbol] = (lower, min(upper, end)) if slope > 0 else (max(lower, end), upper)
    return ranges


def is_bounded(rows: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> bool:
    """Do the rows visibly bound the symbols: as a box, an ellipsoid, or a positive sum of symbols bounded below?"""
    ranges = bounds_of(rows)
    lower, upper = (all(ranges.get(s, (sp.oo, sp.oo))[side].is_finite for s in symbols) for side in (0, 1))
    for gradient in (gradient_of(row, symbols) for row in rows if len(symbols_in(row)) == len(symbols)):
        if lower and all(slope.is_number and slope > 0 for slope in gradient):
            return True
        hessian = jacobian_of(gradient, symbols)
        if not symbols_in(*hessian.flat) and definiteness(hessian, {}) is Positivity.DEFINITE:
            return True
    return lower and upper


def partial_functions(expressions: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """The parts that are not real for some values of the symbols, although their derivatives may be."""
    kinds = (sp.log, sp.asin, sp.acos, sp.acosh, sp.atanh)
    guarded = set(nodes(*(node for node in nodes(*expressions) if isinstance(node, sp.Piecewise))))
    found = (n for n in nodes(*expressions) if isinstance(n, kinds) or (n.is_Pow and not n.exp.is_Integer))
    return [node for node in found if node not in guarded and node.has(*symbols) and not node.is_real]


def domain_rows(expressions: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """Rows g ≤ 0 that hold wherever the expressions are real."""
    rows = []
    for node in partial_functions(expressions, symbols):
        inner = node.args[0]
        bounded = isinstance(node, sp.asin | sp.acos | sp.atanh)
        rows += [inner - 1, -inner - 1] if bounded else [1 - inner if isinstance(node, sp.acosh) else -inner]
    return [row for row in dict.fromkeys(rows) if not row.is_nonpositive]


def excess(row: sp.Expr, point: Mapping[sp.Symbol, sp.Expr]) -> int | None:
    """1 if g ≤ 0 fails at the point, 0 if g is zero to rounding, -1 if it is less, and None if that is not known."""
    terms = [term.xreplace(point) for term in sp.Add.make_args(row)]
    if not all(term.is_number for term in terms):
        return None
    if not all(term.is_real for term in terms):
        return 1
    value = sp.Add(*terms)
    return 0 if abs(value) <= _ROUNDING * sp.Add(*map(abs, terms)) else int(sp.sign(value))


def why_not_a_hessian(metric: Cells, symbols: Sequence[sp.Symbol], constants: Collection[sp.Symbol]) -> str:
    """Empty if the matrix, or diagonal, is the Hessian of some function of the symbols."""
    for symbol in symbols_in(*metric.flat):
        if symbol not in symbols and symbol not in constants:
            return f"changes with {symbol}"
    for i, row in enumerate(as_square(metric)):
        if may_jump(row, [s for j, s in enumerate(symbols) if j != i or metric.ndim == 2]):
            return "jumps"
        slope = jacobian_of(row, symbols)
        for j, k in np.argwhere(slope != slope.T):
            if not normal_form(slope[j, k] - slope[k, j]).is_zero:
                return f"is not: its derivatives in {symbols[j]} and {symbols[k]} do not match"
    return ""


def _bend(node: sp.Expr, symbols: set[sp.Symbol]) -> frozenset[int]:
    """1 if the node is convex, and -1 if it is concave. An affine one is both."""
    if node.is_Symbol or symbols.isdisjoint(symbols_in(node)):
        return _AFFINE
    if node.is_Add:
        return _AFFINE.intersection(*(_bend(term, symbols) for term in node.args))
    if node.is_Mul:
        varying, fixed = sp.sift(node.args, lambda factor: not symbols.isdisjoint(symbols_in(factor)), binary=True)
        inner, factor = _bend(varying[0], symbols) if len(varying) == 1 else _UNKNOWN, sp.Mul(*fixed)
        if inner == _AFFINE or factor.is_nonnegative:
            return inner
        return frozenset(-sign for sign in inner) if factor.is_nonpositive else _UNKNOWN
    if isinstance(node, sp.Max | sp.Min):
        sign = frozenset({1 if isinstance(node, sp.Max) else -1})
        return sign.intersection(*(_bend(arg, symbols) for arg in node.args))
    if isinstance(node, sp.Piecewise):
        return _UNKNOWN
    argument = node.args[0]
    inner = _bend(argument, symbols)
    if node.is_Pow and node.exp.is_number:
        convex = (node.exp.is_even and node.exp > 0 and inner == _AFFINE) or (
            node.exp >= 1 and 1 in inner and argument.is_nonnegative
        )
        if convex or (node.exp == sp.S.Half and all(_is_square(t, symbols) for t in sp.Add.make_args(argument))):
            return frozenset({1})
        return inner & {-1} if 0 < node.exp < 1 else _UNKNOWN
    if isinstance(node, sp.log):
        convex = all(_is_log_convex(term, symbols) for term in sp.Add.make_args(argument))
        return frozenset({1}) if convex else inner & {-1}
    if isinstance(node, sp.exp) or (isinstance(node, sp.Abs | sp.cosh) and inner == _AFFINE):
        return inner & {1}
    return _UNKNOWN


def _is_square(term: sp.Expr, symbols: set[sp.Symbol]) -> bool:
    factor, body = term.as_independent(*symbols, as_Add=False)
    square = body == 1 or (body.is_Pow and body.exp == 2 and _bend(body.base, symbols) == _AFFINE)
    return bool(factor.is_nonnegative and square)


def _is_log_convex(term: sp.Expr, symbols: set[sp.Symbol]) -> bool:
    factor, body = term.as_independent(*symbols, as_Add=False)
    exponential = isinstance(body, sp.exp | sp.cosh) and 1 in _bend(body, symbols)
    return bool(factor.is_nonnegative and (body == 1 or exponential))
