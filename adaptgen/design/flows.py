"""Internal states that run on a learned function: between measurements, and in a forecast."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import sympy as sp

from adaptgen.algebra.exact import Cells, map_cells, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.design.approximator import Approximator
from adaptgen.design.controller import Controller
from adaptgen.design.internal_states import held_arguments, internal_group
from adaptgen.design.workspace import Workspace
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Declaration, Forecast, Role
from adaptgen.program.builder import unpack
from adaptgen.program.nodes import ONE, Apply, Expr, Number, Shape, View, select

_MOST_STEPS = 2**24  # of one forecast, which float32 still counts exactly


def refresher(
    work: Workspace, functions: Mapping[Declaration, Approximator], arguments: Mapping[Declaration, Cells]
) -> Callable[[], None]:
    """Evaluates these learned functions anew, wherever their arguments' symbols then stand."""

    def refresh() -> None:
        for each, cells in arguments.items():
            name = functions[each].name
            point = work.builder.stored(f"{name}_at", work.lowering.lower(f"{name}_at", cells), cells.shape)
            work.lowering.bind(each.symbols, work.builder.ask(f"{name}_there", functions[each].evaluator, point))

    return refresh


def write_forecast(
    work: Workspace, controller: Controller, functions: Mapping[Declaration, Approximator], forecast: Forecast
) -> None:
    """The predictor's own equation with its measurements replaced by itself, which removes the correction."""
    model, builder, lowering = controller.system.model, work.builder, work.lowering
    own = {system_symbol: symbol for symbol, system_symbol in forecast.measured.items()}
    rates = {symbol: controller.system.dynamics.get(symbol) for symbol in forecast.measured}
    if None in rates.values():
        raise ModelError("only a predictor with an m.ode can forecast", "give it one", forecast.place)
    rates = {symbol: sp.sympify(rate).xreplace(own) for symbol, rate in rates.items()}
    used = symbols_in(*rates.values())
    arguments = {
        each: map_cells(lambda cell: cell.xreplace(own), cells)
        for each, cells in held_arguments(controller.system, functions).items()
        if not set(used).isdisjoint(each.symbols.flat)
    }
    used += symbols_in(*(cell for cells in arguments.values() for cell in cells))
    for symbol in (s for s in used if s != TIME and s not in model.owner):
        raise ModelError(f"a forecast cannot know {symbol}", "keep it out of the predictor", forecast.place)
    owners = dict.fromkeys(model.owner[symbol] for symbol in used if symbol != TIME)
    given = [each for each in owners if each.role in (Role.STATE, Role.INPUT, Role.CONTROL)]
    group = replace(internal_group(controller.system, forecast.members, rates, exact=False), functions=arguments)
    shapes: dict[str, Shape] = {"start": (len(rates),), "seconds": ()} | ({"time": ()} if TIME in used else {})
    shapes |= {f"held_{work.identifiers[each.name]}": (each.symbols.size,) * bool(each.shape) for each in given}

    def write(start: View, seconds: View, *others: View) -> Expr:
        time, held = (others[0], others[1:]) if TIME in used else (None, others)
        for each in owners.keys() - given - arguments.keys():
            lowering.bind(each.symbols, work.fields[each])
        for each, view in zip(given, held, strict=True):
            lowering.bind(each.symbols.ravel() if each.shape else each.symbols, view)
        parts = zip(forecast.members, unpack(start, [each.shape for each in forecast.members]), strict=True)
        fields = {each: builder.stored(work.identifiers[each.name], part) for each, part in parts}
        steps = builder.let("steps", Apply("ceil", abs(seconds) / Number(model.dt)))
        span = builder.let("span", select(steps * group.substeps < _MOST_STEPS, seconds, Apply("nan")))
        builder.assign(steps, select(Apply("isfinite", span), steps, ONE))
        ends = group.advance(lowering, fields, model.dt, span, time, steps, refresher(work, functions, arguments))
        return ends[0] if ends[0].shape == start.shape else builder.joined("end", ends)

    names = ", ".join(work.identifiers[each.name] for each in forecast.members)
    note = f"{names} after `seconds` from `start`, by the learned model alone and with any other signals held."
    builder.method(f"forecast_{work.identifiers[forecast.members[0].name]}", note, shapes, write)
