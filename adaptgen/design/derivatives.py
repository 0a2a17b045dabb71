"""The time derivatives in a regression that the step must take from its samples."""

from dataclasses import dataclass
from itertools import zip_longest

import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.convexity import is_affine
from adaptgen.algebra.exact import Cells, symbols_in
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.design.system import System
from adaptgen.model.declarations import Role

HIGHEST_ORDER = 4


@dataclass(frozen=True)
class Rate:
    source: sp.Symbol
    order: int


class Derivatives:
    def __init__(self, system: System) -> None:
        self.system, self.model = system, system.model
        self._chains: dict[sp.Symbol, list[tuple[sp.Expr, sp.Symbol]]] = {}
        self.rates: dict[sp.Symbol, Rate] = {}
        """Each symbol that stands for a derivative of something that the step reads."""
        for symbol in self.model.open_rates:
            source, order = symbol, 0
            while source in self.model.open_rates:
                source, order = self.model.open_rates[source], order + 1
            if self.model.role_of(source) in (Role.INPUT, Role.STATE) and self.model.owner[source].measured:
                self.rates[symbol] = Rate(source, order)

    def recover(self, sides: Cells, estimates: list[sp.Symbol], can_difference: bool) -> tuple[sp.Expr, sp.Expr]:
        """`m.d(x)` of a state is the right side of its equation. This turns it back into the derivative of x.

        It is looked for as it was given. Whatever the step still cannot know is then solved for from the plant's
        equations. An estimate is a constant of the equation, so its own rate is zero.
        """
        model = self.model
        if not model.differentiated:
            return self.system.resolve(sides[0]), self.system.resolve(sides[1])
        fixed = {rate: sp.S.Zero for rate, source in model.open_rates.items() if source in estimates}
        states = [state for state in model.symbols(Role.STATE) if model.owner[state].measured and state in model.odes]
        reached = {*model.differentiated, *symbols_in(*(self.system.dynamics.get(s, s) for s in model.differentiated))}
        chains = {state: self._chain(state) for state in states if state in reached}
        # A rate that is itself a signal, as a velocity is, needs no differences.
        given = [
            (value, rate)
            for chain in chains.values()
            for value, rate in chain
            if self._hidden(value) or (can_difference and not value.is_Atom)
        ]
        # Where the equation came later than m.d, the derivative is still a symbol, and stays one.
        kept = {rate: sp.Dummy(real=True) for _, rate in given}
        results = []
        for side in sides:
            side = self.system.resolve(side.xreplace(fixed | kept)).xreplace({new: old for old, new in kept.items()})
            for value, rate in sorted(given, key=lambda pair: -sp.count_ops(pair[0])):
                # Beside estimates, a known rate may just as well be the known part of the equation.
                if not value.is_Atom and (self._hidden(value) or not side.has(*estimates)):
                    side = side.xreplace({value: rate}).subs(value, rate)
            results.append(side)
        left, right = results
        solved = self._solved(left - right, [self._chain(state) for state in states])
        return (left, right) if solved == left - right else (solved, sp.S.Zero)

    def _solved(self, residual: sp.Expr, chains: list[list[tuple[sp.Expr, sp.Symbol]]]) -> sp.Expr:
        if not self._hidden(residual):
            return residual
        each_state = [[value - rate for value, rate in chain] for chain in chains]
        together = [equation for step in zip_longest(*each_state) for equation in step if equation is not None]
        # One state is tried alone first, or its unknown might be taken from another state that shares it.
        for choices in (each_state, [together]):
            if found := [r for each in choices if not self._hidden(r := self._eliminate(residual, each))]:
                return min(found, key=sp.count_ops)
        return residual

    def _hidden(self, expression: sp.Expr) -> list[sp.Symbol]:
        return [s for s in symbols_in(expression) if s not in self.rates and self.system.unavailable(s)]

    def _chain(self, state: sp.Symbol) -> list[tuple[sp.Expr, sp.Symbol]]:
        """Each derivative along the plant, and its symbol, for as long as they bring in unmeasured states."""
        if state not in self._chains:
            chain, value = self._chains.setdefault(state, []), state
            for order in range(1, HIGHEST_ORDER + 1):
                value = self.system.rate(value)
                chain.append((value, Auxiliary(f"{'d(' * order}{state.name}{')' * order}", real=True)))
                self.rates[chain[-1][1]] = Rate(state, order)
                if not any(self.model.role_of(hidden) is Role.STATE for hidden in self._hidden(value)):
                    break
        return self._chains[state]

    def _eliminate(self, residual: sp.Expr, equations: list[sp.Expr]) -> sp.Expr:
        pending = list(equations)
        while pending and self._hidden(residual):
            equation = pending.pop(0)
            slopes = {s: partial_derivative(equation, s) for s in self._hidden(equation) if is_affine(equation, [s])}
            if not (usable := [symbol for symbol, slope in slopes.items() if slope != 0]):
                continue
            pivot = min(usable, key=lambda s: (self.model.role_of(s) is not Role.STATE, sp.count_ops(slopes[s])))
            solved = {pivot: -equation.xreplace({pivot: sp.S.Zero}) / slopes[pivot]}
            residual, *pending = (self._tidy(each.xreplace(solved)) for each in (residual, *pending))
        return residual

    def _tidy(self, expression: sp.Expr) -> sp.Expr:
        """Cancels hidden symbols if it can."""
        for simplify in (sp.expand_mul, sp.cancel):
            if self._hidden(expression) and len(self._hidden(simpler := simplify(expression))) < len(
                self._hidden(expression)
            ):
                expression = simpler
        return expression
