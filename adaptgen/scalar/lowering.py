"""From arrays of scalar sympy expressions to whole-array program expressions.

sympy has multiplied the user's matrices out. This finds them again: cells of the same build become one
elementwise expression, sums of like terms become products of arrays, and the rest is stacked.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import pairwise

import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import (
    ONE,
    Apply,
    Dot,
    Expr,
    Scope,
    Span,
    Stack,
    Variable,
    View,
    add,
    extent,
    is_operation,
    multiply,
    select,
    signed,
)
from adaptgen.program.operations import BY_SYMPY_CLASS, OPERATIONS
from adaptgen.scalar.waves import Wave, in_phases

_SHORTEST_DOT = 4  # a shorter sum reads better written out
_LONG = 4  # elements for each array operation, from which that beats writing the elements out
_SMALL_MATRIX = 64 * 64  # a larger one that is mostly zeros, as for a chain of states, is not formed
_MAX_UNROLLED_POWER = 16

# For each cell, in row-major order, its terms or factors of one build.
_Group = list[list[sp.Expr]]


class Lowering:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._elements: dict[sp.Symbol, tuple[Variable, tuple[int, ...]]] = {}
        self._done: dict[Hashable, Expr] = {}
        self._builds: dict[sp.Basic, int] = {}
        self._build_numbers: dict[Hashable, int] = {}
        self._constants: dict[Hashable, View] = {}
        self.products: dict[Expr, Callable[[Dot], Expr]] = {}
        """Matrices that are multiplied by a vector in a way of their own."""
        self._name, self._term_by_term = "", False
        self._waves: list[Wave] = []
        self._ahead: dict[Variable, sp.Expr] = {}
        """For each variable that holds a time, how far that is from the one at which the phases were read."""

    def follow(self, waves: list[Wave], time: View) -> None:
        """While the time is this one, periodic terms are computed from the phases of these waves."""
        self._waves, self._ahead = waves, {time.variable: sp.S.Zero}

    def move_time(self, name: str, time: Expr, offset: Expr) -> None:
        """From here on, the time is that much later."""
        ahead, later = self.builder.let(f"{name}_offset", offset), self.builder.let(name, time + offset)
        self.bind(cells_of(TIME), later)
        if isinstance(time, View) and time.variable in self._ahead:
            self._ahead[later.variable] = sp.Dummy("ahead", real=True)
            self.bind(cells_of(self._ahead[later.variable]), ahead)

    def bind(self, symbols: Cells, view: View) -> None:
        """From here on, the symbols stand for the elements of this variable."""
        for index in np.ndindex(symbols.shape):
            self._elements[symbols[index]] = (view.variable, index)
        self._builds.clear()

    @contextmanager
    def at(self, symbols: Cells, view: View) -> Iterator[None]:
        """Binds the symbols for the length of a block."""
        with self.keeping([symbols]):
            self.bind(symbols, view)
            yield

    @contextmanager
    def keeping(self, arrays: Iterable[Cells]) -> Iterator[None]:
        """Afterwards these symbols stand for what they did before."""
        earlier = {s: self._elements[s] for symbols in arrays for s in symbols.flat if s in self._elements}
        yield
        self._elements |= earlier
        self._builds.clear()

    def mapped(self, name: str, values: Cells, symbols: Cells, view: View) -> Expr:
        """The values with the symbols at a variable. For a bank, the first value serves for every weight."""
        if not view.bank:
            with self.at(symbols, view):
                return self.lower(name, values)
        return self.spread(values.flat[0], {symbols.flat[0]: view})

    def spread(self, value: sp.Basic, parts: Mapping[sp.Symbol, Expr]) -> Expr:
        """A scalar expression with each of these symbols at a value that may be an array. It writes no statement."""
        marks = {symbol: Variable("mark", (), Scope.LOCAL).view for symbol in parts}
        given: dict[Expr, Expr] = {marks[symbol]: part for symbol, part in parts.items()}

        def placed(node: Expr) -> Expr:
            args = tuple(map(placed, node.args))
            return given.get(node) or (select(*args) if is_operation(node, "where") else node.with_args(args))

        with ExitStack() as stack:
            for symbol, mark in marks.items():
                stack.enter_context(self.at(cells_of(symbol), mark))
            self._term_by_term = True
            lowered = self.lower("", cells_of(value))
            self._term_by_term = False
        return placed(lowered)

    def define(self, name: str, symbols: Cells, values: Cells) -> View:
        """Computes values into a local, for which the symbols then stand."""
        local = self.let(name, values)
        self.bind(symbols, local)
        return local

    def let(self, name: str, values: Cells) -> View:
        return self.builder.let(name, self.lower(name, values), values.shape)

    def lower(self, name: str, values: Cells) -> Expr:
        """An expression that broadcasts to the values. Constants and locals that it needs take their name."""
        self._name = name
        self._done.clear()
        return self._array(self.phased(values))

    def phased(self, values: Cells) -> Cells:
        """With what is periodic in time written in the phases that are being followed."""
        ahead = self._ahead.get(self._elements[TIME][0]) if self._waves else None
        return values if ahead is None else in_phases(values, self._waves, ahead)

    def _array(self, cells: Cells) -> Expr:
        key = (cells.shape, *cells.flat)
        if key not in self._done:
            self._done[key] = self._whole(cells) or Stack(*(self._full(cells[i, ...]) for i in range(len(cells))))
        return self._done[key]

    def _scalar(self, value: sp.Basic) -> Expr:
        return self._array(cells_of(value))

    def _full(self, cells: Cells) -> Expr:
        value = self._array(cells)
        return value if value.shape == cells.shape else self.builder.let(f"{self._name}_part", value, cells.shape)

    def _whole(self, cells: Cells) -> Expr | None:
        first = cells.flat[0]
        if first.is_Symbol and (view := self._view(cells)):
            return view
        if cells.ndim and _same_along(cells, 0):
            return self._array(cells[0, ...])
        if cells.ndim == 2 and _same_along(cells, 1):
            return self.builder.stored(f"{self._name}_column", self._array(cells[:, 0])).column
        if all(cell.is_number for cell in cells.flat):
            return self._numbers(cells)
        if any(cell.is_Add for cell in cells.flat):
            return self._sum(cells)
        if any(cell.is_Mul for cell in cells.flat):
            return self._product(cells)
        if not first.args or any(
            cell.func is not first.func or len(cell.args) != len(first.args) for cell in cells.flat
        ):
            return None
        if first.is_Pow:
            return self._power(cells)
        if isinstance(first, sp.Piecewise):
            return None if cells.ndim else self._pieces(first)
        if isinstance(first, sp.ITE):  # what sympy makes of a condition on a Piecewise
            test, yes, no = first.args
            return self._scalar((test & yes) | (~test & no))
        operation = BY_SYMPY_CLASS[first.func]
        args = [self._array(_argument(cells, position)) for position in range(len(first.args))]
        if operation in ("max", "min"):
            return reduce(lambda a, b: Apply(operation, a, b), args)
        return None if cells.ndim and OPERATIONS[operation].scalar_only else Apply(operation, *args)

    def _numbers(self, cells: Cells) -> Expr:
        if not cells.ndim:
            return signed(cells.item())
        key = (cells.shape, *cells.flat)
        if key not in self._constants:
            kind = "matrix" if cells.ndim == 2 else "vector"
            self._constants[key] = self.builder.constant(f"{self._name}_{kind}", cells)
        return self._constants[key]

    def _view(self, cells: Cells) -> View | None:
        """The part of one variable that the cells are, if they are one."""
        variable, origin = self._elements[cells.flat[0]]
        # The cells may run along the variable's last axes, or down one column of a matrix.
        for axes in (range(len(origin) - cells.ndim, len(origin)), range(cells.ndim)):
            if cells.ndim > len(origin):
                break
            step = dict(zip(axes, range(cells.ndim), strict=True))
            if all(
                self._elements.get(cells[index])
                == (variable, tuple(o + index[step[a]] if a in step else o for a, o in enumerate(origin)))
                for index in np.ndindex(cells.shape)
            ):
                spans = [Span(o, o + cells.shape[step[a]]) if a in step else o for a, o in enumerate(origin)]
                while spans and spans[-1] == Span(0, extent(variable.shape[len(spans) - 1])):
                    spans.pop()
                return View(variable, tuple(spans))
        return None

    def _pieces(self, node: sp.Piecewise) -> Expr:
        *guarded, (default, _) = node.args
        result = self._scalar(default)
        for value, condition in reversed(guarded):
            result = Apply("where", self._scalar(condition), self._scalar(value), result)
        return result

    def _power(self, cells: Cells) -> Expr:
        base, exponents = self._array(_argument(cells, 0)), _argument(cells, 1)
        exponent = exponents.flat[0]
        if len(set(exponents.flat)) > 1 or not exponent.is_Rational or exponent.q > 2:
            return Apply("pow", base, self._array(exponents))
        if abs(exponent) > _MAX_UNROLLED_POWER:
            return Apply("pow", base, signed(exponent))
        whole, half = divmod(abs(exponent), 1)
        value = multiply(_whole_power(base, int(whole)), Apply("sqrt", base) if half else ONE)
        return ONE / value if exponent < 0 else value

    def _product(self, cells: Cells) -> Expr | None:
        factors = self._factors(cells)
        if cells.ndim and all(cell.is_number for factor in factors[:-1] for cell in factor.flat):
            return None
        above: list[Cells] = []
        below: list[Cells] = []
        for factor in factors:
            if all(cell.is_Pow and cell.exp.is_Rational and cell.exp < 0 for cell in factor.flat):
                below.append(map_cells(lambda cell: 1 / cell, factor))
            else:
                above.append(factor)
        numerator = multiply(*map(self._array, above))
        if not below:
            return numerator
        denominator = multiply(*map(self._array, below))
        top = sp.Mul(*(factor.flat[0] for factor in above))
        if any(_vanish_together(top, factor.flat[0]) for factor in below):
            return Apply("ratio_or_zero", numerator, denominator)
        return numerator / denominator

    def _factors(self, cells: Cells) -> list[Cells]:
        """Arrays whose product is the cells: the coefficients, factors of one build each, and the rest."""
        factors = [map_cells(_number_of, cells)]
        rest: _Group = [[] for _ in range(cells.size)]
        for group in self._grouped([f for f in sp.Mul.make_args(cell) if not f.is_number] for cell in cells.flat):
            shared = min(map(len, group))
            factors += [cells_of([own[k] for own in group], cells.shape) for k in range(shared)]
            for left, own in zip(rest, group, strict=True):
                left += own[shared:]
        return [*factors, cells_of([sp.Mul(*left) for left in rest], cells.shape)]

    def _sum(self, cells: Cells) -> Expr | None:
        parts: list[Expr] = []
        rest: _Group = [[] for _ in range(cells.size)]
        terms = ([term for term in sp.Add.make_args(cell) if term != 0] for cell in cells.flat)
        for group in self._grouped(terms):
            if part := not self._term_by_term and self._like_terms(group, cells.shape):
                parts.append(part)
            else:
                for left, own in zip(rest, group, strict=True):
                    left += own
        if not cells.ndim:
            parts[:0] = map(self._scalar, rest[0])
        elif any(rest):
            # Where much is irregular, each cell is easier to read whole than split between two arrays.
            irregular = 3 * sum(map(len, rest)) > sum(len(sp.Add.make_args(cell)) for cell in cells.flat)
            if not parts or cells.size < _SHORTEST_DOT or irregular:
                return None
            others = cells_of([sp.Add(*left) for left in rest], cells.shape)
            parts.append(self.builder.stored(f"{self._name}_terms", self._array(others)))
        # a - b reads better than -b + a.
        lead = next((part for part in parts if not is_operation(part, "neg")), parts[0])
        parts.remove(lead)
        return add(lead, *parts)

    def _like_terms(self, group: _Group, shape: tuple[int, ...]) -> Expr | None:
        """One expression for terms of one build, such as every c·x[j] or every K[i][j]·x[j]."""
        counts = {len(own) for own in group}
        bodies = list(dict.fromkeys(_without_number(term) for own in group for term in own))
        # Three products make a dot product, but three plain terms read better written out.
        if not shape and len(group[0]) < _SHORTEST_DOT - bodies[0].is_Mul:
            return None
        if len(bodies) == 1 and 0 in counts and 2 * sum(map(len, group)) <= len(group):
            return None  # mostly zeros
        if counts == {1} or (counts == {0, 1} and len(bodies) == 1):
            cells = cells_of([sp.Add(*own) for own in group], shape)
            if len(bodies) == 1:
                return self._array(map_cells(_number_of, cells)) * self._scalar(bodies[0])
            if not bodies[0].is_Symbol or self._view(map_cells(_without_number, cells)):
                return self._array(cells)
            if len(shape) == 1 and (runs := self._runs(map_cells(_without_number, cells))):
                return self._array(map_cells(_number_of, cells)) * self.builder.joined(f"{self._name}_parts", runs)
        if len(shape) > 1:
            return None
        rows = [{_without_number(term): _number_of(term) for term in own} for own in group]
        linear = all(len(row) == len(own) for row, own in zip(rows, group, strict=True))
        of_a_vector = bodies[0].is_Symbol and len(self._elements[bodies[0]][1]) == 1
        used, entries = sum(map(len, group)), len(group) * len(bodies)
        dense, wasteful = 2 * used > entries, entries > max(_SMALL_MATRIX, 16 * used)
        if linear and len(bodies) > 1 and not wasteful and (of_a_vector or (shape and dense)):
            return self._combination(rows, bodies, shape)
        if len(counts) == 1 and counts != {1}:
            terms = cells_of(group, (*shape, -1))
            long = len(group) >= _LONG * terms.shape[-1]
            return self._contraction(terms) or (add(*map(self._array, terms.T)) if long else None)
        return None

    def _runs(self, symbols: Cells) -> list[View]:
        """A long vector as a few parts of variables end to end, if it is that."""
        places = [self._elements[symbol] for symbol in symbols]
        cuts = [
            i for i, (a, b) in enumerate(pairwise(places), 1) if not a[1] or b != (a[0], (*a[1][:-1], a[1][-1] + 1))
        ]
        views = [self._view(part) for part in np.split(symbols, cuts)] if _LONG * len(cuts) < len(symbols) else []
        return [view for view in views if view] if all(views) else []

    def _combination(self, rows: list[dict[sp.Expr, sp.Expr]], bodies: list[sp.Expr], shape: tuple[int, ...]) -> Expr:
        """A constant matrix times a vector."""
        bodies.sort(key=self._position)
        if bodies[0].is_Symbol and len(self._elements[bodies[0]][1]) == 1:
            # The whole variable, so that the matrix is the one that the user wrote.
            variable = self._elements[bodies[0]][0]
            bodies = [symbol for symbol, (own, _) in self._elements.items() if own is variable]
            bodies.sort(key=self._position)
        matrix = cells_of([[row.get(body, sp.S.Zero) for body in bodies] for row in rows], (*shape, -1))
        return self._numbers(matrix) @ self._operand(cells_of(bodies))

    def _contraction(self, terms: Cells) -> Expr | None:
        """The sum along the last axis, as the product of a matrix or vector with a vector."""
        factors = self._factors(terms)
        outside = [f[..., 0] for f in factors if _same_along(f, -1)]
        inside = [f for f in factors if not _same_along(f, -1)]
        vectors = [f[0] for f in inside if _same_along(f, 0)] if terms.ndim == 2 else inside[-1:]
        matrices = [f for f in inside if not _same_along(f, 0)] if terms.ndim == 2 else inside[:-1]
        if not vectors or len(matrices) != 1:
            return None
        matrix, vector = matrices[0], self._operand(reduce(np.multiply, vectors))
        transposed = matrix.ndim == 2 and matrix.flat[0].is_Symbol and self._view(matrix.T)
        product = Dot(vector, transposed) if transposed else Dot(self._operand(matrix), vector)
        compute = next((self.products[arg] for arg in product.args if arg in self.products), None)
        return multiply(*map(self._array, outside), compute(product) if compute else product)

    def _operand(self, cells: Cells) -> Expr:
        """An operand of a product, computed once although the product reads it many times."""
        value = self._full(cells)
        return value if isinstance(value, View) else self.builder.let(f"{self._name}_factor", value)

    def _grouped(self, parts: Iterable[list[sp.Expr]]) -> list[_Group]:
        cells = list(parts)
        groups: dict[int, _Group] = defaultdict(lambda: [[] for _ in cells])
        for position, own in enumerate(cells):
            for part in own:
                groups[self._build(part)][position].append(part)
        for group in groups.values():
            for own in group:
                own.sort(key=self._position)
        # Numbers last, as in x - 1.5.
        return [groups[build] for build in sorted(groups, key=lambda build: build == -1)]

    def _build(self, node: sp.Basic) -> int:
        """A number shared by expressions that differ only in their coefficients and array indices."""
        if node not in self._builds:
            if node.is_number:
                return -1
            if node.is_Symbol:
                key: Hashable = self._elements[node][0]
            elif node.is_Mul and (body := _without_number(node)) != node:
                return self._build(body)
            elif node.is_Add or node.is_Mul:
                key = (node.func, *sorted(map(self._build, node.args)))
            else:
                key = (
                    node.func,
                    node.exp if node.is_Pow and node.exp.is_number else None,
                    *map(self._build, node.args),
                )
            self._builds[node] = self._build_numbers.setdefault(key, len(self._build_numbers))
        return self._builds[node]

    def _position(self, node: sp.Expr) -> list[tuple[int, ...]]:
        return sorted(self._elements[symbol][1] for symbol in symbols_in(node))


def _argument(cells: Cells, position: int) -> Cells:
    return map_cells(lambda cell: cell.args[position], cells)


def _same_along(cells: Cells, axis: int) -> bool:
    return bool((cells == cells.take([0], axis=axis)).all())


def _number_of(term: sp.Expr) -> sp.Expr:
    return sp.Mul(*(factor for factor in sp.Mul.make_args(term) if factor.is_number))


def _without_number(term: sp.Expr) -> sp.Expr:
    return sp.Mul(*(factor for factor in sp.Mul.make_args(term) if not factor.is_number))


def _whole_power(base: Expr, power: int) -> Expr:
    if power <= 3:
        return (ONE, base, Apply("square", base), Apply("cube", base))[power]
    return multiply(Apply("square", _whole_power(base, power // 2)), base if power % 2 else ONE)


def _vanish_together(numerator: sp.Expr, denominator: sp.Expr) -> bool:
    """Is this a quotient by a norm that is 0/0 at rest, as the derivative of a norm is?"""
    norm, exponent = denominator.as_base_exp()
    if isinstance(norm, sp.Abs):
        parts = [norm.args[0]]
    elif not exponent.is_Integer and norm.is_Add:
        parts = symbols_in(norm)
    else:
        return False
    at_rest = dict.fromkeys(parts, sp.S.Zero)
    return bool(norm.xreplace(at_rest) == 0 and numerator.xreplace(at_rest) == 0)
