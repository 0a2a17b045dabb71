"""What the two targets' templates need to save and restore a snapshot. docs/deployment.md gives the format."""

from collections.abc import Mapping

import numpy as np

from adaptgen.backends.bank_fusion import Layout
from adaptgen.backends.c_functions import literals
from adaptgen.backends.printer import MEMBERS, Precision
from adaptgen.program.builder import size_of
from adaptgen.program.nodes import Axis, Variable
from adaptgen.program.statements import Saved, Snapshot

_VERSION = 1
_FRAME_BYTES = 40  # the header and the checksum


def most_bytes(snapshot: Snapshot, width: int) -> int:
    """With every kernel full."""
    return _FRAME_BYTES + width * sum(size_of(part.field.shape) for part in _parts(snapshot))


def for_c(snapshot: Snapshot, layouts: Mapping[Axis, Layout], precision: Precision) -> dict[str, object]:
    counts, largest = _counts(snapshot), "FLT_MAX" if precision is Precision.FLOAT32 else "DBL_MAX"

    def described(part: Saved) -> str:
        field, bank = part.field, part.field.bank
        lanes = layouts[bank].lanes if bank else None
        sizes = (size_of(field.shape[:-1]), bank.size) if bank else (1, size_of(field.shape))
        role = "COUNT" if field in counts else "IN_USE" if bank and bank.filled else "WHOLE"
        ends = counts.get(field, (part.lower, part.upper))
        bounds = [literals(end, precision)[0] if abs(end) < 1e38 else "-" * (end < 0) + largest for end in ends]
        layout = [f"{size}u" for size in (*sizes, lanes.size if lanes else 1)]
        return ", ".join([f"AT({MEMBERS[field.scope]}.{field.name})", *layout, *[role] * bool(counts), *bounds])

    ends = (0, len(snapshot.estimates.parts), len(_parts(snapshot)))
    return _shared(snapshot) | {
        "bytes": most_bytes(snapshot, np.dtype(precision.value).itemsize),
        "has_counts": bool(counts),
        "parts": list(map(described, _parts(snapshot))),
        "sections": [
            f"{{0x{each.identity % 2**32:08X}u, 0x{each.identity >> 32:08X}u}}, {first}u, {end}u"
            for each, first, end in zip((snapshot.estimates, snapshot.laws), ends, ends[1:], strict=False)
        ],
    }


def for_numpy(snapshot: Snapshot) -> dict[str, object]:
    counts = _counts(snapshot)

    def described(part: Saved) -> str:
        field, count = part.field, part.field.bank and part.field.bank.filled
        bounds = ", ".join(map(repr, counts.get(field, (part.lower, part.upper)))).replace("inf", "math.inf")
        return f'"{MEMBERS[field.scope]}", "{field.name}", {bounds}, ' + (f'"{count.name}"' if count else "None")

    sections = [
        {"identity": f"0x{each.identity:016X}", "parts": list(map(described, each.parts))}
        for each in (snapshot.estimates, snapshot.laws)
    ]
    return _shared(snapshot) | {"sections": sections}


def _shared(snapshot: Snapshot) -> dict[str, object]:
    return {"version": _VERSION, "checked": snapshot.check and size_of(snapshot.check.parameters[0].shape)}


def _parts(snapshot: Snapshot) -> list[Saved]:
    return [*snapshot.estimates.parts, *snapshot.laws.parts]


def _counts(snapshot: Snapshot) -> dict[Variable, tuple[float, float]]:
    """The bounds of each kernel's count of centres."""
    banks = (part.field.bank for part in snapshot.estimates.parts)
    return {bank.filled: (0, bank.size) for bank in banks if bank and bank.filled}
