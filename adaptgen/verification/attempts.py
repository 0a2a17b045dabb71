"""Trying a claim within its time budget. One that cannot be finished is undecided, and never an error."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar

from adaptgen.algebra.budget import OutOfTimeError, TooLargeError, within
from adaptgen.verification.verdicts import Claim, Verdict

BUDGET = ContextVar("budget", default=60.0)
"""Seconds for each claim."""


def attempt(name: str, decide: Callable[[], Claim]) -> Claim:
    return attempt_all(name, lambda: [decide()])[0]


def attempt_all(name: str, decide: Callable[[], Iterable[Claim]]) -> list[Claim]:
    """Those that were decided, and one of this name for any rest."""
    claims: list[Claim] = []
    try:
        with within(BUDGET.get()):
            pending = iter(decide())
        while True:
            with within(BUDGET.get()):
                if (claim := next(pending, None)) is None:
                    return claims
            claims.append(claim)
    except OutOfTimeError:
        detail = f"it was not decided in {BUDGET.get():g} s; narrow the ranges, give of=, or raise --budget"
    except TooLargeError:
        detail = "the expressions are too large to multiply out"
    except ZeroDivisionError:
        detail = "an expression divides by zero at the ideal or declared values"
    return [*claims, Claim(name, Verdict.UNDECIDED, detail)]
