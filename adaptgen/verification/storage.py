"""The term that the estimates' own errors add to Q: is it positive, and does its rate cancel the cross terms?"""

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import exact_matrix, lowest_direction
from adaptgen.algebra.normal_form import from_flint, normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.text import text
from adaptgen.claims import Storage
from adaptgen.verification.definiteness import listed
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.verdicts import Claim, Verdict


def gain_claim(loop: Loop, groups: list[Storage]) -> Claim:
    subject = loop.subject
    fixed: dict[sp.Symbol, sp.Expr] = {}
    absorbed: dict[sp.Expr, None] = {}
    for group in groups:
        factors = _factors(group)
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


def cancellation_claim(loop: Loop, groups: list[Storage], rate: sp.Expr, ideal: Values) -> Claim:
    """dV/dt, with the rates that the step's program gives the estimates, against dQ/dt at the ideal values."""
    ideal_sums: dict[sp.Symbol, sp.Expr] = {}
    storage_rate = sp.Add(*(_storage_rate(loop, group, ideal, ideal_sums) for group in groups))
    residual = loop.form(rate + storage_rate - loop.form(rate, ideal).expression(), ideal_sums)
    if residual.is_zero:
        banks = any(learned.variable.bank for group in groups for learned in group.estimates)
        detail = "the update law cancels the cross terms exactly" + ", for any number of features" * banks
        return Claim("cancellation", Verdict.PROVED, f"{detail}, so dV/dt is dQ/dt with ideal estimates")
    leftover = residual.expression()
    samples = Samples(loop, [leftover])
    if point := samples.where_negative(-leftover):
        detail = f"the cross terms do not cancel: dV/dt has the extra term {text(leftover)}, which can be positive"
        if any(learned.ideal is None for group in groups for learned in group.estimates):
            detail += "; if the control is not linear in the estimates, say what each stands for with of="
        return Claim("cancellation", Verdict.REFUTED, detail, named(point))
    detail = f"dV/dt has the extra term {text(leftover)}, which was not positive at any of {samples.count} points"
    return Claim("cancellation", Verdict.SAMPLED, detail)


def _factors(group: Storage) -> list[sp.Expr]:
    return [factor for learned in group.estimates for factor in learned.factors.flat]


def _storage_rate(loop: Loop, group: Storage, ideal: Values, ideal_sums: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    """θ̃ᵀ·diag(factors)·Γ⁻¹·dθ̂/dt, summed over the features where θ̂ is a bank's weights."""
    law = loop.law
    misses: list[sp.Expr] = []
    rates: list[sp.Expr] = []
    for learned in group.estimates:
        if learned.variable.bank:
            weights = law.weights[learned.variable].ravel()
            best = law.sums.generic(f"ideal {learned.variable.name}", weights.shape).ravel()
            misses += list(weights - best)
            rates += [law.rates[weight] for weight in weights]
            # By assumption, the ideal weights give the ideal function.
            for function in filter(loop.sum_for.__contains__, learned.symbols.flat):
                summand, scale = loop.sum_for[function]
                total = law.sums.total(summand.xreplace(dict(zip(weights, best, strict=True))))
                ideal_sums[total] = ideal[function] / scale
        else:
            misses += [symbol - ideal[symbol] for symbol in learned.symbols.flat]
            rates += [loop.rate(symbol) for symbol in learned.symbols.flat]
    if group.gain.ndim == 1:
        pushes = list(cells_of(rates) / group.gain)
    else:
        pushes = [sp.Add(*(row * cells_of(rates))) for row in _inverse(group.gain)]
    terms = [factor * miss * push for factor, miss, push in zip(_factors(group), misses, pushes, strict=True)]
    per_feature = law.sums.per_feature
    return sp.Add(*(term if per_feature.isdisjoint(symbols_in(term)) else law.sums.total(term) for term in terms))


def _inverse(matrix: Cells) -> Cells:
    if all(entry.is_Rational for entry in matrix.flat):
        return map_cells(from_flint, cells_of(exact_matrix(matrix).inv().tolist()))
    return map_cells(lambda entry: normal_form(entry).expression(), cells_of(sp.Matrix(matrix).inv()))
