"""The adaptive predictor, which learns a plant's dynamics by following its measurements."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from adaptgen.errors import ModelError
from adaptgen.laws.contraction import Contraction
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.recipes import arguments, plant
from adaptgen.recipes.declaring import Declared, Declarer, Keywords
from adaptgen.recipes.uncertainty import Uncertainty


def adaptive_predictor(
    m: Model,
    x: Any,
    *,
    correction: Any = None,
    jump: Any = None,
    at: str | None = None,
    features: Any = None,
    initial: Mapping[Any, Any] | None = None,
    function_law: Keywords | None = None,
    prefix: str = "",
    **law: Any,
) -> Declared:
    """dx̂/dt = f̂ + correction·(x − x̂), or dx̂/dt = f̂ with each sample taking away the share `jump` of the error.

    f̂ is the plant's equation with estimates for its unknowns, taken `at` the "measurement" or the "prediction". With
    jumps the default is the prediction, since no measurement comes between them. A forecast is generated too.
    """
    new, states = Declarer(m, prefix), arguments.declared(m, x, "x", Role.STATE)
    if (correction is None) == (jump is None):
        raise ModelError(
            "a predictor needs exactly one of correction= and jump=",
            "give correction= in 1/s, or, for samples that are far apart, jump= as a share of the error",
        )
    if at not in (None, "measurement", "prediction"):
        raise ModelError(f"at is {at!r}", 'give "measurement" or "prediction"')
    what, given = ("the correction", correction) if jump is None else ("the jump", jump)
    pull = arguments.positive(m, given, what, states.rows)
    if jump is not None and max(arguments.nominal(m, pull, what)) > 1:
        raise ModelError(f"the jump is {jump}, which overshoots the measurement", "give a share of at most 1")
    uncertainty = Uncertainty(new, [plant.terms_of(m, row) for row in plant.rate(m, states)])
    plant.require_known(m, states.row_join(uncertainty.known), "the predictor", "check the plant")

    x_hat = new.follower("x_hat", states)
    runs_free = jump is not None if at is None else at == "prediction"
    moved = dict(zip(states, x_hat, strict=True)) if runs_free else {}
    flow = (uncertainty.known + uncertainty.estimated(initial, features, moved=moved)).xreplace(moved)
    error = x_hat - states
    if jump is None:
        m.ode(x_hat, flow - sp.diag(*pull) * error)
    else:
        m.ode(x_hat, flow)
        m.jump(x_hat, x_hat - sp.diag(*pull) * error)
    uncertainty.adapt(objective := Contraction(sp.S.Half, error=error), law, function_law)
    m.forecast(x_hat, of=states)
    return new.record(error, x_hat, objective)
