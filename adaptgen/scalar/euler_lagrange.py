"""The dynamics of a large Lagrangian, by automatic differentiation, as helper functions of a program.

With p = ∂L/∂v, the Coriolis matrix of the Christoffel symbols acts on any w as

    C(q, v)·w = (Ṁw + (∂p/∂q)·w − ∂(wᵀp)/∂q)/2

so neither it nor the regressor need be formed. The power sᵀ(M·a + C·w + g) takes only directional derivatives of L. Its
gradients in s and in the parameters are the regressor's two products.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import islice
from typing import Any

import casadi
import numpy as np
import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.errors import ModelError
from adaptgen.program.builder import Builder, size_of
from adaptgen.program.nodes import Apply, Expr, View
from adaptgen.scalar.graph import Graph, Value, to_casadi
from adaptgen.scalar.interrupts import keeping_interrupts

_COMMON = ("q", "v", "acceleration", "velocity", "signals")
_MOST_DRAWS = 100  # for each point that is wanted


@dataclass(frozen=True)
class Shared:
    """The arguments that every product with the regressor has, and the work that they have in common."""

    arguments: dict[str, View]
    terms: View | None

    def with_terms(self, **more: View) -> dict[str, View]:
        return self.arguments | ({"terms": self.terms} if self.terms else {}) | more


class EulerLagrange:
    @keeping_interrupts()
    def __init__(
        self, lagrangian: sp.Expr, q: Sequence[sp.Symbol], v: Sequence[sp.Symbol], parameters: Sequence[sp.Symbol]
    ) -> None:
        """The Lagrangian is linear in the parameters, and any other symbol in it is a constant or in its potential."""
        self.signals = [symbol for symbol in symbols_in(lagrangian) if symbol not in {*q, *v, *parameters}]
        self.size, self.count = len(q), len(parameters)
        sizes = {"signals": len(self.signals), "parameters": self.count}
        self.inputs = {
            name: casadi.SX.sym(name, sizes.get(name, self.size)) for name in (*_COMMON, "parameters", "signal")
        }
        given = {"q": q, "v": v, "signals": self.signals, "parameters": parameters}
        symbols = {s: self.inputs[name][i] for name, each in given.items() for i, s in enumerate(each)}
        energy = to_casadi(lagrangian, symbols)
        position, speed, a, w, signals, self.parameters, self.signal = self.inputs.values()
        if not casadi.is_quadratic(energy, speed):
            raise ModelError("the Lagrangian is not quadratic in the velocities", "write the plant with m.ode")
        momentum, rest = casadi.gradient(energy, speed), casadi.SX.zeros(self.size)
        offset = casadi.substitute(momentum, speed, rest)
        if not offset.is_zero():
            raise ModelError(
                "a large Lagrangian cannot have terms that are linear in the velocities", "put their effect in forces="
            )
        self.moving = [each for i, each in enumerate(self.signals) if casadi.depends_on(momentum, signals[i])]
        """The signals on which the kinetic energy depends."""
        self.power = _power(lagrangian, symbols, position, speed, a, w, self.signal)
        self.force = casadi.gradient(self.power, self.signal)
        self.mass = casadi.jacobian(momentum, speed)
        self.bias = casadi.jtimes(momentum, position, speed) - casadi.gradient(energy, position)
        self.known = casadi.substitute(self.force, self.parameters, casadi.SX.zeros(self.count))

    @property
    def has_known_part(self) -> bool:
        return not self.known.is_zero()

    @keeping_interrupts()
    def sample(self, parameters: Array, signals: Array | None, count: int) -> tuple[Array, Array]:
        """At random points: the mass matrices, and the regressors one above another. Signals not given vary too."""
        random, inputs = np.random.RandomState(0), list(self.inputs.values())[:-1]
        function = casadi.Function("sample", inputs, [self.mass, casadi.jacobian(self.force, self.parameters)])

        def draw(reach: float) -> list[Array]:
            given = random.uniform(0.2, reach / 2, len(self.signals)) if signals is None else signals
            return [each.full() for each in function(*random.uniform(-reach, reach, (4, self.size)), given, parameters)]

        # A root or a logarithm may be defined only further out.
        draws = (draw(3 + attempt // count) for attempt in range(_MOST_DRAWS * count))
        found = list(islice((pair for pair in draws if all(np.isfinite(each).all() for each in pair)), count))
        if len(found) < count:
            raise ModelError("the Lagrangian is not real at most positions", "check its roots and logarithms")
        return np.array([mass for mass, _ in found]), np.vstack([regressor for _, regressor in found])

    @keeping_interrupts()
    def along(self, *points: Array) -> tuple[Array, Array]:
        """Mass matrices and regressors, at rows of q, v, acceleration, velocity, the signals and the parameters."""
        outputs = [self.mass, casadi.jacobian(self.force, self.parameters)]
        function = casadi.Function("along", list(self.inputs.values())[:-1], outputs).map(len(points[0]))
        found = (each.full().reshape(self.size, len(points[0]), -1) for each in function(*(p.T for p in points)))
        return next(found).swapaxes(0, 1), next(found).swapaxes(0, 1)

    def share(self, builder: Builder, arguments: dict[str, View]) -> Shared:
        """`arguments` are q, v, acceleration, velocity and, if there are any, the signals."""
        note = "What the regressor's two products have in common."
        values = [(1.0, position) for position in self._shared]
        if not values:
            return Shared(arguments, None)
        return Shared(arguments, self._call(builder, "mechanics_terms", note, self._products, values, arguments))

    def times(self, builder: Builder, shared: Shared, parameters: View, result: View) -> None:
        note = "The regressor times the parameters: their part of mass * acceleration + coriolis * velocity + gravity."
        arguments = shared.with_terms(parameters=parameters)
        self._call(builder, "regressor_times", note, self._products, self._products.outputs[0], arguments, result)

    def transposed_times(self, builder: Builder, shared: Shared, signal: View, result: View) -> None:
        note = "The regressor's transpose times a signal, by one sweep backwards."
        arguments = shared.with_terms(signal=signal)
        self._call(builder, "times_regressor", note, self._products, self._products.outputs[1], arguments, result)

    @keeping_interrupts()
    def fill(self, builder: Builder, shared: Shared, result: View) -> None:
        """With the regressor itself or, for a vector, with the part of the forces that has no parameter."""
        is_matrix = len(result.shape) == 2
        graph = Graph(
            list(self.inputs.values()), [casadi.jacobian(self.force, self.parameters) if is_matrix else self.known]
        )
        name, note = (
            ("form_regressor", "The regressor.") if is_matrix else ("known_forces", "The forces that are known.")
        )
        self._call(builder, name, note, graph, graph.outputs[0], shared.arguments, result)

    def dynamics(self, builder: Builder, arguments: dict[str, View]) -> View:
        """The mass matrix, with coriolis·v + gravity as a further row, from q, v, the parameters and any signals."""
        result, note = builder.declare("dynamics", (self.size + 1, self.size)), "The mass matrix, and then the bias."
        return self._call(builder, "plant_dynamics", note, self._dynamics, self._dynamics.outputs[0], arguments, result)

    @cached_property
    @keeping_interrupts()
    def _dynamics(self) -> Graph:
        mass = casadi.tril2symm(casadi.tril(self.mass))
        return Graph(list(self.inputs.values()), [casadi.vertcat(mass, self.bias.T)])

    @cached_property
    @keeping_interrupts()
    def _products(self) -> Graph:
        linear = casadi.jtimes(self.force, self.parameters, self.parameters) if self.has_known_part else self.force
        return Graph(list(self.inputs.values()), [linear, casadi.gradient(self.power, self.parameters)])

    @cached_property
    def _shared(self) -> list[int]:
        graph = self._products
        first, second = (set(graph.needed(values)) for values in graph.outputs)
        both = {position for position in first & second if graph.operands(position)}
        used = {operand for position in (first | second) - both for operand in graph.operands(position)}
        return sorted(both & (used | {position for values in graph.outputs for _, position in values}))

    def _call(
        self,
        builder: Builder,
        name: str,
        note: str,
        graph: Graph,
        values: list[Value],
        arguments: dict[str, View],
        result: View | None = None,
    ) -> View:
        """Calls a helper that fills the result. It is given only the arguments that it reads."""
        result, names = result or builder.declare("terms", (len(values),)), list(self.inputs)
        kept = {position: i for i, position in enumerate(self._shared)} if "terms" in arguments else {}
        needed = {graph.nodes[position] for position in graph.needed(values, kept)}
        read = {names[node[1]] for node in needed if node[0] == "input"} | ({"terms"} if kept else set())

        def write(result: View, **given: View) -> None:
            waves = _Waves(builder, graph, given.get("q"))

            def known(position: int) -> Expr | None:
                kind, *rest = graph.nodes[position]
                if position in kept:
                    return given["terms"][kept[position]]
                if kind == "input":
                    return given[names[rest[0]]][rest[1]] if names[rest[0]] in given else None
                return waves.value(position) if graph.nodes[position] in needed else None

            shape = tuple(size_of((each,)) for each in result.shape)
            for at, value in zip(np.ndindex(shape), graph.write(builder, values, known), strict=False):
                builder.assign(View(result.variable, at), value)

        builder.call(
            name, note, write, {key: view for key, view in arguments.items() if key in read} | {"result": result}
        )
        return result


def _power(lagrangian: sp.Expr, symbols: Mapping[sp.Symbol, Any], q: Any, v: Any, a: Any, w: Any, s: Any) -> Any:
    """sᵀ(M·a + C·w + g), by one pass through L that carries only the sums of derivatives that it needs.

    With D along a direction in q, each node is split by its degree in the velocities, and holds
        of degree 0, f:  f, D_v f, D_w f, D_s f
        of degree 1, x:  x(v), x(w), x(s), D_w x(s) − D_s x(w), D_v x(s) − D_s x(v), D_w x(v) + D_v x(w) + 2x(a)
        of degree 2, with Hessian B:  B(s, w), B(s, v), B(w, v), D_v B(s, w) + D_w B(s, v) − D_s B(w, v) + 2B(s, a)
    Taking each derivative on its own would cost twice the products.
    """
    zeros = casadi.SX.zeros

    def one_way(left: list[Any], right: list[Any]) -> list[Any]:
        """Half of the product rule."""
        (f, f_v, f_w, f_s), x, (g, y, b) = left[0].nz, left[1], right
        turned = casadi.vertcat(zeros(3), f_w * y[2] - f_s * y[1], f_v * y[2] - f_s * y[0], f_w * y[0] + f_v * y[1])
        total = x[3] * y[0] + x[4] * y[1] + x[5] * y[2] + f_v * b[0] + f_w * b[1] - f_s * b[2]
        pairs = casadi.vertcat(x[2] * y[1], x[2] * y[0], x[1] * y[0], total)
        return [f * g, f * y + turned, f * b + pairs]

    def add(left: list[Any], right: list[Any]) -> list[Any]:
        return [first + second for first, second in zip(left, right, strict=True)]

    def multiply(left: list[Any], right: list[Any]) -> list[Any]:
        steady, *moving = add(one_way(left, right), one_way(right, left))
        return [casadi.vertcat(left[0][0] * right[0][0], steady[1:]), *moving]

    @cache
    def parts(node: sp.Expr) -> list[Any]:
        if node.is_Add or node.is_Mul:
            return reduce(add if node.is_Add else multiply, map(parts, node.args))
        if node.is_Pow and node.exp == 2:
            return multiply(parts(node.base), parts(node.base))
        value = to_casadi(node, symbols)
        if casadi.depends_on(value, v):
            along = [casadi.jtimes(value, v, each) for each in (v, w, s, zeros(v.shape), zeros(v.shape), 2 * a)]
            return [zeros(4), casadi.vertcat(*along), zeros(4)]
        return [casadi.vertcat(value, *(casadi.jtimes(value, q, each) for each in (v, w, s))), zeros(6), zeros(4)]

    potential, _, kinetic = parts(lagrangian)
    return kinetic[3] / 2 - potential[3]


class _Waves:
    """The sines and cosines of all the coordinates, in one loop that vectorises."""

    def __init__(self, builder: Builder, graph: Graph, q: View | None) -> None:
        self.builder, self.graph, self.q = builder, graph, q

    def value(self, position: int) -> Expr | None:
        kind, *rest = self.graph.nodes[position]
        if not self.q or kind not in ("sin", "cos") or (angle := self.graph.nodes[rest[0]])[:2] != ("input", 0):
            return None
        return self._both[angle[2] + size_of(self.q.shape) * (kind == "sin")]

    @cached_property
    def _both(self) -> View:
        assert self.q
        turns = self.q * (1 / math.tau)
        return self.builder.let("cos_sin", Apply("cos_turns", self.builder.joined("turns", [turns, turns - 0.25])))
