"""Verdicts and simulation results as text for a terminal or a banner."""

import textwrap
from collections.abc import Iterator

import numpy as np

from adaptgen import __version__
from adaptgen.algebra.symbols import element_name
from adaptgen.design.fingerprint import fingerprint
from adaptgen.files import SIGNATURE
from adaptgen.firmware.profiling import Profile
from adaptgen.model.model import Model
from adaptgen.running.results import Simulation
from adaptgen.verification.verdicts import Verdict, Verification

_WIDTH = 100
_NOT_IN_BANNER = ("sampled_loop", "emitted_code", "conclusion")  # they depend on the scenario, or on the machine
_ELEMENTS_SHOWN = 12


def banner(model: Model, verification: Verification, precision: str) -> list[str]:
    """Names and verdicts only: a claim's detail may hold true values, which the controller must not."""
    lines = [f"{SIGNATURE} {__version__}. Do not edit: change the model and generate again.", ""]
    lines += [model.description] if model.description else []
    lines += [f"Model {model.name}, hash {fingerprint(model)}, in {precision}.", ""]
    claims = [
        claim for claim in verification.claims if claim.name not in _NOT_IN_BANNER or claim.verdict is Verdict.REFUTED
    ]
    if not claims:
        return [*lines, "The model learns nothing, so nothing is claimed about it."]
    lines.append("Claims about the continuous-time law (`adaptgen verify` gives each in full):")
    for verdict in Verdict:
        if names := [claim.name for claim in claims if claim.verdict is verdict]:
            lines.append(f"  {verdict.upper() if verdict is Verdict.REFUTED else verdict}: {', '.join(names)}")
    return lines


def claim_lines(verification: Verification) -> Iterator[tuple[Verdict, str]]:
    """Each claim's verdict, and the text that follows it in a column of its own."""
    indent = " " * 13
    for claim in verification.claims:
        paragraphs = [f"{claim.name}: {claim.detail}"]
        if claim.counterexample:
            pairs = [f"{name} = {value:.6g}" for name, value in claim.counterexample.items()]
            paragraphs.append(
                "fails at " + ", ".join(pairs[: 2 * _ELEMENTS_SHOWN]) + ", ..." * (len(pairs) > 2 * _ELEMENTS_SHOWN)
            )
        lines = (
            line for each in paragraphs for line in textwrap.wrap(each, _WIDTH - len(indent), break_long_words=False)
        )
        yield claim.verdict, f"\n{indent}".join(lines)


def simulation_table(result: Simulation) -> str:
    rows: list[tuple[str, ...]] = [("", "final", "peak", "rms")]
    for name, final in result.final.items():
        columns = [np.asarray(table[name]) for table in (result.final, result.peak, result.rms)]
        indices = list(np.ndindex(np.shape(final)))
        rows += [(element_name(name, at), *(f"{c[at]:.6g}" for c in columns)) for at in indices[:_ELEMENTS_SHOWN]]
        if len(indices) > _ELEMENTS_SHOWN:
            rows.append((f"({len(indices) - _ELEMENTS_SHOWN} more)", "", "", ""))
    width = max(len(row[0]) for row in rows)
    target = "C" if result.backend == "c" else "numpy"
    title = f"Scenario {result.scenario}: {result.steps:,} steps of the generated {target} in {result.precision}"
    lines = [title, *(f"  {name:{width}}{a:>14}{b:>14}{c:>14}".rstrip() for name, a, b, c in rows)]
    for name, run in ({"this run": result} | result.overlays).items() if result.overlays and result.errors else ():
        if run.divergence:
            lines.append(f"{name.capitalize()}: {run.divergence.message}")
        else:
            rms = np.sqrt(np.mean(sum(np.square(values) for values in run.errors.values())))
            lines.append(f"{name.capitalize()}: rms error {rms:.4g}")
    words = {True: "Met", False: "NOT MET", None: "Not reached"}
    return "\n".join([*lines, *(f"{words[each.met]}: {each.expectation} ({each.detail})" for each in result.findings)])


def profile_table(result: Profile) -> str:
    agreement = f"It agrees with the host in float32, to {result.difference:.1g} of each signal's size."
    rows = (
        ("instructions", result.instructions.median, f"in a step, and at most {result.instructions.max:,}; not cycles"),
        ("flash", result.flash_bytes, f"bytes, or {result.step_flash_bytes:,} for init and the step alone"),
        ("RAM", result.ram_bytes, "bytes for an instance"),
        ("stack", result.stack_bytes, "bytes"),
    )
    title = f"On an emulated {result.mcu}, over {result.samples:,} samples ({result.source}):"
    lines = (f"  {name:13}{amount:>10,}  {unit}" for name, amount, unit in rows)
    return "\n".join(
        [title, *lines, *result.warnings, f"MISMATCH: {result.mismatch}" if result.mismatch else agreement]
    )
