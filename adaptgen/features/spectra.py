"""The scalar kernels: their length scales, the frequencies that sample them, and their closed forms."""

import math
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import read_cells, read_number
from adaptgen.algebra.floats import Array
from adaptgen.errors import ModelError

# Heavy tails would leave one feature too fast for float32. This changes the kernel only within ℓ/1000 of zero.
_FASTEST = 1000
_SMOOTHEST_CLOSED = sp.Rational(21, 2)
_SCALES = (1e-15, 1e15)  # so that a square and its reciprocal are float32 numbers


class Matern:
    """The Matérn kernel, whose functions have every derivative of an order below `nu`.

    ν = 1/2 is the Laplace kernel exp(−‖x − y‖/ℓ), and the Gaussian is the limit of large ν.

    >>> Matern(2.5).polynomial(sp.Symbol("s"))
    s**2/3 + s + 1
    """

    def __init__(self, nu: Any) -> None:
        is_infinite = nu is sp.oo or (isinstance(nu, float) and nu == math.inf)
        self.nu: sp.Expr = sp.oo if is_infinite else read_number(nu, "nu", positive=True)

    def __repr__(self) -> str:
        return {sp.oo: "'gaussian'", sp.S.Half: "'laplace'"}.get(self.nu, f"Matern({float(self.nu):.15g})")

    @property
    def is_gaussian(self) -> bool:
        return self.nu == sp.oo

    def stretches(self, random: np.random.RandomState, count: int) -> Array:
        """What turns normal frequencies into this kernel's, which follow Student's law with 2ν degrees of freedom."""
        if self.is_gaussian:
            return np.ones(count)
        freedom = float(2 * self.nu)
        return np.maximum(random.chisquare(freedom, count) / freedom, _FASTEST**-2) ** -0.5

    def require_closed_form(self) -> None:
        if not (self.is_gaussian or ((self.nu - sp.S.Half).is_Integer and self.nu <= _SMOOTHEST_CLOSED)):
            raise ModelError(
                f"the kernel {self} has no closed form here",
                "choose nu from 0.5, 1.5, ..., 10.5, or use ag.Fourier, which takes any",
            )

    def polynomial(self, s: sp.Symbol, order: int = 0) -> sp.Expr:
        """P, where P(s)·exp(−s) is (−∂/r∂r)^order of the kernel at the scaled distance r.

        s is √(2ν)·r, or r²/2 for the Gaussian.
        """
        if self.is_gaussian:
            return sp.S.One
        if order:
            lower = self.polynomial(s, order - 1)
            return sp.cancel(2 * self.nu * (lower - lower.diff(s)) / s).expand()
        p = int(self.nu)
        return sp.Add(*(sp.binomial(p, i) / sp.ff(2 * p, i) * (2 * s) ** i for i in range(p + 1)))


def read_kernel(kernel: Any, more: str = "") -> Matern:
    named = {"gaussian": sp.oo, "laplace": sp.S.Half}
    if isinstance(kernel, str) and kernel.lower() in named:
        return Matern(named[kernel.lower()])
    if not isinstance(kernel, Matern):
        raise ModelError(f"kernel is {kernel!r}", f'give "gaussian", "laplace" or ag.Matern(nu){more}')
    return kernel


class LengthScales:
    """One length for all arguments, or one for each."""

    def __init__(self, given: Any) -> None:
        cells = read_cells(given, "length_scale").flat
        self.values = tuple(float(read_number(cell, "length_scale", positive=True)) for cell in cells)
        for value in filter(lambda value: not _SCALES[0] <= value <= _SCALES[1], self.values):
            raise ModelError(f"length_scale is {value:g}, which is outside 1e-15 to 1e15", "rescale the arguments")

    def __repr__(self) -> str:
        return str(self.values[0] if len(self.values) == 1 else list(self.values))

    def each(self, arguments: int) -> Array:
        if len(self.values) not in (1, arguments):
            raise ModelError(
                f"length_scale has {len(self.values)} entries for a function of {arguments} arguments",
                "give one length scale, or one for each argument",
            )
        return np.broadcast_to(np.array(self.values), arguments)
