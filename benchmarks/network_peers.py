"""One step of a network with a hidden swish layer, written for each peer in each way that might be its fastest.

    s = rate * (x - goal);  z = x @ w + b;  d = (s @ v) * swish'(z)
    v += outer(s, swish(z));  c += s;  w += outer(x, d);  b += d;  u = v @ swish(x @ w + b) + c

Runners start from the problem's weights and return each u. All but "plain" use that the new x @ w + b is
z + (x @ x + 1) * d, which saves a product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from peers import Runners, compiled_runners, jit, scan_runner
from scipy.linalg import get_blas_funcs
from scipy.special import expit


@dataclass(frozen=True)
class Problem:
    w: np.ndarray  # n by H
    b: np.ndarray
    v: np.ndarray  # n by H
    c: np.ndarray
    rate: np.floating
    goal: np.floating
    samples: np.ndarray  # a row for each step


def numpy_runners(p: Problem) -> Runners:
    ger, axpy = get_blas_funcs(("ger", "axpy"), (p.w,))

    def plain() -> np.ndarray:
        w, b, v, c, outputs = p.w.copy(), p.b.copy(), p.v.copy(), p.c.copy(), np.empty_like(p.samples)
        for t, x in enumerate(p.samples):
            s, z = p.rate * (x - p.goal), x @ w + b
            gate = expit(z)
            d = (s @ v) * gate * (1 + z * (1 - gate))
            v += np.outer(s, z * gate)
            c += s
            w += np.outer(x, d)
            b += d
            z = x @ w + b
            outputs[t] = v @ (z * expit(z)) + c
        return outputs

    def in_place() -> np.ndarray:
        # At this size the calls are the cost: so biases are folded into the tables, and no argument has a keyword.
        first, second = np.vstack([p.w, p.b]).T, np.asfortranarray(np.column_stack([p.v, p.c]))
        outputs, lifted, hidden = np.empty_like(p.samples), np.ones_like(first[0]), np.ones_like(second[0])
        v, swish, rate, goal = second[:, :-1], hidden[:-1], float(p.rate), np.full_like(p.c, p.goal)
        for x, u in zip(p.samples, outputs, strict=True):
            lifted[:-1] = x
            e, z = x - goal, first.dot(lifted)
            gate = expit(z)
            np.multiply(z, gate, swish)
            d = e.dot(v) * (swish + gate - swish * gate)
            ger(rate, e, hidden, 1, 1, second, 1, 1, 1)
            ger(rate, d, lifted, 1, 1, first, 1, 1, 1)
            axpy(d, z, len(z), rate * float(lifted.dot(lifted)))
            np.multiply(z, expit(z), swish)
            second.dot(hidden, u)
        return outputs

    return {"plain": plain, "in place, with BLAS": in_place}


def jax_runners(p: Problem) -> Runners:
    def step(product: Callable, carry: tuple[jax.Array, ...], x: jax.Array) -> tuple[object, jax.Array]:
        w, b, v, c = carry
        s, z = p.rate * (x - p.goal), product(x, w) + b
        gate = jax.nn.sigmoid(z)
        d = product(s, v) * gate * (1 + z * (1 - gate))
        v, c = v + jnp.outer(s, z * gate), c + s
        return (w + jnp.outer(x, d), b + d, v, c), product(jax.nn.swish(z + ((x * x).sum() + 1) * d), v.T) + c

    def fusable(y: jax.Array, table: jax.Array) -> jax.Array:
        return (y[:, None] * table).sum(axis=0)

    def by_row(y: jax.Array, table: jax.Array) -> jax.Array:
        return sum(y[i] * table[i] for i in range(len(y))) if len(y) == len(p.c) else y @ table

    products = {"scan": jnp.matmul, "scan, sums": fusable, "scan, rows written out": by_row}
    return {name: scan_runner(partial(step, each), (p.w, p.b, p.v, p.c), p.samples) for name, each in products.items()}


def numba_runners(p: Problem) -> Runners:
    n, width = p.w.shape  # constants to the compiler, as they are in generated C
    rate, goal, one = p.rate, p.goal, p.w.dtype.type(1)

    @jit
    def by_unit(w, b, v, c, samples):
        w, b, v, c, outputs, s = w.copy(), b.copy(), v.copy(), c.copy(), np.empty_like(samples), np.empty_like(c)
        for t in range(len(samples)):
            x, u, square = samples[t], outputs[t], one
            for i in range(n):
                s[i] = rate * (x[i] - goal)
                c[i] += s[i]
                u[i] = c[i]
                square += x[i] * x[i]
            for j in range(width):
                z, back = b[j], one - one
                for i in range(n):
                    z += x[i] * w[j, i]
                    back += s[i] * v[j, i]
                gate = one / (one + np.exp(-z))
                d = back * gate * (one + z * (one - gate))
                b[j] += d
                moved = z + square * d
                after = moved / (one + np.exp(-moved))
                for i in range(n):
                    w[j, i] += x[i] * d
                    v[j, i] += s[i] * z * gate
                    u[i] += v[j, i] * after
        return outputs

    @jit
    def by_row(w, b, v, c, samples):
        w, b, v, c, outputs = w.copy(), b.copy(), v.copy(), c.copy(), np.empty_like(samples)
        z, d, before, after = np.empty_like(b), np.empty_like(b), np.empty_like(b), np.empty_like(b)
        for t in range(len(samples)):
            square = one
            for j in range(width):
                z[j], d[j] = b[j], 0
            for i in range(n):
                x = samples[t, i]
                square += x * x
                for j in range(width):
                    z[j] += x * w[i, j]
                    d[j] += rate * (x - goal) * v[i, j]
            # The exponentials have loops of their own, so that the rest is vectorised.
            for j in range(width):
                before[j] = np.exp(-z[j])
            for j in range(width):
                gate = one / (one + before[j])
                before[j] = z[j] * gate
                d[j] *= gate * (one + z[j] - before[j])
                b[j] += d[j]
                z[j] += square * d[j]
            for j in range(width):
                after[j] = np.exp(-z[j])
            for j in range(width):
                after[j] = z[j] / (one + after[j])
            for i in range(n):
                x = samples[t, i]
                s = rate * (x - goal)
                c[i] += s
                total = c[i]
                for j in range(width):
                    w[i, j] += x * d[j]
                    v[i, j] += s * before[j]
                    total += v[i, j] * after[j]
                outputs[t, i] = total
        return outputs

    return {
        "by unit": partial(by_unit, p.w.T.copy(), p.b, p.v.T.copy(), p.c, p.samples),
        "by row": partial(by_row, p.w, p.b, p.v, p.c, p.samples),
    }


def casadi_runners(p: Problem) -> Runners:
    n, width = p.w.shape
    start = np.concatenate([p.w.ravel(), p.b, p.v.ravel(), p.c])
    x, state = casadi.MX.sym("x", n), casadi.MX.sym("state", start.size)
    w, b, v, c = casadi.vertsplit(state, np.cumsum([0, p.w.size, width, p.v.size, n]).tolist())
    w, v, s = w.reshape((width, n)), v.reshape((width, n)), float(p.rate) * (x - float(p.goal))
    # By row, because gcc does not vectorise CasADi's matrix product.
    z = sum((row * x[i] for i, row in enumerate(casadi.horzsplit(w))), b)
    gate = 1 / (1 + casadi.exp(-z))
    d = sum(row * s[i] for i, row in enumerate(casadi.horzsplit(v))) * gate * (1 + z * (1 - gate))

    def plus_outer(table: casadi.MX, column: casadi.MX, y: casadi.MX) -> list[casadi.MX]:
        return [row + column * y[i] for i, row in enumerate(casadi.horzsplit(table))]

    rows, moved = plus_outer(v, z * gate, s), z + (casadi.sumsqr(x) + 1) * d
    hidden = moved / (1 + casadi.exp(-moved))
    u = casadi.vertcat(*(casadi.dot(row, hidden) for row in rows)) + c + s
    following = casadi.vertcat(*plus_outer(w, d, x), b + d, *rows, c + s)
    function = casadi.Function("peer_step", [x, state], [u, following])
    runners = compiled_runners("MX", function, p.samples, start)
    if start.size > 2000:  # written out, that takes minutes to compile, and cannot call a vector exp
        return runners
    return runners | compiled_runners("expanded to scalars", function.expand(), p.samples, start)


PEERS: dict[str, Callable[[Problem], Runners]] = {
    "numpy": numpy_runners,
    "JAX": jax_runners,
    "numba": numba_runners,
    "CasADi": casadi_runners,
}
