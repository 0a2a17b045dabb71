"""Gathering a sweep's rows and traces: from its journal, and then from the workers."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.floats import Array
from adaptgen.running.simulation import Progress
from adaptgen.sweeping.bands import Bands, bands_of
from adaptgen.sweeping.journal import Journal
from adaptgen.sweeping.study import Runs, Study
from adaptgen.sweeping.workers import Workers, finished


class Collection:
    def __init__(self, study: Study, table: Path | None) -> None:
        self._study, self._journal = study, Journal(table, study.fingerprint()) if table else None
        # Column after column, as pandas keeps them.
        self.rows = np.empty((study.runs, len(study.measures.names)), order="F")
        self._traced, self._columns = np.flatnonzero(study.is_traced), np.array(study.timing.traced, np.int64)
        self._traces = np.empty((len(self._traced), len(study.timing.kept), len(self._columns)), np.float32)
        self._is_done, self.resumed = np.full(study.runs, False), 0

    def complete(self, workers: Workers, progress: Progress | None) -> None:
        study, journal = self._study, self._journal
        for record in journal.read() if journal else ():
            self._add(*record)
        done = self.resumed = int(self._is_done.sum())
        try:
            for runs, batch, outcome in finished(study, np.flatnonzero(~self._is_done), workers):
                record = [runs, study.rows(runs, batch, outcome), self._columns, outcome.traces]
                if journal:
                    journal.add(*record)
                self._add(*record)
                done += len(runs)
                if progress:
                    progress(done, study.runs)
        except BaseException:
            if journal and done:
                message = f"{done:,} of {study.runs:,} runs are kept in {journal.path}; sweep again to resume"
                logging.getLogger("adaptgen").warning(message)
            elif journal:
                journal.remove_if_empty()
            raise

    def _add(self, runs: Runs, rows: Array, columns: NDArray[np.int64], traces: NDArray[np.float32]) -> None:
        is_traced = self._study.is_traced[runs]
        if len(self._columns) and np.array_equal(columns, self._columns):
            self._traces[np.searchsorted(self._traced, runs[is_traced])] = traces
        else:  # a run that was recorded without the signals that are wanted now must be done again
            runs, rows = runs[~is_traced], rows[~is_traced]
        self.rows[runs], self._is_done[runs] = rows, True

    def bands(self) -> Bands | None:
        survived = self.rows[self._traced, self._study.measures.names.index("diverged_in")] < 0
        return bands_of(self._study, self._traces[survived]) if len(self._columns) else None

    def discard_journal(self) -> None:
        if self._journal:
            self._journal.remove()
