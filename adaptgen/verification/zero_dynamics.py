"""What is left moving when every error is zero: the reference model, and states that Q does not measure."""

from collections.abc import Iterator
from itertools import chain, islice, product
from typing import Any

import numpy as np
import sympy as sp
from sympy.utilities.iterables import strongly_connected_components

from adaptgen.algebra.budget import TooLargeError
from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import exact_matrix
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import sign_of
from adaptgen.algebra.text import text
from adaptgen.verification.definiteness import listed
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.verdicts import Claim, Verdict

_MOST_CORNERS = 64
_WORST_FIRST = (Verdict.REFUTED, Verdict.ASSUMED, Verdict.SAMPLED, Verdict.PROVED)


def zero_dynamics_claims(loop: Loop, ideal: Values) -> Iterator[Claim]:
    """A small error is no comfort if the reference that it is measured from runs away."""
    subject, coordinates = loop.subject, loop.coordinates
    states = {state for state in (*subject.plant, *loop.internals) if state not in coordinates.replaced}
    measured = symbols_in(*coordinates.definitions.values(), *(argument.function for argument in subject.arguments))
    pending = [state for state in (*measured, *subject.plant) if state in states]
    rates: dict[sp.Symbol, sp.Expr] = {}
    hidden: dict[sp.Symbol, list[sp.Symbol]] = {}
    try:
        while pending:
            if (state := pending.pop(0)) not in rates:
                rates[state] = loop.form(loop.rate(state), loop.at_rest, drop_rounding=True).expression()
                hidden[state] = _through_functions(loop, rates[state])
                pending += filter(states.__contains__, symbols_in(rates[state], *hidden[state]))
        edges = [(s, other) for s in rates for other in symbols_in(rates[s], *hidden[s]) if other in rates]
        found: dict[str, list[Claim]] = {"reference_model": [], "zero_dynamics": []}
        for members in strongly_connected_components((list(rates), edges)):
            name = "reference_model" if subject.plant.keys().isdisjoint(members) else "zero_dynamics"
            block = {state: rate for state, rate in rates.items() if state in members}
            opaque = any(other in block for state in block for other in hidden[state])
            # An acceleration that a mass matrix gives may depend on any of the plant's states.
            opaque |= any(rate.has(*each.accelerations) for rate in block.values() for each in loop.mechanisms)
            found[name].append(_judge(loop, name, block, ideal, opaque or not coordinates.complete))
    except (ZeroDivisionError, TooLargeError):
        yield Claim("zero_dynamics", Verdict.UNDECIDED, "the dynamics at zero error could not be formed")
        return
    for name, claims in found.items():
        if claims:
            worst = min(claims, key=lambda claim: _WORST_FIRST.index(claim.verdict))
            details = [claim.detail for claim in claims if claim.verdict is worst.verdict]
            detail = "; ".join(details[:3]) + f"; likewise for {len(details) - 3} more" * (len(details) > 3)
            yield Claim(name, worst.verdict, f"with the error at zero, {detail}", worst.counterexample)


def _through_functions(loop: Loop, rate: sp.Expr) -> list[sp.Symbol]:
    """What a rate depends on through the arguments of unknown and learned functions."""
    table = loop.subject.function_arguments
    arguments = dict.fromkeys(argument for symbol in symbols_in(rate) for argument in table.get(symbol, ()))
    return symbols_in(*(loop.form(argument, loop.at_rest).expression() for argument in arguments))


def _judge(loop: Loop, name: str, rates: dict[sp.Symbol, sp.Expr], ideal: Values, opaque: bool) -> Claim:
    """One set of states that drive each other. If each such set is stable, so is their cascade."""
    subject = loop.subject
    who = ", ".join(map(str, list(rates)[:4])) + ", ..." * (len(rates) > 4)
    assumed = Claim(name, Verdict.ASSUMED, f"{who} stays bounded (its dynamics are not linear with known coefficients)")
    slopes = cells_of([[partial_derivative(rate, state) for state in rates] for rate in rates.values()])
    forcing = (rate - sp.Add(*map(sp.Mul, row, rates)) for rate, row in zip(rates.values(), slopes, strict=True))
    linear = rates.keys().isdisjoint(symbols_in(*(normal_form(part).expression() for part in forcing)))
    # Estimates need not reach their ideal values, so those can show a failure but never a success.
    learning = not ideal.keys().isdisjoint(symbols_in(*slopes.flat))
    slopes = map_cells(lambda slope: loop.form(slope, ideal).expression(), slopes) if learning else slopes
    fixed = {symbol: subject.nominal[symbol] for symbol in symbols_in(*slopes.flat) if symbol in subject.nominal}
    matrix, where = map_cells(lambda slope: slope.xreplace(fixed), slopes), f" at {listed(fixed)}" * bool(fixed)
    # Without a control the plant is someone else's to stabilise, through an input.
    driven = not {*loop.law.results, *loop.estimates}.isdisjoint(
        symbols_in(*subject.plant.values(), *(f for each in loop.mechanisms for f in each.forces))
    )
    if opaque:
        return assumed
    if not linear or not all(entry.is_number for entry in matrix.flat):
        if driven and matrix.size == 1 and sign_of(matrix.item(), subject.ranges) == 1:
            detail = f"{who} is unstable{where} (its rate grows with it, by {text(matrix.item())})"
            return Claim(name, Verdict.REFUTED, detail, {who: 1.0})
        return assumed
    poles = _poles(matrix)
    for values in [fixed, *_corners(loop, fixed)] if driven else ():
        tried = map_cells(lambda slope: slope.xreplace(values), slopes)  # noqa: B023
        if not all(entry.is_finite and entry.is_real for entry in tried.flat):
            continue
        if any(pole.real > 0 for pole in (poles if values is fixed else _poles(tried))):
            growths, vectors = np.linalg.eig(tried.astype(float))
            point = dict(zip(map(str, rates), vectors[:, np.argmax(growths.real)].real.tolist(), strict=True))
            how = f" at {listed(values)}" * bool(values) + f" (it grows at the rate {growths.real.max():.4g}/s)"
            return Claim(name, Verdict.REFUTED, f"{who} is unstable{how}", point)
    slowest = max(float(pole.real) for pole in poles)
    if all(pole.real < 0 for pole in poles):
        verdict = Verdict.PROVED if subject.unknowns.keys().isdisjoint(fixed) else Verdict.SAMPLED
        return assumed if learning else Claim(name, verdict, f"{who} is stable{where} (slowest decay {-slowest:.4g}/s)")
    return Claim(name, Verdict.ASSUMED, f"{who} stays bounded (it does not decay by itself{where})")


def _poles(matrix: Cells) -> list[Any]:
    """Each comes as a ball that is certain to hold it, and a comparison is true only if it is certain."""
    return [pole for pole, _ in exact_matrix(matrix).charpoly().complex_roots()]


def _corners(loop: Loop, nominal: Values) -> Iterator[Values]:
    """The same values with each unknown in turn at the ends of its range, and then with all of them at once."""
    ranged = (symbol for symbol in nominal if symbol in loop.subject.unknowns and symbol in loop.subject.ranges)
    ends = {
        symbol: [
            end
            for end in loop.subject.ranges[symbol]
            if end.is_finite and not (symbol.is_positive and end <= 0) and not (symbol.is_negative and end >= 0)
        ]
        for symbol in ranged
    }
    ends = {symbol: both for symbol, both in ends.items() if both}
    alone = ({symbol: end} for symbol, both in ends.items() for end in both)
    together = (dict(zip(ends, corner, strict=True)) for corner in product(*ends.values()))
    return ({**nominal, **corner} for corner in islice(chain(alone, together), _MOST_CORNERS if ends else 0))
