"""Errors that users meet. Each names a cause, a remedy and, where there is one, a place."""

import inspect
import os
from dataclasses import dataclass

_PACKAGE = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def caller() -> Place:
    """The innermost line of the user's code on the call stack."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


class AdaptgenError(Exception):
    """Bad input, or an environment in which the job cannot be done."""

    exit_status = 2

    def __init__(self, cause: str, remedy: str = "", place: Place | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.place = cause, remedy, place

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        return where + self.cause + (f"\n  remedy: {self.remedy}" if self.remedy else "")


class ModelError(AdaptgenError):
    """A mistake in a model. Without a place, it is the declaration that is running now."""

    def __init__(self, cause: str, remedy: str = "", place: Place | None = None) -> None:
        super().__init__(cause, remedy, place or caller())


class ToolError(AdaptgenError):
    """A compiler or an emulator is there, and failed. That says nothing about the design."""


class RefutedError(AdaptgenError):
    """A claim about the design is false."""

    exit_status = 1


class StaleError(AdaptgenError):
    """Generated files differ from what the model gives now."""

    exit_status = 1
