"""Opens a log of any kind, and hands out its usable rows."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from adaptgen.errors import AdaptgenError
from adaptgen.logs import arrays
from adaptgen.logs.clock import Timeline
from adaptgen.logs.matching import Matcher, Signal
from adaptgen.logs.names import folded, stem_and_unit
from adaptgen.logs.table import CHUNK_ROWS, TEXT_BYTES, Floats, Integers, Table
from adaptgen.logs.text import TextTable

_NAMED_SKIPS = 5


@dataclass(frozen=True)
class Chunk:
    time: Floats | None
    """Seconds since the first kept row, strictly increasing. None if the log has no time column."""
    index: Integers
    """The position of each row among the data rows. A skipped row leaves a gap."""
    values: dict[str, Floats]


class Log:
    """`rows`, `skipped_rows` and `first_skipped` are complete once `chunks()` is exhausted."""

    def __init__(self, table: Table, signals: Sequence[Signal], mapping: Mapping[str, str]) -> None:
        matcher = Matcher(table, signals, mapping)
        self._table, self._matched, self._times = table, matcher.columns, matcher.times()
        self._vectors = {signal.name for signal in signals if signal.size is not None}
        self.label = table.label
        self.columns = {name: [table.name(column) for column in columns] for name, columns in self._matched.items()}
        self.time_column = table.name(self._times[0].column) if self._times else None
        self.maybe_time, self.row_word = matcher.maybe_time(), table.row_word
        self.rows = self.skipped_rows = 0
        self.first_skipped: list[int] = []

    def chunks(self) -> Iterator[Chunk]:
        self.rows, self.skipped_rows, self.first_skipped = 0, 0, []
        used = sorted({column for columns in self._matched.values() for column in columns})
        timeline = Timeline(self._table, self._times) if self._times else None
        barren = set(used)
        for block in self._table.blocks(used, timeline.columns if timeline else []):
            keep = np.ones(len(block.lines), bool)
            if not keep.size:
                continue
            for column in used:
                finite = np.isfinite(block.numbers[column])
                keep &= finite
                if finite.any():
                    barren.discard(column)
            time = timeline.advance(block, keep) if timeline else None
            kept, before = np.flatnonzero(keep), self.rows + self.skipped_rows
            self.rows += len(kept)
            self.skipped_rows += len(keep) - len(kept)
            self.first_skipped += block.lines[~keep][: _NAMED_SKIPS - len(self.first_skipped)].tolist()
            for start in range(0, len(kept), CHUNK_ROWS):
                part = slice(start, start + CHUNK_ROWS)
                values, taken = {}, part if keep.all() else kept[part]
                for name, columns in self._matched.items():
                    entries = [block.numbers[column][taken] for column in columns]
                    values[name] = np.column_stack(entries) if name in self._vectors else entries[0].copy()
                yield Chunk(None if time is None else time[part], kept[part] + before, values)
        if not self.rows:
            raise self._nothing_usable(sorted(barren), used)

    def _nothing_usable(self, barren: list[int], used: list[int]) -> AdaptgenError:
        table = self._table
        if not self.skipped_rows:
            return table.error("there is no usable row: the log has no data rows", "check that it was saved whole")
        if barren:
            cause = f"{table.name(barren[0])!r} never holds a number; its first cell is {table.first_cell(barren[0])!r}"
        else:
            columns = table.listed([time.column for time in self._times[:1]] + used)
            cause = f"each of the {self.skipped_rows:,} rows has an empty or unreadable cell in one of {columns}"
            cause += f"; the first time is {table.first_cell(self._times[0].column)!r}" if self._times else ""
        return table.error(f"there is no usable row: {cause}", "check the columns, or choose others with --map")


def open_log(source: object, signals: Sequence[Signal], mapping: Mapping[str, str] | None = None) -> Log:
    """Matches the columns at once. Faults in the rows are raised by `chunks()`, when it reaches them."""
    mapping = mapping or {}
    return Log(_table(source, signals, mapping), signals, mapping)


def _table(source: object, signals: Sequence[Signal], mapping: Mapping[str, str]) -> Table:
    if isinstance(source, str | os.PathLike):
        mapped = (part for value in mapping.values() for part in (str(value), *str(value).replace(":", ",").split(",")))
        wanted = {folded(signal.name) for signal in signals} | {stem_and_unit(part)[0] for part in mapped}
        return _file(os.fsdecode(source), {name for name in wanted if name and not name.isdecimal()})
    if isinstance(source, Mapping):
        return arrays.from_variables("the arrays", source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return arrays.from_variables("the array", {name: source[name] for name in source.dtype.names})
    if isinstance(source, np.ndarray) and source.ndim == 2:
        if not mapping:
            raise AdaptgenError(
                "the columns of a plain array have no names",
                "map each signal to a column number, counted from 1, or pass a dict of arrays",
            )
        return arrays.from_matrix("the array", source.view(np.ndarray) if isinstance(source, np.matrix) else source)
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        return arrays.from_frame(source)
    raise AdaptgenError(
        f"this {type(source).__name__} is not a log",
        "pass a path, a data frame, a dict of arrays, a structured array or a 2-D array",
    )


def _file(path: str, wanted: set[str]) -> Table:
    suffix = os.path.splitext(path)[1].lower()
    if not os.path.isfile(path):
        cause = "it is a folder or a stream" if os.path.exists(path) else "there is no such file"
        raise AdaptgenError(f"cannot read {path}: {cause}", "give the path of a log file")
    if suffix in (".xls", ".xlsx", ".ods", ".parquet", ".h5", ".npy", ".json", ".jsonl", ".gz", ".zip"):
        raise AdaptgenError(f"{path}: adaptgen does not read {suffix} files", "save the log as CSV, .npz or .mat")
    if (size := os.path.getsize(path)) > TEXT_BYTES:
        raise AdaptgenError(f"{path} has {size:,} bytes, and the limit is {TEXT_BYTES:,}", "replay it in parts")
    try:
        return arrays.from_file(path, suffix) if suffix in (".npz", ".mat") else TextTable(path, wanted)
    except OSError as error:
        raise AdaptgenError(f"cannot read {path}: {error.strerror}") from error
