"""Fourier structures and kernels, against closed forms. The helpers also serve the kernel's and the network's tests."""

import ctypes
import subprocess

import numpy as np
import pytest
import sympy as sp
from scipy.special import gamma, kv
from support import STRICT, Stepper, tool, verdicts, with_changed_statement

import adaptgen as ag
from adaptgen.backends import c
from adaptgen.backends.printer import Precision
from adaptgen.design.fingerprint import fingerprint
from adaptgen.program.nodes import Scope, Status
from adaptgen.verification.verifier import verify_subject

TARGETS = [(target, precision) for target in ("c", "numpy") for precision in ("float64", "float32")]
TOLERANCE = {"float64": 1e-11, "float32": 1e-4}
DERIVED = ["curl_free", "divergence_free", "symplectic"]
COVARIANCE = np.array([[2.0, -1.0], [-1.0, 3.0]])


class Learner:
    """A model's generated step and functions, called in the same way for either target."""

    def __init__(self, model, folder, target="numpy", precision="float64", compiler="gcc"):
        stepper = Stepper(model, folder)
        self.program, self.precision, self.library = stepper.program, precision, None
        if target == "numpy":
            self.controller = stepper.controller(precision)
            return
        sources, name = c.print_controller(self.program, Precision(precision), [""], 1.0), self.program.name
        sources["size.c"] = f'#include "{name}.h"\nconst int size = sizeof({name}_instance);\n'
        for file, text in sources.items():
            (folder / file).write_text(text)
        units, built = [file for file in sources if file.endswith(".c")], folder / f"{len([*folder.iterdir()])}.so"
        subprocess.run(
            [tool(compiler), *STRICT, "-shared", "-fPIC", *units, "-lm", "-o", built], cwd=folder, check=True
        )
        self.library = ctypes.CDLL(str(built))
        self.instance = np.zeros(ctypes.c_int.in_dll(self.library, "size").value, np.uint8)
        self._call("init")

    def _call(self, function, *arrays):
        return self.library[f"{self.program.name}_{function}"](*(each.ctypes for each in (self.instance, *arrays)))

    def step(self, **inputs):
        """The status, and h_hat."""
        if not self.library:
            out = self.controller.step(**inputs)
            assert out.h_hat.dtype == self.precision
            return out.status, np.ravel(out.h_hat)
        given = np.concatenate([np.ravel(inputs[field.name]) for field in self.program.scope(Scope.INPUT)])
        sizes = {field.name: int(np.prod(field.shape)) for field in self.program.scope(Scope.OUTPUT)}
        out = np.empty(sum(sizes.values()), self.precision)
        status = self._call("step", given.astype(self.precision), out)
        return Status(status), dict(zip(sizes, np.split(out, np.cumsum([*sizes.values()])), strict=False))["h_hat"]

    def run(self, **inputs):
        """The history of h_hat, over samples that must all be learned from."""
        rows = [self.step(**dict(zip(inputs, row, strict=True))) for row in zip(*inputs.values(), strict=True)]
        assert {status for status, _ in rows} == {Status.OK}
        return np.array([value for _, value in rows], float)

    def at(self, point, function="evaluate_h_hat"):
        if not self.library:
            return np.ravel(getattr(self.controller, function)(point)).astype(float)
        (method,) = (method for method in self.program.methods if method.name == function)
        value = np.empty(int(np.prod(method.result.shape)), self.precision)
        self._call(function, np.array(point, self.precision), value)
        return value.astype(float)

    def state(self):
        if not self.library:
            return self.controller.save()
        room = np.zeros(2**16, np.uint8)
        size = self.library[f"{self.program.name}_save"](self.instance.ctypes, room.ctypes, ctypes.c_size_t(room.size))
        return room[:size].tobytes()


def pushed(features, arguments, outputs, fit=None, gain=1, **slots):
    """Each sample adds K(·, z)·y to h_hat. With `fit`, y is the value to learn instead."""
    m = ag.Model("pushed", dt=1)
    z, y = m.input("z", arguments), m.input("y", outputs)
    h_hat = m.estimate(
        "h_hat", of=m.unknown_function("h", z, outputs), features=features(z) if callable(features) else features
    )
    objective = fit(y, h_hat) if fit else ag.Loss(-y.dot(h_hat) if outputs else -y * h_hat)
    slots = {"geometry": ag.Gain(gain)} | {name: slot(m) if callable(slot) else slot for name, slot in slots.items()}
    m.adapt(h_hat, objective, **slots)
    return m


def regression(y, h_hat):
    return ag.Regression(sp.Eq(y, h_hat))


def tracked(features, size=2, physical=False, **slots):
    """Each sample adds −K(·, z)·x/10 to h_hat."""
    m = ag.Model("tracked", dt=0.1)
    x, u, z = m.state("x", size), m.control("u", size), m.input("z", 2)
    h = m.unknown_function("h", z, size)
    h_hat, tracking = m.estimate("h_hat", of=h, features=features), ag.Lyapunov(x.dot(x) / 2, error=x)
    drag = m.unknown("drag", positive=True) if physical else 0
    drag_hat = m.estimate("drag_hat", of=drag, initial=1) if physical else 0
    m.ode(x, -x + u - h - drag * x)
    m.feedback(u, h_hat + drag_hat * x)
    m.adapt(h_hat, tracking, **slots)
    if physical:
        m.adapt(drag_hat, tracking, geometry=ag.Mirror(ag.Entropy(), 2), **slots)
    return m


def verdict_with_flipped(model, target, claim="cancellation"):
    return verify_subject(with_changed_statement(model, target, lambda value: -value))[claim].verdict


def slopes(function, point, step=0.004):
    """The Jacobian by central differences of order 8, which are exact to a few hundred roundings."""
    weights = {1: 4 / 5, 2: -1 / 5, 3: 4 / 105, 4: -1 / 280}
    columns = [
        sum(w * (function(point + k * step * e) - function(point - k * step * e)) for k, w in weights.items())
        for e in np.eye(len(point))
    ]
    return np.column_stack(columns) / step


def turn(size):
    return np.kron([[0, 1], [-1, 0]], np.eye(size // 2))


def closed_form(offset, scales, nu=np.inf, structure=None):
    """K(x, y) at x − y, from Bessel functions: the derivative of s^ν·K_ν(s) is −s^ν·K_{ν−1}(s)."""
    squared, lean, identity = np.sum((offset / scales) ** 2), offset / scales**2, np.eye(len(offset))
    if nu == np.inf:
        value = first = second = np.exp(-squared / 2)
    else:
        s = max(np.sqrt(2 * nu * squared), 1e-14)
        value, first, second = (
            2 ** (1 - nu) / gamma(nu) * (2 * nu) ** k * s ** (nu - k) * kv(nu - k, s) for k in range(3)
        )
    if structure is None:
        return value * identity
    hessian = second * np.outer(lean, lean) - first * identity / scales**2
    if structure == "symplectic":
        return -turn(len(offset)) @ hessian @ turn(len(offset)).T
    return -hessian if structure == "curl_free" else hessian - np.trace(hessian) * identity


def assert_close(found, expected, precision="float64", slack=1):
    assert np.abs(found - expected).max() < slack * TOLERANCE[precision] * np.abs(expected).max()


def assert_structured(learner, structure, point):
    jacobian = slopes(learner.at, point)
    bound, unturned = 1e-10 * np.abs(jacobian).max(), turn(len(point)).T if structure == "symplectic" else None
    gradient = jacobian if unturned is None else unturned @ jacobian
    assert (abs(np.trace(jacobian)) < bound) == (structure != "curl_free")
    assert (np.abs(gradient - gradient.T).max() < bound) == (structure != "divergence_free")
    if structure != "divergence_free":
        (slope,) = slopes(lambda x: learner.at(x, "potential_h_hat"), point)
        assert_close(slope if unturned is None else unturned.T @ slope, learner.at(point), slack=10)


@pytest.mark.parametrize(
    ("structure", "nu"),
    [(None, np.inf), (None, 0.5), (None, 1.3), ("decomposable", 2.5), ("factor", np.inf)]
    + [(structure, nu) for structure in DERIVED for nu in (np.inf, 4.2)],
)
def test_features_converge_to_their_kernel_as_one_over_the_root_of_their_count(structure, nu, tmp_path):
    scales, random = np.array([0.7, 1.6]), np.random.RandomState(0)
    center, push = np.array([0.3, -0.4]), np.array([1.0, -0.6])
    points = center + scales * random.normal(size=(40, 2)) * np.geomspace(0.3, 5, 40)[:, None]

    def factor(z):
        return [[1, z[0] / 5], [z[1] / 5, 2]]

    def exact(x):
        matrix = closed_form(x - center, scales, nu, structure if structure in DERIVED else None)
        if structure == "factor":
            return factor(x) @ matrix @ np.transpose(factor(center))
        return matrix @ COVARIANCE if structure == "decomposable" else matrix

    def scaled_error(count, seed):
        def features(z):
            named = {"decomposable": ag.Decomposable(COVARIANCE), "factor": ag.Factor(factor(z))}
            return ag.Fourier(count, scales, seed, named.get(structure, structure), ag.Matern(nu))

        learner = Learner(pushed(features, 2, 2), tmp_path)
        learner.run(z=[center], y=[push])
        errors = [learner.at(x) - exact(x) @ push for x in points]
        return np.sqrt(count * np.mean(np.square(errors))) / np.linalg.norm(exact(center) @ push)

    # At 25,600 features, a kernel that was wrong by 3% would fail.
    for count, seed in ((100, 1), (1600, 2), (25600, 3)):
        assert 0.3 < scaled_error(count, seed) < 2.5


@pytest.mark.parametrize(("size", "count", "kernel"), [(4, 33, ag.Matern(2.5)), (10, 600, "gaussian")])
@pytest.mark.parametrize("structure", DERIVED)
def test_a_learned_field_has_its_structure_to_rounding(structure, size, count, kernel, tmp_path):
    z, y = np.random.RandomState(0).normal(size=(2, 8, size))
    features = ag.Fourier(count, np.linspace(1.5, 3, size), structure=structure, kernel=kernel)
    learners = {each: Learner(pushed(features, size, size), tmp_path, *each) for each in TARGETS}
    runs = {each: learner.run(z=z, y=y) for each, learner in learners.items()}
    for (target, precision), learner in learners.items():
        assert_close(runs[target, precision], runs["numpy", "float64"], precision)
        assert_close(learner.at(z[-1]), runs[target, precision][-1], precision)
        if precision == "float64":
            assert_structured(learner, structure, z[0] / 2)


def written_out(features, point, outputs):
    """Φ(x), from the manual's formula."""
    frequencies, phases = (2 * np.pi * table for table in features.tables(len(point)))
    name, blocks = str(features.structure).strip("'"), []
    for w, b in zip(frequencies.T, phases, strict=True):
        if name == "divergence_free":
            matrix = np.linalg.norm(w) * np.eye(outputs) - np.outer(w, w) / np.linalg.norm(w)
        else:
            matrix = {"curl_free": w[:, None], "symplectic": turn(2) @ w[:, None]}.get(name, np.eye(outputs))
        blocks.append(np.sqrt(2 / features.count) * matrix * np.cos(w @ point + b))
    return np.hstack(blocks)


@pytest.mark.parametrize("structure", [None, *DERIVED])
def test_physical_parameters_and_a_bank_share_a_deadzone(structure, tmp_path):
    features, random = ag.Fourier(7, structure=structure), np.random.RandomState(0)
    x, z = random.normal(size=(2, 40, 2))
    model = tracked(features, physical=True, deadzone=0.4)
    stepper = Stepper(model, tmp_path)
    for target, precision in TARGETS[1:3]:
        run = stepper.run({"x": x, "z": z}, target, precision)
        # The entropy's step gives the pace that the parameter learned at, and the bank must have had the same.
        paces = -np.diff(np.log(run["drag_hat"]), prepend=0) / (0.2 * (x**2).sum(axis=1))
        levels = (x**2).sum(axis=1) / 2
        assert (levels < 0.4).any() and not paces[levels < 0.4].any() and (paces[levels > 0.41] > 0).all()
        phi = np.array([written_out(features, point, 2) for point in z])
        weights = np.cumsum(-0.1 * np.einsum("t,tik,ti->tk", paces, phi, x), axis=0)
        assert_close(run["h_hat"], np.einsum("tik,tk->ti", phi, weights), precision)
    assert ag.verify(model)["cancellation"].verdict == "proved"


@pytest.mark.parametrize("structure", DERIVED)
def test_least_squares_on_a_structure_is_a_ridge_fit(structure, tmp_path):
    features, (z, y) = ag.Fourier(3, structure=structure), np.random.RandomState(0).normal(size=(2, 12, 2))
    found = Learner(pushed(features, 2, 2, regression, geometry=ag.LeastSquares(covariance=10)), tmp_path).run(z=z, y=y)
    phi = np.vstack([written_out(features, point, 2) for point in z])
    weights = np.linalg.solve(phi.T @ phi + np.eye(phi.shape[1]) / 10, phi.T @ y.ravel())
    assert_close(found[-1], phi[-2:] @ weights, slack=1e3)


def assert_stable_at_any_gain(features, size, folder):
    """At one point, an implicit step never moves away from the measurement, and never passes it."""
    point, wanted = np.linspace(0.3, 1, size), np.linspace(1, -2, size)
    for target, precision in TARGETS[1:3]:
        learner = Learner(pushed(features, size, size, regression, gain=1e9), folder, target, precision)
        misses = np.vstack([wanted, wanted - learner.run(z=[point] * 30, y=[wanted] * 30)])
        assert (np.diff(np.linalg.norm(misses, axis=1)) < 1e-5).all()
        assert ((misses[1:] * misses[:-1]).sum(axis=1) > -1e-5).all()
        assert np.linalg.norm(misses[-1]) < 0.1 * np.linalg.norm(wanted)


@pytest.mark.parametrize("structure", [*DERIVED, ag.Decomposable(COVARIANCE), None], ids=str)
def test_a_loss_is_stable_at_any_gain(structure, tmp_path):
    def features(z):
        return ag.Fourier(40, [0.2, 0.3], structure=structure or ag.Factor([[30 * z[0], 1], [-2, 5]]))

    assert_stable_at_any_gain(features, 2, tmp_path)


def assert_rejections_change_nothing(features, folder, **slots):
    z, y = np.random.RandomState(0).normal(size=(2, 6, 2))
    for target, precision in TARGETS:
        learner = Learner(pushed(features, 2, 2, **slots), folder, target, precision)
        last, state = learner.run(z=z, y=y)[-1], learner.state()
        for point, push, expected in (
            ([0, np.nan], y[0], Status.BAD_INPUT),
            (z[0], [np.inf, 0], Status.BAD_INPUT),
            ([0, 1e30], y[0], Status.BAD_RESULT),
            (z[0], [1, -1e30], Status.BAD_RESULT),
        ):
            status, held = learner.step(z=point, y=push)
            assert status == expected and (held == last).all()
        for point in ([np.nan, 0], [0, -np.inf], [1e30, 0]):
            assert np.isnan(learner.at(point)).all()
        assert learner.state() == state
        learner.run(z=z[:1], y=y[:1])
        assert learner.state() != state


@pytest.mark.parametrize("structure", ["symplectic", "divergence_free"])
def test_a_rejected_sample_changes_nothing(structure, tmp_path):
    assert_rejections_change_nothing(ag.Fourier(20, structure=structure), tmp_path, leakage=0.1)


@pytest.mark.parametrize("structure", [*DERIVED, ag.Decomposable(COVARIANCE)], ids=str)
def test_a_flipped_sign_in_the_program_is_refuted(structure):
    model = tracked(ag.Fourier(5, structure=structure))
    assert verdicts(model)["cancellation"] == "proved"
    for target in ("h_hat_rate", "h_hat_increment", "h_hat_sum"):
        assert verdict_with_flipped(model, target) == "refuted"


def test_a_factor_may_see_signals_that_the_features_do_not(tmp_path):
    m, features = ag.Model("factored", dt=1), ag.Fourier(9)
    z, v, y = m.input("z", 2), m.input("v"), m.input("y", 2)
    column = sp.Matrix([v, z[0]])
    h_hat = m.estimate(
        "h_hat", of=column * m.unknown_function("g", z), features=ag.Fourier(9, structure=ag.Factor(column))
    )
    m.adapt(h_hat, ag.Loss(-y.dot(h_hat)))
    scalar = written_out(features, np.array([0.5, 0.1]), 1) @ written_out(features, np.array([0.2, 0.3]), 1).T
    for target, precision in TARGETS[1:3]:
        learner = Learner(m, tmp_path, target, precision)
        learner.run(z=[[0.2, 0.3]], v=[3], y=[[1, 5]])
        assert_close(learner.at([0.5, 0.1, -7]), np.array([-7, 0.5]) * scalar.item() * (3 + 0.2 * 5), precision)


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_each_argument_has_its_own_reach_in_float32(target, tmp_path):
    def build(scales):
        m = ag.Model("units", dt=1)
        z, v = m.input("z", 2), m.input("v")
        features = ag.Fourier(20, scales, structure=ag.Factor(v))
        m.adapt(h_hat := m.estimate("h_hat", of=v * m.unknown_function("g", z), features=features), ag.Loss(-h_hat))
        return m

    scales, z = np.array([1e-3, 1e5]), np.random.RandomState(0).normal(size=(5, 2))
    expected = Learner(build(1), tmp_path).run(z=z, v=[1] * 5)
    learner = Learner(build(scales), tmp_path, target, "float32")
    assert_close(learner.run(z=z * scales, v=[1e5] * 5), 1e10 * expected, "float32")
    for beyond in ([1e5, 0, 1], [0, 1e13, 1], [0, 0, np.inf]):
        assert np.isnan(learner.at(beyond)).all()


def test_any_change_to_a_structure_or_a_kernel_changes_the_hash():
    changes = [{"structure": ag.Decomposable(np.diag([1, 1, last]))} for last in (1, 2)]
    changes += [{"kernel": ag.Matern(nu)} for nu in (2.5, 2.500001)]
    assert len({fingerprint(pushed(ag.Fourier(5, **change), 3, 3)) for change in changes}) == 4


BAD = [
    ({"length_scale": 0}, 2, 2, "not a positive number"),
    ({"length_scale": [1, -1]}, 2, 2, "not a positive number"),
    ({"length_scale": np.nan}, 2, 2, "length_scale"),
    ({"length_scale": 1e-20}, 2, 2, "outside 1e-15"),
    ({"length_scale": [1, 2, 3]}, 2, 2, "3 entries for a function of 2"),
    ({"structure": "curly"}, 2, 2, 'give "curl_free"'),
    ({"structure": np.eye(2)}, 2, 2, "ag.Decomposable"),
    ({"structure": "curl_free"}, 3, 2, "as many outputs as arguments"),
    ({"structure": "symplectic"}, 3, 3, "an even number"),
    ({"structure": "divergence_free"}, None, None, "two arguments or more"),
    ({"structure": "curl_free", "kernel": "laplace"}, 2, 2, "too rough"),
    ({"structure": "symplectic", "kernel": ag.Matern(1.5)}, 2, 2, "too rough"),
    ({"structure": ag.Factor([1, 2, 3])}, 2, 2, "3 rows for a function of 2"),
    ({"structure": ag.Factor(sp.Symbol("v"))}, 2, 2, "undeclared symbol v"),
    ({"kernel": "cauchy"}, 2, 2, 'give "gaussian"'),
    ({"kernel": ag.Matern}, 2, 2, "ag.Matern"),
]


@pytest.mark.parametrize("kind", [lambda **given: ag.Fourier(5, **given), ag.Kernel], ids=["fourier", "kernel"])
@pytest.mark.parametrize(("given", "arguments", "outputs", "message"), BAD)
def test_features_that_do_not_fit_are_refused_as_they_are_declared(kind, given, arguments, outputs, message):
    with pytest.raises(ag.ModelError, match=message):
        pushed(kind(**given), arguments, outputs)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ag.Matern(0), "not a positive number"),
        (lambda: ag.Matern(np.array([1.5, 2.5])), "nu"),
        (lambda: ag.Decomposable([[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: ag.Decomposable([[1, 1], [0, 1]]), "not symmetric"),
        (lambda: ag.Decomposable([[1, 0, 0], [0, 1, 0]]), "has shape"),
        (lambda: ag.Decomposable(-1), "positive semidefinite"),
        (lambda: ag.Decomposable([sp.Symbol("v"), 1]), "not constant"),
        (lambda: ag.Factor([0, 0]), "is zero"),
        (lambda: pushed(ag.Fourier(10**8), 2, 2), "the limit is"),
        (lambda: pushed(ag.Fourier(5, structure="curl_free"), 2, 2, gain=[1, 2]), "share one gain"),
    ],
)
def test_bad_input_is_named(declare, message):
    with pytest.raises(ag.ModelError, match=message):
        declare()
