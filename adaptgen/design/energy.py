"""The Riemannian energy as a Lyapunov function, for a metric that varies along the error."""

from dataclasses import dataclass

import sympy as sp

from adaptgen import limits
from adaptgen.algebra.coordinates import ErrorCoordinates
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import Auxiliary, symbol_array
from adaptgen.design.definitions import Definition
from adaptgen.design.system import System
from adaptgen.design.workspace import Workspace
from adaptgen.errors import ModelError
from adaptgen.laws.contraction import Contraction
from adaptgen.model.declarations import Adaptation
from adaptgen.numerics.geodesic import geodesic
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import ONE, ZERO, Apply, Scope, Variable, all_of, select


@dataclass(frozen=True)
class Energy(Definition):
    """`symbols` are the slopes of the energy in the error, and `values` is the metric, in terms of the error."""

    level: sp.Symbol
    error: Cells
    objective: Contraction

    def reads(self) -> list[sp.Symbol]:
        return [*self.error, *super().reads()]

    def pairs(self) -> dict[sp.Symbol, sp.Expr]:
        return {}

    def write(self, work: Workspace) -> None:
        builder, objective = work.builder, self.objective
        builder.comment(
            "The shortest curve from zero to the error in the metric: its energy Q, and the slope of Q in the error.",
            *work.equations("{}", symbol_array("metric", self.values.shape), self.values),
        )
        with builder.reaction():
            end = builder.stored("geodesic_end", work.lowering.lower("error", self.error), self.error.shape)
            curve = geodesic(work.lowering, self.values, self.error, end, objective.degree, objective.iterations)
            builder.comment("The best curve that was found serves, unless it leaves the metric's domain.")
            usable = builder.whole("usable", all_of(curve.energy >= 0, Apply("isfinite", curve.slope)))
            with builder.when(~curve.converged):
                builder.assign(work.stalled, ONE)
            found = [builder.let("found", select(usable, each, ZERO)) for each in (curve.slope, curve.energy)]
        for name, symbols, value in zip(
            (self.name, self.level.name), (self.symbols, cells_of(self.level)), found, strict=True
        ):
            local = Variable(name, symbols.shape, Scope.LOCAL).view
            builder.assign(local, value)
            work.give(symbols, local)


def contraction_of(adaptations: list[Adaptation]) -> Contraction | None:
    """The objective, if it is one metric alone."""
    found = [each for adaptation in adaptations for each in adaptation.law.tracking if isinstance(each, Contraction)]
    return found[0] if found and all(len(each.law.tracking) == 1 for each in adaptations) else None


def curved_energy(
    system: System, names: Namespace, adaptations: list[Adaptation], coordinates: ErrorCoordinates
) -> Energy | None:
    errors, place = list(coordinates.definitions), adaptations[0].place
    for objective in (each for adaptation in adaptations for each in adaptation.law.tracking):
        if not isinstance(objective, Contraction):
            continue
        declared = map_cells(system.close, objective.metric)
        states = system.dynamics.keys() & symbols_in(*coordinates.definitions.values())
        if states.isdisjoint(symbols_in(*declared.flat)):
            continue
        if coordinates.errors != errors:
            raise ModelError(
                "the metric varies with the states, and the error is not a set of coordinates for them",
                "write each element of the error as a state less its reference",
                place,
            )
        metric = map_cells(coordinates.rewrite, declared)
        if set(errors).isdisjoint(symbols_in(*metric.flat)):
            continue
        if not contraction_of(adaptations):
            raise ModelError(
                "a metric that varies with the error must be the only tracking objective", "remove the other", place
            )
        system.require_available([*declared.flat, *coordinates.definitions.values()], "the geodesic", place)
        for symbol in (s for s in symbols_in(*metric.flat) if s not in errors):
            if not system.estimates.isdisjoint(symbols_in(symbol, system.close(system.rate(symbol)))):
                raise ModelError(
                    f"the metric depends on {symbol}, which the estimates move and the error does not measure",
                    "add it to error=, or take it out of the metric",
                    place,
                )
        what, numbers = "the count of numbers in the geodesic's solver", (len(errors) * (objective.degree - 1)) ** 2
        limits.require_at_most(numbers, limits.COUPLED, what, "use a lower degree")
        name = names.fresh("energy_slope")
        level = Auxiliary(names.fresh("energy"), nonnegative=True)
        return Energy(name, symbol_array(name, (len(errors),)), metric, "", level, cells_of(errors), objective)
    return None
