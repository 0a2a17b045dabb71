"""The records that a Model keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of, symbols_in
from adaptgen.algebra.symbols import symbol_array
from adaptgen.errors import ModelError, Place
from adaptgen.features.bank import Features
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.laws.law import Law
from adaptgen.laws.slots import Chart, Group
from adaptgen.model.expectations import Expectation


class Role(Enum):
    STATE = "state"
    INPUT = "input"
    CONTROL = "control"
    INTERNAL = "internal state"
    ESTIMATE = "estimate"
    OUTPUT = "output"
    UNKNOWN_FUNCTION = "unknown function"
    UNKNOWN = "unknown"
    TUNABLE = "tunable"


@dataclass(eq=False)
class Declaration:
    name: str
    role: Role
    symbols: Cells
    place: Place
    value: Cells | None = None
    """The initial, true, simulated or tunable value, or an output's expression."""
    measured: bool = True
    ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]] = field(default_factory=dict)
    valid: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]] = field(default_factory=dict)
    """Outside these, a sample is rejected and a snapshot of an estimate refused."""
    ideal: Cells | None = None
    basis: str = ""
    """For the weights of a bank that is written out, what they multiply."""
    start: Cells | None = None
    """Where an internal state starts when the controller takes over."""
    features: Features | None = None
    arguments: Cells | None = None
    """Of an unknown function, or of the bank that learns it."""
    seen: int = 0
    """How many of them the features see. Any others are the factor's alone."""
    factor: Cells | None = None
    """The known factor of the features' structure, in terms of the placeholders."""
    home: Cells | None = None
    """The unknown function's own arguments, if the features are given others."""
    limits: tuple[Cells, Cells] | None = None
    rate_limit: Cells | None = None
    safe: Cells | None = None
    applied: "Declaration | None" = None
    """For a control, the input that gives what was really applied since the last sample."""
    derivative_of: "Declaration | None" = None
    lag: int = 0
    """For an internal state that `m.lag` has added, the samples by which it is behind."""
    lag_of: "Declaration | None" = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.symbols.shape

    @property
    def bounds(self) -> list[Cells]:
        return [*(self.limits or ()), *([] if self.rate_limit is None else [self.rate_limit])]

    @property
    def deficits(self) -> Cells:
        """For a control: what the plant gets, less what the law demands."""
        return symbol_array(f"{self.name}_deficit", self.shape)

    @property
    def placeholders(self) -> Cells:
        assert self.arguments is not None
        return symbol_array(f"argument of {self.name}", self.arguments.shape)

    @property
    def is_coupled(self) -> bool:
        """Is it a learned function whose outputs share their weights?"""
        features = self.features
        is_matrix = isinstance(features, Kernel) and features.written is not None and features.written.matrix.ndim > 0
        return self.factor is not None or is_matrix or isinstance(features, Network)

    def function_identity(self) -> str:
        """What a learned function's weights multiply. Snapshots depend on this text, so it must never change."""
        assert self.features and self.arguments is not None
        signals = (" ".join(sorted(symbol.name for symbol in symbols_in(each))) for each in self.arguments)
        return f"{self.features.identity} of {', '.join(signals)}"

    def values(self) -> dict[sp.Symbol, sp.Expr]:
        return {} if self.value is None else dict(zip(self.symbols.flat, self.value.flat, strict=True))


@dataclass(frozen=True)
class Equation:
    right: sp.Expr
    place: Place


@dataclass(frozen=True, eq=False)
class Gauge:
    """A signal that a law computes about its own learning."""

    estimate: Declaration
    place: Place
    symbols: Cells


@dataclass(frozen=True, eq=False)
class Excitation(Gauge):
    seconds: sp.Expr


@dataclass(frozen=True, eq=False)
class Spread(Gauge):
    pass


@dataclass(frozen=True, eq=False)
class Adaptation:
    estimates: list[Declaration]
    law: Law
    group: Group
    place: Place
    stiffness: sp.Expr = sp.S.Zero
    """The squared frequency of the loop through the error, where nothing bounds it. The step is then implicit in it."""

    @property
    def symbols(self) -> list[sp.Symbol]:
        return self.group.symbols

    @cached_property
    def chart(self) -> Chart:
        return self.law.geometry.chart(self.group)

    def rates(self, gradient: Mapping[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
        """−Γ·gradient in symbols, for people to read and for other laws to refer to."""
        slopes, gain = cells_of([gradient[symbol] for symbol in self.symbols]), self.chart.gain
        return dict(zip(self.symbols, -gain * slopes if gain.ndim == 1 else -gain @ slopes, strict=True))

    def check_with(self, values: Mapping[sp.Symbol, sp.Expr], place: Place) -> None:
        """Checks the law again if a scenario has changed where it starts, or a tunable."""
        group = self.group
        start, tunables = ({s: values.get(s, v) for s, v in own.items()} for own in (group.start, group.tunables))
        try:
            if (start, tunables) != (group.start, group.tunables):
                self.law.check(replace(group, start=start, tunables=tunables))
        except ModelError as error:
            raise ModelError(f"in this scenario {error.cause}", error.remedy, place) from None


@dataclass(frozen=True)
class Forecast:
    members: list[Declaration]
    measured: dict[sp.Symbol, sp.Symbol]
    """What each of their elements predicts."""
    place: Place


@dataclass(frozen=True)
class Safety:
    level: sp.Expr
    rates: tuple[sp.Expr, sp.Expr]
    place: Place


@dataclass(frozen=True)
class Scenario:
    name: str
    seconds: sp.Expr
    place: Place
    values: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    odes: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    delay: int = 0
    noise: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    seed: int = 0
    jitter: float = 0
    quantize: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    actuators: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    disturbance: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    expectations: tuple[Expectation, ...] = ()
