"""Which samples the step rejects, and what the controls do then."""

from contextlib import nullcontext
from functools import partial, reduce

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.design.actuators import Actuators
from adaptgen.design.workspace import Workspace
from adaptgen.limits import HOLD
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Kind, Life, Number, Scope, View, all_of, select


class Faults:
    def __init__(self, work: Workspace, model: Model, actuators: Actuators, tick: View) -> None:
        self.work, self.builder, self.model, self.actuators = work, work.builder, model, actuators
        self.tick = tick
        self.rejected = work.counter("rejected", "samples rejected in all")
        self.in_a_row = work.counter("rejected_in_a_row", "since the last sample that was accepted", Kind.INDEX)
        self._followers: list[tuple[Declaration, Cells, Cells, View | None]] = []

    def sample_tests(self) -> list[Expr]:
        inputs = {each: field for each, field in self.work.fields.items() if field.variable.scope is Scope.INPUT}
        return [test for each, field in inputs.items() for test in within(self.work, each, field, each.valid)]

    def keep_for(self, outputs: dict[Declaration, Cells]) -> None:
        """An output such as a duty cycle must follow its control to safety, so each sample keeps the rest of it."""
        controls = set(self.model.symbols(Role.CONTROL))
        at_hand = {*controls, *self.model.symbols(Role.TUNABLE)}
        for each, cells in outputs.items():
            cells = self.work.lowering.phased(cells)
            if not controls.isdisjoint(used := symbols_in(*cells.flat)):
                others, kept = cells_of([symbol for symbol in used if symbol not in at_hand]), None
                if others.size:
                    name, note = f"{self.work.identifiers[each.name]}_terms", ", ".join(map(self.work.show, others[:8]))
                    kept = self.work.state(name, others.shape, f"at the last sample: {note}", life=Life.LASTING)
                    self.work.pending[kept] = self.work.lowering.let(name, others)
                self._followers.append((each, cells, others, kept))

    def write_rejection(self) -> None:
        builder, hold, controls = self.builder, self.model.hold, self.model.declared(Role.CONTROL)
        held = self.actuators.results
        with builder.function("rejection"):
            builder.assign(self.rejected, ONE, accumulate=True)
            with builder.when(self.in_a_row <= HOLD):
                builder.assign(self.in_a_row, ONE, accumulate=True)
            limited = [each for each in controls if each.limits and self._followers]
            before = {each: builder.let(f"{self.work.identifiers[each.name]}_before", held[each]) for each in limited}
            if controls and hold is not None:
                builder.comment(f"After {hold} in a row, the controls go to their safe values.")
                with builder.when(self.in_a_row > Number(hold)):
                    for each in controls:
                        builder.assign(held[each], self.actuators.towards(each, self._safe(each)))
            for each in controls:
                self.actuators.hold_within_limits(each)
            if self._followers:
                builder.comment("Outputs that are computed from a control follow it, also before any good sample.")
                causes = [self.in_a_row > Number(hold)] if hold is not None else []
                causes += [Apply("eq", self.tick, ZERO)]
                causes += [~all_of(Apply("eq", held[each], value)) for each, value in before.items()]
                with builder.when(reduce(partial(Apply, "or"), causes)):
                    self.follow_controls()

    def follow_controls(self) -> None:
        lowering, held = self.work.lowering, self.actuators.results
        for each in self.model.declared(Role.CONTROL):
            lowering.bind(each.symbols, held[each])
        for each, cells, others, kept in self._followers:
            with lowering.at(others, kept) if kept else nullcontext():
                value = lowering.let(f"{self.work.identifiers[each.name]}_now", cells)
            with self.builder.when(Apply("isfinite", value)):
                self.builder.assign(held[each], value)

    def _safe(self, each: Declaration) -> Expr:
        if each.safe is None:
            return ZERO
        safe = self.work.lowering.lower(f"{self.work.identifiers[each.name]}_safe", each.safe)
        if all(cell.is_number for cell in each.safe.flat):
            return safe
        safe = self.builder.let("safe", safe, each.shape)
        return select(Apply("isfinite", safe), safe, ZERO)


def within(
    work: Workspace, each: Declaration, view: View, ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]
) -> list[Expr]:
    """Tests that a value is finite and in its ranges. NaN fails every comparison."""
    if not ranges:
        return [Apply("isfinite", view)]
    ends = cells_of([list(pair) for pair in ranges.values()]).T
    tests: list[Expr] = [] if all(end.is_finite for end in ends.flat) else [Apply("isfinite", view)]
    for side, test, word in zip(ends, ("ge", "le"), ("least", "most"), strict=True):
        if all(end.is_finite for end in side):
            limit = work.lowering.lower(f"{work.identifiers[each.name]}_{word}", side.reshape(each.shape))
            tests.append(Apply(test, view, limit))
        else:
            bounded = ((at, end) for at, end in zip(np.ndindex(each.shape), side, strict=True) if end.is_finite)
            tests += [
                Apply(test, View(view.variable, at), work.lowering.lower("", cells_of(end))) for at, end in bounded
            ]
    return tests
