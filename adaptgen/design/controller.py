"""The controller in symbols: everything that the step computes, in the order that it is needed."""

from dataclasses import dataclass, replace

import sympy as sp

from adaptgen.algebra.exact import Cells, map_cells, symbols_in
from adaptgen.design.barriers import BarrierRows, barriers_of
from adaptgen.design.definitions import Definition, with_regressors
from adaptgen.design.internal_states import InternalGroup, internal_groups
from adaptgen.design.regressor import regressor_definitions
from adaptgen.design.speed_gradient import Derivation, derive_laws
from adaptgen.design.system import System
from adaptgen.design.updates import Update, derive_updates
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.names import Namespace
from adaptgen.scalar.jacobian import jacobian


@dataclass(frozen=True)
class Controller:
    system: System
    definitions: list[Definition]
    derivations: list[Derivation]
    updates: list[Update]
    gradients: dict[sp.Symbol, sp.Expr]
    bank_arguments: dict[Declaration, Cells]
    feedback: dict[sp.Symbol, sp.Expr]
    outputs: dict[sp.Symbol, sp.Expr]
    internals: list[InternalGroup]
    differences: dict[sp.Symbol, sp.Expr]
    """The next value of each discrete internal state."""
    barriers: list[BarrierRows]
    relief: dict[sp.Symbol, sp.Expr]
    """For an estimate that stops when it pushes into a limit: the deficits times the demands' slopes in it."""

    def after_learning(self) -> list[sp.Expr]:
        """What is computed from the new estimates."""
        rates = [rate for group in self.internals for rate in group.equations.values()]
        rates += [
            self.system.resolve(c) for each in self.system.model.shaped_controls() for b in each.bounds for c in b.flat
        ]
        rates += [cell for each in self.barriers for cell in (*each.gains.flat, *each.drifts)]
        return [
            *self.feedback.values(),
            *self.outputs.values(),
            *rates,
            *(self.differences | self.system.jumps).values(),
        ]

    def computed(self) -> list[sp.Expr]:
        """Everything that the step computes, apart from its definitions."""
        arguments = [cell for cells in self.bank_arguments.values() for cell in cells.flat]
        laws = [value for update in self.updates for value in update.reads()]
        return [*self.gradients.values(), *self.relief.values(), *arguments, *laws, *self.after_learning()]

    def needed_symbols(self) -> set[sp.Symbol]:
        needed = set(symbols_in(*self.computed()))
        for each in self.system.model.shaped_controls():
            # A deficit needs the demand, even where a log gives the control.
            if not needed.isdisjoint(each.deficits.flat):
                needed.update(symbols_in(*(self.system.feedback[u] for u in each.symbols.flat)))
            if each.applied and not needed.isdisjoint([*each.symbols.flat, *each.deficits.flat]):
                needed.update(each.applied.symbols.flat)
        for definition in reversed(self.definitions):
            if not needed.isdisjoint(definition.symbols.flat):
                needed.update(definition.reads())
        return needed


def derive_controller(system: System, names: Namespace) -> Controller:
    feedback, regressors = with_regressors(system, names)
    derivations = derive_laws(system, feedback, names)
    computable = [d for d in derivations if not any(map(system.unavailable, symbols_in(*d.error.values.flat)))]
    # An error that depends on an estimate is out of date once that estimate has moved.
    reusable = [d.coordinates for d in computable if system.estimates.isdisjoint(symbols_in(*d.error.values.flat))]

    def shorten(expression: sp.Expr) -> sp.Expr:
        for coordinates in reusable:
            expression = coordinates.shorten(expression)
        return expression

    def shortened(values: dict[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
        return {symbol: shorten(value) for symbol, value in values.items()}

    later = [
        *regressor_definitions(system),
        *regressors,
        *(derivation.signal for derivation in derivations if derivation.signal),
    ]
    arguments = {each: _bank_arguments(system, each) for each in system.model.declared(Role.ESTIMATE) if each.features}
    energies = [derivation.energy for derivation in derivations if derivation.energy]
    return Controller(
        system,
        [*(d.error for d in derivations), *energies, *(replace(d, values=map_cells(shorten, d.values)) for d in later)],
        derivations,
        derive_updates(system, derivations, names),
        shortened({symbol: value for d in derivations for symbol, value in d.gradient.items()}),
        arguments,
        shortened(feedback),
        shortened(system.outputs),
        # Runge-Kutta stages and jumps move the state, and the error would stay as it was at the sample.
        [
            group if group.matrix is None or system.jumps else replace(group, rates=shortened(group.rates))
            for group in internal_groups(system, arguments, {cell for d in derivations for cell in d.error.values.flat})
        ],
        {s: system.differences[s] for s in system.model.symbols(Role.INTERNAL) if s in system.differences},
        [rows for each in system.model.safeties for rows in barriers_of(system, each)],
        shortened(_relief(system, feedback)),
    )


def _relief(system: System, feedback: dict[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    model = system.model
    # A predictor that is given the real control learns correctly under any limit.
    given = symbols_in(*(system.dynamics[symbol] for symbol in model.symbols(Role.INTERNAL) if symbol in model.odes))
    controls = [each for each in model.shaped_controls() if each not in (model.hedged or ())]
    relief: dict[sp.Symbol, sp.Expr] = {}
    for adaptation in (each for each in model.adaptations if each.law.tracking and each.law.on_saturation != "ignore"):
        predicts = adaptation.law.on_saturation == "auto" and not set(given).isdisjoint(adaptation.symbols)
        pairs = [pair for each in controls for pair in zip(each.symbols.flat, each.deficits.flat, strict=True)]
        pairs = [(u, deficit) for u, deficit in pairs if not (predicts and u in given)]
        rows = jacobian([feedback[u] for u, _ in pairs], adaptation.symbols) if pairs else []
        for symbol in adaptation.symbols:
            slope = sp.Add(*(row.get(symbol, 0) * deficit for row, (_, deficit) in zip(rows, pairs, strict=True)))
            # Estimates' rates and learned functions are not known until after learning.
            later = (
                s for s in symbols_in(slope) if s in model.open_rates or (s in model.owner and model.owner[s].features)
            )
            relief[symbol] = slope.xreplace(dict.fromkeys(later, sp.S.Zero))
    return relief


def _bank_arguments(system: System, estimate: Declaration) -> Cells:
    assert estimate.arguments is not None
    arguments = map_cells(system.close, estimate.arguments)
    what = f"an argument of {estimate.name}"
    for symbol in symbols_in(*arguments.flat):
        if system.model.open_rates.get(symbol, symbol) in system.estimates:
            raise ModelError(
                f"{what} depends on the estimate {symbol}, directly or through a control",
                "let the unknown function depend on measured states, inputs and time",
                estimate.place,
            )
    system.require_available(arguments.flat, what, estimate.place)
    return arguments
