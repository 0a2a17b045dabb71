"""Choosing the points of a history stack, with work that is bounded for each candidate.

A candidate replaces the point whose loss would raise the trace of the covariance least. The exchange stands if a
Cholesky factorisation shows that it raises the least eigenvalue of the Gramian above an upper bound on what that
was. While the Gramian is singular or a slot is empty, it is enough that the trace falls.
"""

from functools import partial

from adaptgen.numerics.information import Information
from adaptgen.numerics.quadratic import inverse_root
from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Counter,
    Expr,
    Reduce,
    Span,
    Transpose,
    View,
    all_of,
    largest,
    maximum,
    sqrt,
    total,
)

_OFFER = """\
Stores the row in place of the least useful point, if that raises the least singular value of the stack. \
level[0] is an upper bound on the square of that value. Returns 1 if the stack has changed."""
_SINGULAR = 1000  # roundings of the trace, below which an eigenvalue counts as zero
_GAIN = 1.001  # by which an exchange must improve the stack
_SQUARINGS = 10  # of the covariance, which leave its leading direction


def offer(information: Information, points: View, gramian: View, level: View, row: View) -> None:
    """Offers a row [regressor, target]. `gramian` is that of the points' regressors, and `information` their factor."""
    builder = information.builder
    arguments = {"points": points, "gramian": gramian, "level": level, "row": row}
    with builder.when(builder.call("offer_point", _OFFER, partial(_offer, builder), arguments)):
        information.clear()
        with builder.repeat("point", size_of(points.shape[:1])) as j:
            information.absorb(points[j], ONE)


def _covariance(builder: Builder, gramian: Expr, shift: Expr) -> tuple[View, View]:
    """A root of the inverse of gramian + shift·I, and a flag for its being positive definite."""
    matrix, root = builder.let("shifted", gramian), builder.let("root", ZERO, gramian.shape)
    with builder.repeat("index", size_of(matrix.shape[:1])) as i:
        builder.assign(matrix[i][i], shift, accumulate=True)
    return root, inverse_root(builder, matrix, root)


def _offer(builder: Builder, points: View, gramian: View, level: View, row: View) -> View:
    count, size = size_of(points.shape[:1]), size_of(gramian.shape[:1])
    regressor = Span(0, size)
    new = builder.let("candidate", row[regressor])
    widened = builder.let("widened", gramian + new.column * new)
    floor = builder.let("floor_level", builder.epsilon * _SINGULAR * largest(widened) + builder.tiny)
    builder.comment("Points are compared under a larger shift, so that rounding does not choose between them.")
    shift = builder.let("shift", sqrt(builder.epsilon) * largest(widened) + builder.tiny)
    root, _ = _covariance(builder, widened, shift)

    def worth(point: View) -> Expr:
        white = builder.let("white", root @ point)
        pull = builder.let("pull", white @ root)
        return shift * (pull @ pull) / maximum(ONE - white @ white, builder.epsilon)

    builder.comment("Each point's worth is how far the trace of the covariance would rise without it.")
    worths = builder.declare("worths", (count,))
    with builder.repeat("point", count) as j:
        builder.assign(worths[j], worth(points[j][regressor]))
    slot = Counter(builder.whole("slot", Reduce("argmax", -worths)).variable)
    changed = builder.whole("changed", worth(new) > worths[slot] * _GAIN)
    old = builder.let("leaving", points[slot][regressor])
    with builder.when(all_of(changed, level[0] > floor, worths[slot] > 0)):
        builder.assign(changed, _covariance(builder, widened - old.column * old, -(level[0] * _GAIN))[1])
    with builder.when(changed):
        builder.assign(points[slot], row)
        builder.assign(gramian, ZERO)
        with builder.repeat("point", count) as j:
            kept = builder.let("kept", points[j][regressor])
            builder.assign(gramian, kept.column * kept, accumulate=True)
        builder.comment("A high power of the covariance points along the weakest direction.")
        root, _ = _covariance(builder, gramian, floor)
        power = builder.let("power", Transpose(root) @ root)
        with builder.repeat("squaring", _SQUARINGS):
            scaled = builder.let("scaled", power / builder.let("top", largest(power)))
            builder.assign(power, scaled @ scaled)
        builder.assign(
            level[0], total(Apply("mul", builder.let("seen", power @ gramian), power)) / total(power * power)
        )
    return changed
