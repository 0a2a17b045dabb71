"""The step as an array program: check the sample, learn, compute the control, and only then store."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells
from adaptgen.algebra.symbols import TIME
from adaptgen.design.actuators import Actuators, first_control, first_rounding
from adaptgen.design.approximator import Approximator
from adaptgen.design.bank_pass import BankPass
from adaptgen.design.clock import Clock
from adaptgen.design.controller import Controller
from adaptgen.design.energy import Energy
from adaptgen.design.faults import Faults
from adaptgen.design.flows import refresher, write_forecast
from adaptgen.design.hazards import hazards
from adaptgen.design.internal_states import InternalGroup
from adaptgen.design.kernel_pass import KernelPass
from adaptgen.design.learning import Learning
from adaptgen.design.life_cycle import write_life_cycle
from adaptgen.design.network_pass import NetworkPass
from adaptgen.design.regressor import RegressorDefinition, RegressorWriter
from adaptgen.design.snapshot import snapshot_of
from adaptgen.design.workspace import Workspace
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.model.declarations import Declaration, Gauge, Role, Spread
from adaptgen.program.names import Namespace, module_name
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Expr,
    Kind,
    Life,
    Number,
    Scope,
    Status,
    Variable,
    View,
    minimum,
)
from adaptgen.program.statements import Program, Return, variables_written

_UNKNOWN_SPREAD = 1e15  # before anything is learned
_APPROXIMATORS: dict[type, Callable[[Workspace, Controller, Declaration], Approximator]] = {
    Kernel: KernelPass,
    Network: NetworkPass,
}
_LIVES = {Scope.ESTIMATE: Life.LEARNED, Scope.INTERNAL: Life.SIGNAL}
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
    clock: Clock
    logged: dict[Declaration, View]
    records: dict[Hashable, View]
    pushes: dict[Declaration, Variable]


def write_step(
    controller: Controller, identifiers: dict[str, str], names: Namespace, logged: Sequence[Declaration] | None = None
) -> Step:
    """With `logged` it is a replay's step: it takes those controls as inputs, and records its regressions' rows."""
    return _StepWriter(controller, identifiers, names, logged).write()


class _StepWriter:
    def __init__(
        self,
        controller: Controller,
        identifiers: dict[str, str],
        names: Namespace,
        logged: Sequence[Declaration] | None,
    ) -> None:
        self.controller, self.model, self.identifiers = controller, controller.system.model, identifiers
        self.work = Workspace(names, identifiers, self.model.dt)
        self.builder, self.lowering = self.work.builder, self.work.lowering
        self.fields, self.pending = self.work.fields, self.work.pending
        self.functions: dict[Declaration, Approximator] = {}
        for each in filter(lambda each: each.measured, self.model.declared(*_SCOPES)):
            if each.features:
                self.functions[each] = _APPROXIMATORS.get(type(each.features), BankPass)(self.work, controller, each)
            else:
                self.fields[each] = self._field(each)
        returned = [*self.model.declared(Role.CONTROL, Role.OUTPUT), *controller.bank_arguments]
        self.results = {each: self._result(each, Scope.OUTPUT) for each in returned}
        self.clock = Clock(self.work, self.model.dt, self.model.uneven)
        self.logged = {
            each: self.builder.variable(f"{each.name}_logged", each.shape, Scope.INPUT) for each in logged or ()
        }
        self.actuators = Actuators(self.work, controller, self.results)
        self.faults = Faults(self.work, self.model, self.actuators, self.clock.tick)
        self.work.records = None if logged is None else {}
        self._regressors: list[RegressorWriter] = []
        self._held: dict[View, Cells] = {}
        self._starts = dict(self.fields)
        """Where each internal state sets out from: its field, or where it has jumped to."""
        self.work.gauges |= {gauge: self._gauge(gauge) for gauge in dict.fromkeys(self.model.gauges.values())}

    def write(self) -> Step:
        builder, work = self.builder, self.work
        with builder.function("step"):
            flags = {work.infeasible: Status.INFEASIBLE, work.full: Status.FULL, work.stalled: Status.NOT_LEARNED}
            self._check_sample()
            for flag in flags:
                builder.assign(flag, ZERO)
            with builder.nested() as laws:
                self.actuators.read()
                self._read_sample()
                learning = Learning(work, self.controller, self.functions)
                learning.write()
                checked = self._run_banks(learning) if self.functions else []
                self._compute_results()
            for regressor in self._regressors:
                regressor.finish(laws)
            builder.extend(laws)
            self._advance_internals()
            builder.comment("Store the results only if all of them are finite.")
            unchecked = [value for value in self._real_pending() if value not in checked]
            builder.require([Apply("isfinite", value) for value in unchecked], Status.BAD_RESULT)
            for field, value in self.pending.items():
                builder.assign(field, value)
            builder.assign(self.clock.tick, ONE, accumulate=True)
            builder.assign(self.faults.in_a_row, ZERO)
            self.actuators.count_limited()
            for flag, status in flags.items():
                if flag.variable in variables_written(laws):
                    with builder.when(flag):
                        count = work.counter(status.name.lower(), f"samples with the status {status.name}")
                        builder.assign(count, ONE, accumulate=True)
                        builder.emit(Return(status))
            builder.emit(Return(Status.OK))
        self.faults.write_rejection()
        for function in self.functions.values():
            function.write_methods()
        for forecast in self.model.forecasts.values():
            write_forecast(work, self.controller, self.functions, forecast)
        members = [*self.fields.items(), *self.results.items()]
        symbols = {view.variable: each.symbols for each, view in members} | work.symbols
        if self.clock.time:
            symbols[self.clock.time.variable] = cells_of(TIME)
        views = [*(view for _, view in members), *self.logged.values(), *filter(None, [self.clock.interval])]
        own = [*work.counters.values(), self.clock.tick, work.frozen]
        fields = [*(view.variable for view in views), *work.learning, *(view.variable for view in own)]
        write_life_cycle(work, self.controller, fields, self.actuators, self.faults, self.clock)
        snapshot = snapshot_of(work, self.controller, fields)
        program = replace(builder.program(module_name(self.model.name), fields), snapshot=snapshot)
        return Step(
            program, self.fields, self.results, symbols, self.clock, self.logged, work.records or {}, work.pushes
        )

    def _real_pending(self) -> list[View]:
        return [
            value
            for value in self.pending.values()
            if value.variable.kind is Kind.REAL and not value.variable.single_only
        ]

    def _field(self, each: Declaration) -> View:
        name, scope = self.identifiers[each.name], _SCOPES[each.role]
        first = None if scope is Scope.INPUT or each.value is None else each.value.astype(float)
        field = Variable(
            name, each.shape, scope, note=self._note(each), value=first, life=_LIVES.get(scope, Life.LASTING)
        ).view
        self.lowering.bind(each.symbols, field)
        return field

    def _gauge(self, gauge: Gauge) -> View:
        kind = type(gauge).__name__.lower()
        first = np.full(gauge.symbols.shape, _UNKNOWN_SPREAD) if isinstance(gauge, Spread) else None
        name = f"{self.identifiers[gauge.estimate.name]}_{kind}"
        life = Life.LEARNED if isinstance(gauge, Spread) else Life.SIGNAL
        return self.work.bound_state(name, gauge.symbols, f"the estimate's {kind}, at the last sample", first, life, 0)

    def _result(self, each: Declaration, scope: Scope) -> View:
        result = Variable(self.identifiers[each.name], each.shape, scope, note=self._note(each))
        if scope is not Scope.OUTPUT:
            return result.view
        tunables = self.model.values(Role.TUNABLE)
        return replace(result, value=first_control(each, tunables), rounding=first_rounding(each, tunables)).view

    def _note(self, each: Declaration) -> str:
        kind = "measured state" if each.role is Role.STATE else each.role.value
        if each.derivative_of:
            kind = f"time derivative of {self.identifiers[each.derivative_of.name]}"
        elif any(each is control.applied for control in self.model.declared(Role.CONTROL)):
            kind = "what the actuator delivered since the last sample"
        elif each.features:
            kind = "learned function, at this sample"
        elif each.symbols.flat[0].is_positive:
            kind += ", must stay positive"
        return kind if self.identifiers[each.name] == each.name else f'{kind}, declared as "{each.name}"'

    def _check_sample(self) -> None:
        builder, updates = self.builder, self.controller.updates
        if not self.model.uneven and any(u.lag or any(data.order for data in u.measurements) for u in updates):
            self.clock.count_missed(self.faults.in_a_row)
        if tests := self.faults.sample_tests():
            builder.comment("Nothing is learned or computed from a sample that is not valid.")
            builder.require(tests, Status.BAD_INPUT)
        self.clock.read_interval()

    def _read_sample(self) -> None:
        builder = self.builder
        needed = self.controller.needed_symbols()
        if TIME in needed:
            defined = [cell for each in self.controller.definitions for cell in each.values.flat]
            self.clock.read_time([*defined, *self.controller.computed()], set(self.model.symbols(Role.TUNABLE)))
        if self.model.uneven:
            self._catch_up(self.work.elapsed)
        for definition in self.controller.definitions:
            if needed.isdisjoint(definition.symbols.flat):
                continue
            if isinstance(definition, Energy):
                definition.write(self.work)
            elif isinstance(definition, RegressorDefinition):
                self._regressors.append(RegressorWriter(self.work, definition))
            else:
                title = definition.meaning[0].upper() + definition.meaning[1:] + "."
                builder.comment(title, *self.work.equations("{}", definition.symbols, definition.values))
                local = Variable(definition.name, definition.symbols.shape, Scope.LOCAL).view
                builder.assign(local, self.lowering.lower(definition.name, definition.values))
                self.lowering.bind(definition.symbols, local)

    def _run_banks(self, learning: Learning) -> list[View]:
        """Learns and evaluates each bank in one pass, and returns the pending values that it has checked."""
        builder, lowering = self.builder, self.lowering
        builder.comment("Weights are updated in place, so whatever could reject this sample is checked first.")
        checked = self._real_pending()
        tests: list[Expr] = [Apply("isfinite", value) for value in checked]
        later = {symbol for each in self.results for symbol in each.symbols.flat}
        for hazard in dict.fromkeys(hazards(self.controller.after_learning(), later)):
            tests.append(Apply("isfinite", lowering.lower("term", cells_of(hazard))))
        builder.require([*tests, *learning.bank_tests()], Status.BAD_RESULT)
        for each in self.controller.bank_arguments:
            self._set_result(each, learning.run_bank(each))
            self.work.symbols[self.pending[self.results[each]].variable] = each.symbols
        return checked

    def _set_result(self, each: Declaration, value: Expr) -> None:
        local = self.pending[self.results[each]] = self._result(each, Scope.LOCAL)
        self.builder.assign(local, value)
        self.lowering.bind(each.symbols, local)

    def _compute_results(self) -> None:
        values, shaped = self.controller.feedback | self.controller.outputs, self.model.shaped_controls()

        def lowered(each: Declaration, title: str) -> Expr:
            cells = map_cells(values.get, each.symbols)
            self.builder.comment(title, *self.work.equations("{}", each.symbols, cells))
            return self.lowering.lower(self.identifiers[each.name], cells)

        demands = {}
        for each in self.model.declared(Role.CONTROL):
            law = lowered(each, "Control law, from the new estimates.")
            if each in shaped:
                demands[each] = self.builder.let(f"{self.identifiers[each.name]}_demand", law, each.shape)
            else:
                self._set_result(each, self.logged.get(each) or law)
        controls = {each: self._result(each, Scope.LOCAL) for each in shaped}
        self.actuators.shape(demands, controls, self.logged)
        for each, local in controls.items():
            self.pending[self.results[each]] = local
            self.lowering.bind(each.symbols, local)
        for each in self.model.declared(Role.OUTPUT):
            self._set_result(each, lowered(each, "Output."))
        with self.builder.reaction():
            self.faults.keep_for({e: map_cells(values.get, e.symbols) for e in self.model.declared(Role.OUTPUT)})

    def _advance(self, group: InternalGroup, step: View, lead: Expr = ZERO, samples: Expr | None = None) -> None:
        equations = self.work.equations("d({})/dt", cells_of([*group.rates]), cells_of([*group.equations.values()]))
        self.builder.comment(f"Internal state, {group.method}.", *equations)
        time, refresh = (
            self.clock.time if TIME in group.reads() else None,
            refresher(self.work, self.functions, group.functions),
        )
        advanced = group.advance(self.lowering, self._starts, self.model.dt, step, time, samples, refresh, lead)
        for member, value in zip(group.members, advanced, strict=True):
            self.pending[self.fields[member]] = self.builder.let(f"{self.identifiers[member.name]}_next", value)

    def _catch_up(self, elapsed: View) -> None:
        """An uneven interval is known only at its end, so internal states cross it then, under the old signals."""
        builder, fixed = self.builder, {TIME, *self.model.symbols(Role.TUNABLE)}
        span = builder.let("span", minimum(elapsed, self.work.dt))
        samples = builder.let("samples", Apply("ceil", span / Number(self.model.dt * sp.Rational(5, 4))))
        for group in self.controller.internals:
            signals = [s for s in group.reads() if s not in group.rates and s not in fixed]
            with ExitStack() as stack:
                if signals:
                    name, note = self.identifiers[group.members[0].name], ", ".join(map(self.work.show, signals[:8]))
                    held = self.work.signal(f"{name}_held", (len(signals),), f"at the last sample: {note}")
                    self._held[held] = cells_of(signals)
                    stack.enter_context(self.lowering.at(self._held[held], held))
                self._advance(group, span, -span, samples)
            for member in group.members:
                self.lowering.bind(member.symbols, self.pending[self.fields[member]])

    def _jump(self) -> None:
        jumps = self.controller.system.jumps
        jumping = [
            each for each in self.model.declared(Role.INTERNAL) if not jumps.keys().isdisjoint(each.symbols.flat)
        ]
        for each in jumping:
            cells = map_cells(lambda symbol: jumps.get(symbol, symbol), each.symbols)
            self.builder.comment(
                "Internal state, corrected by this sample.", *self.work.equations("{}", each.symbols, cells)
            )
            self._starts[each] = self.lowering.let(f"{self.identifiers[each.name]}_corrected", cells)
            self.pending[self.fields[each]] = self._starts[each]
        for each in jumping:
            self.lowering.bind(each.symbols, self._starts[each])

    def _advance_internals(self) -> None:
        self._jump()
        for held, signals in self._held.items():
            self.pending[held] = self.lowering.let(held.variable.name, signals)
        for group in [] if self.model.uneven else self.controller.internals:
            self._advance(group, self.work.dt)
        for each in self.model.declared(Role.INTERNAL):
            if each.symbols.flat[0] in self.controller.differences:
                cells = map_cells(self.controller.differences.get, each.symbols)
                self.builder.comment(
                    "Internal state, at the next sample.", *self.work.equations("{}", each.symbols, cells)
                )
                self.pending[self.fields[each]] = self.lowering.let(f"{self.identifiers[each.name]}_next", cells)
