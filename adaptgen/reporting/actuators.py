"""The sections of a derivation on limits, safety conditions and anti-windup."""

from collections.abc import Iterator

import sympy as sp

from adaptgen.algebra.exact import cells_of, map_cells
from adaptgen.algebra.symbols import symbol_array
from adaptgen.design.barriers import BarrierRows
from adaptgen.design.design import Design
from adaptgen.model.declarations import Role
from adaptgen.reporting.typesetting import D_DT, OF, Left, Section

_BOUNDS = (Left("least({})", r"\min {}", f"<mi>min</mi>{OF}"), Left("most({})", r"\max {}", f"<mi>max</mi>{OF}"))
_FASTEST = Left(
    "most(|d({})/dt|)",
    r"\max\left|\frac{{d}}{{dt}}\,{}\right|",
    f"<mi>max</mi><mrow><mo>|</mo>{D_DT}{{}}<mo>|</mo></mrow>",
)
_KEPT = Left("0 <= {}", r"0 \le {}", "<mn>0</mn><mo>≤</mo>{}")
_RELIEF = Left("relief({})", r"\mathrm{{relief}}\left({}\right)", f"<mi>relief</mi>{OF}")


def actuator_sections(design: Design) -> Iterator[Section]:
    if design.model.shaped_controls():
        yield _limits(design)
        yield from (_safety(design, each) for each in design.controller.barriers)
        if any(each.law.tracking for each in design.model.adaptations):
            yield _anti_windup(design)


def _limits(design: Design) -> Section:
    section = Section("Limits: the control law gives a demand")
    for each in design.model.shaped_controls():
        for left, cells in (*zip(_BOUNDS, each.limits or (), strict=False), (_FASTEST, each.rate_limit)):
            if cells is not None and not all(cell.is_infinite for cell in cells.flat):
                section.add(left, each.symbols, map_cells(design.controller.system.resolve, cells))
        shortfall = f", plus any shortfall in {each.applied.name}" if each.applied else ""
        section.lines.append(f"{each.name}_deficit is {each.name} less its demand{shortfall}.")
    return section


def _safety(design: Design, barrier: BarrierRows) -> Section:
    section, model = Section("Safety condition"), design.model
    section.lines += [(_KEPT, *pair) for pair in zip(sp.symbols("h psi"), barrier.levels, strict=False)]
    section.lines.append("The control meets each row: now and a sample later, at each corner of the unknowns' ranges.")
    last = {
        u: before
        for each in model.declared(Role.CONTROL)
        for u, before in zip(each.symbols.flat, symbol_array(f"last_{each.name}", each.shape).flat, strict=True)
    }
    rows = map_cells(lambda gain: gain.xreplace(last), barrier.gains) @ cells_of(list(last)) + barrier.drifts
    section.add(_KEPT, symbol_array("row", rows.shape), rows)
    return section


def _anti_windup(design: Design) -> Section:
    section, relief = Section("Anti-windup"), design.controller.relief
    for each in design.model.hedged or ():
        section.lines.append(f"{each.name} is hedged: its deficit moves the internal states above, and not the error.")
    stopped = [
        each for each in design.model.declared(Role.ESTIMATE) if any(relief.get(s, 0) != 0 for s in each.symbols.flat)
    ]
    if stopped:
        section.lines.append("An element of g counts as zero while g times its relief is positive:")
    for each in stopped:
        section.add(_RELIEF, each.symbols, relief)
    section.lines = section.lines or ["No estimate is stopped, and no reference model is hedged."]
    return section
