"""Whole replays: least squares over an array beside padasip, and a long CSV.

python benchmarks/replay.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import best_seconds, machine, use_one_thread

use_one_thread()

import numpy as np  # noqa: E402
import orjson  # noqa: E402
from law_cases import by_padasip, fit_model, fit_samples  # noqa: E402

import adaptgen as ag  # noqa: E402

SAMPLES, PEER_SAMPLES, CSV_ROWS = 2_000_000, 20_000, 5_000_000


def over_an_array(size: int, forgetting: float) -> None:
    model, samples = fit_model(size, forgetting), fit_samples(size, SAMPLES if size < 16 else SAMPLES // 8)
    x, y = np.ascontiguousarray(samples[:, :-1]), np.ascontiguousarray(samples[:, -1])
    found = ag.replay(model, {"x": x[:500], "y": y[:500]}).final["w"]
    np.testing.assert_allclose(found, by_padasip(samples[:500], forgetting)[-1], atol=1e-7)
    runs = {
        "own": lambda: ag.replay(model, {"x": x, "y": y}),
        "peer": lambda: by_padasip(samples[:PEER_SAMPLES], forgetting),
    }
    with np.errstate(all="ignore"):  # under forgetting, padasip's covariance overflows on long records
        best = best_seconds(runs, rounds=3)
    own, peer = 1e9 * best["own"] / len(y), 1e9 * best["peer"] / PEER_SAMPLES
    print(f"n = {size}, forgetting {forgetting}: ag.replay {own:,.0f} ns, padasip {peer:,.0f} ({peer / own:.3g}x)")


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
            over_an_array(*case)
        long_csv(Path(scratch))
