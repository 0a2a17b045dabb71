"""A network in the step: forward, backward with the push as the seed, the update in place, and forward again."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from adaptgen.design.approximator import Approximator
from adaptgen.design.controller import Controller
from adaptgen.design.elementwise import Element
from adaptgen.design.workspace import Workspace
from adaptgen.features.network import ACTIVATIONS, Layer, Network
from adaptgen.laws.sets import clipper
from adaptgen.model.declarations import Declaration
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import ONE, ZERO, Expr, View

_MODEST = 1e9  # a product of two such values, added to a weight at every sample, never overflows


class NetworkPass(Approximator):
    def __init__(self, work: Workspace, controller: Controller, estimate: Declaration) -> None:
        super().__init__(work, controller, estimate)
        assert isinstance(estimate.features, Network)
        self.network = network = estimate.features
        *hidden, last = network.first_weights(estimate.seen, size_of(self.outputs))
        firsts = [*hidden, last if self.outputs else last[0]]
        suffixes = [*(f"layer{i + 1}" for i in range(len(hidden))), ""]
        notes = [*(["weights, a column for each unit"] * len(hidden)), f"last weights of {network}"]
        self.weights, self.biases = list[View](), list[View]()
        for suffix, first, note, units in zip(suffixes, firsts, notes, [*network.widths, 0], strict=True):
            self.weights.append(self.field(suffix, first.shape, note, None if network.tangent else first))
            self.biases.append(self.field(f"{suffix}_bias".lstrip("_"), (units,) if units else self.outputs, "biases"))
        self.around = self.weights
        """The weights at which the gradient is taken."""
        if network.tangent:
            names = (f"{self.name}_{suffix or 'last'}_start" for suffix in suffixes)
            note = "the weights that the tangent features are taken at"
            self.around = [self.builder.table(n, first, note=note) for n, first in zip(names, firsts, strict=True)]
        note = "beyond this, a weight could overflow"
        self.reach = self.builder.table(f"{self.name}_reach", np.array(_MODEST), note=note)

    @cached_property
    def layers(self) -> list[Layer]:
        """At this sample, before anything is learned from it."""
        return self._forward(self.point)

    def evaluate(self, point: View) -> Expr:
        return self._output(point, self._forward(point))

    def evaluate_now(self) -> Expr:
        return self._output(self.point, self.layers)

    def largest_gain(self, point: View) -> Expr:
        """What the last layer gives each output, and the trace of what the hidden ones give."""
        builder, inputs = self.builder, [point, *(layer.value for layer in self.layers)]
        *sizes, gain = (self.let("gain", each @ each + ONE) for each in inputs)
        with builder.repeat("row", size_of(self.outputs)) as row:
            deltas = self._backward(self.around[-1][row] if self.outputs else self.around[-1])
            for size, delta in zip(sizes, deltas, strict=True):
                builder.assign(gain, size * (delta @ delta), accumulate=True)
        return gain

    def plan(self, push: Expr) -> list[Expr]:
        *tests, _ = super().plan(push)
        with self.builder.reaction():
            self.builder.comment(f"Backpropagation through {self.name}, of the push on its value.")
            values, last = [layer.value for layer in self.layers], self.around[-1]
            self.deltas = self._backward(self.increment @ last if self.outputs else self.increment * last)
        return [*tests, *(abs(each) < self.reach for each in (self.increment, *values, *self.deltas))]

    def move(self, leak: View | None, source: str, is_open: View | None) -> Expr:
        builder, ends = self.builder, Element(self.work, self.update, self.estimate).ends
        builder.comment(f"Each weight of {self.name} moves by its slope in ({source}) . {self.name}.")
        kept = self.let("kept", ONE / (ONE + leak)) if leak else ONE
        clip = clipper(self.work.lowering, ends[0], ends[1], lambda rows: ZERO, name=self.name) if ends else None
        *inputs, last = self.point, *(layer.value for layer in self.layers)
        changes = [each.column * delta for each, delta in zip(inputs, self.deltas, strict=True)]
        changes.append((self.increment.column if self.outputs else self.increment) * last)
        changes += [*self.deltas, self.increment]
        with builder.when(is_open):
            for field, change in zip((*self.weights, *self.biases), changes, strict=True):
                if leak or clip:
                    builder.assign(field, clip(kept * (field + change)) if clip else kept * (field + change))
                else:
                    builder.assign(field, change, accumulate=True)
        builder.comment(f"{self.name}, from the new weights.")
        if self.network.tangent or leak or clip:
            return self._output(self.point, self.layers if self.network.tangent else self._forward(self.point))
        # The first layer's weights moved along its input, so its drive needs no new product.
        size = self.let("size", self.point @ self.point + ONE)
        return self._output(self.point, self._forward(self.point, self.layers[0].drive + size * self.deltas[0]))

    def _forward(self, point: View, first: Expr | None = None) -> list[Layer]:
        layers: list[Layer] = []
        for weights, bias in zip(self.around[:-1], self.biases, strict=False):
            drive = (layers[-1].value if layers else point) @ weights + (ZERO if self.network.tangent else bias)
            layers.append(
                ACTIVATIONS[self.network.activation](
                    self.let, self.let("drive", first if first and not layers else drive)
                )
            )
        return layers

    def _backward(self, seed: Expr) -> list[View]:
        """The slopes in each hidden layer's drive, from those in the last one's value."""
        deltas: list[View] = []
        for layer, above in zip(reversed(self.layers), reversed(self.around[1:]), strict=True):
            back = self.let("back", above @ deltas[0]) if deltas else seed
            deltas.insert(0, self.let("delta", back * layer.slope))
        return deltas

    def _output(self, point: View, layers: Sequence[Layer]) -> Expr:
        value = self.weights[-1] @ layers[-1].value + self.biases[-1]
        if not self.network.tangent:
            return value
        change: View | None = None
        inputs = (point, *(layer.value for layer in layers))
        for given, layer, weights, bias, around in zip(
            inputs, layers, self.weights, self.biases, self.around, strict=False
        ):
            change = self.let("change", layer.slope * (given @ weights + bias + (change @ around if change else ZERO)))
        assert change
        return value + self.around[-1] @ change
