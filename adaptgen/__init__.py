"""Derive, verify and generate adaptive controllers as standalone C or numpy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from adaptgen.algebra.matrices import lyapunov_matrix
    from adaptgen.commands import build, derive, generate, simulate, verify
    from adaptgen.errors import AdaptgenError, ModelError, RefutedError, StaleError
    from adaptgen.features.fourier import Fourier
    from adaptgen.laws.gain import Gain
    from adaptgen.laws.lyapunov import Lyapunov
    from adaptgen.model.loader import load
    from adaptgen.model.model import Model

__all__ = [
    "AdaptgenError",
    "Fourier",
    "Gain",
    "Lyapunov",
    "Model",
    "ModelError",
    "RefutedError",
    "StaleError",
    "build",
    "derive",
    "generate",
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
    "features.fourier",
    "model.model",
    "model.loader",
    "commands",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"adaptgen has no {name!r}; it offers {', '.join(__all__)}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
