"""Keeping a point inside inequalities g ≤ level, in floating point as well as on paper.

Each row aims at a margin inside its boundary, a little larger than the rounding in evaluating it. A point is
accepted only after its rows have been evaluated again and found half a margin inside.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from adaptgen.numerics.qp import WarmStart, shortest_shift, unit_rows
from adaptgen.numerics.quadratic import Quadratic
from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Expr,
    Span,
    Status,
    Transpose,
    View,
    all_of,
    every,
    maximum,
    select,
    sqrt,
)
from adaptgen.program.statements import Break

_ATTEMPTS = 6
# A row whose terms are all zero has no margin, so rows also aim inside by this many roundings of their room.
_CAUTION = 64


@dataclass(frozen=True)
class Reading:
    """The rows at one point."""

    values: View
    columns: View
    """The gradient of each."""
    margin: View


@dataclass(frozen=True)
class Correction:
    step: Expr
    prices: Expr
    solved: View


Corrector = Callable[[View, View], Correction]
"""From each row's room and margin to the shortest step that fits, in the problem's metric."""


@dataclass(frozen=True)
class Region:
    read: Callable[[View], Reading]
    at_start: Callable[[], Reading]
    level: Expr
    """Zero, or less where a barrier has drawn a row in."""
    strict: Expr
    """For each row 1, or 0 if it is half of an equality and so has no inside."""
    linear: bool
    fixed_normals: NDArray[np.float64] | None
    keep: Callable[[str, tuple[int, ...], str], View]
    """Gives memory that lasts from sample to sample, by its name, shape and purpose. It is changed in place."""

    def limit(self, margin: Expr) -> Expr:
        if margin == ZERO:
            return self.strict * self.level
        return self.strict * (-margin if self.level == ZERO else select(self.level < -margin, self.level, -margin))

    def holds(self, reading: Reading) -> Expr:
        return every(reading.values <= self.limit(reading.margin) + reading.margin * 0.5)

    def _corrector(self, builder: Builder, problem: Quadratic, columns: View) -> Corrector:
        size, rows = (size_of((length,)) for length in columns.shape)
        if rows == 1:
            normal = builder.let("normal", columns[Span(0, size)][0])
            return partial(_onto_half_space, builder, normal, problem.response(builder, "conormal", normal))
        warm = WarmStart(self.keep("active", (rows,), "1 for each constraint that held the last step back"))
        factor, fixed = problem.mobility.factor(builder), problem.mobility.fixed
        if self.fixed_normals is not None and fixed is not None:
            whitened = (self.fixed_normals[:, None] * fixed).sum(2) if fixed.ndim == 2 else self.fixed_normals * fixed
            directions, scales = unit_rows(whitened)
            units = builder.table("unit_normals", directions, note="the constraints' normals, in the gain's metric")
            scale = builder.table("row_scales", scales, note="what brought each of those to unit length")
            if not problem.squares:
                basis = self.keep("basis", directions.shape, "the dual basis of those constraints' normals")
                warm = replace(warm, basis=basis, wear=self.keep("wear", (1,), "the rounding in that basis"))
        else:
            builder.comment("Take the constraints into coordinates where the step's metric is Euclidean.")
            units = builder.let("unit_normals", factor.rows(Transpose(columns)))
            scale = builder.declare("row_scales", (rows,))
            with builder.repeat("row", rows) as i:
                builder.assign(scale[i], ONE / sqrt(maximum(units[i] @ units[i], builder.tiny * builder.epsilon)))
            builder.assign(units, scale.column * units)
        stiffening = problem.stiffening(builder, factor)
        units = stiffening.rows(units)

        def correct(room: View, margin: View) -> Correction:
            bounds, tolerance = builder.let("bounds", scale * room), builder.let("tolerance", scale * margin * 0.25)
            shift, prices, solved = shortest_shift(builder, units, bounds, tolerance, warm)
            return Correction(factor.step(stiffening.step(shift)), prices * scale, solved)

        return correct

    def project(self, builder: Builder, problem: Quadratic, point: View, prices: View | None = None) -> View:
        """Moves the point to the nearest one in a polytope, and adds up the multipliers. Returns a flag for success."""
        reading = self.read(point)
        inside = builder.whole("inside", self.holds(reading))
        with builder.when(~inside):
            if not prices:
                builder.require([Apply("isfinite", point)], Status.BAD_RESULT)
            correct = self._corrector(builder, problem, reading.columns)
            builder.comment("Rounding can leave a point that came from far away outside, and it is projected again.")
            # Far away, its own margin could be wider than the set.
            margin = builder.let("aim", self.at_start().margin)
            caution = builder.let("caution", builder.epsilon * _CAUTION)
            residue = builder.let("residue", builder.epsilon * abs(reading.values))
            margins_on, misses = builder.let("margins_on", ONE), builder.let("misses", ZERO)
            with builder.repeat("attempt", _ATTEMPTS):
                room = builder.let("room", self.limit(margins_on * margin) - reading.values)
                builder.assign(room, room - self.strict * (margins_on * caution) * abs(room))
                correction = correct(room, margin)
                with builder.when(correction.solved):
                    builder.assign(point, correction.step, accumulate=True)
                    if prices:
                        builder.assign(prices, correction.prices, accumulate=True)
                    again = self.read(point)
                    thin = all_of(misses > 1, again.values <= self.limit(ZERO) + again.margin * 0.5 + residue)
                    with builder.when(Apply("or", self.holds(again), thin)):
                        builder.assign(inside, ONE)
                        builder.emit(Break())
                    builder.assign(reading.values, again.values)
                    builder.assign(margin, again.margin)
                    builder.assign(caution, caution * 4)
                builder.comment(
                    "If the margins leave no room, try without. If that happens twice, the set has no inside."
                )
                builder.break_if(all_of(~correction.solved, margins_on <= 0))
                builder.assign(margins_on, select(correction.solved, ONE, ZERO))
                builder.assign(misses, ONE - margins_on, accumulate=True)
        return inside

    def linearised(self, builder: Builder, reading: Reading) -> "Region":
        """The rows' linear model about a reading, for a step from there."""

        def read(step: View) -> Reading:
            return replace(reading, values=builder.let("modelled_rows", reading.values + step @ reading.columns))

        return replace(self, read=read, at_start=lambda: reading)


def _onto_half_space(builder: Builder, normal: View, conormal: View, room: View, margin: View) -> Correction:
    reach = maximum(normal @ conormal, builder.tiny * builder.epsilon)
    price = builder.let("multipliers", maximum(-room, ZERO) / reach)
    return Correction(-(price[0] * conormal), price, builder.whole("solved", ONE))
