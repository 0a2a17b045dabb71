"""Times the generated step of Fourier control beside numpy, JAX, numba and CasADi's C.

    python benchmarks/fourier_step.py [--verbose] [n,K ...]

Every contender's controls are first checked against a plain float64 evaluation of the law.
"""

import argparse

import harness

harness.use_one_thread()

import numpy as np  # noqa: E402
from bank_model import DT, GAIN, GOAL, LENGTH_SCALE, bank_model  # noqa: E402
from fourier_peers import PEERS, Problem, numpy_runners  # noqa: E402
from peers import TOLERANCE, compare, generated, stepped  # noqa: E402

import adaptgen as ag  # noqa: E402


def problem(n: int, count: int, precision: str) -> Problem:
    real = np.dtype(precision).type
    frequencies, phases = ag.Fourier(count, length_scale=LENGTH_SCALE).tables(n)
    time = DT * np.arange(max(100, min(4000, 20_000_000 // (n * count))))[:, None]
    samples = GOAL + np.sin(2 * np.pi * (time + np.arange(n) / n))
    # P is I/2, and the scale sqrt(2/K) enters once in the update and once in the control.
    rate = -DT * GAIN / 2 * (2 / count)
    w, b = (np.ascontiguousarray(2 * np.pi * table, real) for table in (frequencies, phases))
    return Problem(w, b, real(rate), real(GOAL), samples.astype(real))


def measure(n: int, count: int, precision: str, verbose: bool) -> dict[str, float]:
    p = problem(n, count, precision)
    compiled, controller = generated(bank_model(n, count), p.samples, "u")
    contenders = {name: runners(p) for name, runners in PEERS.items()}
    contenders |= {"adaptgen C": {"": compiled}, "adaptgen numpy": {"": lambda: stepped(controller(), p.samples, "u")}}
    return compare(contenders, numpy_runners(problem(n, count, "float64"))["plain"](), precision, verbose)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["5,800", "2,50", "7,333", "10,5000", "30,2000"], metavar="n,K")
    parser.add_argument("--verbose", action="store_true", help="show every variant of every peer")
    arguments = parser.parse_args()
    columns = ["n", "K", "Precision", *PEERS, "adaptgen C", "adaptgen numpy", "Fastest peer / adaptgen C"]
    print(f"{harness.machine()}\nMicroseconds per step\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for size in arguments.sizes:
        n, count = map(int, size.split(","))
        for precision in TOLERANCE:
            times = measure(n, count, precision, arguments.verbose)
            ratio = min(times[name] for name in PEERS) / times["adaptgen C"]
            cells = [str(n), str(count), precision, *(f"{value:.3g}" for value in times.values()), f"{ratio:.1f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
