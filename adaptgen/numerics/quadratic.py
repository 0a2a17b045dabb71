"""The implicit step for a quadratic cost: the d that minimises

    ½·dᵀW⁻¹d + force·d + ½·Σ weightⱼ·(residualⱼ + rowⱼ·d)²

Rows are absorbed one at a time, as a Kalman filter does, and never added to W⁻¹. The work is then linear in the
size of d, and a large weight costs no digits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ONE, ZERO, Expr, Transpose, View, maximum, sqrt

_INVERSE_ROOT = """\
Fills `root` so that root' * root is the inverse of the matrix, by Cholesky's method. Returns 0 if the matrix is \
not positive definite. Each pivot is then taken by its size, so that a step still goes downhill."""


@dataclass(frozen=True)
class Mobility:
    """W, the inverse of a metric. It has one of three forms."""

    diagonal: Expr | None = None
    """A scalar or a vector."""
    root: View | None = None
    """R, with RᵀR = W."""
    matrix: View | None = None
    fixed: NDArray[np.float64] | None = None
    """R, or its diagonal, if W never changes."""
    exact: bool = True
    """Is it a formula that a proof can follow, and not the result of a factorisation?"""

    def times(self, builder: Builder, vector: Expr) -> Expr:
        if self.diagonal or vector == ZERO:
            return (self.diagonal or ONE) * vector
        stored = vector if isinstance(vector, View) else builder.let("force", vector)
        if self.matrix:
            return self.matrix @ stored
        assert self.root
        return builder.let("whitened", self.root @ stored) @ self.root

    def factor(self, builder: Builder) -> "Factor":
        if self.diagonal and self.fixed is not None:
            values = self.fixed if self.diagonal.shape else np.array(self.fixed[0])
            return Factor(builder.table("gain_root", values, note="the square root of the step's gain"))
        if self.diagonal:
            return Factor(builder.let("gain_root", sqrt(self.diagonal)))
        if self.root:
            return Factor(self.root)
        assert self.matrix
        root = builder.let("metric_root", ZERO, self.matrix.shape)
        inverse_root(builder, self.matrix, root)
        # With UᵀU = W⁻¹, the product UW is a root of W.
        return Factor(builder.let("gain_root", root @ self.matrix))


@dataclass(frozen=True)
class Factor:
    """A root R of the mobility, or its diagonal. With d = Rᵀy, the metric in y is Euclidean."""

    root: View

    def rows(self, rows: Expr) -> Expr:
        return rows @ Transpose(self.root) if len(self.root.shape) == 2 else rows * self.root

    def step(self, y: View) -> Expr:
        return y @ self.root if len(self.root.shape) == 2 else y * self.root


@dataclass(frozen=True)
class Squares:
    """One row as a vector with scalars, or several as a matrix with vectors."""

    rows: View
    residuals: Expr
    weights: View

    def gradient(self, step: Expr = ZERO) -> Expr:
        pull = self.weights * (self.residuals + (ZERO if step == ZERO else self.rows @ step))
        return ZERO if pull == ZERO else pull @ self.rows if pull.shape else pull * self.rows


@dataclass(frozen=True)
class Quadratic:
    size: int
    mobility: Mobility
    force: Expr
    squares: Squares | None = None

    @property
    def is_readable(self) -> bool:
        return self.mobility.exact and not (self.squares and len(self.squares.rows.shape) == 2)

    def minimise(self, builder: Builder, step: View) -> None:
        """Stores the minimiser in `step`."""
        free = -self.mobility.times(builder, self.force)
        if not self.squares:
            builder.assign(step, free)
        elif len(self.squares.rows.shape) == 1:
            row, weight = self.squares.rows, self.squares.weights
            start = ZERO if free == ZERO else builder.let("free_step", free, (self.size,))
            spread = builder.stored("spread", self.mobility.times(builder, row))
            miss = self.squares.residuals + (ZERO if start == ZERO else row @ start)
            share = builder.let("share", weight * miss / (ONE + weight * (row @ spread)))
            builder.assign(step, start - share * spread)
        else:
            builder.assign(step, free)
            self._absorb_rows(builder, self.squares, step)

    def _absorb_rows(self, builder: Builder, squares: Squares, step: View) -> None:
        residuals = ZERO if squares.residuals == ZERO else builder.stored("residuals", squares.residuals)
        taken = builder.let("taken", ZERO, squares.rows.shape)
        with builder.repeat("equation", size_of(squares.weights.shape)) as j:
            row, weight = squares.rows[j], squares.weights[j]
            plain = builder.let("plain_spread", self.mobility.times(builder, row))
            spread = builder.let("spread", plain - builder.let("overlap", taken @ row) @ taken)
            # A row that repeats earlier ones has only rounding left.
            reach = maximum(row @ spread, builder.epsilon * 16 * (row @ plain))
            share = builder.let("share", weight / (ONE + weight * reach))
            miss = builder.let("miss", (residuals[j] if isinstance(residuals, View) else ZERO) + row @ step)
            builder.assign(step, step - share * miss * spread)
            builder.assign(taken[j], builder.let("share_root", sqrt(share)) * spread)

    def response(self, builder: Builder, name: str, force: Expr) -> View:
        """How far the minimiser moves against a further force."""
        squares = self.squares and replace(self.squares, residuals=ZERO)
        result = builder.declare(name, (self.size,))
        replace(self, force=-force, squares=squares).minimise(builder, result)
        return result

    def stiffening(self, builder: Builder, base: Factor) -> "Stiffening":
        """What the rows' curvature does to a root of the mobility, by Potter's update."""
        if not self.squares:
            return Stiffening(lambda rows: rows, lambda y: y)
        squares = self.squares

        def shrinkage(seen: View, weight: View) -> View:
            growth = builder.let("growth", ONE + weight * (seen @ seen))
            return builder.let("shrinkage", builder.let("shrink", weight / (growth + sqrt(growth))) * seen)

        if len(squares.rows.shape) == 1:
            seen = builder.let("seen", base.rows(squares.rows))
            lost = shrinkage(seen, squares.weights)
            return Stiffening(
                lambda rows: builder.let("stiff_normals", rows - builder.let("along", rows @ seen).column * lost),
                lambda y: builder.let("stiff_shift", y - builder.let("along", y @ seen) * lost),
            )
        turn = builder.let("stiffening", ZERO, (self.size, self.size))
        with builder.repeat("index", self.size) as i:
            builder.assign(turn[i][i], ONE)
        with builder.repeat("equation", size_of(squares.weights.shape)) as j:
            seen = builder.let("seen", turn @ builder.let("whitened", base.rows(squares.rows[j])))
            builder.assign(turn, turn - seen.column * builder.let("lost", shrinkage(seen, squares.weights[j]) @ turn))
        return Stiffening(
            lambda rows: builder.let("stiff_normals", rows @ Transpose(turn)),
            lambda y: builder.let("stiff_shift", y @ turn),
        )


@dataclass(frozen=True)
class Stiffening:
    """A matrix S for which S·R is the new root. It never lengthens a vector."""

    rows: Callable[[View], View]
    step: Callable[[View], View]


def inverse_root(builder: Builder, matrix: View, root: View) -> View:
    """Fills `root`, which must be zero, and returns a flag for a positive definite matrix."""
    return builder.call(
        "inverse_root", _INVERSE_ROOT, partial(_inverse_root, builder), {"matrix": matrix, "root": root}
    )


def _inverse_root(builder: Builder, matrix: View, root: View) -> View:
    definite = builder.whole("definite", ONE)
    with builder.repeat("row", size_of(matrix.shape[:1])) as j:
        overlap = builder.let("overlap", root @ matrix[j])
        pivot = builder.let("pivot", matrix[j][j] - overlap @ overlap)
        with builder.when(~(pivot > 0)):
            builder.assign(definite, ZERO)
        floor = builder.epsilon * abs(matrix[j][j]) + builder.tiny
        scale = builder.let("scale", ONE / sqrt(maximum(abs(pivot), floor)))
        builder.assign(root[j], -(scale * (overlap @ root)))
        builder.assign(root[j][j], scale)
    return definite


def fixed_root(matrix: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """The upper triangular R with RᵀR = matrix, if it has one. LAPACK's last bits would vary by machine."""
    rest, root = matrix.copy(), np.zeros_like(matrix)
    for j in range(len(matrix)):
        if not rest[j, j] > 0:
            return None
        root[j, j:] = rest[j, j:] / np.sqrt(rest[j, j])
        rest -= np.outer(root[j], root[j])
    return root
