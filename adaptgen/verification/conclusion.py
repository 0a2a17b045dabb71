"""What the claims add up to, in plain words."""

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import gradient_of, is_convex, jacobian_of
from adaptgen.algebra.signs import positivity
from adaptgen.algebra.text import text
from adaptgen.claims import Method, Storage, Subject
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.verdicts import Claim, Verdict, weakest

# The conclusion is about the continuous-time law, and rests on every claim but these.
_ASIDE = {"sampled_loop", "emitted_code", "two_generators", "matching", "contraction", "relative_degree", "safe_start"}
_SLOWEST = sp.Rational(1, 10**30)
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


def conclusion(subject: Subject, checks: list[LyapunovCheck], claims: list[Claim]) -> Claim:
    kinds = [(claim.name.split("(")[0], claim) for claim in claims]
    if refuted := [claim.name for claim in claims if claim.verdict is Verdict.REFUTED]:
        return Claim("conclusion", Verdict.UNDECIDED, f"Nothing is guaranteed: {_are(refuted)} refuted.")
    core = [claim for kind, claim in kinds if kind not in _ASIDE and claim.verdict is not Verdict.ASSUMED]
    groups = [group for argument in subject.arguments for group in argument.storage]
    networks = [each.name for group in groups for each in group.estimates if each.method is Method.NETWORK]
    if networks:
        detail = f"Nothing is guaranteed, because the hidden layers of {', '.join(networks)} learn. "
        detail += "Rely on simulation, or use tangent=True."
        return Claim("conclusion", Verdict.UNDECIDED, detail)
    verdict = weakest(core)
    doubts = _are([claim.name for claim in core if claim.verdict is verdict])
    sentences = [] if verdict is Verdict.PROVED else [f"What follows is not proved, because {doubts} {verdict}"]
    sampled = next((claim for kind, claim in kinds if kind == "sampled_loop"), None)
    sentences += map(_tracking, checks)
    sentences += [_parameters(groups, sampled.figures.get("excited") if sampled else None)] if groups else []
    sentences += map(_descent, subject.descents)
    assumed = dict.fromkeys(kind for kind, claim in kinds if claim.verdict is Verdict.ASSUMED)
    # The arithmetic and a mass matrix use ranges too, and bring no assumption of their own.
    assumed |= dict.fromkeys(["ranges"] * any(s not in subject.unknowns | subject.tunables for s in subject.ranges))
    sentences += [_LOST[kind] for kind in assumed if kind in _LOST]
    if others := [kind for kind in assumed if kind not in _LOST]:
        sentences.append(f"All of this takes {', '.join(others)} as given")
    if subject.tunables:
        sentences.append("Where a claim names the value of a tunable, other values are not covered")
    if checks and not (sampled and sampled.verdict is Verdict.SAMPLED):
        sentences.append("It was not shown that dt is short enough")
    return Claim("conclusion", verdict, ". ".join(sentences) + ".")


def _are(names: list[str]) -> str:
    return f"{', '.join(names)} {'are' if len(names) > 1 else 'is'}"


def _names(groups: list[Storage]) -> str:
    return ", ".join(each.name for group in groups for each in group.estimates)


def _tracking(check: LyapunovCheck) -> str:
    groups, zone = check.argument.storage, check.argument.storage[0].deadzone
    who = f"the error and {_names(groups)} stay bounded"
    if not _grows(check):
        who = f"from a start that is near enough (Q is not shown to grow without bound), {who}"
    regularized = any(term.name == "regularizer" for group in groups for term in group.terms)
    if regularized or any(group.leak for group in groups):
        # A feedback that saturates can lose to a constant pull.
        return (
            "V falls wherever the decrease outweighs the pull of the leakage, which grows with how far the ideal "
            "values are from its center. If it does for all large errors"
            + ", and the regularizer grows in every direction" * regularized
            + f", then {who}, and the error ends in a ball about zero whose size grows with that pull"
        )
    bounded = f"{who[0].upper()}{who[1:]}. If the inputs and their rates are bounded, "
    if not zone:
        return bounded + "the error tends to zero"
    loop = check.loop
    level = loop.form(check.argument.function / zone.factor).expression().xreplace(loop.subject.tunables)
    width = zone.width.xreplace(loop.subject.tunables)
    hessian, room = jacobian_of(gradient_of(level, loop.errors), loop.errors), width - level.xreplace(loop.at_rest)
    ball = ""
    if hessian.size and all(entry.is_number for entry in (*hessian.flat, room)):
        least = np.linalg.eigvalsh(hessian.astype(float))[0]
        if least > 0 and room > 0 and loop.errors == list(check.argument.errors):
            ball = f", so the error ends within {np.sqrt(2 * float(room) / least):.3g} of zero"
    return bounded + f"{text(sp.Symbol('Q') / zone.factor)} ends no higher than {text(width)}{ball}"


def _grows(check: LyapunovCheck) -> bool:
    """Does a bound on a positive definite Q bound the error? It does not for e²/(1 + e²)."""
    loop, errors = check.loop, check.loop.errors
    form = loop.form(check.chord.xreplace(loop.subject.tunables))
    own = [i for i, node in enumerate(form.generators) if node.has(*errors)]
    is_plain = all(form.generators[i].is_Symbol and not form.denominator.degrees()[i] for i in own)
    if is_plain and len({sum(powers[i] for i in own) for powers in form.numerator.monoms()} - {0}) == 1:
        return True
    function, square = check.chord.xreplace(loop.subject.tunables), sp.Add(*(error**2 for error in errors))
    if check.function is not check.chord:
        # A geodesic is shorter than the chord, but a metric that is bounded below leaves it no short cut.
        return bool(positivity(function - _SLOWEST * square, errors, loop.subject.ranges))
    outward = sp.Add(*(gradient_of(function, errors) * errors))
    return is_convex(function, errors, loop.constant_ranges) or bool(
        positivity(outward - _SLOWEST * square / (1 + square), errors, loop.constant_ranges)
    )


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
    found = (
        ""
        if excited is None
        else f"; the default scenario excites {excited:.0f} of {count} direction{'s' * (count > 1)}"
    )
    return f"The estimates need not reach their ideal values unless {condition}{found}"


def _descent(group: Storage) -> str:
    if group.is_online:
        return f"{_names([group])} does as well on average as the best fixed value, if its regret is bounded"
    rest = "samples the Gibbs law of" if group.temperature is not None else "descends"
    condition = "the model is right and the data excite every direction"
    return f"The estimate of {_names([group])} {rest} its loss, and need not be right unless {condition}"
