"""Charts of what the laws should lower: the Lyapunov function of the proof, and the losses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import sympy as sp

from adaptgen.algebra.budget import TooLargeError, within
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.matrices import as_square
from adaptgen.design.design import Design
from adaptgen.design.speed_gradient import Derivation
from adaptgen.design.updates import Update
from adaptgen.model.declarations import Role
from adaptgen.program.cleanup import for_precision
from adaptgen.reporting.charts import Chart, Curve, Panel, quoted
from adaptgen.reporting.trace import NotRecordedError, Trace
from adaptgen.running.results import Array
from adaptgen.verification.execution import read_law
from adaptgen.verification.loop import Loop
from adaptgen.verification.matching import match

_MATCHING_SECONDS = 20
# Gauss's rule on [0, 1].
_RULE = [((node + 1) / 2, weight / 2) for node, weight in zip(*np.polynomial.legendre.leggauss(24), strict=True)]

Ideal = Mapping[sp.Symbol, sp.Expr]


def ideal_values(design: Design) -> dict[sp.Symbol, sp.Expr]:
    """Those given with of=, and those that the matching conditions leave no choice in."""
    given = (np.broadcast(e.symbols, e.ideal) for e in design.model.declared(Role.ESTIMATE) if e.ideal is not None)
    ideal = {symbol: value for pairs in given for symbol, value in pairs}
    subject = design.subject
    for argument in subject.arguments:
        symbols = [symbol for group in argument.storage for symbol in group.symbols]
        if ideal.keys() >= set(symbols):
            continue
        with suppress(TooLargeError), within(_MATCHING_SECONDS):
            law = read_law(replace(subject, step=for_precision(subject.step, single=False)))
            loop = Loop(subject, law, argument.errors, argument.moves_internals)
            found = match(loop, symbols, {symbol: ideal[symbol] for symbol in symbols if symbol in ideal})
            if found.leftover == 0 and not found.free:
                ideal |= found.ideal
    return ideal


def lyapunov(trace: Trace, ideal: Ideal) -> Iterator[Chart]:
    for derivation in trace.design.controller.derivations:
        try:
            yield _lyapunov(trace, derivation, ideal)
        except NotRecordedError as error:
            yield Chart("Lyapunov function", f"It is not drawn, because a run does not record {error}.")


def losses(trace: Trace) -> Iterator[Chart]:
    panels = []
    for update in trace.design.controller.updates:
        with suppress(NotRecordedError):
            if update.declared:
                values = trace(sp.Add(*(cost.weight * cost.value for cost in update.declared)))
                name = ", ".join(each.name for each in update.adaptation.estimates)
                panels.append(Panel(name, [Curve("", trace.time, values)], logarithmic=bool(np.all(values >= 0))))
    if panels:
        yield Chart("Loss", "At each sample, on the signals without noise, and before any filter or memory.", panels)


def _lyapunov(trace: Trace, derivation: Derivation, ideal: Ideal) -> Chart:
    updates = [each for each in trace.design.controller.updates if each.derivation is derivation]
    level = _straight_energy(trace, derivation) if derivation.energy else trace(derivation.function)
    curves = [Curve("", trace.time, level)]
    caption = "Q measures the error" + ", here along a straight line, which bounds it above" * bool(derivation.energy)
    if zone := updates[0].deadzone:
        curves.append(Curve("deadzone", trace.time, trace(zone.factor * zone.width), "bound"))
    panels = [Panel("Q", curves, logarithmic=bool(np.all(level >= 0)))]
    try:
        reason = next(filter(None, (_why_no_storage(each, ideal) for each in updates)), "")
        total = level if reason else level + sum(_storage(trace, each, derivation, ideal) for each in updates)
    except NotRecordedError as error:
        reason = f"{error} has no true value"
    if reason:
        return Chart("Lyapunov function", f"{caption}, and may rise while learning. V is not drawn: {reason}.", panels)
    rise = np.max(total - np.minimum.accumulate(total))
    caption += (
        f". V adds the estimates' own errors, and is what the proof is about. It goes from {quoted(total[0])} to "
        f"{quoted(total[-1])}, and {f'its largest rise is {quoted(rise)}' if rise else 'never rises'}."
    )
    caption += " Sampling, noise, leakage, limits and a plant other than the model's can each raise it." * bool(rise)
    caption += " It is negative, so it bounds nothing." * bool(total.min() < -1e-9 * np.abs(total).max())
    return Chart("Lyapunov function", caption, [*panels, Panel("V", [Curve("", trace.time, total)])])


def _straight_energy(trace: Trace, derivation: Derivation) -> Array:
    assert derivation.energy
    symbols, metric = derivation.energy.error, derivation.energy.values
    error = trace.array(symbols)
    held = {symbol: sp.Dummy(real=True) for symbol in symbols}
    function = symbols @ np.array(sp.Matrix(metric).xreplace(held)) @ symbols
    return np.sum([w * trace(function, dict(zip(held.values(), s * error.T, strict=True))) for s, w in _RULE], axis=0)


def _why_no_storage(update: Update, ideal: Ideal) -> str:
    adaptation = update.adaptation
    reasons = {
        "the ideal weights of a learned function are not known": adaptation.group.banks,
        "under a deadzone it is not Q plus the estimates' errors": update.deadzone,
        "it includes the multipliers, which a run does not record": update.multipliers,
        "it includes the information, which a run does not record": adaptation.law.is_least_squares,
        "matching gives no single set of ideal values, and no of= names one": not ideal.keys()
        >= set(adaptation.symbols),
    }
    return next(filter(reasons.get, reasons), "")


def _storage(trace: Trace, update: Update, derivation: Derivation, ideal: Ideal) -> Array:
    """The Bregman divergence of the law's metric from the estimates to their ideal values, times absorbed factors."""
    symbols, chart = update.adaptation.symbols, update.chart
    now = trace.array(symbols)
    miss = trace.array([ideal[symbol] for symbol in symbols]) - now

    def on_the_way(cells: object, share: float) -> Array:
        return trace.array(cells_of(cells), dict(zip(symbols, (now + share * miss).T, strict=True)))

    if chart.slope is not None:
        pull = sum(weight * on_the_way(chart.slope, share) for share, weight in _RULE) - on_the_way(chart.slope, 0)
    elif chart.metric is not None:
        metric = sum(weight * (1 - share) * on_the_way(as_square(chart.metric), share) for share, weight in _RULE)
        pull = np.einsum("tij,tj->ti", metric, miss)
    else:
        pull = miss / 2
    gain = trace.array(chart.gain) if chart.gain.ndim == 1 or symbols_in(*chart.gain.flat) else chart.gain.astype(float)
    pull = pull / gain if chart.gain.ndim == 1 else (np.linalg.inv(gain) @ pull[..., None])[..., 0]
    return np.sum(trace.array([derivation.factors[symbol] for symbol in symbols]) * miss * pull, axis=1)
