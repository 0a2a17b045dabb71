"""One step of Fourier control, written by hand for each peer, in each way that might be its fastest.

    features = cos(x @ w + b);  weights += outer(rate * (x - goal), features);  u = weights @ features

The features' scale is folded into `rate`. Each function returns runners that start from zero weights, step
through all the samples and return the controls. Peers do not check their inputs; adaptgen's step does.
"""

from dataclasses import dataclass

import casadi
import jax
import numba
import numpy as np
from peers import Runners, compiled_runners
from scipy.linalg import get_blas_funcs


@dataclass(frozen=True)
class Problem:
    w: np.ndarray  # n by K, in radians
    b: np.ndarray
    rate: np.floating
    goal: np.floating
    samples: np.ndarray  # a row for each step


def numpy_runners(p: Problem) -> Runners:
    ger = get_blas_funcs("ger", (p.w,))

    def plain() -> np.ndarray:
        weights, controls = np.zeros_like(p.w), np.empty_like(p.samples)
        for k, x in enumerate(p.samples):
            features = np.cos(x @ p.w + p.b)
            weights += (p.rate * (x - p.goal))[:, None] * features
            controls[k] = weights @ features
        return controls

    def in_place() -> np.ndarray:
        weights, controls, features = np.zeros_like(p.w).T, np.empty_like(p.samples), np.empty_like(p.b)
        for x, u in zip(p.samples, controls, strict=True):
            np.dot(x, p.w, out=features)
            features += p.b
            np.cos(features, out=features)
            ger(p.rate, features, x - p.goal, a=weights, overwrite_a=True)
            np.dot(features, weights, out=u)
        return controls

    return {"plain": plain, "in place, with BLAS": in_place}


def jax_runners(p: Problem) -> Runners:
    def step(weights: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = jax.numpy.cos(x @ p.w + p.b)
        weights = weights + (p.rate * (x - p.goal))[:, None] * features
        return weights, weights @ features

    def step_features_once(carry: tuple[jax.Array, jax.Array], pair: jax.Array) -> tuple[object, jax.Array]:
        # Carrying the features stops XLA from computing the cosine again for each row of weights.
        weights, features = carry
        weights = weights + (p.rate * (pair[0] - p.goal))[:, None] * features
        return (weights, jax.numpy.cos(pair[1] @ p.w + p.b)), weights @ features

    zero, pairs = np.zeros_like(p.w), np.stack([p.samples, np.roll(p.samples, -1, axis=0)], axis=1)
    scan = jax.jit(lambda xs: jax.lax.scan(step, zero, xs)[1])
    carried = jax.jit(lambda xs: jax.lax.scan(step_features_once, (zero, jax.numpy.cos(xs[0, 0] @ p.w + p.b)), xs)[1])
    return {"scan": lambda: np.asarray(scan(p.samples)), "scan, features carried": lambda: np.asarray(carried(pairs))}


def numba_runners(p: Problem) -> Runners:
    n, count = p.w.shape  # constants to the compiler, as they are in generated C
    rate, goal, zero = p.rate, p.goal, p.w.dtype.type(0)

    @numba.njit(fastmath=True, error_model="numpy")
    def by_feature(w: np.ndarray, b: np.ndarray, samples: np.ndarray) -> np.ndarray:
        weights, controls = np.zeros_like(w), np.zeros_like(samples)
        for t in range(len(samples)):
            x, u = samples[t], controls[t]
            for k in range(count):
                phase = b[k]
                for i in range(n):
                    phase += w[k, i] * x[i]
                feature = np.cos(phase)
                for i in range(n):
                    weights[k, i] += rate * (x[i] - goal) * feature
                    u[i] += weights[k, i] * feature
        return controls

    @numba.njit(fastmath=True, error_model="numpy")
    def by_row(w: np.ndarray, b: np.ndarray, samples: np.ndarray) -> np.ndarray:
        weights, controls, features = np.zeros_like(w), np.zeros_like(samples), np.empty_like(b)
        for t in range(len(samples)):
            for k in range(count):
                features[k] = b[k]
            for i in range(n):
                x = samples[t, i]
                for k in range(count):
                    features[k] += w[i, k] * x
            for k in range(count):
                features[k] = np.cos(features[k])
            for i in range(n):
                increment, total = rate * (samples[t, i] - goal), zero
                for k in range(count):
                    weights[i, k] += increment * features[k]
                    total += weights[i, k] * features[k]
                controls[t, i] = total
        return controls

    rows = np.ascontiguousarray(p.w.T)
    return {"by feature": lambda: by_feature(rows, p.b, p.samples), "by row": lambda: by_row(p.w, p.b, p.samples)}


def casadi_steps(p: Problem) -> dict[str, casadi.Function]:
    n, count = p.w.shape
    x, b = casadi.MX.sym("x", n), casadi.MX.sym("b", count)
    w, weights = casadi.MX.sym("w", count, n), casadi.MX.sym("weights", count, n)
    push = float(p.rate) * (x - float(p.goal))
    features = casadi.cos(w @ x + b)
    learned = casadi.rank1(weights, 1, features, push)
    ways = {"products": (learned.T @ features, learned)}
    # CasADi's matrix product is a triple loop that gcc does not vectorise, unlike its sums and dot products.
    features = casadi.cos(sum((row * x[i] for i, row in enumerate(casadi.horzsplit(w))), b))
    rows = [row + features * push[i] for i, row in enumerate(casadi.horzsplit(weights))]
    ways["by row"] = (casadi.vertcat(*(casadi.dot(row, features) for row in rows)), casadi.horzcat(*rows))
    return {name: casadi.Function("peer_step", [x, weights, w, b], list(results)) for name, results in ways.items()}


def casadi_runners(p: Problem) -> Runners:
    runners = {}
    for name, function in casadi_steps(p).items():
        runners |= compiled_runners(name, function, p.samples, np.zeros(p.w.size, p.w.dtype), [p.w.T, p.b])
    return runners


PEERS = {"numpy": numpy_runners, "JAX": jax_runners, "numba": numba_runners, "CasADi": casadi_runners}
