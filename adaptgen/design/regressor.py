"""A large plant's regressor in the step. Only its products are computed, unless a law needs the matrix itself."""

from dataclasses import dataclass

import sympy as sp

from adaptgen.algebra.exact import cells_of, map_cells, symbols_in
from adaptgen.design.definitions import Definition
from adaptgen.design.system import System
from adaptgen.design.workspace import Workspace
from adaptgen.errors import ModelError
from adaptgen.model.lagrangian import LargePlant
from adaptgen.program.nodes import Dot, Expr, View
from adaptgen.program.statements import Declare, Solver, Statement, variables_read


@dataclass(frozen=True)
class RegressorDefinition(Definition):
    """`symbols` are the matrix and the known forces, and `values` the acceleration and velocity that it is taken at."""

    plant: LargePlant

    def reads(self) -> list[sp.Symbol]:
        return [*self.plant.mechanism.q, *self.plant.mechanism.v, *self.plant.dynamics.signals, *super().reads()]

    def pairs(self) -> dict[sp.Symbol, sp.Expr]:
        return {}


def regressor_definitions(system: System) -> list[Definition]:
    definitions: list[Definition] = []
    for plant in system.model.plants:
        if isinstance(plant, LargePlant) and (given := plant.mechanism.regressor):
            values = map_cells(
                lambda s: system.close(given.operands[s]), cells_of([given.acceleration, given.velocity])
            )
            definitions.append(
                RegressorDefinition("regressor", cells_of([*given.matrix.flat, *given.known]), values, "", plant)
            )
            what = "what multiplies the mass and Coriolis matrices"
            system.require_available(definitions[-1].reads(), what, plant.place)
            for symbol in (
                s for s in symbols_in(*values.flat) if system.model.open_rates.get(s, s) in system.estimates
            ):
                raise ModelError(f"{what} depends on the estimate {symbol}", "write it in signals alone", plant.place)
    return definitions


class RegressorWriter:
    def __init__(self, work: Workspace, definition: RegressorDefinition) -> None:
        builder, lowering, mechanism = work.builder, work.lowering, definition.plant.mechanism
        self.builder, self.dynamics, given = builder, definition.plant.dynamics, mechanism.regressor
        assert given
        builder.comment(
            "The regressor: mass * acceleration + coriolis * velocity + gravity is linear in the parameters."
        )
        cells = {"q": mechanism.q, "v": mechanism.v, "signals": cells_of(self.dynamics.signals)}
        arguments = {
            key: builder.stored(key, lowering.lower(key, each), each.shape) for key, each in cells.items() if each.size
        }
        for key, symbols, values in zip(
            ("acceleration", "velocity"), (given.acceleration, given.velocity), definition.values, strict=True
        ):
            builder.comment(*work.equations("{}", symbols, values))
            lowered = lowering.lower(key, values)
            arguments[key] = builder.variable(f"wanted_{key}", symbols.shape)
            work.symbols[arguments[key].variable] = symbols
            builder.assign(arguments[key], lowered)
        self.matrix = builder.variable("regressor", given.matrix.shape)
        work.give(given.matrix, self.matrix)
        lowering.products[self.matrix] = self._product
        with builder.reaction():
            self.shared = self.dynamics.share(builder, arguments)
            if self.dynamics.has_known_part:
                work.give(given.known, known := builder.declare("known_forces", given.known.shape))
                self.dynamics.fill(builder, self.shared, known)
        self._forming: list[Statement] = []
        builder.emit(Solver(self._forming))

    def finish(self, step: list[Statement]) -> None:
        if self.matrix.variable in variables_read(step):
            with self.builder.nested() as body:
                self.dynamics.fill(self.builder, self.shared, self.matrix)
            self._forming += [Declare(self.matrix.variable), *body]

    def _product(self, product: Dot) -> Expr:
        builder, (left, right) = self.builder, product.args
        is_forward = left == self.matrix
        vector = builder.stored("operand", right if is_forward else left)
        meant = self.matrix @ vector if is_forward else vector @ self.matrix
        result: View = builder.declare("forces" if is_forward else "slopes", product.shape)
        with builder.solving(result, meant, lambda: result - meant):
            (self.dynamics.times if is_forward else self.dynamics.transposed_times)(
                builder, self.shared, vector, result
            )
        return result
