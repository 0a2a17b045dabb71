"""The margins of the sampled loop are those that simulation finds, and a design that works is not refuted."""

import numpy as np
import pytest
import sympy as sp
from support import edited

import adaptgen as ag
from adaptgen.model import lagrangian

NOISE = 1e-6


def claim(model):
    return ag.verify(model, emitted=False)["sampled_loop"]


def load(m, gain):
    """A mass on a spring, under a load that is learned."""
    x, u, estimate = m.state("x", 2), m.control("u"), m.estimate("estimate", initial=1)
    m.ode(x, [x[1], u + m.unknown("load", true=1)])
    m.feedback(u, -25 * x[0] - 10 * x[1] - estimate)
    P = ag.lyapunov_matrix([[0, 1], [-25, -10]])
    m.adapt(estimate, ag.Lyapunov(x.dot(P * x), error=x), geometry=ag.Gain(100 * gain))
    return x


def tracking(m, gain, command=lambda t: sp.sin(t) + sp.sin(3 * t) / 2, control=None, pole=20, **law):
    """Model-reference control, from its ideal gains."""
    x, u, xm = m.state("x"), m.control("u", **(control or {})), m.internal("xm")
    r = m.input("r", simulated=command(m.t))
    m.ode([x, xm], [m.unknown("a", true=1) * x + m.unknown("b", true=2, positive=True) * u, pole * (r - xm)])
    kx, kr = m.estimate("kx", initial=-(pole + 1) / 2), m.estimate("kr", initial=pole / 2)
    m.feedback(u, kx * x + kr * r)
    m.adapt([kx, kr], ag.Lyapunov((x - xm) ** 2 / 2, error=x - xm), geometry=ag.Gain(gain), **law)
    return x


def pendulum(m, gain):
    """With an unknown inertia, and a regressor that holds the state."""
    q, v, u = m.state("q"), m.state("v"), m.control("u")
    J, weight = m.unknown("J", true=0.7, positive=True), m.unknown("weight", true=3)
    m.ode([q, v], [v, (u - weight * sp.sin(q)) / J])
    initial = {J: 0.7, weight: 3}
    ag.recipes.feedback_linearisation(m, q, u, 1 - sp.cos(m.t), bandwidth=2, k=10, initial=initial, gain=30 * gain)
    return v


def bank(m, gain, features=None):
    x, u = m.state("x"), m.control("u")
    m.ode(x, u + m.unknown_function("h", x, true=0))
    ag.recipes.feedback_linearisation(m, x, u, 0, k=5, features=features or ag.Fourier(400), gain=10 * gain)
    return x


def arm(m, gain):
    """That of the model two_link_arm, at its true parameters."""
    q, v, u = m.state("q", 2), m.state("v", 2), m.control("u", 2)
    a = m.unknown("a", true=(true := [3.34, 0.97, 1.03923, 0.6]))
    coupling = a[2] * sp.cos(q[1]) + a[3] * sp.sin(q[1])
    kinetic = a[0] * v[0] ** 2 / 2 + a[1] * (v[0] * v[1] + v[1] ** 2 / 2) + coupling * v[0] * (v[0] + v[1])
    goal = sp.Matrix([sp.pi / 6, sp.pi / 4]) * (1 - sp.cos(2 * sp.pi * m.t))
    gains = [gain * each for each in (0.03, 0.05, 0.1, 0.3)]
    ag.recipes.slotine_li(m, m.lagrangian(kinetic, q, v, forces=u), u, goal, 20, 100, initial=true, gain=gains)
    return v


def built(declare, gain=1, delay=0, seconds=10, **options):
    m = ag.Model("loop", dt=0.001 if declare is arm else 0.005)
    measured = declare(m, gain, **options)
    seconds = 3 if declare is arm else seconds
    m.scenario("default", seconds=seconds, delay=delay)
    # A longer run, with just enough noise to start every mode.
    m.scenario("long", seconds=4 * seconds, delay=delay, noise={measured: NOISE})
    return m


def require_limit_between(below, above):
    """The first has a small error that does not grow. The second has ten times as much, or overflows."""
    calm, wild = (ag.simulate(model, "long") for model in (below, above))
    low, high = (np.abs(np.column_stack(list(run.errors.values()))).max(axis=1) for run in (calm, wild))
    assert not calm.divergence
    assert low[len(low) // 2 :].max() < min(2 * low[: len(low) // 2].max(), 0.2)
    assert wild.divergence or high.max() > 10 * low.max()


@pytest.mark.parametrize(
    ("declare", "delay"),
    [*((each, delay) for each in (load, pendulum, bank) for delay in (0, 1)), (load, 7), (tracking, 0), (arm, 0)],
)
def test_the_gain_limit_is_within_a_tenth_of_where_simulation_runs_away(declare, delay):
    limit = claim(built(declare, delay=delay)).figures["gain_margin_delayed" if delay else "gain_margin"]
    require_limit_between(built(declare, 0.9 * limit, delay), built(declare, 1.1 * limit, delay))


def test_near_its_limit_a_loop_that_changes_fast_is_followed_more_closely():
    rough = claim(built(arm, delay=1)).figures["gain_margin_delayed"]
    limit = rough * claim(built(arm, rough, delay=1)).figures["gain_margin_delayed"]
    assert 0.75 * limit < rough < limit
    require_limit_between(built(arm, 0.9 * limit, 1), built(arm, 1.1 * limit, 1))


@pytest.mark.parametrize("declare", [load, tracking, pendulum, bank, arm])
def test_the_delay_margin_is_within_a_tenth_of_where_simulation_runs_away(declare):
    margin = claim(built(declare)).figures["delay_margin"]
    require_limit_between(built(declare, delay=round(0.9 * margin)), built(declare, delay=int(1.1 * margin) + 1))


def test_the_limits_of_a_first_order_loop_are_the_known_ones():
    figures, dt, pole, gain = claim(built(bank, seconds=200)).figures, 0.005, 5, 10
    assert gain * figures["gain_margin"] == pytest.approx((4 - 2 * pole * dt) / dt**2, rel=0.015)
    assert gain * figures["gain_margin_delayed"] == pytest.approx(pole / dt, rel=0.04)


def test_a_loop_that_is_stable_only_in_continuous_time_is_refuted_with_a_remedy(tmp_path):
    model = built(tracking, gain=1e5)
    found = ag.verify(model, emitted=False)
    assert (found["decrease"].verdict, found["sampled_loop"].verdict) == ("proved", "refuted")
    assert abs(found["sampled_loop"].counterexample["r"]) > 1  # where the regressor is largest
    limit = found["sampled_loop"].figures["gain_margin"]
    assert f"less than {limit:.3g}" in found["sampled_loop"].detail
    assert claim(built(tracking, gain=0.98e5 * limit)).verdict == "sampled"
    with pytest.raises(ag.AdaptgenError, match="sampled_loop"):
        ag.generate(model, "numpy", tmp_path)


@pytest.mark.parametrize("law", [{}, {"deadzone": 0.01}])
def test_feedback_that_is_too_fast_is_refuted_whatever_the_law(law):
    found = claim(built(tracking, pole=500, seconds=1, **law))
    assert (found.verdict, found.figures["gain_margin"]) == ("refuted", 0)
    assert "lower the feedback gains" in found.detail


def test_a_corner_of_the_ranges_counts(tmp_path):
    def verdict(highest):
        return claim(edited("mrac", tmp_path, ("positive=True", f"range=(0.1, {highest})"), ("Gain(1)", "Gain(1e5)")))

    assert verdict(1).verdict == "sampled"
    assert (verdict(100).verdict, verdict(100).counterexample["b"]) == ("refuted", 100)


def test_a_late_burst_is_not_hidden_by_the_decay_before_it():
    m = ag.Model("burst", dt=0.005)
    x, u, k = m.state("x"), m.control("u"), m.estimate("k")
    r = m.input("r", simulated=1 + 40.5 * sp.Heaviside(m.t - 19.7))
    m.ode(x, u + m.unknown("theta", true=1) * r)
    m.feedback(u, -20 * x - k * r)
    m.adapt(k, ag.Lyapunov(x**2 / 2, error=x), geometry=ag.Gain(100))
    m.scenario("run", seconds=20, noise={x: NOISE})
    assert abs(ag.simulate(m).final["x"]) > 1
    assert claim(m).verdict == "refuted"


@pytest.mark.parametrize(
    ("gain", "options", "verdict"),
    [
        (1e9, {"command": lambda t: 0}, "sampled"),
        (100, {"command": lambda t: 1}, "sampled"),
        (100, {"control": {"limits": (-30, 30), "rate_limit": 1000}}, "sampled"),
        (100, {"constraint": ag.Projection(ag.Box([-10.5, 10], [0, 20]))}, "sampled"),  # the ideal is in a corner
        (1e5, {"deadzone": 1}, "undecided"),
        (1e5, {"when": sp.Symbol("r", real=True) > 5}, "undecided"),
        (2000, {"command": lambda t: 1, "delay": 1}, "undecided"),
    ],
)
def test_a_design_that_works_in_simulation_is_not_refuted(gain, options, verdict):
    model = built(tracking, gain, **options)
    assert claim(model).verdict == verdict
    run = ag.simulate(model, "long")
    assert not run.divergence
    assert np.abs(run["x"] - run["xm"])[-1000:].max() < 0.02


def test_a_delay_refutes_a_loop_that_cannot_learn_its_way_out():
    limit = claim(built(load)).figures["gain_margin_delayed"]
    assert claim(built(load, 1.2 * limit, delay=1)).verdict == "refuted"


@pytest.mark.parametrize(
    ("features", "verdict"),
    [
        (ag.Fourier(400), "refuted"),
        (ag.Fourier(3), "undecided"),
        (ag.RadialBasis([1, 2, 3], widths=0.3), "undecided"),
    ],
)
def test_a_bank_is_refuted_only_if_its_gain_is_known(features, verdict):
    assert claim(built(bank, 1e5, features=features)).verdict == verdict


def test_a_network_is_told_how_large_its_kernel_may_be():
    found = claim(built(bank, features=ag.Network([8], tangent=True)))
    assert (found.verdict, found.figures) == (
        "undecided",
        {"largest_kernel": claim(built(bank)).figures["gain_margin"]},
    )


def test_a_large_plant_has_the_margins_that_it_has_in_formulas(monkeypatch):
    small = claim(built(arm))
    monkeypatch.setattr(lagrangian, "_MOST_TERMS", 0)
    model = built(arm)
    assert model.plants[0].mechanism.is_large
    assert claim(model).figures == pytest.approx(small.figures, rel=0.01)


def integral_control(dt, pole, feedback, **scenario):
    m = ag.Model("integral", dt=dt)
    x, u, load = m.state("x", initial=1), m.control("u"), m.unknown("load", true=0.7)
    m.ode(x, -pole * x + u - load)
    m.feedback(u, (estimate := m.estimate("load_hat", of=load)) - feedback * x)
    m.adapt(estimate, ag.Lyapunov(x**2 / 2, error=x))
    m.scenario("short", **scenario)
    return m


def test_a_short_scenario_hides_no_slow_instability():
    """s² + s + exp(−sT) has the delay margin 1.151 s, and an integrator's feedback must stay below 2/dt."""
    assert claim(integral_control(0.01, 1, 0)).figures["delay_margin"] == pytest.approx(115.1, rel=0.02)
    assert claim(integral_control(0.01, 1, 0, delay=120)).verdict == "refuted"
    assert claim(integral_control(0.1, 0, 19.9)).verdict == "sampled"
    assert "lower the feedback gains" in claim(integral_control(0.1, 0, 20.05)).detail


def test_a_pole_that_overflows_within_a_sample_is_refuted():
    assert claim(integral_control(0.01, -1e5, 1e5 + 2)).verdict == "refuted"


@pytest.mark.parametrize(("guard", "verdict"), [(None, "refuted"), ("limits", "undecided"), ("safety", "undecided")])
def test_a_point_that_the_plant_cannot_reach_refutes_nothing(guard, verdict):
    m = ag.Model("fence", dt=0.01)
    x, u = m.state("x"), m.control("u", limits=(-2, 2) if guard == "limits" else None)
    m.ode(x, u - m.unknown("drag", true=0.1, range=(0.05, 0.2)) * x**3)
    goal = sp.Piecewise((5, (m.t > 10) & (m.t < 12)), (0.8 * sp.sin(m.t), True))
    ag.recipes.feedback_linearisation(m, x, u, goal, k=5, gain=5)
    if guard == "safety":
        m.safety(x <= 1, rate=5)
    m.scenario("excursion", seconds=60)
    assert claim(m).verdict == verdict


def test_a_scenario_too_long_to_follow_is_checked_at_its_start():
    assert claim(built(tracking, 1e5, seconds=3600)).verdict == "refuted"
