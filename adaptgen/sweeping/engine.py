"""Running a batch of runs. All that it takes and gives is plain data, so a worker needs no model file."""

import ctypes
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen import __version__
from adaptgen.algebra.floats import Array
from adaptgen.backends.numpy import class_name
from adaptgen.errors import AdaptgenError
from adaptgen.running.compiler import Compiler, find_compiler, load_library

_ALIGNMENT = 64
# Lane code is already in vectors, with its short loops written out. More optimisation only takes longer.
_LANE_OPTIONS = ("-O1",)
# Without these, gcc takes apart the chains that were interleaved, and calls libm without clearing its wide registers.
_GCC_OPTIONS = ("-fno-tree-ter", "-fexpensive-optimizations")
_COMPILING = threading.Lock()


@dataclass(frozen=True)
class Executable:
    """A step and its summary loop, as source, with the sizes of the loop's arguments."""

    name: str
    backend: str
    in_lanes: bool
    sources: tuple[tuple[str, str], ...]
    arguments: tuple[tuple[str, tuple[int, ...]], ...]
    """The arrays that `run` takes, for one run."""
    shared: frozenset[str]
    version: str = __version__


@dataclass(frozen=True)
class Timing:
    samples: int
    dt: float
    frequency: float
    """Samples a second if that is a whole number, and otherwise zero."""
    jitter: float
    delay: int
    kept: tuple[int, ...]
    """The samples that a trace holds, which end with the last."""
    traced: tuple[int, ...]
    """The columns of the log that it holds."""

    def seconds(self, ticks: Array) -> Array:
        # Dividing gives exactly 0.3 at sample 3 of 10 per second, as the step's own clock does.
        return ticks / self.frequency if self.frequency else ticks * self.dt


@dataclass(frozen=True)
class Batch:
    """Each array has a row for each run."""

    executable: Executable
    timing: Timing
    settings: Array
    plant: Array
    bound: Array
    deviations: Array
    seeds: NDArray[np.int64]
    tables: list[Any]
    """If seeds change the step: what the C loads for each run, or the numpy step's source."""
    is_traced: NDArray[np.bool_]


@dataclass(frozen=True)
class Outcome:
    totals: Array
    tallies: Array
    ends: Array
    """For each run, the sample that diverged and the last sample. One of the two was reached."""
    traces: NDArray[np.float32]
    """For each traced run, each sample that is kept and each traced column."""


class StoppedError(Exception):
    """The sweep no longer wants this batch."""


def run_batch(batch: Batch, stop: threading.Event | None = None) -> Outcome:
    if batch.executable.version != __version__:
        raise AdaptgenError(
            f"a worker has adaptgen {__version__}, and the sweep is from {batch.executable.version}",
            "install the same version on every machine",
        )
    group, timing, runs = _Group(batch, stop), batch.timing, len(batch.settings)
    totals, tallies, record = (group.arrays[name] for name in ("totals", "tallies", "record"))
    kept, traces = len(timing.kept), [np.empty((0, len(timing.kept), len(timing.traced)), np.float32)]
    # With the runs last, as the lanes have them.
    results = [np.empty((*each.shape[:-1], runs + group.lanes)) for each in (totals, tallies, record[:2])]
    for first in range(0, runs, group.lanes):
        group.run(first)
        for result, values in zip(results, (totals, tallies, record[: kept + 1 : kept]), strict=True):
            result[..., first : first + group.lanes] = values
        if timing.traced and (lanes := np.flatnonzero(batch.is_traced[first : first + group.lanes])).size:
            with np.errstate(over="ignore"):
                traces.append(np.moveaxis(record[1 : kept + 1, timing.traced][..., lanes], -1, 0).astype(np.float32))
    all_totals, all_tallies, ends = (np.moveaxis(result[..., :runs], -1, 0) for result in results)
    return Outcome(all_totals, all_tallies, ends, np.concatenate(traces))


class _Group:
    """Room for as many runs as go side by side, which is one unless they are in lanes."""

    def __init__(self, batch: Batch, stop: threading.Event | None) -> None:
        executable, timing = batch.executable, batch.timing
        self._batch, self._stop, self._library, self.lanes = batch, stop, None, 1
        if executable.backend == "c":
            with _COMPILING:
                self._library = _library(executable, find_compiler())
            self.lanes = self._library[f"{executable.name}_lanes"]() if executable.in_lanes else 1
        shapes = dict(executable.arguments)
        shapes["record"] = (1 + len(timing.kept), *shapes["record"][1:])
        self._rows = min(shapes["slots"][0], timing.samples)
        shapes["noise"] = (self._rows if batch.deviations.size else 1, *shapes["noise"][1:])
        shapes["applied"] = (self._rows + 1 + timing.delay if timing.delay else 1, *shapes["applied"][1:])
        self.arrays = {
            name: _aligned((*shape, 1 if name in executable.shared else self.lanes)) for name, shape in shapes.items()
        }
        # Spare lanes repeat the last run.
        self._runs = np.minimum(np.arange(len(batch.settings) + self.lanes), len(batch.settings) - 1)
        self._given = {name: getattr(batch, name)[self._runs].T for name in ("settings", "plant", "bound")}
        self._start = self._c_starter(self._library) if self._library else self._start_numpy
        self._chunk = -1
        # Seeding one again takes a tenth of the time of making one.
        self._noises = [np.random.RandomState(0) for _ in range(self.lanes if batch.deviations.size else 0)]
        self._jitters = [np.random.RandomState(0) for _ in range(self.lanes if timing.jitter else 0)]

    def run(self, first: int) -> None:
        """The runs from this one on, from start to end."""
        arrays, timing, batch = self.arrays, self._batch.timing, self._batch
        for name, values in self._given.items():
            arrays[name][: len(values)] = values[:, first : first + self.lanes]
        arrays["totals"][:] = arrays["tallies"][:] = arrays["applied"][: 1 + timing.delay] = 0
        arrays["substeps"][:] = 1
        advance, runs = self._start(batch.tables[first] if batch.tables else None), self._runs[first:][: self.lanes]
        noises, jitters, shifts = self._noises, self._jitters, np.zeros((2, self.lanes))
        for random, run in zip(noises, runs, strict=False):
            random.seed(batch.seeds[run])
        for random, run in zip(jitters, runs, strict=False):
            random.seed([batch.seeds[run], 1])
        for done in range(0, timing.samples, self._rows):
            if self._stop and self._stop.is_set():
                raise StoppedError
            if done and arrays["tallies"][0].max() < done:
                return
            count = min(self._rows, timing.samples - done)
            if jitters:
                drawn = np.transpose([each.uniform(-timing.jitter, timing.jitter, count) for each in jitters])
                shifts = np.concatenate([shifts[-2:], drawn])
            if jitters or done != self._chunk:
                self._set_chunk(done, count, shifts if jitters else 0)
            for lane, (random, run) in enumerate(zip(noises, runs, strict=False)):
                deviations = batch.deviations[run]
                arrays["noise"][:count, :, lane] = deviations * random.standard_normal((count, deviations.size))
            advance(count)
            if timing.delay:
                arrays["applied"][: 1 + timing.delay] = arrays["applied"][count : count + 1 + timing.delay]

    def _set_chunk(self, done: int, count: int, shifts: Array | float) -> None:
        arrays, timing, self._chunk = self.arrays, self._batch.timing, done
        arrays["times"][: count + 2] = timing.seconds(np.arange(done - 1.0, done + count + 1)[:, None] + shifts)
        kept = np.array(timing.kept) - done
        (slots,) = np.nonzero((kept >= 0) & (kept < count))
        arrays["done"][:], arrays["slots"][:] = done, 0
        arrays["slots"][kept[slots], 0] = slots + 1

    def _c_starter(self, library: ctypes.CDLL) -> Callable[[Any], Callable[[int], None]]:
        name = self._batch.executable.name
        size, start, run = (library[f"{name}_{each}"] for each in ("instance_size", "start", "run"))
        size.restype = ctypes.c_size_t
        self._instance = _aligned((size() // 8 + 1,))
        instance = ctypes.c_void_p(self._instance.ctypes.data)
        pointers = {key: ctypes.c_void_p(array.ctypes.data) for key, array in self.arrays.items()}

        def started(tables: bytes | None) -> Callable[[int], None]:
            start(instance, pointers["settings"])
            if tables is not None:
                library[f"{name}_load"](instance, tables)
            return lambda count: run(instance, count, *pointers.values())

        return started

    def _start_numpy(self, step: str | None) -> Callable[[int], None]:
        (_, declared), (_, loop) = self._batch.executable.sources
        controller = _module(step or declared)[class_name(self._batch.executable.name)]()
        arguments = {name: array[..., 0] for name, array in self.arrays.items()}
        _module(loop)["start"](controller, arguments["settings"])
        run = partial(_module(loop)["run"], controller)
        return lambda count: run(count, *arguments.values())


@lru_cache(maxsize=8)
def _library(executable: Executable, compiler: Compiler) -> ctypes.CDLL:
    """No product is fused, so that neither the lanes nor the kind of processor change a result."""
    sources = dict(executable.sources)
    options = _LANE_OPTIONS + _GCC_OPTIONS * compiler.is_gcc if executable.in_lanes else ()
    return load_library(compiler, sources, list(sources), options)


@lru_cache(maxsize=4)
def _module(source: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, "<generated>", "exec"), names)
    return names


def _aligned(shape: tuple[int, ...]) -> Array:
    size = 8 * math.prod(shape)
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(float).reshape(shape)
