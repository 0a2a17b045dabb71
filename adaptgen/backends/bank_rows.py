"""A bank's pass for a core without vector units: one row of each array for a feature, and sums kept in registers."""

from collections import Counter as Tally
from dataclasses import replace
from itertools import groupby

import numpy as np

from adaptgen.backends.bank_fusion import Layout, inlined, rows_of, table_name
from adaptgen.backends.loops import Loops, Position
from adaptgen.program import nodes
from adaptgen.program.builder import size_of
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import ZERO, Apply, Axis, Counter, Dot, Expr, Kind, Reduce, Scope, Stack, Variable, View
from adaptgen.program.statements import Assign, If, Program, Statement, Support, bank_of, variables_written

_WRITTEN_OUT = 8  # elements. At -O2 gcc leaves even a short loop rolled, and its arrays in memory.


class RowLoops(Loops):
    has_vectors = False
    written_out = _WRITTEN_OUT

    def __init__(self, program: Program, has_fpu: bool) -> None:
        super().__init__(Namespace(program.names))
        self.has_fpu = has_fpu
        self.layouts: dict[Axis, Layout] = {}
        self.blocked: dict[Variable, Variable] = {}
        for variable in (*program.fields, *program.constants):
            if axis := variable.bank:
                if axis not in self.layouts:
                    prefix = f"{program.name}_{axis.name}".upper()
                    self.layouts[axis] = Layout(Axis(self.names.fresh(f"{prefix}_FEATURES"), axis.size), None)
                self.blocked[variable] = replace(
                    variable,
                    name=table_name(self.names, program, variable),
                    shape=(self.layouts[axis].blocks, *variable.shape[:-1]),
                    value=None if variable.value is None else np.moveaxis(variable.value, -1, 0),
                )
        self._feature = self.local("feature", kind=Kind.INDEX).variable
        self._writes = Tally(variables_written([statement for each in program.functions for statement in each.body]))
        self._zeros: set[Expr] = set()
        self._own: dict[Variable, Variable] = {}

    def add_all(self, statements: list[Statement]) -> None:
        for axis, run in groupby(statements, bank_of):
            if axis is None:
                super().add_all(list(run))
            else:
                self._pass(axis, [statement for statement in run if isinstance(statement, Assign | Support)])

    def select(self, variable: Variable, at: Position) -> Expr:
        if variable in self.blocked:
            return View(
                self.blocked[variable], (at[-1] if isinstance(at[-1], Counter) else Counter(self._feature), *at[:-1])
            )
        return View(self._own[variable], at[:-1]) if variable.bank else super().select(variable, at)

    def store(self, statement: Assign, at: Position) -> None:
        super().store(statement, at)
        stored, variable = self.block[-1], statement.target.variable
        is_fixed = variable.scope is Scope.LOCAL and self._writes[variable] == 1 and isinstance(statement.value, Stack)
        if is_fixed and isinstance(stored, Assign) and stored.value == ZERO and len(variable.shape) == 2:
            self._zeros.add(stored.target)

    def product(self, node: Dot, at: Position, k: int | Counter) -> Expr:
        """A compiler must multiply by the zeros of a matrix, in case the other factor is not finite."""
        term = super().product(node, at, k)
        return ZERO if nodes.is_operation(term, "mul") and not self._zeros.isdisjoint(term.args) else term

    def element(self, node: Expr, at: Position) -> Expr:
        """A comparison in floating point costs four instructions, so all the tests for finiteness share one."""
        if not (self.has_fpu and nodes.is_operation(node, "and")) and not (self.has_fpu and _finite_array(node)):
            return super().element(node, at)
        tests = node.args if nodes.is_operation(node, "and") else (node,)
        arrays = {test: array for test in tests if (array := _finite_array(test))}
        taints = [
            Apply("taint", self.element(array, index))
            for array in arrays.values()
            for index in np.ndindex(*map(nodes.extent, array.shape))
        ]
        kept = [self.element(test, at) for test in tests if test not in arrays]
        return nodes.all_of(*([Apply("eq", nodes.add(*taints), ZERO)] if taints else []), *kept)

    def _pass(self, axis: Axis, run: list[Assign | Support]) -> None:
        tops: dict[View, View] = {}
        for statement in run:
            if isinstance(statement, Assign) and not statement.target.bank:
                self.add(Assign(statement.target, ZERO))
                if isinstance(statement.value, Reduce) and statement.value.operation == "argmax":
                    tops[statement.target] = self.local(f"{statement.target.variable.name}_top")
                    self.block.append(Assign(tops[statement.target], ZERO))
        with self.loop(axis.filled.view if axis.filled else self.layouts[axis].blocks, self._feature) as feature:
            self._visit(run, feature, tops)
        self._own.clear()

    def _visit(self, run: list[Assign | Support], feature: Counter, tops: dict[View, View]) -> None:
        for position, statement in enumerate(run):
            if isinstance(statement, Support):
                condition = self.element(statement.condition, (feature,))
                with self.nested() as body:
                    self._visit(run[position + 1 :], feature, tops)
                self.block.append(If(condition, body))
                return
            variable = statement.target.variable
            if variable.bank and variable.scope is Scope.LOCAL and variable not in self._own:
                self._own[variable] = replace(variable, shape=variable.shape[:-1])
                self.declare(self._own[variable])
            self._update(replace(statement, value=inlined(statement.value, roots=False)), feature, tops)

    def _update(self, statement: Assign, feature: Counter, tops: dict[View, View]) -> None:
        target, value = statement.target, statement.value

        def visit(row: Position) -> None:
            if target.bank:
                self.store(statement, (*row, feature))
                return
            term = (
                self.product(value, row, feature) if isinstance(value, Dot) else self.element(value.args[0], (feature,))
            )
            if target in tops:
                better: list[Statement] = [Assign(target, feature.variable.view), Assign(tops[target], term)]
                self.block.append(If(term > tops[target], better))
            else:
                self.block.append(Assign(View(target.variable, row), term, accumulate=True))

        self.each(rows_of(statement), size_of(rows_of(statement)) <= _WRITTEN_OUT, visit)


def _finite_array(test: Expr) -> View | None:
    """The short array or the scalar that this tests for being finite."""
    inner = test.args[0] if isinstance(test, Reduce) and test.operation == "and" else test
    if nodes.is_operation(inner, "isfinite") and isinstance(array := inner.args[0], View) and not test.shape:
        return array if size_of(array.shape) <= _WRITTEN_OUT else None
    return None
