"""A whole barrier step with 6 estimates and 8 constraints, against DAQP on the same sequence of QPs.

DAQP is built from its source distribution with the flags that adaptgen gets plus its own, without its timers, and
is driven from C with a warm start. It is handed each QP ready made, and is not asked to check a sample, form a
gradient or a barrier, or compute a control, all of which the generated step also does.
"""

import harness

harness.use_one_thread()

import ctypes  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
import tarfile  # noqa: E402
import tempfile  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import sympy as sp  # noqa: E402

import adaptgen as ag  # noqa: E402

DAQP = "0.12.1"
DAQP_FLAGS = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
SIZE, ROWS, SAMPLES, DT, RATE = 6, 8, 2000, 0.01, 5
REPEATS = 50

OURS = """
#include <string.h>
#include "barrier.h"
int run(int repeats, int samples, const barrier_inputs *in, double *history)
{
    static barrier_instance c;
    barrier_outputs out;
    int failures = 0;
    for (int r = 0; r < repeats; ++r) {
        barrier_init(&c);
        for (int k = 0; k < samples; ++k) {
            failures += barrier_step(&c, &in[k], &out) != BARRIER_OK;
            if (history) memcpy(history + 6 * k, c.estimates.theta, sizeof c.estimates.theta);
        }
    }
    return failures;
}
"""
THEIRS = """
#include <string.h>
#include "api.h"
#include "utils.h"
int run(int repeats, int samples, int mask, int solve, double *H, double *f, double *A, double *b, double *steps)
{
    double lower[8], x[6];
    int sense[8] = {0}, failures = 0;
    for (int i = 0; i < 8; ++i) lower[i] = -DAQP_INF;
    DAQPProblem qp = {6, 8, 0, H, f, A, b, lower, sense};
    DAQPWorkspace work = {0};
    DAQPResult result = {x, NULL};
    setup_daqp(&qp, &work, NULL);
    work.settings->primal_tol = 1e-11;
    for (int r = 0; r < repeats; ++r) {
        for (int k = 0; k < samples; ++k) {
            qp.H = H + (mask & DAQP_UPDATE_Rinv ? 36 * k : 0), qp.f = f + 6 * k, qp.bupper = b + 8 * k;
            daqp_update_ldp(mask, &work, &qp);
            if (!solve) continue;
            daqp_solve(&result, &work);
            failures += result.exitflag != DAQP_EXIT_OPTIMAL;
            if (steps) memcpy(steps + 6 * k, x, sizeof x);
        }
    }
    return failures;
}
"""
NEW_METRIC, NEW_VECTORS, TRY_FREE_FIRST = 1 + 2, 4 + 8, 64


def daqp_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        download = ["pip", "download", "--quiet", "--no-deps", "--no-binary", "daqp", f"daqp=={DAQP}", "-d", folder]
        subprocess.run([sys.executable, "-m", *download], check=True, capture_output=True)
        with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
            wanted = [m for m in archive if "/csrc/" in m.name and m.name.endswith((".c", ".h"))]
            sources = {Path(m.name).name: archive.extractfile(m).read().decode() for m in wanted}
    del sources["multistage.c"]
    return harness.compile_library(sources | {"driver.c": THEIRS}, *DAQP_FLAGS, "-fno-semantic-interposition", "-w")


def problem(objective: str, full: bool, noise: float, seed: int):
    """A model, its inputs, and a function from its estimates to the QPs that it solved."""
    random = np.random.RandomState(seed)
    A, b = random.normal(size=(ROWS, SIZE)).round(2), random.uniform(0.3, 1, ROWS).round(2)
    spread = random.normal(size=(SIZE, SIZE)).round(1)
    gain = (spread @ spread.T / 2 + 3 * np.eye(SIZE)).round(3) if full else 6 * np.eye(SIZE)
    time = DT * np.arange(SAMPLES)[:, None]
    phi = np.sin(time * random.uniform(0.3, 3, SIZE) + random.uniform(0, 6, SIZE))
    phi += noise * random.normal(size=phi.shape)
    # The data ask for estimates far outside the set, so that some constraint is active at nearly every sample.
    y = phi @ (3 * random.normal(size=SIZE))

    m = ag.Model("barrier", dt=DT)
    signal = m.state("x") if objective == "tracking" else m.input("y")
    regressor, theta = m.input("phi", SIZE), m.estimate("theta", SIZE)
    if objective == "tracking":
        u = m.control("u")
        m.ode(signal, -signal - u + regressor.dot(m.unknown("ideal", SIZE)))
        m.feedback(u, regressor.dot(theta))
        goal = ag.Lyapunov(signal**2 / 2, error=signal)
    else:
        goal = ag.Regression(sp.Eq(signal, regressor.dot(theta)))
    limits = ag.Barrier(ag.Inequalities(sp.Matrix(A) * theta - sp.Matrix(b)), rate=RATE)
    m.adapt(theta, goal, geometry=ag.Gain(gain), constraint=limits)

    def programs(before):
        implicit = objective == "regression"
        H = np.linalg.inv(gain) + implicit * DT * phi[:, :, None] * phi[:, None, :]
        f = DT * phi * (implicit * (phi * before).sum(axis=1) - y)[:, None]
        return H, f, A, -np.expm1(-RATE * DT) * (b - before @ A.T)

    return m, np.column_stack([y, phi]), programs


def compare(daqp: ctypes.CDLL, objective: str, full: bool, noise: float, seed: int) -> str:
    model, inputs, programs = problem(objective, full, noise, seed)
    with tempfile.TemporaryDirectory() as folder:
        sources = {path.name: path.read_text() for path in ag.generate(model, "c", folder).files}
    ours = harness.compile_library(sources | {"driver.c": OURS})
    history, steps = np.zeros((2, SAMPLES, SIZE))
    assert ours.run(1, SAMPLES, inputs.ctypes, history.ctypes) == 0
    before = np.vstack([np.zeros(SIZE), history[:-1]])
    H, f, A, room = map(np.ascontiguousarray, programs(before))

    def theirs(mask: int, solve: bool, repeats: int = REPEATS, out=None):
        return lambda: daqp.run(repeats, SAMPLES, mask, solve, H.ctypes, f.ctypes, A.ctypes, room.ctypes, out)

    mask = NEW_VECTORS + NEW_METRIC * (objective == "regression")
    for each in (mask, mask + TRY_FREE_FIRST):
        assert theirs(each, True, 1, steps.ctypes)() == 0
        assert np.abs(before + steps - history).max() < 1e-9
    runs = {
        "ours": lambda: ours.run(REPEATS, SAMPLES, inputs.ctypes, None),
        "both": theirs(mask, True),
        "free first": theirs(mask + TRY_FREE_FIRST, True),
        "update": theirs(mask, False),
    }
    took = {name: 1e9 * seconds / REPEATS / SAMPLES for name, seconds in harness.best_seconds(runs, 15).items()}
    best, alone = min(took["both"], took["free first"]), took["both"] - took["update"]
    active = (steps @ A.T > room - 1e-10).sum(axis=1).mean()
    label = f"{objective}, {'full' if full else 'scalar'} gain, {'noisy' if noise else 'smooth'}"
    return f"{label:34}{active:7.1f}{took['ours']:10.0f}{best:8.0f}{took['ours'] / best:8.2f}{alone:13.0f}"


def main() -> None:
    print(f"{harness.machine()}; DAQP {DAQP}. Nanoseconds for each sample, in float64.")
    print(f"{'':34}{'active':>7}{'adaptgen':>10}{'DAQP':>8}{'ratio':>8}{'less update':>13}")
    daqp = daqp_library()
    cases = [(o, full, noise) for o in ("tracking", "regression") for full in (False, True) for noise in (0, 0.3)]
    for seed, case in enumerate(cases, int(sys.argv[1]) if sys.argv[1:] else 0):
        print(compare(daqp, *case, seed))


if __name__ == "__main__":
    main()
