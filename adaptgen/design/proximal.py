"""The step of a law whose estimates move together: one minimisation over the whole group.

    θ⁺ = argmin over the set of  distance(θ, θ̂)/dt + speed gradient·θ + costs(θ)

It takes the cheapest route that is exact: a closed form, then a QP if the result is outside a polytope, and
Newton's method for whatever is not quadratic.
"""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.convexity import definiteness
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.signs import Positivity
from adaptgen.algebra.symbols import symbol_array
from adaptgen.design.confinement import Confinement, barrier_level
from adaptgen.design.diffusion import Diffusion
from adaptgen.design.problem import Problem
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Outcome, Workspace
from adaptgen.laws.at_start import fixed_rows
from adaptgen.laws.constraints import Projection
from adaptgen.laws.sets import Move, Simplex, clipper
from adaptgen.numerics.newton import Trial, newton
from adaptgen.numerics.quadratic import Quadratic, inverse_root
from adaptgen.numerics.region import Region
from adaptgen.program.builder import unpack
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Life, Status, View, all_of, largest, select, total

_HALVINGS = 40


class ProximalWriter:
    def __init__(self, work: Workspace, update: Update, drive: Expr) -> None:
        self.work, self.builder, self.lowering, self.update = work, work.builder, work.lowering, update
        self.adaptation, self.law, self.chart = update.adaptation, update.adaptation.law, update.chart
        estimates = self.adaptation.estimates
        self.name = "_".join(work.identifiers[each.name] for each in estimates[:2]) + "_etc" * (len(estimates) > 2)
        self.symbols = cells_of(self.adaptation.symbols)
        self.before = self.builder.joined(self.name, [work.fields[each] for each in estimates])
        self.confinement = Confinement(work, update, self.name)
        force = work.dt * drive
        force = force if force == ZERO else self.builder.let("drive", force, self.symbols.shape)
        chart = self.chart
        if chart.metric is not None and self.adaptation.chart.metric is not None:
            held = symbol_array("metric", chart.metric.shape)
            self.lowering.define("metric", held, chart.metric)
            chart = replace(chart, metric=held)
        self.problem = Problem(work, self.adaptation, chart, update.expansion, force, self.confinement.bending)
        self.outcome = Outcome()
        self.velocity = self.multipliers = None
        if update.momentum:
            self.velocity = work.bound_state(f"{self.name}_velocity", update.momentum.velocity, "per second")
        if update.multipliers:
            note = "one for each inequality"
            self.multipliers = work.bound_state(
                f"{self.name}_multipliers", update.multipliers.symbols, note, life=Life.LEARNED, least=0
            )

    def write(self) -> Outcome:
        builder, work = self.builder, self.work
        if self.chart.inverse is not None:
            point = self._mirror_step()
        else:
            step, point = self._direct_step() if self._is_direct() else self._newton_step()
            if self.adaptation.chart.metric is not None:
                self._stay_definite(point)
            if self.velocity:
                self.outcome.add(self.velocity, builder.let("velocity", step / work.dt), ZERO)
        if self.multipliers and self.update.multiplier_rates is not None:
            builder.comment("The multipliers follow the new estimates.")
            with self.lowering.at(self.symbols, point):
                rates = self.lowering.lower("multiplier_rates", self.update.multiplier_rates)
            after = work.add("multipliers", self.multipliers, work.dt * rates, self.outcome)
            self.outcome.add(self.multipliers, after)
        return self._store(point)

    def _store(self, point: View) -> Outcome:
        builder, work, estimates = self.builder, self.work, self.adaptation.estimates
        for each, part in zip(estimates, unpack(point, [each.shape for each in estimates]), strict=True):
            self.outcome.add(work.fields[each], builder.stored(f"{work.identifiers[each.name]}_next", part))
        return self.outcome

    def _is_direct(self) -> bool:
        return self.chart.slope is None and (self.update.expansion.is_quadratic or self.law.noise is not None)

    def _region(self) -> Region | None:
        self.problem.require_room(len(self.confinement.rows) * len(self.symbols))
        return self.confinement.region(self.before, self.velocity)

    def _direct_step(self) -> tuple[View, View]:
        builder, problem = self.builder, self.problem
        trial, step = problem.at(self.before, ZERO), builder.declare("step", self.symbols.shape)
        if self.law.noise:
            diffusion = Diffusion(problem, self.update, self.name, self.outcome)
            model = diffusion.step(self.before, trial, step)
        else:
            if not self.update.expansion.is_linear:
                builder.comment("The step uses the gradient at its own end, so it is stable at any gain.")
            model = trial.model(None)
            with builder.solving(
                step, ZERO, lambda: problem.times_metric(step) + trial.residual, not model.is_readable
            ):
                model.minimise(builder, step)
        point = self.work.add(self.name, self.before, step, self.outcome)
        with builder.reaction():
            if self.confinement.rows and self.law.noise:
                metric = problem.times_metric

                def project(target: View) -> None:
                    away = builder.let("away", -metric(builder.let("offset", target - self.before)))
                    self._project(problem.without_costs(away), model, target)

                diffusion.reflect(point, project)
            elif self.confinement.rows:
                free = builder.let("free_point", point)
                self._project(problem, model, point)
                # The difference of two points would round a small step away.
                if self.velocity:
                    builder.assign(step, point - free, accumulate=True)
        if self.law.noise and (defined := problem.at(point, ZERO).defined):
            builder.comment("Noise that would carry the estimates out of the loss's domain is passed over.")
            inside = builder.whole("in_domain", all_of(*(Apply("isfinite", value) for value in defined)))
            self._fall_back(inside, inside, {point: self.before})
        return step, point

    def _project(self, problem: Problem, model: Quadratic, point: View) -> None:
        """Turns the minimiser without constraints into the one with them."""
        builder, constraint = self.builder, self.law.constraint
        assert constraint
        builder.comment("Keep to the set. This gives the best step that ends inside it.")
        if model.mobility.diagonal:
            level = barrier_level(self.work, self.update, self.before, self.velocity)
            move = Move(self.lowering, point, model.mobility.diagonal, model, level)
            if constraint.set.project(self.adaptation.group, move):
                return
        region = self._region()
        assert region
        if region.linear:
            inside = region.project(builder, model, point)
            self._fall_back(inside, inside, {point: self.before})
            return
        with builder.when(~region.holds(region.read(point))):
            builder.require([Apply("isfinite", point)], Status.BAD_RESULT)
            builder.assign(point, self.before)
            self._solve(None, point, self._flat(problem), region)

    def _flat(self, problem: Problem) -> Callable[[View], Trial]:
        return lambda change: problem.at(self.builder.let("point", self.before + change), problem.times_metric(change))

    def _newton_step(self) -> tuple[View, View]:
        builder, problem, slope = self.builder, self.problem, self.chart.slope
        evaluate = self._flat(problem)
        if slope is not None:
            dual = builder.let("dual", self.lowering.mapped("dual", slope, self.symbols, self.before))

            def evaluate(change: View) -> Trial:
                point = builder.let("point", self.before + change)
                moved = self.lowering.mapped("dual", slope, self.symbols, point) - dual
                return problem.at(point, problem.over_gain(moved))

        step, point = builder.let("step", ZERO, self.symbols.shape), builder.let(f"{self.name}_next", self.before)
        self._solve(step, point, evaluate, self._region())
        # What float32 carries over is less than the margin of any constraint.
        self.work.add(self.name, self.before, step, self.outcome, point)
        return step, point

    def _mirror_step(self) -> View:
        builder, chart, problem = self.builder, self.chart, self.problem
        assert chart.slope is not None and chart.inverse is not None
        dual = self.work.dual(self.name, self.before, self.symbols, chart.slope, dict(self.adaptation.group.start))
        point = builder.let(f"{self.name}_next", self.before)
        if self._is_softmax():
            change = builder.let(
                "change", -(self.lowering.lower("gain", chart.gain) * problem.at(self.before, ZERO).residual)
            )
            after = self.work.add(f"{self.name}_dual", dual.now, change, self.outcome)
            with self.work.mirroring(point, self.before, change, self.symbols, chart.slope):
                builder.comment("A softmax, shifted so that nothing overflows.")
                builder.assign(after, after - builder.let("largest_dual", largest(after)))
                builder.assign(point, Apply("exp", after))
                size = builder.let("point_sum", total(point))
                builder.assign(point, point / size)
                builder.assign(after, after - builder.let("log_sum", Apply("log", size)))
        else:
            after = self._dual_newton(dual.now, point, chart.slope, chart.inverse)
        self.outcome.add(dual.field, after)
        self.outcome.add(dual.mapped, builder.let(f"{self.name}_mapped", point))
        return point

    def _dual_newton(self, dual: View, point: View, slope: Cells, inverse: Cells) -> View:
        """Solves for the dual state, which it returns. Whatever that is, it maps to a point within the bounds."""
        builder, work, problem, ends = self.builder, self.work, self.problem, self.confinement.ends
        slopes = map_cells(partial_derivative, inverse, self.symbols)
        steep = any(not each.xreplace({s: sp.S.Zero}).is_finite for each, s in zip(slopes, self.symbols, strict=True))
        with builder.reaction():
            level = barrier_level(work, self.update, self.before)
            clip = clipper(self.lowering, *ends, level, name=self.name) if ends else None

        def mapped(values: Cells, at: View) -> Expr:
            return self.lowering.mapped("point", values, self.symbols, at)

        def evaluate(change: View) -> Trial:
            near = tried = builder.let("tried_dual", dual + change)
            at, stretch = (builder.declare(name, point.shape) for name in ("point", "stretch"))
            with work.mirroring(at, self.before, change, self.symbols, slope):
                builder.assign(at, mapped(inverse, tried))
                if steep:
                    builder.comment("The map is infinitely steep at zero. That would leave the model no digits.")
                    least = builder.let("least_dual", builder.epsilon * largest(abs(tried)))
                    near = builder.let("clear_dual", select(abs(tried) < least, least, tried))
                builder.assign(stretch, work.bounded(mapped(slopes, near)))
                if clip:
                    builder.comment("An element at a bound counts as held, or the others would be moved for its sake.")
                    blur = builder.let("blur", builder.epsilon * 16 * (abs(at) + stretch * abs(tried)) + builder.tiny)
                    for side in (at - blur, at + blur):
                        builder.assign(stretch, select(Apply("eq", clip(side), side), stretch, builder.tiny))
                    builder.assign(at, clip(at))
            return replace(problem.at(at, problem.over_gain(change), stretch), grain=stretch * abs(tried))

        change = builder.let("change", ZERO, point.shape)
        self._solve(change, point, evaluate, self._region())
        after = work.add(f"{self.name}_dual", dual, change, self.outcome)
        if clip:
            with builder.reaction():
                free = builder.let("unbounded", mapped(inverse, after))
                builder.assign(after, select(Apply("eq", clip(free), free), after, mapped(slope, point)))
        return after

    def _is_softmax(self) -> bool:
        constraint, chart = self.law.constraint, self.chart
        on_simplex = isinstance(constraint, Projection) and isinstance(constraint.set, Simplex)
        exponential = chart.inverse is not None and list(chart.inverse) == list(map(sp.exp, self.symbols))
        return on_simplex and exponential and self.update.expansion.is_linear and len(set(chart.gain)) == 1

    def _solve(
        self, change: View | None, point: View, evaluate: Callable[[View], Trial], region: Region | None
    ) -> None:
        """`change` is for a caller that wants it as well as the point."""
        undone: dict[View, Expr] = {point: self.before} | ({change: ZERO} if change else {})
        change = change or self.builder.let("change", ZERO, point.shape)
        self.builder.comment("Solve the implicit step by Newton's method, which is stable at any gain.")
        converged, inside = newton(self.builder, change, point, evaluate, region, len(self.confinement.rows))
        self._fall_back(converged, inside if region else None, undone)

    def _fall_back(self, solved: Expr, usable: Expr | None, before: dict[View, Expr]) -> None:
        """Reports a solver that failed, and undoes its work unless that is at least feasible."""
        builder = self.builder
        with builder.reaction(), builder.when(~solved):
            builder.assign(self.work.stalled, ONE)
            with builder.when(~usable if usable and usable != solved else None):
                for view, value in before.items() if usable else ():
                    builder.assign(view, value)

    def _stay_definite(self, point: View) -> None:
        """A step in a held metric can leave the region where that is a metric, and could never come back."""
        builder, metric = self.builder, self.chart.metric
        assert metric is not None
        if definiteness(metric, {}) is Positivity.DEFINITE:
            return
        moves = not set(self.symbols).isdisjoint(symbols_in(*metric.flat))
        with builder.reaction():
            builder.comment("Shorten a step to where the metric is positive definite.")
            definite = builder.whole("metric_is_definite", ZERO)
            with builder.repeat("halving", _HALVINGS if moves else 1):
                matrix = builder.let(
                    "metric", self.lowering.mapped("metric", metric, self.symbols, point), metric.shape
                )
                positive = (
                    matrix > 0
                    if metric.ndim == 1
                    else inverse_root(builder, matrix, builder.let("root", ZERO, metric.shape))
                )
                builder.assign(definite, all_of(positive, Apply("isfinite", matrix)))
                builder.break_if(definite)
                builder.assign(point, (self.before + point) * 0.5)
                if len(fixed_rows(self.confinement.rows, self.adaptation.group)) < len(self.confinement.rows):
                    builder.comment("The set may have moved away from where this step began.")
                    builder.assign(self.work.stalled, ONE)
        self._fall_back(definite, definite, {point: self.before})
