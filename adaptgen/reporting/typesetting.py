"""Sections of equations and remarks, as plain text, LaTeX or HTML."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

import sympy as sp
from sympy.printing.latex import LatexPrinter

from adaptgen.algebra.exact import Cells, map_cells
from adaptgen.algebra.text import SumOver, as_written, equations, is_long, text
from adaptgen.laws.slots import Show
from adaptgen.program.names import identifier
from adaptgen.reporting.mathml import inline, mathml, operator, pieces


class Left(NamedTuple):
    """How the left side of an equation is written. Each has {} where the symbol goes."""

    text: str
    latex: str
    mathml: str


VALUE = Left("{}", "{}", "{}")
D_DT = "<mfrac><mi>d</mi><mrow><mi>d</mi><mi>t</mi></mrow></mfrac>"
OF = '<mo stretchy="false">(</mo>{}<mo stretchy="false">)</mo>'

_TOO_LONG = "(too long to show)"
_MARK = "\0"  # no name can hold it
_LATEX_TEXT = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}


@dataclass(frozen=True)
class Remark:
    """Words with expressions among them. In `words`, each expression is its number between two marks."""

    words: str
    expressions: list[sp.Expr]

    def written(self, plain: Callable[[str], str], show: Show) -> str:
        parts = enumerate(self.words.split(_MARK))
        return "".join(show(self.expressions[int(part)]) if position % 2 else plain(part) for position, part in parts)

    def __str__(self) -> str:
        return self.written(str, text)


Line = tuple[Left, sp.Expr, sp.Expr] | Remark | str


@dataclass
class Section:
    title: str
    lines: list[Line] = field(default_factory=list)
    """Equations, and remarks."""

    def add(self, left: Left, symbols: Cells, values: Cells | Mapping[sp.Symbol, sp.Expr]) -> None:
        cells = map_cells(values.get, symbols) if isinstance(values, Mapping) else values
        self.lines += [item if isinstance(item, str) else (left, *item) for item in equations(symbols, cells)]

    def say(self, describe: Callable[[Show], Iterable[str]]) -> None:
        """Adds sentences, whose expressions each format then shows in its own way."""
        shown: list[sp.Expr] = []

        def mark(expression: sp.Expr) -> str:
            shown.append(expression)
            return f"{_MARK}{len(shown) - 1}{_MARK}"

        self.lines += [Remark(f"{line[0].upper()}{line[1:]}.", shown) for line in describe(mark)]


def as_text(sections: Iterable[Section]) -> str:
    lines = []
    for section in sections:
        lines += ["", section.title]
        for line in section.lines:
            lines.append(
                f"  {line[0].text.format(text(line[1]))} = {text(line[2])}" if isinstance(line, tuple) else f"  {line}"
            )
    return "\n".join(lines[1:])


def as_latex(sections: Iterable[Section], identifiers: Mapping[str, str]) -> str:
    printer, lines = _Latex(identifiers), []
    for section in sections:
        lines.append(rf"\paragraph{{{_escaped(section.title)}}}")
        for line in section.lines:
            if not isinstance(line, tuple) or is_long(line[2]):
                lines.append(_escaped(_TOO_LONG if isinstance(line, tuple) else str(line)) + "\n")
            else:
                left, right = (printer.doprint(as_written(side)) for side in line[1:])
                lines.append(rf"\[ {line[0].latex.format(left)} = {right} \]")
    return "\n".join(lines)


def as_html(sections: Iterable[Section]) -> str:
    steps = ("".join([f"<h3>{_prose(each.title)}</h3>", *map(_html_line, each.lines)]) for each in sections)
    return "\n".join(f'<div class="step">{step}</div>' for step in steps)


def typeset(expression: sp.Expr) -> str:
    """As HTML, within a line of text."""
    if expression.is_Number and expression.is_finite and re.fullmatch(r"[-\d./]+", plain := text(expression)):
        return plain.replace("-", "−")
    return _TOO_LONG if is_long(expression) else inline(*pieces(expression))


def _prose(words: str) -> str:
    """With proper signs in the short formulas that remarks spell in ASCII."""
    words = re.sub(r"(?<= )-(?=[ a-z])", "−", escape(words)).replace(" * ", " · ").replace(" &lt;= ", " ≤ ")
    return re.sub(r"\^(\w)\b", r"<sup>\1</sup>", words)


def _html_line(line: Line) -> str:
    if not isinstance(line, tuple):
        return f"<p>{_prose(line) if isinstance(line, str) else line.written(_prose, typeset)}</p>"
    left = inline(line[0].mathml.format(mathml(line[1])) + operator("=", "infix"), display=True)
    right = _TOO_LONG if is_long(line[2]) else inline(*pieces(line[2]), display=True)
    return f'<div class="equation"><span>{left}</span><span>{right}</span></div>'


def _escaped(words: str) -> str:
    return re.sub(r"[\\~^|{}$&#%_]", lambda found: _LATEX_TEXT.get(found[0], "\\" + found[0]), words)


class _Latex(LatexPrinter):
    """Names are spelled as identifiers first, which keeps them apart and keeps users' text out of the markup."""

    def __init__(self, identifiers: Mapping[str, str]) -> None:
        super().__init__()
        self.identifiers = identifiers

    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        name = symbol.name if symbol.name in self.identifiers else re.sub(r"(\[\w+\])+$", "", symbol.name)
        indices = re.findall(r"\[(\w+)\]", symbol.name[len(name) :])
        spelled = (self.identifiers.get(name) or identifier(name)).rstrip("_")
        name = super()._print_Symbol(sp.Symbol(re.sub(r"_(hat|dot|ddot|bar|tilde)(?=_|$)", r"\1", spelled)))
        name = rf"\mathrm{{{name}}}" if re.fullmatch(r"[a-z]{3,}", name) else name
        return f"{{{name}}}_{{{','.join(indices)}}}" if indices else name

    def _print_SumOver(self, node: SumOver) -> str:
        return rf"\sum_k {self._print(node.args[0])}"
