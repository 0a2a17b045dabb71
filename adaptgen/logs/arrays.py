"""Data frames, arrays, and .npz and .mat files as tables."""

import os
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from adaptgen.errors import AdaptgenError
from adaptgen.logs.names import time_unit
from adaptgen.logs.numerals import Numerals
from adaptgen.logs.table import ARRAY_BYTES, CHUNK_ROWS, COLUMNS, Block, Cells, Table

_COMPRESSED = 15  # the type of a MAT-file element that holds another, deflated


class ArrayTable(Table):
    def __init__(self, label: str, columns: list[tuple[str, Cells]]) -> None:
        self.label, self.units = label, {}
        self.names, self.arrays = [name for name, _ in columns], [array for _, array in columns]
        if not columns:
            raise self.error("there is no usable row: it holds no columns", "give an array for each signal")
        if len(columns) > COLUMNS:
            raise self.error(
                f"there are {len(columns):,} columns, and the limit is {COLUMNS:,}", "keep the ones in use"
            )

    def first_cell(self, column: int) -> str:
        return "".join(map(str, self.arrays[column][:1]))

    def blocks(self, numbers: Sequence[int], times: Sequence[int]) -> Iterator[Block]:
        lengths = {len(self.arrays[column]): column for column in (*numbers, *times)} or {len(self.arrays[0]): 0}
        if len(lengths) > 1:
            sizes = ", ".join(f"{self.name(column)!r} has {length:,}" for length, column in lengths.items())
            raise self.error(f"the columns differ in length: {sizes}", "give each a value for every sample")
        for column in (*numbers, *times):
            if (dtype := self.arrays[column].dtype).kind in ("cVmM" if column in numbers else "cV"):
                raise self.error(f"{self.name(column)!r} holds {dtype} values", "give real numbers")
        numerals, (length,) = Numerals(self), lengths
        for start in range(0, length, CHUNK_ROWS):
            lines = np.arange(start, min(start + CHUNK_ROWS, length)) + 1
            cells = {at: _plain(self.arrays[at][start : start + CHUNK_ROWS]) for at in (*numbers, *times)}
            values = {at: numerals.floats(at, cells[at], lines) for at in numbers}
            yield Block(lines, values, {at: _instants(cells[at]) for at in times})


def _plain(cells: Cells) -> Cells:
    if cells.dtype.kind in "SUT":
        cells = (np.char.decode(cells, "latin-1") if cells.dtype.kind == "S" else cells).astype(object)
    if np.ma.is_masked(cells):
        return np.where(np.ma.getmaskarray(cells), np.nan, np.asarray(cells).astype(object))
    return np.asarray(cells)


def _instants(cells: Cells) -> Cells:
    """Objects such as datetime and Decimal are read by their text."""
    return np.array([str(cell) for cell in cells], object) if cells.dtype.kind == "O" else cells


def from_frame(frame: Any) -> ArrayTable:
    def array(values: Any) -> Cells:
        if getattr(values.dtype, "tz", None) is not None:
            return values.array.tz_convert(None).to_numpy()
        # Nullable integers would come as float64, which rounds a count of nanoseconds.
        return values.to_numpy(object) if values.dtype.kind in "iu" and values.hasnans else values.to_numpy()

    names = [f"{n[0]} ({n[-1]})" if isinstance(n, tuple) else str(n) for n in frame.columns]
    columns = [(name, array(frame.iloc[:, at])) for at, name in enumerate(names)]
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if index.dtype.kind in "mM" and time_unit(str(name)) is None:
            name = "time (index)"
        if name is not None and name not in names:
            columns.append((str(name), array(index)))
    return ArrayTable("the data frame", columns)


def from_matrix(label: str, matrix: Cells) -> ArrayTable:
    if matrix.shape[1] > COLUMNS:
        raise AdaptgenError(
            f"{label} has {matrix.shape[1]:,} columns, and the limit is {COLUMNS:,}", "give one sample in each row"
        )
    return ArrayTable(label, [("", column) for column in matrix.T])


def from_variables(label: str, variables: Mapping[Any, Any]) -> ArrayTable:
    arrays = dict(_flattened(variables, ""))
    # A field goes by its own name, unless another has the same.
    leaves = Counter(path.rpartition("\0")[2] for path in arrays)
    lengths = {len(array) for array in arrays.values() if array.ndim == 1 and len(array) > 1}
    columns = []
    for path, array in arrays.items():
        leaf = path.rpartition("\0")[2]
        name = leaf if leaves[leaf] == 1 else path.replace("\0", ".")
        if array.ndim == 2 and len(array) not in lengths and array.shape[1] in lengths:
            array = array.T
        if array.ndim == 1:
            columns.append((name, array))
        elif array.ndim > 1 and 0 < (width := int(np.prod(array.shape[1:]))) <= COLUMNS:
            entries = array.reshape(len(array), width).T
            columns += [(name if width == 1 else f"{name}[{at}]", each) for at, each in enumerate(entries)]
    # A setting such as a scalar called T or Ts is no time column.
    return ArrayTable(label, [each for each in columns if len(each[1]) != 1 or not lengths])


def _flattened(variables: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Cells]]:
    for key, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = {field: value[field] for field in value.dtype.names}
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}\0")
            continue
        try:
            yield f"{prefix}{key}", np.asanyarray(value)
        except ValueError:  # ragged, which matters only if it is used
            yield f"{prefix}{key}", np.fromiter(value, object)


def from_file(path: str, suffix: str) -> ArrayTable:
    try:
        variables = _matlab(path) if suffix == ".mat" else _numpy(path)
    except (AdaptgenError, MemoryError):
        raise
    except NotImplementedError as error:
        raise AdaptgenError(
            f"{path} is a MATLAB v7.3 file, which adaptgen does not read", "save it again with save(FILE, '-v7')"
        ) from error
    except Exception as error:  # scipy, zipfile and zlib each fail on a damaged file in ways of their own
        raise AdaptgenError(
            f"{path} is damaged, or is not a {suffix} file of plain arrays", "save it again, or save it as CSV"
        ) from error
    return from_variables(path, variables)


def _matlab(path: str) -> dict[str, Any]:
    from scipy.io import loadmat

    _require_room(path, max(os.path.getsize(path), sum(_matlab_sizes(path))))
    return {name: value for name, value in loadmat(path, simplify_cells=True).items() if not name.startswith("__")}


def _matlab_sizes(path: str) -> Iterator[int]:
    """Of each variable in a v5 to v7 file, unpacked. scipy lists shapes, but not what a struct holds."""
    with open(path, "rb") as file:
        order = {b"\0\1IM": "<", b"\1\0MI": ">"}.get(file.read(128)[124:])
        while order and len(tag := file.read(8)) == 8:
            kind, stored = struct.unpack(f"{order}II", tag)
            end = file.tell() + stored
            if kind == _COMPRESSED:
                tag = zlib.decompressobj().decompress(file.read(min(stored, 1024)), 8)
            yield struct.unpack(f"{order}II", tag)[1]
            file.seek(end)


def _require_room(path: str, size: int) -> None:
    if size > ARRAY_BYTES:
        raise AdaptgenError(
            f"{path} holds {size:,} bytes of arrays, and the limit is {ARRAY_BYTES:,}",
            "save only the signals in use, or save it as CSV, which is read in pieces",
        )


def _numpy(path: str) -> dict[str, Any]:
    variables = {}
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
        _require_room(path, sum(member.file_size for member in archive.zip.infolist()))
        for name in archive.files:
            try:
                variables[name] = archive[name]
            except ValueError:  # pickled objects, which matter only if they are used
                variables[f"{name}, pickled and so unread"] = np.empty(0)
    return variables
