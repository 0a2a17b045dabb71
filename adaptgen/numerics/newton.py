"""The implicit step for a cost that is not quadratic: a damped Newton iteration with a fixed cap.

With constraints it is sequential quadratic programming. A move is shortened if it leaves the cost's domain, or
if the slope at its end is steeply uphill, and later
moves are then limited to about that length. That test needs no value of the cost, which rounding would swamp.
"""

from collections.abc import Callable
from dataclasses import dataclass

from adaptgen.numerics.quadratic import Quadratic
from adaptgen.numerics.region import Region
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import (
    ONE,
    ZERO,
    Apply,
    Expr,
    Number,
    View,
    all_of,
    largest,
    maximum,
    minimum,
    select,
)
from adaptgen.program.statements import Assign, Break, Solver

ITERATIONS = 80
# The error that is left is of the order of this number squared, relative to the step.
_TOLERANCE = 1e-5
_ROUNDINGS = 16
_UNLIMITED = 1e30


@dataclass(frozen=True)
class Trial:
    """The problem at one value of the unknown, which is a change of the point or of its dual."""

    point: View
    residual: Expr
    """The gradient of what is minimised."""
    defined: list[Expr]
    """Values that are finite only inside its domain."""
    model: Callable[[View | None], Quadratic]
    """The quadratic model for a step of the point, given the constraints' multipliers."""
    slope: Expr = ONE
    """Of the point, in the unknown."""
    grain: Expr = ZERO
    """What rounding in the dual state does to the point, in units of the machine epsilon."""


def newton(
    builder: Builder, change: View, point: View, evaluate: Callable[[View], Trial], region: Region | None, rows: int
) -> tuple[View, View]:
    """Solves for `change` and `point`, which start at no change. Returns flags for convergence and feasibility."""
    shape = point.shape
    converged, inside = builder.whole("converged", ZERO), builder.whole("feasible", ZERO if region else ONE)
    with builder.nested() as body:
        start, started = builder.let("start", point), builder.whole("started", ZERO)
        move, shorten = builder.let("move", ZERO, shape), builder.let("shorten", ONE)
        radius, noise = builder.let("radius", Number(_UNLIMITED)), builder.let("noise", ZERO)
        limited = builder.whole("limited", ZERO)  # only a mirror map reads it
        slope_before = builder.let("slope_before", ZERO, shape)
        prices, bends, allowance = (builder.let(n, ZERO, (max(rows, 1),)) for n in ("prices", "bends", "allowance"))
        swing, excess_before = (builder.let(name, ZERO, prices.shape) for name in ("swing", "excess_before"))
        with builder.repeat("iteration", ITERATIONS):
            tried = builder.let("tried", change + move)
            with builder.nested() as evaluation:
                trial = evaluate(tried)
            builder.extend(evaluation)
            reading = region.read(trial.point) if region else None

            builder.comment("Shorten a move that leaves the domain, or overshoots.")
            residual = builder.stored("imbalance", trial.residual, shape)
            slope = builder.stored("slope", residual + (reading.columns @ prices if reading else ZERO))
            moved = builder.let("moved", trial.point - point)
            travelled = builder.let("travelled", abs(trial.point - start))
            floor = builder.let("floor", noise + largest(travelled))
            resolution = builder.epsilon * _ROUNDINGS * (abs(trial.point) + trial.grain + floor)
            if reading:
                # An active row's rounding moves a small element as far as a large one.
                lengths = builder.let("ones", ONE, shape) @ builder.let("squares", reading.columns * reading.columns)
                play = select(prices > 0, reading.margin / maximum(lengths, builder.tiny), ZERO)
                resolution += abs(reading.columns) @ builder.let("play", play) * 0.125
            small = builder.whole("small", all_of(abs(moved) <= travelled * _TOLERANCE + resolution))
            settled: list[Expr] = [small, started, *([inside] if region else [])]
            if trial.slope != ONE:
                # Near zero a mirror map can hide a long way to go in a short move.
                steady = builder.whole("steady", all_of(abs(trial.point) <= abs(point) * 2 + builder.tiny))
                settled += [steady, ~limited]
            tests = [slope @ moved - abs(slope_before @ moved) * 0.5 <= 0]
            if region and reading:
                excess = builder.let("excess", reading.values - region.limit(reading.margin))
                tests.append(select(prices > 0, abs(excess), excess) <= allowance)
                tests.append(swing * (excess + swing * 0.5) >= 0)
            finite = [Apply("isfinite", value) for value in (trial.point, slope, *trial.defined)]
            accepted = builder.whole("accepted", all_of(*finite, Apply("or", small, ~started, all_of(*tests))))
            with builder.when(~accepted):
                builder.assign(shorten, shorten * 0.5)
                builder.assign(radius, shorten * largest(abs(move)))
            with builder.when(accepted):
                builder.assign(change, tried)
                builder.assign(point, trial.point)
                if region and reading:
                    builder.assign(inside, region.holds(reading))
                with builder.when(all_of(*settled)):
                    builder.assign(converged, ONE)
                    builder.emit(Break())
                builder.assign(started, ONE)
                builder.assign(radius, select(shorten < 1, radius, minimum(radius * 4, Number(_UNLIMITED))))
                builder.assign(shorten, ONE)

                builder.comment("The next move minimises the quadratic model.")
                # A curved row's weight fades slowly, or the model would swing between too stiff and too flat.
                builder.assign(bends, maximum(prices, bends * 0.25))
                model = trial.model(bends if region else None)
                step = builder.declare("newton_step", shape)
                model.minimise(builder, step)
                if region and reading:
                    # The constraints cancel this step, and leave its rounding.
                    builder.assign(noise, largest(abs(step)) * _ROUNDINGS)
                    builder.assign(prices, ZERO)
                    builder.break_if(~region.linearised(builder, reading).project(builder, model, step, prices))
                    # How far a row may stray from its linear model: by the size of the point, in its own units.
                    size = builder.let("sizes", largest(abs(point)) + Number(1), shape)
                    builder.assign(allowance, abs(excess) + size @ abs(reading.columns))
                    # One that has swung across its boundary must swing less the next time.
                    least = Apply("square", excess_before * 0.2) + Apply("square", reading.margin * _ROUNDINGS**2)
                    swung = excess * excess_before < -least
                    builder.assign(swing, select(swung, select(prices > 0, excess, ZERO), ZERO))
                    builder.assign(excess_before, excess)
                builder.assign(slope_before, residual + (reading.columns @ prices if reading else ZERO))
                builder.assign(move, step / trial.slope)
            length = builder.let("length", largest(abs(move)))
            builder.assign(limited, length > radius)
            with builder.when(length > radius):
                builder.assign(move, builder.let("share", radius / length) * move)
    defining = (Assign(tried, change), *evaluation, Assign(point, trial.point))
    builder.emit(Solver(body, change, ZERO, defining, trial.residual))
    return converged, inside
