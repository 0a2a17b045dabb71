"""Predictors, their jumps and their forecasts, against scipy and against plain loops."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from support import Stepper, run_firmware, verdicts

import adaptgen as ag

TARGETS = [(target, precision) for target in ("c", "numpy") for precision in ("float64", "float32")]
CENTERS = np.array([[a, b] for a in (-1, 0, 1) for b in (-1, 0, 1)])


def swing(features, dt=0.01, uneven=False, jump=0, gain=10):
    m = ag.Model("swing", dt=dt, uneven=uneven)
    x, x_hat = m.state("x", 2, initial=[1, 0]), m.internal("x_hat", 2, initial=[0.8, 0.1])
    m.ode(x, f := m.unknown_function("f", x, 2, true=[x[1], -sp.sin(x[0])]))
    f_hat = m.estimate("f_hat", of=f, features=features, at=x_hat)
    m.ode(x_hat, f_hat if jump else f_hat + 3 * (x - x_hat))
    if jump:
        m.jump(x_hat, x_hat + jump * (x - x_hat))
    m.output("miss", x_hat - x)
    m.adapt(f_hat, ag.Contraction(0.5, error=x_hat - x), geometry=ag.Gain(gain))
    m.forecast(x_hat, of=x)
    m.scenario("free", seconds=3, jitter=0.4 * uneven)
    return m


def hybrid(uneven=True):
    return swing(ag.RadialBasis(CENTERS, 1), dt=0.1, uneven=uneven, jump=0.75)


def driven(uneven=False):
    """A predictor in two parts, with a control, an input, time, a tunable and an ordinary estimate."""
    m = ag.Model("driven", dt=0.02, uneven=uneven)
    q, v, u, push = m.state("q", initial=1), m.state("v"), m.control("u"), m.input("push", simulated=sp.sin(m.t))
    q_hat, v_hat, lever = m.internal("q_hat"), m.internal("v_hat"), m.tunable("lever", 2)
    f, drag = m.unknown_function("f", [q, u], true=u - sp.sin(q)), m.unknown("drag", true=0.3)
    f_hat, drag_hat = m.estimate("f_hat", of=f, features=ag.Fourier(20), at=[q_hat, u]), m.estimate("drag_hat", of=drag)
    m.feedback(u, -q_hat)
    m.ode([q, v], [v, f - drag * v + lever * push * sp.cos(m.t)])
    m.ode([q_hat, v_hat], [v_hat, f_hat - drag_hat * v + lever * push * sp.cos(m.t)])
    m.jump([q_hat, v_hat], [(q + q_hat) / 2, (v + v_hat) / 2])
    m.adapt([f_hat, drag_hat], ag.Contraction(1, error=[q_hat - q, v_hat - v]), geometry=ag.Gain(50))
    m.forecast([q_hat, v_hat], of=[q, v])
    m.scenario("pushed", seconds=2)
    return m


def solved(rate, start, seconds, time=0):
    return solve_ivp(rate, (time, time + seconds), start, rtol=1e-10, atol=1e-12).y[:, -1]


def gaussians(z):
    return np.exp(-((z - CENTERS) ** 2).sum(axis=1))


def plain_loop(xs, intervals):
    """The misses of `hybrid`."""
    weights, x_hat, misses = np.zeros((2, len(CENTERS))), np.array([0.8, 0.1]), []
    for x, interval in zip(xs, intervals, strict=True):
        if interval:
            x_hat = solved(lambda _, z: weights @ gaussians(z), x_hat, interval)
        misses.append(x_hat - x)
        weights[:] -= 10 * (interval or 0.1) * np.outer(x_hat - x, gaussians(x_hat))
        x_hat = x_hat + 0.75 * (x - x_hat)
    return np.array(misses)


def circling(uneven=True):
    intervals = np.random.RandomState(0).uniform(0.02, 0.3, 40) if uneven else np.full(40, 0.1)
    intervals[0] = 0
    intervals *= 0.1 / intervals[1:].mean()  # a replay takes the mean for the usual interval
    times = np.cumsum(intervals)
    return times, intervals, np.column_stack([np.cos(times), -np.sin(times)])


@pytest.mark.parametrize("uneven", [True, False])
def test_the_hybrid_predictor_is_the_plain_loop(uneven, tmp_path):
    _, intervals, xs = circling(uneven)
    expected, stepper = plain_loop(xs, intervals), Stepper(hybrid(uneven), tmp_path)
    for target, precision in TARGETS:
        run = stepper.run({"x": xs, "dt": intervals}, target, precision)
        assert not run["status"].any()
        assert np.abs(run["miss"] - expected).max() < 1e-5


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_an_uneven_log_replays_as_the_plain_loop(backend):
    times, intervals, xs = circling()
    replay = ag.replay(hybrid(), {"time": 100 + times, "x[0]": xs[:, 0], "x[1]": xs[:, 1]}, backend=backend)
    assert np.abs(replay["miss"] - plain_loop(xs, intervals)).max() < 1e-5
    expected = solved(lambda _, z: replay.learned.evaluate_f_hat(z), xs[-1], 1)
    assert replay.learned.forecast_x_hat(xs[-1], 1) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_jitter_moves_the_samples_and_not_the_plant(backend):
    run = ag.simulate(hybrid(), backend=backend)
    shifts = run.time / 0.1 - np.arange(31)
    assert (shifts[0], np.abs(shifts).max() <= 0.4, np.ptp(shifts) > 0.6) == (0, True, True)
    assert run["x"][-1] == pytest.approx(solved(lambda _, z: [z[1], -np.sin(z[0])], [1, 0], run.time[-1]), abs=1e-6)
    assert np.abs(run["miss"] - plain_loop(run["x"], np.diff(run.time, prepend=0))).max() < 1e-5


def test_each_interval_keeps_the_bound_on_q():
    m = ag.Model("known", dt=0.1, uneven=True)
    x, x_hat = m.state("x", initial=0.01), m.internal("x_hat", initial=1)
    m.ode([x, x_hat], [2 * sp.sin(x), 2 * sp.sin(x_hat)])  # expands at the rate 2 near zero, and less elsewhere
    m.jump(x_hat, x_hat + 0.5 * (x - x_hat))
    m.output("Q", (x_hat - x) ** 2)
    m.scenario("uneven", seconds=2, jitter=0.45)
    run = ag.simulate(m)
    share = run["Q"][1:] / (0.25 * np.exp(2 * 2 * np.diff(run.time)) * run["Q"][:-1])
    assert 0.99 < share.max() < 1


@pytest.mark.parametrize(
    ("features", "backend", "precision"),
    [
        *((ag.Fourier(30), *target) for target in TARGETS),
        (ag.Kernel(), "c", "float64"),
        (ag.Kernel(budget=20), "numpy", "float32"),
        (ag.Network([6], activation="tanh"), "c", "float32"),
    ],
    ids=str,
)
def test_a_forecast_integrates_the_learned_function(features, backend, precision):
    learned = ag.simulate(swing(features), backend=backend, precision=precision).learned
    start, before = np.array([0.5, -0.5]), learned.evaluate_f_hat([0.1, 0.2])
    for seconds in (0.004, 1.234, -0.5):
        expected = solve_ivp(lambda _, z: learned.evaluate_f_hat(z), (0, seconds), start, rtol=1e-7, atol=1e-9).y[:, -1]
        assert np.abs(expected - start).max() > 0.1 * abs(seconds)
        assert learned.forecast_x_hat(start, seconds) == pytest.approx(expected, abs=5e-6)
    assert learned.forecast_x_hat(start, 0).tolist() == start.tolist() == [0.5, -0.5]
    assert learned.evaluate_f_hat([0.1, 0.2]).tolist() == before.tolist()
    for seconds in (0.01 * 2**24, -np.inf, np.nan):
        assert np.isnan(learned.forecast_x_hat(start, seconds)).all()
    with pytest.raises(ValueError, match="shape"):
        learned.forecast_x_hat([1, 2, 3], 1)


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_forecast_holds_the_signals_that_it_is_given(backend):
    run = ag.simulate(driven(), backend=backend)

    def rate(time, z):
        return [z[1], run.learned.evaluate_f_hat([z[0], 0.7]) - run.final["drag_hat"] * z[1] + 2 * 0.3 * np.cos(time)]

    found = run.learned.forecast_q_hat([0.5, 0.2], 1.5, time=4, held_u=0.7, held_push=0.3)
    assert found == pytest.approx(solved(rate, [0.5, 0.2], 1.5, time=4), abs=1e-6)


@pytest.mark.parametrize("uneven", [True, False])
def test_between_samples_a_learned_function_sees_the_control_that_is_held(uneven, tmp_path):
    controller = Stepper(driven(uneven), tmp_path).controller()
    out = controller.step(q=1, v=0.5, push=0, **({"dt": 0} if uneven else {}))

    def rate(_, z):
        return [z[1], controller.evaluate_f_hat([z[0], out.u]) - controller.estimates.drag_hat * 0.5]

    expected = solved(rate, [0.5, 0.25], 0.02)
    assert -controller.step(q=1, v=0.5, push=0, **({"dt": 0.02} if uneven else {})).u == pytest.approx(
        expected[0], abs=1e-9
    )


def test_firmware_forecasts_as_a_simulation_does(tmp_path):
    model = swing(ag.Fourier(30))
    run = ag.simulate(model, seconds=0.05, backend="numpy")
    steps = "".join(f"in.x[0] = {a!r}; in.x[1] = {b!r}; swing_step(&c, &in, &out);\n" for a, b in run["x"].tolist())
    main = f"""static swing_instance c; swing_inputs in; swing_outputs out; double start[2] = {{1, 0}}, end[2];
        swing_init(&c); {steps} swing_forecast_x_hat(&c, start, 2, end); printf("%.17g %.17g", end[0], end[1]);"""
    assert run_firmware(model, tmp_path, main) == pytest.approx(run.learned.forecast_x_hat([1, 0], 2), abs=1e-12)


def test_a_learned_hamiltonian_is_conserved_along_a_forecast():
    def drift(structure):
        """H(end) − H(start), as the integral of ∇H = −J·f along the straight line between them."""
        learned = ag.simulate(swing(ag.Fourier(60, structure=structure), gain=30), seconds=20).learned
        start, (nodes, weights) = np.array([0.7, 0.0]), np.polynomial.legendre.leggauss(20)
        chord = learned.forecast_x_hat(start, 2) - start
        assert np.linalg.norm(chord) > 0.5
        rates = np.array([learned.evaluate_f_hat(start + chord * (1 + node) / 2) for node in nodes])
        return abs(weights @ (rates[:, 0] * chord[1] - rates[:, 1] * chord[0]) / 2)

    assert drift("symplectic") < 1e-8
    assert drift("decomposable") > 1e-3


def test_learning_makes_the_shipped_hybrid_predictor_forecast():
    run = ag.simulate("hybrid_predictor")
    start = np.array(run.final["x"])
    true = solved(lambda _, z: [z[1], (1 - z[0] ** 2) * z[1] / 4 - z[0]], start, 2)
    assert np.linalg.norm(run.learned.forecast_x_hat(start, 2) - true) < 0.05 * np.linalg.norm(true - start)


def single(metric=lambda x_hat: 1, pull=3, jump=0, span=(-1, 1)):
    m = ag.Model("single", dt=0.02)
    x, x_hat = m.state("x", range=span), m.internal("x_hat", initial=0.5)
    m.ode(x, f := m.unknown_function("f", x, true=sp.sin(x)))
    f_hat = m.estimate("f_hat", of=f, features=ag.Fourier(10), at=x_hat)
    m.ode(x_hat, f_hat + pull * (x - x_hat))
    if jump:
        m.jump(x_hat, x_hat + jump * (x - x_hat))
    m.adapt(f_hat, ag.Contraction(metric(x_hat), error=x_hat - x))
    return m


VERDICTS = {
    "strong_correction": (single, "displacement", "sampled"),
    "weak_correction": (lambda: single(pull=0.5), "displacement", "undecided"),
    "wrong_sign": (lambda: single(pull=-1), "decrease", "refuted"),
    "jump": (lambda: single(jump=1.9), "jump", "proved"),
    "overshoot": (lambda: single(jump=2.1), "jump", "undecided"),
    "curved": (lambda: single(lambda z: 1 + z**2), "decrease", "sampled"),
    "curved_and_weak": (lambda: single(lambda z: 1 + z**2, pull=0.1), "decrease", "refuted"),
    "range_of_the_measurement": (lambda: single(lambda z: z, span=(1, 2)), "positive_definite", "proved"),
    "curved_jump": (lambda: single(lambda z: 1 + z**2, jump=0.5), "jump", "proved"),
    "curved_overshoot": (lambda: single(lambda z: 1 + z**2, jump=2.1), "jump", "undecided"),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_the_verdict_is_the_right_one(case):
    make, name, verdict = VERDICTS[case]
    assert verdicts(make())[name] == verdict


def discrete(m):
    m.difference(counter := m.internal("counter"), counter + 1)
    return counter


MISTAKES = {
    "declared as state": lambda m, x, x_hat, f: m.jump(x, x),
    "already has its jump": lambda m, x, x_hat, f: [m.jump(x_hat, x), m.jump(x_hat[0], 0)],
    "shape mismatch": lambda m, x, x_hat, f: m.jump(x_hat, [1, 2, 3]),
    "jump of x_hat.* depends on the unknown f": lambda m, x, x_hat, f: m.jump(x_hat, f),
    "has a jump but no m.ode": lambda m, x, x_hat, f: m.jump(discrete(m), 0),
    "m.forecast was given x": lambda m, x, x_hat, f: m.forecast(x, of=x_hat),
    "part of an internal state": lambda m, x, x_hat, f: m.forecast(x_hat[0], of=x[0]),
    "shape mismatch: of": lambda m, x, x_hat, f: m.forecast(x_hat, of=x[0]),
    "only a predictor with an m.ode": lambda m, x, x_hat, f: m.forecast(discrete(m), of=x[0]),
    "no features for at=": lambda m, x, x_hat, f: m.estimate("k", at=x_hat),
    "at has 1 entries": lambda m, x, x_hat, f: m.estimate("g", of=f, features=ag.Fourier(5), at=x_hat[0]),
    "uneven=True": lambda m, x, x_hat, f: m.scenario("late", jitter=0.1),
    "range": lambda m, x, x_hat, f: m.input("r", range=(1, -1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    def derive():
        MISTAKES[message](m, *(sp.Matrix(m.declarations[name].symbols) for name in ("x", "x_hat", "f")))
        ag.derive(m)

    m = swing(ag.Fourier(5))
    with pytest.raises(ag.ModelError, match=message):
        derive()


@pytest.mark.parametrize("jitter", [-0.1, 0.5, "much"])
def test_bad_jitter_is_named(jitter):
    with pytest.raises(ag.ModelError, match="jitter"):
        hybrid().scenario("late", jitter=jitter)


def test_a_prediction_takes_the_range_of_its_state():
    m = ag.Model("logistic", dt=0.05)
    x = m.state("x", initial=0.3, range=(0.1, 2))
    a, b = (m.unknown(name, true=1, range=(0.5, 1.5)) for name in "ab")
    m.ode(x, a * x - b * x**2)
    ag.recipes.adaptive_predictor(m, x, jump=0.9)
    result = ag.verify(m, emitted=False)
    assert result["decrease"].verdict == "proved" and "x_hat" in result["ranges"].detail
