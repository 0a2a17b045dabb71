"""Is the loop still stable when it is sampled, and by what margins?

Small disturbances are carried through the scenario by the linearised loop, frozen at each operating point for its share
of the time. The sampled loop is unstable if they grow far more than under the continuous-time law. Directions that
nothing excites neither grow nor decay under either, so they cannot count against a design.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adaptgen.algebra.budget import check_time
from adaptgen.algebra.floats import Array
from adaptgen.algebra.symbols import TIME
from adaptgen.algebra.text import text
from adaptgen.claims import Learned, Operation
from adaptgen.verification.definiteness import listed
from adaptgen.verification.linearisation import Linearisation, NotLinearisedError, linearise
from adaptgen.verification.loop import Loop, Values
from adaptgen.verification.lyapunov import LyapunovCheck
from adaptgen.verification.operating_points import NoValueError, OperatingPoints
from adaptgen.verification.verdicts import Claim, Verdict

_NAME = "sampled_loop"
_GROWTH = 1e3  # beside the continuous-time law's
_LAPS = 2  # the scenario is run through 2**_LAPS times, so that slow growth shows
# Those disturbances are then followed for at least this many samples, and for the second if the loop never changes.
_HORIZON, _STEADY_HORIZON = 4000, 10**6
_POINTS, _ROWS, _WORK = 384, 2700, 3.4e7  # the most points, points·states, and points·states³
_MOST_STATES, _ROUGH = 600, 32  # with fewer points than the second, the margins come with a warning
_NEAR, _FINER = 3, 8  # a gain margin below the first is found at the second times as many points
_DRIFT = 0.1  # a gain margin that a delay leaves above this can be regained by learning a stiffer feedback
_FEATURES = 0.7  # a gain margin above this is within the scatter of K(x, x) over random features
_SECTIONS = 4  # all-pass filters that stand in for a delay. Up to this many samples they are exact.
_NEGLIGIBLE, _HUGE = 1e-9, 1e100
_WIDEST = 1e6  # of gain margins that are looked for


def _exponential(matrices: Array) -> Array:
    """By scaling and squaring, all at once. scipy takes them one by one."""
    halvings = max(0, math.frexp(np.abs(matrices).sum(axis=-1).max())[1] + 2)
    # The identity is left out until the end, or a slow mode beside a fast one would be lost in rounding.
    small, change = matrices / 2.0**halvings, np.zeros_like(matrices)
    for order in range(12, 0, -1):
        change = (small + small @ change) / order
    for _ in range(halvings):
        change = change @ change + 2 * change
    return change + np.eye(matrices.shape[-1])


def _then(first: Array, second: Array) -> Array:
    """Along axis 1, a stretch of time has its transition matrix, and the covariance of the disturbances met in it."""
    moved = second[:, :1] @ first
    moved[:, 1] = moved[:, 1] @ second[:, 0].swapaxes(-1, -2) + second[:, 1]
    return moved


def _accumulated(stretches: Array) -> Array:
    """From the start to the end of each. Pairs are joined first, so that numpy has few calls."""
    result = stretches.copy()
    if len(stretches) > 1:
        result[1::2] = _accumulated(_then(stretches[:-1:2], stretches[1::2]))
        result[2::2] = _then(result[1:-1:2], stretches[2::2])
    return result


class SampledLoop:
    def __init__(self, linear: Linearisation, dt: float, seconds: float, plants: int) -> None:
        self.linear, self.dt, self.plants = linear, dt, plants
        self.size, self.points = sum(linear.sizes), len(linear.rates) // plants
        self.length = max(1, round(seconds / dt))
        self.samples = round(self.length / self.points)
        plant, internal, _ = np.cumsum(linear.sizes)
        self.x, self.z, self.theta = slice(0, plant), slice(plant, internal), slice(internal, self.size)
        self.closed = linear.rates[..., : self.size] + linear.rates[..., self.size :] @ linear.controls
        by_plant = self.closed.reshape(plants, self.points, -1)
        horizon = _STEADY_HORIZON if np.allclose(by_plant, by_plant[:, :1], 1e-9, 0) else _HORIZON
        self.doublings = max(0, math.ceil(math.log2(horizon / self.length)) - _LAPS)
        if not (self.continuous < _GROWTH**2).all():
            # What grows in continuous time too would hide the rest.
            self.doublings = 0
            del self.continuous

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
        with np.errstate(all="ignore"):
            return self._growth(_exponential(self.closed * self.dt * self.samples))

    def _growth(self, spans: Array) -> Array:
        """A fresh disturbance comes at every point, or else a long decay would hide a later burst."""
        spans = spans.reshape(self.plants, self.points, *spans.shape[1:]).swapaxes(0, 1)
        fresh = np.broadcast_to(np.diag(np.arange(spans.shape[-1]) < self.size), spans.shape)
        carried = [_accumulated(np.stack([spans, fresh], axis=1))]
        for _ in range(_LAPS):
            carried.append(_then(carried[-1][-1:], carried[-1][-1:]))
        # With no fresh ones, which would pile up in a direction that barely learns.
        last = carried[-1]
        onward = last * np.array([1, 0]).reshape(2, 1, 1, 1)
        for _ in range(self.doublings):
            if np.abs(onward).max() < _NEGLIGIBLE:
                break
            carried.append(_then(last, onward))
            onward[:, 0] = onward[:, 0] @ onward[:, 0]
        spreads = np.concatenate([each[:, 1].diagonal(0, 2, 3)[..., : self.size] for each in carried])
        return np.sqrt(np.abs(spreads).max(axis=(0, 2)))

    def _hold(self, part: slice) -> Array:
        """The integral of exp(A s) over a sample, for one part's own dynamics with all else held."""
        own = self.linear.rates[:, part, part] * (1 - self.linear.discrete[part, None])
        size = own.shape[1]
        augmented = np.zeros((len(own), 2 * size, 2 * size))
        augmented[:, :size] = np.concatenate([own, np.broadcast_to(np.eye(size), own.shape)], axis=2) * self.dt
        return _exponential(augmented)[:, :size, size:] if size else own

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
        size += 2 * min(len(loop.law.results), len(loop.subject.plant))  # about what a delay adds
        few = int(np.clip(min(_ROWS / size, _WORK / size**3), 2, _POINTS))
        sampled, points = _sampled(loop, checks, operation, ideal, few)
        # Few points may overrate a peak, or miss it.
        if sampled.samples > 1 and not all(sampled.is_stable(gain, operation.delay) for gain in (1, _NEAR)):
            sampled, points = _sampled(loop, checks, operation, ideal, _FINER * few)
    except (NotLinearisedError, np.linalg.LinAlgError) as error:
        return Claim(_NAME, Verdict.UNDECIDED, f"the loop was not linearised, because {error}; check dt by simulation")
    except NoValueError as error:
        detail = f"{text(error.args[0])} has no value in the default scenario; give it true=, range= or simulated="
        return Claim(_NAME, Verdict.UNDECIDED, detail)
    if not operation.wants_margins and sampled.is_stable(1, operation.delay):
        return Claim(_NAME, Verdict.UNDECIDED, "no instability was found, and the margins were not asked for")
    return _verdict(sampled, points, [learned for check in checks for learned in check.learned if learned.method])


def _sampled(
    loop: Loop, checks: list[LyapunovCheck], operation: Operation, ideal: Values, most: int
) -> tuple[SampledLoop, OperatingPoints]:
    samples = max(1, round(operation.seconds / float(loop.subject.dt)))
    points = OperatingPoints(loop, operation, ideal, samples // math.ceil(samples / most))
    with np.errstate(all="ignore"):
        linear = linearise(loop, checks, points)
    if not (np.isfinite(linear.rates).all() and np.isfinite(linear.controls).all()):
        if samples > _HORIZON:  # the reference may have been too long to follow
            return _sampled(loop, checks, replace(operation, seconds=operation.seconds / 8), ideal, most)
        raise NotLinearisedError("at zero error it has no derivative, or its reference could not be followed")
    sampled = SampledLoop(linear, float(loop.subject.dt), operation.seconds, len(points.plants))
    if not (sampled.continuous < 1e12).all():
        raise NotLinearisedError("frozen at its operating points, even the continuous-time loop runs away")
    return sampled, points


def _verdict(sampled: SampledLoop, points: OperatingPoints, functions: list[Learned]) -> Claim:
    operation, dt, delay = points.operation, sampled.dt, points.operation.delay
    figures = {"gain_margin": _gain_margin(sampled, 0), "excited": _excited(sampled, len(points.times))}
    if sampled.linear.controls.size:
        figures["gain_margin_delayed"] = _gain_margin(sampled, max(delay, 1))
        figures["delay_margin"] = _delay_margin(sampled)
    limit = figures.get("gain_margin_delayed" if delay else "gain_margin", figures["gain_margin"])
    where = f"at dt = {dt:g} s" + f" with {_samples(delay)} of delay" * bool(delay)
    if limit and (unknown := [each.name for each in functions if each.self_gain is None]):
        detail = (
            f"the linearised loop is stable {where} if the kernel K(x, x) of {', '.join(unknown)} stays below "
            f"{limit:.3g}; for a network that is the squared slope of its value in its weights. Check by simulation"
        )
        return Claim(_NAME, Verdict.UNDECIDED, detail, figures={"largest_kernel": limit})
    if (failures := sampled.failures(1, delay)).any():
        linear, undelayed = sampled.linear, figures["gain_margin"]
        doubt = linear.doubt or linear.learning_doubt * bool(limit)
        if not doubt and functions and limit > _FEATURES:
            doubt = "a function's gain varies by as much"
        elif not doubt and linear.learns_feedback and limit > _DRIFT and undelayed > 1:
            doubt = "the oscillation may teach the estimates a stiffer feedback, which ends it"
        return replace(_failure(sampled, points, int(failures.argmax()), where, limit, doubt), figures=figures)
    true = {s: v for s, v in operation.values.items() if s in points.loop.subject.unknowns and v.is_number}
    corners = sum(map(bool, points.plants))
    tried = " and ".join([listed(true)] * bool(true) + [f"{corners} corners of the ranges"] * bool(corners))
    detail = f"at zero error with ideal estimates, the linearised loop is stable {where}, "
    detail += f"at {sampled.points} points along {operation.name}"
    if operation.seconds < (whole := points.loop.subject.operation or operation).seconds:
        detail += f" (its first {operation.seconds:g} s of {whole.seconds:g})"
    detail += f" for {tried}" * bool(tried)
    detail += f"; {_margins(figures, sampled, delay)}"
    detail += ". So few points can miss a peak" * (sampled.points < min(_ROUGH, sampled.length))
    return Claim(_NAME, Verdict.SAMPLED, detail, figures=figures)


def _failure(sampled: SampledLoop, points: OperatingPoints, plant: int, where: str, limit: float, doubt: str) -> Claim:
    delay, own = points.operation.delay, slice(plant * sampled.points, (plant + 1) * sampled.points)
    with np.errstate(all="ignore"):  # a pole far beyond the sample rate overflows within one sample
        steps = np.nan_to_num(sampled.step(1, delay)[own], nan=_HUGE).clip(-_HUGE, _HUGE)
    radii = np.abs(np.linalg.eigvals(steps)).max(axis=1)
    # Beyond what the continuous-time loop does when it is frozen at the same point.
    excess = np.log(radii) - sampled.dt * np.maximum(np.linalg.eigvals(sampled.closed[own]).real.max(axis=1), 0)
    worst = int(excess.argmax())
    remedy = f"multiply the adaptation gains by less than {limit:.3g}" if limit else "lower the feedback gains"
    detail = (
        f"the loop is stable in continuous time, but not {where}: at t = {points.times[worst]:.4g} s a "
        f"disturbance grows {'over ' * bool(radii[worst] >= _HUGE)}{min(radii[worst], _HUGE):.6g} times in each "
        f"sample; {remedy}, or sample faster"
    )
    # An unexcited direction has a radius of 1, which rounding may put on either side.
    is_unstable = excess * sampled.length * 2 ** (_LAPS + sampled.doublings) >= 1
    if not is_unstable[worst]:
        doubt = "no one point accounts for the growth"
    if not doubt and not (is_unstable & points.can_be_held()[own]).any():
        doubt = "the limits or the safety filter keep the plant from those points"
    if doubt:
        return Claim(_NAME, Verdict.UNDECIDED, f"it seems that {detail}. But {doubt}, so check by simulation")
    named = {*points.loop.subject.plant, *points.loop.subject.inputs, *points.loop.subject.unknowns, TIME}
    point = {symbol.name: float(column[own][worst]) for symbol, column in points.columns.items() if symbol in named}
    return Claim(_NAME, Verdict.REFUTED, detail, dict(sorted(point.items())))


def _last(holds: Callable[[float], bool], low: float, high: float, whole: bool = False) -> float:
    """Where something that holds at `low` stops holding, to 1%."""
    while high > 1.01 * low and not (whole and high - low <= 1):
        middle = round(math.sqrt(low * high) + 0.2) if whole else math.sqrt(low * high)
        middle = min(max(middle, low + 1), high - 1) if whole else middle
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _gain_margin(sampled: SampledLoop, delay: int) -> float:
    """Zero if the feedback is unstable however slowly it learns."""
    if sampled.is_stable(1, delay):
        low, high = 1.0, _WIDEST
    elif sampled.is_stable(_WIDEST**-2, delay):
        low, high = _WIDEST**-2, 1.0
    else:
        return 0.0
    return high if sampled.is_stable(high, delay) else _last(lambda gain: sampled.is_stable(gain, delay), low, high)


def _delay_margin(sampled: SampledLoop) -> float:
    """In samples. Delays are doubled, because a long one can be stable again."""
    longest, stable, delay = sampled.length, 0, 1
    while stable < longest and sampled.is_stable(1, delay):
        stable, delay = delay, min(2 * delay, longest)
    return _last(lambda each: sampled.is_stable(1, int(each)), stable, delay, whole=True)


def _excited(sampled: SampledLoop, points: int) -> float:
    """How many combinations of the estimates reach the plant or a predictor, somewhere along the scenario."""
    columns = sampled.closed[:points, : sampled.theta.start, sampled.theta].reshape(-1, sampled.linear.sizes[2])
    return float(np.linalg.matrix_rank(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-9), tol=1e-4))


def _samples(count: float) -> str:
    return f"{count:,.0f} sample{'s' * (count != 1)}"


def _margins(figures: dict[str, float], sampled: SampledLoop, delay: int) -> str:
    def times(margin: float) -> str:
        return f"{'over ' * (margin >= _WIDEST)}{float(f'{margin:.3g}'):,.10g} times"

    words = f"the adaptation gains could be {times(figures['gain_margin'])} as high"
    if "delay_margin" not in figures:
        return words
    late, margin = figures["gain_margin_delayed"], figures["delay_margin"]
    words += f", or {times(late)} with {_samples(max(delay, 1))} of delay" * bool(late)
    if margin >= sampled.length:
        return f"{words}; no delay within the scenario's length makes it unstable"
    return f"{words}; the delay margin is {_samples(margin)}, or {margin * sampled.dt:.3g} s"
