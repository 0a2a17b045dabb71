"""Langevin learning against the Gibbs law, and the analysis against closed forms."""

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import sympy as sp
from support import Stepper
from test_law_answers import bowl, descent, history

import adaptgen as ag

CURVATURE, GAIN, CENTRE, BETA = np.array([[3, 1], [1, 2.0]]), np.array([[2, -0.6], [-0.6, 1]]), [1, -2], 4


def gaussian(dt=0.1, **slots):
    return descent(bowl(CURVATURE, CENTRE), 2, dt, geometry=ag.Gain(GAIN), noise=ag.Langevin(BETA), **slots)


def half_line():
    return descent(lambda t: t**2 / 2, None, constraint=ag.Projection(ag.Box(lower=0)), noise=ag.Langevin(1))


def walk(size=3, seed=0):
    return descent(lambda t: t[0] / 10**9, size, dt=0.5, noise=ag.Langevin(1, seed))


def test_the_stream_is_splitmix64_in_both_targets_and_precisions(tmp_path):
    # The first outputs of the reference generator from the seed 0.
    first, second = ((bits >> 41) + 0.5 for bits in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4))
    expected = np.sqrt(-2 * np.log(first / 2**23)) * np.cos(2 * np.pi * second / 2**23)
    assert history(walk(size=1), tmp_path, 1).item() == pytest.approx(expected, abs=1e-8)
    stepper, inputs = Stepper(walk(seed=2**32 - 1), tmp_path), {"unused": np.zeros(500)}
    exact = stepper.run(inputs)["theta"]
    assert np.abs(stepper.run(inputs, "numpy")["theta"] - exact).max() < 1e-12
    assert all(np.abs(stepper.run(inputs, t, "float32")["theta"] - exact).max() < 1e-4 for t in ("c", "numpy"))


def test_the_draws_are_independent_and_normal(tmp_path):
    draws, others = (np.diff(history(walk(seed=seed), tmp_path, 100_001), axis=0) for seed in (0, 1))
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(np.hstack([draws[1:], draws[:-1], others[1:]]).T) - np.eye(9)).max() < 0.012


def test_two_laws_with_one_seed_draw_different_numbers():
    m = ag.Model("pair", dt=0.1)
    for name in "ab":
        m.adapt(estimate := m.estimate(name), ag.Loss(estimate**2), noise=ag.Langevin(1))
    run = ag.simulate(m, seconds=2000)
    assert abs(np.corrcoef(run["a"], run["b"])[0, 1]) < 0.05


def test_the_stationary_covariance(tmp_path):
    theory, theta = ag.gibbs(gaussian()), history(gaussian(), tmp_path, 1_000_000)[100:]
    sampled = np.linalg.inv(BETA * (CURVATURE - 0.1 * CURVATURE @ GAIN @ CURVATURE / 2))
    assert theory.covariance == pytest.approx(np.linalg.inv(BETA * CURVATURE))
    assert theory.sampled_covariance == pytest.approx(sampled)
    assert theory.mean == pytest.approx(CENTRE)
    assert theta.mean(axis=0) == pytest.approx(CENTRE, abs=0.005)
    assert np.cov(theta.T) == pytest.approx(sampled, abs=0.002)
    assert np.abs(sampled - theory.covariance).max() > 0.02


def test_reflection_gives_the_mean_of_a_half_normal(tmp_path):
    """Projecting in place of reflecting would be 0.046 short."""
    theta = history(half_line(), tmp_path, 4_000_000)
    assert theta.min() >= 0
    assert theta.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.012)
    assert ag.gibbs(half_line()).mean == pytest.approx(np.sqrt(2 / np.pi), abs=1e-6)


@pytest.mark.parametrize(
    "region",
    [
        lambda t: ag.Box([0.9, -3], [1.5, -1.9]),
        lambda t: ag.Ball(0.4, [1.2, -2]),
        lambda t: ag.Inequalities([t[0] + t[1] >= -1]),
    ],
)
def test_reflection_along_the_conormal_keeps_the_gibbs_law(region, tmp_path):
    model = gaussian(0.002, initial=[1.2, -2], constraint=lambda theta: ag.Projection(region(theta)))
    theory, theta = ag.gibbs(model), history(model, tmp_path, 2_000_000)
    assert theta.mean(axis=0) == pytest.approx(theory.mean, abs=0.012)
    assert np.cov(theta.T) == pytest.approx(theory.covariance, abs=0.004)


def test_the_double_well_is_visited_as_the_gibbs_law_says():
    theory, theta = ag.gibbs("double_well"), ag.simulate("double_well", seconds=16_000)["theta"]
    weight = lambda t: np.exp(-3 * ((t**2 - 1) ** 2 - t / 4))  # noqa: E731
    mass, deep = (scipy.integrate.quad(weight, lower, 1.2)[0] for lower in (-1.2, 0))
    assert theory.log_partition == pytest.approx(np.log(mass), abs=1e-6)
    assert theory.density([0.5, 1.3]) == pytest.approx([weight(0.5) / mass, 0], rel=1e-6)
    assert (theta > 0).mean() == pytest.approx(deep / mass, abs=0.03)


@pytest.mark.parametrize("curvature", [CURVATURE, np.ones((2, 2))], ids=["full", "partial"])
def test_the_mean_and_covariance_solve_their_equations(curvature):
    model = descent(bowl(curvature, CENTRE), 2, initial=[3, 0], geometry=ag.Gain(GAIN), noise=ag.Langevin(BETA))
    drift, spread = GAIN @ curvature, np.array([[0.5, 0.1], [0.1, 0.2]])

    def rates(time, state):
        covariance = state[2:].reshape(2, 2)
        return [*(-drift @ (state[:2] - CENTRE)), *(2 * GAIN / BETA - drift @ covariance - covariance @ drift.T).flat]

    expected = scipy.integrate.solve_ivp(rates, (0, 0.7), [3, 0, *spread.flat], rtol=1e-11, atol=1e-12).y[:, -1]
    mean, covariance = ag.gibbs(model).moments(0.7, covariance=spread)
    assert [*mean, *covariance.flat] == pytest.approx(expected, abs=1e-9)


def test_free_energy_falls_at_the_rate_of_dissipation():
    theory = ag.gibbs(gaussian())
    before, now, after = (theory.moments(0.3 + nudge, covariance=0.01) for nudge in (-1e-5, 0, 1e-5))
    assert (theory.free_energy(after) - theory.free_energy(before)) / 2e-5 == pytest.approx(
        -theory.dissipation(now), rel=1e-7
    )
    settled = (theory.mean, theory.covariance)
    assert (theory.dissipation(settled), theory.relative_entropy(settled)) == pytest.approx((0, 0), abs=1e-12)
    assert theory.free_energy(settled) == pytest.approx(-theory.log_partition / BETA)
    on_a_grid = scipy.stats.multivariate_normal(*now).pdf
    assert theory.free_energy(on_a_grid) == pytest.approx(theory.free_energy(now), rel=1e-8)
    assert theory.dissipation(on_a_grid) == pytest.approx(theory.dissipation(now), rel=1e-6)


def test_the_balance_holds_with_a_reflecting_wall():
    """By the method of images, a half-normal on the half-line stays one, of variance 1 + 3·exp(−2t)."""
    theory = ag.gibbs(half_line())
    before, now, after = ((0, 1 + 3 * np.exp(-2 * time)) for time in (0.499, 0.5, 0.501))
    assert (theory.free_energy(after) - theory.free_energy(before)) / 0.002 == pytest.approx(
        -theory.dissipation(now), rel=1e-3
    )
    assert (theory.dissipation(theory.density), theory.relative_entropy(theory.density)) == pytest.approx(
        (0, 0), abs=1e-9
    )


def test_a_loss_that_moves_feeds_power_in():
    m = ag.Model("moving", dt=0.01)
    goal, theta = m.input("goal", simulated=sp.sin(m.t)), m.estimate("theta")
    m.adapt(theta, ag.Loss((theta - goal) ** 2 / 2), noise=ag.Langevin(2))
    assert ag.gibbs(m, time=1).power((0.2, 0.3)) == pytest.approx((np.sin(1) - 0.2) * np.cos(1))
    assert ag.gibbs(m, values={goal: 5}).mean == pytest.approx(5)


@pytest.mark.parametrize(
    ("model", "ask", "words"),
    [
        (lambda: "mrac", "mean", "has 0 Langevin laws"),
        (lambda: descent(lambda t: t[0] ** 2, 2, noise=ag.Langevin(1)), "mean", "leaves a direction flat"),
        (lambda: descent(lambda t: sp.tanh(t), None, noise=ag.Langevin(1)), "mean", "no finite mass"),
        (lambda: descent(lambda t: t.dot(t) ** 2, 4, noise=ag.Langevin(1)), "mean", "the limit is 3"),
        (half_line, "sampled_covariance", "only for a quadratic loss with no constraint"),
    ],
)
def test_the_analysis_says_what_it_cannot_do(model, ask, words):
    with pytest.raises(ag.AdaptgenError, match=words):
        getattr(ag.gibbs(model()), ask)


def test_the_stability_limit_is_checked_beforehand_if_it_can_be():
    limit = 2 / np.linalg.eigvals(GAIN @ CURVATURE).max()
    assert not ag.verify(gaussian(0.99 * limit)).refuted
    with pytest.raises(ag.ModelError, match=r"must be below 2, and it is 2\.02"):
        ag.verify(gaussian(1.01 * limit))


@pytest.mark.parametrize("gain", [np.diag([2.0, 1]), GAIN], ids=["diagonal", "full"])
def test_the_stability_limit_is_checked_at_each_sample_otherwise(gain, tmp_path):
    m = ag.Model("limit", dt=0.5)
    phi, theta = m.input("phi", 2), m.estimate("theta", 2)
    m.adapt(theta, ag.Regression(sp.Eq(1, phi.dot(theta))), geometry=ag.Gain(gain), leakage=0.3, noise=ag.Langevin(1))
    rows = np.random.RandomState(0).normal(size=(300, 2))
    unstable = [0.5 * np.linalg.eigvals(gain @ (np.outer(row, row) + 0.3 * np.eye(2))).max() >= 2 for row in rows]
    run = Stepper(m, tmp_path).run({"phi": rows})
    assert ((run["status"] == 3) == unstable).all()
    for k in np.flatnonzero(unstable[1:]) + 1:
        before, metric = run["theta"][k - 1], np.linalg.inv(0.5 * gain)
        implicit = np.linalg.solve(metric + np.outer(rows[k], rows[k]) + 0.3 * np.eye(2), metric @ before + rows[k])
        assert run["theta"][k] == pytest.approx(implicit)


def test_noise_cannot_strand_the_estimates(tmp_path):
    model = descent(lambda t: t - sp.log(t), None, initial=1, noise=ag.Langevin(1))
    theta = Stepper(model, tmp_path).run({"unused": np.zeros(500_000)})["theta"]
    assert theta.min() > 0
    assert theta.mean() == pytest.approx(2, abs=0.1)  # of the gamma law with shape 2


def test_the_grid_finds_a_well_behind_a_high_barrier():
    model = descent(lambda t: (t**2 - 1) ** 2 + t / 4, None, dt=1e-3, initial=1, noise=ag.Langevin(80))
    assert ag.gibbs(model).mean == pytest.approx(-1.03, abs=0.01)
