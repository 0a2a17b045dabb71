"""A small dense quadratic program, by a dual active-set method in fixed memory.

The problem comes as the shortest `shift` with normals·shift ≤ bounds, for normals of unit length. The rows
that are active are held as the dual basis of their normals (the pseudo-inverse), so a warm solve is three
products of a matrix with a vector. A row is added by Gram-Schmidt, which needs no normal equations. When one
is dropped the basis is built again, so no rounding outlives an active set.
"""

from functools import partial

import numpy as np

from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Counter, Number, Reduce, View, every, maximum, select, total
from adaptgen.program.statements import Break

_ROUNDINGS = 16  # how many units in the last place a sum of products may be off by
_NEVER = 1e30  # the distance to a price that is not falling

_SOLVE = """\
The shortest shift with normals * shift <= bounds, by a dual active-set method. `active` marks the rows that \
hold with equality, and is the warm start. Returns 0 if the rows contradict each other, or after {} iterations."""
_HOLD = """\
Adds a row to the dual basis of the active normals, and returns 1. If its normal is a `combination` of theirs, \
returns 0 and adds nothing."""


def iteration_cap(rows: int, size: int) -> int:
    """Several times what the hardest of many random and degenerate problems needed."""
    return 20 + 4 * rows + 8 * min(rows, size)


def shortest_shift(
    builder: Builder, normals: View, bounds: View, tolerance: View, active: View, basis: View | None
) -> tuple[View, View, View]:
    """The shift, each row's multiplier, and a flag that says whether they were found.

    `basis` carries the factorisation from call to call, and is only for normals that never change.
    """
    rows, size = (size_of((length,)) for length in normals.shape)
    shift, prices = builder.let("shift", ZERO, (size,)), builder.let("multipliers", ZERO, (rows,))
    cap = iteration_cap(rows, size)
    solved = builder.call(
        "solve_qp",
        _SOLVE.format(cap),
        partial(_solve, builder, cap),
        normals=normals,
        bounds=bounds,
        tolerance=tolerance,
        active=active,
        shift=shift,
        prices=prices,
        **({"basis": basis} if basis else {}),
    )
    return shift, prices, solved


def _solve(
    builder: Builder,
    cap: int,
    normals: View,
    bounds: View,
    tolerance: View,
    active: View,
    shift: View,
    prices: View,
    basis: View | None = None,
) -> View:
    def hold(row: View) -> View:
        write = partial(_hold, builder)
        return builder.call("hold_row", _HOLD, write, row=row, normals=normals, basis=held, combination=combination)

    solved, stale = builder.whole("solved", ZERO), builder.whole("stale", ZERO if basis else ONE)
    held = basis or builder.let("basis", ZERO, normals.shape)
    combination = builder.let("combination", ZERO, bounds.shape)
    with builder.repeat("iteration", cap):
        with builder.when(stale):
            builder.assign(held, ZERO)
            with builder.repeat("row", size_of(bounds.shape)) as row, builder.when(active[row] > 0):  # noqa: SIM117
                with builder.when(~hold(row.variable.view)):
                    builder.assign(active[row], ZERO)
                    builder.assign(prices[row], ZERO)
            builder.assign(stale, ZERO)

        builder.comment("Meet the active rows with equality. That is optimal for them if no price is negative.")
        builder.assign(shift, bounds @ held)
        wanted = builder.let("wanted", -(held @ shift))
        heading = builder.let("heading", wanted - prices)
        blocked = builder.whole("blocked", ~every(wanted >= 0))
        with builder.when(~blocked):
            builder.assign(prices, wanted)
            noise = builder.let("noise", builder.epsilon * _ROUNDINGS * total(prices))
            excess = builder.let("excess", (ONE - active) * (normals @ shift - bounds - tolerance - noise))
            with builder.when(excess <= 0):
                builder.assign(solved, ONE)
                builder.emit(Break())

            builder.comment("Add the row that is broken most. One that depends on the others must displace one.")
            worst = builder.whole("worst", Reduce("argmax", excess))
            builder.assign(active[Counter(worst.variable)], ONE)
            with builder.when(~hold(worst)):
                builder.assign(heading, select(combination > builder.epsilon * _ROUNDINGS, -combination, ZERO))
                builder.break_if(heading >= 0)
                builder.assign(heading, -combination)
                builder.assign(heading[Counter(worst.variable)], ONE)
                builder.assign(blocked, ONE)
        with builder.when(blocked):
            builder.comment("Move the prices until the first reaches zero, and drop its row.")
            closeness = builder.let("closeness", select(heading < 0, prices / heading, -Number(_NEVER)))
            first = Counter(builder.whole("first", Reduce("argmax", closeness)).variable)
            builder.assign(prices, maximum(prices - builder.let("stop", closeness[first]) * heading, ZERO))
            builder.assign(prices[first], ZERO)
            builder.assign(active[first], ZERO)
            builder.assign(stale, ONE)
    with builder.when(~solved):
        builder.assign(active, ZERO)
        if basis:
            builder.assign(basis, ZERO)
    return solved


def _hold(builder: Builder, row: View, normals: View, basis: View, combination: View) -> View:
    normal = normals[Counter(row.variable)]
    builder.assign(combination, basis @ normal)
    rest = builder.let("rest", normal - combination @ normals)

    builder.comment("A second pass removes what rounding left of the active normals.")
    correction = builder.let("correction", basis @ rest)
    builder.assign(combination, correction, accumulate=True)
    builder.assign(rest, rest - builder.let("overlap", correction @ normals))
    length_squared = builder.let("length_squared", rest @ rest)
    noise = builder.let("noise", builder.epsilon * _ROUNDINGS * (total(abs(combination)) + 1))
    independent = builder.whole("independent", length_squared > Apply("square", noise))
    with builder.when(independent):
        builder.assign(rest, rest / length_squared)
        builder.assign(basis, basis - combination.column * rest)
        builder.assign(basis[Counter(row.variable)], rest)
    return independent


def unit_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that are known beforehand at unit length, and what each was multiplied by."""
    scale = 1 / np.sqrt(np.square(matrix).sum(axis=1))
    return matrix * scale[:, None], scale
