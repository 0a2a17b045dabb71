"""A law's set in the program: its rows at a point, and how far a barrier draws them in."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import bounds_of, is_affine, jacobian_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import compact
from adaptgen.algebra.symbols import symbol_array
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Workspace
from adaptgen.laws.at_start import tight_rows
from adaptgen.laws.constraints import Barrier
from adaptgen.laws.sets import Box, Level
from adaptgen.numerics.region import Reading, Region
from adaptgen.program.nodes import ONE, ZERO, Expr, View


def barrier_level(work: Workspace, update: Update, before: Expr, velocity: View | None = None) -> Level:
    constraint = update.adaptation.law.constraint
    if not isinstance(constraint, Barrier):
        return lambda rows: ZERO
    decays = constraint.decays(work.lowering, update.adaptation.group.interval)

    def level(rows: Callable[[Expr], Expr]) -> Expr:
        now = rows(before)
        return constraint.level(decays, now, velocity and rows(before - work.dt * velocity))

    return level


class Confinement:
    """The rows of a Projection or a Barrier, for the solvers."""

    def __init__(self, work: Workspace, update: Update, name: str) -> None:
        self.work, self.update, self.name = work, update, name
        self.symbols = update.adaptation.symbols
        law, group = update.adaptation.law, update.adaptation.group
        self.rows = update.rows if law.is_confined else []
        self.ends: tuple[Cells, Cells] | None = None
        """Under a closed-form mirror map, bounds on single elements are part of the map, and are not rows."""
        if self.rows and law.constraint and update.chart.inverse is not None:
            if isinstance(law.constraint.set, Box):
                self.ends, self.rows = law.constraint.set.ends(group), []
            elif ranges := bounds_of(self.rows):
                lower, upper = cells_of([ranges.get(symbol, (-sp.oo, sp.oo)) for symbol in self.symbols]).T
                self.ends, self.rows = (lower, upper), [row for row in self.rows if not bounds_of([row])]

    def bending(self, prices: View) -> Cells | None:
        """Σ price·∇²g, as symbols for a new local."""
        builder, lowering = self.work.builder, self.work.lowering
        curved = {i: row for i, row in enumerate(self.rows) if not is_affine(row, self.symbols)}
        if not curved:
            return None
        hessians = {
            i: jacobian_of(jacobian_of(cells_of([row]), self.symbols)[0], self.symbols) for i, row in curved.items()
        }
        if all(compact(hessian).ndim == 1 for hessian in hessians.values()):
            hessians = {i: compact(hessian) for i, hessian in hessians.items()}
        symbols = symbol_array("bending", next(iter(hessians.values())).shape)
        total = builder.let("bending", ZERO, symbols.shape)
        for i, hessian in hessians.items():
            # A row that is not active may have no curvature to speak of, as a norm has none at zero.
            with builder.when(prices[i] > 0):
                builder.assign(total, prices[i] * lowering.lower("row_curvature", hessian), accumulate=True)
        lowering.bind(symbols, total)
        return symbols

    def region(self, before: View, velocity: View | None) -> Region | None:
        if not self.rows:
            return None
        builder, lowering, rows = self.work.builder, self.work.lowering, cells_of(self.rows)
        normals = jacobian_of(rows, self.symbols)
        offsets = map_cells(lambda row: row.as_independent(*self.symbols, as_Add=True)[0], rows)
        linear = all(is_affine(row, self.symbols) for row in rows)
        # Twice the worst rounding of a row's sum. A mirror map resolves an estimate less finely than a sum does.
        roundings = (len(self.symbols) + 8) * (1 if self.update.chart.inverse is None else 4)
        fixed = normals.astype(float) if linear and not symbols_in(*normals.flat) else None
        if linear:
            offsets = map_cells(lambda row: row.xreplace(dict.fromkeys(self.symbols, sp.S.Zero)), rows)

        def array(name: str, cells: Cells, note: str) -> View:
            if symbols_in(*cells.flat):
                return builder.stored(name, lowering.lower(name, cells), cells.shape)
            return builder.table(name, cells.astype(float), note=note)

        rounding = builder.table(
            "row_rounding", np.array(float(roundings)), epsilon_power=1, note="in a constraint's sum"
        )
        offset = array(
            "constraint_offsets",
            offsets,
            "b, in the constraints A * estimates + b <= 0" if linear else "the constraints' constant terms",
        )
        # One constraint in each column, so that a compiler evaluates them side by side.
        columns = (
            array("constraint_matrix", normals.T, "A', in the constraints A * estimates + b <= 0") if linear else None
        )

        def margin_of(point: View, columns: View, offsets: View) -> Expr:
            return rounding * (builder.let("magnitude", abs(point)) @ abs(columns) + abs(offsets))

        def read_linear(point: View, columns: View, offsets: View, values: View, margin: View) -> None:
            builder.assign(values, point @ columns + offsets)
            builder.assign(margin, margin_of(point, columns, offsets))

        def read(point: View) -> Reading:
            if columns:
                values, margin = (builder.declare(name, rows.shape) for name in ("rows", "margin"))
                note = "Each constraint's value, which is negative inside, and twice the worst rounding in it."
                arguments = {"point": point, "columns": columns, "offsets": offset, "values": values, "margin": margin}
                builder.call("read_rows", note, read_linear, arguments)
                return Reading(values, columns, margin)
            with lowering.at(cells_of(self.symbols), point):
                slopes, values = array("normals", normals.T, ""), lowering.let("rows", rows)
            return Reading(values, slopes, builder.let("margin", margin_of(point, slopes, offset)))

        at_start = cache(partial(read, before))
        level = barrier_level(self.work, self.update, before, velocity)(
            lambda point: (at_start() if point == before else read(builder.let("earlier", point))).values
        )
        tight = tight_rows(self.rows, self.update.adaptation.group)
        strict = np.isin(np.arange(len(rows)), tight, invert=True).astype(float)
        return Region(
            read,
            at_start,
            level if level == ZERO else builder.let("level", level),
            builder.table("has_inside", strict, note="0 for each half of an equality") if tight else ONE,
            linear,
            fixed,
            lambda name, shape, note: self.work.state(f"{self.name}_{name}", shape, f"warm start: {note}"),
        )
