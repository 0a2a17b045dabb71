"""The float32 error: one scenario in both precisions, each in its own closed loop."""

from dataclasses import dataclass

import numpy as np

from adaptgen.model.declarations import Role
from adaptgen.reporting.charts import MOST_CURVES, Chart, Curve, Panel
from adaptgen.reporting.tables import Table
from adaptgen.running.results import Simulation

_COMPARED = (Role.CONTROL, Role.STATE, Role.ESTIMATE, Role.OUTPUT, Role.INTERNAL)
_STRETCHES = 250


@dataclass(frozen=True)
class Rounding:
    summary: str
    table: Table | None = None
    chart: Chart | None = None
    problem: str = ""


def compare(double: Simulation, single: Simulation) -> Rounding:
    # A run that ended early may have kept its samples more densely.
    time, own, other = np.intersect1d(double.time, single.time, return_indices=True)
    fails = single.divergence if not double.divergence else None
    problem = f"in float32 alone, {double.scenario} {fails.message}" if fails else ""
    if not time.size:
        return Rounding("Not compared, because a run ended at its first sample.", problem=problem)
    rows, curves, shares = [], list[Curve](), {}
    starts = np.unique(np.linspace(0, len(time), _STRETCHES, endpoint=False, dtype=int))
    for role in _COMPARED:
        for name in filter(double.signals.__contains__, double.outline.named(role)):
            exact = double[name][own].reshape(len(time), -1)
            gaps, peak = np.abs(single[name][other].reshape(exact.shape) - exact).max(axis=1), np.abs(exact).max()
            shares[name] = gaps.max() / peak if peak else 0
            rows.append(
                [name, role.value, f"{gaps.max():.2g}", f"{gaps[-1]:.2g}", f"{peak:.4g}", f"{shares[name]:.2g}"]
            )
            if gaps.any() and peak and len(curves) < MOST_CURVES:
                curves.append(Curve(name, time[starts], np.maximum.reduceat(gaps, starts) / peak, colour=len(curves)))
    worst = max(shares, key=shares.__getitem__)
    summary = f"In {double.scenario}, " + (
        f"{worst} differs most from float64: by {shares[worst]:.2g} of its peak."
        if shares[worst]
        else "nothing differs from float64."
    )
    if fails:
        summary = f"In float32 alone, {double.scenario} {fails.message}."
    elif double.divergence:
        summary = f"{double.scenario} diverges in float64, and the comparison ends there. {summary}"
    elif missed := [each.expectation for each in single.findings if each.met is False and not double.failed]:
        summary += f" In float32 alone, it is not true that {' and '.join(missed)}."
    heads = ["Signal", "Role", "Largest difference", "At the end", "Peak", "Share of peak"]
    caption = "The largest difference in each short stretch, as a share of the signal's peak."
    chart = Chart("float32 against float64", caption, [Panel("difference", curves, logarithmic=True)])
    return Rounding(summary, Table(heads, rows, numbers=4), chart if curves else None, problem)
