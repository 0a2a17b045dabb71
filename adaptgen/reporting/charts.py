"""A report's charts, as data and as inline SVG."""

import io
import math
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from adaptgen.reporting.plots import envelope
from adaptgen.running.results import Array

MOST_CURVES = 8

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c564b", "#7f7f7f", "#5d3a9b")  # for any eyes
_REFERENCE, _BOUND = "#222222", "#c62828"
_WIDTH, _LEFT, _RIGHT, _ROW, _ABOVE, _BELOW = 9.0, 0.7, 0.15, 1.3, 0.36, 0.42  # inches
_BUCKETS = 500
_DECADES = 12
_LETTERS, _HANDLE = 120, 6  # that fit above a chart, and that a legend takes for each line
_LARGEST = 1e200  # beyond which matplotlib's own sums overflow


@dataclass(frozen=True)
class Curve:
    label: str
    time: Array
    values: Array
    kind: Literal["signal", "reference", "bound"] = "signal"
    colour: int = 0


@dataclass(frozen=True)
class Panel:
    title: str
    curves: list[Curve]
    logarithmic: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    panels: list[Panel] = field(default_factory=list)
    """Without any, the caption says why."""


def quoted(value: float) -> str:
    """Three digits, and no exponent for a size that is read more easily without."""
    return f"{float(f'{value:.3g}'):g}"


def as_svg(chart: Chart, key: str, diverged: bool = False) -> str:
    """`key` keeps its identifiers apart from those of the page's other charts."""
    import matplotlib  # slow to import, and most commands never get here
    from matplotlib.figure import Figure

    crowded = any(len(panel.curves) > 4 for panel in chart.panels)
    columns = 1 if crowded or len(chart.panels) in (1, 3) else 2
    rows = math.ceil(len(chart.panels) / columns)
    tall = _ROW * (1.25 if rows == 1 else 1)
    height, wide = rows * (tall + _ABOVE) + _BELOW, _WIDTH / columns
    style: dict[Any, Any] = {
        "svg.fonttype": "none",
        "svg.hashsalt": key,
        "font.size": 8.5,
        "text.parse_math": False,
        "path.simplify_threshold": 0.3,
    }
    with matplotlib.rc_context(), warnings.catch_warnings(), np.errstate(all="ignore"):
        matplotlib.rcdefaults()  # a user's own style must not change the report
        matplotlib.rcParams.update(style)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure, text = Figure(figsize=(_WIDTH, height)), io.StringIO()
        for position, panel in enumerate(chart.panels):
            row, column = divmod(position, columns)
            left, bottom = column * wide + _LEFT, height - (row + 1) * (tall + _ABOVE)
            axes = figure.add_axes((left / _WIDTH, bottom / height, (wide - _LEFT - _RIGHT) / _WIDTH, tall / height))
            _draw(axes, panel, diverged, _LETTERS // columns)
            if position + columns >= len(chart.panels):
                axes.set_xlabel("time (s)", labelpad=2)
            else:
                axes.tick_params(labelbottom=False)
        figure.savefig(text, format="svg", transparent=True)
    return _compact(text.getvalue())


def _short(label: str, letters: int) -> str:
    """Without its middle, since names that are alike often differ at the end."""
    half = max(letters, 7) // 2
    return label if len(label) <= 2 * half + 1 else f"{label[:half]}…{label[-half:]}"


def _draw(axes: Any, panel: Panel, diverged: bool, letters: int) -> None:
    from matplotlib.ticker import FuncFormatter, NullLocator

    signals = sum(each.kind == "signal" for each in panel.curves)
    legend, shown = dict[str, Any](), []
    for curve in panel.curves:
        time, values = envelope(curve.time, np.where(np.abs(curve.values) < _LARGEST, curve.values, np.nan), _BUCKETS)
        own = _COLOURS[curve.colour % len(_COLOURS)]
        colour, dashes, width = {
            "signal": (own, "-", 1.2),
            "reference": (own if signals > 1 else _REFERENCE, (0, (4, 3)), 0.9),
            "bound": (_BOUND, (0, (1, 1.5)), 1.3),
        }[curve.kind]
        (line,) = axes.plot(time, values, color=colour, ls=dashes, lw=width, marker="." * (len(time) == 1))
        shown.append(values[values > 0 if panel.logarithmic else np.isfinite(values)])
        if curve.label:
            legend.setdefault(curve.label, line)
    everything = np.concatenate(shown)
    if panel.logarithmic and everything.size:
        axes.set_ylim(max(everything.min(), everything.max() / 10**_DECADES) / 2, everything.max() * 2)
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
        if everything.max() < 20 * everything.min():
            axes.set_ylim(everything.min() / 10, everything.max() * 10)  # room for two labelled decades
    elif diverged and np.abs(everything).max(initial=0) > 1e3:
        axes.set_yscale("symlog", linscale=2)
    axes.locator_params("y", **{"nbins" if axes.get_yscale() == "linear" else "numticks": 5})
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value, axes)))
    axes.set_title(title := _short(panel.title, letters // 3), loc="left", fontsize=9, fontweight="bold", pad=5)
    axes.margins(x=0, y=0.08)
    if (end := max(each.time[-1] for each in panel.curves)) > 0:
        axes.set_xlim(0, end)
    axes.grid(color="#e4e4e4", lw=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#888888")
    axes.tick_params(color="#888888", length=2.5)
    if legend:
        places = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "borderpad": 0.3}
        spacing = {"handlelength": 1.6, "handletextpad": 0.4, "columnspacing": 1}
        labels = [_short(label, (letters - len(title)) // len(legend) - _HANDLE) for label in legend]
        axes.legend(legend.values(), labels, ncols=len(legend), frameon=False, fontsize=8, **places, **spacing)


def _tick(value: float, axes: Any) -> str:
    """With enough digits to tell it from its neighbours, and no offset written elsewhere."""
    low, high = axes.get_ylim()
    digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / (high - low))))
    value = 0 if axes.get_yscale() == "linear" and abs(value) < 1e-9 * (high - low) else value
    spelled = f"{value:.0e}" if axes.get_yscale() != "linear" and value else f"{value:.{max(digits, 5)}g}"
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", spelled).replace("e0", "").replace("-", "−")


def _compact(svg: str) -> str:
    """Without what a file needs and a page does not, and with paths to a tenth of a point."""

    def rounded(path: re.Match[str]) -> str:
        numbers = re.sub(r"-?\d+\.\d+", lambda number: f"{float(number[0]):.1f}", path[1])
        return '<path d="' + re.sub(r"\s*([A-Za-z])\s*", r"\1", numbers).strip() + '"'

    box = re.search(r'viewBox="[^"]*"', svg)
    assert box
    body = svg[svg.index("</defs>") + len("</defs>") :]
    body = re.sub(r'<g id="[^"]*">', "<g>", re.sub(r'<path d="([^"]*)"', rounded, body))
    body = re.sub(r"font-family: [^;\"]*;? ?", "", body).replace("xlink:href", "href")
    return f'<svg {box[0]} role="img">' + re.sub(r">\s+<", "><", body).strip()
