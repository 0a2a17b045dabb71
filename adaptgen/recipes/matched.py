"""Control of a plant whose unknown terms enter where the control does (Boffi, Tu and Slotine's form)."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.lyapunov import Lyapunov
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.recipes import arguments, plant
from adaptgen.recipes.declaring import Declared, Declarer, Keywords
from adaptgen.recipes.sliding import SlidingRegion
from adaptgen.recipes.uncertainty import Uncertainty


def matched_uncertainty(
    m: Model,
    u: Any,
    error: Any,
    Q: Any,
    *,
    baseline: Any = 0,
    features: Any = None,
    initial: Mapping[Any, Any] | None = None,
    sliding: SlidingRegion | None = None,
    function_law: Keywords | None = None,
    prefix: str = "",
    **law: Any,
) -> Declared:
    """For de/dt = f + g·(u − Y·α − h), the control u = baseline + Y·α̂ + ĥ. g, Y, α and h are read from the plant.

    Q must fall under the baseline when nothing is unknown.
    """
    new, objective = Declarer(m, prefix), Lyapunov(Q, error=error)
    controls, errors = arguments.declared(m, u, "u", Role.CONTROL), arguments.column(m, error, "the error")
    nominal = arguments.sized(m, baseline, "the baseline", controls.rows)
    plant.require_known(m, nominal, "the baseline", "write it with nominal numbers")
    drift, g = plant.affine_parts(plant.rate(m, errors), controls)
    plant.require_known(m, g, "the control's gain", "use feedback_linearisation or direct_mrac, which allow that")

    inverted = plant.left_inverse(m, g)
    rows: list[plant.Terms] = [{} for _ in controls]
    for factor, column in Uncertainty(new, [plant.terms_of(m, row) for row in drift]).columns.items():
        if found := plant.unreached(g, inverted, column):
            raise ModelError(
                f"{text(factor)} is not matched: no control cancels its effect on {text(errors[found[0]])}",
                "choose an error on which unknowns act only along the control's directions, or design by backstepping",
            )
        for row, entry in zip(rows, inverted * column, strict=True):
            # Where g varies it is cancelled out, so that the control is finite where g vanishes.
            row[factor] = entry if plant.is_constant(m, sp.Tuple(*g)) else normal_form(entry).expression()

    growth = plant.rate(m, sp.Matrix([objective.function]))[0]
    slopes = controls.applyfunc(lambda control: partial_derivative(growth, control))
    uncertainty = Uncertainty(new, rows)
    m.feedback(controls, nominal - uncertainty.estimated(initial, features, sliding, slopes))
    uncertainty.adapt(objective, law, function_law)
    return new.record(errors, None, objective)
