"""The calls that a model file makes."""

import builtins
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.exact import (
    Cells,
    cells_of,
    map_cells,
    read_cells,
    read_count,
    read_number,
    substituted,
    symbols_in,
)
from adaptgen.algebra.symbols import TIME, Auxiliary, symbol_array
from adaptgen.algebra.text import text
from adaptgen.display import Displayed
from adaptgen.errors import ModelError, caller
from adaptgen.features.bank import Features
from adaptgen.laws.constraints import Constraint
from adaptgen.laws.langevin import Langevin
from adaptgen.laws.law import read_law
from adaptgen.laws.slots import Geometry, Group, Objective
from adaptgen.limits import DELAY, DERIVATIVE_ORDER, LAG
from adaptgen.model.additions import Additions
from adaptgen.model.contents import Contents
from adaptgen.model.declarations import (
    Adaptation,
    Declaration,
    Equation,
    Excitation,
    Forecast,
    Role,
    Safety,
    Scenario,
    Spread,
)
from adaptgen.model.functions import attach_features, check_functions
from adaptgen.model.lagrangian import declare_plant
from adaptgen.model.mechanics import Mechanics
from adaptgen.model.reading import (
    count_in,
    fitted,
    public,
    read_limits,
    read_name,
    read_numbers,
    read_ranges,
    read_safe,
    read_shape,
    require_within,
)
from adaptgen.model.scenarios import check_scenario, read_expectations, read_overrides

Size = int | tuple[int, int] | None


class Model(Contents, Displayed):
    """A plant, a controller and how it learns, sampled every `dt` seconds.

    A declaration returns a real sympy symbol, or a Matrix of them when it has a size. A size that is left
    out is taken from the value, if that is a list. docs/model-file.md describes every argument.
    With `uneven`, the step is given each interval as its argument `dt`, and `dt` here is the usual one.
    The controls are held through `hold` rejected samples in a row, or for ever if it is None, and then made safe.
    """

    t = TIME

    def __init__(self, name: str, dt: Any, uneven: bool = False, hold: int | None = 100) -> None:
        super().__init__(name, dt, uneven, hold)
        self.additions = Additions(self)

    def state(
        self,
        name: str,
        size: Size = None,
        initial: Any = 0,
        measured: bool = True,
        range: Any = None,
        valid: Any = None,
    ) -> Any:
        """A state of the plant. Measured states are arguments of the step, which rejects any outside `valid`."""
        state = self._declare(name, Role.STATE, size, read_numbers(initial, f"the initial value of {name}"))
        state.measured, state.ranges = bool(measured), read_ranges(range, state.symbols, name)
        state.valid = read_ranges(valid, state.symbols, name, "valid range")
        return public(state.symbols)

    def control(
        self,
        name: str,
        size: Size = None,
        limits: Any = None,
        rate_limit: Any = None,
        applied: bool = False,
        safe: Any = None,
    ) -> Any:
        """An output of the step that drives the plant, within `limits` and changing by at most `rate_limit` a second.

        With `applied`, the step takes the control that was really applied since the last sample, as name_applied.
        `safe` is where it goes once the model's `hold` has run out: by default, as near zero as it may.
        """
        control = self._declare(name, Role.CONTROL, size)
        spans = []
        if limits is not None:
            control.limits = read_limits(limits, control.shape, name)
            spans += [
                (f"the range between the limits of {name}", high - low) for low, high in np.broadcast(*control.limits)
            ]
        if rate_limit is not None:
            what = f"the rate limit of {name}"
            control.rate_limit = fitted(read_cells(rate_limit, what, infinite=True), control.shape, what)
            spans += [(what, rate) for rate in control.rate_limit.flat]
        for what, span in spans:
            nominal = span.xreplace(self.values(Role.TUNABLE))
            if nominal.is_number and not nominal.is_extended_positive:
                raise ModelError(f"{what} is {text(nominal)}", "it must be positive")
        for cell in (cell for cells in control.bounds for cell in cells.flat if not cell.is_number):
            self.read(cell, f"the limits of {name}")
        if safe is not None:
            control.safe = read_safe(safe, control, self.values(Role.TUNABLE))
        if applied:
            control.applied = self._declare(f"{name}_applied", Role.INPUT, None, like=control.symbols)
        return public(control.symbols)

    def input(
        self,
        name: str,
        size: Size = None,
        simulated: Any = None,
        derivatives: int = 0,
        range: Any = None,
        valid: Any = None,
    ) -> Any:
        """A signal given at run time. Its derivatives are further arguments: name_dot, name_ddot, name_d3."""
        value = None if simulated is None else self.read(simulated, f"the simulated value of {name}")
        lower = signal = self._declare(name, Role.INPUT, size, value)
        signal.ranges = read_ranges(range, signal.symbols, name)
        signal.valid = read_ranges(valid, signal.symbols, name, "valid range")
        for order in builtins.range(read_count(derivatives, "derivatives", 0, DERIVATIVE_ORDER)):
            suffix = ("dot", "ddot")[order] if order < 2 else f"d{order + 1}"
            higher = self._declare(f"{name}_{suffix}", Role.INPUT, None, like=signal.symbols)
            higher.derivative_of = lower
            self.input_rates.update(zip(lower.symbols.flat, higher.symbols.flat, strict=True))
            lower = higher
        return public(signal.symbols)

    def tunable(self, name: str, value: Any, positive: bool = False, range: Any = None) -> Any:
        """A known number that can change at run time, within `range`."""
        cells = read_numbers([None] if value is None else value, f"the value of {name}")
        if positive and cells is not None and not all(cell > 0 for cell in cells.flat):
            raise ModelError(f"{name} is declared positive, but its value is {value}", "give a positive value")
        tunable = self._declare(name, Role.TUNABLE, None, cells, sign=_sign(positive, False))
        tunable.ranges = read_ranges(range, tunable.symbols, name)
        require_within(tunable, tunable.ranges, "range")
        return public(tunable.symbols)

    def unknown(
        self,
        name: str,
        size: Size = None,
        true: Any = None,
        positive: bool = False,
        range: Any = None,
        negative: bool = False,
    ) -> Any:
        """An unknown constant. `true` serves simulation and analysis, and never reaches the controller."""
        value = read_numbers(true, f"the true value of {name}")
        unknown = self._declare(name, Role.UNKNOWN, size, value, sign=_sign(positive, negative))
        unknown.ranges = read_ranges(range, unknown.symbols, name)
        for lower, upper in unknown.ranges.values():
            if (positive and upper <= 0) or (negative and lower >= 0):
                raise ModelError(f"the range of {name} contradicts its sign", "correct one of the two")
        return public(unknown.symbols)

    def unknown_function(
        self, name: str, arguments: Any, size: Size = None, true: Any = None, range: Any = None
    ) -> Any:
        """Unknown dynamics. The symbols that are returned stand for its value at `arguments`."""
        cells = self.flat(arguments, f"the arguments of {name}")
        if not cells.size:
            raise ModelError(f"{name} has no arguments", "give some, or declare a constant with m.unknown")
        value = None if true is None else self.read(true, f"the true value of {name}")
        function = self._declare(name, Role.UNKNOWN_FUNCTION, size, value)
        function.arguments, function.ranges = cells, read_ranges(range, function.symbols, name)
        return public(function.symbols)

    def estimate(
        self,
        name: str,
        size: Size = None,
        of: Any = None,
        initial: Any = 0,
        features: Features | None = None,
        at: Any = None,
        valid: Any = None,
    ) -> Any:
        """What is learned. `of` is its ideal value; without it, the verifier solves for one.

        Features see the unknown function's arguments, or else `at`, such as a prediction of them. A snapshot
        that holds a value outside `valid` is refused.
        """
        ideal = None if of is None else self.read(of, f"the ideal value of {name}")
        value = read_numbers(initial, f"the initial value of {name}")
        estimate = self._declare(name, Role.ESTIMATE, size, value, like=ideal)
        estimate.valid = read_ranges(valid, estimate.symbols, name, "valid range")
        require_within(estimate, estimate.valid, "valid range")
        if estimate.valid and features is not None:
            raise ModelError(f"{name} is a function, which has no valid range", "bound its weights with ag.Projection")
        if ideal is not None:
            estimate.ideal = fitted(ideal, estimate.shape, f"the ideal value of {name}")
        if features is not None:
            attach_features(self, estimate, features, None if at is None else self.flat(at, "at"))
        elif at is not None:
            raise ModelError(f"{name} has no features for at= to move", "add features=, or leave out at=")
        elif ideal is not None:
            for symbol in symbols_in(*ideal.flat):
                if self.role_of(symbol) not in (Role.UNKNOWN, Role.TUNABLE):
                    raise ModelError(
                        f"the ideal value of {name} depends on {symbol}, which is not a constant",
                        "write it in unknowns and tunables, or learn a function with features=ag.Fourier(...)",
                    )
        return public(estimate.symbols)

    def internal(self, name: str, size: Size = None, initial: Any = 0, range: Any = None, start: Any = None) -> Any:
        """A state of the controller, such as a reference model. On taking over a plant it is set to `start`."""
        state = self._declare(name, Role.INTERNAL, size, read_numbers(initial, f"the initial value of {name}"))
        state.ranges = read_ranges(range, state.symbols, name)
        if start is not None:
            state.start = fitted(self.read(start, f"the start of {name}"), state.shape, f"the start of {name}")
        return public(state.symbols)

    def output(self, name: str, expr: Any) -> Any:
        """A named value that the step also returns."""
        return public(self._declare(name, Role.OUTPUT, None, self.read(expr, f"the output {name}")).symbols)

    def ode(self, x: Any, rhs: Any) -> None:
        """dx/dt = rhs, for states or internal states, whole or in part."""
        self._equate(self.odes, "m.ode", "equation", x, rhs, Role.STATE, Role.INTERNAL)

    def difference(self, x: Any, next: Any) -> None:
        """x at the next sample = next, for states or internal states, whole or in part."""
        self._equate(self.differences, "m.difference", "equation", x, next, Role.STATE, Role.INTERNAL)

    def lagrangian(self, L: Any, q: Any, v: Any, forces: Any = 0) -> Mechanics:
        """The plant d/dt ∂L/∂v − ∂L/∂q = forces, with dq/dt = v. L may write the velocities as `m.d(q)`."""
        positions, speeds = (self.targets(each, "m.lagrangian", Role.STATE) for each in (q, v))
        speeds = fitted(speeds, positions.shape, "v", fill=False)
        if len({*positions.flat, *speeds.flat}) < 2 * positions.size:
            raise ModelError("m.lagrangian was given a state twice", "give the coordinates, and then their velocities")
        for symbol, rate in (*np.broadcast(positions, speeds), *((speed, None) for speed in speeds.flat)):
            if (earlier := self.odes.get(symbol) or self.differences.get(symbol)) and earlier.right != rate:
                raise ModelError(f"{symbol} already has its equation, from {earlier.place}", "remove that one")
        energy = self.read(L, "the Lagrangian", shared=True)
        if energy.size != 1:
            raise ModelError(f"the Lagrangian has shape {energy.shape}", "give a scalar: kinetic less potential energy")
        rates = dict(zip(positions.flat, speeds.flat, strict=True))
        written = {rate: rates[of] for rate, of in self.open_rates.items() if of in rates}
        pushes = fitted(
            self.read(forces, "forces"), positions.shape, "forces", fill=forces == 0 if np.isscalar(forces) else False
        )
        pushes = map_cells(lambda push: push.xreplace(written), pushes)
        self.plants.append(declare_plant(self, substituted(energy.item(), written), positions, speeds, pushes))
        return Mechanics(self.plants[-1])

    def jump(self, x: Any, value: Any) -> None:
        """At each sample, after learning, the internal state x becomes `value`. Its ode runs on from there."""
        self._equate(self.jumps, "m.jump", "jump", x, value, Role.INTERNAL)

    def forecast(self, predictor: Any, of: Any) -> None:
        """Asks for a generated function that runs these internal states ahead, with no measurement of `of`."""
        symbols = self.targets(predictor, "m.forecast", Role.INTERNAL).ravel()
        measured = fitted(
            self.targets(of, "m.forecast", Role.STATE, Role.INPUT).ravel(), symbols.shape, "of", fill=False
        )
        members = self._whole(list(symbols), "m.forecast", "internal state")
        if earlier := self.forecasts.get(members[0]):
            raise ModelError(f"{members[0].name} already has a forecast, from {earlier.place}", "remove one of the two")
        self.forecasts[members[0]] = Forecast(members, dict(zip(symbols, measured, strict=True)), caller())

    def lag(self, expr: Any, samples: int = 1) -> Any:
        """The expression with its signals as they were that many samples ago. Estimates stay as they are now."""
        cells, depth = self.read(expr, "the argument of m.lag"), read_count(samples, "the lag", 0, LAG)
        return public(self.additions.lagged(cells, depth) if depth else cells)

    def excitation(self, estimate: Any, seconds: Any = 1) -> sp.Symbol:
        """How well the last `seconds` of this estimate's regressions excite the weakest direction of its group."""
        owner, span = (
            self.owner[self._learned(estimate, "m.excitation", True)[0]],
            read_number(seconds, "seconds", positive=True),
        )
        symbol = Auxiliary(f"excitation({owner.name}, {text(span)})", nonnegative=True)
        self.gauges.setdefault(symbol, Excitation(owner, caller(), cells_of(symbol), span))
        return symbol

    def spread(self, estimate: Any) -> Any:
        """The standard error of an estimate that `LeastSquares` learns."""
        owner = self.owner[(wanted := self.targets(estimate, "m.spread", Role.ESTIMATE)).flat[0]]
        gauge = Spread(owner, caller(), symbol_array(f"spread({owner.name})", owner.shape, nonnegative=True))
        if gauge.symbols.flat[0] not in self.gauges:
            self.gauges |= dict.fromkeys(gauge.symbols.flat, gauge)
        symbol_for = dict(zip(owner.symbols.flat, gauge.symbols.flat, strict=True))
        if not symbol_for.keys() >= set(wanted.flat):
            raise ModelError("m.spread was given several estimates", "call it once for each")
        return public(map_cells(symbol_for.get, wanted))

    def feedback(self, u: Any, expr: Any) -> None:
        """The control law u = expr."""
        for plant in self._large_plants:
            expr = plant.through_regressor(read_cells(expr, "the feedback"))
        self._equate(self.feedbacks, "m.feedback", "law", u, expr, Role.CONTROL)

    def safety(self, condition: Any, rate: Any = 1) -> None:
        """Filters the controls so that an inequality on the state stays true, for any unknowns in their ranges.

        The state may near the boundary no faster than exp(−rate·t). For relative degree two, `rate` may be a pair.
        """
        rates = self.read(rate, "the rate of a safety condition").ravel()
        for each in map_cells(lambda cell: cell.xreplace(self.values(Role.TUNABLE)), rates):
            if rates.size > 2 or not (each.is_number and 0 < each * self.dt <= 0.5):
                remedy = f"give one or two positive numbers, up to 1 / (2 dt) = {float(0.5 / self.dt):g}"
                raise ModelError(f"the rate of a safety condition is {rate}", remedy)
        listed = condition if isinstance(condition, list | tuple) else [condition]
        for each in (part for item in listed for part in (item.args if isinstance(item, sp.And) else [item])):
            if isinstance(each, sp.Eq | sp.Ne | sp.Or | sp.Not):
                raise ModelError(f"the safety condition is {each}", "give an inequality, or several that must all hold")
            level = each.gts - each.lts if isinstance(each, sp.Ge | sp.Gt | sp.Le | sp.Lt) else each
            for cell in self.read(level, "the safety condition").flat:
                self.safeties.append(Safety(cell, (rates[0], rates[-1]), caller()))

    def d(self, expr: Any, order: int = 1) -> Any:
        """The total time derivative, along the equations that have been or will be declared."""
        cells = self.read(expr, "the argument of m.d")
        self.differentiated.update(symbols_in(*cells.flat))
        for _ in range(read_count(order, "the order of m.d", 0, DERIVATIVE_ORDER)):
            cells = map_cells(lambda cell: total_derivative(cell, self.rate_of), cells)
        return public(cells)

    def adapt(
        self,
        estimates: Any,
        *objectives: Objective,
        geometry: Geometry | None = None,
        constraint: Constraint | None = None,
        leakage: Any = None,
        deadzone: Any = None,
        inertia: Any = None,
        noise: Langevin | None = None,
        when: Any = None,
        on_saturation: str = "auto",
    ) -> None:
        """Learns the estimates by lowering the sum of the objectives. docs/laws.md describes every slot."""
        modifiers = {"leakage": leakage, "deadzone": deadzone, "inertia": inertia, "noise": noise}
        law = read_law(objectives, when, on_saturation, geometry=geometry, constraint=constraint, **modifiers)
        symbols = self._learned(estimates, "m.adapt", law.needs_rows)
        members = self._whole(symbols, "m.adapt", "estimate")
        for earlier in self.adaptations:
            for estimate in filter(earlier.estimates.__contains__, members):
                raise ModelError(f"{estimate.name} already has a law, from {earlier.place}", "remove one of the two")
        for objective in law.tracking if self._large_plants else ():
            objective.function = self.read(objective.function, "the Lyapunov function").item()
        for slot in law.slots:
            if given := [part for part in slot.parts() if isinstance(part, sp.Expr) and not part.is_number]:
                self.read(given, f"ag.{type(slot).__name__}")
        self.read(sp.Piecewise((1, law.when), (0, True)), "when")
        start = {
            symbol: law.first_weight(max(each.features.count, 1)) if each.features else value
            for each in members
            for symbol, value in each.values().items()
        }
        banks = frozenset(symbol for symbol in symbols if self.owner[symbol].features)
        one_bank = bool(banks) and len(members) == 1
        group = Group(symbols, start, self.values(Role.TUNABLE), self.dt, banks, one_bank, self.uneven)
        law.check(group)
        check_functions(adaptation := Adaptation(members, law, group, caller()))
        self.adaptations.append(adaptation)

    def scenario(
        self,
        name: str,
        seconds: Any = 10,
        values: Mapping[Any, Any] | None = None,
        odes: Mapping[Any, Any] | None = None,
        delay: int = 0,
        noise: Mapping[Any, Any] | None = None,
        seed: int = 0,
        jitter: Any = 0,
        quantize: Mapping[Any, Any] | None = None,
        actuators: Mapping[Any, Any] | None = None,
        disturbance: Mapping[Any, Any] | None = None,
        expect: Any = None,
    ) -> None:
        """A simulation. The first one declared is the default."""
        if read_name(name) in self.scenarios:
            raise ModelError(f"scenario {name} is declared twice, first at {self.scenarios[name].place}", "rename one")
        scenario = Scenario(
            name,
            read_number(seconds, "seconds", positive=True),
            caller(),
            read_overrides(self, "values", values),
            read_overrides(self, "odes", odes),
            read_count(delay, "the delay, which counts samples,", 0, DELAY),
            read_overrides(self, "noise", noise),
            read_count(seed, "the seed", 0, 2**32 - 1),
            float(read_number(jitter, "jitter")),
            read_overrides(self, "quantize", quantize),
            read_overrides(self, "actuators", actuators),
            read_overrides(self, "disturbance", disturbance),
            read_expectations(self, expect),
        )
        check_scenario(self, scenario)
        self.scenarios[name] = scenario

    def _declare(
        self,
        name: str,
        role: Role,
        size: Size,
        value: Cells | None = None,
        like: Cells | None = None,
        sign: Mapping[str, bool] | None = None,
    ) -> Declaration:
        shape = read_shape(read_name(name), size, like, value)
        symbols = symbol_array(name, shape, sp.Symbol, **(sign or {}))
        earlier = self.declarations.get(name) or next((self.owner[s] for s in symbols.flat if s in self.owner), None)
        if earlier:
            raise ModelError(
                f"duplicate symbol: {name} is already declared at {earlier.place}", "rename one of the two"
            )
        if value is None and role in (Role.STATE, Role.INTERNAL, Role.ESTIMATE):
            value = cells_of(sp.S.Zero)
        value = None if value is None else fitted(value, shape, f"the value given for {name}")
        count_in(self.totals, role, name, shape)
        declaration = self.declarations[name] = Declaration(name, role, symbols, caller(), value)
        self.owner.update(dict.fromkeys(symbols.flat, declaration))
        return declaration

    def _whole(self, symbols: list[sp.Symbol], call: str, kind: str) -> list[Declaration]:
        members = list(dict.fromkeys(self.owner[symbol] for symbol in symbols))
        if symbols != [symbol for member in members for symbol in member.symbols.flat]:
            raise ModelError(
                f"{call} was given part of an {kind}, or an {kind} twice",
                f"list each {kind} whole and once; declare the parts separately if they need a call each",
            )
        return members

    def _learned(self, estimates: Any, call: str, write_out: bool) -> list[sp.Symbol]:
        """The estimates that a call is about. A bank that is written out stands for its weights."""
        weights, symbols = self.additions.weights, list[sp.Symbol]()
        for symbol in self.targets(estimates, call, Role.ESTIMATE, also=weights).flat:
            if write_out:
                self.additions.write_out(self.owner[symbol])
            if (owner := self.owner[symbol]) in weights:
                rows = np.array_split(weights[owner].symbols.ravel(), owner.symbols.size)
                symbols += list(rows[list(owner.symbols.flat).index(symbol)])
            else:
                symbols.append(symbol)
        return symbols

    def _equate(
        self, table: dict[sp.Symbol, Equation], call: str, noun: str, left: Any, right: Any, *roles: Role
    ) -> None:
        symbols = self.targets(left, call, *roles)
        what = f"the {noun} for {self.owner[symbols.flat[0]].name}"
        cells = fitted(self.read(right, what), symbols.shape, what, fill=False)
        for symbol, cell in zip(symbols.flat, cells.flat, strict=True):
            dynamics = None if table is self.jumps else self.odes.get(symbol) or self.differences.get(symbol)
            if earlier := table.get(symbol) or dynamics:
                raise ModelError(f"{symbol} already has its {noun}, from {earlier.place}", "remove one of the two")
            table[symbol] = Equation(cell, caller())


def _sign(positive: bool, negative: bool) -> dict[str, bool]:
    if positive and negative:
        raise ModelError("a number cannot be both positive and negative", "choose one")
    return {"positive": True} if positive else {"negative": True} if negative else {}
