"""A figure that a notebook shows by itself."""

import io
import warnings
from typing import Any

from matplotlib.figure import Figure


class ShownFigure(Figure):
    """IPython shows a plain figure only once pyplot has been started, and pyplot would keep every figure alive."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=96)
        return image.getvalue()
