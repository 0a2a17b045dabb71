"""Dates and times of day, written as text, turned into nanoseconds."""

import re
import warnings
from collections.abc import Callable, Iterator
from datetime import date
from fractions import Fraction

import numpy as np

from adaptgen.logs.names import SECONDS
from adaptgen.logs.table import Cells, Integers, Table

DAY = 86_400 * 10**9
MISSING = np.iinfo(np.int64).min  # numpy's NaT

_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,5}):([0-5]?\d)(?::([0-5]?\d|60))?(?:[.,:](\d+))?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt|[a-z]{1,2}[esd]t)?(?:([-+])(\d\d):?(\d\d)?)?(?![\d:])",
    re.IGNORECASE,
)
_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})")
_DURATION = re.compile(rf"\s*(-?\d{{1,9}}(?:\.\d{{1,20}})?) ?({'|'.join(SECONDS)})\s*")  # as MATLAB writes: 0.5 sec
_DAYS = re.compile(r"(\d{1,4}) days?")
_MONTH = re.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b", re.IGNORECASE)
_ISO = re.compile(r"\s*\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?|\d{8}T\d{6}\S*")


def is_stamp(cell: str) -> bool:
    """Whether the cell holds a date or a time of day, and no other words."""
    if len(cell) > 60:
        return False
    day, clock = _split(cell)
    if _DATE.fullmatch(day) or _DAYS.fullmatch(day) or _ISO.fullmatch(cell):
        return True
    return bool(_MONTH.search(day) and len(re.findall(r"\d+", day)) == 2) if day else clock is not None


def _split(cell: str) -> tuple[str, int | None]:
    """The text of the date, and the nanoseconds into that day."""
    found = _CLOCK.search(cell)
    if not found:
        if (span := _DURATION.fullmatch(cell)) and abs(length := Fraction(span[1]) * SECONDS[span[2]]) < 1e8:
            return "", round(length * 10**9)
        return cell.strip(), None
    day = (cell[: found.start()].removesuffix("T") + cell[found.end() :]).strip(" ,_-[]")
    if len(day) == 8 and day.isdecimal():
        day = f"{day[:4]}-{day[4:6]}-{day[6:]}"
    first, second, third, fraction, half, sign, zone_hours, zone_minutes = found.groups()
    hours, minutes, seconds = int(first), int(second), int(third or 0)
    if fraction and not third:  # a spreadsheet's mm:ss.0
        hours, minutes, seconds = 0, hours, minutes
    if half:
        hours = hours % 12 + 12 * (half.lower() == "p")
    if sign:
        minutes -= int(sign + "1") * (60 * int(zone_hours) + int(zone_minutes or 0))
    clock = (3600 * hours + 60 * minutes + seconds) * 10**9 + int((fraction or "")[:9].ljust(9, "0"))
    return day, -clock if cell.lstrip().startswith("-") else clock


def _day(text: str, order: str) -> int | None:
    """Days since 1970."""
    import pandas as pd

    try:
        if found := _DATE.fullmatch(text):
            day, month, year = int(found[1]), int(found[3]), int(found[4])
            if len(found[1]) == 4:
                day, year = year, day
            elif order == "mdy":
                day, month = month, day
            when = date(year + 2000 * (year < 100), month, day)
        elif _MONTH.search(text):
            with warnings.catch_warnings(action="ignore"):
                when = pd.Timestamp(text).date()
        elif found := _DAYS.fullmatch(text):
            return int(found[1])
        else:
            return None
    except (ValueError, OverflowError):
        return None
    # Nanoseconds since 1970 fit in int64 only for these years.
    return (when - date(1970, 1, 1)).days if 1700 < when.year < 2250 else None


class Stamps:
    """Reads one column, block after block. `again` gives all its cells anew, to settle the order of day and month."""

    def __init__(self, table: Table, name: str, order: str, again: Callable[[], Iterator[Cells]]) -> None:
        self.table, self.name, self.again = table, name, again
        self.order = order if order in ("dmy", "mdy") else ""
        self.first: str | None = None
        self.iso = False
        self.previous: int | None = None
        self.turns = 0

    def nanoseconds(self, cells: Cells, lines: Integers) -> Integers:
        import pandas as pd

        if self.first is None:
            cell = next((cell for cell in cells if isinstance(cell, str) and is_stamp(cell)), None)
            if cell is None:
                return np.full(len(cells), MISSING)
            self.first, self.iso = _split(cell)[0], bool(_ISO.fullmatch(cell))
        result = np.full(len(cells), MISSING)
        if self.iso:
            parsed = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
            parsed = parsed.where((parsed.year > 1700) & (parsed.year < 2250))
            result = parsed.as_unit("ns").asi8.copy()
        days: dict[str, int | None] = {}
        for row in np.flatnonzero(result == MISSING).tolist():
            if not isinstance(cell := cells[row], str):
                continue
            text, clock = _split(cell)
            if not self.first:
                if not text and clock is not None:
                    result[row] = self._unwrapped(clock, cell)
                continue
            if text not in days:
                days[text] = self._days(text, int(lines[row]))
            if (day := days[text]) is not None:
                result[row] = day * DAY + (clock or 0)
        return result

    def _unwrapped(self, clock: int, cell: str) -> int:
        """A clock without a date starts again at midnight, and mm:ss.0 on the hour."""
        if self.previous is not None and clock < self.previous and ":" in cell:
            period = DAY if cell.count(":") > 1 or not re.search("[.,]", cell) else DAY // 24
            if self.previous < period and self.previous - clock > period * 23 // 24:
                self.turns += period
        self.previous = clock
        return clock + self.turns

    def _days(self, text: str, line: int) -> int | None:
        assert self.first is not None
        order = self.order or ("dmy" if _day(self.first, "dmy") is not None else "mdy")
        gaps = {_gap(self.first, text, each) for each in ("dmy", "mdy") if _day(self.first, each) is not None}
        if not self.order and len(gaps) > 1:
            order = self.order = self._settled(text, line)
        # Counted from one fixed reading of the first date, so that settling the order later moves no earlier row.
        start = _day(self.first, "dmy")
        start, gap = _day(self.first, "mdy") if start is None else start, _gap(self.first, text, order)
        return None if start is None or gap is None else start + gap

    def _settled(self, text: str, line: int) -> str:
        dates = {_split(cell)[0] for cells in self.again() for cell in cells if isinstance(cell, str)}
        dmy, mdy = (sum(_day(each, order) is not None for each in dates) for order in ("dmy", "mdy"))
        if dmy != mdy:
            return "dmy" if dmy > mdy else "mdy"
        if "." in text:  # no country puts the month first between dots
            return "dmy"
        raise self.table.error(
            f"the time from {self.first} to {text} is ambiguous: the day or the month could come first",
            f"say which: --map 't={self.name}:dmy' or --map 't={self.name}:mdy'",
            line,
        )


def _gap(first: str, second: str, order: str) -> int | None:
    start, end = _day(first, order), _day(second, order)
    return None if start is None or end is None else end - start
