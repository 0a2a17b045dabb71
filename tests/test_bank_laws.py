"""Every law that a bank of features can have, against the same law on an explicit vector of weights."""

import itertools

import numpy as np
import pytest
import sympy as sp
from support import Stepper

import adaptgen as ag
from adaptgen.verification.verifier import verify_subject

COUNT, SAMPLES = 5, 80
GEOMETRIES = {
    "gain": lambda: ag.Gain(4),
    "sparse": lambda: ag.Mirror(ag.PNorm(1.3), 6),
    "dense": lambda: ag.Mirror(ag.PNorm(3), 1),
    "entropy": lambda: ag.Mirror(ag.Entropy(), 4),
    "hypentropy": lambda: ag.Mirror(ag.Hypentropy(0.2), 10),
}
SLOTS = {
    "plain": lambda on: {},
    "box": lambda on: {"constraint": ag.Projection(ag.Box(-0.3, 0.55))},
    "box_barrier": lambda on: {"constraint": ag.Barrier(ag.Box(-0.3, 0.55), 5)},
    "ball": lambda on: {"constraint": ag.Projection(ag.Ball(0.5))},
    "ball_barrier": lambda on: {"constraint": ag.Barrier(ag.Ball(0.5), 5)},
    "gated": lambda on: {"deadzone": 0.05, "when": on > 0},
    "leaky": lambda on: {"leakage": ag.EModification(0.3), "when": on > 0},
}
CASES = [
    (objective, geometry, slots)
    for objective, geometry, slots in itertools.product(["tracking", "regression", "composite"], GEOMETRIES, SLOTS)
    if geometry == "gain" or not slots.startswith("ball")
]


def build(objective, geometry, slots, bank, size=None, count=COUNT, dt=0.02):
    m = ag.Model("bank", dt=dt)
    x, u, z, y, on = m.state("x", size), m.control("u", size), m.input("z", 2), m.input("y", size), m.input("on")
    h = m.unknown_function("h", z, size)
    m.ode(x, -x + u - h)
    features = ag.Fourier(count, seed=1)
    if bank:
        learned = weights = m.estimate("h_hat", of=h, features=features)
    else:
        frequencies, phases = features.tables(2)
        phi = (2 * sp.pi * (sp.Matrix(frequencies.T) * z + sp.Matrix(phases))).applyfunc(sp.cos) * (2 / count) ** 0.5
        weights = m.estimate("weights", count, initial=count**-0.5 * (geometry == "entropy"))
        learned = weights.dot(phi)
    m.feedback(u, learned)
    objectives = [] if objective == "regression" else [ag.Lyapunov(x.dot(x) / 2 if size else x**2 / 2, error=x)]
    objectives += [] if objective == "tracking" else [ag.Regression(sp.Eq(y, learned))]
    m.adapt(weights, *objectives, geometry=GEOMETRIES[geometry](), **SLOTS[slots](on))
    return m


def samples(size=()):
    random = np.random.RandomState(0)
    pull = np.repeat([1.0, -1.0], SAMPLES // 2).reshape(-1, *(1,) * len(size))
    x, y = pull * random.uniform(0, 2, (2, SAMPLES, *size))
    return {"x": -x, "y": 2 * y, "z": 0.3 * random.normal(size=(SAMPLES, 2)), "on": random.uniform(-1, 4, SAMPLES)}


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_bank_learns_as_its_weights_would(case, tmp_path):
    objective, geometry, slots = case
    inputs, stepper = samples(), Stepper(build(*case, bank=True), tmp_path)
    expected = Stepper(build(*case, bank=False), tmp_path).run(inputs, "numpy")["u"]
    assert np.ptp(expected) > 0.2
    exact = stepper.run(inputs, "numpy")["u"]
    if slots == "leaky" and geometry != "gain":
        # Under a mirror map a bank's leakage is implicit only to first order, so the two meet as dt shrinks.
        held = {name: np.repeat(values, 20, axis=0) for name, values in inputs.items()}
        fine = [Stepper(build(*case, bank, dt=0.001), tmp_path).run(held)["u"] for bank in (True, False)]
        assert np.abs(fine[0] - fine[1]).max() < np.abs(exact - expected).max() / 5
    else:
        assert np.abs(exact - expected).max() < 1e-6
    for target, precision in (("c", "float64"), ("c", "float32"), ("numpy", "float32")):
        run = stepper.run(inputs, target, precision)
        assert not run["status"].any()
        assert np.abs(run["u"] - exact).max() < (1e-9 if precision == "float64" else 1e-3)
    verdicts = {claim.name: claim.verdict for claim in verify_subject(stepper.design.subject).claims}
    assert verdicts["descent" if objective == "regression" else "cancellation"] == "proved"


@pytest.mark.parametrize(("size", "count"), [(2, 333), (9, 70)])
@pytest.mark.parametrize("case", CASES[::7], ids="-".join)
def test_the_targets_agree_with_several_outputs_and_blocks(case, size, count, tmp_path):
    inputs, stepper = samples((size,)), Stepper(build(*case, bank=True, size=size, count=count), tmp_path)
    c, numpy = (stepper.run(inputs, target, flags=["-O2"]) for target in ("c", "numpy"))
    assert not c["status"].any()
    assert np.abs(c["u"] - numpy["u"]).max() < 1e-9 * max(1, np.abs(c["u"]).max())


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("slots", ["box", "box_barrier", "ball", "ball_barrier"])
def test_the_weights_stay_in_their_set(slots, precision, tmp_path):
    controller = Stepper(build("composite", "gain", slots, True, 2, 333), tmp_path).controller(precision)
    inputs, largest = samples((2,)), 0
    for k in range(SAMPLES):
        assert not controller.step(
            **{name: values[k] * (1 if name == "z" else 300) for name, values in inputs.items()}
        ).status
        weights = controller.estimates.h_hat.astype(float)
        size = np.linalg.norm(weights) / 0.5 if "ball" in slots else max(weights.max() / 0.55, weights.min() / -0.3)
        largest = max(largest, size)
    assert 0.9 < largest <= 1


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_no_sample_makes_a_weight_overflow(geometry, tmp_path):
    inputs = samples()
    inputs["x"] *= 1e9
    run = Stepper(build("tracking", geometry, "plain", True, count=40), tmp_path).run(inputs, "c", "float32")
    assert not run["status"].any()
    assert np.isfinite(run["u"]).all()


@pytest.mark.parametrize("region", [lambda limit: ag.Box(-1, limit), ag.Ball], ids=["box", "ball"])
def test_a_shut_gate_or_an_empty_set_leaves_the_weights_alone(region, tmp_path):
    m = ag.Model("gated", dt=1)
    z, limit = m.input("z"), m.tunable("limit", 1)
    h_hat = m.estimate("h_hat", of=m.unknown_function("h", z), features=ag.Fourier(20))
    m.adapt(h_hat, ag.Loss(-h_hat), constraint=ag.Projection(region(limit)), when=z > 0)
    controller = Stepper(m, tmp_path).controller()
    controller.step(z=1)
    learned = controller.estimates.h_hat.copy()
    for controller.tunables.limit, z, status in ((0.01, -1, "OK"), (-2, 1, "NOT_LEARNED")):
        assert controller.step(z=z).status.name == status
        assert (controller.estimates.h_hat == learned).all()
