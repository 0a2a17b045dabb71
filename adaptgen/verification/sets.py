"""The claims about a law's set: it is convex, it holds the start and the ideal values, and its force is passive."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import bounds_of, gradient_of, is_convex, is_root, jacobian_of
from adaptgen.algebra.exact import nodes, symbols_in
from adaptgen.algebra.matrices import compact
from adaptgen.algebra.probing import least_curvature, points_near
from adaptgen.algebra.signs import Positivity, positivity, sign_of
from adaptgen.algebra.text import text
from adaptgen.claims import Multipliers, Storage
from adaptgen.verification.definiteness import listed
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import named
from adaptgen.verification.verdicts import Claim, Verdict

_ROUNDING = 1e-12


def set_claims(loop: Loop, group: Storage, ideal: Values | None, unique: bool) -> Iterator[Claim]:
    """`ideal` is None without a Lyapunov function. `unique` says that no other values would serve."""
    if ideal is not None and (domain := _domain(group)):
        yield _holds_ideal(loop, group, "domain", domain, ideal, unique)
    if not group.rows:
        return
    rows = [row.xreplace(loop.subject.tunables) for row in group.rows]
    yield _convex(group, rows)
    yield _multipliers(loop, group, group.multipliers) if group.multipliers else _start(group, rows)
    if ideal is not None:
        yield _holds_ideal(loop, group, "set", rows, ideal, unique)
    if ideal is not None and group.has_barrier:
        detail = (
            "the barrier acts only on estimates that are nearer the boundary than the ideal values; while it slows "
            "others V can rise, until the error is small enough for the law to ask less than rate * slack"
        )
        yield Claim("barrier", Verdict.ASSUMED, detail)


def _domain(group: Storage) -> list[sp.Expr]:
    """Rows that hold wherever the potential is defined. Its divergence from any other point is not."""
    rows = []
    for node in nodes(*group.defined, *([] if group.slope is None else group.slope)):
        if isinstance(node, sp.log) or is_root(node):
            rows.append(-node.args[0])
        elif isinstance(node, sp.atanh | sp.asin | sp.acos):
            rows += [node.args[0] - 1, -node.args[0] - 1]
    return [row for row in dict.fromkeys(rows) if row.has(*group.symbols) and not row.is_nonpositive]


def _convex(group: Storage, rows: list[sp.Expr]) -> Claim:
    name, statement = "convex_set", "each inequality is convex, and so the set is"
    ranges = {} if group.multipliers else bounds_of(rows)
    doubtful = [row for row in rows if not is_convex(row, group.symbols, ranges)]
    for row in doubtful:
        hessian = compact(jacobian_of(gradient_of(row, group.symbols), group.symbols))
        found = least_curvature(hessian, points_near(group.start), [] if group.multipliers else rows, [row])
        if not np.isfinite(found).any() or np.nanmin(found) < -1e-9:
            return Claim(name, Verdict.UNDECIDED, f"{text(row)} is not shown to be convex, although the set may be")
    return (
        Claim(name, Verdict.SAMPLED, f"{statement}: no proof was found")
        if doubtful
        else Claim(name, Verdict.PROVED, statement)
    )


def _start(group: Storage, rows: list[sp.Expr]) -> Claim:
    name, values = "feasible_start", [row.xreplace(group.start) for row in rows]
    if not all(value.is_number for value in values):
        return Claim(name, Verdict.ASSUMED, "the set moves with the signals, and is never empty")
    for row, value in zip(rows, values, strict=True):
        if not value <= _ROUNDING * sum(abs(term.xreplace(group.start)) for term in sp.Add.make_args(row)):
            return Claim(name, Verdict.REFUTED, f"{text(row)} <= 0 fails at the start", named(dict(group.start)))
    return Claim(name, Verdict.PROVED, "the estimates start in the set, and the step keeps only those that are in it")


def _multipliers(loop: Loop, group: Storage, multipliers: Multipliers) -> Claim:
    for price, stiffness, row in zip(multipliers.symbols, multipliers.stiffness, group.rows, strict=True):
        expected = multipliers.gain * (sp.Max(0, price + stiffness * row, evaluate=False) - price) / stiffness
        positive = all(sign_of(part.xreplace(loop.subject.tunables), {}) == 1 for part in (stiffness, multipliers.gain))
        if not (positive and loop.form(loop.law.rates[price] - expected).is_zero):
            return Claim(
                "multipliers", Verdict.UNDECIDED, "the multipliers are not shown to store what their force takes"
            )
    detail = (
        "with |multipliers|^2 / (2 gain) added to V, their force can only lower it; "
        "the estimates may leave the set on the way"
    )
    return Claim("multipliers", Verdict.PROVED, detail)


def _holds_ideal(loop: Loop, group: Storage, place: str, rows: list[sp.Expr], ideal: Values, unique: bool) -> Claim:
    name, subject = f"ideal_in_{place}", loop.subject
    where = "the set" if place == "set" else "the potential's domain"
    statement = f"the ideal values lie in {where}"
    statement += ", so keeping to it cannot raise V" * (place == "set" and not group.has_barrier)
    weights = [symbol for each in group.estimates if each.variable.bank for symbol in each.symbols.flat]
    values = [row.xreplace(ideal).xreplace(subject.tunables) for row in rows if not row.has(*weights)]
    open_rows = [value for value in values if positivity(-value, (), subject.ranges) < Positivity.SEMIDEFINITE]
    true = {symbol: subject.nominal[symbol] for symbol in symbols_in(*open_rows) if symbol in subject.nominal}
    numbers = [value.xreplace(true) for value in open_rows]
    if any(number.is_number and number > _ROUNDING for number in numbers):
        at = {s: ideal[s].xreplace(subject.nominal) for s in group.symbols if s not in weights}
        detail = f"the ideal values {listed(at)} are outside {where}, so the error need not vanish"
        if unique:
            return Claim(name, Verdict.REFUTED, detail, named(true | {s: v for s, v in at.items() if v.is_number}))
        return Claim(name, Verdict.UNDECIDED, f"{detail}; if others would serve, declare them with of=")
    if weights or not all(number.is_number for number in numbers):
        return Claim(name, Verdict.ASSUMED, statement)
    if true:
        return Claim(name, Verdict.SAMPLED, f"{statement}, at {listed(true)}; declare ranges inside it to prove more")
    return Claim(name, Verdict.PROVED, statement)
