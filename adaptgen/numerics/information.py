"""Least squares in square-root information form, by Givens rotations that need no square root.

The sum of squares is Σ pivotᵢ·(upperᵢ·θ − upperᵢₙ)², where `upper` has a unit diagonal, zeros below it and the
targets as a last column. So √pivots·upper is the triangular root of the information, and forgetting only scales
the pivots.
"""

from dataclasses import dataclass
from functools import partial

from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ONE, ZERO, Expr, Span, View, all_of, maximum, select, sqrt, total

_ABSORB = """\
Rotates one equation, row = [regressor, target], into the factor. Leaves in the row's last element the part of \
the target that no estimate explains, and in weight[0] what that counts for."""
_SOLVE = "Finds the estimates that fit best, by back substitution."
_WHITEN = "Solves upper' * result = vector in place, by forward substitution."
_FACTOR = """\
Factors a semidefinite Gramian, which it overwrites. A pivot that is no more than its noise counts as zero."""


@dataclass(frozen=True)
class Information:
    builder: Builder
    pivots: View
    upper: View

    @property
    def size(self) -> int:
        return size_of(self.pivots.shape)

    def clear(self) -> None:
        self.builder.assign(self.pivots, ZERO)
        self.builder.assign(self.upper, ZERO)
        with self.builder.repeat("index", self.size) as i:
            self.builder.assign(self.upper[i][i], ONE)

    def absorb(self, row: Expr, weight: Expr) -> Expr:
        """Adds weight·(target − regressor·θ)², and gives what that adds to the least sum of squares."""
        builder = self.builder
        rest, share = builder.let("new_row", row), builder.let("row_weight", weight, (1,))
        arguments = {"pivots": self.pivots, "upper": self.upper, "row": rest, "weight": share}
        builder.call("absorb_row", _ABSORB, partial(_absorb, builder), arguments)
        return share[0] * rest[self.size] * rest[self.size]

    def solve(self, name: str) -> View:
        point = self.builder.declare(name, (self.size,))
        self.builder.call("best_fit", _SOLVE, partial(_solve, self.builder), {"upper": self.upper, "point": point})
        return point

    def centre(self, point: View) -> None:
        """Makes this point the best fit, and keeps the information."""
        with self.builder.repeat("index", self.size) as i:
            self.builder.assign(self.upper[i][self.size], self.upper[i][Span(0, self.size)] @ point)

    def whitened(self, vector: View) -> View:
        """Overwrites the vector with v, for which vectorᵀ·covariance·vector = Σ vᵢ²/pivotᵢ."""
        self.builder.call("whiten", _WHITEN, partial(_whiten, self.builder), {"upper": self.upper, "vector": vector})
        return vector

    def variance(self, unit: View) -> View:
        """The covariance along a vector, which is overwritten. It is huge, and not infinite, where nothing is known."""
        white, builder = self.whitened(unit), self.builder
        return builder.let("variance", total(white * white / maximum(self.pivots, builder.tiny)))

    def variances(self) -> View:
        builder = self.builder
        result = builder.declare("variances", (self.size,))
        with builder.repeat("index", self.size) as i:
            unit = builder.let("unit", ZERO, (self.size,))
            builder.assign(unit[i], ONE)
            builder.assign(result[i], self.variance(unit))
        return result

    def covariance_root(self, least: Expr) -> View:
        """R, with RᵀR the covariance once no pivot is below `least`."""
        builder = self.builder
        root = builder.declare("covariance_root", (self.size, self.size))
        scale = builder.let("deviation", ONE / sqrt(maximum(self.pivots, least)))
        with builder.repeat("index", self.size) as i:
            unit = builder.let("unit", ZERO, (self.size,))
            builder.assign(unit[i], ONE)
            builder.assign(root[Span(0, self.size)][i], self.whitened(unit) * scale)
        return root

    def factor(self, gramian: View, noise: View) -> None:
        """Fills the factor from Σ rowᵀ·row, whose diagonal is uncertain by `noise`."""
        arguments = {"gramian": gramian, "noise": noise, "pivots": self.pivots, "upper": self.upper}
        self.builder.call("factor_gramian", _FACTOR, partial(_factor, self.builder), arguments)


def _absorb(builder: Builder, pivots: View, upper: View, row: View, weight: View) -> None:
    size, left = builder.let("magnitude", abs(row)), builder.let("weight_left", weight[0])
    with builder.repeat("pivot", size_of(pivots.shape)) as i:
        entry = builder.let("entry", row[i])
        explained, added = builder.let("explained", entry * upper[i]), builder.let("added", left * entry * entry)
        builder.comment("An entry that is only rounding must not become a pivot: the estimates would follow it.")
        with builder.when(all_of(added > builder.tiny, abs(entry) > builder.epsilon * 32 * size[i])):
            grown = builder.let("grown", pivots[i] + added)
            kept, share = builder.let("kept", pivots[i] / grown), builder.let("share", left * entry / grown)
            builder.comment("Of two equal forms, one keeps small corrections and the other keeps large ones.")
            with builder.when(kept > 0.5):
                builder.assign(upper[i], share * (row - explained), accumulate=True)
            with builder.when(kept <= 0.5):
                builder.assign(upper[i], kept * upper[i] + share * row)
                builder.assign(upper[i][i], ONE)
            builder.assign(pivots[i], grown)
            builder.assign(left, left * kept)
        builder.assign(size, abs(explained), accumulate=True)
        builder.assign(row, row - explained)
    builder.assign(weight[0], left)


def _solve(builder: Builder, upper: View, point: View) -> None:
    size = size_of(point.shape)
    builder.assign(point, ZERO)
    with builder.repeat("pivot", size, backwards=True) as i:
        builder.assign(point[i], upper[i][size] - upper[i][Span(0, size)] @ point)


def _whiten(builder: Builder, upper: View, vector: View) -> None:
    size = size_of(vector.shape)
    rest = builder.let("rest", vector)
    with builder.repeat("pivot", size) as i:
        builder.assign(vector[i], rest[i])
        builder.assign(rest, rest - vector[i] * upper[i][Span(0, size)])


def _factor(builder: Builder, gramian: View, noise: View, pivots: View, upper: View) -> None:
    with builder.repeat("pivot", size_of(pivots.shape)) as i:
        row = builder.let("row", gramian[i])
        builder.assign(pivots[i], select(row[i] > noise[i] + builder.tiny, row[i], ZERO))
        builder.assign(upper[i], ZERO)
        with builder.when(pivots[i] > 0):
            builder.assign(upper[i], row / pivots[i])
            builder.assign(gramian, gramian - row.column * upper[i])
