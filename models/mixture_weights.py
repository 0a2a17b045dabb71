"""Which blend of three known friction curves acts on a shaft? The shares stay positive and add up to one."""

import sympy as sp

import adaptgen as ag

m = ag.Model("mixture_weights", dt=0.002)

speed, torque = m.state("speed"), m.control("torque")
goal = m.input("goal", simulated=2 * sp.sin(m.t), derivatives=1)
curves = sp.Matrix([speed, sp.tanh(10 * speed), speed * abs(speed)])
viscous, dry = m.unknown("viscous", true=0.125, range=(0.05, 0.25)), m.unknown("dry", true=0.625, range=(0.4, 0.7))
shares = sp.Matrix([viscous, dry, 1 - viscous - dry])
m.ode(speed, torque - curves.dot(shares))

e = speed - goal
blend = m.estimate("blend", 3, of=shares, initial=sp.Rational(1, 3))
m.feedback(torque, m.d(goal) - 2 * e + curves.dot(blend))
m.adapt(
    blend,
    ag.Lyapunov(e**2 / 2, error=e),
    geometry=ag.Mirror(ag.Entropy(), gain=40),
    constraint=ag.Projection(ag.Simplex()),
)
m.scenario("sweep", seconds=60)
