"""Explicit Runge-Kutta methods, with a fixed step or with steps halved until they are accurate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import ZERO, Apply, Expr, Number, Reduce, View

Rate = Callable[[View, Expr, View], None]
"""Given a state and the time since the start of the step, stores the state's rate in the third argument."""

RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Tableau:
    stages: Cells
    weights: Cells


def _sixths(numerators: list[int] | list[list[int]]) -> Cells:
    return cells_of(numerators) * sp.Rational(1, 6)


CLASSICAL = Tableau(_sixths([[0, 0, 0, 0], [3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 6, 0]]), _sixths([1, 2, 2, 1]))

# A fifth stage, at the result. Using it in place of the fourth gives a method of third order, so the
# difference between the two slopes estimates the error.
_CHECKED = Tableau(
    np.hstack([np.vstack([CLASSICAL.stages, CLASSICAL.weights]), _sixths([[0]] * 5)]), _sixths([1, 2, 2, 1, 0])
)


def runge_kutta(
    builder: Builder, name: str, state: View, step: Expr, rate: Rate, method: Tableau = CLASSICAL
) -> tuple[Expr, View]:
    """The state one step later, and the slopes at the stages."""
    stages = builder.constant("rk_stages", method.stages, "Runge-Kutta coefficients")
    times = builder.constant("rk_times", method.stages.sum(axis=1), "when each stage falls, in steps")
    weights = builder.constant("rk_weights", method.weights, "Runge-Kutta weights")
    slopes = builder.let(f"{name}_slopes", ZERO, (len(method.weights), *state.shape))
    with builder.repeat("stage", len(method.weights)) as stage:
        point = builder.let(f"{name}_stage", state + step * (stages[stage] @ slopes))
        rate(point, step * times[stage], slopes[stage])
    return state + step * (weights @ slopes), slopes


def integrate(builder: Builder, state: View, duration: Expr, rate: Rate, substeps: View, least: int, most: int) -> View:
    """Advances the state in equal substeps, doubling their number from `least` to `most` until each is accurate.

    `substeps` carries that number from call to call. Returns the worst error, in units of the tolerance.
    """
    builder.assign(substeps, Apply("max", substeps, Number(least)))
    trial, worst = builder.let("trial", state), builder.let("worst_error", ZERO)
    with builder.repeat("attempt", most.bit_length()):
        builder.assign(trial, state)
        builder.assign(worst, ZERO)
        step, elapsed = builder.let("substep", duration / substeps), builder.let("elapsed", ZERO)
        with builder.repeat("part", Apply("index", substeps)):
            result, slopes = runge_kutta(
                builder, "plant", trial, step, lambda at, time, slope: rate(at, elapsed + time, slope), _CHECKED
            )
            after = builder.let("after", result)
            allowed = (Apply("abs", trial) + Apply("abs", after)) * RELATIVE_TOLERANCE + ABSOLUTE_TOLERANCE
            error = Apply("abs", slopes[3] - slopes[4]) * (step / 6) / allowed
            builder.assign(worst, Apply("max", worst, Reduce("max", error)))
            builder.assign(trial, after)
            builder.assign(elapsed, step, accumulate=True)
        builder.break_if(Apply("or", worst <= 1, substeps >= most))
        builder.assign(substeps, substeps * 2)
    builder.assign(state, trial)
    # Twice the step makes sixteen times the error.
    with builder.when(Apply("lt", worst, Number(1 / 32))):
        builder.assign(substeps, substeps / 2)
    return worst
