"""Cross-compiling for a core, measuring what was built, and running it under QEMU."""

import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from adaptgen.backends.cores import OPTIMISATION, Core
from adaptgen.errors import AdaptgenError, ToolError

BOARD_BYTES = 4 * 2**20  # of flash, and of RAM

_WARNINGS = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wshadow", "-Werror")
# A Cortex-M3 runs what is built for an M0+, instruction for instruction.
_BOARDS = {"cortex-m0plus": "mps2-an385", "cortex-m4f": "mps2-an386", "cortex-m7": "mps2-an500", "rv32imf": "virt"}
_LONGEST_RUN = 600


class MissingToolError(AdaptgenError):
    pass


class Toolchain:
    """Works in one folder."""

    def __init__(self, core: Core, folder: Path) -> None:
        self.core, self.folder = core, folder
        self.prefix = "arm-none-eabi-" if core.is_arm else "riscv64-unknown-elf-"
        self.emulator = "qemu-system-arm" if core.is_arm else "qemu-system-riscv32"
        self.gcc = [f"{self.prefix}gcc", *core.flags, f"--specs={'nano' if core.is_arm else 'picolibc'}.specs"]

    def require(self, emulator: bool = True) -> None:
        compiler, library, qemu = (
            ("gcc-arm-none-eabi", "libnewlib-arm-none-eabi", "qemu-system-arm")
            if self.core.is_arm
            else ("gcc-riscv64-unknown-elf", "picolibc-riscv64-unknown-elf", "qemu-system-misc")
        )
        missing = [] if shutil.which(self.gcc[0]) else [compiler, library]
        if (
            not missing
            and subprocess.run([*self.gcc, "-E", "-"], input=b"#include <math.h>", capture_output=True).returncode
        ):
            self.run(self.gcc[0], "-E", "-")  # if this fails too, the library is not to blame
            missing.append(library)
        missing += [qemu] * (emulator and not shutil.which(self.emulator))
        if missing:
            raise MissingToolError(
                f"profiling for {self.core.name} needs {' and '.join(missing)}",
                f"install that, on Debian with: apt-get install {' '.join(missing)}",
            )

    def run(self, *command: str) -> str:
        try:
            result = subprocess.run(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_LONGEST_RUN,
            )
        except subprocess.TimeoutExpired:
            raise AdaptgenError(f"{command[0]} did not finish in {_LONGEST_RUN} s", "ask for fewer --samples") from None
        if result.returncode:
            output = "\n".join(result.stderr.strip().splitlines()[:12])
            raise ToolError(f"{command[0]} failed with status {result.returncode}:\n{output}", "check its installation")
        return result.stdout

    def compile(self, sources: Mapping[str, str], strict: bool = False) -> list[str]:
        for name, text in sources.items():
            (self.folder / name).write_text(text, encoding="ascii")
        units = [name for name in sources if name.endswith(".c")]
        self.run(*self.gcc, *OPTIMISATION, *_WARNINGS * strict, "-fcallgraph-info=su", "-c", *units)
        return [name.removesuffix(".c") + ".o" for name in units]

    def link(self, objects: Sequence[str], image: str, *options: str) -> None:
        flags = ("-nostartfiles", "-T", "board.ld", "-Wl,--gc-sections", "-Wl,--fatal-warnings")
        self.run(*self.gcc, *flags, *options, *objects, "-lm", "-o", image)

    def symbols(self, objects: Sequence[str], option: str) -> list[str]:
        return re.findall(r" [A-Z] (\S+)$", self.run(f"{self.prefix}nm", option, *objects), re.MULTILINE)

    def sizes(self, objects: Sequence[str], kept: Sequence[str]) -> tuple[int, int]:
        """The flash and the static RAM for these functions, with all that they need of the C library."""
        self.link(objects, "alone.elf", f"-Wl,--entry={kept[0]}", *(f"-Wl,--undefined={name}" for name in kept))
        text, data, zeroed = map(int, self.run(f"{self.prefix}size", "alone.elf").splitlines()[1].split()[:3])
        return text + data, data + zeroed

    def deepest_stack(self, function: str) -> int:
        """Along any chain of calls, by gcc's own account. That leaves out the C library."""
        graph = "".join(path.read_text() for path in self.folder.glob("*.ci"))
        frames = {
            name: int(size) for name, size in re.findall(r'node: { title: "([^"]+)" label: "[^"]*\\n(\d+) bytes', graph)
        }
        calls = defaultdict(list)
        for caller, called in re.findall(r'edge: { sourcename: "([^"]+)" targetname: "([^"]+)"', graph):
            calls[caller].append(called)

        @cache
        def depth(name: str) -> int:
            return frames.get(name, 0) + max(map(depth, calls[name]), default=0)

        return depth(function)

    def emulate(self, image: str) -> None:
        """Each instruction takes 2^shift ns of the board's time, which is how the harness counts them."""
        start = ("-icount", "shift=7") if self.core.is_arm else ("-icount", "shift=0", "-bios", "none")
        quiet = ("-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none")
        self.run(self.emulator, "-M", _BOARDS[self.core.name], *start, *quiet, "-semihosting", "-kernel", image)
