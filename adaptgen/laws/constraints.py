"""The three ways to keep the estimates to a set."""

from typing import Any

import sympy as sp

from adaptgen.algebra.exact import cells_of, read_cells
from adaptgen.errors import ModelError
from adaptgen.laws.sets import ConvexSet
from adaptgen.laws.slots import Group, Show, Slot, listing, read_scalar
from adaptgen.program.nodes import ZERO, Expr, maximum, minimum, select
from adaptgen.scalar.lowering import Lowering


class Constraint(Slot):
    def __init__(self, set: ConvexSet) -> None:
        if not isinstance(set, ConvexSet):
            raise ModelError(
                f"the set of a constraint is {set!r}",
                "give ag.Box(lower, upper), ag.Ball(radius), ag.Simplex() or ag.Inequalities([...])",
            )
        self.set = set

    def check(self, group: Group) -> None:
        self.set.check(group)


class Projection(Constraint):
    """Each step is the best one that ends in the set, measured in the geometry's own metric."""

    def describe(self, show: Show) -> str:
        return f"projected, in the law's metric, onto {self.set.describe(show)}"


class Barrier(Constraint):
    """Each step is the best one for which every row's slack h keeps h⁺ ≥ exp(−rate·dt)·h.

    That samples dh/dt + rate·h ≥ 0, so the estimates slow down as they near the boundary. With inertia the
    condition is on ψ = dh/dt + rate₁·h, as dψ/dt + rate₂·ψ ≥ 0, and `rate` may be the pair.
    """

    def __init__(self, set: ConvexSet, rate: Any = 10) -> None:
        super().__init__(set)
        self.rates = read_cells(rate, "the barrier's rate").ravel()
        if self.rates.size > 2:
            raise ModelError(f"the barrier has {self.rates.size} rates", "give one, or two for a law with inertia")

    def check(self, group: Group) -> None:
        super().check(group)
        for rate in self.rates:
            group.require_positive(rate, "the barrier's rate")

    def decays(self, lowering: Lowering, dt: sp.Expr) -> list[Expr]:
        """exp(−rate·dt), for each rate."""
        values = (cells_of(sp.exp(-rate * dt)) for rate in self.rates)
        note = "the share of its slack that a barrier keeps over one sample"
        return [
            lowering.builder.constant("barrier_decay", value, note)
            if value.item().is_number
            else lowering.let("decay", value)
            for value in values
        ]

    def level(self, decays: list[Expr], now: Expr, earlier: Expr | None) -> Expr:
        """The most that each row may be after this step, from its values now and, with inertia, a sample ago."""
        first, second = decays[0], decays[-1]
        level = first * now
        if earlier:
            level += second * minimum(now - first * earlier, ZERO)
            # The slack is never made to grow. That would do work on the tuner, and in a curved set may be impossible.
            level = maximum(level, now)
        return select(level < 0, level, ZERO)

    def describe(self, show: Show) -> str:
        return f"kept by a barrier of rate {listing(self.rates, show)} per second within {self.set.describe(show)}"


class PrimalDual(Constraint):
    """A multiplier λ for each row adds μ·∇g to the gradient, with μ = max(0, λ + ρ·g) and dλ/dt = gain·(μ − λ)/ρ.

    The estimates may leave the set on the way. Without the penalty ρ they would swing about the boundary for ever
    in a direction that the data leave free. Its default damps that swing critically.
    """

    def __init__(self, set: ConvexSet, gain: Any = 1, penalty: Any = None) -> None:
        super().__init__(set)
        self.gain: sp.Expr = read_scalar(gain, "the multipliers' gain")
        self.penalty = None if penalty is None else read_scalar(penalty, "the penalty")

    def check(self, group: Group) -> None:
        super().check(group)
        group.require_positive(self.gain, "the multipliers' gain")
        if self.penalty is not None:
            group.require_positive(self.penalty, "the penalty")

    def stiffness(self, group: Group, reach: float) -> sp.Expr:
        """ρ + dt·gain, with which an implicit step sees a row. `reach` is ∇gᵀΓ∇g, at the start."""
        critical = sp.Rational(f"{2 * (float(group.nominal(self.gain, 'the gain')) / reach) ** 0.5:.3g}")
        return (critical if self.penalty is None else self.penalty) + group.interval * self.gain

    def describe(self, show: Show) -> str:
        return f"drawn by multipliers of gain {show(self.gain)} into {self.set.describe(show)}"
