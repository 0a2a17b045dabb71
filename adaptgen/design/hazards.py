"""Finding out early whether an expression will be NaN or infinite, before all of its values are known."""

from collections.abc import Iterable, Iterator

import sympy as sp

from adaptgen.algebra.exact import nodes, symbols_in

_PARTIAL = (sp.log, sp.exp, sp.sinh, sp.cosh, sp.asin, sp.acos, sp.acosh, sp.atanh)
_ARBITRARY = sp.Rational(7, 11)  # unlikely to cancel anything


def hazards(expressions: Iterable[sp.Expr], later: set[sp.Symbol]) -> Iterator[sp.Expr]:
    """Expressions without the `later` symbols that fail only if the given ones will, whatever those are.

    A quotient or a Piecewise is tried whole, because its numerator or its condition may be its guard.
    """
    for node in expressions:
        risky = [part for part in nodes(node) if _can_fail(part)]
        if not risky:
            continue
        conditions = [part for part in nodes(node) if part.is_Relational]
        whole = isinstance(node, sp.Piecewise) or any(map(_can_fail, sp.Mul.make_args(node)))
        if whole and later.isdisjoint(symbols_in(*risky, *conditions)):
            yield node.xreplace(dict.fromkeys(later, _ARBITRARY)).as_coeff_Mul()[1]
        elif not isinstance(node, sp.Piecewise):
            divisors = [arg for arg in node.args if node.is_Mul and arg.is_Pow and arg.exp.is_negative]
            yield from hazards((arg for arg in node.args if arg not in divisors), later)


def _can_fail(node: sp.Expr) -> bool:
    if node.is_Pow:
        return not (node.is_number or (node.exp.is_Integer and node.exp > 0))
    return isinstance(node, _PARTIAL) and not node.is_number
