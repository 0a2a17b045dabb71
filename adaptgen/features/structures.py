"""What is known of a function's form. Each is a factor B(x) times a field that a scalar kernel k gives."""

import re
from enum import Enum, auto
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, read_cells
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.features.spectra import Matern

_ROUNDING = 1e-12


class Field(Enum):
    PLAIN = auto()  # k·I
    GRADIENT = auto()  # −∇²k
    SOLENOIDAL = auto()  # ∇²k − I·Δk


class Structure:
    """Outputs that are unrelated."""

    field = Field.PLAIN

    def factor(self, arguments: int, outputs: int) -> Cells | None:
        """B, with a row for each output. None leaves each output its own weights."""
        return None

    def require_smooth(self, kernel: Matern) -> None:
        if self.field is not Field.PLAIN and not kernel.nu > 2:
            raise ModelError(
                f"the structure {self} differentiates the kernel, and {kernel} is too rough for that",
                'use kernel="gaussian", or ag.Matern(nu) with nu above 2',
            )


class _Derived(Structure):
    def __init__(self, name: str, field: Field) -> None:
        self.name, self.field = name, field

    def __repr__(self) -> str:
        return repr(self.name)

    def factor(self, arguments: int, outputs: int) -> Cells:
        fault = ""
        if arguments != outputs:
            fault = "as many outputs as arguments"
        elif self.name == "symplectic" and arguments % 2:
            fault = "an even number of arguments, positions and then momenta"
        elif self.field is Field.SOLENOIDAL and arguments < 2:
            fault = "two arguments or more"
        if fault:
            raise ModelError(
                f"the structure {self} needs {fault}, but the function has {arguments} arguments and {outputs} outputs",
                "correct the unknown function, or leave out structure=",
            )
        return symplectic(outputs) if self.name == "symplectic" else cells_of(sp.eye(outputs))


def symplectic(size: int) -> Cells:
    return map_cells(sp.Integer, np.eye(size, k=size // 2, dtype=int) - np.eye(size, k=-(size // 2), dtype=int))


class Factor(Structure):
    """The function is a known factor times an unknown one: h(x) = B(x)·g(x), and only g is learned.

    B is a scalar, a column with an entry for each output, or a matrix with a row for each.

    >>> Factor([1, sp.Symbol("v")]).factor(arguments=1, outputs=2).shape
    (2, 1)
    """

    def __init__(self, known: Any) -> None:
        self.known = read_cells(known, "the known factor")
        if not (self.known != 0).any():
            raise ModelError(f"the matrix of ag.{type(self).__name__} is zero", "nothing could be learned; correct it")

    def __repr__(self) -> str:
        shown = ", ".join(map(text, self.known.ravel()[:6])) + ", ..." * (self.known.size > 6)
        return f"{type(self).__name__}({shown})"

    def factor(self, arguments: int, outputs: int) -> Cells:
        if not self.known.ndim:
            return cells_of(sp.eye(outputs) * self.known.item())
        if len(self.known) != outputs:
            raise ModelError(
                f"ag.{type(self).__name__} has {len(self.known)} rows for a function of {outputs} outputs",
                "give it a row for each output",
            )
        return self.known.reshape(outputs, -1)


class Decomposable(Factor):
    """The kernel k(x, y)·A, where the positive semidefinite A says how the outputs vary together.

    >>> Decomposable([[1, 2], [2, 4]]).factor(arguments=3, outputs=2).tolist()
    [[1], [2]]
    """

    def __init__(self, matrix: Any) -> None:
        from scipy.linalg.lapack import dpstrf  # slow to import

        super().__init__(matrix)
        remedy = "give a symmetric positive semidefinite matrix of numbers, or its diagonal"
        if not all(cell.is_number for cell in self.known.flat):
            raise ModelError("the matrix of ag.Decomposable is not constant", f"{remedy}; ag.Factor takes signals")
        given = self.known.astype(float)
        given = given if given.ndim == 2 else np.diag(given.ravel())
        if given.shape[0] != given.shape[1]:
            raise ModelError(f"the matrix of ag.Decomposable has shape {given.shape}", remedy)
        # Scaled to a unit diagonal, so that the outputs' units do not decide the rank.
        sizes = np.sqrt(np.where(np.diag(given) > 0, np.diag(given), 1))
        scaled = given / np.outer(sizes, sizes)
        triangle, order, rank, _ = dpstrf(scaled, tol=_ROUNDING, lower=True)
        root = np.tril(triangle)[np.argsort(order), :rank]
        if not np.allclose(root @ root.T, scaled, rtol=0, atol=1e3 * _ROUNDING):
            raise ModelError("the matrix of ag.Decomposable is not symmetric and positive semidefinite", remedy)
        self.matrix = self.known
        rounded = map_cells(lambda entry: sp.Rational(f"{entry:.14g}"), sizes[:, None] * root)
        self.known = rounded if self.matrix.ndim else cells_of(rounded.item())

    def __repr__(self) -> str:
        return repr(Factor(self.matrix)).replace("Factor", "Decomposable", 1)


PLAIN = Structure()
_NAMED: dict[str, Structure] = {
    "decomposable": PLAIN,
    "curl_free": _Derived("curl_free", Field.GRADIENT),
    "divergence_free": _Derived("divergence_free", Field.SOLENOIDAL),
    "symplectic": _Derived("symplectic", Field.GRADIENT),
}


def read_structure(structure: Any) -> Structure:
    if structure is None or isinstance(structure, Structure):
        return structure or PLAIN
    if not isinstance(structure, str) or (name := re.sub("[- ]", "_", structure.lower())) not in _NAMED:
        raise ModelError(
            f"structure is {structure!r}",
            'give "curl_free", "divergence_free", "symplectic", ag.Decomposable(A) or ag.Factor(B)',
        )
    return _NAMED[name]
