"""The generated C's public functions as Python ones, called as those of the numpy class are."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptgen.backends.snapshots import most_bytes
from adaptgen.program.nodes import Scope, Status, extent
from adaptgen.program.statements import Function, Program, Return, variables_read

Bytes = NDArray[np.uint8]


def fitted(dtype: np.dtype[Any], value: Any, shape: tuple[int, ...], name: str) -> Any:
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError  # numpy would make NaN of the one, and drop a part of the other
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} is {value!r}, but must be real numbers of shape {shape}") from None
    if array.shape != shape and (array.size != math.prod(shape) or array.squeeze().ndim > 1):
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {shape}")
    return array.reshape(shape) if shape else array.item()


def bound(
    library: ctypes.CDLL, program: Program, instance: Bytes, real: np.dtype[Any], function: Function
) -> Callable[..., Any]:
    """A method or an action of the instance."""
    sample = program.scope(Scope.INPUT) * any(each.scope is Scope.INPUT for each in variables_read(function.body))
    shapes = {each.name: tuple(map(extent, each.shape)) for each in (*sample, *function.parameters)}
    signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in shapes])
    compiled, scalar = library[f"{program.name}_{function.name}"], np.ctypeslib.as_ctypes_type(real)

    def call(*arguments: Any, **named: Any) -> Any:
        given = signature.bind(*arguments, **named).arguments
        values = [fitted(real, given[name], shape, name) for name, shape in shapes.items()]
        if sample:
            values[: len(sample)] = [np.concatenate(values[: len(sample)], axis=None, dtype=real)]
        passed = [np.ascontiguousarray(each).ctypes if np.ndim(each) else scalar(each) for each in values]
        if function.result:
            compiled(
                instance.ctypes, *passed, (result := np.empty(tuple(map(extent, function.result.shape)), real)).ctypes
            )
            return result[()]
        status = compiled(instance.ctypes, *passed)
        return Status(status) if any(isinstance(statement, Return) for statement in function.body) else None

    call.__doc__ = function.note
    return call


def snapshot_functions(library: Callable[[], ctypes.CDLL], program: Program, instance: Bytes) -> dict[str, Any]:
    """`save` and `restore`, if the model learns anything. The library is asked for only when one is called."""
    if not program.snapshot:
        return {}
    return {
        "save": partial(_save, library, program.name, instance, most_bytes(program.snapshot, 8)),
        "restore": partial(_restore, library, program.name, instance),
    }


def _save(library: Callable[[], ctypes.CDLL], name: str, instance: Bytes, most: int) -> bytes:
    function, room = library()[f"{name}_save"], np.empty(most, np.uint8)
    function.restype = ctypes.c_size_t
    return room[: function(instance.ctypes, room.ctypes, ctypes.c_size_t(most))].tobytes()


def _restore(library: Callable[[], ctypes.CDLL], name: str, instance: Bytes, snapshot: bytes) -> Status:
    content = bytes(memoryview(snapshot))
    return Status(library()[f"{name}_restore"](instance.ctypes, content, ctypes.c_size_t(len(content))))
