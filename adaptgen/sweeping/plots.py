"""A sweep as one figure: bands of each signal over time, and how the runs' measure depends on what was varied."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptgen.algebra.floats import Array
from adaptgen.sweeping.bands import Bands
from adaptgen.sweeping.parameters import TABLE_SEEDS, Kind
from adaptgen.sweeping.plan import Column
from adaptgen.sweeping.summary import headline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from adaptgen.sweeping.results import Sweep

_MOST_PARAMETERS = 6
_MOST_POINTS = 4000
_WIDE = 30  # a ratio of ends from which an axis is logarithmic
_BANDS = (("all", 0, 0.12), ("5 to 95%", 1, 0.25), ("25 to 75%", 2, 0.4))
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 8, "columnspacing": 1, "handletextpad": 0.4}


def sweep_figure(result: "Sweep") -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    columns, signals = _most_telling(result), len(result.bands.quantiles) if result.bands else 0
    figure = Figure(figsize=(12, 1 + max(1.6 * signals, 1.9 * len(columns), 3)), layout="constrained")
    figure.suptitle(f"{result.name}: {headline(result)}", parse_math=False)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(2, 1) if signals else (1, 30))[0]
    if signals and result.bands:
        _draw_bands(left, result.bands)
    if columns:
        for axes, column in zip(right.subplots(len(columns), sharey=True, squeeze=False)[:, 0], columns, strict=True):
            _draw_runs(axes, result, column)
        right.legend(*right.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=5, **_LEGEND)
    return figure


def _draw_bands(figure: Any, bands: Bands) -> None:
    panels = figure.subplots(len(bands.quantiles), sharex=True, squeeze=False)[:, 0]
    for axes, (title, levels) in zip(panels, bands.quantiles.items(), strict=True):
        for label, level, opacity in _BANDS:
            axes.fill_between(
                bands.time, levels[level], levels[-1 - level], color="C0", alpha=opacity, lw=0, label=label
            )
        axes.plot(bands.time, levels[len(levels) // 2], color="navy", lw=1.1, label="median")
        # A few wild runs must not flatten the rest.
        low, high = levels[1].min(), levels[-2].max()
        if np.isfinite(room := high - low) and room:
            axes.set_ylim(np.clip(axes.get_ylim(), low - room, high + room))
        axes.set_ylabel(title, parse_math=False)
        axes.grid(alpha=0.3)
        axes.margins(x=0)
    figure.align_ylabels(panels)
    panels[-1].set_xlabel(f"time (s), over {bands.runs:,} runs that did not diverge")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, **_LEGEND)


def _draw_runs(axes: Any, result: "Sweep", column: Column) -> None:
    measure, values = result.measured(result.judged_by), column.values
    chosen = np.random.RandomState(0).permutation(result.runs)[:_MOST_POINTS]
    good, bad = chosen[~result.has_diverged[chosen]], chosen[result.has_diverged[chosen]]
    opacity = min(0.8, 8 / math.sqrt(len(chosen)))
    missed = result.misses[good] > 0
    for label, colour, runs in (("run", "C0", good[~missed]), ("unmet", "C1", good[missed])):
        if len(runs):
            axes.plot(values[runs], measure[runs], ".", color=colour, ms=4, alpha=opacity, rasterized=True, label=label)
    along_top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
    if len(bad):
        axes.plot(values[bad], np.ones(len(bad)), "x", color="C3", ms=4, label="diverged", **along_top)
    if not column.is_drawn and len(points := np.unique(values[good])) < len(good):
        axes.plot(points, [np.median(measure[good][values[good] == p]) for p in points], color="navy", label="median")
    height, place = (1, along_top) if result.diverged else (measure[result.worst], {})
    axes.plot(values[result.worst], height, "o", mfc="none", color="k", ms=8, label="worst", **place)
    # Values that are spread evenly have their median near the middle.
    if _is_wide(values) and np.median(np.unique(values)) < 0.3 * values.max():
        axes.set_xscale("log")
    if len(good) and _is_wide(measure[good]):
        axes.set_yscale("log")
    axes.set_xlabel(column.name, parse_math=False)
    axes.set_ylabel(result.judged_by, parse_math=False)
    axes.grid(alpha=0.3)


def _is_wide(values: Array) -> bool:
    return bool(0 < _WIDE * values.min() < values.max())


def _most_telling(result: "Sweep") -> list[Column]:
    """Grids first, then draws by how closely the measure follows them, and seeds last."""
    ranks = np.where(result.has_diverged, np.inf, result.measured(result.judged_by)).argsort(kind="stable").argsort()

    def order(column: Column) -> tuple[bool, float]:
        is_seed = column.parameter.kind in (Kind.NOISE_SEED, *TABLE_SEEDS)
        return is_seed, -abs(np.corrcoef(ranks, column.values.argsort().argsort())[0, 1]) if column.is_drawn else -2

    return sorted((column for column in result.varied if np.ptp(column.values)), key=order)[:_MOST_PARAMETERS]
