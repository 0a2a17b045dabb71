"""Separating an unknown factor of declared sign, such as an input gain, from what the step can compute."""

import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.design.system import System
from adaptgen.model.declarations import Role


def separate(system: System, expression: sp.Expr, definitions: dict[sp.Symbol, sp.Expr]) -> tuple[sp.Expr, sp.Expr]:
    """expression = factor · rest, with the factor a positive constant and as few unknowns in the rest as can be.

    `definitions` gives the named values in the expression, in case unknowns cancel only without them.
    """

    def unknowns_in(part: sp.Expr) -> set[sp.Symbol]:
        return {symbol for symbol in symbols_in(part) if system.unavailable(symbol)}

    def split(product: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        constants, rest = sp.sift(sp.Mul.make_args(product), is_unknown_constant, binary=True)
        signs = [sign_of(constant, system.ranges) for constant in constants]
        factor = sp.Mul(*(sign * constant for sign, constant in zip(signs, constants, strict=True) if sign))
        return factor, sp.Mul(*rest, *(sign or constant for sign, constant in zip(signs, constants, strict=True)))

    def is_unknown_constant(part: sp.Expr) -> bool:
        roles = {system.model.role_of(symbol) for symbol in symbols_in(part)}
        return Role.UNKNOWN in roles and roles <= {Role.UNKNOWN, Role.TUNABLE}

    def factored(bindings: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
        form = normal_form(expression, bindings)
        if not unknowns_in(form.expression()):
            return form.expression()
        parts = []
        for polynomial, direction in ((form.numerator, 1), (form.denominator, -1)):
            for factor, power in polynomial.factor()[1]:
                # Monic, so that m + 1/2 is absorbed as it stands and not as 2m + 1.
                monic = factor / factor.leading_coefficient()
                if unknowns_in(form.to_sympy(monic)):
                    polynomial /= monic**power
                    parts.append(form.to_sympy(monic) ** (direction * power))
            parts.append(form.to_sympy(polynomial) ** direction)
        return sp.Mul(*parts)

    best = split(expression)
    for bindings in ({}, definitions):
        if unknowns_in(best[1]):
            best = min(best, split(factored(bindings)), key=lambda pair: len(unknowns_in(pair[1])))
    return best
