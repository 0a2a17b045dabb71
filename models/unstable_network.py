"""Five states that blow up within three seconds unless their quartic term is learned, here with a network."""

import sympy as sp

import adaptgen as ag

m = ag.Model("unstable_network", dt=0.001)

n = 5
A = -sp.eye(n) / 2
target = sp.sin(2 * sp.pi * m.t + sp.cos(sp.sqrt(2) * sp.pi * m.t))

x = m.state("x", n, initial=[sp.sin(1) + offset for offset in (0.5, -0.5, 0.25, -0.25, 0)])
u, goal = m.control("u", n), m.input("goal", simulated=target, derivatives=1)
h = m.unknown_function("h", x, n, true=x.applyfunc(lambda z: z**4 / 4))
e = x - goal * sp.ones(n, 1)
m.ode(x, A * e + m.d(goal) * sp.ones(n, 1) + u - h)

h_hat = m.estimate("h_hat", of=h, features=ag.Network([32], activation="swish", seed=0))
m.feedback(u, h_hat)
m.adapt(h_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(A) * e) / 2, error=e), geometry=ag.Gain(10))
m.scenario("tracking", seconds=30)
