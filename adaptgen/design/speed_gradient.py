"""The speed-gradient law: each estimate descends ∂(dQ/dt)/∂θ̂, taken along the closed loop."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.coordinates import ErrorCoordinates, error_coordinates
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.matrices import as_square, connected
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.text import text
from adaptgen.design.definitions import Definition, define
from adaptgen.design.energy import Energy, contraction_of, curved_energy
from adaptgen.design.system import System
from adaptgen.design.unknown_factors import separate
from adaptgen.errors import ModelError
from adaptgen.laws.leakage import Regularizer
from adaptgen.laws.slots import Objective
from adaptgen.model.declarations import Adaptation, Role
from adaptgen.program.names import Namespace
from adaptgen.scalar.jacobian import jacobian

_NOT_A_FACTOR = (
    "only a constant factor of known sign can be absorbed into the gain; declare the sign with positive=True, "
    "negative=True or range=, or choose a Q that cancels the unknown"
)
_NOT_LINEAR = "dQ/dt is not linear in the estimates, so give each the unknown that it stands for with of="


@dataclass(frozen=True)
class Derivation:
    """The laws of all the estimates that share one Lyapunov function."""

    adaptations: list[Adaptation]
    declared_function: sp.Expr
    error: Definition
    coordinates: ErrorCoordinates
    function: sp.Expr
    """Q, in terms of the errors."""
    signal: Definition | None
    gradient: dict[sp.Symbol, sp.Expr]
    """∂(dQ/dt)/∂θ̂ = factor · gradient."""
    factors: dict[sp.Symbol, sp.Expr]
    tuned: list[sp.Symbol]
    """Estimates whose gradient is taken in the unknown that they stand for."""
    energy: Energy | None
    """Q, if it is found along a geodesic. `function` is then the symbol for its value."""
    moves_internals: bool
    """Do the errors stand in for internal states before the plant's? They do for a metric on a predictor."""


def derive_laws(system: System, feedback: dict[sp.Symbol, sp.Expr], names: Namespace) -> list[Derivation]:
    groups: dict[tuple[sp.Expr, ...], list[Adaptation]] = {}
    for adaptation in filter(lambda each: each.law.tracking, system.model.adaptations):
        function = sp.Add(*(objective.function for objective in adaptation.law.tracking))
        errors = dict.fromkeys(error for objective in adaptation.law.tracking for error in objective.errors)
        key = (bool(contraction_of([adaptation])), *map(system.close, (function, *errors)))
        groups.setdefault(key, []).append(adaptation)
    return [_derive(system, feedback, names, key[1], key[2:], group) for key, group in groups.items()]


def _derive(
    system: System,
    feedback: dict[sp.Symbol, sp.Expr],
    names: Namespace,
    declared: sp.Expr,
    errors: tuple[sp.Expr, ...],
    adaptations: list[Adaptation],
) -> Derivation:
    model = system.model
    estimates = [symbol for adaptation in adaptations for symbol in adaptation.symbols]
    if discrete := [symbol for symbol in symbols_in(declared) if symbol in model.differences]:
        raise ModelError(
            f"Q depends on {discrete[0]}, which moves by m.difference, so it has no rate to lower",
            "learn from an ag.Regression between samples, with m.lag",
            adaptations[0].place,
        )
    error = define(names, "error", cells_of(errors), "the error")
    definitions = error.pairs()
    plant, internals = model.symbols(Role.STATE), model.symbols(Role.INTERNAL)
    predicted = symbols_in(
        *(system.dynamics[s] for s in symbols_in(*errors) if s in system.dynamics and s in internals)
    )
    moves_internals = bool(contraction_of(adaptations)) and not set(estimates).isdisjoint(predicted)
    coordinates = error_coordinates(definitions, *((internals, plant) if moves_internals else (plant, internals)))
    if energy := curved_energy(system, names, adaptations, coordinates):
        function, slopes = energy.level, dict(zip(definitions, energy.symbols, strict=True))
    else:
        function = coordinates.rewrite(declared)
        slopes = jacobian([function], symbols_in(function))[0]
    rate = sp.Add(*(slope * system.rate(definitions.get(symbol, symbol)) for symbol, slope in slopes.items()))
    rate = _without_accelerations(system, rate, coordinates, adaptations[0])

    signal = None
    if system.estimates.isdisjoint(symbols_in(*errors)):
        # What the step cannot compute of the error may still cancel out of the law.
        if any(map(system.unavailable, symbols_in(*errors))):
            rate = rate.xreplace(definitions)
        signal, gradient = _through_controls(system, feedback, names, rate, estimates, definitions)
    else:
        # As in backstepping. The errors, not the states, are what is held still while an estimate varies.
        rate = normal_form(rate, system.feedback | coordinates.replaced).expression()
        gradient = jacobian([rate], estimates)[0]
    tuned = _tuning_functions(system, rate, gradient)
    gradient |= {symbol: value.xreplace(feedback) for symbol, value in tuned.items()}

    factors = {}
    for symbol in estimates:
        factors[symbol], gradient[symbol] = separate(system, gradient.get(symbol, sp.S.Zero), definitions)
    # One law may use the rate that another gives, as the estimate of an inverse gain does in backstepping.
    if wanted := [s for s in symbols_in(*gradient.values()) if model.open_rates.get(s) in gradient]:
        laws = {s: value for each in adaptations if each.law.is_plain for s, value in each.rates(gradient).items()}
        given = {s: laws[model.open_rates[s]] for s in wanted if model.open_rates[s] in laws}
        known = {s: law for s, law in given.items() if not law.has(*wanted)}
        gradient = {symbol: value.xreplace(known) for symbol, value in gradient.items()}
    for adaptation in adaptations:
        _require_computable(system, adaptation, gradient)
        _share_factors(adaptation, gradient, factors)
        first, own = (
            list(each.law.deadzone.parts()) if each.law.deadzone else [] for each in (adaptations[0], adaptation)
        )
        if own != first:
            raise ModelError(
                f"this law and the one at {adaptations[0].place} share Q but not a deadzone, so their cross terms "
                "would not cancel",
                "give both the same deadzone=",
                adaptation.place,
            )
    return Derivation(
        adaptations,
        declared,
        error,
        coordinates,
        function,
        signal,
        gradient,
        factors,
        list(tuned),
        energy,
        moves_internals,
    )


def _without_accelerations(system: System, rate: sp.Expr, coordinates: ErrorCoordinates, law: Adaptation) -> sp.Expr:
    for mechanism in system.mechanisms:
        if set(mechanism.accelerations).isdisjoint(symbols_in(rate)):
            continue
        multipliers = mechanism.multipliers(rate, coordinates.replaced)
        if multipliers is None:
            raise ModelError(
                "dQ/dt holds the inverse of the mass matrix",
                "let Q hold the velocities only in s.dot(plant.mass * s) / 2, with s the velocities' error",
                law.place,
            )
        operands = (
            {s: system.close(value) for s, value in mechanism.regressor.operands.items()} if mechanism.regressor else {}
        )
        rate = (rate - multipliers @ mechanism.residual).xreplace(
            operands | dict.fromkeys(mechanism.accelerations, sp.S.Zero)
        )
    return rate


def _tuning_functions(system: System, rate: sp.Expr, gradient: dict[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """−∂Q̇/∂θ, for estimates in which Q̇ is not linear although it is in their unknowns θ.

    In indirect control and backstepping that is the gradient that cancels the cross terms.
    """
    ideals = {
        symbol: ideal.as_coeff_Mul()
        for each in system.model.declared(Role.ESTIMATE)
        if each.ideal is not None and not each.features
        for symbol, ideal in zip(each.symbols.flat, each.ideal.flat, strict=True)
        if ideal.as_coeff_Mul()[1] in system.unknowns
        if not system.estimates.isdisjoint(symbols_in(gradient.get(symbol, sp.S.Zero)))
    }
    slopes = jacobian([rate], [unknown for _, unknown in ideals.values()])[0] if ideals else {}
    tuned = {symbol: normal_form(-slopes.get(u, 0) / scale).expression() for symbol, (scale, u) in ideals.items()}
    return {symbol: slope for symbol, slope in tuned.items() if slope != 0 and not slope.has(ideals[symbol][1])}


def _through_controls(
    system: System,
    feedback: dict[sp.Symbol, sp.Expr],
    names: Namespace,
    rate: sp.Expr,
    estimates: list[sp.Symbol],
    definitions: dict[sp.Symbol, sp.Expr],
) -> tuple[Definition | None, dict[sp.Symbol, sp.Expr]]:
    """The gradient by the chain rule, as signal·regressor, where the signal is ∂Q̇/∂u."""
    direct, *rows = jacobian([rate, *feedback.values()], [*estimates, *feedback])
    regressors = {control: row for control, row in zip(feedback, rows, strict=True) if row and control in direct}
    alone = not any(symbol in direct for symbol in estimates)
    if not alone:
        # A predictor is fed the control that the plant gets, so only a difference θ̂ − θ could multiply it.
        regressors = {u: row for u, row in regressors.items() if system.estimates.isdisjoint(symbols_in(direct[u]))}
    direct = {symbol: value.xreplace(feedback) for symbol, value in direct.items()}
    separated = [separate(system, direct[control], definitions) for control in regressors]
    known = [part for _, part in separated]
    signal = None
    computable = not any(s in system.estimates or system.unavailable(s) for s in symbols_in(*known))
    if computable and alone and not all(part.as_coeff_Mul()[1].is_Atom for part in known):
        signal = define(names, "signal", cells_of(known), "the slope of dQ/dt in the control")
        known = list(signal.symbols.flat)
    gradient = {symbol: direct.get(symbol, sp.S.Zero) for symbol in estimates}
    for row, (factor, _), part in zip(regressors.values(), separated, known, strict=True):
        for symbol, entry in row.items():
            gradient[symbol] += sp.Mul(factor, part, entry)
    return signal, gradient


def _require_computable(system: System, adaptation: Adaptation, gradient: dict[sp.Symbol, sp.Expr]) -> None:
    model, place = system.model, adaptation.place
    for estimate in adaptation.estimates:
        values = [gradient[symbol] for symbol in estimate.symbols.flat]
        what = f"the update law for {estimate.name}"
        used = symbols_in(*values)
        for symbol in used:
            if model.role_of(model.open_rates.get(symbol)) is Role.ESTIMATE:
                raise ModelError(
                    f"{what} depends on {symbol}, the rate of an estimate",
                    "leave the estimates' own errors out of Q; adaptgen adds that term",
                    place,
                )
            if symbol in model.owner and model.owner[symbol].features:
                raise ModelError(
                    f"{what} depends on the learned function {model.owner[symbol].name}",
                    "let a learned function enter the plant linearly, and keep it out of Q",
                    place,
                )
        if unknowns := [symbol for symbol in used if symbol in system.unknowns]:
            culprit = next(value for value in values if value.has(*unknowns))
            remedy = _NOT_LINEAR if system.estimates.intersection(used) else _NOT_A_FACTOR
            raise ModelError(
                f"{what} depends on the unknown {', '.join(map(str, unknowns[:6]))}: its gradient is {text(culprit)}",
                remedy,
                place,
            )
        system.require_available(values, what, place)


def _share_factors(
    adaptation: Adaptation, gradient: dict[sp.Symbol, sp.Expr], factors: dict[sp.Symbol, sp.Expr]
) -> None:
    """A law can absorb only a factor that is common to the estimates that it couples."""
    symbols, chart, law = adaptation.symbols, adaptation.chart, adaptation.law
    if chart.gain.ndim == 2 and len(adaptation.estimates) > 1 and adaptation.group.banks:
        raise ModelError(
            "a full gain cannot couple a bank of features with other estimates",
            "give the bank an m.adapt of its own",
            adaptation.place,
        )
    if len({factors[symbol] for symbol in symbols}) == 1:
        return
    position = {symbol: i for i, symbol in enumerate(symbols)}
    links = np.asarray(as_square(chart.gain) != 0) | np.asarray(as_square(chart.bend(symbols)) != 0)
    costs = [
        cost
        for slot in (*law.objectives, law.leakage)
        if isinstance(slot, Objective | Regularizer)
        for cost in slot.costs()
    ]
    for joint in (*law.rows(adaptation.group), *(term for cost in costs for term in sp.Add.make_args(cost.value))):
        members = [position[symbol] for symbol in symbols_in(joint) if symbol in position]
        links[np.ix_(members, members)] = True
    for estimate in filter(lambda each: each.is_coupled, adaptation.estimates):
        if len({factors[symbol] for symbol in estimate.symbols.flat if gradient[symbol] != 0}) > 1:
            raise ModelError(
                f"the outputs of {estimate.name} share their weights, but meet different unknown factors",
                "choose a Q that cancels the factors, or learn one function for each",
                adaptation.place,
            )
        members = [position[symbol] for symbol in estimate.symbols.flat]
        links[np.ix_(members, members)] = True
    culprit = "gain" if chart.gain.ndim == 2 else "potential, set or loss"
    for group in connected(links):
        driven = {factors[symbols[i]]: symbols[i] for i in group if gradient[symbols[i]] != 0}
        if len(driven) > 1:
            listed = " and ".join(f"{symbol} (factor {text(factor)})" for factor, symbol in list(driven.items())[:2])
            raise ModelError(
                f"the {culprit} couples {listed}, so the law cannot absorb their unknown factors",
                "make the gain block diagonal, with a block for each factor"
                if chart.gain.ndim == 2
                else "give the estimates of each factor an m.adapt of their own, or use a Box",
                adaptation.place,
            )
        factors.update(dict.fromkeys((symbols[i] for i in group), next(iter(driven), sp.S.One)))
