"""Wing rock with concurrent learning: a stack of past points makes the weights converge, not just the error."""

import sympy as sp

import adaptgen as ag

m = ag.Model("wing_rock_concurrent", dt=0.01)


def pulse(start, stop):
    return sp.Piecewise((1, (m.t >= start) & (m.t < stop)), (0, True))


phi = m.state("phi", initial=1.2)  # roll angle
p = m.state("p", initial=1.0)  # roll rate
u = m.control("u")
r = m.input("r", simulated=pulse(15, 17) - pulse(25, 27))
W = m.unknown("W", 6, true=[0.8, 0.2314, 0.6918, -0.6245, 0.0095, 0.0214])
basis = sp.Matrix([1, phi, p, abs(phi) * p, abs(p) * p, phi**3])
m.ode(phi, p)
m.ode(p, u + W.dot(basis))

# The response to follow: 1 rad/s with damping 0.5, from where the wing starts.
phi_m = m.internal("phi_m", initial=1.2)
p_m = m.internal("p_m", initial=1.0)
m.ode(phi_m, p_m)
m.ode(p_m, r - phi_m - p_m)

Kp, Kd = 1.5, 1.3
e = sp.Matrix([phi - phi_m, p - p_m])
W_hat = m.estimate("W_hat", 6, of=W)
m.feedback(u, m.d(p_m) - Kp * e[0] - Kd * e[1] - W_hat.dot(basis))

P = ag.lyapunov_matrix([[0, 1], [-Kp, -Kd]])
# The roll acceleration is not measured, so the stack holds means over short windows: the integral form.
moment = ag.Regression(sp.Eq(m.d(p), u + W_hat.dot(basis)), memory=ag.HistoryStack(30))
m.adapt(W_hat, ag.Lyapunov(e.dot(P * e) / 2, error=e), moment, geometry=ag.Gain(1))
m.scenario("two_pulses", seconds=40)
