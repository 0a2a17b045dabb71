"""Replay of logs, through the command line and from Python."""

import json

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from support import ROOT, command

import adaptgen as ag

DATA = ROOT.parent / "shared" / "data"
measured = pytest.mark.skipif(not DATA.is_dir(), reason="the measured logs are not beside the checkout")
LINE = """import sympy as sp
import adaptgen as ag
m = ag.Model("line", dt=0.01)
x, y, a, b = m.input("x"), m.input("y"), m.estimate("a"), m.estimate("b")
m.adapt([a, b], ag.Regression(sp.Eq(y, a * x + b)), geometry=ag.LeastSquares(covariance=sp.oo))
"""


@pytest.fixture
def line(tmp_path):
    (tmp_path / "line.py").write_text(LINE)
    return tmp_path / "line.py"


def linear(columns, geometry=None, **slots):
    m = ag.Model("linear", dt=1)
    terms = [m.estimate(f"c_{name}") * m.input(name) for name in columns]
    equation = sp.Eq(m.input("y"), m.estimate("offset") + sum(terms))
    estimates = ["offset", *(f"c_{name}" for name in columns)]
    m.adapt(estimates, ag.Regression(equation), geometry=geometry or ag.LeastSquares(covariance=sp.oo), **slots)
    return m


@measured
def test_the_measured_pendulum(tmp_path):
    done = command("replay", "pendulum_id", DATA / "pendulum/free_swing.csv", "--json", "--plot", tmp_path / "p.png")
    result = json.loads(done.stdout)
    assert result["final"]["A"] == pytest.approx(64.22, rel=0.005)
    assert 0.04 < result["final"]["B"] < 0.08
    assert (result["rows"], result["skipped_rows"], result["unidentified"], result["warnings"]) == (55001, 0, [], [])
    assert result["relative_residual"] < 0.01
    assert (tmp_path / "p.png").stat().st_size > 10_000


@measured
def test_norris_and_longley_to_nine_digits():
    norris = ag.replay(linear(["x"]), DATA / "nist/norris.csv")
    assert list(norris.final.values()) == pytest.approx([1.00211681802045, -0.262323073774029], rel=1e-9)
    assert list(norris.spread.values()) == pytest.approx([0.232818234301152, 0.429796848199937e-3], rel=1e-9)
    longley = ag.replay(linear([f"x{i}" for i in range(1, 7)]), DATA / "nist/longley.csv")
    slopes = [15.0618722713733, -0.035819179292591, -2.02022980381683, -1.03322686717359, -0.0511041056535807]
    assert list(longley.final.values()) == pytest.approx([*slopes, 1829.15146461355, -3482258.63459582], rel=1e-9)
    assert (longley.unidentified, longley.warnings) == ([], [])


@measured
@pytest.mark.parametrize("bandwidth", [10, 20, 50, 200])
def test_the_driven_pendulum_is_a_bad_fit(bandwidth):
    m = ag.Model("driven", dt=0.003)
    q, torque, w = m.input("q"), m.input("torque"), m.estimate("w", 5)
    terms = sp.Matrix([m.d(q, 2), 9.81 * sp.sin(q), m.d(q), sp.atan(100 * m.d(q)), 1])
    m.adapt(w, ag.Regression(sp.Eq(torque, w.dot(terms)), filter=bandwidth), geometry=ag.LeastSquares())
    result = ag.replay(m, DATA / "driven_pendulum/log.csv", {"q": "position"})
    assert result.relative_residual > (0.5 if bandwidth >= 50 else 0.1)
    assert "the model explains little of this log" in result.warnings[0]


@measured
def test_every_form_of_one_log(line):
    for path in (DATA / "log_forms").iterdir():
        if path.stem == "time_runs_backwards":
            done = command("replay", line, path)
            assert (done.returncode, "backwards" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
            continue
        result = ag.replay(line, path)
        assert result.final == pytest.approx({"a": 2, "b": 0.5}), path
        assert result.skipped_rows == len(result.warnings) == (path.stem == "empty_cell"), path


def test_the_command_maps_columns_and_reports_what_it_skipped(line, tmp_path):
    (tmp_path / "log.csv").write_text("time,volts,amps\n0,0,0.5\n0.01,1,\n0.02,2,4.5\n0.03,3,6.5\n0.04,4,8.5\n")
    for pairs in (["--map", "x=volts", "--map", "y=amps"], ["--map", "x=volts", "y=amps"]):
        done = command("replay", line, tmp_path / "log.csv", *pairs)
        assert (done.returncode, done.stderr) == (0, "")
        assert all(text in done.stdout for text in ("4 rows", "spread", "Residual", "Excitation", "Skipped 1 row "))
    missing = command("replay", line, tmp_path / "log.csv")
    assert missing.returncode == 2
    assert all(column in missing.stderr for column in ("volts", "amps"))
    assert "cannot use the argument 'x'" in command("replay", line, tmp_path / "log.csv", "--map", "x").stderr


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_what_is_not_identified_is_named(backend):
    x, z = np.random.default_rng(0).normal(size=(2, 200))
    frame = pd.DataFrame({"p": x, "q": 2 * x, "r": 0 * x, "s": z, "y": 3 * x + z})
    result = ag.replay(linear("pqrs", ag.LeastSquares()), frame, backend=backend)
    assert result.unidentified == ["c_p - 0.5*c_q", "c_r"]
    assert result.fits[0].identified == ["offset", "c_p + 2*c_q", "c_s"]
    spread = json.loads(json.dumps(result.to_json(), allow_nan=False))["spread"]
    assert [name for name, value in spread.items() if value is None] == ["c_p", "c_q", "c_r"]


def test_the_summaries_cover_a_log_of_many_chunks():
    random = np.random.default_rng(0)
    x = random.normal(size=450_000)
    y = 2 * x + 1 + 0.5 * random.normal(size=len(x))
    result, rows = ag.replay(linear("x"), {"x": x, "y": y}), np.column_stack([x**0, x])
    best, (squares,), *_ = np.linalg.lstsq(rows, y)
    assert [result.final["offset"], result.final["c_x"]] == pytest.approx(best, rel=1e-10)
    assert result.relative_residual == pytest.approx(np.sqrt(squares / (y @ y)))
    assert result.spread["c_x"] == pytest.approx(np.sqrt(squares / (len(x) - 2) * np.linalg.inv(rows.T @ rows)[1, 1]))
    assert (result.rows, result.fits[0].excitation.kind) == (len(x), "persistent")
    assert result.time == pytest.approx(np.arange(0, len(x), result.stride))


def test_a_large_mean_does_not_pass_for_a_fit_and_slow_learning_is_told_apart():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    assert "of its variation" in ag.replay(linear("x"), {"x": x, "y": 1000 + noise}).warnings[0]
    assert "has not converged" in ag.replay(linear("x", ag.Gain(1e-4)), {"x": x, "y": 3 * x}).warnings[0]
    assert "Nothing was learned" in ag.replay("pendulum_id", {"theta": x[:50]}).warnings[-1]


def test_a_nonlinear_equation_is_judged_against_its_measured_side():
    m = ag.Model("wave", dt=0.01)
    rate = m.estimate("rate", initial=30)
    m.adapt(rate, ag.Regression(sp.Eq(m.input("y"), sp.sin(rate * m.t))), geometry=ag.LeastSquares())
    time = 0.01 * np.arange(2000)
    assert ag.replay(m, {"y": np.sin(30.1 * time)}).relative_residual < 0.01
    assert ag.replay(m, {"y": np.random.default_rng(0).normal(size=2000)}).relative_residual > 0.9


@pytest.mark.parametrize("name", ["mrac", "lti_fourier", "wing_rock_concurrent", "no_regret_pendulum", "shared_budget"])
def test_replaying_a_simulation_learns_what_it_learned(name, tmp_path):
    simulation = ag.simulate(name, seconds=3, out=tmp_path / "run.csv")
    for log in (simulation, tmp_path / "run.csv"):
        for signal, value in ag.replay(name, log).final.items():
            assert value == pytest.approx(simulation.final[signal], abs=1e-6)


def test_a_regression_sees_the_control_that_was_logged():
    m = ag.Model("rig", dt=0.1)
    y, u, gain = m.input("y"), m.control("u"), m.estimate("gain")
    m.feedback(u, -y)
    m.adapt(gain, ag.Regression(sp.Eq(y, gain * m.lag(u, 2))), geometry=ag.LeastSquares(covariance=sp.oo))
    applied = np.random.default_rng(0).normal(size=50)
    assert ag.replay(m, {"u": applied[2:], "y": 3 * applied[:-2]}).final["gain"] == pytest.approx(3)


@pytest.mark.parametrize(("column", "scale"), [("t", 1), ("time_ms", 1e3)])
def test_uneven_times_and_missing_rows_do_not_corrupt_the_filter(column, scale):
    simulation, random = ag.simulate("pendulum_id"), np.random.default_rng(0)
    kept = random.random(len(simulation.time)) < 0.6
    angle = np.where(random.random(kept.size) < 0.02, np.nan, simulation["theta"])
    angle[4000:4300] = np.nan
    result = ag.replay("pendulum_id", {column: scale * simulation.time[kept], "theta": angle[kept]})
    assert result.skipped_rows == np.isnan(angle[kept]).sum()
    assert [result.final["A"], result.final["B"]] == pytest.approx([64.22, 0.06], abs=1e-3)


def test_rows_that_the_step_rejects_are_counted():
    m = ag.Model("power", dt=1)
    x, y, n = m.input("x"), m.input("y"), m.estimate("n")
    m.adapt(n, ag.Regression(sp.Eq(y, n * sp.log(x))), geometry=ag.LeastSquares(covariance=sp.oo))
    result = ag.replay(m, {"x": [2, -1, 4, 8], "y": np.log([4, 1, 16, 64])})
    assert (result.rows, result.skipped_rows, result.final["n"]) == (3, 1, pytest.approx(2))
    with pytest.raises(ag.AdaptgenError, match="rejected every row"):
        ag.replay(m, {"x": [-1, -1], "y": [1, 1]})


def test_an_explicit_law_that_runs_away_is_reported():
    result = ag.replay(linear("x", ag.OnlineGradient(1, 0)), {"x": np.full(900, 30.0), "y": np.ones(900)})
    assert result.diverged
    assert "diverged" in result.warnings[-1]


def lagging(dt=0.01):
    m = ag.Model("lagging", dt=dt)
    y, u, w = m.input("y"), m.input("u"), m.estimate("w", 2)
    m.adapt(w, ag.Regression(sp.Eq(m.d(y), w[0] * y + w[1] * u), filter=20), geometry=ag.LeastSquares(0.99))
    return m


def response(time):
    """It solves y' = -2 y + 3 u."""
    y = np.sin(time) + np.cos(time / 3)
    return {"y": y, "u": (np.cos(time) - np.sin(time / 3) / 3 + 2 * y) / 3}


RHYTHMS = {
    "two rates": np.concatenate([np.arange(0, 0.1, 0.0005), np.arange(0.1, 30, 0.08)]),
    "bursts": (0.04 * np.arange(750)[:, None] + 1e-4 * np.arange(4)).ravel(),
}


@pytest.mark.parametrize("rhythm", RHYTHMS)
def test_logs_with_an_irregular_rhythm_lose_neither_rows_nor_time(rhythm):
    time = RHYTHMS[rhythm]
    result = ag.replay(lagging(), response(time) | {"t": time})
    assert (result.final["w"], result.warnings) == (pytest.approx([-2, 3], rel=0.005), [])
    slow = ag.replay(linear("x", ag.Gain(0.05)), {"t": time, "x": 0 * time, "y": 1 + 0 * time})
    assert slow.final["offset"] == pytest.approx(1 - np.exp(-0.05 * time[-1]), rel=0.005)


def test_a_signal_that_is_logged_only_in_every_tenth_row():
    time = 0.002 * np.arange(10_000)
    log = response(time) | {"t": time}
    log["u"][np.arange(10_000) % 10 > 0] = np.nan
    assert ag.replay(lagging(0.002), log).final["w"] == pytest.approx([-2, 3], rel=0.005)


def test_a_model_that_needs_time_says_when_it_has_none():
    time = 0.02 * np.arange(500)
    assert "taken as 0.01 s apart" in ag.replay(lagging(), response(time)).warnings[0]
    with pytest.raises(ag.AdaptgenError, match="whether 'host_time' is the time"):
        ag.replay(lagging(), response(time) | {"host_time": time})
    assert not ag.replay(lagging(), response(time) | {"host_time": time}, {"t": "none"}).warnings


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_empty_first_rows_do_not_shift_time(backend):
    m = ag.Model("ramp", dt=0.1)
    y, w = m.input("y"), m.estimate("w", 2)
    m.adapt(w, ag.Regression(sp.Eq(y, w[0] * m.t + w[1])), geometry=ag.LeastSquares(covariance=sp.oo))
    time = 0.1 * np.arange(30)
    log = {"volts": np.where(time < 1, np.nan, 2 * time + 1)}
    for each in (log, log | {"t": time}):
        assert ag.replay(m, each, {y: "volts"}, backend).final["w"] == pytest.approx([2, 1])


def test_each_equation_is_judged_by_itself_against_the_side_that_was_written():
    m = ag.Model("pair", dt=1)
    x, y, w = m.input("x"), m.input("y", 2), m.estimate("w", 2)
    m.adapt(w, ag.Regression(sp.Eq(y, sp.Matrix([100 * x + w[0] * x**2, w[1] * x]))), geometry=ag.LeastSquares())
    xs, first, second = np.random.default_rng(0).normal(size=(3, 400))
    (warning,) = ag.replay(m, {"x": xs, "p": 100 * xs + first, "q": second}, {"y": ["p", "q"]}).warnings
    assert warning.startswith("Bad fit in equation 2")


def test_estimates_that_a_constraint_holds_back_are_shown_beside_the_best_fit():
    x = np.random.default_rng(0).normal(size=100)
    result = ag.replay(linear("x", constraint=ag.Projection(ag.Box(-1.5, 1.5))), {"x": x, "y": 2 * x})
    assert (result.final["c_x"], result.fits[0].best) == (pytest.approx(1.5), pytest.approx([0, 2]))


@pytest.mark.parametrize(("error", "is_bad"), [(0, False), (0.3, True)])
def test_a_low_filter_neither_hides_a_bad_fit_nor_spoils_a_good_one(error, is_bad):
    m = ag.Model("slow", dt=0.001)
    x, y, a = m.input("x"), m.input("y"), m.estimate("a")
    m.adapt(a, ag.Regression(sp.Eq(y, a * x), filter=5), geometry=ag.LeastSquares())
    t = 0.001 * np.arange(20_000)
    log = {"t": t, "x": np.sin(t), "y": np.sin(t) + error * np.sin(2.3 * t) + 2 * np.sin(300 * t)}
    assert ["explains little" in text for text in ag.replay(m, log).warnings] == [True] * is_bad


def test_a_snapshot_never_replaces_the_log_that_it_comes_from(tmp_path):
    ag.simulate("mrac", seconds=1, out=(log := tmp_path / "log.csv"))
    with pytest.raises(ag.AdaptgenError, match="would replace the log"):
        ag.replay("mrac", log, snapshot=log)


def test_a_log_in_the_wrong_units_points_to_the_valid_range():
    m = ag.Model("units", dt=0.01)
    x, w = m.input("x", valid=(-1, 1)), m.estimate("w")
    m.adapt(w, ag.Regression(sp.Eq(x, w)))
    with pytest.raises(ag.AdaptgenError, match="valid= of x"):
        ag.replay(m, {"time": np.arange(20) / 100, "x": np.full(20, 5.0)})
