"""Numbers as people write them: with decimal commas, grouped digits and other minus signs."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from adaptgen.logs.names import bare_unit, folded, stem_and_unit
from adaptgen.logs.table import Cells, Floats, Integers, Table

_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:,\d\d)*(?:[, '’]\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[. '’]\d{3})+(?:,\d*)?"),
}


def readings(cell: str) -> dict[str, str]:
    """The cell as Python writes a number, for each decimal mark under which it is one.

    >>> readings("1,234"), readings("(0,5)"), readings("off")
    ({'.': '1234', ',': '1.234'}, {',': '-0.5'}, {})
    """
    if len(cell) > 400:
        return {}
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").replace("–", "-")
    text = text.replace("d+", "e+").replace("d-", "e-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    found = {}
    for mark, other in (".,", ",."):
        if other not in text and _PLAIN.fullmatch(plain := text.replace(mark, ".")):
            found[mark] = plain
        elif _GROUPED[mark].fullmatch(text):
            found[mark] = re.sub(f"[{other} '’]", "", text).replace(mark, ".")
    return found


def evident_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell) and len(found := readings(cell)) == 1:
            return next(iter(found))
    return None


class Numerals:
    """Turns cells into numbers, and remembers which decimal mark each column has shown."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.marks: dict[int, str | None] = {}
        self.decimal = "."

    def learn(self, column: int, cells: Iterable[object]) -> None:
        self.marks[column] = self.marks.get(column) or evident_mark(cells)
        if self.marks[column] == ",":
            self.decimal = ","

    def floats(self, column: int, cells: Cells, lines: Integers) -> Floats:
        if cells.dtype.kind in "biuf":
            return cells.astype(np.float64, copy=False)
        items = cells.tolist()
        self.learn(column, items)
        mark = self.marks[column] or self.decimal
        other = "," if mark == "." else "."
        values = []
        for row, cell in enumerate(items):
            try:
                if not isinstance(cell, str):
                    values.append(float(cell))
                elif other in cell or "_" in cell:
                    values.append(self._spelled(column, cell, lines[row]))
                else:
                    values.append(float(cell.replace(mark, ".")))
            except (ValueError, TypeError, OverflowError):
                values.append(self._spelled(column, cell, lines[row]) if isinstance(cell, str) else math.nan)
        return np.array(values, np.float64)

    def _spelled(self, column: int, cell: str, line: int) -> float:
        unit = bare_unit(self.table.units.get(column, "")) or stem_and_unit(self.table.names[column])[1]
        found = readings(cell) or readings(folded(cell).removesuffix(unit))
        if len(set(found.values())) < 2:
            return float(next(iter(found.values()), "nan"))
        if mark := self.marks[column] or (self.decimal if self.decimal in cell else None):
            return float(found[mark])
        raise self.table.error(
            f"{cell.strip()!r} in {self.table.name(column)!r} is ambiguous: "
            f"it is {found['.']} with a decimal point and {found[',']} with a decimal comma",
            "save the log with decimal points and without thousands separators",
            int(line),
        )
