"""Integrals against a density in up to three dimensions, on a grid that is fitted to where its mass lies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from adaptgen.algebra.floats import Array
from adaptgen.errors import AdaptgenError

_CELLS = {1: 20_000, 2: 700, 3: 100}
_NEGLIGIBLE = 30  # how far the logarithm of a density may fall below its peak
_ROUNDS = 80
_FURTHER = (1, 5, 25)  # widths


@dataclass(frozen=True)
class Grid:
    points: Array
    """A row for each cell that holds any mass."""
    weights: Array
    """They add up to 1."""
    log_mass: float
    spacing: Array


def fitted_grid(log_density: Callable[[Array], Array], start: Array, lower: Array, upper: Array) -> Grid:
    """The midpoint rule, within bounds that may be infinite. The density need not be normalised."""
    size = len(start)
    if size not in _CELLS:
        raise AdaptgenError(
            f"this needs an integral over {size} estimates, and the limit is 3",
            "only a quadratic loss with no constraint and a Gaussian density have closed forms; otherwise simulate",
        )
    middle = np.clip(start, lower, upper)
    low, high = np.maximum(middle - 1, lower), np.minimum(middle + 1, upper)
    reach = np.zeros(size)
    for _ in range(_ROUNDS):
        points, logs, spacing = _evaluate(log_density, low, high, _CELLS[size] // 2)
        held = points[logs > logs.max() - _NEGLIGIBLE]
        if not held.size:
            low, high = np.maximum(2 * low - high, lower), np.minimum(2 * high - low, upper)
            continue
        first, last, width = held.min(axis=0), held.max(axis=0), high - low
        cut_low, cut_high = (first - spacing < low) & (low > lower), (last + spacing > high) & (high < upper)
        reach = np.where(cut_low | cut_high, np.maximum(width, 2 * reach), 0)
        low = np.maximum(np.where(cut_low, low - reach, first - 3 * spacing), lower)
        high = np.minimum(np.where(cut_high, high + reach, last + 3 * spacing), upper)
        if not (cut_low.any() or cut_high.any()) and (high - low > 0.8 * width).all():
            # Another well may lie beyond a ridge.
            boxes = ((np.maximum(low - k * width, lower), np.minimum(high + k * width, upper)) for k in _FURTHER)
            wider = (_evaluate(log_density, *box, _CELLS[size] // 2) for box in boxes)
            found = np.vstack([far[values > logs.max() - _NEGLIGIBLE / 2] for far, values, _ in wider])
            if ((found < low) | (found > high)).any():
                low, high = np.minimum(low, found.min(axis=0)), np.maximum(high, found.max(axis=0))
                continue
            coarse, fine = (_grid(log_density, low, high, _CELLS[size] // share) for share in (2, 1))
            if abs(coarse.log_mass - fine.log_mass) > 0.02:
                raise AdaptgenError("the density is too narrow across the axes for a grid", "simulate instead")
            return fine
    raise AdaptgenError(
        "the density has no finite mass: the estimates would wander without end in some direction, or have no room",
        "add leakage or a bounded set",
    )


def _evaluate(log_density: Callable[[Array], Array], low: Array, high: Array, cells: int) -> tuple[Array, Array, Array]:
    spacing = (high - low) / cells
    axes = low[:, None] + spacing[:, None] * (np.arange(cells) + 0.5)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(low))
    with np.errstate(all="ignore"):
        return points, np.nan_to_num(log_density(points), nan=-np.inf, neginf=-np.inf), spacing


def _grid(log_density: Callable[[Array], Array], low: Array, high: Array, cells: int) -> Grid:
    points, logs, spacing = _evaluate(log_density, low, high, cells)
    held = logs > logs.max() - _NEGLIGIBLE
    weights = np.exp(logs[held] - logs.max())
    return Grid(points[held], weights / weights.sum(), logs.max() + np.log(weights.sum() * spacing.prod()), spacing)
