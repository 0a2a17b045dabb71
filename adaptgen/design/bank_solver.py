"""The implicit step of a group that holds a bank of features."""

from collections.abc import Mapping

from adaptgen.design.approximator import Approximator
from adaptgen.design.elementwise import Element, ElementMover
from adaptgen.design.problem import Problem
from adaptgen.design.updates import Update
from adaptgen.design.workspace import Outcome, Workspace
from adaptgen.model.declarations import Declaration
from adaptgen.numerics.newton import Trial, newton
from adaptgen.program.builder import unpack
from adaptgen.program.nodes import ONE, ZERO, Expr, View


def solve_pushes(
    work: Workspace,
    update: Update,
    drive: Expr,
    functions: Mapping[Declaration, Approximator],
    latest: dict[Declaration, View],
) -> Outcome:
    """A loss sees a bank only through its value, so the implicit step is solved for one push on each value."""
    builder, estimates = work.builder, update.adaptation.estimates
    shapes, size = [each.shape for each in estimates], (len(update.adaptation.symbols),)
    leaks = {each: Element(work, update, each).leak() for each in estimates}
    movers = {e: ElementMover(Element(work, update, e), leaks[e]) for e in estimates if not e.features}
    problem = Problem(work, update.adaptation, update.chart, update.expansion, work.dt * drive)

    def evaluate(push: Expr) -> Trial:
        values, slopes = [], []
        parts = unpack(push, shapes) if isinstance(push, View) else [ZERO] * len(shapes)
        for each, part in zip(estimates, parts, strict=True):
            value, slope = functions[each].trial(part, leaks[each]) if each.features else movers[each].trial(part)
            values.append(builder.let("tried_value", value, each.shape))
            slopes.append(builder.let("tried_slope", work.bounded(slope), each.shape))
        pull = ZERO if push == ZERO else problem.over_gain(push)
        return problem.at(builder.joined("point", values), pull, builder.joined("stretch", slopes))

    push = builder.let("push", ZERO, size)
    if update.expansion.is_quadratic and update.chart.is_constant and not update.rows:
        trial, step = evaluate(ZERO), builder.declare("step", size)
        builder.comment("The step uses the gradient at its own end, so it is stable at any gain.")
        with builder.solving(push, ZERO, lambda: problem.over_gain(push) + trial.residual):
            trial.model(None).minimise(builder, step)
            builder.assign(push, step / trial.slope)
        point = builder.let("learned", trial.point)
        with builder.reaction():
            builder.assign(point, step, accumulate=True)
    else:
        builder.comment("Solve the implicit step by Newton's method, which is stable at any gain.")
        point = builder.let(
            "learned",
            builder.joined("values", [latest.get(e) or builder.let("value", ZERO, e.shape) for e in estimates]),
        )
        converged, _ = newton(builder, push, point, evaluate, None, 0)
        with builder.reaction(), builder.when(~converged):
            builder.assign(work.stalled, ONE)
    outcome = Outcome()
    for each, part, value in zip(estimates, unpack(push, shapes), unpack(point, shapes), strict=True):
        name, leak = work.identifiers[each.name], leaks[each]
        if not each.features:
            movers[each].store(part, outcome)
            continue
        outcome.add((each, "push"), builder.let(f"{name}_push", part))
        outcome.add((each, "value"), builder.let(f"{name}_learned", value), latest.get(each))
        if leak:
            outcome.add((each, "leak"), leak)
    return outcome
