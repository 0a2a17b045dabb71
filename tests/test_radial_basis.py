"""A bank of radial basis functions, against numpy and against the same functions written out."""

import subprocess

import numpy as np
import pytest
import sympy as sp
from support import STRICT, Stepper, tool, verdicts
from test_bank_laws import CASES, GEOMETRIES, SLOTS, samples

import adaptgen as ag

TARGETS = [(target, precision) for target in ("c", "numpy") for precision in ("float64", "float32")]
# Under a mirror map a bank's leakage is implicit only to first order, so it has no exact counterpart.
LAWS = [case for case in CASES if case[1] == "gain" or case[2] != "leaky"][::4]


def scattered(count, arguments, common=False):
    random = np.random.RandomState(1)
    widths = 0.7 if common else random.uniform(0.4, 0.9, count).round(2)
    return random.uniform(-0.5, 0.5, (count, arguments)).round(2), widths


def learner(centers, widths, size=None):
    """Each sample adds a tenth of y times the features to the weights."""
    m = ag.Model("learner", dt=0.1)
    z, y = m.input("z", centers.shape[1] if centers.ndim > 1 else None), m.input("y", size)
    h_hat = m.estimate("h_hat", of=m.unknown_function("h", z, size), features=ag.RadialBasis(centers, widths))
    m.adapt(h_hat, ag.Loss(-y.dot(h_hat) if size else -y * h_hat))
    m.output("value", h_hat)
    return m


def controlled(objective, geometry, slots, bank):
    m, basis = ag.Model("radial", dt=0.02), ag.RadialBasis(*scattered(5, 2))
    x, u, z, y, on = m.state("x"), m.control("u"), m.input("z", 2), m.input("y"), m.input("on")
    m.ode(x, -x + u - (h := m.unknown_function("h", z)))
    start = 5**-0.5 * (geometry == "entropy")
    weights = m.estimate("h_hat", of=h, features=basis) if bank else m.estimate("weights", 5, initial=start)
    m.feedback(u, learned := weights if bank else weights.dot(basis.vector(z)))
    tracking, fit = ag.Lyapunov(x**2 / 2, error=x), ag.Regression(sp.Eq(y, learned))
    objectives = {"tracking": [tracking], "regression": [fit], "composite": [tracking, fit]}[objective]
    m.adapt(weights, *objectives, geometry=GEOMETRIES[geometry](), **SLOTS[slots](on))
    return m


@pytest.mark.parametrize(
    ("count", "arguments", "size", "common"),
    [(1, 1, None, True), (20, 1, None, False), (37, 3, 2, True), (70, 9, None, False), (40, 1, 9, True)],
)
def test_the_bank_is_the_sum_of_gaussians(count, arguments, size, common, tmp_path):
    (centers, widths), random = scattered(count, arguments, common), np.random.RandomState(0)
    z, y = random.normal(size=(50, arguments)) / arguments, random.normal(size=(50, size or 1))
    features = np.exp(-((z[:, None] - centers) ** 2).sum(axis=2) / widths**2)
    expected = 0.1 * np.tril(features @ features.T) @ y
    stepper = Stepper(learner(centers[:, 0] if arguments == 1 else centers, widths, size), tmp_path)
    for target, precision in TARGETS:
        found = stepper.run({"z": z, "y": y}, target, precision, ["-O2"])["value"].reshape(50, -1)
        assert np.abs(found - expected).max() < 50 * np.finfo(precision).eps * np.abs(expected).max()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("widths", [0.5, [0.01, 0.5, 2]])
def test_far_from_the_centers_nothing_is_learned_even_by_padding(widths, tmp_path):
    far = np.concatenate([np.linspace(20, 60, 161), 10.0 ** np.arange(2, 39)])
    z = np.concatenate([far, -far, [np.nan]])
    stepper = Stepper(learner(np.array([-1, 0, 1]), widths), tmp_path)
    for target, precision in TARGETS:
        run = stepper.run({"z": z, "y": np.full(len(z), 1e6)}, target, precision)
        assert not run["value"].any()
        assert run["status"].tolist() == [0] * (len(z) - 1) + [1]


@pytest.mark.parametrize("case", LAWS, ids="-".join)
def test_every_law_learns_as_it_does_on_the_written_out_features(case, tmp_path):
    inputs, model = samples(), controlled(*case, bank=True)
    inputs["z"][10:20] *= np.geomspace(3, 1e6, 10)[:, None]  # out through the tails, where nothing responds
    expected = Stepper(controlled(*case, bank=False), tmp_path).run(inputs, "numpy")["u"]
    assert np.ptp(expected) > 0.2
    stepper = Stepper(model, tmp_path)
    for target, precision in TARGETS:
        run = stepper.run(inputs, target, precision)
        assert not run["status"].any()
        assert np.abs(run["u"] - expected).max() < (1e-6 if precision == "float64" else 2e-3)
    assert verdicts(model)["descent" if case[0] == "regression" else "cancellation"] == "proved"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_files_compile_strictly(compiler, precision, tmp_path):
    files = ag.generate(
        controlled("composite", "gain", "ball", True), "c", tmp_path, precision, allow_refuted=True
    ).files
    units = [path for path in files if path.suffix == ".c"]
    built = subprocess.run([tool(compiler), *STRICT, "-O2", "-c", *units], cwd=tmp_path, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_closed_loop_learns_its_load(backend):
    m = ag.Model("loaded", dt=0.01)
    x, u = m.state("x", initial=1), m.control("u")
    load = m.unknown_function("load", x, true=sp.cos(x))
    load_hat = m.estimate("load_hat", of=load, features=ag.RadialBasis(np.linspace(-2, 2, 9), 0.5))
    m.ode(x, u + load)
    m.feedback(u, -2 * x - load_hat)
    m.adapt(load_hat, ag.Lyapunov(x**2 / 2, error=x), geometry=ag.Gain(5))
    m.scenario("settle", seconds=20)
    run = ag.simulate(m, backend=backend)
    assert (run["x"][-1], run["load_hat"][-1]) == pytest.approx((0, 1), abs=1e-4)


def test_the_derivation_names_the_features():
    assert "RadialBasis([-1.0, 1.0], widths=0.5)" in str(ag.derive(learner(np.array([-1, 1]), 0.5)))


def test_any_change_to_many_centers_changes_their_description():
    centers, widths = scattered(500, 2)
    moved = centers + 1e-9 * (np.arange(500) == 250)[:, None]
    assert len({repr(ag.RadialBasis(*each)) for each in [(centers, widths), (moved, widths), (centers, 1)]}) == 3


def test_the_written_out_features_are_exact():
    a, b = sp.symbols("a b")
    found = ag.RadialBasis([[0, 1], [1 / 3, 0]], [1, 0.1]).vector(sp.Matrix([a, b]))
    assert list(found) == [sp.exp(-(a**2) - (b - 1) ** 2), sp.exp(-100 * ((a - sp.Rational(1, 3)) ** 2 + b**2))]


@pytest.mark.parametrize(
    ("centers", "widths", "message"),
    [
        ([], 1, "shape"),
        ([[0, 1], [2]], 1, "not an array of numbers"),
        ([0, sp.Symbol("c")], 1, "not an array of numbers"),
        ([0, np.inf], 1, "holds inf"),
        ([0, 1], [1, 2, 3], "for 2 centers"),
        ([0, 1], [1, 0], "not a positive number"),
        ([0, 1], 1e-20, "15 decades"),
        ([[0, 1]], 1, "2 coordinates for a function of 1"),
    ],
)
def test_bad_features_are_named(centers, widths, message):
    with pytest.raises(ag.ModelError, match=message):
        ag.RadialBasis(centers, widths).vector(sp.Symbol("x"))
