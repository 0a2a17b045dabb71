"""A limit on the time that a piece of algebra may take. The slow loops check it as they go."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


class TooLargeError(Exception):
    """Multiplying the expression out would take too long."""


class OutOfTimeError(Exception):
    """Not a TooLargeError: a method that gives way to a weaker one would make the verdict depend on the machine."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if time.monotonic() > _deadline.get():
        raise OutOfTimeError
