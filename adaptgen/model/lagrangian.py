"""From a Lagrangian to a plant: in formulas where they stay short, and otherwise in symbols backed by a graph."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells, nodes, symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.grouping import NotSeparableError, Parts, by_constants, constants_of, exact_groups, sampled_groups
from adaptgen.algebra.mechanics import Mechanism, Regressor
from adaptgen.algebra.normal_form import TooLargeError, normal_form
from adaptgen.algebra.symbols import symbol_array
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError, caller
from adaptgen.model.declarations import Equation, Role
from adaptgen.model.mechanics import Plant
from adaptgen.scalar.euler_lagrange import EulerLagrange
from adaptgen.scalar.jacobian import jacobian

if TYPE_CHECKING:
    from adaptgen.model.model import Model

# Past these, the formulas would take minutes and make slow code.
_MOST_TERMS = 400
_MOST_ANGLES = 4
_POINTS = 8


class Entry(sp.Function):
    """An element of a large plant's matrix, by its symbol, the parameters and then all else that it depends on.

    The parameters can be substituted. The rest is there so that a substitution for it is noticed.
    """

    is_real = True


def declare_plant(model: "Model", lagrangian: sp.Expr, q: Cells, v: Cells, forces: Cells) -> Plant:
    for symbol in symbols_in(lagrangian):
        if (
            model.role_of(symbol) in (Role.CONTROL, Role.ESTIMATE, Role.OUTPUT, Role.UNKNOWN_FUNCTION)
            or symbol in model.open_rates
        ):
            raise ModelError(
                f"the Lagrangian depends on {symbol}", "write it in q, v and constants; the rest goes in forces="
            )
    angles = _kinetic_angles(lagrangian, set(q.flat), set(v.flat))
    try:
        form = normal_form(lagrangian) if len(angles) <= _MOST_ANGLES else None
    except TooLargeError:
        form = None
    arguments = (model, lagrangian, q.ravel(), v.ravel(), forces.ravel())
    plant = (
        SmallPlant(*arguments, form.expression())
        if form and len(form.numerator) <= _MOST_TERMS
        else LargePlant(*arguments)
    )
    plant.place, plant.is_scalar, mechanism = caller(), not q.ndim, plant.mechanism
    rates = mechanism.accelerations
    if not rates.size:
        rates = (mechanism.forces - mechanism.coriolis @ mechanism.v - mechanism.gravity) / np.diag(mechanism.mass)
    model.implicit |= dict.fromkeys(mechanism.accelerations)
    model.odes |= {
        s: Equation(rate, plant.place) for s, rate in zip((*q.flat, *v.flat), (*v.flat, *rates), strict=True)
    }
    return plant


def _kinetic_angles(lagrangian: sp.Expr, q: set[sp.Symbol], v: set[sp.Symbol]) -> set[sp.Symbol]:
    """The coordinates whose sine or cosine multiplies a velocity. Those of the potential alone leave formulas short."""

    @cache
    def moves(node: sp.Basic) -> bool:
        return node in v or any(map(moves, node.args))

    products = [node for node in nodes(lagrangian) if not node.is_Add and moves(node)]
    # A single moving factor is looked into by itself, because a potential may be summed within it.
    factors = [arg for node in products for arg in node.args if not moves(arg)]
    factors += [node for node in products if node.is_Pow or sum(map(moves, node.args)) > 1]
    return q.intersection(symbols_in(*(node for node in nodes(*factors) if isinstance(node, sp.sin | sp.cos))))


class _Derived(Plant):
    def __init__(self, model: "Model", q: Cells, v: Cells) -> None:
        self.model, self.unknowns = model, set(model.symbols(Role.UNKNOWN))
        self.accelerations = cells_of([symbol_array(f"d({each.name})", ()).item() for each in v])

    def split(self, expression: sp.Expr) -> Parts:
        try:
            return by_constants(expression, self.unknowns)
        except NotSeparableError as error:
            raise ModelError(
                f"the dynamics are not linear in any constants: an unknown meets a signal in {text(error.args[0])}",
                "move the unknown out of that term, or learn it as a function",
            ) from None

    def grouped(
        self, parts: list[Parts], groups: Callable[[list[sp.Expr]], tuple[list[int], Cells]]
    ) -> tuple[list[sp.Expr], Cells]:
        """The constants whose signals are kept, and the parameter that multiplies each."""
        constants = constants_of(parts)
        if all(constant.is_Symbol for constant in constants):
            owners = {self.model.owner[constant] for constant in constants}
            constants = [
                symbol for each in self.model.declared(Role.UNKNOWN) if each in owners for symbol in each.symbols.flat
            ]
            return constants, cells_of(constants)
        pivots, values = groups(constants)
        return [constants[i] for i in pivots], values

    def require_steady(self, moving: list[sp.Symbol]) -> None:
        for symbol in (s for s in moving if self.model.role_of(s) not in (Role.UNKNOWN, Role.TUNABLE)):
            raise ModelError(
                f"the kinetic energy depends on {symbol}", "make that a coordinate, or write the plant with m.ode"
            )

    def typical(self, expressions: list[sp.Expr], shift: int = 0) -> Array:
        """Their values with constants as declared, and anything else at a random value."""
        given, random = self.model.values(Role.UNKNOWN, Role.TUNABLE), np.random.RandomState(shift)
        columns = {s: np.array([float(given.get(s, random.uniform(0.2, 1.5)))]) for s in symbols_in(*expressions)}
        return np.array([evaluate(each, columns).item() for each in expressions])

    def require_regular(self, masses: Array, v: Cells) -> None:
        for i in np.flatnonzero(~masses.any(axis=(0, 1))):
            raise ModelError(
                f"the mass matrix is singular: {v[i]} has no kinetic energy", "give each coordinate an inertia"
            )
        sizes = np.sqrt(np.abs(masses).max(axis=1))
        if np.isfinite(masses).all() and (
            sizes.min() == 0
            or np.abs(np.linalg.eigvalsh(masses / sizes[:, None] / sizes[..., None])).min(axis=1).max() < 1e-13
        ):
            raise ModelError(
                "the mass matrix is singular: some motion has no kinetic energy",
                "remove a redundant coordinate, or add the missing inertia",
            )


class SmallPlant(_Derived):
    def __init__(
        self, model: "Model", lagrangian: sp.Expr, q: Cells, v: Cells, forces: Cells, expanded: sp.Expr
    ) -> None:
        super().__init__(model, q, v)

        def slopes(cells: Cells, symbols: Cells) -> Cells:
            return map_cells(lambda cell, symbol: _tidy(partial_derivative(cell, symbol)), cells[..., None], symbols)

        def at_rest(cells: Cells) -> Cells:
            return map_cells(lambda cell: _tidy(cell.xreplace(dict.fromkeys(v, sp.S.Zero))), cells)

        momentum = slopes(cells_of(expanded), v)
        mass, offset = slopes(momentum, v), at_rest(momentum)
        if not set(v).isdisjoint(symbols_in(*mass.flat)) or map_cells(_tidy, momentum - mass @ v - offset).any():
            raise ModelError("the Lagrangian is not quadratic in the velocities", "write the plant with m.ode")
        self.require_steady([symbol for symbol in symbols_in(*mass.flat, *offset) if symbol not in set(q)])
        self.require_regular(
            np.array([self.typical(list(mass.flat), i).reshape(mass.shape) for i in range(_POINTS)]), v
        )
        change, turning = slopes(mass, q), slopes(offset, q)
        christoffel = (change + change.transpose(0, 2, 1) - change.transpose(2, 0, 1)) / 2
        coriolis = map_cells(_tidy, christoffel @ v + turning - turning.T)
        is_diagonal = np.count_nonzero(mass != 0) == np.count_nonzero(np.diag(mass) != 0)
        gravity, accelerations = (
            -slopes(at_rest(cells_of(expanded)), q),
            self.accelerations[: 0 if is_diagonal else None],
        )
        self.mechanism = Mechanism(lagrangian, q, v, accelerations, mass, coriolis, gravity, forces)

    @cached_property
    def _linear(self) -> tuple[list[Parts], list[sp.Expr], Cells]:
        parts = [self.split(cell) for cells in self.arrays() for cell in cells.flat]
        return parts, *self.grouped(parts, lambda constants: exact_groups(parts, constants))

    @property
    def parameters(self) -> Cells:
        return self._linear[2]

    def arrays(self, parameters: Cells | None = None) -> list[Cells]:
        own = [self.mechanism.mass, self.mechanism.coriolis, self.mechanism.gravity, self.mechanism.forces]
        if parameters is None:
            return own
        parts, kept, _ = self._linear
        values = dict(zip(kept, parameters, strict=True)) | {sp.S.One: sp.S.One}
        cells = iter(sp.Add(*(values.get(key, 0) * signal for key, signal in each.items())) for each in parts)
        return [cells_of([next(cells) for _ in array.flat], array.shape) for array in own]


class LargePlant(_Derived):
    def __init__(self, model: "Model", lagrangian: sp.Expr, q: Cells, v: Cells, forces: Cells) -> None:
        super().__init__(model, q, v)
        if any(isinstance(plant, LargePlant) for plant in model.plants):
            raise ModelError(
                "a model can hold only one large mechanical plant", "add the Lagrangians, or use two models"
            )
        parts, self._force_parts = self.split(lagrangian), [self.split(force) for force in forces]

        def linear_in(constants: list[sp.Expr]) -> EulerLagrange:
            marks = list(symbol_array("parameter", (len(constants),)))
            energy = sp.Add(
                parts.get(sp.S.One, 0), *(mark * parts.get(c, 0) for mark, c in zip(marks, constants, strict=True))
            )
            return EulerLagrange(energy, list(q), list(v), marks)

        def groups(constants: list[sp.Expr]) -> tuple[list[int], Cells]:
            columns = linear_in(constants).sample(np.ones(len(constants)), None, 3 * len(constants))[1]
            own = [
                [float(any(c in each for each in self._force_parts) and c == other) for c in constants]
                for other in constants
            ]
            return sampled_groups(np.vstack([columns, own]), constants)

        self._kept, parameters = self.grouped([parts, *self._force_parts], groups)
        as_written = list(parameters) == self._kept and all(each.is_Symbol for each in parameters)
        self.dynamics = EulerLagrange(lagrangian, list(q), list(v), self._kept) if as_written else linear_in(self._kept)
        self.require_steady(self.dynamics.moving)
        self.require_regular(
            self.dynamics.sample(self.typical(list(parameters)), self.typical(self.dynamics.signals), _POINTS)[0], v
        )
        size, self._point = len(q), (*q, *v, *self.dynamics.signals)
        self._labels = [symbol_array(name, (size,) * rank) for name, rank in (("M", 2), ("C", 2), ("g", 1))]
        mass, coriolis, gravity = self._labels
        mass = np.where(np.tri(size, dtype=bool), mass, mass.T)
        self._true = dict(zip(self._labels[0].flat, mass.flat, strict=True)) | {
            s: s for s in (*coriolis.flat, *gravity)
        }
        self.mechanism = Mechanism(
            lagrangian, q, v, self.accelerations, mass, coriolis, gravity, forces, parameters, True
        )
        model.implicit |= dict.fromkeys((*coriolis.flat, *gravity)) | dict(
            zip(mass.flat, (coriolis + coriolis.T).flat, strict=True)
        )

    @property
    def parameters(self) -> Cells:
        return self.mechanism.parameters

    def arrays(self, parameters: Cells | None = None) -> list[Cells]:
        given = self.parameters if parameters is None else parameters
        values = dict(zip(self._kept, given, strict=True)) | {sp.S.One: sp.S.One}
        forces = cells_of(
            [sp.Add(*(values[key] * signal for key, signal in each.items())) for each in self._force_parts]
        )
        return [
            *(map_cells(lambda label: Entry(label, *given, *self._point), labels) for labels in self._labels),
            forces,
        ]

    def in_symbols(self, expression: sp.Expr) -> sp.Expr:
        """With each entry at the unknowns themselves as its symbol."""
        own = (node for node in self._entries(expression) if self._values(node) == tuple(self.parameters))
        return expression.xreplace({node: self._true[node.args[0]] for node in own})

    def through_regressor(self, law: Cells) -> Cells:
        """A law with the terms M·a + C·w + g, at whatever parameters, as the regressor times those."""
        entries = self._entries(*law.flat)
        if not entries or (self.parameters.size and self._values(entries[0]) == tuple(self.parameters)):
            return law
        (mass, coriolis, gravity), size, values = self._labels, len(self._labels[2]), self._values(entries[0])
        marked = [
            cell.xreplace({node: node.args[0] for node in entries if self._values(node) == values}) for cell in law.flat
        ]
        rows = jacobian(marked, list(self._true))
        a, w = (cells_of([rows[0].get(symbol, sp.S.Zero) for symbol in matrix[0]]) for matrix in (mass, coriolis))
        wanted = [dict(zip((*mass[i], *coriolis[i], gravity[i]), (*a, *w, 1), strict=True)) for i in range(size)]
        misses = (
            row.get(s, 0) - each.get(s, 0) for row, each in zip(rows, wanted, strict=False) for s in {**row, **each}
        )
        if (
            len(rows) != size
            or self._entries(*marked)
            or self.mechanism.regressor
            or not all(miss == 0 or normal_form(miss).is_zero for miss in misses)
        ):
            raise ModelError(
                "a large plant's terms can enter one law, and only as mass * a + coriolis * w + gravity",
                "use all three, at one set of parameters, or use ag.recipes.slotine_li",
            )
        operands = [symbol_array(name, (size,)) for name in ("wanted_acceleration", "wanted_velocity")]
        matrix, known = (
            symbol_array(name, shape) for name, shape in (("regressor", (size, len(values))), ("known_forces", (size,)))
        )
        known = known if self.dynamics.has_known_part else np.full(size, sp.S.Zero)
        regressor = Regressor(
            operands[0], operands[1], matrix, known, dict(zip(np.ravel(operands), (*a, *w), strict=True))
        )
        self.mechanism = replace(self.mechanism, regressor=regressor)
        rest = (cell.xreplace(dict.fromkeys(self._true, sp.S.Zero)) for cell in marked)
        return cells_of(
            [
                sp.Add(*(row * cells_of(values)), more, other)
                for row, more, other in zip(matrix, known, rest, strict=True)
            ]
        )

    def _values(self, entry: Entry) -> tuple[sp.Basic, ...]:
        if entry.args[-len(self._point) :] != self._point:
            raise ModelError(
                "only the parameters can be substituted in a large plant's terms",
                "leave its coordinates, velocities, inputs and tunables as they are",
            )
        return tuple(entry.args[1 : -len(self._point)])

    def _entries(self, *expressions: sp.Expr) -> list[Any]:
        return [node for node in nodes(*expressions) if isinstance(node, Entry) and node.args[0] in self._true]


def _tidy(expression: sp.Expr) -> sp.Expr:
    return normal_form(expression).expression()
