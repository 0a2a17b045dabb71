"""A model's own equations as sections: where a derivation starts, and all that an unfinished model has."""

from collections.abc import Iterator, Mapping

import sympy as sp

from adaptgen.algebra.exact import cells_of
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.reporting.typesetting import D_DT, VALUE, Left, Section

RATE = Left("d({})/dt", r"\frac{{d}}{{dt}}\,{}", D_DT + "{}")
_NEXT = Left("next({})", "{}^{{+}}", "<msup>{}<mo>+</mo></msup>")
_JUMP = Left("at each sample, {}", r"{} \text{{ at each sample}}", "<mtext>at each sample,\xa0</mtext>{}")

Equations = Mapping[sp.Symbol, sp.Expr]


def dynamics_sections(model: Model, rates: Equations, differences: Equations, jumps: Equations) -> Iterator[Section]:
    explicit = {symbol: rate for symbol, rate in rates.items() if rate not in model.implicit}
    for title, role in (("Plant", Role.STATE), ("Internal states", Role.INTERNAL)):
        section = Section(title)
        for each in model.declared(role):
            for left, table in ((RATE, explicit), (_NEXT, differences), (_JUMP, jumps)):
                _add(section, left, each, table)
        if section.lines:
            yield section


def declared_sections(model: Model) -> Iterator[Section]:
    tables = (model.odes, model.differences, model.jumps, model.feedbacks)
    *dynamics, feedback = ({symbol: equation.right for symbol, equation in each.items()} for each in tables)
    yield from dynamics_sections(model, *dynamics)
    mechanics, control = Section("Lagrangian"), Section("Control")
    for plant in model.plants:
        mechanics.lines.append((VALUE, sp.Symbol("L"), plant.mechanism.lagrangian))
    for each in model.declared(Role.CONTROL):
        _add(control, VALUE, each, feedback)
    yield from (section for section in (mechanics, control) if section.lines)


def _add(section: Section, left: Left, each: Declaration, table: Equations) -> None:
    if own := [symbol for symbol in each.symbols.flat if symbol in table]:
        section.add(left, each.symbols if len(own) == each.symbols.size else cells_of(own), table)
