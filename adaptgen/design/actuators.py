"""From the control law's demand to the control: limits, the safety filter, and what was not delivered."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells
from adaptgen.algebra.floats import Array
from adaptgen.algebra.symbols import DT
from adaptgen.design.controller import Controller
from adaptgen.design.safety_filter import filter_controls
from adaptgen.design.workspace import Workspace
from adaptgen.laws.sets import box_ends
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.nodes import ZERO, Expr, View, maximum, minimum, select

_SLACK = 0.05  # the share of a command by which a measured control may differ, and still count as delivered


@dataclass
class _Actuator:
    held: View
    applied: View | None
    demand: View
    """The state that holds the last one."""
    shortfall: Expr = ZERO


def first_control(each: Declaration, tunables: dict[sp.Symbol, sp.Expr]) -> Array | None:
    """What is returned before any sample is accepted: the nearest to zero that is allowed."""
    if each.limits is None:
        return None
    ends = (map_cells(lambda end: end.xreplace(tunables), side) for side in each.limits)
    lower, upper = (
        map_cells(lambda end: end if end.is_number else far, side).astype(float)  # noqa: B023
        for side, far in zip(ends, (-sp.oo, sp.oo), strict=True)
    )
    return np.asarray(np.clip(0, lower, upper))


class Actuators:
    def __init__(self, work: Workspace, controller: Controller, results: dict[Declaration, View]) -> None:
        self.work, self.builder, self.controller, self.model = work, work.builder, controller, controller.system.model
        self.each: dict[Declaration, _Actuator] = {}
        for each in self.model.shaped_controls():
            note = f"what the law last asked of {work.identifiers[each.name]}"
            demand = work.state(f"{work.identifiers[each.name]}_demand", each.shape, note, results[each].variable.value)
            self.each[each] = _Actuator(results[each], work.fields[each.applied] if each.applied else None, demand)
        self.results, self.deficits = results, dict[Declaration, View]()

    def read(self) -> None:
        """To a law, a control is the one that has been applied since the last sample."""
        work, builder = self.work, self.builder
        for each in self.model.declared(Role.CONTROL):
            work.lowering.bind(each.symbols, work.fields[each.applied] if each.applied else self.results[each])
            if each.applied:
                work.symbols[work.fields[each.applied].variable] = each.symbols
        for each, actuator in self.each.items():
            name = work.identifiers[each.name]
            if actuator.applied:
                with builder.reaction():
                    builder.comment(f"What was not delivered of {name}, unless it is small enough to be noise or lag.")
                    miss = builder.let(f"{name}_miss", actuator.applied - actuator.held)
                    actuator.shortfall = builder.let(
                        f"{name}_shortfall", select(abs(miss) > abs(actuator.held) * _SLACK, miss, ZERO)
                    )
            self.deficits[each] = builder.let(
                f"{name}_last_deficit", actuator.held - actuator.demand + actuator.shortfall
            )
            work.give(each.deficits, self.deficits[each])

    def shape(
        self, demands: dict[Declaration, View], controls: dict[Declaration, View], logged: dict[Declaration, View]
    ) -> None:
        """Fills each control from its demand. Proofs take it as the demand, plus the deficit if that is hedged."""
        work, builder = self.work, self.builder
        with builder.reaction():
            ends = {each: self._ends(each, actuator.held) for each, actuator in self.each.items()}
            limited = {}
            for each, (lower, upper) in ends.items():
                value = maximum(demands[each], lower) if lower else demands[each]
                limited[each] = builder.let(
                    f"{work.identifiers[each.name]}_limited", minimum(value, upper) if upper else value
                )
            if self.controller.barriers:
                filter_controls(work, self.controller.barriers, demands, limited, ends)
        for each, actuator in self.each.items():
            control, demand = controls[each], demands[each]
            near = demand + self.deficits[each] if each in (self.model.hedged or ()) else demand
            with builder.solving(control, near, lambda: control - near):  # noqa: B023
                builder.assign(control, logged.get(each) or limited[each])
            if each in logged:
                builder.comment("A logged control that is close to an allowed demand has no deficit.")
                slack = select(abs(limited[each] - demand) > 0, ZERO, abs(control) * _SLACK)
                demand = builder.let("met_demand", select(abs(control - demand) > slack, demand, control))
            work.pending[actuator.demand] = demand
            work.give(
                each.deficits,
                builder.let(f"{work.identifiers[each.name]}_deficit", control - demand + actuator.shortfall),
            )

    def _ends(self, each: Declaration, last: View) -> tuple[Expr | None, Expr | None]:
        """The least and the most that the control may be. Limits on size win over those on rate."""
        work, builder, name = self.work, self.builder, self.work.identifiers[each.name]
        if each.limits is None and each.rate_limit is None:
            return None, None
        builder.comment(f"The limits on {name}.")
        resolve, nothing = self.controller.system.resolve, (cells_of(-sp.oo), cells_of(sp.oo))
        least, most = (map_cells(resolve, side) for side in each.limits or nothing)
        lower, upper = box_ends(work.lowering, least, most, name)
        if each.rate_limit is None:
            return lower, upper
        reach: Cells = map_cells(
            lambda rate: DT * (resolve(rate) if rate.is_finite is not False else 10**30), each.rate_limit
        )
        step = builder.let(f"{name}_step", work.lowering.lower(f"{name}_step", reach))
        builder.comment("Rounding must not carry the control past its rate limit.")
        step = builder.let(f"{name}_reach", maximum(step - builder.epsilon * (abs(last) * 0.5 + step * 4), ZERO))

        def within(value: Expr) -> Expr:
            value = maximum(value, lower) if lower else value
            return minimum(value, upper) if upper else value

        return builder.let(f"{name}_least", within(last - step)), builder.let(f"{name}_most", within(last + step))
