"""Gaussian radial basis functions at given centres."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import rational, read_cells
from adaptgen.algebra.floats import Array
from adaptgen.errors import ModelError
from adaptgen.features.bank import Bank, FixedFeatures, column_sums
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import ONE, ZERO, Apply, Axis, Expr, View, maximum, minimum

_RANGE = 1e15  # of lengths and of their ratios, so that every square is a float32
_LISTED = 8  # numbers that are short enough to show in comments


class RadialBasis(FixedFeatures):
    """The features φᵢ(x) = exp(−‖x − cᵢ‖²/σᵢ²). `centers` has a row for each, and `widths` is one σ or one for each.

    >>> RadialBasis([-1, 1], widths=0.5).vector(sp.Symbol("x")).T
    Matrix([[exp(-4*(x + 1)**2), exp(-4*(x - 1)**2)]])
    """

    def __init__(self, centers: Any, widths: Any) -> None:
        self.centers = _read(centers, "centers")
        self.count, given = len(self.centers), _read(widths, "widths")
        if given.shape not in ((1, 1), (self.count, 1)):
            raise ModelError(
                f"widths has shape {np.shape(widths)} for {self.count} centers",
                "give one width, or one for each center",
            )
        if given.min() <= 0:
            raise ModelError(f"a width is {given.min():g}, which is not a positive number", "give positive widths")
        if max(np.abs(self.centers).max(), given.max(), 1) > _RANGE * min(given.min(), 1):
            raise ModelError("the centers and widths span more than 15 decades", "rescale the function's arguments")
        self.widths = np.broadcast_to(given[:, 0], self.count)

    def __repr__(self) -> str:
        centers = self.centers[:, 0] if self.centers.shape[1] == 1 else self.centers
        widths = self.widths if np.ptp(self.widths) else self.widths[0]
        if centers.size <= _LISTED:
            return f"RadialBasis({centers.tolist()}, widths={widths.tolist()})"
        digest = hashlib.sha256(np.column_stack([centers, self.widths]).astype("<f8").tobytes()).hexdigest()
        return f"RadialBasis({self.count} centers, checksum {digest[:12]})"

    def vector(self, x: Any) -> sp.Matrix:
        point = read_cells(x, "the argument of the features").ravel()
        self.fitted(point.size, 1)
        return sp.Matrix(
            [
                sp.exp(-sum((a - rational(c)) ** 2 for a, c in zip(point, center, strict=True)) / rational(width) ** 2)
                for center, width in zip(self.centers.tolist(), self.widths.tolist(), strict=True)
            ]
        )

    def fitted(self, arguments: int, outputs: int) -> Self:
        if self.centers.shape[1] != arguments:
            raise ModelError(
                f"each center has {self.centers.shape[1]} coordinates for a function of {arguments} arguments",
                "give centers a row for each feature and a column for each argument",
            )
        return super().fitted(arguments, outputs)

    def bank(self, builder: Builder, name: str, axis: Axis, arguments: int) -> "RadialBank":
        # Ten widths from its centre a feature is zero. The second term keeps that margin when it is rounded.
        margin = max(10 * self.widths.max(), 1e-3 * np.abs(self.centers).max())
        lower, upper = self.centers.min(axis=0) - margin, self.centers.max(axis=0) + margin
        sharpness, note = self.widths**-2, "1 / width^2"
        return RadialBank(
            name,
            ONE,
            builder.table(
                f"{name}_reach", np.array(2 * np.abs([lower, upper]).max()), note="only NaN is not below this"
            ),
            builder.table(
                f"{name}_centers",
                self.centers.T,
                (arguments, axis),
                note="centers of the features; padding lies out of the arguments' range",
                padding=float(upper.max() + margin),
            ),
            builder.table(f"{name}_sharpness", sharpness, (axis,), note=note, padding=float(sharpness.min()))
            if np.ptp(sharpness)
            else builder.table(f"{name}_sharpness", np.array(sharpness[0]), note=note),
            builder.table(f"{name}_lower", lower, note="below this, every feature is zero"),
            builder.table(f"{name}_upper", upper, note="above this, every feature is zero"),
            builder.table(
                f"{name}_tail", np.array(1.0), epsilon_power=2, note="cut from each feature, to avoid slow denormals"
            ),
        )


@dataclass(frozen=True)
class RadialBank(Bank):
    centers: View
    sharpness: View
    lower: View
    upper: View
    tail: View
    formula = "positive part of exp(-sharpness * |{arguments} - centers|^2) - tail"

    def prepare(self, builder: Builder, arguments: View) -> View:
        return builder.let(f"{self.name}_point", minimum(maximum(arguments, self.lower), self.upper))

    def activations(self, builder: Builder, arguments: View) -> View:
        if arguments.shape == (1,):
            squares: Expr = Apply("square", arguments[0] - self.centers[0])
        else:
            squares = column_sums(builder, self.name, Apply("square", arguments.column - self.centers))
        exponent = builder.let(f"{self.name}_exponent", self.sharpness * builder.let(f"{self.name}_square", squares))
        bell = builder.let(f"{self.name}_bell", Apply("exp", -exponent) - self.tail)
        return builder.let(f"{self.name}_feature", maximum(bell, ZERO))


def _read(value: Any, what: str) -> Array:
    """As a matrix with a row for each feature."""
    try:
        array = np.array(value, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise ModelError(f"{what} is not an array of numbers", "give numbers, in rows of one length") from None
    if array.ndim > 2 or not array.size:
        raise ModelError(f"{what} has shape {array.shape}", "give a number or a row for each feature")
    if not np.isfinite(array).all():
        raise ModelError(f"{what} holds {array[~np.isfinite(array)][0]}", "give finite numbers")
    return array.reshape(len(array), -1)
