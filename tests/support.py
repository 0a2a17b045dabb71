"""Running adaptgen and its output the way that users do."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import adaptgen as ag
from adaptgen.backends.numpy import class_name
from adaptgen.model.loader import shipped_models

ROOT = Path(__file__).parent.parent
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Werror"]


def tool(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return name


def command(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "adaptgen", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def edited(model, folder, *replacements):
    """A copy of a shipped model's file, with each (old, new) applied."""
    text = shipped_models()[model].read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    path = folder / "edited.py"
    path.write_text(text, encoding="utf-8")
    return path


def numpy_controller(model, folder, precision="float64"):
    (path,) = ag.generate(model, "numpy", folder, precision, allow_refuted=True).files
    return runpy.run_path(str(path))[class_name(path.stem)]()


def run_firmware(model, folder, main, precision="float64", flags=()):
    """Compiles the generated C with a user's main(), and returns the numbers that it prints."""
    files = ag.generate(model, "c", folder, precision, allow_refuted=True).files
    includes = "".join(f"#include <{header}.h>\n" for header in ("math", "stdio", "string"))
    (folder / "main.c").write_text(f'{includes}#include "{files[0].name}"\nint main(void)\n{{\n{main}\nreturn 0;\n}}\n')
    units = [path for path in files if path.suffix == ".c"]
    subprocess.run(
        [tool("gcc"), "-std=c99", "-O2", *flags, "main.c", *units, "-lm", "-o", "main"], cwd=folder, check=True
    )
    return [float(word) for word in subprocess.check_output([folder / "main"], text=True).split()]


def verdicts(model):
    return {claim.name: claim.verdict for claim in ag.verify(model).claims}
