"""The Euclidean geometry: a constant gain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, read_cells, symbols_in
from adaptgen.algebra.matrices import compact, exact_matrix, lowest_direction
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError, caller
from adaptgen.laws.slots import Chart, Geometry, Group

_MOST_MINORS = 4  # of a larger matrix, only the diagonal is checked as it is retuned
_REMEDY = "give a positive number, a list of them, or a symmetric positive definite matrix"


class Gain(Geometry):
    """dθ̂/dt = −Γ·gradient, for a scalar, a diagonal (a list) or a full matrix Γ. Tunables are allowed.

    >>> Gain([[2, 0], [0, 5]]).entries
    array([2, 5], dtype=object)
    """

    def __init__(self, gain: Any = 1) -> None:
        self.place = caller()
        entries = read_cells(gain, "the gain")
        if entries.ndim == 2 and len(entries) > 1:
            entries = compact(_symmetric(entries))
        self.entries: Cells = entries.reshape(()) if entries.size == 1 else entries.squeeze()
        if all(entry.is_number for entry in entries.flat):
            self._require_definite({})

    def check(self, group: Group) -> None:
        size, tunables = len(group.symbols), group.tunables
        if self.entries.ndim and len(self.entries) != size:
            raise ModelError(
                f"the gain has {len(self.entries)} rows, but the estimates have {size} elements",
                "give a scalar, or one row for each element in the order that the estimates are listed",
                self.place,
            )
        for entry in self.entries.flat:
            if not entry.xreplace(tunables).is_number:
                raise ModelError(f"the gain {text(entry)} is not constant", "use numbers and tunables", self.place)
        self._require_definite(tunables)
        group.rely_on(
            *(entry > 0 for entry in (self.entries.diagonal() if self.entries.ndim == 2 else self.entries.flat))
        )
        if self.entries.ndim == 2 and size <= _MOST_MINORS and symbols_in(*self.entries.flat):
            group.rely_on(*(sp.Matrix(self.entries[:k, :k]).det("berkowitz") > 0 for k in range(2, size + 1)))

    def chart(self, group: Group) -> Chart:
        return Chart(self.entries if self.entries.ndim else group.spread(self.entries, "the gain"))

    def _require_definite(self, tunables: Mapping[sp.Symbol, sp.Expr]) -> None:
        values = map_cells(lambda entry: entry.xreplace(tunables), self.entries)
        if values.ndim < 2:
            for entry, value in zip(self.entries.flat, values.flat, strict=True):
                if value.is_positive is not True:
                    raise ModelError(
                        f"the gain is not positive definite: it holds {_both(entry, value)}", _REMEDY, self.place
                    )
        elif not all(v.is_real for v in values.flat) or lowest_direction(exact_matrix(values))[0] < 1:
            raise ModelError("the gain matrix is not positive definite", _REMEDY, self.place)


def _both(entry: sp.Expr, value: sp.Expr) -> str:
    return text(entry) if entry == value else f"{text(entry)} = {text(value)}"


def _symmetric(entries: Cells) -> Cells:
    """The matrix without the last-digit asymmetry that inverting one in floating point leaves."""
    if entries.shape[0] != entries.shape[1]:
        raise ModelError(f"the gain has shape {entries.shape}, which is not square", _REMEDY)
    for i, j in zip(*np.nonzero(entries != entries.T), strict=True):
        asymmetry = (entries[i, j] - entries[j, i]) ** 2 - entries[i, i] * entries[j, j] / 10**24
        if asymmetry.is_nonpositive is not True:
            raise ModelError(
                f"the gain matrix is not symmetric positive definite: entries ({i}, {j}) and ({j}, {i}) differ", _REMEDY
            )
    return cells_of((entries + entries.T) / 2)
