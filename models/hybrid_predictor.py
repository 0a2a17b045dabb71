"""Predicts a Van der Pol oscillator from measurements that come late and unevenly, about ten times a second."""

import sympy as sp

import adaptgen as ag

m = ag.Model("hybrid_predictor", dt=0.1, uneven=True)

x = m.state("x", 2, initial=[2, 0], range=(-3, 3))
f = m.unknown_function("f", x, 2, true=sp.Matrix([x[1], (1 - x[0] ** 2) * x[1] / 4 - x[0]]))
m.ode(x, f)

# Between measurements the prediction runs on the learned model alone. Each one then takes away 90% of its error.
x_hat = m.internal("x_hat", 2, initial=[2, 0])
f_hat = m.estimate("f_hat", of=f, features=ag.Fourier(200, length_scale=2, seed=0), at=x_hat)
m.ode(x_hat, f_hat)
m.jump(x_hat, x_hat + 0.9 * (x - x_hat))
m.output("miss", x_hat - x)

m.adapt(f_hat, ag.Contraction(0.5, error=x_hat - x), geometry=ag.Gain(40))
m.forecast(x_hat, of=x)
m.scenario("uneven", seconds=200, jitter=0.4)
