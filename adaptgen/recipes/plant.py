"""Reading the structure of a declared plant: how the control enters, and what multiplies each unknown."""

from collections import defaultdict
from functools import reduce

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.algebra.matrices import inverse
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.recipes.arguments import column

Terms = dict[sp.Expr, sp.Expr]
"""A sum, as the known coefficient of each product of unknowns. The known part is that of 1."""


def rate(m: Model, expressions: sp.Matrix) -> sp.Matrix:
    rates = column(m, m.d(expressions), "the plant")
    for symbol in symbols_in(*rates):
        if m.role_of(state := m.open_rates.get(symbol)) in (Role.STATE, Role.INTERNAL):
            raise ModelError(f"{state} has no differential equation", "declare it with m.ode, before the recipe")
    return rates


def unknowns_in(m: Model, *expressions: sp.Expr) -> list[sp.Symbol]:
    return [s for s in symbols_in(*expressions) if m.role_of(s) in (Role.UNKNOWN, Role.UNKNOWN_FUNCTION)]


def is_constant(m: Model, expression: sp.Expr) -> bool:
    return all(m.role_of(symbol) in (Role.UNKNOWN, Role.TUNABLE) for symbol in symbols_in(expression))


def require_known(m: Model, expressions: sp.Matrix, what: str, remedy: str) -> None:
    for symbol in unknowns_in(m, *expressions):
        raise ModelError(f"{what} depends on the unknown {symbol}", remedy)
    for symbol in symbols_in(*expressions):
        if symbol in m.owner and not m.owner[symbol].measured:
            raise ModelError(
                f"{what} depends on {symbol}, which is not measured",
                "measure it, or leave it out of m.ode and put its effect in a scenario's odes=",
            )
        if m.role_of(signal := m.open_rates.get(symbol)) is Role.INPUT:
            raise ModelError(
                f"{what} needs the rate of the input {signal}",
                "declare the input with more derivatives=, or make a set point a tunable",
            )


def affine_parts(rates: sp.Matrix, u: sp.Matrix) -> tuple[sp.Matrix, sp.Matrix]:
    """f and G in rates = f + G·u."""
    G = sp.Matrix([[partial_derivative(row, control) for control in u] for row in rates])
    for j, control in enumerate(u):
        if G.has(control):
            raise ModelError(
                f"the plant is not linear in the control {control}",
                "make the nonlinear function of it the control, and put saturation in the control's limits",
            )
        if not any(G[:, j]):
            raise ModelError(f"the control {control} does not act on the error's rate", "check m.ode and the error")
    return rates.xreplace(dict.fromkeys(u, sp.S.Zero)), G


def terms_of(m: Model, expression: sp.Expr) -> Terms:
    """Multiplies out only as far as the unknowns need, so that the coefficients stay as the user wrote them."""

    def product(left: Terms, right: Terms) -> Terms:
        return total([{a * b: p * q} for a, p in left.items() for b, q in right.items()])

    def total(parts: list[Terms]) -> Terms:
        collected = defaultdict(list)
        for factor, coefficient in (pair for part in parts for pair in part.items()):
            collected[factor].append(coefficient)
        return {factor: value for factor, values in collected.items() if (value := sp.Add(*values)) != 0}

    if not (unknowns := unknowns_in(m, expression)):
        return total([{sp.S.One: expression}])
    if expression.is_Add or expression.is_Mul:
        parts = [terms_of(m, part) for part in expression.args]
        return total(parts) if expression.is_Add else reduce(product, parts)
    if expression.is_Symbol or is_constant(m, expression):
        return {expression: sp.S.One}
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return reduce(product, [terms_of(m, expression.base)] * int(expression.exp))
    raise ModelError(
        f"the plant is not linear in the unknown {unknowns[0]}, which is inside {text(expression)}",
        "write that term as unknowns times known signals, or declare it with m.unknown_function",
    )


def factored(m: Model, gains: sp.Matrix, what: str) -> tuple[sp.Expr, sp.Matrix]:
    """gains = factor·direction, with the factor a positive constant and the direction known."""
    if not unknowns_in(m, *gains):
        return sp.S.One, gains
    terms = terms_of(m, next(gain for gain in gains if unknowns_in(m, gain)))
    leading = next((factor for factor in terms if factor != 1), sp.S.One)
    factor = sp.Add(*(each * normal_form(value / terms[leading]).expression() for each, value in terms.items()))
    direction = gains.applyfunc(lambda gain: terms_of(m, gain).get(leading, sp.S.Zero))
    if not is_constant(m, factor) or not all(normal_form(miss).is_zero for miss in gains - factor * direction):
        raise ModelError(
            f"{what} is {', '.join(map(text, gains))}, which is not one unknown constant times known terms",
            "only the size of a control's effect may be unknown, as in B * sp.diag(*effectiveness) * u",
        )
    sign = sign_of(factor, {s: ends for each in m.declared(Role.UNKNOWN) for s, ends in each.ranges.items()})
    if not sign:
        raise ModelError(
            f"{what} has the factor {text(factor)}, whose sign is not known",
            "declare its unknowns with positive=True, negative=True or a range= that leaves out zero",
        )
    return sign * factor, sign * direction


def bounds(m: Model, constant: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Ends between which it lies, over the declared ranges of its unknowns."""
    intervals = {}
    for symbol in unknowns_in(m, constant):
        lower, upper = m.owner[symbol].ranges.get(symbol, (-sp.oo, sp.oo))
        ends = max(lower, 0) if symbol.is_positive else lower, min(upper, 0) if symbol.is_negative else upper
        intervals[symbol] = sp.AccumBounds(*ends)
    found = constant.xreplace(m.values(Role.TUNABLE) | intervals)
    if isinstance(found, sp.AccumBounds):
        return found.min, found.max
    return (found, found) if found.is_Rational else (-sp.oo, sp.oo)


def left_inverse(m: Model, G: sp.Matrix) -> sp.Matrix:
    """L with L·G = I. It inverts the best-conditioned rows and ignores the others, which keeps it sparse."""
    import scipy.linalg  # slow to import

    numbers, random = G.xreplace(m.values(Role.TUNABLE)), np.random.RandomState(0)
    point = {symbol: random.uniform(0.1, 0.9, 1) for symbol in symbols_in(*numbers)}
    values = np.nan_to_num([[np.ravel(evaluate(entry, point))[0] for entry in row] for row in numbers.tolist()])
    values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    if np.linalg.matrix_rank(values) < G.cols:
        raise ModelError(
            "the controls do not act in independent directions",
            "declare one control for each direction, and share it among the actuators with m.output",
        )
    rows = sorted(scipy.linalg.qr(values.T, pivoting=True)[2][: G.cols].tolist())
    return sp.Matrix(inverse(cells_of(G[rows, :].tolist()))) * sp.eye(G.rows)[rows, :]


def unreached(
    G: sp.Matrix, inverted: sp.Matrix, rates: sp.Matrix, bindings: dict[sp.Symbol, sp.Expr] | None = None
) -> tuple[int, sp.Expr] | None:
    """A row in which no control can cancel these rates, and what is left there. Float rounding does not count."""
    for row, miss in enumerate(rates - G * (inverted * rates)):
        if not (form := normal_form(miss, bindings, drop_rounding=True)).is_zero:
            return row, form.expression()
    return None
