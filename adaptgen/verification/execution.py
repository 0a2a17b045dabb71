"""Runs the step's program on symbols, to read off the continuous-time law that it samples.

Values are kept to first order in the sample time. An array along a bank's axis has one generic element,
and a sum along that axis is a new symbol, so nothing here depends on the number of features. A solver is
taken at its contract: its unknown moves at a rate for which the residual that it computes is zero.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.calculus import differentiator, partial_derivative
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import Auxiliary, symbol_array
from adaptgen.claims import Subject
from adaptgen.program import nodes
from adaptgen.program.nodes import SAMPLE_TIME, Axis, Expr, Scope, Variable, View
from adaptgen.program.operations import OPERATIONS
from adaptgen.program.statements import (
    Assign,
    Call,
    Comment,
    Declare,
    For,
    If,
    Return,
    Solver,
    Statement,
    variables_written,
)


class BankSums:
    """Sums over the features of a bank, as symbols."""

    def __init__(self) -> None:
        self.per_feature: set[sp.Symbol] = set()
        self.symbols: dict[sp.Expr, sp.Symbol] = {}
        self._varying: dict[sp.Basic, bool] = {}

    def generic(self, name: str, rows: tuple[int, ...]) -> Cells:
        cells = symbol_array(f"{name} of feature k", rows)[..., None]
        self.per_feature.update(cells.flat)
        return cells

    def total(self, summand: sp.Expr) -> sp.Expr:
        """Σₖ summand, with whatever does not depend on k moved outside."""
        terms = self._separate(summand).items()
        return sp.Add(*(self._symbol(inside) * outside for inside, outside in terms))

    def _symbol(self, summand: sp.Expr) -> sp.Symbol:
        return self.symbols.setdefault(summand, Auxiliary(f"bank sum {len(self.symbols)}", real=True))

    def _varies(self, node: sp.Basic) -> bool:
        if node not in self._varying:
            self._varying[node] = node in self.per_feature or any(map(self._varies, node.args))
        return self._varying[node]

    def _separate(self, node: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        if not self._varies(node):
            return {sp.S.One: node}
        if not (node.is_Add or node.is_Mul):
            return {node: sp.S.One}
        parts = [self._separate(arg) for arg in node.args]
        pairs = [pair for part in parts for pair in part.items()]
        if node.is_Mul:
            pairs = [(sp.S.One, sp.S.One)]
            for part in parts:
                pairs = [(a * c, b * d) for a, b in pairs for c, d in part.items()]
        collected = defaultdict(list)
        for inside, outside in pairs:
            collected[inside].append(outside)
        return {inside: sp.Add(*outsides) for inside, outsides in collected.items()}


@dataclass(frozen=True)
class Hazard:
    """A value that an operation needs to be "positive", "not negative" or "not zero" whenever the guard holds."""

    operation: str
    value: sp.Expr
    needs: str
    guard: sp.Basic
    is_certain: bool = True
    """Is the guard all that stands before the operation? Otherwise a condition could not be read."""


def _domain(operation: str, args: list[sp.Expr]) -> tuple[str, sp.Expr, str] | None:
    if operation == "pow" and args[1].is_Integer:
        return ("a power", args[0], "not zero") if args[1] < 0 else None
    if operation == "pow":
        return "a power", args[0], "not negative" if args[1].is_positive else "positive"
    value = args[-1]
    return {
        "div": ("a division", value, "not zero"),
        "ratio_or_zero": ("a division", value, "not zero"),
        "sqrt": ("a root", value, "not negative"),
        "log": ("a logarithm", value, "positive"),
        "tan": ("a tangent", sp.cos(value, evaluate=operation == "tan"), "not zero"),
        "asin": ("an arcsine", 1 - value**2, "not negative"),
        "acos": ("an arccosine", 1 - value**2, "not negative"),
        "atanh": ("an inverse tanh", 1 - value**2, "positive"),
        "acosh": ("an inverse cosh", value - 1, "not negative"),
    }[operation]


_PARTIAL = ("pow", "div", "ratio_or_zero", "sqrt", "log", "tan", "asin", "acos", "atanh", "acosh")


@dataclass(frozen=True)
class ContinuousLaw:
    rates: dict[sp.Symbol, sp.Expr]
    """Of estimates, of internal states and of the generic weights of banks."""
    results: dict[sp.Symbol, sp.Expr]
    """Controls and outputs."""
    weights: dict[Variable, Cells]
    sums: BankSums
    jumps: dict[sp.Symbol, sp.Expr]
    """How far each state moves in one sample, however short that is."""
    balances: dict[sp.Symbol, sp.Expr]
    """For each rate that a solver gives only implicitly, as a symbol, an expression that is zero."""
    given: dict[sp.Symbol, list[sp.Expr]]
    """What the step computes for each local that has a symbol of its own, such as a learned function's value."""
    hazards: list[Hazard]


def read_law(subject: Subject) -> ContinuousLaw:
    machine = _Machine(subject)
    named = [field for field in subject.step.fields if field in subject.symbols]
    before = {field: machine.value_of(field) for field in named}
    machine.run(subject.step.functions[0].body)
    rates, results, jumps = {}, {}, {}
    for field in named:
        if field.scope in (Scope.ESTIMATE, Scope.INTERNAL, Scope.LEARNING):
            for old, new in zip(before[field].flat, machine.values[field].flat, strict=True):
                start, slope = map(machine.written_out, machine.expand(new))
                # A jump that does not shrink with the sample time stays in the rate, and spoils the proof.
                rates[old], jumps[old] = slope + (start - old) / SAMPLE_TIME, start - old
        elif field.scope is Scope.OUTPUT:
            for symbol, value in zip(subject.symbols[field].flat, machine.values[field].flat, strict=True):
                results[symbol] = machine.written_out(machine.expand.start(value))
    for variable, symbols in subject.pushes.items():
        for symbol, push in zip(symbols.flat, machine.values[variable].flat, strict=True):
            start, slope = map(machine.written_out, machine.expand(push))
            rates[symbol] = slope + start / SAMPLE_TIME
    weights = {field: before[field][..., 0] for field in named if field.bank and not field.bank.filled}
    balances = {rate: machine.written_out(balance) for rate, balance in machine.balances.items()}
    return ContinuousLaw(rates, results, weights, machine.sums, jumps, balances, machine.computed, machine.hazards)


class _FirstOrder:
    """Expands in the sample time. The elements of an array share most of their parts, so each is expanded once."""

    def __init__(self) -> None:
        self._slope = differentiator(lambda symbol: sp.Integer(symbol == SAMPLE_TIME))
        self._at_zero: dict[sp.Basic, sp.Basic] = {SAMPLE_TIME: sp.S.Zero}

    def __call__(self, value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        start = self.start(value)
        return start, sp.S.Zero if start is value else self.start(self._slope(value))

    def truncated(self, value: sp.Expr) -> sp.Expr:
        start, slope = self(value)
        return start + SAMPLE_TIME * slope

    def start(self, node: sp.Basic) -> sp.Basic:
        if node not in self._at_zero:
            args = [self.start(arg) for arg in node.args]
            self._at_zero[node] = None if all(map(operator.is_, args, node.args)) else _applied(node.func, *args)
        return node if self._at_zero[node] is None else self._at_zero[node]


def _applied(function: Callable[..., sp.Basic], *args: sp.Basic) -> sp.Basic:
    """sympy takes milliseconds to decide that it cannot order the arguments of a maximum."""
    lazy = function in (sp.Max, sp.Min) and not all(arg.is_number for arg in args)
    return function(*args, evaluate=False) if lazy else function(*args)


def _sizes(shape: nodes.Shape) -> tuple[int, ...]:
    return tuple(1 if isinstance(size, Axis) else size for size in shape)


class _Machine:
    def __init__(self, subject: Subject) -> None:
        self.sums, self.expand = BankSums(), _FirstOrder()
        self.values = dict(subject.symbols)
        self.given = {variable for variable in subject.symbols if variable.scope is Scope.LOCAL}
        self.counters: dict[Variable, int] = {}
        self.computed: dict[sp.Symbol, list[sp.Expr]] = defaultdict(list)
        self.solved: dict[sp.Symbol, sp.Expr] = {}
        self.balances: dict[sp.Symbol, sp.Expr] = {}
        self.hazards: list[Hazard] = []
        self._guards: list[sp.Basic | None] = []
        self._unknowns = count()
        for variable in filter(lambda field: field.bank and not field.bank.filled, subject.step.fields):
            self.values[variable] = self._arbitrary(variable.name, variable)

    def value_of(self, variable: Variable) -> Cells:
        """Whatever has not been computed here, such as a table or a solver's scratch, is arbitrary."""
        if variable not in self.values:
            label = variable.name if variable.scope is not Scope.LOCAL else f"{variable.name} {next(self._unknowns)}"
            self.values[variable] = self._arbitrary(label, variable) if variable.meaning is None else variable.meaning
        return self.values[variable]

    def written_out(self, value: sp.Expr) -> sp.Expr:
        while self.solved and not self.solved.keys().isdisjoint(symbols_in(value)):
            value = value.xreplace(self.solved)
        return value

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Assign(target) if target.variable.scope is Scope.LEARNING and target.variable not in self.values:
                    pass  # a solver's own memory
                case Assign(target, value) if target.variable in self.given:
                    for symbol, cell in np.broadcast(self.values[target.variable], self._evaluate(value)):
                        self.computed[symbol].append(self.expand.start(cell))
                case Assign():
                    self._assign(statement)
                case For(counter, int(repeats), body, backwards=False):
                    for self.counters[counter] in range(repeats):
                        self.run(body)
                case If(body=[*_, Return(status)]) if status:
                    pass  # the claims are about samples that are accepted
                case If(condition, body, gate=True):
                    self._guards.append(self._condition(condition))
                    self.run(body)
                    self._guards.pop()
                case Solver(unknown=View() as unknown):
                    self._solve(statement, unknown)
                case Call():
                    for variable in variables_written([statement]):
                        self.values.pop(variable, None)
                case Solver() | Comment() | Declare():
                    pass
                case Return():
                    return
                case _:
                    raise nodes.ProgramError(f"the verifier cannot read {type(statement).__name__} here")

    def _arbitrary(self, label: str, variable: Variable) -> Cells:
        if variable.bank:
            return self.sums.generic(label, _sizes(variable.shape[:-1]))
        return symbol_array(label, _sizes(variable.shape))

    def _solve(self, solver: Solver, unknown: View) -> None:
        rates = self._arbitrary(f"rate {next(self._unknowns)}", unknown.variable)
        self.values[unknown.variable] = cells_of(self._evaluate(solver.near) + SAMPLE_TIME * rates)
        self.run(solver.defining)
        own = set(rates.flat)
        for rate, residual in zip(
            rates.flat, np.broadcast_to(self._evaluate(solver.residual), rates.shape).flat, strict=True
        ):
            start, slope = self.expand(residual)
            balance = self.written_out(slope + start / SAMPLE_TIME)
            alone = own.intersection(symbols_in(balance)) == {rate}
            if alone and rate not in symbols_in(factor := partial_derivative(balance, rate)):
                self.solved[rate] = -balance.xreplace({rate: sp.S.Zero}) / factor
            else:
                self.balances[rate] = balance

    def _assign(self, statement: Assign) -> None:
        target, value = statement.target, self._evaluate(statement.value)
        if statement.accumulate:
            value = cells_of(self._evaluate(target) + value)
        variable = target.variable
        updated = self.values[variable].copy() if variable in self.values else np.empty(_sizes(variable.shape), object)
        updated[self._index(target)] = map_cells(self.expand.truncated, value)
        self.values[variable] = updated

    def _index(self, view: View) -> tuple[Any, ...]:
        def position(entry: nodes.Index) -> object:
            if isinstance(entry, nodes.Counter):
                return self.counters[entry.variable] + entry.offset
            return slice(entry.start, entry.stop) if isinstance(entry, nodes.Span) else entry

        return (*map(position, view.index), ...)

    def _condition(self, test: Expr) -> sp.Basic | None:
        """None unless it is one relation between values that are known here."""
        is_known = all(map(self.values.__contains__, test.reads))
        if test.shape or not is_known or any(isinstance(node, nodes.Reduce) for node in test.walk()):
            return None
        value = self._evaluate(test).item()
        return self.expand.start(value) if isinstance(value, sp.logic.boolalg.Boolean) and not value.is_Symbol else None

    def _note(self, operation: str, args: list[Cells]) -> None:
        for cells in np.broadcast(*args, args[0]):
            operands = [self.expand.start(cell) for cell in cells[:-1]]
            if (found := _domain(operation, operands)) and not found[1].is_number:
                guards = [guard for guard in self._guards if guard is not None]
                guards += [sp.Ne(operands[0], 0, evaluate=False)] if operation == "ratio_or_zero" else []
                self.hazards.append(Hazard(*found, sp.And(*guards), None not in self._guards))

    def _evaluate(self, node: Expr) -> Cells:
        if isinstance(node, nodes.Number):
            return cells_of(node.value)
        if isinstance(node, View):
            return self.value_of(node.variable)[self._index(node)]
        check_time()
        if nodes.is_operation(node, "where") or nodes.is_operation(node, "select"):
            args, test = [self._evaluate(node.args[0])], self._condition(node.args[0])
            for branch, guard in zip(node.args[1:], (test, None if test is None else ~test), strict=True):
                self._guards.append(guard)
                args.append(self._evaluate(branch))
                self._guards.pop()
        else:
            args = [self._evaluate(arg) for arg in node.args]
        if isinstance(node, nodes.Stack):
            return np.stack(args)
        if isinstance(node, nodes.Transpose):
            return args[0].T
        if isinstance(node, nodes.Reduce) and node.operation == "add":
            return cells_of(sp.Add(*args[0].flat))
        if isinstance(node, nodes.Dot):
            left, right = args
            products = np.moveaxis(left.reshape(left.shape + (1,) * (right.ndim - 1)) * right, left.ndim - 1, 0)
            if isinstance(node.args[0].shape[-1], Axis):
                return map_cells(self.sums.total, products[0, ...])
            shape = products.shape[1:]
            return cells_of([sp.Add(*products[(slice(None), *at)]) for at in np.ndindex(shape)], shape)
        assert isinstance(node, nodes.Apply)
        if node.operation in _PARTIAL:
            self._note(node.operation, args)
        meaning, spread = OPERATIONS[node.operation].meaning, np.broadcast_arrays(*args)
        shape = spread[0].shape
        return cells_of([_applied(meaning, *(arg[at] for arg in spread)) for at in np.ndindex(shape)], shape)
