"""A step and its loop as C that advances several runs at once, one in each lane of a vector.

A value that differs between runs is an array of `parts` vectors, whose independent chains hide each other's latency.
Branches and loops become masks. What has no vector form, such as a library call or an index that differs between
runs, is done lane by lane in the plain printer's own words. No product is fused, so every run gives the bits that
it gives alone. The vectors are those of gcc and clang: this code is for simulation, and is never shipped.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count

import numpy as np

from adaptgen.backends import c_elementary, c_functions, c_trigonometry
from adaptgen.backends.c import CPrinter
from adaptgen.backends.lane_analysis import Variation, breaks
from adaptgen.backends.lane_loops import LaneLoops
from adaptgen.backends.printer import INDENT, Precision, Printed, operations_used, render
from adaptgen.program.builder import size_of
from adaptgen.program.cleanup import for_precision
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import Apply, Counter, Expr, Kind, Number, Scope, Variable, View
from adaptgen.program.operations import OPERATIONS, Precedence
from adaptgen.program.statements import (
    Assign,
    Break,
    Call,
    CallStep,
    Comment,
    Declare,
    For,
    Function,
    If,
    Program,
    Return,
    Statement,
    values_of,
    variables_read,
    walk,
)

# Past these, the lanes of all variables no longer fit in the nearest caches, and compiling takes longer than it saves.
_MOST_NUMBERS = 2000
_MOST_NODES = 20_000
_LONG_AXIS = 20  # the plain C fills its vectors along an estimate this long

_STATEMENTS = (Assign, Break, Call, CallStep, Comment, Declare, For, If, Return)
_INFIX = {"add": " + ", "add_halves": " + ", "mul": " * ", "div": " / "}
_FUNCTIONS = {"abs", "square", "cube", "sign", "heaviside", "max", "min", "max_inline", "min_inline", "index"}
_TESTS = {"lt", "le", "gt", "ge", "eq", "ne", "isfinite"}
_LOGIC = {"and", "or", "not"}
_CHOICES = {"where", "select"}
_IN_VECTORS = (Kind.REAL, Kind.INDEX)  # a double holds any int exactly
_LANE = "[lane__ / WIDTH__][lane__ % WIDTH__]"


class UnfitForLanesError(Exception):
    """The program must run one run at a time."""


def print_lanes(step: Program, loop: Program, shared: Container[str], void: Container[str], parts: int) -> str:
    """One file with NAME_lanes, NAME_instance_size, NAME_start and NAME_run, in float64.

    Each array argument has the runs as one more axis, its last, apart from those named in `shared`. Those in
    `void` are written with no mask, because they mean nothing for a run that is not active.
    """
    return _LanePrinter(for_precision(step, False), for_precision(loop, False), shared, void, parts).source()


@dataclass(frozen=True)
class _Region:
    mask: str


class _LanePrinter(CPrinter):
    has_else = False

    def __init__(self, step: Program, loop: Program, shared: Container[str], void: Container[str], parts: int) -> None:
        super().__init__(Program(step.name, [], [], []), Precision.FLOAT64, Precision.FLOAT64)
        self._parts, self._fields, self._constants = parts, step.fields, [*step.constants, *loop.constants]
        # Both programs may have a helper of the same name.
        self._names = {f: f"helper__{i}" for i, f in enumerate([*step.helpers, *loop.helpers])}
        self._names[step.functions[0]] = "step__"
        self._public, self._of_step = loop.functions, {*step.helpers, step.functions[0]}
        self._void = {each for function in self._public for each in function.parameters if each.name in void}
        self._require_fit([*self._names, *self._public])
        loops = LaneLoops(Namespace(step.names | loop.names))
        bodies = {function: loops.scalars(function.body) for function in (*self._names, *self._public)}
        self.statements = [statement for body in bodies.values() for statement in body]
        if sum(1 for s in walk(self.statements) for value in values_of(s) for _ in value.walk()) > _MOST_NODES:
            raise UnfitForLanesError
        self._read = variables_read(self.statements)
        self._bodies = bodies | {self._public[0]: [*self._first_values(), *bodies[self._public[0]]]}
        self._variation = Variation(
            (replace(function, body=body) for function, body in self._bodies.items()),
            (each for function in self._public for each in function.parameters if each.name in shared),
        )
        self._numbers = count()
        self._regions: list[_Region] = []
        self._loops: list[int] = []
        """How many regions are open in the body of each open loop."""
        self._homes: dict[Variable, int] = {}
        self._temporaries: set[Variable] = set()

    def _require_fit(self, functions: list[Function]) -> None:
        statements = [statement for function in functions for statement in walk(function.body)]
        written = {each.target.variable for each in statements if isinstance(each, Assign)}
        variables = {*self._fields, *(each for each in written if each.scope is Scope.LOCAL)}
        if (
            any(each.bank or each.narrow for each in (*self._fields, *self._constants))
            or any(size_of(each.shape[-1:]) >= _LONG_AXIS for each in self._fields if each.scope is Scope.ESTIMATE)
            or any(isinstance(each, Call) and each.function.is_method for each in statements)
            or sum(size_of(each.shape) for each in variables) > _MOST_NUMBERS
        ):
            raise UnfitForLanesError

    def _first_values(self) -> Iterator[Statement]:
        for field in self._fields:
            for at in [] if field.value is None else np.argwhere(field.value).tolist():
                value = self.value_of(field)[tuple(at)]
                yield Assign(View(field, tuple(at)), Number(float(value) if field.kind is Kind.REAL else int(value)))

    def source(self) -> str:
        used = operations_used(self.statements)
        return render(
            "lanes.c",
            name=self.program.name,
            parts=self._parts,
            constants=[self._constant(each) for each in self._constants if each in self._read],
            helpers=c_functions.definitions(used, self.precision)
            + c_elementary.definitions(used, self.precision, self.program.name)
            + c_trigonometry.definitions(used, self.precision, self.program.name, is_host=True),
            fields=[self._declarator(replace(each, name=_member(each))) for each in self._fields],
            private=[self._function(function) | {"name": name} for function, name in self._names.items()],
            public={function.name: self._function(function) for function in self._public},
        )

    def _function(self, function: Function) -> dict[str, object]:
        self._regions, self.has_own_sine = [_Region("live__")], function in self._of_step
        lines = self.block(self._bodies[function], 1)
        if function.result:
            lines += self._each_part(lambda part: f"{INDENT}result__[{part}] = {function.result.name}[{part}];")  # type: ignore[union-attr]
        parameters = [self._declarator(each).replace("[", "[restrict ", 1) for each in function.parameters]
        return {"parameters": parameters, "body": "\n".join(lines)}

    def _each_part(self, line: Callable[[int], str]) -> list[str]:
        return list(map(line, range(self._parts)))

    def _is_varying(self, variable: Variable) -> bool:
        return variable in self._temporaries or self._variation.is_varying(variable)

    def _declarator(self, variable: Variable) -> str:
        if not self._is_varying(variable):
            return self.declarator(variable)
        if variable.kind not in _IN_VECTORS:
            return f"{self.declarator(variable)}[{self._parts}][WIDTH__]"
        return f"vector__ {variable.name}" + "".join(f"[{size}]" for size in (*variable.shape, self._parts))

    # One lane, or a value that all runs share, in the plain printer's words.

    def _whole(self, view: View) -> str:
        variable = view.variable
        name = f"self->{_member(variable)}" if variable in self._fields else variable.name
        return name + "".join(f"[{self.counter(i) if isinstance(i, Counter) else i}]" for i in view.index)

    def _place(self, view: View) -> str:
        return self._whole(view) + _LANE * self._is_varying(view.variable)

    def read(self, view: View) -> Printed:
        if view.variable.kind is Kind.INDEX and self._is_varying(view.variable):
            return f"(int){self._place(view)}", Precedence.SIGN
        return self._place(view), Precedence.ATOM

    def counter(self, index: Counter) -> str:
        return self.text(index.variable.view) + f" + {index.offset}" * bool(index.offset)

    def _scalar(self, statement: Assign) -> str:
        variable, value = statement.target.variable, statement.value
        if variable.kind is not Kind.REAL and isinstance(value, Number):
            text = str(value.value) + "u" * (variable.kind not in _IN_VECTORS)
        else:
            text = f"(int)({self.text(value)})" if variable.kind is Kind.INDEX else self.text(value)
        return f"{self._place(statement.target)} {'+=' if statement.accumulate else '='} {text};"

    def _lane_by_lane(self, statement: Assign) -> str:
        return f"EACH_LANE__({self._regions[-1].mask}) {self._scalar(statement)}"

    # All lanes at once.

    def _differs(self, node: Expr) -> bool:
        return any(map(self._is_varying, node.reads))

    def _needs_lanes(self, node: Expr) -> bool:
        """Does it hold an index that differs between runs, or an integer that no double holds?"""
        views = (each for each in node.walk() if isinstance(each, View) and self._differs(each))
        return any(
            view.variable.kind not in _IN_VECTORS or any(map(self._is_varying, view.reads - {view.variable}))
            for view in views
        )

    def _has_vector_form(self, node: Expr) -> bool:
        if not isinstance(node, Apply) or (node.operation == "div" and _is_integer(node.args[0])):
            return isinstance(node, View | Number)
        return any(node.operation in known for known in (_INFIX, _FUNCTIONS, _TESTS, _LOGIC, _CHOICES, ("neg", "real")))

    def _temporary(self, lines: list[str]) -> View:
        variable = Variable(f"term__{next(self._numbers)}", (), Scope.LOCAL)
        self._temporaries.add(variable)
        lines.append(f"{self._declarator(variable)} = {{{{0}}}};")
        return variable.view

    def _vectorised(self, node: Expr, lines: list[str]) -> Expr:
        """With each part that has no vector form computed beforehand, by statements that are added to `lines`."""
        if not self._differs(node):
            return node
        # A choice may guard an index, so nothing is moved out of one that is done lane by lane.
        guards = isinstance(node, Apply) and (node.operation in _CHOICES or node.operation in _LOGIC)
        stays = guards or not self._has_vector_form(node) or isinstance(node, View) or _is_integer(node)
        if not (stays and self._needs_lanes(node)) and not any(_is_wide(arg) for arg in node.args):
            if self._has_vector_form(node):
                return node.with_args(tuple(self._vectorised(arg, lines) for arg in node.args))
            node = node.with_args(tuple(self._named(arg, lines) for arg in node.args))
        lines.append(self._lane_by_lane(Assign(result := self._temporary(lines), node)))
        return result

    def _named(self, node: Expr, lines: list[str]) -> Expr:
        if _is_integer(node) or not (node := self._vectorised(node, lines)).args or not self._differs(node):
            return node
        return self._copy(node, lines)

    def _copy(self, node: Expr, lines: list[str]) -> View:
        name = self._temporary(lines)
        lines += self._each_part(lambda part: f"{self._value(name, part)} = {self._value(node, part)};")
        return name

    def _value(self, node: Expr, part: int) -> str:
        if not self._differs(node):
            return f"all__({self.text(node)})"
        if isinstance(node, View):
            return f"{self._whole(node)}[{part}]"
        assert isinstance(node, Apply)
        if node.operation in _TESTS or node.operation in _LOGIC:
            return f"pick__({self._test(node, part)}, all__(1.0), all__(0.0))"
        if node.operation in _CHOICES:
            test, yes, no = node.args
            return f"pick__({self._test(test, part)}, {self._value(yes, part)}, {self._value(no, part)})"
        args = [self._value(arg, part) for arg in node.args]
        if node.operation in _FUNCTIONS:
            return f"{node.operation}__({', '.join(args)})"
        return f"({'-' * (node.operation == 'neg')}{_INFIX.get(node.operation, '').join(args)})"

    def _test(self, node: Expr, part: int, among: str = "EVERY__") -> str:
        """The mask of the lanes that pass, among those of another mask."""
        operation = node.operation if isinstance(node, Apply) else ""
        if not self._differs(node):
            return f"(({self.text(node)}) ? {among} : NONE__)"
        if operation == "and":
            # Two chains, each of whose comparisons takes the last one's mask for nothing.
            chains = (node.args[first::2] for first in (0, 1))
            return f"({' & '.join(reduce(lambda mask, arg: self._test(arg, part, mask), c, among) for c in chains)})"
        if operation in _LOGIC:
            return f"({among} & {'~' * (operation == 'not')}({' | '.join(self._test(arg, part) for arg in node.args)}))"
        if operation in _TESTS:
            return f"{operation}__({among}, {', '.join(self._value(arg, part) for arg in node.args)})"
        return f"ne__({among}, {self._value(node, part)}, all__(0.0))"

    # Statements.

    def statement(self, statement: Statement, depth: int) -> Iterator[str]:
        if not isinstance(statement, _STATEMENTS):
            raise UnfitForLanesError
        return (INDENT * depth + line for line in self._lines(statement))

    def _lines(self, statement: Statement) -> list[str]:
        match statement:
            case Declare(variable):
                self._homes[variable] = len(self._regions)
                # Lanes outside a mask are computed too, and what memory happens to hold could be slow.
                return [f"{self._declarator(variable)} = {{0}};"]
            case Assign():
                return self._assign(statement)
            case If():
                return self._branch(statement)
            case For():
                return self._loop(statement)
            case Break():
                return self._leave(self._loops[-1], "break;")
            case Return(status):
                mask, number = self._regions[-1].mask, f"all__({status.value})"
                stores = self._each_part(
                    lambda part: f"result__[{part}] = pick__({mask}[{part}], {number}, result__[{part}]);"
                )
                return stores + self._leave(1, "return;")
            case CallStep(status):
                return [f"step__(self, {self._regions[-1].mask}, {status.name});"]
            case Call(function, arguments, result):
                return self._call(function, arguments, result)
        return []

    def _call(self, function: Function, arguments: tuple[View, ...], result: Variable | None) -> list[str]:
        lines: list[str] = []
        passed = ["self", self._regions[-1].mask, self._whole(result.view if result else self._temporary(lines))]
        for each in arguments:
            if each.variable.kind not in _IN_VECTORS or (each.shape and self._needs_lanes(each)):
                raise UnfitForLanesError
            # C passes a scalar by value, and every parameter has lanes.
            passed.append(self._whole(each if each.shape else self._copy(self._vectorised(each, lines), lines)))
        return [*lines, f"{self._names[function]}({', '.join(passed)});"]

    def _assign(self, statement: Assign) -> list[str]:
        target, variable, lines = statement.target, statement.target.variable, list[str]()
        if variable in self._fields and variable not in self._read:
            return []
        if not self._is_varying(variable):
            return [self._scalar(statement)]
        if self._needs_lanes(target):
            return [self._lane_by_lane(statement)]
        value = statement.value
        if variable.kind is Kind.INDEX and not (_is_integer(value) or isinstance(value, Number)):
            value = Apply("index", value)
        value = self._vectorised(Apply("add", target, value) if statement.accumulate else value, lines)
        # Runs that are outside a variable's own region never read it. Inputs are written afresh for each step.
        is_free = (
            self._homes.get(variable) == len(self._regions) or variable.scope is Scope.INPUT or variable in self._void
        )
        for part in range(self._parts):
            place, new = self._value(target, part), self._value(value, part)
            lines.append(
                f"{place} = {new if is_free else f'pick__({self._regions[-1].mask}[{part}], {new}, {place})'};"
            )
        return lines

    def _new_mask(self, test: Expr | None) -> tuple[str, list[str]]:
        """Of the runs in the present region that pass the test."""
        outer, mask, lines = self._regions[-1].mask, f"mask__{next(self._numbers)}", list[str]()
        tested = test and self._vectorised(test, lines)
        parts = self._each_part(
            lambda part: self._test(tested, part, f"{outer}[{part}]") if tested else f"{outer}[{part}]"
        )
        return mask, [*lines, f"mask__ {mask}[{self._parts}] = {{{', '.join(parts)}}};"]

    def _within(self, region: _Region | None, body: list[Statement], is_loop: bool = False) -> list[str]:
        self._regions += [region] if region else []
        self._loops += [len(self._regions)] * is_loop
        lines = self.block(body, 1)
        del self._loops[len(self._loops) - is_loop :], self._regions[len(self._regions) - bool(region) :]
        return lines

    def _branch(self, branch: If) -> list[str]:
        if not self._variation.is_region(branch):
            return [f"if ({self.text(branch.condition)}) {{", *self._within(None, branch.body), "}"]
        mask, lines = self._new_mask(branch.condition)
        body = self._within(_Region(mask), branch.body)
        if any(isinstance(each, Return) for each in walk(branch.body)):
            body.append(f"{INDENT}if (!any__(live__)) return;")
        if breaks(branch.body):
            body.append(f"{INDENT}if (!any__({self._regions[self._loops[-1] - 1].mask})) break;")
        return [*lines, f"if (any__({mask})) {{", *body, "}"]

    def _loop(self, loop: For) -> list[str]:
        name, last = loop.counter.name, loop.count if isinstance(loop.count, Expr) else Number(size_of((loop.count,)))
        head = f"for (int {name} = 0; {name} < {self.text(last)}; ++{name}) {{"
        if isinstance(loop.count, int):
            passes = (
                f"{name} = {loop.count - 1}; {name} >= 0; --"
                if loop.backwards
                else f"{name} = 0; {name} < {loop.count}; ++"
            )
            head = f"for (int {passes}{name}) {{"
        if not self._variation.is_region(loop):
            return [head, *self._within(None, loop.body, is_loop=True), "}"]
        mask, lines = self._new_mask(None)
        body = loop.body
        if self._differs(last):
            head, body = f"for (int {name} = 0;; ++{name}) {{", [If(~(loop.counter.view < last), [Break()]), *body]
        return [*lines, head, *self._within(_Region(mask), body, is_loop=True), "}"]

    def _leave(self, regions: int, alone: str) -> list[str]:
        """Takes the runs of the present region out of all from the `regions`-th inward."""
        *outer, inner = self._regions[regions - 1 :]
        if not outer:
            return [alone]
        masks = [region.mask for region in (*outer, inner)]
        return [f"{mask}[{part}] &= ~{inner.mask}[{part}];" for mask in masks for part in range(self._parts)]


def _member(field: Variable) -> str:
    return f"{field.scope.name.lower()}__{field.name}"


def _is_wide(node: Expr) -> bool:
    return any(each.kind not in _IN_VECTORS for each in node.reads) and _is_integer(node)


def _is_integer(node: Expr) -> bool:
    """Might C compute it in integers?"""
    if not isinstance(node, Apply):
        return isinstance(node, View) and node.variable.kind is not Kind.REAL
    if node.operation in ("index", *_TESTS, *_LOGIC):
        return True
    operands = [arg for arg in node.args[node.operation in _CHOICES :] if not isinstance(arg, Number)]
    is_arithmetic = OPERATIONS[node.operation].precedence is not Precedence.ATOM and node.operation != "real"
    return is_arithmetic and bool(operands) and all(map(_is_integer, operands))
