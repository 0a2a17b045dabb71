"""The exact kernel, its budget and kernels that users write, against sums in numpy."""

import numpy as np
import pytest
import sympy as sp
from support import verdicts
from test_structures import (
    COVARIANCE,
    DERIVED,
    TARGETS,
    Learner,
    assert_close,
    assert_rejections_change_nothing,
    assert_stable_at_any_gain,
    assert_structured,
    closed_form,
    pushed,
    regression,
    tracked,
    verdict_with_flipped,
)

import adaptgen as ag
from adaptgen.program.nodes import Status


def history(kernel, z, y, kept=1):
    return np.array([sum(kept ** (t - k + 1) * kernel(z[t], z[k]) @ y[k] for k in range(t + 1)) for t in range(len(z))])


def gaussian(x, y):
    return sp.exp(-(x - y).dot(x - y) / 2)


@pytest.mark.parametrize(
    ("structure", "nu", "size", "capacity"),
    [
        (None, np.inf, 1, 36),
        (None, 0.5, 7, 600),
        (None, 1.5, 9, 36),
        (None, 10.5, 2, 36),
        ("curl_free", np.inf, 9, 600),
        ("curl_free", 2.5, 1, 36),
        ("divergence_free", 3.5, 3, 36),
        ("symplectic", 2.5, 4, 36),
    ],
)
def test_the_sum_is_the_closed_form_at_every_centre(structure, nu, size, capacity, tmp_path):
    scales, (z, y) = np.linspace(1, 2, size) * size**0.5, np.random.RandomState(0).normal(size=(2, 36, size))
    z[5] = z[2]
    expected = history(lambda a, b: closed_form(a - b, scales, nu, structure), z, y)
    model = pushed(ag.Kernel(scales, capacity, structure=structure, kernel=ag.Matern(nu)), size, size)
    for target, precision in TARGETS:
        learner = Learner(model, tmp_path, target, precision)
        assert not learner.at(z[0]).any()
        assert_close(learner.run(z=z, y=y), expected, precision)
        assert_close(learner.at(z[-1]), expected[-1], precision)
        assert np.abs(learner.at(z[0] + 1e4)).max() < 1e-15


@pytest.mark.parametrize("kernel", ["gaussian", ag.Matern(2.5), lambda x, y: 1 / (1 + (x - y).dot(x - y))])
@pytest.mark.parametrize("structure", DERIVED)
def test_a_learned_field_has_its_structure_to_rounding(structure, kernel, tmp_path):
    z, y = np.random.RandomState(0).normal(size=(2, 8, 4))
    model = pushed(ag.Kernel([1, 1.5, 2, 2.5], budget=6, structure=structure, kernel=kernel), 4, 4)
    for target in ("c", "numpy"):
        learner = Learner(model, tmp_path, target)
        learner.run(z=z, y=y)
        assert_structured(learner, structure, z[0] / 2)


@pytest.mark.parametrize("structure", [None, *DERIVED])
def test_a_written_gaussian_is_the_gaussian(structure, tmp_path):
    scales, (z, y) = np.array([0.7, 1.6]), np.random.RandomState(0).normal(size=(2, 20, 2))
    model = pushed(ag.Kernel(scales, 20, structure=structure, kernel=gaussian), 2, 2, leakage=0.25)
    expected = history(lambda a, b: closed_form(a - b, scales, structure=structure), z, y, kept=0.8)
    learner = Learner(model, tmp_path, "c", "float32", "clang")
    # A loss is solved with its leakage, so a sample's own push is scaled too.
    assert_close(learner.run(z=z, y=y), expected, "float32")


@pytest.mark.parametrize(
    ("kernel", "matrix"),
    [
        (lambda x, y: gaussian(x, y) * sp.Matrix(COVARIANCE), lambda a, b: closed_form(a - b, 2) @ COVARIANCE),
        (lambda x, y: x * y.T, lambda a, b: np.outer(a, b) / 4),
        (lambda x, y: 3, lambda a, b: 3 * np.eye(2)),
        (lambda x, y: sp.exp(-(x - y).norm()), lambda a, b: closed_form(a - b, 2, 0.5)),
    ],
    ids=["matrix", "outer", "constant", "laplace"],
)
def test_a_written_kernel_is_summed_as_written(kernel, matrix, tmp_path):
    z, y = np.random.RandomState(0).normal(size=(2, 20, 2))
    for target, precision in TARGETS[1:3]:
        learner = Learner(pushed(ag.Kernel(2, 20, kernel=kernel), 2, 2), tmp_path, target, precision)
        assert_close(learner.run(z=z, y=y), history(matrix, z, y), precision)


@pytest.mark.parametrize("slots", [{}, {"leakage": 0.3, "deadzone": 0.2}], ids=["plain", "robust"])
@pytest.mark.parametrize("objective", ["tracking", "regression"])
def test_a_kernel_learns_as_the_parametric_law_with_its_features(objective, slots, tmp_path):
    def phi(z):
        return sp.Matrix([1, z[0], z[0] * z[1], sp.sin(z[1])])

    def build(is_kernel):
        m = ag.Model("same", dt=0.05)
        x, u, z = m.state("x"), m.control("u"), m.input("z", 2)
        m.ode(x, -x + u - (h := m.unknown_function("h", z)))
        if is_kernel:
            features = ag.Kernel(capacity=40, kernel=lambda a, b: phi(a).dot(phi(b)))
            learned = estimate = m.estimate("h_hat", of=h, features=features)
        else:
            learned = m.output("h_hat", (estimate := m.estimate("weights", 4)).dot(phi(z)))
        m.feedback(u, learned)
        goal = ag.Lyapunov(x**2 / 2, error=x) if objective == "tracking" else regression(x, learned)
        m.adapt(estimate, goal, geometry=ag.Gain(4), **slots)
        return m

    random = np.random.RandomState(0)
    inputs = {"x": random.normal(size=40), "z": random.normal(size=(40, 2))}
    expected = Learner(build(False), tmp_path).run(**inputs)
    for target, precision in TARGETS[1:3]:
        assert_close(Learner(build(True), tmp_path, target, precision).run(**inputs), expected, precision)


@pytest.mark.parametrize("slots", [{}, {"leakage": 0.5}], ids=["plain", "leaky"])
@pytest.mark.parametrize("capacity", [1, 16, 33])
def test_a_full_kernel_says_so_and_keeps_its_history(capacity, slots, tmp_path):
    z, y = np.random.RandomState(0).normal(size=(2, capacity + 5, 2))
    ages = np.arange(capacity, 0, -1)
    coefficients = y[:capacity] / (1 + slots.get("leakage", 0)) ** ages[:, None]
    for target in ("c", "numpy"):
        learner = Learner(pushed(ag.Kernel(capacity=capacity), 2, 2, **slots), tmp_path, target)
        learner.run(z=z[:capacity], y=y[:capacity])
        for point, push in zip(z[capacity:], y[capacity:], strict=True):
            status, value = learner.step(z=point, y=push)
            assert status == Status.FULL
            assert_close(value, np.exp(-((point - z[:capacity]) ** 2).sum(axis=1) / 2) @ coefficients)


def test_a_sample_in_the_deadzone_takes_no_room(tmp_path):
    for target in ("c", "numpy"):
        learner = Learner(tracked(ag.Kernel(capacity=2), deadzone=0.5), tmp_path, target)
        statuses = [learner.step(x=[x, 0], z=[x, 1])[0].name for x in (0.1, 2, 0.9, 0, 3, 0.1, 4)]
        assert statuses == ["OK"] * 6 + ["FULL"]


def test_the_default_capacity_holds_the_longest_scenario():
    m = ag.Model("sized", dt=0.1)
    z = m.input("z", simulated=m.t)
    h_hat = m.estimate("h_hat", of=m.unknown_function("h", z, true=z), features=ag.Kernel())
    m.adapt(h_hat, ag.Loss(-h_hat))
    m.scenario("short", seconds=1)
    m.scenario("long", seconds=2.5)
    assert [ag.simulate(m, "long", seconds, "numpy").not_learned for seconds in (None, 3)] == [0, 5]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([0, 0.4, 3], {0: 1, 0.4: 2, 3: 3}),
        # Nearer to a centre than any two are to each other, so it joins.
        ([0, 0.4, 3, 3.1], {0: 1, 0.4: 2, 3: 7}),
        # Not so near, so the closest two make room.
        ([0, 0.4, 3, 3.6], {0: 1 + 2 * np.exp(-0.08), 3: 3, 3.6: 4}),
        # Nearer than any two, but not within a length scale.
        ([0, 2, 5, 6.5], {0: 1 + 2 * np.exp(-2), 5: 3, 6.5: 4}),
        ([1, 1, 1, 1, 4], {1: 10, 4: 5}),
        # A first centre at the origin is not crowded by the unused ones there.
        ([0, 4, 4.4, 7], {0: 1, 4: 2 + 3 * np.exp(-0.08), 7: 4}),
    ],
)
def test_the_budget_follows_its_rule(points, expected, tmp_path):
    model, grid = pushed(ag.Kernel(0.5, budget=3), None, None), np.linspace(-1, 8, 30)
    wanted = sum(weight * np.exp(-((grid - center) ** 2) / 2) for center, weight in expected.items())
    for target, precision in TARGETS[1:3]:
        learner = Learner(model, tmp_path, target, precision)
        learner.run(z=np.array(points) / 2, y=range(1, len(points) + 1))
        assert_close(np.ravel([learner.at([x / 2]) for x in grid]), wanted, precision)


@pytest.mark.parametrize(("size", "budget"), [(2, 70), (9, 600)])
def test_the_targets_merge_the_same_centres(size, budget, tmp_path):
    z, y = np.random.RandomState(0).normal(size=(2, budget + 200, size))
    model = pushed(ag.Kernel(size / 4, budget=budget), size, size)
    assert_close(*(Learner(model, tmp_path, target).run(z=z, y=y) for target in ("c", "numpy")))


def test_a_budget_spreads_over_the_path_and_learns_along_it(tmp_path):
    angles = 0.01 * np.arange(4000)
    z, y = np.column_stack([np.cos(angles), np.sin(angles)]), np.sin(3 * angles)
    learner = Learner(pushed(ag.Kernel(0.2, budget=64), 2, None, regression, gain=0.05), tmp_path)
    learner.run(z=z, y=y)
    centers = learner.controller.estimates.h_hat_centers
    places = np.sort(np.arctan2(*centers))
    assert np.diff(places, append=places[0] + 2 * np.pi).max() < 2.5 * 2 * np.pi / 64
    assert np.abs(np.ravel([learner.at(point) for point in z[:628:10]]) - y[:628:10]).max() < 0.02


@pytest.mark.parametrize(
    "given",
    [{"structure": "curl_free", "kernel": ag.Matern(2.5)}, {"structure": "divergence_free"}, {"kernel": gaussian}],
    ids=["curl_free", "divergence_free", "written"],
)
def test_a_loss_is_stable_at_any_gain(given, tmp_path):
    assert_stable_at_any_gain(ag.Kernel([0.2, 0.3], budget=8, **given), 2, tmp_path)


@pytest.mark.parametrize("given", [{"capacity": 7}, {"budget": 4, "kernel": lambda x, y: (1 + x.dot(y)) ** 3}])
def test_a_rejected_sample_changes_nothing(given, tmp_path):
    assert_rejections_change_nothing(ag.Kernel(**given), tmp_path, leakage=0.1)


@pytest.mark.parametrize("given", [{"capacity": 5}, {"budget": 5, "structure": "symplectic"}])
def test_a_flipped_sign_in_the_program_is_refuted(given):
    model = tracked(ag.Kernel(**given))
    assert verdicts(model).items() >= {"cancellation": "proved", "kernel": "assumed"}.items()
    for target in ("h_hat_rate", "h_hat_increment"):
        assert verdict_with_flipped(model, target) == "refuted"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"capacity": 5, "budget": 5}, "both a capacity and a budget"),
        ({"capacity": 0}, "the capacity"),
        ({"budget": 1}, "the budget"),
        ({"capacity": 10**8}, "the limit is"),
        ({"kernel": ag.Matern(2)}, "no closed form"),
        ({"kernel": ag.Matern(11.5)}, "no closed form"),
        ({"kernel": lambda x, y: x - y}, "has shape"),
        ({"kernel": lambda x, y: sp.eye(2), "structure": "curl_free"}, "has shape"),
        ({"kernel": lambda x, y: sp.Symbol("a") * x.dot(y)}, "depends on a"),
        ({"kernel": lambda x, y: x[0] * y[1]}, "not symmetric"),
        ({"kernel": lambda x, y: -gaussian(x, y)}, "not positive definite"),
        ({"kernel": lambda x, y: 1 / (x - y).dot(x - y)}, "not finite"),
        ({"kernel": lambda x, y: sp.exp(-abs(x[0] - y[0])), "structure": "curl_free"}, "kink"),
        ({"kernel": lambda x: x.dot(x)}, "two points"),
        ({"kernel": lambda x, y: np.exp(-(x - y).dot(x - y))}, "sympy"),
        ({"kernel": lambda x, y: None}, "the kernel"),
        ({"kernel": lambda x, y: sp.besselj(0, x[0] - y[0])}, "besselj"),
    ],
)
def test_a_bad_kernel_is_refused_as_it_is_declared(given, message):
    with pytest.raises(ag.ModelError, match=message):
        pushed(ag.Kernel(**given), 2, 2)


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ({"geometry": ag.Mirror(ag.PNorm(1.5))}, "only under a gain"),
        ({"geometry": ag.LeastSquares()}, "does not go with least squares"),
        ({"constraint": ag.Projection(ag.Ball(1))}, "no weights for a constraint"),
    ],
)
def test_a_law_that_needs_weights_is_refused(slots, message):
    with pytest.raises(ag.ModelError, match=message):
        pushed(ag.Kernel(capacity=5), 2, 2, regression, **slots)


def test_a_kernel_needs_a_size_within_the_limit():
    model = pushed(ag.Kernel(), 2, 2)
    with pytest.raises(ag.ModelError, match="has no size"):
        ag.derive(model)
    model.scenario("years", seconds=1e8)
    with pytest.raises(ag.ModelError, match="give it a budget"):
        ag.derive(model)
