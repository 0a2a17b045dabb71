"""What a snapshot holds, what identifies it, and the bounds within which it is restored.

Snapshots that users have saved depend on the texts that are hashed here, and on the order of the arrays.
"""

import hashlib
import math

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.text import text
from adaptgen.design.controller import Controller
from adaptgen.design.workspace import Workspace
from adaptgen.laws.constraints import PrimalDual
from adaptgen.laws.sets import Ball, Box
from adaptgen.model.declarations import Adaptation, Declaration, Role
from adaptgen.program.nodes import Kind, Life, Scope, Status, Variable
from adaptgen.program.statements import Function, Return, Saved, Section, Snapshot

_SLACK = sp.Rational(1, 10**5)  # beside the size of a row's terms, for what rounding to float32 does at a boundary
_ROUNDING = sp.Rational(1, 2**22)  # of a number, in float32 and with room to spare


def snapshot_of(work: Workspace, controller: Controller, fields: list[Variable]) -> Snapshot | None:
    model = controller.system.model
    declared = sorted(model.declared(Role.ESTIMATE), key=lambda each: each.name)
    if not declared:
        return None
    plain = [each for each in declared if not each.features]
    parts = [Saved(work.fields[each].variable) for each in plain]
    meanings = [model.name, *(f"{each.name} {each.shape} {each.basis}" for each in plain)]
    for each in (each for each in declared if each.features):
        adaptation = next(law for law in model.adaptations if each in law.estimates)
        # A count comes before the arrays that it is the length of.
        own = sorted(work.arrays[each], key=lambda field: field.kind is Kind.REAL)
        parts += [_saved(field, adaptation if field is work.fields[each].variable else None) for field in own]
        meanings += [f"{each.name} {each.function_identity()} {_potential(adaptation)}", *map(_shape, own)]
    taken = {part.field for part in parts}
    states = sorted((f for f in fields if f.life is Life.LEARNED and f not in taken), key=lambda field: field.name)
    groups = sorted(f"{' '.join(s.name for s in each.symbols)} {_potential(each)}" for each in model.adaptations)
    return Snapshot(
        Section(_identity(meanings), parts),
        Section(_identity([*groups, *(f"{f.name} {_shape(f)}" for f in states)]), [_saved(f) for f in states]),
        _write_check(work, controller, plain),
    )


def _identity(meanings: list[str]) -> int:
    return int.from_bytes(hashlib.sha256("\n".join(meanings).encode()).digest()[:8], "little")


def _shape(field: Variable) -> str:
    return " ".join(str(size if isinstance(size, int) else "any" if size.filled else size.size) for size in field.shape)


def _potential(adaptation: Adaptation) -> str:
    """A dual state means nothing under another potential."""
    slope = adaptation.chart.slope
    return "" if slope is None else "; ".join(map(text, slope))


def _saved(field: Variable, kept_by: Adaptation | None = None) -> Saved:
    """Each weight of a function is held to the loosest bounds that its set gives any of them."""
    constraint = kept_by.law.constraint if kept_by else None
    if not kept_by or not constraint or not isinstance(constraint.set, Box | Ball):
        return Saved(field, field.least)
    if isinstance(constraint.set, Box):
        lower, upper = constraint.set.ends(kept_by.group)
    else:
        lower, upper = (constraint.set.center + sign * constraint.set.radius for sign in (-1, 1))
    least, most = (
        choose(float(end + sign * _SLACK * abs(end)) if end.is_number else sign * math.inf for end in np.ravel(ends))
        for choose, sign, ends in ((min, -1, lower), (max, 1, upper))
    )
    return Saved(field, least, most)


def _write_check(work: Workspace, controller: Controller, plain: list[Declaration]) -> Function | None:
    builder, model = work.builder, controller.system.model
    symbols = [symbol for each in plain for symbol in each.symbols.flat]
    known = {*symbols, *model.symbols(Role.TUNABLE)}
    conditions = [
        condition
        for each in plain
        for symbol, (lower, upper) in each.valid.items()
        for condition in (symbol >= _widened(lower, -1), symbol <= _widened(upper, 1))
    ]
    for each in model.adaptations:
        constraint = each.law.constraint
        rows = constraint.set.rows(each.group) if constraint and not isinstance(constraint, PrimalDual) else []
        conditions += [sp.Le(row, _slack(row, set(symbols)), evaluate=False) for row in rows]
        conditions += [node.args[0] >= 0 for value in each.chart.defined for node in value.atoms(sp.log)]
    conditions = [each for each in conditions if each != sp.true and known.issuperset(symbols_in(each))]
    if not conditions:
        return None
    numbers = Variable("estimates", (len(symbols),), Scope.ARGUMENT)

    def write() -> None:
        with work.lowering.at(cells_of(symbols), numbers.view):
            sides = [cells_of([getattr(each, side) for each in conditions]) for side in ("lts", "gts")]
            lesser, greater = (
                work.lowering.let(name, side) for name, side in zip(("lesser", "greater"), sides, strict=True)
            )
        builder.require([lesser <= greater], Status.OUT_OF_BOUNDS)
        builder.emit(Return(Status.OK))

    names = ", ".join(work.identifiers[each.name] for each in plain)
    note = f"Are these values of {names}, end to end, within their sets and valid ranges? It changes nothing."
    return builder.action("check_estimates", note, [numbers], write)


def _widened(end: sp.Expr, sign: int) -> sp.Expr:
    """An estimate that is at this end in float32 may be past it in float64."""
    is_exact = not end.is_finite or sp.Rational(float(np.float32(min(abs(end), 1e38)))) == abs(end)
    return end if is_exact else end + sign * _ROUNDING * abs(end)


def _slack(row: sp.Expr, estimates: set[sp.Symbol]) -> sp.Expr:
    """Beside the terms that meet in a row. One estimate against a bound of zero must meet it exactly."""
    terms = sp.Add.make_args(sp.expand_mul(row, deep=False))
    # Rounding an estimate can change a term such as (a − 10)² by far more than its own size would suggest.
    changes = (
        abs(symbol * partial_derivative(term, symbol))
        for term in terms
        if term.has(sp.Add, sp.Function)
        for symbol in symbols_in(term)
        if symbol in estimates
    )
    return _SLACK * sp.Add(*map(sp.Abs, terms)) + _ROUNDING * sp.Add(*changes)
