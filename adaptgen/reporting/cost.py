"""What a step costs: its operations, its memory, and its time here or on a microcontroller."""

import platform
from dataclasses import dataclass

import numpy as np

from adaptgen.backends.bank_fusion import FusedLoops
from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError
from adaptgen.firmware.profiling import Profile
from adaptgen.program.builder import size_of
from adaptgen.program.cleanup import for_precision
from adaptgen.program.counting import KINDS, count_operations
from adaptgen.program.nodes import Expr, Scope
from adaptgen.program.statements import For, Program, walk
from adaptgen.reporting.tables import Table
from adaptgen.running.layout import Compiled
from adaptgen.running.results import Array, Simulation
from adaptgen.running.stopwatch import seconds_per_step

_RANDOM_SAMPLES = 2000


@dataclass(frozen=True)
class Part:
    title: str
    note: str
    table: Table | None = None


@dataclass(frozen=True)
class Cost:
    summary: str
    parts: list[Part]


def step_cost(design: Design, run: Simulation | None, profile: Profile | AdaptgenError | None) -> Cost:
    """The step is timed on the inputs of `run`. An error in place of a profile is shown as the reason for none."""
    parts = [_operations(design.step.program), _on_host(design, run)]
    if profile is not None:
        parts.append(_on_board(profile, float(design.model.dt)))
    return Cost(" ".join(filter(None, (summary for summary, _ in parts))), [part for _, part in parts])


def duration(seconds: float) -> str:
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)) if seconds >= pair[1] or pair[0] == "ns"
    )
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def _operations(program: Program) -> tuple[str, Part]:
    once, capped = (count_operations(program, capped) for capped in (False, True))
    columns = {"In a step": once} if once == capped else {"One iteration": once, "Every solver at its cap": capped}
    rows = [[kind.capitalize(), *(f"{each[kind]:,}" for each in columns.values())] for kind in KINDS]
    rows.append(["In all", *(f"{each.total():,}" for each in columns.values())])
    note = "Counted from the float64 program before any compiler, with every branch taken."
    loops = (each for function in (*program.functions, *program.helpers) for each in walk(function.body))
    if any(isinstance(each, For) and isinstance(each.count, Expr) for each in loops):
        note += " A loop whose length is computed at run time is counted once, so a step can take more."
    summary = f"{once.total():,} operations if every branch is taken" + " and each solver iterates once" * (
        once != capped
    )
    return f"{summary}.", Part("Operations", note, Table(["", *columns], rows, numbers=len(columns)))


def _on_host(design: Design, run: Simulation | None) -> tuple[str, Part]:
    inputs, samples = _inputs(design, run)
    columns, summary = {}, ""
    note = f"On {platform.machine()}, compiled for this processor. The time is a mean over "
    note += f"the inputs of {run.scenario}." if run else "random inputs."
    for precision in (Precision.FLOAT64, Precision.FLOAT32):
        tables = f"{_table_bytes(design.step.program, precision):,}"
        try:
            compiled = Compiled(design, precision)
        except AdaptgenError as error:
            columns[precision] = ["–", tables, "–", "–"]
            note += f" {precision} was not compiled: {error.cause.splitlines()[0]}."
            continue
        seconds = seconds_per_step(compiled, inputs, samples)
        timed = (
            [duration(seconds), f"{100 * seconds / compiled.dt:.2g}%".replace("e-0", "e-")] if seconds else ["–", "–"]
        )
        columns[precision] = [f"{compiled.instance_bytes:,}", tables, *timed]
        note += f" The {precision} step rejects most of them, and is not timed." * (not seconds)
        speed = f"{timed[0]} on the host, with " * bool(seconds)
        summary = summary or f"{speed}an instance of {compiled.instance_bytes:,} bytes in {precision}."
    labels = ("Instance, in bytes", "Constants and tables, in bytes", "Time of a step", "Share of the sample time")
    rows = [[label, *cells] for label, *cells in zip(labels, *columns.values(), strict=True)]
    return summary[:1].upper() + summary[1:], Part("On the host", note, Table(["", *columns], rows, numbers=2))


def _inputs(design: Design, run: Simulation | None) -> tuple[dict[str, Array], int]:
    sensed = {
        each: view.variable.name for each, view in design.step.fields.items() if view.variable.scope is Scope.INPUT
    }
    if run:
        return {name: run[each.name] for each, name in sensed.items()}, len(run.time)
    random, inputs = np.random.RandomState(0), {}
    for each, name in sensed.items():
        ends = np.array([each.ranges.get(symbol, (-np.inf, np.inf)) for symbol in each.symbols.flat], dtype=float).T
        middle = np.clip(0, *ends)
        lower, upper = np.clip([middle - 1, middle + 1], *ends)
        inputs[name] = random.uniform(lower, upper, (_RANDOM_SAMPLES, len(middle)))
    return inputs, _RANDOM_SAMPLES


def _table_bytes(program: Program, precision: Precision) -> int:
    program = for_precision(program, precision is Precision.FLOAT32)
    blocked, width = FusedLoops(program).blocked, np.dtype(precision.value).itemsize
    return sum(size_of(blocked.get(each, each).shape) * (4 if each.narrow else width) for each in program.constants)


def _on_board(profile: Profile | AdaptgenError, dt: float) -> tuple[str, Part]:
    if isinstance(profile, AdaptgenError):
        return "", Part("On a microcontroller", f"Not measured: {profile.cause}.")
    where = f"an emulated {profile.mcu}, in float32"
    most = profile.instructions.max
    figures = {
        "Instructions in the median step": profile.instructions.median,
        "Instructions in the longest step": most,
        "Flash, in bytes": profile.flash_bytes,
        "RAM, in bytes": profile.ram_bytes,
        "Stack, in bytes": profile.stack_bytes,
    }
    note = f"Instructions are not cycles. The longest step at every sample is {most / dt / 1e6:.3g} million a second."
    note += "".join(f" {each}." for each in filter(None, [*profile.warnings, profile.mismatch]))
    table = Table(["", "Measured"], [[label, f"{value:,.0f}"] for label, value in figures.items()], numbers=1)
    return f"At most {most:,.0f} instructions were seen on {where}.", Part(f"On {where}", note, table)
