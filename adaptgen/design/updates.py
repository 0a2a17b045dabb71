"""Each `m.adapt` as one minimisation in symbols: its costs, its metric, its set and its own states."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import gradient_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import as_square
from adaptgen.algebra.symbols import Auxiliary, symbol_array
from adaptgen.algebra.text import text
from adaptgen.claims import Deadzone, Leak, Momentum, Multipliers
from adaptgen.design.definitions import Definition, define
from adaptgen.design.derivatives import Derivatives
from adaptgen.design.expansion import Expansion, expand
from adaptgen.design.measurement import Measurement, measure
from adaptgen.design.speed_gradient import Derivation
from adaptgen.design.system import System
from adaptgen.design.unknown_factors import separate
from adaptgen.errors import ModelError
from adaptgen.laws.at_start import reach_at_start
from adaptgen.laws.constraints import PrimalDual
from adaptgen.laws.leakage import Leakage, Regularizer
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.laws.regression import Regression
from adaptgen.laws.sets import Box
from adaptgen.laws.slots import Chart, Cost, Show
from adaptgen.model.declarations import Adaptation, Role, Spread
from adaptgen.program.names import Namespace, identifier


@dataclass
class Update:
    adaptation: Adaptation
    derivation: Derivation | None
    chart: Chart
    """The metric of the step. With inertia it is not the geometry's own."""
    gate: sp.Basic
    rows: list[sp.Expr]
    costs: list[Cost] = field(default_factory=list)
    """Losses and regularizers, before any deadzone."""
    deadzone: Deadzone | None = None
    paced: list[Definition] = field(default_factory=list)
    """The deadzone's level and pace."""
    leak: Leak | None = None
    momentum: Momentum | None = None
    multipliers: Multipliers | None = None
    multiplier_rates: Cells | None = None
    measurements: list[Measurement] = field(default_factory=list)
    declared: list[Cost] = field(default_factory=list)
    """The losses before any filter or memory."""
    lag: int = 0
    """The most samples by which a value that the law reads is behind."""
    expansion: Expansion = field(init=False)

    @property
    def pace(self) -> sp.Expr:
        return self.deadzone.pace if self.deadzone else sp.S.One

    @property
    def is_elementwise(self) -> bool:
        """Does each element, and each weight of a bank, move by itself once its gradient is known?"""
        law, chart = self.adaptation.law, self.chart
        if self.adaptation.group.banks:
            return True
        if self.costs or law.inertia or law.noise or not (chart.is_constant or chart.inverse is not None):
            return False
        boxed = law.is_confined and law.constraint is not None and isinstance(law.constraint.set, Box)
        if chart.gain.ndim == 2:
            return not (law.constraint or self.leak)
        return (boxed or not law.constraint) and (chart.is_constant or not self.leak)

    def describe(self, show: Show) -> Iterator[str]:
        """The law in words, with each residual as the step computes it."""
        computed = {
            old: new
            for data in self.measurements
            for old, new in zip(data.regression.residuals, data.residuals, strict=True)
            if data.rates
        }
        return self.adaptation.law.describe(lambda expression: show(computed.get(expression, expression)))

    def reads(self) -> list[sp.Basic]:
        """What the step evaluates for this law, apart from the speed gradient."""
        values = [
            self.gate,
            *self.rows,
            *(part for cost in (*self.declared, *self.costs) for part in (cost.value, cost.weight)),
        ]
        values += [definition.values.item() for definition in self.paced]
        values += [] if self.chart.metric is None else list(self.chart.metric.flat)
        return [*values, self.leak.strength] if self.leak else values


def derive_updates(system: System, derivations: list[Derivation], names: Namespace) -> list[Update]:
    """Laws with a tracking error come first, so that a loss sees what they have just learned."""
    tracked = [(adaptation, derivation) for derivation in derivations for adaptation in derivation.adaptations]
    others = [(adaptation, None) for adaptation in system.model.adaptations if not adaptation.law.tracking]
    return [_Deriver(system, adaptation, derivation, names).derive() for adaptation, derivation in (*tracked, *others)]


class _Deriver:
    def __init__(self, system: System, adaptation: Adaptation, derivation: Derivation | None, names: Namespace) -> None:
        self.system, self.adaptation, self.derivation, self.names = system, adaptation, derivation, names
        self.law, self.group = adaptation.law, adaptation.group
        self.name = adaptation.estimates[0].name
        self.misses: list[sp.Expr] = []

    def derive(self) -> Update:
        law, chart = self.law, self.adaptation.chart
        if chart.metric is not None:
            metric = map_cells(lambda entry: self._known(entry, "the metric"), chart.metric)
            chart = replace(chart, metric=metric, defined=list(metric.flat))
        rows = [self._known(row, "the set") for row in law.rows(self.group)]
        update = Update(self.adaptation, self.derivation, chart, self._known(law.when, "when"), rows)
        losses = self._losses(update)
        update.costs = (
            losses + [self._cost(c) for c in law.leakage.costs()] if isinstance(law.leakage, Regularizer) else losses
        )
        if law.deadzone:
            self._add_deadzone(update, losses)
        if isinstance(law.leakage, Leakage):
            strength = law.leakage.strength(self.group.symbols, self._error_length())
            self._known(strength.xreplace(self.derivation.error.pairs() if self.derivation else {}), "the leakage")
            update.leak = Leak(self.system.resolve(strength), self.group.spread(law.leakage.center, "the center"))
            if not self.group.banks.isdisjoint(symbols_in(strength)) and not losses:
                raise ModelError("the leakage depends on a bank's own value", "use another", self.adaptation.place)
        costs = [replace(cost, weight=update.pace * cost.weight) for cost in update.costs]
        if update.leak and not update.is_elementwise:
            offsets = cells_of(self.group.symbols) - update.leak.center
            costs.append(Cost("leakage", sp.Add(*offsets**2) / 2, update.pace * update.leak.strength))
        costs += self._add_inertia(update) + self._add_multipliers(update)
        update.expansion = self._expansion(update, costs)
        owners = (self.system.model.owner.get(symbol) for symbol in symbols_in(*update.reads()))
        update.lag = max((owner.lag for owner in owners if owner), default=0)
        self._check_gauges()
        return update

    def _losses(self, update: Update) -> list[Cost]:
        derivatives, losses = Derivatives(self.system), []
        for objective in self.law.objectives:
            declared = seen = [self._cost(cost) for cost in objective.costs()]
            if isinstance(objective, Regression):
                name = self.name + str(len(update.measurements) + 1) * (len(self.law.regressions) > 1)
                data = measure(derivatives, self.adaptation, objective, identifier(name), self._known)
                update.measurements.append(data)
                declared, seen = data.declared_costs(), data.costs()
                self.misses += list(data.misses)
            else:
                self.misses += objective.misses()
            update.declared += declared
            losses += seen
        self._require_learnable(update.declared)
        return losses

    def _expansion(self, update: Update, costs: list[Cost]) -> Expansion:
        """Also gives the law its metric or gain, where that is a state of the step."""
        law, symbols = self.law, self.group.symbols
        zeros = np.full(len(symbols), sp.S.Zero)
        if law.is_least_squares or law.fisher:
            metric = symbol_array(f"{self.name}_{'fisher' if law.fisher else 'information'}", (len(symbols),) * 2)
            update.chart = Chart(update.chart.gain if law.fisher else zeros + 1, metric)
        if law.is_least_squares:
            # A row counts once for each sample, and not for each second.
            update.costs = [replace(cost, weight=cost.weight / self.group.dt) for cost in update.costs]
            return Expansion(zeros, zeros)
        if not isinstance(law.geometry, OnlineGradient):
            return expand(costs, symbols, self.names)
        update.chart = Chart(zeros + Auxiliary(f"{self.name}_gain", positive=True))
        slopes, held = zeros, []
        for cost in costs:
            factor, body = cost.value.as_coeff_Mul()
            if body.is_Pow and body.exp == 2:
                # Every element of the gradient holds the residual, so it is computed once.
                held.append(define(self.names, "residual", cells_of(body.base), "taken before the step"))
                slope = 2 * factor * held[-1].symbols.item() * gradient_of(body.base, symbols)
            else:
                slope = gradient_of(cost.value, symbols)
            slopes = slopes + cost.weight * slope
        gradient = define(self.names, "held_gradient", cells_of(slopes), "taken before the step")
        return Expansion(gradient.symbols.ravel(), zeros, held=[*held, gradient])

    def _check_gauges(self) -> None:
        for gauge in self.system.model.gauges_of(self.adaptation):
            if isinstance(gauge, Spread) and not self.law.is_recursive:
                raise ModelError(
                    f"{gauge.estimate.name} has no spread", "learn it by ag.LeastSquares, without a memory", gauge.place
                )
            if not self.law.regressions or self.group.banks:
                raise ModelError(
                    f"the law of {gauge.estimate.name} has no regressor to be excited",
                    "give it an ag.Regression, in estimates that are not a bank",
                    gauge.place,
                )

    def _known(self, expression: sp.Basic, what: str) -> sp.Basic:
        """The expression in what the step knows before it learns. A control there is the one last returned."""
        model, resolved = self.system.model, self.system.resolve(expression)
        for symbol in symbols_in(resolved):
            if model.role_of(model.open_rates.get(symbol)) is Role.ESTIMATE:
                raise ModelError(
                    f"{what} depends on {symbol}, the rate of an estimate", "leave it out", self.adaptation.place
                )
        self.system.require_available([resolved], what, self.adaptation.place)
        return resolved

    def _cost(self, cost: Cost) -> Cost:
        return Cost(cost.name, *(self._known(part, f"the {cost.name}") for part in (cost.value, cost.weight)))

    def _require_learnable(self, losses: list[Cost]) -> None:
        present = set(symbols_in(*(cost.value for cost in losses)))
        for estimate in self.adaptation.estimates:
            driven = self.derivation and any(self.derivation.gradient[s] != 0 for s in estimate.symbols.flat)
            if not driven and present.isdisjoint(estimate.symbols.flat):
                what = "dQ/dt" if not losses else f"the {losses[0].name}" + ", like dQ/dt," * bool(self.derivation)
                raise ModelError(
                    f"{what} does not depend on {estimate.name}, so nothing can be learned about it",
                    "use the estimate in the feedback, and let Q include a state that the control drives directly"
                    if self.derivation
                    else "write the objective in terms of the estimate; a control counts as a measured signal there",
                    self.adaptation.place,
                )

    def _error_length(self) -> sp.Expr | None:
        errors = list(self.derivation.error.symbols.flat) if self.derivation else self.misses
        if len(errors) < 2:
            return sp.Abs(errors[0], evaluate=False) if errors else None
        return sp.sqrt(sp.Add(*(error**2 for error in errors)))

    def _add_deadzone(self, update: Update, losses: list[Cost]) -> None:
        assert self.law.deadzone
        if self.derivation:
            errors, owner = self.derivation.error.pairs(), self.derivation.error.name
            # A positive unknown factor of Q, such as an inertia, only rescales the width.
            factor, level = separate(self.system, self.derivation.function, errors)
            if unknown := [s for s in symbols_in(level.xreplace(errors)) if self.system.unavailable(s)]:
                raise ModelError(
                    f"a deadzone needs the value of Q = {text(level)}, which depends on {unknown[0]}",
                    "choose a Q that the step can compute up to a constant factor, or use leakage or a projection",
                    self.adaptation.place,
                )
        else:
            factor, level, owner = sp.S.One, sp.Add(*(cost.weight * cost.value for cost in losses)), self.name
        # Laws that share a Lyapunov function share these symbols too.
        measure, pace = Auxiliary(f"{owner}_level", real=True), Auxiliary(f"{owner}_pace", nonnegative=True)
        update.deadzone = Deadzone(measure, pace, self.law.deadzone.width, factor)
        update.paced = [
            Definition("deadzone_level", cells_of(measure), cells_of(level), "what the deadzone measures"),
            Definition("pace", cells_of(pace), cells_of(self.law.deadzone.pace(measure)), "the deadzone's slope"),
        ]

    def _add_inertia(self, update: Update) -> list[Cost]:
        """Implicit Euler on M·dν/dt + D·ν = −gradient is a step in the metric M/dt + D, pushed by M·ν/dt."""
        if not self.law.inertia:
            return []
        dt, symbols = self.group.interval, cells_of(self.group.symbols)
        mass, damping = self.law.inertia.matrices(self.group, update.chart.gain)
        velocity = symbol_array(f"velocity of {self.name}", symbols.shape)
        update.momentum = Momentum(mass, damping, velocity, dt)
        metric = mass / dt + damping
        update.chart = Chart(1 / metric) if metric.ndim == 1 else Chart(np.full(symbols.shape, sp.S.One), metric)
        push = mass * velocity if mass.ndim == 1 else as_square(mass) @ velocity
        return [Cost("momentum", -sp.Add(*(push * symbols)) / dt)]

    def _add_multipliers(self, update: Update) -> list[Cost]:
        """Implicit Euler on the multipliers leaves a penalty on the estimates alone."""
        constraint = self.law.constraint
        if not isinstance(constraint, PrimalDual):
            return []
        prices = symbol_array(f"multiplier of {self.name}", (len(update.rows),))
        stiffness = cells_of(
            [constraint.stiffness(self.group, reach_at_start(update.chart, row, self.group)) for row in update.rows]
        )
        forces = cells_of(
            [sp.Max(0, p + k * row, evaluate=False) for p, k, row in zip(prices, stiffness, update.rows, strict=True)]
        )
        update.multipliers = Multipliers(prices, stiffness, constraint.gain)
        update.multiplier_rates = constraint.gain * (forces - prices) / stiffness
        return [Cost("penalty", force**2 / (2 * k)) for force, k in zip(forces, stiffness, strict=True)]
