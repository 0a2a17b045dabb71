"""All the claims about one design."""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from adaptgen.algebra.text import text
from adaptgen.claims import Subject
from adaptgen.verification.execution import read_law
from adaptgen.verification.loop import Loop
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.verdicts import Claim, Verdict, Verification
from adaptgen.verification.zero_dynamics import zero_dynamics_claims


def verify_subject(subject: Subject) -> Verification:
    claims = list(_declared_values(subject))
    if not subject.arguments:
        return Verification(claims)
    law = read_law(subject)
    ideal: dict[sp.Symbol, sp.Expr] = {}
    for argument in subject.arguments:
        check = LyapunovCheck(Loop(subject, law, argument.errors), argument)
        suffix = f"({check.learned[0].variable.name})" * (len(subject.arguments) > 1)
        claims += [replace(claim, name=claim.name + suffix) for claim in check.claims()]
        ideal |= check.ideal
    # Two functions may measure the same error.
    errors = {value: error for argument in subject.arguments for error, value in argument.errors.items()}
    whole = Loop(subject, law, {error: value for value, error in errors.items()})
    return Verification([*claims, *zero_dynamics_claims(whole, ideal)])


def _declared_values(subject: Subject) -> Iterator[Claim]:
    """The law trusts declared signs and ranges, so a true value outside them voids every other claim."""
    name, checked = "declared_signs", False
    for symbol, true in subject.unknowns.items():
        lower, upper = subject.ranges.get(symbol, (-sp.oo, sp.oo))
        if true is None or not (symbol.is_nonzero or symbol in subject.ranges):
            continue
        checked = True
        wrong_sign = (symbol.is_positive and true <= 0) or (symbol.is_negative and true >= 0)
        if wrong_sign or not lower <= true <= upper:
            declared = (
                ("positive" if symbol.is_positive else "negative")
                if wrong_sign
                else f"in [{text(lower)}, {text(upper)}]"
            )
            detail = f"{symbol} is declared {declared}, but its true value is {text(true)}"
            yield Claim(name, Verdict.REFUTED, detail, {symbol.name: float(true)})
            return
    if checked:
        yield Claim(name, Verdict.PROVED, "the true values of the unknowns have their declared signs and ranges")
