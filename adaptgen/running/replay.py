"""Running the generated step over a log, in chunks, so that memory stays bounded."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from adaptgen.backends.printer import Precision
from adaptgen.design.design import design
from adaptgen.design.log_loop import log_loop, logged_signals
from adaptgen.design.updates import Update
from adaptgen.display import Plotted
from adaptgen.errors import AdaptgenError, ModelError
from adaptgen.logs import Signal, open_log
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.program.nodes import REJECTED
from adaptgen.running.engines import load
from adaptgen.running.fit import Fit, FitSums
from adaptgen.running.outline import Outline, outline
from adaptgen.running.results import Array, Cautions, History, Methods, Simulation, by_name
from adaptgen.running.timing import Timing

_KEPT_NUMBERS = 2**20
_RUNAWAY = 1e30


@dataclass(frozen=True)
class Replay(Plotted):
    """`result["a"]` is the history of an estimate, a control or an output, at the entries of `result.time`."""

    source: str
    backend: str
    precision: str
    rows: int
    """Those that the step took."""
    skipped_rows: int
    """Those with a cell that is empty or not a number, and those that the step rejected."""
    has_time: bool
    time: Array
    """Seconds from the log's first time stamp. Without a time column, rows are the model's `dt` apart."""
    signals: dict[str, Array]
    fitted: dict[str, tuple[Array, Array]]
    """For each equation of a regression, its measured side and its residual, both weighted."""
    stride: int
    """The histories keep every `stride`-th row."""
    final: dict[str, Any]
    spread: dict[str, Any]
    fits: list[Fit]
    """One for each `m.adapt` that has a regression."""
    warnings: list[str]
    diverged: bool
    learned: Methods
    """The generated functions that evaluate and forecast, on the controller as the log left it."""
    outline: Outline

    @property
    def relative_residual(self) -> float | None:
        return max((fit.relative_residual for fit in self.fits if fit.rows), default=None)

    @property
    def unidentified(self) -> list[str]:
        return [each for fit in self.fits if fit.excitation for each in fit.excitation.unidentified]

    def __getitem__(self, name: str) -> Array:
        return self.signals[name]

    def __repr__(self) -> str:
        return f"<Replay of {self.source}: {self.rows} rows, giving {', '.join(self.signals)}>"

    def to_json(self) -> dict[str, Any]:
        keys = ("final", "rows", "skipped_rows", "relative_residual", "unidentified", "spread", "warnings", "diverged")
        content = {key: getattr(self, key) for key in keys} | {"fits": self.fits}
        # JSON has no NaN, so a spread that is not known becomes null.
        return orjson.loads(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))


class Replayer:
    """One log and one model, compiled and ready to run once."""

    def __init__(self, model: Model, source: Any, mapping: Any, backend: str | None, precision: Precision) -> None:
        self.precision, self.warnings = precision, list[str]()
        controller, mapping = design(model).controller, _read_mapping(mapping)
        self.logged = logged_signals(controller)
        if not self.logged:
            raise ModelError(
                f"{model.name} reads no signal, so a log has nothing to give it", "declare m.input", model.place
            )
        for each in self.logged:
            if len(each.shape) > 1:
                raise ModelError(f"a log cannot give the matrix {each.name}", "declare it as vectors", each.place)
        if isinstance(source, Simulation):
            source = {"t": source.time} | source.signals
        self.log = open_log(source, [Signal(e.name, e.shape[0] if e.shape else None) for e in self.logged], mapping)
        chunks = self.log.chunks()
        first = next(chunks)
        self._chunks, self.timing = itertools.chain([first], chunks), Timing(controller, self.log, first, mapping)
        self.model = model.resampled(self.timing.usual, uneven=True)
        self.design = design(self.model, [each for each in self.logged if each.symbols.flat[0] in model.feedbacks])
        self.loop = log_loop(self.design, self.logged)
        self.backend, start = load(self.design, self.loop.program, precision, backend)
        self._run, self.learned = start(np.array([self.timing.start]))

    def _records(self) -> Iterator[tuple[Array, Array, Array]]:
        """Times, intervals and rows of the loop's record."""
        loop, waiting = self.loop, np.zeros(1)
        record = np.zeros((loop.rows, loop.width))
        for chunk in self._chunks:
            intervals = self.timing.intervals(time := self.timing.times(chunk))
            for begin in range(0, len(time), loop.rows):
                part = slice(begin, begin + loop.rows)
                count, samples = len(time[part]), (chunk.values[each.name][part] for each in self.logged)
                self._run(count, intervals[part], waiting, record, *samples)
                yield time[part], intervals[part], record[:count]

    def _sums(self, update: Update) -> FitSums:
        group, data = update.adaptation.group, update.measurements
        redundancy = max(float(group.nominal(each.redundancy(group.dt), "the filter")) for each in data)
        equations, names = sum(len(each.residuals) for each in data), list(map(str, group.symbols))
        return FitSums(names, equations, all(each.is_linear for each in data), bool(group.banks), redundancy)

    def run(self) -> Replay:
        signals = self.loop.signals
        named = sum(each.symbols.size for each in signals)
        sums = {
            update.adaptation: self._sums(update) for update in self.design.controller.updates if update.measurements
        }
        # Where each equation's record ends, which is just after its residual, measured side and scale.
        ends = named + np.cumsum([fit.columns for fit in sums.values() for _ in range(fit.equations)], dtype=int)
        shown = np.concatenate([np.arange(named), ends - 2, ends - 3])
        history = History(1 + len(shown), max(_KEPT_NUMBERS // (1 + len(shown)), 2))
        rejected, stalled, first_rejected, final = 0, Cautions(), 0.0, np.zeros(named)
        for time, intervals, record in self._records():
            if record[:, -1].any():
                stalled.add(time, record[:, -1])
                taken = ~np.isin(record[:, -1], REJECTED)
                first_rejected = first_rejected if rejected else float(time[taken.argmin()])
                rejected += int(np.count_nonzero(~taken))
                time, intervals, record = time[taken], intervals[taken], record[taken]
            if not len(time):
                continue
            begin = named
            intervals = np.where(intervals, intervals, float(self.model.dt))
            for fit in sums.values():
                part = record[:, begin : (begin := begin + fit.equations * fit.columns)]
                with np.errstate(over="ignore", invalid="ignore"):
                    fit.add(part.reshape(len(time), fit.equations, -1), intervals)
            wanted = history.wanted(len(time))
            history.add(np.column_stack([time[wanted], record[wanted][:, shown]]), len(time))
            final = record[-1, :named].copy()
        if not history.seen:
            raise self._all_rejected()
        values = by_name(signals, final)
        diverged = rejected > history.seen or bool(np.abs(final).max() > _RUNAWAY)
        fits, spread = list[Fit](), dict[str, Array]()
        for adaptation, fit in [] if diverged else sums.items():
            fits.append(fit.finish(np.concatenate([values[each.name].ravel() for each in adaptation.estimates])))
            spread |= {} if fits[-1].spread is None else by_name(adaptation.estimates, fits[-1].spread)
        self._warn(rejected, first_rejected, stalled.warnings(history.seen, "rows"), diverged)
        table, labels = history.rows, [f"equation {i + 1}" for i in range(len(ends))]
        measured, residuals = np.split(table[:, 1 + named :].T, 2)
        return Replay(
            source=self.log.label,
            backend=self.backend,
            precision=self.precision.value,
            rows=history.seen,
            skipped_rows=self.log.skipped_rows + rejected,
            has_time=self.timing.has_time,
            time=table[:, 0],
            signals=by_name(signals, table[:, 1:]),
            fitted=dict(zip(labels, zip(measured, residuals, strict=True), strict=True)),
            stride=history.stride,
            final={name: value.tolist() for name, value in values.items()},
            spread={name: value.tolist() for name, value in spread.items()},
            fits=fits,
            warnings=[*self.timing.final_warnings(), *self.warnings, *(text for fit in fits for text in fit.problems)],
            diverged=diverged,
            learned=self.learned,
            outline=outline(self.design),
        )

    def _all_rejected(self) -> AdaptgenError:
        cause = f"the step rejected every row of {self.log.label}"
        if ranged := ", ".join(each.name for each in self.model.declared(Role.STATE, Role.INPUT) if each.valid):
            remedy = f"check the log's units against valid= of {ranged}, and for an undefined root or division"
            return AdaptgenError(cause, remedy)
        return AdaptgenError(
            f"{cause}, because a value that it computes is not finite",
            "check for a logarithm, a root or a division that the log's values leave undefined",
        )

    def _warn(self, rejected: int, first_rejected: float, stalled: list[str], diverged: bool) -> None:
        if skipped := self.log.skipped_rows:
            places = ", ".join(map(str, self.log.first_skipped)) + " and more" * (skipped > len(self.log.first_skipped))
            where = f"{self.log.row_word}{'s' * (skipped > 1)} {places}"
            self.warnings.append(f"Skipped {row_count(skipped)} with a cell that is empty or not a number, at {where}.")
        if rejected:
            self.warnings.append(
                f"The step rejected {row_count(rejected)}, first at t = {first_rejected:g} s, because a sample was not "
                "valid or a value that it computes was not finite."
            )
        self.warnings += [f"{text[0].upper()}{text[1:]}." for text in stalled]
        if diverged:
            self.warnings.append("The replay diverged: do not use the estimates.")


def _read_mapping(mapping: Any) -> dict[str, str]:
    if not isinstance(mapping, Mapping | None):
        raise AdaptgenError(f"map is {mapping!r}", 'give a dictionary, such as map={"x": "volts"}')
    return {
        str(name): ",".join(map(str, column)) if isinstance(column, list | tuple) else str(column)
        for name, column in (mapping or {}).items()
    }


def row_count(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
