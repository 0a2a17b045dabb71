"""What a simulation gives back, and its CSV form."""

from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import orjson
from numpy.typing import NDArray

from adaptgen.algebra.symbols import element_name
from adaptgen.files import CSV_FIRST_TIME
from adaptgen.model.declarations import Declaration

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Divergence:
    time: float
    signal: str
    message: str


@dataclass(frozen=True)
class Simulation:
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
    """Samples at which a law kept its last feasible estimates."""

    def __getitem__(self, name: str) -> Array:
        return self.signals[name]

    def __repr__(self) -> str:
        ending = f", {self.divergence.message}" if self.divergence else ""
        return f"<Simulation of {self.scenario}: {self.steps} steps of {', '.join(self.signals)}{ending}>"

    def to_json(self) -> dict[str, Any]:
        keys = ("scenario", "backend", "precision", "steps", "final", "peak", "rms", "not_learned")
        return {key: getattr(self, key) for key in keys} | {"divergence": self.divergence and vars(self.divergence)}


def column_names(signals: list[Declaration]) -> list[str]:
    return [element_name(each.name, index) for each in signals for index in np.ndindex(each.shape)]


class CsvWriter:
    """Writes samples as they come, so that a run of any length is saved whole."""

    def __init__(self, file: BinaryIO, columns: list[str]) -> None:
        time = "time"
        while time in columns:
            time += "_s"
        self.file, self.header = file, (",".join(map(_cell, [time, *columns])) + "\n").encode()

    def write(self, rows: Array) -> None:
        # orjson prints floats exactly and many times faster than numpy or csv can.
        nested = orjson.dumps(np.ascontiguousarray(rows), option=orjson.OPT_SERIALIZE_NUMPY)
        text = nested[2:-2].replace(b"],[", b"\n")
        # The header waits for the first row, which signs the file. A run without one leaves it empty.
        if self.header:
            text, self.header = self.header + CSV_FIRST_TIME.encode() + text.removeprefix(b"0.0"), b""
        self.file.write(text + b"\n")


def _cell(name: str) -> str:
    """A name that a spreadsheet shows as text, and never runs as a formula."""
    name = "'" + name if name.lstrip()[:1] in "=+-@" else name
    return '"' + name.replace('"', '""') + '"' if any(mark in name for mark in '",;') else name
