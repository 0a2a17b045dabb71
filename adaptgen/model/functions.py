"""Learned functions: what their features see, and which laws they can take."""

from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.errors import ModelError
from adaptgen.features.bank import Features, FixedFeatures
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.laws.constraints import Projection
from adaptgen.laws.sets import Box
from adaptgen.model.declarations import Adaptation, Declaration, Role
from adaptgen.model.reading import require_supported

if TYPE_CHECKING:
    from adaptgen.model.model import Model


def attach_features(model: "Model", estimate: Declaration, features: Features, at: Cells | None) -> None:
    if not isinstance(features, Features):
        raise ModelError(
            f"features is {features!r}",
            "give ag.Fourier(count), ag.RadialBasis(centers, widths), ag.Kernel() or ag.Network(widths)",
        )
    used = [] if estimate.ideal is None else symbols_in(*estimate.ideal.flat)
    functions = [model.owner[s].arguments for s in used if model.role_of(s) is Role.UNKNOWN_FUNCTION]
    if not functions or len(estimate.shape) > 1:
        raise ModelError(
            f"{estimate.name} has features, so it must estimate a scalar or vector unknown function",
            "declare h = m.unknown_function(name, arguments, size) and pass of=h",
        )
    if any(estimate.values().values()):
        raise ModelError(f"the weights of {estimate.name} have a fixed start", "leave out initial=")
    arguments = list(dict.fromkeys(cell for cells in functions if cells is not None for cell in cells))
    estimate.seen = len(arguments)
    factor = features.structure.factor(estimate.seen, estimate.symbols.size)
    if factor is not None:
        marks = {argument: sp.Dummy() for argument in arguments}
        others = symbols_in(*(entry.xreplace(marks) for entry in model.read(factor, "the known factor").flat))
        arguments += [s for s in others if s not in marks.values() and model.role_of(s) is not Role.TUNABLE]
    seen = symbols_in(*arguments)
    for symbol in used:
        if symbol not in seen and model.role_of(symbol) not in (Role.UNKNOWN, Role.TUNABLE, Role.UNKNOWN_FUNCTION):
            raise ModelError(
                f"the ideal value of {estimate.name} depends on {symbol}, which its features do not see",
                "add it to the arguments of the unknown function, or give it as structure=ag.Factor(...)",
            )
    estimate.arguments = cells_of(arguments)
    if factor is not None:
        places = dict(zip(arguments, estimate.placeholders, strict=True))
        estimate.factor = map_cells(lambda entry: entry.xreplace(places), factor)
    if at is not None:
        if at.size != estimate.seen:
            raise ModelError(
                f"at has {at.size} entries for a function of {estimate.seen} arguments", "give one for each argument"
            )
        estimate.home, estimate.arguments = estimate.arguments, cells_of([*at, *arguments[estimate.seen :]])
    estimate.features = features.fitted(estimate.seen, estimate.symbols.size if factor is None else factor.shape[1])
    if isinstance(estimate.features, Kernel) and estimate.features.written:
        require_supported(estimate.features.written.matrix, "the kernel")


def sized_features(model: "Model", estimate: Declaration) -> Features | None:
    """An exact kernel has, by default, room for the longest scenario."""
    features = estimate.features
    if not isinstance(features, Kernel) or features.count:
        return features
    try:
        if not model.scenarios:
            raise ModelError(
                f"the kernel of {estimate.name} has no size", "give it capacity= or budget=, or a scenario"
            )
        steps = max(sp.ceiling(scenario.seconds / model.declared_dt) for scenario in model.scenarios.values())
        return features.holding(int(steps) + 1, estimate.seen, estimate.symbols.size)
    except ModelError as error:
        raise ModelError(error.cause, error.remedy, estimate.place) from None


def check_functions(adaptation: Adaptation) -> None:
    law, group, chart = adaptation.law, adaptation.group, adaptation.chart
    for each in filter(lambda each: each.features, adaptation.estimates):
        own, features = [group.symbols.index(symbol) for symbol in each.symbols.flat], each.features
        kind, region = type(features).__name__, law.constraint.set if law.constraint else None
        is_boxed = isinstance(law.constraint, Projection) and isinstance(region, Box)
        ends = [end[own] for end in region.ends(group)] if isinstance(region, Box) else []
        is_free = not region or (bool(ends) and all(end.is_infinite for side in ends for end in side))
        if not isinstance(features, FixedFeatures) and not chart.is_constant:
            raise ModelError(f"a {kind} learns only under a gain", f"give {each.name} geometry=ag.Gain(...)")
        if isinstance(features, Kernel) and not is_free:
            raise ModelError("a Kernel has no weights for a constraint to bound", "use leakage, or ag.Fourier")
        if isinstance(features, Network) and not (is_free or is_boxed):
            raise ModelError("a Network takes no such constraint", "bound each weight with ag.Projection(ag.Box(...))")
        if not each.is_coupled:
            continue
        if chart.gain.ndim == 2 or any(len(set(cells)) > 1 for cells in (chart.gain[own], *ends)):
            raise ModelError(
                f"the outputs of {each.name} share their weights, so they must share one gain and one bound",
                "give it a scalar gain, and a box with the same ends for each element",
            )
        if not chart.is_constant and len(law.tracking) < len(law.objectives):
            raise ModelError(
                f"a loss on {each.name}, which has a structure, does not go with a mirror map", "use ag.Gain(...)"
            )
        if isinstance(features, Network) and ends:
            firsts = [0] if features.tangent else features.first_weights(each.seen, each.symbols.size)
            largest = max(np.abs(first).max() for first in firsts)
            lower, upper = (end[0].xreplace(group.tunables) for end in ends)
            if lower.is_number and upper.is_number and not lower <= -largest <= largest <= upper:
                raise ModelError(f"the weights of {each.name} start as large as {largest:.3g}", "widen the box")
