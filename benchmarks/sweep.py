"""1,000 runs of `wing_rock`, beside JAX on the same cores, with and without compile time.

python benchmarks/sweep.py [--runs N]

Each side is timed in new processes, with an empty cache. Its clock starts after its imports, and stops when the
final value, peak and rms of every signal of every run are in memory. For adaptgen that takes in loading the model
file, deriving the law, drawing the values and making the pandas table. JAX is handed the law and the values.
The warm time is the best of 20 more calls, by which adaptgen has compiled its wider form.
"""

import argparse
import gc
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import machine

VARY = {"gain": "loguniform:0.5:20", "W.factor": "uniform:0.5:1.5", "phi": "uniform:0.6:1.8"}
WEIGHTS = [0.8, 0.2314, 0.6918, -0.6245, 0.0095, 0.0214]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
PROCESSES, REPEATS = 5, 20

WIDE = "--xla_cpu_prefer_vector_width=512"
# An internal threshold of XLA. Below it, a whole loop is compiled as one kernel and not run operation by operation.
WHOLE_LOOP = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
# For each: the devices, the runs in a block (none is all), and XLA_FLAGS.
PEERS = {
    "JAX: jit and vmap": (1, 0, ""),
    "  + a device for each core": (CORES, 0, ""),
    "  + XLA flag for wide vectors": (CORES, 0, WIDE),
    "  + XLA flag for whole loops": (CORES, 0, f"{WIDE} {WHOLE_LOOP}"),
    "  + blocks of 100 runs": (CORES, 100, f"{WIDE} {WHOLE_LOOP}"),
}


def clocks() -> np.ndarray:
    """Wall time, and processor time with the compiler's."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])


def timed(first: Callable[[], object], again: Callable[[], object]) -> dict[str, list[float]]:
    gc.collect()  # or whichever side allocates next pays for sweeping up after the imports
    times = []
    for run in [first, *[again] * REPEATS]:
        started = clocks()
        run()
        times.append(clocks() - started)
    return {"cold": times[0].tolist(), "warm": np.min(times[1:], axis=0).tolist()}


def time_adaptgen(runs: int, folder: Path) -> dict[str, list[float]]:
    import pandas  # noqa: F401
    import scipy.linalg  # noqa: F401

    from adaptgen import load, sweep

    models = []

    def run():
        models[:] = models or [load("wing_rock")]
        return sweep(models[0], VARY, runs).table

    times, table = timed(run, run), run()
    np.savez(folder / "table.npz", **{name: table[name].to_numpy() for name in table.select_dtypes("number")})
    assert not table.diverged.any()
    return times


def time_jax(name: str, runs: int, folder: Path) -> dict[str, list[float]]:
    devices, block, os.environ["XLA_FLAGS"] = PEERS[name]
    import jax
    import sweep_peer

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    jax.devices()
    table, padded = dict(np.load(folder / "table.npz")), runs + -runs % devices
    gain, phi = (np.resize(table[each], padded) for each in ("gain", "phi"))
    weights = [np.resize(weight * table[f"W[{i}].factor"], padded) for i, weight in enumerate(WEIGHTS)]
    peer = sweep_peer.compiled(devices, block)
    times = timed(lambda: peer(gain, weights, phi), lambda: peer(gain, weights, phi))
    ours = [[table[f"{measure}.{each}"] for each in sweep_peer.SIGNALS] for measure in ("final", "peak", "rms")]
    ours[2].append(table["rms_error"])
    pairs = zip(ours, peer(gain, weights, phi), strict=True)
    return times | {"difference": [max(np.abs(np.transpose(a) - b[:runs]).max() for a, b in pairs)]}


def memory(runs: int) -> dict[str, list[float]]:
    """The process's peak and the table's size, in MB, with bands."""
    import adaptgen as ag

    table = ag.sweep("wing_rock", VARY, runs, show=[]).table
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"memory": [peak / 1e6, table.memory_usage().sum() / 1e6]}


def in_new_process(side: str, runs: int, folder: str) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--side", side, "--runs", str(runs), "--folder", folder]
        return json.loads(subprocess.check_output(command, env=os.environ | {"ADAPTGEN_CACHE": cache}))


def compare(runs: int, folder: str) -> None:
    print(f"{machine()}; {CORES} cores")
    print(f"{runs:,} runs of 4,000 steps. Best times in ms, and how many times faster adaptgen is.")
    results: dict[str, list[dict[str, list[float]]]] = {side: [] for side in ("adaptgen", *PEERS)}
    for _ in range(PROCESSES):  # in turns, so that a slow spell of the machine falls on all alike
        for side, found in results.items():
            found.append(in_new_process(side, runs, folder))
    best = {
        side: np.min([each["cold"] + each["warm"] for each in found], axis=0) * 1e3 for side, found in results.items()
    }
    print(f"{'':30}" + "".join(f"{f'{when}, {clock}':>18}" for when in ("cold", "warm") for clock in ("wall", "CPU")))
    for side, times in best.items():
        ratios = ["" if side == "adaptgen" else f"{ratio:.2f}x" for ratio in times / best["adaptgen"]]
        print(f"{side:30}" + "".join(f"{each:11.1f}{ratio:>7}" for each, ratio in zip(times, ratios, strict=True)))
    difference = max(results[side][0]["difference"][0] for side in PEERS)
    print(f"The largest difference between the two sides' results is {difference:.1e}.")
    for count in (2000, 100_000):
        peak, table = in_new_process("memory", count, folder)["memory"]
        print(f"{count:,} runs with bands: the process peaks at {peak:.0f} MB, and the table holds {table:.0f} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.side in PEERS:
        print(json.dumps(time_jax(given.side, given.runs, given.folder)))
    elif given.side:
        print(json.dumps(memory(given.runs) if given.side == "memory" else time_adaptgen(given.runs, given.folder)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(given.runs, scratch)
