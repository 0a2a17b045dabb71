"""Expressions as people write them: short enough for a terminal, a comment or a page."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import sympy as sp
from sympy.printing.str import StrPrinter

from adaptgen.algebra.exact import Cells, symbols_in
from adaptgen.algebra.symbols import Auxiliary

_MAX_NODES = 400
_MAX_EQUATIONS = 8
_SHORTEST_SUM = 3
_INDEX = re.compile(r"\[(\d+)\]")


class SumOver(sp.Function):
    """The sum of a term over the index k."""


def as_written(expression: sp.Expr) -> sp.Expr:
    """With long sums folded, and decimals for all but the simplest fractions."""
    expression = expression.replace(lambda node: node.is_Add, _folded)
    fractions = (number for number in expression.atoms(sp.Rational) if number.q > 1)
    simple = {n for n in expression.atoms(sp.Rational) if n.q < 10 and n.q != 5 and (abs(n.p) == 1 or 8 % n.q)}
    return expression.xreplace({number: sp.Float(number, 6) for number in fractions if number not in simple})


def is_long(expression: sp.Expr) -> bool:
    return next(islice(sp.preorder_traversal(expression), _MAX_NODES, None), None) is not None


def text(expression: sp.Expr, names: Mapping[str, str] | None = None) -> str:
    """`names` respells declared names."""
    if is_long(expression):
        return "(too long to show)"
    return _Printer(names or {}).doprint(as_written(expression)).replace("**", "^")


def equations(symbols: Cells, values: Cells) -> Iterator[tuple[sp.Symbol, sp.Expr] | str]:
    """One equation in the indices i and j if that says it all, else one for each element, up to a limit."""
    pairs = list(zip(symbols.flat, values.flat, strict=True))
    if len(pairs) > 1 and not any(map(is_long, values.flat)):
        # The element whose indices are least likely to be confused with others.
        last = tuple(size - 1 for size in symbols.shape)
        at = (last[0], last[0] - 1) if len(last) == 2 and last[0] == last[1] else last
        letters = dict(zip(map(str, at), "ij", strict=False))
        for first_only in (False, True):
            general = [_reindexed(cells[at], letters, first_only) for cells in (symbols, values)]
            if all(
                _reindexed(form, dict(zip("ij", map(str, index), strict=False))) == _reindexed(cells[index], {})
                for index in np.ndindex(symbols.shape)
                for form, cells in zip(general, (symbols, values), strict=True)
            ):
                yield general[0], general[1]
                return
    shown = pairs if len(pairs) <= _MAX_EQUATIONS else pairs[:2]
    yield from shown
    if len(shown) < len(pairs):
        yield f"and {len(pairs) - len(shown)} more"


def equation_lines(left: str, symbols: Cells, values: Cells, names: Mapping[str, str] | None = None) -> list[str]:
    """`left` has {} where the symbol goes."""
    return [
        item if isinstance(item, str) else f"{left.format(text(item[0], names))} = {text(item[1], names)}"
        for item in equations(symbols, values)
    ]


def _reindexed(expression: sp.Expr, indices: Mapping[str, str], matrix_rows_only: bool = False) -> sp.Expr:
    def renamed(symbol: sp.Symbol) -> sp.Symbol:
        rank = symbol.name.count("[")
        if matrix_rows_only and rank == 1 and symbol != expression:
            return Auxiliary(symbol.name)
        count = 1 if matrix_rows_only else 0
        return Auxiliary(re.sub(r"\[(\w+)\]", lambda m: f"[{indices.get(m[1], m[1])}]", symbol.name, count=count))

    return expression.xreplace({symbol: renamed(symbol) for symbol in symbols_in(expression)})


def _folded(total: sp.Add) -> sp.Expr:
    """w[0]*x[0] + w[1]*x[1] + w[2]*x[2] as the sum over k of w[k]*x[k]."""
    groups: dict[sp.Expr, dict[int, sp.Expr]] = defaultdict(dict)
    for term in total.args:
        indices = [set(_INDEX.findall(symbol.name)) for symbol in symbols_in(term) if _INDEX.search(symbol.name)]
        alone = len(indices) == 1 and len(total.args) > _MAX_EQUATIONS and not term.as_coeff_Mul()[1].is_Symbol
        if (alone or len(indices) > 1) and len(shared := set.intersection(*indices)) == 1:
            index = shared.pop()
            # On a diagonal, the index may run along either axis or both.
            for general in {_reindexed(term, {index: "k"}), *(_along(term, index, axis) for axis in (0, -1))}:
                groups[general][int(index)] = term
    for general, terms in sorted(groups.items(), key=lambda pair: (-len(pair[1]), str(pair[0]))):
        whole = len(terms) >= _SHORTEST_SUM and sorted(terms) == list(range(len(terms)))
        if whole and set(terms.values()) <= set(sp.Add.make_args(total)):
            coefficient, body = general.as_coeff_Mul()
            total += coefficient * SumOver(body) - sp.Add(*terms.values())
    return total


def _along(term: sp.Expr, index: str, axis: int) -> sp.Expr:
    """With k for the index, but on one axis alone of a diagonal entry."""
    diagonal, kept = f"[{index}]" * 2, f"[{index}][k]" if axis else f"[k][{index}]"
    names = {
        s: s.name.replace(diagonal, kept) if diagonal in s.name else s.name.replace(f"[{index}]", "[k]")
        for s in symbols_in(term)
    }
    return term.xreplace({symbol: Auxiliary(name) for symbol, name in names.items()})


class _Printer(StrPrinter):
    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__({"full_prec": False, "min": -5})
        self.names = names

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        name = re.sub(r"(\[\w+\])+$", "", symbol.name)
        return self.names.get(symbol.name) or self.names.get(name, name) + symbol.name[len(name) :]

    def _print_Abs(self, node: sp.Abs) -> str:
        return f"|{self._print(node.args[0])}|"

    def _print_SumOver(self, node: SumOver) -> str:
        return f"sum_k({self._print(node.args[0])})"
