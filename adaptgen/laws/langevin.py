"""Langevin learning: the estimates diffuse, and in the long run sample a Gibbs law."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import read_count
from adaptgen.laws.slots import Group, Show, Slot, read_scalar
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Apply, Number, View, sqrt


class Langevin(Slot):
    """dθ̂ = −Γ·gradient·dt + √(2Γ/β)·dW, reflected at the boundary of a Projection's set.

    For a fixed loss J the density tends to exp(−βJ), whatever Γ is. One seed gives the same draws in both targets.
    """

    def __init__(self, beta: Any, seed: int = 0) -> None:
        self.beta: sp.Expr = read_scalar(beta, "the inverse temperature beta")
        self.seed = read_count(seed, "the seed", 0, 2**32 - 1)

    def check(self, group: Group) -> None:
        group.require_positive(self.beta, "the inverse temperature beta")

    def first_draw(self, ordinal: int) -> int:
        """Where in the one sequence a model's n-th law starts, so that laws with one seed are independent."""
        return ((self.seed + ordinal * 0x9E3779B1) % 2**32) << 32

    def normals(self, builder: Builder, stream: View, size: int) -> View:
        """Standard normal numbers by the Box-Muller transform. It advances the stream."""
        offsets = builder.table("draw_offsets", np.arange(size, dtype=float), note="each element's place in the stream")
        radius = builder.let("radius", sqrt(-(Apply("log", Apply("uniform", stream, offsets)) * 2)))
        turns = builder.let("turns", Apply("uniform", stream, offsets + size))
        builder.assign(stream, Number(2 * size), accumulate=True)
        return builder.let("draws", radius * Apply("cos_turns", turns))

    def describe(self, show: Show) -> str:
        return f"Langevin noise, at the inverse temperature {show(self.beta)}"
