"""A whole barrier step with 6 estimates and 8 constraints, against DAQP on the same sequence of QPs.

DAQP is built from its source distribution with the flags that adaptgen gets plus its own, without its timers, and
is driven from C with a warm start. It is handed each QP ready made, and is not asked to check a sample, form a
gradient or a barrier, or compute a control, all of which the generated step also does.
"""

import ctypes
import subprocess
import sys
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path

import harness
import numpy as np
import sympy as sp
from peers import Case, Cases

import adaptgen as ag

DAQP = "0.12.1"
DAQP_FLAGS = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
SIZE, ROWS, SAMPLES, DT, RATE = 6, 8, 20_000, 0.01, 5

THEIRS = """
#include <string.h>
#include "api.h"
#include "utils.h"
int run(int samples, int mask, double *H, double *f, double *A, double *b, double *steps)
{
    double lower[8], x[6];
    int sense[8] = {0}, failures = 0;
    for (int i = 0; i < 8; ++i) lower[i] = -DAQP_INF;
    DAQPProblem qp = {6, 8, 0, H, f, A, b, lower, sense};
    DAQPWorkspace work = {0};
    DAQPResult result = {x, NULL};
    setup_daqp(&qp, &work, NULL);
    work.settings->primal_tol = 1e-11;
    for (int k = 0; k < samples; ++k) {
        qp.H = H + (mask & DAQP_UPDATE_Rinv ? 36 * k : 0), qp.f = f + 6 * k, qp.bupper = b + 8 * k;
        result.x = steps + 6 * k;
        daqp_update_ldp(mask, &work, &qp);
        daqp_solve(&result, &work);
        failures += result.exitflag != DAQP_EXIT_OPTIMAL;
    }
    return failures;
}
"""
NEW_METRIC, NEW_VECTORS, TRY_FREE_FIRST = 1 + 2, 4 + 8, 64


@cache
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


def barrier(objective: str, full: bool, noise: float, precision: str) -> Case:
    model, inputs, programs = problem(objective, full, noise, seed=0)
    if precision != "float64":
        return Case(model, inputs.astype(precision), "estimates.theta")
    controller, history = ag.controller(model), np.zeros((SAMPLES + 1, SIZE))
    for row, sample in zip(history[1:], inputs, strict=True):
        controller.step(**{"x" if objective == "tracking" else "y": sample[0]}, phi=sample[1:])
        row[:] = controller.estimates.theta
    arrays, steps = [np.ascontiguousarray(each) for each in programs(history[:-1])], np.empty((SAMPLES, SIZE))

    def run(mask: int) -> np.ndarray:
        assert daqp_library().run(SAMPLES, mask, *(each.ctypes for each in arrays), steps.ctypes) == 0
        return np.add(steps, history[:-1], out=steps)

    mask = NEW_VECTORS + NEW_METRIC * (objective == "regression")
    runners = {"plain": partial(run, mask), "free first": partial(run, mask + TRY_FREE_FIRST)}
    return Case(model, inputs, "estimates.theta", {"DAQP": runners}, run(mask).copy())


CASES: Cases = {
    (f"Barrier, {objective}", f"{gain} gain, {signal}"): partial(barrier, objective, gain == "full", noise)
    for objective in ("tracking", "regression")
    for gain, signal, noise in (("scalar", "smooth", 0), ("scalar", "noisy", 0.3), ("full", "noisy", 0.3))
}
