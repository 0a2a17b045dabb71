"""The generated C as a library for CMake or for Arduino and PlatformIO, with an example and a self-test."""

import re

import numpy as np

from adaptgen import __version__
from adaptgen.backends.c import braced
from adaptgen.backends.c_functions import literals, spell
from adaptgen.backends.cores import OPTIMISATION, Core
from adaptgen.backends.printer import Precision, comment_text, render
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError
from adaptgen.firmware.vectors import probe_of, vectors_for, watched_members
from adaptgen.model.declarations import Role
from adaptgen.program.nodes import Scope
from adaptgen.running.results import Array

PACKAGES = ("cmake", "arduino")

_ARDUINO_MACRO = re.compile(
    r"B[01]{1,8}|(HALF_|TWO_)?PI|EULER|HIGH|LOW|INPUT|OUTPUT|DEC|HEX|OCT|BIN|CHANGE|RISING|FALLING|DEFAULT|SERIAL|DISPLAY"
)
_SAMPLES, _STRIDE, _NUMBERS = 48, 8, 2048  # the last cuts the first short, to spare flash


def packaged(
    package: str, sources: dict[str, str], design: Design, signature: str, precision: Precision, core: Core | None
) -> dict[str, str]:
    """All the files, by their paths within the package."""
    program, name = design.step.program, design.step.program.name
    controls = [design.step.results[each].variable for each in design.model.declared(Role.CONTROL)]
    if package == "arduino" and (taken := [v.name for v in program.fields if _ARDUINO_MACRO.fullmatch(v.name)]):
        cause = f"{taken[0]} is a macro in Arduino.h, so no sketch could use the header"
        raise AdaptgenError(cause, "rename it in the model")
    shared = {
        "name": name,
        "NAME": name.upper(),
        "real": spell("$real", precision),
        "signature": signature,
        "version": __version__,
        "description": comment_text(design.model.description or f"The {name} controller."),
        "core": core,
        "options": OPTIMISATION if core else ("-O3", *OPTIMISATION[1:]),
        "period": round(float(design.model.dt) * 1e6),
        "inputs": [{"name": each.name, "note": comment_text(each.note)} for each in program.scope(Scope.INPUT)],
        "controls": controls,
        "interval": design.step.clock.interval and design.step.clock.interval.variable.name,
        "has_snapshot": bool(program.snapshot),
    }
    sources = sources | {
        f"{name}_selftest.h": render("selftest.h", **shared),
        f"{name}_selftest.c": render("selftest.c", **shared, **_vectors(design, precision)),
    }
    if package == "cmake":
        units = [file for file in sources if file.endswith(".c") and file != f"{name}_selftest.c"]
        return sources | {
            "CMakeLists.txt": render("CMakeLists.txt", **shared, units=units),
            "example/main.c": render("main.c", **shared),
        }
    return {f"src/{file}": text for file, text in sources.items()} | {
        "library.properties": render("library.properties", **shared),
        f"examples/{name}_example/{name}_example.ino": render("sketch.ino", **shared),
    }


def _vectors(design: Design, precision: Precision) -> dict[str, object]:
    """From the numpy target, and rounded, so that they are the same on any machine and need no compiler."""
    probe = probe_of(design)
    count = int(np.clip(_NUMBERS // (probe.width + probe.random_samples(1).size), 8, _SAMPLES))
    samples = _rounded(probe.usual_samples(count, _STRIDE, "numpy")[0], 4)
    vectors = vectors_for(probe, samples, "numpy")
    results = probe.run(vectors.samples, "numpy", Precision.FLOAT64)
    sizes = [np.abs(part).max() for part in np.split(results, probe.ends, axis=1)]
    bounds = np.maximum(sizes, 1e-6) * 10 ** np.ceil(np.log10(np.maximum(vectors.tolerances, 1e-3)))
    tolerances = np.repeat(np.append(bounds[:-1], 0), np.diff([0, *probe.ends, probe.width]))

    def table(values: Array) -> str:
        return "\n".join(braced(np.reshape(np.array(literals(values, precision), object), values.shape).tolist(), 0))

    return {
        "count": len(samples),
        "width": probe.width,
        "sample_size": samples.shape[1],
        "samples": table(samples),
        "expected": table(np.where(np.abs(results) < tolerances / 1000, 0, _rounded(results, 5))),
        "tolerances": table(_rounded(tolerances, 2)),
        "watched": watched_members(probe),
    }


def _rounded(values: Array, digits: int) -> Array:
    """What is left of a zero, such as sin(π), depends on the machine."""
    return np.reshape(
        [float(f"{value:.{digits}g}") if abs(value) > 1e-12 else 0.0 for value in values.flat], values.shape
    )
