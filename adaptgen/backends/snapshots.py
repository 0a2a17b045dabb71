"""What the two targets' templates need to save and restore a snapshot. docs/deployment.md gives the format."""

from adaptgen.program.builder import size_of
from adaptgen.program.statements import Section, Snapshot

VERSION = 1
FRAME_BYTES = 40  # the header and the checksum


def numbers_in(section: Section) -> int:
    """With every kernel full."""
    return sum(size_of(part.field.shape) for part in section.parts)


def most_bytes(snapshot: Snapshot, width: int) -> int:
    return FRAME_BYTES + width * (numbers_in(snapshot.estimates) + numbers_in(snapshot.laws))
