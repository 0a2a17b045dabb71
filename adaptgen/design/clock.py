"""Time in the step: a count of samples, or a sum of the intervals that the caller gives."""

import sympy as sp

from adaptgen.algebra.exact import cells_of
from adaptgen.algebra.symbols import DT, TIME
from adaptgen.design.workspace import Outcome, Workspace
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Kind,
    Number,
    Scope,
    Status,
    Variable,
    View,
    all_of,
    maximum,
    minimum,
    select,
)
from adaptgen.program.statements import Assign

LONGEST = 32
"""The most that an interval counts for in learning and in internal states, in units of dt or of the one before."""


class Clock:
    def __init__(self, work: Workspace, dt: sp.Expr, uneven: bool) -> None:
        self.work, self.builder, self.dt = work, work.builder, dt
        self.tick = Variable("tick", (), Scope.CLOCK, Kind.TICKS, "samples accepted so far").view
        note = "seconds since the last sample that was accepted"
        self.interval = Variable(work.dt.variable.name, (), Scope.INPUT, note=note).view if uneven else None
        self.time: View | None = None
        self.total: View | None = None
        """The state that holds the time, with uneven samples."""

    def count_missed(self) -> None:
        """Differences and lags must know of the hole that a rejected sample leaves among even ones."""
        builder, work = self.builder, self.work
        missed = work.state("missed", (), "samples rejected since the last that was accepted")
        builder.before_rejecting = [Assign(missed, ONE, accumulate=True)]
        with builder.reaction():
            work.elapsed = builder.let("elapsed", work.dt * (missed + ONE))
            work.pending[missed] = builder.let("none_missed", ZERO)

    def read_interval(self) -> None:
        builder, work, given = self.builder, self.work, self.interval
        if not given:
            return
        builder.comment("Time must go forward. The first sample may give zero, and then counts as a usual one.")
        started = builder.whole("started", Apply("real", self.tick) > 0)
        forward = Apply("or", given > 0, all_of(~started, given >= 0))
        builder.require([Apply("isfinite", given), forward], Status.BAD_INPUT)
        work.elapsed = builder.let("elapsed", select(started, given, ZERO))
        builder.comment("A pause counts only so far, or one sample would be learned from for all of it.")
        last, nominal = work.state("last_interval", (), "what the last interval counted for"), Number(self.dt)
        work.usual = builder.let("usual", minimum(maximum(last, nominal), Number(LONGEST * self.dt)))
        work.dt = work.pending[last] = builder.let(
            "interval", select(given > 0, minimum(given, work.usual * LONGEST), nominal)
        )
        work.lowering.bind(cells_of(DT), work.dt)

    def read_time(self) -> None:
        builder, work = self.builder, self.work
        if self.interval:
            before, outcome = work.state("time", (), "seconds since the first sample"), Outcome()
            self.total = before
            self.time = work.pending[before] = work.add("time", before, work.elapsed, outcome)
            work.pending |= {key: value for key, value in outcome.values.items() if isinstance(key, View)}
        else:
            builder.comment("Time comes from a count of samples, so that rounding does not accumulate.")
            ticks, frequency = Apply("real", self.tick), 1 / self.dt
            # Dividing gives exactly 0.3 at tick 3 of 10 per second, where multiplying does not.
            self.time = builder.let("t", ticks / Number(frequency) if frequency.is_Integer else ticks * work.dt)
        work.lowering.bind(cells_of(TIME), self.time)
