"""Faults, freezing, resets, taking over, retuning and long runs, in both targets."""

import math

import numpy as np
import pytest
import sympy as sp
from learners import LEARNERS, learner
from support import numpy_controller, run_firmware, tool

import adaptgen as ag


def motor(hold=3, valid=(-100, 100), **control):
    m = ag.Model("motor", dt=0.01, hold=hold)
    w, r = m.state("w", valid=valid), m.input("r", simulated=1)
    most, gain = m.tunable("most", 12), m.tunable("gain", 2, range=(None, 50))
    u = m.control("u", **{"limits": (-most, most)} | control)
    m.ode(w, u - m.unknown("drag", true=1) * w)
    wm, k = m.internal("wm"), m.estimate("k", initial=0.5)
    m.ode(wm, 4 * (r - wm))
    m.feedback(u, k * w + 4 * (r - w))
    m.adapt(k, ag.Lyapunov((w - wm) ** 2 / 2, error=w - wm), geometry=ag.Gain(gain))
    m.scenario("run", seconds=1)
    return m


def script(model, folder, target, calls):
    """Each call is a function's name and its arguments, or a member to read. Gives a number for each."""
    if target != "c":
        controller = (
            numpy_controller(model, folder, "float32") if target == "numpy" else ag.controller(model, "float32")
        )
        found = []
        for name, *given in calls:
            names = {"step": ("w", "r"), "take_over": ("w", "r", "u")}.get(name, ("value",))
            if "." in name:
                found.append(getattr(getattr(controller, name.split(".")[0]), name.split(".")[1]))
            else:
                result = getattr(controller, name)(**dict(zip(names, given, strict=False)))
                found.append(result.status if name == "step" else result or 0)
        return list(map(float, found))
    lines = ["motor_instance c; motor_outputs out; motor_init(&c);"]
    for name, *given in calls:
        given = [str(each).replace("nan", "NAN").replace("inf", "INFINITY") for each in given]
        if name in ("step", "take_over"):
            given = [f"&(motor_inputs){{.w = {given[0]}, .r = {given[1]}}}", *(given[2:] or ["&out"])]
        value = f"c.{name}" if "." in name else f"motor_{name}({', '.join(['&c', *given])})"
        lines.append(f'printf("%.9g ", (double)({value}{"" if given or "." in name else ", 0"}));')
    return run_firmware(model, folder, "\n".join(lines), "float32")


@pytest.fixture(params=["c", "numpy", "compiled"])
def play(request, tmp_path):
    return lambda model, *calls: script(model, tmp_path, request.param, calls)


U, K, WM, LOST = ("held.u",), ("estimates.k",), ("internals.wm",), ("step", math.nan, 1)


@pytest.mark.parametrize("bad", [LOST, ("step", 0, math.inf), ("step", 100.1, 1), ("step", -1e30, 1)])
def test_the_control_is_held_and_then_made_safe(play, bad):
    counts = [("telemetry.rejected_in_a_row",), ("telemetry.rejected",)]
    found = play(
        motor(safe=-1), U, ("step", 0, 1), K, WM, bad, bad, bad, U, bad, U, K, WM, *counts, ("step", 0, 1), U, *counts
    )
    assert found[:2] == [-1, 0]
    assert found[4:10] == [1, 1, 1, 4, 1, -1]
    assert found[10:] == [*found[2:4], 4, 4, 0, 4, 0, 4]


def test_by_default_a_dead_sensor_ends_with_the_control_off(play):
    m = ag.Model("motor", dt=0.01)
    m.feedback(m.control("u", limits=(0.25, 9)), m.input("r") - m.input("w"))
    assert play(m, ("step", 0, 2), *[LOST] * 100, U, LOST, U)[-3:] == [2, 1, 0.25]
    assert play(motor(hold=None), ("step", 0, 1), *[LOST] * 150, U)[-1] == 4


@pytest.mark.parametrize("limits", [None, (-9, 9)])
def test_an_output_that_is_made_from_a_control_follows_it_to_safety(play, limits):
    m = ag.Model("motor", dt=0.01, hold=1)
    w, r, u = m.input("w"), m.input("r"), m.control("u", limits=limits, safe=1)
    m.feedback(u, r - w)
    m.output("duty", u / m.output("supply", 2 * w) + m.tunable("offset", 0.5))
    duty = ("held.duty",)
    assert play(m, ("step", 2, 8), LOST, duty, LOST, duty, ("held.supply",)) == [0, 1, 2, 1, 0.75, 4]


def test_the_way_to_the_safe_value_keeps_the_rate_limit(play):
    found = play(motor(hold=0, rate_limit=100), ("take_over", 0, 0, 2.5), *[LOST, U] * 4)
    assert found[2::2] == pytest.approx([1.5, 0.5, 0, 0], abs=1e-5)


def test_a_held_control_keeps_to_limits_that_have_changed(play):
    assert play(motor(), ("step", 0, 2), U, ("set_most", 5), LOST, U)[1::3] == [8, 5]
    m = ag.Model("motor", dt=0.01, hold=0)
    w, r = m.input("w"), m.input("r")
    m.feedback(m.control("u", limits=(w, w + 1)), r)
    assert play(m, ("step", 3, 9), U, LOST, U) == [0, 4, 1, 3]


def test_setters_refuse_what_the_design_does_not_allow(play):
    refused = [("set_gain", value) for value in (0, -1, 51, math.nan)] + [
        ("set_most", value) for value in (-1, math.inf)
    ]
    assert play(motor(), *refused, ("tunables.gain",), ("tunables.most",)) == [6] * 6 + [2, 12]
    # k moves by -dt * gain * error * w.
    assert play(motor(), ("set_gain", 50), ("step", 1, 1), K) == pytest.approx([0, 0, 0.5 - 0.5], abs=1e-6)


def test_each_reset_leaves_the_other_part(play):
    learn = [("step", 1, 2)] * 3
    _, _, _, k, wm, _, k_after, wm_after = play(motor(), *learn, K, WM, ("reset_estimates",), K, WM)
    assert (k < 0.5, wm > 0, k_after, wm_after) == (True, True, 0.5, wm)
    assert play(motor(), *learn, ("reset_internals",), K, WM)[-2:] == [k, 0]


def test_taking_over_starts_with_no_error_and_from_the_given_control(play):
    found = play(motor(rate_limit=10), ("take_over", 3, 5, 7), WM, ("step", 3, 5), K, U, ("take_over", 101, 0, 0), U)
    assert found == pytest.approx([0, 3, 0, 0.5, 7.1, 1, 7.1], abs=1e-5)
    assert play(motor(), ("take_over", 0, 0, 99), U, ("step", 0, 99), ("telemetry.limited",)) == [0, 12, 0, 1]


def test_a_compiled_controller_saves_and_restores():
    first, second = ag.controller(motor()), ag.controller(motor(), "float32")
    first.step(w=1, r=2)
    assert (second.restore(b"junk"), second.restore(first.save())) == (7, 0)
    assert second.estimates.k == np.float32(first.estimates.k) != 0.5


def test_taking_over_finds_every_state_of_a_reference_and_settles_filters(tmp_path):
    m = ag.Model("slide", dt=0.01)
    v, q, u, r = m.state("v"), m.state("q"), m.control("u"), m.input("r")
    qr, vr, smooth, total = m.internal("qr"), m.internal("vr"), m.internal("smooth"), m.internal("total", initial=4)
    given, load = m.internal("given", start=2 * r + u), m.estimate("load")
    m.ode([q, v, qr, vr, smooth, total, given], [v, u, vr, r - qr - 2 * vr, 5 * (2 * r - smooth), q, -given])
    s = v - vr + q - qr
    m.feedback(u, m.d(vr) - (v - vr) - s + load)
    m.adapt(load, ag.Lyapunov(s**2 / 2, error=s))
    controller = numpy_controller(m, tmp_path)
    assert controller.take_over(q=1, v=2, r=3, u=0.5) == 0
    assert [getattr(controller.internals, name) for name in ("qr", "vr", "smooth", "total", "given")] == [
        1,
        2,
        6,
        4,
        6.5,
    ]


@pytest.mark.parametrize("name", LEARNERS)
def test_nothing_is_learned_or_remembered_while_frozen(name, tmp_path):
    controller, random = numpy_controller(learner(name), tmp_path), np.random.RandomState(0)
    shapes = (
        {"x": (), "y": ()} if hasattr(controller.estimates, "slope") else dict.fromkeys(("x", "goal", "goal_dot"), 2)
    )

    def run():
        for _ in range(20):
            assert controller.step(**{key: random.uniform(-1, 1, shape) for key, shape in shapes.items()}).status == 0
        return controller.save()

    fresh, learned = controller.save(), run()
    controller.freeze()
    frozen = run()
    # A memory fades with time, frozen or not.
    same = slice(36, 52) if name == "fading" else slice(None)
    assert frozen[same] == learned[same]
    controller.resume()
    assert run()[36:52] != learned[36:52]
    controller.reset_estimates()
    assert controller.save() == fresh


def test_instances_share_nothing(tmp_path):
    main = """motor_instance a, b; motor_outputs out; motor_init(&a); motor_init(&b); motor_freeze(&b);
        for (int k = 0; k < 9; ++k) {
            motor_step(&a, &(motor_inputs){1, 2}, &out);
            motor_step(&b, &(motor_inputs){1, 2}, &out);
        }
        printf("%d %g %d", a.estimates.k < 0.5, b.estimates.k, a.internals.wm == b.internals.wm);"""
    assert run_firmware(motor(), tmp_path, main) == [1, 0.5, 1]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda m: m.control("u", limits=(1, 2), safe=0), "outside its limits"),
        (lambda m: m.control("u", safe=m.input("r")), "no signal can be trusted"),
        (lambda m: m.tunable("k", 3, range=(0, 1)), "outside its range"),
        (lambda m: m.estimate("k", valid=(1, 2)), "outside its valid range"),
        (lambda m: m.state("x", valid=5), "valid range of x is not a pair"),
        (lambda m: ag.Model("m", 1, hold=-1), "hold"),
    ],
)
def test_bad_declarations_are_named(declare, message):
    with pytest.raises(ag.ModelError, match=message):
        declare(ag.Model("m", dt=0.01))


def test_phases_are_exact_after_a_year_in_float32(tmp_path):
    m = ag.Model("clock", dt=0.001)
    rate, lagging = m.tunable("rate", -3), m.internal("lagging")
    m.ode(lagging, sp.cos(7 * m.t) - lagging**3)
    m.output("wave", [sp.sin(7 * m.t + 1), sp.cos(2 * sp.pi * 50 * m.t), 3 * sp.Mod(m.t, 0.7), sp.sin(rate * m.t)])
    tick = 365 * 86_400_000 + 123
    t = sp.Rational(tick, 1000)
    expected = [sp.sin(7 * t + 1), sp.cos(100 * sp.pi * t), 3 * (t % sp.Rational(7, 10))]
    expected = [
        float(each.evalf(30)) for each in (*expected, (sp.sin(7 * t + sp.Rational(7, 1000)) - sp.sin(7 * t)) / 7)
    ]
    main = f"""clock_instance c; clock_inputs in = {{0}}; clock_outputs a, b, d; clock_init(&c); c.tick = {tick}u;
        clock_step(&c, &in, &a); printf("%.9g %.9g %.9g %.9g ", a.wave[0], a.wave[1], a.wave[2], c.internals.lagging);
        clock_step(&c, &in, &b); clock_step(&c, &in, &d); printf("%.9g %.9g %.9g", a.wave[3], b.wave[3], d.wave[3]);"""
    *found, a, b, c = run_firmware(m, tmp_path, main, "float32")
    controller = numpy_controller(m, tmp_path, "float32")
    controller.tick = tick
    wave = controller.step().wave
    for each in (found, [*wave[:3], controller.internals.lagging]):
        assert each[:3] == pytest.approx(expected[:3], abs=2e-6)
        assert each[3] == pytest.approx(expected[3], abs=1e-8)
    # A tunable's rate is known only to float32, so its phase drifts, but it stays a clean sine.
    assert wave[3] == pytest.approx(a, abs=1e-6)
    assert math.hypot(b, (c - a) / 0.006) == pytest.approx(1, abs=1e-3)


def test_remainders_and_fast_tunable_rates_keep_their_phases(tmp_path):
    m = ag.Model("clock", dt=0.001)
    t, rate = m.t, m.tunable("rate", 7000)  # more than a turn in a sample
    waves = [sp.Mod(t + 0.2, 0.7), sp.Mod(0.2 - t, 0.7), sp.Mod(t, 0.7) - 2 * sp.Mod(t, 0.11), sp.sin(rate * t)]
    m.output("wave", waves)
    for tick, compared in ((10**10 + 123, slice(3)), (5, slice(4))):
        main = f"""clock_instance c; clock_inputs in = {{0}}; clock_outputs a; clock_init(&c); c.tick = {tick}u;
            clock_step(&c, &in, &a); for (int i = 0; i < 4; ++i) printf("%.9g ", a.wave[i]);"""
        controller = numpy_controller(m, tmp_path, "float32")
        controller.tick = tick
        point = {t: sp.Rational(tick, 1000), rate: 7000}
        expected = [float(sp.nsimplify(each, rational=True).xreplace(point)) for each in waves]
        for found in (run_firmware(m, tmp_path, main, "float32"), controller.step().wave):
            assert found[compared] == pytest.approx(expected[compared], abs=5e-6)


def test_taking_over_late_in_a_run_has_the_phase_that_the_step_has(tmp_path):
    m = ag.Model("clock", dt=0.001)
    lagging = m.internal("lagging")
    m.ode(lagging, sp.sin(7 * m.t) - lagging)
    m.output("seen", lagging)
    controller = numpy_controller(m, tmp_path, "float32")
    controller.tick = 10**10
    assert controller.take_over() == 0
    assert controller.internals.lagging == pytest.approx(math.sin(7e7), abs=2e-6)


def test_after_a_day_float32_tracks_within_twice_the_error_of_float64():
    m = ag.Model("day", dt=0.001)
    x, u = m.state("x"), m.control("u")
    a, load = m.unknown("a", true=-1), m.unknown("load", true=100)
    m.ode(x, a * x + u - load)
    e = x - sp.sin(2 * m.t)
    a_hat, load_hat = m.estimate("a_hat", of=a), m.estimate("load_hat", of=load)
    m.feedback(u, 2 * sp.cos(2 * m.t) - 20 * e - a_hat * x + load_hat)
    m.adapt([a_hat, load_hat], ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain(2))
    runs = (ag.simulate(m, seconds=86_400, precision=each, backend="c") for each in ("float32", "float64"))
    single, double = (np.sqrt(np.mean(run.errors["error"][run.time > 86_000] ** 2)) for run in runs)
    assert 0 < single < 2 * double < 1e-3


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_frozen_weights_of_a_mirror_map_stay_at_their_bounds(precision, tmp_path):
    m = ag.Model("bounded", dt=0.02)
    x = m.input("x")
    h = m.estimate("h", of=m.unknown_function("g", [x]), features=ag.Fourier(3))
    slots = {"geometry": ag.Mirror(ag.Hypentropy(0.5), 4), "constraint": ag.Projection(ag.Box(-0.03, 0.03))}
    m.adapt(h, ag.Regression(sp.Eq(50, h)), **slots)
    controller = numpy_controller(m, tmp_path, precision)
    controller.step(x=0.3)
    saved = controller.save()
    controller.freeze()
    controller.step(x=0.3)
    assert controller.save() == saved


@pytest.mark.parametrize("limits", [(0.7, 2), (-2, -0.7)])
def test_a_first_control_at_a_limit_is_within_it_in_float32(limits, tmp_path):
    m = ag.Model("idle", dt=0.01)
    m.feedback(m.control("u", limits=limits), m.input("x"))
    controller = numpy_controller(m, tmp_path, "float32")
    assert limits[0] <= float(controller.held.u) <= limits[1]
    assert controller.step(x=math.nan).u == controller.learning.u_demand  # so there is no deficit to stop learning


@pytest.mark.parametrize("hold", [100, None])
def test_an_output_follows_a_control_that_is_moved_between_samples(hold, tmp_path):
    m = ag.Model("fan", dt=0.001, hold=hold)
    x, u = m.input("x"), m.control("u", limits=(0, m.tunable("top", 1, range=(0.1, 1))))
    m.feedback(u, 0.9 - x)
    m.output("pwm", 1000 * u + x)
    tool("cc")
    for controller in (numpy_controller(m, tmp_path), ag.controller(m)):
        assert controller.step(x=0.25).pwm == pytest.approx(650.25)
        controller.take_over(x=0, u=0.5)
        assert controller.step(x=np.nan).pwm == 500.25
        controller.set_top(0.125)
        assert controller.step(x=np.nan).pwm == 125.25


def test_a_setting_or_a_snapshot_that_the_board_would_refuse_is_named(tmp_path, caplog):
    m = ag.Model("refused", dt=0.01)
    x, u, a = m.state("x", initial=1), m.control("u"), m.unknown("a", true=1)
    k, a_hat = m.tunable("k", 2, range=(1, 5)), m.estimate("a_hat", of=a, valid=(0, 0.01))
    m.ode(x, a * x + u)
    m.feedback(u, -a_hat * x - k * x)
    m.adapt(a_hat, ag.Lyapunov(x**2 / 2, error=x))
    m.scenario("stiff", seconds=1, values={k: 7})
    ag.simulate(m, snapshot=tmp_path / "learned")
    assert "k = 7 is outside its range" in caplog.text and "cannot be restored" in caplog.text
    with pytest.raises(ag.AdaptgenError, match="two outputs"):
        ag.simulate(m, out=tmp_path / "same.csv", snapshot=tmp_path / "same.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["learned"]
