"""Anti-windup for a reference model: it is moved by what the actuator failed to deliver, so that the error is not.

The plant receives u = demand + deficit. Where the deficit's effect on the error holds an unknown, such as an input
gain, that is learned from the same Lyapunov function, which keeps the argument whole.
"""

from dataclasses import replace

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative, total_derivative
from adaptgen.algebra.coordinates import error_coordinates
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.grouping import NotSeparableError, by_constants
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.design.system import System
from adaptgen.errors import ModelError
from adaptgen.laws.constraints import Projection
from adaptgen.laws.gain import Gain
from adaptgen.laws.sets import Box
from adaptgen.model.declarations import Adaptation, Declaration, Role
from adaptgen.model.model import Model

_Hedge = dict[sp.Symbol, dict[sp.Expr, sp.Expr]]
"""For each internal state, what its rate gains for each unknown constant."""


def with_hedging(model: Model) -> Model:
    """A copy in which every control that can be hedged is."""
    laws = [each for each in model.adaptations if each.law.tracking]
    if model.hedged is not None or not (laws and model.shaped_controls()):
        return model
    other = model.copied()
    other.hedged, system = [], System(other)
    for control in model.shaped_controls():
        moved = [law for law in laws if _feels(system, law, control)]
        hedge = _hedge(system, moved, control) if moved else "no error depends on it directly"
        wishes = {law.law.on_saturation: law for law in moved or laws}
        if isinstance(hedge, str) or not wishes.keys() <= {"auto", "hedge"}:
            if "hedge" in wishes and (moved or len(model.shaped_controls()) == 1):
                reason = hedge if isinstance(hedge, str) else "another law that it moves asks for something else"
                raise ModelError(
                    f"{control.name} cannot be hedged: {reason}", 'use on_saturation="stop"', wishes["hedge"].place
                )
            continue
        _add(other, system, moved[0], control, hedge)
        other.hedged.append(control)
    return other


def _errors(system: System, law: Adaptation) -> list[sp.Expr]:
    return [system.close(error) for objective in law.law.tracking for error in objective.errors]


def _feels(system: System, law: Adaptation, control: Declaration) -> bool:
    return not set(control.symbols.flat).isdisjoint(symbols_in(*map(system.rate, _errors(system, law))))


def _hedge(system: System, laws: list[Adaptation], control: Declaration) -> _Hedge | str:
    """The hedge, or why there is none."""
    model, errors = system.model, {sp.Dummy(real=True): error for error in _errors(system, laws[0])}
    if any(_errors(system, law) != list(errors.values()) for law in laws):
        return "it moves the errors of several Lyapunov functions"
    internals = [symbol for symbol in model.symbols(Role.INTERNAL) if symbol in model.odes]
    if not set(control.symbols.flat).isdisjoint(
        symbols_in(*(system.dynamics[s] for s in internals if s in symbols_in(*errors.values())))
    ):
        return "its error is measured from a state that is already given the control"
    # A filter or an integral of the error is no reference, because it follows the plant.
    following = {s for s in internals if not {*model.symbols(Role.STATE)}.isdisjoint(symbols_in(system.dynamics[s]))}
    alone = {s for error in errors.values() if not error.has(*model.symbols(Role.STATE)) for s in symbols_in(error)}
    order = sorted((s for s in reversed(internals) if s not in alone), key=following.__contains__)
    references = error_coordinates(errors, [], order).replaced
    hedge: _Hedge = {}
    for mark, error in errors.items():
        rate = system.rate(error)
        if not model.implicit.keys().isdisjoint(symbols_in(rate)):
            return "it acts through a coupled mass matrix"
        for u, deficit in zip(control.symbols.flat, control.deficits.flat, strict=True):
            if (effect := normal_form(partial_derivative(rate, u)).expression()) == 0:
                continue
            try:
                parts = by_constants(effect, set(model.symbols(Role.UNKNOWN)))
            except NotSeparableError:
                parts = None
            shares = {state: partial_derivative(value, mark) for state, value in references.items() if value.has(mark)}
            if not shares:
                return "its error is not measured from a reference model"
            if (
                parts is None
                or any(map(system.unavailable, symbols_in(*parts.values())))
                or effect.has(*system.feedback)
            ):
                return "its effect on the error is not a sum of unknown constants times known signals"
            for state, share in shares.items():
                for constant, signal in parts.items():
                    own = hedge.setdefault(state, {})
                    own[constant] = own.get(constant, 0) - share * signal * deficit
    if any(_moves_weights(system, law, control, hedge) for law in laws):
        return "it also moves a state that weights the error"
    return hedge


def _moves_weights(system: System, law: Adaptation, control: Declaration, hedge: _Hedge) -> bool:
    """Would the deficit change Q, or a metric, even though the error stands still?"""
    moved = {state: sp.Add(*(constant * part for constant, part in parts.items())) for state, parts in hedge.items()}
    for state in (state for state in system.model.symbols(Role.STATE) if state in system.dynamics):
        slopes = [partial_derivative(system.dynamics[state], u) for u in control.symbols.flat]
        moved[state] = sp.Add(*(control.deficits.ravel() * slopes))
    weights = (cell for each in law.law.tracking for cell in getattr(each, "metric", cells_of(each.function)).flat)
    changes = (total_derivative(system.close(cell), lambda symbol: moved.get(symbol, sp.S.Zero)) for cell in weights)
    return not all(normal_form(change).is_zero for change in changes)


def _curvature(system: System, law: Adaptation, state: sp.Symbol, middles: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    """Of Q in a state of the reference, roughly. The true values must not reach the step."""
    function = system.close(sp.Add(*(each.function for each in law.law.tracking)))
    second = partial_derivative(partial_derivative(function, state), state)
    second = second.xreplace(middles | system.model.values(Role.TUNABLE))
    second = second.xreplace({s: sp.Integer(s.is_positive is True) for s in symbols_in(second)})
    return second if second.is_Rational and second > 0 else sp.S.One


def _add(model: Model, system: System, law: Adaptation, control: Declaration, hedge: _Hedge) -> None:
    constants = list(dict.fromkeys(constant for parts in hedge.values() for constant in parts if constant != 1))
    estimates = {sp.S.One: sp.S.One}
    if constants:
        middles = {s: sum(ends) / 2 for s, ends in system.ranges.items() if all(end.is_finite for end in ends)}
        guesses = [each.xreplace(middles | model.values(Role.TUNABLE)) for each in constants]
        first = [
            g if g.is_real and g.is_number else sign_of(c, system.ranges) or 0
            for g, c in zip(guesses, constants, strict=True)
        ]
        hedges = model.estimate(
            model.free_name(f"{control.name}_hedge"),
            of=cells_of(constants).squeeze(),
            initial=cells_of(first).squeeze(),
        )
        size = law.chart.gain.flat[0] if isinstance(law.law.geometry, Gain) else sp.S.One
        # The other estimates act on the error through this one, so one far too large would upset their sampling.
        lower, upper = zip(*(system.ranges.get(c, (-sp.oo, sp.oo)) for c in constants), strict=True)
        box = Projection(Box(list(lower), list(upper))) if any(c in middles for c in constants) else None
        model.adapt(
            hedges, *law.law.tracking, geometry=Gain(size), constraint=box, deadzone=law.law.deadzone, when=law.law.when
        )
        pushes = (
            _curvature(system, law, state, middles) * part**2
            for state, parts in hedge.items()
            for constant, part in parts.items()
            if constant != 1
        )
        model.adaptations[-1] = replace(model.adaptations[-1], place=law.place, stiffness=size * sp.Add(*pushes))
        estimates |= zip(constants, np.ravel(hedges), strict=True)
    for state, parts in hedge.items():
        added = sp.Add(*(estimates[constant] * part for constant, part in parts.items()))
        model.odes[state] = replace(model.odes[state], right=model.odes[state].right + added)
