"""A normal form: a ratio of polynomials over the rationals, in symbols and function values.

A form of zero proves an identity. A form that is not zero proves nothing, because function values can
be related in ways that the form does not know.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import flint
import sympy as sp

from adaptgen.algebra.budget import TooLargeError as TooLargeError
from adaptgen.algebra.budget import check_time
from adaptgen.algebra.exact import exact, symbols_in
from adaptgen.algebra.symbols import TIME

Polynomial = Any  # flint.fmpq_mpoly

# A coefficient this much smaller than the terms that cancelled to give it is float rounding.
ROUNDING = flint.fmpq(1, 10**12)
# In a quadratic form it must also be this much smaller than the largest coefficient, or it could matter.
_NEGLIGIBLE = flint.fmpq(1, 10**9)
_MAX_TERM_PRODUCTS = 20_000_000
_MAX_MULTIPLE = 4


@dataclass(frozen=True)
class Form:
    numerator: Polynomial
    denominator: Polynomial
    generators: tuple[sp.Expr, ...]
    dropped: tuple[sp.Expr, ...] = ()
    """Terms that were taken as rounding and left out."""

    @property
    def is_zero(self) -> bool:
        return self.numerator.is_zero()

    def expression(self) -> sp.Expr:
        return self.to_sympy(self.numerator) / self.to_sympy(self.denominator)

    def to_sympy(self, polynomial: Polynomial) -> sp.Expr:
        return sp.Add(*(self.term(powers, value) for powers, value in polynomial.terms()))

    def term(self, powers: tuple[int, ...], coefficient: Any) -> sp.Expr:
        factors = (self.generators[i] ** int(power) for i, power in enumerate(powers) if power)
        return sp.Mul(from_flint(coefficient), *factors)


def to_flint(number: sp.Rational) -> Any:
    return flint.fmpq(int(number.p), int(number.q))


def from_flint(number: Any) -> sp.Rational:
    return sp.Rational(int(number.p), int(number.q))


def normal_form(
    expression: sp.Expr,
    bindings: Mapping[sp.Symbol, sp.Expr] | None = None,
    drop_rounding: bool = False,
    errors: Collection[sp.Symbol] = (),
    expand_angles: bool = True,
) -> Form:
    """Normalises the expression with `bindings` substituted, repeatedly, until none is left.

    Substituting here, and not beforehand in sympy, is what lets `drop_rounding` see the size of the terms
    that cancel. `errors` are the variables of any quadratic form in it. Raises ZeroDivisionError
    where a denominator is identically zero.
    """
    # Reciprocals of sums are opaque at first. Most cancel as they are, and a common denominator is costly.
    reciprocals: set[sp.Expr] = set()
    form = _Normaliser(bindings or {}, drop_rounding, expand_angles, reciprocals).run(expression, errors)
    degrees = map(max, form.numerator.degrees(), form.denominator.degrees())
    if form.is_zero or reciprocals.isdisjoint(compress(form.generators, degrees)):
        return form
    second = _Normaliser({}, drop_rounding, expand_angles, reciprocals=None).run(form.expression(), errors)
    return replace(second, dropped=form.dropped + second.dropped)


@dataclass(frozen=True)
class _Ratio:
    top: Polynomial
    bottom: Polynomial
    size: Polynomial
    """What `top` would be if no term had cancelled another, or zero if nobody asks."""

    def __add__(self, other: "_Ratio") -> "_Ratio":
        if self.bottom == other.bottom:
            return _Ratio(self.top + other.top, self.bottom, self.size + other.size)
        common = self.bottom.gcd(other.bottom)
        mine, theirs = other.bottom / common, self.bottom / common
        return self * self._over(mine, mine) + other * other._over(theirs, theirs)

    def _over(self, top: Polynomial, bottom: Polynomial) -> "_Ratio":
        if self.size.is_zero():
            return _Ratio(top, bottom, self.size)
        return _Ratio(top, bottom, top.context().from_dict({powers: abs(value) for powers, value in top.terms()}))

    def __mul__(self, other: "_Ratio") -> "_Ratio":
        if max(len(self.top) * len(other.top), len(self.bottom) * len(other.bottom)) > _MAX_TERM_PRODUCTS:
            raise TooLargeError
        return _Ratio(self.top * other.top, self.bottom * other.bottom, self.size * other.size)

    def __pow__(self, power: int) -> "_Ratio":
        if power < 0:
            if self.top.is_zero():
                raise ZeroDivisionError
            return self._over(self.bottom, self.top) ** -power
        if power == 1:
            return self
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half


def _pairwise(combine: Callable[[_Ratio, _Ratio], _Ratio], parts: list[_Ratio]) -> _Ratio:
    """Adding thousands of terms one at a time would copy the growing sum each time."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    return combine(_pairwise(combine, parts[:middle]), _pairwise(combine, parts[middle:]))


def _rounding(ratio: _Ratio, is_error: list[bool]) -> dict[tuple[int, ...], Any]:
    terms = dict(ratio.top.terms())
    dust = {powers: value for powers, value in terms.items() if abs(value) <= ROUNDING * ratio.size[powers]}
    quadratic = {powers for powers in terms if sum(compress(powers, is_error)) > 1} if dust else set()
    negligible = _NEGLIGIBLE * max((abs(terms[powers]) for powers in quadratic), default=0)
    return {powers: value for powers, value in dust.items() if powers not in quadratic or abs(value) <= negligible}


# An expression tree that sympy cannot rearrange: (Add | Mul, parts), (Pow, base, power) or a leaf.
_Tree = Any


def _one_minus(part: _Tree) -> _Tree:
    return (sp.Add, [sp.S.One, (sp.Mul, [sp.S.NegativeOne, part])])


def _choice(switch: _Tree, yes: _Tree, no: _Tree) -> _Tree:
    return (sp.Add, [(sp.Mul, [switch, yes]), (sp.Mul, [_one_minus(switch), no])])


class _Normaliser:
    def __init__(
        self,
        bindings: Mapping[sp.Symbol, sp.Expr],
        drop_rounding: bool,
        expand_angles: bool,
        reciprocals: set[sp.Expr] | None,
    ) -> None:
        self.reciprocals = reciprocals
        self.bindings, self.drop_rounding, self.expand_angles = bindings, drop_rounding, expand_angles
        self.trees: dict[sp.Expr, _Tree] = {}
        # Each generator, after those that it depends on, with any known relation generator**n == tree.
        self.generators: dict[sp.Expr, tuple[int, _Tree] | None] = {}
        self.dropped: list[sp.Expr] = []

    def run(self, expression: sp.Expr, errors: Collection[sp.Symbol]) -> Form:
        tree = self.tree(expression)
        # In lexicographic order with the newest first, a remainder lowers the power of the newest.
        generators = tuple(reversed(self.generators))
        ring = flint.fmpq_mpoly_ctx.get(("g", len(generators)), "lex")
        one, sized = ring.constant(1), ring.constant(int(self.drop_rounding))
        variable = dict(zip(generators, ring.gens(), strict=True))
        done: dict[int, _Ratio] = {}

        def evaluate(node: _Tree) -> _Ratio:
            if not isinstance(node, tuple):
                if node.is_Rational:
                    return _Ratio(one * to_flint(node), one, sized * abs(to_flint(node)))
                return _Ratio(variable[node], one, sized * variable[node])
            if id(node) not in done:
                check_time()
                if node[0] is sp.Pow:
                    done[id(node)] = evaluate(node[1]) ** node[2]
                else:
                    combine = _Ratio.__add__ if node[0] is sp.Add else _Ratio.__mul__
                    done[id(node)] = _pairwise(combine, list(map(evaluate, node[1])))
            return done[id(node)]

        ratio = evaluate(tree)
        top, bottom = ratio.top, ratio.bottom
        if self.drop_rounding:
            dust = _rounding(ratio, [generator in errors for generator in generators])
            whole = Form(top, bottom, generators)
            self.dropped += [whole.term(*term) / whole.term(*next(bottom.terms())) for term in dust.items()]
            top -= ring.from_dict(dust)
        # Each of these is zero.
        identities = [
            evaluate(rule[1]) * evaluate(sp.S.NegativeOne) + evaluate(node) ** rule[0]
            for node in generators
            if (rule := self.generators[node])
        ]
        identities += [
            evaluate(sp.S.NegativeOne) * evaluate(node) * evaluate(self.tree(node.args[0]))
            + evaluate(sp.Abs(node.args[0]))
            for node in generators
            if isinstance(node, sp.sign) and sp.Abs(node.args[0]) in variable
        ]
        for identity in identities:
            if identity.bottom.is_one():
                top, bottom = top % identity.top, bottom % identity.top
        if bottom.is_zero():
            raise ZeroDivisionError
        common = top.gcd(bottom) * bottom.leading_coefficient()
        return Form(top / common, bottom / common, generators, tuple(self.dropped))

    def tree(self, node: sp.Expr) -> _Tree:
        if node not in self.trees:
            check_time()
            self.trees[node] = self._build(node)
        return self.trees[node]

    def _build(self, node: sp.Expr) -> _Tree:
        if node.is_Rational:
            return node
        if node in (sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise ZeroDivisionError
        if node in self.bindings:
            return self.tree(self.bindings[node])
        if not node.args:
            return self._generator(node)
        if node.is_Add or node.is_Mul:
            return (node.func, [self.tree(arg) for arg in node.args])
        if node.is_Pow and node.exp.is_Integer:
            if self.reciprocals is not None and node.exp < 0 and node.base.is_Add:
                base = self._canonical(node.base)
                if base.is_Add:
                    self.reciprocals.add(1 / base)
                    return (sp.Pow, self._generator(1 / base), -int(node.exp))
            return (sp.Pow, self.tree(node.base), int(node.exp))
        if isinstance(node, sp.Piecewise):
            return self._pieces(node)
        rebuilt = exact(node.func(*map(self._canonical, node.args)))
        if rebuilt.func is not node.func or (rebuilt.is_Pow and rebuilt.exp.is_Integer):
            return self.tree(rebuilt)
        return self._function(rebuilt)

    def _canonical(self, node: sp.Basic) -> sp.Basic:
        if node.is_Atom and node not in self.bindings:
            return node
        form = normal_form(node, self.bindings, self.drop_rounding)
        self.dropped += form.dropped
        return form.expression()

    def _generator(self, node: sp.Expr, relation: tuple[int, _Tree] | None = None) -> sp.Expr:
        self.generators.setdefault(node, relation)
        return node

    def _pieces(self, node: sp.Piecewise) -> _Tree:
        *guarded, (default, _) = node.args
        result = self.tree(default)
        for value, condition in reversed(guarded):
            result = _choice(self._truth(condition), self.tree(value), result)
        return result

    def _truth(self, condition: sp.Basic) -> _Tree:
        """A condition as 1 or 0, in terms of tests of the forms d > 0 and d = 0."""
        if condition in (sp.true, sp.false):
            return sp.Integer(int(bool(condition)))
        if isinstance(condition, sp.And | sp.Or | sp.Not | sp.ITE):
            parts = [self._truth(arg) for arg in condition.args]
            if isinstance(condition, sp.Or):
                return _one_minus((sp.Mul, [_one_minus(part) for part in parts]))
            if isinstance(condition, sp.ITE):
                return _choice(*parts)
            return (sp.Mul, parts) if isinstance(condition, sp.And) else _one_minus(parts[0])
        if isinstance(condition, sp.Ge | sp.Le | sp.Ne):
            return _one_minus(self._truth(condition.negated))
        equal = isinstance(condition, sp.Eq)
        difference = self._canonical(condition.lhs - condition.rhs if equal else condition.gts - condition.lts)
        if equal and difference.could_extract_minus_sign():
            difference = -difference
        switch = sp.Piecewise((1, sp.Eq(difference, 0) if equal else difference > 0), (0, True))
        if not isinstance(switch, sp.Piecewise) or not switch.args[0].cond.is_Relational:
            return self.tree(switch)
        return self._generator(switch, (2, switch))

    def _function(self, node: sp.Expr) -> _Tree:
        """A function of canonical arguments, in terms of the fewest independent values."""
        argument = node.args[0]
        if node.is_Pow and node.exp.is_Rational:
            root = sp.Pow(argument, sp.Rational(1, node.exp.q), evaluate=False)
            return (sp.Pow, self._generator(root, (int(node.exp.q), self.tree(argument))), int(node.exp.p))
        if isinstance(node, sp.Abs):
            return self._generator(node, (2, (sp.Pow, self.tree(argument), 2)))
        if isinstance(node, sp.tan):
            return (sp.Mul, [self.tree(sp.sin(argument)), (sp.Pow, self.tree(sp.cos(argument)), -1)])
        if isinstance(node, sp.exp):
            return (sp.Mul, [self._exponential(term) for term in sp.Add.make_args(argument)])
        if isinstance(node, sp.sin | sp.cos):
            terms = [term.as_coeff_Mul() for term in sp.Add.make_args(argument)]
            count = sum(abs(c) if c.is_Integer and rest != 1 else 1 for c, rest in terms)
            small = self.expand_angles and 1 < count <= _MAX_MULTIPLE and not argument.has(sp.pi)
            if small and (expanded := sp.expand_trig(node, deep=False)) != node:
                return self.tree(expanded)
            signals, phase = sp.sift(sp.Add.make_args(argument), lambda term: term.has(TIME), binary=True)
            if self.expand_angles and signals and symbols_in(*phase):
                a, b = sp.Add(*signals), sp.Add(*phase)
                return self.tree(node.func(a) * sp.cos(b) + node.func(a + sp.pi / 2) * sp.sin(b))
            if isinstance(node, sp.cos):
                return self._generator(node, (2, _one_minus((sp.Pow, self.tree(sp.sin(argument)), 2))))
        return self._generator(node)

    def _exponential(self, exponent: sp.Expr) -> _Tree:
        coefficient, rest = exponent.as_coeff_Mul()
        power = int(coefficient.p)
        if abs(power) > _MAX_MULTIPLE:
            power = int(math.copysign(1, power))
        # exp(-t) is bounded, which makes it a better generator for sign proofs than exp(t).
        if rest.is_nonnegative:
            power = -power
        return (sp.Pow, self._generator(sp.exp(exponent / power, evaluate=False)), power)
