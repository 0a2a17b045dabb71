"""The claims of one Lyapunov argument."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative, switches
from adaptgen.algebra.exact import nodes, symbols_in
from adaptgen.algebra.signs import Positivity, sign_of
from adaptgen.algebra.symbols import TIME, Auxiliary
from adaptgen.algebra.text import text
from adaptgen.claims import LyapunovArgument
from adaptgen.verification.attempts import attempt, attempt_all
from adaptgen.verification.definiteness import (
    Proof,
    counterexample,
    hint,
    listed,
    prove_definite,
    ranged_signals,
    with_true_functions,
)
from adaptgen.verification.functions import displacement_claim, function_claims, jump_claims, without_stability
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.matching import Match, completions, match, no_values_decrease
from adaptgen.verification.mechanics import mass_claim
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.storage import cancellation_claim, gain_claim
from adaptgen.verification.verdicts import Claim, Verdict, weakest


class LyapunovCheck:
    def __init__(self, loop: Loop, argument: LyapunovArgument) -> None:
        self.loop, self.argument = loop, argument
        self.learned = [learned for group in argument.storage for learned in group.estimates]
        self.estimates = [symbol for learned in self.learned for symbol in learned.symbols.flat]
        self.declared = {
            symbol: ideal
            for learned in self.learned
            if learned.ideal is not None
            for symbol, ideal in zip(learned.symbols.flat, learned.ideal.flat, strict=True)
        }
        self.initial = {
            symbol: sp.Rational(repr(value))
            for learned in self.learned
            if learned.variable.value is not None and not learned.method
            for symbol, value in zip(learned.symbols.flat, np.ravel(learned.variable.value).tolist(), strict=True)
        }
        self.function = self.chord = loop.coordinates.rewrite(argument.function)
        self.rate, self.multipliers = loop.without_accelerations(loop.rate(self.function))
        self.match = Match(self.declared, [s for s in self.estimates if s not in self.declared], None)
        self.ideal = self.initial | self.declared
        self.proofs: list[Proof] = []
        self.pinned: dict[sp.Symbol, sp.Expr] = {}
        """Tunables that the ideal values divide by."""
        if any(isinstance(node, sp.log) or (node.is_Pow and not node.exp.is_Integer) for node in nodes(self.function)):
            loop.domain = self.function
        loop.claimed = set(symbols_in(*(value.as_numer_denom()[0] for value in self.declared.values())))
        loop.claimed -= {*loop.subject.tunables, *symbols_in(self.function)}

    def claims(self) -> list[Claim]:
        loop, groups = self.loop, self.argument.storage
        decrease = attempt("decrease", self._decrease)
        cancellation = attempt("cancellation", lambda: cancellation_claim(loop, groups, self.rate, self.ideal))
        return [
            attempt("positive_definite", self._positive),
            attempt("gain", lambda: gain_claim(loop, groups)),
            attempt("matching", lambda: self._matching(decrease)),
            without_stability(cancellation, self.learned),
            without_stability(decrease, self.learned),
            *attempt_all("assumptions", self._assumptions),
        ]

    @property
    def is_unique(self) -> bool:
        """Were the ideal values the only ones to choose?"""
        return len(self.declared) == len(self.estimates) or (not self.match.free and self.match.leftover == 0)

    def _positive(self) -> Claim:
        loop, name = self.loop, "positive_definite"
        function, label = self.function, "Q"
        offset = loop.form(function, loop.at_rest).expression() if loop.coordinates.complete else sp.S.Zero
        if not loop.constants.issuperset(symbols_in(offset)):
            point = Samples(loop, [offset]).where_not_zero_at_rest(offset)
            detail = f"Q is {text(offset)} where the error is zero; list all that Q measures in error="
            return (
                Claim(name, Verdict.REFUTED, detail, named(point)) if point else Claim(name, Verdict.UNDECIDED, detail)
            )
        if offset != 0:
            function, label = function - offset, "Q - Q(0)"
        if by_mass := self._positive_by_mass(function):
            return by_mass
        self.proofs.append(proof := prove_definite(loop, function))
        label = f"{label} = {text(function)}"
        statement = f"{label} is positive wherever the error is not zero"
        if self._is_general(proof):
            return Claim(name, Verdict.PROVED, statement + on_ranges(loop, proof) + at_values(proof.fixed))
        expression = with_true_functions(loop, proof.expression)
        samples = Samples(loop, [expression])
        if point := counterexample(samples, expression, zero_fails=True):
            return Claim(name, Verdict.REFUTED, f"{label} is not positive definite", named(point))
        frozen = proof.expression.xreplace({TIME: Auxiliary("some time", nonnegative=True)})
        if not proof.definite and frozen != proof.expression and prove_definite(loop, frozen).definite:
            return Claim(name, Verdict.UNDECIDED, f"{label} may fade with time, and then it does not bound the error")
        return sampled(name, statement, proof, samples, expression)

    def _positive_by_mass(self, function: sp.Expr) -> Claim | None:
        """A term wᵀMw is at least the mass matrix's least eigenvalue times wᵀw, so Q is as sure as that matrix."""
        loop, name, least = self.loop, "positive_definite", Auxiliary("least inertia", positive=True)
        for mechanism, w in self.multipliers.items():
            scale = partial_derivative(w[0].xreplace(loop.coordinates.definitions), mechanism.v[0])
            if sign_of(scale, loop.subject.ranges) == 1:
                function += (least * (w @ w) - w @ mechanism.mass @ w) / (2 * scale)
        if function.has(least) and self._is_general(proof := prove_definite(loop, function)):
            self.proofs.append(proof)
            verdict = weakest(mass_claim(loop.subject, each) for each in self.multipliers)
            detail = "Q is positive wherever the error is not zero, as surely as the mass matrix is positive definite"
            return Claim(
                name, Verdict.UNDECIDED if verdict is Verdict.REFUTED else verdict, detail + at_values(proof.fixed)
            )
        if any(each.is_large and function.has(*each.mass.flat) for each in loop.mechanisms):
            return Claim(name, Verdict.UNDECIDED, "Q is not shown to be s'Ms/2 plus terms that are never negative")
        return None

    def _prove(self, ideal: Values) -> Proof:
        return prove_definite(self.loop, -self.rate, ideal)

    def _best_proof(self) -> Proof:
        """Finds ideal values, and the strongest proof that dQ/dt is negative with them."""
        loop = self.loop
        self.match = match(loop, self.estimates, self.declared)
        if self.match.leftover != 0:
            # A bank must name its function, and can learn h / b as well as h when the gain absorbs b.
            banks = (zip(e.symbols.flat, e.factors.flat, strict=True) for e in self.learned if e.method)
            scaled = self.declared | {s: self.declared[s] / factor for bank in banks for s, factor in bank}
            if scaled != self.declared and (other := match(loop, self.estimates, scaled)).leftover == 0:
                self.match, self.declared = other, scaled
        best = None
        for ideal in completions(loop, self.chord, self.match, self.initial):
            proof = self._prove(ideal)
            if best is None or self._rank(proof) > self._rank(best):
                best, self.ideal = proof, ideal
            if self._is_general(best):
                break
        assert best is not None
        # Ideal values that divide by a tunable exist only for some of its values, so its declared one is used.
        divisors = {value.as_numer_denom()[1] for value in self.ideal.values()}
        doubtful = symbols_in(*(d for d in divisors if not d.is_number and not sign_of(d, loop.subject.ranges)))
        if pinned := {s: v for s, v in loop.subject.tunables.items() if s in doubtful and s not in self.pinned}:
            self.pinned |= pinned
            loop.bindings |= pinned
            return self._best_proof()
        return best

    def _decrease(self) -> Claim:
        loop, name = self.loop, "decrease"
        self.proofs.append(proof := self._best_proof())
        rate, where = f"dV/dt = {text(-proof.expression)}", at_values({**self.pinned, **proof.fixed})
        statement = f"{rate} is negative wherever the error is not zero"
        if self._is_general(proof):
            return Claim(name, Verdict.PROVED, statement + on_ranges(loop, proof) + where)
        if others := [symbol for symbol in symbols_in(proof.expression) if symbol in loop.estimates]:
            detail = f"{rate} depends on {others[0]}, which does not learn from this Q; give both laws the same one"
            return Claim(name, Verdict.UNDECIDED, detail)
        expression = with_true_functions(loop, proof.expression)
        samples = Samples(loop, [expression])
        point = counterexample(samples, expression, zero_fails=expression == 0)
        is_weak = point is None and proof.strength is Positivity.SEMIDEFINITE
        if is_weak and (_vanishes_with_an_input(loop, expression) or counterexample(samples, expression, True)):
            detail = f"{rate} is never positive{where}, so V stays bounded, but it is zero for some errors that are not"
            return Claim(name, Verdict.UNDECIDED, detail)
        if point is None:
            return sampled(name, statement, proof, samples, expression)
        # A failure with one choice of ideal values refutes the design only if there was no other to make.
        if self.is_unique:
            return Claim(name, Verdict.REFUTED, f"{rate} is not negative, even with ideal estimates", named(point))
        if point := no_values_decrease(loop, self.rate, self.declared, self.estimates, point):
            detail = "whatever constant values the estimates take, dQ/dt is positive somewhere"
            return Claim(name, Verdict.REFUTED, detail, named(point))
        detail = f"{rate} can be positive with the ideal values tried; declare others with of=, or a range="
        return Claim(name, Verdict.UNDECIDED, detail)

    def _matching(self, decrease: Claim) -> Claim:
        loop, name, leftover = self.loop, "matching", self.match.leftover
        values = listed({symbol: self.ideal[symbol] for symbol in self.estimates}) + at_values(self.pinned)
        if leftover == 0:
            return Claim(name, Verdict.PROVED, f"an error that is zero stays zero with the ideal values {values}")
        unsolved = Claim(name, Verdict.UNDECIDED, f"the matching conditions are not solved; other claims use {values}")
        if leftover is None or set(symbols_in(leftover)) & set(loop.estimates) - set(self.estimates):
            return unsolved
        # A switching term can hold an error at zero against what is left over. A continuous one cannot.
        all_declared = len(self.declared) == len(self.estimates)
        switched = switches(*(proof.expression for proof in self.proofs))
        if decrease.verdict is not Verdict.REFUTED and (switched or not all_declared):
            return unsolved
        subject = "the declared ideal values do not" if all_declared else "no ideal values"
        detail = f"{subject} keep an error of zero at zero: its rate is left with {text(leftover)}"
        banks = {s: self.declared[s] for each in self.learned if each.method for s in each.symbols.flat}
        if len(banks) < len(self.declared) and (better := match(loop, self.estimates, banks)).leftover == 0:
            solved = {symbol: value for symbol, value in better.ideal.items() if symbol not in banks}
            detail += f"; these would match: {listed(solved)}" * bool(solved)
        leftover = with_true_functions(loop, leftover)
        point = Samples(loop, [leftover]).where_not_zero_at_rest(leftover)
        return Claim(name, Verdict.REFUTED, detail, named(point)) if point else unsolved

    def _assumptions(self) -> Iterator[Claim]:
        yield from function_claims(self.learned, list(self.loop.subject.written_out))
        if displaced := [learned for learned in self.learned if learned.home is not None]:
            rate = self.rate if self.function is self.chord else None
            yield attempt("displacement", lambda: displacement_claim(self.loop, displaced, rate, self.ideal))
        yield from jump_claims(
            self.loop, self.argument.function, displaced, self.rate if self.function is self.chord else None, self.ideal
        )
        if held := self.loop.held_inputs:
            detail = f"{', '.join(map(str, held[:6]))} in Q is constant; if not, declare derivatives= and use them"
            yield Claim("constant_inputs", Verdict.ASSUMED, detail)
        if switches(self.function, *self.argument.errors.values()):
            yield Claim("continuity", Verdict.ASSUMED, "Q does not jump where its pieces, or those of the error, meet")
        if ranged := list(dict.fromkeys(s.name for proof in self.proofs for s in ranged_signals(self.loop, proof))):
            yield Claim("ranges", Verdict.ASSUMED, f"{', '.join(ranged[:6])} stays within the declared range")
        if dropped := [*self.match.dropped, *(term for proof in self.proofs for term in proof.dropped)]:
            largest = max(abs(term.as_coeff_Mul()[0]) for term in dropped)
            detail = (
                f"coefficients that cancel to 12 digits are float rounding, and are zero (at most {float(largest):.2g})"
            )
            yield Claim("rounding", Verdict.ASSUMED, detail)

    def _is_general(self, proof: Proof) -> bool:
        """Is it a proof for every value of the unknowns, and not just for their true ones?"""
        return proof.definite and self.loop.subject.unknowns.keys().isdisjoint(proof.fixed)

    def _rank(self, proof: Proof) -> tuple[bool, Positivity]:
        return self._is_general(proof), proof.strength


def on_ranges(loop: Loop, proof: Proof) -> str:
    return ", on the declared ranges" * bool(ranged_signals(loop, proof))


def at_values(values: Values) -> str:
    return f", at {listed(values)}" if values else ""


def sampled(name: str, statement: str, proof: Proof, samples: Samples, expression: sp.Expr) -> Claim:
    if proof.definite:
        return Claim(
            name, Verdict.SAMPLED, f"{statement}, at {listed(proof.fixed)}; declare signs or ranges to prove more"
        )
    if count := int(np.isfinite(samples.values(expression)).sum()):
        return Claim(
            name, Verdict.SAMPLED, f"{statement}: true at {count} points, but no proof was found{hint(samples.loop)}"
        )
    return Claim(name, Verdict.UNDECIDED, f"it could not be shown that {statement}")


def _vanishes_with_an_input(loop: Loop, expression: sp.Expr) -> bool:
    """Sampling never meets an input of exactly zero, but a rig does."""
    ends = {s: loop.subject.ranges.get(s, (0, 0)) for s in symbols_in(expression) if s in loop.subject.inputs}
    return any(low <= 0 <= high and expression.xreplace({s: sp.S.Zero}) == 0 for s, (low, high) in ends.items())
