"""The claims of laws that learn from data: filters, memories, least squares and online gradients."""

from collections.abc import Iterator

from adaptgen.algebra.convexity import is_affine, is_bounded
from adaptgen.claims import Storage
from adaptgen.verification.loop import Loop
from adaptgen.verification.verdicts import Claim, Verdict


def data_claims(loop: Loop, group: Storage, tracking: bool) -> Iterator[Claim]:
    if group.processed:
        detail = (
            "the filter and the memory act alike on every term, so the equation holds for what they give, "
            "up to the error of the differences; the other claims take their outputs as given"
        )
        yield Claim("data", Verdict.ASSUMED, detail)
    fitted = [term.value.as_coeff_Mul()[1].as_base_exp()[0] for term in group.terms if group.learned_metric]
    if not all(is_affine(residual, group.symbols) for residual in (*group.processed, *fitted)):
        detail = "the equation is not linear in the estimates, and each row keeps the Jacobian that it had when it came"
        yield Claim("linearisation", Verdict.UNDECIDED, f"{detail}; start near the answer, or forget")
    if group.learned_metric == "information":
        detail = "the rotations keep the metric at the faded sum of the rows' squares, plus the prior and the floor"
        detail += "; it grows by half of what the loss takes from V, as long as the floor is idle" * tracking
        yield Claim("least_squares", Verdict.ASSUMED, detail)
    if group.learned_metric == "fisher":
        detail = "the metric is a mean of the rows' squares plus a positive floor, and it moves slowly"
        yield Claim("metric", Verdict.ASSUMED, detail)
    if group.is_online:
        rows = [row.xreplace(loop.subject.tunables) for row in group.rows]
        if not is_bounded(rows, group.symbols):
            detail = "the steps are explicit and the set is not shown to be bounded, so a large regressor can diverge"
            yield Claim("no_regret", Verdict.UNDECIDED, f"{detail}; add a Projection on a Box or a Ball")
        else:
            detail = (
                "if the loss is convex and its gradient stays below G, the regret after T samples is at most "
                "D^2/(2 step_T) + G^2/2 * sum(step_k), where D is the diameter of the set"
            )
            yield Claim("no_regret", Verdict.ASSUMED, detail)
