"""Fuses the statements along a bank's axis into one pass that C compilers vectorise.

Features are stored in blocks, with the feature's place in its block (its lane) as the last index. Every
innermost loop runs over lanes, with a fixed count and no dependence between them. Sums are kept per lane
and added up afterwards, so no compiler has to reorder arithmetic.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from adaptgen.backends.loops import Loops, Position
from adaptgen.program import nodes
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import ZERO, Apply, Axis, Counter, Dot, Expr, Kind, Number, Reduce, Scope, Variable, View
from adaptgen.program.operations import OPERATIONS
from adaptgen.program.statements import Assign, If, Program, Statement, Support, bank_of

# Up to this many arguments or outputs, one loop over lanes holds the whole pass, written out.
_WIDEST_UNROLLED = 8
_LANES_UNROLLED = 16
# Wider passes have loops of a single line, which gcc unrolls instead of vectorising if they run 16 times.
_LANES_LOOPED = 32
# A product with a table is a chain of additions for each vector, and enough chains hide their latency.
_LANES_MANY, _MANY = 64, 512


@dataclass(frozen=True)
class Layout:
    blocks: Axis
    lanes: Axis | None
    """None for a block of one feature."""


@dataclass(frozen=True)
class _Lanes(Layout):
    lanes: Axis
    unrolled: bool


@dataclass(frozen=True)
class SplitIndex(Counter):
    """A feature's block or its lane: the quotient or the remainder of its number."""

    operator: str = "/"
    lanes: str = ""


class BlocksInUse(Expr):
    def __init__(self, filled: Variable, lanes: str) -> None:
        self.lanes = lanes
        super().__init__((), (filled.view,), lanes)


class FusedLoops(Loops):
    def __init__(self, program: Program) -> None:
        super().__init__(Namespace(program.names))
        self.layouts: dict[Axis, _Lanes] = {}
        self.blocked: dict[Variable, Variable] = {}
        banked = [variable for variable in (*program.fields, *program.constants) if variable.bank]
        for axis in dict.fromkeys(variable.bank for variable in banked):
            assert axis is not None
            members = [variable for variable in banked if variable.bank == axis]
            unrolled = all(nodes.extent(size) <= _WIDEST_UNROLLED for v in members for size in v.shape[:-1])
            lanes = _LANES_UNROLLED if unrolled else _LANES_MANY if axis.size >= _MANY else _LANES_LOOPED
            # Testing whether a block can be skipped costs as much as a few lanes.
            lanes = _LANES_LOOPED if unrolled and axis.filled and axis.size >= _MANY else lanes
            prefix = f"{program.name}_{axis.name}".upper()
            layout = self.layouts[axis] = _Lanes(
                Axis(self.names.fresh(f"{prefix}_BLOCKS"), math.ceil(axis.size / lanes)),
                Axis(self.names.fresh(f"{prefix}_LANES"), lanes),
                unrolled,
            )
            for variable in members:
                self.blocked[variable] = _in_blocks(variable, table_name(self.names, program, variable), layout)
        self._block = self.local("block", kind=Kind.INDEX).variable
        self._lane = self.local("lane", kind=Kind.INDEX).variable
        self._per_lane: dict[Variable, View] = {}
        self._tops: dict[View, View] = {}
        self._unrolling = False

    def add_all(self, statements: list[Statement]) -> None:
        for axis, run in groupby(statements, bank_of):
            if axis is None:
                super().add_all(list(run))
            else:
                self._fuse(axis, [statement for statement in run if isinstance(statement, Assign | Support)])

    def select(self, variable: Variable, at: Position) -> Expr:
        if variable in self.blocked:
            if variable.bank and isinstance(feature := at[-1], Counter) and feature.variable is not self._lane:
                lanes = self.layouts[variable.bank].lanes.name
                block, lane = (SplitIndex(feature.variable, 0, operator, lanes) for operator in "/%")
                return View(self.blocked[variable], (block, *at[:-1], lane))
            return View(self.blocked[variable], (Counter(self._block), *at))
        if variable.bank:
            if variable not in self._per_lane:
                raise nodes.ProgramError(f"{variable.name} is used outside the pass that computes it")
            local = self._per_lane[variable]
            return View(local.variable, at[: len(local.shape)])
        return super().select(variable, at)

    def inlines(self, node: Expr, size: int) -> bool:
        return self._unrolling or super().inlines(node, size)

    def _fuse(self, axis: Axis, run: list[Assign | Support]) -> None:
        layout, sums = self.layouts[axis], dict[View, View]()
        run = [replace(s, value=inlined(s.value)) if isinstance(s, Assign) else s for s in run]
        for statement in (each for each in run if isinstance(each, Assign)):
            if any(total.variable in statement.value.reads for total in sums):
                raise nodes.ProgramError("a sum over a bank is used before its pass has ended")
            if not (target := statement.target).bank:
                width = _LANES_LOOPED if layout.lanes.size > _LANES_LOOPED and target.shape else layout.lanes
                sums[target] = self.local(f"{target.variable.name}_lanes", (*target.shape, width))
                self.declare(sums[target].variable, zeroed=True)
                if is_choice(statement):
                    self._tops[target] = self.local(f"{target.variable.name}_tops", (width,))
                    self.declare(self._tops[target].variable, zeroed=True)
        self._unrolling = layout.unrolled
        with self._blocks(BlocksInUse(axis.filled, layout.lanes.name) if axis.filled else layout.blocks):
            self._visit(layout, run, sums)
        self._unrolling = False
        for total, partial in sums.items():
            if total in self._tops:
                self._choose(total, partial, self._tops[total], layout)
            else:
                self._add_up(total, partial)
        self._per_lane.clear()

    @contextmanager
    def _blocks(self, count: Axis | Expr) -> Iterator[None]:
        with self.loop(count, self._block):
            yield

    def _visit(self, layout: _Lanes, run: list[Assign | Support], sums: dict[View, View]) -> None:
        """One block's work."""
        cut = next((i for i, each in enumerate(run) if isinstance(each, Support)), len(run))
        statements, support = [each for each in run[:cut] if isinstance(each, Assign)], next(iter(run[cut:]), None)
        if not layout.unrolled:
            for rows, alike in groupby(statements, rows_of):
                self._looped(layout, rows, list(alike), sums)
        else:
            for statement in statements if support else []:
                self._localise(statement.target.variable, replace(layout, unrolled=False))
            with self.loop(layout.lanes, self._lane) as lane:
                for statement in statements:
                    self._localise(statement.target.variable, layout)
                    for row in np.ndindex(*map(nodes.extent, rows_of(statement))):
                        self._update(statement, row, lane, sums)
        if isinstance(support, Support):
            near = self.local("near", kind=Kind.INDEX)
            self.block.append(Assign(near, ZERO))
            with self.loop(layout.lanes, self._lane) as lane:
                self.block.append(Assign(near, self.element(support.condition, (lane,)), accumulate=True))
            with self.nested() as body:
                self._visit(layout, run[cut + 1 :], sums)
            self.block.append(If(near > 0, body))

    def _add_up(self, total: View, partial: View) -> None:
        def add_lane(at: Position) -> None:
            self.block.append(Assign(View(total.variable, at[:-1]), View(partial.variable, at), accumulate=True))

        self.add(Assign(total, ZERO))
        self.each(partial.shape, False, add_lane)

    def _choose(self, best: View, blocks: View, tops: View, layout: _Lanes) -> None:
        """The first feature with the largest value, given each lane's. Values are never negative."""
        top, feature = self.local(f"{best.variable.name}_top"), self.local("feature", kind=Kind.INDEX)
        self.block += [Assign(best, ZERO), Assign(top, ZERO)]
        with self.loop(layout.lanes, self._lane) as lane:
            first = Apply("index", blocks[lane] * Number(layout.lanes.size))
            self.block.append(Assign(feature, first + lane.variable.view))
            better = Apply("or", tops[lane] > top, nodes.all_of(Apply("eq", tops[lane], top), feature < best))
            self.block.append(If(better, [Assign(best, feature), Assign(top, tops[lane])]))

    def _looped(self, layout: _Lanes, rows: nodes.Shape, statements: list[Assign], sums: dict[View, View]) -> None:
        # Sums with rows are kept in half of the lanes, which halves what is loaded and stored for them.
        width = next((sums[s.target].shape[-1] for s in statements if s.target in sums), layout.lanes)

        def visit(row: Position) -> None:
            with self.loop(width, self._lane) as lane:
                for offset in range(0, layout.lanes.size, nodes.extent(width)):
                    for statement in statements:
                        self._update(statement, row, replace(lane, offset=offset), sums)

        products: dict[View, Dot] = {}
        statements = [replace(s, value=self._without_products(s.value, products)) for s in statements]
        for product in products:
            self._localise(product.variable, layout, zeroed=True)
        # In one loop, so that a table that two of them share is loaded once.
        for length, alike in groupby(products.items(), lambda pair: pair[1].args[0].shape[-1]):
            with self.loop(length) as k, self.loop(layout.lanes, self._lane) as lane:
                for product, node in alike:
                    target = self._per_lane[product.variable][lane]
                    self.block.append(Assign(target, self.product(node, (lane,), k), accumulate=True))
        for statement in statements:
            self._localise(statement.target.variable, layout)
        self.each(rows, False, visit)

    def _without_products(self, node: Expr, products: dict[View, Dot]) -> Expr:
        """Names each product of a vector with a table, to be computed beforehand so that lanes stay innermost."""
        if not (isinstance(node, Dot) and node.bank):
            return node.with_args(tuple(self._without_products(arg, products) for arg in node.args))
        products[product := self.local("product", node.shape)] = node
        return product

    def _localise(self, variable: Variable, layout: _Lanes, zeroed: bool = False) -> None:
        """A local along the bank needs room for one lane, or for one block, and never for the whole bank."""
        if variable.bank and variable.scope is Scope.LOCAL and variable not in self._per_lane:
            shape = variable.shape[:-1] if layout.unrolled else (*variable.shape[:-1], layout.lanes)
            self._per_lane[variable] = replace(variable, shape=shape).view
            self.declare(self._per_lane[variable].variable, zeroed)

    def _update(self, statement: Assign, row: Position, lane: Counter, sums: dict[View, View]) -> None:
        if statement.target.bank:
            self.store(statement, (*row, lane))
        elif isinstance(statement.value, Dot):
            partial = View(sums[statement.target].variable, (*row, replace(lane, offset=0)))
            self.block.append(Assign(partial, self.product(statement.value, row, lane), accumulate=True))
        elif isinstance(statement.value, Reduce) and statement.value.operation == "add":
            term = self.element(statement.value.args[0], (lane,))
            self.block.append(Assign(sums[statement.target][lane], term, accumulate=True))
        elif isinstance(statement.value, Reduce):
            value, top = self.element(statement.value.args[0], (lane,)), self._tops[statement.target][lane]
            for kept, new in ((sums[statement.target][lane], Apply("real", self._block.view)), (top, value)):
                self.block.append(Assign(kept, nodes.select(value > top, new, kept)))
        else:
            raise nodes.ProgramError("a sum over a bank must be assigned as it is")


def is_choice(statement: Assign) -> bool:
    return isinstance(statement.value, Reduce) and statement.value.operation == "argmax"


def table_name(names: Namespace, program: Program, variable: Variable) -> str:
    """Tables have a file of their own, so their names are seen by the linker."""
    return names.fresh(f"{program.name}_{variable.name}") if variable.scope is Scope.CONSTANT else variable.name


def inlined(node: Expr, roots: bool = True) -> Expr:
    """With the functions of each feature in their inline forms. Their arguments are finite, and roots' not negative."""
    node = node.with_args(tuple(inlined(arg, roots) for arg in node.args))
    if not (isinstance(node, Apply) and node.bank):
        return node
    if node.operation == "sqrt" and roots:
        return Apply("pow_inline", node.args[0], Number(0.5))
    if node.operation == "max" and isinstance(value := node.args[0], View) and node.args[1] == ZERO:
        # gcc makes a branch of a comparison with zero whose result is squared, and then does not vectorise.
        return (value + abs(value)) * 0.5
    inline = f"{node.operation}_inline"
    return Apply(inline, *node.args) if inline in OPERATIONS and node.operation not in ("sin", "cos") else node


def rows_of(statement: Assign) -> nodes.Shape:
    return tuple(size for size in statement.target.shape if not isinstance(size, Axis))


def _in_blocks(variable: Variable, name: str, layout: _Lanes) -> Variable:
    value, rows = variable.value, variable.shape[:-1]
    if value is not None:
        spare = layout.blocks.size * layout.lanes.size - value.shape[-1]
        padded = np.pad(value, [(0, 0)] * len(rows) + [(0, spare)], constant_values=variable.padding)
        value = np.moveaxis(padded.reshape(*value.shape[:-1], layout.blocks.size, layout.lanes.size), -2, 0)
    return replace(variable, name=name, shape=(layout.blocks, *rows, layout.lanes), value=value)
