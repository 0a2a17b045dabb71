"""The geometry whose metric is the information in the data so far."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import map_cells, read_cells
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Chart, Geometry, Group, Show, listing, read_scalar

NO_PRIOR = sp.Integer(10**12)
"""The covariance that stands for an infinite one where forgetting or a memory needs a floor."""


class LeastSquares(Geometry):
    """After sample k the estimates minimise Σ forgetting^(k−j)·residualⱼ² + forgetting^k·|θ − θ₀|²/covariance.

    `covariance` is one number, one for each element, or `sympy.oo` for no prior.
    """

    def __init__(self, forgetting: Any = 1, covariance: Any = 1e6) -> None:
        self.forgetting: sp.Expr = read_scalar(forgetting, "the forgetting factor")
        covariance = read_cells(covariance, "the covariance", infinite=True)
        if covariance.ndim == 2 and min(covariance.shape) > 1:
            if covariance.shape[0] != covariance.shape[1] or (covariance != np.diag(covariance.diagonal())).any():
                raise ModelError("the covariance is not diagonal", "give one number, or one for each element")
            covariance = covariance.diagonal()
        self.covariance = covariance
        for value in covariance.flat:
            if not (value.is_number and value.is_extended_positive):
                raise ModelError(f"the covariance is {text(value)}", "give a positive number, or sp.oo for no prior")

    def check(self, group: Group) -> None:
        group.spread(self.covariance, "the covariance")
        if not 0 < (value := group.nominal(self.forgetting, "the forgetting factor")) <= 1:
            raise ModelError(
                f"the forgetting factor is {text(value)}", "give the share that each sample keeps, above 0 and up to 1"
            )

    def chart(self, group: Group) -> Chart:
        """For a fit to a memory, in which the last estimates are the prior. Otherwise the design adds the metric."""
        covariance = group.spread(self.covariance, "the covariance")
        return Chart(map_cells(lambda value: min(value, NO_PRIOR) / group.dt**2, covariance))

    def describe(self, show: Show) -> str:
        fading = "" if self.forgetting == 1 else f", forgetting {show(self.forgetting)} per sample"
        return f"least squares, from the covariance {listing(self.covariance, show)}{fading}"
