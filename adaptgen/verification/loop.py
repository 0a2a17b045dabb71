"""The plant under the step's own law, in error coordinates."""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.coordinates import error_coordinates
from adaptgen.algebra.exact import Cells, symbols_in
from adaptgen.algebra.intervals import Enclosure
from adaptgen.algebra.mechanics import Mechanism
from adaptgen.algebra.normal_form import Form, normal_form
from adaptgen.algebra.symbols import TIME, Auxiliary
from adaptgen.claims import Subject
from adaptgen.program.nodes import Scope
from adaptgen.verification.execution import ContinuousLaw

Values = Mapping[sp.Symbol, sp.Expr]


class Loop:
    """Equations are kept as `bindings`, which `form` applies, so that sympy never cancels terms unseen."""

    def __init__(self, subject: Subject, law: ContinuousLaw, errors: Values, moves_internals: bool = False) -> None:
        self.subject, self.law = subject, law
        self.internals, self.estimates = (
            [symbol for field in subject.step.scope(scope) for symbol in np.ravel(subject.symbols.get(field, []))]
            for scope in (Scope.INTERNAL, Scope.ESTIMATE)
        )
        self.constants = {*subject.unknowns, *subject.tunables}
        self.constant_ranges = {symbol: ends for symbol, ends in subject.ranges.items() if symbol in self.constants}
        states = (self.internals, list(subject.plant)) if moves_internals else (list(subject.plant), self.internals)
        self.coordinates = error_coordinates(dict(errors), *states)
        self.errors = self.coordinates.errors
        self.at_rest = dict.fromkeys(self.errors, sp.S.Zero)
        self.held_inputs: list[sp.Symbol] = []
        """Inputs whose rate was needed, and taken as zero because none is declared."""
        self.domain: sp.Expr = sp.S.Zero
        """Counterexamples lie where this has a real value."""
        self.claimed: set[sp.Symbol] = set()
        """Unknowns that the design claims to learn, so that their true values are no excuse."""
        self.enclosures: dict[tuple[sp.Expr, ...], Enclosure] = {}
        self.suspects: list[dict[sp.Symbol, sp.Expr]] = []
        """Points at which a search by intervals has met a wrong sign."""
        learned = set(self.estimates)
        self.bindings = {symbol: value for symbol, value in law.results.items() if symbol not in learned}
        self.bindings |= self.coordinates.replaced
        self.bindings |= {error: value for error, value in errors.items() if error not in self.errors}
        self.bindings |= {rate: law.rates[of] for rate, of in subject.open_rates.items() if of in law.rates}
        self.mechanisms = [each for each in subject.mechanisms if each.accelerations.size]
        for each in self.mechanisms:
            self.bindings |= {
                s: law.given[s][-1] for s in (each.regressor.operands if each.regressor else ()) if law.given[s]
            }
            pairs = zip(each.mass.flat, (each.coriolis + each.coriolis.T).flat, strict=True) if each.is_large else ()
            self.bindings |= {Auxiliary(f"d({entry.name})/dt", real=True): rate for entry, rate in pairs}

    def without_accelerations(self, rate: sp.Expr) -> tuple[sp.Expr, dict[Mechanism, Cells]]:
        """The rate less a multiple of each plant's equation of motion, which is zero, and the multipliers."""
        found = {}
        for mechanism in self.mechanisms:
            multipliers = mechanism.multipliers(self.form(rate).expression(), self.bindings)
            if multipliers is not None and (multipliers != 0).any():
                found[mechanism], rate = multipliers, rate - multipliers @ mechanism.residual
        return rate, found

    def rest_conditions(self) -> list[sp.Expr] | None:
        """What must be zero for the errors to stay zero, if that can be said without inverting a mass matrix."""
        rates = [self.rate(error) for error in self.errors]
        written = {sp.Dummy(real=True): self.form(rate).expression() for rate in rates} if self.mechanisms else {}
        for mechanism in self.mechanisms:
            accelerations = list(mechanism.accelerations)
            if set(accelerations).isdisjoint(symbols_in(*written.values())):
                continue
            solved = error_coordinates(written, accelerations, []).replaced
            if len(solved) < len(accelerations):
                return None
            wanted = {each: value.xreplace(dict.fromkeys(written, sp.S.Zero)) for each, value in solved.items()}
            written = {mark: rate.xreplace(wanted) for mark, rate in written.items()}
            written |= {sp.Dummy(real=True): residual.xreplace(wanted) for residual in mechanism.residual}
        return list(written.values()) or rates

    def form(self, expression: sp.Expr, *values: Values, drop_rounding: bool = False) -> Form:
        bindings = dict(self.bindings)
        for more in values:
            bindings |= more
        return normal_form(expression, bindings, drop_rounding, self.errors)

    def rate(self, expression: sp.Expr) -> sp.Expr:
        return total_derivative(expression, self._rate_of)

    def _rate_of(self, symbol: sp.Symbol) -> sp.Expr:
        subject = self.subject
        if symbol == TIME or symbol in self.constants:
            return sp.S.One if symbol == TIME else sp.S.Zero
        if symbol in subject.inputs:
            if subject.inputs[symbol] is None and symbol not in self.held_inputs:
                self.held_inputs.append(symbol)
            return subject.inputs[symbol] or sp.S.Zero
        rate = Auxiliary(f"d({symbol.name})/dt", real=True)
        if rate not in self.bindings:
            if symbol in self.coordinates.definitions:
                self.bindings[rate] = self.rate(self.coordinates.definitions[symbol])
            elif symbol in subject.plant or symbol in self.law.rates:
                self.bindings[rate] = subject.plant.get(symbol, self.law.rates.get(symbol))
        return rate
