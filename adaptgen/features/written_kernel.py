"""A kernel that the user writes, as a function of two points that returns a scalar or a matrix."""

import hashlib
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanFunction

from adaptgen.algebra.calculus import may_jump
from adaptgen.algebra.convexity import gradient_of, jacobian_of
from adaptgen.algebra.exact import Cells, map_cells, nodes, rational, read_cells, symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.symbols import Auxiliary, symbol_array
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.features.structures import Field
from adaptgen.program.nodes import Expr, Reduce, Stack, View
from adaptgen.scalar.lowering import Lowering

_POINTS = 24  # in each Gram matrix that is tried
_SPREADS = (0.3, 1, 3)  # of those points, in length scales


class WrittenKernel:
    def __init__(self, function: Callable[..., Any], scales: Array, outputs: int, field: Field) -> None:
        self.x, self.z = (symbol_array(name, scales.shape) for name in "xz")
        self.c = symbol_array("c", (outputs,))
        points = (point / map_cells(rational, scales) for point in (self.x, self.z))
        try:
            written = function(*(sp.Matrix(p) if p.size > 1 else p[0] for p in points))
        except (TypeError, AttributeError, IndexError, ValueError) as error:
            kind = f"sympy columns of {scales.size}" if scales.size > 1 else "sympy scalars"
            raise ModelError(
                f"the kernel raised {type(error).__name__}: {error}",
                f"write it in sympy's functions, of two points that are {kind}",
            ) from error
        self.given = read_cells(written, "the kernel")
        self.given = self.given.reshape(()) if self.given.size == 1 else self.given
        if self.given.shape not in ((), (outputs, outputs)) or (self.given.ndim and field is not Field.PLAIN):
            wanted = "a scalar" + f", or a {outputs} by {outputs} matrix" * (field is Field.PLAIN)
            raise ModelError(f"the kernel has shape {self.given.shape}", f"return {wanted}")
        for symbol in set(symbols_in(*self.given.flat)) - {*self.x, *self.z}:
            raise ModelError(f"the kernel depends on {symbol}", "write it in its two points and numbers alone")
        if any(isinstance(node, BooleanFunction) for node in nodes(*self.given.flat)):
            raise ModelError("the kernel joins conditions", "nest one Piecewise in another, or use sp.Max")
        self.matrix = self.given
        if field is not Field.PLAIN:
            self.slopes = gradient_of(self.given.item(), list(self.z))
            if may_jump(self.slopes, [*self.x]):
                raise ModelError("the structure differentiates the kernel, which has a kink", "write a smooth one")
            self.matrix = jacobian_of(self.slopes, list(self.x)).T
            if field is Field.SOLENOIDAL:
                self.matrix = np.trace(self.matrix) * np.eye(outputs, dtype=int) - self.matrix.T
        self._require_positive(scales)

    def __repr__(self) -> str:
        digest = hashlib.sha256(sp.srepr(list(self.given.flat)).encode()).hexdigest()[:12]
        return f"<{text(self.given.flat[0])}{', ...' * self.given.ndim}; checksum {digest}>"

    def value(self, lowering: Lowering, name: str, point: View, centers: View, coefficients: View) -> Expr:
        if not self.matrix.ndim and self.matrix.item().has(*self.z):
            (kernel,) = self._along(lowering, name, [self.matrix.item()], point, centers, coefficients)
            return lowering.builder.let(f"{name}_sum", coefficients @ kernel)
        terms = self.matrix @ self.c if self.matrix.ndim else self.matrix * self.c
        sums = self._sums(lowering, name, list(terms), point, centers, coefficients)
        return Stack(*sums) if coefficients.shape[:-1] else sums[0]

    def potential(self, lowering: Lowering, name: str, point: View, centers: View, coefficients: View) -> Expr:
        return self._sums(lowering, name, [self.slopes @ self.c], point, centers, coefficients)[0]

    def largest_gain(self, lowering: Lowering, point: View) -> Expr:
        diagonal = sp.Add(*np.atleast_2d(self.matrix).diagonal()).xreplace(dict(zip(self.z, self.x, strict=True)))
        return lowering.spread(diagonal, {symbol: point[i] for i, symbol in enumerate(self.x)})

    def _sums(self, lowering: Lowering, name: str, terms: list[sp.Expr], *views: View) -> list[Expr]:
        values = self._along(lowering, name, terms, *views)
        return [lowering.builder.let(f"{name}_sum", Reduce("add", v)) if v.bank else v for v in values]

    def _along(
        self, lowering: Lowering, name: str, values: list[sp.Expr], point: View, centers: View, coefficients: View
    ) -> list[Expr]:
        """The values for each centre, with what they have in common computed once."""
        views: dict[sp.Symbol, Expr] = {symbol: point[i] for i, symbol in enumerate(self.x)}
        views |= {symbol: centers[i] for i, symbol in enumerate(self.z)}
        views |= {s: coefficients[i] if coefficients.shape[:-1] else coefficients for i, s in enumerate(self.c)}
        shared, rest = sp.cse(values, (Auxiliary(f"shared {i}", real=True) for i in count()))
        varying = {*self.z, *self.c}
        for symbol, value in shared:
            varying |= {symbol} if value.has(*varying) else set()
        # What is the same for every centre goes first, or it would cut the pass in two.
        for symbol, value in sorted(shared, key=lambda pair: pair[0] in varying):
            lowered = lowering.spread(value, views)
            views[symbol] = lowering.builder.let(f"{name}_part", lowered) if isinstance(value, sp.Expr) else lowered
        return [lowering.spread(value, views) for value in rest]

    def _require_positive(self, scales: Array) -> None:
        """The law is a gradient only for a symmetric, positive semidefinite kernel. Unused centres are at zero."""
        random, entries = np.random.RandomState(0), np.atleast_2d(self.matrix)
        for spread in _SPREADS:
            points = spread * scales * random.standard_normal((_POINTS, len(scales)))
            points[0] = 0
            columns = dict(zip(self.x, np.repeat(points, _POINTS, axis=0).T, strict=True))
            columns |= dict(zip(self.z, np.tile(points, (_POINTS, 1)).T, strict=True))
            gram = np.block([[self._table(entry, columns) for entry in row] for row in entries])
            size = np.abs(gram).max()
            if not np.isfinite(size):
                fault = "is not finite everywhere, or has no derivative where its points meet"
            elif np.abs(gram - gram.T).max() > 1e-9 * size:
                fault = "is not symmetric in its two points"
            elif not size or np.linalg.eigvalsh(gram)[0] < -1e-9 * size:
                fault = "is not positive definite"
            else:
                continue
            raise ModelError(f"the kernel {fault}", "write one that is a covariance for all real arguments")

    @staticmethod
    def _table(entry: Cells, columns: dict[sp.Symbol, Array]) -> Array:
        return np.broadcast_to(evaluate(entry, columns), _POINTS**2).reshape(_POINTS, _POINTS)
