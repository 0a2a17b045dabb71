"""A sweep as work to do: the batch for any of its runs, and the rows that come of it."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen import __version__
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.backends.printer import Precision
from adaptgen.design.closed_loop import divergence_bound
from adaptgen.errors import AdaptgenError, ModelError
from adaptgen.model.declarations import Scenario
from adaptgen.model.model import Model
from adaptgen.model.scenarios import warn_beyond_range
from adaptgen.sweeping.engine import Batch, Executable, Outcome, Timing
from adaptgen.sweeping.measures import Measures
from adaptgen.sweeping.parameters import SIZES, TABLE_SEEDS, WHOLE, Kind, Parameter
from adaptgen.sweeping.plan import Column, require_room
from adaptgen.sweeping.programs import SweptProgram
from adaptgen.sweeping.summary_loop import MOST_KEPT
from adaptgen.sweeping.variants import Opened, opened, with_counts

Runs = NDArray[np.int64]

MOST_TRACED = 1000
"""Runs whose samples are kept for the bands, so that memory does not grow with the rest."""
_MOST_BYTES = 2**24  # of tables or of results, in one batch


class Study:
    def __init__(
        self,
        model: Model,
        scenario: Scenario,
        columns: list[Column],
        backend: str,
        precision: Precision,
        shown: Sequence[str] | None,
    ) -> None:
        """`shown` names the signals to trace. Without any the usual ones are traced, and with None there are none."""
        self.columns, self.scenario, self.backend, self.precision = columns, scenario, backend, precision
        self.runs = len(columns[0].values) if columns else 1
        self.base = _opened(model, model.declared_so_far(), scenario.name, tuple(each.parameter for each in columns))
        self._sizes, self._seeds = ([c for c in columns if c.parameter.kind in kinds] for kinds in (SIZES, TABLE_SEEDS))
        self._require_admissible()
        first = self._program(0)
        self.measures = Measures(first.writer, shown)
        require_room(self.runs, len(columns) + len(self.measures.names))
        samples, frequency = max(1, int((scenario.seconds / model.dt).round())) + 1, 1 / model.dt
        self._parts = first.parts_for(self.runs * samples)
        kept = np.linspace(samples - 1, 0, min(samples, MOST_KEPT) if self.measures.traced else 1)[::-1].round()
        self.timing = Timing(
            samples,
            float(model.dt),
            float(frequency) if frequency.is_Integer else 0,
            scenario.jitter,
            scenario.delay,
            tuple(kept.astype(int).tolist()),
            tuple(self.measures.traced),
        )
        self.is_traced = np.full(self.runs, bool(self.measures.traced))
        if self.runs > MOST_TRACED and self.measures.traced:
            # At random, because every n-th run could miss whole rows of a grid.
            self.is_traced[np.random.RandomState(0).permutation(self.runs)[MOST_TRACED:]] = False
        self._last_tables: tuple[Hashable, bytes | str] = (None, b"")

    def fingerprint(self) -> str:
        """A hash of all that the rows depend on. Runs of other sizes or seeds differ from the first only in those."""
        batch = self.batch(np.zeros(1, np.int64))
        digest = hashlib.sha256()
        described = [
            __version__,
            self._program(0).executable(1).sources,
            batch.tables,
            replace(batch.timing, kept=(), traced=()),
        ]
        described += [self.measures.names, list(map(str, self.scenario.expectations)), self.measures.limits]
        # The frequencies and poles that set the substeps follow from the sources and from these numbers.
        arrays = [batch.settings, batch.plant, batch.deviations, batch.seeds]
        for column in self.columns:
            described += [column.name, column.parameter, self.base.nominal.get(column.parameter)]
            arrays.append(column.values)
        digest.update(repr([*described, self.runs]).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()

    def alike(self, runs: Runs) -> Iterator[Runs]:
        """These runs in groups that share a program, with those that share their seeds side by side."""
        keys = [column.values for column in (*self._sizes, *self._seeds)]
        ordered = runs[np.lexsort([key[runs] for key in reversed(keys)])] if keys else runs
        changes = np.flatnonzero(np.any([np.diff(column.values[ordered]) for column in self._sizes], axis=0)) + 1
        return (ordered[start:stop] for start, stop in pairwise([0, *changes, len(runs)]) if stop > start)

    def executable(self, run: int) -> Executable:
        return self._program(run).executable(self._parts)

    def most_in_batch(self, run: int) -> int:
        """How many runs like this one fit in a batch."""
        return max(1, _MOST_BYTES // (8 * len(self.measures.names) + (len(self._tables(run)) if self._seeds else 0)))

    def batch(self, runs: Runs) -> Batch:
        """For runs that share a program."""
        program = self._program(runs[0])
        writer, (values, noise) = program.writer, self._numbers(runs)

        def filled(nominal: Array, symbols: Sequence[sp.Symbol], swept: Mapping[sp.Symbol, Array]) -> Array:
            table = np.tile(nominal, (len(runs), 1))
            for i, symbol in enumerate(symbols):
                if symbol in swept:
                    table[:, i] = swept[symbol]
            return table

        fewest = np.broadcast_to(writer.pace.substeps(values)[0], len(runs))
        settings = np.column_stack([filled(program.settings, writer.settable, values), fewest])
        plant = filled(program.plant, list(writer.rates), values)
        seeds = [column.values[runs] for column in self.columns if column.parameter.kind is Kind.NOISE_SEED]
        return Batch(
            program.executable(self._parts),
            replace(self.timing, delay=program.scenario.delay),
            settings,
            plant,
            divergence_bound(np.hstack([plant, settings]))[:, None],
            filled(program.deviations, writer.noisy, noise),
            seeds[0].astype(np.int64) if seeds else np.full(len(runs), self.scenario.seed, np.int64),
            [self._tables(run) for run in runs] if self._seeds else [],
            self.is_traced[runs],
        )

    def rows(self, runs: Runs, batch: Batch, outcome: Outcome) -> Array:
        program = self._program(runs[0])
        is_switched = program.writer.switched and ~program.writer.pace.substeps(self._numbers(runs)[0])[1]
        return self.measures.rows(batch, outcome, program.loop.cautions, is_switched)

    def single(self, run: int) -> tuple[Model, Scenario]:
        """The model and the scenario of one run."""
        whole = [column for column in self.columns if column.parameter.kind in WHOLE]
        model, scenario = with_counts(self.base, _counts(whole, run))
        values, noise = ({s: sp.Rational(v[0]) for s, v in each.items()} for each in self._numbers(np.array([run])))
        changed = replace(scenario, values=scenario.values | values, noise=scenario.noise | noise)
        return model, replace(changed, seconds=self.scenario.seconds)

    def _numbers(self, runs: Runs | slice) -> tuple[dict[sp.Symbol, Array], dict[sp.Symbol, Array]]:
        """The swept values, and the swept noise."""
        values, noise = dict[sp.Symbol, Array](), dict[sp.Symbol, Array]()
        for column in self.columns:
            parameter = column.parameter
            for symbol, nominal in zip(
                *(t.get(parameter, ()) for t in (self.base.symbols, self.base.nominal)), strict=True
            ):
                (noise if parameter.kind is Kind.NOISE else values)[symbol] = nominal * column.values[runs]
        return values, noise

    def _program(self, run: int) -> SweptProgram:
        sizes = tuple(_counts(self._sizes, run).items())
        return _program(self.base, sizes, bool(self._seeds), self.backend, self.precision)

    def _tables(self, run: int) -> bytes | str:
        program, seeds = self._program(run), _counts(self._seeds, run)
        if self._last_tables[0] != (key := (program, *seeds.values())):
            self._last_tables = (key, program.tables(seeds))
        return self._last_tables[1]

    def _require_admissible(self) -> None:
        """Checks signs in every run, and each law and size where a number that it depends on is least and largest."""
        with np.errstate(over="ignore"):
            model, (values, noise) = self.base.model, self._numbers(slice(None))
        for symbol, numbers in (*values.items(), *noise.items()):
            if not np.isfinite(numbers).all():
                raise AdaptgenError(f"a factor on {symbol} makes it too large for float64", "give a smaller one")
        for column in self.columns:
            symbols = [] if column.parameter.kind is Kind.NOISE else self.base.symbols.get(column.parameter, [])
            for symbol in symbols:
                warn_beyond_range(model, symbol, values[symbol].min(), values[symbol].max())
                if (symbol.is_positive or symbol.is_negative) and (
                    wrong := values[symbol] <= 0 if symbol.is_positive else values[symbol] >= 0
                ).any():
                    sign = "positive" if symbol.is_positive else "negative"
                    raise AdaptgenError(
                        f"{column.name} would be {column.values[wrong][0]:g}, but {symbol} must be {sign}",
                        f"give values that keep it {sign}; loguniform:LOW:HIGH draws only positive ones",
                    )
        for adaptation in model.adaptations:
            law = adaptation.law
            parts = (part for slot in law.slots for part in slot.parts() if isinstance(part, sp.Basic))
            checked = {*adaptation.symbols, *(s for s in symbols_in(*parts) if s in adaptation.group.tunables)}
            # A plain law asks only that its gain is positive definite.
            is_settled = law.is_plain and all(entry.is_positive for entry in adaptation.chart.gain.flat)
            if is_settled and adaptation.chart.gain.ndim == 1:
                continue
            for run in sorted(
                {int(pick(values[s])) for s in checked & values.keys() for pick in (np.argmin, np.argmax)}
            ):
                starts = {symbol: value for symbol, value in self.single(run)[1].values.items() if value.is_number}
                try:
                    adaptation.check_with(starts, adaptation.place)
                except ModelError as error:
                    setting = ", ".join(f"{column.name} = {column.value(run):g}" for column in self.columns[:8])
                    cause = f"with {setting}, {error.cause.removeprefix('in this scenario ')}"
                    raise ModelError(cause, error.remedy, error.place) from None
        for column in self._sizes:
            for pick in (np.min, np.max):
                with_counts(self.base, {column.parameter: int(pick(column.values))})


def _counts(columns: list[Column], run: int) -> dict[Parameter, int]:
    return {column.parameter: int(column.values[run]) for column in columns}


@lru_cache(maxsize=4)
def _opened(model: Model, declared: Hashable, scenario: str, parameters: tuple[Parameter, ...]) -> Opened:
    """Without any work, if this very model was swept lately over the same names."""
    return opened(model, model.scenarios.get(scenario) or Scenario(scenario, model.dt, model.place), parameters)


@lru_cache(maxsize=4)
def _program(
    base: Opened, sizes: tuple[tuple[Parameter, int], ...], is_seeded: bool, backend: str, precision: Precision
) -> SweptProgram:
    return SweptProgram(base, dict(sizes), is_seeded, backend, precision)
