"""Charts of what a run recorded: each signal beside what it should follow and what should bound it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import sympy as sp

from adaptgen.algebra.text import text
from adaptgen.laws.sets import Box
from adaptgen.model.declarations import Declaration, Role
from adaptgen.reporting.charts import MOST_CURVES, Chart, Curve, Panel, quoted
from adaptgen.reporting.trace import NotRecordedError, Trace
from adaptgen.running.outline import references

_MOST_PANELS = 12
_MOST_ALONE = 6  # elements that get a panel each
_FEW = 4  # elements that stand for a large signal
_AT_LIMIT = 1e-6

Companions = Callable[[sp.Symbol], list[tuple[str, sp.Expr, bool]]]
"""For an element: what is drawn with it, each as a label, a value and whether it is a bound."""


def tracking(trace: Trace) -> Iterator[Chart]:
    model, wanted = trace.model, references(trace.design)

    def reference(state: sp.Symbol) -> list[tuple[str, sp.Expr, bool]]:
        if state not in wanted:
            return []
        return [(text(wanted[state]) if wanted[state].is_Symbol else "reference", wanted[state], False)]

    title, caption = ("Tracking", "The plant's states, with their references dashed.") if wanted else ("States", "")
    yield from _chart(trace, title, caption, model.declared(Role.STATE), reference)
    if errors := list(trace.run.errors.items()):
        curves = [
            Curve(name, trace.run.time, values, colour=i) for i, (name, values) in enumerate(errors[:MOST_CURVES])
        ]
        length = np.sqrt(sum(np.square(values) for _, values in errors))
        late = np.sqrt(np.mean(np.square(length[len(length) * 9 // 10 :])))
        caption = (
            f"Its length peaks at {quoted(length.max())}, and is {quoted(late)} rms over the last tenth of the run."
        )
        caption += f" The first {MOST_CURVES} of {len(errors)} elements are drawn." * (len(errors) > MOST_CURVES)
        yield Chart(
            "Error", caption, [Panel("error", curves if len(errors) > 1 else [Curve("", trace.run.time, errors[0][1])])]
        )


def control(trace: Trace) -> Iterator[Chart]:
    controls, resolve = trace.model.declared(Role.CONTROL), trace.design.controller.system.resolve
    ends = {
        symbol: [resolve(end) for end in pair]
        for each in controls
        if each.limits
        for symbol, *pair in np.broadcast(each.symbols, *each.limits)
    }
    notes = []
    for each in filter(lambda each: each.limits, controls):
        with suppress(NotRecordedError):
            gaps = [(trace(u), trace(end)) for u in each.symbols.flat for end in ends[u] if not end.is_infinite]
            share = np.mean(np.any([np.isclose(u, end, _AT_LIMIT, 0) for u, end in gaps], axis=0))
            notes.append(
                f"{each.name} is at a limit for {share:.1%} of the run."
                if share
                else f"{each.name} stays inside its limits."
            )
    for each in controls:
        if each.rate_limit is not None and len(trace.run.time) > 1:
            rates = np.diff(trace.run[each.name].reshape(len(trace.run.time), -1), axis=0).T / np.diff(trace.run.time)
            notes.append(f"{each.name} changes by at most {np.abs(rates).max():.4g} a second.")
    caption = " ".join(notes) or "No limits are declared."
    yield from _chart(trace, "Control", caption, controls, lambda u: _bounds("limits", ends, u))
    with suppress(NotRecordedError):
        if levels := [trace(resolve(each.level)) for each in trace.model.safeties]:
            panels = [
                Panel(text(each.level), [Curve("", trace.time, values), _zero(trace)])
                for each, values in zip(trace.model.safeties[:_MOST_PANELS], levels, strict=False)
            ]
            yield Chart("Safety", f"Each margin must stay above zero. The least is {quoted(np.min(levels))}.", panels)


def estimates(trace: Trace, ideal: Mapping[sp.Symbol, sp.Expr]) -> Iterator[Chart]:
    model, updates = trace.model, trace.design.controller.updates
    ends, slacks = dict[sp.Symbol, list[sp.Expr]](), []
    # The set of a bank bounds its weights, which a run does not record.
    for update in (each for each in updates if each.rows and not each.adaptation.group.banks):
        adaptation = update.adaptation
        assert adaptation.law.constraint
        if isinstance(box := adaptation.law.constraint.set, Box):
            ends |= {
                symbol: pair for symbol, *pair in zip(adaptation.symbols, *box.ends(adaptation.group), strict=True)
            }
            continue
        with suppress(NotRecordedError):
            slack = Curve("", trace.time, -trace.array(update.rows).max(axis=1))
            slacks.append(Panel(", ".join(each.name for each in adaptation.estimates), [slack, _zero(trace)]))

    def companions(symbol: sp.Symbol) -> list[tuple[str, sp.Expr, bool]]:
        return [*([("ideal", ideal[symbol], False)] if symbol in ideal else []), *_bounds("bounds", ends, symbol)]

    learned = model.declared(Role.ESTIMATE)
    caption = "They reach their ideal values only under excitation." * bool(ideal)
    plain, functions = ([each for each in learned if bool(each.features) is wanted] for wanted in (False, True))
    yield from _chart(trace, "Estimates", caption, plain, companions)
    if sum(each.symbols.size for each in plain) > _MOST_ALONE:
        yield from _distance(trace, "Error of the estimates", plain, ideal)
    if slacks:
        least = min(panel.curves[0].values.min() for panel in slacks)
        caption = (
            f"The least slack of the set's conditions, which is negative outside it. Its lowest is {quoted(least)}."
        )
        yield Chart("Estimates against their set", caption, slacks)
    caption = "The value of each along the path, beside that of the function that it stands for."
    yield from _chart(trace, "Learned functions", caption, functions, companions)
    yield from _distance(trace, "Error of the learned functions", functions, ideal)


def others(trace: Trace) -> Iterator[Chart]:
    drawn = set(references(trace.design).values())
    for title, role in (("Outputs", Role.OUTPUT), ("Inputs", Role.INPUT)):
        own = [e for e in trace.model.declared(role) if not (e.derivative_of or drawn.issuperset(e.symbols.flat))]
        yield from _chart(trace, title, "", own, lambda symbol: [])


def _zero(trace: Trace) -> Curve:
    return Curve("boundary", trace.time, np.zeros(len(trace.time)), "bound")


def _bounds(label: str, ends: Mapping[sp.Symbol, list[sp.Expr]], symbol: sp.Symbol) -> list[tuple[str, sp.Expr, bool]]:
    return [(label, end, True) for end in ends.get(symbol, ()) if not end.is_infinite]


def _distance(
    trace: Trace, title: str, signals: list[Declaration], ideal: Mapping[sp.Symbol, sp.Expr]
) -> Iterator[Chart]:
    curves, resolve = list[Curve](), trace.design.controller.system.resolve
    for each in filter(lambda each: ideal.keys() >= set(each.symbols.flat), signals[:MOST_CURVES]):
        with suppress(NotRecordedError):
            misses = trace.array([symbol - resolve(ideal[symbol]) for symbol in each.symbols.flat])
            curves.append(Curve(each.name, trace.time, np.linalg.norm(misses, axis=1), colour=len(curves)))
    if curves:
        yield Chart(title, "The distance of each from its ideal value.", [Panel("distance", curves, logarithmic=True)])


def _chart(
    trace: Trace, title: str, caption: str, signals: list[Declaration], companions: Companions
) -> Iterator[Chart]:
    """A panel for each element if they are few, and otherwise one for each signal."""
    count = sum(each.symbols.size for each in signals)
    if count <= _MOST_ALONE:
        groups = [(symbol.name, [symbol]) for each in signals for symbol in each.symbols.flat]
    else:
        groups = [(each.name, _liveliest(trace, list(each.symbols.flat))) for each in signals[:_MOST_PANELS]]
    if (shown := sum(len(symbols) for _, symbols in groups)) < count:
        caption += f" {shown} of the {count} elements are drawn: of each signal, those that move most."
    if groups:
        yield Chart(title, caption.strip(), [_panel(trace, *group, companions) for group in groups])


def _liveliest(trace: Trace, symbols: list[sp.Symbol]) -> list[sp.Symbol]:
    if len(symbols) <= MOST_CURVES:
        return symbols
    order = np.argsort([-np.ptp(trace.recorded(symbol)) for symbol in symbols], kind="stable")
    return [symbols[position] for position in sorted(order[:_FEW])]


def _panel(trace: Trace, name: str, symbols: list[sp.Symbol], companions: Companions) -> Panel:
    curves, is_alone = [], len(symbols) == 1
    for colour, symbol in enumerate(symbols):
        curves.append(Curve(symbol.name.removeprefix(name), trace.run.time, trace.recorded(symbol), colour=colour))
    for colour, symbol in enumerate(symbols):
        for label, value, is_bound in companions(symbol):
            with suppress(NotRecordedError):
                values = trace(trace.design.controller.system.resolve(value))
                label = label if is_alone or is_bound or label == "ideal" else "reference"
                curves.append(Curve(label, trace.time, values, "bound" if is_bound else "reference", colour))
    return Panel(name, curves)
