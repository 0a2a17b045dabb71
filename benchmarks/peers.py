"""Running a step that is written for JAX, numba or CasADi."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import casadi
import jax
import numba
import numpy as np
from harness import compile_library

import adaptgen as ag

jax.config.update("jax_enable_x64", True)

Runners = dict[str, Callable[[], np.ndarray]]
"""Each variant steps through all the samples from the same start, and returns a row of outputs for each."""

TOLERANCE = {"float64": 1e-10, "float32": 2e-3}  # relative to the largest output


def scan_runner(step: Callable, start: object, inputs: object) -> Callable[[], np.ndarray]:
    scan = jax.jit(lambda carry, xs: jax.lax.scan(step, carry, xs)[1])
    on_device = jax.device_put((start, inputs))
    return lambda: np.asarray(scan(*on_device))


jit = numba.njit(fastmath=True, error_model="numpy")


_DRIVER = """
#include <string.h>
typedef {real} real;
int peer_step(const real **arg, real **res, long long *iw, real *w, int mem);
static real state[2][{size} + 1], work[{work} + 1];
static long long integers[{integers} + 1];
void run(int steps, const real *x, real *output, const real *start, real **tables)
{{
    const real *arg[{args}];
    real *res[{results}];
    memcpy(state[0], start, {size} * sizeof(real));
    for (int t = 0; t < steps; ++t, x += {n}, output += {n}) {{
        {before}
        arg[0] = x, arg[1] = state[t & 1];
        for (int i = 0; i < {tables}; ++i) arg[2 + i] = tables[i];
        res[0] = output, res[1] = state[~t & 1];
        peer_step(arg, res, integers, work, 0);
    }}
}}
"""


def address(array: np.ndarray) -> ctypes.c_void_p:
    """Taken ahead of the timing, as it costs as much as a hundred small steps. It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def compiled_runners(
    name: str,
    function: casadi.Function,
    samples: np.ndarray,
    start: np.ndarray,
    tables: Sequence[np.ndarray] = (),
    before: str = "",
) -> Runners:
    """Runs peer_step(x, state, *tables) -> (output, state) from C, with and without -ffast-math.

    Tables are passed by address, as a million literals are slow to compile. `before` is C that precedes each step.
    """
    real = "float" if samples.dtype == np.float32 else "double"
    generator = casadi.CodeGenerator("step", {"casadi_real": real})
    generator.add(function)
    sources = {
        # tgmath makes cos() and exp() the float functions for float arguments.
        "step.c": generator.dump().replace("<math.h>", "<tgmath.h>"),
        "driver.c": _DRIVER.format(
            real=real,
            n=samples.shape[1],
            size=start.size,
            tables=len(tables),
            before=before,
            work=function.sz_w(),
            integers=function.sz_iw(),
            args=function.sz_arg(),
            results=function.sz_res(),
        ),
    }
    by_column = [np.array(table, order="F") for table in tables]

    outputs = np.empty_like(samples)
    addresses = (ctypes.c_void_p * len(by_column))(*map(address, by_column))
    addresses.tables = by_column  # an array of addresses does not keep them alive
    arguments = len(samples), address(samples), address(outputs), address(start), addresses

    def run(library: ctypes.CDLL) -> np.ndarray:
        library.run(*arguments)
        return outputs

    # Otherwise -fPIC would keep gcc from inlining CasADi's helpers, such as the square in a loop.
    inline = "-fno-semantic-interposition"
    return {
        ", ".join([name, *flags]): partial(run, compile_library(sources, inline, *flags))
        for flags in ((), ("-ffast-math",))
    }


@dataclass
class Case:
    """One cell of the matrix."""

    model: ag.Model
    samples: np.ndarray
    """A row of the step's inputs for each step, in the cell's precision."""
    output: str
    """The member of the instance that every contender gives after each step, such as held.u."""
    peers: Mapping[str, Runners] = field(default_factory=dict)
    expected: np.ndarray | None = None
    """From a plain float64 evaluation of the law."""
    past: np.ndarray | None = None
    """Samples that fill a kernel before the timing."""


Cases = dict[tuple[str, str], Callable[[str], Case]]
"""By family and size, what makes the cell for a precision."""


def cast(precision: str, *values: object) -> list:
    return [np.array(value, precision, order="C")[()] for value in values]
