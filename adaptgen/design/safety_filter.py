"""The control nearest to the demand that meets every barrier's rows and the actuators' limits."""

import numpy as np

from adaptgen.design.barriers import BarrierRows
from adaptgen.design.workspace import Workspace
from adaptgen.model.declarations import Declaration
from adaptgen.numerics.qp import WarmStart, shortest_shift
from adaptgen.program.builder import size_of, unpack
from adaptgen.program.nodes import ONE, ZERO, Expr, Number, Span, View, every, maximum, minimum, select, sqrt

# A violation costs as much as a change of the control that is 1,000 times its size, or 50 times in float32.
_SOFTNESS = 2.0**-10
_FAR = 1e30


def filter_controls(
    work: Workspace,
    barriers: list[BarrierRows],
    demands: dict[Declaration, View],
    controls: dict[Declaration, View],
    ends: dict[Declaration, tuple[Expr | None, Expr | None]],
) -> None:
    """`controls` hold the demands within their limits, and are changed if that is not safe."""
    builder, lowering = work.builder, work.lowering
    builder.comment(
        "Safety filter: each row asks gains . control + drift >= 0, at a corner of the unknowns' ranges,",
        "either now or at the end of the sample.",
        *(f"  it keeps {work.show(each.levels[0])} >= 0" for each in barriers),
    )
    gains = lowering.let("safety_gains", np.vstack([each.gains for each in barriers]))
    drifts = lowering.let("safety_drifts", np.concatenate([each.drifts for each in barriers]))
    chosen = builder.let("chosen", builder.joined("controls", list(controls.values())))
    with builder.when(~every(gains @ chosen + drifts >= 0)):
        lower, upper = (
            builder.joined(name, [builder.stored(name, pair[side] or far, each.shape) for each, pair in ends.items()])
            for side, (name, far) in enumerate((("least", -Number(_FAR)), ("most", Number(_FAR))))
        )
        demand = builder.joined("demands", list(demands.values()))
        owners = [i for i, each in enumerate(barriers) for _ in each.drifts]
        solve = _interval if chosen.shape == (1,) and len(barriers) == 1 else _program
        builder.assign(chosen, minimum(maximum(solve(work, gains, drifts, demand, lower, upper, owners), lower), upper))
        rounding = builder.epsilon * 64 * (abs(gains) @ (abs(chosen) + abs(demand)) + abs(drifts))
        with builder.when(~every(gains @ chosen + drifts + rounding >= 0)):
            builder.assign(work.infeasible, ONE)
        for control, part in zip(controls.values(), unpack(chosen, [each.shape for each in controls]), strict=True):
            builder.assign(control, part)


def _interval(work: Workspace, gains: View, drifts: View, demand: View, lower: View, upper: View, _: list[int]) -> Expr:
    """Each row bounds a single control on one side. If the bounds cross, their middle breaks them least."""
    builder = work.builder
    least, most = builder.let("safe_least", -Number(_FAR)), builder.let("safe_most", Number(_FAR))
    with builder.repeat("row", size_of(drifts.shape)) as row:
        gain = gains[row][0]
        with builder.when(gain > builder.tiny):
            builder.assign(least, maximum(least, -drifts[row] / gain))
        with builder.when(gain < -builder.tiny):
            builder.assign(most, minimum(most, -drifts[row] / gain))
    return select(least <= most, minimum(maximum(demand, least), most), (least + most) * 0.5)


def _program(
    work: Workspace, gains: View, drifts: View, demand: View, lower: View, upper: View, owners: list[int]
) -> Expr:
    """The QP in the change of the control. If it has no solution, each barrier gets a slack that costs dearly."""
    builder, (rows, size) = work.builder, gains.variable.shape
    assert isinstance(rows, int) and isinstance(size, int)
    count, slacks = rows + 2 * size, max(owners) + 1
    box = np.vstack([np.zeros((rows, size)), np.eye(size), -np.eye(size)])
    template = np.column_stack([box, np.zeros((count, slacks))])
    normals = builder.let(
        "normals", builder.table("limit_normals", template, note="room for the rows, then the limits")
    )
    bounds = builder.declare("bounds", (count,))
    with builder.repeat("row", rows) as row:
        length = builder.let("length", sqrt(gains[row] @ gains[row]))
        builder.comment("A row that the control cannot move is left out.")
        scale = builder.let("scale", select(length > builder.tiny, ONE / maximum(length, builder.tiny), ZERO))
        builder.assign(normals[row][Span(0, size)], -(scale * gains[row]))
        builder.assign(bounds[row], scale * (gains[row] @ demand + drifts[row]))
    builder.assign(bounds[Span(rows, rows + size)], upper - demand)
    builder.assign(bounds[Span(rows + size, count)], demand - lower)
    tolerance = builder.let("tolerance", builder.epsilon * 4 * abs(bounds))
    warm = WarmStart(work.signal("safety_active", (count,), "1 for each row or limit that last held the control back"))
    change = builder.let("change", ZERO, (size,))
    softness = np.zeros(template.shape)
    softness[np.arange(rows), size + np.array(owners)] = -1
    cheapness = maximum(sqrt(sqrt(builder.epsilon)), Number(_SOFTNESS))
    with builder.repeat("attempt", 2):
        shift, _, solved = shortest_shift(builder, normals, bounds, tolerance, warm)
        builder.assign(change, select(solved, shift[Span(0, size)], ZERO))
        builder.break_if(solved)
        slack = builder.table("slack_normals", softness, note="each barrier's slack")
        builder.assign(normals, cheapness * slack, accumulate=True)
    return demand + change
