"""Adaptive feedback linearisation, with one filtered error for each output."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from adaptgen.algebra.exact import cells_of
from adaptgen.algebra.matrices import inverse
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


def feedback_linearisation(
    m: Model,
    y: Any,
    u: Any,
    goal: Any,
    *,
    bandwidth: Any = 1,
    k: Any = None,
    features: Any = None,
    initial: Mapping[Any, Any] | None = None,
    sliding: SlidingRegion | None = None,
    function_law: Keywords | None = None,
    prefix: str = "",
    **law: Any,
) -> Declared:
    """Makes y track the goal through s = (d/dt + bandwidth)ⁿ⁻¹·(y − goal), where n is y's relative degree.

    The plant gives J·ds/dt = G·u + f, with J an unknown positive constant, or 1. The control u = −G⁻¹·(k·s + f̂)
    never divides by an estimate. k is the bandwidth unless it is given.
    """
    new, controls = Declarer(m, prefix), arguments.declared(m, u, "u", Role.CONTROL)
    outputs, size = arguments.column(m, y, "y"), controls.rows
    if outputs.rows != size:
        raise ModelError(f"y has {outputs.rows} elements and u has {size}", "give one output for each control")
    goals, poles = arguments.sized(m, goal, "the goal", size), arguments.positive(m, bandwidth, "the bandwidth", size)
    damping = poles if k is None else arguments.positive(m, k, "k", size)
    s = sp.Matrix([_filtered(m, miss, pole, controls) for miss, pole in zip(outputs - goals, poles, strict=True)])

    drift, gains = plant.affine_parts(plant.rate(m, s), controls)
    parts = [plant.factored(m, gains[i, :], f"the controls' gain on {text(outputs[i])}") for i in range(size)]
    inertias, G = [1 / factor for factor, _ in parts], sp.Matrix.vstack(*(row for _, row in parts))
    if normal_form(G.det().xreplace(m.values(Role.STATE, Role.TUNABLE))).is_zero:
        raise ModelError(
            "the controls' gain on the outputs is singular at the initial state",
            "choose outputs that the controls move independently, or another initial state",
        )
    rows = [{J * f: c for f, c in plant.terms_of(m, row).items()} for J, row in zip(inertias, drift, strict=True)]
    uncertainty = Uncertainty(new, rows)
    plant.require_known(m, uncertainty.known.row_join(G), "the control", "check the plant")
    push = sp.diag(*damping) * s + uncertainty.known + uncertainty.estimated(initial, features, sliding, s)
    m.feedback(controls, -sp.Matrix(inverse(cells_of(G.tolist()))) * push)
    objective = Lyapunov(sp.Add(*(J * each**2 / 2 for J, each in zip(inertias, s, strict=True))), error=s)
    uncertainty.adapt(objective, law, function_law)
    return new.record(s, goals, objective)


def _filtered(m: Model, miss: sp.Expr, pole: sp.Expr, controls: sp.Matrix) -> sp.Expr:
    s = sp.Matrix([miss])
    if s.has(*controls):
        raise ModelError(f"{text(miss)} depends on the control at once", "give outputs that are functions of the state")
    for _ in m.symbols(Role.STATE, Role.INTERNAL):
        plant.require_known(
            m,
            s,
            f"the filtered error of {text(miss)}",
            "unknowns may enter only the derivative that the control does; otherwise design by backstepping",
        )
        if (rate := plant.rate(m, s)).has(*controls):
            return s[0]
        s = rate + pole * s
    raise ModelError(f"the control acts on no derivative of {text(miss)}", "choose an output that it moves")
