"""A replay as an array program: a loop that feeds recorded samples to the generated step."""

from dataclasses import dataclass, replace

import numpy as np

from adaptgen.algebra.exact import symbols_in
from adaptgen.design.controller import Controller
from adaptgen.design.design import Design
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.builder import Builder, size_of
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import ZERO, Expr, Kind, Scope, is_accepted, select
from adaptgen.program.statements import CallStep, Program

_RECORD_NUMBERS = 2**17  # so that a chunk stays in the cache while it is summed up


@dataclass(frozen=True)
class LogLoop:
    """`run(count, intervals, waiting, record, *samples)` takes up to `rows` samples of each logged signal.

    A row of the record holds the signals, the step's records of its regressions and then its status. `waiting` is
    the time since the last sample that was accepted.
    """

    program: Program
    rows: int
    width: int
    signals: list[Declaration]


def logged_signals(controller: Controller) -> list[Declaration]:
    """What a log must hold. A control is among them if anything takes it for the one that was really applied."""
    model = controller.system.model
    readers = [value for update in controller.updates for value in update.reads()]
    applied = set(symbols_in(*readers, *replace(controller, feedback={}, outputs={}).after_learning()))
    controls = [each for each in model.declared(Role.CONTROL) if not applied.isdisjoint(each.symbols.flat)]
    computed = {symbol: law for symbol, law in controller.feedback.items() if model.owner[symbol] not in controls}
    needed = replace(controller, feedback=computed).needed_symbols()
    needed |= {rate.source for u in controller.updates for data in u.measurements for rate in data.rates.values()}
    return [e for e in model.declared(Role.STATE, Role.INPUT) if not needed.isdisjoint(e.symbols.flat)] + controls


def log_loop(design: Design, logged: list[Declaration]) -> LogLoop:
    step, builder = design.step, Builder(Namespace(design.step.program.names))
    assert step.clock.interval
    shown = design.model.declared(Role.ESTIMATE, Role.CONTROL, Role.OUTPUT)
    sources = [*((step.fields | step.results)[each] for each in shown), *step.records.values()]
    width = sum(size_of(source.shape) for source in sources) + 1
    rows = 1 << max(_RECORD_NUMBERS // width, 16).bit_length() - 1
    first_time = builder.variable("first_time", (1,), Scope.ARGUMENT)
    with builder.function("start", [first_time]):
        if step.clock.total:
            builder.assign(step.clock.total, first_time[0])
    count = builder.variable("count", (), Scope.ARGUMENT, Kind.INDEX)
    intervals, waiting, record, *samples = (
        builder.variable(name, shape, Scope.ARGUMENT)
        for name, shape in (
            ("intervals", (rows,)),
            ("waiting", (1,)),
            ("record", (rows, width)),
            *((f"{each.name}_samples", (rows, *each.shape)) for each in logged),
        )
    )
    with builder.function("run", [count, intervals, waiting, record, *samples]), builder.repeat("k", count) as k:
        given = {each: column[k] for each, column in zip(logged, samples, strict=True)}
        for each, field in (step.fields | step.logged).items():
            if field.variable.scope is Scope.INPUT:
                builder.assign(field, given.get(each) or _idle(builder, each))
        elapsed = builder.let("since", waiting[0] + intervals[k])
        builder.assign(step.clock.interval, elapsed)
        status = builder.variable("outcome", ())
        builder.emit(CallStep(status.variable))
        builder.assign(waiting[0], select(is_accepted(status), ZERO, elapsed))
        builder.pack(record[k], [*sources, status])
    return LogLoop(builder.program(step.program.name, step.program.fields), rows, width, shown)


def _idle(builder: Builder, each: Declaration) -> Expr:
    """For an input that nothing reads, a value that the step accepts."""
    if not each.valid:
        return ZERO
    return builder.table("idle", np.clip(0, *np.array(list(each.valid.values()), float).T).reshape(each.shape))
