"""The generated step and a loop around it, loaded and ready to run, in either target."""

import ctypes
import logging
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from adaptgen.backends import c, numpy
from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design
from adaptgen.program.statements import Program
from adaptgen.running.compiler import Compiler, NoCompilerError, find_compiler, load_library

Run = Callable[..., None]
"""The loop's `run` function, bound to a controller that has been started."""

_CACHE_LINE = 64
_BANNER = ["For simulation."]


def start(
    design: Design, loop: Program, settings: NDArray[np.float64], precision: Precision, backend: str | None
) -> tuple[str, Run]:
    """As C if that is asked for or there is a compiler, and otherwise as numpy."""
    if backend != "numpy":
        try:
            return "c", _start_c(design, loop, settings, precision, find_compiler())
        except NoCompilerError as error:
            if backend == "c":
                raise
            logging.getLogger("adaptgen").warning(f"{error.cause}, so the numpy target is simulated instead")
    return "numpy", _start_numpy(design, loop, settings, precision)


def _start_c(
    design: Design, loop: Program, settings: NDArray[np.float64], precision: Precision, compiler: Compiler
) -> Run:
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

    call("start", settings)
    return partial(call, "run")


def _start_numpy(design: Design, loop: Program, settings: NDArray[np.float64], precision: Precision) -> Run:
    name = loop.name
    (source,) = numpy.print_controller(design.step.program, precision, _BANNER, float(design.model.dt)).values()
    controller = getattr(_module(name, source), numpy.class_name(name))()
    simulation = _module(f"{name}_simulation", numpy.print_simulation(loop, precision))
    simulation.start(controller, settings)
    return partial(simulation.run, controller)


def _module(name: str, source: str) -> ModuleType:
    module = ModuleType(name)
    exec(compile(source, f"<generated {name}.py>", "exec"), module.__dict__)
    return module
