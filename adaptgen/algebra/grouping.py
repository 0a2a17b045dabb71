"""Writing expressions as unknown constants times known signals, with as few constants as will do."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, reduce

import flint
import numpy as np
import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.floats import Array
from adaptgen.algebra.normal_form import from_flint, normal_form, to_flint

Parts = dict[sp.Expr, sp.Expr]
"""A sum of keys times values. Unknowns are in the keys alone, and the key 1 holds what is known."""

_DEPENDENT = 1e-9


class NotSeparableError(Exception):
    """An unknown and a signal meet inside a function."""


def by_constants(expression: sp.Expr, unknowns: Collection[sp.Symbol]) -> Parts:
    """The signals are not multiplied out, so this is quick however deeply they are nested."""

    @cache
    def holds(node: sp.Basic) -> tuple[bool, bool]:
        """Does it hold an unknown, and does it hold any other symbol?"""
        inner = [*map(holds, node.args), (node in unknowns, node.is_Symbol and node not in unknowns)]
        return any(first for first, _ in inner), any(second for _, second in inner)

    @cache
    def split(node: sp.Expr) -> Parts:
        if not holds(node)[0]:
            return {sp.S.One: node}
        if node.is_Add:
            return _gathered([pair for arg in node.args for pair in split(arg).items()])
        if node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0):
            return reduce(_product, map(split, node.args if node.is_Mul else [node.base] * int(node.exp)))
        if not holds(node)[1]:
            return {node: sp.S.One}
        if isinstance(node, sp.sin | sp.cos):
            shift, angle = (
                sp.Add(*terms) for terms in sp.sift(sp.Add.make_args(node.args[0]), lambda t: holds(t)[0], binary=True)
            )
            if not holds(shift)[1]:
                return split(node.func(angle) * sp.cos(shift) + node.func(angle + sp.pi / 2) * sp.sin(shift))
        if node.is_Pow and node.exp.is_Integer and (base := sp.factor_terms(node.base)).is_Mul:
            return split(base**node.exp)
        raise NotSeparableError(node)

    return split(expression)


def _gathered(pairs: list[tuple[sp.Expr, sp.Expr]]) -> Parts:
    terms = defaultdict(list)
    for key, value in pairs:
        terms[key].append(value)
    return {key: total for key, values in terms.items() if (total := sp.Add(*values)) != 0}


def _product(left: Parts, right: Parts) -> Parts:
    return _gathered([(a * c, b * d) for a, b in left.items() for c, d in right.items()])


def constants_of(parts: Sequence[Parts]) -> list[sp.Expr]:
    """The keys, simplest first, so that a group is named for its plainest member."""
    keys = dict.fromkeys(key for each in parts for key in each if symbols_in(key))
    return sorted(keys, key=lambda key: (sp.count_ops(key), str(key)))


def exact_groups(parts: Sequence[Parts], constants: list[sp.Expr]) -> tuple[list[int], Cells]:
    """The constants whose signals are independent, and what each must become to stand for all the others."""
    rows: dict[tuple[int, sp.Expr], list[flint.fmpq]] = defaultdict(lambda: [flint.fmpq(0)] * len(constants))
    for entry, each in enumerate(parts):
        for column, constant in enumerate(constants):
            for term in sp.Add.make_args(sp.expand_mul(normal_form(each.get(constant, sp.S.Zero)).expression())):
                coefficient, signal = term.as_coeff_Mul()
                rows[entry, signal][column] += to_flint(coefficient)
    echelon, rank = flint.fmpq_mat(list(rows.values())).rref()
    shares = map_cells(from_flint, cells_of(echelon.tolist()[:rank]))
    return [int(np.argmax(row != 0)) for row in shares], shares @ cells_of(constants)


def sampled_groups(columns: Array, constants: list[sp.Expr]) -> tuple[list[int], Cells]:
    """The same, from each constant's signals at more random points than there are constants."""
    pivots: list[int] = []
    lengths = np.linalg.norm(columns, axis=0)
    units = columns / np.maximum(lengths, _DEPENDENT * lengths.max())
    for column in np.flatnonzero(lengths > _DEPENDENT * lengths.max()).tolist():
        if abs(np.linalg.qr(units[:, [*pivots, column]]).R[-1, -1]) > _DEPENDENT:
            pivots.append(column)
    shares = np.linalg.lstsq(units[:, pivots], units)[0]
    shares = (
        np.where((abs(shares) > _DEPENDENT) & (lengths > _DEPENDENT * lengths.max()), shares, 0)
        * lengths
        / lengths[pivots, None]
    )
    return pivots, map_cells(lambda share: sp.Rational(f"{share:.11g}"), shares) @ cells_of(constants)
