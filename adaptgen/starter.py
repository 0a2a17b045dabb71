"""A starter file: a copy of a model under a new name, with a comment on each kind of declaration."""

import ast
import os
import re
import shlex
import sys
import tokenize
from pathlib import Path

from adaptgen.catalogue import shipped_models
from adaptgen.errors import AdaptgenError

_NOTES = {
    "Model": "The name starts every generated file and symbol. dt is the sample time, in seconds.",
    "state": "m.state: a state of the plant, which the step reads unless measured=False. A size makes it a vector.",
    "control": "m.control: what the step returns to drive the plant. Add limits=(lower, upper) for a real actuator.",
    "input": "m.input: a signal given at run time. simulated= is its value in scenarios, where m.t is the time.",
    "tunable": "m.tunable: a known number that can change at run time.",
    "unknown": "m.unknown: a constant that the controller never sees. true= is for simulation; range= helps proofs.",
    "unknown_function": "m.unknown_function: dynamics of unknown form, for an estimate with features= to learn.",
    "ode": "m.ode(x, rate): dx/dt = rate. Write it with sympy's functions, such as sp.sin, and not math's.",
    "difference": "m.difference(x, next): the value of x at the next sample.",
    "lagrangian": "m.lagrangian: a mechanical plant, from its kinetic less its potential energy.",
    "internal": "m.internal: a state of the controller, such as a reference model, a filter or a predictor.",
    "jump": "m.jump: where an internal state goes at each sample, before its m.ode runs on.",
    "estimate": "m.estimate: what is learned. of= names its ideal value, and initial= is where it starts.",
    "feedback": "m.feedback: the control law, in measured signals and estimates.",
    "output": "m.output: a further value that the step returns, and that plots show.",
    "safety": "m.safety: the control is filtered so that this stays true, for any unknowns in their ranges.",
    "forecast": "m.forecast: also generate a function that runs the predictor ahead without measurements.",
    "recipes": "A recipe declares the estimates, the feedback and the law of a standard design.",
    "adapt": "m.adapt: the estimates descend these objectives in this geometry, and adaptgen derives the law.\n"
    "Against drift, add constraint=ag.Projection(ag.Box(lower, upper)), leakage= or deadzone=.",
    "scenario": "m.scenario: a simulation; the first is the default. It takes values=, noise=, delay= and expect=.",
}
_HEADER = """\
# Started from {source}. Edit it, and then run:
#   adaptgen build {path}
#   adaptgen report {path} --out {name}.html
# The first line of the docstring goes into the generated code and the report.
"""
# A model's folder is on Python's path while it runs, so its file must not hide these.
_IMPORTED = {
    *sys.stdlib_module_names,
    "adaptgen",
    "casadi",
    "control",
    "matplotlib",
    "numpy",
    "pandas",
    "scipy",
    "sympy",
}


def new(name: str | os.PathLike[str], source: str | os.PathLike[str] = "mrac") -> Path:
    """Writes NAME.py, a commented copy of the model `source`, and returns its path. It never overwrites a file."""
    folder, stem = os.path.split(os.fspath(name).removesuffix(".py"))
    if not re.fullmatch(r"[^\W\d_][\w-]*", stem):
        raise AdaptgenError(
            f"{os.fspath(name)!r} cannot name a model file", "start with a letter, and use letters, digits, _ and -"
        )
    if stem in _IMPORTED:
        raise AdaptgenError(f"a file {stem}.py would hide Python's module {stem}", f"choose another, such as my_{stem}")
    path, origin = Path(folder, f"{stem}.py"), _origin(os.fspath(source))
    header = _HEADER.format(source=_in_comment(origin.stem), path=_in_comment(shlex.quote(str(path))), name=stem)
    _create(path, _commented(origin, stem, header))
    return path


def _origin(source: str) -> Path:
    shipped = shipped_models()
    if not os.path.isfile(source) and source not in shipped:
        raise AdaptgenError(
            f"there is no model {source} to start from", f"give a path, or one of: {', '.join(shipped)}"
        )
    return Path(source) if os.path.isfile(source) else shipped[source]


def _in_comment(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def _commented(origin: Path, name: str, header: str) -> bytes:
    """Lines are kept as bytes, because that is how the syntax tree counts columns."""
    try:
        with tokenize.open(origin) as file:
            text = re.sub(r"\A(#.*\n)??#.*coding[:=].*\n", "", file.read())  # the copy is in UTF-8
        text = re.sub(r"(?m)^# Started from .*\n(#   adaptgen .*\n)+.*\n\n", "", text)  # if it is a starter itself
        tree = ast.parse(text)
    except (OSError, SyntaxError, ValueError) as error:
        raise AdaptgenError(f"cannot read {origin} as Python: {error}", "start from a model file that builds") from None
    lines, notes = text.encode().splitlines(keepends=True), dict(_NOTES)
    calls = [(statement, node) for statement in tree.body for node in ast.walk(statement) if isinstance(node, ast.Call)]
    _rename(lines, [call for _, call in calls if _kind(call) == "Model"], name, origin)
    above: dict[int, str] = {}
    for statement, call in calls:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ()))) - 1
        new_lines = (f"# {line}\n" for line in notes.pop(_kind(call), "").splitlines())
        above[first] = above.get(first, "") + "".join(line for line in new_lines if line not in text)
    start = tree.body[ast.get_docstring(tree) is not None].lineno - 1
    above[start] = f"{header}\n{above.get(start, '')}"
    return b"".join(above.get(number, "").encode() + line for number, line in enumerate(lines))


def _kind(call: ast.Call) -> str:
    parts = ast.unparse(call.func).split(".")
    return "recipes" if "recipes" in parts else parts[-1] if len(parts) > 1 or parts == ["Model"] else ""


def _rename(lines: list[bytes], calls: list[ast.Call], name: str, origin: Path) -> None:
    given = [*calls[0].args[:1], *(each.value for each in calls[0].keywords if each.arg == "name")] if calls else []
    if len(calls) != 1 or not given or given[0].end_lineno != given[0].lineno:
        raise AdaptgenError(f"cannot find where {origin} names its model", 'it must call ag.Model("name", ...) once')
    line = lines[given[0].lineno - 1]
    lines[given[0].lineno - 1] = line[: given[0].col_offset] + f'"{name}"'.encode() + line[given[0].end_col_offset :]


def _create(path: Path, content: bytes) -> None:
    """A starter is there to be edited, so not even an earlier one is replaced."""
    if os.path.lexists(path):
        raise AdaptgenError(f"{path} exists, and will not be overwritten", "choose another name, or move it away")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            try:
                file.write(content)
                file.flush()
            except OSError:
                path.unlink()
                raise
    except OSError as error:
        raise AdaptgenError(f"cannot write {path}: {error.strerror}", "choose a folder that you can write to") from None
