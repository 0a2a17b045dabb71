"""Redraws the three figures of Boffi, Tu and Slotine, "Nonparametric adaptive control and prediction: theory and
randomized algorithms", from generated code, and prints what they measure. docs/reproduction.md discusses them."""

import argparse
import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import paper_cases as cases
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from paper_cases import Array, Prediction, Run, Weights, median_late, median_peak

import adaptgen as ag
from adaptgen.files import SIGNATURE, replacing, require_replaceable

Runs = dict[str, list[Run]]

NAMES = ("figure1_control.png", "figure2_prediction.png", "figure3_network.png")


def control_figure(set_point: Runs, moving: Runs) -> Figure:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    window = 1  # the moving target's period, so that its ripple averages out
    figure.suptitle(_caption("Figure 1. Adaptive control", moving, window))
    rows = {"The paper's set point, γ = 20": set_point, "A moving target, γ = 100": moving}
    panels = {"error": "A  Tracking error ‖e‖", "learned": "B  Input ‖u‖", "misfit": "C  Interpolation error ‖ĥ − h‖"}
    grid = figure.subplots(2, 3)
    for row, (heading, runs) in zip(grid, rows.items(), strict=True):
        for axes, (signal, title) in zip(row, panels.items(), strict=True):
            _histories(axes, title, runs, signal, ("C1", "C2", "C0", "k"), window)
            axes.set_xticks(range(0, 21, 5))
        row[0].set_ylabel(heading, fontweight="bold", fontsize=12)
        row[1].set_yscale("linear")
        row[1].legend(ncols=2, loc="lower right")
    for axes in grid[1, ::2]:  # they span about one decade
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter("{x:g}")
    return figure


def prediction_figure(prediction: Prediction) -> Figure:
    figure = Figure(figsize=(13, 9), layout="constrained")
    runs = {
        "no learning": [prediction.no_learning],
        "constant bias": [prediction.bias],
        f"K = {max(prediction.by_count)}": prediction.best,
    }
    figure.suptitle(_caption("Figure 2. Predicting ten bodies", runs, 0.1))
    panel = figure.subplot_mosaic("AAABBB;CCDDEE")
    _histories(panel["A"], "A  Prediction error ‖x̂ − x‖", runs, "error", ("C3", "C1", "C0"), 0.1)
    _histories(panel["B"], "B  Interpolation error ‖f̂ − f‖", runs, "misfit", ("C3", "C1", "C0"), 0.1)
    panel["A"].legend(loc="center right")
    _paths(panel["C"], "C  Positions, with learning", prediction.positions["truth"], prediction.positions["learning"])
    _paths(panel["D"], "D  Positions, without", prediction.positions["truth"], prediction.positions["no learning"])
    panel["C"].set(xlim=panel["D"].get_xlim(), ylim=panel["D"].get_ylim())

    axes, counts = panel["E"], np.array(list(prediction.by_count))
    for signal, label, colour in (("misfit", "interpolation", "C4"), ("error", "prediction", "C0")):
        late = [[run.late(signal, 5) for run in each] for each in prediction.by_count.values()]
        low, middle, high = np.quantile(late, [0.2, 0.5, 0.8], axis=1)
        exponent, factor = prediction.power_law(signal)
        axes.errorbar(counts, middle, [middle - low, high - middle], fmt="o-", color=colour, capsize=3, label=label)
        axes.plot(counts, factor * counts**-exponent, "--", color=colour, lw=1, label=f"fit, $K^{{-{exponent:.2f}}}$")
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(counts, map(str, counts))
    axes.set_xticks([], minor=True)
    axes.legend(ncols=2, fontsize=9)
    _label(axes, "E  Errors over the last 5 s", "features K")
    return figure


def network_figure(unadapted: Runs, runs: Runs, weights: Weights) -> Figure:
    figure = Figure(figsize=(13, 8), layout="constrained")
    figure.suptitle(_caption("Figure 3. An unstable system", runs, 0.5))
    (error, size), layers = figure.subplots(2, 2)
    colours = ("C0", "C1", "C2")
    _histories(error, "A  Tracking error ‖e‖", unadapted | runs, "error", ("C3", "0.4", *colours), 0.5)
    error.set_ylim(1e-3, 30)
    error.legend(loc="upper right")
    # A window would average the network's transient away.
    _histories(size, "B  Input ‖u‖, at every sample of the first 3 s", runs, "learned", colours, 0)
    size.set(xlim=(0, 3), ylim=(1e-2, 30))
    for axes, letter, layer in zip(layers, "CD", ("linear", "hidden"), strict=True):
        axes.plot(weights.time, getattr(weights, layer), lw=0.6, alpha=0.7)
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xticks(ticks := [0, 0.5, 1, 3, 10, 30], map(str, ticks))
        axes.set_xlim(0, weights.time[-1])
        _label(axes, f"{letter}  Weights of the {layer} layer, width 32, seed 0", "time (s), logarithmic after 1 s")
    return figure


def _caption(title: str, runs: Runs, window: float) -> str:
    seeds = max(map(len, runs.values()))
    spread = f"the median and 20% to 80% band of {seeds} seeds" if seeds > 1 else "one seed"
    return f"{title}: rms in windows of {window} s, for {spread}"


def _label(axes: Axes, title: str, across: str) -> None:
    axes.set_title(title, loc="left")
    axes.set_xlabel(across)
    axes.grid(alpha=0.3)


def _histories(axes: Axes, title: str, runs: Runs, signal: str, colours: Sequence[str], window: float) -> None:
    for (label, draws), colour in zip(runs.items(), colours, strict=True):
        # A band ends where its first draw does. A run that diverges is not averaged, which would hide its rise.
        time = min((run.time for run in draws), key=len)
        size = 1 if any(run.diverged for run in draws) else max(1, round(window / time[1]))
        squares = [_windows(getattr(run, signal)[: len(time)] ** 2, size) for run in draws]
        low, middle, high = np.quantile(np.sqrt(squares), [0.2, 0.5, 0.8], axis=0)
        axes.fill_between(_windows(time, size), low, high, color=colour, alpha=0.2, lw=0)
        axes.plot(_windows(time, size), middle, color=colour, lw=1.4, label=label)
    axes.set(yscale="log", xlim=(0, max(draws[0].time[-1] for draws in runs.values())))
    _label(axes, title, "time (s)")


def _windows(values: Array, size: int) -> Array:
    return values[: len(values) // size * size].reshape(-1, size).mean(axis=1)


def _paths(axes: Axes, title: str, truth: Array, predicted: Array) -> None:
    """The last two seconds of each body, seen along the third axis. Any more would hide the gap at their ends."""
    for body in range(truth.shape[1]):
        true, guess = (each[-400:, body, :2].T for each in (truth, predicted))
        axes.plot(*true, color=f"C{body}", lw=4, alpha=0.3)
        axes.plot(*guess, color=f"C{body}", lw=1)
        axes.plot(*true[:, -1], "o", color=f"C{body}", mfc="none", ms=9)
        axes.plot(*guess[:, -1], "o", color=f"C{body}", ms=4)
    keys = [Line2D([], [], color="0.6", lw=4, marker="o", mfc="w", ms=9), Line2D([], [], color="k", lw=1, marker=".")]
    axes.legend(keys, ["true, last 2 s", "predicted"], fontsize=9)
    axes.set_ylabel("q₂")
    _label(axes, title, "q₁")


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120, metadata={"Software": SIGNATURE})


def control_table(title: str, runs: Runs) -> str:
    signals = {"Tracking error": "error", "Input": "learned", "Interpolation error": "misfit"}
    rows = {name: [median_late(each, signal, 2) for each in runs.values()] for name, signal in signals.items()}
    rows["Tracking error, best seed"] = [min(run.late("error", 2) for run in each) for each in runs.values()]
    return _table(f"{title}, last 2 s", runs, rows)


def prediction_tables(prediction: Prediction) -> str:
    runs = {f"K = {count}": each for count, each in prediction.by_count.items()}
    runs |= {"constant bias": [prediction.bias], "no learning": [prediction.no_learning]}
    errors = {
        name: [*(median_late(each, signal, 5) for each in runs.values()), prediction.power_law(signal)[0]]
        for name, signal in (("Prediction error", "error"), ("Interpolation error", "misfit"))
    }
    behind = {"Error of the field, %": 100 * prediction.wrong_behind}
    ahead = {f"Forecast by the {name}, % of the way": 100 * row for name, row in prediction.wrong_ahead.items()}
    return "\n\n".join(
        [
            _table("Ten bodies, last 5 s", [*runs, "exponent"], errors),
            _table("Frozen model, seconds back", map(str, cases.SECONDS_BACK), behind),
            _table("Frozen model, seconds ahead", map(str, cases.SECONDS_AHEAD), ahead),
        ]
    )


def network_tables(unadapted: Runs, runs: Runs, by_gain: dict[int, Runs], weights: Weights) -> str:
    rows = {
        "Tracking error, last 5 s": [median_late(each, "error", 5) for each in runs.values()],
        "Peak input": [median_peak(each) for each in runs.values()],
    }
    for label, tried in {"": runs, **{f" at γ = {gain}": each for gain, each in by_gain.items()}}.items():
        rows[f"Seeds that diverge{label}"] = [sum(run.diverged for run in each) for each in tried.values()]
    return (
        f"{_table('Unstable system', runs, rows)}\n\n"
        f"Without adaptation it blows up at {unadapted['no adaptation'][0].time[-1]:.2f} s. The linear weights move "
        f"by {weights.moved('linear'):.0%} of their first size, and the hidden ones by {weights.moved('hidden'):.0%}."
    )


def _table(title: str, columns: Iterable[str], rows: dict[str, Iterable[float]]) -> str:
    cells = [[title, *columns], *([name, *(f"{value:.3g}" for value in row)] for name, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/figures"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=5, metavar="N", help="draws of the features; default: %(default)s")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    # Some runs are meant to diverge, and the tables count them.
    logging.getLogger("adaptgen").addFilter(lambda record: "diverged" not in record.getMessage())
    paths = [options.out / name for name in NAMES]
    require_replaceable(*paths)

    set_point, moving = cases.set_point(options.seeds), cases.moving_target(options.seeds)
    print(control_table("Set point", set_point), control_table("Moving target", moving), sep="\n\n", flush=True)
    save(control_figure(set_point, moving), paths[0])

    prediction = cases.ten_bodies(options.seeds)
    print(f"\n{prediction_tables(prediction)}", flush=True)
    save(prediction_figure(prediction), paths[1])

    unadapted, runs, weights = cases.unadapted(), cases.unstable(options.seeds), cases.network_weights()
    by_gain = {gain: cases.unstable(options.seeds, gain) for gain in (1000, 3000)}
    print(f"\n{network_tables(unadapted, runs, by_gain, weights)}")
    save(network_figure(unadapted, runs, weights), paths[2])
    print("\nWrote", *paths, sep="\n  ")


if __name__ == "__main__":
    try:
        main()
    except ag.AdaptgenError as error:
        sys.exit(f"error: {error}")
