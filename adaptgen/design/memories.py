"""A regression's memory in the step. Whatever it holds comes out as one factor, with a row for each estimate."""

import math
from functools import partial

import numpy as np

from adaptgen.algebra.exact import cells_of
from adaptgen.design.measurement import Measurement
from adaptgen.design.rows import Rows
from adaptgen.design.workspace import Workspace
from adaptgen.laws.memory import Forgetting, HistoryStack, Window
from adaptgen.laws.slots import Group
from adaptgen.numerics.history_stack import offer
from adaptgen.numerics.information import Information, factor_gramian
from adaptgen.program.builder import section, size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Counter, Expr, Life, Transpose, all_of, select, sqrt


def remember(work: Workspace, group: Group, data: Measurement, rows: Rows) -> Rows:
    memory = data.regression.memory
    assert memory
    work.builder.comment(f"Memory: the loss is {memory.describe(work.show)}.")
    if isinstance(memory, Window):
        return _window(work, data.name, rows, memory.samples(group))
    if isinstance(memory, Forgetting):
        information = fading(work, data.name, [rows], work.lowering.lower("rate", cells_of(memory.rate)))
    else:
        assert isinstance(memory, HistoryStack)
        information = _stack(work, data.name, rows, memory.size)
    return Rows(information.rows(), information.pivots)


def fading(work: Workspace, name: str, sources: list[Rows], rate: Expr, life: Life = Life.LEARNED) -> Information:
    """The integral of exp(−rate·age) times the rows' weighted squares."""
    builder = work.builder
    information = _kept_factor(work, name, sources[0], life)
    faded = builder.let("faded", Apply("exp", -(rate * work.dt)) * information.pivots)
    builder.assign(information.pivots, select(faded > builder.tiny, faded, ZERO))
    for rows in sources:
        for row, weight in rows.each(builder):
            information.absorb(row, work.dt * weight)
    return information


def _kept_factor(work: Workspace, name: str, rows: Rows, life: Life = Life.LEARNED) -> Information:
    size = size_of(rows.values.shape[1:]) - 1
    return Information(
        work.builder,
        work.kept(f"{name}_pivots", (size,), "D, where the Gramian is U' D U", life=life, least=0),
        work.kept(f"{name}_upper", (size, size), "U", np.eye(size), life=life),
        work.kept(f"{name}_targets", (size,), "U times the best fit", life=life),
    )


def _window(work: Workspace, name: str, rows: Rows, samples: int) -> Rows:
    """Rows are taken only from the sum of the ring's last turn, so rounding lasts for one turn and no longer."""
    builder, (count, width) = work.builder, (size_of((length,)) for length in rows.values.shape)
    ring = work.state(f"{name}_ring", (samples, count * width), "the weighted rows in the window")
    position = work.kept(f"{name}_position", (), "the ring's oldest entry")
    older, newer = (
        work.kept(f"{name}_{turn}", (width, width), f"the Gramian of the entries from {which} turn of the ring")
        for turn, which in (("older", "the last"), ("newer", "this"))
    )
    peak = work.kept(f"{name}_peak", (width,), "the diagonal of the older Gramian when it was whole")
    slot = Counter(builder.whole("slot", Apply("index", position)).variable)
    scale = builder.let("row_scale", sqrt(work.dt * rows.weights))
    entering = builder.let("entering", scale.column * rows.values)
    leaving = builder.let("leaving", section(builder.let("oldest", ring[slot]), 0, entering.shape))
    work.pending[ring[slot]] = builder.joined("newest", [entering])
    builder.assign(newer, Transpose(entering) @ entering, accumulate=True)
    builder.assign(older, older - Transpose(leaving) @ leaving)
    builder.assign(position, position + ONE)
    with builder.when(position >= samples):
        builder.assign(older, newer)
        builder.assign(newer, ZERO)
        builder.assign(position, ZERO)
        with builder.repeat("index", width) as i:
            builder.assign(peak[i], older[i][i])
    noise = builder.declare("noise", (width,))
    with builder.repeat("index", width) as i:
        builder.assign(noise[i], builder.epsilon * (8 * math.isqrt(samples) + 8) * (peak[i] + newer[i][i]))
    return Rows(*factor_gramian(builder, builder.let("gramian", older + newer), noise))


def _stack(work: Workspace, name: str, rows: Rows, size: int) -> Information:
    builder, (count, width) = work.builder, (size_of((length,)) for length in rows.values.shape)
    kept = partial(work.kept, life=Life.LEARNED)
    points = kept(f"{name}_points", (size * count, width), "the stack: each row is [regressor, target], weighted")
    gramian = kept(f"{name}_gramian", (width - 1, width - 1), "of the stack's regressors")
    level = kept(f"{name}_level", (1,), "the square of their least singular value, or a little more")
    information = _kept_factor(work, name, rows)
    for row, weight in rows.each(builder):
        with builder.when(all_of(weight > 0, *filter(None, [rows.fresh]))):
            offer(information, points, gramian, level, builder.let("point", sqrt(weight) * row))
    return information
