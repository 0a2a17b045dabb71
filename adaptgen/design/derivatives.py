"""The time derivatives in a regression that the step must take from its samples."""

from dataclasses import dataclass

import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.convexity import is_affine
from adaptgen.algebra.exact import symbols_in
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
        self.rates: dict[sp.Symbol, Rate] = {}
        """Each symbol that stands for a derivative of something that the step reads."""
        for symbol in self.model.open_rates:
            source, order = symbol, 0
            while source in self.model.open_rates:
                source, order = self.model.open_rates[source], order + 1
            if self.model.role_of(source) in (Role.INPUT, Role.STATE) and self.model.owner[source].measured:
                self.rates[symbol] = Rate(source, order)

    def recover(self, residual: sp.Expr) -> sp.Expr:
        """`m.d(x)` of a state is the right side of its equation. This turns it back into the derivative of x.

        The plant's equations are solved for whatever the step cannot know. If that leaves any, nothing changes.
        """
        if not self._hidden(residual):
            return residual
        chains = [self._chain(state) for state in self.model.symbols(Role.STATE) if self.model.owner[state].measured]
        # One state is tried alone first, or its unknown might be taken from another state that shares it.
        for choices in (chains, [[equation for step in zip(*chains, strict=False) for equation in step]]):
            if found := [r for each in choices if not self._hidden(r := self._eliminate(residual, each))]:
                return min(found, key=sp.count_ops)
        return residual

    def _hidden(self, expression: sp.Expr) -> list[sp.Symbol]:
        return [s for s in symbols_in(expression) if s not in self.rates and self.system.unavailable(s)]

    def _chain(self, state: sp.Symbol) -> list[sp.Expr]:
        """Expressions that are zero along the plant: one for each derivative that brings in an unmeasured state."""
        equations, value = [], state
        for order in range(1, HIGHEST_ORDER + 1) if state in self.model.odes else ():
            value, symbol = self.system.rate(value), Auxiliary(f"{'d(' * order}{state.name}{')' * order}", real=True)
            self.rates[symbol] = Rate(state, order)
            equations.append(value - symbol)
            if not any(self.model.role_of(hidden) is Role.STATE for hidden in self._hidden(value)):
                break
        return equations + [sp.S.Zero] * (HIGHEST_ORDER - len(equations))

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
