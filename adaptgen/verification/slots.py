"""The claims that a law's geometry, losses and modifiers bring, beside the Lyapunov argument."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import may_jump, partial_derivative
from adaptgen.algebra.convexity import (
    bounds_of,
    definiteness,
    gradient_of,
    is_bounded,
    is_convex,
    jacobian_of,
    why_not_a_hessian,
)
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import as_square, compact
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.probing import least_curvature, points_near
from adaptgen.algebra.signs import Positivity, positivity, sign_of
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.algebra.text import text
from adaptgen.claims import Deadzone, Momentum, Storage
from adaptgen.verification.data import data_claims
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.storage import bank_values
from adaptgen.verification.verdicts import Claim, Verdict

_POSITIVE = Auxiliary("some amount", positive=True)


def slot_claims(loop: Loop, group: Storage, function: sp.Expr | None, ideal: Values) -> Iterator[Claim]:
    """`function` is the Lyapunov function that the group serves, if there is one."""
    yield from data_claims(loop, group, function is not None)
    if not group.learned_metric:
        yield from _geometry(loop, group, function is not None)
    convex = [_convex(loop, group, name) for name in dict.fromkeys(term.name for term in group.terms)]
    yield from convex
    if function is not None and any(term.name != "regularizer" for term in group.terms):
        yield _consistent(loop, group, ideal, all(claim.verdict is Verdict.PROVED for claim in convex))
    if group.leak:
        yield _leakage(loop, group.leak.strength, function is not None)
    if group.deadzone:
        yield _deadzone(loop, group, group.deadzone, function)
    if group.momentum:
        yield from _inertia(loop, group, group.momentum)
    if group.temperature is not None:
        rise = text(len(group.symbols) * group.temperature)
        detail = (
            f"the other claims are about the drift; on average the noise adds {rise} a second to the storage, "
            "times any absorbed factor, "
            "and the estimates wander in any direction that no loss, leakage or set confines"
        )
        yield Claim("noise", Verdict.ASSUMED, detail)
    if group.gate != sp.true:
        detail = f"the other claims hold while {text(group.gate)}; otherwise the estimates stand still, and V may rise"
        yield Claim("gate", Verdict.ASSUMED, detail)


def _geometry(loop: Loop, group: Storage, tracking: bool) -> Iterator[Claim]:
    if group.slope is not None:
        yield _potential(loop, group, group.slope)
    if group.metric is not None:
        yield _metric(loop, group, group.metric, tracking)
    signals = [] if group.metric is None else symbols_in(*group.metric.flat)
    if not {*group.symbols, *loop.subject.tunables}.issuperset(signals):
        detail = "the metric moves slowly; one that swings with the signals can drive the estimates away"
        yield Claim("steady_metric", Verdict.ASSUMED, detail)
    if tracking and group.inverse is None and (group.slope is not None or group.metric is not None):
        yield _coercive(loop, group)


def _nominal(loop: Loop, cells: Cells | Sequence[sp.Expr]) -> Cells:
    return map_cells(lambda cell: cell.xreplace(loop.subject.tunables), cells_of(cells))


def curvature_verdict(loop: Loop, group: Storage, matrix: Cells, least: Positivity) -> tuple[Verdict, str]:
    """Is a symmetric matrix definite, or semidefinite, wherever the estimates can be?"""
    matrix, defined = _nominal(loop, matrix), list(_nominal(loop, group.defined))
    rows = [] if group.multipliers else list(_nominal(loop, group.rows))
    if definiteness(matrix, {**loop.constant_ranges, **bounds_of(rows)}, defined) >= least:
        return Verdict.PROVED, ""
    found = least_curvature(matrix, points_near(group.start), rows, defined)
    count = int(np.isfinite(found).sum())
    if count and np.nanmin(found) >= -1e-9:
        return Verdict.SAMPLED, f": true at {count} points, but no proof was found"
    return Verdict.UNDECIDED, ": this was not shown"


def _potential(loop: Loop, group: Storage, slope: Cells) -> Claim:
    name, statement = "potential", "the potential is strictly convex, so its Bregman divergence is positive"
    if group.inverse is None:
        hessian = jacobian_of(slope, group.symbols)
        if not all(normal_form(entry).is_zero for entry in (hessian - hessian.T)[hessian != hessian.T]):
            return Claim(name, Verdict.UNDECIDED, "the dual state is not shown to be the gradient of a potential")
        verdict, why = curvature_verdict(loop, group, compact(hessian), Positivity.DEFINITE)
        if verdict is Verdict.PROVED and may_jump(slope, group.symbols):
            verdict, why = Verdict.SAMPLED, ", provided that its pieces join smoothly"
        return Claim(name, verdict, statement + why)
    z = Auxiliary("z", real=True)
    triples = zip(group.symbols, slope, group.inverse, strict=True)
    for forward, back in dict.fromkeys((f.xreplace({s: z}), g.xreplace({s: z})) for s, f, g in triples):
        for side in (_POSITIVE, -_POSITIVE):
            mapped = back.xreplace({z: side})
            rising = partial_derivative(mapped, _POSITIVE) * side / _POSITIVE
            undone = forward.xreplace({z: mapped}).replace(_is_undone, lambda node: node.args[0].args[0])
            if not (rising.is_positive or sign_of(rising, {}) == 1) or sp.simplify(undone - side) != 0:
                numbers = [{_POSITIVE: sp.Rational(k, 7)} for k in (1, 5, 20)]
                holds = all(
                    abs((undone - side).xreplace(at).n(30)) < 1e-20 and rising.xreplace(at) > 0 for at in numbers
                )
                detail = f"the mirror map {text(back)} rises and undoes the potential's gradient {text(forward)}"
                return Claim(name, Verdict.SAMPLED if holds else Verdict.UNDECIDED, detail + ": no proof was found")
    return Claim(name, Verdict.PROVED, f"{statement}, and the mirror map undoes its gradient")


def _is_undone(node: sp.Basic) -> bool:
    return bool(node.args) and (node.func, node.args[0].func) in ((sp.asinh, sp.sinh), (sp.atanh, sp.tanh))


def _metric(loop: Loop, group: Storage, metric: Cells, tracking: bool) -> Claim:
    verdict, why = curvature_verdict(loop, group, metric, Positivity.DEFINITE)
    detail = "the metric is positive definite" + why + "; the step goes only where it is" * bool(why)
    if not tracking:
        return Claim("metric", verdict, detail)
    if why_not_a_hessian(metric, group.symbols, loop.subject.tunables):
        return Claim("metric", Verdict.UNDECIDED, "the metric is not shown to be a Hessian, so there may be no storage")
    return Claim("metric", verdict, f"{detail}, and it is the Hessian of a potential")


def _coercive(loop: Loop, group: Storage) -> Claim:
    """A potential that flattens out stores only so much, and the estimates can then escape in finite time."""
    name, statement = "bounded_estimates", "a bounded V means bounded estimates"
    rows = [] if group.multipliers else list(_nominal(loop, group.rows))
    if is_bounded(rows, group.symbols):
        return Claim(name, Verdict.PROVED, f"{statement}, because the set is bounded")
    metric = as_square(group.metric if group.metric is not None else jacobian_of(cells_of(group.slope), group.symbols))
    less = compact(metric - as_square(np.full(len(metric), sp.Rational(1, 10**30))))
    if curvature_verdict(loop, group, less, Positivity.SEMIDEFINITE)[0] is Verdict.PROVED:
        return Claim(name, Verdict.PROVED, f"{statement}, because the metric is bounded below")
    return Claim(
        name, Verdict.UNDECIDED, "the metric may fade, and the estimates escape; add a quadratic or a bounded set"
    )


def _convex(loop: Loop, group: Storage, name: str) -> Claim:
    terms = [term for term in group.terms if term.name == name]
    statement = f"the {name} is convex in the estimates, so it has no false minimum"
    if name == "regularizer":
        statement = "the regularizer R is convex, so it adds at most R(ideal) - R(estimates) to dV/dt"
    if not all(_is_nonnegative(loop, term.weight) for term in terms):
        return Claim(f"convex_{name}", Verdict.UNDECIDED, f"a weight of the {name} is not shown to be positive")
    values = _nominal(loop, [term.value for term in terms])
    if all(is_convex(value, group.symbols, loop.constant_ranges) for value in values):
        return Claim(f"convex_{name}", Verdict.PROVED, statement)
    hessian = compact(jacobian_of(gradient_of(sp.Add(*values), group.symbols), group.symbols))
    verdict, why = curvature_verdict(loop, group, hessian, Positivity.SEMIDEFINITE)
    if verdict is Verdict.UNDECIDED:
        detail = f"the {name} is not shown to be convex, so the estimates may rest in a local minimum"
        return Claim(f"convex_{name}", verdict, detail)
    # A Hessian misses kinks, so on its own it proves nothing here.
    return Claim(f"convex_{name}", Verdict.SAMPLED, statement + (why or ", wherever it is smooth"))


def _consistent(loop: Loop, group: Storage, ideal: Values, convex: bool) -> Claim:
    losses = (term for term in group.terms if term.name != "regularizer")
    slopes = (slope for term in losses for slope in gradient_of(term.value, group.symbols))
    statement = "the ideal values minimise the loss at every instant, so it can only lower V"
    if group.processed:
        signals = {*loop.subject.inputs, *loop.subject.open_rates, *loop.subject.unknown_functions, *loop.internals}
        signals |= {rate for each in loop.mechanisms for rate in each.accelerations}
        for residual in filter(lambda each: signals.isdisjoint(symbols_in(each)), group.processed):
            if not (left := loop.form(residual.xreplace(ideal), ideal, drop_rounding=True)).is_zero:
                detail = f"at the ideal values the equation is off by {text(left.expression())}, so it works against V"
                return Claim("consistent_loss", Verdict.UNDECIDED, detail)
    if convex and all(loop.form(slope.xreplace(ideal), ideal).is_zero for slope in slopes):
        return Claim("consistent_loss", Verdict.PROVED, statement)
    return Claim("consistent_loss", Verdict.ASSUMED, f"{statement}; noise on its signals acts as a disturbance")


def _is_nonnegative(loop: Loop, value: sp.Expr) -> bool:
    value = value.xreplace(loop.subject.tunables)
    return bool(value.is_nonnegative) or positivity(value, (), loop.constant_ranges) >= Positivity.SEMIDEFINITE


def _leakage(loop: Loop, strength: sp.Expr, tracking: bool) -> Claim:
    if not _is_nonnegative(loop, strength):
        return Claim("leakage", Verdict.UNDECIDED, f"its strength {text(strength)} is not shown never to be negative")
    detail = f"its strength k = {text(strength)} is never negative, so it "
    detail += (
        "adds at most k/2 (|ideal - center|^2 - |estimates - ideal|^2) to dV/dt, times any absorbed factor: "
        "the estimates stay bounded, and the error is left near zero instead of at it"
        if tracking
        else "only draws the estimates towards its center, which biases them"
    )
    return Claim("leakage", Verdict.PROVED, detail)


def _deadzone(loop: Loop, group: Storage, zone: Deadzone, function: sp.Expr | None) -> Claim:
    """The pace that the step computes must be the slope of an admissible deadzone, of the right function."""
    name, width = "deadzone", zone.width.xreplace(loop.subject.tunables)
    measured = (
        sp.Add(*(t.weight * t.value for t in group.terms if t.name != "regularizer")) if function is None else function
    )
    # After a bank has learned, the step has its value as sums over the features.
    misses = (zone.factor * level - measured for level in loop.law.given[zone.level])
    if not all(loop.form(miss, bank_values(loop), drop_rounding=True).is_zero for miss in misses):
        return Claim(name, Verdict.UNDECIDED, "the level that the step computes is not shown to be Q")
    paces = set(_nominal(loop, loop.law.given[zone.pace]))
    inside = {pace.xreplace({zone.level: width - _POSITIVE}) for pace in paces} | {
        p.xreplace({zone.level: width}) for p in paces
    }
    # With the level as width·(1 + s)², the root in the pace comes out whole.
    beyond = (sp.expand(pace.xreplace({zone.level: width + width * _POSITIVE * (2 + _POSITIVE)})) for pace in paces)
    rising = all(
        pace.is_positive or sign_of(pace.replace(lambda n: n.is_Pow, lambda n: sp.factor(n.base) ** n.exp), {}) == 1
        for pace in beyond
    )
    if len(paces) > 1 or inside != {0} or not rising:
        return Claim(name, Verdict.UNDECIDED, "the pace is not shown to be zero up to the width and positive beyond it")
    what = "the loss" if function is None else text(sp.Symbol("Q") / zone.factor)
    detail = f"the objectives and any leakage act only while {what} > {text(width)}"
    if function is not None:
        pulled = (
            group.leak or group.multipliers or group.temperature or any(t.name == "regularizer" for t in group.terms)
        )
        detail += "; V holds s(Q) in place of Q, s' being the pace" + ", so Q ends no higher" * (not pulled)
    return Claim(name, Verdict.PROVED, detail)


def _inertia(loop: Loop, group: Storage, momentum: Momentum) -> Iterator[Claim]:
    rates = loop.law.rates
    pairs = zip(group.symbols, momentum.velocity, strict=True)
    # The velocity jumps to the estimates' rate at each sample, which is the only term of its rate in 1/dt.
    follows = all(normal_form(loop.law.jumps[speed] + speed - rates[symbol]).is_zero for symbol, speed in pairs)
    mass, damping = (definiteness(_nominal(loop, each), {}) for each in (momentum.mass, momentum.damping))
    if not follows or mass < Positivity.DEFINITE or damping < Positivity.SEMIDEFINITE:
        yield Claim("inertia", Verdict.UNDECIDED, "the tuner's energy is not shown to fall")
        return
    detail = (
        "the mass is positive definite and the damping never negative, so kinetic energy plus "
        "the fixed function whose gradient drives it never rises"
    )
    yield Claim("inertia", Verdict.PROVED, detail + "; the tuner starts at rest, as a barrier needs" * bool(group.rows))
    signals = symbols_in(*(part for term in group.terms for part in (term.value, term.weight)))
    weights = [*(term.weight for term in group.terms), *([group.leak.strength] if group.leak else [])]
    varies = any(weight.has(*group.symbols) for weight in weights) or (
        group.deadzone and (group.leak or len(group.terms) > 1)
    )
    if varies or not {*group.symbols, *loop.subject.tunables}.issuperset(signals):
        detail = (
            "the loss moves with the signals, which can pump the tuner; "
            "it cannot while mass * gain * curvature <= damping^2"
        )
        yield Claim("overdamped", Verdict.ASSUMED, detail)
