"""The step as an array program: check the sample, learn, compute the control, and only then store."""

from dataclasses import dataclass

import numpy as np

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.algebra.text import equation_lines, text
from adaptgen.design.controller import Controller
from adaptgen.design.hazards import hazards
from adaptgen.design.speed_gradient import Derivation
from adaptgen.model.declarations import Adaptation, Declaration, Role
from adaptgen.program.builder import Builder
from adaptgen.program.names import Namespace, module_name
from adaptgen.program.nodes import (
    ONE,
    SAMPLE_TIME,
    Apply,
    Axis,
    Expr,
    Kind,
    Number,
    Scope,
    Shape,
    Status,
    Variable,
    View,
)
from adaptgen.program.statements import Program, Return
from adaptgen.scalar.lowering import Lowering

_LARGEST_INCREMENT = 1e15

_SCOPES = {
    Role.STATE: Scope.INPUT,
    Role.INPUT: Scope.INPUT,
    Role.ESTIMATE: Scope.ESTIMATE,
    Role.INTERNAL: Scope.INTERNAL,
    Role.TUNABLE: Scope.TUNABLE,
}


@dataclass(frozen=True)
class Step:
    program: Program
    fields: dict[Declaration, View]
    """Inputs, estimates, internal states and tunables."""
    results: dict[Declaration, View]
    """Controls, outputs and the values of learned functions."""
    symbols: dict[Variable, Cells]


def write_step(controller: Controller, identifiers: dict[str, str], names: Namespace) -> Step:
    return _StepWriter(controller, identifiers, names).write()


class _StepWriter:
    def __init__(self, controller: Controller, identifiers: dict[str, str], names: Namespace) -> None:
        self.controller, self.model, self.identifiers = controller, controller.system.model, identifiers
        self.builder = Builder(names)
        self.lowering = Lowering(self.builder)
        self.fields = {each: self._field(each) for each in self.model.declared(*_SCOPES) if each.measured}
        returned = [*self.model.declared(Role.CONTROL, Role.OUTPUT), *controller.bank_arguments]
        self.results = {each: self._result(each, Scope.OUTPUT) for each in returned}
        self.tick = Variable("tick", (), Scope.CLOCK, Kind.TICKS, "samples accepted so far").view
        self.dt = self.builder.table(
            "dt", np.array(float(self.model.dt)), meaning=cells_of(SAMPLE_TIME), note="sample time, in seconds"
        )
        self.time: View | None = None
        # Stored at the very end, so that a rejected sample changes nothing.
        self.pending: dict[View, View] = {}

    def write(self) -> Step:
        builder = self.builder
        with builder.function("step"):
            self._read_sample()
            rates: dict[Declaration, View] = {}
            for derivation in self.controller.derivations:
                for adaptation in derivation.adaptations:
                    rates |= self._learn(derivation, adaptation)
            for estimate, rate in rates.items():
                if not estimate.features:
                    self.lowering.bind(estimate.symbols, self.pending[self.fields[estimate]])
                    self.lowering.bind(map_cells(self.model.rate_of, estimate.symbols), rate)
            checked = self._run_banks(rates) if self.controller.bank_arguments else []
            self._compute_results()
            self._advance_internals()
            builder.comment("Store the results only if all of them are finite.")
            unchecked = [value for value in self.pending.values() if value not in checked]
            builder.require([Apply("isfinite", value) for value in unchecked], Status.BAD_RESULT)
            for field, value in self.pending.items():
                builder.assign(field, value)
            builder.assign(self.tick, ONE, accumulate=True)
            builder.emit(Return(Status.OK))
        members = [*self.fields.items(), *self.results.items()]
        symbols = {view.variable: each.symbols for each, view in members}
        if self.time:
            symbols[self.time.variable] = cells_of(TIME)
        program = builder.program(module_name(self.model.name), [*(v.variable for _, v in members), self.tick.variable])
        return Step(program, self.fields, self.results, symbols)

    def _field(self, each: Declaration) -> View:
        name, scope = self.identifiers[each.name], _SCOPES[each.role]
        if each.features:
            shape: Shape = (*each.shape, Axis(name, each.features.count))
            return Variable(name, shape, scope, note=f"weights of {each.features}").view
        first = None if scope is Scope.INPUT or each.value is None else each.value.astype(float)
        field = Variable(name, each.shape, scope, note=self._note(each), value=first).view
        self.lowering.bind(each.symbols, field)
        return field

    def _result(self, each: Declaration, scope: Scope) -> View:
        return Variable(self.identifiers[each.name], each.shape, scope, note=self._note(each)).view

    def _note(self, each: Declaration) -> str:
        kind = "measured state" if each.role is Role.STATE else each.role.value
        if each.derivative_of:
            kind = f"time derivative of {self.identifiers[each.derivative_of.name]}"
        elif each.features:
            kind = "learned function, at this sample"
        elif each.symbols.flat[0].is_positive:
            kind += ", must stay positive"
        return kind if self.identifiers[each.name] == each.name else f'{kind}, declared as "{each.name}"'

    def _equations(self, left: str, symbols: Cells, values: Cells) -> list[str]:
        return [f"  {line}" for line in equation_lines(left, symbols, values, self.identifiers)]

    def _read_sample(self) -> None:
        builder = self.builder
        inputs = [field for field in self.fields.values() if field.variable.scope is Scope.INPUT]
        if inputs:
            builder.comment("A sample that is not finite changes nothing, and the last outputs are held.")
            builder.require([Apply("isfinite", field) for field in inputs], Status.BAD_INPUT)
        needed = self.controller.needed_symbols()
        if TIME in needed:
            builder.comment("Time comes from a count of samples, so that rounding does not accumulate.")
            ticks, frequency = Apply("real", self.tick), 1 / self.model.dt
            # Dividing gives exactly 0.3 at tick 3 of 10 per second, where multiplying does not.
            self.time = builder.let("t", ticks / Number(frequency) if frequency.is_Integer else ticks * self.dt)
            self.lowering.bind(cells_of(TIME), self.time)
        for definition in self.controller.definitions:
            if not needed.isdisjoint(definition.symbols.flat):
                title = definition.meaning[0].upper() + definition.meaning[1:] + "."
                builder.comment(title, *self._equations("{}", definition.symbols, definition.values))
                local = Variable(definition.name, definition.symbols.shape, Scope.LOCAL).view
                builder.assign(local, self.lowering.lower(definition.name, definition.values))
                self.lowering.bind(definition.symbols, local)

    def _learn(self, derivation: Derivation, adaptation: Adaptation) -> dict[Declaration, View]:
        builder, estimates = self.builder, adaptation.estimates
        names = [self.identifiers[estimate.name] for estimate in estimates]
        gradients = [map_cells(self.controller.gradients.get, estimate.symbols) for estimate in estimates]
        absorbed = dict.fromkeys(derivation.factors[symbol] for symbol in adaptation.symbols)
        factors = ", ".join(text(factor, self.identifiers) for factor in absorbed if factor != 1)
        builder.comment(
            f"Update law: {', '.join(names)} move{'s' * (len(names) == 1)} at -gain times the gradient of dQ/dt"
            + (f", with the unknown positive factor {factors} absorbed in the gain." if factors else "."),
            f"  Q = {text(derivation.function, self.identifiers)}",
            *(
                line
                for e, g in zip(estimates, gradients, strict=True)
                for line in self._equations("gradient of {}", e.symbols, g)
            ),
        )
        lowered = [self.lowering.lower(f"{name}_gradient", cells) for name, cells in zip(names, gradients, strict=True)]
        velocities = adaptation.geometry.velocities(self.lowering, names[0], lowered, [e.shape for e in estimates])
        rates = {}
        for estimate, name, velocity in zip(estimates, names, velocities, strict=True):
            rates[estimate] = builder.let(f"{name}_rate", velocity, estimate.shape)
            if not estimate.features:
                field = self.fields[estimate]
                self.pending[field] = builder.let(f"{name}_next", field + self.dt * rates[estimate])
        return rates

    def _run_banks(self, rates: dict[Declaration, View]) -> list[View]:
        """Learns and evaluates each bank in one pass, and returns the pending values that it has checked."""
        builder, lowering = self.builder, self.lowering
        builder.comment("Weights are updated in place, so whatever could reject this sample is checked first.")
        checked = list(self.pending.values())
        tests = [Apply("isfinite", value) for value in checked]
        later = {symbol for each in self.results for symbol in each.symbols.flat}
        for hazard in dict.fromkeys(hazards(self.controller.after_learning(), later)):
            tests.append(Apply("isfinite", lowering.lower("term", cells_of(hazard))))
        largest = builder.table("largest_increment", np.array(_LARGEST_INCREMENT), note="so that no weight overflows")
        passes = []
        for estimate, cells in self.controller.bank_arguments.items():
            name, weights = self.identifiers[estimate.name], self.fields[estimate]
            assert estimate.features and weights.bank
            bank = estimate.features.bank(builder, name, weights.bank, cells.size)
            arguments = builder.stored(f"{name}_arguments", lowering.lower(f"{name}_arguments", cells), cells.shape)
            increment = builder.let(f"{name}_increment", self.dt * bank.scale * rates[estimate])
            tests += [
                Apply("lt", Apply("abs", value), bound)
                for value, bound in ((arguments, bank.reach), (increment, largest))
            ]
            passes.append((estimate, name, weights, bank, arguments, increment))
        builder.require(tests, Status.BAD_RESULT)
        for estimate, name, weights, bank, arguments, increment in passes:
            builder.comment(
                f"One pass over the features of {name}: evaluate, learn and sum.",
                f"  features = {bank.formula.format(arguments=arguments.variable.name)}",
                f"  weights += dt * {rates[estimate].variable.name} * features",
                f"  {name} = weights . features",
            )
            activations = bank.activations(builder, arguments)
            builder.assign(weights, bank.transpose_apply(increment, activations), accumulate=True)
            self._set_result(estimate, bank.scale * builder.let(f"{name}_sum", bank.apply(weights, activations)))
        return checked

    def _set_result(self, each: Declaration, value: Expr) -> None:
        local = self.pending[self.results[each]] = self._result(each, Scope.LOCAL)
        self.builder.assign(local, value)
        self.lowering.bind(each.symbols, local)

    def _compute_results(self) -> None:
        values = self.controller.feedback | self.controller.outputs
        for each in self.model.declared(Role.CONTROL, Role.OUTPUT):
            cells = map_cells(values.get, each.symbols)
            title = "Control law, from the new estimates." if each.role is Role.CONTROL else "Output."
            self.builder.comment(title, *self._equations("{}", each.symbols, cells))
            self._set_result(each, self.lowering.lower(self.identifiers[each.name], cells))

    def _advance_internals(self) -> None:
        for group in self.controller.internals:
            equations = self._equations("d({})/dt", cells_of([*group.rates]), cells_of([*group.rates.values()]))
            self.builder.comment(f"Internal state, {group.method}.", *equations)
            time = self.time if TIME in symbols_in(*group.rates.values()) else None
            advanced = group.advance(self.lowering, self.fields, self.model.dt, self.dt, time)
            for member, value in zip(group.members, advanced, strict=True):
                self.pending[self.fields[member]] = self.builder.let(f"{self.identifiers[member.name]}_next", value)
