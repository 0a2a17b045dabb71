"""Scenarios that resemble a rig, their expectations and their overlays, against closed forms and scipy."""

import json

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from support import command, edited

import adaptgen as ag
from adaptgen.running import simulation

t = ag.Model.t
BACKENDS = pytest.mark.parametrize("backend", ["c", "numpy"])


def lag(applied=False):
    """dx/dt = u − x, with u = level, which is 1."""
    m = ag.Model("lag", dt=0.01)
    x, u = m.state("x"), m.control("u", applied=applied)
    m.ode(x, u - x)
    m.feedback(u, m.tunable("level", 1))
    m.output("seen", x)
    return m, x, u


def learner():
    """From (0, 0), x = exp(−t)·sin(2t)/2. Without learning it is (1 − exp(−2t))/2."""
    m = ag.Model("learner", dt=0.02)
    x, u, load = m.state("x"), m.control("u"), m.unknown("load", true=1)
    load_hat = m.estimate("load_hat", of=load)
    m.ode(x, u + load)
    m.feedback(u, -2 * x - load_hat)
    m.adapt(load_hat, ag.Lyapunov(x**2 / 2, error=x), geometry=ag.Gain(5))
    return m, x


@BACKENDS
def test_disturbances_and_actuators(backend):
    m, x, u = lag(applied=True)
    m.scenario("rig", seconds=3, actuators={u: u / 2}, disturbance={u: 2, x: sp.sin(t)})
    run = ag.simulate(m, backend=backend)
    decay = np.exp(-run.time)
    assert run["x"] == pytest.approx(2.5 * (1 - decay) + (np.sin(run.time) - np.cos(run.time) + decay) / 2, abs=1e-8)
    assert (run["u"] == 1).all() and run["u_applied"][0] == 0 and (run["u_applied"][1:] == 0.5).all()


@BACKENDS
def test_a_state_that_only_a_scenario_moves(backend):
    m, _, u = lag(applied=True)
    motor = m.state("motor", measured=False)
    m.scenario("lagging", seconds=3, odes={motor: 2 * (u - motor)}, actuators={u: motor}, delay=5)
    m.scenario("plain", seconds=1)
    run = ag.simulate(m, backend=backend)
    decay = np.exp(-np.maximum(run.time - 0.05, 0))
    assert run["x"] == pytest.approx((1 - decay) ** 2, abs=1e-7)
    assert run["u_applied"] == pytest.approx(1 - decay**2, abs=1e-7)
    assert ag.simulate(m, "plain", backend=backend).peak["motor"] == 0


@BACKENDS
def test_quantisation_rounds_what_is_read_and_what_is_applied(backend):
    m, x, u = lag()
    m.scenario("coarse", seconds=3, quantize={x: 0.125, u: 0.75})
    run = ag.simulate(m, backend=backend)
    assert run["x"] == pytest.approx(0.75 * (1 - np.exp(-run.time)), abs=1e-8)
    assert (run["seen"] == np.round(run["x"] * 8) / 8).all()


@BACKENDS
def test_a_tunable_and_a_limit_change_over_time(backend):
    m = ag.Model("retuned", dt=0.1)
    most = m.tunable("most", 5)
    m.feedback(u := m.control("u", limits=(-most, most)), 2)
    m.scenario("fade", seconds=2, values={most: 3 - t}, expect=[u <= most + 1e-12, ag.Always(u < 2, after=1.05)])
    run = ag.simulate(m, backend=backend)
    assert run["u"] == pytest.approx(np.minimum(2, 3 - run.time))
    assert [each.met for each in run.findings] == [True, True]


def test_a_discrete_plant_is_disturbed_too():
    m = ag.Model("steps", dt=1)
    x, u = m.state("x"), m.control("u", limits=(-1, 1))
    m.difference(x, x / 2 + u)
    m.feedback(u, 5)
    m.scenario("rig", seconds=6, actuators={u: 2 * u}, disturbance={x: 1})
    run = ag.simulate(m, backend="numpy")
    assert run["x"] == pytest.approx(6 * (1 - 0.5**run.time))


def test_a_mechanical_plant_gets_what_the_actuator_delivers():
    m = ag.Model("pendulum", dt=0.01)
    q, v, u = m.state("q", 2), m.state("v", 2), m.control("u", 2)
    m.lagrangian(v[0] ** 2 + v[0] * v[1] + v[1] ** 2 - q.dot(q) / 2, q, v, forces=u)
    m.feedback(u, [1, 2])
    m.scenario("rig", seconds=2, actuators={u: u / 2}, disturbance={u: [t, 0], v: [0, 1]})

    def rate(time, z):
        return [*z[2:], *(np.linalg.solve([[2, 1], [1, 2]], np.array([0.5 + time, 1]) - z[:2]) + np.array([0, 1]))]

    expected = solve_ivp(rate, (0, 2), np.zeros(4), rtol=1e-10, atol=1e-12).y[:2, -1]
    assert ag.simulate(m, backend="numpy").final["q"] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("friction", [0, 0.5])
@pytest.mark.parametrize(("pole", "solvable"), [(1e3, True), (5e4, True), (2.9e5, False), (1e8, False)])
def test_a_stiff_plant_is_right_or_reported(pole, solvable, friction):
    m = ag.Model("motor", dt=0.01)
    speed, current, volts = m.state("speed", initial=0.1), m.state("current", initial=0.9), m.control("volts")
    m.ode([speed, current], [current - friction * sp.sign(speed), pole * (volts - speed - current)])
    m.feedback(volts, 1)
    m.scenario("start", seconds=1)
    run = ag.simulate(m)
    if solvable:
        system, rest = np.array([[0, 1], [-pole, -pole]]), np.array([1 - friction, friction])
        final = rest + expm(system) @ ([0.1, 0.9] - rest)
        assert [run.final["speed"], run.final["current"]] == pytest.approx(final, abs=1e-5)
        assert not run.warnings and not run.failed
    else:
        assert "too fast" in (run.divergence.message if run.divergence else run.warnings[0])


def test_expectations_cover_every_sample_and_see_true_states():
    m, x, u = lag()
    expect = [x < 0.5, ag.Always(x < 0.5, until=0.69), ag.Rms([1 - x, u - 1], below=0.01, after=1, until=60)]
    m.scenario("long", seconds=100, noise={x: 1}, expect=[*expect, ag.Always(x > 0.9, after=50)])
    run = ag.simulate(m)
    rms = np.sqrt(np.mean(np.exp(-2 * np.arange(100, 6001) / 100)))
    assert [each.met for each in run.findings] == [False, True, False, True] and run.failed
    assert run.findings[0].detail == "it is false at 9,931 of 10,001 samples, first at t = 0.7 s"
    assert run.findings[2].detail == f"it is {rms:.3g}"
    short = ag.simulate(m, seconds=0.5)
    assert [each.met for each in short.findings] == [True, True, None, None] and not short.failed


@pytest.mark.parametrize("met", [True, False])
def test_an_expectation_sets_the_exit_status(met, tmp_path):
    model = edited("cruise_safety", tmp_path, *[("m.safety(gap >= 1.8 * v, rate=0.5)", "")] * (not met))
    done = command("simulate", model, "--json")
    result = json.loads(done.stdout)
    assert done.returncode == (not met)
    assert [each["met"] for each in result["expectations"]] == [met, True]
    assert result["infeasible"] == 0 and result["divergence"] is None


def test_the_overlays_match_closed_forms(tmp_path):
    m, x = learner()
    m.scenario("rough", seconds=4, quantize={x: 0.001}, expect=x < 0.3)
    run = ag.simulate(m, without_adaptation=True, ideal=True, plot=tmp_path / "run.svg")
    fixed, ideal = run.overlays["without adaptation"], run.overlays["ideal"]
    assert fixed["x"] == pytest.approx((1 - 0.96 ** np.arange(201)) / 2, abs=1e-3) and fixed.peak["load_hat"] == 0
    assert ideal["x"] == pytest.approx(np.exp(-ideal.time) * np.sin(2 * ideal.time) / 2, abs=3e-4)
    assert np.abs(run["x"] - ideal["x"][::32]).max() > 1e-3 and not run.failed
    assert "x, without adaptation" in (tmp_path / "run.svg").read_text()
    assert list(json.loads(json.dumps(run.to_json()))["overlays"]) == ["without adaptation", "ideal"]
    assert "learning" not in m.declarations


def test_a_law_that_counts_samples_has_no_ideal():
    with pytest.raises(ag.AdaptgenError, match="has no continuous-time law"):
        ag.simulate("lti_kernel", ideal=True)


def test_a_simulation_is_reused_only_while_its_model_is_unchanged(monkeypatch):
    designs, design = [], simulation.design
    monkeypatch.setattr(simulation, "design", lambda model: designs.append(model) or design(model))
    m, x = learner()
    m.scenario("noisy", seconds=2, noise={x: 0.01})
    first, short, again = (ag.simulate(m, seconds=seconds) for seconds in (2, 1, 2))
    assert len(designs) == 1
    assert (again["x"] == first["x"]).all() and (short["x"] == first["x"][:51]).all()
    assert ag.simulate(m, precision="float32").final["x"] != first.final["x"]
    m.output("twice", 2 * x)
    assert "twice" in ag.simulate(m).signals
    m.scenario("light", seconds=9, values={"load": 0.25})
    assert ag.simulate(m, "light").final["load_hat"] == pytest.approx(0.25, abs=1e-3)


@BACKENDS
def test_a_reused_simulation_leaves_earlier_results_alone(backend):
    m = ag.load("lti_fourier")
    first = ag.simulate(m, seconds=0.05, backend=backend)
    evaluate, point = first.learned.evaluate_h_hat, np.zeros(first["x"].shape[1])
    before = np.copy(evaluate(point))
    later = ag.simulate(m, seconds=0.2, backend=backend).learned.evaluate_h_hat
    assert (evaluate(point) == before).all() and (later(point) != before).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda m, x, u: {"disturbance": 3}, "disturbance is 3"),
        (lambda m, x, u: {"disturbance": {"level": 1}}, "level"),
        (lambda m, x, u: {"disturbance": {x: [1, 2]}}, r"disturbance\[x\]"),
        (lambda m, x, u: {"actuators": {x: u}}, "actuators"),
        (lambda m, x, u: {"quantize": {x: -1}}, "quantisation on x cannot be applied"),
        (lambda m, x, u: {"quantize": {x: t}}, "quantisation on x"),
        (lambda m, x, u: {"values": {"level": x}}, "the value of level"),
        (lambda m, x, u: {"expect": x}, "not a condition"),
        (lambda m, x, u: {"expect": True}, "not a condition"),
        (lambda m, x, u: {"expect": sp.Symbol("stray") < 1}, "stray"),
        (lambda m, x, u: {"expect": ag.Always(x < 1, after=11)}, "starts after the scenario ends"),
        (lambda m, x, u: {"expect": ag.Always(x < 1, after=2, until=1)}, "before it starts"),
        (lambda m, x, u: {"expect": ag.Rms(x, below=0)}, "below"),
    ],
)
def test_bad_input(arguments, message):
    m, x, u = lag()
    with pytest.raises(ag.ModelError, match=message):
        m.scenario("bad", **arguments(m, x, u))


@pytest.mark.parametrize("stiffness", [1e6, 1e7, 1e8])
def test_a_stiff_end_stop_rebounds_as_its_closed_form_says(stiffness):
    m = ag.Model("bounce", dt=0.01)
    x, v = m.state("x", initial=0.1037), m.state("v", initial=-1)
    m.ode([x, v], [v, sp.Piecewise((-stiffness * x - 100 * v, x < 0), (0, True))])
    m.output("height", x)
    restitution = np.exp(-50 * np.pi / np.sqrt(stiffness - 50**2))
    assert ag.simulate(m, seconds=0.3).final["v"] == pytest.approx(restitution, rel=0.005)
