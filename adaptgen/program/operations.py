"""Every elementwise operation, with its meaning in sympy, numpy and C.

In a C spelling, `$f` is the suffix of the float32 library function and `$real` is the number type. A
spelling with no `{}` is an infix operator. Functions that C or numpy lack are defined by the printers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import sympy as sp


class Precedence(IntEnum):
    CHOICE = 1
    LOGIC = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    SIGN = 6
    POWER = 7
    ATOM = 8


@dataclass(frozen=True)
class Operation:
    meaning: Callable[..., sp.Basic]
    numpy: str
    c: str
    precedence: Precedence = Precedence.ATOM
    scalar_only: bool = False


def _library(meaning: type, numpy: str, c: str | None = None, arity: int = 1) -> Operation:
    arguments = ", ".join(["{}"] * arity)
    return Operation(meaning, f"{numpy}({arguments})", f"{c or meaning.__name__ + '$f'}({arguments})")


def _comparison(meaning: type) -> Operation:
    spelling = f" {meaning.rel_op} "  # type: ignore[attr-defined]
    return Operation(meaning, spelling, spelling, Precedence.COMPARISON)


DECAY_POWER = 1.5

OPERATIONS: dict[str, Operation] = {
    "add": Operation(sp.Add, " + ", " + ", Precedence.SUM),
    # A long sum in two parts, which a processor adds up side by side.
    "add_halves": Operation(lambda a, b: a + b, " + ", " + ", Precedence.SUM),
    "mul": Operation(sp.Mul, " * ", " * ", Precedence.PRODUCT),
    "div": Operation(lambda a, b: a / b, " / ", " / ", Precedence.PRODUCT),
    "neg": Operation(lambda a: -a, "-{}", "-{}", Precedence.SIGN),
    "square": Operation(lambda a: a**2, "{} ** 2", "square({})", Precedence.POWER),
    "cube": Operation(lambda a: a**3, "{} ** 3", "cube({})", Precedence.POWER),
    "pow": _library(sp.Pow, "np.power", "pow$f", 2),
    "sqrt": Operation(sp.sqrt, "np.sqrt({})", "sqrt$f({})"),
    "exp": _library(sp.exp, "np.exp"),
    "log": _library(sp.log, "np.log"),
    "sin": _library(sp.sin, "np.sin"),
    "cos": _library(sp.cos, "np.cos"),
    "tan": _library(sp.tan, "np.tan"),
    "asin": _library(sp.asin, "np.arcsin"),
    "acos": _library(sp.acos, "np.arccos"),
    "atan": _library(sp.atan, "np.arctan"),
    "atan2": _library(sp.atan2, "np.arctan2", arity=2),
    "sinh": _library(sp.sinh, "np.sinh"),
    "cosh": _library(sp.cosh, "np.cosh"),
    "tanh": _library(sp.tanh, "np.tanh"),
    "asinh": _library(sp.asinh, "np.arcsinh"),
    "acosh": _library(sp.acosh, "np.arccosh"),
    "atanh": _library(sp.atanh, "np.arctanh"),
    "erf": _library(sp.erf, "erf"),
    "erfc": _library(sp.erfc, "erfc"),
    "abs": _library(sp.Abs, "abs", "fabs$f"),
    "floor": _library(sp.floor, "np.floor"),
    "ceil": _library(sp.ceiling, "np.ceil", "ceil$f"),
    "sign": _library(sp.sign, "np.sign", "signum"),
    "heaviside": _library(sp.Heaviside, "np.heaviside", "heaviside", 2),
    "max": _library(sp.Max, "np.maximum", "maximum", 2),
    "min": _library(sp.Min, "np.minimum", "minimum", 2),
    "cos_turns": Operation(lambda a: sp.cos(2 * sp.pi * a), "cos_turns({})", "cos_turns({})"),
    # For loops in C that a library call or a test for NaN would stop from vectorising. Arguments must not be NaN.
    "exp_inline": Operation(lambda a: sp.exp(a), "", "exp_inline({})"),
    "sin_inline": Operation(lambda a: sp.sin(a), "", "sin_inline({})"),
    "cos_inline": Operation(lambda a: sp.cos(a), "", "cos_inline({})"),
    "logistic": Operation(lambda a: 1 / (1 + sp.exp(-a)), "logistic({})", "logistic({})"),
    "tanh_inline": Operation(lambda a: sp.tanh(a), "np.tanh({})", "tanh_inline({})"),
    # For an argument that is not positive. Below the machine epsilon to DECAY_POWER it may be zero.
    "decay": Operation(lambda a: sp.exp(a), "np.exp({})", "decay({})"),
    "sinh_inline": Operation(lambda a: sp.sinh(a), "", "sinh_inline({})"),
    "cosh_inline": Operation(lambda a: sp.cosh(a), "", "cosh_inline({})"),
    "pow_inline": Operation(lambda a, b: a**b, "", "pow_inline({}, {})"),
    "max_inline": Operation(lambda a, b: sp.Max(a, b), "np.maximum({}, {})", "at_least({}, {})"),
    "min_inline": Operation(lambda a, b: sp.Min(a, b), "", "at_most({}, {})"),
    # A quotient such as v / |v|, taken as zero where its numerator is.
    "ratio_or_zero": Operation(lambda a, b: a / b, "ratio_or_zero({}, {})", "ratio_or_zero({}, {})"),
    "lt": _comparison(sp.Lt),
    "le": _comparison(sp.Le),
    "gt": _comparison(sp.Gt),
    "ge": _comparison(sp.Ge),
    "eq": _comparison(sp.Eq),
    "ne": _comparison(sp.Ne),
    "and": Operation(sp.And, " and ", " && ", Precedence.LOGIC, scalar_only=True),
    "or": Operation(sp.Or, " or ", " || ", Precedence.LOGIC, scalar_only=True),
    "not": Operation(sp.Not, "not {}", "!{}", Precedence.SIGN, scalar_only=True),
    # Only the chosen branch is evaluated.
    "where": Operation(
        lambda test, yes, no: sp.Piecewise((yes, test), (no, True)),
        "{1} if {0} else {2}",
        "{0} ? {1} : {2}",
        Precedence.CHOICE,
        scalar_only=True,
    ),
    "select": Operation(
        lambda test, yes, no: sp.Piecewise((yes, test), (no, True)),
        "np.where({0}, {1}, {2})",
        "{0} ? {1} : {2}",
        Precedence.CHOICE,
    ),
    # Draw number `stream + index` of one sequence, in (0, 1) and the same in either precision.
    "uniform": Operation(lambda stream, index: sp.Dummy("draw", positive=True), "uniform({}, {})", "uniform({}, {})"),
    # Only for float32, whose time is too coarse for a phase. Fixed point counts 2^64 to a turn.
    "fixed_turns": Operation(lambda a: a * 2**64, "fixed_turns({})", "fixed_turns({})"),
    "turns_after": Operation(lambda ticks, a: sp.frac(ticks * a / 2**64), "turns_after({}, {})", "turns_after({}, {})"),
    "count_real": Operation(lambda a: a, "", "count_as_real({})"),
    "taint": Operation(lambda a: sp.S.Zero, "", "nan_unless_finite({})"),
    "nan": Operation(lambda: sp.nan, "REAL(np.nan)", "($real)(NAN)"),
    "isfinite": Operation(lambda a: sp.true, "np.isfinite({})", "isfinite({})"),
    "real": Operation(lambda a: a, "REAL({})", "($real){}", Precedence.SIGN, scalar_only=True),
    "index": Operation(lambda a: a, "int({})", "(int){}", Precedence.SIGN, scalar_only=True),
}

BY_SYMPY_CLASS: dict[type, str] = {
    operation.meaning: name for name, operation in OPERATIONS.items() if isinstance(operation.meaning, type)
}
