"""Tracking in a metric that depends on the state: no constant one shows this plant to contract."""

import sympy as sp

import adaptgen as ag

m = ag.Model("curved_metric", dt=0.002)

x, u = m.state("x", 2, initial=[1.5, -1]), m.control("u")
r = m.input("r", simulated=sp.sin(m.t) / 2 + sp.sin(3 * m.t) / 5, range=(-0.7, 0.7))
theta = m.unknown("theta", 2, true=[1.5, -0.8])
regressor = sp.Matrix([x[0], x[0] * x[1]])


def nominal(z):
    return sp.Matrix([-z[0] + r, -z[1] + z[0] ** 2])


m.ode(x, nominal(x) + sp.Matrix([u + theta.dot(regressor), 0]))
goal = m.internal("goal", 2)
m.ode(goal, nominal(goal))

theta_hat = m.estimate("theta_hat", of=theta)
m.feedback(u, -theta_hat.dot(regressor))
m.adapt(theta_hat, ag.Contraction(sp.diag(1 + 2 * x[0] ** 2, 1), error=x - goal, rate=0.25), geometry=ag.Gain(2))
m.scenario("tracking", seconds=60)
