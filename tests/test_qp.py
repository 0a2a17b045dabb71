"""The generated QP against DAQP. Each problem reaches it as the inputs of a projected natural law."""

import daqp
import numpy as np
import pytest
import sympy as sp
from support import Stepper

import adaptgen as ag

SHAPES = [(1, 3), (2, 9), (3, 1), (3, 14), (6, 8), (8, 20)]
COUNT = 1700
NOT_LEARNED = 3


def solver(size, rows, folder):
    """Each step minimises ½·dᵀHd + f·d, for d = θ⁺ − θ, subject to A·θ⁺ ≤ b."""
    m = ag.Model("qp", dt=1)
    H, f, A, b = m.input("H", (size, size)), m.input("f", size), m.input("A", (rows, size)), m.input("b", rows)
    theta = m.estimate("theta", size)
    metric = sp.Matrix(size, size, lambda i, j: H[min(i, j), max(i, j)])
    limits = ag.Projection(ag.Inequalities(A * theta - b))
    m.adapt(theta, ag.Loss(f.dot(theta)), geometry=ag.Natural(metric), constraint=limits)
    return Stepper(m, folder)


def problem(random, size, rows, kind):
    turn = np.linalg.qr(random.normal(size=(size, size)))[0]
    H = turn * 10 ** random.uniform(-1.5, 1.5, size) @ turn.T
    A, point, slack = random.normal(size=(rows, size)), random.normal(size=size), random.exponential(size=rows)
    first, second = random.randint(rows, size=(2, rows))
    some = random.uniform(size=rows) < 0.5
    if kind == "vertex":  # more rows through one point than it takes to fix it
        A *= -np.sign(A @ random.normal(size=size))[:, None]
        slack *= random.uniform(size=rows) < 0.2
    elif kind == "repeated":
        factor = random.choice([1, 1, 2, 0.001, 300], rows)
        A[some], slack[some] = (factor[:, None] * A[first])[some], (factor * slack[first])[some]
    elif kind == "implied":
        A[some], slack[some] = (A[first] + A[second])[some], (slack[first] + slack[second])[some]
    elif kind == "lattice":  # exact ties, rows of zeros, and sets that are flat or a single point
        H, A, point = np.eye(size), random.randint(-1, 2, (rows, size)) * 1.0, random.randint(-2, 3, size) * 1.0
        slack = random.randint(0, 3, rows) * 1.0
    elif kind == "equality" and rows > 1:
        A[1], slack[:2] = -A[0], 0
    return (H + H.T) / 2, 4 * H @ random.normal(size=size), A, A @ point + slack


def problems(size, rows, count):
    random = np.random.RandomState(size * 100 + rows)
    kinds = ["general", "vertex", "repeated", "implied", "lattice", "equality"]
    drawn = [problem(random, size, rows, kinds[k % len(kinds)]) for k in range(count)]
    return dict(zip("HfAb", map(np.array, zip(*drawn, strict=True)), strict=True))


@pytest.mark.parametrize(("size", "rows"), SHAPES)
def test_it_matches_daqp(size, rows, tmp_path):
    assert len(SHAPES) * COUNT >= 10_000
    stepper, inputs = solver(size, rows, tmp_path), problems(size, rows, COUNT)
    for target in ("c", "numpy"):
        run = stepper.run(inputs, target)
        assert not run["status"].any()
        before, constrained = np.vstack([np.zeros(size), run["theta"][:-1]]), 0
        for H, f, A, b, start, found in zip(*inputs.values(), before, run["theta"], strict=True):
            expected, _, flag, info = daqp.solve(H, f - H @ start, A, b, primal_tol=1e-12)
            assert flag == 1
            assert np.abs(found - expected).max() < 1e-9
            constrained += info["lam"].any()
        assert constrained > COUNT / 3


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_it_stays_close_in_float32(target, tmp_path):
    inputs = {name: values.astype("float32").astype(float) for name, values in problems(6, 8, 600).items()}
    run = solver(6, 8, tmp_path).run(inputs, target, "float32")
    assert not run["status"].any()
    before = np.vstack([np.zeros(6), run["theta"][:-1]])
    for k, (H, f, A, b, start, found) in enumerate(zip(*inputs.values(), before, run["theta"], strict=True)):
        if k % 6 < 4:  # the sets that have an inside
            assert (A @ found <= b).all()
            assert np.abs(found - daqp.solve(H, f - H @ start, A, b)[0]).max() < 0.02


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("target", ["c", "numpy"])
def test_an_empty_set_keeps_the_last_feasible_estimate(target, precision, tmp_path):
    inputs = problems(3, 14, 300)
    empty = np.arange(300) % 3 == 1
    inputs["A"][empty, 5] = -(inputs["A"][empty, 0] + 2 * inputs["A"][empty, 3])
    inputs["b"][empty, 5] = -(inputs["b"][empty, 0] + 2 * inputs["b"][empty, 3]) - 0.5
    run = solver(3, 14, tmp_path).run(inputs, target, precision)
    assert (run["status"] == NOT_LEARNED * empty).all()
    assert (run["theta"][empty] == run["theta"][np.roll(empty, -1)]).all()


def test_the_iteration_cap_keeps_the_last_feasible_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr("adaptgen.numerics.qp.iteration_cap", lambda rows, size: 2)
    inputs = problems(3, 14, 120)
    run = solver(3, 14, tmp_path).run(inputs)
    capped = np.flatnonzero(run["status"] == NOT_LEARNED)[1:]
    assert 10 < len(capped) < 115
    assert (run["theta"][capped] == run["theta"][capped - 1]).all()


def test_a_factorisation_that_is_kept_does_not_drift(tmp_path):
    """With fixed rows the basis lasts from step to step, through many thousands of additions and drops."""
    random = np.random.RandomState(0)
    A = random.normal(size=(12, 4)).round(2)
    A[1], A[2], A[3] = A[0] + [0.001, 0, 0, 0], 2 * A[0], A[4] + A[5]
    b = np.array([1, 1, 2, 2, *[1.0] * 8])
    m = ag.Model("fixed", dt=1)
    f, theta = m.input("f", 4), m.estimate("theta", 4)
    m.adapt(
        theta, ag.Loss(f.dot(theta)), constraint=ag.Projection(ag.Inequalities(sp.Matrix(A) * theta - sp.Matrix(b)))
    )
    pushes = random.normal(size=(50_000, 4))
    run = Stepper(m, tmp_path).run({"f": pushes})
    assert not run["status"].any()
    for k in range(1, len(pushes), 25):
        expected = daqp.solve(np.eye(4), pushes[k] - run["theta"][k - 1], A, b, primal_tol=1e-12)[0]
        assert np.abs(run["theta"][k] - expected).max() < 1e-9
