"""What a design claims, as the plain data that the verifier is given."""

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import map_cells, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.claims import Learned, LyapunovArgument, Method, Metric, Operation, Storage, Subject, Term
from adaptgen.design.controller import Controller
from adaptgen.design.energy import contraction_of
from adaptgen.design.speed_gradient import Derivation
from adaptgen.design.step import Step
from adaptgen.design.system import System
from adaptgen.design.updates import Update
from adaptgen.features.bank import Features
from adaptgen.features.fourier import Fourier
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.features.radial_basis import RadialBasis
from adaptgen.features.structures import Field
from adaptgen.laws.constraints import Barrier
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.program.nodes import SAMPLE_TIME


def subject_of(model: Model, controller: Controller, step: Step) -> Subject:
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
        dt=model.dt,
        operation=_operation(system),
        deficits=[symbol for each in model.shaped_controls() for symbol in each.deficits.flat],
        mechanisms=system.mechanisms,
        headroom=[
            system.resolve(room)
            for each in model.declared(Role.CONTROL)
            for u, lower, upper in np.broadcast(each.symbols, *(each.limits or (-sp.oo, sp.oo)))
            for room in (u - lower, upper - u)
            if not room.has(sp.oo)
        ],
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
                *_self_gain(each),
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


def _operation(system: System) -> Operation | None:
    model = system.model
    if not (scenario := next(iter(model.scenarios.values()), None)):
        return None
    roles = (role for role in Role if role is not Role.OUTPUT)
    values = {symbol: system.resolve(value) for symbol, value in (model.values(*roles) | scenario.values).items()}
    for lower, higher in model.input_rates.items():
        if lower in values and higher not in values and set(symbols_in(values[lower])) <= {TIME}:
            values[higher] = partial_derivative(values[lower], TIME)
    return Operation(scenario.name, float(scenario.seconds), scenario.delay, scenario.jitter, values)


def _self_gain(estimate: Declaration) -> tuple[float | None, bool]:
    features = estimate.features
    if isinstance(features, RadialBasis):
        squares = np.square(features.centers[:256, None] - features.centers).sum(axis=2) / features.widths**2
        return float(np.exp(-2 * squares).sum(axis=1).max()), False
    if not isinstance(features, Fourier | Kernel) or getattr(features, "written", None):
        return None, False
    if features.structure.field is Field.PLAIN:
        # A few random features are far from their mean.
        return (1, isinstance(features, Kernel) or features.count >= 50) if estimate.factor is None else (None, False)
    sharpness, nu = features.length_scale.each(estimate.seen) ** -2, features.kernel.nu
    each = sharpness if features.structure.field is Field.GRADIENT else sharpness.sum() - sharpness
    return float(each.max() * (1 if features.kernel.is_gaussian else nu / (nu - 1))), False
