"""A discrete pendulum swung upright by a controller that learns its model error with no regret."""

import sympy as sp

import adaptgen as ag

tau = 0.01
m = ag.Model("no_regret_pendulum", dt=tau)

q, v, u = m.state("q"), m.state("v"), m.control("u")
basis = ag.RadialBasis(centers=[-sp.pi / 2, 0, sp.pi / 2, sp.pi], widths=[1, 1, 0.5, 0.5]).vector(q)
w = m.unknown("w", 4, true=[-12, -10, 10, 12])
known = -9.81 * sp.sin(q) - 0.1 * v
m.difference(q, q + tau * v)
m.difference(v, v + tau * (known + w.dot(basis) + u))

theta = m.estimate("theta", 4, of=w)
m.feedback(u, 4 * (sp.pi - q) - 2 * v - known - theta.dot(basis))

# The last sample's acceleration shows what the model missed there.
learning = m.tunable("learning", 1)
m.adapt(
    theta,
    ag.Regression(sp.Eq((v - m.lag(v)) / tau, m.lag(known + theta.dot(basis)) + u)),
    geometry=ag.OnlineGradient(1),
    constraint=ag.Projection(ag.Box(-20, 20)),
    when=learning > 0,
)
m.scenario("learning", seconds=30)
m.scenario("wrong_model", seconds=30, values={learning: 0})
m.scenario("exact_model", seconds=30, values={learning: 0, theta: [-12, -10, 10, 12]})
