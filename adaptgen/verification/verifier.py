"""All the claims about one design."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import sympy as sp

from adaptgen.algebra.budget import OutOfTimeError, within
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.text import text
from adaptgen.claims import Storage, Subject
from adaptgen.program.cleanup import for_precision
from adaptgen.verification.actuators import actuator_claims
from adaptgen.verification.arithmetic import arithmetic_claim
from adaptgen.verification.attempts import BUDGET, attempt, attempt_all
from adaptgen.verification.conclusion import conclusion
from adaptgen.verification.contraction import ContractionCheck
from adaptgen.verification.definiteness import listed
from adaptgen.verification.execution import ContinuousLaw, read_law
from adaptgen.verification.functions import training_claims
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.mechanics import mechanics_claims
from adaptgen.verification.sampled_loop import sampled_loop_claim
from adaptgen.verification.sets import set_claims
from adaptgen.verification.slots import slot_claims
from adaptgen.verification.storage import descent_claim, gain_claim
from adaptgen.verification.structure import structure_claims
from adaptgen.verification.verdicts import Claim, Verdict, Verification
from adaptgen.verification.zero_dynamics import zero_dynamics_claims


def verify_subject(subject: Subject, budget: float | None = None, more: Sequence[Claim] = ()) -> Verification:
    """`budget` is in seconds for each claim. `more` are claims from elsewhere, for the conclusion to take in."""
    token = BUDGET.set(budget or BUDGET.get())
    try:
        return Verification(_claims(subject, list(more)))
    finally:
        BUDGET.reset(token)


def verify_without_margins(subject: Subject) -> Verification:
    """Refutes all that `verify_subject` does."""
    operation = subject.operation and replace(subject.operation, wants_margins=False)
    return verify_subject(replace(subject, operation=operation))


def _claims(subject: Subject, more: list[Claim]) -> list[Claim]:
    claims = [
        *_declared_values(subject),
        *attempt_all("mechanics", lambda: mechanics_claims(subject)),
        *actuator_claims(subject),
    ]
    groups = [*(group for argument in subject.arguments for group in argument.storage), *subject.descents]
    if subject.uneven and groups:
        detail = "the claims are read from the step for even samples; the one for uneven samples has the same law"
        claims.append(Claim("uneven_samples", Verdict.ASSUMED, detail))
    try:
        with within(BUDGET.get()):
            law = read_law(replace(subject, step=for_precision(subject.step, single=False)))
            checks = [
                (ContractionCheck if a.metric else LyapunovCheck)(Loop(subject, law, a.errors, a.moves_internals), a)
                for a in subject.arguments
            ]
    except OutOfTimeError:
        return [*claims, Claim("law", Verdict.UNDECIDED, "the step was not read in time; raise --budget"), *more]
    claims += _own_claims(subject, law, checks)
    # Two functions may measure the same error.
    errors = {value: error for argument in subject.arguments for error, value in argument.errors.items()}
    whole = Loop(subject, law, {error: value for value, error in errors.items()})
    ideal = {symbol: value for check in checks for symbol, value in check.ideal.items()}
    if checks:
        claims += attempt_all("zero_dynamics", lambda: zero_dynamics_claims(whole, ideal))
    if groups or law.hazards:
        claims.append(attempt("arithmetic", lambda: arithmetic_claim(whole, groups)))
    is_sound = not any(claim.verdict is Verdict.REFUTED for claim in claims)
    if checks and is_sound and (operation := subject.operation) and not subject.jumps:
        claims.append(attempt("sampled_loop", lambda: sampled_loop_claim(whole, checks, operation, ideal)))
    claims += more
    return [*claims, attempt("conclusion", lambda: conclusion(subject, checks, claims))] if groups else claims


def _own_claims(subject: Subject, law: ContinuousLaw, checks: list[LyapunovCheck]) -> Iterator[Claim]:
    """Those of each law, named for an estimate where several laws bring the same one."""
    owned: list[tuple[Storage, Claim]] = []
    for check in checks:
        own = check.claims()
        own += attempt_all("two_generators", partial(structure_claims, check, own))
        owned += [(check.argument.storage[0], claim) for claim in own]
        for group in check.argument.storage:
            owned += [
                (group, claim) for claim in _slots(check.loop, group, check.function, check.ideal, check.is_unique)
            ]
    for group in subject.descents:
        owned += [(group, claim) for claim in _descent(Loop(subject, law, {}), group)]
    uses = Counter(claim.name for _, claim in owned)
    for group, claim in owned:
        shared = uses[claim.name] > 1 or (len(subject.arguments) > 1 and not any(group is g for g in subject.descents))
        yield replace(claim, name=claim.name + f"({group.estimates[0].variable.name})" * shared)


def _slots(loop: Loop, group: Storage, function: sp.Expr | None, ideal: Values, unique: bool) -> Iterator[Claim]:
    parts = [*group.rows, *group.defined, *(part for term in group.terms for part in (term.value, term.weight))]
    parts += [*([group.leak.strength] if group.leak else []), *([group.deadzone.width] if group.deadzone else [])]
    parts += [*group.momentum.mass.flat, *group.momentum.damping.flat] if group.momentum else []
    tuned = {symbol: loop.subject.tunables[symbol] for symbol in symbols_in(*parts) if symbol in loop.subject.tunables}
    claims = attempt_all("slots", lambda: slot_claims(loop, group, function, ideal))
    claims += attempt_all("set", lambda: set_claims(loop, group, None if function is None else ideal, unique))
    for claim in claims:
        named = tuned and claim.verdict is not Verdict.ASSUMED
        yield replace(claim, detail=f"{claim.detail} (at {listed(tuned)})") if named else claim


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
    start = subject.start | subject.nominal
    # A function is tried only at the start, where the state is sure to be.
    first = {s: true.xreplace(start) for s, true in subject.unknown_functions.items() if true is not None}
    first = {s: value for s, value in first.items() if value.is_comparable and s in subject.ranges}
    for symbol, true in (subject.unknowns | first).items():
        lower, upper = subject.ranges.get(symbol, (-sp.oo, sp.oo))
        if true is None or not (symbol.is_nonzero or symbol in subject.ranges):
            continue
        checked |= symbol not in first
        wrong_sign = (symbol.is_positive and true <= 0) or (symbol.is_negative and true >= 0)
        if wrong_sign or not lower <= true <= upper:
            declared = (
                ("positive" if symbol.is_positive else "negative")
                if wrong_sign
                else f"in [{text(lower)}, {text(upper)}]"
            )
            detail = f"{symbol} is declared {declared}, but its true value is {text(true)}"
            detail += " at the start" * (symbol in first)
            yield Claim(name, Verdict.REFUTED, detail, {symbol.name: float(true)})
            return
    if checked:
        yield Claim(name, Verdict.PROVED, "the true values of the unknowns have their declared signs and ranges")
