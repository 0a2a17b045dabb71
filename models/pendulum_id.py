"""Least squares for a pendulum's frequency and damping, from its angle alone. The angle is zero upright."""

import sympy as sp

import adaptgen as ag

m = ag.Model("pendulum_id", dt=0.001)

theta = m.state("theta", initial=2.0)
omega = m.state("omega", measured=False)
A_true, B_true = m.unknown("A_true", true=64.22), m.unknown("B_true", true=0.06)
m.ode(theta, omega)
m.ode(omega, A_true * sp.sin(theta) - B_true * omega)

# Neither derivative is measured, so every term passes one filter of 50 rad/s.
A, B = m.estimate("A", of=A_true), m.estimate("B", of=B_true)
motion = sp.Eq(m.d(theta, 2), A * sp.sin(theta) - B * m.d(theta))
m.adapt([A, B], ag.Regression(motion, filter=50), geometry=ag.LeastSquares())
m.output("A_spread", m.spread(A))
m.scenario("free_swing", seconds=10, noise={theta: 1e-4})
