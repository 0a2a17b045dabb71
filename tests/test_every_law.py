"""The contract that every legal combination of slots keeps.

Every objective meets every geometry and constraint. The modifiers take turns among those, so that each meets
every other choice too. With ADAPTGEN_ALL_LAWS=1 each modifier runs in all of them, which takes a quarter of an hour.
"""

import itertools
import os
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.optimize
import sympy as sp
from support import Stepper

import adaptgen as ag
from adaptgen.verification.verifier import verify_subject

DT, SAMPLES = 0.02, 60
START, IDEAL = np.array([0.3, 0.3, 0.4]), np.array([0.35, 0.25, 0.4])
THETA = sp.Matrix(sp.symbols("theta[0] theta[1] theta[2]", real=True))
A, B, C = THETA
PHI, X, Y, ON = sp.Matrix(sp.symbols("phi[0] phi[1] phi[2]", real=True)), *sp.symbols("x y on", real=True)
MISS = Y - PHI.dot(THETA)
FULL = [[3, 1, 0], [1, 2, 0.5], [0, 0.5, 4]]

# Each entry gives the slot, and then what it means, written down here without adaptgen.
# For an objective: the speed gradient and the loss.
OBJECTIVES = {
    "tracking": (lambda: [ag.Lyapunov(X**2 / 2, error=X)], X * PHI, 0),
    "regression": (lambda: [ag.Regression(sp.Eq(Y, PHI.dot(THETA)))], 0 * PHI, MISS**2 / 2),
    "loss": (
        lambda: [ag.Loss(LOSS)],
        0 * PHI,
        LOSS := sp.log(sp.cosh(MISS)) + (A - B) ** 4 + sp.exp((C - A / 3) ** 2 + A**2),
    ),
    "composite": (
        lambda: [
            ag.Lyapunov(X**2 / 2, error=X),
            ag.Regression([sp.Eq(Y, PHI.dot(THETA)), sp.Eq(A + B, 0.6)], weight=[2, 1]),
        ],
        X * PHI,
        MISS**2 + (A + B - 0.6) ** 2 / 2,
    ),
}
POTENTIAL = A**4 + THETA.dot(THETA) + sp.exp(A + B)
METRIC = sp.hessian(A**2 * B**2 / 20 + A**4 + B**4 + THETA.dot(THETA), THETA) / 4
# For a geometry: the potential's gradient over the gain, or else the metric.
GEOMETRIES = {
    "scalar": (lambda: ag.Gain(3), THETA / 3),
    "diagonal": (lambda: ag.Gain([1, 3, 5]), sp.diag(1, 3, 5).inv() * THETA),
    "full": (lambda: ag.Gain(FULL), sp.Matrix(FULL).inv() * THETA),
    "pnorm": (lambda: ag.Mirror(ag.PNorm(1.5), 2), THETA.applyfunc(lambda v: sp.sign(v) * sp.sqrt(abs(v)) / 2)),
    "entropy": (lambda: ag.Mirror(ag.Entropy(), 4), THETA.applyfunc(sp.log) / 4),
    "hypentropy": (lambda: ag.Mirror(ag.Hypentropy(0.5), 3), THETA.applyfunc(lambda v: sp.asinh(2 * v) / 3)),
    "potential": (lambda: ag.Mirror(POTENTIAL, 8), sp.Matrix([POTENTIAL]).jacobian(THETA).T / 8),
    "natural": (lambda: ag.Natural(METRIC), METRIC),
}
POLYTOPE = [A + B - 0.7, A - B - 0.2, B - A - 0.2, 0.1 - C, A + 2 * C - 1.3, 2 * A + 2 * B - 1.4, -A]
CURVED = [A**2 + 2 * B**2 + A * B - 0.5, sp.exp(C) + A - 2, 0.2 - C]
SETS = {
    "box": (lambda: ag.Box([0.1, 0, 0.3], [0.45, 0.6, None]), [0.1 - A, -B, 0.3 - C, A - 0.45, B - 0.6]),
    "ball": (lambda: ag.Ball(0.3, 0.25), [((THETA - sp.ones(3, 1) / 4).norm() ** 2 - 0.09) / 0.6]),
    "simplex": (lambda: ag.Simplex(), [-A, -B, -C, A + B + C - 1, 1 - A - B - C]),
    "polytope": (lambda: ag.Inequalities([row <= 0 for row in POLYTOPE]), POLYTOPE),
    "curved": (lambda: ag.Inequalities([row <= 0 for row in CURVED]), CURVED),
}
RATE = 8
KINDS = {
    "projection": ag.Projection,
    "barrier": lambda s: ag.Barrier(s, RATE),
    "primal_dual": lambda s: ag.PrimalDual(s, 5, 2),
}
CONSTRAINTS = [None, *itertools.product(KINDS, SETS)]
REGULARIZER = sp.log(sp.cosh(A - B)) + C**2
MODIFIERS = {
    "sigma": lambda: {"leakage": ag.SigmaModification(0.5, center=0.2)},
    "e": lambda: {"leakage": ag.EModification(0.5)},
    "regularizer": lambda: {"leakage": ag.Regularizer(REGULARIZER)},
    "deadzone": lambda: {"deadzone": ag.Deadzone(0.1)},
    "smooth": lambda: {"deadzone": ag.Deadzone(0.1, smoothing=0.4)},
    "when": lambda: {"when": ON > 0},
    "inertia": lambda: {"inertia": ag.Inertia(0.1, 0.8)},
    "noise": lambda: {"noise": ag.Langevin(40, seed=3)},
}
MIXES = [(), *((name,) for name in MODIFIERS), ("e", "deadzone", "when"), ("regularizer", "smooth", "when")]
MIXES += [("sigma", "smooth", "when", "inertia"), ("sigma", "deadzone", "when", "noise")]


def is_legal(objective, geometry, constraint, mix):
    kind, constant = constraint and constraint[0], geometry in ("scalar", "diagonal", "full")
    return not (
        ("e" in mix and objective == "loss")
        or ("inertia" in mix and (objective in ("tracking", "composite") or not constant or kind == "primal_dual"))
        or ("noise" in mix and (not constant or kind in ("barrier", "primal_dual")))
    )


def cases():
    turns = dict.fromkeys(MIXES, 0)
    for core in sorted(
        itertools.product(OBJECTIVES, GEOMETRIES, CONSTRAINTS), key=lambda c: zlib.crc32(repr(c).encode())
    ):
        legal = [mix for mix in MIXES if is_legal(*core, mix)]
        chosen = min(legal, key=turns.get)
        turns[chosen] += 1
        yield from ((*core, mix) for mix in (legal if os.environ.get("ADAPTGEN_ALL_LAWS") else [chosen]))


def name_of(case):
    return "-".join([*case[:2], *(case[2] or ()), *case[3]])


def build(objective, geometry, constraint, mix):
    m = ag.Model("law", dt=DT)
    x, u, phi, _, _ = m.state("x"), m.control("u"), m.input("phi", 3), m.input("y"), m.input("on")
    ideal = m.unknown("ideal", 3, true=IDEAL)
    theta = m.estimate("theta", 3, of=ideal, initial=START)
    m.ode(x, -x + u - phi.dot(ideal))
    m.feedback(u, phi.dot(theta))
    slots = {key: value for name in mix for key, value in MODIFIERS[name]().items()}
    kept = constraint and KINDS[constraint[0]](SETS[constraint[1]][0]())
    m.adapt(theta, *OBJECTIVES[objective][0](), geometry=GEOMETRIES[geometry][0](), constraint=kept, **slots)
    return m


def samples():
    """Slow pulls, first one way and then another, that press the estimates against every set."""
    random = np.random.RandomState(0)
    phi = np.repeat(random.normal(size=(3, 3)), SAMPLES // 3, axis=0) + 0.3 * random.normal(size=(SAMPLES, 3))
    x, y = np.repeat([[1.0, -1.2, 0.9], [-1.5, 1.5, -1.0]], SAMPLES // 3, axis=1) * random.uniform(
        0.2, 1.2, (2, SAMPLES)
    )
    return {"x": x, "y": y, "phi": phi, "on": random.uniform(-1, 4, SAMPLES)}


@cache
def lambdified(matrix):
    return sp.lambdify([THETA, PHI, X, Y], matrix, "numpy")


def function(expression):
    compiled = lambdified(matrix := sp.ImmutableMatrix(expression))
    return lambda theta, phi=START, x=0, y=0: np.squeeze(compiled(theta, phi, x, y), -1 if matrix.cols == 1 else ())


def require_optimal(objective, geometry, constraint, mix, inputs, history):
    """Each step meets the optimality conditions of the minimisation that the documentation gives."""
    _, drive, loss = OBJECTIVES[objective]
    rows = SETS[constraint[1]][1] if constraint else [-sp.S.One]
    drive, value, shape, g = map(function, (drive, [loss], GEOMETRIES[geometry][1], rows))
    slope = function(sp.Matrix([loss + REGULARIZER * int("regularizer" in mix)]).jacobian(THETA).T)
    normals = function(sp.Matrix(rows).jacobian(THETA))
    kind, tracks = constraint and constraint[0], objective in ("tracking", "composite")
    before, velocity, prices, pressed = START, np.zeros(3), np.zeros(len(rows)), 0
    for k, after in enumerate(history):
        signals = inputs["phi"][k], inputs["x"][k], inputs["y"][k]
        if "when" in mix and inputs["on"][k] <= 0:
            assert (after == before).all()
            velocity = np.zeros(3)
            continue
        level = signals[1] ** 2 / 2 if tracks else value(before, *signals)[0]
        pace = 1 - np.sqrt(0.1 / max(level, 0.1)) if "deadzone" in mix else 1
        pace = np.clip((level - 0.1) / 0.8, 0, 1) if "smooth" in mix else pace
        error = abs(signals[1]) if tracks else np.sqrt(2 * level)
        leak = 0.5 * (after - 0.2) * ("sigma" in mix) + 0.5 * error * after * ("e" in mix)
        force = pace * (drive(after, *signals) + slope(after, *signals) + leak)
        if kind == "primal_dual":
            pushes = np.maximum(0, prices + (2 + DT * 5) * g(after))
            force, prices = force + pushes @ normals(after), (2 * prices + DT * 5 * pushes) / (2 + DT * 5)
        moved = shape(before) @ (after - before) if geometry == "natural" else shape(after) - shape(before)
        if "inertia" in mix:
            moved = 0.1 * (moved / DT - shape(velocity)) + 0.8 * moved
        balance, limit, decay = moved / DT + force, np.zeros(len(rows)), np.exp(-RATE * DT)
        if kind == "barrier":
            limit = decay * g(before)
            if "inertia" in mix:
                limit += decay * np.minimum(g(before) - decay * g(before - DT * velocity), 0)
                limit = np.maximum(limit, g(before))
        if kind in ("projection", "barrier"):
            assert (g(after) <= limit + 1e-11).all()
            active = normals(after)[g(after) > limit - 1e-9]
            balance = scipy.optimize.nnls(active.T, -balance)[1] if len(active) else balance
            pressed += len(active) > 0
        assert np.abs(balance).max() < 1e-5, k
        before, velocity = after, (after - before) / DT
    return pressed


@pytest.mark.parametrize("case", list(cases()), ids=name_of)
def test_the_contract(case, tmp_path):
    objective, _, constraint, mix = case
    stepper, inputs = Stepper(build(*case), tmp_path), samples()
    runs = {(t, p): stepper.run(inputs, t, p) for t in ("c", "numpy") for p in ("float64", "float32")}
    exact = runs["c", "float64"]["theta"]
    # The Langevin step is explicit, and passes over a sample at which it would be unstable.
    unstable = np.zeros(SAMPLES, bool)
    if case[:2] == ("composite", "full") and mix == ("noise",):
        curvature = 2 * inputs["phi"][:, :, None] * inputs["phi"][:, None] + np.outer([1, 1, 0], [1, 1, 0])
        unstable = DT * np.linalg.eigvals(FULL @ curvature).real.max(axis=1) >= 2
    for (target, precision), run in runs.items():
        assert (run["status"] == 3 * unstable).all(), (target, precision)
        assert np.isfinite(run["u"]).all()
        assert np.abs(run["theta"] - exact).max() < (1e-9 if precision == "float64" else 1e-3), (target, precision)
        if constraint and constraint[0] != "primal_dual":
            rows = SETS[constraint[1]][1]
            values = np.array(list(map(function(rows), run["theta"])))
            # No floats add up to exactly 1. Every other row holds with no tolerance, beyond that of this sum.
            slack = [1e-15 if -row not in rows else 50 * np.finfo(precision).eps for row in rows]
            assert (values <= slack).all(), (target, precision)
    assert np.abs(exact - START).max() > 0.02
    if "noise" not in mix:
        require_optimal(*case, inputs, exact)

    verdicts = {
        claim.name: claim.verdict for claim in verify_subject(replace(stepper.design.subject, operation=None)).claims
    }
    assert verdicts["cancellation" if objective in ("tracking", "composite") else "descent"] == "proved"
    assert {name for name, verdict in verdicts.items() if verdict in ("refuted", "undecided")} <= {
        "conclusion",  # as sure as the rest
        "closed_loop",  # for a loss alone
        "bounded_estimates",  # METRIC has a lower bound that the verifier cannot find
    }


def test_every_other_combination_is_refused_with_a_reason():
    for case in itertools.product(OBJECTIVES, GEOMETRIES, [None, *((kind, "box") for kind in KINDS)], MIXES):
        if not is_legal(*case):
            with pytest.raises(ag.ModelError, match=r"(?s)(unstable|would not|has none).*remedy: .*ag\."):
                ag.derive(build(*case))
