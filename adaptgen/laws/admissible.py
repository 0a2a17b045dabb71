"""Checks that need numbers: is the set convex and not empty, does it hold the start, and is the metric definite?

They refuse only with a point that shows the fault. What they cannot fault is left for the verifier to prove.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import jumps, may_jump
from adaptgen.algebra.convexity import definiteness, excess, is_convex, jacobian_of
from adaptgen.algebra.exact import cells_of, map_cells, symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.algebra.probing import POINTS, inside, least_curvature, points_near
from adaptgen.algebra.signs import Positivity
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.at_start import fixed_rows
from adaptgen.laws.slots import Chart, Group


def check_set(rows: Sequence[sp.Expr], group: Group, must_hold_start: bool) -> None:
    fixed = list(fixed_rows(rows, group).values())
    if doubtful := [row for row in fixed if not is_convex(row, group.symbols, {})]:
        _require_no_dent(fixed, doubtful, group)
    for row in fixed:
        if excess(row, group.start) != 1:
            continue
        if not doubtful and _is_empty(fixed, group):
            raise ModelError("the set is empty: no point meets all of its inequalities", "remove or loosen one")
        if row.has(*group.banks):
            raise ModelError(
                f"the weights of a bank start at {_listed(group.start, row)}, outside their set", "widen it"
            )
        if must_hold_start or not row.xreplace(group.start).is_real:
            raise ModelError(
                f"the estimates start outside their set: {text(row)} <= 0 fails at {_listed(group.start, row)}",
                "give initial= a value inside it" + ", or use ag.PrimalDual, which may start outside" * must_hold_start,
            )
        return


def check_metric(chart: Chart, rows: Sequence[sp.Expr], group: Group) -> None:
    """A potential must be strictly convex throughout the set. A natural metric must be definite at the start."""
    metric = map_cells(lambda entry: entry.xreplace(group.tunables), chart.bend(group.symbols))
    if chart.slope is not None:
        _require_rising(chart, rows, group)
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


def _require_rising(chart: Chart, rows: Sequence[sp.Expr], group: Group) -> None:
    """A Hessian is blind to a gradient that jumps."""
    assert chart.slope is not None
    slope = [entry.xreplace(group.tunables) for entry in chart.slope]
    if kinks := [step for entry in slope for step in jumps(entry)]:
        raise ModelError(
            f"the potential is not strictly convex and smooth: its gradient jumps where {text(kinks[0].args[0])} = 0",
            "round the kink off, as ag.Hypentropy does for |x|",
        )
    if not may_jump(slope, group.symbols):
        return
    points = points_near(group.start)
    usable = inside(list(fixed_rows(rows, group).values()), points)
    places, values = (np.stack([evaluate(e, points)[usable] for e in each], 1) for each in (group.symbols, slope))
    if (((places[:, None] - places) * (values[:, None] - values)).sum(axis=2) < -1e-9).any():
        raise ModelError(
            "the potential is not strictly convex: its gradient falls between two pieces", "join them smoothly"
        )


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
