"""Derivatives of sampled signals, and the low-pass filter that makes them usable."""

from collections.abc import Sequence

import sympy as sp

from adaptgen.algebra.exact import cells_of
from adaptgen.algebra.symbols import Auxiliary, symbol_array
from adaptgen.program.builder import Builder
from adaptgen.program.nodes import ZERO, Expr, View, add, select
from adaptgen.scalar.lowering import Lowering

_OFFSET = Auxiliary("time from the middle sample", real=True)


def central_derivatives(lowering: Lowering, samples: Sequence[Expr], intervals: View, order: int) -> list[Expr]:
    """Derivatives 1 to `order`, at the middle sample, of the polynomial through the samples. The newest is first.

    Divided differences take the samples from one another before anything is scaled, which loses the least.
    """
    builder, middle = lowering.builder, len(samples) // 2
    gaps = symbol_array("interval", (len(samples) - 1,))
    lowering.bind(gaps, intervals)
    times = [sp.Add(*gaps[j:middle]) - sp.Add(*gaps[middle:j]) for j in range(len(samples))]
    level, leading = list(samples), []
    for depth in range(1, len(samples)):
        spans = (
            lowering.lower("span", cells_of(early - late)) for early, late in zip(times, times[depth:], strict=False)
        )
        name = "slope" if depth == 1 else f"difference{depth}"
        level = [builder.let(name, (a - b) / span) for a, b, span in zip(level, level[1:], spans, strict=False)]
        leading.append((level[0], sp.Mul(*(_OFFSET - time for time in times[:depth]))))
    return [
        add(
            *(
                lowering.lower("lever", cells_of(basis.diff(_OFFSET, n).subs(_OFFSET, 0))) * term
                for term, basis in leading
            )
        )
        for n in range(1, order + 1)
    ]


def low_pass(builder: Builder, signal: View, states: Sequence[View], radians: Expr) -> tuple[View, list[View]]:
    """Equal real poles in a row, each discretised bilinearly. Gives the output and the next states.

    `radians` is the bandwidth times the interval, and may change from sample to sample.
    """
    share, after = builder.let("filter_share", radians / (radians + 2)), []
    for state in states:
        change = builder.let("filter_change", share * (signal - state))
        signal = builder.let("filtered", state + change)
        kept = builder.let(f"{state.variable.name}_next", signal + change)
        builder.comment("A state that has died away becomes zero, because subnormal numbers are slow.")
        builder.assign(kept, select(abs(kept) < builder.tiny, ZERO, kept))
        after.append(kept)
    return signal, after
