"""Random Fourier features for the Gaussian kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen import limits
from adaptgen.algebra.exact import cells_of, map_cells, rational, read_cells, read_count, read_number
from adaptgen.errors import ModelError
from adaptgen.features.bank import Bank, Features
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import Apply, Axis, View


class Fourier(Features):
    """`count` features φₖ(x) = √(2/K)·cos(wₖᵀx + bₖ), with wₖ ~ N(0, 1/ℓ²) and bₖ ~ U(0, 2π).

    The sum of φₖ(x)φₖ(y) tends to exp(−‖x − y‖²/2ℓ²). `length_scale` is ℓ: one number, or one per argument.

    >>> frequencies, phases = Fourier(800, length_scale=0.1).tables(arguments=5)
    >>> frequencies.shape, phases.shape
    ((5, 800), (800,))
    """

    def __init__(self, count: int, length_scale: Any = 1, seed: int = 0) -> None:
        self.count = read_count(count, "the number of features", 1, limits.BANK_NUMBERS)
        scales = read_cells(length_scale, "length_scale").flat
        self.length_scale = tuple(float(read_number(s, "length_scale", positive=True)) for s in scales)
        self.seed = read_count(seed, "the seed", 0, 2**32 - 1)

    def __repr__(self) -> str:
        scale = self.length_scale[0] if len(self.length_scale) == 1 else list(self.length_scale)
        return f"Fourier({self.count}, length_scale={scale}, seed={self.seed})"

    def check(self, arguments: int, outputs: int) -> None:
        if len(self.length_scale) not in (1, arguments):
            raise ModelError(
                f"length_scale has {len(self.length_scale)} entries for a function of {arguments} arguments",
                "give one length scale, or one for each argument",
            )
        super().check(arguments, outputs)

    def tables(self, arguments: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """w/2π and b/2π: the frequencies and phases in turns, as generated code holds them."""
        # RandomState, because numpy promises never to change its stream.
        random = np.random.RandomState(self.seed)
        phases = random.uniform(size=self.count)
        normal = random.standard_normal((self.count, arguments)).T
        scales = 2 * math.pi * np.array(self.length_scale)[:, None]
        # Rounded draws are as random, print shorter, and hide the last bit of the machine's logarithm.
        decimals = 6 + max(0, math.ceil(math.log10(scales.max())))
        return np.round(normal / scales, decimals), np.round(phases, 7)

    def vector(self, x: Any) -> sp.Matrix:
        point = read_cells(x, "the argument of the features").ravel()
        self.check(point.size, 1)
        frequencies, phases = (map_cells(rational, table) for table in self.tables(point.size))
        scale = sp.sqrt(sp.Rational(2, self.count))
        return sp.Matrix([scale * sp.cos(2 * sp.pi * turns) for turns in point @ frequencies + phases])

    def bank(self, builder: Builder, name: str, axis: Axis, arguments: int) -> "FourierBank":
        frequencies, phases = self.tables(arguments)
        scale = cells_of(sp.sqrt(sp.Rational(2, self.count)))
        # A power of two, at which the largest phase is still rounded to a quarter of a turn or better.
        reach = np.array(2.0 ** -math.ceil(math.log2(4 * max(np.abs(frequencies).sum(axis=0).max(), 1e-12))))
        return FourierBank(
            name,
            frequencies=builder.table(
                f"{name}_frequencies", frequencies, (arguments, axis), note="w / (2 pi), in turns"
            ),
            # A quarter turn, where the cosine is zero.
            phases=builder.table(f"{name}_phases", phases, (axis,), note="b / (2 pi), in turns", padding=0.25),
            scale=builder.table(f"{name}_scale", scale.astype(float), note="sqrt(2 / number of features)"),
            reach=builder.table(
                f"{name}_reach", reach, note="beyond this, a phase has no correct digit", epsilon_power=-1
            ),
        )


@dataclass(frozen=True)
class FourierBank(Bank):
    frequencies: View
    phases: View
    formula = "scale * cos(2 pi (frequencies' {arguments} + phases))"

    def activations(self, builder: Builder, arguments: View) -> View:
        phase = builder.let(f"{self.name}_phase", self.phases + arguments @ self.frequencies)
        return builder.let(f"{self.name}_feature", Apply("cos_turns", phase))
