"""The tracking objective: lower the rate of a Lyapunov function."""

from typing import Any

import sympy as sp

from adaptgen.algebra.exact import read_cells
from adaptgen.errors import ModelError, caller
from adaptgen.laws.slots import Objective


class Lyapunov(Objective):
    """Estimates descend the speed gradient ∂(dQ/dt)/∂θ̂.

    Q is a function of the error, and may also depend on time, states and unknowns. Leave out the term in
    the estimates' own errors: adaptgen adds it.

    >>> e = sp.Symbol("e", real=True)
    >>> Lyapunov(e**2 / 2, error=e).errors
    (e,)
    """

    def __init__(self, Q: Any, error: Any) -> None:
        self.place = caller()
        function = read_cells(Q, "the Lyapunov function")
        if function.size != 1:
            raise ModelError(
                f"the Lyapunov function has shape {function.shape}, but it must be a scalar",
                "for a vector error write e.dot(P * e) / 2",
            )
        self.function: sp.Expr = function.item()
        parts = error if isinstance(error, list | tuple) else [error]
        self.errors = tuple(cell for part in parts for cell in read_cells(part, "the error").flat)
        if not self.errors or any(cell.is_number for cell in self.errors):
            raise ModelError("the error is constant", "give the signal that should go to zero, such as x - xm")
