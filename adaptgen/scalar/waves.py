"""Terms that are periodic in time, written in phases that can be kept small however long a run is."""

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
    found = {node: (part, wave) for node, part, wave in _periodic(list(cells.flat)) if wave in waves}

    def rewritten(node: sp.Basic) -> sp.Basic:
        if node not in found:
            return node.func(*map(rewritten, node.args)) if node.args and node.has(TIME) else node
        part, wave = found[node]
        if node.is_Add:
            return part.xreplace({TIME: wave.symbol + ahead}) + rewritten(node - part)
        return node.func(wave.symbol + wave.rate * ahead + part.xreplace({TIME: sp.S.Zero}))

    return map_cells(rewritten, cells) if found else cells


def _periodic(expressions: Sequence[sp.Expr]) -> Iterator[tuple[sp.Expr, sp.Expr, Wave]]:
    """Each node that repeats, with its argument or with those of its terms that do."""
    for node in nodes(*expressions):
        if isinstance(node, sp.sin | sp.cos | sp.tan):
            if (rate := _steady_rate(node.args[0])) is not None:
                yield node, node.args[0], Wave(rate, 2 * sp.pi)
        elif node.is_Add:
            # A remainder is stored as t − period·floor(t / period).
            steps = [term for term in node.args if isinstance(term.as_independent(TIME)[1], sp.floor)]
            rate = _steady_rate(steps[0].as_independent(TIME)[1].args[0]) if len(steps) == 1 else None
            if rate is not None and rate.is_number:
                part = sp.Add(*steps, *(term for term in node.args if _steady_rate(term) is not None))
                later = part.xreplace({TIME: TIME + 1 / rate}).replace(sp.floor, lambda x: sp.floor(sp.expand(x)))
                if sp.expand(later - part) == 0:
                    yield node, part, Wave(sp.S.One, abs(1 / rate))


def _steady_rate(value: sp.Expr) -> sp.Expr | None:
    """The slope of a straight line in time."""
    if not value.has(TIME) or not value.is_polynomial(TIME):
        return None
    rate = partial_derivative(value, TIME)
    return None if rate == 0 or rate.has(TIME) else rate
