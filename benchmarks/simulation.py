"""Closed-loop simulation of `mrac`, beside python-control at its fastest settings that are as accurate.

python benchmarks/simulation.py [--profile]
"""

import cProfile
import itertools
import math
import os
import pstats
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from harness import best_seconds, machine, use_one_thread

use_one_thread()

import control  # noqa: E402
import numpy as np  # noqa: E402
import scipy.integrate  # noqa: E402

import adaptgen as ag  # noqa: E402

STATES, SWITCH = ("x", "xm", "kx", "kr"), 10
METHODS, TOLERANCES = ("RK23", "RK45", "DOP853", "LSODA"), (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7)
FIRST_CALL = """import time, adaptgen as ag
simulate = ag.simulate
started = time.perf_counter()
simulate("mrac")
print(time.perf_counter() - started)
"""


def rates(z: np.ndarray, r: float) -> list[float]:
    """The plant and the continuous-time law of models/mrac.py."""
    x, xm, kx, kr = z.tolist()
    e = x - xm
    return [-x + 0.5 * (kx * x + kr * r), 2 * (r - xm), -e * x, -e * r]


def in_pieces(times: np.ndarray, solve: Callable[[np.ndarray, np.ndarray, float], np.ndarray]) -> np.ndarray:
    """Restarts at each switch of the command, so that no step has to cross one."""
    edges = [*np.searchsorted(times, np.arange(0, times[-1], SWITCH) - 1e-9), len(times) - 1]
    rows = np.zeros((len(times), len(STATES)))
    for piece, (first, last) in enumerate(itertools.pairwise(edges)):
        rows[first : last + 1] = solve(times[first : last + 1], rows[first].copy(), (-1.0) ** piece)
    return rows


def tightly(times: np.ndarray, start: np.ndarray, r: float) -> np.ndarray:
    span = times[[0, -1]]
    return scipy.integrate.solve_ivp(lambda t, z: rates(z, r), span, start, "DOP853", times, rtol=1e-12, atol=1e-14).y.T


def peer(times: np.ndarray, method: str, tolerance: float, restarts: bool) -> np.ndarray:
    """One system for the whole loop, which is faster than `interconnect`, and with no input to interpolate."""

    def solve(times: np.ndarray, start: np.ndarray, r: float | None) -> np.ndarray:
        def update(t: float, z: np.ndarray, u: np.ndarray, params: dict) -> list[float]:
            return rates(z, r or math.copysign(1, math.sin(math.pi * t / SWITCH)))

        loop, accuracy = control.nlsys(update, None, states=4, inputs=0), {"rtol": tolerance, "atol": tolerance}
        # Its time points are also those of the input, where two are enough.
        settings = {"evaluation_times": times, "solve_ivp_method": method, "solve_ivp_kwargs": accuracy}
        return control.input_output_response(loop, times[[0, -1]], 0, start, **settings).states.T

    return in_pieces(times, solve) if restarts else solve(times, np.zeros(4), None)


def fastest_settings(times: np.ndarray, exact: np.ndarray, allowed: float) -> tuple[str, float, bool]:
    """Of each method's loosest tolerance that is accurate enough, the one that runs fastest."""
    runs = {}
    for method, restarts in itertools.product(METHODS, (False, True)):
        for tolerance in TOLERANCES:
            run = partial(peer, times, method, tolerance, restarts)
            with np.errstate(all="ignore"):
                if np.abs(run() - exact).max() <= allowed:
                    runs[method, tolerance, restarts] = run
                    break
    seconds = best_seconds(runs, rounds=3)
    return min(seconds, key=seconds.get)


def first_call(cache: str) -> float:
    """In a new process, after the imports."""
    environment = os.environ | {"ADAPTGEN_CACHE": cache}
    return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))


def compare(scratch: str) -> None:
    result = ag.simulate("mrac")
    exact = in_pieces(result.time, tightly)
    error = np.abs(np.column_stack([result[name] for name in STATES]) - exact).max()
    print(f"{result.steps:,} steps. An error is the largest in {', '.join(STATES)}, against the continuous-time loop.")

    ours = {
        "cold: new process, compiling": min(first_call(f"{scratch}/{attempt}") for attempt in range(3)),
        "cached: new process": min(first_call(f"{scratch}/0") for _ in range(3)),
    }
    model = ag.load("mrac")
    runs, notes = (
        {"cached: same process": lambda: ag.simulate("mrac"), "the same Model again": lambda: ag.simulate(model)},
        {},
    )
    own = list(runs)
    settings = fastest_settings(result.time[::100], exact[::100], error)
    for name, stride in (("every sample", 1), ("every 100th sample", 100)):
        runs[name] = partial(peer, result.time[::stride], *settings)
        notes[name] = f"error {np.abs(runs[name]() - exact[::stride]).max():.2g}"
    # And with a looser tolerance, at which adaptgen is the more accurate.
    method, tolerance, restarts = settings
    for looser in reversed(TOLERANCES[: TOLERANCES.index(tolerance)]):
        run = partial(peer, result.time, method, looser, restarts)
        if (miss := np.abs(run() - exact).max()) > error:
            name = f"every sample at tolerance {looser:g}"
            runs[name], notes[name] = run, f"error {miss:.2g}"
            break
    best = best_seconds(runs, rounds=9)
    ours |= {name: best[name] for name in own}

    print("python-control with {}, tolerance {:g}, restarts at the switches {}".format(*settings))
    for name, note in notes.items():
        print(f"  returning {name}: {1e3 * best[name]:,.1f} ms, {note}")
    print(f"ag.simulate, returning every sample, error {error:.2g}")
    for name, seconds in ours.items():
        ratios = ", ".join(f"{best[other] / seconds:.3g}x {other}" for other in notes)
        print(f"  {name}: {1e3 * seconds:,.1f} ms ({ratios})")


def profile() -> None:
    with cProfile.Profile() as profiler:
        for _ in range(10):
            ag.simulate("mrac")
    pstats.Stats(profiler).sort_stats("cumulative").print_stats("adaptgen", 35)


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ADAPTGEN_CACHE"] = f"{folder}/own"
        compare(folder)
        if "--profile" in sys.argv:
            profile()
