"""Times one step of every family of law and feature through each interface, beside the fastest peer.

    python benchmarks/matrix.py [--verbose] [--precision P] [word ...]

The words choose the cells whose family or size holds one of them. Every contender is first checked against a plain
float64 evaluation of the law. Peers are built once, for this machine's widest vectors.
"""

import harness

harness.use_one_thread()

import argparse  # noqa: E402
import platform  # noqa: E402
import runpy  # noqa: E402
import shutil  # noqa: E402
import statistics  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from operator import attrgetter  # noqa: E402
from pathlib import Path  # noqa: E402

import arm_cases  # noqa: E402
import bank_cases  # noqa: E402
import barrier_cases  # noqa: E402
import law_cases  # noqa: E402
import numpy as np  # noqa: E402
from peers import TOLERANCE, Case, address  # noqa: E402

import adaptgen as ag  # noqa: E402
from adaptgen.backends import c, numpy  # noqa: E402
from adaptgen.backends.printer import Precision  # noqa: E402
from adaptgen.design.design import design  # noqa: E402
from adaptgen.program.builder import size_of  # noqa: E402
from adaptgen.program.statements import Program  # noqa: E402
from adaptgen.running.probe import Probe  # noqa: E402
from adaptgen.verification.verifier import verify_subject  # noqa: E402

CASES = bank_cases.CASES | law_cases.CASES | barrier_cases.CASES | arm_cases.CASES
BUILDS = {"C": harness.COMPILER} | ({"clang": ["clang"]} if shutil.which("clang") else {})
BUILDS |= {"AVX2": [*harness.COMPILER, "-march=haswell"]} if platform.machine() == "x86_64" else {}
PYTHON_STEPS = 500

_DRIVER = """
#include <string.h>
#include "{name}.h"
_Alignas(64) static {name}_instance c, start;
void prepare(int steps, const {name}_inputs *in)
{{
    {name}_outputs out;
    {name}_init(&start);
    for (int k = 0; k < steps; ++k) {name}_step(&start, in + k, &out);
    c = start;
}}
int run(int steps, const {name}_inputs *in, char *outputs)
{{
    {name}_outputs out;
    int failures = 0;
    {restart}
    for (int k = 0; k < steps; ++k) {{
        failures += {name}_step(&c, in + k, &out) != 0;
        memcpy(outputs + k * sizeof c.{output}, &c.{output}, sizeof c.{output});
    }}
    return failures;
}}
"""
# Copying a whole kernel back would take as long as several steps, and only its end has changed.
_KERNEL_RESTART = """const size_t last = start.estimates.h_hat_count / BANK_H_HAT_LANES;
    c.estimates.h_hat_count = start.estimates.h_hat_count;
    memcpy(c.estimates.h_hat + last, start.estimates.h_hat + last,
        sizeof c.estimates.h_hat - last * sizeof *c.estimates.h_hat);"""

_NO_CHECKS = "#include <math.h>\n#undef isfinite\n#define isfinite(x) 1"

_READER = """
#include <stdint.h>
_Alignas(64) uint64_t table[{words}], sink;
void fill(void) {{ for (long i = 0; i < {words}; ++i) table[i] = i; }}
void run(int times)
{{
    for (int k = 0; k < times; ++k) {{
        uint64_t parts[32] = {{0}};
        for (long i = 0; i < {words}; i += 32) for (int j = 0; j < 32; ++j) parts[j] ^= table[i + j];
        for (int j = 0; j < 32; ++j) sink ^= parts[j];
        __asm__ volatile("" ::: "memory");
    }}
}}
"""

Runner = Callable[[], np.ndarray]


def compiled(case: Case, sources: dict[str, str], name: str, like: np.ndarray, compiler: list[str]) -> Runner:
    past = case.samples[:0] if case.past is None else case.past
    driver = _DRIVER.format(name=name, output=case.output, restart=_KERNEL_RESTART if len(past) else "c = start;")
    library = harness.compile_library(sources | {"driver.c": driver}, "-std=c11", compiler=compiler)
    library.prepare(len(past), past.ctypes)

    outputs = np.empty((len(case.samples), like.size), case.samples.dtype)
    arguments = len(outputs), address(case.samples), address(outputs)

    def run() -> np.ndarray:
        assert library.run(*arguments) == 0
        return outputs

    return run


def stepped(case: Case, probe: Probe, controller: object, start: bytes | None) -> tuple[Callable[[], None], Runner]:
    """What restarts a controller that is called from Python, and what then steps it."""
    given = [{k.name: v[()] for k, v in probe.parts(row).items()} for row in case.samples[:PYTHON_STEPS]]
    (part, member), step = case.output.split("."), controller.step

    def restart() -> None:
        controller.reset_internals()
        assert controller.restore(start) == 0

    def run() -> np.ndarray:
        if part == "held":
            return np.array([getattr(step(**sample), member) for sample in given])
        return np.array([attrgetter(case.output)(controller) for sample in given if step(**sample)])

    return restart, run


def table_reader(program: Program, case: Case) -> Runner | None:
    """Reads as many bytes as a bank's tables and weights have."""
    banked = [each for each in (*program.constants, *program.fields) if each.bank]
    words = sum(size_of(each.shape) * (4 if each.narrow else case.samples.itemsize) for each in banked) // 256 * 32
    if not words:
        return None
    library, rows = harness.compile_library({"read.c": _READER.format(words=words)}, "-std=gnu11"), len(case.samples)
    library.fill()
    return lambda: (library.run(rows), case.samples)[1]


def measure(case: Case, verbose: bool) -> tuple[dict[str, float], list[float]]:
    """Microseconds a step for each contender, and the seconds to derive, verify, generate and compile."""
    precision, stamps = Precision(case.samples.dtype.name), [time.perf_counter()]
    designed = design(case.model.copied())
    program, dt = designed.step.program, float(case.model.dt)
    stamps.append(time.perf_counter())
    verify_subject(designed.subject)
    stamps.append(time.perf_counter())
    sources = c.print_controller(program, precision, ["For a benchmark."], dt)
    sources.pop(f"{program.name}_snapshot.c")
    stamps.append(time.perf_counter())
    harness.compile_library(sources)
    stamps.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        ((file, text),) = numpy.print_controller(program, precision, [""], dt).items()
        Path(folder, file).write_text(text)
        printed = runpy.run_path(str(Path(folder, file)))[numpy.class_name(program.name)]()
    called, probe = ag.controller(case.model, precision), Probe(designed, [])
    for row in [] if case.past is None else case.past:
        called.step(x=row)
    start, like = called.save(), np.asarray(attrgetter(case.output)(printed))
    runs = {(name, ""): compiled(case, sources, program.name, like, compiler) for name, compiler in BUILDS.items()}
    unchecked = {name: text.replace("#include <math.h>", _NO_CHECKS) for name, text in sources.items()}
    runs["Unchecked", ""] = compiled(case, unchecked, program.name, like, harness.COMPILER)
    runs |= {(name, variant): run for name, runners in case.peers.items() for variant, run in runners.items()}
    restarts = {}
    for name, controller in (("Python call", called), ("Generated numpy", printed)):
        restarts[name, ""], runs[name, ""] = stepped(case, probe, controller, start)
    expected, counts = runs["C", ""]().copy() if case.expected is None else case.expected, {}
    for key, run in runs.items():
        restarts.get(key, int)()
        outputs = run()
        counts[key] = len(outputs)
        error = np.abs(outputs.ravel() - expected[: len(outputs)].ravel()).max() / np.abs(expected).max()
        if outputs.dtype != precision.value or not error < TOLERANCE[precision]:
            raise SystemExit(f"{key} computes something else: {outputs.dtype}, relative error {error:.2g}")
    if reader := table_reader(program, case):
        runs["Read", ""], counts["Read", ""] = reader, len(case.samples)
    best: dict[str, float] = {}
    for key, seconds in harness.best_seconds(runs, before=restarts).items():
        best[key[0]] = min(best.get(key[0], np.inf), 1e6 * seconds / counts[key])
        if verbose:
            print(f"    {' '.join(key)}: {1e6 * seconds / counts[key]:.3g}")
    return best, np.diff(stamps).tolist()


def figure(value: float | None) -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):,.10g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--precision", choices=list(TOLERANCE))
    parser.add_argument("--verbose", action="store_true", help="show every variant of every peer")
    arguments, others = parser.parse_args(), list(BUILDS)[1:]
    ours = ["Unchecked", "Read", "Python call", "Generated numpy"]
    columns = ["Family", "Size", "Bits", "Fastest peer", "C", "Lead", *others, *ours, "Peer numpy", "Stages, s"]
    print(f"{harness.machine()}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    leads: dict[str, list[float]] = {name: [] for name in BUILDS}
    for (family, size), make in CASES.items():
        if not any(word.lower() in f"{family} {size}".lower() for word in arguments.words):
            continue
        for precision in filter(lambda each: arguments.precision in (None, each), TOLERANCE):
            times, stages = measure(case := make(precision), arguments.verbose)
            peer = min(case.peers, key=times.get, default=None)
            for name in BUILDS if peer else ():
                leads[name].append(times[peer] / times[name])
            cells = [family, size, precision[-2:], f"{peer} {figure(times[peer])}" if peer else "", figure(times["C"])]
            cells += [f"{leads[name][-1]:.2g}" if peer else "" for name in BUILDS]
            cells += [*map(figure, map(times.get, [*ours, "numpy"])), " ".join(f"{each:.1f}" for each in stages)]
            print(f"| {' | '.join(cells)} |", flush=True)
    for name, each in leads.items():
        if each:
            losses = sum(lead < 1 for lead in each)
            print(
                f"{name}: geometric mean lead {statistics.geometric_mean(each):.2f}; slower in {losses} of {len(each)}"
            )


if __name__ == "__main__":
    main()
