"""Random well-formed models, each with a description from which the textbook can run it."""

import random

import numpy as np
import sympy as sp
from test_expressions import BINARY, UNARY
from textbook import Control, Description, Internal, Law, cells

import adaptgen as ag

NAMES = r"""
    value frozen telemetry part parts phase estimates save restore in cause sample controller result held tick self
    out status step init dt t time period epsilon tiny safe open i j k feature lane block stage substep elapsed span
    samples interval started usual rejected limited lesser greater condition gate steps phase_step rate turns square
    freeze resume take_over reset_estimates internals learning tunables count index version magic section unused
    maximum signum sin_inline rk_stages time_in_period stage_time largest_increment struct zlib name shape type float
    θ λ lambda int x' \dot{q} a.b 2x _x x__y é None print abs len min max all any sum y0 y1 j0 gamma I E N main
""".split()  # noqa: SIM905
SUFFIXES = """
    next rate demand start gated gradient limited lower upper least most safe step reach lost dual vector matrix part
    factor deficit hold new after slopes held count centers push leak steps 2
""".split()  # noqa: SIM905
_UNARY = [function for function in UNARY if function is not sp.tan]  # near a pole, no tolerance would do
_ODD = sp.Rational(137, 9973)  # keeps a round number off a threshold, where precisions may differ


class RandomModel:
    def __init__(self, seed):
        self.seed, self.random, self._taken = seed, random.Random(seed), []
        self.pick = self.random.choice
        dt, hold, uneven = (
            sp.Rational(self.pick(["0.01", "0.02", "0.003", "1/64"])),
            self.pick([0, 1, 2, None]),
            self.chance(0.1),
        )
        self.m = m = ag.Model(self.pick(["model", self.pick(NAMES)]), dt=dt, hold=hold, uneven=uneven)
        self.description = Description(dt, m.t, hold, uneven)
        self.is_long = not uneven and self.chance(0.3)
        """Whether its time is only in exact phases, so that it can start a month into a run."""
        self.settings, self.root = [], None
        self.inputs = [self._sensor(m.input, self.shape()) for _ in range(self.pick([1, 1, 2, 3]))]
        self.signals = [cell for each in self.inputs for cell in each]
        self.signals += [self._wave() for _ in range(self.pick([0, 0, 1, 2]))]
        self.signals += self._settings() if self.chance(0.2) else [self.setting(0.7, 0.3)]
        self.learned, self._functions = [], []
        if self.chance(0.6):
            self._tracker()
        for _ in range(self.pick([0, 1, 1, 2] if not self.description.laws else [0, 0, 1])):
            self._law(None)
        if self.chance(0.4):
            size = self.pick([(), (), (2,), (9,)])
            self._control(size, lambda u: self.array(size, self.signals + self.learned))
        known = self.signals + self.learned + [u for each in self.description.controls for u in each.symbols]
        states = [z for _ in range(self.pick([0, 0, 1, 2])) for z in self._internal(known)]
        for _ in range(self.pick([1, 1, 2])):
            known += self._output(self.array(self.shape(), known + states + self._functions))
        if self.chance(0.25):
            self.root = self.signals[0]
            self._output(sp.sqrt(self.root + 1.75))

    def chance(self, probability):
        return self.random.random() < probability

    def number(self, lower, upper):
        return round(self.random.uniform(lower, upper), 3) or upper

    def name(self):
        derived = self._taken and self.chance(0.3)
        name = f"{self.pick(self._taken)}_{self.pick(SUFFIXES)}" if derived else self.pick(NAMES)
        if name in self._taken:
            return self.name()
        self._taken.append(name)
        return name

    def shape(self):
        return self.pick([(), (), (), (1,), (2,), (3,), (4,), (9,), (2, 2), (2, 3)])

    def setting(self, value, probability=0.25, may_shrink=True):
        """A positive number, or a tunable that starts at it."""
        if not self.chance(probability):
            return sp.Rational(str(value))
        bounds = self.pick([{"positive": True}, {"range": (value / 4, value * 4)}])
        symbol = self.m.tunable(self.name(), value, **bounds)
        self.description.tunables[symbol] = value
        self.settings.append(([symbol], may_shrink))
        return symbol

    def _settings(self):
        values = np.array(self.pick([[0.5, 0.8], [[0.5, 0.8], [0.6, 0.7]], np.linspace(0.5, 0.9, 9)]))
        bounds = self.pick([{"positive": True}, {"range": (0.1, None)}, {"range": (0.1, 4)}])
        symbols = list(cells(self.m.tunable(self.name(), values, **bounds)))
        self.description.tunables |= zip(symbols, values.ravel().tolist(), strict=True)
        self.settings.append((symbols, True))
        return symbols

    def expression(self, leaves, depth=2):
        if not depth or self.chance(0.2):
            return self.pick(leaves)
        a, b = self.expression(leaves, depth - 1), self.expression(leaves, depth - 1)
        factor = self.pick([2, -2, 3, 0.5])
        # Equal factors are what the clean-up gathers.
        gathered = lambda: factor * a + self.pick([1, -1]) * factor * b + self.pick([0, 1, -factor]) * self.pick(leaves)  # noqa: E731
        unary = lambda: self.pick(_UNARY)(a + _ODD)  # noqa: E731
        return self.pick([gathered, unary, unary, lambda: self.pick(BINARY)(a - _ODD, b + _ODD / 2)])()

    def array(self, shape, leaves, depth=2):
        """Its cells are of one build, as those of array arithmetic are, or each of its own."""
        count = int(np.prod(shape))
        if count > 2 and self.chance(0.7):
            holes = sp.symbols("hole:3", real=True)
            build = sp.sympify(self.expression(holes, depth))
            starts = [(self.random.randrange(len(leaves)), self.pick([0, 1, 1, -1])) for _ in holes]
            fillings = ([leaves[(start + k * stride) % len(leaves)] for start, stride in starts] for k in range(count))
            found = [build.xreplace(dict(zip(holes, filling, strict=True))) for filling in fillings]
        else:
            found = [self.expression(leaves, depth if count < 4 else 1) for _ in range(count)]
        return sp.Matrix(found).reshape(shape[0], count // shape[0]) if shape else sp.sympify(found[0])

    def _declare(self, declare, shape, **details):
        return declare(self.name(), (shape[0] if len(shape) == 1 else shape) or None, **details)

    def _sensor(self, declare, shape):
        ends = [
            (-2, 2),
            (None, 1.875),
            (-2.5, None),
            (-3, [self.pick([2, 3]) for _ in range(shape[0])] if len(shape) == 1 else 2),
        ]
        valid = self.pick(ends) if self.chance(0.4) else None
        symbols = cells(self._declare(declare, shape, valid=valid))
        if valid:
            lower, upper = (
                np.broadcast_to(far if end is None else end, len(symbols))
                for end, far in zip(valid, (-np.inf, np.inf), strict=True)
            )
            self.description.valid |= zip(symbols, zip(lower.tolist(), upper.tolist(), strict=True), strict=True)
        return symbols

    def _wave(self):
        t, rate, period = self.m.t, self.pick([1, -3, 0.7, 2 * sp.pi, 50 * sp.pi / 3, 377]), self.pick([0.0731, 0.7313])
        rate *= 1 if self.is_long else self.setting(1.25)
        offset = self.pick([0.3217, 0.3217 + self.signals[0]])
        waves = [sp.sin(rate * t + offset), sp.cos(rate * (t - 0.4113)), sp.sin(rate * t) * sp.cos(2 * t)]
        waves += [
            sp.Mod(t + 0.01234567, period),
            sp.Mod(2 * t + 0.01234567, period) - sp.sin(t),
            sp.Mod(0.01234567 - t, period),
        ]
        waves += [sp.sin(sp.Mod(t + 0.01234567, period))]
        return self.pick(
            waves
            if self.is_long
            else [*waves, t, sp.exp(-t), sp.sin(t**2), t * sp.sin(t), sp.cos(t + sp.sin(rate * t))]
        )

    def _control(self, shape, law):
        each, details = Control(None, None), {}
        if self.chance(0.6):
            size, moving = self.setting(self.number(0.3, 2)), 0.25 + abs(self.signals[0])
            ends = [
                (-size, size),
                (None, size),
                (-size, None),
                (size / 4, 3 * size),
                (-size, moving),
                (-moving, moving),
            ]
            ends += [([-size - k for k in range(shape[0])], 0.5)] if shape else []
            details["limits"] = lower, upper = self.pick(ends)
            each.limits = (-sp.oo if lower is None else lower, sp.oo if upper is None else upper)
            each.follows = (lower == -moving, upper == moving)
        if self.chance(0.4):
            details["rate_limit"] = each.rate = self.setting(self.number(3, 40))
        if self.chance(0.4):
            is_offset = "limits" in details and details["limits"][0] == size / 4
            details["safe"] = each.safe = size if is_offset else self.setting(0.2)
        u = self._declare(self.m.control, shape, **details)
        each.symbols, each.law = cells(u), law(u)
        self.m.feedback(u, each.law)
        self.description.controls.append(each)

    def _tracker(self):
        m, n = self.m, self.pick([1, 1, 2, 3])
        self.inputs.append(self._sensor(m.state, (n,)))
        x, initial = sp.Matrix(self.inputs[-1]), [self.number(-1, 1) for _ in range(n)]
        reference = self._declare(m.internal, (n,), initial=initial)
        m.ode(reference, rate := -2 * reference + self.array((n,), self.signals, 1))
        self.description.internals.append(Internal(cells(reference), initial, x, rate, "linear", 2))
        self.signals += list(x)
        self._error, self._deadzone = x - reference, self.pick([0, 0, 0.1])
        self._saturation = self.pick(["ignore"] * 4 + ["stop", "auto"])
        terms = [self._law(x) for _ in range(self.pick([1, 1, 2]))]

        def law(u):
            m.ode(x, u - sum((true for true, _ in terms), sp.zeros(n, 1)))
            return sum((learned for _, learned in terms), rate - self.setting(3) * self._error)

        self._control((n,), law)
        if self._saturation == "auto":
            self.description.internals[0].method = "hedged"

    def _features(self, count, outputs):
        size, scale = self.pick([1, 3, 7, 17, 33]), self.pick([1, 0.7])
        centres = [[self.number(-1, 1) for _ in range(count)] for _ in range(min(size, 9))]
        if self.chance(0.15):
            structure = "curl_free" if count == outputs else ag.Decomposable(np.eye(outputs) + 1)
            return ag.Fourier(size, structure=structure), True
        kinds = [
            ag.Fourier(size, length_scale=scale, seed=size),
            ag.Fourier(size, length_scale=scale, kernel=ag.Matern(2.5)),
            ag.RadialBasis(centres, 1.5),
            ag.Kernel(capacity=40),
            ag.Kernel(scale, **self.pick([{"capacity": 5}, {"budget": 4}])),
            ag.Network(self.pick([[3], [4, 2]]), self.pick(["swish", "tanh", "sigmoid"]), tangent=self.chance(0.3)),
        ]
        return self.pick(kinds), False

    def _estimate(self, shape):
        start = np.reshape([self.number(0.05, 0.2) for _ in range(int(np.prod(shape)))], shape)
        true = self._declare(self.m.unknown, shape)
        return cells(true), self._declare(self.m.estimate, shape, of=true, initial=start), start.ravel()

    def _fit(self, law, learned, memory):
        """Some have no closed form, or keep signals of their own."""
        m, is_plain = self.m, law.features is None and law.geometry not in ("natural", "online")
        kind = self.pick(["filter", "lag", "loss"]) if is_plain and self.chance(0.3) else None
        law.has_closed_form &= not kind
        if kind == "loss" and not memory and law.geometry not in ("least_squares", "forgetting"):
            return ag.Loss(sum(sp.sqrt(1 + miss**2) for miss in law.targets - learned))
        past = m.lag(self.inputs[0][0], self.pick([1, 2])) if kind == "lag" and not self.description.uneven else 0
        equation = sp.Eq(law.targets + past * sp.ones(len(learned), 1), learned, evaluate=False)
        corner = 1.5 / self.description.dt if kind == "filter" else None
        return ag.Regression(equation, weight=law.weight, memory=memory, filter=corner)

    def _law(self, x):
        """Declares an estimate and its law. With a state, gives the plant's unknown term and what cancels it."""
        m, tracks, features = self.m, x is not None, None
        if self.chance(0.35):
            n, arguments = len(x) if tracks else self.pick([1, 2, 9]), list(x) if tracks else list(self.inputs[0][:3])
            features, is_structured = self._features(len(arguments), n)
            true = m.unknown_function(self.name(), arguments, n)
            estimate, regressor = m.estimate(self.name(), of=true, features=features), sp.eye(n)
            law = Law(cells(estimate), [], arguments, has_closed_form=False)
            if isinstance(features, ag.Fourier | ag.RadialBasis) and not is_structured:
                law.features = features.vector(sp.Matrix(arguments))
                law.start, law.has_closed_form = [0] * (n * len(law.features)), True
            elif not is_structured:
                law.geometry, law.has_closed_form = "kernel", tracks and getattr(features, "capacity", 0) == 40
            self._functions += list(law.values)
        else:
            shapes = self.pick([[()], [(1,)], [(2,)], [(3,)], [(5,)], [(2, 2)], [(), ()], [(2,), ()]])
            true, estimate, start = zip(*map(self._estimate, shapes), strict=True)
            true, law = np.concatenate(true), Law(np.concatenate([*map(cells, estimate)]), np.concatenate(start))
            shape = (len(x) if tracks else self.pick([1, 1, 2]), len(true))
            estimate, regressor = list(estimate), self.array(shape, self.signals, 1) + sp.ones(*shape) / 7
        learned, objectives = regressor * sp.Matrix(law.values), []
        if tracks:
            law.drive, law.level = regressor.T * self._error, self._error.dot(self._error) / 2
            law.deadzone = self._deadzone
            objectives.append(ag.Lyapunov(law.level, error=self._error))
        slots = self._slots(law, features, fits := not tracks or self.chance(0.2))
        if fits:
            memory, law.rows, law.weight = slots.pop("memory"), regressor, self.setting(self.pick([1, 2]))
            law.targets = self.array((regressor.rows,), self.signals + self.learned * (not tracks), 1)
            objectives.append(self._fit(law, learned, memory))
        if self.chance(0.3):
            slots["when"] = law.when = self.pick(self.inputs[0]) > -0.4 * self.setting(1)
        m.adapt(estimate, *objectives, deadzone=law.deadzone or None, **slots)
        self.description.laws.append(law)
        if law.geometry in ("least_squares", "forgetting") and self.chance(0.3):
            self._output(m.excitation(estimate[0], 0.2), has_closed_form=False)
        self.learned += list(law.values) * (not features)
        return regressor * sp.Matrix(cells(true)), learned

    def _slots(self, law, features, fits):
        tracks, size, is_bank = law.drive is not None, len(law.values), bool(features and law.start)
        law.gain, slots = self.setting(self.number(1, 8)), {"memory": None} if fits else {}
        geometries = ["gain"] * 3 + ["hypentropy"] * (is_bank or not features) + ["online"] * (is_bank and not tracks)
        geometries += ["diagonal", "matrix", "entropy", "pnorm"] * (not features)
        geometries += ["online", "least_squares", "least_squares", "forgetting", "natural"] * (
            not features and not tracks
        )
        chosen = self.pick(geometries)
        if chosen in ("diagonal", "matrix"):
            law.gain = [law.gain + k for k in range(size)]
            law.gain = sp.diag(*law.gain) + sp.ones(size) / 2 if chosen == "matrix" else law.gain
        law.gain = (
            law.gain / 200 if chosen == "online" else 5 if chosen in ("least_squares", "forgetting") else law.gain
        )
        slots["geometry"] = {
            "entropy": lambda: ag.Mirror(ag.Entropy(), law.gain),
            "hypentropy": lambda: ag.Mirror(ag.Hypentropy(0.5), law.gain),
            "pnorm": lambda: ag.Mirror(ag.PNorm(1.5), law.gain),
            "online": lambda: ag.OnlineGradient(law.gain),
            "least_squares": lambda: ag.LeastSquares(covariance=law.gain),
            "forgetting": lambda: ag.LeastSquares(0.95, law.gain),
            "natural": lambda: ag.Natural(ag.Fisher(floor=0.5), law.gain),
        }.get(chosen, lambda: ag.Gain(law.gain))()
        is_gain, is_mirror = chosen in ("gain", "diagonal", "matrix"), chosen in ("entropy", "hypentropy")
        is_kernel, is_fit = law.geometry == "kernel", chosen in ("least_squares", "forgetting")
        law.geometry = law.geometry if is_kernel else chosen
        closed = chosen not in ("pnorm", "forgetting", "natural") and not (fits and (is_mirror or is_kernel))
        if not is_fit and chosen != "online" and self.chance(0.3):
            law.leakage = (self.setting(0.5), 0 if features else self.pick([0, 0.1]))
            slots["leakage"] = ag.SigmaModification(*law.leakage)
            closed &= is_gain and not is_kernel
        if not isinstance(features, ag.Kernel) and self.chance(0.45):
            bound = self.setting(self.pick([0.03, 0.1] if features else [0.21, 0.3]), may_shrink=False)
            bound = 4 if isinstance(features, ag.Network) else bound
            kinds = ["box"] + ["ball", "barrier"] * (not features or (is_bank and chosen == "gain"))
            kind = self.pick(
                kinds + ["polytope"] * (not features) + ["multipliers"] * (not features and (is_gain or is_mirror))
            )
            law.box = None if kind == "ball" else (self.pick([-bound, 0 if features else 0.04]), bound)
            if kind == "ball":
                law.radius = bound * sp.sqrt(size)
                slots["constraint"] = ag.Projection(ag.Ball(law.radius))
            elif kind == "polytope":
                rows = [sum(law.values) <= size * bound, law.values[0] - law.values[-1] / 2 >= -0.06]
                slots["constraint"] = ag.Projection(ag.Inequalities(rows))
            else:
                law.box = (-bound, bound) if features else law.box
                law.barrier = 8 if kind == "barrier" else None
                keeper = {"box": ag.Projection, "barrier": lambda s: ag.Barrier(s, 8), "multipliers": ag.PrimalDual}
                slots["constraint"] = keeper[kind](ag.Box(*law.box))
            separate = kind in ("box", "barrier") and chosen != "matrix"
            closed &= (not fits or chosen == "online") and (
                separate or (kind == "ball" and chosen in ("gain", "online"))
            )
        if not features and is_gain and "constraint" not in slots and self.chance(0.25):
            extras = [{"noise": ag.Langevin(400, seed=1)}] * (not fits)
            extras += [{"inertia": ag.Inertia(0.1)}] * (not tracks)
            extras += [
                {"memory": each} for each in (ag.Forgetting(2), ag.Window(0.08), ag.HistoryStack(size + 2))
            ] * fits
            slots, closed = slots | self.pick(extras), False
        law.has_closed_form &= closed and not (tracks and self._saturation != "ignore")
        return slots | ({"on_saturation": self._saturation} if tracks else {})

    def _internal(self, known):
        shape, pole = self.pick([(), (2,), (3,), (2, 2)]), self.pick([1, 3])
        method = self.pick(["linear", "runge_kutta"] + ["difference"] * (not self.description.uneven))
        initial = np.reshape([self.number(-1, 1) for _ in range(int(np.prod(shape)))], shape)
        forcing = self.array(shape, known, 1)
        start = self.array(shape, known, 1) if self.chance(0.4) or self.description.uneven else None
        z = self._declare(self.m.internal, shape, initial=initial, start=start)
        bent = z.applyfunc(sp.tanh) if shape else sp.tanh(z)
        equation = forcing + {"linear": -pole * z, "runge_kutta": -z - bent, "difference": bent / 2}[method]
        (self.m.difference if method == "difference" else self.m.ode)(z, equation)
        if start is None:
            start = forcing / pole if method == "linear" and any(cells(forcing) != 0) else initial
        self.description.internals.append(Internal(cells(z), initial, start, equation, method, pole))
        return list(cells(z))

    def _output(self, expression, has_closed_form=True):
        symbols = cells(self.m.output(self.name(), expression))
        self.description.outputs.append((symbols, expression if has_closed_form else None))
        return list(symbols)
