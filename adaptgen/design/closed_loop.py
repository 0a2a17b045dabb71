"""A scenario as an array program: the plant, its sensors and the log, around calls of the generated step.

The plant is always in float64. Numbers that a scenario may set are arguments, so that changing one needs no
new program.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.calculus import partial_derivative, switches, total_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells, nodes, symbols_in
from adaptgen.algebra.floats import Array, evaluate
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
_RADIANS_PER_BOUNCE = 0.125  # for a contact, which a substep enters and leaves part of the way through
_MOST_BRANCHES = 4
_DIVERGED = 1e12
_LOG_NUMBERS = 2**19
_LOGGED = (Role.STATE, Role.INPUT, Role.CONTROL, Role.INTERNAL, Role.ESTIMATE, Role.OUTPUT, Role.UNKNOWN_FUNCTION)


@dataclass(frozen=True)
class Pace:
    """What the integrator's error estimate cannot see, and what therefore sets its fewest substeps."""

    dt: float
    frequencies: list[sp.Expr]
    """Of sines of time. The estimate compares slopes at one instant."""
    slopes: Cells
    """Jacobians of a plant with a switch, which hides stiffness. Their poles at the start are used instead."""
    start: dict[sp.Symbol, sp.Expr]

    def substeps(self, varied: Mapping[sp.Symbol, Array]) -> tuple[Array, NDArray[np.bool_]]:
        """The fewest substeps of each run that starts with these values, and whether even the most are too few."""
        fixed = {symbol: value for symbol, value in self.start.items() if symbol not in varied}
        runs = len(next(iter(varied.values()), [0]))
        radians, poles = np.zeros(runs), np.zeros(runs)
        for frequency in self.frequencies:
            radians = np.fmax(radians, np.abs(evaluate(frequency.xreplace(fixed), varied)) * self.dt)
        if self.slopes.size:
            columns = {symbol: np.full(runs, float(value)) for symbol, value in fixed.items()} | dict(varied)
            entries = [np.broadcast_to(evaluate(slope, columns), runs) for slope in self.slopes.flat]
            matrices = np.nan_to_num(np.transpose(entries).reshape(runs, *self.slopes.shape), posinf=0, neginf=0)
            roots = np.linalg.eigvals(matrices).reshape(runs, -1) * self.dt
            poles = np.maximum(abs(roots) / _POLE_PER_SUBSTEP, abs(roots.imag) / _RADIANS_PER_BOUNCE).max(axis=1)
        needed = np.clip(np.maximum(radians / _RADIANS_PER_SUBSTEP, poles), 1, _MOST_SUBSTEPS)
        # Rounding must not decide on which side of a power of two a round number falls.
        return 2 ** np.ceil(np.log2(needed) - 1e-9), poles > _MOST_SUBSTEPS


@dataclass(frozen=True)
class Rig:
    """The arguments that every loop around the step has."""

    count: View
    bound: View
    times: View
    noise: View
    plant: View
    substeps: View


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
    """True values, what the controller starts with, and last the fewest substeps."""
    noise: NDArray[np.float64]
    """A standard deviation for each element that the step reads, or nothing if there is no noise."""
    switched: bool
    """Is a large integration error to be expected now and then, as a switch is crossed?"""
    watched: list[sp.Expr]
    """The value of each expectation, in terms of time and the signals."""


def closed_loop(design: Design, scenario: Scenario) -> ClosedLoop:
    return LoopWriter(design, scenario).write()


def divergence_bound(starts: Array) -> Array:
    """The size at which a signal has diverged, for each row of the numbers that a run starts with."""
    return np.clip(1e6 * np.minimum(np.abs(starts).max(axis=1), 1e200), _DIVERGED, 1e150)


class LoopWriter:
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
        self.switched = not self.rates.keys().isdisjoint(symbols_in(*switches(*self.rough_rates.values())))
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
        self.settable = [*self.constants, *(symbol for each in self.held for symbol in each.symbols.flat)]
        self.noisy = [symbol for each in self.sensed for symbol in each.symbols.flat] if scenario.noise else []
        self.logged = [TIME, *(symbol for each in self.signals for symbol in each.symbols.flat)]
        self.width = len(self.logged) + len(self.errors) + 2
        self.rows = min(max(_LOG_NUMBERS // self.width, 16), 4096)
        self.settings = self.argument("settings", len(self.settable) + 1)
        self.pace = self._pace()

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
        builder, rig = self.builder, self.begin()
        log, totals = self.argument("record", self.rows, self.width), self.argument("totals", 2, self.width)
        kept = self.argument("kept", 1)
        # Row k is the control that was applied up to sample k.
        applied = self.argument("applied", self.rows + 1 + self.scenario.delay, len(self.model.symbols(Role.CONTROL)))
        given = [rig.count, rig.bound, rig.times, self.settings, rig.noise]
        with builder.function("run", [*given, rig.plant, rig.substeps, applied, log, totals, kept]):
            with builder.repeat("k", rig.count) as k:
                queue = [applied[Counter(k.variable, offset)] for offset in (0, 1, 1 + self.scenario.delay)]
                status = self.sample(rig, k, queue, log[k])
                builder.break_if(~all_of(is_accepted(status), abs(log[k][Span(1, self.width)]) <= rig.bound[0]))
                self.advance(rig, k, log[k])
                builder.assign(kept[0], ONE, accumulate=True)
            with builder.repeat("row", Apply("index", kept[0])) as row:
                builder.assign(totals[0], maximum(totals[0], abs(log[row])))
                builder.assign(totals[1], Apply("square", log[row]), accumulate=True)
        constants = {symbol: self.values[symbol] for symbol in (*self.constants, *self.model.symbols(Role.TUNABLE))}
        fewest, too_stiff = self.pace.substeps({})
        return ClosedLoop(
            builder.program(self.step.program.name, self.step.program.fields),
            self.rows,
            self.signals,
            list(self.errors),
            self.numbers(list(self.rates)),
            np.append(self.numbers(self.settable), fewest),
            self.deviations(),
            self.switched and not too_stiff[0],
            [value.xreplace(constants) for value in self.watched()],
        )

    def argument(self, name: str, *shape: int) -> View:
        # C has no empty arrays.
        return self.builder.variable(name, tuple(max(size, 1) for size in shape), Scope.ARGUMENT)

    def numbers(self, symbols: list[sp.Symbol]) -> Array:
        return np.array([self.first.get(symbol, self.values[symbol]) for symbol in symbols], dtype=float)

    def deviations(self) -> Array:
        return np.array([self.scenario.noise.get(symbol, 0) for symbol in self.noisy], dtype=float)

    def watched(self) -> list[sp.Expr]:
        """The value of each expectation, in terms of time, the signals, true constants and tunables."""
        known = {*self.logged, *self.constants, *self.model.symbols(Role.TUNABLE)}
        # A derivative of an input that is not declared as a signal is written out.
        watched = [self.system.resolve(each.value) for each in self.scenario.expectations]
        watched = [v.xreplace({s: self.simulate(s) for s in symbols_in(v) if s not in known}) for v in watched]
        for symbol in (s for s in symbols_in(*watched) if s not in known):
            raise ModelError(
                f"an expectation depends on {symbol}, which a run does not record",
                "make it an m.output",
                self.scenario.place,
            )
        return watched

    def begin(self) -> Rig:
        """Writes the function `start`, and declares the arguments of `run`."""
        with self.builder.function("start", [self.settings]):
            shapes = [(len(self.constants),), *(each.shape for each in self.held)]
            starts = np.cumsum([size_of(shape) for shape in shapes]).tolist()
            for each, start in zip(self.held, starts, strict=False):
                self.builder.assign(self.step.fields[each], section(self.settings, start, each.shape))
        self.lowering.bind(cells_of(self.constants), self.settings)
        return Rig(
            count=self.builder.variable("count", (), Scope.ARGUMENT, Kind.INDEX),
            bound=self.argument("bound", 1),
            times=self.argument("times", self.rows + 2),
            noise=self.argument("noise", self.rows, len(self.noisy)),
            plant=self.argument("plant", len(self.rates)),
            substeps=self.argument("substeps", 1),
        )

    def sample(self, rig: Rig, k: Counter, queue: list[View], row: View) -> View:
        """Runs the step at sample k, fills its row of the log, and returns its status.

        `queue` holds the control that was applied up to now, the one that is applied next, and the place for the new.
        """
        builder, time = self.builder, self.builder.let("now", rig.times[Counter(k.variable, 1)])
        if self.step.clock.interval:
            builder.assign(self.step.clock.interval, self._interval(rig, k))
        values = self._sense(time, rig.plant, queue[0], rig.noise[k] if self.noisy else None)
        status = builder.variable("outcome", ())
        builder.emit(CallStep(status.variable))
        values |= self._collect(*queue[1:])
        errors = [values[None]] if self.errors else []
        builder.pack(row, [time, *(values[each] for each in self.signals), *errors, status, ZERO])
        return status

    def advance(self, rig: Rig, k: Counter, row: View) -> None:
        """Moves the plant on to the next sample, and ends the row with the integration error."""
        jumped = self.lowering.let("jumped", cells_of(list(self.jumps.values()))) if self.jumps else None
        if len(self.rates) > len(self.jumps):
            duration = self._interval(rig, Counter(k.variable, 1))
            error = self._integrate(rig.times[Counter(k.variable, 1)], duration, rig.plant, rig.substeps[0])
            self.builder.assign(row[self.width - 1], error)
        for i, state in enumerate(self.jumps):
            assert jumped
            self.builder.assign(rig.plant[list(self.rates).index(state)], jumped[i])

    def _interval(self, rig: Rig, k: Counter) -> Expr:
        """The time up to sample k from the one before."""
        later = Counter(k.variable, k.offset + 1)
        return rig.times[later] - rig.times[k] if self.scenario.jitter else Number(self.model.dt)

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

    def _collect(self, applied: View, queued: View) -> dict[Declaration | None, Expr]:
        """Reads what the step gave, and queues the control behind the delay."""
        controls = self.model.declared(Role.CONTROL)
        sources = {each: self.step.fields[each] for each in self.model.declared(Role.ESTIMATE)} | self.step.results
        # With uneven samples, it is the step that brings continuous internal states up to this one.
        late = [each for group in self.internals for each in group.members] if self.step.clock.interval else []
        sources |= {each: self.step.fields[each] for each in late}
        values: dict[Declaration | None, Expr] = {each: self._copy(each, view, "now") for each, view in sources.items()}
        if late and self.errors:
            values[None] = self._evaluate("errors", cells_of(list(self.errors.values())))
        self.builder.pack(queued, [self._quantized(each, values[each]) for each in controls])
        self._unpack(controls, applied, "applied")
        return values

    def _integrate(self, time: View, duration: Expr, plant: View, substeps: View) -> View:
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
        if self.pace.frequencies or self.switched:
            self.builder.assign(substeps, maximum(substeps, self.settings[len(self.settable)]))
        most = _MOST_SUBSTEPS_IF_SWITCHED if self.switched else _MOST_SUBSTEPS
        return integrate(self.builder, plant, duration, rate, substeps, 1, most)

    def _pace(self) -> Pace:
        rates, constants = list(self.rough_rates.values()), {*self.constants, *self.model.symbols(Role.TUNABLE)}
        waves = (node for node in nodes(*rates) if isinstance(node, sp.sin | sp.cos))
        slopes_in_time = (partial_derivative(wave.args[0], TIME) for wave in waves)
        frequencies = [each for each in slopes_in_time if each != 0 and constants.issuperset(symbols_in(each))]
        rows = jacobian(rates, list(self.rates)) if self.switched else []
        slopes = cells_of([[row.get(state, sp.S.Zero) for state in self.rates] for row in rows])
        # An end stop is stiff only on a side that the start is not on.
        branches = [slopes, *(map_cells(partial(_on_branch, k), slopes) for k in range(_MOST_BRANCHES))]
        slopes = cells_of(list({tuple(each.flat): each for each in branches}.values()))
        start = {s: self.first.get(s, self.values.get(s, sp.S.Zero)) for s in symbols_in(*frequencies, *slopes.flat)}
        numbers = {symbol: value if value.is_number else sp.S.Zero for symbol, value in start.items()}
        return Pace(float(self.model.dt), frequencies, slopes, numbers)


def _on_branch(k: int, expression: sp.Expr) -> sp.Expr:
    """With every switch on its kth branch, or its last."""
    chosen = expression.replace(sp.Piecewise, lambda *pairs: pairs[min(k, len(pairs) - 1)][0])
    return chosen.replace(sp.Heaviside, lambda *_: sp.Integer(k == 0))
