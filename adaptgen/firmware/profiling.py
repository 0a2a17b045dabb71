"""Running the generated step on an emulated core, against the host, and measuring what it costs."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adaptgen.backends import c
from adaptgen.backends.cores import Core
from adaptgen.backends.printer import Precision, render
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError, ToolError
from adaptgen.firmware.toolchain import BOARD_BYTES, Toolchain
from adaptgen.firmware.vectors import probe_of, vectors_for, watched_members
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import REJECTED, Scope, Status
from adaptgen.running.probe import Probe
from adaptgen.running.results import Array

_SAMPLES, _FEWEST, _NUMBERS = 1000, 50, 5e6  # a large step gets fewer samples, which the last bounds
_STACK_BYTES = 2**19
_FLASH_BYTES, _RAM_BYTES = BOARD_BYTES - 2**19, BOARD_BYTES - 2 * _STACK_BYTES  # the rest is for code and the harness


@dataclass(frozen=True)
class Instructions:
    median: int
    max: int


@dataclass(frozen=True)
class Profile:
    mcu: str
    samples: int
    source: str
    """Of the samples."""
    instructions: Instructions
    """In one step. They are not cycles."""
    flash_bytes: int
    """All of the generated functions and tables, with what they need of the C library."""
    step_flash_bytes: int
    """The same for init and the step alone."""
    ram_bytes: int
    stack_bytes: int
    difference: float
    """The largest from the host in float32, beside the largest value of the same signal."""
    mismatch: str | None
    """What differs from the host by more than rounding explains."""
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Emulation:
    results: Array
    counts: Array
    stack_bytes: int
    instance_bytes: int


def profile_design(design: Design, core: Core, samples: int | None) -> Profile:
    program, probe = design.step.program, probe_of(design)
    tables, members = (
        sum(size_of(each.shape) for each in group if each.scope is not Scope.INPUT)
        for group in (program.constants, program.fields)
    )
    for what, size, room in (("flash", 4 * tables, _FLASH_BYTES), ("RAM", 4 * members, _RAM_BYTES)):
        if size > room:
            cause = f"{design.model.name} needs {size:,} bytes of {what}, and the emulated board has room for {room:,}"
            raise AdaptgenError(cause, "use fewer features, or give a kernel a budget=")
    with _scratch() as scratch:
        tools = Toolchain(core, scratch)
        tools.require()
        given, source = probe.usual_samples(samples or int(np.clip(_NUMBERS / (tables + members), _FEWEST, _SAMPLES)))
        vectors = vectors_for(probe, given, None)
        objects = tools.compile(
            c.print_controller(program, Precision.FLOAT32, ["For profiling."], float(design.model.dt), core)
        )
        run = emulate(tools, probe, objects, vectors.samples)
        (flash, static), (step_flash, _) = (
            tools.sizes(objects, kept)
            for kept in (tools.symbols(objects, "--defined-only"), [f"{program.name}_step", f"{program.name}_init"])
        )
        stack = max(run.stack_bytes, tools.deepest_stack(f"{program.name}_step"))
    differences, mismatch = probe.differences(run.results, vectors.results), None
    for sample, field in np.argwhere(differences > vectors.tolerances)[:1]:
        name = [*(each.name for each in probe.watched), "the status"][field]
        mismatch = f"{name} differs from the host's by {differences[sample, field]:.2g} of its size, at sample {sample}"
    instructions = Instructions(round(float(np.median(run.counts))), int(run.counts.max()))
    ram, largest = run.instance_bytes + static, float(min(differences.max(), 1e30))
    kernels = {each.bank for each in program.fields if each.bank and each.bank.filled and each.bank.size > len(given)}
    warnings = sorted(
        f"{each.name} costs more with each centre, and held at most {len(given):,} of its {each.size:,}"
        for each in kernels
    )
    if (idle := int(np.isin(run.results[:, -1], [*REJECTED, Status.NOT_LEARNED]).sum())) > len(given) / 2:
        warnings.append(
            f"The count is too low: the step rejected or did not learn from {idle:,} of {len(given):,} samples. "
            "Give the model a scenario that runs in float32"
        )
    return Profile(
        core.name, len(given), source, instructions, flash, step_flash, ram, stack, largest, mismatch, warnings
    )


@contextmanager
def _scratch() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="adaptgen-") as folder:
            yield Path(folder)
    except OSError as error:
        raise ToolError(f"cannot profile: {error}", "check the cross compiler, QEMU, and the room in TMPDIR") from error


def harness(core: Core, probe: Probe) -> Mapping[str, str]:
    values = {"name": probe.program.name, "core": core, "width": probe.width, "watched": watched_members(probe)}
    return {
        "harness-main.c": render("harness.c", **values, stack_bytes=_STACK_BYTES, has_inputs=bool(probe.inputs)),
        "board.ld": render("board.ld", core=core, size=BOARD_BYTES),
    }


def emulate(tools: Toolchain, probe: Probe, objects: list[str], samples: Array) -> Emulation:
    """`objects` hold init and the step."""
    tools.link([*objects, *tools.compile(harness(tools.core, probe))], "firmware.elf")
    samples.astype("<f4").tofile(tools.folder / "samples")
    tools.emulate("firmware.elf")
    words = np.fromfile(tools.folder / "results", "<u4")
    if words.size != len(samples) * (probe.width + 1) + 2:
        raise ToolError(f"{tools.emulator} ended without all of its results", "check its installation, and TMPDIR")
    rows = words[:-2].reshape(len(samples), probe.width + 1)
    return Emulation(rows[:, 1:].view("<f4").astype(float), rows[:, 0].astype(float), *map(int, words[-2:]))
