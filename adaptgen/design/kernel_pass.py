"""A kernel in the step: each push becomes a centre, or joins one, and then all the centres are summed."""

from adaptgen.design.approximator import Approximator
from adaptgen.design.controller import Controller
from adaptgen.design.workspace import Workspace
from adaptgen.features.kernel import Kernel, KernelSum
from adaptgen.model.declarations import Declaration
from adaptgen.model.functions import sized_features
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Axis,
    Counter,
    Expr,
    Kind,
    Life,
    Number,
    Reduce,
    View,
    all_of,
    every,
    maximum,
    select,
)

_STALE = 1.001  # so that rounding does not pass for a neighbour that has gone


class KernelPass(Approximator):
    def __init__(self, work: Workspace, controller: Controller, estimate: Declaration) -> None:
        super().__init__(work, controller, estimate)
        kernel = sized_features(controller.system.model, estimate)
        assert isinstance(kernel, Kernel)
        self.kernel = kernel
        self.count = self.field("count", (), "centres in use", kind=Kind.INDEX)
        axis = Axis(self.name, kernel.count, self.count.variable)
        self.coefficients = self.field("", (*self.outputs, axis), f"coefficients of {kernel}")
        self.centers = self.field("centers", (estimate.seen, axis), "where each coefficient acts")
        self.sum = KernelSum(work.lowering, self.name, kernel, self.centers, self.coefficients)
        self.reach = self.sum.reach
        if kernel.merges:
            note = "1 / squared distance to the nearest centre, when that was last measured"
            self.crowding = work.state(f"{self.name}_crowding", (axis,), note, life=Life.LEARNED, least=0)
            work.arrays[estimate].append(self.crowding.variable)

    def evaluate(self, point: View) -> Expr:
        return self.sum.value(point)

    def potential(self, point: View) -> Expr:
        return self.sum.potential(point)

    def largest_gain(self, point: View) -> Expr:
        return self.sum.largest_gain(point)

    def plan(self, push: Expr) -> list[Expr]:
        tests = super().plan(push)
        gain = self.largest_gain(self.point)
        # A centre at which the kernel overflows would spoil every later sum.
        return [*tests, gain < self.work.largest_increment] if gain.reads else tests

    def move(self, leak: View | None, source: str, is_open: View | None) -> Expr:
        builder = self.builder
        if leak and not self.kernel.merges:
            builder.comment(f"Once {self.name} is full it does not leak, because nothing could make up for that.")
            leak = self.let("leak_with_room", select(self.count < self.kernel.count, ONE, ZERO) * leak)
        builder.comment(
            f"The arguments become a centre of {self.name} with the coefficient {source}, unless it is zero."
        )
        with builder.when(~every(Apply("eq", self.increment, ZERO))):
            place = builder.whole(f"{self.name}_place", self.count)
            if self.kernel.merges:
                self._add_or_merge(place)
            else:
                with builder.when(place >= self.kernel.count):
                    builder.assign(self.work.full, ONE)
                with builder.when(place < self.kernel.count):
                    self._store(place)
                    builder.assign(self.count, ONE, accumulate=True)
        builder.comment(
            f"One pass over the centres: {self.name} is the sum of kernel(arguments, centre) * coefficient."
        )
        if leak:
            kept = self.let("kept", ONE / (ONE + leak))
            builder.assign(self.coefficients, (kept.column if kept.shape else kept) * self.coefficients)
        return self.evaluate(self.point)

    def _store(self, place: View) -> None:
        self.builder.assign(_at(self.centers, place), self.point)
        self.builder.assign(_at(self.coefficients, place), self.increment)

    def _add_or_merge(self, place: View) -> None:
        builder, coefficients = self.builder, self.coefficients
        nearest, closeness = self._nearest("nearest", self.point)
        joins = builder.whole(f"{self.name}_joins", ZERO)
        with builder.when(place >= self.kernel.count):
            builder.comment(
                "The budget is used up. The sample joins its nearest centre if that is within a length scale and "
                "nearer than any two centres are to each other. Otherwise two such centres merge to make room."
            )
            builder.assign(place, Reduce("argmax", self.crowding))
            noted = self.let("noted", _at(self.crowding, place))
            builder.assign(joins, closeness >= maximum(noted, ONE))
            with builder.when(~joins):
                builder.assign(_at(self.crowding, place), ZERO)
                other, crowding = self._nearest("neighbour", self.let("leaving", _at(self.centers, place)))
                builder.assign(_at(self.crowding, place), crowding)
                builder.comment("If its neighbour has gone since, it may not be the most crowded any more.")
                builder.assign(joins, all_of(crowding * _STALE < noted, closeness >= 1))
                with builder.when(~joins):
                    share = self.let("share", Apply("exp", -Number(0.5) / crowding))
                    moved = self.let("moved", share * _at(coefficients, place))
                    builder.assign(_at(coefficients, other), moved, accumulate=True)
        with builder.when(joins):
            builder.assign(_at(coefficients, nearest), self.increment, accumulate=True)
        with builder.when(~joins):
            self._store(place)
            builder.assign(_at(self.crowding, place), select(self.count > 0, closeness, builder.tiny))
        with builder.when(self.count < self.kernel.count):
            builder.assign(self.count, ONE, accumulate=True)

    def _nearest(self, name: str, point: View) -> tuple[View, View]:
        """The centre in use that is nearest, and 1 over its squared distance."""
        builder = self.builder

        def closeness(centers: Expr, offset_from: View) -> Expr:
            return ONE / (self.sum.squared_distances(offset_from - centers) + builder.tiny)

        found = builder.whole(f"{self.name}_{name}", ZERO)
        with builder.when(self.count > 0):
            scores = self.let("closeness", closeness(self.centers, point.column))
            builder.assign(found, Reduce("argmax", select(self.crowding > 0, scores, ZERO)))
        return found, self.let(f"{name}_closeness", maximum(closeness(_at(self.centers, found), point), builder.tiny))


def _at(view: View, place: View) -> View:
    return view.place(Counter(place.variable))
