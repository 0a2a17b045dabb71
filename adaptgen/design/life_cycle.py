"""What firmware does between steps: resetting, freezing, taking over a running plant, and retuning."""

from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.design.actuators import Actuators
from adaptgen.design.clock import Clock
from adaptgen.design.controller import Controller
from adaptgen.design.faults import Faults, within
from adaptgen.design.starts import bumpless_starts
from adaptgen.design.workspace import Workspace
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import ONE, ZERO, Apply, Expr, Life, Scope, Status, Variable, View, signed
from adaptgen.program.statements import Call, Function, Return

_MOST_ASSIGNED = 8  # first values of one array; more than these come from a table, unless it is mostly zeros


def write_life_cycle(
    work: Workspace, controller: Controller, fields: list[Variable], actuators: Actuators, faults: Faults, clock: Clock
) -> None:
    builder, model = work.builder, controller.system.model

    def reset(*lives: Life) -> None:
        chosen = [field for field in fields if field.life in lives]
        # A kernel's count says how much of it there is to clear, so it goes last.
        for field in sorted(chosen, key=lambda field: any(f.bank and f.bank.filled is field for f in chosen)):
            _give_first_value(builder, field)

    note = "Forgets all that was learned: the estimates, and the laws' memories and information."
    builder.action("reset_estimates", note, [], partial(reset, Life.LEARNED, Life.SCRATCH))
    note = "Gives the internal states and filters their first values, and keeps what was learned."
    restart = builder.action("reset_internals", note, [], partial(reset, Life.SIGNAL))
    note = "Stops all learning. The controls and internal states carry on."
    builder.action("freeze", note, [], partial(builder.assign, work.frozen, ONE))
    builder.action("resume", "Learns again from the next sample.", [], partial(builder.assign, work.frozen, ZERO))
    _write_take_over(work, controller, actuators, faults, clock, restart)
    for each in model.declared(Role.TUNABLE):
        _write_setter(work, controller, each)


def _give_first_value(builder: Builder, field: Variable) -> None:
    value = np.zeros(()) if field.value is None else field.value
    if not np.ptp(value):
        builder.assign(field.view, _number(value.flat[0]))
    elif np.count_nonzero(value) > max(_MOST_ASSIGNED, value.size // 4):
        builder.assign(field.view, builder.table(f"first_{field.name}", value))
    else:
        builder.assign(field.view, ZERO)
        for at in np.argwhere(value).tolist():
            builder.assign(View(field, tuple(at)), _number(value[tuple(at)]))


def _number(value: float) -> Expr:
    return signed(sp.Rational(repr(float(value))))


def _write_take_over(
    work: Workspace, controller: Controller, actuators: Actuators, faults: Faults, clock: Clock, restart: Function
) -> None:
    builder, lowering, model = work.builder, work.lowering, controller.system.model
    now = {
        each: replace(held.variable, scope=Scope.ARGUMENT, value=None)
        for each, held in actuators.results.items()
        if each.role is Role.CONTROL
    }
    starts = bumpless_starts(controller)

    def write() -> None:
        builder.names.taken |= {field.variable.name for field in work.fields.values()}
        builder.require([*faults.sample_tests(), *(Apply("isfinite", u.view) for u in now.values())], Status.BAD_INPUT)
        for each, view in (work.fields | {each: u.view for each, u in now.items()}).items():
            if not each.features:
                lowering.bind(each.symbols, view)
        if TIME in symbols_in(*starts.values()):
            clock.bind_time(clock.now(), list(starts.values()), set(model.symbols(Role.TUNABLE)))
        values = {}
        for each in model.declared(Role.INTERNAL):
            if not starts.keys().isdisjoint(each.symbols.flat):
                cells = map_cells((each.values() | starts).get, each.symbols)
                builder.comment(*work.equations("{}", each.symbols, cells))
                values[work.fields[each]] = lowering.let(f"{work.identifiers[each.name]}_start", cells)
        builder.require([Apply("isfinite", value) for value in values.values()], Status.BAD_RESULT)
        builder.emit(Call(restart, ()))
        for field, value in values.items():
            builder.assign(field, value)
        for each, given in now.items():
            builder.assign(actuators.results[each], given.view)
            actuators.hold_within_limits(each)
            if each in actuators.each:
                builder.assign(actuators.each[each].demand, actuators.results[each])
        faults.follow_controls()
        builder.assign(faults.in_a_row, ZERO)
        builder.emit(Return(Status.OK))

    note = "A bumpless start: internal states begin at this sample"
    note += ", and the controls at what the plant is being given" * bool(now) + ". What was learned is kept."
    builder.action("take_over", note, list(now.values()), write)


def _write_setter(work: Workspace, controller: Controller, tunable: Declaration) -> None:
    builder, lowering, model = work.builder, work.lowering, controller.system.model
    name, value = work.identifiers[tunable.name], Variable("value", tunable.shape, Scope.ARGUMENT)
    relied_on = [condition for each in model.adaptations for condition in each.group.conditions]
    relied_on += [
        law.constraint.set.not_empty(each.group) for each in model.adaptations if (law := each.law).constraint
    ]
    for each in model.declared(Role.CONTROL):
        relied_on += [lower < upper for lower, upper in np.broadcast(*each.limits)] if each.limits else []
        relied_on += [] if each.rate_limit is None else [rate > 0 for rate in each.rate_limit.flat]
    relied_on += [(rate > 0) & (2 * rate * model.dt <= 1) for each in model.safeties for rate in each.rates]
    settings = set(model.symbols(Role.TUNABLE))
    conditions = [
        condition
        for condition in dict.fromkeys(part for each in relied_on for part in sp.And.make_args(each))
        if condition.has(*tunable.symbols.flat) and settings.issuperset(symbols_in(condition))
    ]

    def write() -> None:
        tests = within(work, tunable, value.view, tunable.ranges)
        tests += [value.view > 0] if tunable.symbols.flat[0].is_positive else []
        with lowering.at(tunable.symbols, value.view):
            tests += [lowering.lower("condition", cells_of(condition)) for condition in conditions]
        builder.require(tests, Status.OUT_OF_BOUNDS)
        builder.assign(work.fields[tunable], value.view)
        builder.emit(Return(Status.OK))

    builder.action(
        f"set_{name}", f"Changes {name}, unless the value is one that the design does not allow.", [value], write
    )
