"""The generated C as a loaded library, with the place of each of its fields as the compiler reports it."""

import ctypes
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adaptgen.backends import c
from adaptgen.backends.bank_fusion import FusedLoops
from adaptgen.backends.printer import MEMBERS, Precision, render
from adaptgen.design.design import Design
from adaptgen.program.cleanup import for_precision
from adaptgen.program.nodes import REJECTED, Kind, Scope, Variable, extent
from adaptgen.running.bindings import Bytes
from adaptgen.running.compiler import find_compiler, load_library

_CACHE_LINE = 64
_WHOLE = {Kind.INDEX: np.intc, Kind.TICKS: np.uint64}


@dataclass(frozen=True)
class Member:
    """A field within one block of memory, which holds the instance, then the inputs and the outputs."""

    part: str
    """`in`, `out`, a part of the instance such as `estimates`, or nothing for a member of the instance itself."""
    variable: Variable
    offset: int
    stored: tuple[int, ...]
    """Its shape in C, where a bank lies in blocks of lanes."""
    dtype: np.dtype[np.generic]

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(extent, self.variable.shape))

    @property
    def start(self) -> int:
        """In the block, seen as an array of its own type."""
        return self.offset // self.dtype.itemsize

    @cached_property
    def positions(self) -> NDArray[np.intp]:
        """Of each element, in the shape that the numpy target gives it."""
        found = self.start + np.arange(np.prod(self.stored, dtype=int)).reshape(self.stored)
        if not self.variable.bank:
            return np.asarray(found)
        return np.moveaxis(found, 0, -2).reshape(*self.shape[:-1], -1)[..., : self.shape[-1]]

    def view(self, block: Bytes) -> NDArray[np.generic]:
        return np.ndarray(self.stored, self.dtype, block, self.offset)


class Compiled:
    """One library, which serves any number of blocks."""

    def __init__(self, design: Design, precision: Precision) -> None:
        self.program = program = for_precision(design.step.program, precision is Precision.FLOAT32)
        self.dt, self.real = float(design.model.dt), np.dtype(precision.value)
        self.interval = design.step.clock.interval.variable.name if design.step.clock.interval else None
        """The input that gives the time since the last sample, if samples are uneven."""
        placed = [("in" if each.scope is Scope.INPUT else MEMBERS.get(each.scope, ""), each) for each in program.fields]
        placed += [("out", each) for each in program.scope(Scope.OUTPUT)]
        paths = [
            ".".join(filter(None, ("self" * (part not in ("in", "out")), part, each.name))) for part, each in placed
        ]
        prefix = f"{program.name}_python"
        sources = c.print_controller(design.step.program, precision, ["To be stepped from Python."], self.dt)
        sources[f"{prefix}.c"] = render(
            "compiled.c", name=program.name, prefix=prefix, members=paths, rejected=REJECTED
        )
        self.library = library = load_library(find_compiler(), sources)
        numbers = (ctypes.c_size_t * (4 + len(paths))).in_dll(library, f"{prefix}_layout")
        self.block_bytes, self.instance_bytes, self.input_bytes, self.inputs_start, *offsets = list(numbers)
        blocked = FusedLoops(program).blocked
        self.members = [
            Member(part, each, offset, tuple(map(extent, blocked.get(each, each).shape)), self._type(each))
            for (part, each), offset in zip(placed, offsets, strict=True)
        ]
        self.step, self.steps = library[f"{prefix}_step"], library[f"{prefix}_steps"]
        self.steps.argtypes, self.steps.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t], ctypes.c_size_t

    def part(self, name: str) -> list[Member]:
        return [each for each in self.members if each.part == name]

    def block(self) -> Bytes:
        """With its instance as `init` leaves it."""
        memory = np.zeros(self.block_bytes + 2 * _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        block = memory[start : start + self.block_bytes + -self.block_bytes % 8]
        self.library[f"{self.program.name}_init"](block.ctypes)
        return block

    def _type(self, variable: Variable) -> np.dtype[np.generic]:
        return np.dtype(np.float32 if variable.narrow else _WHOLE.get(variable.kind, self.real))
