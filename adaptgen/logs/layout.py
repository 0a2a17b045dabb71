"""Finds the separator, the header, the units and the first data row in the first lines of a text file."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from adaptgen.logs.names import entry, is_unit, stem_and_unit, time_unit
from adaptgen.logs.numerals import readings
from adaptgen.logs.stamps import is_stamp

SPACES = " "
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
# A spreadsheet's #N/A or #DIV/0! is a cell.
COMMENT = r"[ \t]*(?:#(?!N/A|NV\b|[A-Z/0]+[!?])|%|//|```)"
# The spaces inside a time stamp, which must not split it when spaces separate the columns.
SPACED_STAMP = re.compile(r"(?<!\S)(\d{1,4}[-/.]\d\d?[-/.]\d{1,4} \d\d?:\d\d\S*(?: [AP]M)?)")
_NO_VALUE = re.compile(r"[-+]?(?:nan|inf|infinity)|n/?a|null|none|#.*|", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    units: dict[int, str]
    start: int
    """The number of lines above the data."""
    sample: list[list[str]]
    comments: bool
    """False if the data rows themselves start like comments."""
    joins_stamps: bool
    merit: tuple[float, ...]


def find_layout(lines: list[str], wanted: set[str]) -> Layout | None:
    """The best reading of the lines. `wanted` has the folded names that the header is expected to hold."""
    present = [each for each in _SEPARATORS if each in ("\t", SPACES) or any(each in line for line in lines)]
    layouts = [_layout(lines, each, wanted, False) for each in present]
    if any(SPACED_STAMP.search(line) for line in lines[-20:]):
        layouts.append(_layout(lines, SPACES, wanted, True))
    _is_value.cache_clear()
    return max(filter(None, layouts), key=lambda layout: layout.merit, default=None)


def split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == SPACES else [cell.strip() for cell in line.split(separator)]
    line = line.replace("\t", " ").strip() if separator == SPACES else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


@lru_cache(maxsize=1 << 14)
def _is_value(cell: str) -> bool:
    number, _, unit = cell.rpartition(" ")
    return bool(readings(cell) or (readings(number) and is_unit(unit))) or is_stamp(cell)


def _width(cells: list[str]) -> int:
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at]), 0)


def _layout(lines: list[str], separator: str, wanted: set[str], joins_stamps: bool) -> Layout | None:
    marked = {at for at, line in enumerate(lines) if re.match(COMMENT, line)}
    filled = [at for at, line in enumerate(lines) if line.strip(" \t" + separator)]
    comments = not marked.issuperset(filled)
    if not comments or (len(marked) == len(filled) - 1 > 1 and filled[0] not in marked and filled[-1] in marked):
        comments, marked = False, set()
    texts = {at: SPACED_STAMP.sub(r'"\1"', lines[at]) if joins_stamps else lines[at] for at in filled}
    rows = {at: split(text, separator) for at, text in texts.items() if at not in marked}

    # The last lines show what a data row looks like, whatever stands above the header.
    tail = [cells for cells in list(rows.values())[-30:] if any(map(_is_value, cells))]
    if not tail:
        return None
    usual = Counter(len(cells) for cells in reversed(tail[-9:])).most_common(1)[0][0]
    tail = [cells for cells in tail if len(cells) == usual][-9:]
    width = max(map(_width, tail))
    counts = [sum(_is_value(cells[at]) for cells in tail) for at in range(width)]
    numeric = [at for at, count in enumerate(counts) if 2 * count > max(counts)]

    def is_data(cells: list[str]) -> bool:
        typical = [cells[at] for at in numeric[:50] if at < len(cells)]
        return (
            2 * len(typical) > len(numeric[:50])
            and any(map(_is_value, typical))
            and all(_is_value(cell) or _NO_VALUE.fullmatch(cell) for cell in typical)
        )

    # A lone row of numbers may be one of the logger's settings, so the data begin with three together.
    order = list(rows)
    data = [is_data(rows[at]) for at in order]
    # A table of settings may stand above a header that names what is wanted.
    named = (at for at, plain in zip(order, data, strict=True) if not plain and _hits(rows[at], wanted) > 1)
    first = next(named, 0)
    if any(_hits(_names(lines[at], separator, width, True), wanted) > 1 for at in marked if at < first):
        first = 0
    body = next((at for n, at in enumerate(order) if at >= first and all(data[n : n + 3])), order[-1] + 1)
    above_data = {at for at, plain in zip(order, data[1:], strict=False) if plain}
    candidates = []
    for at in (at for at in filled if at < body and (at in marked or not is_data(rows[at]))):
        names = _names(lines[at], separator, width, at in marked)
        hits = _hits(names, wanted)
        fits = _width(names) == width or len(names) == usual
        wordy = not any(map(_is_value, names))
        if hits or (wordy and (fits or (at not in marked and separator != SPACES and _width(names) > 1))):
            rank = (hits, wordy, fits, not all(is_unit(name) for name in names if name))
            # Among equals, the first with data right below it, or else the last.
            candidates.append((rank, len(lines) * 2 - at if hits and at in above_data else at, at, names))

    units: dict[int, str] = {}
    if candidates:
        (hits, _, fits, _), _, _, names = max(candidates)
        start = 1 + next(at for _, _, at, same in candidates if same == names)
        above = rows.get(start - 2, [])
        if len(above) == len(names) > 1 and all(map(is_unit, filter(None, above))):
            units = {column: cell for column, cell in enumerate(above) if cell.strip("-=:")}
        for at in (at for at in filled if start <= at < body):
            cells = split(re.sub("^" + COMMENT, "", lines[at]), separator)
            if any(_is_value(cell) and cell != "1" for cell in cells) or not any(map(is_unit, cells)):
                if at in marked:
                    continue
                break
            if len(cells) == len(names) or (separator != SPACES and at not in marked):
                units = {column: cell for column, cell in enumerate(cells) if cell.strip("-=:")} | units
            start = at + 1
        # Under a separator that ends every line there is no column.
        names = names[: max(_width(names), min(width, len(names)))]
    else:
        hits, fits, names = 0, False, [""] * width
        start = next((at for at in order if is_data(rows[at])), order[0])
    sample = [cells for at, cells in rows.items() if at >= start]
    merit = (hits, fits and (hits > 0 or width > 1), len(numeric), len(numeric) / width)
    return Layout(separator, names, units, start, sample, comments, joins_stamps, merit)


def _hits(names: list[str], wanted: set[str]) -> int:
    """How many of the names are of signals or of time."""
    stems = {stem_and_unit(name)[0] for name in names if not _is_value(name)}
    return sum(stem in wanted or (entry(stem) or [""])[0] in wanted or time_unit(stem) is not None for stem in stems)


def _names(line: str, separator: str, width: int, marked: bool) -> list[str]:
    """The line read as a header. In a comment or above aligned columns, it may be split in its own way."""
    text = re.sub(rf"^{COMMENT}[#%]* *(?:(?i:columns|fields): *)?", "", line) if marked else line
    names = split(text, separator)
    if separator == SPACES:
        ways = [
            re.findall(r"\S+(?: (?:\([^()]*\)|\[[^\[\]]*\]|/ \S+))?", text) if '"' not in text else names,
            re.split(r"\s{2,}|\t", text.strip()),
            split(line, separator),
        ]
        names = next((way for way in ways if len(way) == width), ways[0])
    if marked and len(names) < width:
        return next((way for each in _SEPARATORS if len(way := split(text, each)) == width), names)
    return names
