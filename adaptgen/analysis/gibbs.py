"""Where Langevin learning settles, how it gets there, and the free energy that falls on the way."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats
import sympy as sp
from numpy.typing import ArrayLike

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.convexity import bounds_of, gradient_of, is_affine, jacobian_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, read_number
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.matrices import as_square
from adaptgen.algebra.symbols import TIME
from adaptgen.analysis.quadrature import Grid, fitted_grid
from adaptgen.design.design import design
from adaptgen.design.system import Expander
from adaptgen.errors import AdaptgenError, Place
from adaptgen.model.declarations import Role
from adaptgen.model.loader import ModelLike, load
from adaptgen.model.scenarios import read_overrides

Density = tuple[ArrayLike, ArrayLike] | Callable[[Array], ArrayLike]
"""A Gaussian's mean and covariance, or a function of an array with a row for each point. It is cut off at the set."""


def gibbs(
    model: ModelLike, estimate: str | None = None, values: Mapping[Any, Any] | None = None, time: float = 0
) -> "Gibbs":
    """The theory of a model's Langevin law, with its loss as it is at one time.

    Signals take `values`, or else their simulated ones. `estimate` chooses among several such laws.
    """
    designed = design(loaded := load(model))
    noisy = [update for update in designed.controller.updates if update.adaptation.law.noise]
    chosen = [u for u in noisy if estimate is None or estimate in (each.name for each in u.adaptation.estimates)]
    if len(chosen) != 1:
        remedy = "name one of its estimates with estimate=" if noisy else "give m.adapt noise=ag.Langevin(beta)"
        raise AdaptgenError(f"{loaded.name} has {len(chosen)} Langevin laws that fit, and one is needed", remedy)
    update, noise = chosen[0], chosen[0].adaptation.law.noise
    symbols, place = update.adaptation.symbols, update.adaptation.place
    assert noise
    if update.derivation or update.deadzone:
        raise AdaptgenError(
            "a law with a tracking error or a deadzone has no Gibbs law", "use a Loss or a Regression", place
        )
    if any(-row in update.rows for row in update.rows):
        raise AdaptgenError("a set with an equality has no volume", "use the equality to remove an estimate", place)
    known = loaded.values(Role.INPUT, Role.TUNABLE, Role.UNKNOWN) | read_overrides(loaded, "values", values, *Role)

    def definition(symbol: sp.Symbol) -> tuple[sp.Expr, Place] | None:
        if symbol == TIME or symbol in symbols:
            return None
        if symbol not in known:
            raise AdaptgenError(
                f"the law depends on {symbol}, which has no value here", "give it one in values=", place
            )
        return known[symbol], place

    loss = sp.Add(*(cost.weight * cost.value for cost in update.costs))
    if any(
        w.has(*symbols) for w in [*(c.weight for c in update.costs), *([update.leak.strength] if update.leak else [])]
    ):
        raise AdaptgenError(
            "a weight or a leakage varies with the estimates, so the law has no loss", "use constant ones", place
        )
    if update.leak:
        loss += update.leak.strength * sp.Add(*(cells_of(symbols) - update.leak.center) ** 2) / 2
    written, now = Expander(definition), {TIME: read_number(time, "the time")}
    return Gibbs(
        symbols,
        written(loss).xreplace(now),
        partial_derivative(written(loss), TIME).xreplace(now),
        [written(row).xreplace(now) for row in update.rows],
        map_cells(written, as_square(update.chart.gain)).astype(float),
        float(written(noise.beta)),
        float(loaded.dt),
        np.array([known.get(symbol, start) for symbol, start in update.adaptation.group.start.items()], dtype=float),
    )


class Gibbs:
    """The density exp(−β·J)/Z on the set, which dθ = −Γ∇J·dt + √(2Γ/β)·dW tends to.

    A quadratic J with no constraint has closed forms at any size. Anything else is integrated on a grid.
    """

    def __init__(
        self,
        symbols: list[sp.Symbol],
        loss: sp.Expr,
        loss_rate: sp.Expr,
        rows: list[sp.Expr],
        gain: Array,
        beta: float,
        dt: float,
        start: Array,
    ) -> None:
        self.symbols, self.loss, self.gain, self.beta = symbols, loss, gain, beta
        self._loss_rate, self._rows, self._dt, self._start = loss_rate, rows, dt, start
        self._gradient = gradient_of(loss, symbols)
        self._is_gaussian = not rows and all(is_affine(slope, symbols) for slope in self._gradient)

    @cached_property
    def mean(self) -> Array:
        if self._is_gaussian:
            return -self.beta * self.covariance @ self._at(self._gradient, np.zeros((1, len(self.symbols))))[0]
        return self._grid.weights @ self._grid.points

    @cached_property
    def covariance(self) -> Array:
        """For a quadratic loss of curvature G, it is (βG)⁻¹."""
        if self._is_gaussian:
            return _inverse(self.beta * self._curvature)
        offsets = self._grid.points - self.mean
        return offsets.T * self._grid.weights @ offsets

    @cached_property
    def sampled_covariance(self) -> Array:
        """What the generated step tends to at its sample time: (β·(G − dt·GΓG/2))⁻¹."""
        curvature = self._curvature
        return _inverse(self.beta * (curvature - self._dt * curvature @ self.gain @ curvature / 2))

    @cached_property
    def log_partition(self) -> float:
        """log Z."""
        if not self._is_gaussian:
            return self._grid.log_mass
        least = self._at(cells_of([self.loss]), self.mean[None]).item()
        return float(np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2 - self.beta * least)

    def density(self, points: ArrayLike) -> Array:
        """At each row of `points`."""
        rows = np.asarray(points, dtype=float).reshape(-1, len(self.symbols))
        return np.exp(self._inside(rows, -self.beta * self._at(cells_of([self.loss]), rows)[:, 0]) - self.log_partition)

    def moments(self, time: float, mean: ArrayLike | None = None, covariance: ArrayLike = 0) -> tuple[Array, Array]:
        """The mean and covariance after `time` seconds, by default from the model's start. G may be singular.

        They solve dm/dt = −Γ∇J(m) and dΣ/dt = −ΓGΣ − ΣGΓ + 2Γ/β.
        """
        start, spread = self._gaussian((self._start if mean is None else mean, covariance))
        # In the coordinates of these modes, both Γ and G are diagonal.
        rates, modes = scipy.linalg.eigh(self._curvature, np.linalg.inv(self.gain))
        decay = modes * np.exp(-rates * time) @ np.linalg.inv(modes)
        slope = self._at(self._gradient, start[None])[0]
        drift, diffusion = (modes * (time * scipy.special.exprel(-k * rates * time)) @ modes.T for k in (1, 2))
        return start - drift @ slope, decay @ spread @ decay.T + 2 / self.beta * diffusion

    def free_energy(self, density: Density) -> float:
        """F = ∫ρ·(J + log ρ/β). The Gibbs law has the least, −log Z/β."""
        points, weights, logs, _ = self._expectation(density)
        return float(weights @ (self._at(cells_of([self.loss]), points)[:, 0] + logs / self.beta))

    def relative_entropy(self, density: Density) -> float:
        """The Kullback-Leibler divergence from the Gibbs law, which is β·F + log Z."""
        return self.beta * self.free_energy(density) + self.log_partition

    def dissipation(self, density: Density) -> float:
        """D = ∫ρ·‖∇(J + log ρ/β)‖² in Γ. The free energy changes at `power` less this."""
        points, weights, _, scores = self._expectation(density)
        force = self._at(self._gradient, points) + scores / self.beta
        return float(weights @ (force @ self.gain * force).sum(axis=1))

    def power(self, density: Density) -> float:
        """∫ρ·∂J/∂t: what a loss that moves feeds in."""
        points, weights, _, _ = self._expectation(density)
        return float(weights @ self._at(cells_of([self._loss_rate]), points)[:, 0])

    @cached_property
    def _curvature(self) -> Array:
        if not self._is_gaussian:
            raise AdaptgenError("this is known only for a quadratic loss with no constraint", "simulate instead")
        return jacobian_of(self._gradient, self.symbols).astype(float)

    @cached_property
    def _grid(self) -> Grid:
        return self._fit(lambda points: -self.beta * self._at(cells_of([self.loss]), points)[:, 0], self._start)

    def _at(self, expressions: Cells, points: Array) -> Array:
        columns = dict(zip(self.symbols, points.T, strict=True))
        return np.stack([np.broadcast_to(evaluate(each, columns), len(points)) for each in expressions], axis=1)

    def _inside(self, points: Array, logs: Array) -> Array:
        return np.where((self._at(cells_of([sp.S.Zero, *self._rows]), points) <= 0).all(axis=1), logs, -np.inf)

    def _fit(self, log_density: Callable[[Array], Array], start: Array) -> Grid:
        bounds = bounds_of(self._rows)
        lower, upper = np.array([bounds.get(symbol, (-np.inf, np.inf)) for symbol in self.symbols], dtype=float).T
        return fitted_grid(lambda points: self._inside(points, log_density(points)), start, lower, upper)

    def _gaussian(self, pair: tuple[ArrayLike, ArrayLike]) -> tuple[Array, Array]:
        size, (mean, covariance) = len(self.symbols), (np.asarray(part, dtype=float) for part in pair)
        if mean.size not in (1, size) or (covariance.size > 1 and covariance.shape != (size, size)):
            raise AdaptgenError(f"the mean and covariance do not fit {size} estimates", "give a vector and a matrix")
        return np.broadcast_to(mean.ravel(), size), covariance if covariance.size > 1 else covariance * np.eye(size)

    def _expectation(self, density: Density) -> tuple[Array, Array, Array, Array]:
        """Points and weights that integrate against the density, with its logarithm and that's gradient at each."""
        if callable(density):

            def logarithm(points: Array) -> Array:
                with np.errstate(divide="ignore"):
                    return np.log(np.ravel(density(points)))

            grid = self._fit(logarithm, self._start)
            logs = logarithm(grid.points)
            ahead, behind = (
                np.stack([logarithm(grid.points + s * nudge) for nudge in np.diag(grid.spacing / 100)], 1)
                for s in (1, -1)
            )
            # A density that ends at the set is differenced on the side where it goes on.
            sides = np.ma.masked_invalid([ahead - logs[:, None], logs[:, None] - behind])
            return grid.points, grid.weights, logs - grid.log_mass, sides.mean(axis=0).filled(0) / (grid.spacing / 100)
        mean, covariance = self._gaussian(density)
        precision = _inverse(covariance, "the covariance is not positive definite")
        normal = scipy.stats.multivariate_normal(mean, covariance)
        if self._is_gaussian:
            # These points have the Gaussian's first three moments, which is all that a quadratic needs.
            offsets = np.sqrt(len(mean)) * np.linalg.cholesky(covariance).T
            points, mass = mean + np.vstack([offsets, -offsets]), 0.0
            weights = np.full(len(points), 1 / len(points))
        else:
            grid = self._fit(lambda points: np.ravel(normal.logpdf(points)), mean)
            points, weights, mass = grid.points, grid.weights, grid.log_mass
        return points, weights, np.ravel(normal.logpdf(points)) - mass, (mean - points) @ precision


def _inverse(matrix: Array, fault: str = "the loss leaves a direction flat, so the estimates never settle") -> Array:
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if not scale.all() or np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] < 1e-13:
        raise AdaptgenError(fault, "use a loss and a covariance that are positive in every direction")
    return np.asarray(np.linalg.inv(matrix), dtype=float)
