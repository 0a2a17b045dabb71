"""Leakage: a pull towards a prior value, which bounds the estimates without excitation at the price of a bias."""

from typing import Any

import sympy as sp

from adaptgen.algebra.exact import Cells, read_cells
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Cost, Group, Show, Slot, listing, read_scalar


class Leakage(Slot):
    """Adds κ·(θ̂ − center) to the gradient. A subclass gives κ, which must never be negative."""

    def __init__(self, sigma: Any, center: Any = 0) -> None:
        self.sigma: sp.Expr = read_scalar(sigma, "sigma")
        self.center: Cells = read_cells(center, "the center of the leakage")

    def strength(self, estimates: list[sp.Symbol], error: sp.Expr | None) -> sp.Expr:
        """κ, from the estimates and from the length of the error, if the objectives have one."""
        raise NotImplementedError

    def check(self, group: Group) -> None:
        group.require_positive(self.sigma, "sigma", zero=True)
        for symbol, center in zip(group.symbols, group.spread(self.center, "the center of the leakage"), strict=True):
            group.nominal(center, "the center of the leakage")
            if symbol in group.banks and center != 0:
                raise ModelError(f"the weights of {symbol} can leak only towards zero", "give them the center 0")

    def describe(self, show: Show) -> str:
        return f"leakage towards {listing(self.center, show)}"


class SigmaModification(Leakage):
    """κ = σ. On a regression with Gramian G the estimates rest at (G + σI)⁻¹Gθ*."""

    def strength(self, estimates: list[sp.Symbol], error: sp.Expr | None) -> sp.Expr:
        return self.sigma


class EModification(Leakage):
    """κ = σ·‖e‖, so the pull ends when the error does. Without a tracking error, e is the regression's residual."""

    def strength(self, estimates: list[sp.Symbol], error: sp.Expr | None) -> sp.Expr:
        if error is None:
            raise ModelError(
                "e-modification scales with an error, and a Loss has none",
                "use ag.SigmaModification, or state the objective as an ag.Regression",
            )
        return self.sigma * error


class Regularizer(Slot):
    """Adds the gradient of a convex R(θ̂). Unlike a Loss, it is not expected to be least at the ideal values."""

    def __init__(self, expr: Any) -> None:
        self.value: sp.Expr = read_scalar(expr, "the regularizer")

    def check(self, group: Group) -> None:
        if not self.value.has(*group.symbols):
            raise ModelError("the regularizer does not depend on these estimates", "write it in terms of them")

    def costs(self) -> list[Cost]:
        return [Cost("regularizer", self.value)]

    def describe(self, show: Show) -> str:
        return f"regularizer = {show(self.value)}"
