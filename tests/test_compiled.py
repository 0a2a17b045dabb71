"""The generated C stepped from Python, and inside python-control."""

import copy
import sys

import control
import numpy as np
import pytest
import sympy as sp
from support import numpy_controller, tool

import adaptgen as ag
from adaptgen.backends import c


@pytest.fixture(autouse=True)
def compiler():
    tool("cc")


def mixed():
    """With a bank, a matrix, tunables, a random stream and time."""
    m = ag.Model("mixed", dt=0.01)
    x, u, r = m.state("x", 2), m.control("u", 2), m.input("r")
    h = m.unknown_function("h", x, 2)
    m.ode(x, u - h)
    speed, scale = m.tunable("speed", [2, 3]), m.tunable("scale", 1)
    h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(21))
    m.feedback(u, h_hat - sp.diag(*speed) * x)
    m.adapt(h_hat, ag.Lyapunov(x.dot(x) / 2, error=x), geometry=ag.Gain(5))
    fit = m.estimate("fit", (2, 3), initial=[[1, 2, 3], [4, 5, 6]])
    m.adapt(fit, ag.Loss(sum((each - r) ** 2 for each in fit)), noise=ag.Langevin(10))
    m.output("clock", scale * m.t)
    return m


def samples(count):
    random = np.random.RandomState(0)
    return [{"x": random.normal(size=2), "r": random.normal()} for _ in range(count)]


def mrac_plant():
    return control.ss(-1, 0.5, 1, 0, inputs="u", outputs="x", name="plant").sample(0.001, name="sampled")


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
def test_it_has_the_interface_and_the_values_of_the_numpy_class(precision, tolerance, tmp_path):
    compiled, printed = ag.controller(mixed(), precision), numpy_controller(mixed(), tmp_path, precision)

    def same(own, other):
        assert (type(own), own.dtype, own.shape) == (type(other), other.dtype, other.shape)
        assert np.allclose(own, other, atol=tolerance, rtol=tolerance)

    for k, sample in enumerate([*samples(30), {"x": [np.nan, 0], "r": 1}, {"x": [[1], [2]], "r": np.ones(1)}]):
        for each in (compiled, printed) if k == 10 else ():
            each.tunables.speed[1], each.tunables.scale = 7, 2
            each.estimates.h_hat = np.arange(42).reshape(2, 21).astype(precision) / 50
        own, other = compiled.step(**sample), printed.step(**sample)
        assert (own._fields, own.status.name) == (other._fields, other.status.name)
        for pair in zip(own[:-1], other[:-1], strict=True):
            same(*pair)
    for part, name in (("estimates", "h_hat"), ("estimates", "fit"), ("tunables", "speed"), ("held", "clock")):
        same(*(getattr(getattr(each, part), name) for each in (compiled, printed)))
    same(compiled.evaluate_h_hat([0.1, 0.2]), printed.evaluate_h_hat([0.1, 0.2]))
    assert (compiled.tick, compiled.dt) == (printed.tick, printed.dt) == (31, 0.01)


def test_what_it_returns_is_not_changed_later_and_copies_are_independent():
    controller, (first, second) = ag.controller(mixed()), samples(2)
    kept = [controller.step(**first).u, controller.estimates.fit]
    before, twin = copy.deepcopy(kept), copy.copy(controller)
    after = controller.step(**second)
    assert all(map(np.array_equal, kept, before))
    assert twin.tick == 1 and np.array_equal(twin.step(**second).u, after.u)
    with pytest.raises(ValueError, match="read-only"):
        controller.estimates.fit[0, 0] = 1


def test_mistakes_are_named(monkeypatch):
    controller = ag.controller(mixed())
    for sample, kind, cause in (
        ({"x": [1, 2, 3], "r": 0}, ValueError, r"x has shape \(3,\)"),
        ({"x": 1.0, "r": 0}, ValueError, r"x has shape \(\)"),
        ({"x": np.array(["a", "b"]), "r": 0}, ValueError, "x is"),
        ({"x": np.array([1j, 2]), "r": 0}, ValueError, "must be real"),
        ({"x": [1, 2], "r": None}, ValueError, "r is None"),
        ({"x": [1, 2]}, TypeError, "'r'"),
    ):
        with pytest.raises(kind, match=cause):
            controller.step(**sample)
    assert controller.tick == 0
    with pytest.raises(AttributeError, match="speed, scale"):
        controller.tunables.sped = 1
    with pytest.raises(ag.AdaptgenError, match="float32 or float64"):
        ag.controller("mrac", "half")
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(ag.AdaptgenError, match="pip install control"):
        controller.to_control()
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ag.AdaptgenError, match="numpy target"):
        ag.controller("mrac")


def test_both_closed_loops_match_simulate():
    run, controller, plant = ag.simulate("mrac", seconds=2), ag.controller("mrac"), mrac_plant()
    system = controller.to_control()
    loop = control.interconnect([plant, system], inputs="r", outputs=["x", "u", "status"])
    response = control.input_output_response(loop, run.time, run["r"])
    assert controller.tick == 0 and not response.outputs[2].any()
    assert np.allclose(response.outputs[:2], [run["x"], run["u"]], rtol=0, atol=1e-10)
    assert response.states[loop.find_state("mrac_estimates_kr"), -1] == pytest.approx(run["kr"][-2])

    x = 0.0
    for r, expected in zip(run["r"], run["u"], strict=True):
        u = controller.step(x=x, r=r).u
        x = plant.A.item() * x + plant.B.item() * u
        assert abs(u - expected) < 1e-10


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_state_vector_is_the_whole_controller(precision):
    controller = ag.controller(mixed(), precision)
    controller.step(**samples(1)[0])
    system = controller.to_control()
    controller.tunables.speed = [4, 5]
    assert system.input_labels == ["x[0]", "x[1]", "r"] and system.dt == 0.01
    state, params = system.initial_state, {"speed": [4, 5]}
    assert np.array_equal(system.dynamics(0, 0 * state, [1, 2, 3]), system.dynamics(0, state, [1, 2, 3]))
    for sample in samples(20):
        inputs, out = [*sample["x"], sample["r"]], controller.step(**sample)
        system.dynamics(0, state, [9, 9, 9])  # a trial, which must leave no trace
        assert np.array_equal(system.output(0, state, inputs, params), np.hstack(out))
        state = system.dynamics(0, state, inputs, params)
    assert state[system.find_state("estimates_h_hat[1][20]")] == controller.estimates.h_hat[1, 20]
    assert state[system.find_state("estimates_fit[1][0]")] == controller.estimates.fit[1, 0]


def test_uneven_samples_take_their_interval():
    controller = ag.controller("hybrid_predictor")
    system = controller.to_control()
    response = control.input_output_response(system, 0.1 * np.arange(3), np.ones((2, 3)))
    outputs = [np.hstack(controller.step(x=[1, 1], dt=0.1)) for _ in range(3)]
    assert np.array_equal(response.outputs.T, outputs)


def test_members_that_the_program_does_not_list_are_carried_too(monkeypatch):
    def with_a_counter(*arguments, original=c.print_controller):
        files = original(*arguments)
        header = files["mrac.h"].replace(
            "    mrac_estimates estimates;", "char pad[3]; short calls; mrac_estimates estimates;"
        )
        step = files["mrac.c"].replace("*out = self->held;", "*out = self->held; out->u += ++self->calls;")
        assert header != files["mrac.h"] and step != files["mrac.c"]
        return {"mrac.h": header, "mrac.c": step}

    monkeypatch.setattr(c, "print_controller", with_a_counter)
    controller = ag.controller("mrac")
    controller.estimates.kr = 10
    response = control.input_output_response(controller.to_control(), 0.001 * np.arange(3), [[0] * 3, [1] * 3])
    assert response.outputs[0] == pytest.approx([11, 12, 13], abs=1e-3)


def test_a_model_may_have_no_inputs_and_no_outputs():
    controller, run = ag.controller("double_well"), ag.simulate("double_well", seconds=0.1)
    response = control.input_output_response(controller.to_control(), run.time)
    assert [controller.step() for _ in run.time] == [(0,)] * len(run.time)
    assert controller.estimates.theta == pytest.approx(run.final["theta"])
    assert np.allclose(response.states[0, 1:], run["theta"][:-1])
