"""Sound designs of many kinds. Every test that should hold for any model runs over these."""

import numpy as np
import scipy.linalg
import sympy as sp

import adaptgen as ag

DESIGNS = {}


def sound(build):
    def make():
        m = ag.Model(build.__name__, dt=0.002)
        build(m)
        if not m.scenarios:
            m.scenario("run", seconds=4)
        return m

    DESIGNS[build.__name__] = make
    return make


def first_order(m, **gain):
    """The plant x' = a x + b u with a reference model, and its error."""
    x, u = m.state("x", initial=0.5), m.control("u")
    r = m.input("r", simulated=sp.sin(m.t) + sp.sin(3 * m.t))
    a, b = m.unknown("a", true=1), m.unknown("b", **(gain or {"true": 2, "positive": True}))
    m.ode(x, a * x + b * u)
    xm = m.internal("xm")
    m.ode(xm, -3 * xm + 3 * r)
    kx, kr = m.estimate("kx"), m.estimate("kr")
    m.feedback(u, kx * x + kr * r)
    return [kx, kr], x - xm


@sound
def full_gain(m):
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain(np.linalg.inv([[0.3, 0.07], [0.07, 0.9]])))


@sound
def negative_input_gain(m):
    gains, e = first_order(m, true=-2, range=(-5, -0.5))
    m.adapt(gains, ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain([2, 3]))


@sound
def quartic(m):
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(e**4 / 4 + e**2 / 2, error=e), geometry=ag.Gain(2))


@sound
def log_cosh(m):
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(sp.log(sp.cosh(e)), error=e))


@sound
def logarithmic(m):
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(sp.log(1 + e**2), error=e))


@sound
def pseudo_huber(m):
    gains, e = first_order(m)
    m.adapt(gains, ag.Lyapunov(sp.sqrt(1 + e**2) - 1, error=e))


@sound
def time_varying(m):
    gains, e = first_order(m)
    weight = 2 + sp.sin(2 * m.t) + sp.exp(-m.t)
    m.adapt(gains, ag.Lyapunov(weight * e**2 / 2, error=e))


@sound
def regulator(m):
    """Matching says nothing about the gain here: any that is negative enough will do."""
    x, u = m.state("x", initial=1), m.control("u")
    a, b = m.unknown("a", true=2), m.unknown("b", true=1, positive=True)
    c = m.unknown("c", true=0.5)
    m.ode(x, a * x + c * x**3 + b * u)
    k, c_hat = m.estimate("k"), m.estimate("c_hat")
    m.feedback(u, k * x - c_hat * x**3)
    m.adapt([k, c_hat], ag.Lyapunov(x**2 / 2, error=x), geometry=ag.Gain(10))


@sound
def third_order_regulator(m):
    x, u = m.state("x", 3, initial=0.2), m.control("u")
    a, b = m.unknown("a", true=[1, -2, 0.5]), m.unknown("b", true=-2, negative=True)
    m.ode(x, [x[1], x[2], a.dot(x) + b * u])
    k = m.estimate("k", 3)
    m.feedback(u, k.dot(x))
    P = ag.lyapunov_matrix([[0, 1, 0], [0, 0, 1], [-1, -3, -3]])
    m.adapt(k, ag.Lyapunov(x.dot(P * x) / 2, error=x), geometry=ag.Gain(20))


@sound
def output_feedback(m):
    """Q measures a state that the step cannot, and the law does not need it."""
    y, z, u = m.state("y", initial=1), m.state("z", measured=False), m.control("u")
    m.ode([y, z], [z + u + m.unknown("theta", true=0.5) * sp.sin(5 * m.t + m.unknown("phase", true=1)), -y - z])
    basis, estimate = sp.Matrix([sp.sin(5 * m.t), sp.cos(5 * m.t)]), m.estimate("estimate", 2)
    m.feedback(u, -y - estimate.dot(basis))
    m.adapt(estimate, ag.Lyapunov((1 + 1 / (1 + m.t)) * (y**2 + z**2), error=[y, z, y + z]))


@sound
def fast_reference(m):
    """Poles so far apart from the units that floats cannot hold P."""
    Am = np.eye(4, k=1)
    Am[-1] = -np.poly([-610.0, -720.0, -830.0, -940.0])[:0:-1]
    x, u, xm = m.state("x", 4), m.control("u"), m.internal("xm", 4)
    push = sp.Matrix([0, 0, 0, 1])
    m.ode(x, Am @ x + push * (u + m.unknown("bias", true=1)))
    m.ode(xm, Am @ xm)
    estimate = m.estimate("estimate")
    m.feedback(u, -estimate)
    m.adapt(estimate, ag.Lyapunov((x - xm).dot(ag.lyapunov_matrix(Am) * (x - xm)), error=x - xm))


@sound
def pendulum(m):
    """Unknown inertia in Q, a filtered error, tunables and a command with derivatives."""
    q, v, torque = m.state("q"), m.state("v"), m.control("torque")
    goal = m.input("goal", simulated=sp.sin(2 * m.t), derivatives=2)
    J = m.unknown("J", true=0.7, positive=True)
    weight, drag = m.unknown("weight", true=3), m.unknown("drag", true=0.2)
    slope, k = m.tunable("slope", 4, positive=True), m.tunable("k", 6, positive=True)
    s = m.d(q - goal) + slope * (q - goal)  # before the equations, on purpose
    m.ode(q, v)
    m.ode(v, (torque - weight * sp.sin(q) - drag * v * abs(v)) / J)
    theta = m.estimate("theta", 3)
    wanted = m.d(goal, 2) - slope * m.d(q - goal)
    m.feedback(torque, theta.dot(sp.Matrix([wanted, sp.sin(q), v * abs(v)])) - k * s)
    m.output("sliding", s)
    rate = m.tunable("rate", 5, positive=True)
    m.adapt(theta, ag.Lyapunov(J * s**2 / 2, error=s), geometry=ag.Gain(rate))


@sound
def arm_by_hand(m):
    q, v, torque = m.state("q", 2), m.state("v", 2), m.control("torque", 2)
    a = m.unknown("a", true=[3.34, 0.97, 1.03923, 0.6])
    goal = sp.Matrix([sp.pi / 6, sp.pi / 4]) * (1 - sp.cos(2 * sp.pi * m.t))

    def inertia(p):
        coupling = p[2] * sp.cos(q[1]) + p[3] * sp.sin(q[1])
        return sp.Matrix([[p[0] + 2 * coupling, p[1] + coupling], [p[1] + coupling, p[1]]])

    def coriolis(p):
        return (p[2] * sp.sin(q[1]) - p[3] * sp.cos(q[1])) * sp.Matrix([[-v[1], -v[0] - v[1]], [v[0], 0]])

    m.ode(q, v)
    m.ode(v, inertia(a).adjugate() * (torque - coriolis(a) * v) / inertia(a).det())
    wanted = m.d(goal) - 20 * (q - goal)
    s = v - wanted
    a_hat = m.estimate("a_hat", of=a)
    m.feedback(torque, inertia(a_hat) * m.d(wanted) + coriolis(a_hat) * wanted - 100 * s)
    m.adapt(a_hat, ag.Lyapunov(s.dot(inertia(a) * s) / 2, error=s), geometry=ag.Gain([0.03, 0.05, 0.1, 0.3]))


@sound
def two_inputs(m):
    """Matrices of estimates, and an unknown effectiveness for each input."""
    x, u = m.state("x", 3, initial=[0.3, 0, -0.2]), m.control("u", 2)
    r = m.input("r", 2, simulated=[sp.sin(m.t), sp.cos(2 * m.t)])
    rows = m.unknown("rows", true=[[0.5, -1, 0.2], [0.1, 0.3, 0.4]])
    effect = m.unknown("effect", 2, true=[0.6, 1.5], positive=True)
    B, Am = sp.Matrix([[0, 0], [1, 0], [0, 1]]), np.array([[0, 1, 0], [-4, -3, 0.5], [0, 0, -2]])
    m.ode(x, sp.Matrix.vstack(sp.Matrix([[0, 1, 0]]), rows) * x + B * sp.diag(*effect) * u)
    xm = m.internal("xm", 3)
    m.ode(xm, Am @ xm + B * r)
    Kx, Kr = m.estimate("Kx", (3, 2)), m.estimate("Kr", (2, 2))
    m.feedback(u, Kx.T * x + Kr * r)
    e = x - xm
    m.adapt([Kx, Kr], ag.Lyapunov(e.T * ag.lyapunov_matrix(Am) * e, error=e), geometry=ag.Gain(5))


@sound
def beside_lqr(m):
    """Every matrix comes out of floating-point linear algebra, so nothing cancels exactly."""
    random = np.random.RandomState(3)
    A, B = random.randn(4, 4), random.randn(4, 2)
    K = B.T @ scipy.linalg.solve_continuous_are(A, B, np.eye(4), np.eye(2))
    Am = A - B @ K
    P = scipy.linalg.solve_continuous_lyapunov(Am.T, -np.eye(4))
    x, u = m.state("x", 4), m.control("u", 2)
    r = m.input("r", 2, simulated=sp.sin(m.t))
    W = m.unknown("W", true=random.randn(2, 4) / 3)
    basis = x.applyfunc(sp.tanh)
    m.ode(x, A @ x + B @ (u + W * basis))
    xm = m.internal("xm", 4)
    m.ode(xm, Am @ xm + (0.7 * B) @ r)
    W_hat = m.estimate("W_hat", (2, 4))
    m.feedback(u, -K @ x + 0.7 * r - W_hat * basis)
    e = x - xm
    m.adapt(W_hat, ag.Lyapunov(e.dot(P @ e), error=e), geometry=ag.Gain(3))


@sound
def indirect(m):
    x, u = m.state("x"), m.control("u")
    r = m.input("r", simulated=sp.sin(m.t))
    a, b = m.unknown("a", true=0.5), m.unknown("b", true=2, positive=True)
    m.ode(x, a * x + b * u)
    a_hat, b_hat = m.estimate("a_hat"), m.estimate("b_hat", initial=1)
    m.feedback(u, (-2 * x + 2 * r - a_hat * x) / b_hat)
    x_hat = m.internal("x_hat")
    e = x_hat - x
    m.ode(x_hat, a_hat * x + b_hat * u - 5 * e)
    m.adapt([a_hat, b_hat], ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain(2))


@sound
def indirect_tracking(m):
    x, u, xm = m.state("x"), m.control("u"), m.internal("xm")
    r = m.input("r", simulated=sp.sin(m.t))
    a, b = m.unknown("a", true=0.5), m.unknown("b", true=2)
    m.ode([x, xm], [-a * x + b * u, -2 * xm + 2 * r])
    a_hat, b_hat = m.estimate("a_hat", of=-a), m.estimate("b_hat", of=b, initial=1)
    m.feedback(u, (-2 * x + 2 * r - a_hat * x) / b_hat)
    m.adapt([a_hat, b_hat], ag.Lyapunov((x - xm) ** 2 / 2, error=x - xm))


@sound
def backstepping(m):
    x, v, u = m.state("x", initial=0.5), m.state("v"), m.control("u")
    theta = m.unknown("theta", true=1)
    m.ode(x, v + theta * x**2)
    m.ode(v, m.unknown("b", true=2, positive=True) * u)
    theta_hat, inverse = m.estimate("theta_hat", of=theta), m.estimate("inverse", initial=1)
    virtual = -x - theta_hat * x**2
    z = v - virtual
    m.feedback(u, inverse * (-x - z + m.d(virtual).subs(theta, theta_hat)))
    m.adapt([theta_hat, inverse], ag.Lyapunov((x**2 + z**2) / 2, error=[x, z]))


@sound
def tunable_reference(m):
    x, u = m.state("x", 2), m.control("u")
    r = m.input("r", simulated=sp.Heaviside(m.t - 0.5))
    w = m.tunable("w", 3, positive=True)
    theta = m.unknown("theta", true=[1, -0.5])
    m.ode(x, [x[1], u + theta.dot(x)])
    Am = sp.Matrix([[0, 1], [-(w**2), -2 * w]])
    xm = m.internal("xm", 2)
    m.ode(xm, Am * xm + sp.Matrix([0, w**2 * r]))
    theta_hat = m.estimate("theta_hat", 2)
    m.feedback(u, (Am * x)[1] + w**2 * r - theta_hat.dot(x))
    e = x - xm
    m.adapt(theta_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(Am) * e), error=e), geometry=ag.Gain(10))


@sound
def bank_and_parameter(m):
    """A scalar bank of an awkward size, with an unknown input gain, beside a physical parameter."""
    x, u = m.state("x"), m.control("u")
    goal = sp.sin(m.t)
    b = m.unknown("b", true=1.5, positive=True)
    h = m.unknown_function("h", [x, sp.cos(m.t)], true=sp.erf(x) * sp.cos(m.t))
    m.ode(x, b * u / (1 + x**2) + h)
    h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(37, length_scale=[0.5, 2], seed=4))
    inverse = m.estimate("inverse")
    e = x - goal
    m.feedback(u, (1 + x**2) * (inverse * (m.d(goal) - 3 * e) - h_hat))
    objective = ag.Lyapunov(e**2 / 2, error=e)
    m.adapt(h_hat, objective, geometry=ag.Gain(15))
    m.adapt(inverse, objective)


@sound
def wide_bank(m):
    n = 14
    random = np.random.RandomState(1)
    A = random.randn(n, n) / 5 - 2 * np.eye(n)
    x, u = m.state("x", n), m.control("u", n)
    h = m.unknown_function("h", x, n, true=x.applyfunc(sp.sin))
    e = x - 0.7 * sp.ones(n, 1)
    m.ode(x, A @ e + u + h)
    h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(101, length_scale=2))
    m.feedback(u, -h_hat)
    gain = ag.Gain(10 * np.eye(n) + np.ones((n, n)))
    m.adapt(h_hat, ag.Lyapunov(e.dot(ag.lyapunov_matrix(A) * e), error=e), geometry=gain)


@sound
def two_axes(m):
    for axis in "ab":
        x, u = m.state(f"x_{axis}", initial=1), m.control(f"u_{axis}")
        bias = m.unknown(f"bias_{axis}", true=0.4)
        m.ode(x, u + bias)
        estimate = m.estimate(f"bias_hat_{axis}")
        m.feedback(u, -2 * x - sp.tanh(x) - estimate)
        m.adapt(estimate, ag.Lyapunov(x**2, error=x))


@sound
def hostile_names(m):
    x, u = m.state(r"\dot{q}", initial=1), m.control("int")
    known = [m.input(name, simulated=sp.sin(m.t)) for name in ("q_dot", "t", "errno", "in", "=1+1", "*/ /*??/")]
    theta, k = m.unknown("θ", true=0.5), m.tunable("lambda", 2, positive=True)
    basis = sp.Add(*known) * m.tunable("lambda_", 0.1) * m.tunable("M_PI", 1) * m.tunable("sin", 1)
    m.ode(x, u + theta * basis)
    estimate = m.estimate("theta")
    m.feedback(u, -k * x - estimate * basis)
    for name in ("status", "dt", "gain", "error", "i", "self", "np", "time", "$x$", '"""', "_", "速度", "tick"):
        m.output(name, x * m.t)
    m.output("HOSTILE_NAMES_OK", x)
    m.adapt(estimate, ag.Lyapunov(x**2 / 2, error=x))
