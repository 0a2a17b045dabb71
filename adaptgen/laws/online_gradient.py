"""The geometry of no-regret learning: explicit steps that shrink."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.errors import ModelError
from adaptgen.laws.slots import Chart, Geometry, Group, Show, read_scalar


class OnlineGradient(Geometry):
    """θ ← θ − step/k^decay·gradient at the k-th sample learned from. With a Projection it is greedy projection."""

    def __init__(self, step: Any, decay: Any = 0.5) -> None:
        self.step: sp.Expr = read_scalar(step, "the step")
        self.decay: sp.Expr = read_scalar(decay, "the decay")

    def check(self, group: Group) -> None:
        group.require_positive(self.step, "the step")
        if not 0 <= group.nominal(self.decay, "the decay") <= 1:
            raise ModelError(f"the decay is {float(group.nominal(self.decay, 'it')):g}", "give one from 0 to 1")
        group.rely_on(self.decay >= 0, self.decay <= 1)

    def chart(self, group: Group) -> Chart:
        """The gain is a state of the step, which the design adds."""
        return Chart(np.full(len(group.symbols), sp.S.One))

    def describe(self, show: Show) -> str:
        return f"online gradient: at sample k, an explicit step of {show(self.step)} / k^({show(self.decay)})"
