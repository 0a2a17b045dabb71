"""The finished runs of a sweep, on disk as they come, so that it can be taken up again.

A journal is a line that signs it and gives its format, and then records. Each record is its length, a checksum,
and arrays in numpy's format. A record that is torn or damaged ends what is read, and its runs are done again.
"""

import glob
import io
import logging
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.errors import AdaptgenError
from adaptgen.files import SIGNATURE, replacing, require_replaceable

FORMAT = 1
_FRAME = struct.Struct("<QI")


class Journal:
    def __init__(self, table: Path, fingerprint: str) -> None:
        """Each sweep has a name of its own beside its table, so a changed one leaves another's runs as they are."""
        self.path = table.with_name(f"{table.name}.{fingerprint[:12]}.journal")
        self._header = f"# {SIGNATURE}: sweep journal, format {FORMAT}, {fingerprint}\n".encode()
        require_replaceable(self.path)
        for other in table.parent.glob(f"{glob.escape(table.name)}.{'?' * 12}.journal"):
            if other.name != self.path.name:
                _warn(f"{other} is from another model or sweep, and is not used; delete it unless you will resume that")

    def read(self) -> Iterator[list[NDArray[Any]]]:
        """The records so far. Once they have all been taken, the journal is ready for more."""
        try:
            with self.path.open("r+b") as file:
                if (first := file.readline(1024)) == self._header:
                    end, size = file.tell(), os.fstat(file.fileno()).st_size
                    while len(frame := file.read(_FRAME.size)) == _FRAME.size:
                        length, checksum = _FRAME.unpack(frame)
                        if not 0 < length <= size - end or zlib.crc32(content := file.read(length)) != checksum:
                            break
                        yield list(_arrays(content))
                        end = file.tell()
                    file.truncate(end)
                    return
            if first:
                _warn(f"{self.path} is in another format or from another sweep, so every run is done afresh")
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._failure(error) from error
        with replacing(self.path) as new:
            new.write(self._header)

    def add(self, *arrays: NDArray[Any]) -> None:
        content = io.BytesIO()
        for array in arrays:
            np.save(content, array, allow_pickle=False)
        record = content.getvalue()
        try:
            with self.path.open("ab") as file:
                # The journal may have been deleted meanwhile, and must still be known as adaptgen's.
                file.write(self._header * (not file.tell()) + _FRAME.pack(len(record), zlib.crc32(record)) + record)
        except OSError as error:
            raise self._failure(error) from error

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        if self.path.is_file() and self.path.stat().st_size == len(self._header):
            self.remove()

    def _failure(self, error: OSError) -> AdaptgenError:
        return AdaptgenError(f"cannot write {self.path}: {error.strerror}", "make room, and sweep again to resume")


def _arrays(content: bytes) -> Iterator[NDArray[Any]]:
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        yield np.load(stream, allow_pickle=False)


def _warn(message: str) -> None:
    logging.getLogger("adaptgen").warning(message)
