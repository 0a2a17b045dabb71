"""All the claims about one design."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.normal_form import TooLargeError
from adaptgen.algebra.text import text
from adaptgen.claims import Storage, Subject
from adaptgen.program.cleanup import for_precision
from adaptgen.verification.actuators import actuator_claims
from adaptgen.verification.contraction import ContractionCheck
from adaptgen.verification.definiteness import listed
from adaptgen.verification.execution import read_law
from adaptgen.verification.functions import training_claims
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.lyapunov import LyapunovCheck, attempt
from adaptgen.verification.mechanics import mechanics_claims
from adaptgen.verification.sets import set_claims
from adaptgen.verification.slots import slot_claims
from adaptgen.verification.storage import descent_claim, gain_claim
from adaptgen.verification.verdicts import Claim, Verdict, Verification
from adaptgen.verification.zero_dynamics import zero_dynamics_claims


def verify_subject(subject: Subject) -> Verification:
    claims = [*_declared_values(subject), *mechanics_claims(subject), *actuator_claims(subject)]
    if not subject.arguments and not subject.descents:
        return Verification(claims)
    if subject.uneven:
        detail = "the claims are read from the step for even samples; the one for uneven samples has the same law"
        claims.append(Claim("uneven_samples", Verdict.ASSUMED, detail))
    law = read_law(replace(subject, step=for_precision(subject.step, single=False)))
    ideal: dict[sp.Symbol, sp.Expr] = {}
    owned: list[tuple[Storage, Claim]] = []
    for argument in subject.arguments:
        loop = Loop(subject, law, argument.errors, argument.moves_internals)
        check = (ContractionCheck if argument.metric else LyapunovCheck)(loop, argument)
        owned += [(argument.storage[0], claim) for claim in check.claims()]
        for group in argument.storage:
            owned += [
                (group, claim) for claim in _slots(check.loop, group, check.function, check.ideal, check.is_unique)
            ]
        ideal |= check.ideal
    for group in subject.descents:
        owned += [(group, claim) for claim in _descent(Loop(subject, law, {}), group)]
    uses = Counter(claim.name for _, claim in owned)
    for group, claim in owned:
        shared = uses[claim.name] > 1 or (len(subject.arguments) > 1 and not any(group is g for g in subject.descents))
        claims.append(replace(claim, name=claim.name + f"({group.estimates[0].variable.name})" * shared))
    if not subject.arguments:
        return Verification(claims)
    # Two functions may measure the same error.
    errors = {value: error for argument in subject.arguments for error, value in argument.errors.items()}
    whole = Loop(subject, law, {error: value for value, error in errors.items()})
    return Verification([*claims, *zero_dynamics_claims(whole, ideal)])


def _slots(loop: Loop, group: Storage, function: sp.Expr | None, ideal: Values, unique: bool) -> Iterator[Claim]:
    try:
        parts = [*group.rows, *group.defined, *(part for term in group.terms for part in (term.value, term.weight))]
        parts += [*([group.leak.strength] if group.leak else []), *([group.deadzone.width] if group.deadzone else [])]
        parts += [*group.momentum.mass.flat, *group.momentum.damping.flat] if group.momentum else []
        tuned = {
            symbol: loop.subject.tunables[symbol] for symbol in symbols_in(*parts) if symbol in loop.subject.tunables
        }
        for claim in (
            *slot_claims(loop, group, function, ideal),
            *set_claims(loop, group, None if function is None else ideal, unique),
        ):
            named = tuned and claim.verdict is not Verdict.ASSUMED
            yield replace(claim, detail=f"{claim.detail} (at {listed(tuned)})") if named else claim
    except (TooLargeError, ZeroDivisionError):
        yield Claim("slots", Verdict.UNDECIDED, "the law's other terms are too large, or divide by zero, to be checked")


def _descent(loop: Loop, group: Storage) -> Iterator[Claim]:
    yield attempt("gain", lambda: gain_claim(loop, [group]))
    yield attempt("descent", lambda: descent_claim(loop, group))
    yield from training_claims(group.estimates)
    yield from _slots(loop, group, None, {}, False)
    # What the plant's rates depend on, through controls, learned functions and the controller's own states.
    reached, pending = (
        set(),
        symbols_in(*loop.subject.plant.values(), *(f for each in loop.subject.mechanisms for f in each.forces)),
    )
    while pending:
        if (symbol := pending.pop()) not in reached:
            reached.add(symbol)
            pending += symbols_in(*(table[symbol] for table in (loop.bindings, loop.law.rates) if symbol in table))
    if not reached.isdisjoint(group.symbols):
        detail = "these estimates act on the plant, and no Lyapunov function covers their part in that loop"
        yield Claim("closed_loop", Verdict.UNDECIDED, detail)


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
