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
    "taint": ("nan_unless_finite($real x)", "0.0$f * x"),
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

_TURNS_AFTER = """\
/* The part of a turn that is left after that many samples. Whole turns overflow, and are lost exactly. */
static inline float turns_after(uint64_t samples, uint64_t step)
{
    return (float)(uint32_t)((samples * step) >> 32) / 4294967296.0f;
}"""

_FIXED_TURNS = """\
/* Turns in a sample, times 2^64. Whole turns make no difference. */
static inline uint64_t fixed_turns(float turns)
{
    const float all = fabsf(turns) < 16777216.0f ? fabsf(turns) : 0.0f;
    const float scaled = (all - (float)(uint32_t)all) * 4294967296.0f;
    const uint32_t high = (uint32_t)scaled;
    const uint64_t size = ((uint64_t)high << 32) | (uint32_t)((scaled - (float)high) * 4294967296.0f);
    return turns < 0.0f ? 0u - size : size;
}"""

_COUNT = """\
/* In two halves, because some libraries convert all 64 bits by way of a wider type. */
static inline float count_as_real(uint64_t count)
{
    return (float)(uint32_t)(count >> 32) * 4294967296.0f + (float)(uint32_t)count;
}"""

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
    others = {"uniform": _UNIFORM, "turns_after": _TURNS_AFTER, "fixed_turns": _FIXED_TURNS, "count_real": _COUNT}
    return found + [spell(text, precision) for name, text in others.items() if name in operations]
