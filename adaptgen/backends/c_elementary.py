"""Elementary functions for a bank's pass, with no branch or call, so that the loop around them vectorises."""

import math
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import mpmath
import numpy as np

from adaptgen.backends.c_functions import literals, spell
from adaptgen.backends.printer import Precision
from adaptgen.program.operations import DECAY_POWER

_LONGEST_CHAIN = 7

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

_ONE_SIDE = """\
static inline $real $name($real x, $real limit)
{
    return x $test limit ? x : limit;
}"""

_ONE_SIDE_IN_VECTORS = """\
/* Chosen by a mask, because ahead of a series gcc makes a branch of ?: and does not vectorise. */
static inline $real $name($real x, $real limit)
{
    const $word keep = 0u - ($word)(x $test limit);
    $word own, other;
    (void)memcpy(&own, &x, sizeof own);
    (void)memcpy(&other, &limit, sizeof other);
    own = (own & keep) | (other & ~keep);
    $real chosen;
    (void)memcpy(&chosen, &own, sizeof chosen);
    return chosen;
}"""

_LIMITED = """\
/* x, with its size at most the limit. Sizes order as their bits do, and integers need no branch. */
static inline $real limited_to($real x, $real limit)
{
    $real size = fabs$f(x);
    $signed bits, most;
    (void)memcpy(&bits, &size, sizeof bits);
    (void)memcpy(&most, &limit, sizeof most);
    bits = bits < most ? bits : most;
    (void)memcpy(&size, &bits, sizeof size);
    return copysign$f(size, x);
}"""

_REDUCTION = """\
    /* x = n log(2) + r. Adding 1.5 * 2^$bits rounds n, and leaves it in the low bits. */
    const $real shifted = bounded * $log2_e + $shift;
    const $real n = shifted - $shift;
    const $real r = (bounded - n * $log_2_high) - n * $log_2_low;"""

_POWER_OF_TWO = """\
    $word bits;
    $real power_of_two;
    (void)memcpy(&bits, &shifted, sizeof bits);
    bits = (bits << $bits) + $one;
    (void)memcpy(&power_of_two, &bits, sizeof bits);"""

_EXP = """\
/* exp(x), with no branch or call. It saturates at |x| = $limit, short of overflow and of denormals.
 * Define ${NAME}_USE_LIBM to call the C library instead. */
static inline $real exp_inline($real x)
{
    const $real bounded = limited_to(x, $limit);
#ifdef ${NAME}_USE_LIBM
    return exp$f(bounded);
#else
$reduction
$horner

$power
    return series * power_of_two;
#endif
}"""

_HYPERBOLIC = """\
static inline $real ${function}_inline($real x)
{
    const $real growth = exp_inline(x);
    return 0.5$f * (growth $sign 1.0$f / growth);
}"""

_DECAY = """\
/* exp(x) for x <= 0, with its tail cut off so that no product with it is a slow denormal. */
static inline $real decay($real x)
{
    const $real rest = exp_inline(x) - $tail;
    return 0.5$f * (rest + fabs$f(rest));
}"""

_LOGISTIC = """\
/* 1 / (1 + exp(-x)), with no branch or call and one division.
 * Define ${NAME}_USE_LIBM to call the C library instead. */
static inline $real logistic($real x)
{
    const $real bounded = limited_to(x, $short_limit);
#ifdef ${NAME}_USE_LIBM
    return 1.0$f / (1.0$f + exp$f(-bounded));
#else
$reduction

    /* exp(r) = (even + odd) / (even - odd), a Pade approximant. */
    const $real r2 = r * r;
    const $real even = $even;
    const $real odd = r * ($odd);

$power
    const $real above = (even + odd) * power_of_two;
    return above / (above + (even - odd));
#endif
}"""

_TANH = """\
static inline $real tanh_inline($real x)
{
    return 2.0$f * logistic(2.0$f * x) - 1.0$f;
}"""

_POW = """\
/* x^power for x >= 0, with no branch or call. Zero counts as the smallest normal number. */
static inline $real pow_inline($real x, $real power)
{
#ifdef ${NAME}_USE_LIBM
    return exp_inline(power * log$f(x));
#else
    /* x = 2^n m, with m from sqrt(1/2) to sqrt(2). */
    $word bits;
    $real m, shifted;
    (void)memcpy(&bits, &x, sizeof bits);
    bits += $one - $root_half;
    const $word exponent = (bits >> $bits) | $two_to_bits;
    bits = (bits & $mantissa) + $root_half;
    (void)memcpy(&m, &bits, sizeof bits);
    (void)memcpy(&shifted, &exponent, sizeof exponent);
    const $real n = shifted - $bias;

    /* log(m) = 2 atanh(s). */
    const $real s = (m - 1.0$f) / (m + 1.0$f);
    const $real s2 = s * s;
$horner
    return exp_inline(power * (n * $log_2 + s * series));
#endif
}"""


def definitions(operations: set[str], precision: Precision, module: str, is_host: bool = True) -> list[str]:
    info, single = np.finfo(precision.value), precision is Precision.FLOAT32
    log_2_high = round(math.log(2) * 2**12) / 2**12  # short, so that n times it is exact

    def word(bits: int) -> str:
        return f"UINT{info.bits}_C(0x{bits:X})"

    def pattern(value: float) -> str:
        return word(int(np.array(value, precision.value).view(f"uint{info.bits}")))

    numbers = {
        "two_pi": 2 * math.pi,
        "shift": 1.5 * 2**info.nmant,
        "limit": 87 if single else 708,
        "short_limit": 40 if single else 300,  # so that its square is not a denormal either
        "tail": float(info.eps) ** DECAY_POWER,
        "log2_e": 1 / math.log(2),
        "log_2": math.log(2),
        "log_2_high": log_2_high,
        "log_2_low": float(mpmath.fsub(mpmath.ln2(prec=120), log_2_high)),
        "bias": 2**info.nmant + info.maxexp - 1,
    }
    values = dict(zip(numbers, literals(list(numbers.values()), precision), strict=True)) | {
        "NAME": module.upper(),
        "bits": str(info.nmant),
        "valid": str(info.nmant - 1),
        "word": f"uint{info.bits}_t",
        "one": pattern(1),
        "root_half": pattern(math.sqrt(0.5)),
        "two_to_bits": pattern(2**info.nmant),
        "mantissa": word(2**info.nmant - 1),
    }
    values |= {"reduction": spell(_REDUCTION, precision, **values), "power": spell(_POWER_OF_TWO, precision, **values)}
    grows = not operations.isdisjoint({"exp_inline", "sinh_inline", "cosh_inline", "pow_inline", "decay"})
    saturates = not operations.isdisjoint({"logistic", "tanh_inline"})
    found = []
    if "cos_turns" in operations:
        found.append(spell(_COS_TURNS, precision, **values, horner=horner(sine_series(precision), "s2", precision)))
    for operation, name, test in (("max_inline", "at_least", ">"), ("min_inline", "at_most", "<")):
        if operation in operations:
            found.append(
                spell(
                    _ONE_SIDE_IN_VECTORS if is_host and grows else _ONE_SIDE, precision, **values, name=name, test=test
                )
            )
    if grows or saturates:
        found.append(spell(_LIMITED, precision, signed=f"int{info.bits}_t"))
    if grows:
        series = fit(mpmath.exp, -0.35, 0.35, 7 if single else 12)
        found.append(spell(_EXP, precision, **values, horner=horner(series, "r", precision)))
    for function, sign in (("sinh", "-"), ("cosh", "+")):
        if f"{function}_inline" in operations:
            found.append(spell(_HYPERBOLIC, precision, function=function, sign=sign))
    if "decay" in operations:
        found.append(spell(_DECAY, precision, **values))
    if saturates:
        even, odd = _pade(3 if single else 6, precision)
        found.append(spell(_LOGISTIC, precision, **values, even=even, odd=odd))
    if "tanh_inline" in operations:
        found.append(spell(_TANH, precision))
    if "pow_inline" in operations:
        series = fit(lambda z: 2 * mpmath.atanh(mpmath.sqrt(z)) / mpmath.sqrt(z), 0, 0.0295, 4 if single else 8)
        found.append(spell(_POW, precision, **values, horner=horner(series, "s2", precision)))
    return found


@cache
def sine_series(precision: Precision) -> list[float]:
    """The polynomial in s², highest power first, that is sin(2πs)/s to rounding for |s| ≤ 1/4.

    Fitting the quotient keeps the error relative near the zeros of the cosine.
    """
    terms = 5 if precision is Precision.FLOAT32 else 9
    return fit(lambda z: 2 * mpmath.pi * mpmath.sincpi(2 * mpmath.sqrt(z)), 0, 1 / 16, terms)


def fit(function: Callable[[Any], Any], start: float, stop: float, terms: int) -> list[float]:
    """Interpolating at Chebyshev points is within a small factor of the best fit."""
    with mpmath.workdps(40):
        shares = [(1 + mpmath.cospi(mpmath.mpf(2 * k + 1) / (2 * terms))) / 2 for k in range(terms)]
        points = [start + share * (stop - start) for share in shares]
        powers = mpmath.matrix([[z**power for power in reversed(range(terms))] for z in points])
        return [float(coefficient) for coefficient in mpmath.lu_solve(powers, list(map(function, points)))]


def horner(series: list[float], variable: str, precision: Precision) -> str:
    """Statements that give `series`. A long one is summed in two chains, because each term waits for the last."""

    def chain(name: str, terms: list[float], factor: str) -> list[str]:
        first, *others = literals(terms, precision)
        steps = [f"    {name} = {name} * {factor} {'-' if c[0] == '-' else '+'} {c.lstrip('-')};" for c in others]
        return [f"    $real {name} = {first};", *steps]

    lines = chain("series", series, variable)
    if len(series) > _LONGEST_CHAIN:
        even, odd = (chain(name, series[::-1][k::2][::-1], "squared") for k, name in enumerate(("even", "odd")))
        lines = [f"    const $real squared = {variable} * {variable};", *even, *odd]
        lines.append(f"    const $real series = even + {variable} * odd;")
    return spell("\n".join(lines), precision)


def _pade(degree: int, precision: Precision) -> list[str]:
    """The even part of the numerator of exp(r), and the odd part over r, as polynomials in r2."""
    terms = literals([math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)], precision)
    return [reduce(lambda inner, term: f"{term}\n        + r2 * ({inner})", reversed(terms[k::2])) for k in (0, 1)]
