"""A time column as seconds since the first kept row, without losing digits to a large origin."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from adaptgen.logs.matching import TimeColumn
from adaptgen.logs.names import SECONDS
from adaptgen.logs.numerals import Numerals, readings
from adaptgen.logs.stamps import MISSING, Stamps, is_stamp
from adaptgen.logs.table import Block, Cells, Floats, Integers, Table

_LARGE = 1e5  # from here on, subtracting the origin in float64 would show in the intervals
_NO_SECONDS = 1e11  # 3,000 years


class Clock:
    """Holds each instant as a whole number of units and a fraction, which is NaN where the cell is unusable."""

    def __init__(self, table: Table, time: TimeColumn) -> None:
        self.table, self.time, self.name = table, time, table.name(time.column)
        self.columns = [time.column] if time.date is None else [time.column, time.date]
        self.numerals, self.stamps = Numerals(table), Stamps(table, self.name, time.unit, self._again)
        self.stamped: bool | None = None
        self.dated = False
        self.origin: tuple[int, float, Fraction] | None = None

    def read(self, block: Block) -> tuple[Integers, Floats]:
        cells = block.times[self.time.column]
        if self.stamped is None:
            self._recognize(block)
        if cells.dtype.kind in "mM":
            whole = cells.astype(f"{cells.dtype.kind}8[ns]").view(np.int64)
        elif self.stamped:
            whole = self.stamps.nanoseconds(self._joined(block), block.lines)
        else:
            self.numerals.decimal = block.decimal
            return self._numbers(cells, block.lines)
        return whole, np.where(whole == MISSING, np.nan, 0.0)

    def seconds(self, whole: Integers, fraction: Floats, lines: Integers) -> Floats:
        if self.origin is None:
            self.origin = int(whole[0]), float(fraction[0]), self._unit(whole[0] + fraction[0], int(lines[0]))
        start, part, unit = self.origin
        return ((whole - start) + (fraction - part)) * unit.numerator / unit.denominator

    def _recognize(self, block: Block) -> None:
        cells = block.times[self.time.column]
        if cells.dtype.kind in "mM":
            self.stamped = True
            return
        texts = [cell for cell in cells[:1000] if isinstance(cell, str)] if cells.dtype.kind == "O" else []
        stamps = [text for text in texts if is_stamp(text)]
        if stamps or any(readings(str(cell)) for cell in cells):
            self.stamped = len(stamps) > sum(bool(readings(text)) for text in texts)
        if self.stamped and self.time.date is not None:
            dates = block.times[self.time.date][:1000]
            self.dated = ":" in stamps[0][:4] and any(is_stamp(_date(each)) for each in dates)

    def _joined(self, block: Block) -> Cells:
        cells = block.times[self.time.column].astype(object)
        if not self.dated or self.time.date is None:
            return cells
        pairs = zip(block.times[self.time.date], cells, strict=True)
        return np.array([f"{_date(day)} {clock}" for day, clock in pairs], object)

    def _again(self) -> Iterator[Cells]:
        return map(self._joined, self.table.blocks([], self.columns))

    def _numbers(self, cells: Cells, lines: Integers) -> tuple[Integers, Floats]:
        if cells.dtype.kind == "i" or (cells.dtype.kind == "u" and cells.max() < 2**63):
            return cells.astype(np.int64), np.zeros(len(cells))
        values = self.numerals.floats(self.time.column, cells, lines)
        large = (np.abs(values) >= _LARGE) & (np.abs(values) < 9e18)
        whole = np.where(large, values, 0).astype(np.int64)
        fraction = values - whole
        if not large.any():
            return whole, fraction
        # A decimal such as 1772618400.01 is recovered from the float64 nearest to it.
        spacing = np.spacing(np.abs(values[large]).max())
        rounded = fraction.round(max(0, int(-np.log10(spacing))))
        fraction = np.where(large & (np.abs(rounded - np.nan_to_num(fraction)) <= spacing / 2), rounded, fraction)
        if cells.dtype.kind == "O":
            rows = np.flatnonzero(large)
            for row, cell, near in zip(rows.tolist(), cells[rows], whole[rows].tolist(), strict=True):
                digits, _, decimals = str(cell).strip().replace(",", ".").partition(".")
                if digits.isdecimal() and abs(int(digits) - near) <= spacing + 1 and (decimals + "0").isdecimal():
                    whole[row], fraction[row] = int(digits), float("0." + decimals)
        return whole, fraction

    def _unit(self, first: float, line: int) -> Fraction:
        unit = self.time.unit
        if self.stamped:
            return SECONDS["ns"]
        if unit in SECONDS:
            return SECONDS[unit]
        if unit and unit not in ("utc", "unix", "epoch"):
            raise self.table.error(
                f"{self.name!r} is in {unit!r}, which is not a known unit of time",
                f"give ns, us, ms, s, min, h or d, as in --map 't={self.name}:ms', or ignore it with --map t=none",
            )
        if abs(first) >= _NO_SECONDS:
            likely = "ms" if first < 1e14 else "us" if first < 1e17 else "ns"
            raise self.table.error(
                f"{self.name!r} has no unit, and {Decimal(first):.3e} is too large to be seconds",
                f"give the unit. For a count since 1970 it is --map 't={self.name}:{likely}'",
                line,
            )
        return SECONDS["s"]


def _date(cell: object) -> str:
    return str(cell).partition("T00:00:00")[0].removesuffix(" 00:00:00")


class Timeline:
    """The time of the kept rows. It must increase, and every other column that looks like time must agree."""

    def __init__(self, table: Table, times: list[TimeColumn]) -> None:
        self.table = table
        self.clock, *self.rivals = (Clock(table, time) for time in times)
        self.columns = sorted({column for clock in (self.clock, *self.rivals) for column in clock.columns})
        self.last, self.last_line = -np.inf, 0
        self.offsets: dict[str, float] = {}

    def advance(self, block: Block, keep: NDArray[np.bool_]) -> Floats:
        """Clears `keep` where a row has no time, and gives the seconds of the rows that remain."""
        whole, fraction = self.clock.read(block)
        if (first := np.flatnonzero(np.isfinite(fraction))[:1]).size:
            # The origin is the first time stamp, whether or not the rest of its row can be used.
            self.clock.seconds(whole[first], fraction[first], block.lines[first])
        keep &= np.isfinite(fraction)
        if not keep.any():
            return np.empty(0)
        lines = block.lines[keep]
        seconds = self.clock.seconds(whole[keep], fraction[keep], lines)
        for rival in self.rivals:
            self._compare(rival, block, keep, seconds)
        steps = np.diff(seconds, prepend=self.last)
        if (wrong := np.flatnonzero(steps <= 0)).size:
            row = wrong[0]
            before = f"{self.table.row_word} {lines[row - 1] if row else self.last_line}"
            if steps[row] == 0:
                cause = f"the time stamp in {self.clock.name!r} repeats that of {before}"
                remedy = "remove repeated rows, log time with more digits, or ignore time with --map t=none"
            else:
                cause = f"time runs backwards: {self.clock.name!r} is {-steps[row]:.6g} s earlier than at {before}"
                remedy = "sort the rows by time, or split the log where the clock started again"
            raise self.table.error(cause, remedy, int(lines[row]))
        self.last, self.last_line = seconds[-1], int(lines[-1])
        return seconds

    def _compare(self, rival: Clock, block: Block, keep: NDArray[np.bool_], seconds: Floats) -> None:
        whole, fraction = rival.read(block)
        both = keep & np.isfinite(fraction)
        if not both.any():
            return
        lines = block.lines[both]
        gap = rival.seconds(whole[both], fraction[both], lines) - seconds[both[keep]]
        gap -= self.offsets.setdefault(rival.name, gap[0])
        step = np.median(np.abs(np.diff(seconds))) if len(seconds) > 1 else abs(seconds[0] - self.last)
        if (wrong := np.flatnonzero(np.abs(gap) > step / 100)).size:
            names = self.clock.name, rival.name
            choices = names if names[0] != names[1] else (self.clock.time.column + 1, rival.time.column + 1)
            raise self.table.error(
                f"the time is ambiguous: {names[0]!r} and {names[1]!r} both look like time, and they disagree",
                f"choose one: --map 't={choices[0]}' or --map 't={choices[1]}'",
                int(lines[wrong[0]]),
            )
