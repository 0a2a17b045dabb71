"""The microcontroller cores that C can be printed for."""

from dataclasses import dataclass

from adaptgen.errors import AdaptgenError


@dataclass(frozen=True)
class Core:
    name: str
    flags: tuple[str, ...]
    """gcc's options for it."""
    has_fpu: bool = True

    @property
    def is_arm(self) -> bool:
        return "-mthumb" in self.flags


CORES = {
    core.name: core
    for core in (
        Core("cortex-m0plus", ("-mcpu=cortex-m0plus", "-mthumb", "-mfloat-abi=soft"), has_fpu=False),
        Core("cortex-m4f", ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")),
        Core("cortex-m7", ("-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16")),
        Core("rv32imf", ("-march=rv32imf", "-mabi=ilp32f")),
    )
}

OPTIMISATION = ("-O2", "-ffp-contract=fast", "-fno-math-errno", "-ffunction-sections", "-fdata-sections")


def find_core(name: str) -> Core:
    if not isinstance(name, str) or name.lower() not in CORES:
        raise AdaptgenError(f"there is no core {name!r}", f"choose from: {', '.join(CORES)}")
    return CORES[name.lower()]
