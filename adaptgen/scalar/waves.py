"""Terms that are periodic in time, written in phases that can be kept small however long a run is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.exact import Cells, map_cells, nodes, symbols_in
from adaptgen.algebra.symbols import TIME, Auxiliary


@dataclass(frozen=True)
class Wave:
    """The phase rate·t, of which any whole number of periods may be left out."""

    rate: sp.Expr
    period: sp.Expr

    @property
    def is_angle(self) -> bool:
        return bool(self.period == 2 * sp.pi)

    @property
    def symbol(self) -> sp.Symbol:
        return Auxiliary(f"phase {self.rate} in {self.period}", real=True)


def waves_in(expressions: Sequence[sp.Expr], settings: set[sp.Symbol]) -> list[Wave]:
    """Those whose rate is in numbers and `settings`."""
    found = {wave for _, _, wave in _periodic(expressions) if settings.issuperset(symbols_in(wave.rate))}
    return sorted(found, key=lambda wave: sp.default_sort_key((wave.rate, wave.period)))


def in_phases(cells: Cells, waves: list[Wave], ahead: sp.Expr) -> Cells:
    """The cells at a time that is `ahead` of the one at which the phases were read."""
    found: dict[sp.Basic, list[tuple[sp.Expr, Wave]]] = defaultdict(list)
    for node, part, wave in _periodic(list(cells.flat)):
        if wave in waves:
            found[node].append((part, wave))

    def rewritten(node: sp.Basic) -> sp.Basic:
        if node not in found:
            return node.func(*map(rewritten, node.args)) if node.args and node.has(TIME) else node
        if node.is_Add:
            rest = node - sp.Add(*(part for part, _ in found[node]))
            return sp.Add(*(part.xreplace({TIME: wave.symbol + ahead}) for part, wave in found[node]), rewritten(rest))
        ((part, wave),) = found[node]
        return node.func(wave.symbol + wave.rate * ahead + part.xreplace({TIME: sp.S.Zero}))

    return map_cells(rewritten, cells) if found else cells


def _periodic(expressions: Sequence[sp.Expr]) -> Iterator[tuple[sp.Expr, sp.Expr, Wave]]:
    """Each node that repeats, with its argument or with each remainder among its terms."""
    for node in nodes(*expressions):
        if isinstance(node, sp.sin | sp.cos | sp.tan):
            if (rate := _steady_rate(node.args[0])) is not None:
                yield node, node.args[0], Wave(rate, 2 * sp.pi)
        elif node.is_Add:
            yield from ((node, part, wave) for part, wave in _remainders(node))


def _remainders(total: sp.Expr) -> list[tuple[sp.Expr, Wave]]:
    """A remainder is stored as t − period·floor(t / period), and a sum of several has gathered their t."""
    found = []
    for term in total.args:
        height, stairs = term.as_independent(TIME, as_Add=False)
        if isinstance(stairs, sp.floor) and (rate := _steady_rate(stairs.args[0])) is not None and rate.is_number:
            found.append((term - height * rate * TIME, Wave(sp.S.One, abs(1 / rate))))
    if not found:
        return []
    rest = total - sp.Add(*(part for part, _ in found))
    return [] if any(_steady_rate(term) is not None for term in sp.Add.make_args(rest)) else found


def _steady_rate(value: sp.Expr) -> sp.Expr | None:
    """The slope of a straight line in time."""
    if not value.has(TIME) or not value.is_polynomial(TIME):
        return None
    rate = partial_derivative(value, TIME)
    return None if rate == 0 or rate.has(TIME) else rate
