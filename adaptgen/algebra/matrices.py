"""Exact linear algebra on matrices of rationals."""

import warnings
from itertools import combinations_with_replacement
from typing import Any

import flint
import numpy as np
import sympy as sp
from numpy.typing import NDArray
from sympy.utilities.iterables import connected_components

from adaptgen.algebra.exact import Cells, cells_of, map_cells, rational, read_cells
from adaptgen.algebra.normal_form import from_flint, normal_form, to_flint
from adaptgen.errors import ModelError

ExactMatrix = Any  # flint.fmpq_mat

_LARGEST_EXACT = 32


def exact_matrix(cells: Cells) -> ExactMatrix:
    """An irrational entry, such as sqrt(2), is taken at the float that generated code holds for it."""
    rows = [[cell if cell.is_Rational else rational(float(cell)) for cell in row] for row in cells]
    return flint.fmpq_mat([[to_flint(cell) for cell in row] for row in rows])


def inverse(matrix: Cells) -> Cells:
    """Of a square matrix, or of a diagonal."""
    if matrix.ndim < 2:
        return cells_of(1 / matrix)
    if all(entry.is_Rational for entry in matrix.flat):
        return map_cells(from_flint, cells_of(exact_matrix(matrix).inv().tolist()))
    return map_cells(lambda entry: normal_form(entry).expression(), cells_of(sp.Matrix(matrix).inv()))


def as_square(matrix: Cells) -> Cells:
    """A square matrix as it is, and a diagonal as its matrix."""
    return matrix if matrix.ndim == 2 else np.where(np.eye(len(matrix), dtype=bool), matrix, sp.S.Zero)


def compact(matrix: Cells) -> Cells:
    """The diagonal of a matrix that has nothing else, and any other as it is."""
    diagonal = matrix.ndim == 2 and np.count_nonzero(matrix != 0) == np.count_nonzero(np.diag(matrix) != 0)
    return np.diag(matrix) if diagonal else matrix


def lowest_direction(matrix: ExactMatrix) -> tuple[int, list[sp.Rational]]:
    """The sign of the least eigenvalue of a symmetric matrix, by LDLᵀ, and a witness unless it is 1.

    The witness v is not zero, and vᵀMv has that sign.
    """
    size = matrix.nrows()
    rows = [{j: value for j, value in enumerate(row) if value} for row in matrix.tolist()]
    eliminated: list[int] = []
    null: dict[int, Any] = {}

    def lifted(direction: dict[int, Any]) -> list[sp.Rational]:
        for i in reversed(eliminated):
            direction[i] = -sum(value * direction.get(j, 0) for j, value in rows[i].items() if j > i) / rows[i][i]
        return [from_flint(flint.fmpq(direction.get(i, 0))) for i in range(size)]

    for i, row in enumerate(rows):
        pivot = row.get(i, 0)
        coupled = {j: value for j, value in row.items() if j > i and value}
        if pivot < 0:
            return -1, lifted({i: 1})
        if pivot == 0 and coupled:
            j, value = next(iter(coupled.items()))
            return -1, lifted({i: -(rows[j].get(j, 0) + 1) / (2 * value), j: 1})
        if pivot == 0:
            null = {i: 1}
            continue
        eliminated.append(i)
        for j, value in coupled.items():
            ratio = value / pivot
            for k, other in coupled.items():
                if k >= j:
                    rows[j][k] = rows[j].get(k, 0) - ratio * other
    return (0, lifted(null)) if null else (1, [])


def lyapunov_matrix(A: Any, Q: Any = None) -> sp.Matrix:
    """The symmetric P with AᵀP + PA = −Q. Q is the identity by default.

    P is positive definite only if A is stable. That is left to the verifier, which does not rely on P
    being exact.

    >>> lyapunov_matrix([[0, 1], [-2, -3]])
    Matrix([
    [5/4, 1/4],
    [1/4, 1/4]])
    """
    dynamics = np.atleast_2d(read_cells(A, "A"))
    size = len(dynamics)
    weight = np.atleast_2d(read_cells(sp.eye(size) if Q is None else Q, "Q"))
    if dynamics.shape != (size, size) or weight.shape != (size, size):
        raise ModelError(
            f"lyapunov_matrix got A of shape {dynamics.shape} and Q of shape {weight.shape}",
            "give square matrices of one size",
        )
    weight = (weight + weight.T) / 2
    numeric = all(cell.is_number for cell in (*dynamics.flat, *weight.flat))
    solution = _solve_numbers(dynamics, weight) if numeric else None
    if solution is None and (size <= _LARGEST_EXACT or not numeric):
        solution = _solve_exactly(dynamics, weight, numeric)
    if solution is None:
        raise ModelError(
            "AᵀP + PA = −Q has no unique solution, because two eigenvalues of A add up to zero or nearly so",
            "give an A whose eigenvalues all have negative real parts",
        )
    return solution


def _solve_numbers(dynamics: Cells, weight: Cells) -> sp.Matrix | None:
    """The solution in floats, unless the problem is too ill-conditioned for floats to hold it."""
    import scipy.linalg  # slow to import, and most commands never get here

    A, Q = exact_matrix(dynamics), exact_matrix(weight)

    def residual(P: ExactMatrix) -> NDArray[np.float64]:
        return np.array((A.transpose() * P + P * A + Q).tolist(), dtype=float)

    # Refining against exact residuals gives correctly rounded entries, whatever LAPACK is installed.
    refined = A * 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(4):
            change = scipy.linalg.solve_continuous_lyapunov(dynamics.astype(float).T, -residual(refined))
            if not np.abs(change).max() < 1e150:
                return None
            refined += exact_matrix(map_cells(sp.Rational, (change + change.T) / 2))
    values = np.array(refined.tolist(), dtype=float)
    values[np.abs(values) < 1e-25 * np.abs(values).max()] = 0
    rounded = map_cells(rational, values)
    accurate = np.abs(residual(exact_matrix(rounded))).max() <= 1e-6 * np.abs(weight.astype(float)).max()
    return sp.Matrix(rounded) if accurate else None


def _solve_exactly(dynamics: Cells, weight: Cells, numeric: bool) -> sp.Matrix | None:
    """One linear equation for each entry on or above the diagonal."""
    size = len(dynamics)
    entries = list(combinations_with_replacement(range(size), 2))
    place = {pair: k for k, entry in enumerate(entries) for pair in (entry, entry[::-1])}
    system = np.full((len(entries), len(entries)), sp.S.Zero)
    for row, (i, j) in enumerate(entries):
        for k in range(size):
            system[row, place[k, j]] += dynamics[k, i]
            system[row, place[i, k]] += dynamics[k, j]
    right = cells_of([[-weight[entry]] for entry in entries])
    if numeric:
        try:
            values = list(map(from_flint, exact_matrix(system).solve(exact_matrix(right)).entries()))
        except ZeroDivisionError:
            return None
    else:
        unknowns = sp.symbols(f"p:{len(entries)}", cls=sp.Dummy)
        values = next(iter(sp.linsolve((sp.Matrix(system), sp.Matrix(right)), unknowns)), unknowns)
        if sp.Tuple(*values).has(*unknowns):
            return None
    return sp.Matrix(size, size, lambda i, j: values[place[i, j]])


def connected(links: NDArray[np.bool_]) -> list[list[int]]:
    """The groups of indices that the true entries of a square matrix join."""
    edges = list(zip(*(axis.tolist() for axis in np.nonzero(links)), strict=True))
    return [sorted(group) for group in connected_components((list(range(len(links))), edges))]
