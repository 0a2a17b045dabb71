"""The examples in the README and the manual run as they are written."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, tool

import adaptgen as ag

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tests of these pages check more than that they run.
TESTED_ELSEWHERE = {
    "extending.md": "test_law_checks.py",
    "recipes.md": "test_recipes.py",
    "workbench.md": "test_workbench.py",
    "tutorial.md": "test_manual.py",
}


def blocks(page, language="[a-z]+"):
    return re.findall(rf"^```({language})\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_of_every_page_runs(page, tmp_path, monkeypatch):
    if page.name in TESTED_ELSEWHERE:
        assert f'"docs/{page.name}"' in (ROOT / "tests" / TESTED_ELSEWHERE[page.name]).read_text(encoding="utf-8")
        return
    monkeypatch.chdir(tmp_path)
    for _, block in blocks(page, "python"):
        exec(block, variables := {})
        if "m" in variables and (run := ag.build(variables["m"]).simulation):
            assert not run.failed


def test_the_readme_plots_the_model_that_it_shows():
    (_, block), *_ = blocks(ROOT / "README.md", "python")
    exec(block, variables := {})
    assert ag.simulate(variables["m"]).final == ag.simulate("mrac").final


def test_the_tutorial_goes_from_the_equation_to_the_board(tmp_path):
    for program in ("cc", "cmake", "arm-none-eabi-gcc", "qemu-system-arm"):
        tool(program)
    (_, model), *steps = blocks(ROOT / "docs/tutorial.md")
    (path := tmp_path / "maglev.py").write_text(model, encoding="utf-8")
    runners = {
        "sh": ["sh", "-e"],
        "python": [sys.executable],
        "c": ["arm-none-eabi-gcc", "-Wall", "-Werror", "-Ifirmware", "-fsyntax-only", "-xc", "-"],
    }
    printed = ""
    for language, block in steps:
        if language == "text":
            assert all(line in printed for line in block.splitlines())
            continue
        script = 'adaptgen() { "$PYTHON" -m adaptgen "$@"; }\n' * (language == "sh") + block
        environment = os.environ | {"PYTHON": sys.executable}
        result = subprocess.run(
            runners[language], input=script, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        printed = result.stdout
    assert (tmp_path / "build/m4f/libmaglev_controller.a").exists() and (tmp_path / "build/maglev/maglev.html").exists()
    for old, new, claim in (("+ 3 * s", "- 3 * s", "decrease"), ("Gain(0.5)", "Gain(5000)", "sampled_loop")):
        path.write_text(model.replace(old, new), encoding="utf-8")
        assert ag.verify(path, emitted=False)[claim].verdict == "refuted"
