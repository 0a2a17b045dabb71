"""How many random features, how wide a deadzone and how long an interval between samples are sure to be enough.

After Boffi, Tu and Slotine, "Nonparametric adaptive control and prediction". docs/sizing.md derives the formulas.
"""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import scipy.linalg
import scipy.special
from numpy.typing import ArrayLike, NDArray

from adaptgen.analysis.excitation import read_array, read_size
from adaptgen.errors import AdaptgenError

Array = NDArray[np.float64]

_STRUCTURES = ("curl_free", "divergence_free", "symplectic")
_MOST_FEATURES, _MOST_DIMENSIONS = 10**30, 10**5
_ROUNDING = 1e-12  # relative to the largest entry or eigenvalue


@dataclass(frozen=True)
class Sizing:
    """With the stated probability over the draw of the features, all of these hold at once."""

    count: int
    deadzone: float
    """The width for `Deadzone`: a level of Q."""
    final_error: float
    """The radius of the ball to which the error converges, perhaps slowly and from outside."""
    approximation_error: float
    """Some weights match the function this closely everywhere in the region."""
    transient: float | None
    """The error is never longer. None without a first error and a gain."""
    room: float | None
    """For the error x − x_d, how far x_d may be from the region's centre. If negative, the region is too small."""


@np.errstate(over="ignore", divide="ignore", invalid="ignore")  # what overflows is refused below
def size_features(
    *,
    arguments: int,
    outputs: int,
    radius: ArrayLike,
    density: float,
    tolerance: float | None = None,
    count: int | None = None,
    length_scale: ArrayLike = 1,
    failure: float = 0.05,
    structure: str | ArrayLike | None = None,
    nu: float | None = None,
    decay: float | None = None,
    dynamics: ArrayLike | None = None,
    lyapunov: ArrayLike | None = None,
    input_gain: ArrayLike = 1,
    first_error: ArrayLike | None = None,
    gain: float | None = None,
    smoothing: float | None = None,
    parameter_energy: float = 0,
) -> Sizing:
    """The features and the deadzone that bring the error within `tolerance`, or what `count` features promise.

    The function is h(x) = E[√2·M(w)·cos(wᵀx + b)·a(w, b)] with ‖a‖ ≤ `density`, in a ball of that `radius` or a box
    of those half-widths. The kernel is Gaussian, or Matérn's with `nu`. The loop is de/dt = Ae + G(ĥ − h) with
    Q = eᵀPe/2: give `dynamics` A, or the rate `decay` λ in dQ/dt ≤ −2λQ. `lyapunov` is P and `input_gain` is G.

    >>> size_features(arguments=1, outputs=1, radius=2, density=1, decay=5, tolerance=0.1).count
    1670
    """
    if (tolerance is None) == (count is None):
        raise AdaptgenError("exactly one of tolerance and count is needed", "give one, and the other is computed")
    if (first_error is None) != (gain is None):
        raise AdaptgenError("the transient needs both first_error and gain", "give both, or neither")
    arguments = _read_count(arguments, "arguments", _MOST_DIMENSIONS)
    outputs = _read_count(outputs, "outputs", _MOST_DIMENSIONS)
    extent = _read_lengths(radius, "radius", arguments)
    bound = _read_approximation(arguments, outputs, extent, length_scale, density, failure, structure, nu)
    loop = _read_loop(decay, dynamics, lyapunov, input_gain, outputs, first_error)
    if tolerance is not None:
        count = bound.least_count(read_size(tolerance, "the tolerance"), loop.sensitivity * loop.length)
    count = _read_count(count, "count", _MOST_FEATURES)
    error = bound.error(count)
    edge = loop.sensitivity * error
    if not 0 < (width := edge * edge) < math.inf:
        raise AdaptgenError(f"the deadzone's width is {width:g} in floating point", "choose units nearer to 1")
    ramp = None if smoothing is None else read_size(smoothing, "the smoothing")
    energy = read_size(parameter_energy, "parameter_energy", zero=True)
    transient = room = None
    if gain is not None:
        # The weights a(wₖ, bₖ)/√K are together no longer than the density's bound, and their estimates start at zero.
        energy += bound.density * bound.density / (2 * read_size(gain, "the gain"))
        transient = loop.length * math.sqrt(_highest_level(loop.first_level, energy, width, ramp))
        room = float(extent.min()) - transient
    return Sizing(count, width, loop.sensitivity * loop.length * error, error, transient, room)


def longest_interval(beta: float, expansion: float) -> float:
    """ln(1/β)/2λ̄: a predictor that is corrected at any shorter interval converges.

    A correction multiplies the squared error by at most β, and in between the error grows no faster than exp(λ̄t).

    >>> round(longest_interval(0.25, expansion=1), 4)
    0.6931
    """
    factor, rate = read_size(beta, "beta", zero=True), float(read_array(expansion, "the expansion rate", 0))
    if factor >= 1:
        raise AdaptgenError(
            f"beta is {factor:g}, so a measurement does not shrink the error",
            "give the factor on the squared error, below 1: (1 − L)² for a correction with the gain L",
        )
    return -math.log(factor) / (2 * rate) if factor and rate > 0 else math.inf


@dataclass(frozen=True)
class _Approximation:
    density: float
    failure: float
    complexity: float
    """4·(ρ + √outputs), where ρ bounds the spread of wᵀx over the region."""
    matrix_norm: float | None
    """‖M‖, or None where it is ‖w‖."""
    inverse_scales: Array
    nu: float | None

    def error(self, count: int) -> float:
        if self.matrix_norm is not None:
            total = self.matrix_norm * (self.complexity + math.sqrt(-2 * math.log(self.failure)))
        else:
            # Half the failure probability goes to the chance that any frequency is above the cut.
            half = self.failure / 2
            total = self._cut(half / count) * (self.complexity + math.sqrt(2 * math.log(2 / self.failure)))
            total += math.sqrt(half) * _widening(self.nu) * math.hypot(*self.inverse_scales)
        return self.density * total * math.sqrt(2 / count)

    def least_count(self, tolerance: float, amplification: float) -> int:
        too_few, enough = 0, 1
        while not amplification * self.error(enough) <= tolerance:
            if enough == _MOST_FEATURES:
                raise AdaptgenError(
                    f"the bound needs more than {_MOST_FEATURES:.0e} features for a tolerance of {tolerance:g}",
                    "raise the tolerance, the decay or nu, or shrink the region",
                )
            too_few, enough = enough, min(2 * enough, _MOST_FEATURES)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if amplification * self.error(middle) <= tolerance else (middle, enough)
        return enough

    def _cut(self, chance: float) -> float:
        """A length that ‖w‖ exceeds with at most that probability."""
        if not chance:
            return math.inf
        largest = float(self.inverse_scales.max())
        if self.nu is None:
            return math.hypot(*self.inverse_scales) + largest * math.sqrt(-2 * math.log(chance))
        # ‖ℓw‖²/2ν is t/(1 − t) for a beta variable t. Each is inverted on its own, as either can be tiny.
        half = len(self.inverse_scales) / 2
        odds = scipy.special.betainccinv(half, self.nu, chance) / scipy.special.betaincinv(self.nu, half, chance)
        return largest * math.sqrt(2 * self.nu * odds)


@dataclass(frozen=True)
class _Loop:
    sensitivity: float
    """Q falls wherever √Q is more than this times the length of the disturbance."""
    length: float
    """‖e‖ is at most this times √Q."""
    first_level: float


def _highest_level(first: float, energy: float, width: float, smoothing: float | None) -> float:
    """σ⁻¹(σ(Q₀) + energy), for the σ of `Deadzone`."""
    if smoothing is None:
        root = math.sqrt(width) + math.hypot(max(math.sqrt(first) - math.sqrt(width), 0), math.sqrt(energy))
        return root * root
    above = max(first - width, 0)
    total = energy + (above * above / (4 * smoothing) if above < 2 * smoothing else above - smoothing)
    return width + (2 * math.sqrt(smoothing * total) if total < smoothing else total + smoothing)


def _widening(nu: float | None) -> float:
    """The deviation of a frequency, times the length scale."""
    return 1 if nu is None else math.sqrt(nu / (nu - 1))


def _read_approximation(
    arguments: int,
    outputs: int,
    extent: Array,
    length_scale: ArrayLike,
    density: float,
    failure: float,
    structure: str | ArrayLike | None,
    nu: float | None,
) -> _Approximation:
    inverse = np.broadcast_to(1 / _read_lengths(length_scale, "length_scale", arguments), arguments)
    if (failure := read_size(failure, "the failure probability")) >= 1:
        raise AdaptgenError(f"the failure probability is {failure:g}", "give a number between 0 and 1, such as 0.05")
    if nu is not None and (nu := read_size(nu, "nu")) <= 1:
        raise AdaptgenError(
            f"the bound needs the second moment of the frequencies, which is infinite for Matérn's nu = {nu:g}",
            "use nu above 1, such as 1.5 or 2.5, or choose the count by simulation",
        )
    spread = extent.item() * math.hypot(*inverse) if extent.size == 1 else float(extent @ inverse)
    complexity = 4 * (_widening(nu) * spread + math.sqrt(outputs))
    norm = _read_structure(structure, arguments, outputs)
    return _Approximation(read_size(density, "the density's bound"), failure, complexity, norm, inverse, nu)


def _read_structure(structure: str | ArrayLike | None, arguments: int, outputs: int) -> float | None:
    if structure is None:
        return 1
    if not isinstance(structure, str):
        values = np.linalg.eigvalsh(_read_square(structure, "the kernel's matrix", outputs, symmetric=True))
        if values[-1] <= 0 or values[0] < -_ROUNDING * values[-1]:
            raise AdaptgenError(
                f"the kernel's matrix has the eigenvalue {values[0]:g}", "give MMᵀ: positive semidefinite, and not zero"
            )
        return math.sqrt(values[-1])
    if structure not in _STRUCTURES:
        raise AdaptgenError(f"there is no structure {structure!r}", f"give None, a matrix, or one of {_STRUCTURES}")
    if arguments != outputs:
        raise AdaptgenError(
            f"a {structure} field cannot have {arguments} arguments and {outputs} outputs", "make them equal"
        )
    if structure == "symplectic" and arguments % 2:
        raise AdaptgenError(
            f"a symplectic field cannot have {arguments} arguments", "give a momentum for each position"
        )
    if structure == "divergence_free" and arguments == 1:
        raise AdaptgenError("a divergence_free field of one argument is constant", "estimate it as a parameter")
    return None


def _read_loop(
    decay: float | None,
    dynamics: ArrayLike | None,
    lyapunov: ArrayLike | None,
    input_gain: ArrayLike,
    outputs: int,
    first_error: ArrayLike | None,
) -> _Loop:
    if (decay is None) == (dynamics is None):
        raise AdaptgenError(
            "exactly one of decay and dynamics is needed",
            "give the rate λ of the nominal loop as decay, or the matrix A of de/dt = Ae as dynamics",
        )
    A = None if dynamics is None else read_array(dynamics, "dynamics", 0, 2)
    P = None if lyapunov is None else read_array(lyapunov, "lyapunov", 0, 2)
    G = read_array(input_gain, "input_gain", 0, 1, 2)
    first = read_array(0 if first_error is None else first_error, "first_error", 0, 1, 2)
    size = next((len(each) for each in (A, P, G, first) if each is not None and each.ndim), 1)
    if A is not None:
        A = _read_square(A, "dynamics", size)
        if (slowest := np.linalg.eigvals(A).real.max()) >= -_ROUNDING * np.abs(A).max():
            raise AdaptgenError(
                f"dynamics is not stable: an eigenvalue has the real part {slowest:g}",
                "give the matrix of the closed loop, with its feedback",
            )
    if P is not None:
        P = _read_square(P, "lyapunov", size, symmetric=True)
    else:
        P = np.eye(size) if A is None else scipy.linalg.solve_continuous_lyapunov(A.T, -np.eye(size))
    if (levels := np.linalg.eigvalsh(P))[0] <= 0:
        raise AdaptgenError(f"lyapunov has the eigenvalue {levels[0]:g}", "give a positive definite P")
    if decay is not None:
        A = -read_size(decay, "decay") * np.eye(size)
    assert A is not None
    W = -(A.T @ P + P @ A) / 2
    if not np.isfinite(W).all():
        raise AdaptgenError("the rate of Q overflows in floating point", "choose units nearer to 1")
    rates, vectors = scipy.linalg.eigh(W, P)
    if rates[0] <= _ROUNDING * rates[-1]:
        raise AdaptgenError(
            "Q = eᵀPe/2 does not fall in every direction under these dynamics",
            "leave lyapunov out, or give ag.lyapunov_matrix(A)",
        )
    G = G.reshape(len(G), -1) if G.ndim else G * np.eye(size)
    if np.ndim(input_gain) and G.shape != (size, outputs):
        raise AdaptgenError(
            f"input_gain has shape {G.shape}", f"give {size} rows and {outputs} columns, or a bound on its norm"
        )
    if not G.any():
        raise AdaptgenError("input_gain is zero, so the function never reaches the error", "give G, or its norm")
    if first.ndim and first.size != size:
        raise AdaptgenError(f"first_error has {first.size} entries, and the loop {size}", "give e(0), or its length")
    # dQ/dt ≤ −eᵀWe + ‖W^(−½)PG‖·√(eᵀWe)·‖d‖, and eᵀWe ≥ 2λQ.
    push = np.linalg.norm((vectors / np.sqrt(rates)).T @ P @ G, 2)
    level = first.ravel() @ P @ first.ravel() if first.ndim else levels[-1] * first**2
    return _Loop(float(push) / math.sqrt(2 * rates[0]), math.sqrt(2 / levels[0]), float(level) / 2)


def _read_square(value: ArrayLike, what: str, size: int, symmetric: bool = False) -> Array:
    """A number stands for that multiple of the identity."""
    matrix = read_array(value, what, 0, 2)
    if not matrix.ndim:
        return matrix * np.eye(size)
    if matrix.shape != (size, size):
        raise AdaptgenError(f"{what} has shape {matrix.shape}", f"give a {size} by {size} matrix")
    if symmetric and np.abs(matrix - matrix.T).max() > 1e-9 * np.abs(matrix).max():
        raise AdaptgenError(f"{what} is not symmetric", "give the mean of it and its transpose")
    return matrix


def _read_lengths(value: ArrayLike, what: str, arguments: int) -> Array:
    lengths = read_array(value, what, 0, 1).ravel()
    if lengths.size not in (1, arguments):
        raise AdaptgenError(
            f"{what} has {lengths.size} entries for a function of {arguments} arguments",
            "give one, or one for each argument",
        )
    read_size(lengths.min(), what)
    return lengths


def _read_count(value: object, what: str, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise AdaptgenError(f"{what} is {value!r}", f"give a whole number from 1 to {most:g}")
    return int(value)
