"""The regret of an online learner against the best fixed parameter, and the bound of greedy projection."""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
import scipy.special
from numpy.typing import ArrayLike

from adaptgen.algebra.floats import Array
from adaptgen.analysis.excitation import read_array, read_regressors, read_size, triangle
from adaptgen.errors import AdaptgenError
from adaptgen.laws.sets import Ball, Box


@dataclass(frozen=True)
class Regret:
    best: Array
    """The fixed parameter with the least loss over the whole record."""
    losses: Array
    """The learner's loss at each sample."""
    curve: Array
    """The learner's loss up to each sample, less that of `best`."""

    @property
    def final(self) -> float:
        return float(self.curve[-1])


def regret(estimates: ArrayLike, regressors: ArrayLike, targets: ArrayLike, within: Box | Ball | None = None) -> Regret:
    """For the loss ½‖φᵀθ − y‖². Row k of `estimates` is the one held before target k was seen."""
    rows = read_regressors(regressors)
    samples, equations, size = rows.shape
    held, wanted = (
        _records(estimates, "the estimates", samples, size),
        _records(targets, "the targets", samples, equations),
    )
    factor = triangle(np.concatenate([rows, wanted[..., None]], axis=2))
    best = _best(factor[:-1, :-1], factor[:-1, -1], within)
    losses, least = (np.sum(((rows @ each[..., None])[..., 0] - wanted) ** 2, axis=1) / 2 for each in (held, best))
    return Regret(best, losses, np.cumsum(losses - least))


def regret_bound(samples: ArrayLike, diameter: float, gradient: float, step: float = 1, decay: float = 0.5) -> Array:
    """The most regret of greedy projection after T samples, with the step η/k^p: D²Tᵖ/(2η) + ½ηG²(1 + ∫₁ᵀ k⁻ᵖ dk).

    D is the set's diameter and G the greatest length of a gradient. For p = ½ it is D²√T/(2η) + ηG²(√T − ½).
    """
    counts, eta, power = read_array(samples, "samples"), read_size(step, "the step"), read_size(decay, "decay", True)
    width, slope = read_size(diameter, "the diameter", zero=True), read_size(gradient, "the gradient", zero=True)
    if counts.min() < 1:
        raise AdaptgenError(f"the number of samples is {counts.min():g}", "count samples from 1")
    steps = 1 + np.log(counts) * scipy.special.exprel((1 - power) * np.log(counts))
    return width**2 * counts**power / (2 * eta) + eta * slope**2 * steps / 2


def _records(value: ArrayLike, what: str, samples: int, size: int) -> Array:
    array = read_array(value, what, 1, 2)
    if len(array) != samples or array.size != samples * size:
        raise AdaptgenError(f"{what} have shape {array.shape}", f"give {samples} rows of {size}, as the regressors ask")
    return array.reshape(samples, size)


def _numbers(cells: ArrayLike, size: int) -> Array:
    try:
        return np.broadcast_to(np.asarray(cells, dtype=float).ravel(), size)
    except (TypeError, ValueError):
        raise AdaptgenError(f"the set does not fit {size} estimates", "give it numbers: one, or one for each") from None


def _best(root: Array, target: Array, within: Box | Ball | None) -> Array:
    """Minimises ‖root·θ − target‖."""
    size = len(root)
    if isinstance(within, Ball):
        center, radius = _numbers(within.center, size), read_size(_numbers(within.radius, 1)[0], "the radius")
        return center + _in_ball(root, target - root @ center, radius)
    if not isinstance(within, Box | None):
        raise AdaptgenError(f"within is {within!r}", "give ag.Box(lower, upper) or ag.Ball(radius)")
    lower, upper = (_numbers(end, size) for end in ((within.lower, within.upper) if within else (-np.inf, np.inf)))
    if (lower > upper).any():
        raise AdaptgenError("the box is empty", "give each lower end before its upper end")
    free = lower < upper
    best = np.where(free, 0, lower)
    if free.any():
        # Columns and target of length one, because the solver's tolerances are absolute.
        target = target - root @ best
        length, lengths = np.linalg.norm(target) or 1, np.linalg.norm(root[:, free], axis=0)
        scales = np.where(lengths > 0, lengths, 1) / length
        ends = lower[free] * scales, upper[free] * scales
        fit = scipy.optimize.lsq_linear(
            root[:, free] / scales / length, target / length, ends, "bvls", tol=1e-14, max_iter=100 * size
        )
        best[free] = fit.x / scales
    return np.clip(best, lower, upper)


def _in_ball(root: Array, target: Array, radius: float) -> Array:
    """The ridge solution, with the least ridge that brings it inside."""
    left, values, right = np.linalg.svd(root)
    seen = values > np.finfo(float).eps * len(values) * values[0]
    pull, curvature = (values * (target @ left))[seen], values[seen] ** 2

    def excess(ridge: float) -> float:
        return float(np.linalg.norm(pull / (curvature + ridge))) - radius

    most = 2 * np.linalg.norm(pull) / radius
    ridge = scipy.optimize.brentq(excess, 0, most, xtol=1e-300, maxiter=2000) if excess(0) > 0 else 0
    return pull / (curvature + ridge) @ right[seen]
