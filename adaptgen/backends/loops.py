"""Rewrites array statements as scalar statements in loops, for C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np

from adaptgen.program import nodes
from adaptgen.program.builder import size_of
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import (
    ZERO,
    Apply,
    Counter,
    Dimension,
    Dot,
    Expr,
    Kind,
    Number,
    Reduce,
    Scope,
    Shape,
    Span,
    Stack,
    Variable,
    View,
)
from adaptgen.program.statements import Assign, Call, Declare, For, If, Statement, unwrapped, with_values

Position = tuple[int | Counter, ...]

_LONGEST_INLINE = 8  # terms of a sum or a test that are written out: gcc vectorises so short a loop the wrong way
_LONGEST_NESTED = 3  # the same for a maximum, whose calls nest
_PARTS = 8  # of a long sum
_LARGEST_FOLDED = 16  # entries of a dense nameless constant that are written in place


class ArrayTest(Expr):
    """A call of all_finite or all_below on a whole vector, which reads better than its loop."""

    def __init__(self, operation: str, vector: View, *limits: Expr) -> None:
        self.operation = operation
        super().__init__((), (vector, *limits), operation)


class Loops:
    """Collects scalar statements in `block`."""

    has_vectors = True
    written_out = 4
    """The most elements of an assignment that are written one by one, which beats a vector that is half empty."""

    def __init__(self, names: Namespace) -> None:
        self.names = names
        self.block: list[Statement] = []
        self._declared: set[Variable] = set()
        self._counters: list[Variable] = []
        self._depth = 0

    def convert(self, statements: list[Statement]) -> list[Statement]:
        with self.nested() as block:
            self.add_all(unwrapped(statements))
        return block

    def add_all(self, statements: list[Statement]) -> None:
        for statement in statements:
            self.add(statement)

    def add(self, statement: Statement) -> None:
        if isinstance(statement, Assign):
            self._assign(statement)
        elif isinstance(statement, Declare) and not statement.variable.shape:
            self.block.append(statement)
        elif isinstance(statement, Declare):
            self.declare(statement.variable)
        elif isinstance(statement, Call) and statement.result:
            self._declared.add(statement.result)
            self.block.append(statement)
        elif isinstance(statement, If | For):
            converted = replace(statement, body=self.convert(statement.body))
            self.block.append(with_values(converted, lambda value: self.element(value, ())))
        else:
            self.block.append(statement)

    def declare(self, variable: Variable, zeroed: bool = False) -> bool:
        """Declares a local array unless that has been done, and says whether it did."""
        new = variable.scope is Scope.LOCAL and bool(variable.shape) and variable not in self._declared
        if new:
            self._declared.add(variable)
            self.block.append(Declare(variable, zeroed))
        return new

    def local(self, name: str, shape: Shape = (), kind: Kind = Kind.REAL) -> View:
        return Variable(self.names.fresh(name), shape, Scope.LOCAL, kind).view

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.block = self.block, []
        yield self.block
        self.block = outer

    @contextmanager
    def loop(self, count: Dimension | Expr, counter: Variable | None = None) -> Iterator[Counter]:
        deeper = counter is None
        if counter is None:
            if self._depth == len(self._counters):
                self._counters.append(self.local("ijk"[min(self._depth, 2)], kind=Kind.INDEX).variable)
            counter = self._counters[self._depth]
        self._depth += deeper
        with self.nested() as body:
            yield Counter(counter)
        self._depth -= deeper
        self.block.append(For(counter, count, body))

    def each(self, shape: Shape, unrolled: bool, visit: Callable[[Position], None], outer: Position = ()) -> None:
        if not shape:
            visit(outer)
        elif unrolled or shape[0] == 1:
            for index in range(nodes.extent(shape[0])):
                self.each(shape[1:], unrolled, visit, (*outer, index))
        else:
            with self.loop(shape[0]) as counter:
                self.each(shape[1:], unrolled, visit, (*outer, counter))

    def store(self, statement: Assign, at: Position) -> None:
        target = self.element(statement.target, at)
        assert isinstance(target, View)
        self.block.append(Assign(target, self.element(statement.value, at), statement.accumulate))

    def element(self, node: Expr, at: Position) -> Expr:
        """One element of a value, broadcast. Any loop that it needs is added to the block."""
        at = tuple(0 if size == 1 else i for size, i in zip(node.shape, at[len(at) - len(node.shape) :], strict=True))
        if isinstance(node, View):
            return self.select(node.variable, _compose(node.index, at))
        if isinstance(node, Stack):
            assert isinstance(at[0], int)
            return self.element(node.args[at[0]], at[1:])
        if isinstance(node, nodes.Transpose):
            return self.element(node.args[0], at[::-1])
        if isinstance(node, Reduce) and node.operation == "argmax":
            return self._argmax(node.args[0])
        if isinstance(node, Dot):
            return self._combine("add", node, node.args[0].shape[-1:], lambda k: self.product(node, at, k[0]))
        if isinstance(node, Reduce) and (test := array_test(node)):
            return test
        if isinstance(node, Reduce) and (matrix := _finite_matrix(node)):
            return self._rows_finite(matrix)
        if isinstance(node, Reduce):
            return self._combine(node.operation, node, node.args[0].shape, lambda k: self.element(node.args[0], k))
        args = tuple(self.element(arg, at) for arg in node.args)
        if isinstance(node, Apply) and node.operation in ("add", "mul", "neg", "and"):
            return _join(node.operation, list(args))
        return node.with_args(args)

    def product(self, node: Dot, at: Position, k: int | Counter) -> Expr:
        left, right = node.args
        split = len(left.shape) - 1
        return self.element(left, (*at[:split], k)) * self.element(right, (k, *at[split:]))

    def select(self, variable: Variable, at: Position) -> Expr:
        if is_folded(variable) and all(isinstance(i, int) for i in at):
            assert variable.meaning is not None
            return nodes.signed(variable.meaning[at])  # type: ignore[index]
        return View(variable, at)

    def inlines(self, node: Expr, size: int) -> bool:
        nests = isinstance(node, Reduce) and node.operation == "max"
        return size <= (_LONGEST_NESTED if nests else _LONGEST_INLINE) or must_unroll(node)

    def _combine(self, operation: str, node: Expr, shape: Shape, term: Callable[[Position], Expr]) -> Expr:
        if self.inlines(node, size_of(shape)):
            terms = [term(at) for at in np.ndindex(*map(nodes.extent, shape))]
            half = len(terms) // 2
            if operation == "add" and half >= 3 and ZERO not in terms:
                return Apply("add_halves", nodes.add(*terms[:half]), nodes.add(*terms[half:]))
            return _join(operation, terms)
        if operation == "add" and len(shape) == 1 and size_of(shape) >= 4 * _PARTS and self.has_vectors:
            return self._sum_in_parts(size_of(shape), term)
        name = {"add": "total", "and": "passed", "max": "largest"}[operation]
        result = self.local(name, kind=Kind.INDEX if operation == "and" else Kind.REAL)
        first = term((0,) * len(shape)) if operation == "max" else ZERO
        self.block.append(Assign(result, first))

        def include(at: Position) -> None:
            value = term(at)
            if operation == "and" and nodes.is_operation(value, "isfinite"):
                value = ~~value  # C promises only that it is not zero
            summed = operation in ("add", "and")
            self.block.append(Assign(result, value if summed else Apply(operation, result, value), summed))

        self.each(shape, False, include)
        # Counting has no branch, so that it vectorises.
        return Apply("eq", result, Number(size_of(shape))) if operation == "and" else result

    def _rows_finite(self, matrix: Variable) -> Expr:
        if (rows := nodes.extent(matrix.shape[0])) == 1:
            return ArrayTest("all_finite", View(matrix, (0,)))
        passed = self.local("finite_rows", kind=Kind.INDEX)
        self.block.append(Assign(passed, ZERO))
        with self.loop(rows) as i:
            self.block.append(Assign(passed, ArrayTest("all_finite", View(matrix, (i,))), accumulate=True))
        return Apply("eq", passed, Number(rows))

    def _sum_in_parts(self, size: int, term: Callable[[Position], Expr]) -> Expr:
        """A compiler may not reorder a sum, so a long one is kept in parts that fill a vector."""
        parts, index = self.local("parts", (_PARTS,)), self.local("term", kind=Kind.INDEX)
        self.declare(parts.variable, zeroed=True)
        with self.loop(size // _PARTS) as group, self.loop(_PARTS) as part:
            self.block.append(Assign(index, Apply("mul", group.variable.view, Number(_PARTS)) + part.variable.view))
            value = term((Counter(index.variable),))
            self.block.append(Assign(parts[part], value, accumulate=True))
        for rest in range(size % _PARTS):
            value = term((size - 1 - rest,))
            self.block.append(Assign(parts[rest], value, accumulate=True))
        return self._combine("add", parts, (_PARTS,), lambda at: View(parts.variable, at))

    def _argmax(self, vector: Expr) -> Expr:
        best, top = self.local("best", kind=Kind.INDEX), self.local("top")
        self.block += [Assign(best, ZERO), Assign(top, self.element(vector, (0,)))]
        with self.loop(vector.shape[0]) as i:
            # Selections and not a branch, which could not be predicted.
            value = self.element(vector, (i,))
            self.block.append(Assign(best, nodes.select(value > top, i.variable.view, best)))
            self.block.append(Assign(top, nodes.select(value > top, value, top)))
        return best

    def _by_rows(self, node: Expr) -> Expr:
        """Computes each long product with a matrix on the right beforehand, as a sum of that matrix's rows.

        The innermost loop then runs along memory, and holds no sum that a compiler would have to reorder.
        """
        node = node.with_args(tuple(map(self._by_rows, node.args)))
        if not (isinstance(node, Dot) and isinstance(node.args[1], View) and len(node.args[1].shape) == 2):
            return node
        length, width = node.args[1].shape
        if self.inlines(node, nodes.extent(length)) or width == 1:
            return node
        product = self.local("product", node.shape)
        self.declare(product.variable, zeroed=True)

        def add_rows(outer: Position) -> None:
            with self.loop(length) as k, self.loop(width) as i:
                self.block.append(Assign(View(product.variable, (*outer, i)), self.product(node, (*outer, i), k), True))

        self.each(node.shape[:-1], False, add_rows)
        return product

    def _assign(self, statement: Assign) -> None:
        statement = replace(statement, value=self._by_rows(statement.value))
        zeroed = statement.value == ZERO and not statement.target.index
        if not (self.declare(statement.target.variable, zeroed) and zeroed):
            size = size_of(statement.target.shape)
            unrolled = size <= self.written_out or must_unroll(statement.value)
            # gcc makes a short copy into two moves that overlap, and the next step's loads then stall on them.
            is_copy = isinstance(statement.value, View) and statement.target.variable.scope is Scope.ESTIMATE
            unrolled |= is_copy and size < _LONGEST_INLINE and self.has_vectors
            self.each(statement.target.shape, unrolled, lambda at: self.store(statement, at))


def is_folded(variable: Variable) -> bool:
    """Is this a constant whose numbers are written in place, which also drops its zeros and ones?"""
    if not variable.literal or variable.value is None:
        return False
    return bool(variable.value.size <= _LARGEST_FOLDED or np.count_nonzero(variable.value) <= 0.6 * variable.value.size)


def must_unroll(value: Expr) -> bool:
    return any(map(is_folded, value.reads)) or any(isinstance(node, Stack) for node in value.walk())


def array_test(node: Reduce) -> ArrayTest | None:
    match node.args[0]:
        case Apply(operation="isfinite", args=(View(index=(), shape=(_,)) as vector,)):
            return ArrayTest("all_finite", vector)
        case Apply(operation="lt", args=(Apply(operation="abs", args=(View(index=(), shape=(_,)) as vector,)), limit)):
            return None if limit.shape else ArrayTest("all_below", vector, limit)
    return None


def _finite_matrix(node: Reduce) -> Variable | None:
    match node.args[0]:
        case Apply(operation="isfinite", args=(View(index=(), shape=(int(), int(width))) as matrix,)) if width > 1:
            return matrix.variable if size_of(matrix.shape) > _LONGEST_INLINE else None
    return None


def _compose(index: tuple[nodes.Index, ...], at: Position) -> Position:
    """The position in a variable of an element of a view."""
    remaining, position = list(at), []
    for entry in index:
        if entry is None:
            remaining.pop(0)
        elif isinstance(entry, Span):
            i = remaining.pop(0)
            position.append(i + entry.start if isinstance(i, int) else Counter(i.variable, i.offset + entry.start))
        else:
            position.append(entry)
    return (*position, *remaining)


def _join(operation: str, args: list[Expr]) -> Expr:
    if operation == "neg":
        return -args[0]
    if operation in ("add", "mul"):
        return nodes.add(*args) if operation == "add" else nodes.multiply(*args)
    if operation == "and" and len(args) > 1:
        return Apply("and", *(part for arg in args for part in (arg.args if nodes.is_operation(arg, "and") else [arg])))
    return reduce(lambda a, b: Apply(operation, a, b), args)
