"""The set that the user writes out: smooth convex inequalities, and linear equalities."""

from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from adaptgen import limits
from adaptgen.algebra.calculus import may_jump
from adaptgen.algebra.convexity import gradient_of
from adaptgen.algebra.exact import Cells, cells_of, read_cells
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.sets import ConvexSet
from adaptgen.laws.slots import Group, Show, read_scalar


class Inequalities(ConvexSet):
    """A list of convex conditions, such as `a + b <= 1` or a linear `sympy.Eq`. A bare expression g means g ≤ 0.

    >>> a, b = sp.symbols("a b", real=True)
    >>> Inequalities([a >= b, sp.Matrix([a - 1, -b])]).values.tolist()
    [-a + b, a - 1, -b]
    """

    def __init__(self, conditions: Any) -> None:
        if isinstance(conditions, list | tuple):
            _require_few(len(conditions))
        self.values: Cells = cells_of(_read_conditions(conditions))
        if not self.values.size:
            raise ModelError("there are no inequalities", "list some, as in Inequalities([a + b <= 1])")

    def rows(self, group: Group) -> list[sp.Expr]:
        rows = list(
            dict.fromkeys(
                row
                for value in self.values
                if not (value.is_number and value <= 0)
                for row in _without_kinks(value, group.symbols)
            )
        )
        _require_few(len(rows))
        return rows

    def check(self, group: Group) -> None:
        if not self.rows(group):
            raise ModelError("the inequalities always hold", "write them in terms of the estimates")
        for row in self.rows(group):
            if not row.has(*group.symbols):
                raise ModelError(f"the inequality {text(row)} <= 0 does not involve these estimates", "remove it")
            if may_jump([row, *gradient_of(row, group.symbols)], group.symbols):
                raise ModelError(
                    f"the inequality {text(row)} <= 0 is not smooth, and cannot be split into convex pieces that are",
                    "list each smooth piece as an inequality of its own; a tunable factor needs positive=True",
                )

    def describe(self, show: Show) -> str:
        shown = ", ".join(f"{show(value)} <= 0" for value in self.values[:4])
        return (
            f"the set where {shown}"
            if self.values.size <= 4 and len(shown) < 120
            else f"{self.values.size} inequalities"
        )


def _require_few(count: int) -> None:
    limits.require_at_most(count, limits.INEQUALITIES, "the number of inequalities", "use fewer")


def _read_conditions(condition: Any) -> list[sp.Expr]:
    if isinstance(condition, list | tuple | sp.And):
        return [row for each in getattr(condition, "args", condition) for row in _read_conditions(each)]
    if condition is True or condition is sp.true:
        return []
    if isinstance(condition, sp.Eq):
        rows = list(np.ravel(read_cells(condition.lhs, "an equality") - read_cells(condition.rhs, "an equality")))
        return [*rows, *(-row for row in rows)]
    if isinstance(condition, sp.Le | sp.Lt | sp.Ge | sp.Gt):
        return [read_scalar(condition.lts - condition.gts, "an inequality")]
    if condition is False or condition is sp.false:
        raise ModelError("the set is empty: one of its conditions is always false", "for an equality write sp.Eq(a, b)")
    if isinstance(condition, sp.Or | sp.Ne):
        raise ModelError(f"the condition {condition} does not describe a convex set", "list inequalities that all hold")
    return list(read_cells(condition, "an inequality").flat)


def _without_kinks(row: sp.Expr, symbols: list[sp.Symbol]) -> list[sp.Expr]:
    """Rows that together say the same, with each convex Abs, Max or Min replaced by its cases."""
    choices, count = [], 1
    for term in sp.Add.make_args(row):
        factor, body = term.as_independent(*symbols, as_Add=False)
        cases = [term]
        if isinstance(body, sp.Abs) and factor.is_positive:
            cases = [factor * body.args[0], -factor * body.args[0]]
        elif (isinstance(body, sp.Max) and factor.is_positive) or (isinstance(body, sp.Min) and factor.is_negative):
            cases = [factor * arg for arg in body.args]
        choices.append([row for case in cases for row in _without_kinks(case, symbols)] if len(cases) > 1 else cases)
        count *= len(choices[-1])
        limits.require_at_most(
            count,
            limits.INEQUALITIES,
            "the count of smooth pieces so far in one inequality",
            "write an estimate as the difference of two that are not negative, in place of its abs",
        )
    return [sp.Add(*terms) for terms in product(*choices)]
