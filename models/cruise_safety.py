"""Adaptive cruise control that never comes within 1.8 s of the car ahead, whatever the mass and the drag."""

import sympy as sp

import adaptgen as ag

m = ag.Model("cruise_safety", dt=0.01)

v, gap = m.state("v", initial=18), m.state("gap", initial=100)
force = m.control("force", limits=(-9000, 4000))
lead = m.input("lead", simulated=sp.Piecewise((14, m.t < 40), (sp.Min(14 + (m.t - 40), 30), True)))
mass = m.unknown("mass", true=1650, range=(1200, 2200))
rolling = m.unknown("rolling", true=160, range=(50, 400))
drag = m.unknown("drag", true=0.4, range=(0.2, 0.7))
m.ode(v, (force - rolling - drag * v**2) / mass)
m.ode(gap, lead - v)

e = v - 24
rolling_hat, drag_hat = m.estimate("rolling_hat", of=rolling), m.estimate("drag_hat", of=drag)
m.feedback(force, rolling_hat + drag_hat * v**2 - 1500 * e)
m.adapt([rolling_hat, drag_hat], ag.Lyapunov(mass * e**2 / 2, error=e), geometry=ag.Gain([50, 5e-4]))

m.safety(gap >= 1.8 * v, rate=0.5)
m.scenario("slow_car_ahead", seconds=120, expect=[gap >= 1.8 * v, ag.Rms(e, below=0.02, after=110)])
