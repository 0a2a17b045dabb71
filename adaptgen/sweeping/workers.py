"""Handing batches to workers: this machine's cores, or a cluster."""

import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from adaptgen.sweeping.engine import Batch, Outcome, run_batch
from adaptgen.sweeping.study import Runs, Study

_LANES = 16  # the most that any processor takes at once
_SECONDS_PER_BATCH = 0.5  # which is about what an interruption loses on each worker
_QUICK_SAMPLES = 2**20  # in lanes, these take a few milliseconds
_LOOK_SECONDS = 1

Timed = tuple[Outcome, float]


def timed_batch(batch: Batch, stop: threading.Event | None = None) -> Timed:
    # The thread's own time leaves out the compiler, and whatever else the machine is doing.
    started = time.thread_time()
    return run_batch(batch, stop), time.thread_time() - started


class Workers(ABC):
    @abstractmethod
    def count(self) -> int:
        """How many batches can run at once, just now."""

    @abstractmethod
    def submit(self, batch: Batch) -> Future[Timed]: ...

    @abstractmethod
    def close(self) -> None: ...

    def result(self, future: Future[Timed]) -> Timed:
        return future.result()


class Threads(Workers):
    """Compiled code runs without Python's lock, so threads fill the cores and nothing has to be started or copied."""

    def __init__(self, count: int | None) -> None:
        self._count = count or (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        self._pool, self._stop = ThreadPoolExecutor(self._count, "adaptgen"), threading.Event()

    def count(self) -> int:
        return self._count

    def submit(self, batch: Batch) -> Future[Timed]:
        return self._pool.submit(timed_batch, batch, self._stop)

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)


def finished(study: Study, runs: Runs, workers: Workers) -> Iterator[tuple[Runs, Batch, Outcome]]:
    """Each batch as it ends. Only a few exist at a time, and a run's result does not depend on which it is in."""
    pending: dict[Future[Timed], tuple[Runs, Batch]] = {}
    sizer = _Sizer(study, workers)
    waiting = sizer.batches(runs)
    while True:
        # One more for each worker, so that none waits for its next.
        while len(pending) < 2 * workers.count() and (chosen := next(waiting, None)) is not None:
            batch = study.batch(chosen)
            pending[workers.submit(batch)] = (chosen, batch)
        if not pending:
            return
        done = wait(pending, _LOOK_SECONDS, FIRST_COMPLETED).done
        # Failures last, so that what has finished beside one is kept.
        for future in sorted(done, key=lambda each: each.cancelled() or each.exception() is not None):
            (chosen, batch), (outcome, seconds) = pending.pop(future), workers.result(future)
            sizer.measured(batch, seconds)
            yield chosen, batch, outcome


class _Sizer:
    """Batches start small, and grow to what has been seen to fit in their time."""

    def __init__(self, study: Study, workers: Workers) -> None:
        self._study, self._workers, self._fitting = study, workers, 0.0
        self._executable: object = None

    def measured(self, batch: Batch, seconds: float) -> None:
        if batch.executable == self._executable:
            runs = len(batch.settings)
            self._fitting = min(runs * _SECONDS_PER_BATCH / max(seconds, 1e-9), 8 * runs)

    def batches(self, runs: Runs) -> Iterator[Runs]:
        for alike in self._study.alike(runs):
            self._executable = executable = self._study.executable(alike[0])
            unit, most = _LANES if executable.in_lanes else 1, self._study.most_in_batch(alike[0])
            self._fitting = _QUICK_SAMPLES / self._study.timing.samples if executable.in_lanes else 1
            least = min(self._fitting, len(alike) / self._workers.count())
            while len(alike):
                # They shrink again near the end, so that the workers finish together.
                share = max(len(alike) / (2 * self._workers.count()), least)
                size = unit * math.ceil(min(self._fitting, share, most) / unit)
                yield alike[:size]
                alike = alike[size:]
