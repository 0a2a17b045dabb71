"""What the manual says a controller does, in mpmath, from the sympy expressions that a model was written with.

Nothing here imports adaptgen.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

import mpmath
import numpy as np
import sympy as sp
from mpmath import mpf

OK, BAD_INPUT, BAD_RESULT = 0, 1, 2
_FUNCTIONS = {
    sp.Add: lambda *terms: mpmath.fsum(terms),
    sp.Mul: lambda *factors: mpmath.fprod(factors),
    sp.Pow: lambda a, b: a**b,
    sp.Mod: lambda a, b: a - b * mpmath.floor(a / b),
    sp.Heaviside: lambda a, at_zero: mpf(a > 0) if a else at_zero,
    sp.Abs: abs,
    sp.Max: max,
    sp.Min: min,
    sp.ceiling: mpmath.ceil,
    sp.Lt: lambda a, b: a < b,
    sp.Le: lambda a, b: a <= b,
    sp.Gt: lambda a, b: a > b,
    sp.Ge: lambda a, b: a >= b,
    sp.And: lambda *tests: all(tests),
    sp.Or: lambda *tests: any(tests),
    sp.Not: lambda test: not test,
    sp.ITE: lambda test, yes, no: yes if test else no,
}
_NUMBERS = {}


def cells(value):
    return np.ravel(np.array(value, object))


def evaluate(expressions, values):
    """A flat array."""
    done = {}

    def visit(node):
        if node.is_Symbol:
            return values[node]
        if node not in done:
            if not node.args:
                if node not in _NUMBERS:
                    _NUMBERS[node] = (
                        bool(node) if node.is_Boolean else mpf(sp.N(node, 45) if node.is_finite else float(node))
                    )
                return _NUMBERS[node]
            if isinstance(node, sp.Piecewise):
                done[node] = next(visit(value) for value, condition in node.args if visit(condition))
            else:
                done[node] = (_FUNCTIONS.get(node.func) or getattr(mpmath, node.func.__name__))(*map(visit, node.args))
        return done[node]

    return np.array([visit(sp.sympify(cell)) for cell in cells(expressions)], object)


def exact(numbers):
    return [mpf(float(number)) for number in np.ravel(numbers)]


def clip(value, lower, upper):
    return np.minimum(np.maximum(value, lower), upper)


def inverse(matrix):
    return np.array((mpmath.matrix(matrix.tolist()) ** -1).tolist(), object)


@dataclass
class Law:
    """One `m.adapt`, for an estimate that is `values`: its own elements, or weights times `features`."""

    values: np.ndarray
    start: list
    features: object = None
    drive: object = None
    """The slope of dQ/dt in the values."""
    level: object = None
    rows: object = None
    targets: object = None
    weight: object = 1
    gain: object = 1
    geometry: str = "gain"
    leakage: tuple = (0, 0)
    deadzone: float = 0
    when: object = sp.true
    box: tuple = None
    barrier: float = None
    radius: object = None
    has_closed_form: bool = True

    def first(self):
        return SimpleNamespace(theta=np.array(exact(self.start), object), steps=0, information=0, centres=())

    def value(self, state, now):
        if self.geometry == "kernel":
            point = evaluate(self.features, now)
            terms = (c * mpmath.exp(-sum((point - z) ** 2) / 2) for z, c in state.centres)
            return sum(terms, np.full(len(self.values), mpf(0)))
        if self.features is None:
            return state.theta
        return state.theta.reshape(len(self.values), -1) @ evaluate(self.features, now)

    def learn(self, state, now, dt):
        if not evaluate(self.when, now)[0]:
            return state
        state, theta = SimpleNamespace(**vars(state)), state.theta
        gain, (sigma, centre, weight) = evaluate(self.gain, now), evaluate([*self.leakage, self.weight], now)
        pace = 1 - mpmath.sqrt(self.deadzone / max(evaluate(self.level, now)[0], self.deadzone)) if self.deadzone else 1
        drive = np.full(len(self.values), mpf(0)) if self.drive is None else evaluate(self.drive, now) * pace
        if self.geometry == "kernel":
            state.centres += ((evaluate(self.features, now), -gain * drive * dt),)
            return state
        features = np.array([mpf(1)]) if self.features is None else evaluate(self.features, now)
        drive, size = np.kron(drive, features), len(theta)
        if self.rows is not None:
            rows = np.kron(evaluate(self.rows, now).reshape(-1, len(self.values)), features)
            targets = evaluate(self.targets, now)
        if self.geometry == "entropy":
            after = theta * [mpmath.exp(step) for step in -gain * drive * dt]
        elif self.geometry == "hypentropy":
            after = [mpmath.sinh(mpmath.asinh(2 * a) + b) / 2 for a, b in zip(theta, -gain * drive * dt, strict=True)]
        elif self.geometry == "online":
            state.steps += 1
            after = theta + gain * (rows.T @ (targets - rows @ theta)) * weight / mpmath.sqrt(state.steps)
        elif self.geometry == "least_squares":
            state.information = state.information + rows.T @ rows * weight
            covariance = inverse(state.information + np.eye(size) / gain[0])
            after = theta + covariance @ rows.T @ (targets - rows @ theta) * weight
        else:
            # The minimum of a quadratic, with the loss brought in by Woodbury's identity.
            if self.geometry == "matrix":
                spread = inverse(inverse(gain.reshape(size, size) * dt) + np.eye(size) * (pace * sigma)).__matmul__
            else:
                spread = (1 / (1 / (gain * dt) + pace * sigma)).__mul__
            after = theta - spread(drive + (theta - centre) * (pace * sigma))
            if self.rows is not None and pace:
                moves = np.array([spread(row) for row in rows]).T
                after += moves @ inverse(rows @ moves + np.eye(len(rows)) / (pace * weight)) @ (targets - rows @ after)
        state.theta = self._confined(np.array(after, object), theta, now, dt)
        return state

    def _confined(self, after, before, now, dt):
        if self.box:
            kept = mpmath.exp(-self.barrier * dt) if self.barrier else 0
            return clip(after, *(before * kept + end * (1 - kept) for end in evaluate(self.box, now)))
        if self.radius is not None and after.any():
            return after * min(1, evaluate(self.radius, now)[0] / mpmath.norm(after.tolist()))
        return after


@dataclass
class Control:
    symbols: np.ndarray
    law: object
    limits: tuple = (-sp.oo, sp.oo)
    follows: tuple = (False, False)
    """For each limit, whether it needs a sample."""
    rate: object = sp.oo
    safe: object = None


@dataclass
class Internal:
    symbols: np.ndarray
    initial: object
    start: object
    """Where taking over puts it."""
    equation: object
    method: str
    pole: float = 0


@dataclass
class Description:
    dt: sp.Rational
    time: sp.Symbol
    hold: int
    uneven: bool
    valid: dict = field(default_factory=dict)
    tunables: dict = field(default_factory=dict)
    laws: list = field(default_factory=list)
    controls: list = field(default_factory=list)
    internals: list = field(default_factory=list)
    outputs: list = field(default_factory=list)


class Textbook:
    """`followed(symbols)` gives a target's values, for what has no closed form. The rest is still checked on them."""

    def __init__(self, description, followed):
        self.model, self.followed = description, followed
        self.values = {symbol: mpf(value) for symbol, value in description.tunables.items()}
        self.tick = self.rejected = self.rejected_in_a_row = self.frozen = 0
        self.elapsed, self.last_limits, self.last_good = mpf(0), {}, {}
        for symbols, _ in description.outputs:
            self._set(self.values, symbols, mpf(0))
        for each in description.controls:
            first = clip(mpf(0), *self._limits(each)) if each.safe is None else evaluate(each.safe, self.values)
            self._set(self.values, each.symbols, first)
        for law in description.laws:
            self._set(self.values, law.values, mpf(0))
        self.reset_estimates()
        self.reset_internals()

    def reset_estimates(self):
        self.states = [law.first() for law in self.model.laws]
        for law in self.model.laws:
            if law.features is None:
                self._set(self.values, law.values, exact(law.start))

    def reset_internals(self):
        for each in self.model.internals:
            self._set(self.values, each.symbols, exact(each.initial))

    def freeze(self):
        self.frozen = 1

    def resume(self):
        self.frozen = 0

    def take_over(self, sample, controls):
        if not self._is_valid(sample | controls):
            return BAD_INPUT
        now = self.values | sample | controls | {self.model.time: self._time(0)}
        for each in self.model.internals:
            self._set(self.values, each.symbols, evaluate(each.start, now))
        for each in self.model.controls:
            self._set(self.values, each.symbols, clip(evaluate(each.symbols, now), *self._limits(each)))
        self._follow_controls()
        self.rejected_in_a_row = 0
        return OK

    def step(self, sample, interval):
        model = self.model
        if not self._is_valid(sample):
            return self._reject(BAD_INPUT)
        dt = mpf(interval) if model.uneven else mpf(model.dt.p) / model.dt.q
        now, states, limits = self.values | sample | {model.time: self._time(dt)}, list(self.states), {}
        for each in model.internals * model.uneven:
            self._set(now, each.symbols, self.followed(each.symbols))
        for k, law in enumerate(model.laws):
            if law.has_closed_form:
                states[k] = states[k] if self.frozen else law.learn(states[k], now, dt)
                self._set(now, law.values, law.value(states[k], now))
            elif law.features is not None or not self.frozen:
                self._set(now, law.values, self.followed(law.values))
        for each in model.controls:
            last, reach = evaluate(each.symbols, self.values), evaluate(each.rate, now) * dt
            ends = limits[each.symbols[0]] = [evaluate(end, now) for end in each.limits]
            self._set(now, each.symbols, clip(clip(evaluate(each.law, now), last - reach, last + reach), *ends))
        for symbols, expression in model.outputs:
            self._set(now, symbols, self.followed(symbols) if expression is None else evaluate(expression, now))
            if any(isinstance(now[symbol], mpmath.mpc) for symbol in symbols):
                return self._reject(BAD_RESULT)
        self.values, self.states, self.last_limits, self.elapsed = dict(now), states, limits, now[model.time]
        self.last_good = now
        for each in model.internals * (not model.uneven):
            self._set(self.values, each.symbols, self._advanced(each, now, dt))
        self.tick, self.rejected_in_a_row = self.tick + 1, 0
        return OK

    def _advanced(self, each, now, dt):
        if each.method == "hedged":
            return self.followed(each.symbols)
        before, first = evaluate(each.symbols, now), evaluate(each.equation, now)
        if each.method == "difference":
            return first
        if each.method == "linear":
            return before - first * mpmath.expm1(-each.pole * dt) / each.pole
        slopes, time = [first], self.model.time
        for part in (dt / 2, dt / 2, dt):
            stage = now | dict(zip(each.symbols, before + slopes[-1] * part, strict=True)) | {time: now[time] + part}
            slopes.append(evaluate(each.equation, stage))
        return before + (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) * dt / 6

    def _reject(self, cause):
        self.rejected, self.rejected_in_a_row = self.rejected + 1, self.rejected_in_a_row + 1
        before = {symbol: self.values[symbol] for each in self.model.controls for symbol in each.symbols}
        for each in self.model.controls:
            held = evaluate(each.symbols, self.values)
            if self.model.hold is not None and self.rejected_in_a_row > self.model.hold:
                reach = evaluate(each.rate * self.model.dt, self.values)
                held = clip(evaluate(0 if each.safe is None else each.safe, self.values), held - reach, held + reach)
            self._set(self.values, each.symbols, clip(held, *self._limits(each)))
        has_moved = any(self.values[symbol] != value for symbol, value in before.items())
        if has_moved or not self.tick or (self.model.hold is not None and self.rejected_in_a_row > self.model.hold):
            self._follow_controls()
        return cause

    def _follow_controls(self):
        controls, written = {symbol for each in self.model.controls for symbol in each.symbols}, {}
        live = {symbol: self.values[symbol] for symbol in (*controls, *self.model.tunables)}
        for symbols, expression in self.model.outputs:
            if expression is None:
                self._set(self.values, symbols, self.followed(symbols))
                continue
            cells = [sp.sympify(cell).xreplace(written) for cell in np.ravel(expression)]
            written |= zip(symbols, cells, strict=True)
            if controls & (used := set().union(*(cell.free_symbols for cell in cells))):
                values = evaluate(cells, dict.fromkeys(used, mpf(0)) | self.last_good | live)
                if all(isinstance(value, mpf) and mpmath.isfinite(value) for value in values):
                    self._set(self.values, symbols, values)

    def _limits(self, control):
        """Without a sample."""
        last = self.last_limits.get(control.symbols[0], (-mpmath.inf, mpmath.inf))
        sides = zip(control.limits, control.follows, last, strict=True)
        return [known if follows else evaluate(end, self.values) for end, follows, known in sides]

    def _time(self, interval):
        if self.model.uneven:
            return self.elapsed + interval * bool(self.tick)
        return mpf(self.tick) * self.model.dt.p / self.model.dt.q

    def _is_valid(self, sample):
        ranges = ((value, *self.model.valid.get(symbol, (-np.inf, np.inf))) for symbol, value in sample.items())
        return all(mpmath.isfinite(value) and lower <= value <= upper for value, lower, upper in ranges)

    @staticmethod
    def _set(values, symbols, numbers):
        values.update(zip(symbols, np.broadcast_to(np.array(numbers, object), len(symbols)), strict=True))
