"""Error coordinates: taking the errors themselves as variables, in place of some of the states."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import nodes, symbols_in
from adaptgen.algebra.normal_form import normal_form


@dataclass(frozen=True)
class ErrorCoordinates:
    definitions: dict[sp.Symbol, sp.Expr]
    """Each error symbol in terms of the model's symbols."""
    replaced: dict[sp.Symbol, sp.Expr]
    """Each state that gave way to an error, in the new coordinates."""

    @cached_property
    def errors(self) -> list[sp.Symbol]:
        """The errors that serve as coordinates."""
        solved = set(symbols_in(*self.replaced.values()))
        return [error for error in self.definitions if error in solved]

    @cached_property
    def complete(self) -> bool:
        """Are all the errors zero wherever those that serve as coordinates are?"""
        at_rest = self.replaced | dict.fromkeys(self.errors, sp.S.Zero)
        others = (value for error, value in self.definitions.items() if error not in at_rest)
        return all(normal_form(value, at_rest).is_zero for value in others)

    def rewrite(self, function: sp.Expr) -> sp.Expr:
        """A function of the errors in these coordinates, as written if it can be.

        sympy multiplies 0.3 * (x - 1.7) out in floating point, after which the function is no longer
        exactly zero where the error is. That rounding is removed here.
        """
        as_written = function.xreplace(self.replaced)
        form = normal_form(function, self.replaced, drop_rounding=True, errors=self.errors)
        expanded = form.expression()
        simpler = _size(expanded) < _size(as_written)
        return expanded if form.dropped or simpler else as_written

    def shorten(self, expression: sp.Expr) -> sp.Expr:
        """Recovers the errors in sums that sympy has multiplied out, as in 2*x - 2*xm."""
        if not expression.args:
            return expression
        args = [self.shorten(arg) for arg in expression.args]
        if not expression.is_Add:
            return expression if args == list(expression.args) else expression.func(*args)
        terms = (arg.as_coeff_Mul() for arg in args)
        candidate = sp.Add(*(coefficient * self.replaced.get(rest, rest) for coefficient, rest in terms))
        return min(sp.Add(*args), candidate, key=_operations)


def _size(expression: sp.Expr) -> tuple[int, int]:
    return len(symbols_in(expression)), sum(len(node.args) for node in nodes(expression))


def _operations(total: sp.Expr) -> int:
    return sum(1 if abs(term.as_coeff_Mul()[0]) == 1 else 2 for term in sp.Add.make_args(total))


def error_coordinates(
    definitions: dict[sp.Symbol, sp.Expr], plant: Sequence[sp.Symbol], internal: Sequence[sp.Symbol]
) -> ErrorCoordinates:
    """Solves each error for a state that enters it linearly, with a constant coefficient that cannot be zero.

    Late states of the plant go first: in s = v + k*q it is q that sits inside sines and mass matrices.
    """
    rank = {state: position for position, state in enumerate([*reversed(plant), *internal])}
    replaced: dict[sp.Symbol, sp.Expr] = {}
    for error, definition in definitions.items():
        remaining = definition.xreplace(replaced)
        for state in sorted((s for s in symbols_in(remaining) if s in rank), key=rank.__getitem__):
            slope, rest = partial_derivative(remaining, state), remaining.xreplace({state: sp.S.Zero})
            # Only constants are declared with a sign.
            constant = slope.is_nonzero and all(symbol.is_nonzero for symbol in symbols_in(slope))
            linear = constant and not rest.has(sp.nan, sp.zoo)
            if linear and normal_form(remaining - slope * state - rest).is_zero:
                solution = {state: (error - rest) / slope}
                replaced = {old: new.xreplace(solution) for old, new in replaced.items()} | solution
                break
    return ErrorCoordinates(definitions, replaced)
