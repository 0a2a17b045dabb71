"""A program run directly in numbers of any precision, to hold the printed targets against."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from numpy.typing import NDArray

from adaptgen.backends.printer import Precision, constant_value
from adaptgen.program import nodes
from adaptgen.program.cleanup import for_precision
from adaptgen.program.nodes import Expr, Kind, Scope, Status, Variable, View
from adaptgen.program.operations import OPERATIONS
from adaptgen.program.statements import Assign, Break, Call, Declare, For, If, Program, Return, Solver, Statement

Numbers = NDArray[Any]


def _uniform(stream: int, index: Any) -> Any:
    bits = (int(stream) + int(index) + 1) * 0x9E3779B97F4A7C15 % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return (mpmath.mpf(bits >> 41) + 0.5) / 2**23


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: mpmath.nan if mpmath.isnan(a) or mpmath.isnan(b) else choose(a, b)


# Every other operation is its meaning in sympy, turned into mpmath.
_DIRECT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "add_halves"), lambda *terms: sum(terms[1:], terms[0])),
    **dict.fromkeys(("max", "max_inline"), _extreme(max)),
    **dict.fromkeys(("where", "select"), lambda test, yes, no: yes if test else no),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg")},
    "mul": lambda *factors: reduce(operator.mul, factors),
    "div": lambda a, b: mpmath.mpf(a) / b if b else a * mpmath.inf,
    "ratio_or_zero": lambda a, b: _DIRECT["div"](a, b) if a else a,
    "heaviside": lambda a, at_zero: 1 if a > 0 else 0 if a < 0 else a + at_zero,
    "min": _extreme(min),
    "and": lambda *tests: all(tests),
    "or": lambda *tests: any(tests),
    "not": operator.not_,
    "isfinite": lambda a: abs(a) <= np.finfo(float).max,
    "uniform": _uniform,
    "real": mpmath.mpf,
    "index": int,
    "nan": lambda: mpmath.nan,
}


@cache
def _function(name: str, arity: int) -> Callable[..., Any]:
    if name in _DIRECT:
        return _DIRECT[name]
    arguments = sp.symbols(f"a:{arity}", real=True)
    function = sp.lambdify(arguments, OPERATIONS[name].meaning(*arguments), "mpmath")

    def real(*values: Any) -> Any:
        try:
            result = function(*map(mpmath.mpf, values))
        except (ZeroDivisionError, OverflowError, ValueError):
            return mpmath.nan
        return mpmath.nan if isinstance(result, mpmath.mpc) else result

    return real


class Interpreter:
    """The float64 program, with its constants and tolerances, in whatever precision mpmath has at the time."""

    def __init__(self, program: Program) -> None:
        self.program = for_precision(program, single=False)
        self.values: dict[Variable, Numbers] = {}
        self.operations = 0

    def step(self, inputs: dict[Variable, NDArray[np.float64]]) -> Status:
        self.values |= {variable: _numbers(value) for variable, value in inputs.items()}
        status = self._run(self.program.functions[0].body)
        assert isinstance(status, Status)
        if status in nodes.REJECTED:
            self._run(self.program.functions[1].body)
        return status

    def array(self, variable: Variable) -> Numbers:
        if variable not in self.values:
            first = constant_value(variable, Precision.FLOAT64)
            self.values[variable] = _numbers(first) if variable.kind is Kind.REAL else np.array(int(first), object)
        return self.values[variable]

    def _run(self, statements: Sequence[Statement]) -> Status | Break | None:
        for statement in statements:
            ending = None
            match statement:
                case Assign(target, value, accumulate):
                    self._assign(
                        target, self._evaluate(target) + self._evaluate(value) if accumulate else self._evaluate(value)
                    )
                case If(condition, body):
                    ending = self._run(body) if self._evaluate(condition) else None
                case Solver(body):
                    ending = self._run(body)
                case For():
                    ending = self._repeat(statement)
                case Call():
                    self._call(statement)
                case Break() | Return():
                    return statement.status if isinstance(statement, Return) else statement
                case Declare(variable):
                    self.values.pop(variable, None)
            if ending is not None:
                return ending
        return None

    def _repeat(self, loop: For) -> Status | None:
        count = int(self._evaluate(loop.count)) if isinstance(loop.count, Expr) else nodes.extent(loop.count)
        for index in reversed(range(count)) if loop.backwards else range(count):
            self.values[loop.counter] = np.array(index, object)
            if (ending := self._run(loop.body)) is not None:
                return ending if isinstance(ending, Status) else None
        return None

    def _call(self, call: Call) -> None:
        for parameter, argument in zip(call.function.parameters, call.arguments, strict=True):
            self.values[parameter] = self.array(argument.variable)[self._index(argument)]
        self._run(call.function.body)
        if call.result and call.function.result:
            self.values[call.result] = self.array(call.function.result).copy()

    def _assign(self, target: View, value: Any) -> None:
        if target.variable.scope is Scope.LOCAL and target.bank and not target.index:
            self.values[target.variable] = np.array(value, object)
            if target.bank.filled or self.values[target.variable].shape == tuple(map(nodes.extent, target.shape)):
                return
            del self.values[target.variable]
        self.array(target.variable)[self._index(target)] = value if target.variable.kind is Kind.REAL else int(value)

    def _index(self, view: View) -> tuple[Any, ...]:
        def position(entry: nodes.Index) -> object:
            if isinstance(entry, nodes.Counter):
                return int(self.array(entry.variable)) + entry.offset
            return slice(entry.start, entry.stop) if isinstance(entry, nodes.Span) else entry

        in_use = [slice(int(self.array(view.bank.filled)))] if view.bank and view.bank.filled else []
        return (*map(position, view.index), ..., *in_use)

    def _evaluate(self, node: Expr) -> Any:
        if isinstance(node, nodes.Number):
            return mpmath.mpf(float(node.value))
        if isinstance(node, View):
            return self.array(node.variable)[self._index(node)][()]
        if nodes.is_operation(node, "where"):
            return self._evaluate(node.args[1 if self._evaluate(node.args[0]) else 2])
        args = [self._evaluate(arg) for arg in node.args]
        self.operations += max((np.size(arg) for arg in args), default=1)
        if isinstance(node, nodes.Dot):
            return np.dot(*args)
        if isinstance(node, nodes.Stack | nodes.Transpose):
            return np.array(args, object) if isinstance(node, nodes.Stack) else args[0].T
        if isinstance(node, nodes.Reduce):
            flat = list(np.ravel(args[0]))
            ways = {"and": all, "add": sum, "max": lambda each: reduce(_DIRECT["max"], each), "argmax": np.argmax}
            return ways[node.operation](flat)  # type: ignore[operator]
        assert isinstance(node, nodes.Apply)
        function = _function(node.operation, len(args))
        return np.frompyfunc(function, len(args), 1)(*args) if node.shape else function(*args)


def _numbers(values: NDArray[np.float64]) -> Numbers:
    return (
        np.asarray(np.frompyfunc(mpmath.mpf, 1, 1)(values), object)
        if values.any()
        else np.full(values.shape, mpmath.mpf(0), object)
    )
