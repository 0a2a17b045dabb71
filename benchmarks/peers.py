"""Running a step that is written for JAX, numba or CasADi, and setting adaptgen's own beside them."""

import ctypes
import runpy
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import casadi
import jax
import numba
import numpy as np
from harness import best_seconds, compile_library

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

    def run(library: ctypes.CDLL) -> np.ndarray:
        outputs = np.empty_like(samples)
        addresses = (ctypes.c_void_p * len(by_column))(*(table.ctypes.data for table in by_column))
        library.run(len(samples), samples.ctypes, outputs.ctypes, start.ctypes, addresses)
        return outputs

    # Otherwise -fPIC would keep gcc from inlining CasADi's helpers, such as the square in a loop.
    inline = "-fno-semantic-interposition"
    return {
        ", ".join([name, *flags]): partial(run, compile_library(sources, inline, *flags))
        for flags in ((), ("-ffast-math",))
    }


_GENERATED_DRIVER = """
#include <string.h>
#include "bank.h"
_Alignas(64) static bank_instance c;
static void feed(int steps, const {real} *samples, {real} *outputs)
{{
    bank_inputs in;
    bank_outputs out;
    for (int k = 0; k < steps; ++k) {{
        memcpy(in.x, samples + k * {n}, sizeof in.x);
        bank_step(&c, &in, &out);
        memcpy(outputs + k * {n}, out.{output}, sizeof out.{output});
    }}
}}
void prepare(int steps, const {real} *samples, {real} *outputs)
{{
    bank_init(&c);
    feed(steps, samples, outputs);
}}
void run(int steps, const {real} *samples, {real} *outputs)
{{
    {restart}
    feed(steps, samples, outputs);
}}
"""


def generated(model: ag.Model, samples: np.ndarray, output: str, restart: str = "bank_init(&c);") -> tuple:
    """A function that calls `prepare` or `run` in the C of a model named bank, and the class of its numpy."""
    precision = samples.dtype.name
    with tempfile.TemporaryDirectory() as folder:
        sources = {path.name: path.read_text() for path in ag.generate(model, "c", folder, precision).files}
        controller = runpy.run_path(str(ag.generate(model, "numpy", folder, precision).files[0]))["Bank"]
    real = "float" if precision == "float32" else "double"
    sources["driver.c"] = _GENERATED_DRIVER.format(real=real, n=samples.shape[1], output=output, restart=restart)
    library = compile_library(sources, "-std=c11")

    def call(function: str = "run", given: np.ndarray = samples) -> np.ndarray:
        outputs = np.empty_like(given)
        library[function](len(given), given.ctypes, outputs.ctypes)
        return outputs

    return call, controller


def stepped(controller: object, samples: np.ndarray, output: str) -> np.ndarray:
    outputs = np.empty_like(samples)
    for k, x in enumerate(samples):
        outputs[k] = getattr(controller.step(x=x), output)
    return outputs


def compare(contenders: Mapping[str, Runners], expected: np.ndarray, precision: str, verbose: bool) -> dict[str, float]:
    """Microseconds per step, for each contender's best variant."""
    runs = {(name, variant): run for name, runners in contenders.items() for variant, run in runners.items()}
    for key, run in runs.items():
        outputs = run()
        error = np.abs(outputs - expected).max() / np.abs(expected).max()
        if outputs.dtype != precision or not error < TOLERANCE[precision]:
            raise SystemExit(f"{key} computes something else: {outputs.dtype}, relative error {error:.2g}")
    times = {key: 1e6 * seconds / len(expected) for key, seconds in best_seconds(runs).items()}
    for (name, variant), value in times.items() if verbose else ():
        print(f"    {name} {variant}: {value:.3g}")
    return {name: min(times[name, variant] for variant in runners) for name, runners in contenders.items()}
