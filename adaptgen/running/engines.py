"""The generated step and a loop around it, loaded and ready to run, in either target."""

import ctypes
import logging
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.backends import c, numpy
from adaptgen.backends.printer import Precision
from adaptgen.backends.snapshots import most_bytes
from adaptgen.design.design import Design
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import Status, extent
from adaptgen.program.statements import Function, Program
from adaptgen.running.compiler import NoCompilerError, find_compiler, load_library
from adaptgen.running.results import Methods

Run = Callable[..., None]
"""The loop's `run` function, bound to a controller that has been started."""
Start = Callable[[NDArray[np.float64]], tuple[Run, Methods]]
"""Gives a new controller its settings."""

_CACHE_LINE = 64
_BANNER = ["For simulation."]


def load(design: Design, loop: Program, precision: Precision, backend: str | None) -> tuple[str, Start]:
    """As C if that is asked for or there is a compiler, and otherwise as numpy."""
    step, name, dt = design.step.program, loop.name, float(design.model.dt)
    if backend != "numpy":
        try:
            compiler, sources = find_compiler(), c.print_controller(step, precision, _BANNER, dt)
            sources[f"{name}_simulation.c"] = c.print_simulation(loop, precision)
            # Few runs save or restore, so that part is compiled only when one does.
            whole = partial(load_library, compiler, sources.copy(), [f"{name}_simulation.c"])
            sources.pop(f"{name}_snapshot.c", None)
            library = load_library(compiler, sources, [f"{name}_simulation.c"])
            return "c", partial(_start_c, step, library, whole, precision)
        except NoCompilerError as error:
            if backend == "c":
                raise
            logging.getLogger("adaptgen").warning(f"{error.cause}, so the numpy target is simulated instead")
    (source,) = numpy.print_controller(step, precision, _BANNER, dt).values()
    simulation = _module(f"{name}_simulation", numpy.print_simulation(loop, precision))
    return "numpy", partial(_start_numpy, step, _module(name, source), simulation)


def _start_c(
    step: Program,
    library: ctypes.CDLL,
    whole: Callable[[], ctypes.CDLL],
    precision: Precision,
    settings: NDArray[np.float64],
) -> tuple[Run, Methods]:
    name, instance_size = step.name, library[f"{step.name}_instance_size"]
    instance_size.restype = ctypes.c_size_t
    memory = np.zeros(instance_size() + _CACHE_LINE, np.uint8)
    instance = memory[-memory.ctypes.data % _CACHE_LINE :]

    def call(function: Callable[..., None], *arguments: int | NDArray[np.generic]) -> None:
        function(*(a if isinstance(a, int) else a.ctypes for a in (instance, *arguments)))

    def ask(method: Function, *arguments: Any, **named: Any) -> Any:
        assert method.result
        signature = Signature([Parameter(each.name, Parameter.POSITIONAL_OR_KEYWORD) for each in method.parameters])
        passed: list[Any] = []
        for each, value in zip(method.parameters, signature.bind(*arguments, **named).args, strict=True):
            array = np.array(value, precision.value)
            if array.size != size_of(each.shape) or array.squeeze().ndim > 1:
                raise ValueError(f"{each.name} has shape {array.shape}, but must have shape {each.shape}")
            passed.append(array.ctypes if each.shape else np.ctypeslib.as_ctypes_type(array.dtype)(array.item()))
        result = np.empty(tuple(map(extent, method.result.shape)), precision.value)
        library[f"{name}_{method.name}"](instance.ctypes, *passed, result.ctypes)
        return result[()]

    def save() -> bytes:
        assert step.snapshot
        function, room = whole()[f"{name}_save"], np.empty(most_bytes(step.snapshot, 8), np.uint8)
        function.restype = ctypes.c_size_t
        return room[: function(instance.ctypes, room.ctypes, ctypes.c_size_t(room.size))].tobytes()

    def restore(snapshot: bytes) -> Status:
        return Status(whole()[f"{name}_restore"](instance.ctypes, snapshot, ctypes.c_size_t(len(snapshot))))

    call(library[f"{name}_start"], settings)
    methods: dict[str, Any] = {"save": save, "restore": restore} if step.snapshot else {}
    methods |= {each.name: partial(ask, each) for each in step.methods}
    return partial(call, library[f"{name}_run"]), Methods(**methods)


def _start_numpy(
    step: Program, module: ModuleType, loop: ModuleType, settings: NDArray[np.float64]
) -> tuple[Run, Methods]:
    controller = getattr(module, numpy.class_name(step.name))()
    loop.start(controller, settings)
    names = [*(each.name for each in step.methods), *("save", "restore") * bool(step.snapshot)]
    return partial(loop.run, controller), Methods(**{name: getattr(controller, name) for name in names})


def _module(name: str, source: str) -> ModuleType:
    module = ModuleType(name)
    exec(compile(source, f"<generated {name}.py>", "exec"), module.__dict__)
    return module
