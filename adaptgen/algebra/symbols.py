"""Symbols that adaptgen introduces. They differ by type from users' symbols, so no name can collide."""

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of


class Auxiliary(sp.Symbol):
    __slots__ = ()


TIME = Auxiliary("t", nonnegative=True)
DT = Auxiliary("dt", positive=True)
"""The sample time in a law's symbols. It is lowered as the program's own, and never folded into a number."""


def element_name(name: str, index: tuple[int, ...]) -> str:
    return name + "".join(f"[{position}]" for position in index)


def symbol_array(name: str, shape: tuple[int, ...], kind: type = Auxiliary, **assumptions: bool) -> Cells:
    symbols = [kind(element_name(name, index), real=True, **assumptions) for index in np.ndindex(shape)]
    return cells_of(symbols, shape)
