"""A sweep's table as CSV, in which text stays text and numbers read back exactly."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptgen.files import SWEEP_CSV_MARK, replacing
from adaptgen.running.results import csv_cell

if TYPE_CHECKING:
    import pandas as pd

_CELLS_AT_ONCE = 2**16


def write_table(table: "pd.DataFrame", path: Path) -> None:
    rows = max(1, _CELLS_AT_ONCE // table.shape[1])
    with replacing(path) as file:
        file.write((",".join(map(csv_cell, table.columns)) + "\n").encode())
        for first in range(0, len(table), rows):
            columns = [_cells(column) for _, column in table.iloc[first : first + rows].items()]
            if not first:
                columns[1][0] = np.format_float_positional(table.iloc[0, 1], trim="0") + SWEEP_CSV_MARK
            file.write("".join(",".join(row) + "\n" for row in zip(*columns, strict=True)).encode())


def _cells(column: "pd.Series[Any]") -> list[str]:
    spell = csv_cell if column.dtype == "category" else repr
    return ["" if missing else spell(value) for value, missing in zip(column.tolist(), column.isna(), strict=True)]
