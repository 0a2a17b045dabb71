"""The small functions that generated C defines for itself, because C99 lacks them."""

from string import Template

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


def spell(text: str, precision: Precision, **values: object) -> str:
    single = precision is Precision.FLOAT32
    return Template(text).substitute(values, real="float" if single else "double", f="f" if single else "")


def literals(values: ArrayLike, precision: Precision) -> list[str]:
    suffix = spell("$f", precision)
    return [text + suffix for text in decimals(values, precision)]


def definitions(operations: set[str], precision: Precision) -> list[str]:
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
    return found
