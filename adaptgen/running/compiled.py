"""The generated C, stepped from Python with the interface of the generated numpy class."""

import ctypes
from collections import namedtuple
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from adaptgen.backends.printer import MEMBERS, render
from adaptgen.program.nodes import Scope, Status
from adaptgen.running.bindings import Bytes, bound, fitted, snapshot_functions
from adaptgen.running.control_system import as_control_system
from adaptgen.running.layout import Compiled, Member


class Part:
    """The fields of one part of an instance, such as `estimates`.

    An array that the step changes is read as a copy, so that a history of them stays true. Set it whole.
    """

    _block: Bytes
    _members: dict[str, Member]

    def __init__(self, block: Bytes, members: list[Member]) -> None:
        vars(self).update(_block=block, _members={each.name: each for each in members})

    def __getattr__(self, name: str) -> Any:
        member = self._member(name)
        if not member.shape or member.variable.scope is Scope.TUNABLE:
            return member.view(self._block)[()]
        value = self._block.view(member.dtype)[member.positions]
        value.flags.writeable = False  # a write to the copy would be lost
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        member = self._member(name)
        self._block.view(member.dtype)[member.positions] = fitted(member.dtype, value, member.shape, name)

    def __dir__(self) -> list[str]:
        return list(self._members)

    def __repr__(self) -> str:
        return f"<{', '.join(f'{name}={getattr(self, name)}' for name in self._members)}>"

    def _member(self, name: str) -> Member:
        members = vars(self).get("_members", {})
        if name not in members:
            raise AttributeError(f"there is no field {name!r}; there is {', '.join(members) or 'none'}")
        return members[name]


class CompiledController:
    """`step(x=..., r=...)` returns the outputs and a `status`. `copy.copy` gives an independent controller."""

    step: Callable[..., Any]
    estimates: Part
    internals: Part
    learning: Part
    tunables: Part
    held: Part
    telemetry: Part

    def __init__(self, compiled: Compiled) -> None:
        block, library, program = compiled.block(), compiled.library, compiled.program
        public = (*program.methods, *program.actions)
        vars(self).update(
            {part: Part(block, compiled.part(part)) for part in MEMBERS.values()},
            **{each.name: bound(library, program, block, compiled.real, each) for each in public},
            **snapshot_functions(lambda: library, program, block),
            step=_stepper(compiled, block),
            dt=compiled.dt,
            _compiled=compiled,
            _block=block,
            _own=Part(block, compiled.part("")),
        )

    def __getattr__(self, name: str) -> Any:
        """Members of the instance itself, such as `tick`."""
        if name.startswith("_") or name not in dir(self._own):
            raise AttributeError(f"the controller has no {name!r}")
        value = getattr(self._own, name)
        return value if value.shape else value.item()

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._own, name, value)

    def __copy__(self) -> "CompiledController":
        other = CompiledController(self._compiled)
        other._block[:] = self._block
        return other

    def __deepcopy__(self, memo: object) -> "CompiledController":
        return self.__copy__()

    def __reduce__(self) -> Any:
        raise TypeError("loaded C cannot be pickled; call ag.controller in each process")

    def __repr__(self) -> str:
        inputs = ", ".join(each.name for each in self._compiled.part("in"))
        return f"<Compiled {self._compiled.program.name} in {self._compiled.real}: step({inputs}), at tick {self.tick}>"

    def to_control(self, name: str | None = None) -> Any:
        """A discrete python-control system that starts from this controller as it is now, and never changes it."""
        return as_control_system(self._compiled, self._block, name)


def _stepper(compiled: Compiled, block: Bytes) -> Callable[..., Any]:
    inputs, outputs, reals = compiled.part("in"), compiled.part("out"), block.view(compiled.real)
    names: dict[str, Any] = {
        **{f"_{each.part}_{each.name}": each.view(block) for each in (*inputs, *outputs)},
        **{f"_{each.__name__}": each for each in (type, isinstance)},
        "_float": (float, np.float32),
        "_Outputs": namedtuple("Outputs", [*(each.name for each in outputs), "status"]),
        "_new": tuple.__new__,
        "_array": np.ndarray,
        "_floats": (np.dtype(float), compiled.real),
        "_reals": reals,
        "_numbers": reals.data,
        "_fitted": partial(fitted, compiled.real),
        "_statuses": {status.value: status for status in Status},
        "_step": compiled.step,
        "_block": ctypes.byref(ctypes.c_char.from_buffer(block.data)),
    }
    source = render("compiled.py", inputs=inputs, outputs=outputs)
    exec(compile(source, f"<compiled {compiled.program.name}>", "exec"), names)
    return names["step"]
