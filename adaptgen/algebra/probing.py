"""Seeded points around a start, and the least curvature that a matrix shows at them."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.exact import Cells, symbols_in
from adaptgen.algebra.floats import Array, evaluate

POINTS = 600

Points = dict[sp.Symbol, Array]


def points_near(start: Mapping[sp.Symbol, sp.Expr]) -> Points:
    """Near the start and far from it. Half keep its signs, as a domain often demands."""
    random = np.random.RandomState(0)
    distance = 10 ** random.uniform(-2, 2, POINTS)
    points = {}
    for symbol, value in start.items():
        draws = random.standard_normal(POINTS)
        shifted = float(value) + distance * draws
        scaled = float(value) * np.exp(draws * np.minimum(distance, 3))
        points[symbol] = np.where((np.arange(POINTS) % 2 == 1) & (value != 0), scaled, shifted)
    return points


def inside(rows: Sequence[sp.Expr], points: Points) -> NDArray[np.bool_]:
    """Equalities and rows with other symbols are left out, because no point could be tested against them."""
    known = set(rows)
    tested = [row for row in rows if -row not in known and all(symbol in points for symbol in symbols_in(row))]
    return np.all(
        [np.ones(POINTS, bool), *(np.broadcast_to(evaluate(row, points) <= 0, POINTS) for row in tested)], axis=0
    )


def least_curvature(matrix: Cells, points: Points, rows: Sequence[sp.Expr], defined: Sequence[sp.Expr]) -> Array:
    """At each point the least eigenvalue, after scaling to a unit diagonal. NaN outside the rows or the domain.

    Symbols that the points lack are given everyday values.
    """
    others = [symbol for symbol in symbols_in(*matrix.flat, *defined) if symbol not in points]
    usable = inside(rows, points)
    points = points | {symbol: np.random.RandomState(i).uniform(0.1, 1, POINTS) for i, symbol in enumerate(others)}
    for expression in defined:
        usable &= np.isfinite(evaluate(expression, points))
    values = np.zeros((POINTS, matrix.size))
    for position in np.flatnonzero(matrix != 0):
        values[:, position] = evaluate(matrix.flat[position], points)
    usable &= np.isfinite(values).all(axis=1)
    least = np.full(POINTS, np.nan)
    if matrix.ndim == 1:
        least[usable] = np.sign(values[usable]).min(axis=1)
    else:
        matrices = values[usable].reshape(-1, *matrix.shape)
        sizes = np.sqrt(np.maximum(np.abs(matrices).diagonal(axis1=1, axis2=2), 1e-150))
        least[usable] = np.linalg.eigvalsh(np.clip(matrices / sizes[:, :, None] / sizes[:, None], -1e9, 1e9))[:, 0]
    return least
