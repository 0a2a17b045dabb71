"""How well a run excites each group of estimates: the eigenvalues of its regressor's Gramian over a moving window."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.analysis.excitation import Excitation, classify
from adaptgen.design.controller import Controller
from adaptgen.design.updates import Update
from adaptgen.reporting.charts import Chart, Curve, Panel
from adaptgen.reporting.trace import NotRecordedError, Trace
from adaptgen.running.results import Array
from adaptgen.scalar.jacobian import jacobian

_BLOCKS, _WINDOWS = 128, 8
_MOST_ESTIMATES = 256
_MOST_NAMED, _LONGEST_NAMED = 3, 60
_FLOOR = 1e-11  # of the largest eigenvalue; not far below it, the rest are only rounding


def excitation(trace: Trace) -> Iterator[Chart]:
    panels, findings, span, is_floored = [], [], 0.0, False
    for update in trace.design.controller.updates:
        adaptation = update.adaptation
        name, size = ", ".join(each.name for each in adaptation.estimates), len(adaptation.symbols)
        if adaptation.group.banks or size > _MOST_ESTIMATES or len(trace.time) < 2 * _WINDOWS:
            continue
        if not (cells := _regressor(trace.design.controller, update)).size:
            continue
        try:
            roots, ends = _blocks(trace, cells)
        except NotRecordedError as error:
            findings.append(f"For {name} it is not known, because a run does not record {error}.")
            continue
        if not all(np.abs(root).max() < 1e100 for root in roots):
            findings.append(f"The regressor of {name} is not finite throughout.")
            continue
        count = len(roots) // _WINDOWS
        span = ends[count] - ends[0]
        grams = np.array([root.T @ root for root in roots])
        values = np.linalg.eigvalsh([grams[i : i + count].sum(axis=0) / span for i in range(len(grams) - count + 1)])
        is_floored |= bool(values.min() < _FLOOR * values.max())
        values = np.maximum(values, _FLOOR * values.max())
        shown = {"largest": -1, "median": size // 2, "least": 0} if size > 2 else {"largest": -1, "least": 0}
        shown = shown if size > 1 else {"": 0}
        curves = [Curve(label, ends[count:], values[:, at], colour=i) for i, (label, at) in enumerate(shown.items())]
        panels.append(Panel(name, curves, logarithmic=True))
        findings.append(_finding(name, size, classify(roots, np.diff(ends), list(map(str, adaptation.symbols)))))
    meaning = f"The eigenvalues of the regressor's mean square over a moving window of {span:.3g} s." * bool(panels)
    meaning += f" Any below {_FLOOR:g} of the largest is drawn at that level." * is_floored
    if findings:
        yield Chart("Excitation", " ".join([meaning, *findings]).strip(), panels)


def _regressor(controller: Controller, update: Update) -> Cells:
    """That of the regressions, or else what the estimates multiply in the controls or in a predictor."""
    symbols = update.adaptation.symbols
    if update.measurements:
        return np.vstack([data.rows[:, :-1] * data.weights[:, None] ** sp.S.Half for data in update.measurements])
    predictors = [rate for group in controller.internals for rate in group.equations.values()]
    for equations in (list(controller.feedback.values()), predictors) if update.derivation else ():
        if equations and (rows := list(filter(None, jacobian(equations, symbols)))):
            return cells_of([[row.get(symbol, sp.S.Zero) for symbol in symbols] for row in rows])
    return cells_of([])


def _blocks(trace: Trace, regressor: Cells) -> tuple[list[Array], Array]:
    """A root of each block's Gramian, and the times between which the blocks lie."""
    rows = trace.array(regressor)[:-1] * np.sqrt(np.diff(trace.time))[:, None, None]
    blocks = np.array_split(rows, min(_BLOCKS, len(rows)))
    ends = trace.time[np.cumsum([0, *map(len, blocks)])]
    return [np.asarray(np.linalg.qr(block.reshape(-1, rows.shape[2]), mode="r")) for block in blocks], ends


def _finding(name: str, size: int, found: Excitation) -> str:
    if found.kind == "partial":
        named = found.unidentified[:_MOST_NAMED]
        along = "; ".join(named) + "; …" * (len(found.unidentified) > len(named))
        along = f", and leaves open {along}" * (max(map(len, named), default=0) <= _LONGEST_NAMED)
        return f"For {name} it reaches {size - len(found.unidentified)} of {size} directions{along}."
    return {
        "persistent": f"For {name} it is persistent: each stretch of {found.window:.3g} s excites every direction.",
        "finite": f"For {name} the whole run excites every direction, but some stretches add little.",
        "none": f"For {name} there is none.",
    }[found.kind]
