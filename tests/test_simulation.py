"""Scenarios, the integrator and the record of a run."""

import csv
import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from support import edited

import adaptgen as ag
from adaptgen.backends.bank_halves import large_banks
from adaptgen.design.design import design
from adaptgen.running import simulation

both_backends = pytest.mark.parametrize("backend", [None, "numpy"])


def lag(dt=0.01):
    """x' = -pole x + u, with u = gain * r."""
    m = ag.Model("lag", dt=dt)
    x, u, r = m.state("x"), m.control("u"), m.input("r", simulated=1)
    m.ode(x, -m.unknown("pole", true=2) * x + u)
    m.feedback(u, m.tunable("gain", 2) * r)
    return m, x, u, r


@both_backends
def test_values_and_odes_replace_what_was_declared(backend):
    m, x, u, r = lag()
    m.scenario("plain", seconds=1)
    m.scenario("other", seconds=1, values={x: 5, "pole": 1, "gain": 3, r: 2})
    m.scenario("ramp", seconds=1, odes={x: u + m.t**2})
    m.scenario("drifting", seconds=1, values={"pole": 2 * m.t, "gain": 0, x: 1})
    finals = [ag.simulate(m, name, backend=backend).final["x"] for name in (None, "other", "ramp", "drifting")]
    assert finals == pytest.approx([1 - np.exp(-2), 6 - np.exp(-1), 2 + 1 / 3, np.exp(-1)], abs=1e-8)


@both_backends
def test_the_control_is_held_and_delayed_across_chunks(backend):
    m, x, u, r = lag(dt=0.001)
    m.scenario("late", seconds=9, values={r: m.t}, odes={x: u}, delay=3)
    run = ag.simulate(m, backend=backend)
    assert run["x"] == pytest.approx(np.concatenate([np.zeros(4), 0.001 * np.cumsum(2 * run.time)[:-4]]), abs=1e-9)


def test_noise_is_seeded_and_reaches_only_the_controller():
    m, _, _, r = lag()
    m.scenario("noisy", seconds=100, noise={r: 0.1})
    m.scenario("again", seconds=100, noise={r: 0.1}, seed=1)
    run = ag.simulate(m)
    assert (run["r"] == 1).all()
    assert (run["u"].mean(), run["u"].std()) == pytest.approx((2, 0.2), abs=0.006)
    assert (run["u"] == ag.simulate(m, backend="numpy")["u"]).all()
    assert (run["u"] != ag.simulate(m, "again")["u"]).all()


@both_backends
def test_a_plant_much_faster_than_the_samples_is_still_integrated(backend):
    m, x, *_ = lag(dt=0.1)
    m.scenario("fast", seconds=0.5, values={"pole": 300, "gain": 300, x: 4})
    run = ag.simulate(m, backend=backend)
    assert run["x"] == pytest.approx(1 + 3 * np.exp(-300 * run.time), abs=1e-5)


def test_a_plant_too_fast_to_integrate_is_not_blamed_on_the_controller():
    m, *_ = lag(dt=0.1)
    m.scenario("stiff", seconds=1, values={"pole": 1e7})
    assert "too fast to integrate" in ag.simulate(m).divergence.message


@both_backends
def test_internal_states_follow_their_closed_forms(backend):
    m = ag.Model("internals", dt=0.01)
    stiff, circle, logistic, forced = (
        m.internal("stiff"),
        m.internal("circle", initial=[1, 0]),
        m.internal("logistic", initial=0.5),
        m.internal("forced"),
    )
    m.ode(stiff, 5000 * (1 - stiff))
    m.ode(circle, [-30 * circle[1], 30 * circle[0]])
    m.ode(logistic, logistic * (1 - logistic))
    m.ode(forced, sp.cos(m.t) * (1 + forced))
    m.output("unused", stiff)
    final = ag.simulate(m, seconds=3, backend=backend).final
    assert [final["stiff"], *final["circle"]] == pytest.approx([1, np.cos(90), np.sin(90)], abs=1e-12)
    assert [final["logistic"], final["forced"]] == pytest.approx(
        [1 / (1 + np.exp(-3)), np.exp(np.sin(3)) - 1], abs=1e-8
    )


def test_a_predictor_sees_its_own_error_move_within_a_sample():
    m = ag.Model("predictor", dt=0.01)
    x, guess, rate = m.state("x", initial=1), m.internal("guess"), m.estimate("rate")
    m.ode([x, guess], [m.unknown("drift", true=0), rate - m.tunable("k", 50) * (guess - x)])
    m.adapt(rate, ag.Lyapunov((guess - x) ** 2, error=guess - x), geometry=ag.Gain(1e-9))
    assert ag.simulate(m, seconds=0.01).final["guess"] == pytest.approx(1 - np.exp(-0.5), abs=3e-4)


def test_forcing_faster_than_the_samples_is_not_aliased():
    m, x, *_ = lag()
    m.scenario("shaken", seconds=1, odes={x: sp.cos(2 * sp.pi * 201.3 * m.t)})
    run = ag.simulate(m)
    assert run["x"] == pytest.approx(np.sin(2 * np.pi * 201.3 * run.time) / (2 * np.pi * 201.3), abs=1e-8)


def test_derivatives_of_an_input_are_simulated():
    m = ag.Model("slopes", dt=0.1)
    m.output("y", m.d(m.input("r", simulated=sp.sin(2 * m.t), derivatives=2), 2))
    run = ag.simulate(m, seconds=1)
    assert run["y"] == pytest.approx(-4 * np.sin(2 * run.time))


@both_backends
def test_a_diverging_run_stops_and_keeps_its_samples(tmp_path, backend):
    m, *_ = lag()
    m.scenario("unstable", seconds=100, values={"pole": -2})
    run = ag.simulate(m, backend=backend, out=tmp_path / "run.csv", plot=tmp_path / "run.svg")
    assert (run.divergence.signal, run.divergence.time) == ("x", pytest.approx(np.log(1e12) / 2, abs=0.01))
    assert run["x"] == pytest.approx(np.exp(2 * run.time) - 1, rel=1e-6)
    assert len(np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1)) == run.steps + 1 == len(run.time) == 1382


@pytest.mark.parametrize("sample", [0, 6, 4096])
def test_a_rejected_sample_ends_the_run_wherever_it_falls(tmp_path, sample):
    m = ag.Model("root", dt=1)
    m.output("y", sp.sqrt(m.input("r", simulated=sample - 0.5 - m.t)))
    for _ in range(2):
        run = ag.simulate(m, seconds=5000, out=tmp_path / "run.csv", plot=tmp_path / "run.png")
    assert (run.divergence.time, run.divergence.signal, len(run.time)) == (sample, "y", sample)


@both_backends
def test_a_filter_with_a_fast_tunable_pole_is_stable(backend):
    m = ag.Model("filter", dt=0.01)
    z, pole = m.internal("z"), m.tunable("pole", 300)
    m.ode(z, pole * (m.t - z))
    m.output("y", z)
    m.scenario("retuned", seconds=1, values={pole: 1100})
    assert ag.simulate(m, backend=backend).final["z"] == pytest.approx(1 - 1 / 1100)


def test_a_long_run_is_thinned_in_memory_but_not_in_its_figures_or_its_file(tmp_path, monkeypatch):
    whole = ag.simulate("mrac", seconds=30)
    monkeypatch.setattr(simulation, "_KEPT_NUMBERS", 8 * 1001)
    thin = ag.simulate("mrac", seconds=30, out=tmp_path / "run.csv")
    assert thin.stride == 32
    assert (thin["kx"] == whole["kx"][::32]).all()
    table = np.genfromtxt(tmp_path / "run.csv", delimiter=",", names=True)
    assert (table["u"] == whole["u"]).all()
    expected = table["x"][-1], np.abs(table["x"]).max(), np.sqrt(np.mean(table["x"] ** 2))
    assert (thin.final["x"], thin.peak["x"], thin.rms["x"]) == pytest.approx(expected, rel=1e-12)


def test_names_stay_text_in_the_table_and_the_plot(tmp_path):
    m = ag.Model("$odd{", dt=0.1)
    for name in ("=1+1", 'a,"b"', "time", r"$\bad{$", "θ"):
        m.output(name, m.t)
    m.scenario(r"$\le 1$")
    ag.simulate(m, seconds=1, out=tmp_path / "run.csv", plot=tmp_path / "run.png")
    with open(tmp_path / "run.csv", encoding="utf-8") as file:
        assert next(csv.reader(file)) == ["time_s", "'=1+1", 'a,"b"', "time", r"$\bad{$", "θ"]


FORKING = """
import hashlib, multiprocessing, sys
import adaptgen as ag
def digest(_=None):
    print(hashlib.sha256(ag.simulate(sys.argv[1], seconds=0.3)["u"].tobytes()).hexdigest(), flush=True)
digest()
child = multiprocessing.get_context("fork").Process(target=digest)
child.start()
child.join()
"""


@pytest.mark.parametrize(("name", "changes"), [("lti_fourier", [("800", "7001")]), ("lti_kernel", [])])
def test_a_second_core_changes_no_bit_of_a_large_bank_and_survives_a_fork(name, changes, tmp_path):
    path = edited(name, tmp_path, *changes)
    assert large_banks(design(ag.load(path)).step.program)
    first, second = (ag.simulate(path, seconds=0.3, backend=backend)["u"] for backend in ("c", "numpy"))
    assert np.abs(first - second).max() < 1e-11 < np.ptp(second)
    alone = os.environ | {"OMP_NUM_THREADS": "1"}
    for environment in (None, alone):
        digests = subprocess.check_output([sys.executable, "-c", FORKING, path], env=environment, text=True, timeout=99)
        assert digests.split() == [hashlib.sha256(first.tobytes()).hexdigest()] * 2
