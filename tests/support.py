"""Running adaptgen and its output the way that users do."""

import math
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import adaptgen as ag
from adaptgen.backends import c, numpy
from adaptgen.backends.numpy import class_name
from adaptgen.backends.printer import Precision
from adaptgen.design.design import design
from adaptgen.model.loader import shipped_models
from adaptgen.program.nodes import Kind, Scope
from adaptgen.program.statements import Assign, Block, walk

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
    return {claim.name: claim.verdict for claim in ag.verify(model, emitted=False).claims}


def assignments(subject):
    """Those of the step, wherever they are nested."""
    return [each for each in walk(subject.step.functions[0].body) if isinstance(each, Assign)]


def with_value(subject, assignment, value):
    """The subject, with one of its step's assignments giving another value."""

    def changed(each):
        if each is assignment:
            return replace(each, value=value)
        return replace(each, body=list(map(changed, each.body))) if isinstance(each, Block) else each

    step, *others = subject.step.functions
    functions = [replace(step, body=list(map(changed, step.body))), *others]
    return replace(subject, step=replace(subject.step, functions=functions))


def with_changed_statement(model, target, change):
    """The model's subject, with the first assignment to this variable changed."""
    subject = design(ag.load(model)).subject
    assignment = next(each for each in assignments(subject) if each.target.variable.name == target)
    return with_value(subject, assignment, change(assignment.value))


class Stepper:
    """A model's generated step, fed with recorded inputs. It skips the verifier, which other tests cover."""

    def __init__(self, model, folder):
        self.design, self.folder = design(model), folder
        self.program = self.design.step.program

    def run(self, inputs, target="c", precision="float64", flags=("-O0",)):
        """The history of each estimate and output by name, and of the status. Banks give their output."""
        fields = [
            *(f for f in self.program.scope(Scope.ESTIMATE) if not f.bank and f.kind is Kind.REAL),
            *self.program.scope(Scope.OUTPUT),
        ]
        given = self.program.scope(Scope.INPUT)
        samples = len(next(iter(inputs.values())))
        table = np.column_stack([np.reshape(inputs[f.name], (samples, -1)) for f in given]).astype(precision)
        run = self._c if target == "c" else self._numpy
        rows = run(table, given, fields, Precision(precision), flags).astype(float)
        ends = np.cumsum([0, *(math.prod(f.shape) for f in fields)])
        parts = zip(fields, ends, ends[1:], strict=False)
        return {f.name: rows[:, a:b].reshape(-1, *f.shape) for f, a, b in parts} | {"status": rows[:, -1]}

    def controller(self, precision="float64"):
        ((name, source),) = numpy.print_controller(self.program, Precision(precision), [""], 1.0).items()
        (self.folder / name).write_text(source)
        return runpy.run_path(str(self.folder / name))[class_name(self.program.name)]()

    def _numpy(self, table, given, fields, precision, flags):
        controller, rows = self.controller(precision), []
        for sample in table:
            parts = np.split(sample, np.cumsum([math.prod(f.shape) for f in given]))
            out = controller.step(**{f.name: part.reshape(f.shape) for f, part in zip(given, parts, strict=False)})
            values = [getattr(controller.estimates if f.scope is Scope.ESTIMATE else out, f.name) for f in fields]
            assert all(value.dtype == precision.value for value in values)
            rows.append([*np.concatenate([np.ravel(value) for value in values]), out.status])
        return np.array(rows)

    def _c(self, table, given, fields, precision, flags):
        name, real = self.program.name, "float" if precision == "float32" else "double"
        places = [f"c.{'estimates' if f.scope is Scope.ESTIMATE else 'held'}.{f.name}" for f in fields]
        sources = c.print_controller(replace(self.program, snapshot=None), precision, ["For a test."], 1.0)
        sources["main.c"] = f"""#include <stdio.h>
            #include "{name}.h"
            int main(void) {{
                static {name}_instance c; {name}_inputs in; {name}_outputs out;
                {name}_init(&c);
                while (fread(&in, sizeof in, 1, stdin)) {{
                    const {real} status = ({real}){name}_step(&c, &in, &out);
                    {"".join(f"fwrite(&{place}, sizeof {place}, 1, stdout);" for place in [*places, "status"])}
                }}
                return 0;
            }}\n"""
        for file, text in sources.items():
            (self.folder / file).write_text(text)
        # Starting the compiler is most of the time, so there is one unit.
        units = [file for file in sources if file.endswith(".c")]
        (self.folder / "all.c").write_text("".join(f'#include "{file}"\n' for file in units))
        compiler = tool(os.environ.get("CC", "gcc"))
        subprocess.run(
            [compiler, *STRICT, "-Wshadow", *flags, "-pipe", "all.c", "-lm", "-o", "main"], cwd=self.folder, check=True
        )
        output = subprocess.run(
            [self.folder / "main"], input=table.tobytes(), stdout=subprocess.PIPE, check=True
        ).stdout
        return np.frombuffer(output, precision.value).reshape(len(table), -1)
