"""Two drives on one belt learn four effects, each with the features that suit what is known of it."""

import sympy as sp

import adaptgen as ag

m = ag.Model("twin_drives", dt=0.005)

v, u = m.state("v", 2), m.control("u", 2)
angle = m.input("angle", simulated=2 * sp.sin(m.t / 2))
goal = m.input("goal", simulated=sp.cos(m.t / 2) * sp.ones(2, 1), derivatives=1)
load = m.unknown_function("load", angle, 2, true=sp.sin(angle) * sp.Matrix([1, 0.8]))
wear = m.unknown_function("wear", angle, true=0.5 + 0.2 * sp.cos(2 * angle))
ripple = m.unknown_function("ripple", angle, true=0.3 * sp.exp(-4 * angle**2))
seal = m.unknown_function("seal", v[1], true=0.2 * sp.tanh(3 * v[1]))
m.ode(v, u - load - wear * v - sp.Matrix([ripple, seal]))

# The load acts on both drives much alike, and friction is the speed times an unknown function of the angle.
load_hat = m.estimate("load_hat", of=load, features=ag.Fourier(16, structure=ag.Decomposable([[1, 0.9], [0.9, 1]])))
friction_hat = m.estimate("friction_hat", of=wear * v, features=ag.Fourier(16, seed=1, structure=ag.Factor(v)))
ripple_hat = m.estimate("ripple_hat", of=ripple, features=ag.RadialBasis(centers=[-1, -0.5, 0, 0.5, 1], widths=0.5))
seal_hat = m.estimate("seal_hat", of=seal, features=ag.Network([8], activation="tanh", tangent=True))

# The error shows only their sum, so none of the four need come out right by itself.
e = v - goal
m.feedback(u, m.d(goal) - 8 * e + load_hat + friction_hat + sp.Matrix([ripple_hat, seal_hat]))
for effect in (load_hat, friction_hat, ripple_hat, seal_hat):
    m.adapt(effect, ag.Lyapunov(e.dot(e) / 2, error=e), geometry=ag.Gain(20))
m.scenario("back_and_forth", seconds=60, expect=ag.Rms(e, below=0.02, after=45))
