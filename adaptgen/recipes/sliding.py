"""Sanner and Slotine's modulation: outside a region, a sliding term takes the place of a learned function."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import read_number, symbols_in
from adaptgen.algebra.floats import evaluate
from adaptgen.errors import ModelError
from adaptgen.laws.sets import Ball, Box
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.model import Model
from adaptgen.model.reading import fitted
from adaptgen.recipes import arguments, plant
from adaptgen.recipes.declaring import Declarer

_POINTS, _REACH = 2000, 1.5


@dataclass(frozen=True)
class SlidingRegion:
    function: Declaration
    ramp: sp.Expr
    """Negative in the core of the region, and 1 from its edge outward."""
    bounds: dict[sp.Symbol, sp.Expr]
    layer: sp.Expr

    @property
    def modulation(self) -> sp.Expr:
        """The sliding term's share of the control."""
        return sp.Max(self.ramp, 0)

    def term(self, element: sp.Symbol, slope: sp.Expr) -> sp.Expr:
        """That share of the element's value that would raise dQ/dt most, given the slope of dQ/dt in it."""
        # With the bound inside Max, the verifier sees its sign and does not multiply it out.
        size = sp.Max(self.bounds[element] * self.ramp, 0)
        return size * (sp.tanh(slope / self.layer) if self.layer else sp.sign(slope))


def sliding_region(
    m: Model, h: Any, region: Box | Ball, bound: Any, *, margin: Any = 0.2, layer: Any = 0, prefix: str = ""
) -> SlidingRegion:
    """Learns h only while its arguments are in the region, and elsewhere opposes any h up to `bound` in size.

    Give the result to `matched_uncertainty` or `feedback_linearisation` as sliding=. The hand-over takes the outer
    `margin` of the region, as a share of its radius. `layer` smooths the switch over that width.
    """
    new, elements = Declarer(m, prefix), arguments.declared(m, h, "h", Role.UNKNOWN_FUNCTION)
    function = m.owner[elements[0]]
    if list(elements) != list(function.symbols.flat):
        raise ModelError(f"h is not the whole of {function.name} and nothing else", "give one unknown function")
    share, width = read_number(margin, "the margin", positive=True), read_number(layer, "the layer")
    if share > 1 or width < 0:
        raise ModelError(f"the margin is {margin} and the layer is {layer}", "keep 0 < margin <= 1 and layer >= 0")
    limits = arguments.sized(m, bound, "the bound", elements.rows)
    plant.require_known(m, limits, "the bound", "write it in numbers, tunables and measured signals")

    assert function.arguments is not None
    point = sp.Matrix(function.arguments)
    center, radii = _extent(m, region, point.rows)
    offsets = [(z - c) / radius for z, c, radius in zip(point, center, radii, strict=True) if radius != sp.oo]
    distance = sp.sqrt(sp.Add(*(z**2 for z in offsets))) if isinstance(region, Ball) else sp.Max(*map(sp.Abs, offsets))
    ramp = sp.Min((distance - 1) / share + 1, 1)
    sliding = SlidingRegion(function, ramp, dict(zip(elements, limits, strict=True)), width)
    _check_bounds(m, sliding, point, center, radii)
    m.output(new.name("modulation"), sliding.modulation)
    return sliding


def _extent(m: Model, region: Box | Ball, size: int) -> tuple[sp.Matrix, sp.Matrix]:
    """The center, and the radius along each argument. That is infinite for one that a box leaves open."""
    if isinstance(region, Ball):
        center = arguments.sized(m, region.center, "the region's center", size)
        return arguments.nominal(m, center, "the region"), sp.ones(size, 1) * read_number(region.radius, "radius", True)
    if not isinstance(region, Box):
        raise ModelError(f"the region is {region!r}", "give ag.Box(lower, upper) or ag.Ball(radius, center)")
    lower, upper = (fitted(end, (size,), "each end of the region") for end in (region.lower, region.upper))
    ends = arguments.nominal(m, sp.Matrix([list(lower), list(upper)]), "the region").T.tolist()
    closed = [pair for pair in ends if pair != [-sp.oo, sp.oo]]
    if not closed or not all(-sp.oo < low < high < sp.oo for low, high in closed):
        raise ModelError("the region is empty or open on one side", "give an argument lower < upper, or neither end")
    center = [(low + high) / 2 if low.is_finite else 0 for low, high in ends]
    return sp.Matrix(center), sp.Matrix([(high - low) / 2 for low, high in ends])


def _check_bounds(m: Model, sliding: SlidingRegion, point: sp.Matrix, center: sp.Matrix, radii: sp.Matrix) -> None:
    """The verifier cannot be told of a bound on a function, so it is tried here, in and around the region's edge."""
    random, constants = np.random.RandomState(0), m.values(Role.TUNABLE, Role.UNKNOWN)
    columns = {
        z: float(c) + (1 if radius == sp.oo else float(radius)) * random.uniform(-_REACH, _REACH, _POINTS)
        for z, c, radius in zip(point, center, radii, strict=True)
        if z.is_Symbol
    }
    true = sliding.function.values()
    for element, bound in sliding.bounds.items():
        excess = (sliding.modulation * (abs(true.get(element, 0)) - bound * (1 + 1e-9))).xreplace(constants)
        if columns.keys() >= set(symbols_in(excess)) and (failed := np.flatnonzero(evaluate(excess, columns) > 0)).size:
            where = ", ".join(f"{z} = {values[failed[0]]:.3g}" for z, values in columns.items())
            raise ModelError(
                f"the bound is less than the size of {element} at {where}, so the sliding term could not hold it",
                "raise the bound; it may depend on the state",
            )
