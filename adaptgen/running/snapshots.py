"""Snapshot files, into a run and out of one."""

import logging
import os
from pathlib import Path

from adaptgen.errors import AdaptgenError
from adaptgen.files import replacing, require_replaceable
from adaptgen.limits import BANK_NUMBERS
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.program.nodes import Status
from adaptgen.running.results import Methods

Source = bytes | str | os.PathLike[str]

_LARGEST = 32 * BANK_NUMBERS
_REFUSALS = {
    Status.CORRUPT: ("is damaged, cut short or not a snapshot", "save it again with --snapshot"),
    Status.FOREIGN: (
        "is of another model, other estimates or features, or a later adaptgen",
        "use the model that saved it",
    ),
    Status.OUT_OF_BOUNDS: (
        "holds a value that this model does not allow",
        "check the estimates' sets and valid ranges, and a kernel's capacity",
    ),
}


class Snapshots:
    """Made before a run, so that a refusal costs nothing."""

    def __init__(self, model: Model, restore: Source | None, save: str | os.PathLike[str] | None) -> None:
        if (restore is not None or save is not None) and not model.declared(Role.ESTIMATE):
            raise AdaptgenError(f"{model.name} learns nothing, so it has no snapshot", "leave that option out")
        self.path = None if save is None else Path(save)
        self.label = "the snapshot" if isinstance(restore, bytes) else str(restore)
        self.content = restore if isinstance(restore, bytes | None) else _read(Path(restore))
        require_replaceable(*filter(None, [self.path]))

    def restore(self, learned: Methods) -> None:
        if self.content is not None and (status := learned.restore(self.content)):
            cause, remedy = _REFUSALS[Status(status)]
            raise AdaptgenError(f"{self.label} {cause}", remedy)

    def save(self, learned: Methods, diverged: bool) -> None:
        """What a diverged run has learned must not reach a board, or replace what a good one did."""
        if self.path and diverged:
            logging.getLogger("adaptgen").warning(f"{self.path} was not written, because the run diverged")
        elif self.path:
            content = learned.save()
            with replacing(self.path) as file:
                file.write(content)
            if learned.restore(content):
                warning = f"{self.path} cannot be restored, because an estimate ended outside its valid range or set"
                logging.getLogger("adaptgen").warning(warning)


def _read(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > _LARGEST:
        raise AdaptgenError(f"{path} is not a snapshot file", "give one that --snapshot or the generated save wrote")
    return path.read_bytes()
