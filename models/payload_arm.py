"""An arm lifts an unknown payload, held at an unknown offset, and loses 40% of its torque for five seconds."""

import sympy as sp

import adaptgen as ag

m = ag.Model("payload_arm", dt=0.001)

q, v = m.state("q", 2, initial=[-0.2, 0.3]), m.state("v", 2)
supply = m.input("supply", simulated=sp.Piecewise((0.6, (m.t >= 15) & (m.t < 20)), (1, True)))
most = supply * sp.Matrix([60, 20])
torque = m.control("torque", 2, limits=(-most, most))
payload, offset = m.unknown("payload", true=2, range=(0, 5)), m.unknown("offset", true=0.45, range=(0.3, 0.6))
friction = m.unknown("friction", true=0.5, positive=True)

elbow = 0.5 * sp.Matrix([sp.cos(q[0]), sp.sin(q[0])])
forearm = sp.Matrix([sp.cos(q[0] + q[1]), sp.sin(q[0] + q[1])])
masses = [(4, elbow / 2), (2.5, elbow + 0.2 * forearm), (payload, elbow + offset * forearm)]
L = sum(mass * (m.d(at).dot(m.d(at)) / 2 - 9.81 * at[1]) for mass, at in masses)
arm = m.lagrangian(L + 0.05 * v[0] ** 2 + 0.03 * (v[0] + v[1]) ** 2, q, v, forces=torque - friction * v)

goal = m.input("goal", simulated=[0.6 * sp.sin(m.t) - 0.2, 0.3 + 0.8 * sp.sin(1.7 * m.t)], derivatives=2)
law = ag.recipes.slotine_li(m, arm, torque, goal, bandwidth=8, damping=[25, 8], gain=2)
m.output("miss", law.error)
m.scenario("brownout", seconds=40, expect=ag.Rms(law.error, below=5e-3, after=30))
