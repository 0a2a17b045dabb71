"""Times the command line from cold, and each Python call on small and large models.

python benchmarks/commands.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import numpy as np
import sympy as sp
from bank_model import bank_model

import adaptgen as ag

ADAPTGEN = str(Path(sys.executable).with_name("adaptgen"))


def command_seconds(arguments: str) -> float:
    """The median of five runs, each with an empty build cache and no font cache."""
    times = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"ADAPTGEN_CACHE": folder, "MPLCONFIGDIR": folder}
            run = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True)
            times.append(seconds(partial(run, [ADAPTGEN, *arguments.split()])))
    return float(np.median(times))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def dense_mrac(n: int) -> ag.Model:
    """n states and inputs, a dense reference model in floats, and n² gains with no declared ideal values."""
    random = np.random.default_rng(0)
    Am = random.normal(size=(n, n)) / n - np.eye(n)
    m = ag.Model("dense", dt=0.001)
    x, u, xm = m.state("x", n), m.control("u", n), m.internal("xm", n)
    r = m.input("r", n, simulated=sp.sin(m.t))
    m.ode(x, m.unknown("A", true=random.normal(size=(n, n)) / n) * x + u)
    m.ode(xm, Am @ xm + r)
    K, e = m.estimate("K", (n, n)), x - xm
    m.feedback(u, K * x + r)
    m.adapt(K, ag.Lyapunov(e.dot(ag.lyapunov_matrix(Am) * e), error=e))
    m.scenario("run", seconds=20)
    return m


def main() -> None:
    print(f"{harness.machine()}\n\n| Command | Seconds |\n|---|---|")
    for arguments in ("--help", "verify wing_rock", "build wing_rock", "build mrac", "build lti_fourier"):
        print(f"| `adaptgen {arguments}` | {command_seconds(arguments):.2f} |", flush=True)
    models = {
        "`mrac`": partial(ag.load, "mrac"),
        "`wing_rock`": partial(ag.load, "wing_rock"),
        "`lti_fourier`": partial(ag.load, "lti_fourier"),
        "Fourier, n = 5, K = 20,000": partial(bank_model, 5, 20_000),
        "Fourier, n = 60, K = 2,500": partial(bank_model, 60, 2500),
        "Dense MRAC, 20 states, 400 gains": partial(dense_mrac, 20),
    }
    print(
        "\n| Model | Steps | load | derive | verify | generate | simulate, cold | simulate, cached |\n"
        + "|---" * 8
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ADAPTGEN_CACHE"] = folder
        ag.build("wing_rock", folder, "float32")  # so that no row pays for imports
        for name, make in models.items():
            load, model = seconds(make), make()
            calls = (
                lambda m: str(ag.derive(m)),
                ag.verify,
                lambda m: ag.generate(m, "c", folder),
                ag.simulate,
                ag.simulate,
            )
            cells = [f"{value:.2f}" for value in (load, *(seconds(partial(call, model)) for call in calls))]
            print(f"| {name} | {ag.simulate(model).steps:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
