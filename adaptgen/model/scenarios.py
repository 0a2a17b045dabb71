"""Reading the arguments of `m.scenario`."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import sympy as sp

from adaptgen.algebra.exact import read_number, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Role, Scenario
from adaptgen.model.expectations import Always, Expectation
from adaptgen.model.reading import fitted

if TYPE_CHECKING:
    from adaptgen.model.model import Model

_ABOUT: dict[str, list[Role]] = {
    "values": [role for role in Role if role not in (Role.CONTROL, Role.OUTPUT)],
    "odes": [Role.STATE],
    "noise": [Role.STATE, Role.INPUT],
    "quantize": [Role.STATE, Role.INPUT, Role.CONTROL],
    "actuators": [Role.CONTROL],
    "disturbance": [Role.STATE, Role.CONTROL],
}


def read_overrides(model: "Model", argument: str, given: Any, *roles: Role) -> dict[sp.Symbol, sp.Expr]:
    if not isinstance(given, Mapping | None):
        raise ModelError(f"{argument} is {given!r}", f"give a dictionary, such as {argument}={{x: 0.1}}")
    overrides: dict[sp.Symbol, sp.Expr] = {}
    for key, value in (given or {}).items():
        symbols = model.targets(key, argument, *(roles or _ABOUT[argument]))
        what = f"{argument}[{model.owner[symbols.flat[0]].name}]"
        cells = fitted(model.read(value, what), symbols.shape, what, fill=argument not in ("odes", "actuators"))
        overrides.update(zip(symbols.flat, cells.flat, strict=True))
    return overrides


def read_expectations(model: "Model", given: Any) -> tuple[Expectation, ...]:
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    expectations = tuple(each if isinstance(each, Expectation) else Always(each) for each in listed)
    for each in expectations:
        model.read(each.value, "an expectation")
    return expectations


def warn_beyond_range(model: "Model", symbol: sp.Symbol, *values: float) -> None:
    """A run may explore there, but a board cannot be set to it."""
    owner = model.owner.get(symbol)
    if owner and owner.role is Role.TUNABLE and symbol in owner.ranges:
        lower, upper = map(float, owner.ranges[symbol])
        if beyond := [value for value in values if not lower <= value <= upper]:
            logging.getLogger("adaptgen").warning(
                f"{symbol} = {beyond[0]:g} is outside its range of {lower:g} to {upper:g}, "
                "so no proof covers it and the generated setter refuses it"
            )


def check_scenario(model: "Model", scenario: Scenario) -> None:
    if scenario.jitter and not (model.uneven and 0 < scenario.jitter < 0.5):
        remedy = "give the share of dt by which a sample may be early or late, below 0.5"
        raise ModelError(f"jitter is {scenario.jitter:g}", remedy if model.uneven else "give the model uneven=True")
    for symbol, value in scenario.values.items():
        owner = model.owner[symbol]
        if owner.features:
            raise ModelError(f"the weights of {owner.name} have a fixed start", "leave it out of values")
        if owner.role is Role.TUNABLE and symbols_in(value) == [TIME]:
            value = value.xreplace({TIME: sp.S.Zero})
        if owner.role not in (Role.INPUT, Role.UNKNOWN, Role.UNKNOWN_FUNCTION):
            number = read_number(value, f"the value of {symbol}", positive=bool(symbol.is_positive))
            warn_beyond_range(model, symbol, float(number))
    for what, table, size in (
        ("noise", scenario.noise, "standard deviation"),
        ("quantisation", scenario.quantize, "step"),
    ):
        for symbol, value in table.items():
            if read_number(value, f"the {what} on {symbol}") < 0 or not model.owner[symbol].measured:
                raise ModelError(f"the {what} on {symbol} cannot be applied", f"give measured signals a {size}")
    for each in scenario.expectations:
        if each.after > scenario.seconds:
            raise ModelError(
                f"the expectation {each} starts after the scenario ends", "start it earlier, or run longer"
            )
