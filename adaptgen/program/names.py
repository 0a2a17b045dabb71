"""Identifiers that are valid in C, C++ and Python alike, and never collide."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

from adaptgen.program.nodes import Status
from adaptgen.program.operations import OPERATIONS

_C_WORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char compl concept const consteval constexpr
    constinit const_cast co_await co_return co_yield decltype default delete do double dynamic_cast enum
    explicit export extern false float friend goto inline int long mutable namespace new noexcept not_eq
    nullptr operator or_eq private protected public register reinterpret_cast requires restrict short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true typedef typeid
    typename typeof union unsigned using virtual void volatile xor xor_eq
    errno linux unix i386 math_errhandling stdin stdout stderr isnan memset
    NULL NAN INFINITY EOF EDOM ERANGE BUFSIZ MAXFLOAT HUGE
"""
_GENERATED_WORDS = """
    self out status np math range REAL Status Outputs NamedTuple IntEnum Estimates Internals Learning Tunables Held
    Telemetry limited_to shifted_sine SNAPSHOT_HEADER SNAPSHOT_SECTIONS
    ValueError as_array read_table every all_finite all_below log_inline memcpy UINT32_C
"""
_CALLED = {
    name + suffix
    for operation in OPERATIONS.values()
    for name, library in re.findall(r"(?<![.\w$])(\w+)(\$f)?\(", f"{operation.c} {operation.numpy}")
    for suffix in (("", "f") if library else ("",))
}
_RESERVED = frozenset({*keyword.kwlist, *_C_WORDS.split(), *_GENERATED_WORDS.split(), *_CALLED})

# Macros and types of the standard headers.
_LIBRARY_NAME = re.compile(
    r"(M_(E|PI|[12]_|L[NO]|SQRT)|FP_|FLT_|DBL_|LDBL_|HUGE_|MATH_ERR|U?INT\w*_(MAX|MIN|C|WIDTH)$).*"
    r"|(SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC|RAND)_(MAX|MIN|WIDTH)|(u?int\w+|size|wchar|char\d+)_t"
)

# A generated file of one of these names would hide what generated code needs, or could not be imported.
_MODULES = """
    enum features math numpy stddef stdint string strings typing abc codecs gc io os re site stat sys time zlib
    ast builtins collections contextlib contextvars copyreg ctypes datetime dis encodings functools importlib inspect
    itertools keyword linecache marshal numbers opcode operator pickle platform posix reprlib textwrap token tokenize
    types warnings weakref
"""

_ACCENTS = {"\u0307": "_dot", "\u0308": "_ddot", "\u0302": "_hat", "\u0303": "_tilde", "\u0304": "_bar", "'": "_prime"}
_MAX_LENGTH = 48


def identifier(name: str) -> str:
    r"""The nearest identifier to a name: θ is theta, \dot{q} is q_dot and lambda is lambda_."""
    while (moved := re.sub(r"\\(d+ot|hat|bar|tilde) *\{([^{}]*)\}", r"\2_\1", name)) != name:
        name = moved
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or "__" in name:
        spelled = "".join(map(_spell, unicodedata.normalize("NFKD", name)))
        name = re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")
    name = name[:_MAX_LENGTH]
    if not name[:1].isalpha() or _LIBRARY_NAME.fullmatch(name):
        name = f"v_{name}".rstrip("_")
    return name + "_" if name in _RESERVED else name


def module_name(name: str) -> str:
    """The name of a model's files, and the prefix of its C symbols."""
    name = identifier(name)
    return f"{name.rstrip('_')}_model" if name.lower() in _MODULES.split() or name.endswith("_") else name


def interface_names(module: str) -> list[str]:
    """The types, functions and macros that a model's header declares."""
    symbols = """status inputs outputs estimates internals learning tunables telemetry instance init step reject
        start run instance_size reset_estimates reset_internals take_over freeze resume check_estimates save restore
        selftest"""
    macros = "H SELFTEST_H DT USE_LIBM ALIGNED RARE SNAPSHOT_BYTES " + " ".join(status.name for status in Status)
    return [*(f"{module}_{s}" for s in symbols.split()), *(f"{module.upper()}_{m}" for m in macros.split())]


def _spell(character: str) -> str:
    if character in _ACCENTS or character.isascii():
        return _ACCENTS.get(character, character)
    if unicodedata.combining(character):
        return ""
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)", unicodedata.name(character, ""))
    if not greek:
        return f"_u{ord(character):x}_" if character.isalnum() else "_"
    letter = greek[2].lower().replace("lamda", "lambda")
    return letter.title() if greek[1] == "CAPITAL" else letter


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_number: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = stem = identifier(wanted)
        while name in self.taken:
            self._last_number[stem] = self._last_number.get(stem, 1) + 1
            name = f"{stem.rstrip('_')}_{self._last_number[stem]}"
        self.taken.add(name)
        return name

    def declare(self, names: Iterable[str]) -> dict[str, str]:
        """Identifiers for users' names. One that is an identifier already keeps its spelling."""
        return {name: self.fresh(name) for name in sorted(names, key=lambda name: identifier(name) != name)}
