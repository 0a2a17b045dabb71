"""The small functions that generated C defines for itself, because C99 lacks them or is slow at them."""

from functools import cache
from string import Template

import mpmath
import numpy as np
from numpy.typing import ArrayLike

from adaptgen.backends.printer import Precision, decimals

# NaN passes through each of these, as it does in numpy, so that the step's final check sees it.
_FUNCTIONS = {
    "square": ("square($real x)", "x * x"),
    "cube": ("cube($real x)", "x * x * x"),
    "sign": ("signum($real x)", "x > 0.0$f ? 1.0$f : (x < 0.0$f ? -1.0$f : x)"),
    "heaviside": ("heaviside($real x, $real at_zero)", "x > 0.0$f ? 1.0$f : (x < 0.0$f ? 0.0$f : x + at_zero)"),
    "max": ("maximum($real a, $real b)", "(a > b || isnan(a)) ? a : b"),
    "min": ("minimum($real a, $real b)", "(a < b || isnan(a)) ? a : b"),
    "ratio_or_zero": ("ratio_or_zero($real a, $real b)", "a == 0.0$f ? 0.0$f : a / b"),
}

_TESTS = {"all_finite": ("", "isfinite(x[i])"), "all_below": (", $real limit", "fabs$f(x[i]) < limit")}
_TEST = """\
static inline int {name}(const $real *x, int count{parameters})
{{
    int all = 1;
    for (int i = 0; i < count; ++i) {{
        all &= {test} ? 1 : 0;
    }}
    return all;
}}"""

_UNIFORM = """\
/* Draw number stream + index of the SplitMix64 sequence, as a number in (0, 1) with 23 random bits. */
static inline $real uniform(uint64_t stream, $real index)
{
    uint64_t bits = (stream + (uint32_t)index + 1u) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return (($real)(uint32_t)(bits >> 41) + 0.5$f) / 8388608.0$f;
}"""

_COS_TURNS = """\
/* cos(2 pi turns), with no branch or call, so that the loop around it vectorises.
 * It needs |turns| < 2^$valid. Define ${NAME}_USE_LIBM to call the C library instead. */
static inline $real cos_turns($real turns)
{
#ifdef ${NAME}_USE_LIBM
    return cos$f($two_pi * turns);
#else
    /* Adding and removing 1.5 * 2^$bits rounds to the nearest whole turn. */
    const $real shifted = turns + $shift;
    const $real whole = shifted - $shift;

    /* The cosine is sin(2 pi s), with s within a quarter turn of zero. */
    const $real s = 0.25$f - fabs$f(turns - whole);
    const $real s2 = s * s;
$horner
    return s * series;
#endif
}"""


def spell(text: str, precision: Precision, **values: object) -> str:
    single = precision is Precision.FLOAT32
    return Template(text).substitute(values, real="float" if single else "double", f="f" if single else "")


def literals(values: ArrayLike, precision: Precision) -> list[str]:
    suffix = spell("$f", precision)
    return [text + suffix for text in decimals(values, precision)]


def definitions(operations: set[str], precision: Precision, module: str) -> list[str]:
    found = [
        spell(f"static inline $real {head}\n{{\n    return {body};\n}}", precision)
        for operation, (head, body) in _FUNCTIONS.items()
        if operation in operations
    ]
    for name, (parameters, test) in _TESTS.items():
        if name in operations:
            found.append(spell(_TEST.format(name=name, parameters=parameters, test=test), precision))
    if "uniform" in operations:
        found.append(spell(_UNIFORM, precision))
    return [*found, _cos_turns(precision, module)] if "cos_turns" in operations else found


@cache
def sine_series(precision: Precision) -> list[float]:
    """The polynomial in s², highest power first, that is sin(2πs)/s to rounding for |s| ≤ 1/4.

    Fitting the quotient keeps the error relative near the zeros of the cosine.
    """
    with mpmath.workdps(40):
        terms = 5 if precision is Precision.FLOAT32 else 9
        # Interpolating at Chebyshev points is within a small factor of the best fit.
        points = [(1 + mpmath.cospi(mpmath.mpf(2 * k + 1) / (2 * terms))) / 32 for k in range(terms)]
        powers = mpmath.matrix([[z**power for power in reversed(range(terms))] for z in points])
        series = mpmath.lu_solve(powers, [2 * mpmath.pi * mpmath.sincpi(2 * mpmath.sqrt(z)) for z in points])
        return [float(coefficient) for coefficient in series]


def _cos_turns(precision: Precision, module: str) -> str:
    bits = np.finfo(precision.value).nmant
    two_pi, shift, first, *others = literals([2 * np.pi, 1.5 * 2**bits, *sine_series(precision)], precision)
    steps = [f"    series = series * s2 {'-' if c[0] == '-' else '+'} {c.lstrip('-')};" for c in others]
    horner = "\n".join([spell(f"    $real series = {first};", precision), *steps])
    return spell(
        _COS_TURNS, precision, NAME=module.upper(), two_pi=two_pi, shift=shift, bits=bits, valid=bits - 1, horner=horner
    )
