"""Which samples the step rejects, and what the controls do then."""

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import cells_of
from adaptgen.design.actuators import Actuators
from adaptgen.design.workspace import Workspace
from adaptgen.limits import HOLD
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Kind, Number, Scope, View, select


class Faults:
    def __init__(self, work: Workspace, model: Model, actuators: Actuators) -> None:
        self.work, self.builder, self.model, self.actuators = work, work.builder, model, actuators
        self.rejected = work.counter("rejected", "samples rejected in all")
        self.in_a_row = work.counter("rejected_in_a_row", "since the last sample that was accepted", Kind.INDEX)

    def sample_tests(self) -> list[Expr]:
        inputs = {each: field for each, field in self.work.fields.items() if field.variable.scope is Scope.INPUT}
        return [test for each, field in inputs.items() for test in within(self.work, each, field, each.valid)]

    def write_rejection(self) -> None:
        builder, hold, controls = self.builder, self.model.hold, self.model.declared(Role.CONTROL)
        with builder.function("rejection"):
            builder.assign(self.rejected, ONE, accumulate=True)
            with builder.when(self.in_a_row <= HOLD):
                builder.assign(self.in_a_row, ONE, accumulate=True)
            if controls and hold is not None:
                builder.comment(f"After {hold} in a row, the controls go to their safe values.")
                with builder.when(self.in_a_row > Number(hold)):
                    for each in controls:
                        builder.assign(self.actuators.results[each], self.actuators.towards(each, self._safe(each)))
            for each in controls:
                self.actuators.hold_within_limits(each)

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
