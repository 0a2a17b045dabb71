"""The Riemannian energy of an error: the least ∫ γ′ᵀM(γ)γ′ ds over curves γ from 0 to it, and its gradient.

A curve is the straight line plus bends, which are integrated Legendre polynomials. Their rates are orthonormal, so
in units of the line's mean metric the Hessian is the identity, to the extent that the metric is constant. BFGS
starts from there. It needs no second derivatives, and it factors n x n numbers once, where Newton's method would
factor n·(degree − 1) rows at every step. The minimum is the local one that is reached from the straight line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import mpmath
import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.exact import Cells, cells_of, map_cells, nodes, symbols_in
from adaptgen.algebra.symbols import symbol_array
from adaptgen.numerics.quadratic import inverse_root
from adaptgen.program.builder import Builder, section
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Counter,
    Expr,
    Span,
    Stack,
    Transpose,
    View,
    all_of,
    extent,
    largest,
    maximum,
    minimum,
    select,
    sqrt,
)
from adaptgen.program.statements import Break
from adaptgen.scalar.jacobian import jacobian
from adaptgen.scalar.lowering import Lowering

DEGREE = 6
ITERATIONS = 80
# Points of the quadrature beyond the degree. With fewer, a curve gains by hurrying between them.
_SPARE_POINTS = 2
# The energy that may be left to gain, in roundings of it. The slope's error goes as the root of this.
_TOLERANCE = 1 / 16
# The share of its expected curvature that a step is credited with at least, after Powell.
_LEAST_CURVATURE = 0.2


@dataclass(frozen=True)
class Geodesic:
    energy: View
    slope: View
    """The gradient of the energy in the error."""
    converged: View
    """If 0, the others are those of the best curve found. They mean nothing if the straight line left the domain."""


def geodesic(lowering: Lowering, metric: Cells, point: Cells, error: View, degree: int, iterations: int) -> Geodesic:
    """Tries the straight line and then at most `iterations` other curves, all polynomials of that degree."""
    builder = lowering.builder
    result = Geodesic(
        builder.let("energy", ZERO), builder.let("energy_slope", ZERO, error.shape), builder.whole("converged", ONE)
    )
    # At zero the metric's slope need not exist. NaN passes this test, and spoils the result.
    with builder.when(Apply("ne", largest(abs(error)), ZERO)):
        if set(point).isdisjoint(symbols_in(*metric.flat)):
            _flat(lowering, metric, error, result)
        elif degree == 1:
            line = _measure(lowering, _hoisted(lowering, metric, point), point, builder.let("line", error.column))
            _keep(builder, line, result)
            builder.assign(result.converged, all_of(line.usable, Apply("isfinite", result.slope)))
        else:
            _minimise(lowering, _hoisted(lowering, metric, point), point, error, degree, iterations, result)
    return result


@dataclass(frozen=True)
class _Entries:
    """A metric in symbols for its distinct entries, apart from those that are numbers."""

    matrix: Cells
    symbols: Cells
    values: Cells

    @staticmethod
    def of(metric: Cells) -> "_Entries":
        values = cells_of(list(dict.fromkeys(cell for cell in metric.flat if not cell.is_number)))
        symbols = _symbols("metric", len(values))
        names = dict(zip(values, symbols, strict=True))
        return _Entries(map_cells(lambda cell: names.get(cell, cell), metric), symbols, values)


@dataclass(frozen=True)
class _Measured:
    """What the quadrature finds along one curve."""

    energy: View
    pull: View
    """Half the gradient of the energy in the curve's coefficients."""
    usable: View
    entries: _Entries
    mean_entries: Expr


class _Search(NamedTuple):
    """The state of BFGS at the best curve, for half the energy."""

    correction: View
    """The inverse Hessian less the identity."""
    gradient: View
    direction: View
    promised: View
    """The energy that a whole step along the direction should gain."""
    share: View
    """How much of that step is tried."""


def _flat(lowering: Lowering, metric: Cells, error: View, result: Geodesic) -> None:
    builder, entries = lowering.builder, _Entries.of(metric)
    builder.comment("The metric is the same everywhere, so the geodesic is straight.")
    if entries.symbols.size:
        lowering.define("metric", entries.symbols, entries.values)
    symbols = _symbols("error", len(metric))
    lowering.bind(symbols, error)
    momentum = lowering.let("momentum", entries.matrix @ symbols)
    builder.assign(result.energy, error @ momentum)
    builder.assign(result.slope, momentum * 2)
    positive = [pivot > 0 for pivot in _pivots(lowering, entries.matrix)]
    builder.assign(result.converged, all_of(Apply("isfinite", result.energy), *positive))


def _minimise(
    lowering: Lowering, metric: Cells, point: Cells, error: View, degree: int, iterations: int, result: Geodesic
) -> None:
    builder, size, bends = lowering.builder, len(point), Span(1, degree)
    states, unknowns = Span(0, size), size * (degree - 1)
    builder.comment(
        "The geodesic from zero to the error, by BFGS. A curve has a row for each state: first its end, then its "
        "bends. Steps and gradients are in units of the mean metric, where the inverse Hessian is I + correction."
    )
    builder.assign(result.converged, ZERO)
    curve = builder.let("curve", ZERO, (size, degree))
    builder.assign(curve[states][0], error)
    best = builder.let("best_bends", ZERO, (size, degree - 1))
    root = builder.let("mean_root", ZERO, (size, size))
    correction = builder.let("correction", ZERO, (unknowns, unknowns))
    gradient, direction = (builder.let(name, ZERO, (unknowns,)) for name in ("gradient", "direction"))
    promised, share, floor = (builder.let(name, ZERO) for name in ("promised", "share", "least_gain"))
    search = _Search(correction, gradient, direction, promised, share)
    with builder.repeat("iteration", iterations + 1) as iteration:
        first, later = Apply("eq", iteration.variable.view, ZERO), iteration.variable.view > 0
        trial = _measure(lowering, metric, point, curve)
        with builder.when(first):
            builder.comment("The straight line is the answer of last resort, and sets the units.")
            _keep(builder, trial, result)
            builder.break_if(~trial.usable)
            _set_units(lowering, trial, error, root, floor)
        found = builder.declare("trial_gradient", (unknowns,))
        builder.pack(found, [builder.let("whitened", root @ trial.pull[states][bends])])

        builder.comment("Take a curve that gains energy. Where rounding could hide the gain, go by the slope.")
        gain, uphill = builder.let("gain", result.energy - trial.energy), builder.let("uphill", found @ direction)
        hidden = builder.whole("hidden", maximum(abs(gain), share * promised) <= sqrt(builder.epsilon) * result.energy)
        better = select(hidden, uphill <= promised * 0.8, gain >= share * promised * 1e-3)
        accepted = builder.whole("accepted", all_of(trial.usable, Apply("isfinite", uphill), better))
        with builder.when(~accepted):
            builder.assign(share, share * 0.3)
        with builder.when(accepted):
            _keep(builder, trial, result)
            builder.assign(best, curve[states][bends])
            descent = builder.let("descent", -found)
            with builder.when(later):
                builder.assign(descent, descent - found @ correction)
            left = builder.let("left_to_gain", -(found @ descent))
            with builder.when(abs(left) <= builder.epsilon * _TOLERANCE * result.energy + floor):
                builder.assign(result.converged, ONE)
                builder.emit(Break())
            with builder.when(later):
                _learn(builder, search, found, uphill, descent)
            builder.assign(gradient, found)
            builder.assign(direction, descent)
            builder.assign(promised, -(gradient @ direction))
            builder.comment("No step is longer than half the curve.")
            builder.assign(share, minimum(ONE, sqrt(result.energy / (direction @ direction)) * 0.5))
        builder.break_if(~(promised > 0))

        builder.comment("The next curve to try.")
        rows = builder.declare("direction_rows", best.shape)
        for row in range(size):
            builder.assign(rows[row], section(direction, row * (degree - 1), (degree - 1,)))
        builder.assign(curve[states][bends], best + share * (Transpose(root) @ rows))


def _learn(builder: Builder, search: _Search, found: View, uphill: View, descent: View) -> None:
    """Updates the inverse Hessian for the gradient found after a step, and with it the descent from there."""
    correction, gradient, direction, promised, share = search
    builder.comment("Learn the curvature along the step. Too little is raised, to keep steps downhill.")
    step = builder.let("step", share * direction)
    expected, seen = builder.let("expected", share * promised), builder.let("seen", promised + uphill)
    credited = builder.let("credited", maximum(seen, expected * _LEAST_CURVATURE))
    trust = builder.let("trust", select(seen < credited, (expected - credited) / (expected - seen), ONE))
    doubt = builder.let("doubt", ONE - trust)
    change = builder.let("change", trust * (found - gradient) - doubt * share * gradient)
    response = builder.let("response", trust * (direction - descent) + doubt * step)
    inverse = builder.let("inverse_curvature", ONE / (share * credited))
    stretch = builder.let("stretch", (ONE + inverse * (change @ response)) * 0.5)
    partner = builder.let("partner", inverse * (stretch * step - response))
    builder.assign(correction, step.column * partner + partner.column * step, accumulate=True)
    along, across = builder.let("along", partner @ found), builder.let("across", step @ found)
    builder.assign(descent, descent - along * step - across * partner)


def _set_units(lowering: Lowering, line: _Measured, error: View, root: View, floor: View) -> None:
    """Finds a root of the inverse of the mean metric, and the gain that rounding alone would promise."""
    builder = lowering.builder
    lowering.bind(line.entries.symbols, builder.let("mean_entries", line.mean_entries))
    mean = builder.let("mean_metric", ZERO, root.shape)
    for i, j in np.argwhere(line.entries.matrix != 0).tolist():
        builder.assign(mean[i][j], lowering.lower("mean_metric", cells_of(line.entries.matrix[i, j])))
    inverse_root(builder, mean, root)
    builder.comment("An ill-conditioned metric blurs the gradient, and no search can get below that.")
    blur = builder.let("blur", abs(root) @ builder.let("momentum_blur", builder.epsilon * (abs(mean) @ abs(error))))
    builder.assign(floor, (blur @ blur) * extent(line.pull.shape[1]))


def _keep(builder: Builder, measured: _Measured, result: Geodesic) -> None:
    builder.assign(result.energy, measured.energy)
    # The energy is stationary in the bends, so the way that they follow the error adds nothing.
    builder.assign(result.slope, _column(measured.pull, 0) * 2)


def _measure(lowering: Lowering, metric: Cells, point: Cells, curve: View) -> _Measured:
    builder, entries, rate = lowering.builder, _Entries.of(metric), _symbols("velocity", len(point))
    weights, shapes, rates = _quadrature(extent(curve.shape[1]))
    count = len(weights)
    (slopes,) = jacobian([rate @ np.triu(metric, 1) @ rate + metric.diagonal() @ rate**2 / 2], list(point))

    def table(name: str, values: NDArray[np.float64], note: str) -> View:
        return builder.table(f"curve_{name}", values, note=note)

    def lowered(name: str, values: Sequence[sp.Expr]) -> Expr:
        # One by one, so that the metric and its slopes share what they have in common.
        return Stack(*(lowering.lower(name, cells_of(value)) for value in values))

    builder.comment("The curve and the metric at each point of the quadrature.")
    positions = builder.let("positions", curve @ table("shapes", shapes, "the line and each bend, at each point"))
    velocities = builder.let("velocities", curve @ table("rates", rates, "their derivatives along the curve"))
    momenta, forces = (builder.declare(name, positions.shape) for name in ("momenta", "forces"))
    metrics = builder.declare("metrics", (entries.symbols.size, count))
    energies = builder.declare("energies", (count,))
    definite = builder.whole("definite", ONE)
    with builder.repeat("point", count) as here:
        velocity = builder.let("velocity", _column(velocities, here))
        lowering.bind(rate, velocity)
        with lowering.at(point, builder.let("position", _column(positions, here))):
            local = builder.let("metric", lowered("metric", list(entries.values)))
            builder.assign(_column(forces, here), lowered("force", [slopes.get(x, sp.S.Zero) for x in point]))
        lowering.bind(entries.symbols, local)
        builder.assign(_column(metrics, here), local)
        builder.assign(_column(momenta, here), lowered("momentum", list(entries.matrix @ rate)))
        builder.assign(energies[here], velocity @ _column(momenta, here))
        builder.assign(definite, all_of(definite, *(pivot > 0 for pivot in _pivots(lowering, entries.matrix))))

    builder.comment("Its energy, and half the gradient of that. The start is fixed, so a kink there does no harm.")
    builder.assign(_column(forces, 0), ZERO)
    shares = table("weights", weights, "Gauss-Lobatto weights on [0, 1]")
    energy = builder.let("trial_energy", energies @ shares)
    pull = builder.let(
        "pull",
        momenta @ table("weighted_rates", (weights * rates).T, "the rates times the weights")
        + forces @ table("weighted_shapes", (weights * shapes).T, "the shapes times the weights"),
    )
    usable = builder.whole("usable", all_of(definite, Apply("isfinite", energy)))
    return _Measured(energy, pull, usable, entries, metrics @ shares)


def _pivots(lowering: Lowering, matrix: Cells) -> list[Expr]:
    """Values that are all positive just if the matrix is positive definite. Its zeros cost nothing."""

    def named(name: str, value: sp.Expr) -> sp.Expr:
        if value.is_number or value.is_Symbol:
            return value
        symbol = sp.Dummy(name, real=True)
        lowering.define(name, cells_of(symbol), cells_of(value))
        return symbol

    rest, pivots = matrix.copy(), []
    for i in range(len(rest)):
        pivot = named(f"pivot_{i}", rest[i, i])
        if pivot.is_number and pivot <= 0:
            return [ZERO]
        pivots += [] if pivot.is_number else [pivot]
        row = cells_of([named(f"upper_{i}_{j}", rest[i, j]) if j > i else sp.S.Zero for j in range(len(rest))])
        for j in np.flatnonzero(row != 0):
            rest[j, j:] -= named(f"ratio_{i}_{j}", row[j] / pivot) * row[j:]
    return [lowering.lower("pivot", cells_of(pivot)) for pivot in dict.fromkeys(pivots)]


def _hoisted(lowering: Lowering, metric: Cells, point: Cells) -> Cells:
    """The metric with locals for the calls that are the same all along a curve, such as sin(t)."""
    calls = [n for n in nodes(*metric.flat) if n.is_Function and isinstance(n, sp.Expr) and not n.is_number]
    calls = [call for call in calls if set(point).isdisjoint(symbols_in(call))]
    fixed = dict(zip(calls, _symbols("fixed", len(calls)), strict=True))
    for call, symbol in fixed.items():
        lowering.define(f"metric_{call.func.__name__.lower()}", cells_of(symbol), cells_of(call))
    return map_cells(lambda cell: cell.xreplace(fixed), metric) if fixed else metric


def _symbols(name: str, count: int) -> Cells:
    """Named, because sympy sorts by name and would number nameless ones differently from run to run."""
    return symbol_array(name, (count,), sp.Dummy)


def _column(matrix: View, index: int | Counter) -> View:
    return matrix[Span(0, extent(matrix.shape[0]))][index]


@cache
def _quadrature(degree: int) -> tuple[NDArray[np.float64], ...]:
    """Gauss-Lobatto weights on [0, 1], and at their points the line and the bends, and the rates of those.

    The ends are among the points, so an error outside the metric's domain is noticed.
    """
    last = degree + _SPARE_POINTS - 1

    def legendre(x: mpmath.mpf) -> list[mpmath.mpf]:
        values = [mpmath.mpf(1), x]
        for k in range(1, last):
            values.append(((2 * k + 1) * x * values[k] - k * values[k - 1]) / (k + 1))
        return values

    weights, shapes, rates = [], [], []
    with mpmath.workdps(40):
        for index in range(last + 1):
            x = -mpmath.cospi(mpmath.mpf(index) / last)
            for _ in range(8):  # Newton's method for a root of (1 − x²)·P′(x)
                p = legendre(x)
                x -= (x * p[last] - p[last - 1]) / ((last + 1) * p[last])
            p, norms = legendre(x), [mpmath.sqrt(2 * k + 1) for k in range(degree)]
            weights.append(1 / (last * (last + 1) * p[last] ** 2))
            shapes.append([(x + 1) / 2, *((p[k + 1] - p[k - 1]) / (2 * norms[k]) for k in range(1, degree))])
            rates.append([norms[k] * p[k] for k in range(degree)])
        return tuple(np.array(table, dtype=float).T for table in (weights, shapes, rates))
