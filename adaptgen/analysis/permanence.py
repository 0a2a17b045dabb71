"""Convergence with increasing permanence: a sequence stays in a ball for ever longer, though it may leave again."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike, NDArray

from adaptgen.analysis.excitation import read_array, read_size
from adaptgen.errors import AdaptgenError

Verdict = Literal["growing", "settled", "not growing", "undecided", "never inside"]

_SIGNIFICANCE = 0.01
_FEWEST_STAYS = 5  # the fewest whose order can be that significant
_BATCH, _MOST_NUMBERS = 128, 2**21  # powers of a matrix at a time, and their entries in all


@dataclass(frozen=True)
class Permanence:
    starts: NDArray[np.intp]
    """The first sample of each stay inside the ball."""
    lengths: NDArray[np.intp]
    ends_inside: bool
    """If so, the last stay is cut short by the end of the record."""
    verdict: Verdict
    """About this record and this ball. No finite record proves convergence."""


def permanence(sequence: ArrayLike, radius: float, center: ArrayLike = 0) -> Permanence:
    """The stays of a sequence of numbers or vectors inside a closed ball, and whether they grow."""
    points, middle = read_array(sequence, "the sequence", 1, 2), read_array(center, "the center", 0, 1)
    points = points.reshape(len(points), -1)
    if middle.size not in (1, points.shape[1]):
        raise AdaptgenError(f"the center has {middle.size} entries, and a sample {points.shape[1]}", "make them agree")
    inside = np.hypot.reduce(np.abs(points - middle), axis=1) <= read_size(radius, "the radius", zero=True)
    starts, stops = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2).T
    return Permanence(starts, stops - starts, bool(inside[-1]), _verdict(stops, stops - starts, len(inside)))


def linear_bound(matrix: ArrayLike, disturbance: float = 1) -> float:
    """σ·r with σ = Σ‖Mᵏ‖: the ball to which x⁺ = Mx + d converges when ‖d‖ converges to [0, r]. Never an underestimate.

    >>> round(linear_bound(0.9, 0.2), 9)
    2.0
    """
    step, size = np.atleast_2d(read_array(matrix, "M", 0, 2)), read_size(disturbance, "the disturbance", zero=True)
    if step.shape[0] != step.shape[1]:
        raise AdaptgenError(f"M has shape {step.shape}", "give a square matrix")
    if (spectral := np.abs(np.linalg.eigvals(step)).max()) >= 1 - 1e-12:
        raise AdaptgenError(
            f"M is not stable: its spectral radius is {spectral:.6g}",
            "give the matrix of the discrete closed loop, with every eigenvalue inside the unit circle",
        )
    # With S the sum of the first N norms and q = ‖Mᴺ‖, the first 2N sum to at most S·(1 + q), and all to S/(1 − q).
    powers, total = np.stack([np.linalg.matrix_power(step, k) for k in range(_BATCH)]), 0.0
    stride = powers[-1] @ step
    for _ in range(max(1, _MOST_NUMBERS // (_BATCH * max(step.size, 8)))):
        total += np.linalg.norm(powers, 2, axis=(1, 2)).sum()
        powers = powers @ stride
        if np.linalg.norm(powers[0], 2) < 1e-9:
            break
    power = powers[0]
    while 1e-9 <= (norm := np.linalg.norm(power, 2)) < 1e100:
        total, power = total * (1 + norm), power @ power
    if norm >= 1:
        raise AdaptgenError("the powers of M do not decay in floating point", "move its eigenvalues further inside")
    return float(size * total / (1 - norm))


def contraction_bound(lipschitz: float, disturbance: float = 1) -> float:
    """r/(1 − λ): the same for x⁺ = f(x) + d, around the fixed point of an f with the Lipschitz constant λ."""
    if (factor := read_size(lipschitz, "the Lipschitz constant", zero=True)) >= 1:
        raise AdaptgenError(
            f"the Lipschitz constant is {factor:g}, so the map is no contraction",
            "for a stable matrix, use linear_bound",
        )
    return read_size(disturbance, "the disturbance", zero=True) / (1 - factor)


def _verdict(stops: NDArray[np.intp], lengths: NDArray[np.intp], samples: int) -> Verdict:
    if not len(lengths):
        return "never inside"
    is_open, late = stops[-1] == samples, stops > samples / 2
    longer = lengths[late].max(initial=0) > lengths[~late].max(initial=0)
    # A stay that is cut short says something only once it is the longest.
    known = lengths[:-1] if is_open and lengths[-1] < lengths.max() else lengths
    if longer and len(known) >= _FEWEST_STAYS:
        trend = scipy.stats.kendalltau(np.arange(len(known)), known, alternative="greater")
        if trend.pvalue < _SIGNIFICANCE:
            return "growing"
    if is_open and lengths[-1] >= samples / 2:
        return "settled"
    return "undecided" if longer or (is_open and len(known) < _FEWEST_STAYS) else "not growing"
