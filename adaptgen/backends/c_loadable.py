"""A step whose tables are loaded into its instance at run time, so that another seed needs no new compilation."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from adaptgen.backends.bank_fusion import FusedLoops
from adaptgen.backends.printer import MEMBERS, Precision, constant_value, render
from adaptgen.program.cleanup import for_precision
from adaptgen.program.nodes import Expr, Kind, ProgramError, Scope, Variable, View
from adaptgen.program.statements import Block, Call, Function, Program, Statement, Support, variables_read, with_values

_LEARNED = (Scope.ESTIMATE, Scope.LEARNING)


class Loadable:
    """`program` is the step without its tables. `NAME_load(instance, bytes)` follows `NAME_init`, and fills them."""

    def __init__(self, step: Program, precision: Precision, settable: Container[Variable]) -> None:
        """The first values of fields are loaded too, apart from those that are `settable` in another way."""
        self._precision, step = precision, for_precision(step, precision is Precision.FLOAT32)
        staying = variables_read([statement for each in (*step.helpers, *step.actions) for statement in each.body])
        tables = [each for each in step.constants if each.meaning is None and each not in staying]
        # Banks first, where they start on a cache line as often as can be.
        tables.sort(key=lambda each: not each.bank)
        self._moved = {each: replace(each, scope=Scope.LEARNING, value=None) for each in tables}
        self._methods: dict[Function, Function] = {}
        for method in step.methods:
            self._methods[method] = replace(method, body=self._rewritten(method.body))
        self.program = replace(
            step,
            fields=[*self._moved.values(), *step.fields],
            constants=[each for each in step.constants if each not in self._moved],
            functions=[replace(each, body=self._rewritten(each.body)) for each in step.functions],
            methods=list(self._methods.values()),
            snapshot=None,
        )
        started = (f for f in step.fields if f.scope in _LEARNED and f.value is not None and f not in settable)
        self._loaded = [
            *tables,
            *(f for f in started if f.kind in (Kind.REAL, Kind.TICKS) and not f.bank),
        ]

    def loader(self) -> str:
        """C that must follow the controller's header."""
        members = [f"{MEMBERS[self._moved.get(each, each).scope]}.{each.name}" for each in self._loaded]
        return render("loader.c", name=self.program.name, members=members)

    def content(self, step: Program) -> bytes:
        """What to load, to get this step of the same model with other seeds."""
        blocked = FusedLoops(step).blocked
        twins = {(each.scope, each.name): each for each in (*step.fields, *step.constants)}
        # What only a reset reads is first values, which are loaded over.
        read = variables_read([s for each in replace(self.program, actions=[]).everything for s in each.body])
        for each in (*filter(read.__contains__, self.program.constants), *self._loaded):
            twin = twins[each.scope, each.name]
            is_alike = each in self._loaded or np.array_equal(
                constant_value(each, self._precision), constant_value(twin, self._precision)
            )
            if twin.shape != each.shape or not is_alike:
                raise ProgramError(f"a seed has changed {each.name} in a way that cannot be loaded")
        parts = []
        for each in (twins[loaded.scope, loaded.name] for loaded in self._loaded):
            kind = "uint64" if each.kind is Kind.TICKS else "float32" if each.narrow else self._precision.value
            parts.append(constant_value(blocked.get(each, each), self._precision).astype(kind).tobytes())
        return b"".join(parts)

    def _rewritten(self, body: list[Statement]) -> list[Statement]:
        return list(map(self._statement, body))

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Support):
            return Support(self._value(statement.condition))
        if isinstance(statement, Call):
            function = self._methods.get(statement.function, statement.function)
            return replace(statement, function=function, arguments=tuple(map(self._view, statement.arguments)))
        if isinstance(statement, Block):
            statement = replace(statement, body=self._rewritten(statement.body))
        return with_values(statement, self._value)

    def _value(self, node: Expr) -> Expr:
        if node.reads.isdisjoint(self._moved):
            return node
        return self._view(node) if isinstance(node, View) else node.with_args(tuple(map(self._value, node.args)))

    def _view(self, view: View) -> View:
        return View(self._moved.get(view.variable, view.variable), view.index)
