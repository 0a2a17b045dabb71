"""Control and prediction with learned functions, at any size."""

import numpy as np
import sympy as sp

import adaptgen as ag

DT, GAIN, GOAL, LENGTH_SCALE = 0.001, 20, 1.5, 0.1


def bank_model(n: int, count: int) -> ag.Model:
    """The shipped lti_fourier, at any size."""
    return control_model(n, ag.Fourier(count, length_scale=LENGTH_SCALE))


def predictor_model(features: ag.Fourier, start: np.ndarray, gain: float, k: float) -> ag.Model:
    """The step of the shipped ten_body."""
    m = ag.Model("bank", dt=DT)
    x, x_hat = m.state("x", len(start)), m.internal("x_hat", initial=start)
    f = m.unknown_function("f", x, len(start))
    f_hat = m.estimate("f_hat", of=f, features=features, at=x_hat)
    m.ode(x, f)
    m.ode(x_hat, f_hat + k * (x - x_hat))
    m.adapt(f_hat, ag.Contraction(0.5, error=x_hat - x), geometry=ag.Gain(gain))
    return m


def control_model(n: int, features: ag.Fourier | ag.Kernel | ag.Network) -> ag.Model:
    m = ag.Model("bank", dt=DT)
    above = np.triu(np.ones((n, n)), 1)
    A = sp.Matrix(-np.eye(n) + 0.5 * (above - above.T))
    x, u = m.state("x", n), m.control("u", n)
    h = m.unknown_function("h", x, n, true=x.applyfunc(lambda z: sp.sin(z) * sp.erf(z)))
    e = x - GOAL * sp.ones(n, 1)
    m.ode(x, A * e + u - h)
    h_hat = m.estimate("h_hat", of=h, features=features)
    m.feedback(u, h_hat)
    m.adapt(h_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(A) * e) / 2, error=e), geometry=ag.Gain(GAIN))
    m.scenario("set_point", seconds=20)
    return m
