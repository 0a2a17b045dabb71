"""The objective of identification: make an equation hold."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, read_cells
from adaptgen.algebra.signs import Positivity, positivity
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.memory import Memory
from adaptgen.laws.slots import Group, Objective, Show, listing, read_scalar


class Regression(Objective):
    """Estimates descend ½·Σ weight·residual², where a residual is an equation's left side less its right.

    `equation` is a `sympy.Eq` of scalars or matrices, or a list of them. `weight` is one value, or one for each.
    `filter` is the bandwidth, in rad/s, of a low-pass filter on every term, through which the equation may hold
    derivatives that are not measured. `memory` lets past samples count too.

    >>> a, x, y = sp.symbols("a x y", real=True)
    >>> Regression(sp.Eq(y, a * x)).misses()
    [-a*x + y]
    """

    def __init__(self, equation: Any, filter: Any = None, memory: Memory | None = None, weight: Any = 1) -> None:
        if not isinstance(memory, Memory | None):
            raise ModelError(
                f"memory is {memory!r}", "give ag.Window(seconds), ag.Forgetting(rate) or ag.HistoryStack(size)"
            )
        self.filter = None if filter is None else read_scalar(filter, "the filter's bandwidth")
        self.memory = memory
        equations = equation if isinstance(equation, list | tuple) and equation else [equation]
        self.sides = cells_of([list(pair) for each in equations for pair in np.broadcast(*_sides(each))])
        self.residuals: Cells = cells_of([left - right for left, right in self.sides])
        self.weights = read_cells(weight, "the weight")
        if self.weights.ndim > 1 or self.weights.size not in (1, self.residuals.size):
            raise ModelError(
                f"the weight has shape {self.weights.shape}, for {self.residuals.size} equations",
                "give one weight, or a list with one for each equation",
            )

    def check(self, group: Group) -> None:
        if self.filter is not None:
            group.require_positive(self.filter, "the filter's bandwidth")
        if self.memory:
            self.memory.check(group)
        for weight in dict.fromkeys(self.weights.flat):
            value = weight.xreplace(group.tunables)
            if not value.is_nonnegative and positivity(value, (), {}) is Positivity.UNPROVED:
                raise ModelError(f"the weight {text(weight)} can be negative", "give a weight that never is")

    def misses(self) -> list[sp.Expr]:
        return list(self.residuals)

    def describe(self, show: Show) -> str:
        weight = "" if set(self.weights.flat) == {1} else f", with weight {listing(self.weights, show)}"
        weight += f", {self.memory.describe(show)}" if self.memory else ""
        weight += f", with every term filtered at {show(self.filter)} rad/s" if self.filter is not None else ""
        return f"loss = residual^2 / 2{weight}, where residual = {listing(self.residuals, show)}"


def _sides(equation: Any) -> tuple[Cells, Cells]:
    if isinstance(equation, bool | sp.logic.boolalg.Boolean) and not isinstance(equation, sp.Eq | sp.Expr):
        raise ModelError(
            f"the regression's equation is {equation}, which is not an equation between signals",
            "write sp.Eq(left, right), with sides of one shape; == compares expressions and gives True or False",
        )
    if not isinstance(equation, sp.Eq):
        return read_cells(equation, "the regression's residual"), cells_of(sp.S.Zero)
    left, right = (read_cells(side, "the regression's equation") for side in equation.args)
    return left, right
