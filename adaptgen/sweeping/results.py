"""What a sweep gives back."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.floats import Array
from adaptgen.commands import PathLike
from adaptgen.errors import AdaptgenError
from adaptgen.running.results import Simulation
from adaptgen.sweeping.bands import Bands
from adaptgen.sweeping.measures import COUNTS
from adaptgen.sweeping.parameters import WHOLE
from adaptgen.sweeping.plots import sweep_figure
from adaptgen.sweeping.single import simulate_run
from adaptgen.sweeping.study import Study
from adaptgen.sweeping.summary import sweep_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

QUANTILES = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class Origin:
    """How the sweep was asked for, as far as one of its runs depends on that."""

    model: str | None
    """The path or the name that was given, or None for a Model."""
    options: dict[str, Any]


class Sweep:
    """`table` has a row for each run. `worst` is the number of a run, which `command` and `simulate` repeat."""

    def __init__(
        self, study: Study, rows: Array, judged_by: str, origin: Origin, resumed: int, bands: Bands | None
    ) -> None:
        self._study, self._origin = study, origin
        self._measured = dict(zip(study.measures.names, rows.T, strict=True))
        self.name, self.scenario, self.runs = study.base.model.name, study.scenario.name, study.runs
        self.backend, self.precision, self.in_lanes = study.backend, study.precision.value, study.executable(0).in_lanes
        self.judged_by, self.resumed, self.bands = judged_by, resumed, bands
        self.varied = study.columns
        self.has_diverged: NDArray[np.bool_] = self._measured["diverged_in"] >= 0
        self.diverged = float(self.has_diverged.mean())
        """The share of the runs that diverged."""
        expected = zip(study.scenario.expectations, study.measures.met, strict=True)
        self.unmet = {str(each): float((self._measured[name] == 0).mean()) for each, name in expected}
        """For each expectation, the share of the runs that did not meet it."""
        self.misses = sum((self._measured[name] == 0 for name in study.measures.met), np.zeros(self.runs))
        """For each run, how many it did not meet."""
        earliness = np.where(self.has_diverged, self._measured["seconds"], np.inf)
        self.worst = int(np.lexsort([-np.abs(self._measured[judged_by]), -self.misses, earliness])[0])

    @property
    def failed(self) -> bool:
        return bool(self.diverged or any(self.unmet.values()))

    def measured(self, name: str) -> Array:
        return self._measured[name]

    def quantiles(self, name: str) -> list[float] | None:
        """Of a measure, over the runs that did not diverge."""
        values = self._measured[name][~self.has_diverged]
        return np.quantile(values, QUANTILES).tolist() if values.size else None

    @cached_property
    def table(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        measures, measured = self._study.measures, dict[str, Any](self._measured)
        # Two signals can have one name only if a model calls one by the name of an error.
        causes = list(dict.fromkeys(measures.causes))
        codes = np.array([*map(causes.index, measures.causes), -1])[measured["diverged_in"].astype(int)]
        measured["diverged_in"] = pd.Categorical.from_codes(codes, causes)
        measured |= {name: pd.array(measured[name], "boolean") for name in measures.met}
        measured |= {name: measured[name].astype(int) for name in COUNTS}
        measured["inaccurate"] = measured["inaccurate"].astype(bool)
        columns = {"run": np.arange(self.runs), "seconds": measured.pop("seconds")}
        measured = {"diverged": self.has_diverged} | measured
        for column in self.varied:
            name = column.name
            while name in columns or name in measured:
                name += "_"
            columns[name] = column.values.astype(np.int64) if column.parameter.kind in WHOLE else column.values
        return pd.DataFrame(columns | measured, copy=False)

    def values(self, run: int | None = None) -> dict[str, float | int]:
        """What was swept, in this run or by default in the worst."""
        return {column.name: column.value(self._chosen(run)) for column in self.varied}

    def command(self, run: int | None = None) -> str:
        """Repeats a run to the last bit: as a shell command, or in Python if the sweep was given a Model object."""
        values, model, options = self.values(run), self._origin.model, self._origin.options
        options = options if values else options | {"runs": 1}
        if model is None:
            keywords = "".join(f", {name}={value!r}" for name, value in options.items())
            return f"ag.sweep(model, {values!r}{keywords}).simulate()"
        words = [model, *(f"{name}={value!r}" for name, value in values.items())]
        flags = [*(word for name, value in options.items() for word in (f"--{name}", str(value))), "--trace"]
        is_like_option = any(word.startswith("-") for word in words)
        return shlex.join(["adaptgen", "sweep", *([*flags, "--", *words] if is_like_option else [*words, *flags])])

    def simulate(self, run: int | None = None, out: PathLike | None = None, plot: PathLike | None = None) -> Simulation:
        """A run in full, as `ag.simulate` gives it. By default it is the worst."""
        return simulate_run(self._study, self._chosen(run), *(None if p is None else Path(p) for p in (out, plot)))

    def to_pandas(self) -> "pd.DataFrame":
        return self.table.copy()

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(str(self))}</pre>'

    def plot(self) -> "Figure":
        """With bands, if the sweep was given `plot` or `show`."""
        return sweep_figure(self)

    def _chosen(self, run: int | None) -> int:
        if run is not None and not (isinstance(run, int | np.integer) and 0 <= run < self.runs):
            raise AdaptgenError(f"there is no run {run!r}", f"give a number from 0 to {self.runs - 1}")
        return self.worst if run is None else int(run)

    def __str__(self) -> str:
        return sweep_text(self)

    def __repr__(self) -> str:
        return (
            f"<Sweep of {self.name}: {self.runs:,} runs, {self.diverged:.1%} diverged, the worst is run {self.worst}>"
        )

    def to_json(self) -> dict[str, Any]:
        keys = ("scenario", "backend", "precision", "runs", "resumed", "diverged", "unmet", "judged_by")
        value = float(self._measured[self.judged_by][self.worst])
        worst = {
            "run": self.worst,
            "values": self.values(),
            "diverged": bool(self.has_diverged[self.worst]),
            "measure": value if np.isfinite(value) else None,
            "command": self.command(),
        }
        return {key: getattr(self, key) for key in keys} | {"quantiles": self.quantiles(self.judged_by), "worst": worst}
