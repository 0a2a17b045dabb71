"""The claims about a law's set: it is convex, it holds the start and the ideal values, and its force is passive."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import bounds_of, domain_rows, excess, gradient_of, is_convex, jacobian_of
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.matrices import compact
from adaptgen.algebra.probing import least_curvature, points_near
from adaptgen.algebra.signs import positivity, sign_of
from adaptgen.algebra.text import text
from adaptgen.claims import Multipliers, Storage
from adaptgen.verification.definiteness import listed
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import named
from adaptgen.verification.verdicts import Claim, Verdict


def set_claims(loop: Loop, group: Storage, ideal: Values | None, unique: bool) -> Iterator[Claim]:
    """`ideal` is None without a Lyapunov function. `unique` says that no other values would serve."""
    domain = domain_rows([*group.defined, *([] if group.slope is None else group.slope)], group.symbols)
    if ideal is not None and domain:
        yield _holds_ideal(loop, group, "domain", domain, ideal, unique)
    if not group.rows:
        return
    rows = [row.xreplace(loop.subject.tunables) for row in group.rows]
    yield _convex(group, rows)
    yield (start := _multipliers(loop, group, group.multipliers) if group.multipliers else _start(group, rows))
    if not group.multipliers:
        yield _invariance(loop, group, start.verdict)
    if ideal is not None:
        yield _holds_ideal(loop, group, "set", rows, ideal, unique)
    errors = symbols_in(*loop.coordinates.definitions.values(), *(each.function for each in loop.subject.arguments))
    if ideal is not None and not group.multipliers and not set(errors).isdisjoint(group.symbols):
        detail = (
            "Q holds these estimates, so the feedback cancels the set's part in their rate too; "
            "it does if it has their rate as m.d(estimate), and not if it has their law written out"
        )
        yield Claim("reaction", Verdict.ASSUMED, detail)
    if ideal is not None and group.has_barrier:
        detail = (
            "the barrier acts only on estimates that are nearer the boundary than the ideal values; while it slows "
            "others V can rise, until the error is small enough for the law to ask less than rate * slack"
        )
        yield Claim("barrier", Verdict.ASSUMED, detail)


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
    name, sides = "feasible_start", [excess(row, group.start) for row in rows]
    if None in sides:
        return Claim(name, Verdict.ASSUMED, "the set moves with the signals, and is never empty")
    for row, side in zip(rows, sides, strict=True):
        if side == 1:
            return Claim(name, Verdict.REFUTED, f"{text(row)} <= 0 fails at the start", named(dict(group.start)))
    return Claim(name, Verdict.PROVED, "the estimates start in the set, and the step keeps only those that are in it")


def _invariance(loop: Loop, group: Storage, start: Verdict) -> Claim:
    """A barrier of degree two also needs dh/dt + rate·h to start right, which it does if the tuner starts at rest."""
    speeds = (
        []
        if group.momentum is None
        else [v for v, s in loop.subject.symbols.items() if s.flat[0] == group.momentum.velocity[0]]
    )
    degree = "the law sets the estimates' " + (
        "acceleration, so the relative degree is two" if speeds else "rate, so the relative degree is one"
    )
    if start is Verdict.REFUTED or any(each.value is not None and each.value.any() for each in speeds):
        return Claim("invariance", Verdict.UNDECIDED, f"{degree}, and the start is not inside")
    return Claim(
        "invariance",
        start,
        f"{degree}; from a start inside and at rest, a solver that meets its contract keeps to the set",
    )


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
    weights = [symbol for each in group.estimates if each.method for symbol in each.symbols.flat]
    own = [row.xreplace(subject.tunables) for row in rows if not row.has(*weights)]
    values = {row: row.xreplace(ideal).xreplace(subject.tunables) for row in own}
    unproved = {
        r: v for r, v in values.items() if v.has(sp.I, sp.zoo, sp.nan) or not positivity(-v, (), loop.constant_ranges)
    }
    true = {symbol: subject.nominal[symbol] for symbol in symbols_in(*unproved.values()) if symbol in subject.nominal}
    sides = [excess(row, {s: value.xreplace(subject.nominal) for s, value in ideal.items()}) for row in unproved]
    if 1 in sides:
        at = {s: ideal[s].xreplace(subject.nominal) for s in group.symbols if s not in weights}
        detail = f"the ideal values {listed(at)} are outside {where}, so the error need not vanish"
        if unique:
            return Claim(name, Verdict.REFUTED, detail, named(true | {s: v for s, v in at.items() if v.is_number}))
        return Claim(name, Verdict.UNDECIDED, f"{detail}; if others would serve, declare them with of=")
    if weights or None in sides:
        return Claim(name, Verdict.ASSUMED, statement)
    if unproved:
        where = f"at {listed(true)}; declare ranges inside it to prove more" if true else "to rounding"
        return Claim(name, Verdict.SAMPLED, f"{statement}, {where}")
    return Claim(name, Verdict.PROVED, statement)
