"""The value of each swept name in each run."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptgen.algebra.floats import Array
from adaptgen.errors import AdaptgenError
from adaptgen.model.declarations import Scenario
from adaptgen.model.model import Model
from adaptgen.sweeping.parameters import WHOLE, Kind, Parameter, Parameters
from adaptgen.sweeping.values import MOST_RUNS, read_values

_USUAL_DRAWS = 100
_MOST_NUMBERS = 2**28  # in the table: 2 GiB


@dataclass(frozen=True)
class Column:
    name: str
    parameter: Parameter
    values: Array
    is_drawn: bool

    def value(self, run: int) -> float | int:
        return int(self.values[run]) if self.parameter.kind in WHOLE else float(self.values[run])


def plan(model: Model, scenario: Scenario, vary: Mapping[str, Any], runs: int | None, seed: int) -> list[Column]:
    """Every point of the grid, the last name changing fastest, with the same `runs` draws at each.

    Each name draws from a stream of its own, so that adding a name or more runs leaves the other draws as they were.
    """
    parameters = Parameters(model)
    given = {name: (parameters[name], read_values(name, values)) for name, values in vary.items()}
    if not given and runs is None:
        raise AdaptgenError("there is nothing to sweep", f"give NAME=VALUES for some of {parameters.listing()}")
    _require_distinct({name: parameter for name, (parameter, _) in given.items()})
    kinds = {parameter.kind for parameter, _ in given.values()}
    is_noisy = bool(scenario.noise or scenario.jitter or Kind.NOISE in kinds)
    if Kind.NOISE_SEED in kinds and not is_noisy:
        raise AdaptgenError(f"the scenario {scenario.name} has no noise to seed", "give it noise=, or sweep NAME.noise")
    if runs is None and any(callable(values) for _, values in given.values()):
        runs = _USUAL_DRAWS
    if runs and is_noisy and Kind.NOISE_SEED not in kinds:
        given[parameters.noise_seed] = (Parameter(Kind.NOISE_SEED), read_values("", f"integers:0:{2**32 - 1}"))
    if runs and runs > 1 and not any(callable(values) for _, values in given.values()):
        raise AdaptgenError(
            f"nothing is drawn at random, so {runs} runs at each point would be alike",
            "leave out --runs, or give a name a distribution such as uniform:0:1",
        )
    shape = [*(len(values) for _, values in given.values() if not callable(values)), runs or 1]
    require_room(math.prod(shape), sum(len(each.elements) if callable(v) else 1 for each, v in given.values()))
    columns, axes, random = list[Column](), iter(range(len(shape))), np.random.RandomState(0)
    for name, (parameter, values) in given.items():
        if callable(values):
            for label, element in parameter.each(name).items():
                random.seed([seed, zlib.crc32(label.encode())])
                columns.append(Column(label, element, np.tile(values(random, shape[-1]), math.prod(shape[:-1])), True))
        else:
            axis = next(axes)
            spread = np.tile(np.repeat(values, math.prod(shape[axis + 1 :])), math.prod(shape[:axis]))
            columns.append(Column(name, parameter, spread, False))
    for column in columns:
        _require_fitting(column)
    return columns


def require_room(runs: int, width: int) -> None:
    if runs > (most := min(MOST_RUNS, _MOST_NUMBERS // max(width, 1))):
        raise AdaptgenError(
            f"the sweep has {runs:,} runs, and its table has room for {most:,}",
            "use a coarser grid or fewer --runs; the runs are drawn at every point of the grid",
        )


def _require_distinct(parameters: Mapping[str, Parameter]) -> None:
    named: dict[object, str] = {}
    for name, parameter in parameters.items():
        for at in parameter.elements:
            if (earlier := named.setdefault((parameter.kind, parameter.owner, at), name)) != name:
                raise AdaptgenError(f"{earlier} and {name} set the same number", "keep one, or name elements singly")


def _require_fitting(column: Column) -> None:
    values, kind = column.values, column.parameter.kind
    fits, wanted = np.isfinite(values), "finite numbers"
    if kind in WHOLE:
        least, most = WHOLE[kind]
        fits, wanted = (values == np.round(values)) & (least <= values) & (values <= most), "whole numbers"
        wanted += f" from {least} to {most:,}, as a list, range:FIRST:LAST or integers:LOW:HIGH"
    elif kind is Kind.NOISE:
        fits, wanted = fits & (values >= 0), "standard deviations that are not negative"
    for value in values[~fits][:1]:
        raise AdaptgenError(f"{column.name} would be {value:g}", f"give {wanted}")
