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
from adaptgen.design.design import Design
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import extent
from adaptgen.program.statements import Function, Program
from adaptgen.running.compiler import Compiler, NoCompilerError, find_compiler, load_library
from adaptgen.running.results import Methods

Run = Callable[..., None]
"""The loop's `run` function, bound to a controller that has been started."""

_CACHE_LINE = 64
_BANNER = ["For simulation."]


def start(
    design: Design, loop: Program, settings: NDArray[np.float64], precision: Precision, backend: str | None
) -> tuple[str, Run, Methods]:
    """As C if that is asked for or there is a compiler, and otherwise as numpy."""
    if backend != "numpy":
        try:
            return "c", *_start_c(design, loop, settings, precision, find_compiler())
        except NoCompilerError as error:
            if backend == "c":
                raise
            logging.getLogger("adaptgen").warning(f"{error.cause}, so the numpy target is simulated instead")
    return "numpy", *_start_numpy(design, loop, settings, precision)


def _start_c(
    design: Design, loop: Program, settings: NDArray[np.float64], precision: Precision, compiler: Compiler
) -> tuple[Run, Methods]:
    name = loop.name
    sources = c.print_controller(design.step.program, precision, _BANNER, float(design.model.dt))
    sources[f"{name}_simulation.c"] = c.print_simulation(loop, precision)
    library = load_library(compiler, sources, unfused=[f"{name}_simulation.c"])
    instance_size = library[f"{name}_instance_size"]
    instance_size.restype = ctypes.c_size_t
    memory = np.zeros(instance_size() + _CACHE_LINE, np.uint8)
    instance = memory[-memory.ctypes.data % _CACHE_LINE :]

    def call(function: str, *arguments: int | NDArray[np.generic]) -> None:
        library[f"{name}_{function}"](*(a if isinstance(a, int) else a.ctypes for a in (instance, *arguments)))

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

    call("start", settings)
    return partial(call, "run"), Methods(**{each.name: partial(ask, each) for each in design.step.program.methods})


def _start_numpy(
    design: Design, loop: Program, settings: NDArray[np.float64], precision: Precision
) -> tuple[Run, Methods]:
    name = loop.name
    (source,) = numpy.print_controller(design.step.program, precision, _BANNER, float(design.model.dt)).values()
    controller = getattr(_module(name, source), numpy.class_name(name))()
    simulation = _module(f"{name}_simulation", numpy.print_simulation(loop, precision))
    simulation.start(controller, settings)
    methods = {each.name: getattr(controller, each.name) for each in design.step.program.methods}
    return partial(simulation.run, controller), Methods(**methods)


def _module(name: str, source: str) -> ModuleType:
    module = ModuleType(name)
    exec(compile(source, f"<generated {name}.py>", "exec"), module.__dict__)
    return module
