"""Expressions as MathML Core, which browsers typeset by themselves.

sympy's own MathML printer copies names into the markup unescaped, and runs long names together.
"""

import re
from collections.abc import Callable, Iterable
from html import escape

import sympy as sp
from sympy.printing.precedence import PRECEDENCE, precedence
from sympy.printing.printer import Printer

from adaptgen.algebra.text import SumOver, as_written
from adaptgen.program.names import identifier

_GREEK = {identifier(letter): letter for letter in "αβγδεζηθικμνξπρστφχψωΓΔΘΛΞΠΣΦΨΩ"} | {"lambda": "λ"}
_ACCENTS = {"hat": "^", "dot": "˙", "ddot": "¨", "bar": "¯", "tilde": "~"}
_RELATIONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥", "<": "<", ">": ">"}
_FUNCTIONS = {"Max": "max", "Min": "min", "Heaviside": "step"}
_FENCES = {"Abs": "||", "floor": "⌊⌋", "ceiling": "⌈⌉"}
_SPACE = '<mspace width="0.17em"></mspace>'
_DOT = '<mo lspace="0.12em" rspace="0.12em">·</mo>'
_LONGEST_PIECE = 50  # characters on the page, above which an expression is given places to break


def mathml(expression: sp.Basic) -> str:
    return _Printer().doprint(as_written(expression))


def pieces(expression: sp.Basic) -> list[str]:
    """The expression in parts that a line may end after. Browsers do not break MathML."""
    return _Printer().pieces(as_written(expression))


def inline(*parts: str, display: bool = False) -> str:
    style = ' displaystyle="true"' * display
    return "<wbr>".join(f"<math{style}>{part}</math>" for part in parts)


def operator(sign: str, form: str = "") -> str:
    """An infix operator keeps its spaces at the start of a piece, where it would otherwise be read as a sign."""
    attribute = f' form="{form}"' * bool(form)
    return f"<mo{attribute}>{escape(sign)}</mo>"


def row(*parts: str) -> str:
    return f"<mrow>{''.join(parts)}</mrow>"


def fenced(content: str, fences: str = "()") -> str:
    fixed = "" if re.search("<(mfrac|mtable|munder)", content) else ' stretchy="false"'
    opening, closing = (f'<mo{fixed} lspace="0" rspace="0">{each}</mo>' for each in fences)
    return row(opening, content, closing)


def name(spelled: str, indices: Iterable[str] = ()) -> str:
    """theta_hat is θ with a hat, and x_m has a subscript. Any other name is shown as it was typed."""
    if derived := re.fullmatch(r"d\((.+)\)", spelled):
        return row("<mi>d</mi>", fenced(name(derived[1], indices)))
    base, *suffixes = spelled.split("_") if re.fullmatch(r"[^\W_]+(_[^\W_]+)*", spelled) else [spelled]
    accents = [suffixes.pop()] if suffixes and suffixes[-1] in _ACCENTS else []
    # An accent over a whole word is easily missed.
    if len(suffixes) > 1 or (len(base) > 1 and base not in _GREEK) or len("".join(suffixes)) > 4:
        base, suffixes, accents = spelled, [], []
    result = _word(base)
    for accent in accents:
        result = f'<mover accent="true">{result}<mo stretchy="false">{_ACCENTS[accent]}</mo></mover>'
    below = '<mo rspace="0">,</mo>'.join(map(_word, [*suffixes, *indices]))
    return f"<msub>{result}{row(below)}</msub>" if below else result


def _word(word: str) -> str:
    return f"<mn>{word}</mn>" if word.isdecimal() else f"<mi>{escape(_GREEK.get(word, word))}</mi>"


def _length(markup: str) -> int:
    return len(re.sub("<[^>]*>", "", markup))


class _Printer(Printer):
    def pieces(self, node: sp.Basic) -> list[str]:
        if node.is_Add:
            found: list[str] = []
            for term in node.as_ordered_terms():
                size = -term if (negative := term.as_coeff_Mul()[0].is_extended_negative) else term
                first, *others = _opened("", self.pieces(size)) if size.is_Add else self.pieces(size)
                sign = (
                    operator("−" if negative else "+", "infix") if found else operator("−", "prefix") * bool(negative)
                )
                found += [sign + first, *others]
            return found
        if _length(whole := self._print(node)) < _LONGEST_PIECE:
            return [whole]
        kind = type(node).__name__
        if isinstance(node, sp.Min | sp.Max | sp.Function) and kind not in (*_FENCES, "SumOver", "Piecewise"):
            arguments = node.pargs if isinstance(node, sp.Heaviside) else node.args
            inner = [piece for each in arguments for piece in (operator(","), *self.pieces(each))]
            return _opened(_word(_FUNCTIONS.get(kind, kind)), inner[1:])
        if node.is_Mul:
            # A fraction cannot break, so its long numerator follows it.
            factors = node.as_ordered_factors()
            share = sp.Mul(*(each for each in factors if each.is_Number or _is_divisor(each)))
            sign, share = (operator("−"), -share) if share.as_coeff_Mul()[0].is_extended_negative else ("", share)
            first, *others = self._factors(
                [share] * (share != 1) + [each for each in factors if not (each.is_Number or _is_divisor(each))],
                self._on_its_own,
            )
            return [sign + first, *others]
        return [whole]

    def _on_its_own(self, factor: sp.Expr, gap: str) -> list[str]:
        """It may start a line, where a mere space would not read as a product."""
        dot = _DOT * bool(gap)
        return _opened(dot, self.pieces(factor)) if factor.is_Add else [dot + self._factor(factor)]

    def _within(self, node: sp.Basic, level: int) -> str:
        return fenced(self._print(node)) if precedence(node) < level else self._print(node)

    def _factor(self, node: sp.Basic) -> str:
        return fenced(self._print(node)) if node.is_Add or isinstance(node, SumOver) else self._print(node)

    def _listed(self, nodes: Iterable[sp.Basic]) -> str:
        return row(operator(",").join(map(self._print, nodes)))

    def emptyPrinter(self, node: object) -> str:
        return f"<mtext>{escape(str(node))}</mtext>"

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        stem = re.sub(r"(\[\w+\])+$", "", symbol.name) or symbol.name
        return name(stem, re.findall(r"\[(\w+)\]", symbol.name[len(stem) :]))

    def _print_Number(self, number: sp.Number) -> str:
        if number.is_extended_negative:
            return row(operator("−"), self._print(-number))
        if number.is_Rational and number.q > 1:
            return f"<mfrac><mn>{number.p}</mn><mn>{number.q}</mn></mfrac>"
        if not number.is_finite:
            return "<mn>∞</mn>" if number is sp.oo else "<mn>NaN</mn>"
        digits, _, power = (str(number) if number.is_Integer and number < 10**9 else f"{float(number):.6g}").partition(
            "e"
        )
        if not power:
            return f"<mn>{digits}</mn>"
        scale = f"<msup><mn>10</mn>{self._print(sp.Integer(int(power)))}</msup>"
        return scale if digits == "1" else row(f'<mn>{digits}</mn><mo lspace="0.1em" rspace="0.1em">×</mo>', scale)

    def _print_NumberSymbol(self, number: sp.NumberSymbol) -> str:
        return _word("e" if number is sp.E else str(number))

    def _print_Add(self, node: sp.Add) -> str:
        return row(*self.pieces(node))

    def _print_Mul(self, node: sp.Expr) -> str:
        coefficient, rest = node.as_coeff_Mul()
        if coefficient.is_extended_negative:
            return row(operator("−"), self._factor(-node) if (-node).is_Add else self._print(-node))
        top, bottom = coefficient.as_numer_denom() if coefficient.is_Rational else (coefficient, sp.S.One)
        above, below = [top] * (float(top) != 1), [bottom] * (bottom != 1)
        for factor in sorted(rest.as_ordered_factors(), key=lambda each: not each.is_number):
            is_divisor = _is_divisor(factor)
            (below if is_divisor else above).append(factor.base**-factor.exp if is_divisor else factor)
        if not below:
            return self._product(above, alone=False)
        return f"<mfrac>{self._product(above, alone=True)}{self._product(below, alone=True)}</mfrac>"

    def _product(self, factors: list[sp.Expr], alone: bool) -> str:
        if not factors or (alone and len(factors) == 1):
            return self._print(factors[0] if factors else sp.S.One)
        return row(*self._factors(factors, lambda each, before: [before + self._factor(each)]))

    def _factors(self, factors: list[sp.Expr], show: Callable[[sp.Expr, str], list[str]]) -> list[str]:
        found: list[str] = []
        for before, each in zip([None, *factors], factors, strict=False):
            # A long name would run into its neighbour.
            is_dotted = before is not None and (
                each.is_Number or (not before.is_Number and (_is_word(before) or _is_word(each)))
            )
            gap = "" if before is None else _DOT if is_dotted else _SPACE
            found += [gap + self._print(each)] if isinstance(each, SumOver) and each is factors[-1] else show(each, gap)
        return found

    def _print_Pow(self, node: sp.Pow) -> str:
        base, power = node.args
        if power.is_Number and power.is_negative:
            return self._print_Mul(node)
        if power.is_Number and float(power) == 0.5:
            return f"<msqrt>{self._print(base)}</msqrt>"
        if power.is_Number and float(power) == 1:
            return self._factor(base)
        if base.is_Symbol and (below := self._print(base)).startswith("<msub>"):
            return f"<msubsup>{below.removeprefix('<msub>').removesuffix('</msub>')}{row(self._print(power))}</msubsup>"
        is_plain = base.is_Symbol or isinstance(base, sp.Abs) or (base.is_Integer and 0 < base < 10**9)
        return f"<msup>{self._print(base) if is_plain else fenced(self._print(base))}{row(self._print(power))}</msup>"

    def _print_Function(self, node: sp.Basic) -> str:
        kind = type(node).__name__
        if kind in _FENCES:
            return fenced(self._print(node.args[0]), _FENCES[kind])
        if isinstance(node, SumOver):
            return row("<munder><mo>∑</mo><mi>k</mi></munder>", self._within(node.args[0], PRECEDENCE["Mul"]))
        arguments = node.pargs if isinstance(node, sp.Heaviside) else node.args
        return row(_word(_FUNCTIONS.get(kind, kind)), fenced(self._listed(arguments)))

    _print_MinMaxBase = _print_Function

    def _print_Relational(self, node: sp.Rel) -> str:
        return row(self._print(node.lhs), operator(_RELATIONS[node.rel_op]), self._print(node.rhs))

    def _print_And(self, node: sp.Basic) -> str:
        parts = (self._within(each, PRECEDENCE["Relational"]) for each in sp.ordered(node.args))
        return row(operator("∧" if isinstance(node, sp.And) else "∨").join(parts))

    _print_Or = _print_And

    def _print_Not(self, node: sp.Not) -> str:
        return row(operator("¬"), fenced(self._print(node.args[0])))

    def _print_Piecewise(self, node: sp.Piecewise) -> str:
        cases = (
            (
                self._print(value),
                "<mtext>otherwise</mtext>" if test == sp.true else f"<mtext>if\xa0</mtext>{self._print(test)}",
            )
            for value, test in node.args
        )
        rows = "".join(f"<mtr><mtd>{value}</mtd><mtd>{test}</mtd></mtr>" for value, test in cases)
        return row(operator("{"), f"<mtable>{rows}</mtable>")


def _is_divisor(factor: sp.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)


def _is_word(factor: sp.Expr) -> bool:
    base = factor.base if factor.is_Pow else factor
    return bool(base.is_Symbol) and len(stem := re.split(r"[_\[]", base.name)[0]) > 1 and stem not in _GREEK


def _opened(before: str, inner: list[str]) -> list[str]:
    """In brackets that do not stretch, since they may end on another line."""
    opening, closing = (f'<mo stretchy="false">{each}</mo>' for each in "()")
    inner = [before + opening + inner[0], *inner[1:]]
    return [*inner[:-1], inner[-1] + closing]
