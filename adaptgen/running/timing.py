"""The rhythm of a log: the interval that a replay's step is built for, and what to tell the user about it."""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import rational
from adaptgen.algebra.symbols import TIME
from adaptgen.design.clock import LONGEST
from adaptgen.design.controller import Controller
from adaptgen.errors import AdaptgenError
from adaptgen.logs import Chunk, Log
from adaptgen.running.results import Array

_SAME_RATE = 0.01
_OTHER_UNIT = 50  # the ratio of the log's interval to the model's, from which a wrong unit is likely


class Timing:
    def __init__(self, controller: Controller, log: Log, first: Chunk, mapping: Mapping[str, str]) -> None:
        self.model, self.has_time, self.warnings = controller.system.model, first.time is not None, list[str]()
        self._last, self._last_interval, self._pauses = float(self.times(first)[0]), 0.0, 0
        self.start = self._last
        self.usual = self._usual(np.diff(self.times(first)))
        filtered = any(data.is_filtered for update in controller.updates for data in update.measurements)
        timed = filtered or bool(controller.internals) or TIME in controller.needed_symbols()
        self._integrates = bool(controller.internals) or not all(
            u.adaptation.law.is_least_squares for u in controller.updates
        )
        dt, ratio = float(self.model.dt), float(self.usual / self.model.dt)
        if timed and not self.has_time and "none" not in map(str.lower, mapping.values()):
            if log.maybe_time:
                raise AdaptgenError(
                    f"{log.label}: it is not clear whether {log.maybe_time[0]!r} is the time, which this model needs",
                    f"say --map 't={log.maybe_time[0]}', or --map t=none to take the rows as {dt:g} s apart",
                )
            self.warnings.append(f"No time column was found, so the rows were taken as {dt:g} s apart.")
        if self.has_time and ratio != 1 and (self.model.differences or not 1 / _OTHER_UNIT < ratio < _OTHER_UNIT):
            self.warnings.append(
                f"The log's rows are {float(self.usual):.4g} s apart, and the model's dt is {dt:g} s. The log's "
                f"times were used; if they are not seconds, name the unit, as in --map t={log.time_column}:ms."
            )

    def times(self, chunk: Chunk) -> Array:
        return chunk.index * np.float64(self.model.dt) if chunk.time is None else chunk.time

    def intervals(self, times: Array) -> Array:
        """For each chunk in turn. The first interval of all is zero."""
        intervals = np.diff(times, prepend=self._last)
        if self._integrates:
            before = np.maximum(np.append(self._last_interval, intervals[:-1]), float(self.usual))
            self._pauses += int(np.count_nonzero(intervals > LONGEST * before))
        self._last, self._last_interval = times[-1], intervals[-1]
        return intervals

    def final_warnings(self) -> list[str]:
        pauses = (
            f"The log has {self._pauses:,} long pause{'s' * (self._pauses > 1)}; each counted as {LONGEST} samples."
        )
        return self.warnings + [pauses] * bool(self._pauses)

    def _usual(self, intervals: Array) -> sp.Expr:
        dt = self.model.dt
        if not intervals.size:
            return dt
        if self.model.differences:
            # Lags count samples, so this must be the interval at which no row is missing.
            steady = intervals[intervals < 1.5 * np.quantile(intervals, 0.1)]
            usual = float(np.median(steady))
        else:
            # Rows may come in bursts, so it is a mean, which a few pauses must not lengthen.
            usual = float(np.minimum(intervals, np.quantile(intervals, 0.99, method="lower")).mean())
        return dt if abs(usual / float(dt) - 1) < _SAME_RATE else rational(float(f"{usual:.4g}"))
