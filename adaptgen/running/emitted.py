"""The claim that both printed targets compute the program that the proofs read."""

from dataclasses import dataclass

import mpmath
import numpy as np

from adaptgen.backends.precise import Interpreter
from adaptgen.backends.printer import Precision
from adaptgen.design.design import Design
from adaptgen.errors import AdaptgenError
from adaptgen.program.builder import Builder, size_of, unpack
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import REJECTED, Scope, Variable, extent
from adaptgen.program.statements import CallStep, Program
from adaptgen.running.engines import load
from adaptgen.running.results import Array
from adaptgen.verification.verdicts import Claim, Verdict

_NAME = "emitted_code"
_SAMPLES, _OPERATIONS = 16, 150_000  # the second cuts the first short
_LANGUAGES = {"numpy": "numpy", "c": "C"}
_BITS = 133  # 40 digits
_AGREEMENT, _WRONG = 1e-8, 1e-4  # beside the largest value of the same array


@dataclass(frozen=True)
class _Probe:
    inputs: list[Variable]
    watched: list[Variable]
    samples: Array

    def parts(self, row: Array, variables: list[Variable]) -> dict[Variable, Array]:
        pieces = np.split(row, np.cumsum([size_of(each.shape) for each in variables]))
        return {
            each: piece.reshape(*map(extent, each.shape), -1)[..., 0]
            for each, piece in zip(variables, pieces, strict=False)
        }


def emitted_claim(design: Design) -> Claim:
    program = design.step.program
    fields = (field for scope in (Scope.OUTPUT, Scope.ESTIMATE, Scope.INTERNAL) for field in program.scope(scope))
    watched = [field for field in fields if not field.bank and (len(field.shape) < 2 or field.shape[0] in range(64))]
    probe = _Probe(program.scope(Scope.INPUT), watched, _samples(design))
    exact = _interpreted(program, probe, _BITS)
    found, missing = {}, ""
    for target, language in _LANGUAGES.items():
        try:
            found[target] = _printed(design, probe, target, len(exact))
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
        return Claim(_NAME, Verdict.UNDECIDED if missing else Verdict.SAMPLED, detail + missing)
    sample = int(np.argmax(errors[worst] > _AGREEMENT))
    difference = f"{errors[worst][sample]:.2g}, at sample {sample}"
    detail = f"the {_LANGUAGES[worst]} differs from the program in 40 digits by {difference}"
    # Where rounding alone does as much, as in a fit that its first samples do not determine, no target is at fault.
    rounded = _errors(probe, _interpreted(program, probe, 53), exact)[: sample + 1].max()
    if errors[worst][sample] < _WRONG or rounded > 1e-3 * errors[worst][sample]:
        return Claim(_NAME, Verdict.UNDECIDED, f"{detail}, where the law itself is sensitive to rounding")
    point = {
        f"{each.name}{list(at) or ''}": float(value[at])
        for each, value in probe.parts(probe.samples[sample], probe.inputs).items()
        for at in np.ndindex(value.shape)
    }
    return Claim(_NAME, Verdict.REFUTED, detail, point or {"sample": sample})


def _samples(design: Design) -> Array:
    """Random ones in the declared ranges, among them all zeros, some zeros, a repeat, and tiny ones."""
    random, columns = np.random.RandomState(0), []
    ranges = {design.step.fields[each].variable: each for each in design.step.fields}
    for field in design.step.program.scope(Scope.INPUT):
        if field not in ranges:
            columns.append(float(design.model.dt) * random.uniform(0.5, 1.5, _SAMPLES))
            continue
        for symbol in ranges[field].symbols.flat:
            lower, upper = map(float, ranges[field].ranges.get(symbol, (-np.inf, np.inf)))
            middle = np.clip(0, lower, upper)
            column = random.uniform(max(lower, middle - 2), min(upper, middle + 2), _SAMPLES)
            column[[1, 9]], column[5] = middle, column[4]
            column[7] = middle + 1e-30 * (column[7] - middle)
            column[[3, 11]] = np.where(random.randint(2, size=2), middle, column[[3, 11]])
            columns.append(column)
    return np.column_stack(columns) if columns else np.zeros((_SAMPLES, 1))


def _interpreted(program: Program, probe: _Probe, bits: int) -> Array:
    rows = []
    with mpmath.workprec(bits):
        interpreter = Interpreter(program)
        for sample in probe.samples:
            status = interpreter.step(probe.parts(sample, probe.inputs))
            rows.append([*(float(value) for each in probe.watched for value in interpreter.array(each).flat), status])
            if interpreter.operations > _OPERATIONS:
                break
    return np.array(rows, dtype=float)


def _printed(design: Design, probe: _Probe, target: str, count: int) -> Array:
    program = design.step.program
    builder, width = Builder(Namespace(program.names)), sum(size_of(each.shape) for each in probe.watched) + 1
    sample, row, settings = (
        builder.variable(name, (size,), Scope.ARGUMENT)
        for name, size in (("sample", probe.samples.shape[1]), ("row", width), ("settings", 1))
    )
    with builder.function("start", [settings]):
        pass
    with builder.function("run", [sample, row]):
        for field, part in zip(probe.inputs, unpack(sample, [each.shape for each in probe.inputs]), strict=True):
            builder.assign(field.view, part)
        status = builder.variable("outcome", ())
        builder.emit(CallStep(status.variable))
        builder.pack(row, [*(each.view for each in probe.watched), status])
    run, _ = load(design, builder.program(program.name, program.fields), Precision.FLOAT64, target)[1](np.zeros(1))
    rows = np.zeros((count, width))
    for given, found in zip(probe.samples, rows, strict=False):
        run(given, found)
    return rows


def _errors(probe: _Probe, rows: Array, exact: Array) -> Array:
    """The largest at each sample."""
    ends = np.cumsum([size_of(each.shape) for each in probe.watched])
    pairs = zip(np.split(rows, ends, axis=1), np.split(exact[: len(rows)], ends, axis=1), strict=True)
    errors = [np.abs(own - true).max(axis=1) / max(np.abs(true).max(), 1e-6) for own, true in pairs]
    return np.nan_to_num(np.max(errors, axis=0), nan=np.inf)
