"""Sign proofs on a box, by branch and bound in ball arithmetic.

Intervals alone cannot show that a function is positive right up to where it vanishes. So near an error of zero its
Hessian in the error is shown to be positive definite instead, over a box that reaches to zero. By Taylor's theorem that
is enough, if the function and its gradient vanish there.
"""

import math
import multiprocessing
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import flint
import numpy as np
import sympy as sp

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.convexity import is_affine
from adaptgen.algebra.exact import nodes, symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.algebra.normal_form import normal_form, to_flint
from adaptgen.algebra.signs import Ranges, bounds_of_node
from adaptgen.algebra.symbols import Auxiliary

_SMOOTH = (sp.sin, sp.cos, sp.tan, sp.exp, sp.log, sp.sinh, sp.cosh, sp.tanh, sp.atan, sp.erf, sp.asinh)
_MOST_VARIABLES = 10
_WORK = (400_000, 4_000_000)  # operations alone, and then in each of two processes
_FINEST = 1e-10  # of a box's side, beside its first length
_SEARCHED = 20.0  # how far a variable with no range is searched for a counterexample

Box = Array
"""A row of lower ends and a row of upper ones."""


@dataclass(frozen=True)
class Enclosure:
    is_proved: bool = False
    suspect: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    """A point at which the expression seems to be negative."""
    unbounded: Sequence[sp.Symbol] = ()
    """The symbols for which a range would help."""


class _Tape:
    """Expressions as a list of operations on balls."""

    def __init__(self, expressions: Sequence[sp.Expr], variables: Sequence[sp.Symbol], centred: bool = False) -> None:
        """With `centred`, the polynomials inside them also get their mean-value forms."""
        self._centred, self._whole, self.cost = centred, expressions, 10
        self._steps: list[tuple[Callable[..., Any], list[int]]] = []
        self._place = {symbol: i for i, symbol in enumerate(variables)}
        self._outputs = list(map(self._add, expressions))
        self.cost += sum(len(operands) for _, operands in self._steps)

    def __call__(self, balls: list[Any]) -> list[Any]:
        values = list(balls)
        for function, operands in self._steps:
            values.append(function(*[values[i] for i in operands]))
        return [values[i] for i in self._outputs]

    def _add(self, node: sp.Expr) -> int:
        if node not in self._place and self._centred and node not in self._whole and _is_curved(node):
            form = _MeanValue(node)
            self._steps.append((form, [self._place[symbol] for symbol in form.symbols]))
            self._place[node], self.cost = len(self._place), self.cost + form.cost
        if node not in self._place:
            operands = list(map(self._add, node.args[:1] if node.is_Pow and node.exp.is_Rational else node.args))
            self._steps.append((_operation(node), operands))
            self._place[node] = len(self._place)
        return self._place[node]


def _is_curved(node: sp.Expr) -> bool:
    is_polynomial = node.is_Add and all(
        part.is_Atom or part.is_Add or part.is_Mul or (part.is_Pow and part.exp.is_Integer and part.exp > 0)
        for part in nodes(node)
    )
    return bool(is_polynomial) and not is_affine(node, symbols_in(node))


class _MeanValue:
    """A polynomial that was multiplied out, such as (x − 1)², is otherwise far too wide near where its terms cancel."""

    def __init__(self, node: sp.Expr) -> None:
        self.symbols = symbols_in(node)
        self._value = _Tape([node], self.symbols)
        self._slopes = _Tape([partial_derivative(node, symbol) for symbol in self.symbols], self.symbols)
        self.cost = 2 * self._value.cost + self._slopes.cost

    def __call__(self, *given: Any) -> Any:
        balls, middle = list(given), [ball.mid() for ball in given]
        changes = (slope * (ball - at) for slope, ball, at in zip(self._slopes(balls), balls, middle, strict=True))
        plain, centred = self._value(balls)[0], sum(changes, self._value(middle)[0])
        return plain.intersection(centred) if plain.is_finite() and centred.is_finite() else plain


def _operation(node: sp.Expr) -> Callable[..., Any]:
    if node.is_Rational or node in (sp.pi, sp.E):
        value = (
            flint.arb(to_flint(node)) if node.is_Rational else flint.arb.pi() if node == sp.pi else flint.arb(1).exp()
        )
        return lambda: value
    if node.is_Add or node.is_Mul or isinstance(node, sp.Max | sp.Min):
        pair = {sp.Add: operator.add, sp.Mul: operator.mul, sp.Max: flint.arb.max, sp.Min: flint.arb.min}[node.func]
        return lambda *parts: reduce(pair, parts)
    if node.is_Pow and node.exp.is_Integer:
        return lambda base: _power(base, int(node.exp))
    if node.is_Pow:
        exponent = flint.arb(to_flint(node.exp)) if node.exp.is_Rational else None
        return lambda base, power=exponent: _monotone(lambda x: x**power, base) if exponent else base**power
    if isinstance(node, (sp.exp, sp.log, sp.tanh, sp.atan, sp.sinh)):
        return lambda value: _monotone(getattr(flint.arb, node.func.__name__), value)
    if isinstance(node, _SMOOTH):
        return getattr(flint.arb, node.func.__name__)
    if isinstance(node, sp.Abs | sp.sign):
        return _size if isinstance(node, sp.Abs) else flint.arb.sgn
    raise NotImplementedError


def _monotone(function: Callable[[Any], Any], ball: Any) -> Any:
    return function(ball.lower()).union(function(ball.upper()))


def _size(ball: Any) -> Any:
    return ball.abs_lower().union(ball.abs_upper())


def _power(base: Any, exponent: int) -> Any:
    """From the ends, because a product of wide balls is far wider than it need be."""
    if exponent < 0 and not (base > 0 or base < 0):
        return flint.arb.nan()
    ends = (base.lower(), base.upper()) if exponent % 2 else (base.abs_lower(), base.abs_upper())
    return (ends[0] ** exponent).union(ends[1] ** exponent)


def _balls(box: Box) -> list[Any]:
    return [flint.arb(lower).union(flint.arb(upper)) for lower, upper in box.T.tolist()]


def _is_definite(matrix: list[list[Any]]) -> bool:
    """Every matrix in these balls is, if elimination in balls has positive pivots."""
    while matrix:
        (pivot, *row), *rest = matrix
        if not pivot > 0:
            return False
        matrix = [[entry - left * above / pivot for entry, above in zip(own, row, strict=True)] for left, *own in rest]
    return True


class _Search:
    """`limits` are expressions with the ends that they stay within. A box where one cannot is of no concern."""

    def __init__(
        self,
        expression: sp.Expr,
        errors: list[sp.Symbol],
        others: list[sp.Symbol],
        limits: dict[sp.Expr, Array],
        first: Box,
    ) -> None:
        self.arguments, self.size, self.first = (expression, errors, others, limits, first), len(errors), first
        variables = [*errors, *others]
        smooth = all(
            not n.args or n.is_Add or n.is_Mul or n.is_Pow or isinstance(n, _SMOOTH) for n in nodes(expression)
        )
        slopes = [partial_derivative(expression, symbol) for symbol in variables] if smooth else []
        self.value, self.slopes = _Tape([expression], variables, centred=True), _Tape(slopes, variables)
        at_rest, self.hessian, self.is_quadratic = dict.fromkeys(errors, sp.S.Zero), None, False
        if errors and smooth and all(normal_form(each, at_rest).is_zero for each in (expression, *slopes[: self.size])):
            entries = [partial_derivative(slope, error) for slope in slopes[: self.size] for error in errors]
            self.hessian = _Tape(entries, variables)
            self.is_quadratic = set(errors).isdisjoint(symbols_in(*entries)) and bool(expression.is_polynomial(*errors))
        if self.is_quadratic:
            # Its Hessian speaks for errors of any size, and not only for those in the box.
            limits = {value: ends for value, ends in limits.items() if not value.has(*errors)}
        self.limits, self.ends = _Tape(list(limits), variables), [each.tolist() for each in limits.values()]
        # What is linear in a symbol is least at an end of its range, so only the ends need trying.
        bound = {*errors, *symbols_in(*limits)}
        self.linear = {i for i, each in enumerate(variables) if each not in bound and is_affine(expression, [each])}
        self.cost = (
            self.value.cost + self.slopes.cost + self.limits.cost + (self.hessian.cost if self.hessian else 0) + 100
        )

    def run(self, pending: list[Box], work: int) -> tuple[list[Box], Array | None]:
        """The boxes that are left open, and a point where the expression is negative if one is met."""
        stuck: list[Box] = []
        while pending and (work := work - self.cost) > 0 and len(stuck) < 4:
            check_time()
            box = pending.pop()
            if self._closes(box):
                continue
            if (point := self._failure(box)) is not None:
                return [box], point
            if (parts := self.halves(box)) is None:
                stuck.append(box)
            pending += parts or []
        return pending + stuck, None

    def _closes(self, box: Box) -> bool:
        balls = _balls(box)
        if any(value < low or value > high for value, (low, high) in zip(self.limits(balls), self.ends, strict=True)):
            return True
        if not self.is_quadratic:
            (value,) = self.value(balls)
            if value > 0:
                return True
            middle = list(map(flint.arb, box.mean(axis=0).tolist()))
            changes = [
                slope * (ball - centre) for slope, ball, centre in zip(self.slopes(balls), balls, middle, strict=False)
            ]
            if changes and value.is_finite() and sum(changes, self.value(middle)[0]) > 0:
                return True
        if not self.hessian:
            return False
        reach = [ball.union(flint.arb(0)) for ball in balls[: self.size]] + balls[self.size :]
        return _is_definite(self._matrix(reach)) and self.value(reach)[0].is_finite()

    def _matrix(self, balls: list[Any]) -> list[list[Any]]:
        assert self.hessian
        entries = self.hessian(balls)
        return [entries[i : i + self.size] for i in range(0, len(entries), self.size)]

    def _failure(self, box: Box) -> Array | None:
        point = box.mean(axis=0)
        if self.is_quadratic:
            matrix = np.array(self._matrix(list(map(flint.arb, point.tolist()))), dtype=float)
            point[: self.size] = 1e-3 * np.linalg.eigh(np.nan_to_num(matrix))[1][:, 0]
        balls = list(map(flint.arb, point.tolist()))
        inside = all(low <= value <= high for value, (low, high) in zip(self.limits(balls), self.ends, strict=True))
        return point if inside and self.value(balls)[0] < 0 else None

    def halves(self, box: Box) -> list[Box] | None:
        """Across the side that is longest beside its first length, with the less promising half to be taken first."""
        shares = np.ptp(box, axis=0) / np.maximum(np.ptp(self.first, axis=0), 1e-300)
        shares[: self.size * self.is_quadratic] = 0
        if not shares.size or shares.max() < _FINEST:
            return None
        side, halves = int(shares.argmax()), [box.copy(), box.copy()]
        halves[0][1, side], halves[1][0, side] = box[:, side] if side in self.linear else [box[:, side].mean()] * 2
        return halves if self.is_quadratic else sorted(halves, key=lambda half: -_lowest(self.value(_balls(half))[0]))


def _lowest(ball: Any) -> float:
    return float(ball.lower()) if ball.is_finite() else -math.inf


def _continued(arguments: tuple[Any, ...], pending: list[Box]) -> tuple[list[Box], Array | None]:
    return _Search(*arguments).run(pending, _WORK[1])


def enclose(
    expression: sp.Expr, errors: Sequence[sp.Symbol], ranges: Ranges, limits: Ranges | None = None
) -> Enclosure:
    """Is the expression positive wherever the errors are not zero? `limits` bound expressions in its symbols."""
    limits = limits or {}
    if sum(isinstance(node, sp.exp) and node.has(*errors) for node in nodes(expression)) > 1:
        # A normal form splits a Gaussian into factors that are each huge or tiny.
        expression = sp.powsimp(sp.expand_mul(expression, deep=False), deep=True, combine="exp")
    expression, box = _bounded(expression, list(errors), ranges, symbols_in(*limits))
    others = [symbol for symbol in symbols_in(expression) if symbol not in errors]
    variables = [*errors, *others]
    if len(others) > _MOST_VARIABLES or not expression.has(*variables):
        return Enclosure()
    own = {key: _outward(*ends) for key, ends in limits.items() if set(variables).issuperset(symbols_in(key))}
    first = np.array([_outward(*box.get(symbol, bounds_of_node(symbol, ranges))) for symbol in variables]).T
    try:
        for key, ends in limits.items():
            with suppress(NotImplementedError):
                _narrow(first, list(errors), key, _outward(*ends), ranges)
        is_open = ~np.isfinite(first).all(axis=0)
        first[:, is_open] = np.reshape([_searched(*ends) for ends in first.T[is_open]], (-1, 2)).T
        search = _Search(expression, list(errors), others, own, first)
    except (NotImplementedError, ZeroDivisionError):
        return Enclosure()
    is_open[: len(errors) * search.is_quadratic] = False
    if len(others) + len(errors) * (not search.is_quadratic) > _MOST_VARIABLES:
        return Enclosure()
    left, point = search.run([first], _WORK[0])
    is_stuck = any(search.halves(each) is None for each in left[-4:])
    if left and point is None and not is_stuck and not is_open.any():
        left, point = _on_two_cores(search, left)
    suspect = {} if point is None else {s: sp.Rational(repr(v)) for s, v in zip(variables, point.tolist(), strict=True)}
    return Enclosure(not left and not is_open.any(), suspect, [variables[i] for i in np.flatnonzero(is_open)])


def _searched(lower: float, upper: float) -> tuple[float, float]:
    """The part of an open range in which a counterexample is looked for."""
    if lower > -np.inf:
        return lower, lower + _SEARCHED
    return (upper - _SEARCHED, upper) if upper < np.inf else (-_SEARCHED, 1.01 * _SEARCHED)


def _on_two_cores(search: _Search, pending: list[Box]) -> tuple[list[Box], Array | None]:
    """The shares do not depend on the machine, so neither does the verdict."""
    shares, results = [pending[0::2], pending[1::2]], []
    if "fork" in multiprocessing.get_all_start_methods() and not multiprocessing.current_process().daemon:
        with suppress(OSError, BrokenExecutor), ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            results = list(pool.map(_continued, [search.arguments] * 2, shares))
    results = results or [search.run(share, _WORK[1]) for share in shares]
    return [box for left, _ in results for box in left], next((p for _, p in results if p is not None), None)


def _outward(lower: sp.Expr, upper: sp.Expr) -> Array:
    ends = np.array([lower, upper], dtype=float)
    inexact = [
        bool(end.is_finite and sp.Rational(value) != end)
        for end, value in zip((lower, upper), ends.tolist(), strict=True)
    ]
    return np.where(inexact, np.nextafter(ends, [-np.inf, np.inf]), ends)


def _narrow(box: Box, errors: list[sp.Symbol], value: sp.Expr, ends: Array, ranges: Ranges) -> None:
    """Where a state is one error plus a bounded reference, its range bounds that error."""
    own = [error for error in errors if value.has(error)]
    if len(own) != 1 or not is_affine(value, own) or not np.isfinite(ends).all():
        return
    slope, (rest, known) = partial_derivative(value, own[0]), _bounded(value.xreplace({own[0]: sp.S.Zero}), [], ranges)
    symbols = symbols_in(rest)
    reach = np.reshape([_outward(*known.get(symbol, bounds_of_node(symbol, ranges))) for symbol in symbols], (-1, 2))
    (reference,) = _Tape([rest], symbols)(_balls(reach.T))
    if slope.is_Rational and (error := (_balls(ends[:, None])[0] - reference) / to_flint(slope)).is_finite():
        i = errors.index(own[0])
        found = np.nextafter([float(error.lower()), float(error.upper())], [-np.inf, np.inf])
        box[:, i] = max(box[0, i], found[0]), min(box[1, i], found[1])


def _bounded(
    expression: sp.Expr, errors: list[sp.Symbol], ranges: Ranges, elsewhere: Sequence[sp.Symbol] = ()
) -> tuple[sp.Expr, dict[sp.Symbol, Any]]:
    """With a symbol for each angle or bounded function that is of signals with no range, and not of the errors."""
    box: dict[sp.Symbol, Any] = {}
    changes: dict[sp.Expr, sp.Expr] = {}
    angles: dict[sp.Expr, sp.Symbol] = {}
    turn = (-sp.Rational(22, 7), sp.Rational(22, 7))
    for node in (each for each in nodes(expression) if isinstance(each, sp.Function) and not each.has(*errors)):
        if all(end.is_finite for symbol in symbols_in(node) for end in bounds_of_node(symbol, ranges)) and isinstance(
            node, _SMOOTH
        ):
            continue
        if isinstance(node, sp.sin | sp.cos):
            angle = angles.setdefault(node.args[0], Auxiliary(f"angle {len(angles)}", real=True))
            changes[node], box[angle] = node.func(angle), turn
        elif all(end.is_finite for end in bounds_of_node(node, ranges)):
            changes[node] = Auxiliary(f"value {len(box)}", real=True)
            box[changes[node]] = bounds_of_node(node, ranges)
    # A symbol that is only ever an angle stays itself, so that a counterexample can name it.
    result = expression.xreplace(changes)
    taken = {*ranges, *elsewhere, *symbols_in(result)}
    own = {angle: s for s, angle in angles.items() if s.is_Symbol and s not in taken and not s.is_nonnegative}
    return result.xreplace(own), box | dict.fromkeys(own.values(), turn)
