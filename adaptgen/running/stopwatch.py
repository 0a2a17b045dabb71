"""The time of a step on this computer, measured around a loop in C."""

import math
import time
from collections.abc import Mapping

import numpy as np

from adaptgen.running.layout import Compiled
from adaptgen.running.results import Array

_CHUNK = 512
_ENOUGH, _TOO_LONG = 0.1, 2.0  # seconds
_MOST_PASSES = 25


def seconds_per_step(compiled: Compiled, inputs: Mapping[str, Array], samples: int) -> float | None:
    """The mean over these inputs, in the quickest of several passes. None if the step rejects most of them."""
    table = np.zeros((samples, compiled.input_bytes), np.uint8)
    for each in compiled.part("in"):
        values = np.full(samples, compiled.dt) if each.name == compiled.interval else inputs[each.name]
        with np.errstate(over="ignore"):
            content = np.ascontiguousarray(values.reshape(samples, -1), each.dtype).view(np.uint8)
        table[:, each.offset - compiled.inputs_start :][:, : content.shape[1]] = content
    best, spent = math.inf, 0.0
    for _ in range(_MOST_PASSES):
        block, done, accepted, seconds = compiled.block(), 0, 0, 0.0
        while done < samples and seconds < _TOO_LONG:
            # Chunks grow, so that the call's own time does not count in a quick step and a slow one can be cut short.
            chunk = table[done : 2 * done + _CHUNK]
            arguments, start = (block.ctypes.data, chunk.ctypes.data, len(chunk)), time.perf_counter()
            accepted += compiled.steps(*arguments)
            seconds, done = seconds + time.perf_counter() - start, done + len(chunk)
        if 2 * accepted < done:
            return None
        best, spent = min(best, seconds / done), spent + seconds
        if spent > _ENOUGH:
            break
    return best
