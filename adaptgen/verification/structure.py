"""The two-generator form of a law: dz/dt = (J − R)·∇V − M·∇L, for z = (e, θ̃) and the loss L.

With Q = eᵀPe/2 and de/dt = A·e + G·θ̃, J has the blocks skew(A·P⁻¹), G·Γ and −Γ·Gᵀ, R is −sym(A·P⁻¹) in its first block,
and M is Γ in its second. Γ here is the gain over any absorbed factor.
"""

from collections.abc import Iterator

import sympy as sp

from adaptgen.algebra.convexity import gradient_of, is_affine, jacobian_of
from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.storage import factors_of, tracking_pushes
from adaptgen.verification.verdicts import Claim, Verdict, weakest

# Past these, writing the form out takes many times as long as the proof that it restates.
_MOST_ESTIMATES, _MOST_TERMS = 128, 1000


def structure_claims(check: LyapunovCheck, argued: list[Claim]) -> Iterator[Claim]:
    """Only where the design has that form: a constant P and gain, and an error that is linear with ideal estimates."""
    loop, groups, errors = check.loop, check.argument.storage, check.loop.errors
    plain = all(part is None for g in groups for part in (g.metric, g.slope, g.deadzone, g.multipliers, g.momentum))
    if (
        not plain
        or loop.mechanisms
        or any(each.method for each in check.learned)
        or len(check.estimates) > _MOST_ESTIMATES
    ):
        return
    slope = gradient_of(loop.form(check.function).expression(), errors)
    if (
        not errors
        or not loop.constants.issuperset(symbols_in(*jacobian_of(slope, errors).flat))
        or not {*errors, *loop.constants}.issuperset(symbols_in(check.function))
    ):
        return
    forms = [loop.form(loop.rate(error), drop_rounding=True) for error in errors]
    if sum(len(form.numerator) for form in forms) > _MOST_TERMS:
        return
    flows = [form.expression() for form in forms]
    nominal = [loop.form(flow, check.ideal, drop_rounding=True).expression() for flow in flows]
    linear = all(is_affine(each, errors) and each.xreplace(loop.at_rest) == 0 for each in nominal)
    if not linear or not all(is_affine(flow, check.estimates) for flow in flows):
        return
    coupling = jacobian_of(cells_of(flows), check.estimates)
    pushes = cells_of([p for group in groups for p in cells_of(factors_of(group)) * tracking_pushes(loop, group)])
    mismatches = (push + sp.Add(*(column * slope)) for push, column in zip(pushes, coupling.T, strict=True))
    detail = (
        "with z the errors and the estimates' errors, dz/dt = (J - R) grad V"
        + " - M grad(loss)" * any(group.terms or group.leak for group in groups)
        + " inside the set" * any(group.rows for group in groups)
        + ": J is skew, because the step's law is the transpose of how the estimates drive the error, "
        "and R is positive semidefinite wherever decrease holds"
    )
    # J and R hold the inverses of P and of the storage's matrix.
    verdict = weakest(claim for claim in argued if claim.name in ("positive_definite", "gain", "decrease"))
    is_skew = all(loop.form(each, drop_rounding=True).is_zero for each in mismatches)
    if is_skew and verdict in (Verdict.PROVED, Verdict.SAMPLED):
        yield Claim("two_generators", verdict, detail)
    else:
        yield Claim("two_generators", Verdict.UNDECIDED, f"it was not shown that, {detail}")
