"""Model-reference control under a disturbance, with leakage and a ball against drift, and one gain kept positive."""

import sympy as sp

import adaptgen as ag

m = ag.Model("leaky_mrac", dt=0.002)

x, u = m.state("x"), m.control("u")
r = m.input("r", simulated=sp.sign(sp.sin(sp.pi * m.t / 5)))
a, b = m.unknown("a", true=1, range=(-2, 2)), m.unknown("b", true=2, range=(1, 4))
m.ode(x, a * x + b * u)

xm = m.internal("xm")
m.ode(xm, -3 * xm + 3 * r)

kx, kr = m.estimate("kx", initial=-1), m.estimate("kr", initial=1)
m.feedback(u, kx * x + kr * r)

# kx always leaks a little. kr leaks only while there is an error, and its potential has a wall at zero.
e = x - xm
tracking = ag.Lyapunov(e**2 / 2, error=e)
m.adapt(kx, tracking, geometry=ag.Gain(5), leakage=ag.SigmaModification(0.001), constraint=ag.Projection(ag.Ball(6)))
m.adapt(kr, tracking, geometry=ag.Mirror(kr * sp.log(kr) - kr, gain=3), leakage=ag.EModification(0.01, center=1))
m.scenario("disturbed", seconds=60, disturbance={x: 0.2 * sp.sin(3 * m.t)}, expect=ag.Always(abs(e) < 0.15, after=30))
