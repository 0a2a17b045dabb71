"""Position control of a DC motor with unknown inertia, friction and load, designed without its armature's lag."""

import sympy as sp

import adaptgen as ag

m = ag.Model("dc_motor", dt=0.001)

R, L, K = 1.2, 0.001, 0.05  # a 24 V motor: ohm, henry, and N·m/A or V·s/rad
angle, speed, current = m.state("angle"), m.state("speed"), m.state("current", measured=False)
voltage = m.control("voltage", limits=(-24, 24))
goal = m.input("goal", simulated=5 * (2 - sp.cos(3 * m.t) - sp.cos(8 * m.t)), derivatives=2)
inertia = m.unknown("inertia", true=4e-4, positive=True)  # kg·m², with the load's
viscous, coulomb, load = m.unknown("viscous", true=2e-4), m.unknown("coulomb", true=0.015), m.unknown("load", true=0.06)
drag = viscous * speed + coulomb * sp.tanh(speed / 0.5) + load

# The design takes the current to settle at once. It really takes L/R, which is about one sample.
settled = (voltage - K * speed) / R
m.ode([angle, speed], [speed, (K * settled - drag) / inertia])
m.ode(current, (settled - current) * R / L)

gains = [4e-7, 4e-5, 0.05, 0.05]  # for the four unknowns in turn, scaled to what each multiplies
ag.recipes.feedback_linearisation(m, angle, voltage, goal, bandwidth=20, k=0.02, initial={inertia: 1e-4}, gain=gains)
m.output("miss", angle - goal)

lagging = {speed: (K * current - drag) / inertia}
m.scenario("armature", seconds=20, odes=lagging)
m.scenario("load_step", seconds=20, odes=lagging, values={load: 0.06 + 0.1 * sp.Heaviside(m.t - 10)})
m.scenario("as_designed", seconds=20)
