"""Predicts ten gravitating bodies, with sixty states, by learning their Hamiltonian with symplectic features."""

import numpy as np
import sympy as sp

import adaptgen as ag

m = ag.Model("ten_body", dt=0.005)

bodies, n = 10, 60
random = np.random.default_rng(0)
draws = [spread * random.standard_normal((bodies, 3)) for spread in (2, 0.7)]
start = np.concatenate([(draw - draw.mean(axis=0)).ravel() for draw in draws])

# Positions, then momenta. Gravity is softened within a distance of one, or close passes would not integrate.
x = m.state("x", n, initial=start)
q = [x[3 * i : 3 * i + 3, 0] for i in range(bodies)]
force = [sp.zeros(3, 1) for _ in q]
for i in range(bodies):
    for j in range(i):
        gap = q[i] - q[j]
        pull = gap / (gap.dot(gap) + 1) ** sp.Rational(3, 2)
        force[i], force[j] = force[i] - pull, force[j] + pull
f = m.unknown_function("f", x, n, true=sp.Matrix.vstack(x[n // 2 :, 0], *force))
m.ode(x, f)

gain = m.tunable("gain", 5e4, positive=True)
x_hat = m.internal("x_hat", n, initial=start)
features = ag.Fourier(2500, length_scale=10, seed=0, structure="symplectic")
f_hat = m.estimate("f_hat", of=f, features=features, at=x_hat)
m.ode(x_hat, f_hat + 5 * (x - x_hat))
m.adapt(f_hat, ag.Contraction(0.5, error=x_hat - x), geometry=ag.Gain(gain))
m.forecast(x_hat, of=x)
m.scenario("learning", seconds=20)
m.scenario("no_learning", seconds=20, values={gain: 1e-12})
