"""The same scenario under a changed design, to draw beside the real run."""

from dataclasses import replace

import sympy as sp

from adaptgen.errors import AdaptgenError
from adaptgen.features.kernel import Kernel
from adaptgen.laws.memory import HistoryStack, Window
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.model.declarations import Role, Scenario
from adaptgen.model.model import Model

FINER = 32


def without_adaptation(model: Model, scenario: Scenario) -> tuple[Model, Scenario]:
    """Every law behind a gate that stays shut."""
    other = model.copied()
    learning = other.tunable(other.free_name("learning"), 0) > 0
    other.adaptations = [
        replace(each, law=replace(each.law, when=each.law.when & learning)) for each in other.adaptations
    ]
    return other, replace(scenario, expectations=())


def ideal(model: Model, scenario: Scenario) -> tuple[Model, Scenario]:
    """The continuous-time law, as the generated step at a much finer sample time with perfect sensors."""
    laws, features = [each.law for each in model.adaptations], [each.features for each in model.declared(Role.ESTIMATE)]
    memories = [each.memory for law in laws for each in law.regressions]
    counted = {
        "m.difference or m.lag": bool(model.differences),
        "m.jump": bool(model.jumps),
        "least squares": any(law.is_least_squares for law in laws),
        "an online gradient": any(isinstance(law.geometry, OnlineGradient) for law in laws),
        "a window or a stack": any(isinstance(memory, Window | HistoryStack) for memory in memories),
        "a kernel": any(isinstance(each, Kernel) for each in features),
    }
    for what in filter(counted.__getitem__, counted):
        raise AdaptgenError(
            f"{model.name} has no continuous-time law, because {what} counts samples", "leave out --ideal"
        )
    perfect = replace(scenario, noise={}, quantize={}, delay=0, jitter=0, expectations=())
    return model.resampled(model.dt / sp.Integer(FINER), uneven=False), perfect
