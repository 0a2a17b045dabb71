"""A simulation as one figure: tracking, error, control and learning, over a shared time axis."""

import textwrap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptgen.algebra.symbols import element_name
from adaptgen.errors import AdaptgenError
from adaptgen.files import SIGNATURE, replacing
from adaptgen.model.declarations import Role
from adaptgen.running.replay import Replay
from adaptgen.running.results import Array, Simulation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": SIGNATURE},
    ".svg": {"Creator": SIGNATURE, "Date": None},
    ".pdf": {"Creator": SIGNATURE, "CreationDate": None},
}
_BUCKETS = 2000
_MOST_CURVES = 24
_MOST_LABELS = 12
_OVERLAY_STYLES = ((0, (5, 1, 1, 1)), (0, (1, 2)))

# A label, the values, the line style, and a key that gives curves that belong together one colour.
_Curve = tuple[str, Array, Any, object]


def require_plot_format(path: Path) -> None:
    if path.suffix.lower() not in _METADATA:
        raise AdaptgenError(f"cannot tell a plot format from the name {path}", "end it in .png, .svg or .pdf")


def write_figure(figure: "Figure", path: Path) -> None:
    from matplotlib import rc_context

    suffix = path.suffix.lower()
    # With no date and no random names, a plot under version control changes only when its run does.
    with replacing(path) as file, rc_context({"svg.hashsalt": SIGNATURE}), warnings.catch_warnings():
        # A name may be in a script that the font lacks, or too long for its panel.
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figure.savefig(file, format=suffix[1:], dpi=120, metadata=_METADATA[suffix])


def simulation_figure(result: Simulation) -> "Figure":
    ending = result.divergence.message if result.divergence else ""
    panels = _panels(result)
    for (name, run), style in zip(result.overlays.items(), _OVERLAY_STYLES, strict=False):
        for title, curves in _panels(run).items():
            # What is drawn as a dashed or dotted line is a reference, and the same in each run.
            solid = [
                (label, np.interp(result.time, run.time, values, right=np.nan), key)
                for label, values, line, key in curves
                if line == "-" and len(run.time)
            ]
            panels[title] += [(f"{label}, {name}", values, style, key) for label, values, key in solid]
    return _draw(f"{result.outline.model}: {result.scenario}", ending, result.time, panels, bool(ending))


def replay_figure(result: Replay) -> "Figure":
    def curves(role: Role) -> list[_Curve]:
        elements = ((name, at) for name in result.outline.named(role) for at in np.ndindex(result[name].shape[1:]))
        return [(element_name(name, at), result[name][(slice(None), *at)], "-", (name, at)) for name, at in elements]

    # A few estimates get a panel each, because their sizes often differ widely.
    estimates = curves(Role.ESTIMATE)
    panels: dict[str, list[_Curve]] = {
        "the fit": [
            (f"{what} of {name}" if len(result.fitted) > 1 else what, values, "-", (what, name))
            for name, pair in result.fitted.items()
            for what, values in zip(("measured side", "residual"), pair, strict=True)
        ],
        **({curve[0]: [curve] for curve in estimates} if len(estimates) <= 6 else {"estimates": estimates}),
        "controls": curves(Role.CONTROL),
        "outputs": curves(Role.OUTPUT),
    }
    problem = next((text for fit in result.fits for text in fit.problems), "")
    time = result.time if result.has_time else result.time / result.outline.dt
    heading = f"{result.outline.model}: {Path(result.source).name}"
    return _draw(heading, problem, time, panels, result.diverged, result.has_time, settled=len(time) // 20)


def _draw(
    heading: str,
    trouble: str,
    time: Array,
    panels: dict[str, list[_Curve]],
    diverged: bool,
    in_seconds: bool = True,
    settled: int = 0,
) -> "Figure":
    """The samples before `settled` may run off the panels, so that a wild start does not flatten the rest."""
    from adaptgen.reporting.figure import ShownFigure  # slow to import, and most commands never get here

    panels = {title: curves[:_MOST_CURVES] for title, curves in panels.items() if curves}
    figure = ShownFigure(figsize=(10, 1 + 2 * len(panels)), layout="constrained")
    figure.suptitle("\n".join([heading, *textwrap.wrap(trouble, 110)]), parse_math=False)
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (title, curves) in zip(column, panels.items(), strict=True):
        colours: dict[object, str] = {}
        lines = [
            axes.plot(
                *envelope(time, values),
                ls=style,
                color=colours.setdefault(key, f"C{len(colours)}"),
                lw=1.2,
                alpha=1 if isinstance(style, str) else 0.6,
            )[0]
            for _, values, style, key in curves
        ]
        labels = [label for label, *_ in curves[:_MOST_LABELS]]
        legend = axes.legend(
            lines[:_MOST_LABELS],
            labels,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=8,
            ncols=1 + (len(labels) > 8),
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
        axes.set_ylabel(title, parse_math=False)
        axes.grid(alpha=0.3)
        axes.margins(x=0)
        if diverged:
            axes.set_yscale("symlog")
            axes.locator_params("y", numticks=6)
        elif len(own := [values for _, values, style, _ in curves if isinstance(style, str)]) < len(curves):
            # An overlay that runs away must not flatten the real run.
            low, high = np.min(own), np.max(own)
            if room := 3 * (high - low):
                axes.set_ylim(np.clip(axes.get_ylim(), low - room, high + room))
        elif settled:
            low, high = (pick([values[settled:] for _, values, *_ in curves]) for pick in (np.min, np.max))
            if room := high - low:
                axes.set_ylim(np.clip(axes.get_ylim(), low - room, high + room))
    column[-1].set_xlabel("time (s)" if in_seconds else "sample")
    return figure


def _panels(result: Simulation) -> dict[str, list[_Curve]]:
    outline = result.outline

    def curves(names: list[str], style: str = "-") -> list[_Curve]:
        elements = {
            element_name(name, at): result[name][(slice(None), *at)]
            for name in filter(result.signals.__contains__, names)
            for at in np.ndindex(result[name].shape[1:])
        }
        # A reference is drawn in the colour of what it is compared with.
        return [(label, values, style, outline.partners.get(label, label)) for label, values in elements.items()]

    estimates = outline.named(Role.ESTIMATE)
    return {
        "states": [
            *curves(outline.named(Role.STATE)),
            *curves(outline.named(Role.INTERNAL), "--"),
            *curves(outline.named(Role.INPUT), ":"),
        ],
        "errors": [(name, values, "-", name) for name, values in result.errors.items()],
        "controls": curves(outline.named(Role.CONTROL)),
        "estimates": curves([name for name in estimates if name not in outline.functions]),
        "learned functions": curves([name for name in estimates if name in outline.functions])
        + curves(outline.named(Role.UNKNOWN_FUNCTION), "--"),
        "outputs": curves(outline.named(Role.OUTPUT)),
    }


def envelope(time: Array, values: Array, stretches: int = _BUCKETS) -> tuple[Array, Array]:
    """The lowest and highest sample of each short stretch, so that no spike is lost from a long run."""
    size = len(time) // stretches
    if size < 3:
        return time, values
    buckets = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    extremes = (
        np.column_stack([buckets.argmin(axis=1), buckets.argmax(axis=1)]) + size * np.arange(len(buckets))[:, None]
    )
    keep = np.union1d(extremes, [0, len(time) - 1])
    return time[keep], values[keep]
