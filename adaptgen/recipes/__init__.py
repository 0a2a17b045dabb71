"""Standard designs, each a short function in the public calls. docs/recipes.md gives their laws."""

from adaptgen.recipes.declaring import Declared
from adaptgen.recipes.linearisation import feedback_linearisation
from adaptgen.recipes.matched import matched_uncertainty
from adaptgen.recipes.mrac import direct_mrac, indirect_mrac
from adaptgen.recipes.predictor import adaptive_predictor
from adaptgen.recipes.sliding import SlidingRegion, sliding_region

__all__ = [
    "Declared",
    "SlidingRegion",
    "adaptive_predictor",
    "direct_mrac",
    "feedback_linearisation",
    "indirect_mrac",
    "matched_uncertainty",
    "sliding_region",
    "slotine_li",
]

from adaptgen.recipes.mechanics import slotine_li
