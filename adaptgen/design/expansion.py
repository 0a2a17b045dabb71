"""The gradient and curvature of a sum of costs, in the form that is cheapest for an implicit step.

A term that sees the estimates through one combination of them, as a squared residual does, keeps its curvature
as a single row. Only other terms need a matrix.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import jumps, partial_derivative
from adaptgen.algebra.convexity import gradient_of, is_affine, is_convex, partial_functions
from adaptgen.algebra.exact import Cells, cells_of, nodes, symbols_in
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.design.definitions import Definition, define
from adaptgen.laws.slots import Cost
from adaptgen.program.names import Namespace
from adaptgen.scalar.jacobian import jacobian

_INNER = Auxiliary("inner value", real=True)


@dataclass(frozen=True)
class Row:
    """It adds (weight·residual + slope)·entries to the gradient, and weight·entries·entriesᵀ to the curvature."""

    entries: Cells
    weight: sp.Expr
    residual: sp.Expr = sp.S.Zero
    slope: sp.Expr = sp.S.Zero


@dataclass
class Expansion:
    gradient: Cells
    hessian: Cells
    """A matrix, or its diagonal."""
    rows: list[Row] = field(default_factory=list)
    held: list[Definition] = field(default_factory=list)
    """Values taken before the step, which the other fields refer to."""
    defined: list[sp.Expr] = field(default_factory=list)
    """Expressions that are finite only inside the costs' domain."""
    is_quadratic: bool = True

    @property
    def is_linear(self) -> bool:
        return self.is_quadratic and not self.rows and not (self.hessian != 0).any()


def expand(costs: Sequence[Cost], symbols: list[sp.Symbol], names: Namespace) -> Expansion:
    return _Expander(symbols, names).expand(costs)


def _is_norm(body: sp.Expr) -> bool:
    return bool(body.is_Pow and body.exp == sp.S.Half and body.base.is_nonnegative and not body.base.is_positive)


class _Expander:
    def __init__(self, symbols: list[sp.Symbol], names: Namespace) -> None:
        self.symbols, self.names = symbols, names
        self.position = {symbol: i for i, symbol in enumerate(symbols)}
        self.result = Expansion(np.full(len(symbols), sp.S.Zero), np.full(len(symbols), sp.S.Zero))
        self.held: dict[sp.Expr, sp.Symbol] = {}

    def expand(self, costs: Sequence[Cost]) -> Expansion:
        result, slopes = self.result, defaultdict(list)
        terms = [
            (self._hold(cost.weight, f"{cost.name}_weight") if self._moves(cost.weight) else cost.weight, *term)
            for cost in costs
            for term in self._terms(cost.value, sp.S.One)
        ]
        inner = [self._inner(factor, body) for _, factor, body in terms]
        gradients = (
            jacobian([part or term[2] for part, term in zip(inner, terms, strict=True)], self.symbols) if terms else []
        )
        for (weight, factor, body), part, gradient in zip(terms, inner, gradients, strict=True):
            gradient = {symbol: self._without_jumps(value, times=part) for symbol, value in gradient.items()}
            if part is None and _is_norm(body):
                # Its slope jumps at zero too.
                gradient = {symbol: self._hold(value, "held_slope") for symbol, value in gradient.items()}
            if part is None:
                for symbol, value in gradient.items():
                    slopes[self.position[symbol]].append(weight * factor * value)
            else:
                entries = cells_of([gradient.get(symbol, sp.S.Zero) for symbol in self.symbols])
                result.rows.append(self._row(entries, weight, factor, body, part))
        for i, parts in slopes.items():
            result.gradient[i] = sp.Add(*parts)
        curvature: dict[tuple[int, int], sp.Expr] = defaultdict(lambda: sp.S.Zero)
        # A residual's own curvature is left out, as in Gauss-Newton, unless it is sure to help, as in a penalty.
        sure = [
            row
            for row in result.rows
            if row.residual != 0 and row.residual.is_nonnegative and is_convex(row.residual, self.symbols, {})
        ]
        for factor, entries in [(sp.S.One, result.gradient), *((r.weight * r.residual, r.entries) for r in sure)]:
            for i, entry in enumerate(entries):
                present = [symbol for symbol in symbols_in(entry) if symbol in self.position]
                for symbol, value in zip(present, gradient_of(entry, present), strict=True):
                    curvature[i, self.position[symbol]] += factor * value
        if any(i != j and value != 0 for (i, j), value in curvature.items()):
            result.hessian = np.full((len(self.symbols),) * 2, sp.S.Zero)
        for (i, j), value in curvature.items():
            if result.hessian.ndim == 2 or i == j:
                result.hessian[(i, j)[: result.hessian.ndim]] = value
        varying = [*result.gradient, *(part for row in result.rows for part in (row.residual, row.slope))]
        result.is_quadratic = all(is_affine(part, self.symbols) for part in varying)
        result.defined = partial_functions([cost.value for cost in costs], self.symbols)
        return result

    def _moves(self, expression: sp.Expr) -> bool:
        return not self.position.keys().isdisjoint(symbols_in(expression))

    def _terms(self, value: sp.Expr, factor: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        """The value as a sum of fixed factors times bodies that move."""
        for term in filter(self._moves, sp.Add.make_args(value)):
            moving, fixed = sp.sift(sp.Mul.make_args(term), self._moves, binary=True)
            body, scale = sp.Mul(*moving), sp.Mul(factor, *fixed)
            yield from self._terms(body, scale) if body.is_Add else [(scale, body)]

    def _inner(self, factor: sp.Expr, body: sp.Expr) -> sp.Expr | None:
        """The one combination of several estimates through which the body sees them, if there is one."""
        if sum(symbol in self.position for symbol in symbols_in(body)) < 2:
            return None
        if body.is_Pow and body.exp == 2 and factor.is_nonnegative:
            return body.base
        sums = (node for node in nodes(body) if node.is_Add and self._moves(node))
        first = next((node for node in sums if is_affine(node, self.symbols)), None)
        return None if first is None or self._moves(body.xreplace({first: _INNER})) else first

    def _row(self, entries: Cells, weight: sp.Expr, factor: sp.Expr, body: sp.Expr, inner: sp.Expr) -> Row:
        if body.is_Pow and body.args == (inner, 2) and factor.is_nonnegative:
            sign = (
                -1
                if 2 * sum(entry.could_extract_minus_sign() for entry in entries) > np.count_nonzero(entries != 0)
                else 1
            )
            return Row(sign * entries, 2 * weight * factor, residual=sign * inner)
        slope = factor * partial_derivative(body.xreplace({inner: _INNER}), _INNER)
        slope = self._without_jumps(slope, {_INNER: inner})
        bend = partial_derivative(slope, _INNER).xreplace({_INNER: inner})
        bend = weight * (bend if bend.is_nonnegative else sp.Abs(bend, evaluate=False))
        return Row(entries, bend, slope=weight * slope.xreplace({_INNER: inner}))

    def _without_jumps(
        self, slope: sp.Expr, meaning: dict[sp.Symbol, sp.Expr] | None = None, times: sp.Expr | None = None
    ) -> sp.Expr:
        """A slope that jumps, as that of |θ| does, is bounded there, so it is taken explicitly: held at the start."""
        for step in jumps(slope if times is None else slope * times):
            if self._moves(actual := step.xreplace(meaning or {})):
                slope = slope.xreplace({step: self._hold(actual, "held_sign")})
        return slope

    def _hold(self, value: sp.Expr, name: str) -> sp.Symbol:
        if value not in self.held:
            definition = define(self.names, name, cells_of(value), "held during the step")
            self.result.held.append(definition)
            self.held[value] = definition.symbols.item()
        return self.held[value]
