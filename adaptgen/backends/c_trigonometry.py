"""An inline sine and cosine. A microcontroller's C library spends 4 kB of flash on them, and a host's a call."""

import mpmath
import numpy as np

from adaptgen.backends.c_elementary import fit, horner
from adaptgen.backends.c_functions import literals, spell
from adaptgen.backends.printer import Precision

_SINE_AND_COSINE = """\
/* sin(x + quarters * pi / 2), to rounding in the result or in x.$note
 * Define ${NAME}_USE_LIBM to call the C library instead. */
static inline $real shifted_sine($real x, uint32_t quarters)
{
#ifdef ${NAME}_USE_LIBM
    return quarters == 0u ? sin$f(x) : cos$f(x);
#else
    /* x = n pi / 2 + r. Adding 1.5 * 2^$bits rounds n, and leaves it in the low bits. */
    const $real shifted = x * $per_quarter + $shift;
    const $real n = shifted - $shift;
    const $real r = (x - n * $high) - n * $low;
    const $real r2 = r * r;
    $word bits;
    (void)memcpy(&bits, &shifted, sizeof bits);
$far

    $real value;
    if (((bits + quarters) & 1u) == 0u) {
$sine
        value = r + r * r2 * series;
    } else {
$cosine
        value = 1.0$f + r2 * series;
    }
    return ((bits + quarters) & 2u) == 0u ? value : -value;
#endif
}"""

_FAR_ON_HOST = """\
    if (!(fabs$f(x) < 1000.0$f)) {
        return quarters == 0u ? sin$f(x) : cos$f(x);
    }"""

_FAR_ON_CORE = """\
    if ((bits >> 23) != 150u) {
        return NAN;
    }"""

_NAMED = "static inline $real ${name}_inline($real x)\n{\n    return shifted_sine(x, ${quarters}u);\n}"


def definitions(operations: set[str], precision: Precision, module: str, is_host: bool) -> list[str]:
    named = [
        spell(_NAMED, precision, name=name, quarters=quarters)
        for quarters, name in enumerate(("sin", "cos"))
        if name in operations
    ]
    if not named:
        return []
    info, single = np.finfo(precision.value), precision is Precision.FLOAT32
    scale = 2 ** (7 if single else 32)
    high = round(np.pi / 2 * scale) / scale  # short, so that n times it is exact
    low = float(mpmath.fsub(mpmath.ldexp(mpmath.pi(prec=120), -1), high))
    numbers = {"per_quarter": 2 / np.pi, "high": high, "low": low, "shift": 1.5 * 2**info.nmant}
    values = dict(zip(numbers, literals(list(numbers.values()), precision), strict=True)) | {
        "NAME": module.upper(),
        "bits": str(info.nmant),
        "word": f"uint{info.bits}_t",
        "far": spell(_FAR_ON_HOST if is_host else _FAR_ON_CORE, precision),
        "note": "" if is_host else "\n * Past 6e6, where x is not known to a radian, it is NaN.",
    }
    for name, function, terms in (
        ("sine", lambda z: (mpmath.sinc(mpmath.sqrt(z)) - 1) / z, 3 if single else 6),
        ("cosine", lambda z: (mpmath.cos(mpmath.sqrt(z)) - 1) / z, 4 if single else 7),
    ):
        # A little past (pi / 4)², where rounding can carry r.
        lines = horner(fit(function, 0, 0.63, terms), "r2", precision).splitlines()
        values[name] = "\n".join(f"    {line}" for line in lines)
    return [spell(_SINE_AND_COSINE, precision, **values), *named]
