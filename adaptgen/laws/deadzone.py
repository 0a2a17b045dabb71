"""A deadzone: no learning while the error is small enough to be noise."""

from typing import Any

import sympy as sp

from adaptgen.laws.slots import Group, Show, Slot, read_scalar


class Deadzone(Slot):
    """Multiplies the law by σ′(Q), which is zero while Q ≤ width and rises to 1.

    Q is the Lyapunov function or, without one, the loss. By default σ = (√Q − √width)². With `smoothing`, σ′ rises
    in a straight line and reaches 1 at width + 2·smoothing, so that its steepness does not depend on the width.

    >>> Deadzone(1).pace(sp.Integer(4)), Deadzone(1, smoothing=3).pace(sp.Integer(4))
    (1/2, 1/2)
    """

    def __init__(self, width: Any, smoothing: Any = None) -> None:
        self.width: sp.Expr = read_scalar(width, "the width of the deadzone")
        self.smoothing = None if smoothing is None else read_scalar(smoothing, "the smoothing of the deadzone")

    def check(self, group: Group) -> None:
        group.require_positive(self.width, "the width of the deadzone")
        if self.smoothing is not None:
            group.require_positive(self.smoothing, "the smoothing of the deadzone")

    def pace(self, level: sp.Expr) -> sp.Expr:
        if self.smoothing is not None:
            return sp.Min(sp.Max(level - self.width, 0) / (2 * self.smoothing), 1)
        # A quotient of two equal numbers is exactly 1, so that the pace is exactly zero inside.
        return 1 - sp.Pow(sp.Max(level / self.width, 1), -sp.S.Half)

    def describe(self, show: Show) -> str:
        return f"deadzone: nothing is learned while its level is at most {show(self.width)}"
