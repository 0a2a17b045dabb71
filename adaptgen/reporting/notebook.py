"""Models and results as a notebook shows them: HTML with MathML, data frames and figures."""

from functools import singledispatch
from html import escape
from typing import Any

import numpy as np

from adaptgen.algebra.symbols import element_name
from adaptgen.backends.printer import render
from adaptgen.catalogue import Catalogue
from adaptgen.model.model import Model
from adaptgen.reporting import tables
from adaptgen.reporting.declared import declared_sections
from adaptgen.reporting.derivation import DerivationText
from adaptgen.reporting.plots import replay_figure, simulation_figure
from adaptgen.reporting.replay import replay_remarks, replay_title
from adaptgen.reporting.report import run_notes
from adaptgen.reporting.tables import Table
from adaptgen.reporting.typesetting import as_html as sections_as_html
from adaptgen.running.replay import Replay
from adaptgen.running.results import Simulation
from adaptgen.verification.verdicts import Verification


def as_html(shown: object) -> str:
    # The last two classes stop MathJax from reading a dollar sign in a name as mathematics.
    opening = '<div class="adaptgen tex2jax_ignore mathjax_ignore">'
    return f"{opening}<style>{render('tables.css')}</style>{_content(shown)}</div>"


def as_frame(shown: Verification | Simulation | Replay) -> Any:
    import pandas  # slow to import

    if isinstance(shown, Verification):
        rows = [(each.name, each.verdict.value, each.detail, each.counterexample) for each in shown.claims]
        return pandas.DataFrame(rows, columns=["claim", "verdict", "detail", "counterexample"]).set_index("claim")
    columns = {
        element_name(name, at): values[(slice(None), *at)]
        for name, values in shown.signals.items()
        for at in np.ndindex(values.shape[1:])
    }
    return pandas.DataFrame(columns, index=pandas.Index(shown.time, name="time", copy=True))


def as_figure(shown: Simulation | Replay) -> Any:
    return simulation_figure(shown) if isinstance(shown, Simulation) else replay_figure(shown)


@singledispatch
def _content(shown: object) -> str:
    raise TypeError(f"{type(shown).__name__} has no form in HTML")


@_content.register
def _model(model: Model) -> str:
    """As it stands, which in a notebook is often unfinished. So nothing is derived."""
    heading = f"<p><b>{escape(model.name)}</b>, sampled every {float(model.dt):g} s. {escape(model.description)}</p>"
    declarations, laws = (
        each.__html__() if each.rows else "" for each in (tables.declarations_table(model), tables.laws_table(model))
    )
    return heading + declarations + sections_as_html(declared_sections(model)) + laws


@_content.register
def _derivation(derivation: DerivationText) -> str:
    return derivation.html()


@_content.register
def _verification(verification: Verification) -> str:
    return tables.claims_table(verification).__html__()


@_content.register
def _simulation(run: Simulation) -> str:
    lines = [f"Scenario <b>{escape(run.scenario)}</b>: {run.steps:,} steps in {run.precision}", *run_notes(run)]
    table = tables.values_table({"Final": run.final, "Peak": run.peak, "RMS": run.rms})
    return "".join(f"<p>{line}</p>" for line in lines) + table.__html__()


@_content.register
def _replay(result: Replay) -> str:
    table = tables.values_table({"Final": result.final} | ({"Spread": result.spread} if result.spread else {}))
    remarks = "".join(f"<p>{escape(line)}</p>" for line in replay_remarks(result))
    return f"<p>{escape(replay_title(result))}</p>{table.__html__()}{remarks}"


@_content.register
def _catalogue(models: Catalogue) -> str:
    return Table(["Model", "Is", "Uses"], [[e.name, e.description, ", ".join(e.uses)] for e in models]).__html__()
