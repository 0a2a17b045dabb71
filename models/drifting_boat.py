"""A boat circles a buoy and learns two fields: the current, which has no divergence, and the pull of its mooring."""

import sympy as sp

import adaptgen as ag

m = ag.Model("drifting_boat", dt=0.01)

p, u = m.state("p", 2, initial=[1, 0]), m.control("u", 2)
goal = m.input("goal", simulated=[sp.cos(m.t / 2), sp.sin(m.t / 2)], derivatives=1)
current = m.unknown_function("current", p, 2, true=[sp.sin(p[0]) * sp.cos(p[1]), -sp.cos(p[0]) * sp.sin(p[1])])
pull = m.unknown_function("pull", p, 2, true=-p * p.dot(p) / 2)  # a gradient
m.ode(p, u + current + pull)

eddies = ag.Fourier(64, length_scale=1.5, structure="divergence_free", kernel=ag.Matern(3.5))
current_hat = m.estimate("current_hat", of=current, features=eddies)
pull_hat = m.estimate("pull_hat", of=pull, features=ag.Kernel(length_scale=1, budget=32, structure="curl_free"))

# One path shows only the sum of the two fields, which is all that tracking needs.
e = p - goal
m.feedback(u, m.d(goal) - 2 * e - current_hat - pull_hat)
for field in (current_hat, pull_hat):
    m.adapt(field, ag.Lyapunov(e.dot(e) / 2, error=e), geometry=ag.Gain(10))
m.scenario("circle", seconds=60, expect=ag.Rms(e, below=0.02, after=45))
