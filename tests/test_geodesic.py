"""The generated geodesic solver against closed forms, as a bare program in both targets."""

from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from support import Stepper

from adaptgen.algebra.exact import cells_of
from adaptgen.numerics.geodesic import DEGREE, ITERATIONS, geodesic
from adaptgen.program.builder import Builder
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import Apply, Scope, Status
from adaptgen.program.statements import Return
from adaptgen.scalar.lowering import Lowering


class Solver(Stepper):
    """A step that measures the error from a base, for a metric that is a function of the base and the error."""

    def __init__(self, metric, size, folder, degree=DEGREE, iterations=ITERATIONS):
        builder = Builder(Namespace())
        lowering = Lowering(builder)
        base, error = (builder.variable(name, (size,), Scope.INPUT) for name in ("base", "error"))
        shapes = {"value": (), "slope": (size,), "done": (), "after": (size,)}
        outputs = [builder.variable(name, shape, Scope.OUTPUT) for name, shape in shapes.items()]
        r, x = (cells_of(sp.symbols(f"{name}:{size}", real=True)) for name in "rx")
        lowering.bind(r, base)
        lowering.bind(x, error)
        with builder.function("step"):
            found = geodesic(lowering, cells_of(sp.Matrix(metric(r, x)).tolist()), x, error, degree, iterations)
            values = found.energy, found.slope, Apply("real", found.converged), lowering.lower("after", x)
            for output, value in zip(outputs, values, strict=True):
                builder.assign(output, value)
            builder.emit(Return(Status.OK))
        with builder.function("rejection"):
            pass
        for reset in ("reset_estimates", "reset_internals"):
            builder.action(reset, "", [], lambda: None)
        self.program = builder.program("bare", [view.variable for view in (base, error, *outputs)])
        self.folder = folder

    def solve(self, base, error, *how):
        run = self.run({"base": np.broadcast_to(base, np.shape(error)), "error": error}, *how)
        # The symbols of the point stand for what they did before.
        assert np.allclose(run["after"], error, rtol=1e-6, atol=0, equal_nan=True)
        return SimpleNamespace(energy=run["value"], slope=run["slope"], converged=run["done"] == 1)


@pytest.fixture(params=[(t, p) for t in ("c", "numpy") for p in ("float32", "float64")], ids="-".join)
def how(request):
    return request.param


def half_space(base, x):
    return sp.eye(len(x)) / (base[-1] + x[-1]) ** 2


def half_space_energy(base, error):
    return 4 * np.arcsinh(np.sqrt((error**2).sum(1) / (4 * base[-1] * (base[-1] + error[:, -1])))) ** 2


def hyperbolic_errors(size, distances):
    """To points at these distances from the one at height 1."""
    heading = np.random.RandomState(size).normal(size=(len(distances), size))
    heading /= np.linalg.norm(heading, axis=1, keepdims=True)
    d = np.array(distances)[:, None]
    return (heading * np.sinh(d) - np.eye(size)[-1] * (np.cosh(d) - 1)) / (np.cosh(d) - heading[:, -1:] * np.sinh(d))


def random_errors(size, length, count=8):
    return np.random.RandomState(size).uniform(-length, length, (count, size))


def assert_matches(found, energy, errors, how, tolerance=0.0):
    """Against a closed form, whose gradient comes from a complex step."""
    single = how[1] == "float32"
    slope = np.column_stack([energy(errors + 1e-60j * unit).imag * 1e60 for unit in np.eye(errors.shape[1])])
    assert found.converged.all()
    assert (abs(found.energy / energy(errors) - 1) < tolerance + (2e-6 if single else 1e-13)).all()
    miss = np.linalg.norm(found.slope - slope, axis=1) / np.linalg.norm(slope, axis=1)
    assert (miss < 10 * tolerance + (2e-4 if single else 1e-8)).all()


@pytest.mark.parametrize("size", [2, 6])
def test_hyperbolic_space(size, how, tmp_path):
    distances, tolerances = np.repeat([[1e-6, 1e-3, 0.1, 1, 2.5], [0, 0, 0, 3e-8, 2e-4]], 6, axis=1)
    base, errors = np.eye(size)[-1], hyperbolic_errors(size, distances)
    found = Solver(half_space, size, tmp_path).solve(base, errors, *how)
    assert_matches(found, lambda e: half_space_energy(base, e), errors, how, tolerances)


def test_a_flat_metric_in_curved_coordinates(how, tmp_path):
    def chart(z):
        return np.array([z[0], z[1] + z[0] ** 2, z[2] - z[0] * z[1]])

    def metric(base, x):
        J = sp.Matrix(chart(base + x)).jacobian(list(x))
        return J.T * J

    base, errors = np.array([0.5, -0.25, 1]), random_errors(3, 1.5)
    found = Solver(metric, 3, tmp_path).solve(base, errors, *how)
    assert_matches(found, lambda e: ((chart((base + e).T).T - chart(base)) ** 2).sum(1), errors, how)


def test_a_sphere_whose_radius_is_a_function_of_other_symbols(how, tmp_path):
    def metric(base, x):
        return sp.exp(base[1]) * sp.diag(1, sp.sin(base[0] + x[0]) ** 2)

    def energy(e):
        haversine = np.sin(e[:, 0] / 2) ** 2 + np.sin(1.25) * np.sin(1.25 + e[:, 0]) * np.sin(e[:, 1] / 2) ** 2
        return 4 * np.exp(0.5) * np.arcsin(np.sqrt(haversine)) ** 2

    errors = random_errors(2, 1) * [0.5, 1]
    assert_matches(Solver(metric, 2, tmp_path).solve([1.25, 0.5], errors, *how), energy, errors, how, 1e-8)


def test_one_state(how, tmp_path):
    errors = random_errors(1, 0.75)
    found = Solver(lambda base, x: [[sp.exp(2 * x[0])]], 1, tmp_path).solve(0, errors, *how)
    assert_matches(found, lambda e: np.expm1(e[:, 0]) ** 2, errors, how, 1e-7)


@pytest.mark.parametrize("corner", [lambda base: 3, lambda base: base[0]], ids=["numbers", "symbols"])
def test_a_constant_metric_needs_no_search(corner, how, tmp_path):
    errors, M = random_errors(2, 5), np.array([[2, 1], [1, 3]])
    solver = Solver(lambda base, x: [[2, 1], [1, corner(base)]], 2, tmp_path, iterations=0)
    assert_matches(solver.solve([3, 0], errors, *how), lambda e: (e @ M * e).sum(1), errors, how)


def test_zero_and_tiny_errors_at_a_kink(how, tmp_path):
    errors = np.array([[0], [1e-8], [1e-15], [1e-30]]) * [3, -4]
    solver = Solver(lambda base, x: sp.eye(2) * (1 + sp.sqrt(x @ x)), 2, tmp_path)
    found = solver.solve(0, errors, *how)
    assert found.converged.all()
    assert found.energy[0] == 0
    np.testing.assert_allclose(found.energy[:3], (errors[:3] ** 2).sum(1), rtol=1e-6)
    np.testing.assert_allclose(found.slope, 2 * errors, rtol=1e-6)


def test_a_small_error_takes_two_iterations(how, tmp_path):
    errors = hyperbolic_errors(2, [0.05 if how[1] == "float32" else 1e-3] * 8)
    assert Solver(half_space, 2, tmp_path, iterations=2).solve([0, 1], errors, *how).converged.all()


def test_an_exhausted_cap_leaves_the_best_curve(how, tmp_path):
    errors = hyperbolic_errors(2, [1.5] * 8)
    line, early = (Solver(half_space, 2, tmp_path, iterations=cap).solve([0, 1], errors, *how) for cap in (0, 3))
    assert not (line.converged | early.converged).any()
    assert line.energy == pytest.approx((errors**2).sum(1) / (1 + errors[:, 1]), rel=1e-4)
    assert (half_space_energy([0, 1], errors) < early.energy).all()
    assert (early.energy < line.energy).all()


@pytest.mark.parametrize("weight", [lambda y: 1 - y, lambda y: sp.sqrt(1 - y)], ids=["indefinite", "nan"])
def test_curves_outside_the_domain_are_rejected(weight, how, tmp_path):
    """Travel along x is cheaper towards y = 1, and beyond it the energy would be negative or NaN."""
    solver = Solver(lambda base, x: sp.diag(weight(x[1]), 1), 2, tmp_path, iterations=25)
    found = solver.solve(0, np.array([[0.5, 0], [20, 0], [1, 1.001], [np.nan, 0]]), *how)
    assert found.converged.tolist() == [True, False, False, False]
    assert 4 < found.energy[1] < 400
    assert np.isfinite(found.slope[1]).all()


def test_an_ill_conditioned_metric_converges(how, tmp_path):
    turn = np.array([[100, 99], [1, -1]])

    def metric(base, x):
        return sp.Matrix(turn.T @ turn) / (1 + turn[1] @ x) ** 2

    errors = np.linalg.solve(turn, hyperbolic_errors(2, [0.01, 0.5] * 4).T).T
    found = Solver(metric, 2, tmp_path).solve(0, errors, *how)
    assert found.converged.all()
    assert found.energy == pytest.approx(half_space_energy([0, 1], errors @ turn.T), rel=2e-3)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_slope_is_the_gradient_of_the_energy_at_any_degree(degree, tmp_path):
    errors = np.array([1.5, 0.5]) + 1e-5 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    found = Solver(half_space, 2, tmp_path, degree).solve([0, 1], errors)
    assert found.converged.all()
    assert found.slope[0] == pytest.approx((found.energy[1:3] - found.energy[3:]) / 2e-5, rel=1e-7)
