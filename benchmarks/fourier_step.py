"""Times the generated step of Fourier control beside numpy, JAX, numba and CasADi's C.

    python benchmarks/fourier_step.py [--verbose] [n,K ...]

Every contender's controls are first checked against a plain float64 evaluation of the law.
"""

import argparse
import runpy
import tempfile

import harness

harness.use_one_thread()

import numpy as np  # noqa: E402
from bank_model import DT, GAIN, GOAL, LENGTH_SCALE, bank_model  # noqa: E402
from fourier_peers import PEERS, Problem, Runners, c_runner, numpy_runners  # noqa: E402

import adaptgen as ag  # noqa: E402

TOLERANCE = {"float64": 1e-10, "float32": 2e-3}  # relative to the largest control

DRIVER = """
#include <string.h>
#include "bank.h"
static bank_instance controller;
void run(int steps, const {real} *samples, {real} *controls)
{{
    bank_inputs in;
    bank_outputs out;
    bank_init(&controller);
    for (int k = 0; k < steps; ++k) {{
        memcpy(in.x, samples + k * {n}, sizeof in.x);
        bank_step(&controller, &in, &out);
        memcpy(controls + k * {n}, out.u, sizeof out.u);
    }}
}}
"""


def problem(n: int, count: int, precision: str) -> Problem:
    real = np.dtype(precision).type
    frequencies, phases = ag.Fourier(count, length_scale=LENGTH_SCALE).tables(n)
    time = DT * np.arange(max(100, min(4000, 20_000_000 // (n * count))))[:, None]
    samples = GOAL + np.sin(2 * np.pi * (time + np.arange(n) / n))
    # P is I/2, and the scale sqrt(2/K) enters once in the update and once in the control.
    rate = -DT * GAIN / 2 * (2 / count)
    w, b = (np.ascontiguousarray(2 * np.pi * table, real) for table in (frequencies, phases))
    return Problem(w, b, real(rate), real(GOAL), samples.astype(real))


def generated_runners(model: ag.Model, p: Problem) -> tuple[Runners, Runners]:
    precision = p.w.dtype.name
    with tempfile.TemporaryDirectory() as folder:
        sources = {path.name: path.read_text() for path in ag.generate(model, "c", folder, precision).files}
        controller_class = runpy.run_path(str(ag.generate(model, "numpy", folder, precision).files[0]))["Bank"]
    sources["driver.c"] = DRIVER.format(real="float" if precision == "float32" else "double", n=len(p.w))

    def stepped() -> np.ndarray:
        controller = controller_class()
        return np.array([controller.step(x=x).u for x in p.samples])

    return {"": c_runner(harness.compile_library(sources, "-std=c99"), p.samples)}, {"": stepped}


def measure(n: int, count: int, precision: str, verbose: bool) -> dict[str, float]:
    """Microseconds per step, for each contender's best variant."""
    p = problem(n, count, precision)
    contenders = {name: runners(p) for name, runners in PEERS.items()}
    contenders["adaptgen C"], contenders["adaptgen numpy"] = generated_runners(bank_model(n, count), p)
    runs = {(name, variant): run for name, runners in contenders.items() for variant, run in runners.items()}
    expected = numpy_runners(problem(n, count, "float64"))["plain"]()
    for key, run in runs.items():
        controls = run()
        error = np.abs(controls - expected).max() / np.abs(expected).max()
        if controls.dtype != precision or not error < TOLERANCE[precision]:
            raise SystemExit(f"{key} computes something else: {controls.dtype}, relative error {error:.2g}")
    times = {key: 1e6 * seconds / len(p.samples) for key, seconds in harness.best_seconds(runs).items()}
    for (name, variant), value in times.items() if verbose else ():
        print(f"    {name} {variant}: {value:.2f}")
    return {name: min(times[name, variant] for variant in runners) for name, runners in contenders.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["5,800", "2,50", "7,333", "10,5000", "30,2000"], metavar="n,K")
    parser.add_argument("--verbose", action="store_true", help="show every variant of every peer")
    arguments = parser.parse_args()
    columns = ["n", "K", "Precision", *PEERS, "adaptgen C", "adaptgen numpy", "Fastest peer / adaptgen C"]
    print(f"{harness.machine()}\nMicroseconds per step\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for size in arguments.sizes:
        n, count = map(int, size.split(","))
        for precision in TOLERANCE:
            times = measure(n, count, precision, arguments.verbose)
            ratio = min(times[name] for name in PEERS) / times["adaptgen C"]
            cells = [str(n), str(count), precision, *(f"{value:.3g}" for value in times.values()), f"{ratio:.1f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
