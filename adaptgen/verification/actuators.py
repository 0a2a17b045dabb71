"""What actuator limits take away from the other claims, and what a safety filter adds."""

from collections.abc import Iterator

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.text import text
from adaptgen.claims import Subject
from adaptgen.verification.verdicts import Claim, Verdict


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
    values = [level.xreplace(subject.start | subject.nominal) for levels in subject.barriers for level in levels]
    if unsafe := [value for value in values if not symbols_in(value) and value < 0]:
        detail = (
            f"at the declared start, h or its first condition is {text(unsafe[0])}, so h may stay negative for a time"
        )
        yield Claim("safe_start", Verdict.UNDECIDED, detail)
