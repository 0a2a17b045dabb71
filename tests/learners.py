"""One small model for each kind of state that a snapshot holds. tests/snapshots has what they once saved."""

import sympy as sp

import adaptgen as ag


def regulator(name, features=None, initial=0, **law):
    m = ag.Model(name, dt=0.01)
    x, u = m.state("x", 2, initial=[1, -0.5]), m.control("u", 2)
    goal = m.input("goal", 2, simulated=[sp.sin(m.t), sp.cos(2 * m.t)], derivatives=1)
    e = x - goal
    if features:
        h = m.unknown_function("h", x, 2, true=[sp.sin(x[1]), x[0] / 2])
        learned = estimate = m.estimate("h_hat", of=h, features=features)
    else:
        a = m.unknown("a", true=[0.3, 0.7])
        estimate = m.estimate("a_hat", of=a, initial=initial)
        h, learned = (x.multiply_elementwise(each) for each in (a, estimate))
    m.ode(x, u - h)
    m.feedback(u, m.d(goal) - 2 * e + learned)
    m.adapt(estimate, ag.Lyapunov(e.dot(e) / 2, error=e), **{"geometry": ag.Gain(5)} | law)
    m.scenario("run", seconds=2)
    return m


def fitter(name, geometry, memory=None, constraint=None):
    m = ag.Model(name, dt=0.01)
    x = m.input("x", simulated=sp.sin(3 * m.t))
    y = m.input("y", simulated=2 * x + 0.5)
    slope, offset = m.estimate("slope"), m.estimate("offset")
    fit = ag.Regression(sp.Eq(y, slope * x + offset), memory=memory)
    m.adapt([slope, offset], fit, geometry=geometry, constraint=constraint)
    m.output("predicted", slope * x + offset)
    m.scenario("run", seconds=2)
    return m


_BUILDERS = {
    "gradient": lambda name: regulator(name, constraint=ag.Projection(ag.Ball(0.5))),
    "entropy": lambda name: regulator(
        name, initial=0.5, geometry=ag.Mirror(ag.Entropy(), 5), constraint=ag.Projection(ag.Simplex())
    ),
    "fourier": lambda name: regulator(name, ag.Fourier(21, length_scale=1), constraint=ag.Projection(ag.Box(-1, 1))),
    "mirror_bank": lambda name: regulator(name, ag.Fourier(19, length_scale=1), geometry=ag.Mirror(ag.Hypentropy(0.5))),
    "radial": lambda name: regulator(name, ag.RadialBasis([[0, 0], [1, 0], [0, 1]], 1)),
    "kernel": lambda name: regulator(name, ag.Kernel(length_scale=1, capacity=500)),
    "budget": lambda name: regulator(name, ag.Kernel(length_scale=1, budget=20)),
    "network": lambda name: regulator(name, ag.Network([5, 4])),
    "least_squares": lambda name: fitter(name, ag.LeastSquares()),
    "stack": lambda name: fitter(name, ag.Gain(2), ag.HistoryStack(4)),
    "fading": lambda name: fitter(name, ag.Gain(2), ag.Forgetting(1)),
    "online": lambda name: fitter(name, ag.OnlineGradient(0.1)),
    "multipliers": lambda name: fitter(name, ag.Gain(5), constraint=ag.PrimalDual(ag.Box(0, 1))),
}
LEARNERS = list(_BUILDERS)


def learner(name):
    return _BUILDERS[name](name)
