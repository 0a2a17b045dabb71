"""The geometry whose metric is the information in the data so far."""

from copy import copy
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, read_cells
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Chart, Geometry, Group, Show, listing, read_scalar


class LeastSquares(Geometry):
    """After sample k the estimates minimise Σ forgetting^(k−j)·residualⱼ² + forgetting^k·|θ − θ₀|²/covariance.

    `covariance` is one number, one for each element, or `sympy.oo` for no prior. It is 10⁶ by default. Beside a
    Lyapunov function it is also the first gain, at which that would be unstable, so there the default is 0.1/dt.
    """

    def __init__(self, forgetting: Any = 1, covariance: Any = None) -> None:
        self.is_default, self.is_tracking = covariance is None, False
        self.forgetting: sp.Expr = read_scalar(forgetting, "the forgetting factor")
        covariance = read_cells(10**6 if self.is_default else covariance, "the covariance", infinite=True)
        if covariance.ndim == 2 and min(covariance.shape) > 1:
            if covariance.shape[0] != covariance.shape[1] or (covariance != np.diag(covariance.diagonal())).any():
                raise ModelError("the covariance is not diagonal", "give one number, or one for each element")
            covariance = covariance.diagonal()
        self.covariance = covariance
        for value in covariance.flat:
            if not (value.is_number and value.is_extended_positive):
                raise ModelError(f"the covariance is {text(value)}", "give a positive number, or sp.oo for no prior")

    def for_tracking(self) -> "LeastSquares":
        other = copy(self)
        other.is_tracking = True
        return other

    def prior(self, group: Group) -> Cells:
        """The first covariance of each element."""
        gentle = self.is_default and self.is_tracking
        return group.spread(cells_of(1 / (10 * group.dt)) if gentle else self.covariance, "the covariance")

    def check(self, group: Group) -> None:
        self.prior(group)
        if not 0 < (value := group.nominal(self.forgetting, "the forgetting factor")) <= 1:
            raise ModelError(
                f"the forgetting factor is {text(value)}", "give the share that each sample keeps, above 0 and up to 1"
            )
        group.rely_on(self.forgetting > 0, self.forgetting <= 1)

    def chart(self, group: Group) -> Chart:
        """The metric is the information, which the design adds."""
        return Chart(np.full(len(group.symbols), sp.S.One))

    def describe(self, show: Show) -> str:
        fading = "" if self.forgetting == 1 else f", forgetting {show(self.forgetting)} per sample"
        first = "0.1 / dt" if self.is_default and self.is_tracking else listing(self.covariance, show)
        return f"least squares, from the covariance {first}{fading}"
