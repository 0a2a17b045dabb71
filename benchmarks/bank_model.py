"""Fourier control at any size."""

import numpy as np
import sympy as sp

import adaptgen as ag

DT, GAIN, GOAL, LENGTH_SCALE = 0.001, 20, 1.5, 0.1


def bank_model(n: int, count: int) -> ag.Model:
    """The shipped lti_fourier, at any size."""
    m = ag.Model("bank", dt=DT)
    above = np.triu(np.ones((n, n)), 1)
    A = sp.Matrix(-np.eye(n) + 0.5 * (above - above.T))
    x, u = m.state("x", n), m.control("u", n)
    h = m.unknown_function("h", x, n, true=x.applyfunc(lambda z: sp.sin(z) * sp.erf(z)))
    e = x - GOAL * sp.ones(n, 1)
    m.ode(x, A * e + u - h)
    h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(count, length_scale=LENGTH_SCALE))
    m.feedback(u, h_hat)
    m.adapt(h_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(A) * e) / 2, error=e), geometry=ag.Gain(GAIN))
    m.scenario("set_point", seconds=20)
    return m
