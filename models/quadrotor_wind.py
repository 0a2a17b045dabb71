"""A quadrotor of unknown mass flies a figure of eight, and learns the wind's force as a function of its velocity."""

import sympy as sp

import adaptgen as ag

m = ag.Model("quadrotor_wind", dt=0.004)

# Metres, with z up. The thrust is a force in newtons, which a faster attitude loop is taken to deliver.
p, v = m.state("p", 3, initial=[0, 0, 2]), m.state("v", 3)
thrust = m.control("thrust", 3, limits=([-12, -12, 0], [12, 12, 30]))
phase = 0.8 * (m.t - 2 * sp.tanh(m.t / 2))  # from rest
goal = m.input("goal", simulated=[3 * sp.sin(phase), 1.5 * sp.sin(2 * phase), 3 - sp.cos(phase)], derivatives=2)
mass = m.unknown("mass", true=1.4, range=(0.8, 2.5))
air = sp.Matrix([6, -3, 0]) - v
wind = m.unknown_function("wind", v, 3, true=(0.2 + 0.03 * sp.sqrt(air.dot(air))) * air)
m.ode(p, v)
m.ode(v, (thrust + wind) / mass - sp.Matrix([0, 0, 9.81]))

ag.recipes.feedback_linearisation(
    m,
    p,
    thrust,
    goal,
    bandwidth=2,
    k=6,
    initial={mass: 1},
    gain=0.5,
    constraint=ag.Projection(ag.Box(0.8, 2.5)),
    features=ag.Fourier(100, length_scale=1.5, seed=0),
    function_law={"gain": 25},
)
m.output("miss", p - goal)
m.scenario("figure_of_eight", seconds=60)
m.scenario("parcel", seconds=60, values={mass: 1.4 + 0.5 * sp.Heaviside(m.t - 30)}, noise={p: 0.005, v: 0.02})
