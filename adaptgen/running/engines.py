"""The generated step and a loop around it, loaded and ready to run, in either target."""

import ctypes
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from adaptgen.backends import c, numpy
from adaptgen.backends.bank_halves import HalvingPrinter, large_banks
from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design
from adaptgen.program.statements import Program
from adaptgen.running.bindings import bound, snapshot_functions
from adaptgen.running.compiler import NoCompilerError, find_compiler, load_library
from adaptgen.running.results import Methods

Run = Callable[..., None]
"""The loop's `run` function, bound to a controller that has been started."""
Start = Callable[[NDArray[np.float64]], tuple[Run, Methods]]
"""Gives a new controller its settings."""

_CACHE_LINE = 64
_BANNER = ["For simulation."]


def load(
    design: Design, loop: Program, precision: Precision, backend: str | None, fused: bool = True
) -> tuple[str, Start]:
    """As C if that is asked for or there is a compiler, and otherwise as numpy."""
    step, name, dt = design.step.program, loop.name, float(design.model.dt)
    if backend != "numpy":
        try:
            compiler = find_compiler()
            # Only gcc is sure to come with OpenMP. A run that is not fused must give the bits of a sweep's.
            is_helped = fused and compiler.is_gcc and bool(large_banks(step))
            sources = c.print_controller(step, precision, _BANNER, dt, kind=HalvingPrinter if is_helped else None)
            sources[f"{name}_simulation.c"] = c.print_simulation(loop, precision)
            unfused = [f"{name}_simulation.c"] if fused else list(sources)
            build = partial(load_library, compiler, unfused=unfused, options=["-fopenmp"] * is_helped)
            # Few runs save or restore, so that part is compiled only when one does.
            whole = partial(build, sources.copy())
            sources.pop(f"{name}_snapshot.c", None)
            library = build(sources)
            run = partial(_in_own_thread, library[f"{name}_run_helped"]) if is_helped else library[f"{name}_run"]
            return "c", partial(_start_c, step, library, run, whole, precision)
        except NoCompilerError as error:
            if backend == "c":
                raise
            logging.getLogger("adaptgen").warning(f"{error.cause}, so the numpy target is simulated instead")
    (source,) = numpy.print_controller(step, precision, _BANNER, dt).values()
    simulation = _module(f"{name}_simulation", numpy.print_simulation(loop, precision))
    return "numpy", partial(_start_numpy, step, _module(name, source), simulation)


def _in_own_thread(function: Run, *arguments: object) -> None:
    """OpenMP's threads end with the one that asked for them. If they stayed, a forked child would wait for them."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def _start_c(
    step: Program,
    library: ctypes.CDLL,
    run: Run,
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

    call(library[f"{name}_start"], settings)
    methods = {each.name: bound(library, step, instance, np.dtype(precision.value), each) for each in step.methods}
    return partial(call, run), Methods(**methods, **snapshot_functions(whole, step, instance))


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
