"""What a Lyapunov argument owes to its learned functions, and to a predictor that is corrected in jumps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import evaluate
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


def displacement_claim(loop: Loop, learned: list[Learned], rate: sp.Expr | None, ideal: Values) -> Claim:
    """The other claims take each function at its own arguments. Its features see others, such as a prediction."""
    name, subject, who = "displacement", loop.subject, ", ".join(each.name for each in learned)
    statement = f"Q still falls when {who} is taken at the arguments that its features see"
    true = {symbol: value for symbol, value in subject.unknown_functions.items() if value is not None}
    targets: dict[sp.Symbol, sp.Expr] = {}
    pairs: list[tuple[sp.Expr, sp.Expr]] = []
    for each in learned:
        assert each.home is not None
        moves = dict(zip(each.home, subject.function_arguments[each.symbols.flat[0]], strict=True))
        if not all(loop.form(at - home, loop.at_rest).is_zero for home, at in moves.items()):
            return Claim(
                name, Verdict.UNDECIDED, f"even at zero error, {each.name} does not see its function's arguments"
            )
        targets |= {symbol: ideal[symbol].xreplace(true).xreplace(moves) for symbol in each.symbols.flat}
        pairs += [(home, at) for home, at in moves.items() if home != at]
    known = subject.unknown_functions.keys().isdisjoint(symbols_in(*targets.values()))
    if rate is None or not known or not all(home.is_Symbol for home, _ in pairs):
        return Claim(name, Verdict.ASSUMED, f"{statement}: the correction must outweigh the function's own expansion")
    # In floats, because a true function can be far too large to multiply out.
    marks = {symbol: Auxiliary(f"displaced {symbol.name}", real=True) for symbol in targets}
    growth = loop.form(rate, ideal, marks, drop_rounding=True).expression()
    values = {marks[symbol]: target for symbol, target in targets.items()} | true
    samples = Samples(loop, [growth, *values.values(), *(part for pair in pairs for part in pair)])
    columns = samples.columns | {symbol: samples.values(value) for symbol, value in values.items()}
    size, moved = (
        sum(abs(samples.values(part)) for part in parts) for parts in ([h for h, _ in pairs], [a - h for h, a in pairs])
    )
    found = evaluate(growth, columns)
    tried = np.isfinite(found) & (moved >= _RESOLVED * (1 + size))
    if rising := int(np.count_nonzero(found[tried] > 0)):
        detail = (
            f"with the true function taken at the arguments that {who} sees, Q rises at {rising} of {tried.sum()} "
            "points; strengthen the correction, or declare the states' ranges"
        )
        return Claim(name, Verdict.UNDECIDED, detail)
    verdict = Verdict.SAMPLED if tried.any() else Verdict.ASSUMED
    return Claim(name, verdict, f"{statement}: true for the true function at {tried.sum()} points")


def jump_claims(loop: Loop, function: sp.Expr) -> Iterator[Claim]:
    """`function` is Q in the model's own symbols."""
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
    detail = (
        "the other claims spread each jump evenly over a usual interval; if a jump multiplies Q by b and the "
        "learned flow expands at the rate L, an interval must stay below log(1/b) / (2 L)"
    )
    yield Claim("intervals", Verdict.ASSUMED, detail)
