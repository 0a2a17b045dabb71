"""The exact nonparametric input: a kernel at every point that the arguments have passed."""

import re
from copy import copy
from typing import Any, Self

import numpy as np
import sympy as sp

from adaptgen import limits
from adaptgen.algebra.exact import read_count
from adaptgen.errors import ModelError
from adaptgen.features.bank import Features, column_sums
from adaptgen.features.spectra import LengthScales, read_kernel
from adaptgen.features.structures import PLAIN, Field, read_structure
from adaptgen.features.written_kernel import WrittenKernel
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Apply, Expr, Number, View, minimum, sqrt
from adaptgen.program.operations import DECAY_POWER
from adaptgen.program.statements import Support
from adaptgen.scalar.lowering import Lowering

_FARTHEST = 80  # exp(−s) is cut to zero well before this, and its polynomial must not overflow


class Kernel(Features):
    """ĥ(x) = Σₖ K(x, zₖ)·cₖ. Each sample adds its arguments as a centre zₖ, with its step as the coefficient cₖ.

    The exact form holds `capacity` centres, by default enough for the longest scenario, and then reports that it is
    full. With a `budget` it merges centres instead, and runs for ever. `kernel` may be a function of two points.

    >>> Kernel(length_scale=0.1, budget=256)
    Kernel(length_scale=0.1, budget=256)
    """

    def __init__(
        self,
        length_scale: Any = 1,
        capacity: int | None = None,
        budget: int | None = None,
        structure: Any = None,
        kernel: Any = "gaussian",
    ) -> None:
        if capacity is not None and budget is not None:
            raise ModelError("a kernel has both a capacity and a budget", "give one: only a budget merges centres")
        self.length_scale, self.structure, self.merges = LengthScales(length_scale), read_structure(structure), False
        self.count = 0  # until the scenarios are known
        if budget is not None:
            self.count, self.merges = read_count(budget, "the budget", 2, limits.BANK_NUMBERS), True
        elif capacity is not None:
            self.count = read_count(capacity, "the capacity", 1, limits.BANK_NUMBERS)
        self.function = kernel if callable(kernel) and not isinstance(kernel, type) else None
        self.written: WrittenKernel | None = None
        self.kernel = read_kernel("gaussian" if self.function else kernel, ", or a function of two points")
        self.kernel.require_closed_form()
        self.structure.require_smooth(self.kernel)

    def __repr__(self) -> str:
        return self._described(f", {'budget' if self.merges else 'capacity'}={self.count}" * bool(self.count))

    @property
    def identity(self) -> str:
        """Centres mean the same however many there is room for. A checksum would depend on sympy's version."""
        return re.sub(r"; checksum \w+", "", self._described(""))

    def _described(self, more: str) -> str:
        more += f", structure={self.structure}" * (self.structure is not PLAIN)
        more += f", kernel={self.written or self.kernel}" * bool(self.written or not self.kernel.is_gaussian)
        return f"Kernel(length_scale={self.length_scale}{more})"

    def fitted(self, arguments: int, outputs: int) -> Self:
        scales, own = self.length_scale.each(arguments), copy(super().fitted(arguments, outputs))
        if self.function and not self.written:
            own.written = WrittenKernel(self.function, scales, outputs, self.structure.field)
        return own

    def holding(self, samples: int, arguments: int, outputs: int) -> "Kernel":
        """With room for that many samples."""
        what, numbers = "the count of numbers in a kernel for the longest scenario", samples * (arguments + 1 + outputs)
        limits.require_at_most(numbers, limits.BANK_NUMBERS, what, "give it a budget= of centres")
        own = copy(self)
        own.count = samples
        return own


class KernelSum:
    """A kernel's sum over its centres, in a program."""

    def __init__(self, lowering: Lowering, name: str, kernel: Kernel, centers: View, coefficients: View) -> None:
        self.lowering, self.name, self.kernel = lowering, name, kernel
        self.centers, self.coefficients = centers, coefficients
        assert isinstance(centers.shape[0], int)
        scales = kernel.length_scale.each(centers.shape[0])
        self.sharpnesses = scales**-2
        table = self.builder.table
        self.sharpness = table(
            f"{name}_sharpness", self.sharpnesses if np.ptp(scales) else np.array(scales[0] ** -2), note="1 / length^2"
        )
        note = "beyond this, a distance has no correct digit"
        self.reach = table(f"{name}_reach", np.array(min(scales.max(), 1e9)), note=note, epsilon_power=-1)
        self.cutoff = table(
            f"{name}_cutoff", np.array(DECAY_POWER), logarithmic=True, note="the kernel is zero below this exponent"
        )

    @property
    def builder(self) -> Builder:
        return self.lowering.builder

    def squared_distances(self, offsets: Expr, factor: float = 1) -> Expr:
        """In length scales and times a factor, for a vector or along the bank."""
        squares = Apply("square", offsets)
        if self.sharpness.shape:
            return (self.sharpness @ squares) * factor
        return self.sharpness * factor * column_sums(self.builder, self.name, squares)

    def value(self, point: View) -> Expr:
        field, coefficients = self.kernel.structure.field, self.coefficients
        if self.kernel.written:
            return self.kernel.written.value(self.lowering, self.name, point, self.centers, coefficients)
        if field is Field.PLAIN:
            return self._let("sum", coefficients @ self._profiles(point.column - self.centers, 0)[0])
        lean, along, (first, second) = self._derivatives(point)
        if field is Field.SOLENOIDAL:
            bend = second * column_sums(self.builder, self.name, Apply("square", lean))
            trace = self._let("trace", first * float(self.sharpnesses.sum()) - bend)
        bent = self._let("bent", second * along)
        gradient = self.sharpness * self._let("sum", coefficients @ first) - self._let("bent_sum", lean @ bent)
        return gradient if field is Field.GRADIENT else self._let("trace_sum", coefficients @ trace) - gradient

    def potential(self, point: View) -> Expr:
        if self.kernel.written:
            return self.kernel.written.potential(self.lowering, self.name, point, self.centers, self.coefficients)
        _, along, (first, _) = self._derivatives(point)
        return self._let("sum", along @ first)

    def largest_gain(self, point: View) -> Expr:
        """At least the largest eigenvalue of K(x, x)."""
        if self.kernel.written:
            return self.kernel.written.largest_gain(self.lowering, point)
        field, s = self.kernel.structure.field, sp.Dummy()
        if field is Field.PLAIN:
            return Number(1)
        each = self.sharpnesses if field is Field.GRADIENT else self.sharpnesses.sum() - self.sharpnesses
        return Number(float(self.kernel.kernel.polynomial(s, 1).subs(s, 0) * each.max()))

    def _derivatives(self, point: View) -> tuple[View, View, list[View]]:
        """With ρ = (x − z)/ℓ², the Hessian of the kernel is second·ρρᵀ − first/ℓ². Gives ρ, ρᵀc and those two."""
        offsets = self._let("offset", point.column - self.centers)
        profiles = self._profiles(offsets, 1, 2)
        lean = self._let("lean", (self.sharpness.column if self.sharpness.shape else self.sharpness) * offsets)
        return lean, self._let("along", column_sums(self.builder, self.name, lean * self.coefficients)), profiles

    def _profiles(self, offsets: Expr, *orders: int) -> list[View]:
        kernel, s = self.kernel.kernel, sp.Dummy(real=True)
        if kernel.is_gaussian:
            exponent = self._let("exponent", -self.squared_distances(offsets, 0.5))
        else:
            distance = sqrt(self.squared_distances(offsets, float(2 * kernel.nu)))
            exponent = self._let("exponent", -minimum(distance, Number(_FARTHEST)))
        self.builder.emit(Support(exponent > self.cutoff))
        bell = self._let("kernel", Apply("decay", exponent))
        polynomials = (sp.horner(kernel.polynomial(s, order)) for order in orders)
        return [
            bell if each == 1 else self._let("profile", self.lowering.spread(each, {s: -exponent}) * bell)
            for each in polynomials
        ]

    def _let(self, suffix: str, value: Expr) -> View:
        return self.builder.let(f"{self.name}_{suffix}", value)
