"""The claims of a Lyapunov argument whose Q is the energy in a contraction metric."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.signs import Positivity
from adaptgen.algebra.symbols import Auxiliary, symbol_array
from adaptgen.algebra.text import text
from adaptgen.claims import LyapunovArgument
from adaptgen.verification.definiteness import Proof, counterexample, prove_definite, with_true_functions
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.lyapunov import LyapunovCheck, at_values, attempt, sampled
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.verdicts import Claim, Verdict


class ContractionCheck(LyapunovCheck):
    """A matrix inequality is proved as a quadratic form in a virtual displacement, over the states' own ranges."""

    def __init__(self, loop: Loop, argument: LyapunovArgument) -> None:
        super().__init__(loop, argument)
        assert argument.metric
        self.metric = argument.metric
        self.virtual = Loop(loop.subject, loop.law, {})
        self.virtual.errors = list(symbol_array("displacement", (len(argument.errors),)))
        self.virtual.claimed = loop.claimed
        self.length = self._square(self.virtual.errors)
        if self.metric.energy is not None:
            # The energy's slopes in whatever else the metric depends on are not known, and must not matter.
            others = [s for s in symbols_in(loop.coordinates.rewrite(self.length)) if s not in self.virtual.errors]
            slopes = {symbol: Auxiliary(f"slope in {symbol.name}", real=True) for symbol in others}
            slopes |= dict(zip(argument.errors, self.metric.slopes, strict=True))
            self.function = self.metric.energy
            self.rate = sp.Add(*(slope * loop.rate(symbol) for symbol, slope in slopes.items()))

    def claims(self) -> list[Claim]:
        claims = super().claims()
        if self.metric.rate is not None:
            claims.append(attempt("contraction", lambda: self._contraction("contraction", self.metric.rate)))
        return [*claims, *self._geodesic()]

    def _square(self, vector: list[sp.Expr], other: list[sp.Expr] | None = None) -> sp.Expr:
        matrix, other = self.metric.matrix, other or vector
        return sp.Add(*(matrix[i, j] * vector[i] * other[j] for i, j in np.argwhere(matrix != 0).tolist()))

    def _shrinking(self, ideal: Values, rate: sp.Expr) -> sp.Expr:
        """−δᵀ(Ṁ + AᵀM + MA + 2λM)δ, in the states."""
        loop, displacement = self.loop, self.virtual.errors
        flows = [loop.form(loop.rate(error), ideal, drop_rounding=True).expression() for error in loop.errors]
        moved = [
            sp.Add(*(partial_derivative(flow, e) * d for e, d in zip(loop.errors, displacement, strict=True)))
            for flow in flows
        ]
        loop.bindings |= {Auxiliary(f"d({d.name})/dt", real=True): v for d, v in zip(displacement, moved, strict=True)}
        growth = loop.form(loop.rate(self.length) + 2 * rate * self.length, ideal, drop_rounding=True)
        return -growth.expression().xreplace(loop.coordinates.definitions)

    def _prove(self, ideal: Values) -> Proof:
        if self.metric.energy is None:
            return super()._prove(ideal)
        return prove_definite(self.virtual, self._shrinking(ideal, sp.S.Zero))

    def _positive(self) -> Claim:
        if self.metric.energy is None:
            return super()._positive()
        return self._judge("positive_definite", "the metric is positive definite", self.length, Positivity.DEFINITE)

    def _decrease(self) -> Claim:
        if self.metric.energy is None:
            return super()._decrease()
        self._best_proof()
        if self.match.leftover != 0:
            return Claim(
                "decrease", Verdict.UNDECIDED, "the energy is measured from zero, which is not shown to be at rest"
            )
        return self._contraction("decrease", None)

    def _contraction(self, name: str, rate: sp.Expr | None) -> Claim:
        if self.loop.errors != list(self.argument.errors):
            return Claim(name, Verdict.UNDECIDED, "the error is not a set of coordinates, so it has no Jacobian")
        statement = "with ideal estimates dM/dt + A'M + MA " + (
            f"<= -2 * {text(rate)} * M" if rate else "is negative definite, so the energy falls"
        )
        form = self._shrinking(self.ideal, rate or sp.S.Zero)
        claim = self._judge(name, statement, form, Positivity.SEMIDEFINITE if rate else Positivity.DEFINITE)
        estimates = [symbol for symbol in symbols_in(form) if symbol in self.loop.estimates]
        if claim.verdict is Verdict.REFUTED and (estimates or not self.is_unique):
            return Claim(name, Verdict.UNDECIDED, f"{claim.detail}, for the ideal values tried; declare them with of=")
        return claim

    def _judge(self, name: str, statement: str, form: sp.Expr, needed: Positivity) -> Claim:
        self.proofs.append(proof := prove_definite(self.virtual, form))
        if proof.strength >= needed and self.loop.subject.unknowns.keys().isdisjoint(proof.fixed):
            return Claim(name, Verdict.PROVED, statement + at_values(proof.fixed))
        expression = with_true_functions(self.virtual, proof.expression)
        samples = Samples(self.virtual, [expression, *self.virtual.errors])
        if point := counterexample(samples, expression, zero_fails=needed is Positivity.DEFINITE):
            return Claim(name, Verdict.REFUTED, f"it is false that {statement}", named(point))
        return sampled(name, statement, proof, samples, expression)

    def _geodesic(self) -> Iterator[Claim]:
        if self.metric.energy is not None:
            detail = (
                f"the step's polynomial of degree {self.metric.degree} is the shortest curve to the error, "
                "and stays within any declared ranges; the step reports when its search does not converge"
            )
            yield Claim("geodesic", Verdict.ASSUMED, detail)
