"""Reading a recipe's arguments as sympy matrices: signals, positive constants and linear models."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.matrices import as_square, exact_matrix
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.model.reading import fitted


def column(m: Model, value: Any, what: str) -> sp.Matrix:
    """A scalar, a vector or a list of those, with any outputs written out. None has no rows."""
    parts = [] if value is None else value if isinstance(value, list | tuple) else [value]
    cells = [cell for part in parts for cell in m.read(part, what).flat]
    outputs = m.values(Role.OUTPUT)
    while not outputs.keys().isdisjoint(symbols_in(*cells)):
        cells = [cell.xreplace(outputs) for cell in cells]
    return sp.Matrix(len(cells), 1, cells)


def sized(m: Model, value: Any, what: str, size: int) -> sp.Matrix:
    """A column of that size. One scalar serves for every element."""
    return sp.Matrix(fitted(cells_of(list(column(m, value, what))).squeeze(), (size,), what))


def declared(m: Model, value: Any, what: str, *roles: Role) -> sp.Matrix:
    """A column of distinct symbols of those kinds."""
    symbols, remedy = column(m, value, what), f"give each {' or '.join(role.value for role in roles)} once"
    for cell in filter(lambda cell: m.role_of(cell) not in roles, symbols):
        actual = f"declared as {m.owner[cell].role.value}" if cell in m.owner else "not a declared symbol"
        raise ModelError(f"{what} holds {text(cell)}, which is {actual}", remedy)
    if not symbols.rows or len(set(symbols)) < symbols.rows:
        raise ModelError(f"{what} is empty or holds a symbol twice", remedy)
    return symbols


def nominal(m: Model, matrix: sp.Matrix, what: str) -> sp.Matrix:
    """The numbers that a constant matrix holds, with tunables at their declared values."""
    numbers = matrix.xreplace(m.values(Role.TUNABLE))
    for symbol in symbols_in(*numbers):
        raise ModelError(f"{what} depends on {symbol}", "write it in numbers and tunables")
    return numbers


def positive(m: Model, value: Any, what: str, size: int) -> sp.Matrix:
    values = sized(m, value, what, size)
    if not all(number > 0 for number in nominal(m, values, what)):
        raise ModelError(f"{what} is {value}, which is not positive", "give positive numbers or tunables")
    return values


def square(m: Model, value: Any, what: str, size: int) -> sp.Matrix:
    """A constant matrix, given whole, as its diagonal or as a multiple of the identity."""
    cells = m.read(value, what)
    matrix = sp.Matrix(as_square(fitted(cells, (size, size) if cells.ndim == 2 else (size,), what)))
    nominal(m, matrix, what)
    return matrix


def linear_model(m: Model, system: Any, what: str, states: int, inputs: int) -> tuple[sp.Matrix, sp.Matrix]:
    """A and B of a continuous-time model. Without inputs, B is not read."""
    if hasattr(system, "A") and hasattr(system, "B"):
        # python-control marks continuous time with 0 or None, and scipy with None.
        if getattr(system, "dt", None):
            raise ModelError(
                f"{what} is in discrete time, with dt = {system.dt}",
                "give the continuous-time model; adaptgen samples it at the model's dt",
            )
        system = (system.A, system.B)
    if not isinstance(system, tuple | list) or len(system) != 2:
        raise ModelError(
            f"{what} is a {type(system).__name__}, which is not a state-space model",
            "give a StateSpace of python-control or scipy, or a pair (A, B), in the coordinates of x",
        )

    def read(value: Any, name: str, columns: int) -> sp.Matrix:
        cells = np.atleast_1d(m.read(value, f"{name} of {what}"))
        matrix = sp.Matrix(cells).T if cells.ndim == states == 1 else sp.Matrix(cells)
        if matrix.shape != (states, columns):
            raise ModelError(
                f"{name} of {what} is {matrix.rows} by {matrix.cols}, but {states} by {columns} is needed",
                "give it a state for each element of x, and an input for each element of r",
            )
        nominal(m, matrix, f"{name} of {what}")
        return matrix

    return read(system[0], "A", states), read(system[1], "B", inputs) if inputs else sp.zeros(states, 0)


def require_stable(m: Model, A: sp.Matrix, what: str, remedy: str) -> None:
    # Enclosures of the exact roots, because floats can put a pole at zero on either side of it.
    roots = exact_matrix(cells_of(nominal(m, A, what).tolist())).charpoly().complex_roots()
    if unstable := [complex(pole) for pole, _ in roots if not pole.real < 0]:
        pole = max(unstable, key=lambda each: (each.real, each.imag))
        shown = f"{pole.real:.4g}" + f" ± {abs(pole.imag):.4g}j" * bool(pole.imag)
        raise ModelError(f"{what} is not stable: it has a pole at {shown}", remedy)
