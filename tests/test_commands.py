"""The command line, its files and the build cache."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import command, edited, tool

import adaptgen as ag
from adaptgen.files import replacing

UNSTABLE = ("-2 * xm", "2 * xm")


def test_build_does_the_whole_job_and_can_be_repeated(tmp_path):
    for _ in range(2):
        result = command("build", "wing_rock", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert all(words in result.stdout for words in ("Update law", "proved", "4,000 steps"))
    folder = tmp_path / "build" / "wing_rock"
    assert sorted(path.suffix for path in folder.iterdir()) == [".c", ".c", ".csv", ".h", ".png", ".py"]
    assert (folder / "wing_rock.png").read_bytes().startswith(b"\x89PNG")


def test_json_has_the_documented_keys_even_if_the_model_prints(tmp_path):
    path = edited("wing_rock", tmp_path, ("Kp, Kd =", "print('noise')\nKp, Kd ="))
    claims = json.loads(command("verify", path, "--json").stdout)["claims"]
    assert {tuple(claim) for claim in claims} == {("name", "verdict", "detail", "counterexample", "figures")}
    files = json.loads(command("generate", path, "--target", "c", "--out", tmp_path, "--json").stdout)["files"]
    assert files == [str(tmp_path / f"wing_rock{ending}") for ending in (".h", ".c", "_snapshot.c")]
    run = json.loads(command("simulate", path, "--seconds", 2, "--json").stdout)
    assert (run["steps"], len(run["final"]["W_hat"]), run["peak"]["p"], run["rms"]["r"]) == (200, 6, 1, 0)


def test_a_refuted_design_is_generated_only_on_request_and_says_so(tmp_path):
    path, out = edited("mrac", tmp_path, UNSTABLE), tmp_path / "out"
    assert command("verify", path).returncode == 1
    assert command("build", path, "--out", out).returncode == 1
    refused = command("generate", path, "--target", "c", "--out", out)
    assert (refused.returncode, out.exists()) == (1, False)
    assert "--allow-refuted" in refused.stderr
    assert command("generate", path, "--target", "c", "--out", out, "--allow-refuted").returncode == 0
    assert "REFUTED: decrease" in (out / "mrac.c").read_text()


def test_a_diverging_run_says_when_and_in_what(tmp_path):
    result = command("simulate", edited("mrac", tmp_path, UNSTABLE), "--json")
    assert result.returncode == 1
    assert re.search(r"diverged at t = [\d.]+ s: (x|u) reached", result.stderr)
    assert 0 < json.loads(result.stdout)["steps"] < 99_900


def test_check_finds_stale_output_and_writes_nothing(tmp_path):
    out = tmp_path / "out"
    assert command("generate", "mrac", "--target", "c", "--out", out, "--check").returncode == 1
    assert not out.exists()
    ag.generate("mrac", "c", out)
    with pytest.raises(ag.StaleError):
        ag.generate(edited("mrac", tmp_path, ("Gain(1)", "Gain(2)")), "c", out, check=True)
    assert command("generate", "mrac", "--target", "c", "--out", out, "--check").returncode == 0


def test_tables_that_a_model_no_longer_has_are_removed(tmp_path):
    ag.generate(edited("lti_fourier", tmp_path, ('"lti_fourier"', '"mrac"')), "c", tmp_path / "out")
    with pytest.raises(ag.StaleError, match="mrac_tables"):
        ag.generate("mrac", "c", tmp_path / "out", check=True)
    assert set(ag.generate("mrac", "c", tmp_path / "out").files) == set((tmp_path / "out").iterdir())


@pytest.mark.parametrize("name", ["mrac.py", "mrac.c", "mrac.csv", "mrac.png"])
def test_a_file_that_adaptgen_did_not_write_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("time,x\n0.0,1\n")
    with pytest.raises(ag.AdaptgenError, match="did not write it"):
        ag.build("mrac", out=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "time,x\n0.0,1\n")]


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_adaptgen_replaces_its_own_plots(tmp_path, suffix):
    path = tmp_path / f"plot{suffix}"
    ag.simulate("mrac", seconds=1, plot=path)
    first = path.read_bytes()
    ag.simulate("mrac", seconds=2, plot=path)
    assert path.read_bytes() != first
    ag.simulate("mrac", seconds=1, plot=path)
    assert path.read_bytes() == first


def test_an_interrupted_run_leaves_the_earlier_table(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    path = tmp_path / "run.csv"
    ag.simulate("mrac", seconds=1, out=path)
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        ag.simulate("mrac", out=path, progress=interrupt)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(ag.AdaptgenError, match="cannot write"), replacing(tmp_path / "file" / "below"):
        pass


def test_without_a_compiler_numpy_runs_and_one_line_says_so():
    result = command("simulate", "mrac", "--seconds", 0.1, "--json", CC="no-such-compiler")
    assert (result.returncode, json.loads(result.stdout)["backend"]) == (0, "numpy")
    (line,) = result.stderr.splitlines()
    assert "numpy" in line
    assert command("simulate", "mrac", "--backend", "c", CC="no-such-compiler").returncode == 2


def test_a_failing_compiler_is_reported(monkeypatch):
    monkeypatch.setenv("CC", f"{tool('gcc')} -ffast-math")
    with pytest.raises(ag.AdaptgenError, match=r"(?s)failed.*checks for NaN"):
        ag.simulate("mrac")


def test_the_cache_survives_a_race_and_damage_and_is_used(tmp_path):
    log, wrapper, cache = tmp_path / "calls", tmp_path / "cc", tmp_path / "cache"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {tool("gcc")} "$@"\n')
    wrapper.chmod(0o755)

    def simulate(_=None):
        result = command(
            "simulate", "wing_rock", "--backend", "c", "--json", ADAPTGEN_CACHE=str(cache), CC=str(wrapper)
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    with ThreadPoolExecutor(4) as pool:
        (expected,) = set(pool.map(simulate, range(4)))
    log.write_text("")
    assert simulate() == expected
    assert "-shared" not in log.read_text()
    for library in cache.glob("*/*.so"):
        library.write_bytes(library.read_bytes()[:2000])
    assert simulate() == expected
    assert "-shared" in log.read_text()


def test_an_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    tool("cc")
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("ADAPTGEN_CACHE", str(tmp_path / "file" / "cache"))
    assert ag.simulate("mrac", seconds=1, backend="c").steps == 1000


def test_each_model_gets_the_helper_that_is_beside_it(tmp_path):
    for dt in (1, 2):
        (tmp_path / str(dt)).mkdir()
        (tmp_path / str(dt) / "constants.py").write_text(f"DT = {dt}")
        path = edited(
            "mrac", tmp_path / str(dt), ("import sympy", "import constants, sympy"), ("0.001", "constants.DT")
        )
        assert ag.load(path).dt == dt


def test_build_finishes_when_nobody_reads_its_output(tmp_path):
    build = subprocess.Popen(
        [sys.executable, "-m", "adaptgen", "build", "mrac", "--out", tmp_path], stdout=subprocess.PIPE
    )
    build.stdout.close()
    assert (build.wait(), (tmp_path / "mrac.png").exists()) == (0, True)


def test_names_stay_apart_in_latex():
    m = ag.Model("names", dt=1)
    m.output("y", m.input("θ") * m.input("theta") * m.input(r"\hat{\theta}_1"))
    assert r"y = \hat{\theta}_{1} \theta \theta_{2}" in str(ag.derive(m, latex=True))


def test_help_imports_nothing_heavy():
    script = "import sys, adaptgen.cli.main; print(*{'numpy', 'sympy', 'casadi', 'rich', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
    assert all(name in command("--help").stdout for name in ("build", "derive", "verify", "generate", "simulate"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("e**2", "e^2", "x**2"),
        ("b * u", "b(u)", "write a product with *"),
        ("x - xm", "x − xm", "type it again"),
        ("m.feedback", "m.feedbak", "did you mean feedback?"),
        ("e = x - xm", "e = x\nfor _ in range(5000): e = sp.sin(e)", "nested at most 60"),
        ("import sympy", "import not_there, sympy", "install that package"),
    ],
)
def test_a_slip_of_the_pen_has_its_own_remedy(tmp_path, old, new, words):
    with pytest.raises(ag.ModelError) as raised:
        ag.load(edited("mrac", tmp_path, (old, new)))
    assert words in raised.value.remedy


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_model_in_another_encoding_is_told_so(tmp_path, encoding):
    path = edited("mrac", tmp_path, ('"x"', '"°C"'))
    path.write_text(path.read_text("utf-8"), encoding)
    with pytest.raises(ag.ModelError, match="save it as UTF-8"):
        ag.load(path)


def test_the_wrong_file_or_name_is_not_taken_for_a_model(tmp_path):
    with pytest.raises(ag.AdaptgenError, match="output, not a model"):
        ag.load(*ag.generate("mrac", "numpy", tmp_path).files)
    with pytest.raises(ag.AdaptgenError, match="did you mean wing_rock"):
        ag.load("wing-rock")
