"""The commands and their options. Heavy imports wait until a command runs, so that help is instant."""

import atexit
import gc
import io
import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import adaptgen
from adaptgen.cli import workbench
from adaptgen.cli.sweep import sweep
from adaptgen.errors import AdaptgenError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Target(StrEnum):
    c = "c"
    numpy = "numpy"


class Real(StrEnum):
    float32 = "float32"
    float64 = "float64"


class Package(StrEnum):
    cmake = "cmake"
    arduino = "arduino"


_CORES = "cortex-m0plus, cortex-m4f, cortex-m7 or rv32imf"

Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Save what was learned, for a warm start.")]
Restore = Annotated[Path | None, typer.Option(metavar="FILE", help="Start from a snapshot.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a model that ships, such as wing_rock.")]
Precision = Annotated[Real, typer.Option(help="The controller's number type.")]
Backend = Annotated[Target | None, typer.Option(help="By default C, or numpy if there is no compiler.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a PNG, SVG or PDF plot.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
AllowRefuted = Annotated[bool, typer.Option("--allow-refuted", help="Generate code even if a claim is refuted.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"adaptgen {adaptgen.__version__}")
        raise typer.Exit


@app.callback()
def _adaptgen(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Derive, verify and generate adaptive controllers as standalone C or numpy.

    Exit status is 0 for success, 1 for a refuted claim, a diverged run, an unmet expectation or stale output,
    and 2 for bad input.
    """


@app.command()
def build(
    model: Model,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write, by default build/NAME.")] = None,
    precision: Precision = Real.float64,
    allow_refuted: AllowRefuted = False,
) -> None:
    """Derive, verify, generate C and numpy, simulate and plot."""
    from adaptgen.cli import terminal
    from adaptgen.reporting.summaries import simulation_table

    with terminal.ProgressBar("Deriving") as bar:
        result = adaptgen.build(model, out, precision, allow_refuted, bar.advance, bar.show)
    simulation = result.simulation
    terminal.say("\n" + (simulation_table(simulation) if simulation else "Not simulated: the model has no scenario."))
    terminal.say("\nWrote\n" + "\n".join(f"  {path}" for path in result.files))
    raise typer.Exit(1 if simulation and simulation.failed else 0)


@app.command()
def derive(model: Model, latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX.")] = False) -> None:
    """Print the derivation and the sampled law."""
    from adaptgen.cli import terminal

    with terminal.ProgressBar("Deriving"):
        derivation = str(adaptgen.derive(model, latex))
    terminal.say(derivation)


@app.command()
def verify(
    model: Model,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="For each claim.")] = 60,
    json: Json = False,
) -> None:
    """Check every claim about the design."""
    from adaptgen.cli import terminal

    with terminal.ProgressBar("Verifying"):
        result = adaptgen.verify(model, budget)
    if json:
        terminal.show_json(result.to_json())
    else:
        terminal.show(result)
    raise typer.Exit(1 if result.refuted else 0)


@app.command()
def generate(
    model: Model,
    target: Annotated[Target, typer.Option(help="The language to write.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")],
    precision: Annotated[Real | None, typer.Option(help="By default float64, or float32 with --mcu.")] = None,
    mcu: Annotated[str | None, typer.Option(metavar="CORE", help=f"Write C for {_CORES}.")] = None,
    package: Annotated[Package | None, typer.Option(help="Add a build file, an example and a self-test.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and fail if DIR is stale.")] = False,
    allow_refuted: AllowRefuted = False,
    json: Json = False,
) -> None:
    """Write the controller's source."""
    from adaptgen.cli import terminal

    with terminal.ProgressBar("Generating"):
        result = adaptgen.generate(model, target, out, precision, check, allow_refuted, mcu, package)
    if json:
        terminal.show_json(result.to_json())
    else:
        terminal.say("\n".join(f"{'Current:' if check else 'Wrote'} {path}" for path in result.files))


@app.command()
def simulate(
    model: Model,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the first declared.")] = None,
    seconds: Annotated[float | None, typer.Option(metavar="T", help="Replaces the scenario's length.")] = None,
    backend: Backend = None,
    precision: Precision = Real.float64,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every sample as CSV.")] = None,
    plot: Plot = None,
    snapshot: Save = None,
    restore: Restore = None,
    without_adaptation: Annotated[
        bool, typer.Option("--without-adaptation", help="Overlay a run that does not learn.")
    ] = False,
    ideal: Annotated[
        bool, typer.Option("--ideal", help="Overlay the continuous-time law, with perfect sensors.")
    ] = False,
    json: Json = False,
) -> None:
    """Run the generated step against the plant."""
    from adaptgen.cli import terminal
    from adaptgen.reporting.summaries import simulation_table

    with terminal.ProgressBar("Compiling") as bar:
        result = adaptgen.simulate(
            model,
            scenario,
            seconds,
            backend,
            precision,
            out,
            plot,
            bar.advance,
            without_adaptation,
            ideal,
            snapshot,
            restore,
        )
    if json:
        terminal.show_json(result.to_json())
    else:
        written = (out, plot, None if result.divergence else snapshot)
        terminal.say("\n".join([simulation_table(result), *(f"Wrote {path}" for path in written if path)]))
    raise typer.Exit(1 if result.failed else 0)


@app.command()
def replay(
    model: Model,
    log: Annotated[str, typer.Argument(metavar="LOG", help="CSV, TSV or aligned text, or a .npz or .mat file.")],
    pairs: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="NAME=COLUMN", help="The log's column for a signal, or for t. May be repeated."),
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    backend: Backend = None,
    precision: Precision = Real.float64,
    plot: Plot = None,
    snapshot: Save = None,
    restore: Restore = None,
    json: Json = False,
) -> None:
    """Run the generated step over a log, and say what it learned and what the log cannot identify."""
    from adaptgen.cli import terminal
    from adaptgen.reporting.replay import replay_text

    mapping: dict[str, str] = {}
    # One --map may be followed by several pairs.
    for pair in [*(pairs or []), *(more or [])]:
        name, _, column = pair.partition("=")
        if not (pairs and name and column):
            raise AdaptgenError(f"cannot use the argument {pair!r}", "give one log, and pairs as --map NAME=COLUMN")
        if mapping.setdefault(name, column) != column:
            raise AdaptgenError(f"{name} is mapped twice", "keep one")
    logging.getLogger("adaptgen.replay").disabled = not json  # the text holds the warnings itself
    with terminal.ProgressBar("Replaying"):
        result = adaptgen.replay(model, log, mapping, backend, precision, plot, snapshot, restore)
    if json:
        terminal.show_json(result.to_json())
    else:
        terminal.say(
            replay_text(result)
            + "".join(f"\nWrote {path}" for path in (plot, None if result.diverged else snapshot) if path)
        )
    raise typer.Exit(1 if result.diverged else 0)


@app.command()
def profile(
    model: Model,
    mcu: Annotated[str, typer.Option(metavar="CORE", help=f"{_CORES}.")] = "cortex-m4f",
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="By default 1,000, or fewer for a large step.")
    ] = None,
    json: Json = False,
) -> None:
    """Cross-compile, run under QEMU against the host, and report instructions, flash, RAM and stack."""
    from adaptgen.cli import terminal
    from adaptgen.reporting.summaries import profile_table

    with terminal.ProgressBar("Profiling"):
        result = adaptgen.profile(model, mcu, samples)
    if json:
        terminal.show_json(result.to_json())
    else:
        terminal.say(profile_table(result))
    raise typer.Exit(1 if result.mismatch else 0)


for command in (sweep, *workbench.COMMANDS):
    app.command()(command)


def main() -> None:
    # Most objects belong to imports and never die, and searching them for cycles took a seventh of a command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot show
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("adaptgen: %(message)s"))
    logging.getLogger("adaptgen").addHandler(handler)
    try:
        app(prog_name="adaptgen")
    except (AdaptgenError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status if isinstance(error, AdaptgenError) else 2)
    except MemoryError:
        typer.echo("error: out of memory\n  remedy: use a smaller model or log, or allow more memory", err=True)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == 130:  # typer's answer to Ctrl-C, which it gives in silence
            typer.echo("adaptgen: interrupted", err=True)
        raise
