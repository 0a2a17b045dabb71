"""Twelve candidate terms, two of them real and only six ever measured together: a mirror law finds the two."""

import numpy as np
import sympy as sp

import adaptgen as ag

m = ag.Model("sparse_mirror", dt=0.005)

# The regressor stays in six of twelve directions, so many estimates fit the data exactly.
mixing = sp.Matrix(np.random.RandomState(3).normal(size=(12, 6)).round(1))
phi = m.input("phi", 12, simulated=mixing * sp.Matrix([sp.sin(k * m.t) for k in range(1, 7)]))
truth = m.unknown("truth", 12, true=[0, 0, 1.5, 0, 0, 0, 0, -1, 0, 0, 0, 0])
y = m.input("y", simulated=phi.dot(truth))

sparse, euclidean = m.estimate("sparse", 12, of=truth), m.estimate("euclidean", 12, of=truth)
m.adapt(sparse, ag.Regression(sp.Eq(y, phi.dot(sparse))), geometry=ag.Mirror(ag.Hypentropy(1e-5), gain=0.5))
m.adapt(euclidean, ag.Regression(sp.Eq(y, phi.dot(euclidean))), geometry=ag.Gain(0.5))
m.scenario("identify", seconds=120)
