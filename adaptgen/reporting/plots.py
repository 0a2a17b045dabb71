"""A simulation as one figure: tracking, error, control and learning, over a shared time axis."""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.symbols import element_name
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError
from adaptgen.files import SIGNATURE, replacing
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.running.replay import Replay
from adaptgen.running.results import Array, Simulation

_METADATA_KEY = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_BUCKETS = 2000
_MOST_CURVES = 24
_MOST_LABELS = 12
_OVERLAY_STYLES = ((0, (5, 1, 1, 1)), (0, (1, 2)))

# A label, the values, the line style, and a key that gives curves that belong together one colour.
_Curve = tuple[str, Array, Any, object]


def require_plot_format(path: Path) -> None:
    if path.suffix.lower() not in _METADATA_KEY:
        raise AdaptgenError(f"cannot tell a plot format from the name {path}", "end it in .png, .svg or .pdf")


def write_plot(design: Design, result: Simulation, path: Path) -> None:
    ending = result.divergence.message if result.divergence else ""
    panels = _panels(design, result)
    for (name, run), style in zip(result.overlays.items(), _OVERLAY_STYLES, strict=False):
        for title, curves in _panels(design, run).items():
            # What is drawn as a dashed or dotted line is a reference, and the same in each run.
            solid = [
                (label, np.interp(result.time, run.time, values, right=np.nan), key)
                for label, values, line, key in curves
                if line == "-" and len(run.time)
            ]
            panels[title] += [(f"{label}, {name}", values, style, key) for label, values, key in solid]
    _draw(path, f"{design.model.name}: {result.scenario}", ending, result.time, panels, bool(ending))


def write_replay_plot(model: Model, result: Replay, path: Path) -> None:
    def curves(role: Role) -> list[_Curve]:
        elements = ((each.name, at) for each in model.declared(role) for at in np.ndindex(each.shape))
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
    time = result.time if result.has_time else result.time / float(model.dt)
    heading = f"{model.name}: {Path(result.source).name}"
    _draw(path, heading, problem, time, panels, result.diverged, result.has_time, settled=len(time) // 20)


def _draw(
    path: Path,
    heading: str,
    trouble: str,
    time: Array,
    panels: dict[str, list[_Curve]],
    diverged: bool,
    in_seconds: bool = True,
    settled: int = 0,
) -> None:
    """The samples before `settled` may run off the panels, so that a wild start does not flatten the rest."""
    from matplotlib.figure import Figure  # slow to import, and most commands never get here

    panels = {title: curves[:_MOST_CURVES] for title, curves in panels.items() if curves}
    figure = Figure(figsize=(10, 1 + 2 * len(panels)), layout="constrained")
    figure.suptitle("\n".join([heading, *textwrap.wrap(trouble, 110)]), parse_math=False)
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (title, curves) in zip(column, panels.items(), strict=True):
        colours: dict[object, str] = {}
        lines = [
            axes.plot(
                *_envelope(time, values),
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
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        suffix = path.suffix.lower()
        figure.savefig(file, format=suffix[1:], dpi=120, metadata={_METADATA_KEY[suffix]: SIGNATURE})


def _panels(design: Design, result: Simulation) -> dict[str, list[_Curve]]:
    model = design.model
    # A reference is drawn in the colour of the state that it is compared with.
    partner = {
        symbol: state
        for derivation in design.controller.derivations
        for state, value in derivation.coordinates.replaced.items()
        for symbol in symbols_in(value)
        if len(value.free_symbols) == 2
    }

    def curves(declarations: list[Declaration], style: str = "-") -> list[_Curve]:
        return [
            (
                element_name(each.name, at),
                result[each.name][(slice(None), *at)],
                style,
                partner.get(each.symbols[at], each.symbols[at]),
            )
            for each in declarations
            if each.name in result.signals
            for at in np.ndindex(each.shape)
        ]

    estimates = model.declared(Role.ESTIMATE)
    for each in estimates:
        if each.ideal is not None:
            partner |= zip(each.ideal.flat, each.symbols.flat, strict=True)
    inputs = [each for each in model.declared(Role.INPUT) if not each.derivative_of]
    return {
        "states": [
            *curves(model.declared(Role.STATE)),
            *curves(model.declared(Role.INTERNAL), "--"),
            *curves(inputs, ":"),
        ],
        "errors": [(name, values, "-", name) for name, values in result.errors.items()],
        "controls": curves(model.declared(Role.CONTROL)),
        "estimates": curves([each for each in estimates if not each.features]),
        "learned functions": curves([each for each in estimates if each.features])
        + curves(model.declared(Role.UNKNOWN_FUNCTION), "--"),
        "outputs": curves(model.declared(Role.OUTPUT)),
    }


def _envelope(time: Array, values: Array) -> tuple[Array, Array]:
    """The lowest and highest sample of each short stretch, so that no spike is lost from a long run."""
    size = len(time) // _BUCKETS
    if size < 3:
        return time, values
    buckets = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    extremes = (
        np.column_stack([buckets.argmin(axis=1), buckets.argmax(axis=1)]) + size * np.arange(len(buckets))[:, None]
    )
    keep = np.union1d(extremes, [0, len(time) - 1])
    return time[keep], values[keep]
