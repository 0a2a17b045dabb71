"""Times the generated steps of the ten-body predictor, a kernel and a network beside numpy, JAX, numba and CasADi's C.

    python benchmarks/unknown_dynamics.py [--verbose] [--alone] [case ...]

Every contender's outputs are first checked against a plain float64 evaluation of the law.
"""

import argparse
import math
from functools import partial

import harness

harness.use_one_thread()

import kernel_peers  # noqa: E402
import network_peers  # noqa: E402
import numpy as np  # noqa: E402
import predictor_peers  # noqa: E402
from bank_model import DT, GAIN, GOAL, control_model, predictor_model  # noqa: E402
from peers import TOLERANCE, compare, generated, stepped  # noqa: E402

import adaptgen as ag  # noqa: E402

RATE = -DT * GAIN / 2  # P is I/2


def circle(steps: int, n: int, first: int = 0) -> np.ndarray:
    time = DT * np.arange(first, first + steps)[:, None]
    return GOAL + np.sin(2 * np.pi * (time + np.arange(n) / n))


def cast(precision: str, *values: object) -> list:
    return [np.array(value, precision, order="C")[()] for value in values]


def predictor(count: int, precision: str) -> tuple:
    n, gain, k = 60, 500, 5
    features, samples = ag.Fourier(count, length_scale=10, structure="symplectic"), circle(1_000_000 // count, n)
    w, b = (math.tau * table for table in features.tables(n))
    values = (w, b, -DT * gain * 2 / count, DT, -math.expm1(-k * DT), samples[0], samples)
    p, exact = (predictor_peers.Problem(*cast(each, *values)) for each in (precision, "float64"))
    compiled, controller = generated(predictor_model(features, samples[0], gain, k), p.samples, "f_hat")
    return predictor_peers, p, exact, compiled, lambda: stepped(controller(), p.samples, "f_hat")


def kernel(length_scale: float, precision: str) -> tuple:
    n, count, steps = 5, 20_000, 160
    past, samples = circle(count, n), circle(steps, n, count)
    values = (past.T, RATE * (past.T - GOAL), length_scale, RATE, GOAL, samples)
    p, exact = (kernel_peers.Problem(*cast(each, *values)) for each in (precision, "float64"))
    restart = f"""c.estimates.h_hat_count = {count};
        memset(c.estimates.h_hat[{count} / BANK_H_HAT_LANES], 0, sizeof(*outputs) * {n * steps});"""
    model = control_model(n, ag.Kernel(length_scale, capacity=count + steps))
    compiled, controller = generated(model, p.samples, "u", restart)
    compiled("prepare", past.astype(precision))
    stepped(filled := controller(), past.astype(precision), "u")

    def restarted() -> np.ndarray:
        filled.estimates.h_hat_count = count
        return stepped(filled, p.samples, "u")

    return kernel_peers, p, exact, compiled, restarted


def network(width: int, precision: str) -> tuple:
    n, features = 5, ag.Network([width])
    (w, v), samples = features.first_weights(n, n), GOAL + 0.1 * (circle(4000, n) - GOAL)
    values = (w, np.zeros(width), v, np.zeros(n), RATE, GOAL, samples)
    p, exact = (network_peers.Problem(*cast(each, *values)) for each in (precision, "float64"))
    compiled, controller = generated(control_model(n, features), p.samples, "u")
    return network_peers, p, exact, compiled, lambda: stepped(controller(), p.samples, "u")


CASES = {
    "ten_body_2500": partial(predictor, 2500),
    "ten_body_20000": partial(predictor, 20_000),
    # Most centres are out of range at the shipped model's length scale, and none at the other.
    "kernel_narrow": partial(kernel, 0.1),
    "kernel_wide": partial(kernel, 1.0),
    "network_64": partial(network, 64),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--verbose", action="store_true", help="show every variant of every peer")
    parser.add_argument("--alone", action="store_true", help="of the peers, time only numpy")
    arguments = parser.parse_args()
    peers = ["numpy"] if arguments.alone else list(kernel_peers.PEERS)
    ours = ["adaptgen C", "adaptgen numpy"]
    columns = ["Case", "Precision", *peers, *ours, "Fastest peer / adaptgen C", "adaptgen numpy / numpy"]
    print(f"{harness.machine()}\nMicroseconds per step\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for case in arguments.cases:
        for precision in TOLERANCE:
            module, p, exact, *runs = CASES[case](precision)
            contenders = {name: module.PEERS[name](p) for name in peers}
            contenders |= {name: {"": run} for name, run in zip(ours, runs, strict=True)}
            times = compare(contenders, module.numpy_runners(exact)["plain"](), precision, arguments.verbose)
            ratios = (min(map(times.get, peers)) / times[ours[0]], times[ours[1]] / times["numpy"])
            cells = [case, precision, *(f"{value:.3g}" for value in times.values()), *(f"{r:.2f}" for r in ratios)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
