"""What a scenario expects of its run."""

from typing import Any

import sympy as sp

from adaptgen.algebra.exact import exact, read_cells, read_number
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError


class Expectation:
    """About the samples from `after` to `until` seconds."""

    value: sp.Expr

    def __init__(self, after: Any, until: Any) -> None:
        self.after = float(read_number(after, "after"))
        self.until = float("inf") if until is None else float(read_number(until, "until"))
        if self.until <= self.after:
            raise ModelError(f"the expectation ends at {until} s, before it starts", "make until= later than after=")

    @property
    def span(self) -> str:
        return f" from {self.after:g} s" * (self.after > 0) + f" until {self.until:g} s" * (self.until < float("inf"))


class Always(Expectation):
    """The condition holds at every sample.

    >>> print(Always(abs(sp.Symbol("e", real=True)) < 0.01, after=5))
    |e| < 0.01 from 5 s
    """

    def __init__(self, condition: Any, after: Any = 0, until: Any = None) -> None:
        super().__init__(after, until)
        if not isinstance(condition, sp.logic.boolalg.Boolean) or isinstance(condition, sp.Expr) or not condition.args:
            raise ModelError(f"{condition!r} is not a condition on signals", "compare, as in abs(e) < 0.01")
        self.condition = exact(condition)
        self.value = sp.Piecewise((0, self.condition), (1, True))

    def __str__(self) -> str:
        return text(self.condition) + self.span


class Rms(Expectation):
    """The root mean square of a scalar, or of a vector's length, is below a number."""

    def __init__(self, signal: Any, below: Any, after: Any = 0, until: Any = None) -> None:
        super().__init__(after, until)
        self.cells = read_cells(signal, "the signal of ag.Rms").ravel()
        self.value, self.below = sp.Add(*self.cells**2), float(read_number(below, "below", positive=True))

    def __str__(self) -> str:
        shown = ", ".join(map(text, self.cells[:3])) + ", ..." * (self.cells.size > 3)
        return f"rms({shown}) < {self.below:g}{self.span}"
