"""The claims of one Lyapunov argument."""

from collections.abc import Callable, Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import SWITCHES
from adaptgen.algebra.exact import nodes, symbols_in
from adaptgen.algebra.normal_form import TooLargeError
from adaptgen.algebra.signs import Positivity
from adaptgen.algebra.text import text
from adaptgen.claims import LyapunovArgument
from adaptgen.verification.definiteness import Proof, counterexample, listed, prove_definite, with_true_functions
from adaptgen.verification.loop import Loop
from adaptgen.verification.matching import Match, completions, match, no_values_decrease
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.storage import cancellation_claim, gain_claim
from adaptgen.verification.verdicts import Claim, Verdict


def attempt(name: str, decide: Callable[[], Claim]) -> Claim:
    try:
        return decide()
    except TooLargeError:
        return Claim(name, Verdict.UNDECIDED, "the expressions are too large to multiply out")
    except ZeroDivisionError:
        return Claim(name, Verdict.UNDECIDED, "an expression divides by zero at the ideal or declared values")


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
            if learned.variable.value is not None
            for symbol, value in zip(learned.symbols.flat, np.ravel(learned.variable.value).tolist(), strict=True)
        }
        self.function = loop.coordinates.rewrite(argument.function)
        self.rate = loop.rate(self.function)
        self.match = Match(self.declared, [s for s in self.estimates if s not in self.declared], None)
        self.ideal = self.initial | self.declared
        self.dropped: tuple[sp.Expr, ...] = ()

    def claims(self) -> list[Claim]:
        loop, groups = self.loop, self.argument.storage
        decrease = attempt("decrease", self._decrease)
        return [
            attempt("positive_definite", self._positive),
            attempt("gain", lambda: gain_claim(loop, groups)),
            attempt("matching", lambda: self._matching(decrease)),
            attempt("cancellation", lambda: cancellation_claim(loop, groups, self.rate, self.ideal)),
            decrease,
            *self._assumptions(),
        ]

    def _positive(self) -> Claim:
        loop, name = self.loop, "positive_definite"
        function = self.function
        if loop.coordinates.complete:
            offset = loop.form(function, loop.at_rest).expression()
            if loop.constants.issuperset(symbols_in(offset)):
                function -= offset
            elif point := Samples(loop, [offset]).where_negative(-(offset**2)):
                point |= loop.at_rest
                point |= {state: value.xreplace(point) for state, value in loop.coordinates.replaced.items()}
                detail = f"Q is {text(offset)} where the error is zero; list all that Q measures in error="
                return Claim(name, Verdict.REFUTED, detail, named(point))
            else:
                return Claim(name, Verdict.UNDECIDED, f"Q is {text(offset)} where the error is zero")
        proof = prove_definite(loop, function)
        statement = f"Q = {text(self.function)} is positive wherever the error is not zero"
        if self._is_general(proof):
            return _proved(name, statement, proof)
        expression = with_true_functions(loop, proof.expression)
        samples = Samples(loop, [expression])
        if point := counterexample(samples, expression, zero_fails=True):
            return Claim(name, Verdict.REFUTED, f"Q = {text(self.function)} is not positive definite", named(point))
        return _sampled(name, statement, proof, samples, expression)

    def _decrease(self) -> Claim:
        loop, name = self.loop, "decrease"
        self.match = found = match(loop, self.estimates, self.declared)
        proof = None
        for ideal in completions(loop, self.rate, found, self.initial):
            candidate = prove_definite(loop, -self.rate, ideal)
            if proof is None or self._rank(candidate) > self._rank(proof):
                proof, self.ideal = candidate, ideal
            if self._is_general(proof):
                break
        assert proof is not None
        self.dropped = proof.dropped
        rate = f"dV/dt = {text(-proof.expression)}"
        statement = f"{rate} is negative wherever the error is not zero"
        if self._is_general(proof):
            return _proved(name, statement, proof)
        if others := [symbol for symbol in symbols_in(proof.expression) if symbol in loop.estimates]:
            detail = f"{rate} depends on {others[0]}, which learns from another Q; give both laws the same one"
            return Claim(name, Verdict.UNDECIDED, detail)
        expression = with_true_functions(loop, proof.expression)
        samples = Samples(loop, [expression])
        point = counterexample(samples, expression, zero_fails=expression == 0)
        if point is None and proof.strength is Positivity.SEMIDEFINITE and counterexample(samples, expression, True):
            detail = f"{rate} is never positive, so V stays bounded, but it is zero for some errors that are not"
            return Claim(name, Verdict.UNDECIDED, detail)
        if point is None:
            return _sampled(name, statement, proof, samples, expression)
        # A failure with one choice of ideal values refutes the design only if there was no other to make.
        if len(self.declared) == len(self.estimates) or (not found.free and found.leftover == 0):
            return Claim(name, Verdict.REFUTED, f"{rate} is not negative, even with ideal estimates", named(point))
        if point := no_values_decrease(loop, self.rate, self.declared, self.estimates, point):
            detail = "whatever constant values the estimates take, dQ/dt is positive somewhere"
            return Claim(name, Verdict.REFUTED, detail, named(point))
        return Claim(
            name, Verdict.UNDECIDED, f"{rate} can be positive with the ideal values tried; declare others with of="
        )

    def _matching(self, decrease: Claim) -> Claim:
        name, leftover = "matching", self.match.leftover
        values = listed({symbol: self.ideal[symbol] for symbol in self.estimates})
        if leftover == 0:
            return Claim(name, Verdict.PROVED, f"an error that is zero stays zero with the ideal values {values}")
        if leftover is None or decrease.verdict is not Verdict.REFUTED:
            return Claim(
                name, Verdict.UNDECIDED, f"the matching conditions could not be solved; the other claims use {values}"
            )
        subject = "the declared ideal values do not" if len(self.declared) == len(self.estimates) else "no ideal values"
        detail = f"{subject} keep an error of zero at zero: its rate is left with {text(leftover)}"
        banks = {s: self.declared[s] for each in self.learned if each.variable.bank for s in each.symbols.flat}
        if len(banks) < len(self.declared) and (better := match(self.loop, self.estimates, banks)).leftover == 0:
            detail += f"; these would match: {listed(better.ideal)}"
        leftover = with_true_functions(self.loop, leftover)
        point = Samples(self.loop, [leftover]).where_negative(-(leftover**2))
        if point is None:
            return Claim(name, Verdict.UNDECIDED, detail)
        point |= self.loop.at_rest
        point |= {state: value.xreplace(point) for state, value in self.loop.coordinates.replaced.items()}
        return Claim(name, Verdict.REFUTED, detail, named(point))

    def _assumptions(self) -> Iterator[Claim]:
        if banks := [learned.name for learned in self.learned if learned.variable.bank]:
            detail = f"some weights make {', '.join(banks)} exactly ideal; what the features miss acts as a disturbance"
            yield Claim("approximation", Verdict.ASSUMED, detail)
        if held := self.loop.held_inputs:
            detail = f"{', '.join(map(str, held[:6]))} in Q is constant; if not, declare derivatives= and use them"
            yield Claim("constant_inputs", Verdict.ASSUMED, detail)
        if any(isinstance(node, SWITCHES) for node in nodes(self.function, *self.argument.errors.values())):
            yield Claim("continuity", Verdict.ASSUMED, "Q does not jump where its pieces, or those of the error, meet")
        if self.dropped:
            largest = max(self.dropped, key=lambda term: abs(term.as_coeff_Mul()[0]))
            detail = f"terms of dV/dt that cancel to 12 digits, such as {text(largest)}, are only float rounding"
            yield Claim("rounding", Verdict.ASSUMED, detail)

    def _is_general(self, proof: Proof) -> bool:
        """Is it a proof for every value of the unknowns, and not just for their true ones?"""
        return proof.definite and self.loop.subject.unknowns.keys().isdisjoint(proof.fixed)

    def _rank(self, proof: Proof) -> tuple[bool, Positivity]:
        return self._is_general(proof), proof.strength


def _proved(name: str, statement: str, proof: Proof) -> Claim:
    return Claim(name, Verdict.PROVED, statement + f", at {listed(proof.fixed)}" * bool(proof.fixed))


def _sampled(name: str, statement: str, proof: Proof, samples: Samples, expression: sp.Expr) -> Claim:
    if proof.definite:
        return Claim(
            name, Verdict.SAMPLED, f"{statement}, at {listed(proof.fixed)}; declare signs or ranges to prove more"
        )
    if count := int(np.isfinite(samples.values(expression)).sum()):
        return Claim(name, Verdict.SAMPLED, f"{statement}: true at {count} points, but no proof was found")
    return Claim(name, Verdict.UNDECIDED, f"it could not be shown that {statement}")
