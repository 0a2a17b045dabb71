"""Reading the values that a sweep gives one name: a list to go through, or a distribution to draw from."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptgen.algebra.floats import Array
from adaptgen.errors import AdaptgenError

MOST_RUNS = 10**7

Draw = Callable[[np.random.RandomState, int], Array]


@dataclass(frozen=True)
class _Form:
    usage: str
    condition: str
    accepts: Callable[..., bool]
    make: Callable[..., Array | Draw]


def _is_count(value: float) -> bool:
    return value.is_integer() and 1 <= value <= MOST_RUNS


def _rounded(values: Array) -> Array:
    """So that a grid holds 0.3, by which a table can be searched, and not 0.30000000000000004."""
    return np.array([float(f"{value:.14g}") for value in values])


_FORMS = {
    "linear": _Form(
        "FIRST:LAST:COUNT",
        f"a whole COUNT from 1 to {MOST_RUNS:,}",
        lambda first, last, count: _is_count(count),
        lambda first, last, count: _rounded(np.linspace(first, last, int(count))),
    ),
    "log": _Form(
        "FIRST:LAST:COUNT",
        f"ends of one sign, and a whole COUNT from 1 to {MOST_RUNS:,}",
        lambda first, last, count: first * last > 0 and _is_count(count),
        lambda first, last, count: _rounded(np.geomspace(first, last, int(count))),
    ),
    "range": _Form(
        "FIRST:LAST",
        f"whole numbers in order, less than {MOST_RUNS:,} apart",
        lambda first, last: first.is_integer() and _is_count(last - first + 1),
        lambda first, last: np.arange(first, last + 1),
    ),
    "uniform": _Form(
        "LOW:HIGH",
        "LOW below HIGH",
        lambda low, high: 0 < high - low < math.inf,
        lambda low, high: lambda random, size: random.uniform(low, high, size),
    ),
    "loguniform": _Form(
        "LOW:HIGH",
        "0 < LOW < HIGH",
        lambda low, high: 0 < low < high,
        lambda low, high: lambda random, size: np.exp(random.uniform(math.log(low), math.log(high), size)),
    ),
    "normal": _Form(
        "MEAN:DEVIATION",
        "a positive DEVIATION",
        lambda mean, deviation: deviation > 0,
        lambda mean, deviation: lambda random, size: random.normal(mean, deviation, size),
    ),
    "integers": _Form(
        "LOW:HIGH",
        "whole numbers in order, below 2^53",
        lambda low, high: low.is_integer() and high.is_integer() and -(2**53) < low <= high < 2**53,
        lambda low, high: lambda random, size: random.randint(int(low), int(high) + 1, size, np.int64).astype(float),
    ),
}
_REMEDY = "give numbers, as in 1,2,5, or one of " + ", ".join(f"{name}:{form.usage}" for name, form in _FORMS.items())


def read_values(name: str, given: Any) -> Array | Draw:
    """`given` is text, a number, a sequence of numbers, or a frozen distribution of scipy.stats."""
    if hasattr(given, "rvs"):
        return lambda random, size: _drawn(name, given, random, size)
    if not isinstance(given, str):
        return _numbers(name, given, given if np.iterable(given) else [given])
    word, *parts = given.strip().split(":")
    if word not in _FORMS:
        return _numbers(name, given, given.split(","))
    form = _FORMS[word]
    arguments = _numbers(name, given, parts).tolist() if len(parts) == len(form.usage.split(":")) else []
    if not arguments or not form.accepts(*arguments):
        raise AdaptgenError(f"cannot use {name}={given}", f"write {word}:{form.usage}, with {form.condition}")
    return form.make(*arguments)


def _numbers(name: str, given: Any, items: Iterable[Any]) -> Array:
    try:
        numbers = np.array([float(item) for item in items])
    except (TypeError, ValueError, OverflowError):
        raise AdaptgenError(f"cannot read the values of {name}: {given!r:.80}", _REMEDY) from None
    if not numbers.size or not np.isfinite(numbers).all():
        raise AdaptgenError(f"the values of {name} are {given!r:.80}", "give at least one, and only finite numbers")
    return numbers


def _drawn(name: str, distribution: Any, random: np.random.RandomState, size: int) -> Array:
    try:
        return np.asarray(distribution.rvs(size=size, random_state=random), dtype=float).reshape(size)
    except (TypeError, ValueError) as error:
        remedy = "give a scalar distribution with its parameters, such as scipy.stats.beta(2, 5)"
        raise AdaptgenError(f"cannot draw {name} from its distribution: {error}", remedy) from None
