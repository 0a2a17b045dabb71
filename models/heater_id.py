"""A heater's loss and gain, learned from recent data by three laws, as a door opens and the loss doubles."""

import sympy as sp

import adaptgen as ag

m = ag.Model("heater_id", dt=0.05)

warmth = m.state("warmth")  # above the room's temperature
power = m.input("power", simulated=1 + sp.sin(m.t) + sp.sin(0.3 * m.t))
actual = m.unknown("actual", 2, true=[0.5, 1.5])
terms = sp.Matrix([-warmth, power])
m.ode(warmth, actual.dot(terms))
rate = m.input("rate", simulated=m.d(warmth))

windowed, faded, whitened = (m.estimate(name, 2, of=actual) for name in ("windowed", "faded", "whitened"))

# The best fit to the last eight seconds.
m.adapt(windowed, ag.Regression(sp.Eq(rate, windowed.dot(terms)), memory=ag.Window(8)), geometry=ag.LeastSquares())

# A descent on a past that fades, which prefers small values.
m.adapt(
    faded,
    ag.Regression(sp.Eq(rate, faded.dot(terms)), memory=ag.Forgetting(0.3)),
    geometry=ag.Mirror(ag.PNorm(1.5)),
    leakage=ag.Regularizer(faded.dot(faded) / 1000),
)

# A descent on the present sample, at one rate in every direction that is excited.
m.adapt(whitened, ag.Regression(sp.Eq(rate, whitened.dot(terms))), geometry=ag.Natural(ag.Fisher(0.2), gain=0.3))
m.scenario("open_door", seconds=120, values={actual[0]: 0.5 + 0.5 * sp.Heaviside(m.t - 60)}, noise={rate: 0.02})
