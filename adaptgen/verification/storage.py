"""The term that the estimates' own errors add to Q: is it positive, and does its rate cancel the cross terms?"""

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import gradient_of, jacobian_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import compact, exact_matrix, inverse, lowest_direction
from adaptgen.algebra.normal_form import Form, normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.algebra.text import text
from adaptgen.claims import Learned, Method, Storage
from adaptgen.verification.definiteness import listed
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.verdicts import Claim, Verdict


def gain_claim(loop: Loop, groups: list[Storage]) -> Claim:
    subject = loop.subject
    fixed: dict[sp.Symbol, sp.Expr] = {}
    absorbed: dict[sp.Expr, None] = {}
    for group in groups:
        factors = factors_of(group)
        absorbed |= dict.fromkeys(factor for factor in factors if factor != 1)
        if group.gain.ndim == 1 and all(sign_of(entry, {}) == 1 for entry in set(group.gain)):
            continue
        fixed |= {symbol: subject.tunables[symbol] for symbol in symbols_in(*group.gain.flat)}
        gain = map_cells(lambda entry: entry.xreplace(subject.tunables), group.gain)
        if gain.ndim == 1:
            definite = all(entry.is_positive for entry in gain)
        else:
            commutes = all(factors[i] == factors[j] for i, j in np.argwhere(gain != 0))
            definite = commutes and np.array_equal(gain, gain.T) and lowest_direction(exact_matrix(gain))[0] == 1
        if not definite:
            return Claim(
                "gain", Verdict.UNDECIDED, "the gain, over its unknown factors, is not shown to be positive definite"
            )
    for factor in absorbed:
        if sign_of(factor, subject.ranges) != 1:
            return Claim("gain", Verdict.UNDECIDED, f"the absorbed factor {text(factor)} is not shown to be positive")
    detail = "the gain is positive definite" + f" at {listed(fixed)}" * bool(fixed)
    if absorbed:
        detail += f", and what it absorbs is positive by the declared signs: {', '.join(map(text, list(absorbed)[:6]))}"
    return Claim("gain", Verdict.PROVED, detail)


def descent_claim(loop: Loop, group: Storage) -> Claim:
    """Without a Lyapunov function: do the rates in the step's program balance the gradient of what is declared?"""
    anywhere = {symbol: Auxiliary(f"any {symbol.name}", real=True) for symbol in group.symbols}
    residual = _form(loop, [group], _storage_rate(loop, group, anywhere | _best_functions(loop, [group])))
    if residual.is_zero:
        plain = all(term.name != "regularizer" and not term.weight.has(*group.symbols) for term in group.terms)
        alone = plain and not (
            group.momentum or group.multipliers or group.leak or group.temperature or group.is_online
        )
        detail = (
            "the law follows the exact gradient in its metric" + ", so with the signals held the loss falls" * alone
        )
        return Claim("descent", Verdict.PROVED, detail)
    leftover = residual.expression()
    samples, detail = Samples(loop, [leftover]), f"the law differs from the gradient flow by {text(leftover)}"
    if point := samples.where_negative(-leftover):
        return Claim("descent", Verdict.REFUTED, detail, named(point))
    return Claim("descent", Verdict.SAMPLED, f"{detail}, which was zero at {samples.count} points")


def cancellation_claim(loop: Loop, groups: list[Storage], rate: sp.Expr, ideal: Values) -> Claim:
    """dV/dt, with the rates that the step's program gives the estimates, against dQ/dt at the ideal values."""
    ideal = {**ideal, **_best_functions(loop, groups)}
    storage_rate = sp.Add(*(_storage_rate(loop, group, ideal) for group in groups))
    cross_terms = groups[0].pace * (rate - loop.form(rate, ideal).expression())
    residual = _form(loop, groups, cross_terms + storage_rate)
    if residual.is_zero:
        banks = any(learned.method is Method.BANK for group in groups for learned in group.estimates)
        detail = "the update law cancels the cross terms exactly" + ", for any number of features" * banks
        others = any(group.terms or group.leak or group.rows or group.deadzone for group in groups)
        detail += ", so dV/dt is dQ/dt with ideal estimates" + ", but for the terms that other claims cover" * others
        return Claim("cancellation", Verdict.PROVED, detail)
    leftover = residual.expression()
    samples = Samples(loop, [leftover])
    if point := samples.where_negative(-leftover):
        detail = f"the cross terms do not cancel: dV/dt has the extra term {text(leftover)}, which can be positive"
        if any(learned.ideal is None for group in groups for learned in group.estimates):
            detail += "; if the control is not linear in the estimates, say what each stands for with of="
        return Claim("cancellation", Verdict.REFUTED, detail, named(point))
    detail = f"dV/dt has the extra term {text(leftover)}, which was not positive at any of {samples.count} points"
    return Claim("cancellation", Verdict.SAMPLED, detail)


def _form(loop: Loop, groups: list[Storage], expression: sp.Expr) -> Form:
    """A memory has a residual for each estimate. If all cancels whatever those are, none need be multiplied out."""
    values = bank_values(loop)
    sums = (
        term.value.as_coeff_Mul()[1].as_base_exp()[0] for group in groups if group.processed for term in group.terms
    )
    atoms = {each: sp.Dummy(real=True) for each in sums if each.is_Add}
    atoms |= {-each: -symbol for each, symbol in atoms.items()}
    if atoms and (short := loop.form(expression.xreplace(atoms), values)).is_zero:
        return short
    return loop.form(expression, values)


def factors_of(group: Storage) -> list[sp.Expr]:
    return [factor for learned in group.estimates for factor in learned.factors.flat]


def bank_values(loop: Loop) -> Values:
    """Each bank's value as sums over its features, if the step computes it in one way throughout."""
    symbols = (symbol for field in loop.law.weights for symbol in loop.subject.symbols[field].flat)
    ways = {symbol: loop.law.given[symbol] for symbol in symbols}
    return {s: last for s, (*others, last) in ways.items() if all(normal_form(way - last).is_zero for way in others)}


def _best_weights(loop: Loop, learned: Learned) -> tuple[Cells, Cells]:
    weights = loop.law.weights[learned.variable].ravel()
    return weights, loop.law.sums.generic(f"ideal {learned.variable.name}", weights.shape).ravel()


def _best_functions(loop: Loop, groups: list[Storage]) -> dict[sp.Symbol, sp.Expr]:
    """The banks at their ideal weights, which by assumption give the ideal functions."""
    best, sums = dict[sp.Symbol, sp.Expr](), loop.law.sums
    for learned in (each for group in groups for each in group.estimates if each.method is Method.BANK):
        ideal = dict(zip(*_best_weights(loop, learned), strict=True))
        totals = {total: sums.total(summand.xreplace(ideal)) for summand, total in list(sums.symbols.items())}
        best |= {symbol: loop.law.given[symbol][-1].xreplace(totals) for symbol in learned.symbols.flat}
    return best


def _storage_rate(loop: Loop, group: Storage, ideal: Values) -> sp.Expr:
    """θ̃ᵀ·diag(factors)·(metric·dθ̂/dt + the declared forces), summed over the features where θ̂ is a bank's weights.

    The first part is the rate of the storage. The signs of the forces are the business of other claims. For a kernel
    or tangent features, ⟨weights' error, Φᵀ·push⟩ is the function's error times the push.
    """
    moving: list[sp.Expr] = []
    targets: list[sp.Expr] = []
    owners: list[int] = []  # the element of the group whose gain, factor and potential each takes
    leaks: list[bool] = []
    position = {symbol: i for i, symbol in enumerate(group.symbols)}
    for learned in group.estimates:
        symbols = list(learned.symbols.flat)
        is_bank = learned.method is Method.BANK
        own, best = _best_weights(loop, learned) if is_bank else (symbols, [ideal[symbol] for symbol in symbols])
        moving, targets = [*moving, *own], [*targets, *best]
        owners += [position[symbols[0]]] * len(own) if learned.is_coupled else [position[s] for s in symbols]
        leaks += [is_bank or not learned.method] * len(own)
    points, factors = cells_of(moving), cells_of(factors_of(group))
    pushes = _pushes(loop, group, points, owners)
    if group.leak:
        pushes = pushes + np.where(leaks, group.pace * group.leak.strength * (points - group.leak.center[owners]), 0)
    terms = list(factors[owners] * (points - cells_of(targets)) * pushes)
    misses = cells_of([symbol - ideal[symbol] for symbol in group.symbols])
    terms += list(factors * misses * _forces(group))
    sums = loop.law.sums
    return sp.Add(*(term if sums.per_feature.isdisjoint(symbols_in(term)) else sums.total(term) for term in terms))


def tracking_pushes(loop: Loop, group: Storage) -> Cells:
    """What is left of the law, for ordinary estimates, without its losses and leakage."""
    points = cells_of(group.symbols)
    leak = group.leak.strength * (points - group.leak.center) if group.leak else 0
    return _pushes(loop, group, points, list(range(len(points)))) + _forces(group) + leak


def _pushes(loop: Loop, group: Storage, points: Cells, owners: list[int]) -> Cells:
    """metric·dθ̂/dt, or with inertia mass·acceleration + damping·velocity."""
    rates = cells_of([loop.law.rates[point] for point in points])
    if group.momentum:
        momentum = group.momentum
        pushes = _times(momentum.mass, (rates - momentum.velocity) / momentum.dt) + _times(momentum.damping, rates)
    else:
        metric = group.metric if group.slope is None else compact(jacobian_of(group.slope, group.symbols))
        if metric is not None and metric.ndim == 1:
            own = ({group.symbols[i]: point} for i, point in zip(owners, points, strict=True))
            metric = cells_of([entry.xreplace(at) for entry, at in zip(metric[owners], own, strict=True)])
        moved = rates if metric is None else _times(metric, rates)
        pushes = _times(inverse(group.gain[owners] if group.gain.ndim == 1 else group.gain), moved)
    # Taking away zero changes nothing, and removes the rates that a solver gives only implicitly.
    return pushes - cells_of([loop.law.balances.get(rate, sp.S.Zero) for rate in rates])


def _forces(group: Storage) -> Cells:
    forces = [group.pace * term.weight * gradient_of(term.value, group.symbols) for term in group.terms]
    if group.multipliers:
        for price, stiffness, row in zip(
            group.multipliers.symbols, group.multipliers.stiffness, group.rows, strict=True
        ):
            forces.append(
                gradient_of(sp.Max(0, price + stiffness * row, evaluate=False) ** 2 / (2 * stiffness), group.symbols)
            )
    return cells_of([sp.Add(*(force[i] for force in forces)) for i in range(len(group.symbols))])


def _times(matrix: Cells, vector: Cells) -> Cells:
    return matrix * vector if matrix.ndim == 1 else cells_of([sp.Add(*(row * vector)) for row in matrix])
