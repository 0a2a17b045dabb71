"""Sections of equations and remarks, as plain text or LaTeX."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import sympy as sp
from sympy.printing.latex import LatexPrinter

from adaptgen.algebra.exact import Cells, map_cells
from adaptgen.algebra.text import SumOver, as_written, equations, is_long, text
from adaptgen.program.names import identifier

VALUE = ("{}", "{}")
"""How the left side of an equation is written, in text and in LaTeX."""

_LATEX_TEXT = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}


@dataclass
class Section:
    title: str
    lines: list[tuple[tuple[str, str], sp.Expr, sp.Expr] | str] = field(default_factory=list)
    """Equations, and remarks."""

    def add(self, left: tuple[str, str], symbols: Cells, values: Cells | Mapping[sp.Symbol, sp.Expr]) -> None:
        cells = map_cells(values.get, symbols) if isinstance(values, Mapping) else values
        self.lines += [item if isinstance(item, str) else (left, *item) for item in equations(symbols, cells)]


def as_text(sections: Iterable[Section]) -> str:
    lines = []
    for section in sections:
        lines += ["", section.title]
        for line in section.lines:
            lines.append(
                "  " + (line if isinstance(line, str) else f"{line[0][0].format(text(line[1]))} = {text(line[2])}")
            )
    return "\n".join(lines[1:])


def as_latex(sections: Iterable[Section], identifiers: Mapping[str, str]) -> str:
    printer, lines = _Latex(identifiers), []
    for section in sections:
        lines.append(rf"\paragraph{{{_escaped(section.title)}}}")
        for line in section.lines:
            if isinstance(line, str) or is_long(line[2]):
                lines.append(_escaped(line if isinstance(line, str) else "(too long to show)") + "\n")
            else:
                left, right = (printer.doprint(as_written(side)) for side in line[1:])
                lines.append(rf"\[ {line[0][1].format(left)} = {right} \]")
    return "\n".join(lines)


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
