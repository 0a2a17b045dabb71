"""The Langevin step: Euler-Maruyama, reflected at the boundary.

It is explicit, because an implicit step would narrow the distribution. It is stable only while
dt·λmax(Γ·curvature) < 2, which is checked here: once if that is a constant, and otherwise at every sample.
"""

from collections.abc import Callable

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import as_square, inverse
from adaptgen.algebra.symbols import DT
from adaptgen.design.problem import Problem
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Outcome
from adaptgen.errors import ModelError
from adaptgen.numerics.newton import Trial
from adaptgen.numerics.quadratic import Quadratic, inverse_root
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Kind, Life, View, every, sqrt

_REFLECTIONS = 4  # after which the point is left on the boundary


class Diffusion:
    def __init__(self, problem: Problem, update: Update, name: str, outcome: Outcome) -> None:
        self.problem, self.update, self.name, self.outcome = problem, update, name, outcome
        self.work, self.builder = problem.work, problem.work.builder

    def step(self, before: View, trial: Trial, step: View) -> Quadratic:
        """Stores the step without constraints, and returns the metric in which to reflect it."""
        builder, work, noise = self.builder, self.work, self.update.adaptation.law.noise
        assert noise
        model = self.problem.without_costs().at(before, ZERO).model(None)
        builder.assign(step, -model.mobility.times(builder, trial.residual))
        ordinal = sum(variable.kind is Kind.TICKS for variable in work.learning)
        first = np.array(float(noise.first_draw(ordinal)))
        field = work.state(
            f"{self.name}_stream", (), "the place in the sequence of random numbers", first, Kind.TICKS, Life.LASTING
        )
        stream = builder.variable("stream", (), kind=Kind.TICKS)
        builder.assign(stream, field)
        self.outcome.add(field, stream)
        with builder.reaction():
            builder.comment("Add noise of covariance 2 * dt * gain / beta.")
            draws = noise.normals(builder, stream, model.size)
            variance = work.lowering.lower("variance", cells_of(2 * DT * self.update.pace / noise.beta))
            size = builder.let("noise_size", sqrt(variance))
            builder.assign(step, size * model.mobility.factor(builder).step(draws), accumulate=True)
            if stable := self._stability():
                with builder.when(~stable):
                    builder.comment("Standing still could last for ever, so take the implicit step, without noise.")
                    trial.model(None).minimise(builder, step)
                    builder.assign(work.stalled, ONE)
        return model

    def reflect(self, point: View, project: Callable[[View], None]) -> None:
        """Mirrors the point in its projection, which lies along Γ·normal, until it is inside."""
        builder = self.builder
        outside = builder.let("unreflected", point)
        with builder.repeat("reflection", _REFLECTIONS):
            builder.assign(point, outside)
            project(point)
            builder.break_if(Apply("eq", point, outside))
            builder.assign(outside, point * 2 - outside)

    def _stability(self) -> Expr | None:
        """A test for this sample, or None if the step is stable at every one."""
        expansion, adaptation, builder = self.update.expansion, self.update.adaptation, self.builder
        if expansion.is_linear:
            return None
        gain, group, rows = self.update.chart.gain, adaptation.group, expansion.rows
        simple = gain.ndim == expansion.hessian.ndim == 1 and len(rows) < 2
        varies = symbols_in(
            *gain.flat, *expansion.hessian.flat, *(part for r in rows for part in (r.weight, *r.entries))
        )
        nominal = {**group.tunables, self.update.pace: sp.S.One}
        if set(varies) <= nominal.keys():
            curvature, mobility = (
                map_cells(lambda cell: cell.xreplace(nominal), as_square(cells)).astype(float)
                for cells in (self._curvature(), gain)
            )
            if (ratio := float(group.dt) * np.linalg.eigvals(mobility @ curvature).real.max()) >= 2:
                raise ModelError(
                    f"the Langevin step is explicit, so dt * gain * curvature must be below 2, and it is {ratio:.4g}",
                    "lower the gain or dt; the variance is too large by about half of that number, as a fraction",
                    adaptation.place,
                )
            if not set(varies) & group.tunables.keys():
                return None
        builder.comment("An explicit step is unstable unless 2 / gain - dt * curvature is positive definite.")
        if simple:
            # With one row, that is a diagonal less a term of rank one.
            room = self.work.lowering.let("stable_room", 2 / gain - DT * expansion.hessian)
            stable = builder.whole("stable", every(room > 0))
            for row in rows:
                entries = self.work.lowering.let("stable_row", row.entries)
                weight = self.work.lowering.lower("stable_weight", cells_of(DT * row.weight))
                builder.assign(stable, Apply("and", stable, weight * (entries @ (entries / room)) < 1))
            return stable
        self.problem.require_room(len(gain) ** 2)
        room = self.work.lowering.let("stable_room", 2 * as_square(inverse(gain)) - DT * self._curvature())
        return inverse_root(builder, room, builder.let("root", ZERO, room.shape))

    def _curvature(self) -> Cells:
        expansion = self.update.expansion
        return sum(
            (row.weight * np.outer(row.entries, row.entries) for row in expansion.rows), as_square(expansion.hessian)
        )
