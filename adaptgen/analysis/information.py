"""What samples y = φᵀθ + w tell about θ, when the noise w is Gaussian and independent between samples."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from adaptgen.algebra.floats import Array
from adaptgen.analysis.excitation import read_array, read_regressors, triangle
from adaptgen.errors import AdaptgenError


@dataclass(frozen=True)
class Criteria:
    a: float
    """tr(I⁻¹), the sum of the variances. Less is better."""
    d: float
    """log det I. More is better."""
    e: float
    """λmin(I), the information in the worst direction. More is better."""


def fisher_information(regressors: ArrayLike, noise: ArrayLike = 1) -> Array:
    """I = Σ φR⁻¹φᵀ. `noise` is a deviation, one for each equation, or the covariance matrix R."""
    root = _information_root(regressors, noise)
    return root.T @ root


def design_criteria(information: ArrayLike) -> Criteria:
    """The A-, D- and E-criteria of a Fisher information or a Gramian. A singular one gives ∞, −∞ and 0."""
    scales, values, vectors = _spectrum(read_array(information, "the information", 2), "the information")
    if not values.all():
        return Criteria(math.inf, -math.inf, 0.0)
    spread = vectors / np.sqrt(values) / scales[:, None]
    volume = np.log(values).sum() + 2 * np.log(scales).sum()
    return Criteria(float(np.sum(spread**2)), float(volume), float(np.linalg.norm(spread, 2) ** -2))


def mutual_information(regressors: ArrayLike, noise: ArrayLike = 1, prior: ArrayLike = 1) -> float:
    """½·log det(1 + P₀I), in nats. `prior` is a variance, one for each estimate, or the covariance matrix P₀."""
    root = _information_root(regressors, noise)
    scales, values, vectors = _spectrum(_square(read_array(prior, "the prior"), len(root), "the prior"), "the prior")
    gains = np.linalg.svd(root * scales @ vectors * np.sqrt(values), compute_uv=False)
    return float(np.log1p(gains**2).sum() / 2)


def _information_root(regressors: ArrayLike, noise: ArrayLike) -> Array:
    rows, given = read_regressors(regressors), read_array(noise, "the noise")
    covariance = _square(given if given.ndim == 2 else given * np.abs(given), rows.shape[1], "the noise")
    scales, values, vectors = _spectrum(covariance, "the noise")
    if not values.all():
        raise AdaptgenError("the noise is zero in some direction, so the information is infinite", "give it a size")
    return triangle((vectors / np.sqrt(values)).T / scales @ rows)


def _square(given: Array, size: int, what: str) -> Array:
    if given.shape not in ((), (size,), (size, size)):
        raise AdaptgenError(
            f"{what} has shape {given.shape}", f"give a number, a vector of {size} or a {size} by {size} matrix"
        )
    return given if given.ndim == 2 else given * np.eye(size)


def _spectrum(matrix: Array, what: str) -> tuple[Array, Array, Array]:
    """s, λ and V with matrix = diag(s)·V·diag(λ)·Vᵀ·diag(s). An eigenvalue that is lost in rounding is zero."""
    if matrix.shape[0] == matrix.shape[1]:
        scales = np.sqrt(np.abs(np.diag(matrix)))
        scales[scales == 0] = 1
        unit = matrix / np.outer(scales, scales)
        values, vectors = np.linalg.eigh(unit)
        if np.abs(unit - unit.T).max() < 1e-6 and values[0] > -1e-10:
            return scales, np.where(values > 1e-14 * values[-1], values, 0), vectors
    raise AdaptgenError(f"{what} is not symmetric and positive semidefinite", "check its signs and its shape")
