"""For simulation: a large bank's pass as two halves, of which another core may take one.

Each half is an OpenMP task with sums of its own, and the two are added in a fixed order. So the result is the same
whichever core runs a half, and a core that is busy elsewhere is not waited for before it has begun.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from adaptgen.backends.bank_fusion import FusedLoops, is_choice
from adaptgen.backends.c import CPrinter
from adaptgen.backends.printer import INDENT
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import Apply, Axis, Counter, Expr, Kind, Number, Variable
from adaptgen.program.statements import Assign, For, If, Program, Statement, Support

# In a bank's tables and weights. Handing over a smaller half takes as long as computing it.
_FEWEST_NUMBERS = 50_000


def large_banks(program: Program) -> set[Axis]:
    banked = [each for each in (*program.fields, *program.constants) if each.bank]
    sizes = {each.bank: sum(size_of(other.shape) for other in banked if other.bank == each.bank) for each in banked}
    return {axis for axis, size in sizes.items() if axis and size >= _FEWEST_NUMBERS}


@dataclass(frozen=True)
class _Task(If):
    results: tuple[Variable, ...] = ()


class _HalvedLoops(FusedLoops):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._large = large_banks(program)
        self._half: Counter | None = None

    def _fuse(self, axis: Axis, run: list[Assign | Support]) -> None:
        sums = [each for each in run if isinstance(each, Assign) and not each.target.bank]
        if axis not in self._large or any(map(is_choice, sums)):
            super()._fuse(axis, run)
            return
        parts = {s.target: self.local(f"{s.target.variable.name}_part", s.target.shape) for s in sums}
        halves = {total: self.local(f"{total.variable.name}_halves", (2, *total.shape)) for total in parts}
        for each in halves.values():
            self.declare(each.variable)
        with self.loop(2, self.local("half", kind=Kind.INDEX).variable) as self._half:
            with self.nested() as body:
                in_parts = [
                    replace(s, target=parts.get(s.target, s.target)) if isinstance(s, Assign) else s for s in run
                ]
                super()._fuse(axis, in_parts)
                self.add_all([Assign(halves[total][self._half], part) for total, part in parts.items()])
            is_offered = Apply("eq", self._half.variable.view, Number(0))
            self.block.append(_Task(is_offered, body, results=tuple(each.variable for each in halves.values())))
        self._half = None
        self.add_all([Assign(total, both[0] + both[1]) for total, both in halves.items()])

    @contextmanager
    def _blocks(self, count: Axis | Expr) -> Iterator[None]:
        if self._half is None:
            with super()._blocks(count):
                yield
            return
        whole, first, length, passed = (self.local(name, kind=Kind.INDEX) for name in ("all", "first", "length", "at"))
        half = self._half.variable.view
        # Storing in an index rounds down, so the second half has the odd block.
        self.block += [
            Assign(whole, count if isinstance(count, Expr) else Number(count.size)),
            Assign(first, half * whole * 0.5),
            Assign(length, (whole + half) * 0.5),
        ]
        plain, self._block = self._block, self.local("block", kind=Kind.INDEX).variable
        with self.loop(length, passed.variable):
            self.block.append(Assign(self._block.view, first + passed))
            yield
        self._block = plain


class HalvingPrinter(CPrinter):
    def loops_for(self, program: Program) -> FusedLoops:
        return _HalvedLoops(program)

    def statement(self, statement: Statement, depth: int) -> Iterator[str]:
        if isinstance(statement, _Task):
            shared = "".join(f" shared({each.name})" for each in statement.results)
            yield f"#pragma omp task if({self.text(statement.condition)}){shared}"
            yield from (INDENT * depth + "{", *self.block(statement.body, depth + 1), INDENT * depth + "}")
            return
        yield from super().statement(statement, depth)
        if isinstance(statement, For) and any(isinstance(each, _Task) for each in statement.body):
            yield "#pragma omp taskwait"
