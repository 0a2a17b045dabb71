"""Slotine and Li's two-link arm: its four inertial parameters are learned while it tracks."""

import sympy as sp

import adaptgen as ag

m = ag.Model("two_link_arm", dt=0.001)

q, v, torque = m.state("q", 2), m.state("v", 2), m.control("torque", 2)
a = m.unknown("a", true=[3.34, 0.97, 1.03923, 0.6], range=([3, 0.9, 0.9, 0.5], [3.7, 1.05, 1.1, 0.65]))
coupling = a[2] * sp.cos(q[1]) + a[3] * sp.sin(q[1])
kinetic = a[0] * v[0] ** 2 / 2 + a[1] * (v[0] * v[1] + v[1] ** 2 / 2) + coupling * v[0] * (v[0] + v[1])
arm = m.lagrangian(kinetic, q, v, forces=torque)

path = sp.Matrix([sp.pi / 6, sp.pi / 4]) * (1 - sp.cos(2 * sp.pi * m.t))
goal = m.input("goal", simulated=path, derivatives=2)
law = ag.recipes.slotine_li(m, arm, torque, goal, bandwidth=20, damping=100, gain=[0.03, 0.05, 0.1, 0.3])
m.output("miss", law.error)
m.scenario("swing", seconds=3)
