"""Notebooks, starter files, the list of models, and the manual's page on them."""

import inspect
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from support import ROOT, command, tool

import adaptgen as ag
from adaptgen.features import structures
from adaptgen.features.bank import Features
from adaptgen.features.spectra import Matern
from adaptgen.laws.slots import Slot
from adaptgen.model.expectations import Expectation

PNG = b"\x89PNG"


def slots_in(slot):
    yield slot
    for each in vars(slot).values():
        if isinstance(each, Slot | structures.Structure | Matern):
            yield from slots_in(each)


def test_every_public_slot_is_used_by_a_shipped_model():
    used = []
    for entry in ag.models():
        model = ag.load(entry.name)
        assert model.name == entry.name and model.description == entry.description
        given = [slot for each in model.adaptations for slot in each.law.slots]
        given += [each.features for each in model.declarations.values() if each.features]
        given += [each for scenario in model.scenarios.values() for each in scenario.expectations]
        used += [slot for each in given for slot in slots_in(each)]
    kinds = (Slot, Features, structures.Structure, Matern, Expectation)
    public = {each for each in map(ag.__getattr__, ag.__all__) if inspect.isclass(each) and issubclass(each, kinds)}
    assert len(public) > 30
    # Two are only bases, for users' own slots.
    assert {each.__name__ for each in public - {ag.Leakage, ag.Potential} - set(map(type, used))} == set()
    variants = {
        **{name: lambda slot, own=own: slot is own for name, own in structures._NAMED.items()},
        "a written potential": lambda slot: isinstance(slot, ag.Mirror) and isinstance(slot.potential, sp.Expr),
        "a filter": lambda slot: isinstance(slot, ag.Regression) and slot.filter is not None,
        "a Matérn kernel": lambda slot: isinstance(slot, Matern) and not slot.is_gaussian,
        "an exact kernel": lambda slot: isinstance(slot, ag.Kernel) and not slot.merges,
        "a budget": lambda slot: isinstance(slot, ag.Kernel) and slot.merges,
        "a network that learns": lambda slot: isinstance(slot, ag.Network) and not slot.tangent,
        "tangent features": lambda slot: isinstance(slot, ag.Network) and slot.tangent,
    }
    assert [name for name, is_one in variants.items() if not any(map(is_one, used))] == []


def test_models_are_listed_without_importing_sympy():
    listed = json.loads(command("models", "--json").stdout)["models"]
    assert [each["name"] for each in listed] == sorted(path.stem for path in (ROOT / "models").glob("[a-z]*.py"))
    assert {"Box", "Deadzone"} < set(next(each["uses"] for each in listed if each["name"] == "bounded_mrac"))
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "adaptgen", "models"], capture_output=True, text=True, check=True
    )
    assert [line.split()[0] for line in done.stdout.splitlines()] == [each["name"] for each in listed]
    assert not re.search(r"\b(sympy|numpy)\b", done.stderr)


def test_a_starter_builds_as_it_stands_and_is_never_overwritten(tmp_path):
    assert command("new", "my-rig", "--from", "wing_rock", cwd=tmp_path).returncode == 0
    text = (path := tmp_path / "my-rig.py").read_text()
    assert "adaptgen build my-rig.py" in text and text.count("# m.state:") == 1
    assert ag.build(path, tmp_path / "build").simulation.final == ag.simulate("wing_rock").final
    again = command("new", "my-rig.py", cwd=tmp_path)
    assert again.returncode == 2 and "will not be overwritten" in again.stderr and path.read_text() == text
    second = ag.new(tmp_path / "second", path).read_text()
    assert second.count("# m.state:") == second.count("# Started from") == 1


def test_a_starter_differs_from_its_model_only_in_name_and_comments(tmp_path):
    def code(path):
        return [line for line in path.read_text(encoding="utf-8").splitlines() if line and not line.startswith("#")]

    for each in ag.models():
        expected = [line.replace(f'Model("{each.name}"', 'Model("fresh"') for line in code(each.path)]
        assert code(ag.new(tmp_path / each.name / "fresh", each.name)) == expected != code(each.path)


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("", "mrac", "cannot name"),
        ('a"b', "mrac", "cannot name"),
        ("sympy", "mrac", "would hide"),
        ("rig", "nothing", "one of: bounded_mrac"),
        ("rig", "broken.py", "cannot read"),
        ("rig", "plain.py", "names its model"),
        ("plain.py/rig", "mrac", "cannot write"),
    ],
)
def test_a_starter_that_cannot_be_made_is_explained(name, source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.py").write_text("m = (")
    (tmp_path / "plain.py").write_text("m = 1")
    with pytest.raises(ag.AdaptgenError, match=cause):
        ag.new(name, source)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_model_shows_at_every_stage_of_being_written():
    m = ag.Model("draft", dt=0.01)
    assert "draft" in m._repr_html_()
    x, u, theta = m.state("x", 2), m.control("u"), m.estimate("theta_hat")
    m.ode(x[0], x[1] / 3 + m.d(x[1]))
    before = m.declared_so_far()
    assert all(part in m._repr_html_() for part in ("<mfrac>", "<mover", "θ", "Plant"))
    assert m.declared_so_far() == before
    m.feedback(u, theta * x[0])
    m.adapt(theta, ag.Lyapunov(x.dot(x), error=x), constraint=ag.Projection(ag.Ball(2)))
    assert all(part in m._repr_html_() for part in ("Control", "Projection(Ball)"))


def test_results_become_frames_and_figures_even_after_pickling():
    run = pickle.loads(pickle.dumps(ag.simulate("wing_rock", seconds=1, without_adaptation=True)))
    frame = run.to_pandas()
    assert frame.index.name == "time" and np.array_equal(frame.index, run.time)
    assert np.array_equal(frame["W_hat[2]"], run["W_hat"][:, 2]) and frame.shape == (101, 12)
    frame.iloc[:] = 0
    assert run["phi"][0] == 1.2
    assert [axes.get_ylabel() for axes in run.plot().axes] == ["states", "errors", "controls", "estimates"]
    assert run.plot()._repr_png_().startswith(PNG)

    replayed = ag.replay("pendulum_id", ag.simulate("pendulum_id", seconds=3).to_pandas())
    assert replayed.to_pandas()["A"].iloc[-1] == pytest.approx(64.22, rel=1e-3)
    assert replayed.plot()._repr_png_().startswith(PNG) and "Spread" in replayed._repr_html_()


def test_verdicts_are_a_table():
    verification = ag.verify("mrac", emitted=False)
    assert verification.to_pandas().loc["decrease", "verdict"] == "proved"
    assert verification._repr_html_().count("<tr>") == 1 + len(verification.claims)


def test_the_page_runs(tmp_path, monkeypatch):
    tool("cc")
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/workbench.md").read_text(encoding="utf-8"), re.S):
        exec(block, {})
    assert (tmp_path / "rig.html").exists()
