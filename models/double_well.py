"""Langevin learning hops between the two minima of a loss, and spends more of its time in the deeper one."""

import adaptgen as ag

m = ag.Model("double_well", dt=0.002)

theta = m.estimate("theta", initial=-1)
m.adapt(
    theta,
    ag.Loss((theta**2 - 1) ** 2 - theta / 4),
    geometry=ag.Gain(1),
    constraint=ag.Projection(ag.Box(-1.2, 1.2)),
    noise=ag.Langevin(beta=3, seed=0),
)
m.scenario("explore", seconds=200)
