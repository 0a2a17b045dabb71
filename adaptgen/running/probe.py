"""Feeding given samples to a printed step, with no plant around it, and noting what it gives."""

from dataclasses import replace

import numpy as np

from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design
from adaptgen.errors import ModelError
from adaptgen.program.builder import Builder, size_of, unpack
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import Scope, Variable, extent
from adaptgen.program.statements import CallStep
from adaptgen.running.engines import load
from adaptgen.running.results import Array
from adaptgen.running.simulation import Simulator, prepare


class Probe:
    """A sample is a row of the inputs end to end. A result is a row of the watched fields, and then the status."""

    def __init__(self, design: Design, watched: list[Variable]) -> None:
        self.design, self.program, self.watched = design, design.step.program, watched
        self.inputs = self.program.scope(Scope.INPUT)
        self.ends = np.cumsum([size_of(each.shape) for each in watched], dtype=int)
        self.width = sum(size_of(each.shape) for each in watched) + 1

    def parts(self, sample: Array) -> dict[Variable, Array]:
        pieces = np.split(sample, np.cumsum([size_of(each.shape) for each in self.inputs], dtype=int))
        return {
            each: piece.reshape(tuple(map(extent, each.shape)))
            for each, piece in zip(self.inputs, pieces, strict=False)
        }

    def run(self, samples: Array, target: str | None, precision: Precision) -> Array:
        builder = Builder(Namespace(self.program.names))
        sample, row, settings = (
            builder.variable(name, (size,), Scope.ARGUMENT)
            for name, size in (("sample", samples.shape[1]), ("row", self.width), ("settings", 1))
        )
        with builder.function("start", [settings]):
            pass
        with builder.function("run", [sample, row]):
            for field, part in zip(self.inputs, unpack(sample, [each.shape for each in self.inputs]), strict=True):
                builder.assign(field.view, part)
            status = builder.variable("outcome", ())
            builder.emit(CallStep(status.variable))
            builder.pack(row, [*(each.view for each in self.watched), status])
        loop = builder.program(self.program.name, self.program.fields)
        run, _ = load(self.design, loop, precision, target)[1](np.zeros(1))
        rows = np.zeros((len(samples), self.width))
        for given, found in zip(np.ascontiguousarray(samples, float), rows, strict=True):
            run(given, found)
        return rows

    def differences(self, rows: Array, reference: Array) -> Array:
        """For each sample and each field, the largest difference beside that field's largest value."""
        pairs = zip(np.split(rows, self.ends, axis=1), np.split(reference, self.ends, axis=1), strict=True)
        errors = [np.abs(own - true).max(axis=1) / max(np.abs(true).max(), 1e-6) for own, true in pairs]
        return np.nan_to_num(np.transpose(errors), nan=np.inf)

    def random_samples(self, count: int) -> Array:
        """Seeded ones in the declared ranges, among them all zeros, some zeros, a repeat, and tiny ones."""
        random, columns = np.random.RandomState(0), []
        declared = {view.variable: each for each, view in self.design.step.fields.items()}
        for field in self.inputs:
            if field not in declared:
                columns.append(float(self.design.model.dt) * random.uniform(0.5, 1.5, count))
                continue
            for symbol in declared[field].symbols.flat:
                lower, upper = map(
                    float, (declared[field].valid | declared[field].ranges).get(symbol, (-np.inf, np.inf))
                )
                middle = np.clip(0, lower, upper)
                column = random.uniform(max(lower, middle - 2), min(upper, middle + 2), max(count, 12))
                column[[1, 9]], column[5] = middle, column[4]
                column[7] = middle + 1e-30 * (column[7] - middle)
                column[[3, 11]] = np.where(random.randint(2, size=2), middle, column[[3, 11]])
                columns.append(column[:count])
        return np.column_stack(columns) if columns else np.zeros((count, 1))

    def usual_samples(self, count: int, stride: int = 1, backend: str | None = None) -> tuple[Array, str]:
        """From the start of the default scenario, or random ones if it cannot give them, and which it is."""
        model = self.design.model
        if scenario := next(iter(model.scenarios.values()), None):
            scenario = replace(scenario, seconds=min(scenario.seconds, model.dt * count * stride))
            try:
                run = Simulator(prepare(self.design, scenario, backend, Precision.FLOAT64), scenario).run()
            except ModelError:
                return self.random_samples(count), "random"
            names = {view.variable: each.name for each, view in self.design.step.fields.items()}
            steady = np.full(len(run.time), float(model.dt))
            columns = [run[names[field]] if field in names else steady for field in self.inputs] or [steady]
            if len(run.time) > 1:
                table = np.column_stack([column.reshape(len(steady), -1) for column in columns])
                return table[:: max(1, len(table) // count)][:count], f"scenario {scenario.name}"
        return self.random_samples(count), "random"
