"""Time in the step: a count of samples, or a sum of the intervals that the caller gives."""

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import cells_of
from adaptgen.algebra.symbols import DT, TIME
from adaptgen.design.workspace import Outcome, Workspace
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Expr,
    Kind,
    Life,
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
from adaptgen.scalar.waves import Wave, waves_in

LONGEST = 32
"""The most that an interval counts for in learning and in internal states, in units of dt or of the one before."""


class Clock:
    def __init__(self, work: Workspace, dt: sp.Expr, uneven: bool) -> None:
        self.work, self.builder, self.dt = work, work.builder, dt
        self.tick = Variable("tick", (), Scope.INSTANCE, Kind.TICKS, "samples accepted so far").view
        note = "seconds since the last sample that was accepted"
        self.interval = Variable(work.dt.variable.name, (), Scope.INPUT, note=note).view if uneven else None
        self.time: View | None = None
        self.total: View | None = None
        """The state that holds the time, with uneven samples."""

    def count_missed(self, missed: View) -> None:
        """Differences and lags must know of the hole that a rejected sample leaves among even ones."""
        builder, work = self.builder, self.work
        with builder.reaction():
            work.elapsed = builder.let("elapsed", work.dt * (Apply("real", missed) + ONE))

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
        last, nominal = work.signal("last_interval", (), "what the last interval counted for"), Number(self.dt)
        work.usual = builder.let("usual", minimum(maximum(last, nominal), Number(LONGEST * self.dt)))
        work.dt = work.pending[last] = builder.let(
            "interval", select(given > 0, minimum(given, work.usual * LONGEST), nominal)
        )
        work.lowering.bind(cells_of(DT), work.dt)

    def read_time(self, expressions: list[sp.Expr], tunables: set[sp.Symbol]) -> None:
        builder, work = self.builder, self.work
        if self.interval:
            before, outcome = work.state("time", (), "seconds since the first sample", life=Life.LASTING), Outcome()
            self.total = before
            self.time = work.pending[before] = work.add("time", before, work.elapsed, outcome)
            work.pending |= {key: value for key, value in outcome.values.items() if isinstance(key, View)}
        else:
            builder.comment("Time comes from a count of samples, so that rounding does not accumulate.")
            self.time = self.now()
        self.bind_time(self.time, expressions, tunables)

    def bind_time(self, time: View, expressions: list[sp.Expr], tunables: set[sp.Symbol]) -> None:
        """From here on it is the time, and what is periodic in these expressions has a phase."""
        builder, lowering = self.builder, self.work.lowering
        lowering.bind(cells_of(TIME), time)
        if not self.interval and (waves := waves_in(expressions, tunables)):
            builder.comment("Phases. In float32 they come from that count too, and stay exact in a run of any length.")
            for wave in waves:
                self._read_phase(wave, time)
            lowering.follow(waves, time)

    def now(self) -> View:
        """The time of the next sample or, if they are uneven, of the last."""
        if self.interval:
            return self.builder.let("t", self.total or ZERO)
        ticks, frequency = Apply("real", self.tick), 1 / self.dt
        # Dividing gives exactly 0.3 at tick 3 of 10 per second, where multiplying does not.
        return self.builder.let("t", ticks / Number(frequency) if frequency.is_Integer else ticks * self.work.dt)

    def _read_phase(self, wave: Wave, time: View) -> None:
        builder, lowering, turns = self.builder, self.work.lowering, wave.rate * self.dt / wave.period
        step: Expr
        if turns.is_number:
            # Rounded up, so that a period that ends at a sample has ended by then.
            fixed = np.nextafter(float(sp.frac(turns.evalf(40)) * 2**64), 2.0**64 - 2048)
            note = "turns in a sample, times 2^64"
            step = builder.table("phase_step", np.array(np.ceil(fixed)), kind=Kind.TICKS, note=note)
        else:
            step = Apply("fixed_turns", lowering.lower("turns", cells_of(turns)))
        length = builder.table("period", np.array(float(wave.period)), single_only=True)
        phase = builder.let(
            "phase" if wave.is_angle else "time_in_period", lowering.lower("rate", cells_of(wave.rate)) * time
        )
        builder.assign(phase, length * Apply("turns_after", self.tick, step))
        lowering.bind(cells_of(wave.symbol), phase)
