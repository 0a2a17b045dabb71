"""What the name of a column says: its stem, its unit, its place in a vector, and whether it is time."""

import re
import unicodedata
from fractions import Fraction

SECONDS = {
    spelling: Fraction(seconds)
    for seconds, spellings in {
        "1e-9": "ns nsec nanos nanosecond nanoseconds",
        "1e-6": "us μs usec μsec usecs micros microsec microsecond microseconds",
        "1e-3": "ms msec msecs millis millisec millisecond milliseconds",
        "1": "s sec secs second seconds sek",
        "60": "min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for spelling in spellings.split()
}

# None has a single letter: x_m is far more often a reference model's state than x in metres.
_LONG_UNITS = "rad|deg|rpm|rps|mps|mm|cm|km|nm|mv|ma|kg|hz|pa|kpa|bar|degc|volts?|amps?|pct"
_UNIT = rf"(?:{_LONG_UNITS}|[mvanwkcg%°-]|°[cf]|{'|'.join(SECONDS)})(?:/\w+\^?\d?)?"
_SUFFIXES = [
    re.compile(pattern)
    for pattern in (
        r"(.+?)[\s_]*(?:\((?!\d+\))([^()]*)\)|\[(?!\d+\])([^\[\]]*)\]|\{(.*)\}|<(.*)>)",
        r"(.+?)\s+[(\[](1)[)\]]",
        r"(.+?)\s+(?:/|in)\s+(\S+)",
        rf"(.+?)(?:\s*[/,]\s*|\s+)({_UNIT})",
        rf"(.+?)_((?:{_LONG_UNITS})(?:_s2?)?)",
    )
]
_ENTRY = re.compile(r"(.*?)(?:[_ .]?(\d{1,6})|\s*\((\d{1,6})\)|\s*((?:\[\d{1,6}\])+))")
_TIME = re.compile(
    r"(?:(?:elapsed|relative|rel|sim|simulation|sample|log|unix|epoch|utc|local|system|date|run)_?)?"
    r"(?:t|time|times|tout|time_?stamps?|stamp|ts|elapsed|epoch|uptime|clock|utc|zeit|temps|tiempo|tempo|tijd)"
    r"(?:_?(?:utc|local|elapsed|unix|epoch|iso))?"
    rf"(?:_?({'|'.join(SECONDS)}))?"
)
_UNITS_THAT_NAME_TIME = ("millis", "micros", "nanos", "ms", "sec", "secs", "second", "seconds")


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).strip("'")


def stem_and_unit(name: str) -> tuple[str, str]:
    """
    >>> stem_and_unit(" Theta (rad)"), stem_and_unit("x[0] / V"), stem_and_unit("x(1)")
    (('theta', 'rad'), ('x[0]', 'v'), ('x(1)', ''))
    """
    name = folded(name)
    for suffix in _SUFFIXES if len(name) < 200 else ():
        if found := suffix.fullmatch(name):
            return found[1], "".join(filter(None, found.groups()[1:])).strip(". ")
    return name, ""


def entry(name: str) -> tuple[str, tuple[int, ...]] | None:
    """
    >>> entry("x_2"), entry("W[0][1]"), entry("x")
    (('x', (2,)), ('W', (0, 1)), None)
    """
    found = _ENTRY.fullmatch(name) if len(name) < 200 else None
    return (found[1], tuple(map(int, re.findall(r"\d+", name[found.end(1) :])))) if found else None


def bare_unit(cell: str) -> str:
    return folded(cell).removeprefix("unit:").strip("()[]{}<>. ").removeprefix("in ")


def is_unit(cell: str) -> bool:
    return bool(
        re.fullmatch(r"[(\[].*[)\]]|[-=:]+|units?:?|ticks|counts|samples", folded(cell))
        or re.fullmatch(_UNIT, bare_unit(cell))
    )


def time_unit(name: str) -> str | None:
    """The unit in the name of a time column, which may be empty. None if the name is not one of time.

    >>> time_unit("Time (ms)"), time_unit("t_us"), time_unit("timestamp"), time_unit("theta")
    ('ms', 'us', '', None)
    """
    stem, unit = stem_and_unit(name)
    if stem in _UNITS_THAT_NAME_TIME or (stem in SECONDS and stem.endswith("seconds")):
        return unit or stem
    found = _TIME.fullmatch(re.sub(r"[\s./-]+", "_", stem).strip("_%"))
    # Without a break before the unit, th, td and tmin are other quantities.
    if not found or (found[1] and stem == "t" + found[1] and found[1] not in ("ms", "us", "sec")):
        return None
    return unit or found[1] or ""


def stated_unit(name: str) -> str:
    """The unit of a column that is known to be time, whatever it is called."""
    last = re.split(r"[\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))[-1]
    return time_unit(name) or stem_and_unit(name)[1] or (last if last in SECONDS and last not in "dh" else "")
