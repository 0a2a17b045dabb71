"""A compiled controller as a discrete system of python-control.

python-control calls the update and the output function several times for each sample, with trial inputs. So both
are pure: each loads the whole instance from the state vector, and takes one step in memory of its own.
"""

import ctypes
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.symbols import element_name
from adaptgen.errors import AdaptgenError
from adaptgen.running.bindings import Bytes
from adaptgen.running.layout import Compiled, Member
from adaptgen.running.results import Array

_WORD = 4  # bytes: a float64 holds any 32 bits exactly


def as_control_system(compiled: Compiled, start: Bytes, name: str | None) -> Any:
    try:
        import control
    except ImportError:
        raise AdaptgenError("python-control is not installed", "run: pip install control") from None
    step = _PureStep(compiled, start)
    system = control.nlsys(
        step.update,
        step.output,
        inputs=_labels(step.inputs),
        outputs=[*_labels(compiled.part("out")), "status"],
        states=step.state_labels,
        params={each.name: each.view(start).copy()[()] for each in compiled.part("tunables")},
        dt=compiled.dt,
        name=name or compiled.program.name,
    )
    system.initial_state = step.state()
    return system


def _labels(members: Iterable[Member], qualified: bool = False) -> list[str]:
    return [
        element_name(f"{each.part}_" * qualified + each.name, at) for each in members for at in np.ndindex(each.shape)
    ]


def _positions(members: Iterable[Member]) -> NDArray[np.intp]:
    return np.concatenate([np.zeros(0, np.intp), *(each.positions.ravel() for each in members)])


class _PureStep:
    """The state is every real field apart from the tunables, and then whatever else the instance holds, in words."""

    def __init__(self, compiled: Compiled, start: Bytes) -> None:
        self.compiled, self.start, self.block = compiled, start.copy(), compiled.block()
        self.block[:] = start
        self.reals, self.words = self.block.view(compiled.real), self.block.view(np.uint32)
        self.inputs = [each for each in compiled.part("in") if each.name != compiled.interval]
        for each in compiled.part("in"):
            each.view(self.start)[...] = compiled.dt if each.name == compiled.interval else 0
        self.tunables = compiled.part("tunables")
        fields = [each for each in compiled.members if each.part not in ("in", "out") and each.dtype == compiled.real]
        is_other = np.ones(compiled.instance_bytes // _WORD, bool)
        for each in fields:
            is_other[each.offset // _WORD :][: each.view(start).nbytes // _WORD] = False
        states = [each for each in fields if each not in self.tunables]
        self._states, self._others = _positions(states), np.flatnonzero(is_other)
        self._inputs, self._outputs = _positions(self.inputs), _positions(compiled.part("out"))
        self.state_labels = [*_labels(states, qualified=True), *(f"word[{i}]" for i in range(len(self._others)))]
        self._pointer = self.block.ctypes.data_as(ctypes.c_void_p)

    def state(self) -> Array:
        return np.concatenate([self.reals[self._states], self.words[self._others]], dtype=float)

    def update(self, time: float, state: Array, inputs: Array, params: Mapping[str, Any]) -> Array:
        self._step(state, inputs, params)
        return self.state()

    def output(self, time: float, state: Array, inputs: Array, params: Mapping[str, Any]) -> Array:
        status = self._step(state, inputs, params)
        return np.concatenate([self.reals[self._outputs], [status]], dtype=float)

    def _step(self, state: Array, inputs: Array, params: Mapping[str, Any]) -> int:
        self.block[:] = self.start
        # python-control starts at zeros unless told otherwise. No later state is all zeros, since it counts samples.
        if (state := np.asarray(state)).any():
            self.reals[self._states] = state[: len(self._states)]
            self.words[self._others] = np.rint(state[len(self._states) :]).clip(0, 2**32 - 1)
        for each in self.tunables:
            if np.size(params[each.name]) != each.positions.size:
                raise ValueError(
                    f"{each.name} has shape {np.shape(params[each.name])}, but must have shape {each.shape}"
                )
            self.reals[each.positions] = np.reshape(params[each.name], each.shape)
        self.reals[self._inputs] = inputs
        return self.compiled.step(self._pointer)
