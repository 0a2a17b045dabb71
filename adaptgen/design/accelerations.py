"""A mechanical plant's accelerations in a simulation, from a Cholesky solve."""

from collections.abc import Callable

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import cells_of, map_cells
from adaptgen.model.lagrangian import LargePlant
from adaptgen.model.mechanics import Plant
from adaptgen.numerics.quadratic import inverse_root
from adaptgen.program.nodes import ZERO, Apply, Span, select
from adaptgen.scalar.lowering import Lowering

Simulate = Callable[[sp.Expr], sp.Expr]


def accelerate(lowering: Lowering, plant: Plant, simulate: Simulate) -> None:
    """Binds them at the states as those are bound. They are NaN where the mass matrix is not positive definite."""
    builder, mechanism, size = lowering.builder, plant.mechanism, len(plant.mechanism.q)
    if isinstance(plant, LargePlant):
        cells = {
            "q": mechanism.q,
            "v": mechanism.v,
            "parameters": mechanism.parameters,
            "signals": cells_of(plant.dynamics.signals),
        }
        both = plant.dynamics.dynamics(
            builder, {key: lowering.let(key, map_cells(simulate, each)) for key, each in cells.items() if each.size}
        )
        mass = builder.let("mass", both[Span(0, size)])
        push = builder.let("push", lowering.lower("forces", map_cells(simulate, mechanism.forces)) - both[size])
    else:
        mass = lowering.let("mass", map_cells(simulate, mechanism.mass))
        push = lowering.let(
            "push", map_cells(simulate, mechanism.forces - mechanism.coriolis @ mechanism.v - mechanism.gravity)
        )
    root = builder.let("mass_root", ZERO, mass.shape)
    failure = builder.let("failure", select(inverse_root(builder, mass, root), ZERO, Apply("nan")))
    lowering.bind(
        mechanism.accelerations, builder.let("acceleration", builder.let("whitened", root @ push) @ root + failure)
    )


def roughly(plant: Plant, simulate: Simulate) -> dict[sp.Symbol, sp.Expr]:
    """Each acceleration as if nothing were coupled, which is enough to tell switches and time scales by."""
    mechanism = plant.mechanism
    rates = mechanism.forces if mechanism.is_large else (mechanism.forces - mechanism.gravity) / np.diag(mechanism.mass)
    return dict(zip(mechanism.accelerations, map(simulate, rates), strict=False))
