"""The geometry of a metric that depends on the estimates or on signals."""

from typing import Any

import numpy as np

from adaptgen.algebra.exact import cells_of, read_cells
from adaptgen.algebra.matrices import as_square, compact, inverse
from adaptgen.algebra.normal_form import normal_form
from adaptgen.errors import ModelError
from adaptgen.laws.gain import Gain
from adaptgen.laws.slots import Chart, Geometry, Group, Show, Slot, listing, read_scalar


class Fisher(Slot):
    """The metric floor·I + the mean of weight·regressorᵀ·regressor over a past that fades at `rate` per second."""

    def __init__(self, rate: Any = 1, floor: Any = 1e-6) -> None:
        self.rate, self.floor = read_scalar(rate, "the rate of the Fisher metric"), read_scalar(floor, "its floor")

    def check(self, group: Group) -> None:
        group.require_positive(self.rate, "the rate of the Fisher metric", zero=True)
        group.require_positive(self.floor, "the floor of the Fisher metric")


class Natural(Geometry):
    """dθ̂/dt = −gain·M⁻¹·gradient, for a positive definite M: a scalar, a list (its diagonal), a matrix or `Fisher`."""

    def __init__(self, metric: Any, gain: Any = 1) -> None:
        self.fisher = metric if isinstance(metric, Fisher) else None
        self.metric = read_cells(1 if self.fisher else metric, "the metric")
        self.gain = Gain(read_scalar(gain, "the gain of a natural law"))

    def check(self, group: Group) -> None:
        self.gain.check(group)
        if self.fisher:
            self.fisher.check(group)
        size, metric = len(group.symbols), self.metric
        if metric.size > 1 and metric.shape not in ((size,), (size, size)):
            raise ModelError(
                f"the metric has shape {metric.shape}, but the estimates have {size} elements",
                "give a scalar, a list with one entry for each element, or a square matrix",
            )
        if not self._is_numeric():
            for i, j in np.argwhere(metric != metric.T) if metric.ndim == 2 else []:
                if not normal_form(metric[i, j] - metric[j, i], drop_rounding=True).is_zero:
                    raise ModelError(
                        f"the metric is not symmetric: entries ({i}, {j}) and ({j}, {i}) differ", "fix one"
                    )
            return
        try:
            Gain(metric)
        except ModelError:
            raise ModelError("the metric is not symmetric positive definite", "give one that is") from None

    def chart(self, group: Group) -> Chart:
        gain = self.gain.chart(group).gain
        if self._is_numeric():
            return Chart(cells_of(gain[0] * inverse(Gain(self.metric).chart(group).gain)))
        metric = self.metric if self.metric.size > 1 else group.spread(self.metric, "the metric")
        return Chart(gain, metric=compact(as_square(metric)) if metric.ndim == 2 else metric, defined=list(metric.flat))

    def describe(self, show: Show) -> str:
        if self.fisher:
            return f"natural law in the Fisher metric, whose past fades at {show(self.fisher.rate)} per second"
        rows = ", ".join(listing(row, show) for row in self.metric[:3]) if self.metric.ndim == 2 else ""
        shown = f"with the rows {rows}{', ...' * (len(self.metric) > 3)}" if rows else listing(self.metric, show)
        return f"natural law: the estimates' rate is multiplied by the metric {shown}"

    def _is_numeric(self) -> bool:
        return all(entry.is_number for entry in self.metric.flat)
