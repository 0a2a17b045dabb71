"""A spatial arm of seven links, each with ten unknown inertial parameters, under Slotine and Li's law."""

import numpy as np
import sympy as sp

import adaptgen as ag

m = ag.Model("seven_link_arm", dt=0.001)

n = 7
twists = [0, -1, 1, 1, -1, 1, 1]  # of each joint's axis from the last, in quarter turns
offsets = [(0, 0, 0.33), (0, 0, 0), (0, -0.32, 0), (0.08, 0, 0), (-0.08, 0.38, 0), (0, 0, 0), (0.09, 0, 0)]
q, v, torque = m.state("q", n), m.state("v", n), m.control("torque", n)

# For each link: its mass, its mass times its centre, and its inertia about the joint (xx, xy, xz, yy, yz, zz).
true = []
for mass, centre in zip([4, 4, 3, 3, 2, 1.5, 1], np.random.RandomState(0).uniform(-0.08, 0.08, (n, 3)), strict=True):
    inertia = mass * ((0.01 + centre @ centre) * np.eye(3) - np.outer(centre, centre))
    true.append([mass, *(mass * centre), *inertia[np.triu_indices(3)]])
links = m.unknown("links", true=np.round(np.ravel(true), 5))

# Each link's motion in its own frame, from that of the link before.
spin, speed, up, height, L = sp.zeros(3, 1), sp.zeros(3, 1), sp.Matrix([0, 0, 1]), 0, 0
for i, offset in enumerate(map(sp.Matrix, offsets)):
    into = sp.rot_axis3(q[i]) * sp.rot_axis1(twists[i] * sp.pi / 2)
    height += up.dot(offset)
    spin, speed, up = into * spin + sp.Matrix([0, 0, v[i]]), into * (speed + spin.cross(offset)), into * up
    mass, *moment, xx, xy, xz, yy, yz, zz = links[10 * i : 10 * i + 10]
    inertia = sp.Matrix([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    L += mass * (speed.dot(speed) / 2 - 9.81 * height) + spin.dot(inertia * spin) / 2
    L += sp.Matrix(moment).dot(speed.cross(spin) - 9.81 * up)
arm = m.lagrangian(L, q, v, forces=torque)

goal = m.input("goal", simulated=[0.5 * (1 - sp.cos((1 + i / 4) * m.t)) for i in range(n)], derivatives=2)
law = ag.recipes.slotine_li(m, arm, torque, goal, bandwidth=8, damping=[20, 20, 10, 10, 3, 3, 2], gain=0.2)
m.output("miss", law.error)
m.scenario("sweep", seconds=20)
