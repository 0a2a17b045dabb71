"""What actuator limits take away from the other claims, and what a safety filter adds."""

from collections.abc import Iterator, Sequence
from functools import partial

import sympy as sp

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.convexity import gradient_of
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.intervals import enclose
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.text import text
from adaptgen.claims import Subject
from adaptgen.program.nodes import Scope
from adaptgen.verification.attempts import attempt
from adaptgen.verification.verdicts import Claim, Verdict, weakest


def actuator_claims(subject: Subject) -> Iterator[Claim]:
    hedged, others = (
        ", ".join(n for n, is_hedged in subject.limited.items() if is_hedged is flag) for flag in (True, False)
    )
    details = [
        f"the other claims hold while {hedged} is limited too, for the error from the hedged reference model; that "
        "model stays bounded only if the actuator can hold the plant"
    ] * bool(hedged)
    details += [f"the other claims hold while {others} is as the law demands; otherwise V may rise"] * bool(others)
    if details and (subject.arguments or subject.descents):
        yield Claim("limits", Verdict.ASSUMED, "; ".join(details))
    if not subject.barriers:
        return
    kept = ", ".join(f"{text(levels[0])} >= 0" for levels in subject.barriers[:4])
    detail = (
        f"{kept} holds from a safe start, while the unknowns are in their ranges and the step does not return "
        "INFEASIBLE; the margin for holding the control is of first order in dt"
    )
    yield Claim("safety", Verdict.ASSUMED, detail)
    degrees = [attempt("relative_degree", partial(_degree, subject, levels)) for levels in subject.barriers]
    details = [claim.detail for claim in degrees if claim.verdict is weakest(degrees)]
    yield Claim("relative_degree", weakest(degrees), "; ".join(details[:4]) + "; and so on" * (len(details) > 4))
    values = [level.xreplace(subject.start | subject.nominal) for levels in subject.barriers for level in levels]
    if unsafe := [value for value in values if not symbols_in(value) and value < 0]:
        detail = (
            f"at the declared start, h or its first condition is {text(unsafe[0])}, so h may stay negative for a time"
        )
        yield Claim("safe_start", Verdict.UNDECIDED, detail)


def _degree(subject: Subject, levels: Sequence[sp.Expr]) -> Claim:
    """From the plant alone: the control first appears in the last level's rate, and has a grip on it."""
    name, outputs = "relative_degree", subject.step.scope(Scope.OUTPUT)
    controls = [symbol for field in outputs for symbol in subject.symbols[field].flat]
    rates = [total_derivative(level, lambda s: subject.plant.get(s, sp.S.Zero)) for level in levels]
    *earlier, gains = ([normal_form(slope).expression() for slope in gradient_of(rate, controls)] for rate in rates)
    statement = f"{text(levels[0])} has relative degree {len(levels)}"
    if any(gain != 0 for each in earlier for gain in each):
        return Claim(name, Verdict.UNDECIDED, f"it was not shown that {statement}")
    grip = sp.Add(*(gain.xreplace(subject.tunables) ** 2 for gain in gains))
    if any(sign_of(gain, subject.ranges) for gain in gains) or enclose(grip, (), subject.ranges).is_proved:
        tuned = any(gain.has(*subject.tunables) for gain in gains)
        return Claim(name, Verdict.PROVED, f"{statement} on the declared ranges" + ", at the tunables' values" * tuned)
    return Claim(
        name,
        Verdict.UNDECIDED,
        f"{statement}, but the control may have no effect on it at some states; there the filter cannot act",
    )
