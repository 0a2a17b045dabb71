"""What `m.lagrangian` returns, and the plant behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from adaptgen.algebra.exact import Cells, read_cells
from adaptgen.algebra.mechanics import Mechanism
from adaptgen.errors import ModelError, Place
from adaptgen.model.reading import fitted, public


@dataclass(eq=False)
class Terms:
    """mass·dv/dt + coriolis·v + gravity = forces. They are matrices, or scalars if the coordinate is one."""

    mass: Any
    coriolis: Any
    gravity: Any
    forces: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.mass, self.coriolis, self.gravity))


class Plant(ABC):
    mechanism: Mechanism
    place: Place
    is_scalar: bool

    @property
    @abstractmethod
    def parameters(self) -> Cells:
        """Expressions in the unknowns that the dynamics are linear in. Raises ModelError if there are none such."""

    @abstractmethod
    def arrays(self, parameters: Cells | None = None) -> list[Cells]:
        """The mass, Coriolis, gravity and force terms, with the parameters at these values if given."""

    def terms(self, parameters: Cells | None = None) -> list[Any]:
        return [public(each.reshape(()) if self.is_scalar else each) for each in self.arrays(parameters)]


class Mechanics(Terms):
    """The terms of a mechanical plant, in its unknowns. dM/dt − 2·coriolis is skew-symmetric."""

    def __init__(self, plant: Plant) -> None:
        super().__init__(*plant.terms())
        self._plant = plant

    @property
    def q(self) -> sp.Matrix:
        return public(self._plant.mechanism.q)

    @property
    def v(self) -> sp.Matrix:
        return public(self._plant.mechanism.v)

    @cached_property
    def parameters(self) -> sp.Matrix:
        """A column that the terms are linear in: the unknowns themselves, or else the fewest groups of them."""
        if not (found := self._plant.parameters).size:
            raise ModelError("the mechanical plant has no unknown parameter", "declare some with m.unknown")
        return public(found)

    def estimated(self, values: Any) -> Terms:
        """The terms with `parameters` replaced by these values, such as an estimate of them."""
        cells = fitted(
            read_cells(values, "the parameters"),
            (len(self.parameters),),
            "what is given for the parameters",
            fill=False,
        )
        return Terms(*self._plant.terms(cells))
