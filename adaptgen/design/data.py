"""What a law does with a sample before it learns: rows, their excitation, their Fisher metric and their memory."""

from dataclasses import dataclass, field, replace

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.symbols import Auxiliary
from adaptgen.design.measurement import Measurement
from adaptgen.design.memories import fading, remember
from adaptgen.design.rows import RowFilter, Rows
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Workspace
from adaptgen.laws.natural import Fisher
from adaptgen.model.declarations import Excitation
from adaptgen.model.model import Model
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Life, Number, Span, View, select, sqrt, total

_LAG_GAP = 1.5  # sample times, past which a sample is not the one after the last


@dataclass
class Data:
    """`rows` holds those that the law is given. Where a law needs none, it works from the residual."""

    gate: Expr = ONE
    rows: dict[Measurement, Rows] = field(default_factory=dict)


class DataWriter:
    def __init__(self, work: Workspace, model: Model, update: Update) -> None:
        self.work, self.builder, self.lowering = work, work.builder, work.lowering
        self.model, self.update = model, update
        self.name = work.identifiers[update.adaptation.estimates[0].name]
        self.result = Data()
        self.usable: sp.Basic = sp.true

    def write(self, valid: sp.Basic) -> Data:
        """`valid` is a further condition on learning. Proofs take the results of this part as given."""
        work, builder, update, rows = self.work, self.builder, self.update, self.result.rows
        fisher = update.adaptation.law.fisher
        gauges = [gauge for gauge in self.model.gauges_of(update.adaptation) if isinstance(gauge, Excitation)]
        with builder.reaction():
            lags = self._lags()
            # A gate that waits for excitation must not keep out the data that would open it.
            waits = not self.model.gauges.keys().isdisjoint(symbols_in(update.gate))
            gate = update.gate & work.is_learning
            self.usable = lags & (work.is_learning if waits else gate)
            for data in update.measurements:
                if data.is_given or gauges or fisher or work.records is not None:
                    rows[data] = self._rows(data)
            for gauge in gauges:
                self._excitation(gauge)
            if fisher:
                self._fisher(fisher)
            rows |= {data: self._hand_over(data, gate) for data in rows}
        self.result.gate = self._test(sp.And(gate, valid, lags))
        return self.result

    def _test(self, condition: sp.Basic) -> Expr:
        return self.lowering.lower("gate", cells_of(condition))

    def _lags(self) -> sp.Basic:
        """True once every lagged value that the law reads is a real one."""
        work, builder, update, depth = self.work, self.builder, self.update, self.update.lag
        if not depth:
            return sp.true
        self.builder.comment("Lagged values count only once that many samples have come without a gap.")
        unbroken = work.elapsed < Number(self.model.dt) * _LAG_GAP
        ready = builder.whole("has_lags", work.run_length(f"{self.name}_lags", depth + 1, unbroken, None) > depth)
        filtered = [r for data in update.measurements if data.is_filtered for r in data.declared_costs()]
        if losses := [cost.value for cost in update.declared if cost not in filtered]:
            with builder.when(ready):
                builder.comment("A bad value would stay among the lags if it were rejected, so it is passed over.")
                with builder.when(~work.is_modest(sqrt(abs(self.lowering.let("losses", cells_of(losses)))))):
                    builder.assign(ready, ZERO)
                    builder.assign(work.stalled, ONE)
        flag = cells_of(Auxiliary(f"{self.name} has lags", real=True))
        self.lowering.bind(flag, builder.let("lags_count", select(ready, ONE, ZERO)))
        return flag.item() > 0

    def _rows(self, data: Measurement) -> Rows:
        if data.is_filtered:
            return RowFilter(self.work, self.model, data).write(self._test(self.usable))
        builder = self.builder
        rows = Rows(
            builder.let("data_rows", ZERO, data.rows.shape), builder.let("data_weights", ZERO, data.weights.shape)
        )
        with builder.when(self._test(self.usable)):
            builder.assign(rows.values, self.lowering.lower("data_rows", data.rows))
            builder.assign(rows.weights, self.lowering.lower("data_weights", data.weights))
        return rows

    def _excitation(self, gauge: Excitation) -> None:
        work, builder = self.work, self.builder
        builder.comment("Excitation: between 1/n of the least eigenvalue of the recent Gramian, and all of it.")
        rate = Number(1 / gauge.seconds)
        information = fading(work, f"{self.name}_recent", list(self.result.rows.values()), rate, Life.SIGNAL)
        level = work.pending[work.gauges[gauge]] = builder.let("excitation", rate / total(information.variances()))
        work.give(gauge.symbols, level)

    def _hand_over(self, data: Measurement, gate: sp.Basic) -> Rows:
        work, builder, rows = self.work, self.builder, self.result.rows[data]
        if data.regression.memory or work.records is not None:
            test = self.lowering.lower("gate", cells_of(gate))
            rows = replace(rows, weights=builder.let("gated_weights", select(test, rows.weights, ZERO)))
        if work.records is not None:
            self._record(data, rows)
        if data.regression.memory:
            rows = remember(work, self.update.adaptation.group, data, rows)
        if data.is_given:
            work.give(data.given[0], rows.values)
            work.give(data.given[1], rows.weights)
        return rows

    def _record(self, data: Measurement, rows: Rows) -> None:
        """For a replay: each row, its measured side unfiltered, its residual, that side and 1, all times √weight."""
        work, builder, size = self.work, self.builder, len(data.estimates)
        assert work.records is not None
        field = work.records[data] = work.state(f"{data.name}_record", (rows.count, size + 5), "for a replay")
        record = work.pending[field] = builder.declare("record", field.shape)
        side = data.measured_side()
        measured, terms = (self._rows(side), side.residuals) if side else (rows, data.rows[:, -1])
        raw = builder.let("unfiltered", measured.values[Span(0, rows.count)][size])
        for i, term in enumerate(terms):
            if data.is_filtered and data.rates.keys().isdisjoint(symbols_in(term)):
                value = self.lowering.let("side", cells_of(term))
                builder.assign(raw[i], select(Apply("isfinite", value), value, ZERO))
        point = self.lowering.let("point", cells_of(data.estimates))
        with builder.repeat("equation", rows.count) as j:
            scale, row = builder.let("row_scale", sqrt(rows.weights[j])), rows.values[j]
            residual = row[size] - row[Span(0, size)] @ point
            builder.pack(record[j], [scale * part for part in (row, raw[j], residual, measured.values[j][size], ONE)])

    def _fisher(self, fisher: Fisher) -> None:
        work, builder, metric = self.work, self.builder, self.update.chart.metric
        assert metric is not None
        size = size_of(metric.shape[:1])
        builder.comment("The Fisher metric: a fading mean of weight * regressor' * regressor, plus a floor.")
        mean = work.kept(f"{self.name}_fisher", (size, size), "the fading sum", life=Life.LEARNED)
        mass = work.kept(f"{self.name}_fisher_mass", (), "its total weight", life=Life.LEARNED, least=0)
        kept = builder.let("kept", Apply("exp", -(self.lowering.lower("rate", cells_of(fisher.rate)) * work.dt)))
        builder.assign(mass, kept * mass + ONE)
        builder.assign(mean, select(abs(mean) > builder.tiny, kept * mean, ZERO))
        for rows in self.result.rows.values():
            for row, weight in rows.each(builder):
                regressor = builder.let("regressor", row[Span(0, size)])
                builder.assign(mean, weight * regressor.column * regressor, accumulate=True)
        matrix: View = builder.let("fisher", mean / mass)
        floor = self.lowering.lower("floor", cells_of(fisher.floor))
        with builder.repeat("index", size) as i:
            builder.assign(matrix[i][i], floor + builder.epsilon * (64 * size) * matrix[i][i], accumulate=True)
        work.give(np.asarray(metric), matrix)
