"""Five states follow a moving target under unknown dynamics, which an exact kernel learns along their path."""

import numpy as np
import sympy as sp

import adaptgen as ag

m = ag.Model("lti_kernel", dt=0.001)

n = 5
above = np.triu(np.ones((n, n)), 1)
A = sp.Matrix(-np.eye(n) + 0.5 * (above - above.T))
target = sp.Matrix([1.5 + sp.sin(2 * sp.pi * (m.t + sp.Rational(i, n))) for i in range(n)])

x, u = m.state("x", n, initial=target.subs(m.t, 0)), m.control("u", n)
goal = m.input("goal", simulated=target, derivatives=1)
h = m.unknown_function("h", x, n, true=x.applyfunc(lambda z: sp.sin(z) * sp.erf(z)))
e = x - goal
m.ode(x, A * e + m.d(goal) + u - h)

h_hat = m.estimate("h_hat", of=h, features=ag.Kernel(length_scale=0.1))
m.feedback(u, h_hat)
m.adapt(h_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(A) * e) / 2, error=e), geometry=ag.Gain(100))
m.scenario("moving_target", seconds=20)
