"""Least squares in square-root information form, by Givens rotations that need no square root.

The sum of squares is Σ pivotᵢ·(upperᵢ·θ − targetᵢ)², where `upper` has a unit diagonal and zeros below it. So
√pivots·upper is the triangular root of the information, and forgetting only scales the pivots.
"""

from dataclasses import dataclass
from functools import partial

from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ONE, ZERO, Expr, Span, View, all_of, maximum, select, sqrt

_ABSORB = """\
Rotates one equation, row = [regressor, target], into the factor. weight[0] comes in as the equation's weight, \
and goes out as what the equation adds to the least sum of squares."""
_SOLVE = "Finds the estimates that fit best, by back substitution."
_WHITEN = "Solves upper' * result = vector in place, by forward substitution."
_FACTOR = """\
Factors a semidefinite Gramian, which it overwrites. A pivot that is no more than its noise counts as zero."""


@dataclass(frozen=True)
class Information:
    builder: Builder
    pivots: View
    upper: View
    targets: View

    @property
    def size(self) -> int:
        return size_of(self.pivots.shape)

    def clear(self) -> None:
        self.builder.assign(self.pivots, ZERO)
        self.builder.assign(self.upper, ZERO)
        self.builder.assign(self.targets, ZERO)
        with self.builder.repeat("index", self.size) as i:
            self.builder.assign(self.upper[i][i], ONE)

    def absorb(self, row: Expr, weight: Expr) -> Expr:
        """Adds weight·(target − regressor·θ)², and gives what that adds to the least sum of squares."""
        builder = self.builder
        share = builder.let("row_weight", weight, (1,))
        factor = {"pivots": self.pivots, "upper": self.upper, "targets": self.targets}
        arguments = factor | {"row": builder.stored("new_row", row), "weight": share}
        builder.call("absorb_row", _ABSORB, partial(_absorb, builder), arguments)
        return share[0]

    def solve(self, point: View) -> View:
        arguments = {"upper": self.upper, "targets": self.targets, "point": point}
        self.builder.call("best_fit", _SOLVE, partial(_solve, self.builder), arguments)
        return point

    def centre(self, point: View) -> None:
        """Makes this point the best fit, and keeps the information."""
        self.builder.assign(self.targets, self.upper @ point)

    def rows(self) -> View:
        """[upper, targets], which with the pivots as weights stand for all the rows that were absorbed."""
        rows, every_row = self.builder.declare("factor_rows", (self.size, self.size + 1)), Span(0, self.size)
        self.builder.assign(rows[every_row][every_row], self.upper)
        self.builder.assign(rows[every_row][self.size], self.targets)
        return rows

    def whitened(self, vector: View) -> View:
        """Overwrites the vector with v, for which vectorᵀ·covariance·vector = Σ vᵢ²/pivotᵢ."""
        self.builder.call("whiten", _WHITEN, partial(_whiten, self.builder), {"upper": self.upper, "vector": vector})
        return vector

    def variance(self, unit: View) -> View:
        """The covariance along a vector, which is overwritten. It is huge, and not infinite, where nothing is known."""
        white, builder = self.whitened(unit), self.builder
        return builder.let("variance", builder.let("scaled", white / (self.pivots + builder.tiny)) @ white)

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


def factor_gramian(builder: Builder, gramian: View, noise: View) -> tuple[View, View]:
    """Rows and their weights that stand for Σ rowᵀ·row, whose diagonal is uncertain by `noise`."""
    width = size_of(noise.shape)
    rows, pivots = builder.declare("factor_rows", (width - 1, width)), builder.declare("pivots", (width - 1,))
    arguments = {"gramian": gramian, "noise": noise, "pivots": pivots, "rows": rows}
    builder.call("factor_gramian", _FACTOR, partial(_factor, builder), arguments)
    return rows, pivots


def _absorb(builder: Builder, pivots: View, upper: View, targets: View, row: View, weight: View) -> None:
    count = size_of(pivots.shape)
    rest, target = builder.let("rest", row[Span(0, count)]), builder.let("target", row[count])
    size, left = builder.let("magnitude", abs(rest)), builder.let("weight_left", weight[0])
    with builder.repeat("pivot", count) as i:
        entry = builder.let("entry", rest[i])
        explained, added = builder.let("explained", entry * upper[i]), builder.let("added", left * entry * entry)
        miss = builder.let("miss", target - entry * targets[i])
        builder.comment("An entry that is only rounding must not become a pivot: the estimates would follow it.")
        with builder.when(all_of(added > builder.tiny, abs(entry) > builder.epsilon * 32 * size[i])):
            grown = builder.let("grown", pivots[i] + added)
            kept, share = builder.let("kept", pivots[i] / grown), builder.let("share", left * entry / grown)
            builder.comment("Of two equal forms, one keeps small corrections and the other keeps large ones.")
            with builder.when(kept > 0.5):
                builder.assign(upper[i], share * (rest - explained), accumulate=True)
                builder.assign(targets[i], share * miss, accumulate=True)
            with builder.when(kept <= 0.5):
                builder.assign(upper[i], kept * upper[i] + share * rest)
                builder.assign(upper[i][i], ONE)
                builder.assign(targets[i], kept * targets[i] + share * target)
            builder.assign(pivots[i], grown)
            builder.assign(left, left * kept)
        builder.assign(size, abs(explained), accumulate=True)
        builder.assign(rest, rest - explained)
        builder.assign(target, miss)
    builder.assign(weight[0], left * target * target)


def _solve(builder: Builder, upper: View, targets: View, point: View) -> None:
    rest = builder.let("rest", targets)
    with builder.repeat("pivot", size_of(point.shape), backwards=True) as i:
        builder.assign(point[i], rest[i])
        builder.assign(rest, rest - point[i] * upper[Span(0, size_of(point.shape))][i])


def _whiten(builder: Builder, upper: View, vector: View) -> None:
    rest = builder.let("rest", vector)
    with builder.repeat("pivot", size_of(vector.shape)) as i:
        builder.assign(vector[i], rest[i])
        builder.assign(rest, rest - vector[i] * upper[i])


def _factor(builder: Builder, gramian: View, noise: View, pivots: View, rows: View) -> None:
    with builder.repeat("pivot", size_of(pivots.shape)) as i:
        row = builder.let("row", gramian[i])
        builder.assign(pivots[i], select(row[i] > noise[i] + builder.tiny, row[i], ZERO))
        builder.assign(rows[i], ZERO)
        with builder.when(pivots[i] > 0):
            builder.assign(rows[i], row / pivots[i])
            builder.assign(gramian, gramian - row.column * rows[i])
