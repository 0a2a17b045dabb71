"""What every kind of log looks like to the reader, and the limits that docs/logs.md lists."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.errors import AdaptgenError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Cells = NDArray[Any]

CHUNK_ROWS = 2**15  # so that a chunk stays in the cache while its columns are put side by side
LINE_LENGTH = 1_000_000
COLUMNS = 20_000
LINES_ABOVE_DATA = 2_000
TEXT_BYTES = 2**38
ARRAY_BYTES = 2**30  # unpacked, because such a file is loaded whole


@dataclass(frozen=True)
class Block:
    """Consecutive data rows. A cell that holds no number is NaN."""

    lines: Integers
    numbers: dict[int, Floats]
    times: dict[int, Cells]
    """As the log has them: numbers, text, datetime64 or timedelta64."""
    decimal: str = "."


class Table(ABC):
    label: str
    names: list[str]
    """Empty for a column that has only its number."""
    units: dict[int, str]
    """From a row of units."""
    row_word = "row"

    @abstractmethod
    def blocks(self, numbers: Sequence[int], times: Sequence[int]) -> Iterator[Block]:
        """The given columns, from the first row on."""

    @abstractmethod
    def first_cell(self, column: int) -> str: ...

    def name(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def listed(self, columns: Sequence[int]) -> str:
        more = f" and {len(columns) - 40:,} more" if len(columns) > 40 else ""
        return ", ".join(repr(self.name(column)[:80]) for column in columns[:40]) + more

    def error(self, cause: str, remedy: str = "", line: int | None = None) -> AdaptgenError:
        where = "" if line is None else f", row {line}"
        return AdaptgenError(f"{self.label}{where}: {cause}", remedy)
