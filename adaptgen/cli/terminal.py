"""Terminal output. Results go to standard output, and progress and errors to standard error."""

import json
import os
import sys
import threading
from typing import Any, Self

import typer
from rich.console import Console
from rich.progress import Progress

from adaptgen.reporting.derivation import DerivationText
from adaptgen.reporting.summaries import claim_lines
from adaptgen.verification.verdicts import Verdict, Verification

_COLOURS = {Verdict.PROVED: "green", Verdict.REFUTED: "red"}
_QUIET_SECONDS = 0.5


def say(text: str) -> None:
    """Prints a result. A reader that has gone, as `head` does, neither stops the work nor changes its status."""
    try:
        typer.echo(text)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_json(content: Any) -> None:
    say(json.dumps(content, indent=2))


def show(stage: DerivationText | Verification) -> None:
    if isinstance(stage, DerivationText):
        say(f"{stage}\n")
        return
    say("Claims" if stage.claims else "No claims: the model has no Lyapunov function.")
    for verdict, text in claim_lines(stage):
        say(f"  {typer.style(f'{verdict:10}', fg=_COLOURS.get(verdict, 'yellow'))} {text}")


class ProgressBar:
    """Appears on a terminal once work has gone on for a moment. It pulses until `advance` gives it a total."""

    def __init__(self, description: str) -> None:
        console = Console(stderr=True)
        self._bar = Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
        self._task = self._bar.add_task(description, total=None)

    def __enter__(self) -> Self:
        self._timer = threading.Timer(_QUIET_SECONDS, self._bar.start)
        self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._bar.live.is_started:
            self._bar.stop()

    def advance(self, done: int, total: int) -> None:
        self._bar.update(self._task, description="Simulating", completed=done, total=total)

    def show(self, stage: DerivationText | Verification) -> None:
        """Prints a stage of a build without the bar in its way."""
        self.__exit__()
        show(stage)
        self._bar.update(self._task, description="Verifying" if isinstance(stage, DerivationText) else "Generating")
        self.__enter__()
