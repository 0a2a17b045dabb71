"""Slotine and Li's law, beside CasADi's C for the same Lagrangian.

CasADi derives the forces in three ways, each with and without forming the regressor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import casadi
import numpy as np
from peers import Case, Cases, compiled_runners

import adaptgen as ag
from adaptgen.scalar.graph import to_casadi

STEPS = 2000
SIGNALS = 5  # q, v, and the goal with its two derivatives


@dataclass(frozen=True)
class Gains:
    bandwidth: float
    damping: float | list[float]
    adaptation: float | list[float]


GAINS = {
    "two_link_arm": Gains(20, 100, [0.03, 0.05, 0.1, 0.3]),
    "seven_link_arm": Gains(8, [20, 20, 10, 10, 3, 3, 2], 0.2),
}


def peer_steps(name: str, compensated: bool = False) -> Iterator[tuple[str, casadi.Function]]:
    """peer_step(sample, state) -> (torque, new state), in each form.

    The state is the estimates and, if they are `compensated` sums, what rounding has kept from them.
    """
    model, gains = ag.load(name), GAINS[name]
    plant = model.plants[0]
    mechanism, n = plant.mechanism, len(plant.mechanism.q)
    sample, estimates = casadi.SX.sym("sample", SIGNALS * n), casadi.SX.sym("estimates", len(plant.parameters))
    q, v, goal, goal_dot, goal_ddot = casadi.vertsplit(sample, n)
    lost, again = (casadi.SX.sym(each, estimates.numel()) for each in ("lost", "again"))
    symbols = [*mechanism.q, *mechanism.v, *plant.parameters]
    energy = to_casadi(mechanism.lagrangian, dict(zip(symbols, casadi.vertcat(q, v, estimates).nz, strict=True)))
    # These are held still while the Lagrangian is differentiated.
    held, times, gradient = casadi.SX.sym("held", 3 * n), casadi.jtimes, casadi.gradient
    a, w, signal = casadi.vertsplit(held, n)
    s = v - goal_dot + gains.bandwidth * (q - goal)
    values = casadi.vertcat(goal_ddot - gains.bandwidth * (v - goal_dot), v - s, s)
    momentum, along, pushed = gradient(energy, v), times(energy, v, w), times(energy, v, signal)
    mass, level = casadi.jacobian(momentum, v), along + 2 * casadi.substitute(energy, v, casadi.SX.zeros(n))
    both = casadi.vertcat(q, v), casadi.vertcat(w, 2 * a)
    power = (times(pushed, *both) + times(times(pushed, v, w), q, v) - times(level, q, signal)) / 2
    forces = {
        "mass matrix": mass @ a + (times(mass @ w, q, v) + times(momentum, q, w) - gradient(level, q)) / 2,
        "momentum": (times(momentum, *both) + times(gradient(along, v), q, v) - gradient(level, q)) / 2,
        "power": gradient(power, signal),
    }
    for (route, force), is_formed in product(forces.items(), (True, False)):
        slopes = gradient(power, estimates) if route == "power" else times(force, estimates, signal, True)
        force, slopes = casadi.substitute([force, slopes], [held], [values])
        regressor = casadi.jacobian(force, estimates)
        slopes = regressor.T @ s if is_formed else slopes
        change = -float(model.dt) * casadi.DM(gains.adaptation) * slopes + compensated * lost
        new = estimates + change
        torque = regressor @ new if is_formed else casadi.substitute(force, estimates, new)
        # CasADi would simplify (a + b) - a, so the subtraction is given an operand that it cannot see through.
        kept = change - (new - again)
        state, after = (casadi.vertcat(*parts[: 1 + compensated]) for parts in ((estimates, lost), (new, kept)))
        inputs = [sample, state, *[again] * compensated]
        step = casadi.Function("peer_step", inputs, [torque - casadi.DM(gains.damping) * s, after], {"cse": True})
        yield f"{route}, {'regressor' if is_formed else 'products'}", step


def samples_near_goal(n: int, dt: float) -> np.ndarray:
    rates = 1 + np.arange(n) / 4
    phase = dt * np.arange(STEPS)[:, None] * rates
    goal = [np.sin(phase), rates * np.cos(phase), -(rates**2) * np.sin(phase)]
    return np.hstack([goal[0] + 0.02 * np.sin(3 * phase), goal[1] + 0.06 * rates * np.cos(3 * phase), *goal])


def arm(name: str, precision: str) -> Case:
    steps = dict(peer_steps(name))
    first = next(iter(steps.values()))
    exact, start = samples_near_goal(first.size1_out(0), float(ag.load(name).dt)), np.zeros(first.size1_in(1))
    expected, estimates = np.empty((STEPS, first.size1_out(0))), start
    for k, sample in enumerate(exact):
        expected[k], estimates = (each.full().ravel() for each in first(sample, estimates))
    samples, peer = exact.astype(precision), {}
    for form, step in steps.items():
        # The runners give each torque a row as wide as its sample.
        for variant, run in compiled_runners(form, step, samples, start.astype(precision)).items():
            peer[variant] = lambda run=run: run()[:, : expected.shape[1]]
    return Case(ag.load(name), samples, "held.torque", {"CasADi": peer}, expected)


CASES: Cases = {("Arm", f"{links} links"): partial(arm, name) for links, name in zip((2, 7), GAINS, strict=True)}
