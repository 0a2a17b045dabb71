"""Sweeps: their values, their agreement with single runs, their files, and what happens when things go wrong."""

import csv
import json
import re
import shlex
import socket
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sympy as sp
from designs import DESIGNS
from support import ROOT, command, edited, tool

import adaptgen as ag
from adaptgen.backends import c_lanes
from adaptgen.cli.main import main
from adaptgen.running import compiler
from adaptgen.sweeping import engine, journal, programs, study, workers

ROCK = {"gain": [1, 3000], "W.factor": "uniform:0.5:1.5", "phi": "normal:0.5:1.5"}


@pytest.fixture(scope="module")
def wing_rock():
    return ag.load("wing_rock")


@pytest.fixture(scope="module")
def rocked(wing_rock):
    return ag.sweep(wing_rock, ROCK, 100)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(workers, "_QUICK_SAMPLES", 1)
    monkeypatch.setattr(workers, "_SECONDS_PER_BATCH", 1e-12)


@pytest.fixture
def run_main(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["adaptgen", *map(str, arguments)])
        monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


def forget_programs():
    study._program.cache_clear()
    engine._library.cache_clear()


def flat(simulation):
    """A simulation's measures, by the names that a table gives them."""
    return {
        f"{measure}.{name}" + "".join(f"[{i}]" for i in at): np.asarray(value)[at]
        for measure in ("final", "peak", "rms")
        for name, value in getattr(simulation, measure).items()
        for at in np.ndindex(np.shape(value))
    }


def assert_row_is(row, simulation, rel=0):
    assert row.diverged == bool(simulation.divergence)
    assert row.seconds == (simulation.divergence.time if row.diverged else simulation.time[-1])
    assert [row.not_learned, row.infeasible] == [simulation.not_learned, simulation.infeasible]
    met = [None if pd.isna(each) else each for each in row.filter(regex=r"^met\.")]
    assert met == [each.met for each in simulation.findings]
    if not row.diverged:
        measures = flat(simulation)
        assert {name: row[name] for name in measures} == pytest.approx(measures, rel=rel, abs=rel)


def rig(gain=2, pole=1, start=0.5, noise=0.01, seed=0, delay=2, speed=3, frequency=5):
    """With everything that a scenario can do, and with each number where a user would write it."""
    m = ag.Model("rig", dt=0.002)
    x, u = m.state("x", initial=start), m.control("u", limits=(-4, 4))
    r, k = m.input("r", simulated=sp.sin(m.t)), m.tunable("k", speed, positive=True)
    a, w = m.unknown("a", true=pole), m.unknown("w", true=frequency)
    m.ode(x, a * x + u)
    a_hat = m.estimate("a_hat", of=a)
    m.feedback(u, -a_hat * x - k * x + r)
    m.adapt(a_hat, ag.Lyapunov(x**2 / 2, error=x), geometry=ag.Gain(gain), constraint=ag.Projection(ag.Box(-3, 3)))
    m.scenario(
        "rough",
        seconds=10,
        noise={x: noise},
        seed=seed,
        delay=delay,
        quantize={u: 0.001},
        disturbance={x: sp.sin(w * m.t) / 10},
        expect=[abs(x) < 0.7 + a / 100, ag.Rms(x, below=0.2, after=5, until=9)],
    )
    return m


def learner(features, geometry=None):
    m = ag.Model("learner", dt=0.01)
    x, u = m.state("x", initial=1), m.control("u")
    h = m.unknown_function("h", x, true=sp.cos(x))
    m.ode(x, -x + u - h)
    h_hat = m.estimate("h_hat", of=h, features=features)
    m.feedback(u, h_hat)
    m.adapt(h_hat, ag.Lyapunov(x**2 / 2, error=x), geometry=geometry or ag.Gain(3))
    m.scenario("run", seconds=2)
    return m


def fit(geometry, **slots):
    m = ag.Model("fit", dt=0.01)
    phi, y = m.input("phi", simulated=[1, sp.sin(m.t)]), m.input("y", simulated=2 - sp.sin(m.t))
    theta = m.estimate("theta", 2, initial=0.5)
    m.adapt(theta, ag.Regression(sp.Eq(y, phi.dot(theta))), geometry=geometry, **slots)
    m.scenario("run", seconds=1)
    return m


def test_a_grid_has_the_same_draws_at_each_point(rocked):
    table = rocked.table
    assert list(table.run) == list(range(200)) and list(table.gain) == [1] * 100 + [3000] * 100
    assert np.array_equal(table.phi[:100], table.phi[100:])
    factors = table.filter(like=".factor")[:100]
    assert factors.shape == (100, 6) and factors.stack().between(0.5, 1.5).all() and factors.stack().is_unique


def test_draws_depend_on_the_seed_and_on_nothing_else(wing_rock, rocked):
    fewer = ag.sweep(wing_rock, {"phi": ROCK["phi"]}, 10, seconds=0.1).table
    assert np.array_equal(fewer.phi, rocked.table.phi[:10])
    assert not np.isin(ag.sweep(wing_rock, {"phi": ROCK["phi"]}, 10, seed=1, seconds=0.1).table.phi, fewer.phi).any()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("1, 2.5", [1, 2.5]),
        (0.5, [0.5]),
        (np.arange(2), [0, 1]),
        ("linear:0:0.4:5", [0, 0.1, 0.2, 0.3, 0.4]),
        ("log:0.01:1:3", [0.01, 0.1, 1]),
        ("range:-1:1", [-1, 0, 1]),
        ("integers:1:2", [1, 2]),
        (scipy.stats.bernoulli(0.5), [0, 1]),
    ],
)
def test_values(wing_rock, given, expected):
    assert sorted(set(ag.sweep(wing_rock, {"phi": given}, seconds=0.1).table.phi)) == expected


def test_a_diverged_run_is_a_row_and_the_earliest_is_the_worst(rocked):
    table = rocked.table
    lost = table[table.diverged]
    assert 0.1 < rocked.diverged == len(lost) / 200 < 0.5 and rocked.failed
    assert lost.filter(regex="^(final|peak|rms)").isna().all(axis=None) and lost.diverged_in.notna().all()
    assert table[~table.diverged].drop(columns="diverged_in").notna().all(axis=None)
    assert rocked.worst == lost.seconds.idxmin()
    divergence = rocked.simulate().divergence
    assert (divergence.time, divergence.signal) == tuple(table.loc[rocked.worst, ["seconds", "diverged_in"]])


def test_a_row_is_the_simulation_of_the_model_with_those_numbers_written_in():
    names = {"gain": "gain", "a": "pole", "x": "start", "x.noise": "noise", "k": "speed", "w": "frequency"}
    vary = {"gain": "loguniform:1:9", "a": "uniform:0:2", "x": "normal:0.6:0.3", "x.noise": "uniform:0:0.1"}
    result = ag.sweep(rig(), vary | {"k": "uniform:2:5", "w": [5, 900], "delay": [0, 7]}, 8)
    table = result.table
    assert result.in_lanes and table.noise_seed[:8].is_unique and set(table["met.0"]) == {False, True}
    for run in (result.worst, 15, 22):
        row = table.iloc[run]
        written = {keyword: row[name] for name, keyword in names.items()}
        assert_row_is(row, ag.simulate(rig(**written, seed=row.noise_seed, delay=row.delay)), rel=1e-9)
    assert_row_is(table.iloc[31], result.simulate(31))
    assert list(result.unmet.values()) == [(~table[name]).mean() for name in ("met.0", "met.1")]
    assert not table.loc[result.worst, "met.0"]


def test_a_factor_scales_what_the_scenario_has(wing_rock):
    scaled = ag.sweep(wing_rock, {"W[2].factor": 2, "gain.factor": 4}, seconds=1).table
    direct = ag.sweep(wing_rock, {"W[2]": 2 * 0.6918, "W_hat.gain": 4}, seconds=1).table
    assert scaled.iloc[:, 4:].equals(direct.iloc[:, 4:])


@pytest.mark.parametrize(
    ("geometry", "name", "value"),
    [
        (lambda g: ag.Gain([1, g]), "gain[1]", 3),
        (lambda g: ag.Gain(g * np.array([[2, 1], [1, 2]])), "gain.factor", 3),
        (lambda g: ag.Mirror(ag.Entropy(), gain=g), "gain", 3),
        (lambda g: ag.Natural([1, 2], gain=g), "gain", 3),
        (ag.OnlineGradient, "gain", 0.25),
    ],
)
def test_every_kind_of_gain_is_swept_without_a_tunable(geometry, name, value):
    model = fit(geometry(1))
    row = ag.sweep(model, {name: value}, backend="numpy").table.iloc[0]
    assert_row_is(row, ag.simulate(fit(geometry(value)), backend="numpy"), rel=1e-12)
    assert list(model.declarations) == ["phi", "y", "theta"]


@pytest.mark.parametrize(
    ("build", "precision", "backend"),
    [
        (lambda n, seed: learner(ag.Fourier(n, seed=seed), ag.Mirror(ag.Entropy())), "float64", "c"),
        (lambda n, seed: learner(ag.Fourier(n, seed=seed, structure="curl_free")), "float32", "c"),
        (lambda n, seed: learner(ag.Network([n, n], seed=seed)), "float64", "c"),
        (lambda n, seed: learner(ag.Fourier(n, seed=seed)), "float64", "numpy"),
    ],
)
def test_only_a_size_needs_another_compilation(build, precision, backend, monkeypatch, tmp_path):
    builds, original = [], compiler._build
    monkeypatch.setenv("ADAPTGEN_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "_build", lambda *arguments: builds.append(1) or original(*arguments))
    vary = {"feature_seed": "range:1:3", "gain": [1, 2], "feature_count": [3, 20]}
    table = ag.sweep(build(5, 0), vary, precision=precision, backend=backend).table
    assert len(builds) == 2 * (backend == "c") and table.rms_error.is_unique
    written = build(20, 3)
    row = table.query("feature_seed == 3 and gain == 2 and feature_count == 20").iloc[0]
    alone = ag.sweep(written, {"gain": 2}, precision=precision, backend=backend).table.iloc[0]
    assert row["rms_error":].equals(alone["rms_error":])


def test_a_kernels_budget_and_a_langevin_seed():
    table = ag.sweep(learner(ag.Kernel(budget=50)), {"feature_count": [4, 9]}, backend="numpy").table
    assert_row_is(table.iloc[0], ag.simulate(learner(ag.Kernel(budget=4)), backend="numpy"))
    table = ag.sweep(fit(ag.Gain(1), noise=ag.Langevin(10)), {"langevin_seed": [1, 2**32 - 1]}).table
    assert_row_is(table.iloc[1], ag.simulate(fit(ag.Gain(1), noise=ag.Langevin(10, 2**32 - 1))), rel=1e-9)


def uneven():
    m = ag.Model("uneven", dt=0.001, uneven=True)
    x, u, a = m.state("x", initial=1), m.control("u"), m.unknown("a", true=1)
    m.ode(x, a * x + u - sp.sign(x) / 10)
    a_hat = m.estimate("a_hat", of=a)
    m.feedback(u, -a_hat * x - x + sp.sin(m.t))
    m.adapt(a_hat, ag.Lyapunov(x**2 / 2, error=x), noise=ag.Langevin(1000))
    m.scenario("run", seconds=5, jitter=0.3)
    return m


@pytest.mark.parametrize(
    ("build", "vary", "seconds"),
    [
        (lambda: ag.load("wing_rock_concurrent"), {"gain": "loguniform:1:1e4", "phi": "normal:1:1"}, 3),
        (lambda: ag.load("cruise_safety"), {"v.factor": "uniform:0.5:2", "gap.factor": "uniform:0.1:1"}, 20),
        (lambda: ag.load("two_link_arm"), {"gain.factor": "loguniform:0.1:1e3", "q": "normal:0:1"}, 0.3),
        (lambda: ag.load("shared_budget"), {"gain": "loguniform:0.1:100"}, 3),
        (
            lambda: fit(ag.Gain([[9, 1], [1, 9]]), constraint=ag.Projection(ag.Box(-0.2, 1))),
            {"y.noise": "uniform:0:9"},
            1,
        ),
        (uneven, {"x": "normal:0:1"}, None),
        (DESIGNS["hostile_names"], {"θ": "normal:0:1", "theta.gain": "uniform:1:2"}, 0.5),
    ],
)
def test_lanes_give_the_bits_of_a_single_run(build, vary, seconds):
    result = ag.sweep(build(), vary, 21, seconds=seconds)
    assert result.in_lanes
    run = int(result.table.diverged[::-1].idxmin())
    assert_row_is(result.table.iloc[run], result.simulate(run))


@pytest.mark.parametrize("other", ["one at a time", "two vectors", "gcc -mno-avx512f", "gcc -mno-avx", "clang"])
def test_the_table_does_not_depend_on_the_vectors(wing_rock, rocked, other, monkeypatch):
    if other == "one at a time":
        monkeypatch.setattr(c_lanes, "_MOST_NUMBERS", 0)
    elif other == "two vectors":
        monkeypatch.setattr(programs, "_LONG", 0)
    else:
        tool(other.split()[0])
        monkeypatch.setenv("CC", other)
        try:
            compiler.find_compiler()
        except compiler.NoCompilerError:
            pytest.skip("this processor has no such vectors")
    forget_programs()
    result = ag.sweep(wing_rock, ROCK, 100)
    forget_programs()
    assert result.in_lanes == (other != "one at a time") and result.table.equals(rocked.table)


@pytest.mark.parametrize("count", [1, 3])
def test_the_table_does_not_depend_on_the_workers(wing_rock, rocked, count, small_batches):
    assert ag.sweep(wing_rock, ROCK, 100, workers=count).table.equals(rocked.table)


def test_without_a_compiler_numpy_runs(monkeypatch, caplog):
    vary = {"a": [0, 1], "x.noise": 0.1}
    compiled = ag.sweep(rig(), vary, seconds=0.2).table
    monkeypatch.setenv("CC", "no-such-compiler")
    result = ag.sweep(rig(), vary, seconds=0.2)
    assert result.backend == "numpy" and "numpy target" in caplog.text and "backend='numpy'" in result.command()
    pd.testing.assert_frame_equal(result.table, compiled, rtol=1e-12)


def test_the_worst_runs_command_repeats_it(tmp_path):
    model = edited("bounded_mrac", tmp_path)
    options = ["--scenario", "drift", "--seconds", 9, "--precision", "float32", "--worst", "peak.u", "--runs", 5]
    swept = command(
        "sweep", model, "gain=1,20", "b.factor=uniform:1:2", *options, "--out", tmp_path / "a.csv", "--json"
    )
    worst = json.loads(swept.stdout)["worst"]
    table = pd.read_csv(tmp_path / "a.csv")
    assert swept.returncode == 0 and worst["run"] == table["peak.u"].idxmax()
    assert table.noise_seed[worst["run"]] == worst["values"]["noise_seed"]
    repeated = json.loads(command(*shlex.split(worst["command"])[1:], "--json").stdout)
    for measure in ("final", "peak", "rms"):
        assert repeated[measure] == {name: table[f"{measure}.{name}"][worst["run"]] for name in repeated[measure]}


def test_the_python_that_repeats_a_run(rocked, wing_rock):
    assert_row_is(rocked.table.iloc[7], eval(rocked.command(7), {"ag": ag, "model": wing_rock}))


def test_names_stay_text(tmp_path, run_main):
    names = ["=1+1", "-a,b", '<script>"$x$*/', "run"]
    changes = [(f'"{old}"', repr(new)) for old, new in zip(("x", "a", "kx", "b"), names, strict=True)]
    model, out = edited("mrac", tmp_path, *changes), tmp_path / "a.csv"
    pairs = ["=1+1=0,1e5", "-a,b=1,1e4", "run=0.5"]
    status, text, _ = run_main(
        "sweep", "--seconds", 0.5, "--out", out, "--plot", tmp_path / "a.svg", "--", model, *pairs
    )
    header, *rows = csv.reader(out.read_text().splitlines())
    assert status == 1 and header[:5] == ["run", "seconds", "'=1+1", "'-a,b", "run_"] and f"rms.{names[2]}" in header
    assert not any(cell.startswith(("=", "@", "+")) for row in (header, *rows) for cell in row)
    assert "<script>" not in (tmp_path / "a.svg").read_text()
    (line,) = (line for line in text.splitlines() if "--trace" in line)
    assert run_main(*shlex.split(line)[1:])[0] == 1


def test_the_csv_is_the_table_and_only_ours_is_replaced(wing_rock, rocked, tmp_path):
    out = tmp_path / "runs.csv"
    for _ in range(2):
        ag.sweep(wing_rock, ROCK, 100, out=out)
    read = pd.read_csv(out, dtype={"diverged_in": rocked.table.diverged_in.dtype})
    assert read.equals(rocked.table) and list(tmp_path.iterdir()) == [out]
    read.to_csv(out, index=False)
    (tmp_path / "mine.png").write_text("mine")
    for files in ({"out": out}, {"plot": tmp_path / "mine.png"}):
        before = next(iter(files.values())).read_bytes()
        with pytest.raises(ag.AdaptgenError, match="did not write it"):
            ag.sweep(wing_rock, ROCK, 100, **files)
        assert next(iter(files.values())).read_bytes() == before


def test_bands_are_quantiles_of_the_runs_that_did_not_diverge(wing_rock):
    result = ag.sweep(wing_rock, {"gain": [1, 5, 1e6, 20]}, seconds=6, show=["u", "W_hat[1]"])
    controls = [result.simulate(run)["u"] for run in (0, 1, 3)]
    bands, samples = result.bands, np.round(result.bands.time * 100).astype(int)
    assert bands.runs == 3 and list(bands.quantiles) == ["u", "W_hat[1]"] and list(samples[[0, -1]]) == [0, 600]
    assert bands.quantiles["u"] == pytest.approx(np.quantile(controls, bands.levels, 0)[:, samples], abs=1e-6)


def test_a_plot_when_every_run_diverges(wing_rock, tmp_path):
    result = ag.sweep(wing_rock, {"gain": [1e6, 1e7]}, plot=tmp_path / "a.png")
    assert result.diverged == 1 and "100%" in str(result) and json.dumps(result.to_json(), allow_nan=False)
    assert (tmp_path / "a.png").stat().st_size


def test_memory_grows_only_by_the_table(wing_rock, monkeypatch):
    monkeypatch.setattr(study, "MOST_TRACED", 50)
    monkeypatch.setattr(study, "_MOST_BYTES", 2**16)
    beside = []
    for runs in (10, 1000, 5000):
        tracemalloc.start()
        result = ag.sweep(wing_rock, {"phi": "uniform:0:1"}, runs, seconds=4, show=[], workers=1)
        beside.append(tracemalloc.get_traced_memory()[1] - 8 * result.table.size)
        tracemalloc.stop()
    assert result.bands.runs == 50 and beside[2] - beside[1] < 4000 * 100


def interrupted(model, vary, out, **options):
    """Returns how many runs had finished."""
    seen = []

    def stop(done, total):
        seen.append(done)
        if len(seen) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ag.sweep(model, vary, 100, out=out, progress=stop, **options)
    assert not out.exists()
    return seen[-1]


@pytest.mark.usefixtures("small_batches")
class TestResuming:
    def test_no_finished_run_is_done_again(self, wing_rock, rocked, tmp_path, monkeypatch, caplog):
        done, ran = interrupted(wing_rock, ROCK, tmp_path / "a.csv", show=["u"]), []
        assert f"{done} of 200 runs are kept" in caplog.text
        monkeypatch.setattr(workers, "run_batch", lambda b, stop: ran.append(len(b.plant)) or engine.run_batch(b))
        result = ag.sweep("wing_rock", ROCK, 100, out=tmp_path / "a.csv", show=["u"], workers=3)
        assert result.resumed == done == 200 - sum(ran) and result.table.equals(rocked.table)
        assert np.array_equal(
            result.bands.quantiles["u"], ag.sweep(wing_rock, ROCK, 100, show=["u"]).bands.quantiles["u"]
        )
        assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]

    @pytest.mark.parametrize(
        ("damage", "kept"),
        [
            (lambda data: data[:-9], 48),
            (lambda data: data[:-9] + b"123456789", 48),
            (lambda data: data + bytes(64), 64),
            (lambda data: data.replace(b"format %d" % journal.FORMAT, b"format 999"), 0),
        ],
    )
    def test_a_damaged_journal(self, wing_rock, rocked, tmp_path, damage, kept):
        assert interrupted(wing_rock, ROCK, tmp_path / "a.csv", workers=1) == 64
        (path,) = tmp_path.iterdir()
        path.write_bytes(damage(path.read_bytes()))
        result = ag.sweep(wing_rock, ROCK, 100, out=tmp_path / "a.csv")
        assert result.resumed == kept and result.table.equals(rocked.table)

    def test_a_changed_model_or_sweep_starts_afresh_and_leaves_the_journal(self, wing_rock, tmp_path, caplog):
        out = tmp_path / "a.csv"
        done = interrupted(wing_rock, ROCK, out)
        for change in (
            ("true=[0.8,", "true=[0.7,"),
            ('"p", initial=1.0', '"p", initial=0.9'),
            ("(25, 27)", "(25, 28)"),
        ):
            assert not ag.sweep(edited("wing_rock", tmp_path, change), ROCK, 100, out=out).resumed
        for vary, options in ((ROCK | {"gain": [1, 300]}, {}), (ROCK, {"seed": 1}), (ROCK, {"seconds": 39})):
            assert not ag.sweep(wing_rock, vary, 100, out=out, **options).resumed
        assert "from another model or sweep" in caplog.text
        assert ag.sweep(wing_rock, ROCK, 100, out=out).resumed == done

    def test_runs_without_the_wanted_traces_are_done_again(self, wing_rock, tmp_path):
        interrupted(wing_rock, ROCK, tmp_path / "a.csv", show=["p"])
        assert not ag.sweep(wing_rock, ROCK, 100, out=tmp_path / "a.csv", show=["u"]).resumed

    def test_anothers_file_is_not_taken_for_the_journal(self, wing_rock, tmp_path):
        interrupted(wing_rock, ROCK, tmp_path / "a.csv")
        (path,) = tmp_path.iterdir()
        path.write_text("mine")
        with pytest.raises(ag.AdaptgenError, match="did not write it"):
            ag.sweep(wing_rock, ROCK, 100, out=tmp_path / "a.csv")
        assert path.read_text() == "mine"


def local_cluster(**options):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    # Without a dashboard the scheduler still serves its health, and would do so on a fixed port.
    serving = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    return distributed.LocalCluster(threads_per_worker=1, **loopback, **serving, **options)


def test_a_cluster_that_loses_a_worker_gives_the_same_table(wing_rock, rocked, small_batches):
    with local_cluster(n_workers=2, processes=True) as cluster:
        seen, nanny = [], cluster.workers[0]
        nanny.auto_restart, process = False, nanny.process.process

        def stop_one(done, total):
            seen.append(done)
            if len(seen) == 3:
                cluster.sync(process.kill)

        result = ag.sweep(wing_rock, ROCK, 100, scheduler=cluster.scheduler_address, progress=stop_one)
        assert process.exitcode and len(seen) == 13
    assert result.table.equals(rocked.table)


def test_a_lost_scheduler_loses_no_finished_run(wing_rock, rocked, small_batches, tmp_path):
    with local_cluster(n_workers=1, processes=False) as cluster, pytest.raises(ag.AdaptgenError, match="was lost"):
        address, out = cluster.scheduler_address, tmp_path / "a.csv"
        ag.sweep(wing_rock, ROCK, 100, scheduler=address, out=out, progress=lambda *_: cluster.close())
    result = ag.sweep(wing_rock, ROCK, 100, out=out)
    assert 0 < result.resumed < 200 and result.table.equals(rocked.table)


def test_an_unreachable_scheduler(wing_rock, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("adaptgen.sweeping.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ag.AdaptgenError, match=f"cannot reach a Dask scheduler at {address}"):
            ag.sweep(wing_rock, ROCK, scheduler=address, out=tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


def test_a_scheduler_needs_the_extra_and_workers_need_this_version(wing_rock, rocked, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ag.AdaptgenError, match=r"adaptgen\[cluster\]"):
        ag.sweep(wing_rock, ROCK, scheduler="")
    batch = rocked._study.batch(np.arange(2))
    with pytest.raises(ag.AdaptgenError, match="same version"):
        engine.run_batch(replace(batch, executable=replace(batch.executable, version="0")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("wing_rock", "nothing to sweep.*gain"),
        ("wing_rock gian=1,2", "did you mean gain.*m.tunable"),
        ("wing_rock W[6]=1", r"W\[0\] to W\[5\]"),
        ("wing_rock u=1", "the control u has no number"),
        ("wing_rock gain", "NAME=VALUES"),
        ("wing_rock gain=1 gain=2", "twice"),
        ("wing_rock W=1 W[0].factor=2", "the same number"),
        ("wing_rock gain=1,x", "cannot read.*uniform:LOW:HIGH"),
        ("wing_rock gain=nan", "finite"),
        ("wing_rock gain=1,0", "must be positive"),
        ("wing_rock gain=normal:1:5", "must be positive"),
        ("wing_rock phi=uniform:2:1", "LOW below HIGH"),
        ("wing_rock phi=linear:0:1", "FIRST:LAST:COUNT"),
        ("wing_rock phi=range:0:1e12", "apart"),
        ("wing_rock phi=range:1:9999 p=range:1:9999", "room for"),
        ("wing_rock phi.noise=-1", "not negative"),
        ("wing_rock W_hat.factor=2", "no factor scales it"),
        ("wing_rock W[1].factor=1e308 W[0]=1 phi.factor=1.7e308", "too large"),
        ("wing_rock noise_seed=1", "no noise"),
        ("wing_rock gain=1,2 --runs 5", "nothing is drawn"),
        ("wing_rock gain=1 --runs 0", "whole number"),
        ("wing_rock gain=1 --seed -1", "whole number"),
        ("wing_rock gain=1 --workers 0", "whole number"),
        ("wing_rock gain=1 --precision half", "float32 or float64"),
        ("wing_rock gain=1 --worst peak.uu", "peak.u"),
        ("wing_rock gain=1 --out a.png", "end it in .csv"),
        ("wing_rock gain=1 --plot a.png --show q", "no signal 'q'"),
        ("wing_rock gain=1,2 --trace", "one run"),
        ("wing_rock gain=1 --scenario none", "two_pulses"),
        ("sparse_mirror gain=1", "sparse.gain, euclidean.gain"),
        ("bounded_mrac kx=0,99", "with kx = 99"),
        ("lti_fourier feature_count=1.5", "whole numbers"),
        ("lti_fourier feature_count=9,1e8", "fewer features"),
    ],
)
def test_bad_input(arguments, message, run_main, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, error = run_main("sweep", *arguments.split())
    assert status == 2 and not output and "remedy" in error and re.search(message, error, re.DOTALL)
    assert not list(tmp_path.iterdir())


def test_the_manual(tmp_path, monkeypatch, run_main):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")
    (first, *others) = re.findall(r"^adaptgen (sweep .*)", page, re.MULTILINE)
    # The last digits of a normal draw depend on the C library.
    shown = re.search(r"```text\n(.*?)To repeat it", page, re.DOTALL)[1]
    assert run_main(*shlex.split(first))[1].startswith(shown)
    for line in (line for line in others if "--scheduler" not in line):
        assert run_main(*shlex.split(line))[0] == 0
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, {})


def test_what_no_run_checked_and_what_no_board_could_be_set_to_are_said(caplog):
    m = ag.Model("late", dt=0.01)
    x = m.state("x", initial=1)
    m.ode(x, -m.tunable("k", 2, range=(1, 5)) * x)
    m.output("y", x)
    m.scenario("long", seconds=10, expect=ag.Always(x < 0.1, after=5))
    assert "Never checked" in str(ag.sweep(m, {"k": [2, 9]}, seconds=1))
    assert "k = 9 is outside its range" in caplog.text


def test_noise_on_one_element_and_the_result_in_a_notebook():
    result = ag.sweep("two_link_arm", {"q[1].noise": [0, 0.01]}, seconds=0.1)
    assert result.to_pandas().rms_error.nunique() == 2 and "2 runs" in result._repr_html_()
