"""The methods by which models and results show themselves in a notebook.

The work is `reporting`'s. That lies above the classes that have these methods, so it is imported when one is called.
"""

from importlib import import_module
from typing import Any


def _notebook() -> Any:
    return import_module("adaptgen.reporting.notebook")


class Displayed:
    def _repr_html_(self) -> str:
        return _notebook().as_html(self)


class Tabular(Displayed):
    def to_pandas(self) -> Any:
        """A data frame. A run has its time as the index and a column for each element, such as `x[0]`."""
        return _notebook().as_frame(self)


class Plotted(Tabular):
    def plot(self) -> Any:
        """The matplotlib figure that `--plot` writes. A notebook shows it, and `savefig` saves it."""
        return _notebook().as_figure(self)
