"""The claim that both printed targets compute the program that the proofs read."""

import mpmath
import numpy as np

from adaptgen.backends.precise import Interpreter
from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError
from adaptgen.program.nodes import REJECTED, Scope
from adaptgen.running.probe import Probe
from adaptgen.running.results import Array
from adaptgen.verification.verdicts import Claim, Verdict

_NAME = "emitted_code"
_SAMPLES, _OPERATIONS = 16, 150_000  # the second cuts the first short
_LANGUAGES = {"numpy": "numpy", "c": "C"}
_BITS = 133  # 40 digits
_AGREEMENT, _WRONG = 1e-8, 1e-4  # beside the largest value of the same array


def emitted_claim(design: Design) -> Claim:
    program = design.step.program
    fields = (field for scope in (Scope.OUTPUT, Scope.ESTIMATE, Scope.INTERNAL) for field in program.scope(scope))
    watched = [field for field in fields if not field.bank and (len(field.shape) < 2 or field.shape[0] in range(64))]
    probe = Probe(design, watched)
    exact = _interpreted(probe, _BITS)
    found, missing = {}, ""
    for target, language in _LANGUAGES.items():
        try:
            found[target] = probe.run(probe.random_samples(_SAMPLES)[: len(exact)], target, Precision.FLOAT64)
        except AdaptgenError as error:
            missing = f"; the {language} was not run, because {error.cause.splitlines()[0]}"
    errors = {target: _errors(probe, rows, exact) for target, rows in found.items()}
    worst = max(errors, key=lambda target: errors[target].max(), default=None)
    if worst is None or errors[worst].max() <= _AGREEMENT:
        accepted = int(np.count_nonzero(~np.isin(exact[:, -1], REJECTED)))
        detail = (
            f"in float64, {' and '.join(map(_LANGUAGES.get, found, found))} agree with the program in 40 digits "
            f"to 1e-8, at {len(exact)} random and singular samples of which {accepted} are accepted"
        )
        return Claim(_NAME, Verdict.UNDECIDED if missing or not accepted else Verdict.SAMPLED, detail + missing)
    sample = int(np.argmax(errors[worst] > _AGREEMENT))
    difference = f"{errors[worst][sample]:.2g}, at sample {sample}"
    detail = f"the {_LANGUAGES[worst]} differs from the program in 40 digits by {difference}"
    # Where rounding alone does as much, as in a fit that its first samples do not determine, no target is at fault.
    rounded = _errors(probe, _interpreted(probe, 53), exact)[: sample + 1].max()
    if rounded > 1e-3 * errors[worst][sample]:
        return Claim(_NAME, Verdict.UNDECIDED, f"{detail}, where the law itself is sensitive to rounding")
    if errors[worst][sample] < _WRONG:
        return Claim(_NAME, Verdict.UNDECIDED, f"{detail}, which is more than rounding but within a solver's tolerance")
    point = {
        f"{each.name}{list(at) or ''}": float(value[at])
        for each, value in probe.parts(probe.random_samples(_SAMPLES)[sample]).items()
        for at in np.ndindex(value.shape)
    }
    return Claim(_NAME, Verdict.REFUTED, detail, point or {"sample": sample})


def _interpreted(probe: Probe, bits: int) -> Array:
    rows = []
    with mpmath.workprec(bits):
        interpreter = Interpreter(probe.program)
        for sample in probe.random_samples(_SAMPLES):
            status = interpreter.step(probe.parts(sample))
            rows.append([*(float(value) for each in probe.watched for value in interpreter.array(each).flat), status])
            if interpreter.operations > _OPERATIONS:
                break
    return np.array(rows, dtype=float)


def _errors(probe: Probe, rows: Array, exact: Array) -> Array:
    """The largest at each sample."""
    count = min(len(rows), len(exact))
    return probe.differences(rows[:count], exact[:count]).max(axis=1)
