"""Projection onto a box with one linear coupling, in a diagonal metric, by fixing variables at their bounds.

Each round solves for the free variables as if they had no bounds. Those that then overstep on the side of the
larger total overstep are at their bounds in the solution (Bitran and Hax), so there are at most n + 1 rounds.
"""

from collections.abc import Callable

from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ZERO, Expr, View, select, total


def peg(
    builder: Builder,
    point: View,
    mobility: Expr,
    row: Expr,
    multiplier: Callable[[View, Expr], Expr],
    clip: Callable[[Expr], Expr],
) -> None:
    """Moves the point to clip(point − τ·mobility·row), in place.

    `multiplier` gives τ as if there were no bounds, from a point and from Σ row²·mobility over its free elements.
    """
    fixed = builder.let("pegged", point)
    free = builder.let("free", mobility * row, point.shape)
    with builder.repeat("sweep", size_of(point.shape) + 1):
        price = builder.let("multiplier", multiplier(fixed, total(row * free)))
        unbounded = builder.let("unbounded", fixed - price * free)
        builder.assign(point, clip(unbounded))
        overstep = builder.let("overstep", row * (point - unbounded))
        side = builder.let("side", total(overstep))
        builder.break_if(overstep * side <= 0)
        builder.assign(fixed, select(overstep * side > 0, point, fixed))
        builder.assign(free, select(overstep * side > 0, ZERO, free))
