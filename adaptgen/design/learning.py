"""The part of the step that learns: each law in turn, behind its gate, and then the banks' passes."""

from collections.abc import Hashable, Mapping

import sympy as sp

from adaptgen.algebra.exact import cells_of, map_cells, symbols_in
from adaptgen.design.approximator import Approximator
from adaptgen.design.bank_solver import solve_pushes
from adaptgen.design.controller import Controller
from adaptgen.design.data import Data, DataWriter
from adaptgen.design.elementwise import Element, ElementMover, joined_gradient, velocities
from adaptgen.design.least_squares import LeastSquaresWriter
from adaptgen.design.proximal import ProximalWriter
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Outcome, Workspace
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.model.declarations import Declaration, Spread
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Kind, Life, Scope, View, every, select
from adaptgen.program.statements import Assign, Declare, If, Statement, variables_written


class Learning:
    def __init__(self, work: Workspace, controller: Controller, functions: Mapping[Declaration, Approximator]) -> None:
        self.work, self.builder, self.lowering, self.controller = work, work.builder, work.lowering, controller
        self.update_of = {each: update for update in controller.updates for each in update.adaptation.estimates}
        self.functions = functions
        self.latest = {each: work.fields[each] for each in self.update_of if not each.features}
        """Each estimate as far as it has been learned, which is what a later law's loss sees."""
        self.results: dict[Hashable, View] = {}
        self.model = controller.system.model

    def write(self) -> None:
        """Binds each estimate that is not a bank, and its rate, to the new value."""
        work, builder = self.work, self.builder
        read = set(symbols_in(*(value for update in self.controller.updates for value in update.reads())))
        for each in self.controller.bank_arguments:
            if not read.isdisjoint(each.symbols.flat):
                self.latest[each] = self.functions[each].before
        for update in self.controller.updates:
            self._learn(update)
        for each in filter(lambda each: not each.features, self.update_of):
            field, name = work.fields[each], work.identifiers[each.name]
            self.lowering.bind(each.symbols, work.pending[field])
            rate = self.results.get((each, "rate")) or builder.let(
                f"{name}_rate", (work.pending[field] - field) / work.dt
            )
            self.lowering.bind(map_cells(self.model.rate_of, each.symbols), rate)

    def bank_tests(self) -> list[Expr]:
        """What must hold for the passes to leave every weight finite."""
        tests, largest = [], self.work.largest_increment
        for each, function in self.functions.items():
            rate = self.results.get((each, "rate"))
            tests += function.plan(self.work.dt * rate if rate else self.results[each, "push"])
            tests += [abs(self.results[each, "leak"]) < largest] if (each, "leak") in self.results else []
        return tests

    def run_bank(self, each: Declaration) -> Expr:
        rate = self.results.get((each, "rate"))
        source = f"dt * {rate.variable.name}" if rate else self.results[each, "push"].variable.name
        return self.functions[each].learn(
            self.results.get((each, "leak")),
            source,
            self.results.get((self.update_of[each].adaptation, "open")),
        )

    def _learn(self, update: Update) -> None:
        work, builder = self.work, self.builder
        self._describe(update)
        self._bind(self.latest)
        constraint = update.adaptation.law.constraint
        valid = constraint.set.not_empty(update.adaptation.group) if constraint else sp.true
        data = DataWriter(work, self.model, update).write(valid)
        if valid != sp.true:
            with builder.reaction(), builder.when(~self.lowering.lower("gate", cells_of(valid))):
                builder.assign(work.stalled, ONE)
        with builder.nested() as body:
            outcome = self._step(update, data)
        # A set that does not move leaves frozen weights alone, and a test within the pass would slow it.
        if update.adaptation.group.banks and constraint and (update.gate & valid) != sp.true:
            outcome.add((update.adaptation, "open"), builder.variable("open", (), kind=Kind.INDEX))
            body.append(Assign(outcome.values[update.adaptation, "open"], ONE))
        values = self._behind_gate(data.gate, body, outcome)
        self.results |= values
        work.pending |= {key: value for key, value in values.items() if isinstance(key, View)}
        for each in update.adaptation.estimates:
            if after := values.get((each, "value") if each.features else work.fields[each]):
                self.latest[each] = after
        for gauge, state in self._spreads(update).items():
            self.lowering.bind(gauge.symbols, work.pending[state])

    def _behind_gate(self, gate: Expr, body: list[Statement], outcome: Outcome) -> dict[Hashable, View]:
        """Writes the law for an open gate and what stands in for it otherwise, and gives what holds the results."""
        builder, values = self.builder, dict(outcome.values)
        own = set(variables_written(body)) - self.work.symbols.keys()
        for key, value in outcome.values.items():
            if value.index or value.variable not in own or value.variable.scope is not Scope.LOCAL:
                with builder.nested() as copy:
                    values[key] = builder.like(f"{value.variable.name}_gated", value, value)
                body += copy
            own.discard(value.variable)
            builder.emit(Declare(values[key].variable, ahead=True))
        builder.emit(If(gate, body, gate=True))
        with builder.reaction(), builder.when(~gate):
            for key, value in values.items():
                builder.assign(value, outcome.idle[key])
        return values

    def _spreads(self, update: Update) -> dict[Spread, View]:
        gauges = self.model.gauges_of(update.adaptation)
        return {gauge: self.work.gauges[gauge] for gauge in gauges if isinstance(gauge, Spread)}

    def _bind(self, values: dict[Declaration, View]) -> None:
        for each, view in values.items():
            self.lowering.bind(each.symbols, view)

    def _describe(self, update: Update) -> None:
        work, derivation, estimates = self.work, update.derivation, update.adaptation.estimates
        names = ", ".join(work.identifiers[estimate.name] for estimate in estimates)
        lowered = " and ".join(["dQ/dt"] * bool(derivation) + ["the loss"] * bool(update.costs))
        title = f"Update law: {names} move{'s' * (len(estimates) == 1)} at -gain times the gradient of {lowered}"
        if update.adaptation.law.is_least_squares:
            title = f"Update law: {names} by least squares" + ", and by the gradient of dQ/dt" * bool(derivation)
        lines = []
        if derivation:
            absorbed = dict.fromkeys(derivation.factors[symbol] for symbol in update.adaptation.symbols)
            if factors := ", ".join(work.show(factor) for factor in absorbed if factor != 1):
                title += f", with the unknown positive factor {factors} absorbed in the gain"
            lines.append(f"  Q = {work.show(derivation.function)}")
            for each in estimates:
                lines += work.equations(
                    "gradient of {}", each.symbols, map_cells(self.controller.gradients.get, each.symbols)
                )
        self.builder.comment(f"{title}.", *lines, *(f"  {line}" for line in update.describe(work.show)))

    def _step(self, update: Update, data: Data) -> Outcome:
        geometry = update.adaptation.law.geometry
        if not isinstance(geometry, OnlineGradient):
            return self._descend(update, data)
        work, builder, name = self.work, self.builder, self.work.identifiers[update.adaptation.estimates[0].name]
        before, index = (
            work.state(f"{name}_steps", (), "samples learned from", life=Life.LEARNED, least=0),
            cells_of(sp.Dummy("k", positive=True)),
        )
        with builder.reaction():
            count = builder.let("steps", before + ONE)
            self.lowering.bind(index, count)
            size = self.lowering.lower("step", cells_of(geometry.step / index.item() ** geometry.decay))
            work.give(cells_of(update.chart.gain[0]), builder.let("online_gain", size / work.dt))
        outcome = self._descend(update, data)
        outcome.add(before, count)
        return outcome

    def _descend(self, update: Update, data: Data) -> Outcome:
        work, lowering, estimates = self.work, self.lowering, update.adaptation.estimates
        for definition in (*update.paced, *update.expansion.held):
            local = lowering.define(definition.name, definition.symbols, definition.values)
            if any(definition is each for each in update.paced):
                work.symbols[local.variable] = definition.symbols
        gradients = []
        if update.derivation:
            # The error was formed from the estimates as they were, and so is its gradient.
            self._bind({each: work.fields[each] for each in self.latest if not each.features})
            pace = lowering.lower("pace", cells_of(update.pace))
            if update.adaptation.stiffness != 0:
                self.builder.comment("A large deficit shortens the step, which would otherwise overshoot.")
                stiffness = lowering.let("stiffness", cells_of(update.adaptation.stiffness))
                pace = self.builder.let("share", pace / (ONE + work.dt * work.dt * stiffness))
            for each in estimates:
                cells = map_cells(self.controller.gradients.get, each.symbols)
                gradient = pace * lowering.lower(f"{work.identifiers[each.name]}_gradient", cells)
                gradients.append(self._unless_winding_up(each, gradient))
            self._bind(self.latest)
        if update.is_elementwise and not update.costs:
            return self._explicit(update, velocities(work, update, gradients))
        drive = joined_gradient(work, update, gradients) if gradients else ZERO
        if update.adaptation.law.is_least_squares:
            return LeastSquaresWriter(work, update, drive, data, self._spreads(update)).write()
        return (
            solve_pushes(work, update, drive, self.functions, self.latest)
            if update.is_elementwise
            else ProximalWriter(work, update, drive).write()
        )

    def _unless_winding_up(self, estimate: Declaration, gradient: Expr) -> Expr:
        relief = map_cells(lambda symbol: self.controller.relief.get(symbol, sp.S.Zero), estimate.symbols)
        if not (relief != 0).any():
            return gradient
        builder, name = self.builder, self.work.identifiers[estimate.name]
        deficits = cells_of(
            [s for each in self.model.shaped_controls() for s in each.deficits.flat if s in symbols_in(*relief.flat)]
        )
        kept = builder.let(f"{name}_gradient", gradient, estimate.shape)
        with builder.reaction(), builder.when(~every(Apply("eq", self.lowering.lower("deficit", deficits), ZERO))):
            builder.comment("Anti-windup: an element stands still if it would move the demand further past a limit.")
            builder.assign(kept, select(self.lowering.let(f"{name}_relief", relief) * kept > 0, ZERO, kept))
        return kept

    def _explicit(self, update: Update, rates: list[Expr]) -> Outcome:
        outcome, law = Outcome(), update.adaptation.law
        for each, velocity in zip(update.adaptation.estimates, rates, strict=True):
            element = Element(self.work, update, each)
            rate, leak = self.builder.let(f"{element.name}_rate", velocity, each.shape), element.leak()
            if each.features or (update.chart.is_constant and not leak and not law.constraint):
                outcome.add((each, "rate"), rate)
            if not each.features:
                push = self.work.dt * velocity
                push = self.builder.let(f"{element.name}_push", push, each.shape) if push.shape else push
                ElementMover(element, leak).store(push, outcome)
            elif leak:
                outcome.add((each, "leak"), leak)
        return outcome
