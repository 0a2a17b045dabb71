"""Sizing, against values worked by hand, random draws of the features, and closed loops."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.linalg
import sympy as sp

import adaptgen as ag
from adaptgen.analysis.sizing import longest_interval, size_features

SCALAR = {"arguments": 1, "outputs": 1, "radius": 2, "density": 1, "decay": 1}
PLANE = SCALAR | {"arguments": 2, "outputs": 2}
SERVO = {"decay": None, "dynamics": [[0, 1], [-2, -3]], "input_gain": [0, 1]}
# The bracket is 4·2 + 4·1 + 2, so that 392 features have the error 14·√(2/392) = 1.
UNIT = SCALAR | {"failure": math.exp(-2), "count": 392}


def error_of(base, **changes):
    return size_features(**base | changes).approximation_error


def test_a_scalar_loop_by_hand():
    sizing = size_features(**UNIT | {"decay": 4, "input_gain": 2, "lyapunov": 8, "first_error": 2, "gain": 1 / 32})
    # The error rests within 2·1/4, where Q = 1. Q₀ = 16, so √Q ≤ 1 + √((4 − 1)² + 16) = 6.
    assert dataclasses.astuple(sizing) == pytest.approx((392, 1, 0.5, 1, 3, -1))
    assert size_features(**UNIT).transient is None


@pytest.mark.parametrize(
    ("changes", "level"),
    [
        ({"first_error": 0.3}, 2),  # inside the deadzone, σ(Q₀) is zero: (√½ + √½)²
        ({"first_error": 0, "parameter_energy": 1.5}, 4.5),
        ({"first_error": 3, "smoothing": 1}, 5),  # σ = Q − 1.5 at both ends
        ({"first_error": 3, "smoothing": 8}, 0.5 + math.sqrt(32)),  # σ = (Q − ½)²/32 rises from ½ to 1
    ],
)
def test_the_transient_by_hand(changes, level):
    assert size_features(**UNIT | changes, gain=1).transient == pytest.approx(math.sqrt(2 * level))


def test_kernels_and_regions_by_hand():
    assert error_of(UNIT, nu=4 / 3) == pytest.approx((16 + 4 + 2) / 14)
    assert error_of(UNIT, outputs=4, structure=np.diag([9, 1, 0, 0])) == pytest.approx(3 * (8 + 8 + 2) / 14)
    assert error_of(UNIT, arguments=2, length_scale=[1 / 3, 1 / 4]) == pytest.approx((40 + 4 + 2) / 14)
    assert error_of(UNIT, arguments=2, length_scale=[1, 100], radius=[1, 100]) == pytest.approx(1)


@pytest.mark.parametrize("structure", ["curl_free", "divergence_free", "symplectic"])
def test_structures_by_hand(structure):
    half = math.exp(-2)
    case = PLANE | {"structure": structure, "length_scale": 0.5, "failure": 2 * half, "count": 200}
    cut = 2 * (math.sqrt(2) + math.sqrt(4 + 2 * math.log(200)))
    assert error_of(case) == pytest.approx((cut * (20 * math.sqrt(2) + 2) + math.sqrt(8 * half)) / 10)
    # In the plane, P(‖ℓw‖ > r) = (1 + r²/2ν)^−ν.
    cut = 2 * math.sqrt(4 * (math.sqrt(200 / half) - 1))
    assert error_of(case, nu=2) == pytest.approx((cut * (32 + 4 * math.sqrt(2) + 2) + math.sqrt(16 * half)) / 10)


def test_the_error_falls_as_the_root_of_the_count():
    assert error_of(PLANE, count=100) == pytest.approx(10 * error_of(PLANE, count=10_000))
    coarse, fine = (size_features(**PLANE | SERVO | {"outputs": 1}, tolerance=each).count for each in (0.1, 0.01))
    assert fine == pytest.approx(100 * coarse, abs=100)


@pytest.mark.parametrize("changes", [{}, {"nu": 1.5}, {"structure": "curl_free"}, {"structure": "symplectic", "nu": 4}])
def test_the_count_is_the_least_that_meets_the_tolerance(changes):
    sizing = size_features(**PLANE | changes, tolerance=2)
    assert sizing == size_features(**PLANE | changes, count=sizing.count)
    assert sizing.final_error <= 2 < size_features(**PLANE | changes, count=sizing.count - 1).final_error
    assert size_features(**PLANE | changes, tolerance=1e6).count == 1


def test_q_falls_outside_the_deadzone_whatever_the_disturbance():
    random = np.random.default_rng(0)
    for _ in range(20):
        A, G = random.normal(size=(3, 3)) - 3 * np.eye(3), random.normal(size=(3, 2))
        P = scipy.linalg.solve_continuous_lyapunov(A.T, -np.diag(random.uniform(1, 5, 3)))
        sizing = size_features(**PLANE | {"decay": None}, count=100, dynamics=A, lyapunov=P, input_gain=G)
        e = random.normal(size=(2000, 3))
        e *= np.sqrt(2 * sizing.deadzone / (e @ P * e).sum(axis=1))[:, None]
        push = sizing.approximation_error * np.linalg.norm(e @ P @ G, axis=1) / -(e @ P @ A * e).sum(axis=1)
        assert 0.3 < push.max() <= 1
        assert 0.95 < np.linalg.norm(e, axis=1).max() / sizing.final_error <= 1


def test_the_default_p_is_lyapunov_matrix():
    given = {"lyapunov": ag.lyapunov_matrix(SERVO["dynamics"]), "input_gain": sp.Matrix([0, 1])}
    case = UNIT | SERVO | {"first_error": [1, 2], "gain": 3}
    default, explicit = (dataclasses.astuple(size_features(**each)) for each in (case, case | given))
    assert default == pytest.approx(explicit)


def drawn_errors(arguments, count, structure=None, nu=None, draws=100):
    """The largest error in the ball of radius 2, for each draw, with the density a = √2·cos b (or sin b)."""
    random = np.random.default_rng(1)
    x = random.normal(size=(150, arguments))
    x *= 2 * random.uniform(size=(150, 1)) ** (1 / arguments) / np.linalg.norm(x, axis=1, keepdims=True)
    r = np.linalg.norm(x, axis=1, keepdims=True)
    kernel = np.exp(-(r**2) / 2) if nu is None else (1 + math.sqrt(3) * r) * np.exp(-math.sqrt(3) * r)
    errors = []
    for _ in range(draws):
        w, b = random.normal(size=(count, arguments)), random.uniform(0, 2 * np.pi, (count, 1))
        if nu is not None:
            w /= np.sqrt(random.chisquare(2 * nu, (count, 1)) / (2 * nu))
        # The kernel itself, or with M = w its gradient.
        weights, exact = (w * np.sin(b), -x * kernel) if structure else (np.cos(b), kernel)
        errors.append(np.linalg.norm(2 / count * np.cos(x @ w.T + b.T) @ weights - exact, axis=1).max())
    return np.array(errors)


@pytest.mark.parametrize(
    ("arguments", "structure", "nu", "slack"),
    [(1, None, None, 12), (5, None, None, 15), (1, None, 1.5, 16), (2, "curl_free", None, 69)],
)
def test_the_bound_holds_for_a_known_density(arguments, structure, nu, slack):
    errors = drawn_errors(arguments, 1000, structure, nu)
    shape = {"arguments": arguments, "outputs": arguments if structure else 1, "structure": structure, "nu": nu}
    bound = error_of(SCALAR | shape, density=math.sqrt(2), count=1000)
    assert errors.max() < bound
    assert bound / np.quantile(errors, 0.95) == pytest.approx(slack, rel=0.1)  # the figures in docs/sizing.md


def bump_loop(count, deadzone, gain, swing=0.5, seconds=30, seed=0):
    """de/dt = −e + u − h(x) along x_d = swing·sin t, where h is the kernel, so that the density's bound is √2."""
    m = ag.Model("bump", dt=0.005)
    x, u = m.state("x", initial=1), m.control("u")
    h = m.unknown_function("h", x, true=sp.exp(-(x**2) / 2))
    e = x - swing * sp.sin(m.t)
    m.ode(x, swing * sp.cos(m.t) - e + u - h)
    h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(count, seed=seed))
    m.feedback(u, h_hat)
    m.adapt(h_hat, ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain(gain), deadzone=ag.Deadzone(deadzone))
    m.scenario("run", seconds=seconds)
    result = ag.simulate(m)
    return np.abs(result["x"].ravel() - swing * np.sin(result.time))


@pytest.mark.parametrize(("swing", "seconds"), [(0, 30), (0.5, 300)])
def test_a_closed_loop_ends_inside_the_promised_ball(swing, seconds):
    sizing = size_features(**SCALAR | {"density": math.sqrt(2)}, tolerance=0.25, first_error=1, gain=20)
    assert sizing.room > swing
    error = bump_loop(sizing.count, sizing.deadzone, 20, swing, seconds)
    assert error.max() <= sizing.transient
    assert error[-1500:].max() <= sizing.final_error <= 0.25
    never_learning = bump_loop(1, 100, 20, swing)
    assert never_learning[-1500:].min() > 2 * sizing.final_error


def test_the_longest_interval_is_where_a_sampled_observer_stops_converging():
    A, correction = np.array([[0.7, 3], [-3, 0.7]]), 0.6
    interval = longest_interval((1 - correction) ** 2, expansion=0.7)
    assert np.linalg.norm((1 - correction) * scipy.linalg.expm(A * interval), 2) == pytest.approx(1)
    assert longest_interval(0.5, 0) == longest_interval(0.5, -1) == longest_interval(0, 1) == math.inf


@pytest.mark.parametrize(("beta", "expansion"), [(1, 1), (-0.1, 1), (0.5, math.nan), ("half", 1)])
def test_bad_intervals_are_refused(beta, expansion):
    with pytest.raises(ag.AdaptgenError, match="remedy"):
        longest_interval(beta, expansion)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tolerance": 1}, "one of tolerance and count"),
        ({"count": None}, "one of tolerance and count"),
        ({"count": 2.5}, "count is 2.5"),
        ({"count": None, "tolerance": 0}, "tolerance is 0"),
        ({"count": None, "tolerance": 1e-20}, "more than 1e"),
        ({"count": None, "tolerance": 1, "structure": "curl_free", "nu": 1.01}, "more than 1e"),
        ({"arguments": True}, "arguments is True"),
        ({"radius": [1, 2, 3]}, "3 entries"),
        ({"length_scale": [1, 0]}, "length_scale is 0"),
        ({"density": math.inf}, "not finite"),
        ({"density": 1e300}, "floating point"),
        ({"decay": 1e308}, "floating point"),
        ({"failure": 1}, "probability is 1"),
        ({"nu": 0.5}, "second moment"),
        ({"structure": "curl-free"}, "no structure"),
        ({"structure": "curl_free", "outputs": 1}, "2 arguments and 1 outputs"),
        ({"structure": "symplectic", "arguments": 3, "outputs": 3}, "3 arguments"),
        ({"structure": "divergence_free", "arguments": 1, "outputs": 1}, "constant"),
        ({"structure": [[1, 2], [2, 1]]}, "eigenvalue -1"),
        ({"structure": [[1, 1], [0, 1]]}, "not symmetric"),
        ({"structure": np.eye(3)}, "shape"),
        ({"decay": None}, "one of decay and dynamics"),
        ({"decay": -1}, "decay is -1"),
        ({"decay": None, "dynamics": [[0, 1], [-1, 0]]}, "not stable"),
        (SERVO | {"lyapunov": 1}, "does not fall"),
        (SERVO, "input_gain has shape"),
        ({"lyapunov": [[1, 0], [0, 0]]}, "eigenvalue 0"),
        ({"input_gain": 0}, "is zero"),
        ({"gain": 1}, "both first_error and gain"),
        ({"gain": 1, "first_error": [1, 2, 3], "lyapunov": np.eye(2)}, "3 entries"),
    ],
)
def test_bad_input_names_a_cause_and_a_remedy(changes, cause):
    with pytest.raises(ag.AdaptgenError, match=cause) as caught:
        size_features(**PLANE | {"count": 100} | changes)
    assert caught.value.remedy
