"""Model-reference adaptive control with any number of inputs."""

from typing import Any

import sympy as sp

from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.constraints import Projection
from adaptgen.laws.sets import Box
from adaptgen.model.model import Model
from adaptgen.recipes import arguments, plant
from adaptgen.recipes.declaring import Declared, Declarer, Keywords, second_law, squeezed
from adaptgen.recipes.reference_model import Following


def direct_mrac(
    m: Model,
    x: Any,
    u: Any,
    r: Any,
    reference: Any,
    *,
    baseline: Any = 0,
    regressor: Any = None,
    error_feedback: Any = 0,
    Q: Any = 1,
    prefix: str = "",
    **law: Any,
) -> Declared:
    """u = baseline + Kx·x + Kr·r + Kphi·regressor, with gains that learn to make x follow the reference model."""
    new, loop = Declarer(m, prefix), Following(m, x, u, r, reference, regressor, error_feedback, Q)
    control = loop.baseline(baseline)
    ideals = loop.coefficients(-control - sp.diag(*loop.effectiveness).inv() * loop.mismatch)
    for name, ideal, signals in zip(("Kx", "Kr", "Kphi"), ideals, (loop.x, loop.r, loop.regressor), strict=True):
        if signals.rows:
            control += new.estimate(name, ideal) * signals
    m.feedback(loop.u, control)

    xm = new.follower("xm", loop.x)
    error = loop.x - xm
    m.ode(xm, loop.Am * xm + loop.Bm * loop.r + loop.L * error)
    new.adapt(list(new.estimates), objective := loop.objective(error), law)
    return new.record(error, xm, objective)


def indirect_mrac(
    m: Model,
    x: Any,
    u: Any,
    r: Any,
    reference: Any,
    *,
    baseline: Any = None,
    regressor: Any = None,
    error_feedback: Any = 0,
    Q: Any = 1,
    effectiveness: Any = None,
    effectiveness_law: Keywords | None = None,
    prefix: str = "",
    **law: Any,
) -> Declared:
    """A predictor learns the plant, and the control makes that predictor into the reference model.

    The control divides by the estimate of each input's effectiveness, which starts at `effectiveness`. A projection
    that cannot be turned off keeps it within the declared ranges, and so away from zero.
    """
    new, loop = Declarer(m, prefix), Following(m, x, u, r, reference, regressor, error_feedback, Q)
    own_law = second_law(law, effectiveness_law, "effectiveness_law", "leakage")
    if "constraint" in own_law:
        raise ModelError("the effectiveness keeps its own projection", "narrow the range= of its unknowns instead")
    ends = {j: _safe_ends(m, factor) for j, factor in enumerate(loop.effectiveness) if factor != 1}
    start = _first_effectiveness(m, effectiveness, ends, loop.u.rows)

    # What Λ·u is while every other estimate is zero.
    asked = loop.inverted * loop.wanted if baseline is None else sp.diag(*start) * loop.baseline(baseline)
    A, R, W = loop.coefficients(loop.mismatch + asked)
    learned = new.estimate("A_hat", A) * loop.x
    if any(R):
        learned += new.estimate("R_hat", R) * loop.r
    if loop.regressor.rows:
        learned += new.estimate("W_hat", W) * loop.regressor
    names, gains = list(new.estimates), sp.eye(loop.u.rows)
    if unsure := list(ends):
        estimates = new.estimate("Lambda_hat", loop.effectiveness[unsure, :], initial=squeezed(start[unsure, :]))
        for j, estimate in zip(unsure, estimates, strict=True):
            gains[j, j] = estimate
    m.feedback(loop.u, gains.inv() * (asked - learned))

    # Written in u, so that it stays a true predictor when the control is limited.
    x_hat = new.follower("x_hat", loop.x)
    error = loop.x - x_hat
    m.ode(x_hat, loop.Am * x_hat + loop.Bm * loop.r + loop.L * error + loop.B * (gains * loop.u + learned - asked))
    new.adapt(names, objective := loop.objective(error), law)
    if ends:
        lower, upper = zip(*ends.values(), strict=True)
        new.adapt(["Lambda_hat"], objective, own_law | {"constraint": Projection(Box(lower, upper))})
    return new.record(error, x_hat, objective)


def _safe_ends(m: Model, factor: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    lower, upper = plant.bounds(m, factor)
    if not lower > 0:
        raise ModelError(
            f"indirect control divides by an estimate of {text(factor)}, and no declared range keeps that from zero",
            "give its unknowns a range= that does, such as range=(0.2, 5), or use direct_mrac, which never divides",
        )
    return lower, upper


def _first_effectiveness(m: Model, given: Any, ends: dict[int, tuple[sp.Expr, sp.Expr]], size: int) -> sp.Matrix:
    guesses = None if given is None else arguments.positive(m, given, "effectiveness", size)
    start = sp.ones(size, 1)
    for j, (lower, upper) in ends.items():
        if guesses is not None:
            start[j] = arguments.nominal(m, guesses, "effectiveness")[j]
            if not lower <= start[j] <= upper:
                raise ModelError(
                    f"the effectiveness starts at {text(start[j])}, outside {text(lower)} to {text(upper)}",
                    "give a value within what the declared ranges allow, or widen them",
                )
        elif not lower <= 1 <= upper:
            start[j] = lower if upper == sp.oo else (lower + upper) / 2
    return start
