"""Model-reference control of a first-order plant whose pole and gain are unknown."""

import sympy as sp

import adaptgen as ag

m = ag.Model("mrac", dt=0.001)

x = m.state("x")
u = m.control("u")
r = m.input("r", simulated=sp.sign(sp.sin(sp.pi * m.t / 10)))
a = m.unknown("a", true=-1)
b = m.unknown("b", true=0.5, positive=True)
m.ode(x, a * x + b * u)

xm = m.internal("xm")
m.ode(xm, -2 * xm + 2 * r)

kx, kr = m.estimate("kx"), m.estimate("kr")
m.feedback(u, kx * x + kr * r)

e = x - xm
m.adapt([kx, kr], ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain(1))
m.scenario("square_wave", seconds=99.9)
