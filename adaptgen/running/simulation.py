"""Running a scenario in chunks, so that progress shows, Ctrl-C works and memory stays bounded."""

import math
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from adaptgen import limits
from adaptgen.algebra.exact import read_number
from adaptgen.algebra.symbols import TIME
from adaptgen.backends.printer import Precision
from adaptgen.design.closed_loop import ClosedLoop, closed_loop, divergence_bound
from adaptgen.design.design import Design, design
from adaptgen.errors import AdaptgenError, ModelError
from adaptgen.model.declarations import Role, Scenario
from adaptgen.model.model import Model
from adaptgen.program.nodes import Status
from adaptgen.running.engines import Start, load
from adaptgen.running.expectations import Watch
from adaptgen.running.outline import outline
from adaptgen.running.results import Array, Cautions, Divergence, History, Simulation, by_name, column_names

Progress = Callable[[int, int], None]
"""Called with the samples done and the samples in all."""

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
        if isinstance(seconds, str) or not 0 < seconds < math.inf:
            raise AdaptgenError(f"cannot simulate for {seconds!r} seconds", "give a positive number")
        scenario = replace(scenario, seconds=read_number(seconds, "seconds"))
    if scenario.seconds / model.dt > limits.STEPS:
        raise AdaptgenError(
            f"the run would take {float(scenario.seconds / model.dt):.3g} steps, and the limit is {limits.STEPS:,}",
            "simulate for fewer seconds",
            scenario.place if seconds is None else None,
        )
    return scenario


@dataclass(frozen=True)
class Prepared:
    """One scenario, compiled. It can be run any number of times, for any length."""

    design: Design
    loop: ClosedLoop
    precision: Precision
    backend: str
    start: Start


def prepare(design: Design, scenario: Scenario, backend: str | None, precision: Precision) -> Prepared:
    loop = closed_loop(design, scenario)
    return Prepared(design, loop, precision, *load(design, loop.program, precision, backend))


def prepare_again(model: Model, scenario: Scenario, backend: str | None, precision: Precision) -> Prepared:
    """Without any work, if this very model was simulated lately and nothing has been declared in it since."""
    compiler = tuple(map(os.environ.get, ("CC", "PATH")))
    return _recent(model, model.declared_so_far(), compiler, scenario.name, backend, precision)


@lru_cache(maxsize=4)
def _recent(
    model: Model, declared: Hashable, compiler: Hashable, name: str, backend: str | None, precision: Precision
) -> Prepared:
    scenario = model.scenarios.get(name) or Scenario(name, model.dt, model.place)
    # Deriving names rates in the model that it is given, which would look like a new declaration.
    return prepare(design(model.copied()), scenario, backend, precision)


class Simulator:
    """One run."""

    def __init__(self, prepared: Prepared, scenario: Scenario) -> None:
        self.model, self.scenario, self.loop = prepared.design.model, scenario, prepared.loop
        self.precision, self.backend = prepared.precision, prepared.backend
        self.columns = column_names(self.loop.signals)
        self.samples = max(1, int((scenario.seconds / self.model.dt).round())) + 1
        self._run, self.learned = prepared.start(self.loop.settings)
        self._totals = np.zeros((2, 1 + len(self.columns) + len(self.loop.errors) + 2))
        self.divergence: Divergence | None = None
        self.cautions = Cautions()
        self._trouble, self._outline = "", outline(prepared.design)

    def run(self, progress: Progress | None = None, save: Callable[[Array], None] | None = None) -> Simulation:
        named = 1 + len(self.columns)
        width = named + len(self.loop.errors)
        history, done = History(width, min(self.samples, max(_KEPT_NUMBERS // width, 2))), 0
        final, (peak, squares) = np.full(width, np.nan), self._totals
        watches = list(map(Watch, self.scenario.expectations, self.loop.watched))
        symbols = [TIME, *(symbol for each in self.loop.signals for symbol in each.symbols.flat)]
        for chunk in self._chunks():
            history.add(chunk[history.wanted(len(chunk))], len(chunk))
            final, done = chunk[-1].copy(), done + len(chunk)
            for watch in watches:
                watch.add(dict(zip(symbols, chunk.T, strict=False)))
            if save:
                save(chunk[:, :named])
            if progress:
                progress(done, self.samples)
        kept, signals = history.rows, self.loop.signals
        warnings = self.cautions.warnings(done, "samples") + [self._trouble] * bool(
            self._trouble and not self.divergence
        )
        counts = self.cautions.counts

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
            not_learned=counts[Status.NOT_LEARNED] + counts[Status.FULL],
            infeasible=counts[Status.INFEASIBLE],
            findings=[watch.finding() for watch in watches],
            warnings=warnings,
            learned=self.learned,
            outline=self._outline,
        )

    def _chunks(self) -> Iterator[Array]:
        """Rows of time, signals and errors, up to the end of the run or its divergence."""
        loop, delay, jitter = self.loop, self.scenario.delay, self.scenario.jitter
        seeds = (self.scenario.seed, [self.scenario.seed, 1]) if loop.noise.size or jitter else ()
        draws, shifts = [np.random.RandomState(seed) for seed in seeds], np.zeros(2)
        record = np.zeros((loop.rows, self._totals.shape[1]))
        applied = np.zeros((loop.rows + 1 + delay, max(1, len(self.model.symbols(Role.CONTROL)))))
        noise, plant, substeps = np.zeros((loop.rows, max(1, loop.noise.size))), loop.plant.copy(), np.ones(1)
        bound = divergence_bound(np.array([[*loop.plant, *loop.settings]]))
        # Dividing gives exactly 0.3 at sample 3 of 10 per second, as the step's own clock does.
        scale, unit = (
            (np.divide, float(1 / self.model.dt))
            if (1 / self.model.dt).is_Integer
            else (np.multiply, float(self.model.dt))
        )
        for first in range(0, self.samples, loop.rows):
            count, kept = min(loop.rows, self.samples - first), np.zeros(1)
            ticks = np.arange(first - 1, first + count + 1, dtype=float)
            if jitter:
                ticks += (shifts := np.concatenate([shifts[-2:], draws[1].uniform(-jitter, jitter, count)]))
            if loop.noise.size:
                noise[:count] = loop.noise * draws[0].standard_normal((count, loop.noise.size))
            self._run(
                count,
                bound,
                scale(ticks, unit),
                loop.settings,
                noise,
                plant,
                substeps,
                applied,
                record,
                self._totals,
                kept,
            )
            applied[: 1 + delay] = applied[count : count + 1 + delay]
            good = int(kept[0])
            times, worst_status, worst_error = record[:good, 0], *self._totals[0, -2:]
            if worst_status:
                self.cautions.add(times, record[:good, -2])
            if not (self._trouble or worst_error <= 1):
                self._trouble = _integration_trouble(times, record[:good, -1], loop.switched)
            if good:
                yield record[:good, :-2]
            if good < count:
                self.divergence = self._explain(
                    record[good, 0], record[good, 1:-2], Status(int(record[good, -2])), bound[0]
                )
                return

    def _explain(self, time: float, row: Array, status: Status, bound: float) -> Divergence:
        values = dict(zip([*self.columns, *map(str, self.loop.errors)], row, strict=False))
        if signal := next((name for name, value in values.items() if not abs(value) <= bound), ""):
            what = f"{signal} is not a number" if np.isnan(values[signal]) else f"{signal} reached {values[signal]:.3g}"
        else:
            results = self.model.declared(Role.CONTROL, Role.ESTIMATE, Role.INTERNAL, Role.OUTPUT)
            signal = ", ".join(each.name for each in results)
            what = f"the step returned {status.name}, because one of {signal} is not finite"
            what = "a sample was outside its valid range" if status is Status.BAD_INPUT else what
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
