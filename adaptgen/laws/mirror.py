"""The geometry of a convex potential: mirror descent."""

from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative, switches
from adaptgen.algebra.convexity import jacobian_of
from adaptgen.algebra.exact import cells_of, map_cells, symbols_in
from adaptgen.algebra.matrices import compact, inverse
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.gain import Gain
from adaptgen.laws.potentials import Potential
from adaptgen.laws.slots import Chart, Geometry, Group, Show, read_scalar
from adaptgen.scalar.jacobian import jacobian

# Increasing functions that reach every real number. Any other inverse could be asked for a value that it lacks.
_INVERSES = {sp.log: sp.exp, sp.sinh: sp.asinh, sp.asinh: sp.sinh, sp.atanh: sp.tanh}


class Mirror(Geometry):
    """d∇ψ(θ̂)/dt = −gain·gradient. Among the estimates that fit, it finds those nearest the start in ψ's sense.

    `potential` is a `Potential`, or a strictly convex expression in the estimates and tunables. `gain` is a
    scalar, or a list if ψ is a sum over the elements.
    """

    def __init__(self, potential: Any, gain: Any = 1) -> None:
        if isinstance(potential, type):
            raise ModelError(
                f"the potential is the class {potential.__name__}", f"call it: ag.{potential.__name__}(...)"
            )
        self.potential = potential if isinstance(potential, Potential) else read_scalar(potential, "the potential")
        self.gain = Gain(gain)

    def check(self, group: Group) -> None:
        self.gain.check(group)
        if self.gain.entries.ndim == 2:
            raise ModelError("the gain of a mirror law is a full matrix", "put the coupling into the potential")
        if not isinstance(self.potential, Potential):
            if group.banks:
                raise ModelError(
                    "the potential is an expression, which cannot name the weights of a bank",
                    "use ag.PNorm, ag.Entropy, ag.Hypentropy or a subclass of ag.Potential",
                )
            for symbol in symbols_in(self.potential):
                if symbol not in group.start and symbol not in group.tunables:
                    raise ModelError(
                        f"the potential depends on {symbol}; one that moves can feed energy into the estimates",
                        "write it in these estimates and tunables alone",
                    )
        chart = self.chart(group)
        for symbol, slope in zip(group.symbols, [] if chart.slope is None else chart.slope, strict=False):
            value = cells_of([slope, *chart.defined]).ravel()
            at_start = (each.xreplace({**group.start, **group.tunables}) for each in value)
            if symbol not in group.banks and not all(each.is_real for each in at_start):
                raise ModelError(
                    f"the potential has no gradient at the start, {symbol} = {text(group.start[symbol])}",
                    "give initial= a value strictly inside the potential's domain; for Entropy, a positive one",
                )

    def chart(self, group: Group) -> Chart:
        gain, symbols = self.gain.chart(group).gain, cells_of(group.symbols)
        if isinstance(self.potential, Potential):
            slope, undo = (map_cells(f, symbols) for f in (self.potential.slope, self.potential.inverse))
            return Chart(gain, slope=slope, inverse=undo)
        slopes = jacobian([self.potential], group.symbols)[0]
        for symbol in group.symbols:
            if symbol not in symbols_in(slopes.get(symbol, sp.S.Zero)):
                raise ModelError(
                    f"the potential is not strictly convex: it has no curvature in {symbol}",
                    f"add a term such as {symbol}**2 / 2",
                )
        slope = map_cells(slopes.get, symbols)
        hessian = compact(jacobian_of(slope, group.symbols))
        if hessian.ndim == 2 and len(set(gain)) > 1:
            raise ModelError("the potential couples estimates whose gains differ", "give one gain for all")
        if all(entry.is_number for entry in hessian.flat) and not switches(*slope):
            try:
                return Chart(cells_of(gain * Gain(inverse(hessian)).chart(group).gain))
            except (ModelError, ZeroDivisionError):
                raise ModelError(
                    "the potential is not strictly convex: its Hessian is not positive definite",
                    "give a potential that curves upward in every direction",
                ) from None
        inverses = [_inverted(value, symbol, symbol) for value, symbol in zip(slope, symbols, strict=True)]
        closed = hessian.ndim == 1 and None not in inverses and set(symbols_in(*slope)) <= set(group.symbols)
        return Chart(gain, slope=slope, inverse=np.array(inverses) if closed else None, defined=[self.potential])

    def describe(self, show: Show) -> str:
        potential = self.potential.describe(show) if isinstance(self.potential, Potential) else show(self.potential)
        return f"mirror law: the potential's gradient moves in place of the estimate; the potential is {potential}"


def _inverted(value: sp.Expr, symbol: sp.Symbol, result: sp.Expr) -> sp.Expr | None:
    """The symbol at which the value equals the result, if undoing one function after another finds it."""
    if value == symbol:
        return result
    if value.is_Add or value.is_Mul:
        constant, rest = value.as_independent(symbol, as_Add=value.is_Add)
        if rest.func is value.func:
            return _logistic(rest, symbol, result - constant) if value.is_Add else None
        return _inverted(rest, symbol, result - constant if value.is_Add else result / constant)
    return _inverted(value.args[0], symbol, _INVERSES[value.func](result)) if value.func in _INVERSES else None


def _logistic(value: sp.Expr, symbol: sp.Symbol, result: sp.Expr) -> sp.Expr | None:
    """The same for c·log(θ − a) − c·log(b − θ), which is the slope of an entropy between two bounds."""
    terms = sorted((term.as_coeff_Mul() for term in value.args), key=lambda pair: -pair[0])
    if len(terms) != 2 or terms[0][0] != -terms[1][0] or not all(isinstance(body, sp.log) for _, body in terms):
        return None
    above, below = (body.args[0] for _, body in terms)
    rise, fall = (partial_derivative(side, symbol) for side in (above, below))
    if not (rise.is_number and fall.is_number and rise > 0 > fall):
        return None
    start, stop = (-side.xreplace({symbol: sp.S.Zero}) / slope for side, slope in ((above, rise), (below, fall)))
    return start + (stop - start) * (1 + sp.tanh((result / terms[0][0] + sp.log(-fall / rise)) / 2)) / 2
