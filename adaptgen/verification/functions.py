"""What a Lyapunov argument owes to its learned functions, and to a predictor that is corrected in jumps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.claims import Learned, Method
from adaptgen.verification.definiteness import counterexample, prove_definite
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.verdicts import Claim, Verdict

_RESOLVED = 1e-6  # a smaller displacement, beside the arguments' size, is lost when two values are subtracted

_ASSUMED = {
    Method.KERNEL: (
        "kernel",
        "{0} has room for every sample, its ideal value lies in the kernel's space, and the kernel is positive "
        "definite; the proofs read the coefficient of each new centre from the step, and not the sum over centres",
    ),
    Method.MERGING_KERNEL: (
        "kernel",
        "the ideal value of {0} lies in the kernel's space, and the kernel is positive definite; once the budget is "
        "used up, what merging loses acts as a disturbance. The proofs read each new coefficient from the step, and "
        "not the sum over centres",
    ),
    Method.TANGENT: (
        "backpropagation",
        "the step moves the weights of {0} along its tangent features; the proofs read the push that it is given",
    ),
}


def function_claims(learned: list[Learned], written_out: list[str]) -> Iterator[Claim]:
    if names := [each.name for each in learned if each.method in (Method.BANK, Method.TANGENT)] + written_out:
        detail = f"some weights make {', '.join(names)} exactly ideal; what the features miss acts as a disturbance"
        yield Claim("approximation", Verdict.ASSUMED, detail)
    details: dict[str, list[str]] = {}
    for method, (name, detail) in _ASSUMED.items():
        if names := [each.name for each in learned if each.method is method]:
            details.setdefault(name, []).append(detail.format(", ".join(names)))
    yield from (Claim(name, Verdict.ASSUMED, "; ".join(parts)) for name, parts in details.items())


def training_claims(learned: list[Learned]) -> Iterator[Claim]:
    """Under a loss alone."""
    if names := ", ".join(each.name for each in learned if each.method not in (None, Method.BANK)):
        detail = f"the claims are about the push on the value of {names}; the step passes it on to the weights"
        yield Claim("weights", Verdict.ASSUMED, detail)
    if names := ", ".join(each.name for each in learned if each.method is Method.NETWORK):
        detail = f"{names} is not linear in its hidden layers, so it may rest in a local minimum, or overshoot"
        yield Claim("hidden_layers", Verdict.UNDECIDED, detail)


def without_stability(claim: Claim, learned: list[Learned]) -> Claim:
    """Hidden layers that learn leave no V. What would be wrong even with ideal weights stays refuted."""
    networks = ", ".join(each.name for each in learned if each.method is Method.NETWORK)
    if not networks or claim.verdict is Verdict.REFUTED:
        return claim
    detail = (
        f"the hidden layers of {networks} learn, so no storage is known to cancel its cross terms"
        if claim.name == "cancellation"
        else f"no stability is claimed for {networks}, whose hidden layers learn; if it were ideal, {claim.detail}"
    )
    return replace(claim, verdict=Verdict.UNDECIDED, detail=detail)


@dataclass(frozen=True)
class _Growth:
    """dQ/dt in floats with the true functions, which can be far too large to multiply out."""

    samples: Samples
    rates: Array
    tried: NDArray[np.bool_]


def _moves(loop: Loop, learned: Learned) -> dict[sp.Expr, sp.Expr]:
    assert learned.home is not None
    return dict(zip(learned.home, loop.subject.function_arguments[learned.symbols.flat[0]], strict=True))


def _true_growth(
    loop: Loop, learned: list[Learned], rate: sp.Expr | None, ideal: Values, *more: sp.Expr
) -> _Growth | None:
    subject = loop.subject
    true = {symbol: value for symbol, value in subject.unknown_functions.items() if value is not None}
    targets = {s: ideal[s].xreplace(true).xreplace(_moves(loop, each)) for each in learned for s in each.symbols.flat}
    pairs = [(home, at) for each in learned for home, at in _moves(loop, each).items() if home != at]
    known = subject.unknown_functions.keys().isdisjoint(symbols_in(*targets.values()))
    if rate is None or not known or not all(home.is_Symbol for home, _ in pairs):
        return None
    marks = {symbol: Auxiliary(f"displaced {symbol.name}", real=True) for symbol in targets}
    growth = loop.form(rate, ideal, marks, drop_rounding=True).expression()
    values = {marks[symbol]: target for symbol, target in targets.items()} | true
    pairs = pairs or [
        (state, state + error) for state, error in zip(loop.coordinates.replaced, loop.errors, strict=False)
    ]
    samples = Samples(loop, [growth, *values.values(), *(part for pair in pairs for part in pair), *more])
    size = sum(abs(samples.values(home)) for home, _ in pairs)
    moved = sum(abs(samples.values(at - home)) for home, at in pairs)
    rates = evaluate(growth, samples.columns | {symbol: samples.values(value) for symbol, value in values.items()})
    return _Growth(
        samples, np.broadcast_to(rates, samples.count), np.isfinite(rates) & (moved >= _RESOLVED * (1 + size))
    )


def displacement_claim(loop: Loop, learned: list[Learned], rate: sp.Expr | None, ideal: Values) -> Claim:
    """The other claims take each function at its own arguments. Its features see others, such as a prediction."""
    name, who = "displacement", ", ".join(each.name for each in learned)
    statement = f"Q still falls when {who} is taken at the arguments that its features see"
    for each in learned:
        if not all(loop.form(at - home, loop.at_rest).is_zero for home, at in _moves(loop, each).items()):
            return Claim(
                name, Verdict.UNDECIDED, f"even at zero error, {each.name} does not see its function's arguments"
            )
    growth = _true_growth(loop, learned, rate, ideal)
    if growth is None or not (count := int(growth.tried.sum())):
        return Claim(name, Verdict.ASSUMED, f"{statement}: the correction must outweigh the function's own expansion")
    if rising := int(np.count_nonzero(growth.rates[growth.tried] > 0)):
        detail = (
            f"with the true function taken at the arguments that {who} sees, Q rises at {rising} of {count} "
            "points; strengthen the correction, or declare the states' ranges"
        )
        return Claim(name, Verdict.UNDECIDED, detail)
    return Claim(name, Verdict.SAMPLED, f"{statement}: true for the true function at {count} points")


def jump_claims(
    loop: Loop, function: sp.Expr, displaced: list[Learned], rate: sp.Expr | None, ideal: Values
) -> Iterator[Claim]:
    """`function` is Q in the model's own symbols, and `rate` its rate with the jumps spread over the sample."""
    after = function.xreplace(loop.subject.jumps)
    if after == function:
        return
    statement, proof = "each jump lowers Q", prove_definite(loop, function - after)
    if proof.definite:
        yield Claim(
            "jump", Verdict.SAMPLED if set(proof.fixed) & set(loop.subject.unknowns) else Verdict.PROVED, statement
        )
    elif point := counterexample(Samples(loop, [proof.expression]), proof.expression, zero_fails=False):
        # Between samples Q may fall by more than a jump adds.
        yield Claim("jump", Verdict.UNDECIDED, f"a jump raises Q, for example at {named(point)}")
    else:
        yield Claim("jump", Verdict.UNDECIDED, f"it was not shown that {statement}")
    yield _intervals(loop, function, after, displaced, rate, ideal)


def _intervals(
    loop: Loop, function: sp.Expr, after: sp.Expr, displaced: list[Learned], rate: sp.Expr | None, ideal: Values
) -> Claim:
    """Over an interval Δt, Q⁺ ≤ β·exp(2λΔt)·Q."""
    name, subject = "intervals", loop.subject
    spread = total_derivative(function, lambda s: (subject.jumps.get(s, s) - s) / subject.dt)
    before, later = (loop.form(each).expression() for each in (function, after))
    growth = _true_growth(loop, displaced, None if rate is None else rate - spread, ideal, before, later)
    if growth is None or not growth.tried.any():
        detail = (
            "a jump multiplies Q by some b, the flow expands at some rate L, and intervals stay below log(1/b) / (2 L)"
        )
        return Claim(name, Verdict.ASSUMED, detail)
    level = growth.samples.values(before)[growth.tried]
    beta = float((growth.samples.values(later)[growth.tried] / level).max())
    expansion = float((growth.rates[growth.tried] / level).max() / 2)
    longest = math.inf if expansion <= 1e-12 or beta <= 0 else math.log(1 / beta) / (2 * expansion)
    detail = f"a jump multiplies Q by at most {beta:.3g} and the true flow expands at {expansion:.3g}/s, so "
    if beta >= 1 and expansion >= 0:
        return Claim(name, Verdict.UNDECIDED, detail + "no interval is short enough")
    if longest == math.inf or expansion < 0:
        return Claim(name, Verdict.SAMPLED, detail + "no interval is too long")
    needed = float(subject.dt) * (1 + 2 * (subject.operation.jitter if subject.operation else 0))
    detail += f"measurements may be {longest:.3g} s apart, and those of the model are up to {needed:.3g} s"
    return Claim(
        name, Verdict.SAMPLED if needed < longest else Verdict.UNDECIDED, detail, figures={"longest_interval": longest}
    )
