"""Looking for a point at which a claim fails. Floats find it, and high precision confirms it."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.verification.loop import Loop

Point = dict[sp.Symbol, sp.Expr]

POINTS = 4000
_CONFIRMATIONS = 12


class Samples:
    """Seeded points in the declared ranges, for the symbols of some expressions in error coordinates.

    Tunables are at their declared values, and unknowns at their true ones unless they have a range or
    are meant to be learned.
    """

    def __init__(self, loop: Loop, expressions: Sequence[sp.Expr]) -> None:
        self.loop = loop
        self._random = np.random.RandomState(0)
        # Shared, so that all errors are small at once. The last points go far enough for any term to dominate.
        self._error_decades = self._random.uniform(-7, 3, POINTS)
        self._error_decades[-POINTS // 8 :] = self._random.uniform(-30, 30, POINTS // 8)
        coordinates = loop.coordinates
        symbols = symbols_in(*expressions, loop.domain, *coordinates.replaced.values(), *coordinates.replaced)
        columns = {symbol: self._draw(symbol) for symbol in symbols}
        # Half of the points are drawn as errors, to get close to zero, and half as states, to fill their ranges.
        as_states = np.arange(POINTS) % 2 == 1
        for error in loop.errors if any(state in loop.subject.ranges for state in coordinates.replaced) else []:
            columns[error] = np.where(as_states, evaluate(coordinates.definitions[error], columns), columns[error])
        columns |= {state: evaluate(value, columns) for state, value in coordinates.replaced.items()}
        inside = np.broadcast_to(~np.isnan(evaluate(loop.domain, columns)), POINTS).copy()
        for state in coordinates.replaced.keys() & loop.subject.ranges.keys():
            lower, upper = map(float, loop.subject.ranges[state])
            inside &= (lower <= columns[state]) & (columns[state] <= upper)
        self.columns = {symbol: column[inside] for symbol, column in columns.items()}
        self.count = int(inside.sum())

    def values(self, expression: sp.Expr) -> Array:
        return np.broadcast_to(evaluate(expression, self.columns), self.count)

    def point(self, index: int, errors: Sequence[sp.Expr] | None = None, given: Point | None = None) -> Point | None:
        """A sample in exact numbers, with other errors if given. None if that leaves the ranges."""
        subject, replaced = self.loop.subject, self.loop.coordinates.replaced
        point = {symbol: sp.Rational(repr(float(column[index]))) for symbol, column in self.columns.items()}
        point |= {s: value for s, value in subject.nominal.items() if s in point and float(value) == float(point[s])}
        point |= zip(self.loop.errors, errors, strict=True) if errors else ()
        point |= given or {}
        point |= {state: value.xreplace(point) for state, value in replaced.items()}
        ranged = ((point[state], *subject.ranges[state]) for state in replaced if state in subject.ranges)
        inside = all(value.is_real and lower <= value <= upper for value, lower, upper in ranged)
        return point if inside and sign_at(self.loop.domain, point) is not None else None

    def completed(self, part: Point) -> Point | None:
        """A point with these values, if samples could have them."""
        own = {symbol: value for symbol, value in part.items() if symbol in self.columns and value.is_Rational}
        ranges = self.loop.subject.ranges
        fixed = self.loop.subject.nominal.keys() - ranges.keys() - self.loop.claimed
        signed = all((value > 0 or not s.is_positive) and (value < 0 or not s.is_negative) for s, value in own.items())
        inside = signed and all(ranges[s][0] <= value <= ranges[s][1] for s, value in own.items() if s in ranges)
        return self.point(0, given={s: v for s, v in own.items() if s not in fixed}) if self.count and inside else None

    def along(self, direction: Sequence[sp.Expr]) -> Iterator[Point]:
        """Points whose errors are ever smaller multiples of a direction."""
        largest = max(map(abs, direction))
        for index, shrink in enumerate((1, 10, 10**2, 10**4, 10**6, 10**9)[: self.count]):
            if point := self.point(index, [entry / largest / shrink for entry in direction]):
                yield point

    def where_not_zero_at_rest(self, expression: sp.Expr) -> Point | None:
        suspects = islice(np.flatnonzero(abs(self.values(expression)) > 0).tolist(), _CONFIRMATIONS)
        points = filter(None, (self.point(index, list(self.loop.at_rest.values())) for index in suspects))
        return next((point for point in points if sign_at(expression, point)), None)

    def where_negative(self, expression: sp.Expr) -> Point | None:
        suspects = islice(np.flatnonzero(self.values(expression) < 0).tolist(), _CONFIRMATIONS)
        points = filter(None, map(self.point, suspects))
        return next((point for point in points if sign_at(expression, point) == -1), None)

    def _draw(self, symbol: sp.Symbol) -> Array:
        subject, random = self.loop.subject, self._random
        lower, upper = map(float, subject.ranges.get(symbol, (-sp.oo, sp.oo)))
        nominal = subject.nominal.get(symbol)
        if nominal is not None and symbol not in subject.ranges and symbol not in self.loop.claimed:
            return np.full(POINTS, float(nominal))
        # Early points are of everyday size, so that a counterexample is easy to read if one can be.
        spread = np.linspace(0, 1, POINTS) ** 0.5
        decades = self._error_decades if symbol in self.loop.errors else random.uniform(-2, 2, POINTS)
        values = random.standard_normal(POINTS) * 10 ** (spread * decades)
        lower, upper = (
            max(lower, 0) if symbol.is_nonnegative else lower,
            min(upper, 0) if symbol.is_negative else upper,
        )
        if np.isfinite([lower, upper]).all():
            values = random.uniform(1.1 * lower - 0.1 * upper, 1.1 * upper - 0.1 * lower, POINTS)
        elif np.isfinite([lower, upper]).any():
            values = lower + abs(values) if np.isfinite(lower) else upper - abs(values)
        digits = 2 - np.floor(np.log10(abs(values) + (values == 0)))  # three significant ones
        scale = 10.0 ** abs(digits)
        values = np.clip(
            np.where(digits >= 0, np.round(values * scale) / scale, np.round(values / scale) * scale), lower, upper
        )
        if symbol.is_nonzero:
            values[values == 0] = upper / 1000 if symbol.is_positive else lower / 1000
        if nominal is not None and lower <= nominal <= upper:
            values[: POINTS // 2] = float(nominal)  # the plant that was simulated is the most telling one
        return values


def sign_at(expression: sp.Expr, point: Point) -> int | None:
    """The sign of the expression at a point, or None where it has no real value or is too close to call."""
    try:
        value = expression.xreplace(point)
        value = value if value.is_Rational else value.evalf(30, strict=True)
    except (TypeError, ValueError, ArithmeticError):
        return None
    return int(sp.sign(value)) if value.is_real and value.is_Number else None


def named(point: Point) -> dict[str, float]:
    return {symbol.name: float(value) for symbol, value in sorted(point.items(), key=lambda item: item[0].name)}
