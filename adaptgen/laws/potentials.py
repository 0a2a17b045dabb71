"""Potentials that are a sum over the elements, and whose mirror map has a closed form."""

from typing import Any

import sympy as sp

from adaptgen.algebra.exact import read_number
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Show, Slot


class Potential(Slot):
    """ψ(θ) = Σ f(θᵢ), given by f′, which must be increasing and reach every real number, and by its inverse."""

    def slope(self, x: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def inverse(self, z: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def first_weight(self, features: int) -> sp.Expr:
        """Where each weight of a bank starts."""
        return sp.S.Zero


class PNorm(Potential):
    """ψ = Σ |θᵢ|ᵖ/p, for p > 1. Near 1 it favours few large estimates, and above 2 many of one size.

    >>> PNorm(1.5).inverse(sp.Symbol("z", real=True))
    z*Abs(z)
    """

    def __init__(self, p: Any) -> None:
        self.p = read_number(p, "p")
        if not self.p > 1:
            raise ModelError(
                f"PNorm({p}) is not strictly convex, so it has no mirror map",
                "give p above 1; for sparse estimates use PNorm(1.1) or Hypentropy(beta) with a small beta",
            )

    def slope(self, x: sp.Expr) -> sp.Expr:
        return _signed_power(x, self.p - 1)

    def inverse(self, z: sp.Expr) -> sp.Expr:
        return _signed_power(z, 1 / (self.p - 1))

    def describe(self, show: Show) -> str:
        return f"the sum of |estimate|^p / p, with p = {show(self.p)}"


class Entropy(Potential):
    """ψ = Σ θᵢ·log θᵢ − θᵢ. Estimates stay positive, and change in proportion to their size."""

    def slope(self, x: sp.Expr) -> sp.Expr:
        return sp.log(x)

    def inverse(self, z: sp.Expr) -> sp.Expr:
        return sp.exp(z)

    def first_weight(self, features: int) -> sp.Expr:
        # The size that the weights of a function of unit norm have. Their sum over the features is small.
        return 1 / sp.sqrt(features)

    def describe(self, show: Show) -> str:
        return "the sum of estimate * (log(estimate) - 1)"


class Hypentropy(Potential):
    """ψ = Σ θᵢ·asinh(θᵢ/β) − √(θᵢ² + β²). It is Euclidean below β, and like entropy, of either sign, above."""

    def __init__(self, beta: Any) -> None:
        self.beta = read_number(beta, "beta", positive=True)

    def slope(self, x: sp.Expr) -> sp.Expr:
        return sp.asinh(x / self.beta)

    def inverse(self, z: sp.Expr) -> sp.Expr:
        return self.beta * sp.sinh(z)

    def describe(self, show: Show) -> str:
        return f"hypentropy, with beta = {show(self.beta)}"


def _signed_power(x: sp.Expr, power: sp.Expr) -> sp.Expr:
    return x * sp.Abs(x) ** (power - 1) if power >= 1 else sp.sign(x) * sp.Abs(x) ** power
