"""Three settings chase their own targets under one budget, which a multiplier enforces from a start outside it."""

import sympy as sp

import adaptgen as ag

m = ag.Model("shared_budget", dt=0.01)

target = m.input("target", 3, simulated=[2, 1, 0.2 + sp.Heaviside(m.t - 10)])
budget = m.tunable("budget", 2, positive=True)
setting = m.estimate("setting", 3, initial=1.5)
m.output("spent", sum(setting))
m.adapt(
    setting,
    ag.Loss((setting - target).dot(setting - target) / 2),
    geometry=ag.Gain(2),
    constraint=ag.PrimalDual(ag.Inequalities([sum(setting) <= budget, -setting]), gain=5),
)
m.scenario("step", seconds=20)
