"""The claims about a mechanical plant: its mass matrix, its skew symmetry, and a large one's regressor."""

from collections.abc import Callable, Iterator

import numpy as np
import sympy as sp

from adaptgen.algebra.calculus import total_derivative
from adaptgen.algebra.convexity import definiteness
from adaptgen.algebra.exact import symbols_in
from adaptgen.algebra.floats import Array, evaluate
from adaptgen.algebra.intervals import enclose
from adaptgen.algebra.mechanics import Mechanism
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.signs import Positivity
from adaptgen.claims import Subject
from adaptgen.verification.definiteness import listed
from adaptgen.verification.large_plant import run_helpers, signals_of
from adaptgen.verification.loop import Values
from adaptgen.verification.sampling import named, sign_at
from adaptgen.verification.verdicts import Claim, Verdict

_POINTS = 500
_STEP, _AGREEMENT = 1e-5, 1e-7  # of central differences


def mass_claim(subject: Subject, mechanism: Mechanism) -> Claim:
    name, statement = "mass_matrix", "the mass matrix is positive definite"
    if not mechanism.is_large and definiteness(mechanism.mass, subject.ranges) >= Positivity.DEFINITE:
        ranged = not subject.ranges.keys().isdisjoint(symbols_in(*mechanism.mass.flat))
        return Claim(name, Verdict.PROVED, statement + " on the declared ranges" * ranged)
    kinetic = sp.S.Zero if mechanism.is_large else sp.Add(*(mechanism.mass * np.outer(mechanism.v, mechanism.v)).flat)
    if enclose(
        kinetic.xreplace(subject.tunables),
        list(mechanism.v),
        {s: e for s, e in subject.ranges.items() if s not in set(mechanism.v)},
    ).is_proved:
        return Claim(
            name,
            Verdict.PROVED,
            f"{statement} on the declared ranges" + ", at the tunables' values" * kinetic.has(*subject.tunables),
        )
    if not subject.nominal.keys() >= subject.unknowns.keys() & set(symbols_in(mechanism.lagrangian)):
        return Claim(name, Verdict.ASSUMED, f"{statement}; give its unknowns true= values to have that tried")
    energy = _Energy(subject, mechanism, _POINTS)
    units = np.eye(len(mechanism.q))[..., None]
    masses = np.moveaxis(np.array([[energy.form(a, b) for a in units] for b in units]), -1, 0)
    if not (defined := np.isfinite(masses).all(axis=(1, 2))).any():
        return Claim(name, Verdict.UNDECIDED, f"it was not shown that {statement}; give the coordinates a range=")
    values, vectors = np.linalg.eigh(np.where(defined[:, None, None], masses, 0))
    worst = int(np.where(defined, values[:, 0], np.inf).argmin())
    if singular := _singular_near(subject, mechanism, {s: column[worst] for s, column in energy.columns.items()}):
        detail = (
            f"the mass matrix is singular at {listed(singular)}; give the coordinates a range= that leaves that out"
        )
        return Claim(name, Verdict.UNDECIDED, detail)
    if values[worst, 0] > 0:
        unranged = any(s in subject.unknowns and s not in subject.ranges for s in symbols_in(mechanism.lagrangian))
        hint = "; ranges on the unknowns may let it be proved" * unranged
        return Claim(name, Verdict.SAMPLED, f"{statement} at the true values, at {_POINTS} positions{hint}")
    point = {s: sp.Rational(f"{column[worst]:.6g}") for s, column in energy.columns.items()} | energy.constants
    motion = {s: sp.Rational(f"{value:.6g}") for s, value in zip(mechanism.v, vectors[worst, :, 0], strict=True)}
    if not mechanism.is_large and sign_at(mechanism.v @ mechanism.mass @ mechanism.v, point | motion) == -1:
        return Claim(
            name, Verdict.REFUTED, "at the true values a motion has negative kinetic energy", named(point | motion)
        )
    return Claim(
        name, Verdict.UNDECIDED, f"at the true values the mass matrix has the eigenvalue {values[worst, 0]:.3g}"
    )


def _singular_near(subject: Subject, mechanism: Mechanism, worst: dict[sp.Symbol, float]) -> Values:
    """Sampling misses a singular pose, such as a gimbal's lock. Those lie at zero lengths and at right angles."""
    if mechanism.is_large:
        return {}
    present = set(symbols_in(*mechanism.mass.flat))
    pose = {q: round(2 * worst[q] / np.pi) * sp.pi / 2 for q in mechanism.q if q in present}
    if not all(subject.ranges[q][0] <= at <= subject.ranges[q][1] for q, at in pose.items() if q in subject.ranges):
        return {}
    mass = sp.Matrix(mechanism.mass).xreplace(pose | subject.nominal)
    return pose if all(entry.is_Rational for entry in mass) and mass.det() == 0 else {}


def mechanics_claims(subject: Subject) -> Iterator[Claim]:
    for mechanism in subject.mechanisms:
        yield mass_claim(subject, mechanism)
        if mechanism.regressor:
            yield _regressor(subject, mechanism)
        elif not mechanism.is_large:
            rates = dict(zip(mechanism.q, mechanism.v, strict=True))
            change = (total_derivative(entry, lambda s: rates.get(s, sp.S.Zero)) for entry in mechanism.mass.flat)  # noqa: B023
            pairs = zip(change, (mechanism.coriolis + mechanism.coriolis.T).flat, strict=True)
            holds = all(normal_form(left - right).is_zero for left, right in pairs)
            yield Claim("skew_symmetry", Verdict.PROVED if holds else Verdict.UNDECIDED, "dM/dt - 2C is skew-symmetric")


def _regressor(subject: Subject, mechanism: Mechanism) -> Claim:
    """The step's own functions, against differences of the Lagrangian. Christoffel's C is skew-compatible."""
    assert mechanism.regressor
    energy = _Energy(subject, mechanism, 3)
    v, a, w, s = np.random.RandomState(1).uniform(-1, 1, (4, len(mechanism.q), 3))
    turning = energy.slope(v, s, w) + energy.slope(w, s, v) - energy.slope(s, v, w)
    expected = (
        energy.form(s, a)
        + turning / 2
        - (energy.value(0 * s, _STEP * s) - energy.value(0 * s, -_STEP * s)) / (2 * _STEP)
    )
    given = {"v": v, "acceleration": a, "velocity": w, "signal": s}
    operands = {"q": [*mechanism.q], "parameters": [*mechanism.parameters], "signals": signals_of(subject, mechanism)}
    for name, parts in operands.items():
        given[name] = np.reshape([np.broadcast_to(evaluate(each, energy.columns), 3) for each in parts], (-1, 3))
    found = run_helpers(subject, given)
    known = (s * found.get("known_forces", 0)).sum(axis=0)
    products: dict[str, Callable[[Array], Array]] = {
        "regressor_times": lambda forces: s * forces,
        "times_regressor": lambda slopes: slopes * given["parameters"],
        "form_regressor": lambda matrix: s * (matrix * given["parameters"]).sum(axis=1),
    }
    powers = [products[kind](found[kind]).sum(axis=0) for kind in found.keys() & products.keys()]
    worst = np.max([abs(power + known - expected).max() for power in powers], initial=0) / np.abs(expected).max()
    detail = "the step's regressor gives the Lagrangian's dynamics, with dM/dt - 2C skew-symmetric"
    if worst < _AGREEMENT:
        return Claim("regressor", Verdict.SAMPLED, f"{detail}, to 7 digits at 3 random points")
    return Claim("regressor", Verdict.UNDECIDED, f"it was not shown that {detail}: they differ by {worst:.2g}")


class _Energy:
    """The Lagrangian in floats, at random positions and with constants at their true values."""

    def __init__(self, subject: Subject, mechanism: Mechanism, points: int) -> None:
        self.mechanism, random = mechanism, np.random.RandomState(0)
        symbols = [
            s
            for s in symbols_in(mechanism.lagrangian, *mechanism.q, *mechanism.parameters)
            if s not in set(mechanism.v)
        ]
        self.constants = {s: subject.nominal[s] for s in symbols if s in subject.nominal}
        ends = {s: np.clip(np.array(subject.ranges.get(s, (-sp.oo, sp.oo)), dtype=float), -1e3, 1e3) for s in symbols}
        ends = {s: each if s in subject.ranges else (-np.pi, np.pi) for s, each in ends.items()}
        self.columns = {
            s: np.full(points, float(self.constants[s]))
            if s in self.constants
            else random.uniform(ends[s][0], ends[s][1], points)
            for s in symbols
        }

    def value(self, v: Array, shift: Array) -> Array:
        q = {symbol: self.columns[symbol] + each for symbol, each in zip(self.mechanism.q, shift, strict=True)}
        return evaluate(self.mechanism.lagrangian, self.columns | q | dict(zip(self.mechanism.v, v, strict=True)))

    def form(self, a: Array, b: Array, shift: Array | None = None) -> Array:
        """aᵀ·M·b."""
        shift = 0 * a if shift is None else shift
        corners = (sign * other * self.value(sign * a + other * b, shift) for sign in (1, -1) for other in (1, -1))
        return np.broadcast_to(sum(corners) / 4, self.columns[self.mechanism.q[0]].shape)

    def slope(self, along: Array, a: Array, b: Array) -> Array:
        return (self.form(a, b, _STEP * along) - self.form(a, b, -_STEP * along)) / (2 * _STEP)
