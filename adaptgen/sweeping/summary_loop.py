"""A scenario's loop that keeps running totals and a few chosen samples, in place of a log of all of them."""

from dataclasses import dataclass

from adaptgen.algebra.exact import cells_of
from adaptgen.design.closed_loop import LoopWriter, Rig
from adaptgen.model.declarations import Role
from adaptgen.program.builder import section
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Counter,
    Expr,
    Number,
    Span,
    Status,
    View,
    all_of,
    is_accepted,
    maximum,
    select,
    total,
)
from adaptgen.program.statements import Break, Program, Return, walk

MOST_KEPT = 400
"""Samples of one run that are kept, for the bands of a plot."""

_MOST_SINGLY = 32
_CAUTIONS = {"not_learned": (Status.NOT_LEARNED, Status.FULL), "infeasible": (Status.INFEASIBLE,)}


@dataclass(frozen=True)
class SummaryLoop:
    """`run(count, done, times, slots, ...)` advances by `count` samples, unless the run diverged within `done`.

    Sample k goes to the row `slots[k]` of `record` if that is not zero, and row zero takes a sample that diverged.
    `totals` has the peaks and the sums of squares of the signals and errors. `tallies` has the count of samples before
    any divergence, the worst integration error, a count for each caution, and a count and a sum for each expectation.
    """

    program: Program
    cautions: list[str]
    shared: frozenset[str]
    """The arguments that are the same for all runs."""
    void: frozenset[str]
    """Those that mean nothing once a run has diverged."""


class SummaryWriter(LoopWriter):
    def summary(self, in_arrays: bool) -> SummaryLoop:
        """`in_arrays` suits numpy. In C, finishing one signal at a time keeps its square in a register."""
        builder, rig, delay = self.builder, self.begin(), self.scenario.delay
        returned = {s.status for s in walk(self.step.program.functions[0].body) if isinstance(s, Return)}
        cautions = {name: statuses for name, statuses in _CAUTIONS.items() if not returned.isdisjoint(statuses)}
        done, slots = self.argument("done", 1), self.argument("slots", self.rows)
        applied = self.argument("applied", self.rows + 1 + delay if delay else 1, len(self.model.symbols(Role.CONTROL)))
        record, totals = self.argument("record", 1 + MOST_KEPT, self.width), self.argument("totals", 2, self.width - 3)
        tallies = self.argument("tallies", 2 + len(cautions) + 2 * len(self.scenario.expectations))
        given = [rig.count, done, rig.times, slots, rig.noise, rig.bound, self.settings]
        with (
            builder.function("run", [*given, rig.plant, rig.substeps, applied, record, totals, tallies]),
            builder.when(Apply("eq", tallies[0], done[0])),
            builder.repeat("k", rig.count) as k,
        ):
            row = builder.declare("row", (self.width,))
            queue = [applied[Counter(k.variable, offset) if delay else 0] for offset in (0, 1, 1 + delay)]
            status = self.sample(rig, k, queue, row)
            squared_length = self._add_to_totals(row, totals, in_arrays)
            # One comparison shows that every signal is within the bound, at nearly every sample.
            is_safe = all_of(is_accepted(status), squared_length < Apply("square", rig.bound[0]))
            with builder.when(Apply("or", slots[k] > 0, ~is_safe)):
                kept = record[Counter(builder.whole("slot", Apply("index", slots[k])).variable)]
                builder.assign(kept, row)
                self._stop_if_diverged(rig, status, kept, record[0])
            self.advance(rig, k, row)
            builder.assign(tallies[0], ONE, accumulate=True)
            builder.assign(tallies[1], maximum(tallies[1], row[self.width - 1]))
            for i, amount in enumerate([*self._cautions(status, cautions), *self._expectations(row)]):
                builder.assign(tallies[2 + i], amount, accumulate=True)
        shared = [rig.count, done, slots, *([] if self.scenario.jitter else [rig.times])]
        return SummaryLoop(
            builder.program(self.step.program.name, self.step.program.fields),
            list(cautions),
            frozenset(view.variable.name for view in shared),
            frozenset([totals.variable.name]),
        )

    def _add_to_totals(self, row: View, totals: View, in_arrays: bool) -> View:
        """Returns the sum of this sample's squares."""
        builder, count = self.builder, self.width - 3
        length, size = builder.let("squared_length", ZERO), count if in_arrays or count > _MOST_SINGLY else 1
        for first in range(0, count, size):
            part, value = Span(first, first + size), row[Span(first + 1, first + 1 + size)]
            squares = builder.let("squares", Apply("square", value))
            builder.assign(totals[0][part], Apply("max_inline", abs(value), totals[0][part]))
            builder.assign(totals[1][part], squares, accumulate=True)
            builder.assign(length, total(squares), accumulate=True)
        return length

    def _stop_if_diverged(self, rig: Rig, status: View, row: View, last: View) -> None:
        """In loops, which keep this rare work short to compile."""
        builder = self.builder
        is_sound = builder.whole("sound", is_accepted(status))
        with builder.repeat("column", self.width - 1) as column:
            builder.assign(is_sound, all_of(is_sound, abs(row[Counter(column.variable, 1)]) <= rig.bound[0]))
        with builder.when(~is_sound):
            with builder.repeat("column", self.width) as column:
                builder.assign(last[column], row[column])
            builder.emit(Break())

    def _cautions(self, status: View, cautions: dict[str, tuple[Status, ...]]) -> list[Expr]:
        others = (all_of(*(Apply("ne", status, Number(int(s))) for s in each)) for each in cautions.values())
        return [select(other, ZERO, ONE) for other in others]

    def _expectations(self, row: View) -> list[Expr]:
        """What this sample adds to the count and to the sum of each."""
        amounts: list[Expr] = []
        logged = self.builder.let("logged", section(row, 0, (len(self.logged),)))
        with self.lowering.at(cells_of(self.logged), logged):
            for expectation, value in zip(self.scenario.expectations, self.watched(), strict=True):
                within = [row[0] >= expectation.after]
                within += [row[0] <= expectation.until] if expectation.until < float("inf") else []
                measure = self.lowering.let("expected", cells_of(value))
                amounts += [select(all_of(*within), amount, ZERO) for amount in (ONE, measure)]
        return amounts
