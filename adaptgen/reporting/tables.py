"""Models, verdicts and results as HTML tables, for reports and notebooks alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.algebra.symbols import element_name
from adaptgen.algebra.text import equations
from adaptgen.laws.gain import Gain
from adaptgen.laws.lyapunov import Lyapunov
from adaptgen.laws.slots import Slot, listing
from adaptgen.model.declarations import Declaration, Role, Scenario
from adaptgen.model.model import Model
from adaptgen.reporting.mathml import inline, name
from adaptgen.reporting.typesetting import typeset
from adaptgen.verification.verdicts import Verification

_ELEMENTS_SHOWN = 12
_VALUE_IS = {
    **dict.fromkeys((Role.STATE, Role.INTERNAL, Role.ESTIMATE), "starts at"),
    **dict.fromkeys((Role.UNKNOWN, Role.UNKNOWN_FUNCTION, Role.INPUT), "simulated as"),
    **dict.fromkeys((Role.TUNABLE, Role.OUTPUT), "is"),
}


class Html(str):
    """Markup that is safe as it stands. Jinja leaves it alone, and escapes any other text."""

    def __html__(self) -> str:
        return self


@dataclass(frozen=True)
class Table:
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: int = 0
    """How many of the last columns hold numbers."""

    def __html__(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            kinds = [""] * (len(cells) - self.numbers) + [' class="number"'] * self.numbers
            texts = (cell if isinstance(cell, Html) else escape(cell) for cell in cells)
            return (
                "<tr>" + "".join(f"<{tag}{k}>{text}</{tag}>" for k, text in zip(kinds, texts, strict=True)) + "</tr>\n"
            )

        body = "".join(line("td", row) for row in self.rows)
        return f"<table><thead>{line('th', self.heads)}</thead><tbody>{body}</tbody></table>"


def badge(word: str, kind: str = "") -> Html:
    return Html(f'<span class="badge {kind or word}">{escape(word)}</span>')


def claims_table(verification: Verification) -> Table:
    rows = []
    for claim in verification.claims:
        point = [f"{symbol} = {value:.6g}" for symbol, value in (claim.counterexample or {}).items()]
        fails = ", ".join(point[: 2 * _ELEMENTS_SHOWN]) + ", …" * (len(point) > 2 * _ELEMENTS_SHOWN)
        detail = escape(claim.detail) + f"<br><b>Fails at</b> {escape(fails)}" * bool(point)
        rows.append([badge(claim.verdict), claim.name, Html(detail)])
    return Table(["Verdict", "Claim", "What was found"], rows)


def declarations_table(model: Model) -> Table:
    rows = [
        [_symbol(each), each.role.value, "×".join(map(str, each.shape)) or "1", Html("; ".join(_facts(each)))]
        for each in model.declared(*Role)
        if not (each.lag or each.derivative_of)
    ]
    return Table(["Name", "Role", "Size", "Declared"], rows)


def laws_table(model: Model) -> Table:
    rows = []
    for each in model.adaptations:
        law = each.law
        slots = [_slot(slot) for slot in law.slots if slot not in law.objectives]
        slots += [f"while {typeset(law.when)}"] * (law.when != sp.true)
        columns = (map(_symbol, each.estimates), map(_slot, law.objectives), slots)
        rows.append([Html(", ".join(column)) for column in columns])
    return Table(["Estimates", "Objectives", "Geometry, constraint and modifiers"], rows)


def conditions(scenario: Scenario) -> Html:
    """How the scenario departs from the model."""
    tables = {
        "{} is set to {}": scenario.values,
        "the rate of {} is {}": scenario.odes,
        "{} is delivered as {}": scenario.actuators,
        "{} is disturbed by {}": scenario.disturbance,
        "{} has noise of deviation {}": scenario.noise,
        "{} is quantised in steps of {}": scenario.quantize,
    }
    found = []
    for words, table in filter(lambda pair: pair[1], tables.items()):
        for item in equations(cells_of(list(table)), cells_of(list(table.values()))):
            found.append(escape(item) if isinstance(item, str) else words.format(*map(typeset, item)))
    found += [f"the control is {scenario.delay} sample{'s' * (scenario.delay > 1)} late"] * bool(scenario.delay)
    found += [f"samples jitter by {scenario.jitter:.0%} of their period"] * bool(scenario.jitter)
    return Html("; ".join(found))


def values_table(columns: Mapping[str, Mapping[str, Any]]) -> Table:
    """A row for each of the first elements of each name in the first column."""
    rows = []
    for signal, first in next(iter(columns.values())).items():
        arrays = [np.asarray(each.get(signal, np.full(np.shape(first), np.nan))) for each in columns.values()]
        indices = list(np.ndindex(np.shape(first)))
        for at in indices[:_ELEMENTS_SHOWN]:
            rows.append([element_name(signal, at), *("–" if np.isnan(a[at]) else f"{a[at]:.6g}" for a in arrays)])
        if len(indices) > _ELEMENTS_SHOWN:
            rows.append([f"({len(indices) - _ELEMENTS_SHOWN} more)", *[""] * len(columns)])
    return Table(["", *columns], rows, numbers=len(columns))


def _symbol(each: Declaration) -> Html:
    return Html(inline(name(each.name)))


def _values(cells: Cells, symbols: Cells | None = None) -> str:
    """One formula in the index if there is one, and otherwise the first few."""
    if symbols is not None and len(set(cells.flat)) > 1 and len(found := list(equations(symbols, cells))) == 1:
        return typeset(found[0][1])
    return listing(cells, typeset)


def _facts(each: Declaration) -> Iterator[str]:
    first = each.symbols.flat[0]
    if not each.measured:
        yield "not measured"
    if first.is_positive or first.is_negative:
        yield "positive" if first.is_positive else "negative"
    if each.role is Role.UNKNOWN_FUNCTION and each.arguments is not None:
        yield f"a function of {_values(each.arguments)}"
    if each.ideal is not None:
        yield f"learns {_values(each.ideal, each.symbols)}"
    if each.features:
        yield f"with <code>{escape(str(each.features))}</code>"
    elif each.value is not None:
        yield f"{_VALUE_IS[each.role]} {_values(each.value, each.symbols)}"
    ranges = [cells_of(ends) for ends in zip(*each.ranges.values(), strict=True)]
    for words, ends in (("ranges", ranges), ("limited", each.limits)):
        if ends:
            yield f"{words} from {_values(ends[0])} to {_values(ends[1])}"
    if each.rate_limit is not None:
        yield f"changes by at most {_values(each.rate_limit)} a second"


def _slot(slot: Slot) -> str:
    """Its name, with the slots within it and any gain. The derivation has the rest."""
    if isinstance(slot, Gain):
        return f"Gain({_values(slot.entries)})"
    inner = (
        [] if isinstance(slot, Lyapunov) else [_slot(each) for each in vars(slot).values() if isinstance(each, Slot)]
    )
    return escape(type(slot).__name__) + f"({', '.join(inner)})" * bool(inner)
