"""What is left moving when every error is zero: the reference model, and states that Q does not measure."""

from collections.abc import Iterator

import numpy as np
import sympy as sp
from sympy.utilities.iterables import strongly_connected_components

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.matrices import exact_matrix
from adaptgen.algebra.normal_form import TooLargeError, normal_form
from adaptgen.verification.definiteness import listed
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.verdicts import Claim, Verdict

_WORST_FIRST = (Verdict.REFUTED, Verdict.ASSUMED, Verdict.PROVED)


def zero_dynamics_claims(loop: Loop, ideal: Values) -> Iterator[Claim]:
    """A small error is no comfort if the reference that it is measured from runs away."""
    replaced, plant = loop.coordinates.replaced, loop.subject.plant
    states = {state for state in (*plant, *loop.internals) if state not in replaced}
    rates: dict[sp.Symbol, sp.Expr] = {}
    pending = [s for s in (*symbols_in(*loop.coordinates.definitions.values()), *plant) if s in states]
    try:
        while pending:
            if (state := pending.pop(0)) not in rates:
                rates[state] = loop.form(loop.rate(state), ideal, loop.at_rest, drop_rounding=True).expression()
                pending += filter(states.__contains__, symbols_in(rates[state]))
    except (ZeroDivisionError, TooLargeError):
        yield Claim("zero_dynamics", Verdict.UNDECIDED, "the dynamics at zero error could not be formed")
        return
    edges = [(state, other) for state, rate in rates.items() for other in symbols_in(rate) if other in rates]
    found: dict[str, list[Claim]] = {"reference_model": [], "zero_dynamics": []}
    for block in strongly_connected_components((list(rates), edges)):
        name = "reference_model" if plant.keys().isdisjoint(block) else "zero_dynamics"
        found[name].append(_judge(loop, name, {state: rates[state] for state in rates if state in block}))
    for name, claims in found.items():
        if claims:
            worst = min(claims, key=lambda claim: _WORST_FIRST.index(claim.verdict))
            details = [claim.detail for claim in claims if claim.verdict is worst.verdict]
            detail = "; ".join(details[:3]) + f"; likewise for {len(details) - 3} more" * (len(details) > 3)
            yield Claim(name, worst.verdict, f"with the error at zero, {detail}", worst.counterexample)


def _judge(loop: Loop, name: str, rates: dict[sp.Symbol, sp.Expr]) -> Claim:
    """One set of states that drive each other. If each such set is stable, so is their cascade."""
    who = ", ".join(map(str, list(rates)[:4])) + ", ..." * (len(rates) > 4)
    slopes = [[partial_derivative(rate, state) for state in rates] for rate in rates.values()]
    symbols = symbols_in(*(slope for row in slopes for slope in row))
    forcing = (
        normal_form(r - sp.Add(*map(sp.Mul, row, rates))).expression()
        for r, row in zip(rates.values(), slopes, strict=True)
    )
    linear = loop.subject.tunables.keys() >= set(symbols) and rates.keys().isdisjoint(symbols_in(*forcing))
    if not linear or not loop.coordinates.complete:
        return Claim(
            name, Verdict.ASSUMED, f"{who} stays bounded (its dynamics are not linear with known coefficients)"
        )
    fixed = {symbol: loop.subject.tunables[symbol] for symbol in symbols}
    matrix = cells_of([[slope.xreplace(fixed) for slope in row] for row in slopes])
    where = f" at {listed(fixed)}" * bool(fixed)
    # Each root comes as a ball that is certain to hold it, and a comparison is true only if it is certain.
    poles = [pole for pole, _ in exact_matrix(matrix).charpoly().complex_roots()]
    if all(pole.real < 0 for pole in poles):
        slowest = max(float(pole.real) for pole in poles)
        return Claim(name, Verdict.PROVED, f"{who} is stable{where} (slowest decay rate {-slowest:.4g}/s)")
    if not any(pole.real > 0 for pole in poles):
        return Claim(name, Verdict.ASSUMED, f"{who} stays bounded (it has a pole on the imaginary axis{where})")
    values, vectors = np.linalg.eig(matrix.astype(float))
    mode = np.argmax(values.real)
    point = {state.name: float(entry) for state, entry in zip(rates, vectors[:, mode].real, strict=True)}
    return Claim(
        name, Verdict.REFUTED, f"{who} is unstable{where} (it grows at the rate {values[mode].real:.4g}/s)", point
    )
