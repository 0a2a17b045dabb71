"""Derive, verify and generate adaptive controllers as standalone C or numpy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from adaptgen.algebra.matrices import lyapunov_matrix
    from adaptgen.analysis.gibbs import gibbs
    from adaptgen.commands import build, derive, generate, simulate, verify
    from adaptgen.errors import AdaptgenError, ModelError, RefutedError, StaleError
    from adaptgen.features.fourier import Fourier
    from adaptgen.laws.constraints import Barrier, PrimalDual, Projection
    from adaptgen.laws.deadzone import Deadzone
    from adaptgen.laws.gain import Gain
    from adaptgen.laws.inequalities import Inequalities
    from adaptgen.laws.inertia import Inertia
    from adaptgen.laws.langevin import Langevin
    from adaptgen.laws.leakage import EModification, Leakage, Regularizer, SigmaModification
    from adaptgen.laws.loss import Loss
    from adaptgen.laws.lyapunov import Lyapunov
    from adaptgen.laws.mirror import Mirror
    from adaptgen.laws.natural import Natural
    from adaptgen.laws.potentials import Entropy, Hypentropy, PNorm, Potential
    from adaptgen.laws.regression import Regression
    from adaptgen.laws.sets import Ball, Box, Simplex
    from adaptgen.model.loader import load
    from adaptgen.model.model import Model

__all__ = [
    "AdaptgenError",
    "Ball",
    "Barrier",
    "Box",
    "Deadzone",
    "EModification",
    "Entropy",
    "Fourier",
    "Gain",
    "Hypentropy",
    "Inequalities",
    "Inertia",
    "Langevin",
    "Leakage",
    "Loss",
    "Lyapunov",
    "Mirror",
    "Model",
    "ModelError",
    "Natural",
    "PNorm",
    "Potential",
    "PrimalDual",
    "Projection",
    "RefutedError",
    "Regression",
    "Regularizer",
    "SigmaModification",
    "Simplex",
    "StaleError",
    "build",
    "derive",
    "generate",
    "gibbs",
    "load",
    "lyapunov_matrix",
    "simulate",
    "verify",
]

# Searched in this order on first use of a name, so that `adaptgen --help` never imports sympy.
_MODULES = (
    "errors",
    "algebra.matrices",
    "laws.gain",
    "laws.lyapunov",
    "laws.constraints",
    "laws.deadzone",
    "laws.inequalities",
    "laws.inertia",
    "laws.langevin",
    "laws.leakage",
    "laws.loss",
    "laws.mirror",
    "laws.natural",
    "laws.potentials",
    "laws.regression",
    "laws.sets",
    "features.fourier",
    "model.model",
    "model.loader",
    "commands",
    "analysis.gibbs",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"adaptgen has no {name!r}; it offers {', '.join(__all__)}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
