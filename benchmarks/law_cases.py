"""Each family of law on a vector of estimates, or on a bank, beside the same law written for numpy and numba.

Laws that need a solver have no such peer.
"""

from functools import partial

import casadi
import numba
import numpy as np
import padasip
import sympy as sp
from peers import Case, Cases, Runners, compiled_runners, jit

import adaptgen as ag

DT, GAIN, SAMPLES, ARGUMENTS, COVARIANCE = 0.01, 2.0, 2000, 5, 1000


def chart(name: str, real: type, xp=np):
    """From the dual state to the estimate. It runs on scalars in numba, on arrays, and on CasADi's symbols."""
    bound, beta, power = real(0.05), real(0.1), real(1 / 0.3 - 1)
    least, most, sinh, size = (
        (xp.minimum, xp.maximum, xp.sinh, xp.abs) if xp is np else (xp.fmin, xp.fmax, xp.sinh, xp.fabs)
    )
    return {
        "Projection, Box": lambda z: least(most(z, -bound), bound),
        "Hypentropy": lambda z: beta * sinh(z),
        "PNorm(1.3)": lambda z: z * size(z) ** power,
    }.get(name, lambda z: z)


def polytope(theta):
    normals = np.random.RandomState(0).normal(size=(12, len(theta))).round(2)
    return ag.Inequalities(sp.Matrix(normals) * theta - sp.ones(12, 1) / 10)


ELEMENTWISE = {
    "Gradient": lambda t: {},
    "Projection, Box": lambda t: {"constraint": ag.Projection(ag.Box(-0.05, 0.05))},
    "Hypentropy": lambda t: {"geometry": ag.Mirror(ag.Hypentropy(0.1), GAIN)},
    "PNorm(1.3)": lambda t: {"geometry": ag.Mirror(ag.PNorm(1.3), GAIN)},
    "Regression": lambda t: {},
}
COUPLED = {
    "Regression, Box": ELEMENTWISE["Projection, Box"],
    "Regression, Ball": lambda t: {"constraint": ag.Projection(ag.Ball(0.1))},
    "Regression, 12 inequalities": lambda t: {"constraint": ag.Projection(polytope(t))},
    "Regression, Hypentropy": ELEMENTWISE["Hypentropy"],
    "Regression, PrimalDual": lambda t: {"constraint": ag.PrimalDual(ag.Box(-0.05, 0.05))},
    "Regression, Langevin": lambda t: {"noise": ag.Langevin(100), "geometry": ag.Gain(0.1)},
}


def build(size, bank, regression, slots):
    m = ag.Model("law", dt=DT)
    x, u, y, z = m.state("x"), m.control("u"), m.input("y"), m.input("z", ARGUMENTS if bank else size)
    ideal = m.unknown_function("h", z) if bank else m.unknown("ideal", size)
    theta = m.estimate("theta", of=ideal, features=ag.Fourier(size) if bank else None)
    learned = theta if bank else z.dot(theta)
    m.ode(x, -x + u - (ideal if bank else z.dot(ideal)))
    m.feedback(u, learned)
    objective = ag.Regression(sp.Eq(y, learned)) if regression else ag.Lyapunov(x**2 / 2, error=x)
    m.adapt(theta, objective, **{"geometry": ag.Gain(GAIN)} | slots(theta))
    return m


def peer_runners(name: str, size: int, bank: bool, samples: np.ndarray) -> dict[str, Runners]:
    real, implicit = samples.dtype.type, name == "Regression"
    w, b = (np.ascontiguousarray(2 * np.pi * table, real) for table in ag.Fourier(size).tables(ARGUMENTS))
    step, scale, zero, mapped = real(DT * GAIN), real((2 / size) ** 0.5), real(0), chart(name, real)
    one_mapped, is_clipped = jit(mapped), name == "Projection, Box"

    def arrays() -> np.ndarray:
        dual, controls = np.zeros(size, real), np.empty(len(samples), real)
        for k, row in enumerate(samples):
            phi = scale * np.cos(row[2:] @ w + b) if bank else row[2:]
            dual += ((row[1] - phi @ dual) / (1 / step + phi @ phi) if implicit else -step * row[0]) * phi
            theta = mapped(dual)
            dual = theta if is_clipped else dual
            controls[k] = phi @ theta
        return controls

    @jit
    def loops(samples: np.ndarray, w: np.ndarray, b: np.ndarray) -> np.ndarray:
        dual, phi, controls = np.zeros(size, real), np.zeros(size, real), np.empty(len(samples), real)
        for k in range(len(samples)):
            for i in range(size):
                phi[i] = b[i] if bank else samples[k, 2 + i]
            for j in range(ARGUMENTS if bank else 0):
                for i in range(size):
                    phi[i] += samples[k, 2 + j] * w[j, i]
            for i in range(size if bank else 0):
                phi[i] = scale * np.cos(phi[i])
            miss, length, total = samples[k, 1], real(1) / step, zero
            for i in range(size if implicit else 0):
                miss -= phi[i] * dual[i]
                length += phi[i] * phi[i]
            push = miss / length if implicit else -step * samples[k, 0]
            for i in range(size):
                moved = dual[i] + push * phi[i]
                theta = one_mapped(moved)
                dual[i] = theta if is_clipped else moved
                total += phi[i] * theta
            controls[k] = total
        return controls

    peers: dict[str, Runners] = {"numpy": {"arrays": arrays}, "numba": {"loops": partial(loops, samples, w, b)}}
    if not bank:
        return peers
    # Under -ffast-math CasADi's loops call glibc's vector functions, which numba does not.
    row, dual = casadi.MX.sym("row", samples.shape[1]), casadi.MX.sym("dual", size)
    table, phases = casadi.MX.sym("w", size, ARGUMENTS), casadi.MX.sym("b", size)
    phi = float(scale) * casadi.cos(sum((each * row[2 + j] for j, each in enumerate(casadi.horzsplit(table))), phases))
    push = (row[1] - casadi.dot(phi, dual)) / (1 / float(step) + casadi.dot(phi, phi))
    theta = chart(name, float, casadi)(moved := dual + phi * (push if implicit else -float(step) * row[0]))
    results = [casadi.dot(phi, theta), theta if is_clipped else moved]
    function = casadi.Function("peer_step", [row, dual, table, phases], results)
    runners = compiled_runners("by row", function, samples, np.zeros(size, real), [w.T, b])
    return peers | {"CasADi": {variant: lambda run=run: run()[:, 0] for variant, run in runners.items()}}


def law(name: str, size: int, bank: bool, precision: str) -> Case:
    random = np.random.RandomState(0)
    z = random.normal(size=(SAMPLES, ARGUMENTS if bank else size))
    exact = np.column_stack([np.sin(np.arange(SAMPLES) / 30), z @ random.normal(size=z.shape[1]) / 5, z])
    model = build(size, bank, name.startswith("Regression"), (ELEMENTWISE | COUPLED)[name])
    if name in COUPLED:
        return Case(model, exact[:400].astype(precision), "held.u")
    samples, expected = exact.astype(precision), peer_runners(name, size, bank, exact)["numpy"]["arrays"]()
    return Case(model, samples, "held.u", peer_runners(name, size, bank, samples), expected)


def fit_model(size: int, forgetting: float) -> ag.Model:
    m = ag.Model("fit", dt=0.001)
    x, y, w = m.input("x", size), m.input("y"), m.estimate("w", size)
    m.adapt(w, ag.Regression(sp.Eq(y, w.dot(x))), geometry=ag.LeastSquares(forgetting, COVARIANCE))
    return m


def fit_samples(size: int, count: int) -> np.ndarray:
    x = (random := np.random.default_rng(size)).normal(size=(count, size))
    return np.column_stack([x, x @ random.normal(size=size) + 0.1 * random.normal(size=count)])


def by_padasip(samples: np.ndarray, forgetting: float) -> np.ndarray:
    rls = padasip.filters.FilterRLS(samples.shape[1] - 1, mu=forgetting, eps=1 / COVARIANCE, w="zeros")
    return np.vstack([rls.run(samples[:, -1], samples[:, :-1])[2][1:], rls.w])


def least_squares(size: int, precision: str) -> Case:
    exact, real, forgetting = fit_samples(size, SAMPLES), np.dtype(precision).type, 0.999
    kept, first = real(forgetting), real(COVARIANCE)

    @numba.njit(fastmath=True)
    def covariance_form(samples: np.ndarray) -> np.ndarray:
        """The usual fast form. It has no guard against wind-up, bad samples or a covariance that turns indefinite."""
        p, w, gain = np.eye(size, dtype=real) * first, np.zeros(size, real), np.zeros(size, real)
        history = np.empty((len(samples), size), real)
        for k in range(len(samples)):
            scale, miss = kept, samples[k, size]
            for i in range(size):
                total = real(0)
                for j in range(size):
                    total += p[i, j] * samples[k, j]
                gain[i] = total
                scale += total * samples[k, i]
                miss -= w[i] * samples[k, i]
            share, growth = real(1) / scale, real(1) / kept
            for i in range(size):
                history[k, i] = w[i] = w[i] + gain[i] * share * miss
                for j in range(i + 1):
                    p[i, j] = p[j, i] = (p[i, j] - gain[i] * gain[j] * share) * growth
        return history

    samples = exact.astype(precision)
    peers = {"numba": {"covariance form": partial(covariance_form, samples)}}
    peers |= {"padasip": {"": partial(by_padasip, exact, forgetting)}} if precision == "float64" else {}
    return Case(fit_model(size, forgetting), samples, "estimates.w", peers, by_padasip(exact, forgetting))


CASES: Cases = {
    **{
        (name, f"{size:,} {'features' if bank else 'estimates'}"): partial(law, name, size, bank)
        for name in ELEMENTWISE
        for size, bank in ((7, False), (100, False), (1000, True))
    },
    **{(name, f"{size} estimates"): partial(law, name, size, False) for name in COUPLED for size in (7, 100)},
    **{("Least squares", f"{size} estimates"): partial(least_squares, size) for size in (3, 8, 30)},
}
