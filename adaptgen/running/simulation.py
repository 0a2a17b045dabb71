"""Running a scenario in chunks, so that progress shows, Ctrl-C works and memory stays bounded."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from adaptgen import limits
from adaptgen.algebra.exact import read_number
from adaptgen.backends.printer import Precision
from adaptgen.design.closed_loop import ClosedLoop, closed_loop
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError, ModelError
from adaptgen.model.declarations import Role, Scenario
from adaptgen.model.model import Model
from adaptgen.program.nodes import REJECTED, Status
from adaptgen.running.engines import start
from adaptgen.running.results import Array, Divergence, History, Simulation, Unlearned, by_name, column_names

log = logging.getLogger("adaptgen")

Progress = Callable[[int, int], None]
"""Called with the samples done and the samples in all."""

# A signal has diverged once it is this large, or a million times the largest number that the run starts with.
_DIVERGED = 1e12
_KEPT_NUMBERS = 2**24


def choose_scenario(model: Model, name: str | None, seconds: float | None) -> Scenario:
    if name is not None and name not in model.scenarios:
        remedy = f"choose from: {', '.join(model.scenarios)}" if model.scenarios else "declare it with m.scenario"
        raise AdaptgenError(f"{model.name} has no scenario {name!r}", remedy)
    if not model.scenarios and seconds is None:
        raise ModelError(
            f"{model.name} has no scenario", 'add m.scenario("name", seconds=10), or give --seconds', model.place
        )
    scenarios = model.scenarios or {"default": Scenario("default", model.dt, model.place)}
    scenario = scenarios[name or next(iter(scenarios))]
    if seconds is not None:
        if not 0 < seconds < math.inf:
            raise AdaptgenError(f"cannot simulate for {seconds} seconds", "give a positive number")
        scenario = replace(scenario, seconds=read_number(seconds, "seconds"))
    if scenario.seconds / model.dt > limits.STEPS:
        raise AdaptgenError(
            f"the run would take {float(scenario.seconds / model.dt):.3g} steps, and the limit is {limits.STEPS:,}",
            "simulate for fewer seconds",
            scenario.place if seconds is None else None,
        )
    return scenario


class Simulator:
    """One scenario, compiled and ready to run once."""

    def __init__(self, design: Design, scenario: Scenario, backend: str | None, precision: Precision) -> None:
        self.model, self.scenario, self.precision = design.model, scenario, precision
        self.loop: ClosedLoop = closed_loop(design, scenario)
        self.columns = column_names(self.loop.signals)
        self.samples = max(1, int((scenario.seconds / self.model.dt).round())) + 1
        self.backend, self._run, self._learned = start(
            design, self.loop.program, self.loop.settings, precision, backend
        )
        self.divergence: Divergence | None = None
        self.unlearned = Unlearned()
        self._trouble = ""

    def run(self, progress: Progress | None = None, save: Callable[[Array], None] | None = None) -> Simulation:
        named = 1 + len(self.columns)
        width = named + len(self.loop.errors)
        history, done = History(width, min(self.samples, max(_KEPT_NUMBERS // width, 2))), 0
        final, peak, squares = np.full(width, np.nan), np.zeros(width), np.zeros(width)
        for chunk in self._chunks():
            history.add(chunk[history.wanted(len(chunk))], len(chunk))
            by_column = np.ascontiguousarray(chunk.T)
            final, peak = chunk[-1], np.maximum(peak, np.abs(by_column).max(axis=1))
            squares += np.square(by_column).sum(axis=1)
            done += len(chunk)
            if save:
                save(chunk[:, :named])
            if progress:
                progress(done, self.samples)
        kept, signals = history.rows, self.loop.signals
        for warning in self.unlearned.warnings(done, "samples"):
            log.warning(warning)

        def summary(row: Array) -> dict[str, Any]:
            return {name: values.tolist() for name, values in by_name(signals, row[1:]).items()} if done else {}

        return Simulation(
            scenario=self.scenario.name,
            backend=self.backend,
            precision=self.precision.value,
            steps=max(done - 1, 0),
            time=kept[:, 0],
            signals=by_name(signals, kept[:, 1:]),
            errors=dict(zip(map(str, self.loop.errors), kept[:, named:].T, strict=True)),
            stride=history.stride,
            final=summary(final),
            peak=summary(peak),
            rms=summary(np.sqrt(squares / max(done, 1))),
            divergence=self.divergence,
            not_learned=self.unlearned.counts.total(),
            learned=self._learned,
        )

    def _chunks(self) -> Iterator[Array]:
        """Rows of time, signals and errors, up to the end of the run or its divergence."""
        loop, dt, delay = self.loop, self.model.dt, self.scenario.delay
        random, timing = np.random.RandomState(self.scenario.seed), np.random.RandomState([self.scenario.seed, 1])
        jitter, shifts = self.scenario.jitter, np.zeros(2)
        record = np.zeros((loop.rows, len(self.columns) + len(loop.errors) + 2))
        applied = np.zeros((loop.rows + 1 + delay, max(1, len(self.model.symbols(Role.CONTROL)))))
        noise, plant, substeps = np.zeros((loop.rows, max(1, loop.noise.size))), loop.plant.copy(), np.ones(1)
        bound = np.array([min(1e150, max([_DIVERGED, *(1e6 * np.abs([*loop.plant, *loop.settings]))]))])
        for first in range(0, self.samples, loop.rows):
            count = min(loop.rows, self.samples - first)
            shifts = np.concatenate([shifts[-2:], timing.uniform(-jitter, jitter, count)])
            ticks = np.arange(first - 1, first + count + 1) + shifts
            around = ticks / float(1 / dt) if (1 / dt).is_Integer else ticks * float(dt)
            times = around[1:-1]
            if loop.noise.size:
                noise[:count] = loop.noise * random.standard_normal((count, loop.noise.size))
            self._run(count, bound, around, loop.settings, noise, plant, substeps, applied, record)
            applied[: 1 + delay] = applied[count : count + 1 + delay]
            rows, status, error = record[:count, :-2], record[:count, -2], record[:count, -1]
            good = count
            rejected = np.isin(status, REJECTED)
            if rejected.any() or not np.abs(rows).max() <= bound:
                good = int(np.argmax(rejected | ~(np.abs(rows) <= bound).all(axis=1)))
            self.unlearned.add(times[:good], status[:good])
            if not self._trouble:
                self._trouble = _integration_trouble(times[:good], error[:good], loop.switched)
            if good:
                yield np.column_stack([times[:good], rows[:good]])
            if good < count:
                self.divergence = self._explain(times[good], rows[good], Status(int(status[good])), bound[0])
                return
        if self._trouble:
            log.warning(self._trouble)

    def _explain(self, time: float, row: Array, status: Status, bound: float) -> Divergence:
        values = dict(zip([*self.columns, *map(str, self.loop.errors)], row, strict=False))
        if signal := next((name for name, value in values.items() if not abs(value) <= bound), ""):
            what = f"{signal} is not a number" if np.isnan(values[signal]) else f"{signal} reached {values[signal]:.3g}"
        else:
            results = self.model.declared(Role.CONTROL, Role.ESTIMATE, Role.INTERNAL, Role.OUTPUT)
            signal = ", ".join(each.name for each in results)
            what = f"the step returned {status.name}, because one of {signal} is not finite"
            if states := self.columns[: min(self.loop.plant.size, 6)]:
                what += " at " + ", ".join(f"{name} = {values[name]:.4g}" for name in states)
        reason = f" ({self._trouble})" if self._trouble else ""
        return Divergence(float(time), signal, f"diverged at t = {time:g} s: {what}{reason}")


def _integration_trouble(times: Array, errors: Array, switched: bool) -> str:
    """What to tell the user if even the most substeps left a large error, in units of the tolerance."""
    failed = np.flatnonzero(np.isnan(errors) | ((errors > 100) & (not switched)))
    if not failed.size:
        return ""
    cause = "left the domain of its equations, or " if np.isnan(errors[failed[0]]) else ""
    return f"from t = {times[failed[0]]:g} s the plant {cause}was too fast to integrate accurately"
