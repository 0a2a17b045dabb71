"""Named intermediate values, which keep laws and code in the form that a textbook gives them."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import switches
from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.algebra.symbols import symbol_array
from adaptgen.design.system import System
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.names import Namespace
from adaptgen.scalar.jacobian import jacobian


@dataclass(frozen=True)
class Definition:
    name: str
    symbols: Cells
    values: Cells
    meaning: str

    def reads(self) -> list[sp.Symbol]:
        return symbols_in(*self.values.flat)

    def pairs(self) -> dict[sp.Symbol, sp.Expr]:
        return dict(zip(self.symbols.flat, self.values.flat, strict=True))


def define(names: Namespace, name: str, values: Cells, meaning: str) -> Definition:
    values = values.reshape(()) if values.size == 1 else values
    name = names.fresh(name)
    return Definition(name, symbol_array(name, values.shape), values, meaning)


def with_regressors(system: System, names: Namespace) -> tuple[dict[sp.Symbol, sp.Expr], list[Definition]]:
    """The feedback as u = ... + regressor·estimate, for each array of estimates that enters it linearly."""
    feedback, regressors = dict(system.feedback), []
    arrays = [each for each in system.model.declared(Role.ESTIMATE) if each.symbols.size > 1 and not each.features]
    for estimate in arrays if feedback else []:
        rows = dict(zip(feedback, jacobian(list(feedback.values()), list(estimate.symbols.flat)), strict=True))
        rows = {control: row for control, row in rows.items() if row}
        entries = [entry for row in rows.values() for entry in row.values()]
        linear = not any(s in system.estimates or s in system.model.open_rates for s in symbols_in(*entries))
        # A step has no slope, so sign(estimate) would pass for a constant.
        stepwise = not set(symbols_in(*switches(*feedback.values()))).isdisjoint(estimate.symbols.flat)
        if not linear or stepwise or all(entry.as_coeff_Mul()[1].is_Atom for entry in entries):
            continue
        name = "regressor" if len(arrays) == 1 else f"{estimate.name}_regressor"
        regressor, named = _name_entries(names, name, estimate, list(rows.values()))
        regressors.append(regressor)
        for control, row in zip(rows, named, strict=True):
            without = feedback[control].xreplace(dict.fromkeys(estimate.symbols.flat, sp.S.Zero))
            feedback[control] = sp.Add(without, *(entry * symbol for symbol, entry in row.items()))
    return feedback, regressors


def _name_entries(
    names: Namespace, name: str, estimate: Declaration, rows: list[dict[sp.Symbol, sp.Expr]]
) -> tuple[Definition, list[dict[sp.Symbol, sp.Expr]]]:
    """A vector of the distinct entries if the controls share them, and otherwise a row for each control."""
    entries = [row[symbol] for symbol in estimate.symbols.flat for row in rows if symbol in row]
    sign = -1 if 2 * sum(entry.could_extract_minus_sign() for entry in entries) > len(entries) else 1
    split = {e: e.as_coeff_Mul() if len(rows) > 1 else (sign, sign * e) for e in entries}
    distinct = list(dict.fromkeys(body for _, body in split.values()))
    meaning = f"what multiplies {estimate.name} in the feedback"
    if len(distinct) <= estimate.symbols.size:
        regressor = define(names, name, cells_of(distinct), meaning)
        symbol_for = dict(zip(distinct, regressor.symbols.flat, strict=True))
        return regressor, [{s: split[e][0] * symbol_for[split[e][1]] for s, e in row.items()} for row in rows]
    matrix = cells_of([[sign * row.get(symbol, sp.S.Zero) for symbol in estimate.symbols.flat] for row in rows])
    regressor = define(names, name, matrix, meaning)
    return regressor, [dict(zip(estimate.symbols.flat, sign * np.ravel(row), strict=True)) for row in regressor.symbols]
