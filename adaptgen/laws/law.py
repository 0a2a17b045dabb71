"""All the slots of one `m.adapt`, and which of them go together."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import sympy as sp

from adaptgen import limits
from adaptgen.algebra.convexity import why_not_a_hessian
from adaptgen.algebra.exact import exact
from adaptgen.errors import ModelError
from adaptgen.laws.admissible import check_metric, check_set
from adaptgen.laws.at_start import fixed_rows
from adaptgen.laws.constraints import Barrier, Constraint, PrimalDual, Projection
from adaptgen.laws.deadzone import Deadzone
from adaptgen.laws.gain import Gain
from adaptgen.laws.inertia import Inertia
from adaptgen.laws.langevin import Langevin
from adaptgen.laws.leakage import Leakage, Regularizer, SigmaModification
from adaptgen.laws.least_squares import LeastSquares
from adaptgen.laws.lyapunov import Lyapunov
from adaptgen.laws.natural import Fisher, Natural
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.laws.potentials import Potential
from adaptgen.laws.regression import Regression
from adaptgen.laws.sets import Ball, Box
from adaptgen.laws.slots import Chart, Geometry, Group, Objective, Show, Slot

# For each slot: its types, what a bare number stands for, and how to write it.
_SLOTS: dict[str, tuple[Any, Any, str]] = {
    "geometry": (
        Geometry,
        None,
        "ag.Gain(...), ag.Mirror(potential), ag.Natural(metric), ag.LeastSquares() or ag.OnlineGradient(step)",
    ),
    "constraint": (Constraint, None, "ag.Projection(set), ag.Barrier(set, rate=...) or ag.PrimalDual(set, gain=...)"),
    "leakage": (
        Leakage | Regularizer,
        SigmaModification,
        "ag.SigmaModification(s), ag.EModification(s) or ag.Regularizer(R)",
    ),
    "deadzone": (Deadzone, Deadzone, "ag.Deadzone(width)"),
    "inertia": (Inertia, Inertia, "ag.Inertia(mass, damping=1)"),
    "noise": (Langevin, None, "ag.Langevin(beta, seed=0)"),
}

_ON_SATURATION = ("auto", "hedge", "stop", "ignore")


@dataclass(frozen=True)
class Law:
    objectives: tuple[Objective, ...]
    geometry: Geometry
    constraint: Constraint | None = None
    leakage: Leakage | Regularizer | None = None
    deadzone: Deadzone | None = None
    inertia: Inertia | None = None
    noise: Langevin | None = None
    when: sp.Basic = sp.true
    on_saturation: str = "auto"

    @property
    def tracking(self) -> list[Lyapunov]:
        return [objective for objective in self.objectives if isinstance(objective, Lyapunov)]

    @property
    def regressions(self) -> list[Regression]:
        return [objective for objective in self.objectives if isinstance(objective, Regression)]

    @property
    def fisher(self) -> Fisher | None:
        return self.geometry.fisher if isinstance(self.geometry, Natural) else None

    @property
    def needs_rows(self) -> bool:
        """Does it keep, filter or take its metric from whole regressors?"""
        stored = any(each.filter is not None or each.memory for each in self.regressions)
        return stored or self.is_least_squares or self.fisher is not None

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.geometry, LeastSquares)

    @property
    def is_recursive(self) -> bool:
        """Is it least squares that keeps its own information, with no memory to fit instead?"""
        return self.is_least_squares and not any(each.memory for each in self.regressions)

    @property
    def slots(self) -> list[Slot]:
        return [*self.objectives, *(s for f in fields(self) if isinstance(s := getattr(self, f.name), Slot))]

    @property
    def is_plain(self) -> bool:
        """Is it the speed gradient times a gain, and nothing else?"""
        return isinstance(self.geometry, Gain) and len(self.slots) == len(self.tracking) + 1 and self.when == sp.true

    @property
    def is_confined(self) -> bool:
        """Are the estimates in their set at every sample?"""
        return isinstance(self.constraint, Projection | Barrier)

    def first_weight(self, features: int) -> sp.Expr:
        """Where each weight of a bank starts."""
        potential = getattr(self.geometry, "potential", None)
        return potential.first_weight(features) if isinstance(potential, Potential) else sp.S.Zero

    def rows(self, group: Group) -> list[sp.Expr]:
        return self.constraint.set.rows(group) if self.constraint else []

    def describe(self, show: Show) -> Iterator[str]:
        yield from (slot.describe(show) for slot in self.slots if not isinstance(slot, Gain | Lyapunov))
        if self.when != sp.true:
            yield f"only while {show(self.when)}"

    def check(self, group: Group) -> None:
        for slot in self.slots:
            slot.check(group)
        chart, rows = self.geometry.chart(group), self.rows(group)
        if group.banks:
            self._check_banks(group, chart)
        self._check_combination(group, chart, rows)
        self._check_data(group)
        if self.inertia:
            self.inertia.matrices(group, chart.gain)
        check_set(rows, group, self.is_confined)
        if chart.defined:
            check_metric(chart, rows if self.is_confined else [], group)

    def _check_combination(self, group: Group, chart: Chart, rows: list[sp.Expr]) -> None:
        if (
            self.tracking
            and chart.metric is not None
            and (reason := why_not_a_hessian(chart.metric, group.symbols, group.tunables))
        ):
            raise ModelError(
                f"a natural law on a tracking error is sound only if its metric is a Hessian, and this one {reason}; "
                "it can feed energy into the loop without bound",
                "use ag.Mirror(potential) or ag.Gain(...), or learn from an ag.Regression alone",
            )
        if self.inertia and self.tracking:
            raise ModelError(
                "inertia on a tracking error adds lag to the loop, which goes unstable once the regressor is large",
                "leave it out, or use it on an ag.Regression or ag.Loss alone",
            )
        if self.inertia and isinstance(self.constraint, PrimalDual):
            raise ModelError(
                "inertia and multipliers make a loop of third order, which is unstable unless the damping is large",
                "use ag.Barrier or ag.Projection with inertia",
            )
        for slot, name, fault in ((self.inertia, "inertia", "energy"), (self.noise, "Langevin noise", "Gibbs law")):
            if slot and not chart.is_constant:
                raise ModelError(
                    f"{name} needs a constant metric: under one that varies, the law would not keep its {fault}",
                    "use geometry=ag.Gain(...)",
                )
        if self.noise and (self.inertia or isinstance(self.constraint, Barrier | PrimalDual)):
            other = type(self.inertia or self.constraint).__name__
            raise ModelError(
                f"Langevin noise with {other} would not sample the Gibbs law",
                "leave one out; to confine the noise use ag.Projection, which reflects it",
            )
        if isinstance(self.constraint, Barrier):
            if self.constraint.rates.size == 2 and not self.inertia:
                raise ModelError("a barrier has two rates only for a law with inertia", "give one rate")
            if len(fixed_rows(rows, group)) < len(rows):
                raise ModelError(
                    "the barrier's set moves with a signal, and a set that moves can outrun a barrier",
                    "use ag.Projection, or write the set in these estimates and tunables alone",
                )

    def _check_data(self, group: Group) -> None:
        geometry, name = self.geometry, "a Fisher metric" if self.fisher else type(self.geometry).__name__
        from_rows = isinstance(geometry, LeastSquares) or self.fisher
        if self.needs_rows:
            limits.require_at_most(
                len(group.symbols),
                limits.FITTED,
                "the count of estimates that are fitted together",
                "split them into groups",
            )
        if not (from_rows or isinstance(geometry, OnlineGradient)):
            return
        others: list[Slot | None] = [self.inertia, self.noise]
        others += [self.constraint] * isinstance(self.constraint, PrimalDual)
        if isinstance(geometry, LeastSquares):
            others += [self.leakage, *(o for o in self.objectives if not isinstance(o, Regression | Lyapunov))]
        if from_rows and not self.regressions:
            raise ModelError(f"{name} comes from a regression, and this law has none", "add ag.Regression(equation)")
        if other := next(filter(None, others), None):
            raise ModelError(f"{name} does not go with {type(other).__name__}", "leave one out, or use ag.Gain(...)")
        if self.tracking and not self.is_recursive:
            raise ModelError(
                f"{name}{' with a memory' * isinstance(geometry, LeastSquares)} is not sound on a tracking error",
                "use ag.Gain(...) there, or learn from the ag.Regression alone",
            )
        if not isinstance(geometry, LeastSquares):
            return
        if self.tracking and sp.oo in geometry.prior(group):
            raise ModelError("on a tracking error the covariance is the first gain", "give a finite one")
        if not self.is_recursive and (geometry.forgetting != 1 or not all(each.memory for each in self.regressions)):
            raise ModelError(
                "least squares takes its past either from the regressions' memory or from its own forgetting",
                "give every regression a memory and leave out forgetting=, or give none a memory",
            )

    def _check_banks(self, group: Group, chart: Chart) -> None:
        region = self.constraint.set if self.constraint else None
        fault = ""
        if self.inertia or self.noise or chart.metric is not None or isinstance(self.constraint, PrimalDual):
            fault = type(
                self.inertia or self.noise or (self.geometry if chart.metric is not None else self.constraint)
            ).__name__
        elif chart.gain.ndim == 2 and len(self.slots) > len(self.tracking) + 1 + bool(self.deadzone):
            fault = "a full gain together with a loss, leakage or a constraint"
        elif isinstance(region, Ball):
            alike = len(set(chart.gain.flat)) == 1 and group.is_one_bank
            if not (alike and chart.is_constant and set(region.center.flat) == {0}):
                fault = "a ball, unless it is about zero, around one bank alone and under one scalar Gain,"
        elif region and not isinstance(region, Box):
            fault = type(region).__name__
        if fault:
            raise ModelError(
                f"{fault} is not available for a bank of features, whose weights are learned one at a time",
                "a bank takes ag.Gain or ag.Mirror, leakage, a deadzone, and a projection or barrier on a Box or Ball",
            )


def read_law(objectives: tuple[Any, ...], when: Any, on_saturation: Any, **slots: Any) -> Law:
    if not isinstance(on_saturation, str) or on_saturation not in _ON_SATURATION:
        raise ModelError(f"on_saturation is {on_saturation!r}", f"choose from {', '.join(map(repr, _ON_SATURATION))}")
    if not objectives or not all(isinstance(objective, Objective) for objective in objectives):
        raise ModelError(
            "m.adapt needs an objective, and every other slot given by name",
            "write m.adapt(estimates, ag.Lyapunov(Q, error=e), geometry=...), or give ag.Regression or ag.Loss",
        )
    slots["geometry"] = Gain(1) if slots["geometry"] is None else slots["geometry"]
    if isinstance(slots["geometry"], LeastSquares) and any(isinstance(each, Lyapunov) for each in objectives):
        slots["geometry"] = slots["geometry"].for_tracking()
    for name, (kinds, shorthand, spelling) in _SLOTS.items():
        value = slots[name]
        if shorthand and isinstance(value, int | float | sp.Expr) and not isinstance(value, bool):
            slots[name] = shorthand(value) if value != 0 else None
        elif value is not None and not isinstance(value, kinds):
            shown = (
                f"{type(value).__name__}(...)"
                if isinstance(value, Slot)
                else "a list"
                if isinstance(value, list | tuple) and value and isinstance(value[0], Slot)
                else repr(value)
            )
            raise ModelError(f"{name} is {shown}", f"write {name}={spelling}")
    if (
        isinstance(when, bool)
        or when is sp.false
        or isinstance(when, sp.Expr)
        or not isinstance(when, sp.logic.boolalg.Boolean | None)
    ):
        raise ModelError(
            f"when is {when!r}, which is not a condition on signals",
            "compare, as in when=enable > 0; join conditions with & and |, and write equality as sp.Eq",
        )
    return Law(objectives, when=sp.true if when is None else exact(when), on_saturation=on_saturation, **slots)
