"""Exact proofs that an expression is positive. Each rule is sufficient; failing proves nothing.

The numerator is read as a sum of weights times polynomials in the errors. A weight is a product of
other quantities whose signs are known, and each polynomial must be visibly nonnegative: a quadratic
form (by LDLᵀ), even powers, or products of those. Bounded quantities, such as sin(t) or an unknown with
a range, are first replaced by their Bernstein coefficients. A polynomial in one quantity is positive if it has no
root in that one's range, and a quadratic form with varying entries if its leading principal minors are.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import combinations_with_replacement, pairwise
from typing import Any

import flint
import sympy as sp
from sympy.simplify.fu import TR8

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.matrices import ExactMatrix, lowest_direction
from adaptgen.algebra.normal_form import Form, Polynomial, normal_form, to_flint
from adaptgen.algebra.symbols import TIME, Auxiliary

Ranges = Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]]

_MAX_CASES = 600
_MAX_MINOR, _MAX_MINOR_TERMS, _MAX_ROOTS = 8, 200, 24
_FRACTION_OF_TIME = Auxiliary("1/(1 + t)", nonnegative=True)
_INCREASING = (sp.tanh, sp.atan, sp.sinh, sp.asinh, sp.erf, sp.log, sp.exp)
_FUNCTION_RANGES = {
    **dict.fromkeys((sp.sin, sp.cos, sp.tanh, sp.erf, sp.sign), (-sp.S.One, sp.S.One)),
    sp.Heaviside: (sp.S.Zero, sp.S.One),
    sp.atan: (-sp.Rational(11, 7), sp.Rational(11, 7)),
    sp.cosh: (sp.S.One, sp.oo),
}


class Positivity(IntEnum):
    UNPROVED = 0
    SEMIDEFINITE = 1  # never negative
    DEFINITE = 2  # positive wherever an error is not zero
    STRICT = 3  # positive everywhere


def sign_of(expression: sp.Expr, ranges: Ranges) -> int | None:
    """1 or -1 if the expression provably has that sign throughout the ranges."""
    return next((s for s in (1, -1) if positivity(s * expression, (), ranges) is Positivity.STRICT), None)


def positivity(expression: sp.Expr, errors: Sequence[sp.Symbol], ranges: Ranges) -> Positivity:
    proved = Positivity.UNPROVED
    for form in _readings(expression, errors):
        proved = max(proved, _Prover(form, errors, ranges).ratio())
        if proved >= Positivity.DEFINITE:
            break
    return proved


def quadratic_part(form: Form, errors: Sequence[sp.Symbol]) -> ExactMatrix:
    """The matrix of the numerator's terms that are a number times two errors."""
    return _Prover(form, errors, {}).quadratic(form.numerator)


def _readings(expression: sp.Expr, errors: Sequence[sp.Symbol]) -> Iterator[Form]:
    """Forms of the expression, the most literal first."""
    yield (form := normal_form(expression))
    expression = form.expression()
    if expression.has(sp.sin) and expression.has(sp.cos):
        # Bounding sin(t) and cos(t) separately would double the range of their product.
        yield normal_form(TR8(expression), expand_angles=False)
    if TIME in form.generators and TIME in symbols_in(form.to_sympy(form.denominator)):
        # A ratio such as 1 + 1/(1 + t) has its limit at one end of a bounded variable.
        generators = tuple(1 / _FRACTION_OF_TIME - 1 if node == TIME else node for node in form.generators)
        yield normal_form(replace(form, generators=generators).expression())
    if (loosened := _with_secants(expression, errors)) != expression:
        yield normal_form(loosened)


def _with_secants(expression: sp.Expr, errors: Sequence[sp.Symbol]) -> sp.Expr:
    """Functions of the errors as f(a₀) + (a − a₀)·slope, where all that is kept of the slope is its sign."""
    at_rest = dict.fromkeys(errors, sp.S.Zero)
    slopes: dict[sp.Expr, sp.Symbol] = {}

    def loosen(node: sp.Expr) -> sp.Expr:
        if not node.args or not node.has(*errors):
            return node
        if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer):
            return node.func(*map(loosen, node.args))
        root = node.is_Pow and node.exp.is_number and node.exp.is_positive
        if node.has(TIME) or not (root or isinstance(node, (*_INCREASING, sp.Abs, sp.cosh, sp.sign))):
            return node
        origin, value = node.args[0].xreplace(at_rest), node.xreplace(at_rest)
        slope = slopes.setdefault(node, Auxiliary(f"slope {len(slopes)}", positive=True))
        if isinstance(node, sp.Abs | sp.cosh | sp.sign) and origin != 0:
            return node
        if value.has(sp.nan, sp.zoo, sp.I) or ((root or isinstance(node, sp.log)) and not origin.is_nonnegative):
            return node
        return value + (loosen(node.args[0]) - origin) ** (2 if isinstance(node, sp.Abs | sp.cosh) else 1) * slope

    return loosen(expression)


@dataclass(frozen=True)
class _Bounds:
    lower: sp.Expr
    upper: sp.Expr
    positive: bool


def _bounds(node: sp.Expr, ranges: Ranges) -> _Bounds:
    lower, upper = ranges.get(node) or _FUNCTION_RANGES.get(node.func, (-sp.oo, sp.oo))
    if node.is_number and node.is_real:
        lower = upper = node
    elif node == _FRACTION_OF_TIME or (isinstance(node, sp.exp) and node.args[0].is_nonpositive):
        upper = sp.S.One
    elif isinstance(node, sp.Heaviside) and not 0 <= node.args[1] <= 1:
        lower, upper = -sp.oo, sp.oo
    elif isinstance(node, sp.Piecewise) and all(piece.expr.is_Rational for piece in node.args):
        lower, upper = (extreme(piece.expr for piece in node.args) for extreme in (min, max))
    if node.is_nonnegative or isinstance(node, sp.Abs) or (node.is_Pow and node.exp.is_Rational):
        lower = max(lower, sp.S.Zero)
    # Irrational ends are widened to rationals.
    if lower.is_finite and not lower.is_Rational:
        lower = sp.floor(lower * 10**30) / 10**30
    if upper.is_finite and not upper.is_Rational:
        upper = sp.ceiling(upper * 10**30) / 10**30
    # exp(-t) is positive, but no margin survives as time goes on.
    return _Bounds(lower, upper, bool(lower > 0 or (node.is_positive and not node.has(TIME))))


def bounds_of_node(node: sp.Expr, ranges: Ranges) -> tuple[sp.Expr, sp.Expr]:
    """What is known of a symbol or of a function's value, from ranges and signs alone."""
    found = _bounds(node, ranges)
    return found.lower, min(found.upper, sp.S.Zero) if node.is_nonpositive else found.upper


class _Prover:
    def __init__(self, form: Form, errors: Sequence[sp.Symbol], ranges: Ranges) -> None:
        self.form, self.size = form, len(errors)
        self.ring = form.numerator.context()
        self.errors = {i: errors.index(node) for i, node in enumerate(form.generators) if node in errors}
        self.bounds = {i: _bounds(g, ranges) for i, g in enumerate(form.generators) if i not in self.errors}
        self.cases = 0
        # The rules know only nonnegative weights, so a negative quantity is read with its sign turned.
        self.turned = [i for i in self.bounds if form.generators[i].is_negative]
        for i in self.turned:
            self.bounds[i] = _Bounds(max(-self.bounds[i].upper, sp.S.Zero), -self.bounds[i].lower, True)

    def ratio(self) -> Positivity:
        numerator, denominator = self.form.numerator, self.form.denominator
        for i in self.turned:
            numerator, denominator = (self._substitute(p, i, -self.ring.gen(i)) for p in (numerator, denominator))
        content, factors = denominator.factor()
        numerator /= content
        for factor, power in factors:
            if self.prove(-factor, self.bounds) is Positivity.STRICT:
                numerator *= (-1) ** power
            elif self.prove(factor, self.bounds) is not Positivity.STRICT:
                return Positivity.UNPROVED
        proved = self.prove(numerator, self.bounds)
        # Beside entries that grow with time, positive minors leave no margin.
        if proved < Positivity.DEFINITE and not self._grows(numerator) and self._has_positive_minors(numerator):
            proved = Positivity.DEFINITE
        return min(proved, Positivity.SEMIDEFINITE) if self._grows(denominator) else proved

    def _grows(self, polynomial: Polynomial) -> bool:
        """Might it, with time?"""
        degrees, generators = polynomial.degrees(), self.form.generators
        return any(
            degrees[i] > 0 and (b.upper == sp.oo or b.lower == -sp.oo) and generators[i].has(TIME)
            for i, b in self.bounds.items()
        )

    def _has_positive_minors(self, polynomial: Polynomial) -> bool:
        """Sylvester's criterion. In Bareiss's elimination each pivot is a leading principal minor."""
        rows = list(self.errors)
        if not 0 < len(rows) == self.size <= _MAX_MINOR:
            return False
        if {sum(powers[i] for i in rows) for powers in polynomial.monoms()} != {2}:
            return False
        matrix = {(i, j): polynomial.derivative(i).derivative(j) for i, j in combinations_with_replacement(rows, 2)}
        self.cases, last = 0, self.ring.constant(1)
        for done, k in enumerate(rows, 1):
            pivot = matrix[k, k]
            if max(map(len, matrix.values())) > _MAX_MINOR_TERMS or self.prove(pivot, self.bounds) < Positivity.STRICT:
                return False
            pairs = combinations_with_replacement(rows[done:], 2)
            matrix = {(i, j): (pivot * matrix[i, j] - matrix[k, i] * matrix[k, j]) / last for i, j in pairs}
            last = pivot
        return True

    def _stays_positive(self, polynomial: Polynomial, bounds: dict[int, _Bounds]) -> bool:
        """For a polynomial in one quantity that is not an error, by Sturm's count of its roots."""
        present = [i for i, degree in enumerate(polynomial.degrees()) if degree > 0]
        if len(present) != 1 or (i := present[0]) not in bounds or polynomial.total_degree() > _MAX_ROOTS:
            return False
        terms = {int(powers[i]): sp.Rational(int(value.p), int(value.q)) for powers, value in polynomial.terms()}
        single, ends = sp.Poly(terms, sp.Dummy()), (bounds[i].lower, bounds[i].upper)
        inside = next((end for end in ends if end.is_finite), 0)
        return bool(single(inside) > 0 and not single.count_roots(*(end if end.is_finite else None for end in ends)))

    def prove(self, polynomial: Polynomial, bounds: dict[int, _Bounds]) -> Positivity:
        check_time()
        self.cases += 1
        proved = self._termwise(polynomial, bounds)
        if proved >= Positivity.DEFINITE or self.cases > _MAX_CASES:
            return proved
        if self._stays_positive(polynomial, bounds):
            return Positivity.STRICT
        degrees = polynomial.degrees()
        for i, own in bounds.items():
            if degrees[i] <= 0 or (own.lower in (0, -sp.oo) and own.upper == sp.oo):
                continue
            variable = self.ring.gen(i)
            if own.lower.is_finite and own.upper.is_finite:
                return max(proved, self._over_interval(polynomial, i, bounds))
            moved = to_flint(own.lower) + variable if own.lower.is_finite else to_flint(own.upper) - variable
            half_line = {**bounds, i: _Bounds(sp.S.Zero, sp.oo, False)}
            return max(proved, self.prove(self._substitute(polynomial, i, moved), half_line))
        return proved

    def _over_interval(self, polynomial: Polynomial, i: int, bounds: dict[int, _Bounds]) -> Positivity:
        degree, lower, upper = int(polynomial.degrees()[i]), bounds[i].lower, bounds[i].upper
        ends = [lower, sp.S.Zero, upper] if degree > 1 and lower < 0 < upper else [lower, upper]
        proved = Positivity.STRICT
        for start, stop in pairwise(ends):
            unit = self._substitute(polynomial, i, to_flint(start) + to_flint(stop - start) * self.ring.gen(i))
            taylor = []
            for order in range(degree + 1):
                taylor.append(unit.subs({i: 0}) / math.factorial(order))
                unit = unit.derivative(i)
            for k in range(degree + 1):
                weights = (flint.fmpq(math.comb(k, j), math.comb(degree, j)) for j in range(k + 1))
                coefficient = self.prove(sum(w * c for w, c in zip(weights, taylor, strict=False)), bounds)
                if coefficient is Positivity.UNPROVED:
                    return coefficient
                # One of the two end polynomials is positive at every point, so they decide strictness.
                if k in (0, degree):
                    proved = min(proved, coefficient)
        return proved

    def _substitute(self, polynomial: Polynomial, i: int, value: Polynomial) -> Polynomial:
        return polynomial.compose(*(value if j == i else own for j, own in enumerate(self.ring.gens())))

    def _termwise(self, polynomial: Polynomial, bounds: dict[int, _Bounds]) -> Positivity:
        groups: dict[tuple[tuple[int, int], ...], dict[tuple[int, ...], Any]] = defaultdict(dict)
        for powers, value in polynomial.terms():
            weight = tuple((i, power) for i, power in enumerate(powers) if power and i in bounds)
            own = tuple(0 if i in bounds else power for i, power in enumerate(powers)) if weight else powers
            groups[weight][own] = value
        strict, covered = False, flint.fmpq_mat(self.size, self.size)
        for weight, terms in groups.items():
            if any(power % 2 and bounds[i].lower < 0 for i, power in weight):
                return Positivity.UNPROVED
            part = self._nonnegative(self.ring.from_dict(terms))
            if part is None:
                return Positivity.UNPROVED
            if all(bounds[i].positive for i, _ in weight):
                strict, covered = strict or part[0], covered + part[1]
        if strict:
            return Positivity.STRICT
        definite = self.size and lowest_direction(covered)[0] == 1
        return Positivity.DEFINITE if definite else Positivity.SEMIDEFINITE

    def _nonnegative(self, polynomial: Polynomial) -> tuple[bool, ExactMatrix] | None:
        """For a provably nonnegative polynomial in the errors: is it positive, and else where can it vanish?

        It vanishes only in the null space of the semidefinite matrix that is returned.
        """
        strict, covered = False, flint.fmpq_mat(self.size, self.size)
        for part in self._summands(polynomial):
            if part.is_constant():
                if part.leading_coefficient() < 0:
                    return None
                strict = True
                continue
            content, factors = (1, [(part, 1)]) if part.total_degree() == 2 else part.factor()
            matrices = []
            for factor, power in factors:
                if factor.total_degree() == 1 and power % 2 == 0:
                    matrices.append(self.quadratic(factor**2))
                elif factor.total_degree() == 2 and lowest_direction(self.quadratic(factor))[0] >= 0:
                    matrices.append(self.quadratic(factor))
                elif power % 2:
                    return None
            if content < 0:
                return None
            if len(matrices) == len(factors) == 1:
                covered += matrices[0]
        return strict, covered

    def _summands(self, polynomial: Polynomial) -> Iterator[Polynomial]:
        """Homogeneous parts, split further into their terms where every term is a square."""
        by_degree: dict[int, dict[tuple[int, ...], Any]] = defaultdict(dict)
        for powers, value in polynomial.terms():
            by_degree[sum(powers)][powers] = value
        for degree, terms in by_degree.items():
            if degree > 2 and all(c > 0 and not any(p % 2 for p in powers) for powers, c in terms.items()):
                yield from (self.ring.from_dict({powers: value}) for powers, value in terms.items())
            else:
                yield self.ring.from_dict(terms)

    def quadratic(self, polynomial: Polynomial) -> ExactMatrix:
        matrix = flint.fmpq_mat(self.size, self.size)
        for powers, value in polynomial.terms():
            present = [i for i, power in enumerate(powers) if power]
            if sum(powers) == 2 and all(i in self.errors for i in present):
                row, column = self.errors[present[0]], self.errors[present[-1]]
                matrix[row, column] += value / 2
                matrix[column, row] += value / 2
        return matrix
