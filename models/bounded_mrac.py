"""Model-reference control under noise and a disturbance, with a deadzone and bounds against drift."""

import sympy as sp

import adaptgen as ag

m = ag.Model("bounded_mrac", dt=0.002)

x, u = m.state("x"), m.control("u")
r = m.input("r", simulated=sp.sign(sp.sin(sp.pi * m.t / 5)))
a = m.unknown("a", true=1, range=(-2, 2))
b = m.unknown("b", true=2, range=(1, 4))
m.ode(x, a * x + b * u)

xm = m.internal("xm")
m.ode(xm, -3 * xm + 3 * r)

kx, kr = m.estimate("kx", initial=-2), m.estimate("kr", initial=1)
m.feedback(u, kx * x + kr * r)

# The box holds the ideal gains, -(3 + a)/b and 3/b, of every plant in the declared ranges.
e = x - xm
m.adapt(
    [kx, kr],
    ag.Lyapunov(e**2 / 2, error=e),
    geometry=ag.Gain(5),
    constraint=ag.Projection(ag.Box([-5, 0.5], [0, 3])),
    deadzone=ag.Deadzone(0.03**2 / 2),
)
m.scenario("noisy", seconds=40, noise={x: 0.01})
m.scenario("drift", seconds=400, values={r: 0}, odes={x: a * x + b * u + 0.5 * sp.sin(m.t)}, noise={x: 0.01})
