"""The numpy printer: the program almost line for line, in whole-array operations."""

from collections.abc import Iterator, Sequence

import numpy as np

from adaptgen.backends import snapshots
from adaptgen.backends.loops import array_test
from adaptgen.backends.printer import (
    INDENT,
    MEMBERS,
    WIDTH,
    Precision,
    Printed,
    Printer,
    bracket_depths,
    comment_text,
    decimals,
    fill,
    operations_used,
    render,
    wrap,
)
from adaptgen.program import nodes
from adaptgen.program.names import identifier
from adaptgen.program.nodes import Counter, Expr, Kind, Number, Scope, Span, Variable, View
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
)

_LONGEST_BUFFERED = 4096  # numpy broadcasts shorter rows through a buffer, which is slower than a matrix product

_FUNCTIONS = {
    "every": "def every(flags):\n    return np.count_nonzero(flags) == flags.size  # faster than flags.all()",
    "all_finite": """\
def all_finite(x):
    return all_below(x, math.inf)""",
    "all_below": """\
def all_below(x, limit):
    # The length is quick to find, and settles all but the rarest cases.
    length = math.hypot(*x.tolist()) if x.size < 32 else math.sqrt(x.dot(x))
    return length < limit or (abs(x) < limit).all()""",
    "logistic": "def logistic(x):\n    return 1.0 / (1.0 + np.exp(-x))",
    "erf": "erf = np.vectorize(math.erf, otypes=[REAL])",
    "erfc": "erfc = np.vectorize(math.erfc, otypes=[REAL])",
    "cos_turns": "def cos_turns(turns):\n    return np.cos(math.tau * turns)",
    "uniform": '''\
def uniform(stream, index):
    """Draw number stream + index of the SplitMix64 sequence, in (0, 1) with 23 random bits."""
    bits = (np.uint64(stream % 2**64) + np.uint64(index) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (REAL(bits >> 41) + 0.5) / 8388608.0''',
    "fixed_turns": "def fixed_turns(turns):\n    return int(float(turns) * 2**64) % 2**64 if abs(turns) < 2**24 else 0",
    "turns_after": "def turns_after(samples, step):\n    return REAL(samples * step % 2**64 >> 32) / 2.0**32",
    "ratio_or_zero": "def ratio_or_zero(a, b):\n    return a / np.where(a == 0, REAL(1), b)",
}


def class_name(module: str) -> str:
    name = "".join(word[:1].upper() + word[1:] for word in module.split("_"))
    return name if identifier(name) == name else f"{name}Controller"


def print_controller(program: Program, precision: Precision, banner: Sequence[str], dt: float) -> dict[str, str]:
    printer = _NumpyPrinter(program, precision, precision)

    def described(scope: Scope) -> list[dict[str, object]]:
        return [
            {
                "name": field.name,
                "shape": _shape(field.shape),
                "note": comment_text(field.note),
                "first": printer.array(printer.first_value(field), 2, f"self.{field.name}"),
            }
            for field in printer.program.scope(scope)
        ]

    text = render(
        "controller.py",
        **printer.shared(depth=2),
        banner=[line for text in banner for line in fill(text, WIDTH - 2)],
        Name=class_name(program.name),
        dt=dt,
        statuses=printer.warnings(),
        actions=[printer.action(action) for action in printer.program.actions],
        snapshot=program.snapshot and snapshots.for_numpy(program.snapshot),
        methods=[printer.method(method) for method in program.methods],
        inputs=described(Scope.INPUT),
        parts={member: described(scope) for scope, member in MEMBERS.items()},
        tables=[printer.table(constant) for constant in program.constants if constant.bank],
    )
    return {f"{program.name}.py": text}


def print_simulation(program: Program, controller: Precision) -> str:
    return render("simulation.py", **_NumpyPrinter(program, Precision.FLOAT64, controller).shared(depth=1))


class _NumpyPrinter(Printer):
    def shared(self, depth: int) -> dict[str, object]:
        used = operations_used([statement for function in self.program.everything for statement in function.body])
        used |= {"all_below"} if "all_finite" in used else set()
        return {
            "name": self.program.name,
            "precision": self.precision.value,
            "constants": [self._constant(constant) for constant in self.program.constants if not constant.bank],
            "helpers": [definition for operation, definition in _FUNCTIONS.items() if operation in used]
            + [self._helper(function) for function in self.program.helpers],
            "functions": {
                function.name: {
                    "parameters": [parameter.name for parameter in function.parameters],
                    "body": "\n".join(self.block(function.body, depth)),
                }
                for function in self.program.functions
            },
        }

    def _helper(self, function: Function) -> str:
        note = [INDENT + f"# {line}" for text in function.note.splitlines() for line in fill(text, WIDTH - 6)]
        head = f"def {function.name}({', '.join(parameter.name for parameter in function.parameters)}):"
        ending = [f"{INDENT}return {function.result.name}"] if function.result else []
        return "\n".join([head, *note, *self.block(function.body, 1), *ending])

    def method(self, function: Function) -> dict[str, object]:
        assert function.result
        return {
            "name": function.name,
            "note": fill(function.note, WIDTH - 10),
            "parameters": [{"name": each.name, "shape": _shape(each.shape)} for each in function.parameters],
            "body": "\n".join(self.block(function.body, 2)),
            "result": function.result.name,
        }

    def action(self, function: Function) -> dict[str, object]:
        sample = self.inputs_of(function)
        parameters = [*sample, *function.parameters]
        self.in_action = True
        body = "\n".join(self.block(function.body, 2))
        self.in_action = False
        return {
            "name": function.name,
            "note": fill(function.note, WIDTH - 10),
            "signature": ", ".join(["self", *"*" * bool(sample), *(each.name for each in parameters)]),
            "parameters": [{"name": each.name, "shape": _shape(each.shape)} for each in parameters],
            "body": body or INDENT * 2 + "pass",
        }

    def add_else(self, lines: list[str], body: list[str], depth: int) -> None:
        lines += [INDENT * depth + "else:", *body]

    def array(self, variable: Variable, depth: int, name: str) -> str:
        """A statement that gives `name` the variable's value."""
        value, outer, inner = self.value_of(variable), INDENT * depth, INDENT * (depth + 1)
        if variable.kind is not Kind.REAL:
            return f"{name} = {int(value)}"
        if not variable.shape:
            return f"{name} = REAL({self.number(value.item())})"
        if not value.any():
            return f"{name} = np.zeros({_shape(variable.shape)}, REAL)"
        rows = [f"[{', '.join(decimals(row, self.precision))}]" for row in np.atleast_2d(value)]
        if value.ndim == 1 and len(outer + name + rows[0]) < WIDTH - 20:
            return f"{name} = np.array({rows[0]}, REAL)"
        lines = (
            line for row in rows for line in wrap((row if value.ndim == 2 else row[1:-1]) + ",", WIDTH - len(inner))
        )
        return "\n".join([f"{name} = np.array([", *(inner + line for line in lines), f"{outer}], REAL)"])

    def table(self, variable: Variable) -> dict[str, object]:
        """As text, which Python reads many times faster than it compiles a long list."""
        numbers = decimals(self.value_of(variable), Precision.FLOAT32 if variable.narrow else self.precision)
        lines = [" ".join(numbers[start : start + 8]) for start in range(0, len(numbers), 8)]
        return {
            "name": variable.name,
            "shape": _shape(variable.shape),
            "note": variable.note,
            "kind": "np.float32" if variable.narrow else "REAL",
            "text": "\n".join(lines),
        }

    def _constant(self, constant: Variable) -> str:
        return self.array(constant, 0, constant.name) + (f"  # {constant.note}" if constant.note else "")

    def number(self, value: float) -> str:
        return decimals(value, self.precision)[0]

    def spelling(self, operation: Operation) -> str:
        return operation.numpy

    def expression(self, node: Expr) -> Printed:
        match node:
            case nodes.Dot(args=(left, right)) if not any(map(_is_strided, node.args)):
                return f"{self.text(left, Precedence.POWER)}.dot({self.text(right)})", Precedence.ATOM  # faster than @
            case nodes.Dot(args=(left, right)):
                return (
                    f"{self.text(left, Precedence.PRODUCT)} @ {self.text(right, Precedence.PRODUCT)}",
                    Precedence.PRODUCT,
                )
            case nodes.Apply(operation="mul", args=(View(shape=(length,)) as row, View(shape=(_, 1)) as column)) if (
                nodes.extent(length) <= _LONGEST_BUFFERED
            ):
                return f"{self.text(column)}.dot({self.text(row)}[None])", Precedence.ATOM
            case nodes.Reduce() if test := array_test(node):
                return f"{test.operation}({', '.join(map(self.text, test.args))})", Precedence.ATOM
            case nodes.Reduce(operation="and", args=(array,)):
                return f"every({self.text(array)})", Precedence.ATOM
            case nodes.Reduce(operation=operation, args=(array,)):
                return f"{self.text(array, Precedence.POWER)}.{operation.replace('add', 'sum')}()", Precedence.ATOM
            case nodes.Transpose(args=(matrix,)):
                return f"{self.text(matrix, Precedence.POWER)}.T", Precedence.ATOM
            case nodes.Stack():
                return f"np.array([{', '.join(map(self.text, node.args))}], REAL)", Precedence.ATOM
            case nodes.Apply(operation="isfinite", shape=(), args=(value,)):
                return f"math.isfinite({self.text(value)})", Precedence.ATOM  # 20 times faster on a scalar
            case nodes.Apply(operation="not"):
                return super().expression(node)[0], Precedence.LOGIC
            case nodes.Apply(operation="where", args=(_, *branches)) if any(not b.reads for b in branches):
                return f"REAL({super().expression(node)[0]})", Precedence.ATOM
            case nodes.Apply(operation="select", args=(_, yes, no)) if not (yes.reads or no.reads):
                chosen = super().expression(node)[0]
                return f"{chosen}.astype(REAL)" if node.shape else f"REAL({chosen})", Precedence.ATOM
        return super().expression(node)

    def read(self, view: View) -> Printed:
        return f"REAL({self._place(view)})" if self.is_foreign(view.variable) else self._place(view), Precedence.ATOM

    def _place(self, view: View) -> str:
        scope = view.variable.scope
        prefix = f"self.{MEMBERS[scope]}." if scope in MEMBERS else "self." if scope is Scope.INSTANCE else ""
        indices = []
        for index, size in zip(view.index, (*view.variable.shape, None), strict=False):
            if isinstance(index, Span):
                indices.append(":" if index == Span(0, nodes.extent(size or 0)) else f"{index.start}:{index.stop}")
            else:
                indices.append(self.counter(index) if isinstance(index, Counter) else str(index))
        if view.bank and view.bank.filled and scope is not Scope.LOCAL:
            indices += [":"] * (len(view.shape) - 1) + [f":{self._place(view.bank.filled.view)}"]
        return prefix + view.variable.name + (f"[{', '.join(indices)}]" if indices else "")

    def comment(self, lines: list[str]) -> list[str]:
        return [f"# {line}" for line in lines]

    def statement(self, statement: Statement, depth: int) -> Iterator[str]:
        def line(head: str, code: str = "", tail: str = "") -> Iterator[str]:
            if len(INDENT * depth + head + code + tail) <= WIDTH or not code:
                yield INDENT * depth + head + code + tail
                return
            opening, inner, closing = _bracketed(code)
            yield INDENT * depth + head + opening
            yield from (INDENT * (depth + 1) + text for text in wrap(inner, WIDTH - len(INDENT) * (depth + 1)))
            yield INDENT * depth + closing + tail

        match statement:
            case Assign():
                yield from line(*self._assignment(statement))
            case Declare(variable, ahead=False):
                yield from line(f"{variable.name} = np.empty({_shape(variable.shape)}, REAL)")
            case If(condition, body):
                yield from (*line("if ", self.text(condition), ":"), *self.block(body, depth + 1))
            case For(counter, count, body):
                stop = self.text(count) if isinstance(count, Expr) else nodes.extent(count)
                values = f"reversed(range({stop}))" if statement.backwards else f"range({stop})"
                yield from (*line(f"for {counter.name} in {values}:"), *self.block(body, depth + 1))
            case Break():
                yield from line("break")
            case Return(status) if self.in_action:
                yield from line(f"return Status.{status.name}")
            case Return(status):
                yield from line(
                    f"return self._{'reject' if status in nodes.REJECTED else 'finish'}(Status.{status.name})"
                )
            case Call(function, passed, result):
                call = (
                    "self." * (function.is_method or function.is_action)
                    + f"{function.name}({', '.join(map(self.text, passed))})"
                )
                yield from line(f"{result.name} = " if result else "", call)
            case CallStep(status):
                arguments = ", ".join(f"{field.name}={field.name}" for field in self.program.scope(Scope.INPUT))
                yield from line(f"{status.name} = ", f"self.step({arguments}).status")

    def _assignment(self, statement: Assign) -> tuple[str, str]:
        target, value = statement.target, statement.value
        variable, text = target.variable, self.text(value)
        if variable.kind is not Kind.REAL and isinstance(value, Number):
            text = str(value.value)
        in_part = target.bank and target.bank.filled and variable.scope is not Scope.LOCAL
        if statement.accumulate or target.index or in_part:
            return f"{self._place(target)} {'+=' if statement.accumulate else '='} ", text
        if variable.scope is Scope.ARGUMENT:
            return f"{variable.name}[...] = ", text
        # Names are rebound, never written through. So only a value that is the variable itself needs a copy.
        if value == nodes.ZERO and target.shape:
            text = f"np.zeros({_shape(target.shape)}, REAL)"
        elif value.shape != target.shape:
            text = f"np.full({_shape(target.shape)}, {text}, REAL)"
        elif isinstance(value, nodes.Transpose) or (
            isinstance(value, View) and value.shape and not self._hands_over(value.variable, variable)
        ):
            text += ".copy()"
        elif not value.reads and not value.shape and variable.kind is Kind.REAL:
            text = f"REAL({text})"
        if self.is_foreign(variable):
            text = f"np.{self.controller}({text})"
        return f"{self._place(target)} = ", text

    def _hands_over(self, source: Variable, target: Variable) -> bool:
        """A local that ends up in the instance has no other owner."""
        return source.scope is Scope.LOCAL and target.scope in MEMBERS


def _is_strided(array: Expr) -> bool:
    """`dot` would copy the part of a bank that is in use, and `@` does not."""
    return bool(array.bank and array.bank.filled)


def _bracketed(code: str) -> tuple[str, str, str]:
    """Code split at brackets that enclose all of it, which are added if it has none."""
    for opening, closing in (("np.array([", "], REAL)"), ("not (", ")")):
        inner = code[len(opening) : -len(closing)]
        if code.startswith(opening) and code.endswith(closing) and min(bracket_depths(inner)) >= 0:
            return opening, inner, closing
    return "(", code, ")"


def _shape(shape: nodes.Shape) -> str:
    return str(tuple(map(nodes.extent, shape)))
