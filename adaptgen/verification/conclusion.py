"""What the claims add up to, in plain words."""

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import gradient_of, jacobian_of
from adaptgen.algebra.text import text
from adaptgen.claims import LyapunovArgument, Method, Storage
from adaptgen.verification.loop import Loop
from adaptgen.verification.verdicts import Claim, Verdict, weakest

_ARGUMENT = {
    *("declared_signs", "positive_definite", "gain", "cancellation", "decrease", "descent", "potential", "metric"),
    *("bounded_estimates", "convex_set", "ideal_in_set", "ideal_in_domain", "displacement", "closed_loop"),
    *("convex_loss", "convex_regression", "consistent_loss", "leakage", "deadzone", "multipliers", "hidden_layers"),
}
_LOST = {
    "approximation": "What the features miss leaves an error, and can make the weights drift "
    "unless a deadzone, leakage or a set holds them",
    "limits": "While a control is at a limit and not hedged, none of this holds; "
    "hedged, it holds for the error from the hedged reference",
    "gate": "While the gate is shut, the error can grow",
    "noise": "The noise keeps the estimates, and the error, moving",
    "ranges": "Outside the declared ranges nothing is shown",
    "zero_dynamics": "The states that the error does not measure are only assumed to stay bounded",
    "reference_model": "The reference is only assumed to stay bounded",
}


def conclusion(loop: Loop, claims: list[Claim]) -> Claim:
    subject = loop.subject
    kinds = [(claim.name.split("(")[0], claim) for claim in claims]
    if refuted := [claim.name for claim in claims if claim.verdict is Verdict.REFUTED]:
        return Claim("conclusion", Verdict.UNDECIDED, f"Nothing is guaranteed: {', '.join(refuted)} is refuted.")
    core = [claim for kind, claim in kinds if kind in _ARGUMENT and claim.verdict is not Verdict.ASSUMED]
    groups = [group for argument in subject.arguments for group in argument.storage]
    networks = [each.name for group in groups for each in group.estimates if each.method is Method.NETWORK]
    if networks:
        detail = f"Nothing is guaranteed, because the hidden layers of {', '.join(networks)} learn. "
        detail += "Rely on simulation, or use tangent=True."
        return Claim("conclusion", Verdict.UNDECIDED, detail)
    verdict = weakest(core)
    doubts = ", ".join(claim.name for claim in core if claim.verdict is verdict)
    sentences = [] if verdict is Verdict.PROVED else [f"This rests on {doubts}, which is only {verdict}"]
    excited = next(
        (claim.figures["excited"] for kind, claim in kinds if kind == "sampled_loop" and claim.figures), None
    )
    sentences += [_tracking(loop, argument) for argument in subject.arguments]
    sentences += [_parameters(groups, excited)] if groups else []
    sentences += list(map(_descent, subject.descents))
    sentences += dict.fromkeys(
        _LOST[kind] for kind, claim in kinds if kind in _LOST and claim.verdict is Verdict.ASSUMED
    )
    if subject.arguments and excited is None:
        sentences.append("Whether dt is short enough was not checked")
    return Claim("conclusion", verdict, ". ".join(sentences) + ".")


def _names(groups: list[Storage]) -> str:
    return ", ".join(each.name for group in groups for each in group.estimates)


def _tracking(loop: Loop, argument: LyapunovArgument) -> str:
    groups, zone = argument.storage, argument.storage[0].deadzone
    bounded = f"The error and {_names(groups)} stay bounded. If the inputs and their rates are bounded, "
    if any(group.leak or any(term.name == "regularizer" for term in group.terms) for group in groups):
        return (
            bounded
            + "the error ends in a ball about zero, whose size grows with the leakage "
            + "and with how far the ideal values are from its center"
        )
    if not zone:
        return bounded + "the error tends to zero"
    own = Loop(loop.subject, loop.law, argument.errors, argument.moves_internals)
    level = own.form(argument.function / zone.factor).expression().xreplace(loop.subject.tunables)
    width, hessian = zone.width.xreplace(loop.subject.tunables), jacobian_of(gradient_of(level, own.errors), own.errors)
    ball = ""
    if (
        hessian.size
        and all(entry.is_number for entry in hessian.flat)
        and (least := np.linalg.eigvalsh(hessian.astype(float))[0]) > 0
    ):
        ball = f", so the error ends within {np.sqrt(2 * float(width) / least):.3g} of zero"
    return bounded + f"{text(sp.Symbol('Q') / zone.factor)} ends no higher than {text(width)}{ball}"


def _parameters(groups: list[Storage], excited: float | None) -> str:
    count = sum(len(group.symbols) for group in groups)
    if any(each.method for group in groups for each in group.estimates):
        return "A learned function becomes right only along the path that the state keeps following"
    if any(group.leak or group.deadzone for group in groups):
        return "The estimates need not reach their ideal values, even with excitation"
    condition = (
        "the data have been exciting for a while"
        if any(group.processed for group in groups)
        else "the regressor is persistently exciting"
    )
    found = "" if excited is None else f"; the default scenario excites {excited:.0f} of their {count} directions"
    return f"The estimates reach their ideal values only if {condition}{found}"


def _descent(group: Storage) -> str:
    if group.is_online:
        return f"{_names([group])} does as well on average as the best fixed value, if its regret is bounded"
    rest = "samples the Gibbs law of" if group.temperature is not None else "descends"
    condition = "the model is right and the data excite every direction"
    return f"The estimate of {_names([group])} {rest} its loss, and is right only if {condition}"
