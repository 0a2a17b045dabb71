"""Recursive least squares over an array, beside padasip and a numba loop, and a replay of a long CSV.

python benchmarks/least_squares.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import best_seconds, compile_library, machine, use_one_thread

use_one_thread()

import numba  # noqa: E402
import numpy as np  # noqa: E402
import orjson  # noqa: E402
import padasip  # noqa: E402
import sympy as sp  # noqa: E402

import adaptgen as ag  # noqa: E402

SAMPLES, PEER_SAMPLES, CSV_ROWS = 2_000_000, 20_000, 5_000_000
COVARIANCE = 1000
LOOP = """#include "fit.h"
void run(const fit_inputs *samples, int count, double *result)
{
    static fit_instance c;
    fit_outputs out;
    fit_init(&c);
    for (int k = 0; k < count; ++k) fit_step(&c, samples + k, &out);
    for (unsigned i = 0; i < sizeof c.estimates.w / sizeof(double); ++i) result[i] = c.estimates.w[i];
}
"""


@numba.njit(fastmath=True)
def covariance_form(x, y, forgetting):
    """The usual fast form. It has no guard against wind-up, bad samples or a covariance that turns indefinite."""
    size = x.shape[1]
    p, w, gain = np.eye(size) * COVARIANCE, np.zeros(size), np.zeros(size)
    for k in range(len(y)):
        scale, miss = forgetting, y[k]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += p[i, j] * x[k, j]
            gain[i] = total
            scale += total * x[k, i]
            miss -= w[i] * x[k, i]
        share, growth = 1 / scale, 1 / forgetting
        for i in range(size):
            w[i] += gain[i] * share * miss
            for j in range(i + 1):
                p[i, j] = p[j, i] = (p[i, j] - gain[i] * gain[j] * share) * growth
    return w


def over_an_array(size: int, forgetting: float, folder: Path) -> None:
    m = ag.Model("fit", dt=0.001)
    x, y, w = m.input("x", size), m.input("y"), m.estimate("w", size)
    m.adapt(w, ag.Regression(sp.Eq(y, w.dot(x))), geometry=ag.LeastSquares(forgetting, COVARIANCE))
    random, count = np.random.default_rng(size), SAMPLES if size < 16 else SAMPLES // 8
    xs = random.normal(size=(count, size))
    ys = xs @ random.normal(size=size) + 0.1 * random.normal(size=count)
    table, found = np.column_stack([xs, ys]), np.zeros(size)
    library = compile_library({"loop.c": LOOP} | {p.name: p.read_text() for p in ag.generate(m, "c", folder).files})
    module: dict = {}
    exec(ag.generate(m, "numpy", folder).files[0].read_text(), module)

    def peer(samples: int = PEER_SAMPLES) -> np.ndarray:
        rls = padasip.filters.FilterRLS(size, mu=forgetting, eps=1 / COVARIANCE, w="zeros")
        rls.run(ys[:samples], xs[:samples])
        return rls.w

    def generated_numpy() -> None:
        controller = module["Fit"]()
        for k in range(PEER_SAMPLES // 10):
            controller.step(x=xs[k], y=ys[k])

    runs = {
        "padasip": (peer, PEER_SAMPLES),
        "numba": (lambda: covariance_form(xs, ys, forgetting), count),
        "generated C": (lambda: library.run(table.ctypes, count, found.ctypes), count),
        "ag.replay": (lambda: ag.replay(m, {"x": xs, "y": ys}), count),
        "generated numpy": (generated_numpy, PEER_SAMPLES // 10),
    }
    library.run(table.ctypes, 500, found.ctypes)
    for other in (peer(500), covariance_form(xs[:500], ys[:500], forgetting)):
        np.testing.assert_allclose(found, other, atol=1e-7)
    np.testing.assert_allclose(found, ag.replay(m, {"x": xs[:500], "y": ys[:500]}).final["w"], atol=1e-10)
    with np.errstate(all="ignore"):  # under forgetting, padasip's covariance overflows on long records
        best = best_seconds({name: run for name, (run, _) in runs.items()}, rounds=3)
    each = {name: 1e9 * best[name] / samples for name, (_, samples) in runs.items()}
    cells = (f"{name} {ns:,.0f} ns ({each['padasip'] / ns:.3g}x)" for name, ns in each.items())
    print(f"n = {size}, forgetting {forgetting}: {', '.join(cells)}")


def long_csv(folder: Path) -> None:
    path, random = folder / "swing.csv", np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"t,theta,dtheta\n")
        for first in range(0, CSV_ROWS, 100_000):
            t = np.arange(first, first + 100_000) / 1000
            rows = np.column_stack([t, np.pi + 0.1 * np.sin(8 * t) + 1e-5 * random.normal(size=len(t)), np.cos(8 * t)])
            file.write(orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].replace(b"],[", b"\n") + b"\n")
    # A small launcher, because a child's peak memory starts from that of the process that forks it.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    command = [
        sys.executable,
        "-c",
        launcher,
        sys.executable,
        "-m",
        "adaptgen",
        "replay",
        "pendulum_id",
        path,
        "--json",
    ]
    started, cold = time.perf_counter(), os.environ | {"ADAPTGEN_CACHE": str(folder / "cache")}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=cold)
    seconds, rows = time.perf_counter() - started, json.loads(done.stdout)["rows"]
    size, peak = path.stat().st_size / 1e6, int(done.stderr.split()[-1]) / 1e3
    print(f"replay of {rows:,} rows ({size:.0f} MB), compiling included: {seconds:.1f} s, {peak:.0f} MB at most")


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for case in ((8, 1.0), (8, 0.99), (3, 0.99), (30, 0.99)):
            over_an_array(*case, Path(scratch))
        long_csv(Path(scratch))
