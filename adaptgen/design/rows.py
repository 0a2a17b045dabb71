"""The part of the step that turns a sample into the rows of a regression: differences, then one filter on all."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import sympy as sp

from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.design.measurement import Measurement
from adaptgen.design.workspace import Workspace
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.numerics.differences import central_derivatives, low_pass
from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Life, Number, Span, Status, View, maximum, minimum, select

_SETTLING = 5  # time constants for each pole
_GAP = 4.5  # usual intervals, and a time constant too, past which differences do not reach across an interval


@dataclass(frozen=True)
class Rows:
    values: View
    """[regressor, target] for each equation."""
    weights: View
    fresh: Expr | None = None
    """In the integral form, true when a window has just ended. The rows are held until the next one does."""

    @property
    def count(self) -> int:
        return size_of(self.weights.shape)

    def each(self, builder: Builder) -> Iterator[tuple[View, View]]:
        """Yields once, inside a loop of the program over the equations."""
        with builder.repeat("equation", self.count) if self.count > 1 else nullcontext(0) as j:
            yield self.values[j], self.weights[j]


def plain_rows(work: Workspace, data: Measurement) -> Rows:
    values = work.lowering.let("data_rows", data.rows)
    work.builder.require([Apply("isfinite", values)], Status.BAD_RESULT)
    return Rows(values, work.lowering.let("data_weights", data.weights))


class RowFilter:
    """Every term of the equation passes the same linear filter, so the equation still holds between the outputs."""

    def __init__(self, work: Workspace, model: Model, data: Measurement) -> None:
        self.work, self.builder, self.lowering, self.model, self.data = work, work.builder, work.lowering, model, data
        bandwidth = data.regression.filter
        self.bandwidth = None if bandwidth is None else work.lowering.lower("bandwidth", cells_of(bandwidth))
        self.unbroken: Expr | None = None

    def write(self, usable: Expr | None) -> Rows:
        """A sample that is not `usable` enters as a row of zeros, which is as true as any other."""
        work, builder, data = self.work, self.builder, self.data
        values = builder.let("raw_rows", ZERO, data.rows.shape)
        if data.order:
            width, usable = self._differenced(values, usable)
        else:
            width = work.dt
            with builder.when(usable):
                builder.assign(values, self.lowering.lower("raw_rows", data.rows))
        builder.comment("A bad value would stay among the past samples if it were rejected, so it is passed over.")
        with builder.when(~work.is_modest(values)):
            builder.assign(values, ZERO)
            builder.assign(work.stalled, ONE)
        weights, fresh = self.lowering.let("data_weights", data.weights), None
        if self.bandwidth:
            values, settled = self._filtered(values, width, usable, self.bandwidth)
            with builder.when(~settled):
                builder.assign(weights, ZERO)
        if data.window:
            values, fresh = self._averaged(values, width, data.window)
        return Rows(values, weights, fresh)

    def _differenced(self, values: View, usable: Expr | None) -> tuple[Expr, Expr]:
        """Fills in the rows at the middle of the latest samples. Gives that sample's share of time, and a flag."""
        work, builder, lowering, data = self.work, self.builder, self.lowering, self.data
        middle = (data.order + 1) // 2
        sources = list(dict.fromkeys(rate.source for rate in data.rates.values()))
        fixed = {*data.estimates, *data.rates, *sources, *self.model.symbols(Role.TUNABLE)}
        others = [symbol for symbol in symbols_in(*data.residuals) if symbol not in fixed]
        controls = [symbol for symbol in others if self.model.role_of(symbol) is Role.CONTROL]
        signals = cells_of([*sources, *(symbol for symbol in others if symbol not in controls), *controls])
        builder.comment(
            f"Derivatives are central differences, so the equation is taken {middle} sample{'s' * (middle > 1)} back.",
            f"  signals = {', '.join(map(work.show, signals))}",
        )
        now = lowering.let("signals", signals)
        past = work.signal(f"{data.name}_past", (2 * middle, len(signals)), "the latest samples, newest first")
        samples = [now, *(past[j] for j in range(2 * middle))]
        self._shift(past, samples)
        earlier = work.signal(f"{data.name}_intervals", (2 * middle - 1,), "the seconds between those")
        intervals = builder.joined("intervals", [work.elapsed, earlier])
        work.pending[earlier] = builder.let("intervals_next", intervals[Span(0, 2 * middle - 1)])
        longest = maximum(work.usual * _GAP, ONE / self.bandwidth) if self.bandwidth else work.usual * _GAP
        self.unbroken = builder.whole("unbroken", work.elapsed <= longest)
        run = work.run_length(f"{data.name}_run", 2 * middle + 1, self.unbroken, usable)
        full = builder.whole("has_samples", run > 2 * middle)
        width = builder.let("width", work.dt)
        with builder.when(full):
            sampled = len(signals) - len(controls)
            parts: list[Expr] = [samples[middle][Span(0, sampled)]]
            after, before = intervals[middle - 1], intervals[middle]
            builder.assign(width, (after + before) * 0.5)
            if controls:
                builder.comment("A control is held between samples, so it is the mean of its values on either side.")
                held = Span(sampled, len(signals))
                mean = (after * samples[middle - 1][held] + before * samples[middle][held]) / (after + before)
                parts.append(mean)
            centre = builder.joined("centre", parts)
            measured = [sample[Span(0, len(sources))] for sample in samples]
            for order, value in enumerate(central_derivatives(lowering, measured, intervals, data.order), 1):
                named = {rate.source: symbol for symbol, rate in data.rates.items() if rate.order == order}
                lowering.bind(cells_of([named.get(s, sp.Dummy()) for s in sources]), builder.let(f"rate{order}", value))
            with lowering.at(signals, centre):
                builder.assign(values, lowering.lower("raw_rows", data.rows))
        return width, full

    def _shift(self, past: View, samples: list[View]) -> None:
        moved = self.work.pending[past] = self.builder.declare("past_next", past.shape)
        for j, sample in enumerate(samples[:-1]):
            self.builder.assign(moved[j], sample)

    def _filtered(self, values: View, width: Expr, usable: Expr | None, bandwidth: Expr) -> tuple[View, Expr]:
        work, builder, name = self.work, self.builder, self.data.name
        poles = max(2, self.data.order)
        builder.comment(f"One critically damped filter of order {poles} on every term.")
        states = [work.signal(f"{name}_filter{j + 1}", values.shape, "a pole of the filter") for j in range(poles)]
        radians = builder.let("radians", bandwidth * width)
        values, after = low_pass(builder, values, states, radians)
        work.pending |= zip(states, after, strict=True)
        builder.comment("Nothing is learned until the filter has settled.")
        age = work.signal(f"{name}_settling", (), "time constants for which the filter has had data")
        before = select(self.unbroken, age, ZERO) if self.unbroken else age
        # Past two radians a sample, a bilinear pole rings, and dies away more slowly again.
        passed = minimum(radians, Number(4) / radians)
        grown = before + (select(usable, passed, ZERO) if usable else passed)
        settled = work.pending[age] = builder.let("settling", minimum(grown, Number(_SETTLING * poles)))
        return values, settled >= _SETTLING * poles

    def _averaged(self, values: View, width: Expr, window: sp.Expr) -> tuple[View, Expr]:
        work, builder, name = self.work, self.builder, self.data.name
        builder.comment(f"The integral form: the mean of every term over {work.show(window)} s.")
        integral, span, mean = (
            work.kept(f"{name}_{suffix}", shape, note, life=Life.SIGNAL)
            for suffix, shape, note in (
                ("integral", values.shape, "of the rows, over this window so far"),
                ("span", (), "the seconds of this window so far"),
                ("mean", values.shape, "of the rows, over the last whole window"),
            )
        )
        builder.assign(integral, width * values, accumulate=True)
        builder.assign(span, width, accumulate=True)
        ended = builder.whole("window_ended", span + width * 0.5 > Number(window))
        with builder.when(ended):
            builder.assign(mean, integral / span)
            builder.assign(integral, ZERO)
            builder.assign(span, ZERO)
        return mean, ended
