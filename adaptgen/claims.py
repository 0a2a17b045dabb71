"""What a design asserts, as plain data. This and the step's program are all that the verifier sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Literal

import sympy as sp

from adaptgen.algebra.exact import Cells
from adaptgen.algebra.mechanics import Mechanism
from adaptgen.program.nodes import Variable
from adaptgen.program.statements import Program


class Method(Enum):
    """How a function is learned."""

    BANK = auto()
    KERNEL = auto()
    MERGING_KERNEL = auto()
    TANGENT = auto()
    NETWORK = auto()


@dataclass(frozen=True)
class Learned:
    name: str
    symbols: Cells
    variable: Variable
    """The estimate in the program: for a bank, its weights."""
    factors: Cells
    """For each element, the positive unknown that the gain absorbs."""
    ideal: Cells | None
    method: Method | None = None
    is_coupled: bool = False
    """Do its outputs share their weights?"""
    home: Cells | None = None
    """The ideal function's own arguments, if the features see others."""
    self_gain: float | None = None
    """The largest eigenvalue of K(x, x), by which a push moves the function's own value, if it is known."""
    has_exact_gain: bool = False
    """Is K(x, x) that times the identity, wherever the arguments are?"""


@dataclass(frozen=True)
class Term:
    """The law descends weight·value, with the weight held."""

    name: str
    value: sp.Expr
    weight: sp.Expr


@dataclass(frozen=True)
class Leak:
    """The gradient gains strength·(θ̂ − center). For a bank, θ̂ is each weight."""

    strength: sp.Expr
    center: Cells


@dataclass(frozen=True)
class Deadzone:
    """The step computes `level` and then `pace`, which multiplies the gradient. They are σ's argument and slope."""

    level: sp.Symbol
    pace: sp.Symbol
    width: sp.Expr
    factor: sp.Expr
    """The positive constant by which Q exceeds the level."""


@dataclass(frozen=True)
class Momentum:
    """mass·(ν⁺ − ν)/dt + damping·ν⁺ = −gradient, where ν⁺ is the estimates' rate. Matrices may be diagonals."""

    mass: Cells
    damping: Cells
    velocity: Cells
    dt: sp.Expr


@dataclass(frozen=True)
class Multipliers:
    """The gradient gains μ·∇g for each row, where μ = max(0, λ + stiffness·g) and dλ/dt = gain·(μ − λ)/stiffness."""

    symbols: Cells
    stiffness: Cells
    gain: sp.Expr


@dataclass(frozen=True)
class Storage:
    """One group's law, and the term that it adds to Q: the Bregman divergence of its metric, times the factors.

    The metric is Γ⁻¹, times `metric` or the Jacobian of `slope` if there is one. Under Γ alone the term is
    ½·θ̃ᵀ·diag(factors)·Γ⁻¹·θ̃.
    """

    estimates: list[Learned]
    gain: Cells
    """Γ, or its diagonal."""
    start: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    metric: Cells | None = None
    slope: Cells | None = None
    inverse: Cells | None = None
    """The mirror map, with each estimate's symbol standing for its dual state."""
    defined: Sequence[sp.Expr] = ()
    terms: Sequence[Term] = ()
    leak: Leak | None = None
    deadzone: Deadzone | None = None
    rows: Sequence[sp.Expr] = ()
    """The set, as g ≤ 0."""
    multipliers: Multipliers | None = None
    """Without them, a solver keeps the estimates in the set."""
    momentum: Momentum | None = None
    temperature: sp.Expr | None = None
    gate: sp.Basic = sp.true
    has_barrier: bool = False
    """Does the set also act before its boundary is reached?"""
    learned_metric: Literal["information", "fisher"] | None = None
    """What the metric is, if the step builds it from the data."""
    is_online: bool = False
    """Are the steps explicit, with a gain that falls?"""
    processed: Sequence[sp.Expr] = ()
    """The residuals that pass a filter or a memory. The terms are in symbols for what comes out."""

    @property
    def symbols(self) -> list[sp.Symbol]:
        return [symbol for learned in self.estimates for symbol in learned.symbols.flat]

    @property
    def pace(self) -> sp.Expr:
        return self.deadzone.pace if self.deadzone else sp.S.One


@dataclass(frozen=True)
class Metric:
    """Q is the energy in this metric. If the step finds it along a geodesic, `energy` and `slopes` stand for it."""

    matrix: Cells
    rate: sp.Expr | None
    energy: sp.Symbol | None
    slopes: Sequence[sp.Symbol]
    degree: int


@dataclass(frozen=True)
class LyapunovArgument:
    """Q is positive definite in the errors, and V = Q + storage falls as Q does with ideal estimates."""

    function: sp.Expr
    errors: dict[sp.Symbol, sp.Expr]
    storage: list[Storage]
    metric: Metric | None = None
    moves_internals: bool = False
    """Do the errors stand in for internal states before the plant's?"""


@dataclass(frozen=True)
class Operation:
    """The default scenario."""

    name: str
    seconds: float
    delay: int
    jitter: float
    values: Mapping[sp.Symbol, sp.Expr]
    """Where states and estimates start, and what everything else is, in terms of time and the states."""
    wants_margins: bool = True
    """They take most of the time, and only a reader needs them."""


@dataclass(frozen=True)
class Subject:
    """A step, the plant that it is meant for, and the arguments made about the two together."""

    step: Program
    symbols: dict[Variable, Cells]
    """What the step's fields, and its locals for time and a deadzone, stand for."""
    plant: dict[sp.Symbol, sp.Expr]
    """The rate of each of the plant's states."""
    inputs: dict[sp.Symbol, sp.Symbol | None]
    """Each input, with the input that is its rate if there is one."""
    open_rates: dict[sp.Symbol, sp.Symbol]
    """Symbols for rates that no equation gives, and what each is the rate of."""
    tunables: dict[sp.Symbol, sp.Expr]
    unknowns: dict[sp.Symbol, sp.Expr | None]
    """With their true values, where those are given."""
    unknown_functions: dict[sp.Symbol, sp.Expr | None]
    function_arguments: dict[sp.Symbol, list[sp.Expr]]
    """What the value of each unknown or learned function depends on."""
    ranges: dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]
    arguments: list[LyapunovArgument]
    descents: list[Storage]
    """The laws that have no Lyapunov function."""
    written_out: Sequence[str] = ()
    """Banks whose weights are ordinary estimates. The plant holds their features, with ideal weights."""
    uneven: bool = False
    """Is this the fixed-rate form of a step that takes its interval as an argument?"""
    pushes: Mapping[Variable, Cells] = field(default_factory=dict)
    """For a kernel or a network, the local that holds how far it is pushed at this sample, and its symbols."""
    dt: sp.Expr = sp.S.One
    operation: Operation | None = None
    deficits: Sequence[sp.Symbol] = ()
    mechanisms: Sequence[Mechanism] = ()
    limited: Mapping[str, bool] = field(default_factory=dict)
    """The controls that can differ from their demand, and whether each is hedged."""
    headroom: Sequence[sp.Expr] = ()
    """How far each control is within each of its limits."""
    barriers: Sequence[Sequence[sp.Expr]] = ()
    """For each safety condition, what must not be negative at the start."""
    start: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    jumps: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    """Those of the real step. This one has them spread over the sample."""

    @cached_property
    def nominal(self) -> dict[sp.Symbol, sp.Expr]:
        """The declared value of each tunable, and the true value of each unknown that has one."""
        return self.tunables | {symbol: value for symbol, value in self.unknowns.items() if value is not None}
