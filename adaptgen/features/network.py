"""A fully connected neural network, and its tangent features."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from adaptgen import limits
from adaptgen.algebra.exact import read_count
from adaptgen.algebra.floats import Array
from adaptgen.errors import ModelError
from adaptgen.features.bank import Features
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, View, select

Let = Callable[[str, Expr], View]


@dataclass(frozen=True)
class Layer:
    """A hidden layer's values at one point."""

    drive: View
    value: View
    slope: Expr


def _swish(let: Let, z: View) -> Layer:
    gate = let("gate", Apply("logistic", z))
    value = let("unit", z * gate)
    return Layer(z, value, gate + value * (ONE - gate))


def _sigmoid(let: Let, z: View) -> Layer:
    value = let("unit", Apply("logistic", z))
    return Layer(z, value, value - Apply("square", value))


def _tanh(let: Let, z: View) -> Layer:
    value = let("unit", Apply("tanh_inline", z))
    return Layer(z, value, ONE - Apply("square", value))


def _relu(let: Let, z: View) -> Layer:
    return Layer(z, let("unit", Apply("max_inline", z, ZERO)), select(z > 0, ONE, ZERO))


ACTIVATIONS = {"swish": _swish, "tanh": _tanh, "relu": _relu, "sigmoid": _sigmoid}


class Network(Features):
    """Hidden layers of these `widths`, then a linear one. Weights start as N(0, 1/inputs), and biases at zero.

    Every layer learns, so no stability is claimed. With `tangent`, the features are the network's gradient in its
    weights at the start: their kernel is the neural tangent kernel, and the usual claims hold.

    >>> [matrix.shape for matrix in Network([32, 16]).first_weights(arguments=5, outputs=2)]
    [(5, 32), (32, 16), (2, 16)]
    """

    def __init__(self, widths: Any, activation: str = "swish", seed: int = 0, tangent: bool = False) -> None:
        widths = widths.tolist() if isinstance(widths, np.ndarray) else widths
        given = list(widths) if isinstance(widths, list | tuple) else [widths]
        if not given:
            raise ModelError("the network has no hidden layer", "give a width for each, as in ag.Network([32, 32])")
        limits.require_at_most(len(given), limits.LAYERS, "the count of hidden layers", "use fewer")
        self.widths = [read_count(width, "the width of a layer", 1, limits.UNITS) for width in given]
        self.count = sum(self.widths)
        limits.require_at_most(self.count, limits.UNITS, "the count of hidden units", "use fewer")
        if not isinstance(activation, str) or activation.lower() not in ACTIVATIONS:
            raise ModelError(f"activation is {activation!r}", f"choose from {', '.join(map(repr, ACTIVATIONS))}")
        self.activation, self.tangent = activation.lower(), bool(tangent)
        self.seed = read_count(seed, "the seed", 0, 2**32 - 1)

    def __repr__(self) -> str:
        more = ", tangent=True" * self.tangent
        return f"Network({self.widths}, activation={self.activation!r}, seed={self.seed}{more})"

    def fitted(self, arguments: int, outputs: int) -> Self:
        self.require_room(
            sum((2 * inputs + 1) * units for inputs, units in pairwise([arguments, *self.widths, outputs]))
        )
        return self

    def first_weights(self, arguments: int, outputs: int) -> list[Array]:
        """A matrix for each hidden layer with a column for each unit, and then one with a row for each output."""
        random, sizes = np.random.RandomState(self.seed), [arguments, *self.widths, outputs]
        *hidden, last = (np.round(random.standard_normal(shape) / shape[0] ** 0.5, 7) for shape in pairwise(sizes))
        return [*hidden, last.T]
