"""The safety filter, against DAQP, closed forms and an independent simulation."""

import daqp
import numpy as np
import pytest
import sympy as sp
from support import Stepper, edited, run_firmware, verdicts

import adaptgen as ag
from adaptgen.program.nodes import Status

TARGETS = [(target, precision) for target in ("c", "numpy") for precision in ("float64", "float32")]
DT, RATE, LIMIT = 0.01, 2, 2


def walls(count, size):
    """Each state is kept positive, and moves at G·u + f. With the control held, a row is (1 + RATE·DT) times larger."""
    m = ag.Model("walls", dt=DT)
    x, u = m.state("x", count), m.control("u", size, limits=(-LIMIT, LIMIT))
    m.ode(x, m.input("G", (count, size)) * u + m.input("f", count))
    m.feedback(u, m.input("demand", size))
    m.safety([each >= 0 for each in x], rate=RATE)
    return m


def cart(condition, demand=5, dt=0.01, rate=2, true=(1, 0), start=0, **bounds):
    m = ag.Model("cart", dt=dt)
    x, v, u = m.state("x", initial=start), m.state("v"), m.control("u", **bounds)
    mass, load = m.unknown("mass", true=true[0], range=(1, 3)), m.unknown("load", true=true[1], range=(-2, 2))
    m.ode([x, v], [v, (u + load * (2 + sp.sin(3 * m.t))) / mass])
    m.feedback(u, demand)
    m.safety(condition(x), rate=rate)
    m.scenario("push", seconds=15)
    return m


def point(condition, rate_of=lambda m, x, u: u, demand=1, rate=2, dt=0.01, start=0):
    m = ag.Model("point", dt=dt)
    x, u = m.state("x", initial=start), m.control("u")
    m.ode(x, rate_of(m, x, u))
    m.feedback(u, demand)
    m.safety(condition(m, x, u), rate=rate)
    m.scenario("push", seconds=5)
    return m


def below_one(m, x, u):
    return x <= 1


@pytest.mark.parametrize(("count", "size"), [(1, 1), (3, 1), (2, 2), (5, 3)])
def test_the_filter_matches_daqp(count, size, tmp_path):
    random, samples = np.random.default_rng(count), 300
    shapes = {"x": (count,), "G": (count, size), "f": (count,), "demand": (size,)}
    inputs = {name: random.normal(size=(samples, *shape)) for name, shape in shapes.items()}
    inputs |= {"x": np.abs(inputs["x"]) / 2, "f": inputs["f"] * 2, "demand": inputs["demand"] * 2}
    best, feasible, least = [], [], []
    for x, G, f, demand in zip(*inputs.values(), strict=True):
        lengths = np.linalg.norm(G, axis=1)
        room = (f + RATE * x / (1 + RATE * DT)) / lengths
        rows, box = -G / lengths[:, None], np.vstack([np.eye(size), -np.eye(size)])
        bounds = np.concatenate([room, np.full(2 * size, LIMIT)])
        u, _, flag, _ = daqp.solve(np.eye(size), -demand, np.vstack([rows, box]), bounds, primal_tol=1e-12)
        slack = np.block([[rows, -np.eye(count)], [box, np.zeros((2 * size, count))]])
        softest = daqp.solve(np.diag([1e-8] * size + [1.0] * count), np.zeros(size + count), slack, bounds)[0]
        best.append(u), feasible.append(flag == 1), least.append((rows, room, np.linalg.norm(softest[size:])))
    feasible, stepper = np.array(feasible), Stepper(walls(count, size), tmp_path)
    assert 10 < feasible.sum() < samples - 10
    for target, precision in TARGETS:
        run, tolerance = stepper.run(inputs, target, precision), 1e-9 if precision == "float64" else 1e-3
        assert np.abs(run["u"]).max() <= LIMIT
        assert (run["status"] == np.where(feasible, Status.OK, Status.INFEASIBLE)).all()
        assert np.abs(run["u"] - best)[feasible].max() < tolerance
        for u, (rows, room, violation) in zip(run["u"], least, strict=True):
            assert np.linalg.norm(np.maximum(rows @ u - room, 0)) < violation + 5e-3


@pytest.mark.parametrize(("target", "precision"), TARGETS)
def test_a_condition_that_the_control_cannot_move_is_reported(target, precision, tmp_path):
    inputs = {"x": [[0, 0]] * 2, "G": [[[0, 0], [1, 0]]] * 2, "f": [[-1, -1], [1, -1]], "demand": [[0, 0.5]] * 2}
    run = Stepper(walls(2, 2), tmp_path).run(inputs, target, precision)
    assert list(run["status"]) == [Status.INFEASIBLE, Status.OK]
    assert run["u"] == pytest.approx(np.array([[1, 0.5]] * 2), abs=1e-4)


def test_at_relative_degree_two_the_state_nears_the_wall_at_both_rates():
    m = ag.Model("mass", dt=0.0005)
    x, v, u = m.state("x"), m.state("v"), m.control("u")
    m.ode([x, v], [v, u])
    m.feedback(u, 100)
    m.safety(x <= 1, rate=(1, 3))
    m.scenario("push", seconds=6)
    run = ag.simulate(m)
    assert 1 - run["x"] == pytest.approx(1.5 * np.exp(-run.time) - 0.5 * np.exp(-3 * run.time), abs=1e-3)
    shown = ag.derive(m)
    assert "0 <= psi = -v - x + 1" in str(shown) and "0 <= row[0] = -u - 4*v - 3*x + 3" in str(shown)
    assert r"0 \le \psi" in shown.latex()


@pytest.mark.parametrize("dt", [0.01, 0.1])
@pytest.mark.parametrize("true", [(1, 2), (3, 2)])
def test_a_true_value_at_a_corner_keeps_the_condition(true, dt):
    run = ag.simulate(cart(lambda x: x <= 1, demand=50, dt=dt, true=true), backend="numpy")
    assert run["x"].max() <= 1 and not run.infeasible
    assert run["x"].max() > 0.9 or true[0] == 1


@pytest.mark.parametrize("dt", [0.01, 0.1])
def test_a_varying_load_at_its_worst_keeps_the_condition(dt):
    def loaded(m, x, u):
        return u + m.unknown("load", true=1, range=(-1, 1)) * (2 + sp.sin(3 * m.t))

    assert 0.95 < ag.simulate(point(below_one, loaded, demand=10, rate=3, dt=dt), backend="numpy")["x"].max() <= 1


def test_a_coarse_sample_does_not_make_the_control_chatter():
    m = ag.Model("coarse", dt=0.1)
    x, v, u = m.state("x"), m.state("v"), m.control("u")
    m.ode([x, v], [v, u])
    m.feedback(u, 100)
    m.safety(x <= 1, rate=5)
    m.scenario("push", seconds=4)
    run = ag.simulate(m, backend="numpy")
    assert 0.999 < run["x"].max() <= 1
    assert np.count_nonzero(np.diff(np.sign(run["u"]))) == 1


def test_the_middle_of_a_curved_set_can_be_crossed_quickly():
    run = ag.simulate(point(lambda m, x, u: x**2 <= 1, demand=20, start=-0.999), backend="numpy")
    assert 0.99 < run.final["x"] <= run.peak["x"] <= 1
    assert run["u"].min() >= 0 and not run.infeasible


def test_an_absolute_value_is_kept_on_both_sides():
    run = ag.simulate(cart(lambda x: abs(x) <= 1, demand=200 * sp.sin(ag.Model.t), rate=8, true=(2, 0)))
    assert -1 <= run["x"].min() < -0.7 and 0.7 < run["x"].max() <= 1


def test_a_weak_actuator_and_an_unsafe_start_are_reported():
    run = ag.simulate(cart(lambda x: x <= 1, true=(1, 2), limits=(-1, 1)), seconds=2, backend="numpy")
    assert run.infeasible > 100 and run.final["u"] == -1 and "INFEASIBLE" in run.warnings[0]
    assert verdicts(cart(lambda x: x <= 1, start=2))["safe_start"] == "undecided"
    assert "safe_start" not in verdicts(cart(lambda x: x <= 1))


CRUISES = """
unsigned long long seed = 1;
const double ranges[4][2] = {{1200, 2200}, {50, 400}, {0.2, 0.7}, {5, 20}};
for (int run = 0; run < 1000; run++) {
    double p[4], v = 18, gap = 100, least = 1e9;
    int trouble = 0;
    for (int i = 0; i < 4; i++) {
        seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
        const double share = run < 16 ? (run >> i) & 1 : (seed >> 11) / 9007199254740992.0;
        p[i] = ranges[i][0] + share * (ranges[i][1] - ranges[i][0]);
    }
    cruise_safety_instance c; cruise_safety_outputs out;
    cruise_safety_init(&c);
    for (int k = 0; k < 5000; k++) {
        const double lead = p[3] + (run % 2) * 3 * fabs(k % 1000 - 500) / 500;
        const cruise_safety_inputs in = {.v = v, .gap = gap, .lead = lead};
        trouble += cruise_safety_step(&c, &in, &out) != CRUISE_SAFETY_OK;
        const double half = v + 0.005 * (out.force - p[1] - p[2] * v * v) / p[0];
        gap += 0.01 * (lead - half);
        v += 0.01 * (out.force - p[1] - p[2] * half * half) / p[0];
        least = fmin(least, gap - 1.8 * v);
    }
    printf("%.17g %d\\n", least, trouble);
}
"""


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_cruise_control_keeps_its_distance_in_1000_runs(precision, tmp_path):
    least, trouble = np.reshape(run_firmware("cruise_safety", tmp_path, CRUISES, precision), (1000, 2)).T
    assert least.min() >= 0 and not trouble.any()
    assert least.min() < 0.05 and least.max() < 3


def test_without_its_filter_the_cruise_control_does_not(tmp_path):
    model = edited("cruise_safety", tmp_path, ("m.safety(gap >= 1.8 * v, rate=0.5)", ""))
    assert max(run_firmware(model, tmp_path, CRUISES)[::2]) < 0


def stepping():
    m = ag.Model("stepping", dt=0.1)
    x, u = m.state("x"), m.control("u")
    m.difference(x, x + u)
    m.feedback(u, 1)
    m.safety(x <= 1)
    return m


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: point(below_one, lambda m, x, u: -x), "the control has no effect"),
        (lambda: point(lambda m, x, u: u <= 1), "depends on a control"),
        (lambda: point(below_one, lambda m, x, u: u**3), "not linear in the control"),
        (lambda: point(below_one, lambda m, x, u: u + m.unknown("a", true=1)), "nothing bounds it"),
        (lambda: point(below_one, lambda m, x, u: u + m.unknown("a", true=1, range=(0, 2)) ** 2), "not linear in a"),
        (lambda: point(below_one, lambda m, x, u: u / m.unknown("a", true=1, range=(-1, 2))), "sign is not known"),
        (lambda: point(below_one, lambda m, x, u: u * sum(m.unknown("a", 7, range=(1, 2)))), "count of corners"),
        (lambda: point(lambda m, x, u: x <= m.input("wall")), r"derivative d\(wall\)"),
        (lambda: point(below_one, rate=51), "rate of a safety condition is 51"),
        (lambda: point(below_one, rate=0), "rate of a safety condition is 0"),
        (lambda: cart(lambda x: sp.Max(x, -2 * x) <= 1), "has a kink"),
        (stepping, "x, which moves in steps"),
    ],
)
def test_bad_input(model, message):
    with pytest.raises(ag.ModelError, match=message):
        ag.derive(model())
