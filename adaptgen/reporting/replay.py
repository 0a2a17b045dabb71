"""A replay as text for a terminal."""

import textwrap
from collections.abc import Iterator

import numpy as np

from adaptgen.algebra.symbols import element_name
from adaptgen.running.fit import Fit
from adaptgen.running.replay import Replay, row_count

_WIDTH = 100
_ELEMENTS_SHOWN = 32


def replay_title(result: Replay) -> str:
    target = "C" if result.backend == "c" else "numpy"
    span = f" over {result.time[-1]:.4g} s" * result.has_time
    return f"{result.source}: {row_count(result.rows)}{span}, through the generated {target} in {result.precision}"


def replay_remarks(result: Replay) -> list[str]:
    named = len(result.fits) > 1
    return [*(line for fit in result.fits for line in _fit_lines(fit, result.has_time, named)), *result.warnings]


def replay_text(result: Replay) -> str:
    rows = [("", "final", "spread" * bool(result.spread))]
    for name, final in result.final.items():
        values, spread = np.asarray(final), np.asarray(result.spread.get(name, ()))
        for at in list(np.ndindex(values.shape))[:_ELEMENTS_SHOWN]:
            error = "" if not spread.size else "unknown" if np.isnan(spread[at]) else f"{spread[at]:.2g}"
            rows.append((element_name(name, at), f"{values[at]:.10g}", error))
        if values.size > _ELEMENTS_SHOWN:
            rows.append((f"({values.size - _ELEMENTS_SHOWN} more)", "", ""))
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        [
            replay_title(result),
            *(f"  {name:{width}}{value:>19}{error:>12}".rstrip() for name, value, error in rows),
            *(textwrap.fill(text, _WIDTH, subsequent_indent="  ") for text in replay_remarks(result)),
        ]
    )


def _fit_lines(fit: Fit, has_time: bool, named: bool) -> Iterator[str]:
    if not fit.rows:
        return
    owner = f" of {', '.join(fit.names[:3])}{', ...' * (len(fit.names) > 3)}" * named
    final, running = (f"{100 * share:.3g}%" for share in (fit.relative_residual, fit.running_residual))
    yield f"Residual{owner}: {final} of the measured side, and {running} while learning."
    if not (excitation := fit.excitation):
        return
    level, seconds = (
        f"the Gramian's least eigenvalue is {excitation.level:.3g}",
        f" of {excitation.window:.3g} s" * has_time,
    )
    yield (
        f"Excitation{owner}: "
        + {
            "persistent": f"persistent; {level} or more over every window{seconds}.",
            "finite": f"finite; {level} over the whole log, but some stretches add little.",
            "partial": "partial.",
            "none": "none.",
        }[excitation.kind]
    )
    if fit.weak:
        yield f"Weakly identified: moving the estimates along {'; '.join(fit.weak)} changes the fit very little."
    if fit.best is not None:
        values = ", ".join(
            f"{name} = {value:.6g}" for name, value in zip(fit.names[:_ELEMENTS_SHOWN], fit.best, strict=False)
        )
        yield (
            f"The spread belongs to the best fit to the whole log, {values}. The final estimates differ from it, "
            "through their gain, prior, forgetting or constraint."
        )
    if excitation.unidentified:
        yield f"Not identified: the estimates can move along {'; '.join(excitation.unidentified)} and fit as well."
    if fit.identified:
        yield f"The log does fix {'; '.join(fit.identified)}."
