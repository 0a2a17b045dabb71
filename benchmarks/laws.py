"""Times one step of each family of law, as generated C and numpy, beside the same law written for numpy and numba.

A peer is one function that both run. It has no checks, and is first compared with the generated step. Laws that
need a solver have no such peer, and barrier_step.py times the QP.
"""

import harness

harness.use_one_thread()

import runpy  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402

import numba  # noqa: E402
import numpy as np  # noqa: E402
import sympy as sp  # noqa: E402

import adaptgen as ag  # noqa: E402

DT, GAIN, SAMPLES, ARGUMENTS = 0.01, 2.0, 400, 5

DRIVER = """
#include "law.h"
int run(int samples, const law_inputs *in, double *controls)
{
    static law_instance c;
    law_outputs out;
    int failures = 0;
    law_init(&c);
    for (int k = 0; k < samples; ++k) {
        failures += law_step(&c, &in[k], &out) != LAW_OK;
        controls[k] = out.u;
    }
    return failures;
}
"""


def clipped(theta, dual, phi, x, y):
    theta[:] = np.minimum(np.maximum(theta - DT * GAIN * x * phi, -0.05), 0.05)


def hypentropy(theta, dual, phi, x, y):
    dual -= DT * GAIN * x * phi
    theta[:] = 0.1 * np.sinh(dual)


def p_norm(theta, dual, phi, x, y):
    dual -= DT * GAIN * x * phi
    theta[:] = dual * np.abs(dual) ** (1 / 0.3 - 1)


def normalised(theta, dual, phi, x, y):
    theta += (y - phi @ theta) / (1 / (DT * GAIN) + phi @ phi) * phi


def polytope(theta):
    normals = np.random.RandomState(0).normal(size=(12, len(theta))).round(2)
    return ag.Inequalities(sp.Matrix(normals) * theta - sp.ones(12, 1) / 10)


# For each law: does it learn from a regression, its slots, and its peer.
ELEMENTWISE = {
    "Projection, Box": (False, lambda t: {"constraint": ag.Projection(ag.Box(-0.05, 0.05))}, clipped),
    "Hypentropy": (False, lambda t: {"geometry": ag.Mirror(ag.Hypentropy(0.1), GAIN)}, hypentropy),
    "PNorm(1.3)": (False, lambda t: {"geometry": ag.Mirror(ag.PNorm(1.3), GAIN)}, p_norm),
    "Regression": (True, lambda t: {}, normalised),
}
COUPLED = {
    "Regression, Box": (True, lambda t: {"constraint": ag.Projection(ag.Box(-0.05, 0.05))}, None),
    "Regression, Ball": (True, lambda t: {"constraint": ag.Projection(ag.Ball(0.1))}, None),
    "Regression, 12 inequalities": (True, lambda t: {"constraint": ag.Projection(polytope(t))}, None),
    "Regression, Hypentropy": (True, lambda t: {"geometry": ag.Mirror(ag.Hypentropy(0.1), GAIN)}, None),
    "Regression, PrimalDual": (True, lambda t: {"constraint": ag.PrimalDual(ag.Box(-0.05, 0.05))}, None),
    "Regression, Langevin": (True, lambda t: {"noise": ag.Langevin(100), "geometry": ag.Gain(0.1)}, None),
}


def build(size, bank, regression, slots):
    m = ag.Model("law", dt=DT)
    x, u, y, z = m.state("x"), m.control("u"), m.input("y"), m.input("z", ARGUMENTS if bank else size)
    ideal = m.unknown_function("h", z) if bank else m.unknown("ideal", size)
    theta = m.estimate("theta", of=ideal, features=ag.Fourier(size) if bank else None)
    learned = theta if bank else z.dot(theta)
    m.ode(x, -x + u - (ideal if bank else z.dot(ideal)))
    m.feedback(u, learned)
    objective = ag.Regression(sp.Eq(y, learned)) if regression else ag.Lyapunov(x**2 / 2, error=x)
    m.adapt(theta, objective, **{"geometry": ag.Gain(GAIN)} | slots(theta))
    return m


def peer_runs(update, size, bank, inputs):
    frequencies, phases = (2 * np.pi * np.ascontiguousarray(table) for table in ag.Fourier(size).tables(ARGUMENTS))

    def runner(update):
        def run(inputs):
            theta, dual, controls = np.zeros(size), np.zeros(size), np.zeros(len(inputs))
            for k in range(len(inputs)):
                z = inputs[k, 2:]
                phi = (2 / size) ** 0.5 * np.cos(z @ frequencies + phases) if bank else z
                update(theta, dual, phi, inputs[k, 0], inputs[k, 1])
                controls[k] = phi @ theta
            return controls

        return run

    compiled = numba.njit(runner(numba.njit(update, fastmath=True)), fastmath=True)
    return {"numpy": lambda: runner(update)(inputs), "numba": lambda: compiled(inputs)}


def measure(name, size, bank, regression, slots, peer):
    random = np.random.RandomState(0)
    z = random.normal(size=(SAMPLES, ARGUMENTS if bank else size))
    inputs = np.column_stack([np.sin(np.arange(SAMPLES) / 30), z @ random.normal(size=z.shape[1]) / 5, z])
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        model = build(size, bank, regression, slots)
        sources = {path.name: path.read_text() for path in ag.generate(model, "c", folder).files}
        generating = time.perf_counter() - started
        controller_class = runpy.run_path(str(ag.generate(model, "numpy", folder).files[0]))["Law"]
    library, controls = harness.compile_library(sources | {"driver.c": DRIVER}, "-std=c99"), np.zeros(SAMPLES)
    arguments = inputs.ctypes, controls.ctypes

    def stepped():
        controller = controller_class()
        return np.array([controller.step(x=row[0], y=row[1], z=row[2:]).u for row in inputs])

    assert library.run(SAMPLES, *arguments) == 0
    runs = {"generated numpy": stepped} | (peer_runs(peer, size, bank, inputs) if peer else {})
    assert all(np.abs(run() - controls).max() < 1e-9 for run in runs.values())
    runs["C"] = lambda: library.run(SAMPLES, *arguments)
    took = {key: 1e6 * seconds / SAMPLES for key, seconds in harness.best_seconds(runs).items()}
    times = [f"{took[key]:.3g}" if key in took else "" for key in ("numpy", "numba", "C", "generated numpy")]
    lead = f"{min(took['numpy'], took['numba']) / took['C']:.1f}" if peer else ""
    print(f"| {name} | {size}{' features' * bank} | {' | '.join(times)} | {lead} | {generating:.2f} |", flush=True)


def main() -> None:
    columns = ["Law", "Size", "numpy", "numba", "adaptgen C", "adaptgen numpy", "Fastest peer / C", "generate, s"]
    print(f"{harness.machine()}\nMicroseconds per step in float64\n\n| {' | '.join(columns)} |\n|{'---|' * 8}")
    for name, law in ELEMENTWISE.items():
        for size, bank in ((6, False), (100, False), (1000, True)):
            measure(name, size, bank, *law)
    for name, law in COUPLED.items():
        for size in (6, 100):
            measure(name, size, False, *law)


if __name__ == "__main__":
    main()
