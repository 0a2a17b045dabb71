"""A model's equations once all are declared: complete, with outputs and time derivatives written out."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import sympy as sp

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.exact import map_cells, symbols_in
from adaptgen.errors import ModelError, Place
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model


class Expander:
    """Replaces symbols by their definitions, recursively, and refuses circles."""

    def __init__(self, define: Callable[[sp.Symbol], tuple[sp.Expr, Place] | None]) -> None:
        self._define = define
        self._done: dict[sp.Symbol, sp.Expr] = {}
        self._open: dict[sp.Symbol, Place | None] = {}

    def __call__(self, expression: sp.Expr) -> sp.Expr:
        changes = {old: new for old in symbols_in(expression) if (new := self._symbol(old)) != old}
        return expression.xreplace(changes) if changes else expression

    def _symbol(self, symbol: sp.Symbol) -> sp.Expr:
        if symbol in self._open:
            circle = list(self._open)[list(self._open).index(symbol) :]
            raise ModelError(
                f"{symbol} is defined in terms of itself: {' needs '.join(map(str, [*circle, symbol]))}",
                "solve the equations for it, or break the loop with an internal state",
                next((place for place in reversed(self._open.values()) if place), None),
            )
        if symbol not in self._done:
            self._open[symbol] = None
            definition = self._define(symbol)
            if definition:
                self._open[symbol] = definition[1]
            self._done[symbol] = self(definition[0]) if definition else symbol
            del self._open[symbol]
        return self._done[symbol]


class System:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._require_complete()
        self.resolve = Expander(self._definition)
        """Writes out outputs and time derivatives, and leaves controls as symbols."""
        self.close = Expander(self._closed_definition)
        """Writes out controls as well."""
        self.dynamics = {symbol: self.resolve(equation.right) for symbol, equation in model.odes.items()}
        self.differences = {symbol: self.resolve(equation.right) for symbol, equation in model.differences.items()}
        self.mechanisms = [
            replace(p.mechanism, forces=map_cells(self.resolve, p.mechanism.forces)) for p in model.plants
        ]
        self.jumps = {symbol: self.resolve(equation.right) for symbol, equation in model.jumps.items()}
        self.feedback = {symbol: self.close(symbol) for symbol in model.symbols(Role.CONTROL)}
        self.outputs = {symbol: self.resolve(symbol) for symbol in model.symbols(Role.OUTPUT)}
        self.unknowns = set(model.symbols(Role.UNKNOWN, Role.UNKNOWN_FUNCTION))
        self.estimates = set(model.symbols(Role.ESTIMATE))
        self.ranges = {symbol: ends for each in model.declarations.values() for symbol, ends in each.ranges.items()}

        for symbol, law in self.feedback.items():
            self.require_available([law], f"the feedback for {symbol}", model.feedbacks[symbol].place)
        for symbol in model.symbols(Role.INTERNAL):
            equation = model.odes.get(symbol) or model.differences[symbol]
            self.require_available([self.resolve(equation.right)], f"the equation for {symbol}", equation.place)
        shaped = {symbol for each in model.shaped_controls() for symbol in each.symbols.flat}
        for symbol, equation in model.feedbacks.items():
            for other in filter(shaped.__contains__, symbols_in(self.resolve(equation.right))):
                raise ModelError(
                    f"the feedback for {symbol} uses {other}, which is limited or filtered after every law",
                    f"write out the law for {other}, or use m.lag({other})",
                    equation.place,
                )
        for each in model.declared(Role.CONTROL):
            bounds = [self.resolve(cell) for cells in each.bounds for cell in cells.flat]
            self.require_available(bounds, f"a limit on {each.name}", each.place)
            for symbol in (s for s in symbols_in(*bounds) if model.role_of(s) is Role.CONTROL):
                raise ModelError(f"a limit on {each.name} depends on the control {symbol}", "use a signal", each.place)
        for symbol, value in self.jumps.items():
            if symbol not in model.odes:
                raise ModelError(
                    f"{symbol} has a jump but no m.ode", "put it in its m.difference", model.jumps[symbol].place
                )
            self.require_available([value], f"the jump of {symbol}", model.jumps[symbol].place)
        for symbol, value in self.outputs.items():
            self.require_available([value], f"the output {symbol}", model.owner[symbol].place)

    def rate(self, expression: sp.Expr) -> sp.Expr:
        return self.resolve(total_derivative(expression, self.model.rate_of))

    def unavailable(self, symbol: sp.Symbol) -> tuple[str, str] | None:
        """Why the step cannot know this symbol, and a remedy."""
        owner = self.model.owner.get(symbol)
        if symbol in self.unknowns:
            return (f"the unknown {symbol}", "use an estimate of it, or declare it with m.tunable if it is known")
        if symbol in self.model.implicit:
            return (
                f"{symbol}, which the plant's mechanics give",
                "use the mechanics at estimated parameters, or a filter",
            )
        if owner and not owner.measured:
            return f"{symbol}, which is not measured", "measure it, or observe it with an internal state"
        if symbol in self.model.open_rates:
            source = self.model.open_rates[symbol]
            if self.model.role_of(source) is Role.ESTIMATE and not self.model.owner[source].features:
                return None
            while source in self.model.open_rates:
                source = self.model.open_rates[source]
            if self.model.role_of(source) is not Role.INPUT:
                return f"the derivative {symbol}, which no equation gives", "filter the signal with an internal state"
            return (f"the derivative {symbol}, which is not available", "declare it with m.input(..., derivatives=n)")
        return None

    def require_available(self, expressions: Iterable[sp.Expr], what: str, place: Place) -> None:
        for symbol in symbols_in(*expressions):
            if reason := self.unavailable(symbol):
                raise ModelError(f"{what} depends on {reason[0]}", reason[1], place)

    def _definition(self, symbol: sp.Symbol) -> tuple[sp.Expr, Place] | None:
        model = self.model
        if model.role_of(symbol) is Role.OUTPUT:
            return model.owner[symbol].values()[symbol], model.owner[symbol].place
        if symbol not in model.open_rates:
            return None
        source = model.open_rates[symbol]
        if source in model.odes:
            return model.odes[source].right, model.odes[source].place
        if source in model.feedbacks:
            return total_derivative(model.feedbacks[source].right, model.rate_of), model.feedbacks[source].place
        lower = self._definition(source)
        return (total_derivative(lower[0], model.rate_of), lower[1]) if lower else None

    def _closed_definition(self, symbol: sp.Symbol) -> tuple[sp.Expr, Place] | None:
        equation = self.model.feedbacks.get(symbol)
        return (equation.right, equation.place) if equation else self._definition(symbol)

    def _require_complete(self) -> None:
        model = self.model
        adapted = {symbol for adaptation in model.adaptations for symbol in adaptation.symbols}
        # A state that only a scenario moves belongs to the rig, and the design knows nothing of it.
        rig = {s for each in model.scenarios.values() for s in each.odes if not model.owner[s].measured}
        rig -= set(symbols_in(*(each.right for each in (model.odes | model.differences).values())))
        for roles, given, missing, call in (
            (
                (Role.STATE, Role.INTERNAL),
                {*model.odes, *model.differences, *rig},
                "equation",
                "m.ode({}, rate) or m.difference",
            ),
            ((Role.CONTROL,), model.feedbacks, "law", "m.feedback({}, expression)"),
            ((Role.ESTIMATE,), adapted, "law", "m.adapt({}, ag.Lyapunov(Q, error=e))"),
        ):
            for each in model.declared(*roles):
                if lacking := [symbol for symbol in each.symbols.flat if symbol not in given]:
                    name = each.name if len(lacking) == each.symbols.size else lacking[0]
                    raise ModelError(
                        f"the {each.role.value} {name} has no {missing}", f"add {call.format(name)}", each.place
                    )
        for each in model.declared(Role.INTERNAL):
            if len({symbol in model.odes for symbol in each.symbols.flat}) > 1:
                raise ModelError(
                    f"{each.name} is partly continuous and partly discrete", "declare it as two", each.place
                )
        if not model.declared(Role.CONTROL, Role.ESTIMATE, Role.OUTPUT):
            raise ModelError(
                "the model has nothing to compute", "declare a control, an estimate or an output", model.place
            )
