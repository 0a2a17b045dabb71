"""The tracking objective that a contraction metric gives: lower the rate of the Riemannian energy."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import read_cells, read_count, read_number
from adaptgen.algebra.matrices import as_square
from adaptgen.algebra.normal_form import normal_form
from adaptgen.errors import ModelError
from adaptgen.laws.lyapunov import Lyapunov
from adaptgen.numerics.geodesic import DEGREE, ITERATIONS


class Contraction(Lyapunov):
    """Q is the energy of the shortest curve from the error to zero in the metric M: eᵀMe, if M is constant along it.

    M is a scalar, a diagonal or a matrix, in time, signals and states. Where it varies with the error, each step
    finds the curve as a polynomial of this `degree`, in at most `iterations` trials. `rate` is the λ for which the
    verifier checks Ṁ + AᵀM + MA ⪯ −2λM, A being the Jacobian of the error's dynamics.

    >>> e = sp.Symbol("e", real=True)
    >>> Contraction(3, error=e, rate=1).function
    3*e**2
    """

    def __init__(
        self, M: Any, error: Any, rate: Any = None, degree: int = DEGREE, iterations: int = ITERATIONS
    ) -> None:
        super().__init__(0, error)
        size, metric = len(self.errors), read_cells(M, "the metric")
        if metric.shape not in ((), (size,), (size, size)):
            raise ModelError(
                f"the metric has shape {metric.shape} for an error of {size} elements",
                "give a scalar, a diagonal or a square matrix of that size",
            )
        self.metric = as_square(metric if metric.ndim else np.full(size, metric.item()))
        if (self.metric != self.metric.T).any():
            if not all(
                normal_form(a - b).is_zero or _alike(a, b)
                for a, b in zip(self.metric.flat, self.metric.T.flat, strict=True)
            ):
                raise ModelError("the metric is not symmetric", "give (M + M.T) / 2")
            self.metric = (self.metric + self.metric.T) / 2
        pairs = np.argwhere(self.metric != 0).tolist()
        self.function = sp.Add(*(self.metric[i, j] * self.errors[i] * self.errors[j] for i, j in pairs))
        self.rate = None if rate is None else read_number(rate, "the rate of contraction", positive=True)
        self.degree, self.iterations = (
            read_count(degree, "degree", 1, 16),
            read_count(iterations, "iterations", 0, 1000),
        )


def _alike(a: sp.Expr, b: sp.Expr) -> bool:
    """A solver's symmetric matrix is so only to rounding."""
    return bool(a.is_number and b.is_number and abs(a - b) <= 1e-9 * abs(a + b) + 1e-14)
