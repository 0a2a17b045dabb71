"""What a simulation gives back, and its CSV form."""

import math
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import orjson
from numpy.typing import NDArray

from adaptgen.algebra.symbols import element_name
from adaptgen.display import Plotted
from adaptgen.files import CSV_FIRST_TIME
from adaptgen.model.declarations import Declaration
from adaptgen.program.nodes import Status
from adaptgen.running.expectations import Finding
from adaptgen.running.outline import Outline

Array = NDArray[np.float64]

_REASONS = {
    Status.NOT_LEARNED: "a set was empty, a solver reached its cap, or a step would not be stable",
    Status.FULL: "a kernel is full and has stopped learning; raise its capacity=, or give it a budget=",
    Status.INFEASIBLE: "no control within the limits met the safety conditions",
}


@dataclass(frozen=True)
class Divergence:
    time: float
    signal: str
    message: str


@dataclass(frozen=True)
class Simulation(Plotted):
    """`result["x"]` is the history of a declared signal, with a row for each entry of `result.time`.

    `final`, `peak` and `rms` cover every sample, even where the histories keep only each `stride`-th.
    """

    scenario: str
    backend: str
    precision: str
    steps: int
    """Sample periods that were simulated. There is one sample more, at time zero."""
    time: Array
    signals: dict[str, Array]
    errors: dict[str, Array]
    """The history of each error that a Lyapunov function measures."""
    stride: int
    final: dict[str, Any]
    peak: dict[str, Any]
    rms: dict[str, Any]
    divergence: Divergence | None
    not_learned: int
    """Samples at which a law kept its last feasible estimates, or a kernel was full."""
    learned: "Methods"
    """The generated functions that evaluate and forecast, on the controller as the run left it."""
    infeasible: int = 0
    """Samples at which no control was safe."""
    findings: list[Finding] = field(default_factory=list)
    """One for each expectation of the scenario."""
    warnings: list[str] = field(default_factory=list)
    overlays: dict[str, "Simulation"] = field(default_factory=dict)
    outline: Outline = field(default_factory=Outline)

    @property
    def failed(self) -> bool:
        return bool(self.divergence) or any(each.met is False for each in self.findings)

    def __getitem__(self, name: str) -> Array:
        return self.signals[name]

    def __repr__(self) -> str:
        ending = f", {self.divergence.message}" if self.divergence else ""
        return f"<Simulation of {self.scenario}: {self.steps} steps of {', '.join(self.signals)}{ending}>"

    def to_json(self) -> dict[str, Any]:
        keys = (
            "scenario",
            "backend",
            "precision",
            "steps",
            "final",
            "peak",
            "rms",
            "not_learned",
            "infeasible",
            "warnings",
        )
        return {key: getattr(self, key) for key in keys} | {
            "divergence": self.divergence and vars(self.divergence),
            "expectations": list(map(vars, self.findings)),
            "overlays": {name: run.to_json() for name, run in self.overlays.items()},
        }


class Methods(SimpleNamespace):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # loaded code cannot be pickled, and the rest of a result can


class Cautions:
    """Counts the samples that the step accepted with a status other than OK."""

    def __init__(self) -> None:
        self.counts = Counter[Status]()
        self._first: dict[Status, float] = {}

    def add(self, times: Array, statuses: Array) -> None:
        for status in _REASONS if statuses.any() else ():
            if (found := np.flatnonzero(statuses == status)).size:
                self.counts[status] += found.size
                self._first.setdefault(status, times[found[0]])

    def warnings(self, total: int, unit: str) -> list[str]:
        return [
            f"the step returned {status.name} at {count:,} of {total:,} {unit}, first at "
            f"t = {self._first[status]:g} s: {_REASONS[status]}"
            for status, count in self.counts.items()
        ]


class History:
    """Every `stride`-th row of a run. It is thinned only when full, so that a short run keeps every row."""

    def __init__(self, width: int, capacity: int) -> None:
        self._kept, self.stride, self.seen = np.empty((capacity, width)), 1, 0

    @property
    def rows(self) -> Array:
        return self._kept[: math.ceil(self.seen / self.stride)]

    def wanted(self, count: int) -> slice:
        """Makes room for the next `count` rows, and says which of them to add."""
        while math.ceil((self.seen + count) / self.stride) > len(self._kept):
            self._kept[: (len(self._kept) + 1) // 2] = self._kept[::2].copy()
            self.stride *= 2
        return slice(-self.seen % self.stride, None, self.stride)

    def add(self, wanted: Array, count: int) -> None:
        first = len(self.rows)
        self._kept[first : first + len(wanted)] = wanted
        self.seen += count


def by_name(signals: list[Declaration], table: Array) -> dict[str, Array]:
    """Splits the last axis, which starts with these signals end to end."""
    ends = np.cumsum([0, *(each.symbols.size for each in signals)])
    return {
        each.name: table[..., start:stop].reshape(table.shape[:-1] + each.shape)
        for each, start, stop in zip(signals, ends, ends[1:], strict=False)
    }


def column_names(signals: list[Declaration]) -> list[str]:
    return [element_name(each.name, index) for each in signals for index in np.ndindex(each.shape)]


class CsvWriter:
    """Writes samples as they come, so that a run of any length is saved whole."""

    def __init__(self, file: BinaryIO, columns: list[str]) -> None:
        time = "time"
        while time in columns:
            time += "_s"
        self.file, self.header = file, (",".join(map(csv_cell, [time, *columns])) + "\n").encode()

    def write(self, rows: Array) -> None:
        # orjson prints floats exactly and many times faster than numpy or csv can.
        nested = orjson.dumps(np.ascontiguousarray(rows), option=orjson.OPT_SERIALIZE_NUMPY)
        text = nested[2:-2].replace(b"],[", b"\n")
        # The header waits for the first row, which signs the file. A run without one leaves it empty.
        if self.header:
            text, self.header = self.header + CSV_FIRST_TIME.encode() + text.removeprefix(b"0.0"), b""
        self.file.write(text + b"\n")


def csv_cell(name: str) -> str:
    """A name that a spreadsheet shows as text, and never runs as a formula."""
    name = "'" + name if name.lstrip()[:1] in "=+-@" else name
    return '"' + name.replace('"', '""') + '"' if any(mark in name for mark in '",;') else name
