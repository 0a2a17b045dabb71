"""Random Fourier features for the Gaussian, Laplace and Matérn kernels."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sympy as sp

from adaptgen import limits
from adaptgen.algebra.exact import map_cells, rational, read_cells, read_count
from adaptgen.algebra.floats import Array
from adaptgen.features.bank import Bank, FixedFeatures, column_sums
from adaptgen.features.spectra import LengthScales, read_kernel
from adaptgen.features.structures import PLAIN, Field, read_structure
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Apply, Axis, Expr, Shape, View

_ALIKE = 100  # length scales within this ratio share one reach, which is quicker to test


class Fourier(FixedFeatures):
    """`count` features √(2/K)·M(wₖ)·cos(wₖᵀx + bₖ), with wₖ drawn from the kernel's spectrum and bₖ ~ U(0, 2π).

    For the Gaussian kernel exp(−‖x − y‖²/2ℓ²), wₖ ~ N(0, 1/ℓ²). `length_scale` is ℓ: one number, or one per argument.
    M is 1, or w for a curl-free field, Jw for a symplectic one and ‖w‖(I − wwᵀ/‖w‖²) for a divergence-free one.

    >>> frequencies, phases = Fourier(800, length_scale=0.1).tables(arguments=5)
    >>> frequencies.shape, phases.shape
    ((5, 800), (800,))
    """

    def __init__(
        self, count: int, length_scale: Any = 1, seed: int = 0, structure: Any = None, kernel: Any = "gaussian"
    ) -> None:
        self.count = read_count(count, "the number of features", 1, limits.BANK_NUMBERS)
        self.length_scale, self.seed = LengthScales(length_scale), read_count(seed, "the seed", 0, 2**32 - 1)
        self.structure, self.kernel = read_structure(structure), read_kernel(kernel)
        self.structure.require_smooth(self.kernel)

    def __repr__(self) -> str:
        more = f", structure={self.structure}" * (self.structure is not PLAIN)
        more += f", kernel={self.kernel}" * (not self.kernel.is_gaussian)
        return f"Fourier({self.count}, length_scale={self.length_scale}, seed={self.seed}{more})"

    def fitted(self, arguments: int, outputs: int) -> Self:
        self.length_scale.each(arguments)
        return super().fitted(arguments, 1 if self.structure.field is Field.GRADIENT else outputs)

    def rows(self, outputs: Shape) -> Shape:
        return () if self.structure.field is Field.GRADIENT else outputs

    def tables(self, arguments: int) -> tuple[Array, Array]:
        """w/2π and b/2π: the frequencies and phases in turns, as generated code holds them."""
        # RandomState, because numpy promises never to change its stream.
        random = np.random.RandomState(self.seed)
        phases = random.uniform(size=self.count)
        draws = random.standard_normal((self.count, arguments)).T * self.kernel.stretches(random, self.count)
        scales = 2 * math.pi * self.length_scale.each(arguments)[:, None]
        # Rounded draws are as random, print shorter, and hide the last bit of the machine's logarithm.
        decimals = 6 + max(0, math.ceil(math.log10(scales.max())))
        frequencies = np.round(draws / scales, decimals)
        return frequencies.astype(np.float32).astype(float) if self._is_narrow else frequencies, np.round(phases, 7)

    @property
    def _is_narrow(self) -> bool:
        """A derived field reads its frequencies three times, and that is most of its time unless they are small."""
        return self.structure.field is not Field.PLAIN

    def vector(self, x: Any) -> sp.Matrix:
        point = read_cells(x, "the argument of the features").ravel()
        frequencies, phases = (map_cells(rational, table) for table in self.fitted(point.size, 1).tables(point.size))
        scale = sp.sqrt(sp.Rational(2, self.count))
        return sp.Matrix([scale * sp.cos(2 * sp.pi * turns) for turns in point @ frequencies + phases])

    def matrix(self, x: Any, outputs: int) -> sp.Matrix:
        if self.structure.field is Field.PLAIN:
            return super().matrix(x, outputs)
        features, frequencies = 2 * sp.pi * np.ravel(self.vector(x)), self.tables(outputs)[0]
        exact = map_cells(rational, frequencies)
        if self.structure.field is Field.GRADIENT:
            return sp.Matrix(exact * features)
        across = np.eye(outputs, dtype=int)[..., None] * (exact**2).sum(axis=0) - exact[:, None] * exact
        return sp.Matrix((across * (features / map_cells(rational, _lengths(frequencies)))).reshape(outputs, -1))

    def _reach(self, frequencies: Array) -> Array:
        """Powers of two, at which the largest phase is still rounded to a quarter of a turn or better."""
        scales = self.length_scale.each(len(frequencies))
        units = scales / scales.min() if scales.max() > _ALIKE * scales.min() else np.array(1.0)
        fastest = (np.abs(frequencies.T) * units).sum(axis=1).max()
        return np.array(2.0 ** np.floor(np.log2(units / np.maximum(4 * fastest, 4e-12 * units))))

    def bank(self, builder: Builder, name: str, axis: Axis, arguments: int) -> "FourierBank":
        frequencies, phases = self.tables(arguments)
        field, scale = self.structure.field, float(sp.sqrt(sp.Rational(2, self.count)))
        note, scale = ("", scale) if field is Field.PLAIN else ("2 pi ", math.tau * scale)
        tables = {
            "frequencies": builder.table(
                f"{name}_frequencies",
                frequencies,
                (arguments, axis),
                note="w / (2 pi), in turns",
                narrow=self._is_narrow,
            ),
            # A quarter turn, where the cosine is zero.
            "phases": builder.table(f"{name}_phases", phases, (axis,), note="b / (2 pi), in turns", padding=0.25),
            "scale": builder.table(f"{name}_scale", np.array(scale), note=f"{note}sqrt(2 / number of features)"),
            "reach": builder.table(
                f"{name}_reach",
                self._reach(frequencies),
                note="beyond this, a phase has no correct digit",
                epsilon_power=-1,
            ),
        }
        if field is Field.PLAIN:
            return FourierBank(name, **tables)
        gram = scale**2 * frequencies @ frequencies.T
        gram = gram if field is Field.GRADIENT else np.trace(gram) * np.eye(arguments) - gram
        # In few digits, which every LAPACK agrees on.
        largest = np.array(float(f"{1.01 * np.linalg.eigvalsh(gram)[-1]:.3g}"))
        tables["gain"] = builder.table(f"{name}_largest_gain", largest, note="with every cosine at one")
        if field is Field.GRADIENT:
            return GradientBank(name, **tables)
        lengths = _lengths(frequencies)
        return SolenoidalBank(
            name,
            **tables,
            lengths=builder.table(f"{name}_lengths", lengths, (axis,), note="|frequencies|"),
            reciprocals=builder.table(f"{name}_reciprocals", 1 / lengths, (axis,), note="1 / |frequencies|"),
        )


def _lengths(frequencies: Array) -> Array:
    return np.maximum(np.sqrt(np.square(frequencies).sum(axis=0)), 1e-30)


@dataclass(frozen=True)
class FourierBank(Bank):
    frequencies: View
    phases: View
    formula = "scale * cos(2 pi (frequencies' {arguments} + phases))"

    def activations(self, builder: Builder, arguments: View, lag: float = 0) -> View:
        phase = builder.let(f"{self.name}_phase", self.phases + arguments @ self.frequencies - lag)
        return builder.let(f"{self.name}_feature", Apply("cos_turns", phase))


@dataclass(frozen=True)
class _DerivedBank(FourierBank):
    gain: View

    def largest_gain(self, builder: Builder, arguments: View) -> Expr:
        return self.gain


@dataclass(frozen=True)
class GradientBank(_DerivedBank):
    """Each feature points along its frequency, and has one weight."""

    spread = "frequencies * features"
    summed = "frequencies * (weights * features)"

    def apply(self, builder: Builder, weights: Expr, activations: View) -> Expr:
        return self.frequencies @ builder.let(f"{self.name}_strength", weights * activations)

    def transpose_apply(self, builder: Builder, signal: View, activations: View) -> Expr:
        return builder.let(f"{self.name}_along", signal @ self.frequencies) * activations

    def potential(self, builder: Builder, weights: View, arguments: View) -> Expr:
        sines = self.activations(builder, arguments, lag=0.25)
        return self.scale * builder.let(f"{self.name}_sum", weights @ sines) / math.tau


@dataclass(frozen=True)
class SolenoidalBank(_DerivedBank):
    """Each feature lies across its frequency f: its matrix is |f|·I − f·fᵀ/|f|."""

    lengths: View
    reciprocals: View
    spread = "across * features, where across = |f| I - f f' / |f| for the frequencies f"
    summed = "(across * weights) . features"

    def apply(self, builder: Builder, weights: Expr, activations: View) -> Expr:
        return self._across(builder, weights, column_sums(builder, self.name, self.frequencies * weights)) @ activations

    def transpose_apply(self, builder: Builder, signal: View, activations: View) -> Expr:
        return self._across(builder, signal.column, signal @ self.frequencies) * activations

    def _across(self, builder: Builder, vector: Expr, product: Expr) -> Expr:
        along = builder.let(f"{self.name}_along", product * self.reciprocals)
        return self.lengths * vector - along * self.frequencies
