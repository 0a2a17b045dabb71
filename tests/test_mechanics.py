"""Lagrangian plants and Slotine and Li's law, against textbook forms, sympy's mechanics and Newton-Euler."""

import runpy

import numpy as np
import pytest
import sympy as sp
from scipy.spatial.transform import Rotation
from support import Stepper, edited, verdicts
from sympy.physics.mechanics import LagrangesMethod, dynamicsymbols

import adaptgen as ag
from adaptgen.model import lagrangian
from adaptgen.model.declarations import Role
from adaptgen.model.loader import shipped_models
from adaptgen.scalar.euler_lagrange import EulerLagrange

G = sp.Rational(981, 100)


@pytest.fixture
def make_large(monkeypatch):
    """After it is called, every plant takes the route of the large ones."""
    return lambda: monkeypatch.setattr(lagrangian, "_MOST_TERMS", 0)


def started(n, initial=0):
    m = ag.Model("plant", dt=0.001)
    return m, m.state("q", n, initial=initial), m.state("v", n), m.control("u", n)


def constants(m, **values):
    return [m.unknown(name, true=true, positive=True) for name, true in values.items()]


def planar(q, v, links, bend=0):
    """L of a chain with each link's (mass, length, centre, inertia), bent by an angle at each elbow."""
    joint, energy = sp.zeros(2, 1), 0
    for i, (mass, length, centre, inertia) in enumerate(links):
        angle = sum(q[: i + 1]) + i * bend
        along = sp.Matrix([sp.cos(angle), sp.sin(angle)])
        at, joint = joint + centre * along, joint + length * along
        speed = at.jacobian(q) * v
        energy += mass * (speed.dot(speed) / 2 - G * at[1]) + inertia * sum(v[: i + 1]) ** 2 / 2
    return energy


def elbow(m, q, v):
    m1, l1, c1, i1, m2, c2, i2 = constants(m, m1=2, l1=0.6, c1=0.3, i1=0.1, m2=1, c2=0.4, i2=0.2)
    return planar(q, v, [(m1, l1, c1, i1), (m2, 0, c2, i2)])


def offset_payload(m, q, v):
    mass, centre, angle = constants(m, mass=2, centre=0.4, angle=0.3)
    return planar(q, v, [(1, 1, 0.5, 0.25), (mass, 0, centre, 0.125)], angle)


def telescope(m, q, v):
    mass, inertia, offset = constants(m, mass=2, inertia=0.4, offset=0.3)
    reach = q[1] + offset
    return ((inertia + mass * reach**2) * v[0] ** 2 + mass * v[1] ** 2) / 2 - mass * G * reach * sp.sin(q[0])


def gyroscopic(m, q, v):
    (spin,) = constants(m, spin=0.7)
    return elbow(m, q, v) + spin * (sp.sin(q[1]) * v[0] + q[0] ** 2 * v[1])


def declared(energy, initial=0):
    m, q, v, u = started(2, initial)
    L = sp.nsimplify(energy(m, q, v), rational=True)
    return m, u, L, m.lagrangian(L, q, v, forces=u)


def at_random(matrix, count=1, given=None):
    """One above another, with every symbol that is not given at random values."""
    matrix = matrix.xreplace(given or {})
    symbols = sorted(matrix.free_symbols, key=str)
    function = sp.lambdify(symbols, matrix, dummify=True)
    return np.vstack([function(*point) for point in np.random.RandomState(0).uniform(0.2, 2, (count, len(symbols)))])


def vanishes(matrix):
    return np.abs(at_random(matrix, 3)).max() < 1e-11


def test_the_elbow_has_its_textbook_terms():
    m, q, v, u = started(2)
    m1, l1, c1, i1, m2, c2, i2 = constants(m, m1=2, l1=0.6, c1=0.3, i1=0.1, m2=1, c2=0.4, i2=0.2)
    plant = m.lagrangian(planar(q, v, [(m1, l1, c1, i1), (m2, 0, c2, i2)]), q, v, forces=u)
    outer, cross, h = m2 * c2**2 + i2, m2 * l1 * c2 * sp.cos(q[1]), -m2 * l1 * c2 * sp.sin(q[1])
    inner, sag = m1 * c1**2 + i1 + m2 * l1**2, m2 * c2 * G * sp.cos(q[0] + q[1])
    assert vanishes(plant.mass - sp.Matrix([[inner + outer + 2 * cross, outer + cross], [outer + cross, outer]]))
    assert vanishes(plant.coriolis - h * sp.Matrix([[v[1], v[0] + v[1]], [-v[0], 0]]))
    assert vanishes(plant.gravity - sp.Matrix([(m1 * c1 + m2 * l1) * G * sp.cos(q[0]) + sag, sag]))


@pytest.mark.parametrize("energy", [offset_payload, telescope, gyroscopic])
def test_the_terms_are_lagranges_equations_and_skew_compatible(energy):
    _, _, L, plant = declared(energy)
    q, v, paths = plant.q, plant.v, sp.Matrix(dynamicsymbols("x:2"))
    moving = dict(zip([*q, *v], [*paths, *paths.diff()], strict=True))
    still = {path: symbol for symbol, path in moving.items()}
    method = LagrangesMethod(L.xreplace(moving), paths)
    method.form_lagranges_equations()
    assert vanishes(method.mass_matrix.xreplace(still) - plant.mass)
    assert vanishes(method.forcing.xreplace(still) + plant.coriolis * v + plant.gravity)
    skew = plant.mass.diff(q[0]) * v[0] + plant.mass.diff(q[1]) * v[1] - 2 * plant.coriolis
    assert vanishes(skew + skew.T)


@pytest.mark.parametrize(("energy", "count"), [(elbow, 5), (offset_payload, 4), (telescope, 3), (gyroscopic, 6)])
def test_groups_are_exact_and_none_is_spare(energy, count):
    plant = declared(energy)[-1]
    for own, regrouped in zip(plant, plant.estimated(plant.parameters), strict=True):
        assert vanishes(own - regrouped)
    marks, a = sp.Matrix(sp.symbols(f"p:{count}")), sp.Matrix(sp.symbols("a:2"))
    mass, coriolis, gravity = plant.estimated(marks)
    assert np.linalg.matrix_rank(at_random((mass * a + coriolis * plant.v + gravity).jacobian(marks), 20)) == count
    assert np.linalg.matrix_rank(at_random(plant.parameters.T, 20)) == count


def test_the_two_link_arm_gives_the_known_figures(tmp_path):
    assert len(shipped_models()["two_link_arm"].read_text().splitlines()) <= 30
    run = ag.simulate(edited("two_link_arm", tmp_path, ("dt=0.001", "dt=0.00002")))
    assert run.final["a_hat"] == pytest.approx([0.1735, 0.6606, 1.7592, 1.3201], rel=0.01)
    assert np.degrees(run.peak["miss"]) == pytest.approx([3.25, 1.29], rel=0.01)


@pytest.mark.parametrize(("energy", "is_large"), [(gyroscopic, False), (offset_payload, True)])
def test_a_free_plant_keeps_its_energy(energy, is_large, make_large):
    if is_large:
        make_large()
    m, u, L, plant = declared(energy, initial=[0.3, 0.5])
    m.feedback(u, [0, 0])
    m.output("height", plant.q[0])
    m.scenario("fall", seconds=2)
    run = ag.simulate(m)
    total = (sp.Matrix([L]).jacobian(plant.v).dot(plant.v) - L).xreplace(m.values(Role.UNKNOWN))
    history = sp.lambdify([*plant.q, *plant.v], total, dummify=True)(*run["q"].T, *run["v"].T)
    assert np.abs(run["v"]).max() > 3
    assert np.ptp(history) < 1e-6


def tracking(energy=elbow, drag=True, **law):
    m, q, v, u = started(2, initial=0.2)
    plant = m.lagrangian(energy(m, q, v), q, v, forces=u - (m.unknown("drag", true=0.4) if drag else 0) * v)
    goal = sp.Matrix([sp.sin(m.t), sp.sin(2.3 * m.t)])
    ag.recipes.slotine_li(m, plant, u, goal, bandwidth=5, damping=10, **law)
    m.scenario("track", seconds=1)
    return m, plant


def warped(m, q, v):
    (spring,) = constants(m, spring=0.2)
    slide = sp.exp(q[1]) * v[0] + sp.tanh(q[0]) * v[1]
    return telescope(m, q, v) + slide**2 * sp.sqrt(2 + q[0] ** 2) / (2 + sp.cos(q[1])) - spring * (q[0] - q[1]) ** 4


@pytest.mark.parametrize("energy", [offset_payload, warped])
def test_the_large_route_is_the_small_one(energy, make_large):
    small, formulas = tracking(energy)
    make_large()
    large, graph = tracking(energy)
    assert [m.plants[0].mechanism.is_large for m in (small, large)] == [False, True]
    groups = at_random(sp.Matrix([formulas.parameters, graph.parameters])).reshape(2, -1)
    assert np.sort(groups[1]) == pytest.approx(np.sort(groups[0]))
    runs = [ag.simulate(small), ag.simulate(large), ag.simulate(large, backend="numpy", seconds=0.05)]
    for run in runs[1:]:
        for name in ("q", "u"):
            assert run[name] == pytest.approx(runs[0][name][: len(run.time)], abs=1e-8)


def newton_euler(arm, links, q, v, a):
    """The torques of `seven_link_arm`, by Craig's recursion with each inertia taken about the joint."""
    spin, turn, push, z, wrenches = np.zeros(3), np.zeros(3), np.array([0, 0, 9.81]), np.eye(3)[2], []
    for i, (twist, offset, link) in enumerate(zip(arm["twists"], arm["offsets"], links.reshape(7, 10), strict=True)):
        frame = Rotation.from_euler("XZ", [twist * np.pi / 2, q[i]]).as_matrix()
        push = (push + np.cross(turn, offset) + np.cross(spin, np.cross(spin, offset))) @ frame
        spin, turn = spin @ frame + v[i] * z, turn @ frame + np.cross(spin @ frame, v[i] * z) + a[i] * z
        mass, moment, inertia = link[0], link[1:4], link[[4, 5, 6, 5, 7, 8, 6, 8, 9]].reshape(3, 3)
        force = mass * push + np.cross(turn, moment) + np.cross(spin, np.cross(spin, moment))
        wrenches.append(
            (frame, offset, force, inertia @ turn + np.cross(spin, inertia @ spin) + np.cross(moment, push))
        )
    force, couple, torques = np.zeros(3), np.zeros(3), []
    for frame, offset, own_force, own_couple in reversed(wrenches):
        torques.insert(0, (couple + own_couple)[2])
        force = frame @ (force + own_force)
        couple = frame @ (couple + own_couple) + np.cross(offset, force)
    return np.array(torques)


def test_the_seven_link_step_is_newton_euler(tmp_path):
    arm = runpy.run_path(str(shipped_models()["seven_link_arm"]))
    names, samples = ("q", "v", "goal", "goal_dot", "goal_ddot"), np.random.RandomState(0).uniform(-2, 2, (5, 2, 7))
    estimates, expected = np.zeros(70), []
    for q, v, goal, goal_dot, goal_ddot in samples.swapaxes(0, 1):
        w, a = goal_dot - 8 * (q - goal), goal_ddot - 8 * (v - goal_dot)
        # Christoffel's C(q, v)·w is the symmetric bilinear form of the forces that are quadratic in v.
        motions = [(1, 0 * v, a), (0.25, v + w, 0 * a), (-0.25, v - w, 0 * a)]
        columns = np.array([sum(k * newton_euler(arm, unit, q, *at) for k, *at in motions) for unit in np.eye(70)])
        estimates = estimates - 0.001 * 0.2 * columns @ (v - w)
        expected.append((estimates, estimates @ columns - [20, 20, 10, 10, 3, 3, 2] * (v - w)))
    stepper = Stepper(arm["m"], tmp_path)
    for target, precision, tolerance in (("c", "float64", 1e-11), ("numpy", "float64", 1e-11), ("c", "float32", 1e-4)):
        run = stepper.run(dict(zip(names, samples, strict=True)), target, precision)
        for name, values in zip(("a_hat", "torque"), zip(*expected, strict=True), strict=True):
            assert np.abs(run[name] - values).max() < tolerance * np.abs(values).max()


@pytest.mark.parametrize(
    "helper", [None, "mechanics_terms", "regressor_times", "times_regressor", "known_forces", "form_regressor"]
)
def test_the_regressor_claim_notices_an_altered_helper(helper, make_large, monkeypatch):
    call = EulerLagrange._call

    def altered(self, builder, name, note, graph, values, *rest):
        values = [(1.001 * scale, position) for scale, position in values] if name == helper else values
        return call(self, builder, name, note, graph, values, *rest)

    make_large()
    monkeypatch.setattr(EulerLagrange, "_call", altered)
    found = verdicts(tracking(offset_payload, drag=helper == "form_regressor")[0])
    assert (found["regressor"] == "sampled") == (helper is None)


@pytest.mark.parametrize("energy", [telescope, offset_payload])
def test_the_composite_law_finds_the_parameters_where_the_plain_one_does_not(energy):
    def miss(**law):
        m, plant = tracking(energy, gain=0.005, **law)
        run = ag.simulate(m, seconds=400)
        true = np.ravel(plant.parameters.xreplace(m.values(Role.UNKNOWN))).astype(float)
        return np.abs(run.final["a_hat"] - true).max()

    assert miss(filter=10, weight=6) < 0.02 < 0.2 < miss()


def one_mass(m, q, v):
    return constants(m, load=2)[0] * v.dot(v) / 2 + v[0] * v[1] / 4


BAD_LAGRANGIANS = {
    "singular: some motion": lambda m, q, v, u: (v[0] + sp.cos(q[1]) * v[1]) ** 2,
    r"singular: v\[1\] has no": lambda m, q, v, u: v[0] ** 2 - q[1] ** 2,
    "not quadratic": lambda m, q, v, u: v.dot(v) + v[0] ** 4,
    "kinetic energy depends on t": lambda m, q, v, u: (2 + sp.sin(m.t)) * v.dot(v),
    r"depends on u\[0\]": lambda m, q, v, u: v.dot(v) + u[0] * q[0],
    "give a scalar": lambda m, q, v, u: v,
    "an unknown meets a signal": lambda m, q, v, u: v.dot(v) + sp.cos(m.unknown("k", true=1) * q[0]),
    "no unknown parameter": lambda m, q, v, u: v.dot(v),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("message", BAD_LAGRANGIANS)
def test_a_bad_lagrangian_is_explained(message, is_large, make_large):
    if is_large:
        make_large()
    m, q, v, u = started(2)
    with pytest.raises(ag.ModelError, match=message):
        ag.recipes.slotine_li(m, m.lagrangian(BAD_LAGRANGIANS[message](m, q, v, u), q, v, forces=u), u, [0, 0], 1, 1)


BAD_CALLS = {
    "a state twice": lambda m, L, q, v, u: m.lagrangian(L, q, q),
    "already has its equation": lambda m, L, q, v, u: [m.lagrangian(L, q, v) for _ in range(2)],
    "forces": lambda m, L, q, v, u: m.lagrangian(L, q, v, forces=u[0]),
    "given for the parameters": lambda m, L, q, v, u: m.lagrangian(L, q, v).estimated([1, 2]),
    "what m.lagrangian returns": lambda m, L, q, v, u: ag.recipes.slotine_li(m, L, u, [0, 0], 1, 1),
    "a control as its force": lambda m, L, q, v, u: ag.recipes.slotine_li(
        m, m.lagrangian(L, q, v, [u[0], 0]), u, [0, 0], 1, 1
    ),
    "the goal has 1": lambda m, L, q, v, u: ag.recipes.slotine_li(m, m.lagrangian(L, q, v, u), u, [0], 1, 1),
    "damping has shape": lambda m, L, q, v, u: ag.recipes.slotine_li(
        m, m.lagrangian(L, q, v, u), u, [0, 0], 1, [1] * 3
    ),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_is_explained(message):
    m, q, v, u = started(2)
    with pytest.raises(ag.ModelError, match=message):
        BAD_CALLS[message](m, one_mass(m, q, v), q, v, u)


def test_what_a_large_plant_cannot_do_is_explained(make_large):
    make_large()
    with pytest.raises(ag.ModelError, match="linear in the velocities"):
        declared(gyroscopic)
    with pytest.raises(ag.ModelError, match="terms of a large mechanical plant"):
        tracking(filter=10)
    m, u, _, plant = declared(elbow)
    guess = plant.estimated(m.estimate("a_hat", of=plant.parameters))
    with pytest.raises(ag.ModelError, match="only as mass"):
        m.feedback(u, 2 * guess.gravity)
    with pytest.raises(ag.ModelError, match="only the parameters can be substituted"):
        m.feedback(u, guess.gravity.subs(plant.q[0], 1))
    with pytest.raises(ag.ModelError, match="only the parameters can be substituted"):
        m.output("inertia", plant.mass.xreplace({plant.q[1]: 0}))
    with pytest.raises(ag.ModelError, match="not real"):
        declared(lambda m, q, v: elbow(m, q, v) + v[0] ** 2 * sp.log(sp.sin(q[0]) - 2))


def test_a_kink_in_a_velocity_is_refused():
    with pytest.raises(ag.ModelError, match="not quadratic"):
        declared(lambda m, q, v: v.dot(v) + abs(v[0]))


def test_a_large_plant_keeps_apart_what_its_inputs_tell_apart(make_large):
    def loaded(m, q, v):
        return elbow(m, q, v) + m.unknown("lever", 5, true=1).dot(m.input("load", 5)) * q[0]

    make_large()
    assert len(declared(loaded)[-1].parameters) == 5 + 5


def test_a_large_plant_is_grouped_where_it_is_defined(make_large):
    make_large()
    plant = declared(lambda m, q, v: elbow(m, q, v) + m.unknown("k", true=1) * sp.sqrt(q[0] - 4))[-1]
    assert len(plant.parameters) == 5 + 1


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_large_plant_with_no_unknown_is_held_against_gravity(backend, make_large):
    make_large()
    m, u, _, plant = declared(lambda m, q, v: planar(q, v, [(1, 1, 1, 1)] * 2), initial=0.3)
    m.feedback(u, plant.gravity)
    m.scenario("hold", seconds=0.05)
    assert ag.simulate(m, backend=backend)["q"] == pytest.approx(0.3, abs=1e-12)


def test_many_angles_in_the_potential_alone_leave_the_coriolis_terms_known_to_be_zero():
    m = ag.Model("chain", dt=0.001)
    q, v, u, mass = m.state("q", 6), m.state("v", 6), m.control("u", 6), m.unknown("mass", true=1, positive=True)
    plant = m.lagrangian(mass * (v.dot(v) / 2 + sum(map(sp.cos, q))) + v[0] * v[1] / 9, q, v, forces=u)
    guess, error = plant.estimated([learned := m.estimate("mass_hat", of=mass)]), v + q
    m.feedback(u, -guess.mass * v + guess.gravity - error)
    m.adapt(learned, ag.Lyapunov(error.dot(plant.mass * error) / 2, error=error))
    assert plant.coriolis == sp.zeros(6)
    assert not ag.verify(m, emitted=False).refuted


@pytest.mark.parametrize(("reach", "verdict"), [(3, "undecided"), (1.5, "proved")])
def test_a_gimbal_lock_within_the_range_is_named(reach, verdict):
    m = ag.Model("gimbal", dt=0.001)
    q, v = m.state("q", 2, range=(-reach, reach)), m.state("v", 2)
    m.lagrangian((v[0] ** 2 + sp.cos(q[0]) ** 2 * v[1] ** 2) / 2, q, v)
    m.output("angle", q[0])
    claim = ag.verify(m, emitted=False)["mass_matrix"]
    assert (claim.verdict, "pi/2" in claim.detail) == (verdict, reach == 3)


def test_the_composite_law_keeps_its_conclusion_with_a_coupled_mass_matrix():
    m = ag.Model("composite", dt=0.001)
    q, v, tau = m.state("q", 2), m.state("v", 2), m.control("tau", 2)
    inertia, coupling = m.unknown("J", true=3, range=(2, 4)), m.unknown("c", true=0.5, range=(0, 1))
    plant = m.lagrangian(inertia * v.dot(v) / 2 + coupling * sp.cos(q[1]) * v[0] * v[1], q, v, forces=tau)
    ag.recipes.slotine_li(m, plant, tau, sp.Matrix([sp.sin(m.t), sp.sin(2 * m.t)]), 5, 10, filter=10)
    found = verdicts(m)
    assert (found["consistent_loss"], found["conclusion"]) == ("assumed", "proved")
