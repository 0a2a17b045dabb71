"""The options of `adaptgen sweep`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import adaptgen
from adaptgen.errors import AdaptgenError

_VALUES = "1,2,5, linear:A:B:N, log:A:B:N, range:A:B, uniform:A:B, loguniform:A:B, normal:MEAN:SD or integers:A:B."


def sweep(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a model that ships.")],
    pairs: Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUES", help=f"VALUES is {_VALUES}")] = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Draws at each point, by default 100.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the draws.")] = 0,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="The first declared, by default.")] = None,
    seconds: Annotated[float | None, typer.Option(metavar="T", help="The length of each run.")] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="c|numpy", help="By default C, if there is a compiler.")
    ] = None,
    precision: Annotated[str, typer.Option(metavar="float32|float64", help="Of the controller.")] = "float64",
    worst: Annotated[str | None, typer.Option(metavar="COLUMN", help="Judges the runs, by default rms_error.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CSV table, and resume from it.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Write bands as PNG, SVG or PDF.")] = None,
    show: Annotated[list[str] | None, typer.Option(metavar="SIGNAL", help="What to plot. May be repeated.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="By default, one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Report a single run in full, as simulate does.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Run a scenario over a grid, or at random: gains, true and initial values, noise, seeds and sizes.

    For example: adaptgen sweep wing_rock gain=1,10 W.factor=uniform:0.5:1.5 --out runs.csv --plot runs.png
    """
    from adaptgen.cli import terminal
    from adaptgen.commands import require_outputs
    from adaptgen.reporting.summaries import simulation_table

    vary = _read_pairs(pairs or [])
    if trace and (runs not in (None, 1) or any(mark in values for values in vary.values() for mark in ",:")):
        raise AdaptgenError("--trace reports one run", "give each name one value, as the worst run's command does")
    if show and (trace or not plot):
        raise AdaptgenError("--show chooses the bands of a sweep's plot", "give --plot FILE, and leave out --trace")
    require_outputs(out, plot)
    # Dask logs tracebacks when it loses its scheduler, which the error here explains.
    for name in ("distributed.batched", "distributed.client"):
        logging.getLogger(name).disabled = True
    with terminal.ProgressBar("Compiling") as bar:
        result = adaptgen.sweep(
            model,
            vary,
            runs,
            seed=seed,
            scenario=scenario,
            seconds=seconds,
            backend=backend,
            precision=precision,
            worst=worst,
            out=None if trace else out,
            plot=None if trace else plot,
            show=show or None,
            workers=workers,
            scheduler=scheduler,
            progress=bar.advance,
        )
        single = result.simulate(0, out, plot) if trace else None
    if json:
        terminal.show_json((single or result).to_json())
    else:
        text = simulation_table(single) if single else str(result)
        terminal.say("\n".join([text, *(f"Wrote {path}" for path in (out, plot) if path)]))
    raise typer.Exit(1 if result.failed else 0)


def _read_pairs(pairs: list[str]) -> dict[str, str]:
    vary: dict[str, str] = {}
    for pair in pairs:
        name, _, values = pair.rpartition("=")
        if not (name and values):
            raise AdaptgenError(
                f"cannot use the argument {pair!r}", "write NAME=VALUES with no spaces, as in gain=1,2,5"
            )
        if name in vary:
            raise AdaptgenError(f"{name} is given twice", f"join its values, as in {name}=1,2,5")
        vary[name] = values
    return vary
