"""A law's implicit step at one trial point: its gradient there, and its quadratic model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from adaptgen import limits
from adaptgen.algebra.convexity import partial_functions
from adaptgen.algebra.exact import Cells, cells_of, map_cells, nodes
from adaptgen.algebra.matrices import as_square, exact_matrix, inverse, lowest_direction
from adaptgen.algebra.symbols import DT, symbol_array
from adaptgen.design.expansion import Expansion
from adaptgen.design.workspace import Workspace
from adaptgen.errors import ModelError
from adaptgen.laws.slots import Chart
from adaptgen.model.declarations import Adaptation
from adaptgen.numerics.newton import Trial
from adaptgen.numerics.quadratic import Mobility, Quadratic, Squares, fixed_root, inverse_root
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Transpose, View, largest, maximum, select


@dataclass(frozen=True)
class Problem:
    """Minimise the geometry's distance from the start, plus force·θ, plus dt times the expansion's costs."""

    work: Workspace
    adaptation: Adaptation
    chart: Chart
    expansion: Expansion
    force: Expr
    bending: Callable[[View], Cells | None] = lambda prices: None
    """The constraints' curvature, given their multipliers."""

    @property
    def symbols(self) -> Cells:
        return cells_of(self.adaptation.symbols)

    def times_metric(self, step: Expr) -> Expr:
        """For a metric that is held during the step."""
        return self._apply("metric", self._metric(), step)

    def over_gain(self, change: Expr) -> Expr:
        return change / self.work.lowering.lower("gain", self.chart.gain)

    def at(self, point: View, pull: Expr, stretch: View | None = None) -> Trial:
        """`pull` is the distance's gradient. `stretch` is the point's slope in a dual state, where there is one."""
        builder, lowering, size = self.work.builder, self.work.lowering, len(self.symbols)
        expansion, rows = self.expansion, self.expansion.rows

        def column(name: str, values: list[sp.Expr] | list[Cells]) -> Expr:
            cells = cells_of(values if len(values) > 1 else values[0])
            return ZERO if not (cells != 0).any() else builder.stored(name, lowering.lower(name, cells), cells.shape)

        with lowering.at(self.symbols, point):
            gradient, squares = lowering.lower("gradient", expansion.gradient), None
            if rows:
                self.require_room(len(rows) * size)
                shape = (len(rows), size) if len(rows) > 1 else (size,)
                entries = builder.stored("regressor", column("regressor", [row.entries for row in rows]), shape)
                weights = lowering.lower("weight", cells_of([row.weight for row in rows], shape[:-1]))
                weights = builder.let("step_weight", self.work.dt * weights, entries.shape[:-1])
                squares = Squares(entries, column("residual", [row.residual for row in rows]), weights)
                if (slopes := column("row_slope", [row.slope for row in rows])) != ZERO:
                    gradient += slopes @ entries if slopes.shape else slopes * entries
            force = pull + self.force + self.work.dt * gradient
            force = force if force == ZERO else builder.stored("force", force, (size,))
            residual = force + (squares.gradient() if squares else ZERO)
            limited = [
                *expansion.defined,
                *partial_functions(self.chart.defined, self.adaptation.symbols)
                * (self.chart.slope is not None and not stretch),
            ]
            defined = [lowering.lower("domain", cells_of(value)) for value in dict.fromkeys(limited)]

        def model(prices: View | None) -> Quadratic:
            with lowering.at(self.symbols, point):
                curvature = expansion.hessian * DT
                if any(
                    node.is_Pow and node.exp.is_negative and node.has(*self.symbols) for node in nodes(*curvature.flat)
                ):
                    builder.comment("Where there is no curvature to speak of, as for a norm at zero, none is used.")
                    found, curvature = lowering.let("curvature", curvature), symbol_array("curvature", curvature.shape)
                    builder.assign(found, select(Apply("isfinite", found), found, ZERO))
                    lowering.bind(curvature, found)
                if prices and (bending := self.bending(prices)) is not None:
                    curvature = _added(curvature, bending)
                return self._model(force, squares, curvature, stretch)

        return Trial(point, residual, defined, model, stretch or ONE)

    def without_costs(self, force: Expr = ZERO) -> "Problem":
        zeros = np.full(len(self.symbols), sp.S.Zero)
        return replace(self, expansion=Expansion(zeros, zeros), force=force)

    def require_room(self, numbers: int) -> None:
        if numbers > limits.COUPLED:
            raise ModelError(
                f"this law's solver needs a matrix of {numbers:,} numbers, and the limit is {limits.COUPLED:,}",
                "split the estimates into groups, or use a diagonal gain with a Box",
                self.adaptation.place,
            )

    def _metric(self) -> Cells:
        gain = self.chart.gain
        if self.chart.is_constant:
            return inverse(gain)
        metric = self.chart.bend(self.adaptation.symbols)
        return cells_of(metric / (gain[:, None] if metric.ndim == 2 else gain))

    def _apply(self, name: str, matrix: Cells, vector: Expr) -> Expr:
        lowered = self.work.lowering.lower(name, matrix)
        return lowered * vector if matrix.ndim == 1 else self.work.builder.stored(name, lowered, matrix.shape) @ vector

    def _model(self, force: Expr, squares: Squares | None, curvature: Cells, stretch: View | None) -> Quadratic:
        builder, lowering, size, gain = self.work.builder, self.work.lowering, len(self.symbols), self.chart.gain
        # Absorbing rows one by one takes time in the square of their number.
        folded = squares if len(self.expansion.rows) > 2 * size + 2 else None
        if stretch:
            gain = gain * (slopes := symbol_array("stretch", (size,)))
            lowering.bind(slopes, stretch)
        if stretch or self.chart.is_constant:
            if gain.ndim == curvature.ndim == 1 and not folded:
                bends = map_cells(lambda bend: bend if bend.is_nonnegative else sp.Abs(bend, evaluate=False), curvature)
                return Quadratic(size, self._diagonal(gain / (1 + gain * bends)), force, squares)
            if not (curvature != 0).any() and not folded:
                return Quadratic(size, self._full(gain), force, squares)
            metric = inverse(gain)
        else:
            metric = self._metric()
        metric = _added(metric, curvature)
        if metric.ndim == 1 and not folded:
            stiffness: Expr = builder.let("stiffness", abs(lowering.lower("stiffness", metric)))
            # A potential may have no curvature at a point, and the model must keep some digits there.
            flat = self.chart.slope is not None and not all(entry.is_positive for entry in metric)
            floor = builder.let("least_stiffness", builder.epsilon * largest(stiffness)) if flat else ZERO
            stiffness = maximum(stiffness, floor + builder.tiny)
            return Quadratic(
                size, Mobility(diagonal=builder.let("mobility", ONE / stiffness), exact=False), force, squares
            )
        metric = as_square(metric)
        self.require_room(metric.size)
        numbers = self._numbers(metric)
        if numbers is not None and not folded and lowest_direction(exact_matrix(numbers))[0] == 1:
            return Quadratic(
                size, replace(self._full(inverse(map_cells(_rational, numbers))), exact=False), force, squares
            )
        matrix = builder.let("stiffness", lowering.lower("stiffness", metric), metric.shape)
        if folded:
            weighted = builder.let("weighted_rows", folded.weights.column * folded.rows)
            builder.assign(matrix, Transpose(folded.rows) @ weighted, accumulate=True)
            force, squares = force + folded.gradient(), None
        root = builder.let("root", ZERO, metric.shape)
        inverse_root(builder, matrix, root)
        return Quadratic(size, Mobility(root=root, exact=False), force, squares)

    def _numbers(self, cells: Cells) -> Cells | None:
        values = map_cells(lambda cell: cell.xreplace({DT: self.adaptation.group.interval}), cells)
        return values if all(value.is_number for value in values.flat) else None

    def _diagonal(self, cells: Cells) -> Mobility:
        numbers = self._numbers(cells)
        fixed = None if numbers is None else np.sqrt(numbers.astype(float))
        uniform = cells_of(cells[0]) if len(set(cells)) == 1 else cells
        if all(cell.is_number for cell in cells):
            return Mobility(diagonal=self.work.builder.constant("gain", uniform, "adaptation gain"), fixed=fixed)
        return Mobility(diagonal=self.work.lowering.let("mobility", uniform), fixed=fixed)

    def _full(self, gain: Cells) -> Mobility:
        builder = self.work.builder
        self.require_room(gain.size)
        if not all(cell.is_number for cell in gain.flat):
            return Mobility(matrix=builder.stored("gain", self.work.lowering.lower("gain", gain), gain.shape))
        fixed = fixed_root(gain.astype(float))
        if fixed is None:
            raise ModelError("the gain is too near singular for floating point", "rescale it", self.adaptation.place)
        root = builder.table("gain_root", fixed, note="R, with R' R the step's gain")
        return Mobility(root=root, matrix=builder.constant("gain", gain, "the step's gain"), fixed=fixed)


def _added(first: Cells, second: Cells) -> Cells:
    return cells_of(first + second if first.ndim == second.ndim else as_square(first) + as_square(second))


def _rational(number: sp.Expr) -> sp.Expr:
    return number if number.is_Rational else sp.Rational(float(number))
