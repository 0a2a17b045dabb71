"""The exact step of z' = A z + w with w held: z += Ψ z', where Ψ is the integral of exp(A s) over the step.

Unlike an explicit method, it is stable however fast the poles are, and adds no energy to an oscillator.
"""

import flint
import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.algebra.matrices import exact_matrix
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import SAMPLE_TIME, Expr, View


def linear_hold(builder: Builder, name: str, dynamics: Cells, dt: sp.Expr, rate: View) -> Expr:
    """The change of z over one sample, given its rate at the start."""
    size = len(dynamics)
    identity, zeros = cells_of(sp.eye(size)), cells_of(sp.zeros(size, 2 * size))
    augmented = exact_matrix(np.vstack([np.hstack([dynamics, identity]), zeros]) * dt)
    # Ball arithmetic gives the same bits on every machine, which LAPACK does not.
    with flint.ctx.workprec(160):
        exponential = flint.arb_mat(augmented).exp()
    hold = np.array([[float(exponential[i, size + j].mid()) for j in range(size)] for i in range(size)])
    hold[np.abs(hold) < 1e-24 * np.abs(hold).max()] = 0  # no effect in float64, and denormal in float32
    name, note = f"{name}_hold", "integral of exp(A s) over one sample"
    if np.count_nonzero(dynamics != 0) > np.count_nonzero(np.diag(dynamics) != 0):
        return builder.table(name, hold, meaning=identity * SAMPLE_TIME, note=note) @ rate
    diagonal = np.diag(hold) if len(set(np.diag(hold))) > 1 else np.array(hold[0, 0])
    return builder.table(name, diagonal, meaning=np.full(diagonal.shape, SAMPLE_TIME), note=note) * rate
