"""Set-point control of five states under unknown dynamics, learned with random Fourier features."""

import numpy as np
import sympy as sp

import adaptgen as ag

m = ag.Model("lti_fourier", dt=0.001)

n = 5
above = np.triu(np.ones((n, n)), 1)
A = sp.Matrix(-np.eye(n) + 0.5 * (above - above.T))

x, u = m.state("x", n), m.control("u", n)
h = m.unknown_function("h", x, n, true=x.applyfunc(lambda z: sp.sin(z) * sp.erf(z)))
e = x - 1.5 * sp.ones(n, 1)
m.ode(x, A * e + u - h)

h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(800, length_scale=0.1, seed=0))
m.feedback(u, h_hat)
m.adapt(h_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(A) * e) / 2, error=e), geometry=ag.Gain(20))
m.scenario("set_point", seconds=20)
