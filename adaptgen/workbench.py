"""The commands that take a design to a reviewer, or into someone else's simulator."""

import logging
import os
import tokenize
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from adaptgen.backends.cores import find_core
from adaptgen.catalogue import shipped_models
from adaptgen.commands import read_precision
from adaptgen.design.design import design
from adaptgen.errors import AdaptgenError, ToolError
from adaptgen.files import replacing, require_replaceable
from adaptgen.firmware.profiling import Profile, profile_design
from adaptgen.model.loader import ModelLike, load
from adaptgen.model.model import Model
from adaptgen.program.names import module_name
from adaptgen.reporting.report import write_page
from adaptgen.running.compiled import CompiledController
from adaptgen.running.compiler import NoCompilerError
from adaptgen.running.emitted import emitted_claim
from adaptgen.running.layout import Compiled
from adaptgen.running.simulation import Progress, choose_scenario
from adaptgen.verification.verdicts import Verification
from adaptgen.verification.verifier import verify_subject


@dataclass(frozen=True)
class Report:
    path: Path
    problems: list[str]
    """Refuted claims, runs that diverged or could not be made, and unmet expectations."""
    verification: Verification = field(repr=False)
    html: str = field(repr=False)

    @property
    def failed(self) -> bool:
        return bool(self.problems)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width: 100%; height: 45em; border: 0"></iframe>'


def report(
    model: ModelLike,
    out: str | os.PathLike[str] | None = None,
    scenario: str | None = None,
    seconds: float | None = None,
    mcu: str | None = "cortex-m4f",
    progress: Progress | None = None,
) -> Report:
    """Writes a design report as one HTML file, by default build/NAME/NAME.html, of every scenario or the one named.

    A design that is refuted or diverges gets its report too, with `problems`, which are also logged. The
    step is profiled for `mcu` if the tools for that are installed.
    """
    loaded, core = load(model), None if mcu is None or mcu == "none" else find_core(mcu)
    name = module_name(loaded.name)
    path = Path("build", name, f"{name}.html") if out is None else Path(out)
    if path.suffix.lower() not in (".html", ".htm", ""):
        raise AdaptgenError(f"a report is HTML, but {path} is named as something else", "end it in .html")
    require_replaceable(path)
    names: list[str | None] = [*loaded.scenarios] if scenario is None else [scenario]
    scenarios = [choose_scenario(loaded, each, seconds) for each in names or [None] * (seconds is not None)]
    designed = design(loaded.copied())
    verification = verify_subject(designed.subject, more=[emitted_claim(designed)])
    profile: Profile | AdaptgenError | None
    try:
        profile = profile_design(designed, core, None) if core else None
    except ToolError as error:
        raise ToolError(error.cause, f"{error.remedy}, or leave out the profile with --mcu none") from error
    except AdaptgenError as error:
        profile = error
    page = write_page(designed, verification, scenarios, profile, _source(model), progress)
    with replacing(path) as file:
        file.write(page.html.encode(errors="replace"))
    for problem in page.problems:
        logging.getLogger("adaptgen").warning(problem)
    return Report(path, page.problems, verification, page.html)


def controller(model: ModelLike, precision: str = "float64") -> CompiledController:
    """The generated C, compiled and ready to step from Python. Like `simulate`, it checks no claim."""
    chosen = read_precision(precision)
    try:
        return CompiledController(Compiled(design(load(model).copied()), chosen))
    except NoCompilerError as error:
        remedy = "install gcc or clang, or generate the numpy target, whose class is stepped in the same way"
        raise NoCompilerError(error.cause, remedy) from None


def _source(model: ModelLike) -> str:
    """Only of a model file. A Model may have been built in a script that holds much else."""
    if isinstance(model, Model):
        return ""
    with tokenize.open(model if os.path.isfile(model) else shipped_models()[os.fspath(model)]) as file:
        return file.read()
