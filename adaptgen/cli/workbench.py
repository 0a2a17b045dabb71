"""The commands that start a model and that report on one."""

import json
from pathlib import Path
from typing import Annotated

import typer

import adaptgen


def report(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a model that ships.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, build/NAME/NAME.html.")] = None,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="By default, all of them.")] = None,
    seconds: Annotated[float | None, typer.Option(metavar="T", help="Replaces each scenario's length.")] = None,
    mcu: Annotated[str, typer.Option(metavar="CORE", help="What to profile the step for, or none.")] = "cortex-m4f",
) -> None:
    """Write a design report, as one HTML file that works offline."""
    from adaptgen.cli import terminal

    with terminal.ProgressBar("Reporting") as bar:
        result = adaptgen.report(model, out, scenario, seconds, mcu, bar.advance)
    terminal.say(f"Wrote {result.path}")
    raise typer.Exit(1 if result.failed else 0)


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Of the model, and of its file NAME.py.")],
    source: Annotated[str, typer.Option("--from", metavar="MODEL", help="The model to start from.")] = "mrac",
) -> None:
    """Write a commented starter file. It never overwrites one."""
    path = adaptgen.new(name, source)
    typer.echo(f"Wrote {path}. Edit it, and then run: adaptgen build {path}")


def models(as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False) -> None:
    """List the models that ship."""
    found = adaptgen.models()
    typer.echo(json.dumps(found.to_json(), indent=2) if as_json else str(found))


COMMANDS = (report, new, models)
