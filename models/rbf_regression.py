"""No-regret regression on four radial basis functions, by greedy projection onto a box."""

import sympy as sp

import adaptgen as ag

m = ag.Model("rbf_regression", dt=1)

third = sp.Rational(1, 3)
basis = ag.RadialBasis(centers=[-1, -third, third, 1], widths=[1, third, third, 1])
ideal = m.unknown("ideal", 4, true=[0.6, -0.8, 0.3, -0.4])

# Multiples of the golden ratio cover [-2, 2] evenly.
turns = 0.6180339887 * m.t
x = m.input("x", simulated=4 * (turns - sp.floor(turns)) - 2)
y = m.input("y", simulated=ideal.dot(basis.vector(x)))

theta = m.estimate("theta", 4, of=ideal)
prediction = theta.dot(basis.vector(x))
m.adapt(
    theta,
    ag.Regression(sp.Eq(y, prediction)),
    geometry=ag.OnlineGradient(2),
    constraint=ag.Projection(ag.Box(-1, 1)),
)
m.scenario("even_cover", seconds=1000)
