"""Quantiles of signals over the runs, at each of a few hundred times."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.floats import Array
from adaptgen.sweeping.study import Study

LEVELS = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)


@dataclass(frozen=True)
class Bands:
    time: Array
    runs: int
    """How many runs they are of: those that were traced and did not diverge."""
    quantiles: dict[str, Array]
    """For each signal, a row for each of `levels`."""
    levels: tuple[float, ...] = LEVELS


def bands_of(study: Study, traces: NDArray[np.float32]) -> Bands:
    quantiles = {}
    for title, places in study.measures.panels.items() if len(traces) else ():
        values = traces[..., places].astype(float)
        quantiles[title] = np.quantile(
            values[..., 0] if len(places) == 1 else np.linalg.norm(values, axis=-1), LEVELS, 0
        )
    return Bands(study.timing.seconds(np.array(study.timing.kept, float)), len(traces), quantiles)
