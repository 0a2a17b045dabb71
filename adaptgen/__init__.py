"""Derive, verify and generate adaptive controllers as standalone C or numpy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from adaptgen import recipes
    from adaptgen.algebra.matrices import lyapunov_matrix
    from adaptgen.analysis.excitation import excitation, gramian, identified, unidentified
    from adaptgen.analysis.gibbs import gibbs
    from adaptgen.analysis.information import design_criteria, fisher_information, mutual_information
    from adaptgen.analysis.permanence import contraction_bound, linear_bound, permanence
    from adaptgen.analysis.regret import regret, regret_bound
    from adaptgen.analysis.sizing import longest_interval, size_features
    from adaptgen.catalogue import models
    from adaptgen.commands import build, derive, generate, profile, replay, simulate, verify
    from adaptgen.errors import AdaptgenError, ModelError, RefutedError, StaleError
    from adaptgen.features.fourier import Fourier
    from adaptgen.features.kernel import Kernel
    from adaptgen.features.network import Network
    from adaptgen.features.radial_basis import RadialBasis
    from adaptgen.features.spectra import Matern
    from adaptgen.features.structures import Decomposable, Factor
    from adaptgen.laws.constraints import Barrier, PrimalDual, Projection
    from adaptgen.laws.contraction import Contraction
    from adaptgen.laws.deadzone import Deadzone
    from adaptgen.laws.gain import Gain
    from adaptgen.laws.inequalities import Inequalities
    from adaptgen.laws.inertia import Inertia
    from adaptgen.laws.langevin import Langevin
    from adaptgen.laws.leakage import EModification, Leakage, Regularizer, SigmaModification
    from adaptgen.laws.least_squares import LeastSquares
    from adaptgen.laws.loss import Loss
    from adaptgen.laws.lyapunov import Lyapunov
    from adaptgen.laws.memory import Forgetting, HistoryStack, Window
    from adaptgen.laws.mirror import Mirror
    from adaptgen.laws.natural import Fisher, Natural
    from adaptgen.laws.online_gradient import OnlineGradient
    from adaptgen.laws.potentials import Entropy, Hypentropy, PNorm, Potential
    from adaptgen.laws.regression import Regression
    from adaptgen.laws.sets import Ball, Box, Simplex
    from adaptgen.model.expectations import Always, Rms
    from adaptgen.model.loader import load
    from adaptgen.model.model import Model
    from adaptgen.starter import new
    from adaptgen.sweeping.command import sweep
    from adaptgen.workbench import controller, report

__all__ = [
    "AdaptgenError",
    "Always",
    "Ball",
    "Barrier",
    "Box",
    "Contraction",
    "Deadzone",
    "Decomposable",
    "EModification",
    "Entropy",
    "Factor",
    "Fisher",
    "Forgetting",
    "Fourier",
    "Gain",
    "HistoryStack",
    "Hypentropy",
    "Inequalities",
    "Inertia",
    "Kernel",
    "Langevin",
    "Leakage",
    "LeastSquares",
    "Loss",
    "Lyapunov",
    "Matern",
    "Mirror",
    "Model",
    "ModelError",
    "Natural",
    "Network",
    "OnlineGradient",
    "PNorm",
    "Potential",
    "PrimalDual",
    "Projection",
    "RadialBasis",
    "RefutedError",
    "Regression",
    "Regularizer",
    "Rms",
    "SigmaModification",
    "Simplex",
    "StaleError",
    "Window",
    "build",
    "contraction_bound",
    "controller",
    "derive",
    "design_criteria",
    "excitation",
    "fisher_information",
    "generate",
    "gibbs",
    "gramian",
    "identified",
    "linear_bound",
    "load",
    "longest_interval",
    "lyapunov_matrix",
    "models",
    "mutual_information",
    "new",
    "permanence",
    "profile",
    "recipes",
    "regret",
    "regret_bound",
    "replay",
    "report",
    "simulate",
    "size_features",
    "sweep",
    "unidentified",
    "verify",
]

# Searched in this order on first use of a name, so that `adaptgen --help` never imports sympy.
_MODULES = (
    "errors",
    "catalogue",
    "starter",
    "algebra.matrices",
    "laws.gain",
    "laws.lyapunov",
    "laws.constraints",
    "laws.deadzone",
    "laws.inequalities",
    "laws.inertia",
    "laws.langevin",
    "laws.leakage",
    "laws.least_squares",
    "laws.loss",
    "laws.memory",
    "laws.online_gradient",
    "laws.mirror",
    "laws.natural",
    "laws.potentials",
    "laws.regression",
    "laws.sets",
    "features.fourier",
    "features.radial_basis",
    "features.kernel",
    "features.network",
    "features.spectra",
    "features.structures",
    "laws.contraction",
    "model.expectations",
    "model.model",
    "model.loader",
    "commands",
    "workbench",
    "sweeping.command",
    "analysis.excitation",
    "analysis.information",
    "analysis.regret",
    "analysis.sizing",
    "analysis.gibbs",
    "analysis.permanence",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"adaptgen has no {name!r}; it offers {', '.join(__all__)}")
    if name == "recipes":
        return import_module(f"{__name__}.recipes")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
