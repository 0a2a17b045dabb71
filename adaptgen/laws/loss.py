"""The plainest objective: an expression to lower."""

from typing import Any

import sympy as sp

from adaptgen.laws.slots import Cost, Objective, Show, read_scalar


class Loss(Objective):
    """Estimates descend ∂L/∂θ̂, where L may also depend on whatever the step knows.

    >>> a, y = sp.symbols("a y", real=True)
    >>> Loss((a - y) ** 2 / 2).costs()[0].value
    (a - y)**2/2
    """

    def __init__(self, expr: Any) -> None:
        self.value: sp.Expr = read_scalar(expr, "the loss")

    def costs(self) -> list[Cost]:
        return [Cost("loss", self.value)]

    def describe(self, show: Show) -> str:
        return f"loss = {show(self.value)}"
