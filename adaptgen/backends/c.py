"""The C99 printer: no heap, no mutable globals, and nothing beyond libm."""

from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adaptgen.backends import c_elementary, c_functions, c_trigonometry, snapshots
from adaptgen.backends.bank_fusion import BlocksInUse, FusedLoops, SplitIndex
from adaptgen.backends.bank_rows import RowLoops
from adaptgen.backends.c_functions import literals, spell
from adaptgen.backends.cores import Core
from adaptgen.backends.loop_merging import merge_loops
from adaptgen.backends.loops import ArrayTest
from adaptgen.backends.printer import (
    INDENT,
    MEMBERS,
    WIDTH,
    Precision,
    Printed,
    Printer,
    comment_text,
    fill,
    operations_used,
    render,
    wrap,
)
from adaptgen.program import nodes
from adaptgen.program.nodes import Apply, Axis, Counter, Expr, Kind, Number, Scope, Variable, View
from adaptgen.program.operations import Operation, Precedence
from adaptgen.program.statements import (
    Assign,
    Break,
    Call,
    CallStep,
    Declare,
    For,
    Function,
    If,
    Program,
    Return,
    Statement,
    values_of,
    variables_read,
    variables_written,
    walk,
)


def print_controller(
    program: Program,
    precision: Precision,
    banner: Sequence[str],
    dt: float,
    core: Core | None = None,
    kind: "type[CPrinter] | None" = None,
) -> dict[str, str]:
    """The header, the step, any tables and the snapshots' code, by file name."""
    printer = (kind or CPrinter)(program, precision, precision, core)
    loops = printer.loops
    tables = [loops.blocked[constant] for constant in program.constants if constant.bank]
    shared = printer.shared() | {
        "banner": [line for text in banner for line in fill(text, WIDTH - 3)],
        "dt": printer.number(dt),
        "real": spell("$real", precision),
        "is_host": core is None,
        "banks": [{"axis": axis, "layout": layout} for axis, layout in loops.layouts.items()],
        "inputs": printer.members(Scope.INPUT),
        "parts": {member: printer.members(scope) for scope, member in MEMBERS.items()},
        "has_rare": any(function.rare for function in program.helpers),
        "rejects": any(isinstance(s, Return) and s.status in nodes.REJECTED for s in walk(program.functions[0].body)),
        "statuses": printer.warnings(),
        "methods": [printer.method(method) for method in program.methods],
        "actions": [printer.action(action) for action in printer.program.actions],
        "first_values": list(printer.first_values()),
        "table_declarations": [printer.declarator(table) for table in tables],
        "snapshot": program.snapshot and snapshots.for_c(program.snapshot, loops.layouts, precision),
    }
    files = {f"{program.name}.{end}": render(f"controller.{end}", **shared) for end in ("h", "c")}
    if tables:
        definitions = [
            {"note": table.note, "declarator": printer.declarator(table), "value": printer.initialiser(table)}
            for table in tables
        ]
        files[f"{program.name}_tables.c"] = render("tables.c", **shared, tables=definitions)
    if program.snapshot:
        files[f"{program.name}_snapshot.c"] = render("snapshot.c", **shared)
    return files


def print_simulation(program: Program, controller: Precision) -> str:
    return render("simulation.c", **CPrinter(program, Precision.FLOAT64, controller).shared())


class CPrinter(Printer):
    def __init__(self, program: Program, precision: Precision, controller: Precision, core: Core | None = None) -> None:
        super().__init__(program, precision, controller)
        self.core = core
        # A simulated command that switches on the sign of a sine must switch as it does in numpy.
        self.has_own_sine = not any(isinstance(s, CallStep) for each in program.functions for s in walk(each.body))
        self.loops = self.loops_for(self.program)
        self.bodies = {function: merge_loops(self.loops.convert(function.body)) for function in self.program.everything}
        self.statements = [statement for body in self.bodies.values() for statement in body]
        self._writes = Tally(variables_written(self.statements))
        self._declared: set[Variable] = set()

    def loops_for(self, program: Program) -> RowLoops | FusedLoops:
        return RowLoops(program, self.core.has_fpu) if self.core else FusedLoops(program)

    def shared(self) -> dict[str, object]:
        read, used = variables_read(self.statements), operations_used(self.statements)
        values = (value for statement in walk(self.statements) for value in values_of(statement))
        used |= {"count_real"} if any(self._is_wide_count(node) for value in values for node in value.walk()) else set()
        return {
            "name": self.program.name,
            "NAME": self.program.name.upper(),
            "constants": [self._constant(c) for c in self.program.constants if c in read],
            "helpers": c_functions.definitions(used, self.precision)
            + c_elementary.definitions(used, self.precision, self.program.name, not self.core)
            + c_trigonometry.definitions(
                used if self.has_own_sine else set(), self.precision, self.program.name, not self.core
            )
            + [self._helper(function) for function in self.program.helpers],
            "functions": {
                function.name: {
                    "parameters": [self.declarator(parameter) for parameter in function.parameters],
                    "arguments": [parameter.name for parameter in function.parameters],
                    "unused": [p.name for p in function.parameters if not self._uses(function, p)],
                    "body": "\n".join(self.block(self.bodies[function], 1)),
                }
                for function in self.program.functions
            },
        }

    def _helper(self, function: Function) -> str:
        body, written = self.bodies[function], variables_written(function.body)
        # Before C23, a matrix cannot be passed as a const one without a warning.
        parameters = [
            "const " * (len(each.shape) == 1 and each not in written)
            + self.declarator(each).replace("[", "[restrict ", 1)
            for each in function.parameters
        ]
        kind = f"{self.program.name.upper()}_RARE " * function.rare + (
            "static int" if function.result else "static void"
        )
        first, *others = wrap(f"{kind} {function.name}({', '.join(parameters)})", WIDTH - len(INDENT))
        note = self.comment([line for text in function.note.splitlines() for line in fill(text, WIDTH - 6)])
        ending = [f"{INDENT}return {function.result.name};"] if function.result else []
        return "\n".join([*note, first, *(INDENT + text for text in others), "{", *self.block(body, 1), *ending, "}"])

    def method(self, function: Function) -> dict[str, str]:
        assert function.result
        name, result = self.program.name, function.result
        parameters = [
            f"const {name}_instance *self",
            *("const " * bool(each.shape) + self.declarator(each) for each in function.parameters),
            self.declarator(result) if result.shape else spell(f"$real *{result.name}", self.precision),
        ]
        head = [f"void {name}_{function.name}(", *wrap(", ".join(parameters) + ")", WIDTH - len(INDENT))]
        body = self.bodies[function]
        unused = [each.name for each in function.parameters if not self._uses(function, each)]
        calls = any(isinstance(statement, Call) for statement in walk(body))
        unused += ["self"] * (not calls and not any(each.scope in MEMBERS for each in variables_read(body)))
        return {
            "note": "\n".join(self.comment(fill(function.note, WIDTH - 6))),
            "head": f"\n{INDENT}".join(head),
            "body": "\n".join([*(f"{INDENT}(void){each};" for each in unused), *self.block(body, 1)]),
        }

    def action(self, function: Function) -> dict[str, str]:
        name, body = self.program.name, self.bodies[function]
        changes = any(
            isinstance(s, Call) or (isinstance(s, Assign) and s.target.variable.scope is not Scope.LOCAL)
            for s in walk(body)
        )
        is_query = bool(function.parameters) and not changes
        parameters = [
            "const " * is_query + f"{name}_instance *self",
            *([f"const {name}_inputs *in"] if self.inputs_of(function) else []),
            *("const " * (len(each.shape) == 1) + self.declarator(each) for each in function.parameters),
        ]
        kind = f"{name}_status" if any(isinstance(statement, Return) for statement in body) else "void"
        unused = not changes and not any(each.scope in MEMBERS for each in variables_read(body))
        self.in_action = True
        lines = [f"{INDENT}(void)self;"] * unused + self.block(body, 1)
        self.in_action = False
        return {
            "name": function.name,
            "note": "\n".join(self.comment(fill(function.note, WIDTH - 6))),
            "head": f"\n{INDENT}".join(
                wrap(f"{kind} {name}_{function.name}({', '.join(parameters)})", WIDTH - len(INDENT))
            ),
            "body": "\n".join(lines),
        }

    def _is_wide_count(self, node: Expr) -> bool:
        source = node.args[0] if nodes.is_operation(node, "real") else None
        return self.precision is Precision.FLOAT32 and isinstance(source, View) and source.variable.kind is Kind.TICKS

    def _uses(self, function: Function, variable: Variable) -> bool:
        body = self.bodies[function]
        return variable in variables_read(body) or variable in variables_written(body)

    def members(self, scope: Scope) -> list[str]:
        fields = [self.loops.blocked.get(field, field) for field in self.program.scope(scope)]
        declarations = [f"{self.declarator(field)};" for field in fields]
        column = min(max(map(len, declarations), default=0), 40)
        return [f"{text:{column}} /* {comment_text(f.note)} */" for text, f in zip(declarations, fields, strict=True)]

    def first_values(self) -> Iterator[str]:
        for field in map(self.first_value, self.program.fields):
            for at in [] if field.value is None else np.argwhere(field.value).tolist():
                value = self.value_of(field)[tuple(at)]
                text = self.number(value) if field.kind is Kind.REAL else self.whole(int(value), field.kind)
                yield f"{self._place(View(field, tuple(at)))} = {text};"

    def whole(self, value: int, kind: Kind) -> str:
        return str(value) if kind is Kind.INDEX else f"{value}u" if value < 2**15 else f"UINT64_C({value})"

    def add_else(self, lines: list[str], body: list[str], depth: int) -> None:
        lines[-1:] = [f"{lines[-1]} else {{", *body, lines[-1]]

    def declarator(self, variable: Variable) -> str:
        kind = {Kind.REAL: spell("$real", self.precision), Kind.INDEX: "int", Kind.TICKS: "uint64_t"}[variable.kind]
        kind = "float" if variable.narrow else kind
        return f"{kind} {variable.name}" + "".join(f"[{_size(size)}]" for size in variable.shape)

    def initialiser(self, variable: Variable) -> str:
        value = self.value_of(variable)
        if variable.kind is not Kind.REAL:
            return self.whole(int(value), variable.kind)
        numbers = np.array(
            literals(value, Precision.FLOAT32 if variable.narrow else self.precision), dtype=object
        ).reshape(value.shape)
        return "\n".join(braced(numbers.tolist(), 0)) if variable.shape else numbers.item()

    def _constant(self, constant: Variable) -> str:
        note = f"/* {comment_text(constant.note)} */" if constant.note else ""
        definition = f"static const {self.declarator(constant)} = {self.initialiser(constant)};"
        return f"{note}\n{definition}".strip() if len(definition + note) >= WIDTH else f"{definition} {note}".strip()

    def number(self, value: float) -> str:
        return literals(value, self.precision)[0]

    def spelling(self, operation: Operation) -> str:
        return spell(operation.c, self.precision)

    def expression(self, node: Expr) -> Printed:
        if isinstance(node, BlocksInUse):
            return f"({self.text(node.args[0])} + {node.lanes} - 1) / {node.lanes}", Precedence.PRODUCT
        if isinstance(node, ArrayTest):
            vector, *limits = map(self.text, node.args)
            return (f"{node.operation}({', '.join([vector, _size(node.args[0].shape[0]), *limits])})", Precedence.ATOM)
        if self._is_wide_count(node):
            node = Apply("count_real", *node.args)
        elif self.has_own_sine and isinstance(node, Apply) and node.operation in ("sin", "cos"):
            node = Apply(f"{node.operation}_inline", *node.args)
        return super().expression(node)

    def read(self, view: View) -> Printed:
        if self.is_foreign(view.variable) or (view.variable.narrow and self.precision is Precision.FLOAT64):
            return spell("($real)", self.precision) + self._place(view), Precedence.SIGN
        return self._place(view), Precedence.ATOM

    def _place(self, view: View) -> str:
        scope = view.variable.scope
        prefix = (
            f"self->{MEMBERS[scope]}."
            if scope in MEMBERS
            else {Scope.INPUT: "in->", Scope.INSTANCE: "self->"}.get(scope, "")
        )
        prefix += "*" * (scope is Scope.RESULT and not view.variable.shape)
        indices = (self.counter(index) if isinstance(index, Counter) else index for index in view.index)
        return prefix + view.variable.name + "".join(f"[{index}]" for index in indices)

    def counter(self, index: Counter) -> str:
        if not isinstance(index, SplitIndex):
            return super().counter(index)
        return f"{self._place(index.variable.view)} {index.operator} {index.lanes}"

    def comment(self, lines: list[str]) -> list[str]:
        marked = [("/* " if position == 0 else " * ") + line for position, line in enumerate(lines)]
        return [*marked[:-1], marked[-1] + " */"]

    def statement(self, statement: Statement, depth: int) -> Iterator[str]:
        def line(code: str) -> Iterator[str]:
            first, *others = wrap(code, WIDTH - len(INDENT) * (depth + 1))
            yield INDENT * depth + first
            yield from (INDENT * (depth + 1 + code.endswith("{")) + text for text in others)

        match statement:
            case Assign():
                yield from line(self._assignment(statement))
            case Declare(variable, zeroed):
                self._declared.add(variable)
                zero = "{" * len(variable.shape) + self.number(0) + "}" * len(variable.shape)
                yield from line(self.declarator(variable) + (f" = {zero};" if zeroed else ";"))
            case If(condition, body):
                yield from (*line(f"if ({self.text(condition)}) {{"), *self.block(body, depth + 1), *line("}"))
            case For(counter, int(count), body, backwards=True):
                head = f"for (int {counter.name} = {count - 1}; {counter.name} >= 0; --{counter.name}) {{"
                yield from (*line(head), *self.block(body, depth + 1), *line("}"))
            case For(counter, count, body):
                stop = self.text(count) if isinstance(count, Expr) else _size(count)
                head = f"for (int {counter.name} = 0; {counter.name} < {stop}; ++{counter.name}) {{"
                yield from (*line(head), *self.block(body, depth + 1), *line("}"))
            case Break():
                yield from line("break;")
            case Return(status) if status in nodes.REJECTED and not self.in_action:
                yield from line(
                    f"return {self.program.name}_reject(self, out, {self.program.name.upper()}_{status.name});"
                )
            case Return(status):
                yield from () if self.in_action else line("*out = self->held;")
                yield from line(f"return {self.program.name.upper()}_{status.name};")
            case Call(function, arguments, Variable() as result) if function.is_method:
                passed = ["self", *map(self.text, arguments), "&" * (not result.shape) + result.name]
                yield from line(f"{self.declarator(result)};")
                yield from line(f"{self.program.name}_{function.name}({', '.join(passed)});")
            case Call(function) if function.is_action:
                yield from line(f"{self.program.name}_{function.name}(self);")
            case Call(function, arguments, result):
                call = f"{function.name}({', '.join(map(self.text, arguments))});"
                yield from line(f"const {self.declarator(result)} = {call}" if result else call)
            case CallStep(status):
                yield from line(f"const double {status.name} = (double){self.program.name}_step(self, in, &out);")

    def _assignment(self, statement: Assign) -> str:
        variable, value = statement.target.variable, statement.value
        if variable.kind is not Kind.REAL and isinstance(value, Number):
            text = self.whole(int(value.value), variable.kind)
        elif self.is_foreign(variable):
            text = spell("($real)", self.controller) + self.text(value, Precedence.SIGN)
        else:
            text = self.text(value)
        if variable.scope is Scope.LOCAL and not variable.shape and variable not in self._declared:
            self._declared.add(variable)
            return f"{'const ' * (self._writes[variable] == 1)}{self.declarator(variable)} = {text};"
        return f"{self._place(statement.target)} {'+=' if statement.accumulate else '='} {text};"


def _size(size: nodes.Dimension) -> str:
    return size.name if isinstance(size, Axis) else str(size)


def braced(items: list[Any], depth: int) -> list[str]:
    """The lines of an initialiser, the first of them without its indentation."""
    inner = INDENT * (depth + 1)
    lines = []
    if isinstance(items[0], str):
        per_line = max(1, (WIDTH - len(inner)) // (max(map(len, items)) + 2))
        if len(items) <= 8 and len(inner + ", ".join(items)) < WIDTH:
            return ["{" + ", ".join(items) + "}"]
        lines = [inner + ", ".join(items[i : i + per_line]) + "," for i in range(0, len(items), per_line)]
    else:
        for item in items:
            first, *others = braced(item, depth + 1)
            lines += [inner + first, *others]
            lines[-1] += ","
    return ["{", *lines, INDENT * depth + "}"]
