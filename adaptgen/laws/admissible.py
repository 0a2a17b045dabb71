"""Checks that need numbers: is the set convex and not empty, does it hold the start, and is the metric definite?

They refuse only with a point that shows the fault. What they cannot fault is left for the verifier to prove.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import definiteness, is_affine, is_convex, jacobian_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.matrices import compact
from adaptgen.algebra.probing import POINTS, inside, least_curvature, points_near
from adaptgen.algebra.signs import Positivity
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Chart, Group

_ROUNDING = 1e-12


def fixed_rows(rows: Sequence[sp.Expr], group: Group) -> dict[int, sp.Expr]:
    """The rows that depend on no signal, by position, at the tunables' declared values."""
    nominal = enumerate(row.xreplace(group.tunables) for row in rows)
    return {i: row for i, row in nominal if all(symbol in group.start for symbol in symbols_in(row))}


def check_set(rows: Sequence[sp.Expr], group: Group, must_hold_start: bool) -> None:
    fixed = list(fixed_rows(rows, group).values())
    if doubtful := [row for row in fixed if not is_convex(row, group.symbols, {})]:
        _require_no_dent(fixed, doubtful, group)
    for row in fixed:
        value = row.xreplace(group.start)
        if value.is_real and value <= _rounding(row, group):
            continue
        if not doubtful and _is_empty(fixed, group):
            raise ModelError("the set is empty: no point meets all of its inequalities", "remove or loosen one")
        if must_hold_start or not value.is_real:
            raise ModelError(
                f"the estimates start outside their set: {text(row)} <= 0 fails at {_listed(group.start, row)}",
                "give initial= a value inside it" + ", or use ag.PrimalDual, which may start outside" * must_hold_start,
            )
        return


def tight_rows(rows: Sequence[sp.Expr], group: Group) -> list[int]:
    """Rows that no point of the set is strictly inside, such as the two halves of an equality."""
    known = set(rows)
    paired = [i for i, row in enumerate(rows) if -row in known]
    fixed = fixed_rows(rows, group).items()
    touching = {i: row for i, row in fixed if abs(row.xreplace(group.start)) <= _rounding(row, group)}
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


def metric_of(chart: Chart, group: Group) -> Cells:
    """What multiplies Γ⁻¹ in the chart's metric: a matrix or its diagonal."""
    if chart.slope is not None:
        return compact(jacobian_of(chart.slope, group.symbols))
    return np.full(len(group.symbols), sp.S.One) if chart.metric is None else chart.metric


def reach_at_start(chart: Chart, row: sp.Expr, group: Group) -> float:
    """∇gᵀW∇g, for the mobility W. Where the start says nothing, the gradient and W count as of size 1."""
    normal = _at_start(jacobian_of(cells_of([row]), group.symbols), group)[0]
    if not is_affine(row, group.symbols) or not np.isfinite(normal).all():
        normal = np.array([float(row.has(symbol)) for symbol in group.symbols])
        normal /= np.linalg.norm(normal)
    metric = _at_start(metric_of(chart, group), group)
    diagonal = np.diag(metric) if metric.ndim == 2 else metric
    normal = normal / np.sqrt(np.where(np.isfinite(diagonal) & (diagonal > 0), diagonal, 1))
    gain = _at_start(chart.gain, group)
    return float(normal @ (gain @ normal if gain.ndim == 2 else gain * normal)) or 1.0


def check_metric(chart: Chart, rows: Sequence[sp.Expr], group: Group) -> None:
    """A potential must be strictly convex throughout the set. A natural metric must be definite at the start."""
    metric = map_cells(lambda entry: entry.xreplace(group.tunables), metric_of(chart, group))
    signals = [symbol for symbol in symbols_in(*metric.flat) if symbol not in group.start]
    if definiteness(metric, {}, chart.defined) is Positivity.DEFINITE and chart.slope is not None:
        return
    at_start = {symbol: np.full(POINTS, float(value)) for symbol, value in group.start.items()}
    points = at_start if chart.slope is None else points_near(group.start)
    defined = [expression.xreplace(group.tunables) for expression in chart.defined]
    least = least_curvature(metric, points, list(fixed_rows(rows, group).values()), defined)
    usable = np.isfinite(least)
    if chart.slope is None and not usable.any() and not signals:
        raise ModelError("the metric has no finite value at the start", "give initial= a value where it has one")
    # Curvature may vanish at a point, as that of θ⁴ does, or underflow far away. It may not vanish everywhere.
    flat = least[usable] <= 1e-13
    failed = least[usable] < -1e-6 if chart.slope is not None and not flat.all() else flat
    if signals and metric.ndim == 2:
        # Made-up signals may be ones that never occur together, so only a matrix that is always singular is refused.
        failed = np.abs(least[usable]) <= 1e-13
    if failed.any() and (failed.all() or not signals):
        at = {symbol: column[usable][failed.argmax()] for symbol, column in points.items()}
        where = _listed({symbol: sp.Float(value) for symbol, value in at.items()}, sp.Tuple(*metric.flat))
        if chart.slope is None:
            raise ModelError(f"the metric is not positive definite at {where}", "add a small multiple of the identity")
        raise ModelError(
            f"the potential is not strictly convex: its Hessian is not positive definite at {where}",
            "add a quadratic term, or keep the estimates where it is convex with constraint=ag.Projection(...)",
        )


def _rounding(row: sp.Expr, group: Group) -> float:
    return _ROUNDING * sum(abs(complex(term.xreplace(group.start))) for term in sp.Add.make_args(row))


def _at_start(cells: Cells, group: Group) -> Array:
    """NaN where that depends on a signal, or is not a real number."""
    values = map_cells(lambda cell: cell.xreplace({**group.start, **group.tunables}), cells)
    return map_cells(lambda value: float(value) if value.is_number and value.is_real else np.nan, values).astype(float)


def _require_no_dent(rows: Sequence[sp.Expr], doubtful: Sequence[sp.Expr], group: Group) -> None:
    for row in doubtful:
        if -row in rows:
            raise ModelError(f"the equality {text(row)} = 0 is not linear, so the set is not convex", "use <= alone")
    points = points_near(group.start)
    members = np.flatnonzero(inside(rows, points))[:100]
    first, second = (members[index] for index in np.triu_indices(len(members), 1))
    middles = {symbol: (column[first] + column[second]) / 2 for symbol, column in points.items()}
    for row in doubtful:
        for k in np.flatnonzero(evaluate(row, middles) > 0)[:5]:
            a, b = ({s: sp.Rational(f"{c[i]:.3g}") for s, c in points.items()} for i in (first[k], second[k]))
            middle = row.xreplace({symbol: (a[symbol] + b[symbol]) / 2 for symbol in a})
            if middle.is_positive and all(each.xreplace(end).is_nonpositive for each in rows for end in (a, b)):
                raise ModelError(
                    f"the set is not convex: it holds ({_listed(a, row)}) and ({_listed(b, row)}), "
                    f"but {text(row)} <= 0 fails midway between them",
                    "keep to a convex part of it, such as one side of a hole, or change the parameters",
                )


def _is_empty(rows: Sequence[sp.Expr], group: Group) -> bool:
    """By cutting planes: each lies outside a convex set, so if they contradict each other it is empty."""
    import scipy.optimize  # slow to import, and few sets get here

    gradients, size = jacobian_of(cells_of(list(rows)), group.symbols), len(group.symbols)
    point, cuts = np.array([float(group.start[symbol]) for symbol in group.symbols]), np.empty((0, size + 1))
    start = point.copy()
    for _ in range(60):
        at = {symbol: np.array([value]) for symbol, value in zip(group.symbols, point, strict=True)}
        values = np.array([evaluate(row, at).item() for row in rows])
        normals = map_cells(lambda entry, at=at: evaluate(entry, at).item(), gradients).astype(float)
        if not np.isfinite(normals).all() or not (values > 1e-9).any():
            return False
        cuts = np.vstack([cuts, np.column_stack([normals, normals @ (point - start) - values])])
        # The point nearest the start that meets the cuts, as the start plus one positive vector less another.
        found = scipy.optimize.linprog(np.ones(2 * size), np.hstack([cuts[:, :-1], -cuts[:, :-1]]), cuts[:, -1])
        if not found.success:
            return bool(found.status == 2)
        point = start + found.x[:size] - found.x[size:]
    return False


def _listed(point: Mapping[sp.Symbol, sp.Expr], expression: sp.Basic) -> str:
    present = [symbol for symbol in point if expression.has(symbol)] or list(point)
    return ", ".join(f"{symbol} = {float(point[symbol]):.6g}" for symbol in present[:6]) + ", ..." * (len(present) > 6)
