"""Timing on one thread, and compiling C the same way for adaptgen and for its peers."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

COMPILER = shlex.split(os.environ.get("CC", "cc"))
FLAGS = ["-O3", "-march=native", "-ffp-contract=fast"]
if platform.machine() == "x86_64":
    FLAGS.append("-mprefer-vector-width=512")
_SHORT = 0.005  # seconds


def use_one_thread() -> None:
    """Call before numpy or JAX is imported."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[variable] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def compile_library(sources: dict[str, str], *flags: str, compiler: list[str] = COMPILER) -> ctypes.CDLL:
    """Each file is compiled on its own, so a step is called as firmware would call it, and never inlined."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text)
        units = [name for name in sources if name.endswith(".c")]
        subprocess.run([*compiler[:1], *FLAGS, *compiler[1:], *flags, "-fPIC", "-c", *units], cwd=folder, check=True)
        objects = [name[:-1] + "o" for name in units]
        subprocess.run([*compiler, "-shared", *objects, "-o", "step.so", "-lm"], cwd=folder, check=True)
        return ctypes.CDLL(str(Path(folder, "step.so")))


def best_seconds(
    runs: dict[str, Callable[[], object]], rounds: int = 7, before: Mapping | None = None
) -> dict[str, float]:
    """The least time of each, taken in turns so that a slow spell of the machine falls on all alike.

    `before` holds what to call, untimed, ahead of a run of the same name.
    """
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            # A short run is taken again at once, or it would pay for the caches that its forerunner emptied.
            for _ in range(3 if best[name] < _SHORT else 1):
                (before or {}).get(name, int)()
                started = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - started)
    return best


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    version = subprocess.run([*COMPILER, "--version"], capture_output=True, text=True).stdout.splitlines()[0]
    return f"{processor}; {version}; Python {platform.python_version()}"
