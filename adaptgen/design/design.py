"""The stages from a Model to a Design.

Model -> System       equations checked for completeness, derivatives written out
      -> Controller   update laws derived, in symbols
      -> Step         the array program that gets printed
      -> Subject      the claims about that program, for the verifier
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from adaptgen.algebra.budget import TooLargeError
from adaptgen.claims import Subject
from adaptgen.design.controller import Controller, derive_controller
from adaptgen.design.hedging import with_hedging
from adaptgen.design.step import Step, write_step
from adaptgen.design.subject import subject_of
from adaptgen.design.system import System
from adaptgen.errors import ModelError, Place
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.functions import sized_features
from adaptgen.model.model import Model
from adaptgen.program.names import Namespace, interface_names, module_name


@dataclass(frozen=True)
class Design:
    model: Model
    controller: Controller
    step: Step

    @cached_property
    def subject(self) -> Subject:
        """The verifier reads a step to first order in a fixed sample time, so it gets an uneven model's even twin."""
        if self.model.jumps:
            twin = self.model.with_jumps_spread().resampled(self.model.dt, uneven=False)
            return replace(design(twin).subject, jumps=self.controller.system.jumps, uneven=self.model.uneven)
        if self.model.uneven:
            return replace(design(self.model.resampled(self.model.dt, uneven=False)).subject, uneven=True)
        return subject_of(self.model, self.controller, self.step)


def design(model: Model, logged: Sequence[Declaration] | None = None) -> Design:
    """`logged` is for a replay, and lists the controls that the log gives."""
    for each in model.declared(Role.ESTIMATE):
        sized_features(model, each)  # refused before any work
    model = with_hedging(model)
    system, names = System(model), Namespace(interface_names(module_name(model.name)))
    identifiers = names.declare(model.declarations)
    try:
        controller = derive_controller(system, names)
    except TooLargeError:
        raise ModelError("the law is too large to multiply out", "simplify Q or the plant", _first_law(model)) from None
    except ZeroDivisionError:
        raise ModelError("the law divides by zero everywhere", "check the denominators", _first_law(model)) from None
    return Design(model, controller, write_step(controller, identifiers, names, logged))


def _first_law(model: Model) -> Place:
    return model.adaptations[0].place if model.adaptations else model.place
