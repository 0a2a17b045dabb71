"""Counts the instructions of a step on an emulated Cortex-M4F, beside CasADi's C doing the same work.

    python benchmarks/cortex_step.py [--verbose]

CasADi's function sits behind adaptgen's own header, with the same checks of samples and results, the same limits,
freezing and counters, and for the arm compensated sums. Both run in one harness, with one compiler and one set of
options, and their outputs must agree. "Patched" replaces its double functions and constants by float ones.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import casadi
import numpy as np
from arm_cases import peer_steps
from bank_cases import fourier_values
from bank_model import bank_model
from fourier_peers import Problem, casadi_steps

import adaptgen as ag
from adaptgen.backends import c
from adaptgen.backends.cores import CORES
from adaptgen.backends.printer import Precision
from adaptgen.design.design import design
from adaptgen.firmware.profiling import emulate
from adaptgen.firmware.toolchain import Toolchain
from adaptgen.firmware.vectors import probe_of
from adaptgen.model.loader import shipped_models
from adaptgen.running.probe import Probe

CORE, SAMPLES, MOST_TORQUE = CORES["cortex-m4f"], 200, 150

_WRAPPER = """
#include <math.h>
#include <string.h>
#include "{name}.h"
int peer_step(const float **arg, float **res, long long *iw, float *w, int mem);
{tables}
static float states[2][{size}], work[{work} + 1];
static long long integers[{integers} + 1];
static float *now = states[0], *next = states[1];

void {name}_init({name}_instance *self) {{ memset(self, 0, sizeof *self); }}

static __attribute__((noinline)) {name}_status reject({name}_instance *self, {name}_outputs *out, int cause)
{{
    self->telemetry.rejected += 1u;
    if (++self->telemetry.rejected_in_a_row > 100u) memset(self->held.{control}, 0, sizeof self->held.{control});
    *out = self->held;
    return cause;
}}

{name}_status {name}_step(
    {name}_instance *restrict self, const {name}_inputs *restrict in, {name}_outputs *restrict out)
{{
    const float *x = (const float *)in, *arg[{args}];
    float u[{controls}], *res[{results}];
    if (!({sample_test} == 0.0f)) return reject(self, out, 1);
    {arguments}
    res[0] = u, res[1] = next;
    peer_step(arg, res, integers, work, 0);
    if (!({result_test} == 0.0f)) return reject(self, out, 2);
    if (!self->frozen) {{ next = now; now = res[1]; }}
    {store}
    self->tick += 1u;
    self->telemetry.rejected_in_a_row = 0u;
    *out = self->held;
    return 0;
}}
"""


@dataclass
class Case:
    model: ag.Model
    control: str
    forms: dict[str, casadi.Function]
    store: str
    checked: int = 0
    """How many of the new state's numbers are checked. Like adaptgen, the peer does not check a bank's weights."""
    tables: list[np.ndarray] = field(default_factory=list)
    turning: list[int] = field(default_factory=list)
    """Columns of the samples that are also swept through a whole turn."""


def arm(folder: Path, limited: bool) -> Case:
    text, torque = shipped_models()["two_link_arm"].read_text(), "u[{i}]"
    if limited:
        text = text.replace('"torque", 2)', f'"torque", 2, limits=(-{MOST_TORQUE}, {MOST_TORQUE}))')
        text = text.replace("bandwidth=20,", 'on_saturation="ignore", bandwidth=20,')
        torque = f"u[{{i}}] > {MOST_TORQUE} ? {MOST_TORQUE} : u[{{i}}] < -{MOST_TORQUE} ? -{MOST_TORQUE} : u[{{i}}]"
    (path := folder / "arm.py").write_text(text)
    store = f"self->held.torque[{{i}}] = {torque}; self->held.miss[{{i}}] = in->q[{{i}}] - in->goal[{{i}}];"
    count = "if (self->held.torque[0] != u[0] || self->held.torque[1] != u[1]) self->telemetry.limited += 1u;"
    forms = dict(peer_steps("two_link_arm", compensated=True))
    return Case(ag.load(path), "torque", forms, store.format(i=0) + store.format(i=1) + count * limited, 4)


def bank(n: int = 5, count: int = 200) -> Case:
    p = Problem(*fourier_values(n, count))
    forms, frequencies, phases = casadi_steps(p), p.w, p.b
    x, weights = casadi.SX.sym("x", n), casadi.SX.sym("weights", count, n)
    results = forms["by row"].expand()(x, weights, frequencies.T, phases)
    forms["written out"] = casadi.Function("peer_step", [x, weights], results)
    store = "memcpy(self->held.u, u, sizeof u); memcpy(self->held.h_hat, u, sizeof u);"
    return Case(bank_model(n, count), "u", forms, store, tables=[frequencies, phases])


def patched(source: str) -> str:
    source = re.sub(r"\b(sin|cos|sqrt|fabs)\(", r"\1f(", source)
    return re.sub(r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?)(?![\w.])", r"\1f", source)


def peer_sources(case: Case, probe: Probe, function: casadi.Function) -> dict[str, str]:
    generator = casadi.CodeGenerator("step", {"casadi_real": "float", "casadi_int": "int"})
    generator.add(function)
    tables = case.tables[: function.n_in() - 2]
    arguments = ["x", "now", *(f"table{i}" for i in range(len(tables))), "now"][: function.n_in()]
    controls = function.size1_out(0)
    wrapper = _WRAPPER.format(
        name=probe.program.name,
        control=case.control,
        controls=controls,
        tables="\n".join(
            f"static const float table{i}[] = {{{', '.join(map(repr, table.ravel().tolist()))}}};"
            for i, table in enumerate(tables)
        ),
        size=function.numel_in(1),
        work=function.sz_w() if function.is_a("MXFunction") else 0,
        integers=function.sz_iw(),
        args=function.sz_arg(),
        results=function.sz_res(),
        arguments=" ".join(f"arg[{i}] = {each};" for i, each in enumerate(arguments)),
        sample_test=" + ".join(f"0.0f * x[{i}]" for i in range(function.numel_in(0))),
        result_test=" + ".join(
            f"0.0f * {a}[{i}]" for a, n in (("u", controls), ("next", case.checked)) for i in range(n)
        ),
        store=case.store,
    )
    return {"wrapper.c": wrapper.replace("long long", "int"), "step.c": generator.dump()}


def measure(case: Case, verbose: bool) -> Iterator[tuple[str, int, int, int]]:
    """The median of instructions, the flash and the stack of each contender's best form."""
    probe = probe_of(designed := design(case.model))
    samples, name = probe.usual_samples(SAMPLES, 5)[0], probe.program.name
    samples[:, case.turning] += np.linspace(-np.pi, np.pi, len(samples))[:, None]
    own = c.print_controller(probe.program, Precision.FLOAT32, ["For a benchmark."], float(designed.model.dt), CORE)

    def run(sources: dict[str, str]) -> tuple[int, int, int, np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            tools = Toolchain(CORE, Path(folder))
            tools.require()
            objects = tools.compile({f"{name}.h": own[f"{name}.h"]} | sources)
            result = emulate(tools, probe, objects, samples)
            flash = tools.sizes(objects, [f"{name}_step", f"{name}_init"])[0]
            stack = max(result.stack_bytes, tools.deepest_stack(f"{name}_step"))
            return int(np.median(result.counts)), flash, stack, result.results[:, : probe.ends[0]]

    instructions, flash, stack, expected = run(own)
    yield "adaptgen", instructions, flash, stack
    for label, change in (("CasADi, patched", patched), ("CasADi as generated", str)):
        found = []
        for form, function in case.forms.items():
            sources = peer_sources(case, probe, function)
            *figures, outputs = run(sources | {"step.c": change(sources["step.c"])})
            if not np.abs(outputs - expected).max() < 1e-3 * np.abs(expected).max():
                raise SystemExit(f"{label}, {form} computes something else")
            found.append(figures)
            if verbose:
                print(f"    {label}, {form}: {figures}")
        yield label, *min(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="show every form of the peer")
    verbose = parser.parse_args().verbose
    print("| Work | Code | Instructions | adaptgen's share | Flash, bytes | Stack, bytes |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "Two-link arm": arm(Path(folder), limited=False),
            "The same with torque limits": arm(Path(folder), limited=True),
            "Two-link arm, elbow through a whole turn": replace(arm(Path(folder), limited=False), turning=[1, 5]),
            "Fourier control, n = 5, K = 200": bank(),
        }
        for title, case in cases.items():
            rows = list(measure(case, verbose))
            for label, instructions, flash, stack in rows:
                share = rows[0][1] / instructions
                print(f"| {title} | {label} | {instructions:,} | {share:.2f} | {flash:,} | {stack:,} |")


if __name__ == "__main__":
    main()
