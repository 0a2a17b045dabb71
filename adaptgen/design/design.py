"""The stages from a Model to a Design.

Model -> System       equations checked for completeness, derivatives written out
      -> Controller   update laws derived, in symbols
      -> Step         the array program that gets printed
      -> Subject      the claims about that program, for the verifier
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import sympy as sp

from adaptgen.algebra.exact import Cells, map_cells
from adaptgen.algebra.normal_form import TooLargeError
from adaptgen.algebra.symbols import TIME
from adaptgen.claims import Learned, LyapunovArgument, Method, Metric, Storage, Subject, Term
from adaptgen.design.controller import Controller, derive_controller
from adaptgen.design.energy import contraction_of
from adaptgen.design.hedging import with_hedging
from adaptgen.design.speed_gradient import Derivation
from adaptgen.design.step import Step, write_step
from adaptgen.design.system import System
from adaptgen.design.updates import Update
from adaptgen.errors import ModelError, Place
from adaptgen.features.bank import Features
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.laws.constraints import Barrier
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.functions import sized_features
from adaptgen.model.model import Model
from adaptgen.program.names import Namespace, interface_names, module_name
from adaptgen.program.nodes import SAMPLE_TIME


@dataclass(frozen=True)
class Design:
    model: Model
    controller: Controller
    step: Step

    @cached_property
    def subject(self) -> Subject:
        """The verifier reads a step to first order in a fixed sample time, so it gets an uneven model's even twin."""
        if self.model.jumps:
            twin = self.model.with_jumps_spread().resampled(self.model.dt, uneven=False)
            return replace(design(twin).subject, jumps=self.controller.system.jumps, uneven=self.model.uneven)
        if self.model.uneven:
            return replace(design(self.model.resampled(self.model.dt, uneven=False)).subject, uneven=True)
        return _subject(self.model, self.controller, self.step)


def design(model: Model, logged: Sequence[Declaration] | None = None) -> Design:
    """`logged` is for a replay, and lists the controls that the log gives."""
    for each in model.declared(Role.ESTIMATE):
        sized_features(model, each)  # refused before any work
    model = with_hedging(model)
    system, names = System(model), Namespace(interface_names(module_name(model.name)))
    identifiers = names.declare(model.declarations)
    try:
        controller = derive_controller(system, names)
    except TooLargeError:
        raise ModelError("the law is too large to multiply out", "simplify Q or the plant", _first_law(model)) from None
    except ZeroDivisionError:
        raise ModelError("the law divides by zero everywhere", "check the denominators", _first_law(model)) from None
    return Design(model, controller, write_step(controller, identifiers, names, logged))


def _subject(model: Model, controller: Controller, step: Step) -> Subject:
    system = controller.system
    rates = system.dynamics | {state: (after - state) / SAMPLE_TIME for state, after in system.differences.items()}

    def true_values(role: Role) -> dict[sp.Symbol, sp.Expr | None]:
        return dict.fromkeys(model.symbols(role)) | {s: system.resolve(v) for s, v in model.values(role).items()}

    return Subject(
        step=step.program,
        symbols=step.symbols,
        plant={
            state: rates[state].xreplace(model.additions.approximations)
            for state in model.symbols(Role.STATE)
            if state in rates
        },
        inputs={symbol: model.input_rates.get(symbol) for symbol in model.symbols(Role.INPUT)},
        open_rates=model.open_rates,
        tunables=model.values(Role.TUNABLE),
        unknowns=true_values(Role.UNKNOWN),
        unknown_functions=true_values(Role.UNKNOWN_FUNCTION),
        function_arguments={
            symbol: [system.resolve(argument) for argument in each.arguments]
            for symbol, each in model.owner.items()
            if each.arguments is not None
        },
        ranges=system.ranges,
        pushes={variable: each.symbols for each, variable in step.pushes.items()},
        mechanisms=system.mechanisms,
        limited={each.name: each in (model.hedged or ()) for each in model.shaped_controls()},
        barriers=[each.levels for each in controller.barriers],
        start=model.values(Role.STATE, Role.INTERNAL) | {TIME: sp.S.Zero},
        written_out=[each.name for each in model.additions.weights],
        arguments=[
            LyapunovArgument(
                each.declared_function,
                each.error.pairs(),
                [_storage(system, update, step) for update in controller.updates if update.derivation is each],
                _metric(system, each),
                each.moves_internals,
            )
            for each in controller.derivations
        ],
        descents=[_storage(system, update, step) for update in controller.updates if not update.derivation],
    )


def _metric(system: System, derivation: Derivation) -> Metric | None:
    objective, energy = contraction_of(derivation.adaptations), derivation.energy
    if not objective:
        return None
    rates = [each.rate for law in derivation.adaptations if (each := contraction_of([law])) and each.rate]
    matrix, slopes = map_cells(system.close, objective.metric), list(energy.symbols) if energy else []
    return Metric(matrix, max(rates, default=None), energy.level if energy else None, slopes, objective.degree)


def _method(features: Features | None) -> Method | None:
    if isinstance(features, Kernel):
        return Method.MERGING_KERNEL if features.merges else Method.KERNEL
    if isinstance(features, Network):
        return Method.TANGENT if features.tangent else Method.NETWORK
    return Method.BANK if features else None


def _first_law(model: Model) -> Place:
    return model.adaptations[0].place if model.adaptations else model.place


def _storage(system: System, update: Update, step: Step) -> Storage:
    adaptation, noise = update.adaptation, update.adaptation.law.noise
    factors = update.derivation.factors if update.derivation else dict.fromkeys(adaptation.symbols, sp.S.One)
    chart = adaptation.chart if update.momentum else update.chart
    return Storage(
        [
            Learned(
                each.name,
                each.symbols,
                step.fields[each].variable,
                map_cells(factors.get, each.symbols),
                each.ideal,
                _method(each.features),
                each.is_coupled,
                None if each.home is None else map_cells(system.resolve, each.home),
            )
            for each in adaptation.estimates
        ],
        chart.gain,
        adaptation.group.start,
        chart.metric,
        chart.slope,
        chart.inverse,
        chart.defined,
        [Term(cost.name, cost.value, cost.weight) for cost in update.costs],
        update.leak,
        update.deadzone,
        update.rows,
        update.multipliers,
        update.momentum,
        1 / noise.beta if noise else None,
        update.gate,
        isinstance(adaptation.law.constraint, Barrier),
        "information" if adaptation.law.is_least_squares else "fisher" if adaptation.law.fisher else None,
        isinstance(adaptation.law.geometry, OnlineGradient),
        [
            system.resolve(residual).xreplace(system.model.additions.approximations)
            for data in update.measurements
            if data.is_given
            for residual in data.regression.residuals
        ],
    )


def fingerprint(model: Model) -> str:
    """A hash of what the controller and its proofs depend on: not of true values, scenarios or layout."""

    @cache
    def digest(item: object) -> str:
        parts = item if isinstance(item, tuple) else getattr(item, "args", ())
        content = type(item).__name__ + "".join(map(digest, parts)) if parts else repr(item)
        return hashlib.sha256(content.encode()).hexdigest()

    def flat(cells: Cells | None) -> tuple[sp.Expr, ...]:
        return () if cells is None else tuple(cells.flat)

    simulated_only = (Role.STATE, Role.INPUT, Role.UNKNOWN, Role.UNKNOWN_FUNCTION)
    declarations = tuple(
        (
            (each.name, each.role.value, repr((each.shape, each.measured, sized_features(model, each)))),
            repr((each.symbols.flat[0].is_positive, each.symbols.flat[0].is_negative)),
            (
                flat(each.ideal),
                flat(each.arguments) + sum(map(flat, [each.factor, *each.bounds]), ()),
                tuple(each.ranges.items()),
            ),
            () if each.role in simulated_only else flat(each.value),
        )
        for each in model.declarations.values()
    )
    equations = tuple((symbol, equation.right) for symbol, equation in (model.odes | model.feedbacks).items())
    laws = tuple(
        (tuple(each.symbols), each.law.when, *(part for slot in each.law.slots for part in slot.parts()))
        for each in model.adaptations
    )
    differences = tuple((symbol, equation.right) for symbol, equation in (model.differences | model.jumps).items())
    differences += tuple(("forecast", tuple(each.measured.items())) for each in model.forecasts.values())
    differences += tuple(("safety", (each.level, *each.rates)) for each in model.safeties)
    differences += tuple((each.law.on_saturation, ()) for each in model.adaptations if model.shaped_controls())
    differences += tuple(("plant", (p.mechanism.lagrangian, *p.mechanism.forces)) for p in model.plants)
    operands = (p.mechanism.regressor.operands for p in model.plants if p.mechanism.regressor)
    differences += tuple(("regressor", tuple(each.values())) for each in operands)
    return digest((model.name, model.dt, model.uneven, declarations, equations, differences, laws))[:16]
