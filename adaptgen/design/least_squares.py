"""The step of recursive least squares: forget, absorb the rows, solve, and keep to the set."""

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.algebra.exact import cells_of, map_cells
from adaptgen.design.data import Data
from adaptgen.design.proximal import ProximalWriter
from adaptgen.design.rows import plain_rows
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Outcome, Workspace
from adaptgen.laws.least_squares import LeastSquares
from adaptgen.model.declarations import Spread
from adaptgen.numerics.information import Information
from adaptgen.numerics.quadratic import Mobility, Quadratic
from adaptgen.numerics.region import Region
from adaptgen.program.builder import unpack
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Counter,
    Expr,
    Life,
    Number,
    Shape,
    Span,
    Status,
    Transpose,
    View,
    every,
    largest,
    maximum,
    select,
    sqrt,
)

_NO_PRIOR = 10**12  # the covariance at which forgetting stops, when there is no prior


class LeastSquaresWriter(ProximalWriter):
    def __init__(self, work: Workspace, update: Update, drive: Expr, data: Data, spreads: dict[Spread, View]) -> None:
        super().__init__(work, update, drive)
        assert isinstance(self.law.geometry, LeastSquares)
        self.geometry, self.spreads, self.size = self.law.geometry, spreads, len(self.symbols)
        self.covariance = self.geometry.prior(self.adaptation.group)
        self.problem.require_room(self.size * (self.size + 1))
        # Proofs can follow plain rows only where they are formed here.
        self.sources = [data.rows[each] if each.is_given else plain_rows(work, each) for each in update.measurements]
        sums = {"squares": "the sum of the squared residuals", "count": "the rows in that sum"} if spreads else {}
        self.sums = [self._kept(name, (), note, least=0) for name, note in sums.items()]
        self.pace = self.lowering.lower("pace", cells_of(update.pace))
        self.forgetting = self.lowering.lower("forgetting", cells_of(self.geometry.forgetting))

    def write(self) -> Outcome:
        builder = self.builder
        prior = map_cells(lambda value: 1 / value, self.covariance).astype(float)
        information, reported = self._carried(prior) if self.law.is_recursive else (self._fresh(prior), None)
        point = builder.declare(f"{self.name}_next", (self.size,))
        with builder.solving(point, self.before, lambda: self._balance(point)):
            if reported:
                builder.comment("If anything else has moved the estimates, the fit goes on from there.")
                with builder.when(~every(Apply("eq", self.before, reported))):
                    information.centre(self.before)
            self._forget(information)
            self._absorb(information)
            if self.spreads:
                self._report_spread(information, *self.sums)
            if isinstance(drive := self.problem.force, View):
                builder.comment("The tracking error pushes through the covariance.")
                push = information.whitened(builder.let("push", drive)) / information.pivots
                builder.assign(information.targets, -push, accumulate=True)
            information.solve(point)
            # A tracking law goes on from the point in the set, or the fit outside it would wind up.
            if reported and self.law.tracking:
                builder.assign(reported, point)
            if region := self._region():
                self._confine(information, region, point)
            if reported and not self.law.tracking:
                builder.assign(reported, point)
        return self._store(point)

    def _carried(self, prior: NDArray[np.float64]) -> tuple[Information, View]:
        size, start = self.size, cells_of([self.adaptation.group.start[s] for s in self.symbols]).astype(float)
        information = Information(
            self.builder,
            self._kept("pivots", (size,), "D, where the information is U' D U", prior, least=0),
            self._kept("upper", (size, size), "U", np.eye(size)),
            self._kept("targets", (size,), "U times the best fit", start),
        )
        return information, self._kept("reported", (size,), "the estimates that the last step gave", start)

    def _fresh(self, prior: NDArray[np.float64]) -> Information:
        builder, size = self.builder, self.size
        with builder.reaction():
            builder.comment("The memory is fitted anew, with the last estimates as the prior.")
            shapes = {"fit_pivots": (size,), "fit_upper": (size, size), "fit_targets": (size,)}
            information = Information(builder, *(builder.declare(name, shape) for name, shape in shapes.items()))
            information.clear()
            builder.assign(information.pivots, builder.table("prior", prior, note="1 / covariance"))
            builder.assign(information.targets, self.before)
        return information

    def _kept(
        self, name: str, shape: Shape, note: str, first: NDArray[np.float64] | None = None, least: float = -np.inf
    ) -> View:
        return self.work.kept(f"{self.name}_{name}", shape, note, first, self.outcome, Life.LEARNED, least)

    def _balance(self, point: View) -> Expr:
        """What the rotations solve, for proofs: information·step + dt·drive + Σ weight·regressorᵀ·residual = 0."""
        builder, metric, size = self.builder, self.chart.metric, self.size
        assert metric is not None
        information = builder.declare("information", metric.shape)
        self.work.give(metric, information)
        balance = information @ builder.let("step", point - self.before) + self.problem.force
        for rows in self.sources:
            regressor = builder.let("regressor", rows.values[Span(0, rows.count)][Span(0, size)])
            miss = builder.let("miss", regressor @ self.before - rows.values[Span(0, rows.count)][size])
            balance += self.work.dt / Number(self.adaptation.group.dt) * self.pace * ((rows.weights * miss) @ regressor)
        return balance

    def _forget(self, information: Information) -> None:
        builder, size, factor = self.builder, self.size, self.geometry.forgetting
        if factor == 1:
            return
        builder.assign(information.pivots, self.forgetting * information.pivots + builder.tiny)
        builder.comment(
            "Against wind-up, one estimate in turn is checked. If its variance has grown past the limit, just "
            "enough information is added to bring it back. That is centred on the best fit, which does not move.",
        )
        turn = self.work.kept(f"{self.name}_turn", (), "which estimate is checked next", outcome=self.outcome)
        at = Counter(builder.whole("checked", Apply("index", turn)).variable)
        builder.assign(turn, select(turn < size - 1, turn + ONE, ZERO))
        # Until there is a row for each estimate, a variance grows even under full excitation.
        lowest = map_cells(lambda value: factor**size / (2 * min(value, _NO_PRIOR)), self.covariance)
        floors = builder.stored("least_information", self.lowering.lower("least_information", lowest), (size,))
        unit = builder.let("unit", ZERO, (size,))
        builder.assign(unit[at], ONE)
        lacking = builder.let("lacking", floors[at] - ONE / information.variance(unit))
        with builder.when(lacking > 0):
            row = builder.let("floor_row", ZERO, (size + 1,))
            builder.assign(row[at], ONE)
            builder.assign(row[size], information.solve(builder.declare("best", (size,)))[at])
            information.absorb(row, lacking)

    def _absorb(self, information: Information) -> None:
        builder = self.builder
        for value in self.sums if self.forgetting != ONE else ():
            builder.assign(value, self.forgetting * value)
        for rows in self.sources:
            for row, weight in rows.each(builder):
                added = information.absorb(row, self.pace * weight)
                for value, step in zip(self.sums, (added, select(self.pace * weight > 0, ONE, ZERO)), strict=False):
                    builder.assign(value, step, accumulate=True)

    def _report_spread(self, information: Information, squares: View, count: View) -> None:
        builder, group, estimates = self.builder, self.adaptation.group, self.adaptation.estimates
        builder.comment("Each estimate's standard error, with the noise taken from the residuals.")
        repeats = sp.Max(*(each.redundancy(group.dt) for each in self.update.measurements))
        noise = select(count > self.size, squares / maximum(count - self.size, ONE), ONE)
        noise = builder.let("noise", self.lowering.lower("redundancy", cells_of(repeats)) * noise)
        spread = builder.let("spread", sqrt(noise) * sqrt(information.variances()))
        parts = dict(zip(estimates, unpack(spread, [each.shape for each in estimates]), strict=True))
        for gauge, state in self.spreads.items():
            self.outcome.add(state, builder.let(f"{state.variable.name}_next", parts[gauge.estimate]))

    def _confine(self, information: Information, region: Region, point: View) -> None:
        builder, size, metric = self.builder, self.size, self.chart.metric
        assert metric is not None
        builder.comment("Keep to the set. This gives the best fit inside it.")
        with builder.when(~region.holds(region.read(point))):
            builder.require([Apply("isfinite", point)], Status.BAD_RESULT)
            least = builder.epsilon * builder.epsilon * largest(information.pivots) + builder.tiny
            if region.linear:
                model = Quadratic(size, Mobility(root=information.covariance_root(builder.let("least", least))), ZERO)
                inside = region.project(builder, model, point)
                self._fall_back(inside, inside, {point: self.before})
                return
            upper = information.upper
            weighted = builder.let("weighted", builder.let("sizes", maximum(information.pivots, least)).column * upper)
            matrix = builder.let("information", Transpose(upper) @ weighted)
            self.lowering.bind(metric, matrix)
            away = builder.let("away", matrix @ builder.let("offset", self.before - point))
            builder.assign(point, self.before)
            self._solve(None, point, self._flat(self.problem.without_costs(away)), region)
