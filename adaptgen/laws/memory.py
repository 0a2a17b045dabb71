"""What a regression remembers of past samples."""

from typing import Any

import sympy as sp

from adaptgen import limits
from adaptgen.algebra.exact import read_count, read_number
from adaptgen.algebra.text import text
from adaptgen.laws.slots import Group, Show, Slot, read_scalar


class Memory(Slot):
    pass


class Forgetting(Memory):
    """The loss is the integral of exp(−rate·age)·½·residual² over the past. The rate is per second."""

    def __init__(self, rate: Any) -> None:
        self.rate: sp.Expr = read_scalar(rate, "the rate of forgetting")

    def check(self, group: Group) -> None:
        group.require_positive(self.rate, "the rate of forgetting", zero=True)

    def describe(self, show: Show) -> str:
        return f"integrated over the past, which fades at {show(self.rate)} per second"


class Window(Memory):
    """The loss is the integral of ½·residual² over the last `seconds`."""

    def __init__(self, seconds: Any) -> None:
        self.seconds = read_number(seconds, "the window's length", positive=True)

    def samples(self, group: Group) -> int:
        return max(1, int((self.seconds / group.dt).round()))

    def describe(self, show: Show) -> str:
        return f"integrated over the last {text(self.seconds)} s"


class HistoryStack(Memory):
    """The loss is the sum of ½·residual² over `size` stored points, chosen to raise their least singular value.

    With `window`, each point is the mean of the equation over that many seconds, so that no derivative need be
    measured. An equation that has such a derivative and no filter gets a window of ten samples by default.
    """

    def __init__(self, size: Any, window: Any = None) -> None:
        self.size = read_count(size, "the size of the stack", 1, limits.ELEMENTS)
        self.window = None if window is None else read_number(window, "the stack's window", positive=True)

    def describe(self, show: Show) -> str:
        means = f", each a mean over {text(self.window)} s" if self.window else ""
        return f"summed over a stack of {self.size} points{means}"
