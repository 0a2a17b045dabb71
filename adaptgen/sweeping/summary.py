"""A sweep as text for a terminal."""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from adaptgen.sweeping.results import Sweep

_MOST_POINTS = 24
_REMARKS = {
    "inaccurate": "the plant left its domain, or was too fast to integrate accurately",
    "not_learned": "some samples were not learned from",
    "infeasible": "at some samples no control was safe",
}


def headline(result: "Sweep") -> str:
    runs = f"{result.runs:,} run{'s' * (result.runs > 1)} of {result.scenario}"
    return f"{runs}, of which {_share(int(result.has_diverged.sum()), result.runs)} diverged"


def sweep_text(result: "Sweep") -> str:
    target = f"the generated {'C' if result.backend == 'c' else 'numpy'} in {result.precision}"
    lines = [f"{headline(result)}. They ran {target}."]
    lines += [f"Resumed with {result.resumed:,} runs done."] * bool(result.resumed)
    lines += ["", *_by_grid_point(result), ""]
    for i, (expectation, share) in enumerate(result.unmet.items()):
        unchecked = int(np.isnan(result.measured(f"met.{i}")).sum())
        verdict = "Never checked" if unchecked == result.runs else "Never missed"
        verdict = f"NOT MET in {_share(round(share * result.runs), result.runs)} of the runs" if share else verdict
        early = f"; {_share(unchecked, result.runs)} of the runs ended before it began" * bool(unchecked)
        lines.append(f"{verdict}: {expectation}{early}")
    for name, remark in _REMARKS.items():
        if count := np.count_nonzero(result.measured(name)):
            lines.append(f"In {_share(int(count), result.runs)} of the runs, {remark} (column {name}).")
    worst = result.worst
    fault = f"{result.judged_by} = {result.measured(result.judged_by)[worst]:.4g}"
    fault += f", and it missed {result.misses[worst]:.0f} of the expectations" * bool(result.misses[worst])
    if result.has_diverged[worst]:
        fault = f"it diverged at t = {result.measured('seconds')[worst]:g} s"
    return "\n".join([*lines, f"The worst is run {worst}: {fault}. To repeat it:", f"  {result.command()}"])


def _share(count: int, runs: int) -> str:
    return f"{count:,} ({100 * count / runs:.3g}%)" if count else "none"


def _by_grid_point(result: "Sweep") -> list[str]:
    """A line for each point of the grid, without its longest axes if it is large, and one for all runs."""
    sizes = {i: len(np.unique(column.values)) for i, column in enumerate(result.varied) if not column.is_drawn}
    while math.prod(sizes.values()) > _MOST_POINTS:
        del sizes[max(sizes, key=sizes.__getitem__)]
    grid = [result.varied[i] for i, size in sizes.items() if size > 1]
    rows = [[*(column.name for column in grid), "runs", "diverged", f"{result.judged_by}: median", "95%", "largest"]]
    points = np.transpose([column.values for column in grid])
    groups = [([f"{v:.10g}" for v in p], (points == p).all(axis=1)) for p in np.unique(points, axis=0)] if grid else []
    for labels, members in [*groups, (["all", *[""] * len(grid)][: len(grid)], np.full(result.runs, True))]:
        values = result.measured(result.judged_by)[members & ~result.has_diverged]
        spread = [f"{each:.4g}" for each in np.quantile(values, (0.5, 0.95, 1))] if values.size else ["-"] * 3
        rows.append([*labels, f"{members.sum():,}", f"{100 * result.has_diverged[members].mean():.3g}%", *spread])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.rjust, row, widths)) for row in rows]
