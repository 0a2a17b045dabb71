"""Compiling C into a loaded library, through a cache that any number of processes may share.

An entry is named by the hash of everything that went into it, and its file by the hash of its own bytes.
Files appear by an atomic rename and never change, so no lock is needed and damage is noticed.
"""

import contextlib
import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import platformdirs

from adaptgen.errors import AdaptgenError, ToolError
from adaptgen.files import replacing, together

_PORTABLE = ("-std=c99", "-O3", "-fPIC", "-fno-math-errno")
# The first of these that the compiler accepts is used.
_TUNINGS = (("-march=native", "-mprefer-vector-width=512"), ("-march=native",), ("-mcpu=native",), ())


class NoCompilerError(AdaptgenError):
    pass


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str
    """Its predefined macros, which tell its version and what "native" means on this machine."""
    is_gcc: bool = False

    def run(self, arguments: Sequence[str], folder: Path) -> None:
        result = subprocess.run(
            [*self.command, *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            output = "\n".join(result.stderr.strip().splitlines()[:12])
            raise ToolError(
                f"the C compiler {self.command[0]} failed with status {result.returncode}:\n{output}",
                "set CC to a working C99 compiler, or use --backend numpy",
            )


def find_compiler() -> Compiler:
    return _probe(os.environ.get("CC", "").strip(), os.environ.get("PATH"))


@cache
def _probe(chosen: str, path: str | None) -> Compiler:
    try:
        candidates = [shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]
    except ValueError:
        candidates = []
    for name, *options in candidates:
        program = shutil.which(name, path=path)
        for tuning in _TUNINGS if program else ():
            # The user's own options come last, so that they win.
            command = (os.path.abspath(program or name), *_PORTABLE, *tuning, *options)
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                macros = subprocess.run(
                    [*command, "-dM", "-E", "-x", "c", "-"], input=b"", capture_output=True, check=True
                )
                is_gcc = b"__GNUC__" in macros.stdout and b"__clang__" not in macros.stdout
                return Compiler(command, hashlib.sha256(macros.stdout).hexdigest(), is_gcc)
    cause = f"no working C compiler was found (CC is {chosen})" if chosen else "no C compiler was found"
    raise NoCompilerError(cause, "install gcc or clang, set CC, or use --backend numpy")


def cache_folder() -> Path:
    return Path(os.environ.get("ADAPTGEN_CACHE") or platformdirs.user_cache_dir("adaptgen"))


def load_library(
    compiler: Compiler, sources: Mapping[str, str], unfused: Sequence[str] = (), options: Sequence[str] = ()
) -> ctypes.CDLL:
    """Compiles and loads the sources. Files in `unfused` round every product, as numpy does."""
    compiler = replace(compiler, command=(*compiler.command, *options))
    entry = cache_folder() / _digest(repr((compiler, sorted(sources.items()), unfused)).encode())
    with contextlib.suppress(OSError):
        for library in entry.glob("*.so"):
            if library.stem == _digest(library.read_bytes()):
                return ctypes.CDLL(str(library.resolve()))
    try:
        with tempfile.TemporaryDirectory(prefix="adaptgen-", ignore_cleanup_errors=True) as scratch:
            library = _build(compiler, sources, unfused, Path(scratch))
            content = library.read_bytes()
            # A cache that cannot be written costs time, and nothing else.
            with contextlib.suppress(AdaptgenError, OSError):
                with together(), replacing(entry / f"{_digest(content)}.so") as file:
                    file.write(content)
                return ctypes.CDLL(str(entry.resolve() / f"{_digest(content)}.so"))
            return ctypes.CDLL(str(library))
    except OSError as error:
        raise ToolError(
            f"cannot build the simulation: {error}", "check CC and TMPDIR, or use --backend numpy"
        ) from error


def _build(compiler: Compiler, sources: Mapping[str, str], unfused: Sequence[str], folder: Path) -> Path:
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="ascii")
    units = [name for name in sources if name.endswith(".c")]

    def compile_unit(name: str) -> None:
        contraction = "-ffp-contract=" + ("off" if name in unfused else "fast")
        compiler.run([contraction, "-pipe", "-c", name, "-o", f"{name}.o"], folder)

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_unit, units))
    compiler.run(["-shared", *(f"{name}.o" for name in units), "-o", "library.so", "-lm"], folder)
    return folder / "library.so"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
