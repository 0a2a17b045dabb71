"""A mechanical plant as an equation that its accelerations meet, and using it without inverting the mass matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells
from adaptgen.algebra.matrices import inverse
from adaptgen.algebra.normal_form import normal_form


@dataclass(frozen=True)
class Regressor:
    """mass·acceleration + coriolis·velocity + gravity = matrix·parameters + known, all in symbols."""

    acceleration: Cells
    velocity: Cells
    matrix: Cells
    known: Cells
    operands: Mapping[sp.Symbol, sp.Expr]
    """What the symbols of the first two stand for."""


@dataclass(frozen=True, eq=False)
class Mechanism:
    """mass·accelerations + coriolis·v + gravity = forces."""

    lagrangian: sp.Expr
    q: Cells
    v: Cells
    accelerations: Cells
    """Symbols, or nothing if the mass matrix is diagonal and each rate has a formula."""
    mass: Cells
    coriolis: Cells
    gravity: Cells
    forces: Cells
    parameters: Cells = field(default_factory=lambda: cells_of([]))
    """For a large plant, whose matrices hold symbols and not formulas, what it is linear in."""
    is_large: bool = False
    regressor: Regressor | None = None

    @property
    def residual(self) -> Cells:
        """Zero along the plant."""
        if not (given := self.regressor):
            return self.mass @ self.accelerations + self.coriolis @ self.v + self.gravity - self.forces
        inertial = self.mass @ (self.accelerations - given.acceleration) + self.coriolis @ (self.v - given.velocity)
        products = cells_of([sp.Add(*row) for row in given.matrix * self.parameters])
        return inertial + products + given.known - self.forces

    def multipliers(self, rate: sp.Expr, bindings: Mapping[sp.Symbol, sp.Expr]) -> Cells | None:
        """The w for which rate − wᵀ·residual has no acceleration. For Q = sᵀMs/2 it is s.

        If w does not vary with the mass matrix, that matrix at any one point gives it. The result is then checked.
        """
        slopes = [normal_form(partial_derivative(rate, each), bindings).expression() for each in self.accelerations]
        forms = [normal_form(entry, bindings) for entry in self.mass.flat]
        used = (compress(f.generators, map(max, f.numerator.degrees(), f.denominator.degrees())) for f in forms)
        atoms, random = dict.fromkeys(atom for each in used for atom in each), np.random.RandomState(0)
        point = {atom: sp.Rational(int(random.randint(1, 10**6)), 10**6) for atom in atoms}
        mass = cells_of([form.expression().xreplace(point) for form in forms], self.mass.shape)
        found = inverse(mass) @ cells_of([slope.xreplace(point) for slope in slopes])
        found = map_cells(lambda each: normal_form(each).expression(), found)
        return found if all(normal_form(miss, bindings).is_zero for miss in self.mass @ found - slopes) else None
