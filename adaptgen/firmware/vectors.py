"""Reference vectors: samples, what the step should give for them in float32, and how nearly."""

from dataclasses import dataclass

import numpy as np

from adaptgen.backends.printer import MEMBERS, Precision
from adaptgen.design.design import Design
from adaptgen.model.declarations import Role
from adaptgen.program.builder import size_of
from adaptgen.running.probe import Probe
from adaptgen.running.results import Array

_AGREEMENT = 1e-4  # beside the largest value of the same array


@dataclass(frozen=True)
class Vectors:
    samples: Array
    results: Array
    tolerances: Array
    """One for each watched field, and zero for the status."""


def probe_of(design: Design) -> Probe:
    """Watches the outputs, and the estimates that are not functions."""
    plain = [design.step.fields[each] for each in design.model.declared(Role.ESTIMATE) if not each.features]
    return Probe(design, [view.variable for view in (*design.step.results.values(), *plain)])


def watched_members(probe: Probe) -> list[dict[str, object]]:
    """For C that copies the watched fields into one row."""
    return [
        {"place": f"{MEMBERS[each.scope]}.{each.name}", "start": end - size_of(each.shape)}
        for each, end in zip(probe.watched, probe.ends.tolist(), strict=True)
    ]


def vectors_for(probe: Probe, samples: Array, target: str | None) -> Vectors:
    """Two builds in float32 round differently, so they may differ by a few times what rounding does to either."""
    samples = samples.astype(np.float32).astype(float)
    single, double = (probe.run(samples, target, precision) for precision in Precision)
    rounding = probe.differences(single, double).max(axis=0)
    return Vectors(samples, single, np.append(np.maximum(10 * rounding[:-1], _AGREEMENT), 0))
