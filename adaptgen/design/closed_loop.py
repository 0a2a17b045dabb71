"""A scenario as an array program: the plant, its sensors and the log, around calls of the generated step.

The plant is always in float64. Numbers that a scenario may set are arguments, so that changing one needs no
new program.
"""

import math
from dataclasses import dataclass

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.calculus import partial_derivative, switches, total_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells, nodes, symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.algebra.symbols import TIME
from adaptgen.design.accelerations import accelerate, roughly
from adaptgen.design.design import Design
from adaptgen.design.system import Expander
from adaptgen.errors import ModelError, Place
from adaptgen.model.declarations import Declaration, Role, Scenario
from adaptgen.numerics.runge_kutta import integrate
from adaptgen.program.builder import Builder, section, size_of, unpack
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Counter,
    Expr,
    Kind,
    Number,
    Scope,
    Span,
    View,
    all_of,
    is_accepted,
    maximum,
    select,
)
from adaptgen.program.statements import CallStep, Program
from adaptgen.scalar.jacobian import jacobian
from adaptgen.scalar.lowering import Lowering

_MOST_SUBSTEPS = 1024
# Halving the step at a switch, such as dry friction, gains little and could go on at every sample.
_MOST_SUBSTEPS_IF_SWITCHED = 16
_RADIANS_PER_SUBSTEP = 0.25
_POLE_PER_SUBSTEP = 1  # Runge-Kutta is stable up to 2.78
_LOG_NUMBERS = 2**19
_LOGGED = (Role.STATE, Role.INPUT, Role.CONTROL, Role.INTERNAL, Role.ESTIMATE, Role.OUTPUT, Role.UNKNOWN_FUNCTION)


@dataclass(frozen=True)
class ClosedLoop:
    """`start(settings)` prepares the controller, and `run(count, ...)` advances by up to `rows` samples.

    A row of the log holds the time, the signals, the errors, the step's status and the integration error. `kept`
    counts the rows before any divergence, and `totals` has their peaks and their sums of squares. `times` starts one
    sample early, and ends one late.
    """

    program: Program
    rows: int
    signals: list[Declaration]
    errors: list[sp.Symbol]
    plant: NDArray[np.float64]
    settings: NDArray[np.float64]
    noise: NDArray[np.float64]
    """A standard deviation for each element that the step reads, or nothing if there is no noise."""
    switched: bool
    """Is a large integration error to be expected now and then, as a switch is crossed?"""
    watched: list[sp.Expr]
    """The value of each expectation, in terms of time and the signals."""


def closed_loop(design: Design, scenario: Scenario) -> ClosedLoop:
    return _LoopWriter(design, scenario).write()


class _LoopWriter:
    def __init__(self, design: Design, scenario: Scenario) -> None:
        self.model, self.step, self.scenario = design.model, design.step, scenario
        self.system, self.internals = design.controller.system, design.controller.internals
        self.builder = Builder(Namespace(self.step.program.names))
        self.lowering = Lowering(self.builder)
        self.values = self.model.values(*Role) | scenario.values
        self.retuned = [
            each for each in self.model.declared(Role.TUNABLE) if symbols_in(*map(self.values.get, each.symbols.flat))
        ]
        self.first = {s: self.values[s].xreplace({TIME: sp.S.Zero}) for each in self.retuned for s in each.symbols.flat}
        controls = self.model.symbols(Role.CONTROL)
        delivered = {u: self.system.resolve(scenario.actuators.get(u, u)) for u in controls}
        self.received = {
            u: delivered[u] + scenario.disturbance.get(u, 0)
            for u in controls
            if u in scenario.actuators | scenario.disturbance
        }
        """What the plant gets for each command."""
        self.motors = set(symbols_in(*delivered.values()))
        """The actuators' own states, which only the scenario moves. They are driven by the command."""
        for _ in scenario.odes:
            self.motors.update(symbols_in(*(scenario.odes[s] for s in self.motors if s in scenario.odes)))
        self.motors -= {*self.model.odes, *self.model.differences}
        for each in filter(lambda each: each.applied, self.model.declared(Role.CONTROL)):
            assert each.applied
            self.values = (
                dict(zip(each.applied.symbols.flat, map(delivered.get, each.symbols.flat), strict=True)) | self.values
            )
        for adaptation in self.model.adaptations:
            adaptation.check_with(scenario.values | self.first, scenario.place)
        self.simulate = Expander(self._definition)
        """Writes an expression in terms of time, the plant's state, settings and what the controller holds."""
        self.states = self.model.declared(Role.STATE)
        self.sensed = [each for each, field in self.step.fields.items() if field.variable.scope is Scope.INPUT]
        self.held = [each for each in self.step.fields if each not in self.sensed and not each.features]
        self.rates = {state: self.simulate(self._rate_of(state)) for state in self.model.symbols(Role.STATE)}
        self.plants = [plant for plant in self.model.plants if plant.mechanism.accelerations.size]
        rough = {symbol: rate for plant in self.plants for symbol, rate in roughly(plant, self._driven).items()}
        self.rough_rates = {state: rate.xreplace(rough) for state, rate in self.rates.items()}
        self.switched, self.too_stiff = (
            not self.rates.keys().isdisjoint(symbols_in(*switches(*self.rough_rates.values()))),
            False,
        )
        self.jumps = {
            state: self.simulate(self._on_rig(state, self.system.differences[state]))
            for state in self.rates
            if state in self.system.differences
        }
        self.signals = [
            each
            for each in self.model.declared(*_LOGGED)
            if not each.lag and (each.role is not Role.UNKNOWN_FUNCTION or each.symbols.flat[0] in self.values)
        ]
        self.errors = {e: value for d in design.controller.derivations for e, value in d.error.pairs().items()}
        self.constants = [s for s in self.model.symbols(Role.UNKNOWN) if s in self.values and self.values[s].is_number]

    def _rate_of(self, symbol: sp.Symbol) -> sp.Expr:
        if symbol in self.model.differences:
            return sp.S.Zero  # between samples
        if self.model.role_of(symbol) is not Role.STATE:
            return self.system.resolve(self.model.rate_of(symbol))
        return self._on_rig(symbol, self.system.dynamics.get(symbol, sp.S.Zero))

    def _driven(self, expression: sp.Expr) -> sp.Expr:
        return self.simulate(self.system.resolve(self.system.resolve(expression).xreplace(self.received)))

    def _on_rig(self, state: sp.Symbol, designed: sp.Expr) -> sp.Expr:
        """The right side of a state's equation."""
        right = self.system.resolve(self.scenario.odes.get(state, designed))
        right = right if state in self.motors else right.xreplace(self.received)
        return self.system.resolve(right + self.scenario.disturbance.get(state, 0))

    def _definition(self, symbol: sp.Symbol) -> tuple[sp.Expr, Place] | None:
        owner, model = self.model.owner.get(symbol), self.model
        if symbol in model.gauges:
            raise ModelError(
                f"the simulation needs {symbol}",
                "keep it out of the plant, errors and simulated values",
                model.gauges[symbol].place,
            )
        source = model.open_rates.get(symbol)
        if owner and owner.derivative_of and symbol not in self.values:
            source = next(lower for lower, higher in model.input_rates.items() if higher == symbol)
        if source is not None:
            if model.role_of(source) is Role.ESTIMATE:
                raise ModelError(
                    f"the simulation needs {symbol}", "keep estimates' rates out of the plant", self.scenario.place
                )
            return total_derivative(self.simulate(source), self._rate_of), self.scenario.place
        if not owner or owner.role not in (Role.INPUT, Role.UNKNOWN, Role.UNKNOWN_FUNCTION):
            return None
        if symbol not in self.values:
            keyword = "simulated" if owner.role is Role.INPUT else "true"
            raise ModelError(
                f"the {owner.role.value} {owner.name} has no value to simulate with",
                f"add {keyword}=... to its declaration, or values={{{owner.name}: ...}} to the scenario",
                owner.place,
            )
        if owner.role is Role.UNKNOWN and self.values[symbol].is_number:
            return None
        return self.system.resolve(self.values[symbol]), owner.place

    def write(self) -> ClosedLoop:
        builder = self.builder
        settable = [*self.constants, *(symbol for each in self.held for symbol in each.symbols.flat)]
        sensed = [symbol for each in self.sensed for symbol in each.symbols.flat]
        noise = [self.scenario.noise.get(symbol, 0) for symbol in sensed] if self.scenario.noise else []
        width = 1 + sum(each.symbols.size for each in self.signals) + len(self.errors) + 2
        rows = min(max(_LOG_NUMBERS // width, 16), 4096)

        def argument(name: str, *shape: int) -> View:
            # C has no empty arrays.
            return builder.variable(name, tuple(max(size, 1) for size in shape), Scope.ARGUMENT)

        settings = argument("settings", len(settable))
        with builder.function("start", [settings]):
            shapes = [(len(self.constants),), *(each.shape for each in self.held)]
            starts = np.cumsum([size_of(shape) for shape in shapes]).tolist()
            for each, start in zip(self.held, starts, strict=False):
                builder.assign(self.step.fields[each], section(settings, start, each.shape))

        count = builder.variable("count", (), Scope.ARGUMENT, Kind.INDEX)
        bound, times, substeps = argument("bound", 1), argument("times", rows + 2), argument("substeps", 1)
        plant, noises, log = (
            argument("plant", len(self.rates)),
            argument("noise", rows, len(noise)),
            argument("record", rows, width),
        )
        totals, kept = argument("totals", 2, width), argument("kept", 1)
        # Row k is the control that was applied up to sample k.
        applied = argument("applied", rows + 1 + self.scenario.delay, len(self.model.symbols(Role.CONTROL)))
        with builder.function(
            "run", [count, bound, times, settings, noises, plant, substeps, applied, log, totals, kept]
        ):
            self.lowering.bind(cells_of(settable[: len(self.constants)]), settings)
            with builder.repeat("k", count) as k:
                before, now, after = (times[Counter(k.variable, offset)] for offset in range(3))
                time = builder.let("now", now)
                elapsed, ahead = (time - before, after - time) if self.scenario.jitter else [Number(self.model.dt)] * 2
                if self.step.clock.interval:
                    builder.assign(self.step.clock.interval, elapsed)
                values = self._sense(time, plant, applied[k], noises[k] if noise else None)
                status = builder.variable("outcome", ())
                builder.emit(CallStep(status.variable))
                values |= self._collect(applied, k)
                errors = [values[None]] if self.errors else []
                builder.pack(log[k], [time, *(values[each] for each in self.signals), *errors, status, ZERO])
                builder.break_if(~all_of(is_accepted(status), abs(log[k][Span(1, width)]) <= bound[0]))
                jumped = self.lowering.let("jumped", cells_of(list(self.jumps.values()))) if self.jumps else None
                if len(self.rates) > len(self.jumps):
                    most = _MOST_SUBSTEPS_IF_SWITCHED if self.switched else _MOST_SUBSTEPS
                    builder.assign(log[k][width - 1], self._advance(time, ahead, plant, substeps[0], most))
                for i, state in enumerate(self.jumps):
                    assert jumped
                    builder.assign(plant[list(self.rates).index(state)], jumped[i])
                builder.assign(kept[0], ONE, accumulate=True)
            with builder.repeat("row", Apply("index", kept[0])) as row:
                builder.assign(totals[0], maximum(totals[0], abs(log[row])))
                builder.assign(totals[1], Apply("square", log[row]), accumulate=True)

        def numbers(symbols: list[sp.Symbol]) -> NDArray[np.float64]:
            return np.array([self.first.get(symbol, self.values[symbol]) for symbol in symbols], dtype=float)

        constants = {symbol: self.values[symbol] for symbol in (*self.constants, *self.model.symbols(Role.TUNABLE))}
        logged = {TIME, *constants, *(symbol for each in self.signals for symbol in each.symbols.flat)}
        # A derivative of an input that is not declared as a signal is written out.
        watched = [self.system.resolve(each.value) for each in self.scenario.expectations]
        watched = [
            v.xreplace({s: self.simulate(s) for s in symbols_in(v) if s not in logged}).xreplace(constants)
            for v in watched
        ]
        for symbol in (s for s in symbols_in(*watched) if s not in logged):
            raise ModelError(
                f"an expectation depends on {symbol}, which a run does not record",
                "make it an m.output",
                self.scenario.place,
            )
        program = builder.program(self.step.program.name, self.step.program.fields)
        initial, deviations = numbers(list(self.rates)), np.array(noise, dtype=float)
        return ClosedLoop(
            program,
            rows,
            self.signals,
            list(self.errors),
            initial,
            numbers(settable),
            deviations,
            self.switched and not self.too_stiff,
            watched,
        )

    def _copy(self, each: Declaration, value: Expr, suffix: str) -> View:
        local = self.builder.let(f"{each.name}_{suffix}", value)
        self.lowering.bind(each.symbols, local)
        return local

    def _unpack(self, declarations: list[Declaration], vector: View, suffix: str) -> dict[Declaration | None, Expr]:
        parts = unpack(vector, [each.shape for each in declarations])
        return {each: self._copy(each, part, suffix) for each, part in zip(declarations, parts, strict=True)}

    def _evaluate(self, name: str, cells: Cells) -> View:
        return self.lowering.let(name, map_cells(self.simulate, cells))

    def _sense(self, time: View, plant: View, applied: View, noise: View | None) -> dict[Declaration | None, Expr]:
        """Gives the step its inputs, and returns the signals as they are before it. None holds the errors."""
        self.builder.comment("Sample the plant and the inputs.")
        self.lowering.bind(cells_of(TIME), time)
        for each in self.retuned:
            self.builder.assign(
                self.step.fields[each], self.lowering.lower(each.name, map_cells(self.values.get, each.symbols))
            )
        values = self._unpack(self.states, plant, "now")
        self._unpack(self.model.declared(Role.CONTROL), applied, "before")
        for each in self.held:
            values[each] = self._copy(each, self.step.fields[each], "before")
        for each in filter(lambda each: each.features, self.step.results):
            self._copy(each, self.step.results[each], "before")
        sensed = symbols_in(*(self.simulate(symbol) for each in self.sensed for symbol in each.symbols.flat))
        for mechanical in (each for each in self.plants if not set(sensed).isdisjoint(each.mechanism.accelerations)):
            accelerate(self.lowering, mechanical, self._driven)
        for each in self.signals:
            if each.role in (Role.INPUT, Role.UNKNOWN_FUNCTION):
                values[each] = self._evaluate(f"{each.name}_now", each.symbols)
        if self.errors:
            values[None] = self._evaluate("errors", cells_of(list(self.errors.values())))
        noises = unpack(noise, [each.shape for each in self.sensed]) if noise else [ZERO] * len(self.sensed)
        for each, added in zip(self.sensed, noises, strict=True):
            self.builder.assign(self.step.fields[each], self._quantized(each, values[each] + added))
        return values

    def _quantized(self, each: Declaration, value: Expr) -> Expr:
        steps = map_cells(lambda symbol: self.scenario.quantize.get(symbol, sp.S.Zero), each.symbols)
        if not (steps != 0).any():
            return value
        step, exact = (
            self.builder.let(f"{each.name}_{name}", part, each.shape)
            for name, part in (("step", self.lowering.lower("step", steps)), ("exact", value))
        )
        return select(step > 0, step * Apply("floor", exact / step + 0.5), exact)

    def _collect(self, applied: View, k: Counter) -> dict[Declaration | None, Expr]:
        """Reads what the step gave, and queues the control behind the delay."""
        controls = self.model.declared(Role.CONTROL)
        sources = {each: self.step.fields[each] for each in self.model.declared(Role.ESTIMATE)} | self.step.results
        # With uneven samples, it is the step that brings continuous internal states up to this one.
        late = [each for group in self.internals for each in group.members] if self.step.clock.interval else []
        sources |= {each: self.step.fields[each] for each in late}
        values: dict[Declaration | None, Expr] = {each: self._copy(each, view, "now") for each, view in sources.items()}
        if late and self.errors:
            values[None] = self._evaluate("errors", cells_of(list(self.errors.values())))
        self.builder.pack(
            applied[Counter(k.variable, 1 + self.scenario.delay)],
            [self._quantized(each, values[each]) for each in controls],
        )
        self._unpack(controls, applied[Counter(k.variable, 1)], "applied")
        return values

    def _advance(self, time: View, duration: Expr, plant: View, substeps: View, most: int) -> View:
        def rate(point: View, elapsed: Expr, slope: View) -> None:
            self.lowering.bind(cells_of(TIME), self.builder.let("stage_time", time + elapsed))
            self._unpack(self.states, point, "stage")
            for each in self.plants:
                accelerate(self.lowering, each, self._driven)
            rates = [map_cells(self.rates.get, each.symbols) for each in self.states]
            self.builder.pack(
                slope, [self.lowering.let(f"{e.name}_rate", r) for e, r in zip(self.states, rates, strict=True)]
            )

        self.builder.comment("Integrate the plant over one sample, with the control held.")
        least = min(max(self._substeps_for_forcing(), self._substeps_for_poles()), _MOST_SUBSTEPS)
        return integrate(self.builder, plant, duration, rate, substeps, least, max(least, most))

    def _substeps_for_poles(self) -> int:
        """A switch hides stiffness from the error estimate, so the plant's poles at the start are used instead."""
        if not self.switched:
            return 1
        rows = jacobian(list(self.rough_rates.values()), list(self.rates))
        slopes = [row.get(state, sp.S.Zero) for row in rows for state in self.rates]
        start = {s: self.first.get(s, self.values.get(s, sp.S.Zero)) for s in symbols_in(*slopes)}
        columns = {symbol: np.array([float(value) if value.is_number else 0.0]) for symbol, value in start.items()}
        matrix = np.nan_to_num(
            np.reshape([evaluate(slope, columns).item() for slope in slopes], (len(rows), -1)), posinf=0, neginf=0
        )
        needed = np.abs(np.linalg.eigvals(matrix)).max() * float(self.model.dt) / _POLE_PER_SUBSTEP
        self.too_stiff = needed > _MOST_SUBSTEPS
        return 1 << max(math.ceil(needed) - 1, 0).bit_length()

    def _substeps_for_forcing(self) -> int:
        """The error estimate compares slopes at one instant, so it cannot see a fast sine of time."""
        values = {s: self.first.get(s, self.values[s]) for s in [*self.constants, *self.model.symbols(Role.TUNABLE)]}
        waves = (node for node in nodes(*self.rough_rates.values()) if isinstance(node, sp.sin | sp.cos))
        frequencies = (partial_derivative(wave.args[0], TIME).xreplace(values) for wave in waves)
        radians = max((abs(float(each * self.model.dt)) for each in frequencies if each.is_number), default=0)
        return 1 << max(math.ceil(radians / _RADIANS_PER_SUBSTEP) - 1, 0).bit_length()
