"""Convex sets, each as rows g(θ) ≤ 0 and, where the metric allows, with a projection in closed form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, read_cells
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Group, Show, Slot, listing, read_scalar
from adaptgen.numerics.pegging import peg
from adaptgen.numerics.quadratic import Quadratic
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, View, largest, maximum, minimum, sqrt, total
from adaptgen.scalar.lowering import Lowering

Level = Callable[[Callable[[Expr], Expr]], Expr]
"""Given rows as a function of the point, how far a barrier draws each of them in: zero or less."""

_NO_BOUND = 10**30  # beside finite bounds in one array, and far from overflow in float32


@dataclass(frozen=True)
class Move:
    """A step that has been taken as if there were no constraint, to `point`, in a diagonal mobility."""

    lowering: Lowering
    point: View
    mobility: Expr
    problem: Quadratic
    level: Level


class ConvexSet(Slot):
    def rows(self, group: Group) -> list[sp.Expr]:
        raise NotImplementedError

    def project(self, group: Group, move: Move) -> bool:
        """Moves the point to the nearest one inside and returns True, if there is a closed form for that."""
        return False

    def not_empty(self, group: Group) -> sp.Basic:
        """What tunables must satisfy for that closed form to be right."""
        return sp.true


class Box(ConvexSet):
    """lower ≤ θ ≤ upper. Each end is one value or one for each element; None or infinity leaves it open."""

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower, self.upper = _read_end(lower, -sp.oo, "lower"), _read_end(upper, sp.oo, "upper")

    def ends(self, group: Group) -> tuple[Cells, Cells]:
        return group.spread(self.lower, "the box's lower end"), group.spread(self.upper, "the box's upper end")

    def check(self, group: Group) -> None:
        for symbol, *ends in zip(group.symbols, *self.ends(group), strict=True):
            lower, upper = (group.nominal(end, "an end of the box") for end in ends)
            if lower > upper or lower == sp.oo or upper == -sp.oo:
                raise ModelError(
                    f"the box is empty: {symbol} must lie from {text(lower)} to {text(upper)}",
                    "write Box(lower, upper)",
                )
        if not self.rows(group):
            raise ModelError("the box has no ends", "give lower, upper or both")

    def rows(self, group: Group) -> list[sp.Expr]:
        (lower, upper), symbols = self.ends(group), cells_of(group.symbols)
        return [row for row in (*(lower - symbols), *(symbols - upper)) if not row.has(sp.oo, -sp.oo)]

    def not_empty(self, group: Group) -> sp.Basic:
        ends = zip(*self.ends(group), strict=True)
        return sp.And(*(lower <= upper for lower, upper in ends if lower != -sp.oo and upper != sp.oo))

    def project(self, group: Group, move: Move) -> bool:
        builder, squares = move.lowering.builder, move.problem.squares
        if squares and len(squares.rows.shape) > 1:
            return False
        clip = clipper(move.lowering, *self.ends(group), move.level)
        if not squares:
            builder.assign(move.point, clip(move.point))
            return True
        row, weight, free = squares.rows, squares.weights, builder.let("free_point", move.point)

        def multiplier(point: View, reach: Expr) -> Expr:
            return weight * (row @ (point - free)) / (ONE + weight * reach)

        peg(builder, move.point, move.mobility, row, multiplier, clip)
        return True

    def describe(self, show: Show) -> str:
        return f"the box from {listing(self.lower, show)} to {listing(self.upper, show)}"


def box_ends(
    lowering: Lowering, lower: Cells, upper: Cells, name: str, rows: bool = False
) -> tuple[Expr | None, Expr | None]:
    """Each end, unless it is infinite throughout. With `rows`, an end serves a whole row."""
    builder = lowering.builder

    def end(name: str, cells: Cells, inward: int) -> Expr | None:
        if all(cell.is_infinite for cell in cells.flat):
            return None
        cells = map_cells(lambda cell: sp.Integer(-inward * _NO_BOUND) if cell.is_infinite else cell, cells)
        cells = cells_of(cells.flat[0]) if len(set(cells.flat)) == 1 else cells
        if all(cell.is_number for cell in cells.flat):
            view = builder.table(name, cells.astype(float), rounding=inward, note="rounded inward")
        else:
            view = builder.stored(name, lowering.lower(name, cells), cells.shape)
        return view.column if rows and view.shape else view

    return end(f"{name}_lower", lower, 1), end(f"{name}_upper", upper, -1)


def clipper(
    lowering: Lowering, lower: Cells, upper: Cells, level: Level, rows: bool = False, name: str = "box"
) -> Callable[[Expr], Expr]:
    """A function that clips an array to a box, drawn in by the level."""
    builder, (low, high) = lowering.builder, box_ends(lowering, lower, upper, name, rows)
    floor = low and low - level(lambda x: low - x)
    ceiling = high and high + level(lambda x: x - high)
    if low and high and floor and ceiling and floor != low:
        # Rounding must not carry a drawn-in end past the other end.
        floor, ceiling = minimum(floor, high), maximum(ceiling, low)
    if floor != low or ceiling != high:
        floor, ceiling = (e and builder.let(name, e) for name, e in (("drawn_lower", floor), ("drawn_upper", ceiling)))

    def clip(value: Expr) -> Expr:
        value = maximum(value, floor) if floor else value
        return minimum(value, ceiling) if ceiling else value

    return clip


class Ball(ConvexSet):
    """‖θ − center‖ ≤ radius."""

    def __init__(self, radius: Any, center: Any = 0) -> None:
        self.radius: sp.Expr = read_scalar(radius, "the radius")
        self.center = read_cells(center, "the ball's center")

    def check(self, group: Group) -> None:
        if not group.nominal(self.radius, "the radius") > 0:
            raise ModelError(
                f"the ball is empty or a point: its radius is {text(self.radius)}", "give a positive radius"
            )
        for center in group.spread(self.center, "the ball's center"):
            group.nominal(center, "the ball's center")

    def rows(self, group: Group) -> list[sp.Expr]:
        offsets = cells_of(group.symbols) - group.spread(self.center, "the ball's center")
        # Scaled so that its gradient has unit length on the boundary.
        return [(sp.Add(*offsets**2) - self.radius**2) / (2 * self.radius)]

    def not_empty(self, group: Group) -> sp.Basic:
        return self.radius > 0

    def project(self, group: Group, move: Move) -> bool:
        if move.mobility.shape or move.problem.squares:
            return False
        builder, cells = move.lowering.builder, group.spread(self.center, "the ball's center")
        center = move.lowering.lower("center", cells)

        def length_squared(point: Expr) -> Expr:
            return total(Apply("square", point - center))

        size = sp.sqrt(sp.Add(*cells**2))
        factor = self.shrinkage(move.lowering, length_squared(move.point), length_squared, move.level, len(cells), size)
        with builder.when(factor < 1):
            builder.assign(move.point, center + factor * (move.point - center))
        return True

    def shrinkage(
        self, lowering: Lowering, now: Expr, squared: Callable[[Expr], Expr], level: Level, count: int, far: sp.Expr
    ) -> View:
        """What brings an offset of squared length `now` inside. `far` is how far the center is from zero."""
        builder = lowering.builder
        rounding = builder.epsilon * lowering.lower("margin", cells_of((4 + round(count**0.5)) * self.radius + 2 * far))
        radius = builder.let("safe_radius", maximum(lowering.lower("radius", cells_of(self.radius)) - rounding, ZERO))
        room = Apply("square", radius)
        drawn = level(lambda point: squared(point) - room)
        reach = radius if drawn == ZERO else sqrt(maximum(room + drawn, ZERO))
        return builder.let("shrinkage", minimum(reach / maximum(sqrt(now), builder.tiny), ONE))

    def describe(self, show: Show) -> str:
        return f"the ball of radius {show(self.radius)} about {listing(self.center, show)}"


class Simplex(ConvexSet):
    """θ ≥ 0 with Σθ = 1."""

    def rows(self, group: Group) -> list[sp.Expr]:
        excess = sp.Add(*group.symbols) - 1
        return [*(-symbol for symbol in group.symbols), excess, -excess]

    def project(self, group: Group, move: Move) -> bool:
        if move.problem.squares:
            return False
        builder, point = move.lowering.builder, move.point
        floor = -move.level(lambda x: -x)
        floor = floor if floor == ZERO else builder.let("drawn_lower", floor)
        # The result is the same, and a huge step no longer rounds it away.
        shift = builder.let("shift", largest((point - floor) / move.mobility))
        builder.assign(point, floor + move.mobility * ((point - floor) / move.mobility - shift))

        def multiplier(at: View, reach: Expr) -> Expr:
            return (total(at) - 1) / maximum(reach, builder.tiny)

        peg(builder, point, move.mobility, ONE, multiplier, lambda value: maximum(value, floor))
        builder.assign(point, point / builder.let("point_sum", total(point)))
        return True

    def describe(self, show: Show) -> str:
        return "the simplex"


def _read_end(value: Any, open_end: sp.Expr, which: str) -> Cells:
    given = np.array(value, dtype=object) if isinstance(value, list | tuple) and None in list(value) else value
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = [open_end if entry is None else entry for entry in given]
    return read_cells(open_end if given is None else given, f"the box's {which} end", infinite=True)
