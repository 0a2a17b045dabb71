"""The commands, as Python functions. Each takes a Model, a path, or the name of a model that ships."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adaptgen.backends import c, numpy
from adaptgen.backends.cores import Core, find_core
from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design, design
from adaptgen.errors import AdaptgenError, StaleError
from adaptgen.files import remove, replacing, require_replaceable, together, written_by_adaptgen
from adaptgen.firmware.packaging import PACKAGES, packaged
from adaptgen.firmware.profiling import Profile, profile_design
from adaptgen.model.declarations import Scenario
from adaptgen.model.loader import ModelLike, load
from adaptgen.model.model import Model
from adaptgen.reporting.derivation import DerivationText
from adaptgen.reporting.plots import require_plot_format, write_figure
from adaptgen.reporting.summaries import banner
from adaptgen.running import overlays
from adaptgen.running.emitted import emitted_claim
from adaptgen.running.replay import Replay, Replayer
from adaptgen.running.results import CsvWriter, Simulation
from adaptgen.running.simulation import Prepared, Progress, Simulator, choose_scenario, prepare, prepare_again
from adaptgen.running.snapshots import Snapshots, Source
from adaptgen.verification.verdicts import Verification
from adaptgen.verification.verifier import verify_subject, verify_without_margins

PathLike = str | os.PathLike[str]

_TARGETS = ("c", "numpy")
_ALLOW = "correct the design, or pass --allow-refuted to generate it anyway"


@dataclass(frozen=True)
class Generated:
    files: list[Path]

    def to_json(self) -> dict[str, list[str]]:
        return {"files": [str(path) for path in self.files]}


@dataclass(frozen=True)
class Build:
    derivation: DerivationText
    verification: Verification
    files: list[Path]
    simulation: Simulation | None
    """None if the model has no scenario."""


def derive(model: ModelLike, latex: bool = False) -> DerivationText:
    """The derivation and the sampled law. Print it, or read `.law`."""
    return DerivationText(design(load(model)), latex)


def verify(model: ModelLike, budget: float = 60, emitted: bool = True) -> Verification:
    """A verdict on each claim, given `budget` seconds. `.check()` raises if one is refuted.

    Without `emitted`, the two targets are not printed, compiled and run.
    """
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget > 0:
        raise AdaptgenError(f"the budget is {budget!r}", "give a positive number of seconds")
    designed = design(load(model))
    return verify_subject(designed.subject, budget, [emitted_claim(designed)] if emitted else [])


@together()
def generate(
    model: ModelLike,
    target: str,
    out: PathLike,
    precision: str | None = None,
    check: bool = False,
    allow_refuted: bool = False,
    mcu: str | None = None,
    package: str | None = None,
) -> Generated:
    """Writes the controller's source into the folder `out`. With `check`, only raises StaleError if it differs.

    `mcu` chooses float32 and the layout for that core. `package` adds a self-test, an example and a build file.
    """
    require_choice("target", target, _TARGETS)
    require_choice("package", package, [None, *PACKAGES])
    core = None if mcu is None else find_core(mcu)
    chosen = read_precision(precision or ("float32" if core else "float64"))
    if (core or package) and target != "c":
        raise AdaptgenError(f"--{'mcu' if core else 'package'} is for C", "use --target c, or leave it out")
    if core and chosen is not Precision.FLOAT32:
        raise AdaptgenError(f"code for {core.name} is in float32", "leave out --precision, or --mcu for float64")
    designed = design(load(model))
    verification = verify_without_margins(designed.subject)
    if not allow_refuted:
        verification.check(_ALLOW)
    sources = _sources(designed, verification, [target], chosen, Path(out), core, package)
    if not check:
        return Generated(_write(sources))
    if stale := [str(path) for path, text in sources.items() if _content(path) != text]:
        raise StaleError(f"stale or missing: {', '.join(stale)}", "generate again without --check")
    return Generated([path for path, text in sources.items() if text])


@together()
def simulate(
    model: ModelLike,
    scenario: str | None = None,
    seconds: float | None = None,
    backend: str | None = None,
    precision: str = "float64",
    out: PathLike | None = None,
    plot: PathLike | None = None,
    progress: Progress | None = None,
    without_adaptation: bool = False,
    ideal: bool = False,
    snapshot: PathLike | None = None,
    restore: Source | None = None,
) -> Simulation:
    """Runs the generated step against the plant: as C if there is a compiler, and otherwise as numpy.

    A run that diverges is logged as a warning, and returns its samples so far with `divergence` set. So is an
    expectation that is not met. `without_adaptation` and `ideal` add those runs to `overlays`, and to the plot.
    Learning starts from the snapshot `restore`, and what it ends with is saved to `snapshot`.
    """
    require_choice("backend", backend, [None, *_TARGETS])
    chosen, loaded = read_precision(precision), load(model)
    run = choose_scenario(loaded, scenario, seconds)
    table, figure = (None if path is None else Path(path) for path in (out, plot))
    require_outputs(table, figure)
    changes = {"without adaptation": overlays.without_adaptation} if without_adaptation else {}
    changes |= {"ideal": overlays.ideal} if ideal else {}
    others = {name: change(loaded, run) for name, change in changes.items()}
    snapshots = Snapshots(loaded, restore, snapshot)
    return run_prepared(prepare_again(loaded, run, backend, chosen), run, table, figure, progress, others, snapshots)


@together()
def replay(
    model: ModelLike,
    log: Any,
    map: Mapping[str, str] | None = None,
    backend: str | None = None,
    precision: str = "float64",
    plot: PathLike | None = None,
    snapshot: PathLike | None = None,
    restore: Source | None = None,
) -> Replay:
    """Runs the generated step over a log: a path, a data frame, a dictionary of arrays, or a simulation's result.

    `map` gives the log's column for any of the model's names. Whatever is in `.warnings` is also logged.
    """
    require_choice("backend", backend, [None, *_TARGETS])
    chosen, loaded = read_precision(precision), load(model)
    require_outputs(None, None if plot is None else Path(plot))
    if snapshot and isinstance(log, str | os.PathLike) and os.path.realpath(log) == os.path.realpath(snapshot):
        raise AdaptgenError(f"the snapshot would replace the log {os.fspath(log)}", "give it a file of its own")
    snapshots, replayer = Snapshots(loaded, restore, snapshot), Replayer(loaded, log, map, backend, chosen)
    snapshots.restore(replayer.learned)
    result = replayer.run()
    snapshots.save(result.learned, result.diverged)
    for warning in result.warnings:
        logging.getLogger("adaptgen.replay").warning(warning)
    if plot is not None:
        write_figure(result.plot(), Path(plot))
    return result


def profile(model: ModelLike, mcu: str = "cortex-m4f", samples: int | None = None) -> Profile:
    """Cross-compiles the step, runs it under QEMU on the default scenario's samples, and checks it against the host."""
    core = find_core(mcu)
    if samples is not None and (isinstance(samples, bool) or not isinstance(samples, int) or not 0 < samples <= 10**6):
        raise AdaptgenError(f"cannot profile {samples!r} samples", "give a whole number from 1 to 1,000,000")
    return profile_design(design(load(model)), core, samples)


@together()
def build(
    model: ModelLike,
    out: PathLike | None = None,
    precision: str = "float64",
    allow_refuted: bool = False,
    progress: Progress | None = None,
    report: Callable[[DerivationText | Verification], None] = lambda stage: None,
) -> Build:
    """Derives, verifies, generates both targets, simulates and plots, into `out` (by default build/NAME).

    `report` is given the derivation and the verdicts as soon as each is known.
    """
    chosen, designed = read_precision(precision), design(load(model))
    name = designed.step.program.name
    folder = Path("build", name) if out is None else Path(out)
    derivation = DerivationText(designed)
    report(derivation)
    verification = verify_subject(designed.subject, more=[emitted_claim(designed)])
    report(verification)
    if not allow_refuted:
        verification.check(_ALLOW)
    sources = _sources(designed, verification, _TARGETS, chosen, folder)
    if not designed.model.scenarios:
        return Build(derivation, verification, _write(sources), None)
    table, figure = folder / f"{name}.csv", folder / f"{name}.png"
    require_replaceable(table, figure)
    files = _write(sources)
    run = choose_scenario(designed.model, None, None)
    simulation = run_prepared(prepare(designed, run, None, chosen), run, table, figure, progress)
    return Build(derivation, verification, [*files, table, figure], simulation)


def require_outputs(table: Path | None, figure: Path | None) -> None:
    if table and table.suffix.lower() not in (".csv", ".txt", ""):
        raise AdaptgenError(f"a table is written as CSV, but {table} is named as something else", "end it in .csv")
    if figure:
        require_plot_format(figure)
    require_replaceable(*filter(None, (table, figure)))


def run_prepared(
    prepared: Prepared,
    scenario: Scenario,
    table: Path | None,
    figure: Path | None,
    progress: Progress | None,
    others: Mapping[str, tuple[Model, Scenario]] | None = None,
    snapshots: Snapshots | None = None,
) -> Simulation:
    simulator, snapshots = Simulator(prepared, scenario), snapshots or Snapshots(prepared.design.model, None, None)
    snapshots.restore(simulator.learned)
    with ExitStack() as stack:
        writer = CsvWriter(stack.enter_context(replacing(table)), simulator.columns) if table else None
        result = simulator.run(progress, writer.write if writer else None)
    snapshots.save(result.learned, bool(result.divergence))
    for name, (model, changed) in (others or {}).items():
        exact = Precision.FLOAT64 if name == "ideal" else prepared.precision
        other = Simulator(prepare(design(model), changed, prepared.backend, exact), changed)
        snapshots.restore(other.learned)
        result.overlays[name] = other.run(progress)
    unmet = [f"expected {each.expectation}, but {each.detail}" for each in result.findings if each.met is False]
    for warning in [
        *result.warnings,
        *unmet,
        *([f"the simulation {result.divergence.message}"] if result.divergence else []),
    ]:
        logging.getLogger("adaptgen").warning(warning)
    if figure:
        write_figure(result.plot(), figure)
    return result


def _sources(
    designed: Design,
    verification: Verification,
    targets: Sequence[str],
    precision: Precision,
    folder: Path,
    core: Core | None = None,
    package: str | None = None,
) -> dict[Path, str | None]:
    """What each file should hold. None marks one that an earlier version of the model left behind."""
    program, dt = designed.step.program, float(designed.model.dt)
    lines, printed = banner(designed.model, verification, precision + (f" for {core.name}" if core else "")), {}
    if "c" in targets:
        printed = c.print_controller(program, precision, lines, dt, core)
        printed = packaged(package, printed, designed, lines[0], precision, core) if package else printed
    printed |= numpy.print_controller(program, precision, lines, dt) if "numpy" in targets else {}
    sources: dict[Path, str | None] = {folder / name: text for name, text in printed.items()}
    for header in [path for path in sources if path.name == f"{program.name}.h"]:
        for path in (header.with_name(f"{program.name}_{part}.c") for part in ("tables", "snapshot")):
            # Unless the file is the step of another model, which happens to have that name.
            if path not in sources and written_by_adaptgen(path) and not path.with_suffix(".h").exists():
                sources[path] = None
    return sources


def _write(sources: dict[Path, str | None]) -> list[Path]:
    require_replaceable(*sources)
    for path, text in sources.items():
        if text is None:
            remove(path)
        else:
            with replacing(path, keep_date=True) as file:
                file.write(text.encode())
    return [path for path, text in sources.items() if text]


def _content(path: Path) -> str | None:
    return path.read_text("utf-8", "replace") if path.is_file() else None


def read_precision(name: str) -> Precision:
    require_choice("precision", name, list(Precision))
    return Precision(name)


def require_choice(what: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise AdaptgenError(f"there is no {what} {value!r}", f"choose {' or '.join(filter(None, choices))}")
