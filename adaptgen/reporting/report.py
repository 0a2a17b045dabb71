"""A design report: one HTML page with everything that a reviewer needs, which loads nothing and runs nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np

from adaptgen import __version__
from adaptgen.backends.printer import Precision, render
from adaptgen.design.design import Design
from adaptgen.design.fingerprint import fingerprint
from adaptgen.errors import AdaptgenError, ModelError
from adaptgen.files import SIGNATURE
from adaptgen.firmware.profiling import Profile
from adaptgen.model.declarations import Scenario
from adaptgen.reporting import descent_charts, signal_charts, tables
from adaptgen.reporting.charts import Chart, as_svg
from adaptgen.reporting.cost import duration, step_cost
from adaptgen.reporting.derivation import DerivationText
from adaptgen.reporting.excitation_chart import excitation
from adaptgen.reporting.rounding import Rounding, compare
from adaptgen.reporting.tables import Html, Table, badge
from adaptgen.reporting.trace import Trace
from adaptgen.running.results import Simulation
from adaptgen.running.simulation import Progress, Simulator, prepare
from adaptgen.verification.verdicts import Verdict, Verification

_MEANINGS = {
    Verdict.PROVED: "in exact arithmetic, for everything that the claim covers",
    Verdict.SAMPLED: "it held wherever it was tried",
    Verdict.ASSUMED: "other claims rely on it, and it was not checked",
    Verdict.UNDECIDED: "neither shown nor disproved",
    Verdict.REFUTED: "false at the point that is given",
}


@dataclass(frozen=True)
class Page:
    html: str
    problems: list[str]
    """Refuted claims, runs that diverged or could not be made, and unmet expectations."""


@dataclass(frozen=True)
class _Figure:
    title: str
    caption: str
    svg: Html


@dataclass
class _Run:
    """What the page keeps of a scenario, whose histories may be large."""

    scenario: Scenario
    outcome: Html = field(default_factory=Html)
    problems: list[str] = field(default_factory=list)
    notes: list[Html] = field(default_factory=list)
    figures: list[_Figure] = field(default_factory=list)
    values: Table | None = None
    how: str = ""


def write_page(
    design: Design,
    verification: Verification,
    scenarios: Sequence[Scenario],
    profile: Profile | AdaptgenError | None = None,
    source: str = "",
    progress: Progress | None = None,
) -> Page:
    """The first scenario is also run in float32, and gives the inputs on which the step is timed."""
    model, runs, first = design.model, list[_Run](), None
    ideal = descent_charts.ideal_values(design) if scenarios else {}
    rounding = Rounding("Not measured, because no scenario was run.")
    for number, scenario in enumerate(scenarios):
        try:
            result = _simulate(design, scenario, Precision.FLOAT64, progress)
        except ModelError as error:
            outcome = Html(f"{badge('not run', 'refuted')} {escape(error.cause)}")
            runs.append(_Run(scenario, outcome, [f"{scenario.name} was not run: {error.cause}"], [outcome]))
            continue
        runs.append(_described(scenario, result))
        if len(result.time):
            with np.errstate(all="ignore"):  # a run that diverges may overflow in anything derived from it
                charts = list(_charts(design, scenario, result, ideal))
            runs[-1].figures = [_figure(chart, f"{number}.{i}", result) for i, chart in enumerate(charts)]
            if first is None:
                first, rounding = result, _rounding(design, scenario, result, progress)
    problems = [f"{claim.name} is refuted" for claim in verification.refuted]
    problems += [problem for run in runs for problem in run.problems]
    problems += [rounding.problem] * bool(rounding.problem)
    counts = Counter(claim.verdict for claim in verification.claims)
    html = render(
        "report.html",
        signature=f"{SIGNATURE} {__version__}",
        model=model,
        hash=fingerprint(model),
        period=duration(float(model.dt)),
        problems=problems,
        highlights={claim.name: claim for claim in verification.claims},
        counts=[badge(f"{counts[each]} {each}", each) for each in Verdict if counts[each]],
        meanings={badge(each): meaning for each, meaning in _MEANINGS.items() if counts[each]},
        declarations=tables.declarations_table(model),
        laws=tables.laws_table(model),
        derivation=Html(DerivationText(design).html()),
        claims=tables.claims_table(verification),
        runs=runs,
        conditions=tables.conditions,
        badge=badge,
        rounding=rounding,
        rounding_figure=rounding.chart and _figure(rounding.chart, "rounding"),
        cost=step_cost(design, first, profile),
        source=source,
    )
    return Page(html, problems)


def run_notes(result: Simulation) -> list[Html]:
    """Its divergence, its expectations and its warnings."""
    words = {True: ("met", "proved"), False: ("not met", "refuted"), None: ("not reached", "undecided")}
    notes = [(badge("diverged", "refuted"), result.divergence.message)] if result.divergence else []
    notes += [(badge(*words[each.met]), f"{each.expectation}: {each.detail}") for each in result.findings]
    notes += [(badge("warning", "undecided"), warning) for warning in result.warnings]
    return [Html(f"{label} {escape(text.removeprefix('diverged '))}") for label, text in notes]


def _simulate(design: Design, scenario: Scenario, precision: Precision, progress: Progress | None) -> Simulation:
    return Simulator(prepare(design, scenario, None, precision), scenario).run(progress)


def _described(scenario: Scenario, result: Simulation) -> _Run:
    unmet = [each for each in result.findings if each.met is False]
    problems = [f"{scenario.name} {result.divergence.message}"] if result.divergence else []
    problems += [f"{scenario.name} expected {each.expectation}, but {each.detail}" for each in unmet]
    if result.divergence:
        outcome = f"{badge('diverged', 'refuted')} at {result.divergence.time:g} s"
    elif result.findings:
        met, count = sum(bool(each.met) for each in result.findings), len(result.findings)
        label = ("not met", "refuted") if unmet else ("met", "proved") if met == count else ("not reached", "undecided")
        outcome = f"{badge(*label)} {met} of {count} expectation{'s' * (count > 1)} met"
    else:
        outcome = f"{badge('ran', 'assumed')} to its end, with no expectations declared"
    outcome += f" {badge('warning', 'undecided')}" * bool(result.warnings)
    values = tables.values_table({"Final": result.final, "Peak": result.peak, "RMS": result.rms})
    how = f"{result.steps:,} steps of the generated {'C' if result.backend == 'c' else 'numpy'} in {result.precision}"
    how += f", of which the charts see one in {result.stride}" * (result.stride > 1)
    return _Run(scenario, Html(outcome), problems, run_notes(result), [], values if values.rows else None, how)


def _charts(design: Design, scenario: Scenario, result: Simulation, ideal: descent_charts.Ideal) -> Iterator[Chart]:
    # A limit or a set may be passed for a single sample, so those are held against all of them.
    trace, thinned = Trace(design, scenario, result), Trace(design, scenario, result, thinned=True)
    yield from signal_charts.tracking(trace)
    yield from signal_charts.control(trace)
    yield from signal_charts.estimates(trace, ideal)
    yield from descent_charts.lyapunov(thinned, ideal)
    yield from descent_charts.losses(thinned)
    yield from excitation(thinned)
    yield from signal_charts.others(trace)


def _figure(chart: Chart, key: str, result: Simulation | None = None) -> _Figure:
    svg = as_svg(chart, key, diverged=bool(result and result.divergence)) if chart.panels else ""
    return _Figure(chart.title, chart.caption, Html(svg))


def _rounding(design: Design, scenario: Scenario, double: Simulation, progress: Progress | None) -> Rounding:
    try:
        return compare(double, _simulate(design, scenario, Precision.FLOAT32, progress))
    except AdaptgenError as error:
        return Rounding(f"There is no float32 controller: {error.cause.splitlines()[0]}.")
