"""The inertial tuner: the gradient accelerates the estimates."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, read_cells
from adaptgen.algebra.matrices import as_square, compact, exact_matrix, inverse, lowest_direction
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Group, Show, Slot, listing


class Inertia(Slot):
    """mass·dν/dt + damping·ν = −Γ·gradient, with ν = dθ̂/dt starting at zero.

    Each is a scalar, a list (the diagonal) or a matrix. With the default damping, `mass` is the time constant in
    seconds with which the law's velocity is smoothed.
    """

    def __init__(self, mass: Any, damping: Any = 1) -> None:
        self.mass, self.damping = read_cells(mass, "the mass"), read_cells(damping, "the damping")

    def matrices(self, group: Group, gain: Cells) -> tuple[Cells, Cells]:
        """Γ⁻¹·mass and Γ⁻¹·damping, or their diagonals: the M and D of M·dν/dt + D·ν = −gradient."""
        found, metric = [], inverse(gain)
        for given, what, least in ((self.mass, "the mass", 1), (self.damping, "the damping", 0)):
            if given.ndim == 2 and given.size > 1 and given.shape != (len(gain),) * 2:
                raise ModelError(f"{what} has shape {given.shape}", f"give a scalar, a list or {len(gain)} rows")
            cells = given if given.ndim == 2 and given.size > 1 else group.spread(given, what)
            product = (
                metric * cells if metric.ndim == cells.ndim == 1 else compact(as_square(metric) @ as_square(cells))
            )
            values = map_cells(lambda entry, what=what: group.nominal(entry, what), product)
            if values.ndim == 1:
                sign = min(map(sp.sign, values))
            else:
                sign = lowest_direction(exact_matrix(values))[0] if np.array_equal(values, values.T) else -1
            if sign < least:
                raise ModelError(
                    f"{what}, divided by the gain, is not symmetric positive {'semi' * (not least)}definite",
                    "give a positive scalar, or a list or a symmetric matrix beside a scalar gain",
                )
            found.append(cells_of(product))
        mass, damping = found if found[0].ndim == found[1].ndim else map(as_square, found)
        return mass, damping

    def describe(self, show: Show) -> str:
        mass, damping = listing(self.mass, show), listing(self.damping, show)
        return f"inertia: the law sets mass * acceleration + damping * velocity, with mass {mass} and damping {damping}"
