"""What is measured in each run: the columns of the table, and the signals that are traced for a plot."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.floats import Array
from adaptgen.design.closed_loop import LoopWriter
from adaptgen.errors import AdaptgenError
from adaptgen.model.declarations import Role
from adaptgen.model.expectations import Rms
from adaptgen.running.results import column_names
from adaptgen.sweeping.engine import Batch, Outcome

COUNTS = ("not_learned", "infeasible")
ERROR = "rms_error"
_MOST_SHOWN = 12
_USUALLY_SHOWN = {Role.STATE: 2, Role.CONTROL: 1, Role.ESTIMATE: 3, Role.OUTPUT: 1}
_MOST_ERRORS_TRACED = 16
_INACCURATE = 100  # times the integrator's tolerance


class Measures:
    def __init__(self, writer: LoopWriter, shown: Sequence[str] | None) -> None:
        signals, errors = column_names(writer.signals), list(map(str, writer.errors))
        self.causes = [*signals, *errors, "the step"]
        """`diverged_in` holds a place in this list, or -1."""
        self._signals, expectations = len(signals), writer.scenario.expectations
        self.limits = [each.below if isinstance(each, Rms) else None for each in expectations]
        self.met = [f"met.{i}" for i in range(len(expectations))]
        self.names = [
            *("seconds", "diverged_in", *[ERROR] * bool(errors), *self.met, "inaccurate", *COUNTS),
            *(f"{measure}.{name}" for measure in ("final", "peak", "rms") for name in signals),
        ]
        own = column_names([each for each in writer.signals if each.role is not Role.INPUT])
        self.usual = ERROR if errors else f"rms.{own[0]}"
        """What runs are judged by, unless another column is chosen."""
        self.panels: dict[str, list[int]] = {}
        """For each panel, the places in a trace of its signal, or of the elements whose length it shows."""
        self.traced: list[int] = []
        if shown is not None:
            if errors and not shown and len(errors) <= _MOST_ERRORS_TRACED:
                self._trace("|error|" if len(errors) > 1 else errors[0], range(len(signals), len(self.causes) - 1))
            for name in self._chosen(writer, shown, errors):
                self._trace(name, [self.causes.index(name)])

    def _trace(self, title: str, columns: Sequence[int]) -> None:
        self.panels[title] = list(range(len(self.traced), len(self.traced) + len(columns)))
        self.traced += [1 + column for column in columns]

    def _chosen(self, writer: LoopWriter, shown: Sequence[str], errors: list[str]) -> list[str]:
        if not shown:
            by_role = {role: column_names([s for s in writer.signals if s.role is role]) for role in _USUALLY_SHOWN}
            return [name for role, count in _USUALLY_SHOWN.items() for name in by_role[role][:count]]
        wholes = {each.name: column_names([each]) for each in writer.signals}
        for name in (name for name in shown if name not in wholes and name not in self.causes[:-1]):
            raise AdaptgenError(f"there is no signal {name!r} to show", f"choose from {', '.join([*wholes, *errors])}")
        names = list(dict.fromkeys(element for name in shown for element in wholes.get(name, [name])))
        if len(names) > _MOST_SHOWN:
            cause = f"{len(names)} signals are to be shown, and a plot has room for {_MOST_SHOWN}"
            raise AdaptgenError(cause, f"name single elements, such as {names[0]}")
        return names

    def rows(self, batch: Batch, outcome: Outcome, cautions: list[str], is_switched: NDArray[np.bool_] | bool) -> Array:
        (samples, integration_error, *tallies), count = outcome.tallies.T, self._signals
        diverged, (bad, last) = samples < batch.timing.samples, outcome.ends.transpose(1, 0, 2)
        # The step is blamed only if no signal or error is.
        beyond = np.column_stack([~(np.abs(bad[:, 1:-2]) <= batch.bound), diverged])
        peaks, squares = np.where(diverged[:, None], np.nan, outcome.totals.transpose(1, 0, 2))
        means, counts, watched = (
            squares / batch.timing.samples,
            dict(zip(cautions, tallies, strict=False)),
            tallies[len(cautions) :],
        )
        return np.column_stack(
            [
                np.where(diverged, bad[:, 0], last[:, 0]),
                np.where(diverged, beyond.argmax(axis=1), -1),
                *([np.sqrt(_row_sums(means[:, count:]))] if ERROR in self.names else []),
                *map(_met, self.limits, watched[::2], watched[1::2]),
                np.isnan(integration_error) | ((integration_error > _INACCURATE) & ~np.array(is_switched)),
                *(counts.get(name, np.zeros(len(samples))) for name in COUNTS),
                np.where(diverged[:, None], np.nan, last[:, 1 : 1 + count]),
                peaks[:, :count],
                np.sqrt(means[:, :count]),
            ]
        )


def _row_sums(table: Array) -> Array:
    """In one order, whatever the batch: numpy's own sum chooses its order by the array's layout."""
    return np.cumsum(table, axis=1)[:, -1]


def _met(limit: float | None, count: Array, total: Array) -> Array:
    """One or zero, or NaN if the run ended before the expectation began."""
    met = total == 0 if limit is None else np.sqrt(total / np.maximum(count, 1)) < limit
    return np.where(count > 0, met, np.nan)
