"""The one program that serves all runs of one size."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from adaptgen.backends import c, numpy
from adaptgen.backends.c_lanes import UnfitForLanesError, print_lanes
from adaptgen.backends.c_loadable import Loadable
from adaptgen.backends.printer import Precision
from adaptgen.design.design import design
from adaptgen.program.nodes import extent
from adaptgen.program.statements import Program
from adaptgen.sweeping.engine import Executable
from adaptgen.sweeping.parameters import Parameter
from adaptgen.sweeping.summary_loop import SummaryWriter
from adaptgen.sweeping.variants import Opened, with_counts

_BANNER = ["For a sweep."]
# Two vectors side by side run a third faster than one, but take longer to compile. This many samples repay that.
_LONG = 2**25


class SweptProgram:
    def __init__(
        self, base: Opened, sizes: Mapping[Parameter, int], is_seeded: bool, backend: str, precision: Precision
    ) -> None:
        """With `is_seeded`, the step's tables differ between runs."""
        self._base, self._sizes, self._backend, self._precision = base, sizes, backend, precision
        model, self.scenario = with_counts(base, sizes)
        self.design = design(model)
        self.writer = SummaryWriter(self.design, self.scenario)
        self.loop, step = self.writer.summary(backend == "numpy"), self.design.step
        settable = {step.fields[each].variable for each in self.writer.held}
        self._loadable = Loadable(step.program, precision, settable) if is_seeded and backend == "c" else None
        self.settings, self.plant = map(self.writer.numbers, (self.writer.settable, list(self.writer.rates)))
        self.deviations, self._samples = self.writer.deviations(), 0
        self.executable = cache(self._executable)

    def parts_for(self, samples: int) -> int:
        """Takes note of more work, and says how many vectors should go side by side from now on."""
        self._samples += samples
        return 2 if self._samples >= _LONG else 1

    def _executable(self, parts: int) -> Executable:
        step, loop = self.design.step.program, self.loop.program
        sources, in_lanes = dict[str, str](), False
        if self._backend == "c" and self._precision is Precision.FLOAT64 and not self._loadable:
            with suppress(UnfitForLanesError):
                sources, in_lanes = {"lanes.c": print_lanes(step, loop, self.loop.shared, self.loop.void, parts)}, True
        arrays = (each for each in loop.functions[-1].parameters if each.shape)
        return Executable(
            loop.name,
            self._backend,
            in_lanes,
            tuple((sources or self._plain_sources()).items()),
            tuple((_role(each.name), tuple(map(extent, each.shape))) for each in arrays),
            frozenset(map(_role, self.loop.shared)),
        )

    def _plain_sources(self) -> dict[str, str]:
        step, loop, precision = self.design.step.program, self.loop.program, self._precision
        if self._backend == "numpy":
            return {"step": self._numpy_step(step), "loop": numpy.print_simulation(loop, precision)}
        program, loader = (self._loadable.program, self._loadable.loader()) if self._loadable else (step, "")
        sources = c.print_controller(replace(program, snapshot=None), precision, _BANNER, float(self.design.model.dt))
        return sources | {f"{loop.name}_simulation.c": c.print_simulation(loop, precision) + loader}

    def tables(self, seeds: Mapping[Parameter, int]) -> bytes | str:
        """What a run with these seeds needs beside the executable."""
        model, _ = with_counts(self._base, {**self._sizes, **seeds})
        step = design(model).step.program
        return self._loadable.content(step) if self._loadable else self._numpy_step(step)

    def _numpy_step(self, step: Program) -> str:
        (source,) = numpy.print_controller(step, self._precision, _BANNER, float(self.design.model.dt)).values()
        return source


def _role(name: str) -> str:
    """An argument's name, without the number that it gets if the model has that name too."""
    return name.partition("_")[0]
