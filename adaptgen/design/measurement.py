"""A regression as data: rows [regressor, target], and what the step does to them before it learns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp

from adaptgen import limits
from adaptgen.algebra.convexity import is_affine, jacobian_of
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import symbol_array
from adaptgen.design.derivatives import HIGHEST_ORDER, Derivatives, Rate
from adaptgen.errors import ModelError
from adaptgen.laws.memory import HistoryStack, Window
from adaptgen.laws.regression import Regression
from adaptgen.laws.slots import Cost
from adaptgen.model.declarations import Adaptation, Role

_STACK_WINDOW = 10  # samples


@dataclass(eq=False)
class Measurement:
    name: str
    regression: Regression
    estimates: list[sp.Symbol]
    sides: Cells
    residuals: Cells
    """In what the step reads, and in the symbols of `rates`."""
    weights: Cells
    rates: dict[sp.Symbol, Rate]
    window: sp.Expr | None
    """The seconds over which rows are averaged, in the integral form."""

    @property
    def order(self) -> int:
        return max((rate.order for rate in self.rates.values()), default=0)

    @property
    def is_filtered(self) -> bool:
        return self.regression.filter is not None or self.window is not None

    @property
    def is_given(self) -> bool:
        return self.is_filtered or self.regression.memory is not None

    @cached_property
    def is_linear(self) -> bool:
        return all(is_affine(residual, self.estimates) for residual in self.residuals)

    @cached_property
    def rows(self) -> Cells:
        """residual = target − regressor·θ, to first order about the estimates as they stand."""
        regressor = cells_of(-jacobian_of(self.residuals, self.estimates))
        if not self.is_linear:
            return np.column_stack([regressor, self.residuals + regressor @ cells_of(self.estimates)])
        zero = dict.fromkeys(self.estimates, sp.S.Zero)
        return np.column_stack([regressor, map_cells(lambda residual: residual.xreplace(zero), self.residuals)])

    @cached_property
    def given(self) -> tuple[Cells, Cells]:
        """Symbols for the rows and weights that a filter or a memory hands to the law."""
        size = len(self.estimates)
        count = size if self.regression.memory else len(self.residuals)
        kind = "remembered" if self.regression.memory else "filtered"
        return (
            symbol_array(f"{self.name}_{kind}", (count, size + 1)),
            symbol_array(f"{self.name}_weight", (count,), nonnegative=True),
        )

    def declared_costs(self) -> list[Cost]:
        return [Cost("regression", r**2 / 2, weight) for r, weight in zip(self.residuals, self.weights, strict=True)]

    def costs(self) -> list[Cost]:
        weights = self.given[1] if self.is_given else self.weights
        return [Cost("regression", r**2 / 2, weight) for r, weight in zip(self.misses, weights, strict=True)]

    @cached_property
    def misses(self) -> Cells:
        """The residuals as the law sees them."""
        if not self.is_given:
            return self.residuals
        return cells_of([sp.Add(*(row[:-1] * cells_of(self.estimates)), -row[-1]) for row in self.given[0]])

    def measured_side(self) -> "Measurement | None":
        """What a residual is judged against, unless that is its target: the side of the equation with no estimates."""
        terms = []
        for residual, pair in zip(self.residuals, self.sides, strict=True):
            readable = {*symbols_in(residual)} - {*self.estimates}
            free = (side for side in pair if not side.is_number and readable.issuperset(symbols_in(side)))
            terms.append([*free, residual.as_independent(*self.estimates, as_Add=True)[0]][0])
        if all(term in (target, -target) for term, target in zip(terms, self.rows[:, -1], strict=True)):
            return None
        return replace(self, name=f"{self.name}_measured", residuals=cells_of(terms))

    def redundancy(self, dt: sp.Expr) -> sp.Expr:
        """How many rows in a row carry the noise of one, by the filter's noise bandwidth."""
        lengths = [4 / (self.regression.filter * dt)] if self.regression.filter is not None else []
        return sp.Max(1, *lengths, *([self.window / dt] if self.window else []))


def measure(
    derivatives: Derivatives,
    adaptation: Adaptation,
    regression: Regression,
    name: str,
    known: Callable[[sp.Expr, str], sp.Expr],
) -> Measurement:
    """`known` resolves an expression, and refuses it unless the step can compute it."""
    group, memory, owners = adaptation.group, regression.memory, derivatives.model.owner
    can_difference = regression.filter is not None or isinstance(memory, HistoryStack)
    sides = cells_of([list(derivatives.recover(pair, group.symbols, can_difference)) for pair in regression.sides])
    residuals = cells_of(sides[:, 0] - sides[:, 1])
    for residual in residuals:
        read = {owners[symbol] for symbol in symbols_in(residual) if symbol in owners}
        for each in (each.lag_of for each in read if each.lag == 1):
            if each in read and each.role is Role.CONTROL:
                raise ModelError(
                    f"in a regression {each.name} is the control of the last sample, and so is m.lag({each.name})",
                    f"write m.lag({each.name}, 2) for the one before",
                    adaptation.place,
                )
    rates = {s: derivatives.rates[s] for s in symbols_in(*residuals) if s in derivatives.rates}
    for symbol in symbols_in(*residuals):
        if symbol not in rates:
            known(symbol, "the regression")
    weights = map_cells(lambda w: known(w, "the regression"), np.broadcast_to(regression.weights, residuals.shape))
    window = memory.window if isinstance(memory, HistoryStack) else None
    if rates and regression.filter is None and window is None:
        if not isinstance(memory, HistoryStack):
            raise ModelError(
                f"the regression depends on the derivative {next(iter(rates))}, which is not available",
                "give ag.Regression a filter= in rad/s, or measure it with m.input(..., derivatives=n)",
                adaptation.place,
            )
        window = _STACK_WINDOW * group.dt
    result = Measurement(name, regression, group.symbols, sides, residuals, weights, rates, window)
    if result.order > HIGHEST_ORDER:
        raise ModelError(
            f"the regression has a derivative of order {result.order}, and the limit is {HIGHEST_ORDER}",
            "measure one of the lower derivatives",
            adaptation.place,
        )
    width = len(residuals) * (len(group.symbols) + 1)
    stored = (
        memory.size if isinstance(memory, HistoryStack) else memory.samples(group) if isinstance(memory, Window) else 0
    )
    if stored * width > (most := limits.WINDOW if isinstance(memory, Window) else limits.COUPLED):
        raise ModelError(
            f"the memory would hold {stored * width:,} numbers, and the limit is {most:,}",
            "shorten it, or use ag.Forgetting",
            adaptation.place,
        )
    return result
