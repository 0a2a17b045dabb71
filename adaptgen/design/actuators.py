"""From the control law's demand to the control: limits, the safety filter, and what was not delivered."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.algebra.symbols import DT
from adaptgen.design.controller import Controller
from adaptgen.design.safety_filter import filter_controls
from adaptgen.design.workspace import Workspace
from adaptgen.laws.sets import box_ends
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Life, View, all_of, maximum, minimum, select

_FAR = sp.Integer(10**30)
_SLACK = 0.05  # the share of a command by which a measured control may differ, and still count as delivered
# The same where a deficit stops learning. A motor that is merely weak would otherwise stop it for good.
_WIDE_SLACK = 0.5


@dataclass
class _Actuator:
    held: View
    applied: View | None
    demand: View
    """The state that holds the last one."""
    shortfall: Expr = ZERO
    known: tuple[View | None, View | None] = (None, None)
    """States that hold each limit that follows a signal, for when there is no sample."""


def first_control(each: Declaration, tunables: dict[sp.Symbol, sp.Expr]) -> Array | None:
    """What is returned before any sample is accepted: the safe value, or else the nearest to zero that is allowed."""
    if each.safe is not None:
        return map_cells(lambda value: value.xreplace(tunables), each.safe).astype(float)
    return None if each.limits is None else np.asarray(np.clip(0, *_first_limits(each, tunables)))


def first_rounding(each: Declaration, tunables: dict[sp.Symbol, sp.Expr]) -> int:
    """A first control that is at a limit rounds as that does, or float32 would start outside it, with a deficit."""
    if each.limits is None:
        return 0
    at_lower, at_upper = (np.any(first_control(each, tunables) == end) for end in _first_limits(each, tunables))
    return int(at_lower) - int(at_upper)


def _first_limits(each: Declaration, tunables: dict[sp.Symbol, sp.Expr]) -> list[Array]:
    ends = (map_cells(lambda end: end.xreplace(tunables), side) for side in each.limits or ())
    return [
        map_cells(lambda end: end if end.is_number and end.is_finite else far, side).astype(float)  # noqa: B023
        for side, far in zip(ends, (-_FAR, _FAR), strict=True)
    ]


class Actuators:
    def __init__(self, work: Workspace, controller: Controller, results: dict[Declaration, View]) -> None:
        self.work, self.builder, self.controller, self.model = work, work.builder, controller, controller.system.model
        self.each: dict[Declaration, _Actuator] = {}
        for each in self.model.shaped_controls():
            note = f"what the law last asked of {work.identifiers[each.name]}"
            demand = work.state(
                f"{work.identifiers[each.name]}_demand",
                each.shape,
                note,
                results[each].variable.value,
                life=Life.LASTING,
                rounding=results[each].variable.rounding,
            )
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
                    slack = _SLACK if each in (self.model.hedged or ()) else _WIDE_SLACK
                    actuator.shortfall = builder.let(
                        f"{name}_shortfall", select(abs(miss) > abs(actuator.held) * slack, miss, ZERO)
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
        lower, upper = ends = box_ends(work.lowering, *self._limits(each), name)
        known: list[View | None] = [None, None]
        for side in (i for i, cells in enumerate(self._limits(each)) if not self._is_setting(cells)):
            first, word = _first_limits(each, self.model.values(Role.TUNABLE))[side], ("lower", "upper")[side]
            note = f"the {word} limit of {name}, at the last sample"
            known[side] = state = work.state(f"{name}_{word}", each.shape, note, first, life=Life.LASTING)
            work.pending[state] = builder.let(f"{name}_{word}_now", ends[side] or ZERO, each.shape)
        self.each[each].known = known[0], known[1]
        if each.rate_limit is None:
            return lower, upper
        step = self._reach(each, last)

        def within(value: Expr) -> Expr:
            value = maximum(value, lower) if lower else value
            return minimum(value, upper) if upper else value

        return builder.let(f"{name}_least", within(last - step)), builder.let(f"{name}_most", within(last + step))

    def _limits(self, each: Declaration) -> tuple[Cells, Cells]:
        least, most = each.limits or (cells_of(-sp.oo), cells_of(sp.oo))
        return map_cells(self.controller.system.resolve, least), map_cells(self.controller.system.resolve, most)

    def _is_setting(self, cells: Cells) -> bool:
        return all(self.model.role_of(symbol) is Role.TUNABLE for symbol in symbols_in(*cells.flat))

    def _reach(self, each: Declaration, last: View, dt: sp.Expr = DT) -> View:
        """How far the control may move in this sample."""
        assert each.rate_limit is not None
        builder, name, resolve = self.builder, self.work.identifiers[each.name], self.controller.system.resolve
        reach = map_cells(lambda rate: dt * (resolve(rate) if rate.is_finite is not False else _FAR), each.rate_limit)
        step = builder.let(f"{name}_step", self.work.lowering.lower(f"{name}_step", reach))
        builder.comment("Rounding must not carry the control past its rate limit.")
        return builder.let(f"{name}_reach", maximum(step - builder.epsilon * (abs(last) * 0.5 + step * 4), ZERO))

    def count_limited(self) -> None:
        work, builder = self.work, self.builder
        if met := [Apply("eq", work.pending[each.held], work.pending[each.demand]) for each in self.each.values()]:
            with builder.reaction(), builder.when(~all_of(*met)):
                count = work.counter("limited", "samples at which a control was not as its law demanded")
                builder.assign(count, ONE, accumulate=True)

    def towards(self, each: Declaration, goal: Expr) -> Expr:
        """As far from the held control as it may go without a sample. A rate limit that needs one does not count."""
        if each.rate_limit is None or not self._is_setting(each.rate_limit):
            return goal
        held = self.results[each]
        step = self._reach(each, held, self.model.dt)
        return select(goal > held + step, held + step, select(goal < held - step, held - step, goal))

    def hold_within_limits(self, each: Declaration) -> None:
        """Without a sample. A limit that is NaN fails its comparison, and so never reaches the control."""
        if each.limits is None:
            return
        held, known = self.results[each], self.each[each].known
        fixed = (
            cells_of(far) if state else cells
            for state, cells, far in zip(known, self._limits(each), (-sp.oo, sp.oo), strict=True)
        )
        ends = box_ends(self.work.lowering, next(fixed), next(fixed), self.work.identifiers[each.name])
        for state, end, test in zip(known, ends, ("lt", "gt"), strict=True):
            if limit := state or end:
                passed = Apply(test, held, limit)
                self.builder.assign(held, select(passed, limit, held))
