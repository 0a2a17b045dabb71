"""The numbers of a model and its scenario that a sweep can vary, by name."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from adaptgen import limits
from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.algebra.symbols import element_name
from adaptgen.errors import AdaptgenError
from adaptgen.features.fourier import Fourier
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.laws.gain import Gain
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.laws.slots import Geometry
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model

FACTOR = ".factor"
_MOST_LISTED = 40


class Kind(Enum):
    VALUE = auto()
    NOISE = auto()
    GAIN = auto()
    GAIN_FACTOR = auto()
    NOISE_SEED = auto()
    FEATURE_SEED = auto()
    LANGEVIN_SEED = auto()
    FEATURE_COUNT = auto()
    DELAY = auto()


SIZES = (Kind.FEATURE_COUNT, Kind.DELAY)
"""Each of their values needs a program of its own."""
TABLE_SEEDS = (Kind.FEATURE_SEED, Kind.LANGEVIN_SEED)
WHOLE = {
    **dict.fromkeys((Kind.NOISE_SEED, *TABLE_SEEDS), (0, 2**32 - 1)),
    Kind.FEATURE_COUNT: (1, limits.BANK_NUMBERS),
    Kind.DELAY: (0, limits.DELAY),
}
"""The kinds that take whole numbers, with the least and the most."""


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    owner: str = ""
    """The name of a declaration. For a law, it is that of its first estimate."""
    elements: tuple[tuple[int, ...], ...] = ((),)
    is_factor: bool = False
    """It multiplies the value that the scenario has."""

    def each(self, name: str) -> dict[str, "Parameter"]:
        """Its elements, each by the name that would select it alone."""
        if len(self.elements) == 1:
            return {name: self}
        stem, suffix = (name.removesuffix(FACTOR), FACTOR) if self.is_factor else (name, "")
        return {element_name(stem, at) + suffix: replace(self, elements=(at,)) for at in self.elements}


def gain_entries(geometry: Geometry) -> Cells | None:
    if isinstance(geometry, OnlineGradient):
        return cells_of(geometry.step)
    gain = getattr(geometry, "gain", geometry)
    return gain.entries if isinstance(gain, Gain) else None


class Parameters:
    def __init__(self, model: Model) -> None:
        self.model = model
        values = model.declared(Role.TUNABLE, Role.UNKNOWN, Role.STATE, Role.INTERNAL, Role.ESTIMATE)
        self._named = {
            each.name: Parameter(Kind.VALUE, each.name, _elements(each.shape)) for each in values if not each.features
        }
        self._shared: dict[str, list[str]] = {}
        """For a short name, the long ones that it could mean."""
        for short, parameter in self._of_laws():
            self._named.setdefault(long := f"{parameter.owner}.{short}", parameter)
            self._shared.setdefault(short, []).append(long)
        for short, (long, *others) in self._shared.items():
            if not others:
                self._named.setdefault(short, self._named[long])
        for each in filter(lambda each: each.measured, model.declared(Role.STATE, Role.INPUT)):
            self._named.setdefault(f"{each.name}.noise", Parameter(Kind.NOISE, each.name, _elements(each.shape)))
        # A model's own names come first, so these may need another.
        self.noise_seed = model.free_name("noise_seed")
        self._named |= {self.noise_seed: Parameter(Kind.NOISE_SEED), model.free_name("delay"): Parameter(Kind.DELAY)}

    def _of_laws(self) -> Iterator[tuple[str, Parameter]]:
        for adaptation in self.model.adaptations:
            first, entries = adaptation.estimates[0].name, gain_entries(adaptation.law.geometry)
            if entries is not None:
                if entries.ndim < 2 and all(entry.is_number for entry in entries.flat):
                    yield "gain", Parameter(Kind.GAIN, first, _elements(entries.shape))
                yield "gain" + FACTOR, Parameter(Kind.GAIN_FACTOR, first)
            if adaptation.law.noise:
                yield "langevin_seed", Parameter(Kind.LANGEVIN_SEED, first)
        for each in self.model.declared(Role.ESTIMATE):
            if isinstance(each.features, Fourier | Network):
                yield "feature_seed", Parameter(Kind.FEATURE_SEED, each.name)
            if isinstance(each.features, Fourier | Network | Kernel):
                yield "feature_count", Parameter(Kind.FEATURE_COUNT, each.name)

    def __getitem__(self, name: str) -> Parameter:
        if found := self._find(name):
            return found
        found = self._find(name.removesuffix(FACTOR))
        if found and found.kind in (Kind.VALUE, Kind.NOISE, Kind.GAIN):
            return replace(found, is_factor=True)
        raise self._unknown(name)

    def _find(self, name: str) -> Parameter | None:
        name = re.sub(r"((?:\[\d+\])+)\.noise$", r".noise\1", name)  # x[1].noise is x.noise[1]
        if name in self._named:
            return self._named[name]
        for stem in (name[:cut] for cut, character in enumerate(name) if character == "["):
            if stem in self._named and name in (elements := self._named[stem].each(stem)):
                return elements[name]
            if stem in self._named and self._named[stem].elements == ((0,),) and name == f"{stem}[0]":
                return self._named[stem]
        return None

    def listing(self) -> str:
        short = {longs[0] for name, longs in self._shared.items() if self._named.get(name) is self._named[longs[0]]}
        names = [name for name in self._named if name not in short]
        return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)

    def _unknown(self, name: str) -> AdaptgenError:
        cause, stem = f"{self.model.name} has nothing to sweep by the name {name!r}", name.partition("[")[0]
        if name in self._shared:
            return AdaptgenError(f"{name} could mean several things", f"choose from {', '.join(self._shared[name])}")
        if stem != name and stem in self._named:
            names = list(self._named[stem].each(stem))
            return AdaptgenError(cause, f"give {stem}" + f", or one of {names[0]} to {names[-1]}" * (len(names) > 1))
        if name + FACTOR in self._named:
            return AdaptgenError(f"the {name} is a full matrix, or holds tunables", f"scale it with {name}{FACTOR}")
        if name.endswith(("feature_seed", "feature_count")) and self.model.additions.weights:
            cause = "features that are written out, for least squares, a filter, a memory or a lag, cannot be swept"
            return AdaptgenError(cause, "build a Model for each value in Python, and sweep each")
        if name in self.model.declarations:
            cause = f"the {self.model.declarations[name].role.value} {name} has no number to sweep"
        close = difflib.get_close_matches(name, self._named, 1)
        return AdaptgenError(
            cause + "".join(f" (did you mean {each}?)" for each in close),
            f"choose from {self.listing()}; to sweep any other number, declare it with m.tunable",
        )


def _elements(shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    return tuple(np.ndindex(shape))
