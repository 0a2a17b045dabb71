"""A small dense quadratic program, by a dual active-set method in fixed memory.

The problem comes as the shortest `shift` with normals·shift ≤ bounds, for normals no longer than 1. The rows that
are active are held as the dual basis of their normals (the pseudo-inverse), so a warm solve is three products of a
matrix with a vector. Rows are added by Gram-Schmidt, which needs no normal equations, and dropped by one
projection. Drops wear the basis's accuracy, so it is built afresh after a few.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import ONE, ZERO, Apply, Counter, Number, Reduce, View, all_of, every, total
from adaptgen.program.statements import Break

_ROUNDINGS = 16  # how many units in the last place a sum of products may be off by
_MOST_WEAR = 200  # in roundings, before the basis is built afresh

_SOLVE = """\
The shortest shift with normals * shift <= bounds, by a dual active-set method. `active` marks the rows that \
hold with equality, and is the warm start. Returns 0 if the rows contradict each other, or after {} iterations."""
_MEET = """\
The shortest shift that meets the active rows with equality, the prices that it `wanted`, and how far it breaks each \
other row. Returns 1 if that is the optimum: no price is negative, and no row is broken."""
_DROP = """\
Moves the prices along the heading until the first reaches zero, and drops its row. Adds the rounding to `wear`."""
_HOLD = """\
Adds a row to the dual basis of the active normals, and returns 1. If its normal is a `combination` of theirs, \
returns 0 and adds nothing."""


def iteration_cap(rows: int, size: int) -> int:
    """Several times what the hardest of many random and degenerate problems needed."""
    return 20 + 4 * rows + 8 * min(rows, size)


@dataclass(frozen=True)
class WarmStart:
    """All zero is a cold start. The basis and its wear are kept only for normals that never change."""

    active: View
    basis: View | None = None
    wear: View | None = None


def shortest_shift(
    builder: Builder, normals: View, bounds: View, tolerance: View, warm: WarmStart
) -> tuple[View, View, View]:
    """The shift, each row's multiplier, and a flag that says whether they were found."""
    rows, size = (size_of((length,)) for length in normals.shape)
    shift, prices = builder.let("shift", ZERO, (size,)), builder.let("multipliers", ZERO, (rows,))
    cap = iteration_cap(rows, size)
    arguments = {"normals": normals, "bounds": bounds, "tolerance": tolerance, "shift": shift, "prices": prices}
    arguments |= {name: view for name, view in vars(warm).items() if view}
    solved = builder.call("solve_qp", _SOLVE.format(cap), partial(_solve, builder, cap), arguments)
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
    wear: View | None = None,
) -> View:
    def hold(row: View) -> View:
        arguments = {"row": row, "normals": normals, "basis": held, "combination": combination}
        return builder.call("hold_row", _HOLD, partial(_hold, builder), arguments, rare=True)

    solved = builder.whole("solved", ZERO)
    held = basis or builder.declare("basis", normals.shape)
    worn = wear or builder.let("wear", Number(_MOST_WEAR), (1,))
    combination, wanted, excess = (builder.declare(name, bounds.shape) for name in ("combination", "wanted", "excess"))
    shared = {"active": active, "basis": held}
    with builder.repeat("iteration", cap):
        with builder.when(worn[0] >= _MOST_WEAR):
            builder.assign(held, ZERO)
            builder.assign(worn, ZERO)
            with builder.repeat("row", size_of(bounds.shape)) as row, builder.when(active[row] > 0):  # noqa: SIM117
                with builder.when(~hold(row.variable.view)):
                    builder.assign(active[row], ZERO)
                    builder.assign(prices[row], ZERO)
        problem = {"normals": normals, "bounds": bounds, "tolerance": tolerance}
        found = {"shift": shift, "wanted": wanted, "excess": excess}
        with builder.when(builder.call("meet_active_rows", _MEET, partial(_meet, builder), problem | shared | found)):
            builder.assign(prices, wanted)
            builder.assign(solved, ONE)
            builder.emit(Break())
        heading = builder.let("heading", wanted - prices)
        blocked = builder.whole("blocked", ~every(wanted >= 0))
        with builder.when(~blocked):
            builder.comment("Add the row that is broken most. One that depends on the others must displace one.")
            builder.assign(prices, wanted)
            worst = builder.whole("worst", Reduce("argmax", excess))
            with builder.when(excess[Counter(worst.variable)] <= builder.epsilon * _ROUNDINGS * total(prices)):
                builder.comment("It is broken only by rounding, and chasing that could go round in circles.")
                builder.assign(solved, ONE)
                builder.emit(Break())
            builder.assign(active[Counter(worst.variable)], ONE)
            with builder.when(~hold(worst)):
                builder.break_if(combination <= builder.epsilon * _ROUNDINGS)
                builder.assign(heading, -combination)
                builder.assign(heading[Counter(worst.variable)], ONE)
                builder.assign(worn, Number(_MOST_WEAR))
                builder.assign(blocked, ONE)
        with builder.when(blocked):
            builder.call(
                "drop_row",
                _DROP,
                partial(_drop, builder),
                {"heading": heading, "prices": prices, "wear": worn} | shared,
                rare=True,
            )
    with builder.when(~solved):
        builder.assign(active, ZERO)
        builder.assign(worn, Number(_MOST_WEAR))
    return solved


def _meet(
    builder: Builder,
    normals: View,
    bounds: View,
    tolerance: View,
    active: View,
    basis: View,
    shift: View,
    wanted: View,
    excess: View,
) -> View:
    builder.assign(shift, bounds @ basis)
    builder.assign(wanted, -(basis @ shift))
    builder.assign(excess, (ONE - active) * (normals @ shift - (bounds + tolerance)))
    return builder.whole("optimal", all_of(wanted >= 0, excess <= 0))


def _drop(builder: Builder, heading: View, prices: View, wear: View, active: View, basis: View) -> None:
    urgency = builder.let("urgency", -heading / (abs(prices) + builder.tiny))
    first = Counter(builder.whole("first", Reduce("argmax", urgency)).variable)
    builder.assign(prices, prices - builder.let("stop", prices[first] / heading[first]) * heading)
    builder.assign(prices[first], ZERO)
    builder.assign(active[first], ZERO)
    leaving = builder.let("leaving", basis[first])
    size = builder.let("size_squared", leaving @ leaving)
    builder.assign(basis, basis - builder.let("overlap", (basis @ leaving) / size).column * leaving)
    builder.assign(basis[first], ZERO)
    builder.assign(wear, size, accumulate=True)


def _hold(builder: Builder, row: View, normals: View, basis: View, combination: View) -> View:
    normal = normals[Counter(row.variable)]
    builder.assign(combination, basis @ normal)
    rest = builder.let("rest", normal - combination @ normals)
    length_squared = builder.let("length_squared", rest @ rest)
    with builder.when(length_squared < 0.1):
        builder.comment("Most of it has cancelled, so a second pass removes what rounding left.")
        correction = builder.let("correction", basis @ rest)
        builder.assign(combination, correction, accumulate=True)
        builder.assign(rest, rest - builder.let("overlap", correction @ normals))
        builder.assign(length_squared, rest @ rest)
    noise = builder.let("noise", builder.epsilon * _ROUNDINGS * (total(abs(combination)) + 1))
    independent = builder.whole("independent", length_squared > Apply("square", noise))
    with builder.when(independent):
        builder.assign(rest, builder.let("scale", ONE / length_squared) * rest)
        builder.assign(basis, basis - combination.column * rest)
        builder.assign(basis[Counter(row.variable)], rest)
    return independent


def unit_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that are known beforehand at unit length, and what each was multiplied by."""
    scale = 1 / np.sqrt(np.square(matrix).sum(axis=1))
    return matrix * scale[:, None], scale
