"""Is the loop still stable when it is sampled, and by what margins?

A small disturbance is carried through the scenario by the linearised loop, frozen at each operating point for its share
of the time. The sampled loop is unstable if that grows far more than under the continuous-time law. Directions that
nothing excites neither grow nor decay under either, so they cannot count against a design.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.floats import Array
from adaptgen.algebra.symbols import TIME
from adaptgen.algebra.text import text
from adaptgen.claims import Operation
from adaptgen.verification.definiteness import listed
from adaptgen.verification.linearisation import Linearisation, NotLinearisedError, linearise
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.operating_points import NoValueError, OperatingPoints
from adaptgen.verification.verdicts import Claim, Verdict

_NAME = "sampled_loop"
_GROWTH = 1e3  # beside the continuous-time law's
_LAPS = 2  # the scenario is run through 2**_LAPS times, so that slow growth shows
_POINTS, _WORK, _MOST_STATES = 48, 3e6, 600
_SECTIONS = 4  # all-pass filters that stand in for a delay. Up to this many samples they are exact.
_WIDEST = 1e6  # of gain margins that are looked for


class SampledLoop:
    def __init__(self, linear: Linearisation, dt: float, seconds: float, plants: int) -> None:
        self.linear, self.dt, self.plants = linear, dt, plants
        self.size, self.points = sum(linear.sizes), len(linear.rates) // plants
        self.samples = max(1, round(seconds / dt / self.points))
        plant, internal, _ = np.cumsum(linear.sizes)
        self.x, self.z, self.theta = slice(0, plant), slice(plant, internal), slice(internal, self.size)

    def is_stable(self, gain: float = 1, delay: int = 0) -> bool:
        return not self.failures(gain, delay).any()

    def failures(self, gain: float, delay: int) -> NDArray[np.bool_]:
        """For each plant."""
        check_time()
        with np.errstate(all="ignore"):
            return ~(
                self._growth(np.linalg.matrix_power(self.step(gain, delay), self.samples))
                <= _GROWTH * self._allowed(gain)
            )

    def _allowed(self, gain: float) -> Array:
        """A higher gain lets an error move the estimates further, by the root of the gain, with no harm."""
        return self.continuous * math.sqrt(max(gain, 1))

    @cached_property
    def continuous(self) -> Array:
        from scipy.linalg import expm  # slow to import

        rates = self.linear.rates
        closed = rates[..., : self.size] + rates[..., self.size :] @ self.linear.controls
        with np.errstate(all="ignore"):
            return self._growth(expm(closed * self.dt * self.samples))

    def _growth(self, spans: Array) -> Array:
        spans = spans.reshape(self.plants, self.points, *spans.shape[1:])
        products = [spans[:, 0]]
        for point in range(1, self.points):
            products.append(spans[:, point] @ products[-1])
        for _ in range(_LAPS):
            products.append(products[-1] @ products[-1])
        sizes = np.abs(np.array(products)[..., : self.size, : self.size]).max(axis=(0, 2, 3))
        return np.maximum(sizes, 1)

    def _hold(self, part: slice) -> Array:
        """The integral of exp(A s) over a sample, for one part's own dynamics with all else held."""
        from scipy.linalg import expm

        own = self.linear.rates[:, part, part] * (1 - self.linear.discrete[part, None])
        size = own.shape[1]
        augmented = np.zeros((len(own), 2 * size, 2 * size))
        augmented[:, :size] = np.concatenate([own, np.broadcast_to(np.eye(size), own.shape)], axis=2) * self.dt
        return expm(augmented)[:, :size, size:] if size else own

    @cached_property
    def _holds(self) -> list[Array]:
        return [self._hold(self.x), self._hold(self.z)]

    def step(self, gain: float, delay: int) -> Array:
        """One sample: the estimates move, the control follows from them, and then everything else moves."""
        linear, size, theta = self.linear, self.size, self.theta
        count, sections = linear.controls.shape[1], min(delay, _SECTIONS)
        whole = size + sections * count
        after = np.tile(np.eye(whole), (len(linear.rates), 1, 1))
        pull = gain * self.dt * linear.rates[:, theta, :size]
        damping = np.eye(linear.sizes[2]) - pull[..., theta] * linear.implicit[theta, None]
        after[:, theta, :size] += np.linalg.solve(damping, pull) if linear.implicit.any() else pull
        learned = after[:, :size].copy()
        control = linear.controls @ learned
        for section in range(sections):
            share, own = (
                (sections - delay) / (sections + delay),
                slice(size + section * count, size + (section + 1) * count),
            )
            delayed = share * control + after[:, own]
            after[:, own], control = control - share * delayed, delayed
        for part, hold in zip((self.x, self.z), self._holds, strict=True):
            after[:, part] += hold @ (linear.rates[:, part, :size] @ learned + linear.rates[:, part, size:] @ control)
        return after


def sampled_loop_claim(loop: Loop, checks: list[LyapunovCheck], operation: Operation, ideal: Values) -> Claim:
    size = len(loop.subject.plant) + len(loop.internals) + len(ideal)
    try:
        if size > _MOST_STATES:
            raise NotLinearisedError(f"it has more than {_MOST_STATES} states and estimates")
        points = OperatingPoints(loop, operation, ideal, int(np.clip(_WORK / size**3, 2, _POINTS)))
        with np.errstate(all="ignore"):
            linear = linearise(loop, checks, points)
        if not (np.isfinite(linear.rates).all() and np.isfinite(linear.controls).all()):
            raise NotLinearisedError("at zero error it has no derivative, or its reference could not be followed")
    except (NotLinearisedError, np.linalg.LinAlgError) as error:
        return Claim(_NAME, Verdict.UNDECIDED, f"the loop was not linearised, because {error}; check dt by simulation")
    except NoValueError as error:
        detail = f"{text(error.args[0])} has no value in the default scenario; give it true=, range= or simulated="
        return Claim(_NAME, Verdict.UNDECIDED, detail)
    dt, delay = float(loop.subject.dt), operation.delay
    sampled = SampledLoop(linear, dt, operation.seconds, len(points.plants))
    if not (sampled.continuous < 1e12).all():
        return Claim(
            _NAME, Verdict.UNDECIDED, "frozen at its operating points, even the continuous-time loop runs away"
        )
    figures = {"gain_margin": _gain_margin(sampled, 0), "excited": _excited(linear, len(points.times))}
    if linear.controls.size:
        figures["gain_margin_delayed"] = _gain_margin(sampled, max(delay, 1))
        figures["delay_margin"] = _delay_margin(sampled)
    where = f"at dt = {dt:g} s" + f" with {delay} samples of delay" * bool(delay)
    failures = sampled.failures(1, delay)
    if not failures.any():
        true = {s: v for s, v in operation.values.items() if s in loop.subject.unknowns and v.is_number}
        tried = [listed(true)] * bool(true) + [f"{sum(map(bool, points.plants))} corners of the ranges"] * bool(
            points.plants[-1]
        )
        detail = (
            f"the linearised loop is stable {where}, along {operation.name}"
            + f" for {' and '.join(tried)}" * bool(tried)
        )
        return Claim(_NAME, Verdict.SAMPLED, f"{detail}; {_margins(figures, dt, delay)}", figures=figures)
    return _failure(sampled, points, int(failures.argmax()), where, figures)


def _failure(sampled: SampledLoop, points: OperatingPoints, plant: int, where: str, figures: dict[str, float]) -> Claim:
    delay, own = points.operation.delay, slice(plant * sampled.points, (plant + 1) * sampled.points)
    radii = np.abs(np.linalg.eigvals(sampled.step(1, delay)[own])).max(axis=1)
    worst = own.start + int(radii.argmax())
    limit = figures.get("gain_margin_delayed" if delay else "gain_margin", figures["gain_margin"])
    remedy = (
        f"multiply the adaptation gains by less than {limit:.3g}" if limit > 1 / _WIDEST else "lower the feedback gains"
    )
    detail = (
        f"the loop is stable in continuous time, but not {where}: at t = {points.columns[TIME][worst]:.4g} s a "
        f"disturbance grows {radii.max():.6g} times in each sample; {remedy}, or sample faster"
    )
    if not sampled.linear.is_exact or radii.max() <= 1:
        detail = f"with ideal values that may not be the only ones, or terms left out, it seems that {detail}"
        return Claim(_NAME, Verdict.UNDECIDED, detail, figures=figures)
    named = {*points.loop.subject.plant, *points.loop.subject.inputs, *points.loop.subject.unknowns, TIME}
    point = {symbol.name: float(column[worst]) for symbol, column in points.columns.items() if symbol in named}
    return Claim(_NAME, Verdict.REFUTED, detail, dict(sorted(point.items())), figures)


def _last(holds: Callable[[float], bool], low: float, high: float, whole: bool = False) -> float:
    """Where something that holds at `low` stops holding, to 1%."""
    while high > 1.01 * low and not (whole and high - low <= 1):
        middle = round(math.sqrt(low * high) + 0.2) if whole else math.sqrt(low * high)
        middle = min(max(middle, low + 1), high - 1) if whole else middle
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _gain_margin(sampled: SampledLoop, delay: int) -> float:
    low, high = (1.0, _WIDEST) if sampled.is_stable(1, delay) else (1 / _WIDEST, 1.0)
    return high if sampled.is_stable(high, delay) else _last(lambda gain: sampled.is_stable(gain, delay), low, high)


def _delay_margin(sampled: SampledLoop) -> float:
    """In samples. Delays are doubled, because a long one can be stable again."""
    longest, delay = sampled.samples * sampled.points, 1
    while delay < longest and sampled.is_stable(1, delay):
        delay *= 2
    return (
        _last(lambda each: sampled.is_stable(1, int(each)), delay // 2, delay, whole=True)
        if 1 < delay < longest
        else delay // 2
    )


def _excited(linear: Linearisation, points: int) -> float:
    """How many combinations of the estimates reach the plant or a predictor, somewhere along the scenario."""
    size, first = sum(linear.sizes), sum(linear.sizes[:2])
    effects = (linear.rates[:, :first, :size] + linear.rates[:, :first, size:] @ linear.controls)[:points, :, first:]
    columns = effects.reshape(-1, linear.sizes[2])
    return float(np.linalg.matrix_rank(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-9), tol=1e-4))


def _margins(figures: dict[str, float], dt: float, delay: int) -> str:
    def times(margin: float) -> str:
        return f"{'over ' * (margin >= _WIDEST)}{float(f'{margin:.3g}'):,.10g}"

    words = f"the adaptation gains could be {times(figures['gain_margin'])} times as high"
    if "delay_margin" not in figures:
        return words
    late, margin = max(delay, 1), figures["delay_margin"]
    return (
        f"{words}, or {times(figures['gain_margin_delayed'])} times with {late} sample{'s' * (late > 1)} of delay; "
        f"the delay margin is {margin:,.0f} sample{'s' * (margin != 1)}, or {margin * dt:.3g} s"
    )
