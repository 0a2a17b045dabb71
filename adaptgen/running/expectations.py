"""Holding a run to its scenario's expectations, at every sample."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.symbols import TIME
from adaptgen.model.expectations import Expectation, Rms


@dataclass(frozen=True)
class Finding:
    expectation: str
    met: bool | None
    """None if the run ended before the expectation began."""
    detail: str


class Watch:
    def __init__(self, expectation: Expectation, value: sp.Expr) -> None:
        """`value` is the expectation's, in terms of what a run records."""
        self.expectation, self.value = expectation, value
        self.count, self.total, self.first = 0, 0.0, np.inf

    def add(self, columns: Mapping[sp.Symbol, Array]) -> None:
        times = columns[TIME]
        within = (self.expectation.after <= times) & (times <= self.expectation.until)
        if within.any():
            values = np.broadcast_to(evaluate(self.value, columns), times.shape)[within]
            self.count, self.total = self.count + len(values), self.total + values.sum()
            self.first = min(self.first, times[within][values != 0].min(initial=np.inf))

    def finding(self) -> Finding:
        text = str(self.expectation)
        if not self.count:
            return Finding(text, None, "the run ended before it began")
        if isinstance(self.expectation, Rms):
            rms = float(np.sqrt(self.total / self.count))
            return Finding(text, rms < self.expectation.below, f"it is {rms:.3g}")
        detail = f"it is false at {self.total:,.0f} of {self.count:,} samples, first at t = {self.first:g} s"
        return Finding(text, not self.total, detail if self.total else f"it is true at all {self.count:,} samples")
