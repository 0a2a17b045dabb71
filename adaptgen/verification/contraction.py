"""The claims of a Lyapunov argument whose Q is the energy in a contraction metric."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import may_jump, total_derivative
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.signs import Positivity
from adaptgen.algebra.symbols import TIME, Auxiliary, symbol_array
from adaptgen.algebra.text import text
from adaptgen.claims import LyapunovArgument
from adaptgen.verification.attempts import attempt
from adaptgen.verification.definiteness import Proof, counterexample, prove_definite, with_true_functions
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.lyapunov import LyapunovCheck, at_values, on_ranges, sampled
from adaptgen.verification.sampling import Samples, named
from adaptgen.verification.verdicts import Claim, Verdict


class ContractionCheck(LyapunovCheck):
    """A matrix inequality is proved as a quadratic form in a virtual displacement, over the states' own ranges."""

    def __init__(self, loop: Loop, argument: LyapunovArgument) -> None:
        # A prediction has no range of its own. The curve to it starts at the measurement, and keeps to that one's.
        ranges, replaced = loop.subject.ranges, loop.coordinates.replaced
        homes = {state: value.xreplace(loop.at_rest) for state, value in replaced.items() if state in loop.internals}
        shared = {state: ranges[home] for state, home in homes.items() if home in ranges}
        loop.subject = replace(loop.subject, ranges={**shared, **ranges})
        super().__init__(loop, argument)
        assert argument.metric
        self.metric, self.entries = argument.metric, list(dict.fromkeys(argument.metric.matrix.flat))
        self.virtual = Loop(loop.subject, loop.law, {})
        self.virtual.errors = list(symbol_array("displacement", (len(argument.errors),)))
        self.length = self._square(self.virtual.errors)
        self.others = [s for s in symbols_in(*map(loop.coordinates.rewrite, self.entries)) if s not in loop.errors]
        """Whatever the metric depends on besides the error."""
        self.ends = dict(zip(loop.errors, symbol_array("error at the end", (len(loop.errors),)), strict=True))
        # No estimate cancels the unknowns that move the metric, so their true values count.
        loop.claimed -= set(symbols_in(*(loop.subject.plant.get(symbol, sp.S.Zero) for symbol in self.others)))
        self.virtual.claimed = loop.claimed
        if self.metric.energy is not None:
            # The energy's slopes in the others are not known, and must not matter.
            slopes = {symbol: Auxiliary(f"slope in {symbol.name}", real=True) for symbol in self.others}
            slopes |= dict(zip(argument.errors, self.metric.slopes, strict=True))
            self.function = self.metric.energy
            self.rate = sp.Add(*(slope * loop.rate(symbol) for symbol, slope in slopes.items()))

    def _assumptions(self) -> Iterator[Claim]:
        if self.metric.rate is not None:
            yield attempt("contraction", lambda: self._contraction("contraction", self.metric.rate))
        for claim in super()._assumptions():
            yield attempt("jump", self._jump) if claim.name == "jump" and self.metric.energy is not None else claim
        yield from self._geodesic()

    def _square(self, vector: list[sp.Expr]) -> sp.Expr:
        matrix = self.metric.matrix
        return sp.Add(*(matrix[i, j] * vector[i] * vector[j] for i, j in np.argwhere(matrix != 0).tolist()))

    def _rates(self, symbols: list[sp.Symbol], ideal: Values) -> dict[sp.Symbol, sp.Expr]:
        return {s: self.loop.form(self.loop.rate(s), ideal, drop_rounding=True).expression() for s in symbols}

    def _displaced(self, images: Values) -> dict[sp.Symbol, sp.Expr]:
        """Aδ, where A is the Jacobian of these functions of the error."""
        along = dict(zip(self.loop.errors, self.virtual.errors, strict=True))
        return {along[e]: total_derivative(images[e], lambda s: along.get(s, sp.S.Zero)) for e in along}

    def _shrinking(self, ideal: Values, rate: sp.Expr) -> sp.Expr:
        """−δᵀ(Ṁ + AᵀM + MA + 2λM)δ, in the states."""
        loop, flows, drifts = self.loop, self._rates(self.loop.errors, ideal), self._rates(self.others, ideal)
        if self.metric.energy is not None:
            # Each point of the curve flows by its own error, but the others move by the one at the curve's end.
            drifts = {symbol: drift.xreplace(self.ends) for symbol, drift in drifts.items()}
        length, rates = loop.coordinates.rewrite(self.length), flows | drifts | self._displaced(flows)
        growth = total_derivative(length, lambda symbol: rates.get(symbol, sp.S.Zero)) + 2 * rate * length
        return -loop.form(growth, ideal, drop_rounding=True).expression().xreplace(loop.coordinates.definitions)

    def _hidden(self, images: Values) -> list[sp.Symbol]:
        """Functions that vary with the error, but are mere symbols to a Jacobian."""
        loop, arguments = self.loop, self.loop.subject.function_arguments
        varying = {*loop.errors, *loop.coordinates.replaced}
        return [s for s in symbols_in(*images.values()) if not varying.isdisjoint(symbols_in(*arguments.get(s, ())))]

    def _may_jump(self, images: Values) -> bool:
        return may_jump(images.values(), self.loop.errors) or may_jump(self.entries, symbols_in(*self.entries))

    def _prove(self, ideal: Values) -> Proof:
        if self.metric.energy is None:
            return super()._prove(ideal)
        return prove_definite(self.virtual, self._shrinking(ideal, sp.S.Zero))

    def _positive(self) -> Claim:
        if self.metric.energy is None:
            return super()._positive()
        claim = self._judge("positive_definite", "the metric is positive definite", self.length, Positivity.DEFINITE)
        at_any_time = self.length.xreplace({TIME: Auxiliary("some time", nonnegative=True)})
        if claim.verdict is Verdict.SAMPLED and prove_definite(self.virtual, at_any_time).definite:
            return Claim(claim.name, Verdict.UNDECIDED, "the metric may fade with time, and then not bound the error")
        return claim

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
        statement += ", but for the displacement" * any(each.home is not None for each in self.learned)
        flows = self._rates(self.loop.errors, self.ideal)
        if hidden := self._hidden(flows):
            return Claim(name, Verdict.UNDECIDED, f"the error's Jacobian needs the slope of {hidden[0]}, a function")
        form = self._shrinking(self.ideal, rate or sp.S.Zero)
        claim = self._judge(name, statement, form, Positivity.SEMIDEFINITE if rate else Positivity.DEFINITE)
        if claim.verdict is not Verdict.REFUTED:
            detail = "the metric or the error's dynamics may jump, which their derivatives do not show"
            return Claim(name, Verdict.UNDECIDED, detail) if self._may_jump(flows) else claim
        if form.has(*self.ends.values()):
            detail = f"it was not shown that {statement}, where the error moves what the metric depends on"
            return Claim(name, Verdict.UNDECIDED, detail)
        if form.has(*self.loop.estimates) or not self.is_unique:
            return Claim(name, Verdict.UNDECIDED, f"{claim.detail}, for the ideal values tried; declare them with of=")
        return claim

    def _jump(self) -> Claim:
        """A jump that keeps zero in its place, and shortens every displacement, lowers the energy."""
        loop, jumps, statement = self.loop, self.loop.subject.jumps, "each jump lowers Q"
        after = {e: loop.form(value.xreplace(jumps)).expression() for e, value in self.argument.errors.items()}
        rests = all(loop.form(value, loop.at_rest).is_zero for value in after.values())
        if rests and jumps.keys().isdisjoint(self.others) and not (self._hidden(after) or self._may_jump(after)):
            length = loop.coordinates.rewrite(self.length)
            loss = (length - length.xreplace(after | self._displaced(after))).xreplace(loop.coordinates.definitions)
            if (claim := self._judge("jump", statement, loss, Positivity.DEFINITE)).verdict is not Verdict.REFUTED:
                return claim
        return Claim("jump", Verdict.UNDECIDED, f"it was not shown that {statement}")

    def _judge(self, name: str, statement: str, form: sp.Expr, needed: Positivity) -> Claim:
        self.proofs.append(proof := prove_definite(self.virtual, form))
        if proof.strength >= needed and self.loop.subject.unknowns.keys().isdisjoint(proof.fixed):
            return Claim(name, Verdict.PROVED, statement + on_ranges(self.virtual, proof) + at_values(proof.fixed))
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
