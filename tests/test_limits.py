"""Limits on controls and anti-windup, against plain loops and the unlimited design."""

import numpy as np
import pytest
import sympy as sp
from support import Stepper, edited, verdicts

import adaptgen as ag

TARGETS = [(target, precision) for target in ("c", "numpy") for precision in ("float64", "float32")]


def passing(size=None, uneven=False, **bounds):
    m = ag.Model("passing", dt=0.01, uneven=uneven)
    m.feedback(m.control("u", size, **bounds), m.input("demand", size))
    return m


def following(known=True, on_saturation="auto", when=None, dt=0.001, rig=None, **bounds):
    """A first-order plant after a reference model, asked for more than a control of size one gives."""
    m = ag.Model("following", dt=dt)
    x, xm, u = m.state("x"), m.internal("xm"), m.control("u", **bounds)
    r, load = m.input("r", simulated=3 * sp.sin(m.t)), m.unknown("load", true=0.5)
    b = 2 if known else m.unknown("b", true=2, range=(0.25, 2.25))
    m.ode([x], [-x + b * (u + load)])
    m.ode(xm, r - xm)
    load_hat = m.estimate("load_hat", of=load)
    k = sp.S.Half if known else m.estimate("k", of=1 / b, initial=1)
    m.feedback(u, k * r - load_hat)
    objective = ag.Lyapunov((x - xm) ** 2 / 2, error=x - xm)
    m.adapt([load_hat] + [k] * (not known), objective, geometry=ag.Gain(2), on_saturation=on_saturation, when=when)
    m.output("miss", x - xm)
    m.scenario("wave", seconds=12, actuators=rig and {u: rig(u)})
    return m


def regulated(on_saturation="auto", features=None, start=0, **law):
    """The load is too much for the control from 2 s to 12 s."""
    m = ag.Model("regulated", dt=0.005)
    x, u = m.state("x"), m.control("u", limits=(-1, 1))
    true = sp.Piecewise((3, (m.t > 2) & (m.t < 12)), (0.5, True))
    load = m.unknown_function("load", x, true=0.5) if features else m.unknown("load", true=0.5)
    load_hat = m.estimate("load_hat", of=load, **({"features": features} if features else {"initial": start}))
    m.ode(x, -x + u + load)
    m.feedback(u, -x - load_hat)
    law = {"geometry": ag.Gain(2)} | law
    m.adapt(load_hat, ag.Lyapunov(x**2 / 2, error=x), on_saturation=on_saturation, **law)
    m.scenario("overload", seconds=25, values={load: true})
    m.scenario("calm", seconds=25)
    return m


@pytest.mark.parametrize(("target", "precision"), TARGETS)
def test_limits_on_size_and_rate_hold_exactly(target, precision, tmp_path):
    lower, upper, rate = np.array([-0.1, 0.3, -np.inf]), np.array([0.1, 70.7, 0.7]), np.array([3.3, 130, 41])
    m = passing(3, limits=([-0.1, 0.3, -sp.oo], list(upper)), rate_limit=list(rate))
    demands = np.repeat(np.random.default_rng(0).normal(size=(20, 3)) * [0.2, 90, 2], 50, axis=0)
    u = Stepper(m, tmp_path).run({"demand": demands}, target, precision)["u"]
    expected = [np.array([0, 0.3, 0])]
    for demand in demands:
        expected.append(np.clip(np.clip(demand, expected[-1] - rate / 100, expected[-1] + rate / 100), lower, upper))
    assert u == pytest.approx(np.array(expected[1:]), abs=5000 * float(np.finfo(precision).eps))
    assert (lower <= u).all() and (u <= upper).all()
    assert (np.abs(np.diff(u, axis=0)) <= rate / 100).all()
    assert u.max(axis=0) == pytest.approx(upper)


@pytest.mark.parametrize(("target", "precision"), TARGETS)
def test_a_moving_limit_wins_over_the_rate_and_leaves_other_controls_alone(target, precision, tmp_path):
    m = ag.Model("moving", dt=0.125)
    most, demand = m.input("most"), m.input("demand")
    m.feedback(m.control("u", (2, 2), limits=(None, most), rate_limit=8), demand * sp.Matrix([[1, 1], [1, -1]]))
    m.feedback(m.control("free"), demand)
    run = Stepper(m, tmp_path).run({"most": [9, 9, 9, 0.5, 9], "demand": [5] * 5}, target, precision)
    assert run["u"][:, 0, 1] == pytest.approx([1, 2, 3, 0.5, 1.5], abs=1e-5)
    assert run["u"][:, 1, 1] == pytest.approx([-1, -2, -3, -4, -5], abs=1e-4)
    assert (run["free"] == 5).all()


def test_the_first_control_keeps_a_fixed_limit_beside_a_moving_one(tmp_path):
    m = ag.Model("first", dt=0.01)
    m.feedback(m.control("u", limits=(m.input("least"), -1)), 0)
    assert Stepper(m, tmp_path).run({"least": [np.nan]}, "numpy")["u"] == [-1]


def test_the_rate_limit_follows_uneven_samples():
    m = ag.Model("ramp", dt=0.01, uneven=True)
    m.feedback(m.control("u", rate_limit=2), 100)
    m.scenario("ramp", seconds=1, jitter=0.4)
    run = ag.simulate(m, backend="numpy")
    assert np.diff(run["u"]) == pytest.approx(2 * np.diff(run.time))


@pytest.mark.parametrize("bounds", [{"limits": (-1, 1)}, {"rate_limit": 1}])
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_hedged_error_is_that_of_the_unlimited_loop(bounds, precision):
    free, limited = (ag.simulate(following(**each), precision=precision) for each in ({}, bounds))
    assert np.abs(free["x"] - limited["x"]).max() > 0.3
    assert np.abs(free["miss"] - limited["miss"]).max() < 2e-4
    assert np.abs(free["load_hat"] - limited["load_hat"]).max() < 2e-4


def test_v_falls_through_saturation_with_an_unknown_gain():
    def rise(run):
        errors = 2 * (run["k"] - 0.5) ** 2 + 2 * (run["load_hat"] - 0.5) ** 2 + (run.signals.get("u_hedge", 2) - 2) ** 2
        V = run["miss"] ** 2 / 2 + errors / 4
        return (V - np.minimum.accumulate(V)).max() / V[0]

    hedged = following(known=False, limits=(-1, 1))
    run = ag.simulate(hedged)
    assert (np.abs(run["u"]) == 1).mean() > 0.3
    assert rise(run) < 5e-3
    assert rise(ag.simulate(following(known=False, on_saturation="ignore", limits=(-1, 1)))) > 1
    claims = verdicts(hedged)
    assert (claims["cancellation"], claims["decrease"], claims["limits"]) == ("proved", "proved", "assumed")


def test_the_hedge_learns_only_while_its_law_does():
    m = following(known=False, when=ag.Model.t < 3, dt=0.01, limits=(-1, 1))
    hedge = ag.simulate(m, seconds=6, backend="numpy")["u_hedge"]
    assert np.ptp(hedge[:300]) > 0.01 and np.ptp(hedge[301:]) == 0


def test_a_limit_that_only_the_actuator_knows_is_hedged_once_it_is_reported():
    free = ag.simulate(following())
    told, untold = (
        ag.simulate(following(applied=flag, rig=lambda u: sp.Max(-1, sp.Min(u, 1)))) for flag in (True, False)
    )
    assert np.abs(told["miss"] - free["miss"]).max() < 0.03
    assert np.abs(untold["miss"] - free["miss"]).max() > 0.3


@pytest.mark.parametrize(
    "law",
    [
        {},
        {"geometry": ag.Mirror(ag.Hypentropy(1), gain=2)},
        {"constraint": ag.Projection(ag.Ball(50))},
        {"features": ag.RadialBasis([0], widths=30)},
        {"features": ag.Kernel(30, capacity=5001)},
    ],
    ids=["plain", "mirror", "projected", "bank", "kernel"],
)
def test_stopping_prevents_wind_up(law):
    stopped, wound = (ag.simulate(regulated(choice, **law)) for choice in ("auto", "ignore"))
    assert stopped.peak["load_hat"] < 1.2 and wound.peak["load_hat"] > 20
    assert abs(stopped.final["x"]) < 1e-3 and abs(wound.final["x"]) > 0.1


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_stopping_does_not_lock_an_estimate_that_starts_deep_in_the_limit(precision):
    m = regulated(start=8)
    run = ag.simulate(m, "calm", precision=precision)
    assert (run["u"][:1000] == -1).all()
    assert run.final["load_hat"] == pytest.approx(0.5, abs=1e-3)
    plain = ag.simulate(m, "overload", seconds=4, backend="numpy", precision=precision)
    assert plain["load_hat"] == pytest.approx(ag.simulate(m, seconds=4, precision=precision)["load_hat"], abs=1e-4)


def test_the_payload_arm_recovers_only_with_anti_windup(tmp_path):
    def miss(model):
        run = ag.simulate(model)
        cut = np.abs(run["torque"][(run.time >= 15) & (run.time < 20)]).max(axis=0)
        assert cut[0] == pytest.approx(36) and cut[1] <= 12
        return np.sqrt(np.mean(np.sum(run["miss"][(run.time >= 30) & (run.time <= 35)] ** 2, axis=1)))

    assert miss("payload_arm") < 5e-3
    assert miss(edited("payload_arm", tmp_path, ("gain=2", 'gain=2, on_saturation="ignore"'))) > 0.05


def test_a_metric_that_the_control_moves_is_not_hedged(tmp_path):
    model = edited("curved_metric", tmp_path, ('m.control("u")', 'm.control("u", limits=(-1, 1))'))
    assert verdicts(model)["contraction"] == verdicts("curved_metric")["contraction"] != "refuted"
    assert "relief(theta_hat" in str(ag.derive(model))


def test_a_regression_learns_from_what_was_applied(tmp_path):
    model = edited(
        "no_regret_pendulum",
        tmp_path,
        ('m.control("u")', 'm.control("u", applied=True)'),
        ('"learning", seconds=30', '"weak", seconds=1, actuators={u: u / 2}, values={theta: [-12, -10, 10, 12]}'),
    )
    assert verdicts(model)["descent"] == "proved"
    assert ag.simulate(model, backend="numpy").final["theta"] == pytest.approx([-12, -10, 10, 12])


def composite():
    """Only the control law reads the push, and a regression reads the control."""
    m = ag.Model("composite", dt=0.01)
    x, u, load = m.state("x"), m.control("u", limits=(-1, 1)), m.unknown("load", true=0.5)
    push, load_hat = m.input("push", simulated=2 * sp.sin(m.t)), m.estimate("load_hat", of=load)
    m.ode(x, u + load)
    m.feedback(u, push - x - load_hat)
    m.adapt(load_hat, ag.Lyapunov(x**2 / 2, error=x), ag.Regression(sp.Eq((x - m.lag(x)) / m.dt, u + load_hat)))
    m.scenario("pushed", seconds=12)
    return m


@pytest.mark.parametrize("model", [composite, lambda: following(dt=0.01, applied=True, rig=lambda u: u / 2)])
def test_a_replay_finds_the_same_deficits(model):
    run = ag.simulate(m := model())
    assert ag.replay(m, run)["load_hat"] == pytest.approx(run["load_hat"], abs=1e-6)


def test_the_derivation_shows_limits_and_anti_windup():
    hedged, stopped = ag.derive(following(limits=(None, 1), rate_limit=7, applied=True)), ag.derive(regulated())
    for line in ("most(u) = 1", "most(|d(u)/dt|) = 7", "shortfall in u_applied", "u is hedged", "2*u_deficit"):
        assert line in str(hedged)
    assert "least(u)" not in str(hedged) and "relief" not in str(hedged)
    assert "relief(load_hat) = -u_deficit" in str(stopped) and r"\min u = -1" in stopped.latex()
    assert "Limits" not in str(ag.derive(following()))


def chained():
    m = passing(limits=(-1, 1))
    m.feedback(m.control("w"), m.declarations["u"].symbols.item())
    return m


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: passing(limits=(1, -1)), "between the limits of u is -2"),
        (lambda: passing(limits=3), "limits"),
        (lambda: passing(2, limits=([0, 0, 0], 1)), "each limit of u is a vector of 3"),
        (lambda: passing(rate_limit=0), "rate limit of u is 0"),
        (lambda: regulated("hedge"), "u cannot be hedged: its error is not measured from a reference model"),
        (lambda: regulated("freeze"), "on_saturation"),
        (chained, "uses u, which is limited"),
    ],
)
def test_bad_input(model, message):
    with pytest.raises(ag.ModelError, match=message):
        ag.derive(model())


@pytest.mark.parametrize(("dt", "gain", "baseline"), [(0.001, 200, 100), (0.01, 2000, 0)])
def test_a_hedge_is_stable_at_a_deficit_of_hundreds(dt, gain, baseline):
    m = ag.Model("pwm", dt=dt)
    x, u, r = m.state("x"), m.control("u", limits=(-255, 255)), m.input("r", simulated=2 * sp.sign(sp.sin(m.t / 2)))
    m.ode(x, m.unknown("a", true=-1) * x + m.unknown("b", true=0.01, range=(0.005, 0.02)) * u)
    ag.recipes.direct_mrac(m, x, u, r, (-5, 5), baseline=baseline * (5 * r - 4 * x), gain=gain)
    run = ag.simulate(m, seconds=200)
    assert not run.divergence and run.final["x"] == pytest.approx(-2, abs=0.01)
    assert run["u_hedge"].min() >= 0.005 and run["u_hedge"].max() <= 0.02


def test_a_weak_motor_that_reports_its_output_does_not_stop_learning():
    m = ag.Model("weak", dt=0.01)
    x, u = m.state("x"), m.control("u", applied=True, limits=(-4, 4))
    m.ode(x, u + m.unknown("load", true=-1))
    ag.recipes.feedback_linearisation(m, x, u, 1, k=1)
    m.scenario("weak", seconds=50, actuators={u: 0.8 * u})
    assert ag.simulate(m).final["x"] == pytest.approx(1, abs=1e-3)
