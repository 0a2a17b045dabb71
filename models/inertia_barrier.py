"""A planar inertia matrix is identified by an inertial tuner, and a barrier keeps it positive definite."""

import sympy as sp

import adaptgen as ag

m = ag.Model("inertia_barrier", dt=0.002)

acceleration = m.input("acceleration", 2, simulated=[sp.sin(2 * m.t), sp.cos(3 * m.t)])
inertia = m.unknown("inertia", (2, 2), true=[[2, 0.9], [0.9, 0.5]])
torque = m.input("torque", 2, simulated=inertia * acceleration)

jx, jy, jxy = m.estimate("jx", initial=0.5), m.estimate("jy", initial=2), m.estimate("jxy")
estimated = sp.Matrix([[jx, jxy], [jxy, jy]])

# The least eigenvalue of the estimate, which is a concave function of it.
least = (jx + jy) / 2 - sp.sqrt(((jx - jy) / 2) ** 2 + jxy**2)
m.output("least_eigenvalue", least)
m.adapt(
    [jx, jy, jxy],
    ag.Regression(sp.Eq(torque, estimated * acceleration)),
    geometry=ag.Gain(3),
    inertia=ag.Inertia(0.3),
    constraint=ag.Barrier(ag.Inequalities([least >= 0.05]), rate=8),
)
m.scenario("shake", seconds=15, noise={torque: 0.05})
