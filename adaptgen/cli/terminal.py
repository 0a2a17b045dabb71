"""Terminal output. Results go to standard output, and progress and errors to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import Progress

from adaptgen.reporting.derivation import DerivationText
from adaptgen.reporting.summaries import claim_lines
from adaptgen.verification.verdicts import Verdict, Verification

_COLOURS = {Verdict.PROVED: "green", Verdict.REFUTED: "red"}
_QUIET_SECONDS = 0.3


def show_json(content: Any) -> None:
    typer.echo(json.dumps(content, indent=2))


def show(stage: DerivationText | Verification) -> None:
    if isinstance(stage, DerivationText):
        typer.echo(f"{stage}\n")
        return
    typer.echo("Claims" if stage.claims else "No claims: the model has no Lyapunov function.")
    for verdict, text in claim_lines(stage):
        typer.echo(f"  {typer.style(f'{verdict:10}', fg=_COLOURS.get(verdict, 'yellow'))} {text}")


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar that appears on a terminal once a simulation has run long enough to be worth one."""
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, started = bar.add_task("Simulating"), None

    def advance(done: int, total: int) -> None:
        nonlocal started
        started = started or time.monotonic()
        bar.update(task, completed=done, total=total)
        if sys.stderr.isatty() and time.monotonic() - started > _QUIET_SECONDS:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
