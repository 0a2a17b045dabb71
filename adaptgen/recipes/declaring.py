"""What every recipe does to a model: names under a prefix, keywords for `m.adapt`, and the record of the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp

from adaptgen.errors import ModelError
from adaptgen.laws.gain import Gain
from adaptgen.laws.slots import Objective
from adaptgen.model.model import Model

Keywords = Mapping[str, Any]


@dataclass(frozen=True)
class Declared:
    """What a recipe declared, for use in outputs, scenarios and further laws."""

    error: Any
    estimates: Mapping[str, Any]
    """By name, without the prefix."""
    reference: Any
    """The reference model's state, the prediction or the goal. None if the user gave the error."""
    objective: Objective


class Declarer:
    """Declares under a prefix. It takes and gives matrices, and leaves out axes of one element in the model."""

    def __init__(self, m: Model, prefix: str) -> None:
        if not isinstance(m, Model):
            raise ModelError(f"a recipe was given {m!r} as its model", "pass the ag.Model first")
        if not isinstance(prefix, str):
            raise ModelError(f"the prefix is {prefix!r}", 'give text, such as prefix="roll_"')
        self.m, self.prefix = m, prefix
        self.estimates: dict[str, Any] = {}

    def name(self, name: str) -> str:
        if earlier := self.m.declarations.get(self.prefix + name):
            raise ModelError(
                f"the recipe declares {earlier.name}, which is already declared at {earlier.place}",
                "give the recipe a prefix= of its own",
            )
        return self.prefix + name

    def estimate(self, name: str, ideal: sp.Matrix, **options: Any) -> sp.Matrix:
        self.estimates[name] = self.m.estimate(self.name(name), of=squeezed(ideal), **options)
        return sp.Matrix([self.estimates[name]]).reshape(*ideal.shape)

    def follower(self, name: str, x: sp.Matrix) -> sp.Matrix:
        """An internal state that starts where x does."""
        start = x.applyfunc(lambda state: self.m.owner[state].values()[state])
        return sp.Matrix([self.m.internal(self.name(name), initial=squeezed(start))])

    def adapt(self, names: list[str], objective: Objective, law: Keywords, *more: Objective) -> None:
        slots = dict(law)
        if "gain" in slots:
            if "geometry" in slots:
                raise ModelError("gain= and geometry= are both given", "keep one: gain=G means geometry=ag.Gain(G)")
            slots["geometry"] = Gain(slots.pop("gain"))
        known = [name for name, p in signature(self.m.adapt).parameters.items() if p.kind is Parameter.KEYWORD_ONLY]
        for keyword in filter(lambda keyword: keyword not in known, slots):
            raise ModelError(
                f"{keyword}= is neither an argument of the recipe nor a slot of its law",
                f"the slots are gain, {', '.join(known)}",
            )
        self.m.adapt([self.estimates[name] for name in names], objective, *more, **slots)

    def record(self, error: sp.Matrix, reference: sp.Matrix | None, objective: Objective) -> Declared:
        follows = None if reference is None else squeezed(reference)
        return Declared(squeezed(error), MappingProxyType(self.estimates), follows, objective)


def second_law(law: Keywords, own: Keywords | None, argument: str, *unshared: str) -> dict[str, Any]:
    """The keywords for a second group of estimates: those that do not depend on a group's size, and then its own."""
    if not isinstance(own, Mapping | None):
        raise ModelError(f"{argument} is {own!r}", f'give keywords in a dictionary, such as {argument}={{"gain": 10}}')
    shared = {key: value for key, value in law.items() if key not in ("gain", "geometry", "constraint", *unshared)}
    return shared | dict(own or {})


def squeezed(matrix: sp.Matrix) -> Any:
    cells = np.array(matrix, dtype=object).squeeze()
    return sp.Matrix(cells) if cells.ndim else cells.item()
