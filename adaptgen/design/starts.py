"""Where the internal states should be when the controller takes over a plant that is already moving."""

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.design.controller import Controller
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Role

Values = dict[sp.Symbol, sp.Expr]


def bumpless_starts(controller: Controller) -> Values:
    """In terms of the sample. Any that is left out keeps its initial value."""
    system, model = controller.system, controller.system.model
    known = {TIME, *model.symbols(Role.INPUT, Role.TUNABLE, Role.CONTROL)}
    known |= {symbol for symbol in model.symbols(Role.STATE) if model.owner[symbol].measured}
    known |= {symbol for symbol in model.symbols(Role.ESTIMATE) if not model.owner[symbol].features}
    starts: Values = {}
    for each in model.declared(Role.INTERNAL):
        if each.start is not None:
            starts |= zip(each.symbols.flat, map(system.resolve, each.start.flat), strict=True)
        for symbol in (s for s in symbols_in(*starts.values()) if s not in known):
            remedy = "use time, measured states, inputs, controls, tunables and estimates"
            raise ModelError(f"the start of {each.name} depends on {symbol}", remedy, each.place)
    errors = [value for each in controller.derivations for value in each.error.values.flat]
    for error in errors:
        starts = _twins(controller, error, known) | starts
    for error in errors:
        starts = _cancelling(controller, error.xreplace(starts), known) | starts
    for _ in controller.internals:  # one filter may feed another
        for group in (each for each in controller.internals if each.matrix is not None):
            starts = (
                _at_rest({z: rate.xreplace(starts) for z, rate in group.equations.items() if z not in starts}, known)
                | starts
            )
    return starts


def _internals_in(controller: Controller, value: sp.Expr) -> list[sp.Symbol]:
    model = controller.system.model
    return [symbol for symbol in model.symbols(Role.INTERNAL) if value.has(symbol) and not model.owner[symbol].lag]


def _twins(controller: Controller, error: sp.Expr, known: set[sp.Symbol]) -> Values:
    """In v − v_ref + λ·(q − q_ref), each internal state goes with the signal that it is subtracted from."""
    dynamics, model = controller.system.dynamics, controller.system.model

    def integrations(symbol: sp.Symbol) -> int:
        chain = [symbol]
        while (rate := dynamics.get(chain[-1], sp.S.Zero)).is_Symbol and rate in dynamics and rate not in chain:
            chain.append(rate)
        return len(chain)

    present = error.free_symbols & known
    signals = [s for s in model.symbols(Role.STATE, Role.INPUT) if s in present]
    twins: Values = {}
    for internal in sorted(_internals_in(controller, error), key=integrations):
        weight = partial_derivative(error, internal)
        for signal in sorted(signals, key=integrations):
            if signal not in twins.values() and sp.expand(partial_derivative(error, signal) + weight) == 0:
                twins.setdefault(internal, signal)
    return twins


def _cancelling(controller: Controller, error: sp.Expr, known: set[sp.Symbol]) -> Values:
    """The one internal state that is left in an error, at the value which makes that zero."""
    left = _internals_in(controller, error)
    if len(left) != 1 or not (slope := partial_derivative(error, left[0])).is_nonzero or slope.has(left[0]):
        return {}
    value = -error.xreplace({left[0]: sp.S.Zero}) / slope
    return {left[0]: value} if known.issuperset(symbols_in(value)) else {}


def _at_rest(rates: Values, known: set[sp.Symbol]) -> Values:
    """Where linear filters would have settled, had this sample always been so."""
    if not rates or not known.issuperset(set(symbols_in(*rates.values())) - rates.keys()):
        return {}
    column = sp.Matrix(list(rates.values()))
    matrix, forcing = column.jacobian(list(rates)), column.xreplace(dict.fromkeys(rates, sp.S.Zero))
    is_stable = np.linalg.eigvals(np.array(matrix, float)).real.max() < -1e-9
    return dict(zip(rates, -matrix.inv() * forcing, strict=True)) if is_stable and not forcing.is_zero_matrix else {}
