"""What a law's set and metric are like at its start, which shapes the step that is written for it."""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import excess, is_affine, jacobian_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.laws.slots import Chart, Group


def fixed_rows(rows: Sequence[sp.Expr], group: Group) -> dict[int, sp.Expr]:
    """The rows that depend on no signal, by position, at the tunables' declared values."""
    nominal = enumerate(row.xreplace(group.tunables) for row in rows)
    return {i: row for i, row in nominal if all(symbol in group.start for symbol in symbols_in(row))}


def tight_rows(rows: Sequence[sp.Expr], group: Group) -> list[int]:
    """Rows that no point of the set is strictly inside, such as the two halves of an equality."""
    known = set(rows)
    paired = [i for i, row in enumerate(rows) if -row in known]
    fixed = fixed_rows(rows, group).items()
    touching = {i: row for i, row in fixed if excess(row, group.start) == 0}
    if len(touching.keys() - paired) < 2:
        return paired
    import scipy.optimize  # slow to import, and few sets get here

    # Along some direction from the start, every row that is not tight falls, and so can fall by 1.
    normals = _at_start(jacobian_of(cells_of(list(touching.values())), group.symbols), group)
    normals /= np.maximum(np.abs(normals).max(axis=1, keepdims=True), 1e-300)
    count, size = normals.shape
    bounds = [(None, None)] * size + [(0, 1)] * count
    falls = scipy.optimize.linprog(
        [0] * size + [-1] * count, np.hstack([normals, np.eye(count)]), [0] * count, bounds=bounds
    )
    return sorted({*paired, *(i for i, fall in zip(touching, falls.x[size:], strict=True) if fall < 0.5)})


def reach_at_start(chart: Chart, row: sp.Expr, group: Group) -> float:
    """∇gᵀW∇g, for the mobility W. Where the start says nothing, the gradient and W count as of size 1."""
    normal = _at_start(jacobian_of(cells_of([row]), group.symbols), group)[0]
    if not is_affine(row, group.symbols) or not np.isfinite(normal).all():
        normal = np.array([float(row.has(symbol)) for symbol in group.symbols])
        normal /= np.linalg.norm(normal)
    metric = _at_start(chart.bend(group.symbols), group)
    diagonal = np.diag(metric) if metric.ndim == 2 else metric
    normal = normal / np.sqrt(np.where(np.isfinite(diagonal) & (diagonal > 0), diagonal, 1))
    gain = _at_start(chart.gain, group)
    return float(normal @ (gain @ normal if gain.ndim == 2 else gain * normal)) or 1.0


def _at_start(cells: Cells, group: Group) -> Array:
    """NaN where that depends on a signal, or is not a real number."""
    values = map_cells(lambda cell: cell.xreplace({**group.start, **group.tunables}), cells)
    return map_cells(lambda value: float(value) if value.is_number and value.is_real else np.nan, values).astype(float)
