"""One step of a growing kernel sum, written for each peer in each way that might be its fastest.

    append the centre x with the coefficient rate * (x - goal)
    u = sum over the centres z of coefficient * exp(-|x - z|^2 / (2 length_scale^2))

There is room for every sample beforehand. A run overwrites only that room, so it need not copy the first centres.
JAX and CasADi have fixed shapes and sum over the empty room too: keep the samples few beside the centres.
The expanded square, |x|^2 - 2 x.z + |z|^2, loses digits when |x| is many length scales.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from peers import Runners, compiled_runners, jit, scan_runner


@dataclass(frozen=True)
class Problem:
    centers: np.ndarray  # n by N
    coefficients: np.ndarray  # n by N
    length_scale: np.floating
    rate: np.floating
    goal: np.floating
    samples: np.ndarray  # a row for each step


def _tables(p: Problem, expanded: bool = False) -> tuple[np.ndarray, np.ndarray, np.floating]:
    """Centres and coefficients with room, and the factor of the square. Expanded centres end in rows |z|^2 and 1."""
    centers = np.vstack([p.centers, (p.centers**2).sum(axis=0), np.ones_like(p.centers[0])]) if expanded else p.centers
    room = [(0, 0), (0, len(p.samples))]
    return np.pad(centers, room), np.pad(p.coefficients, room), p.centers.dtype.type(-0.5 / p.length_scale**2)


def numpy_runners(p: Problem) -> Runners:
    n, count = p.centers.shape

    def plain(centers: np.ndarray, coefficients: np.ndarray, factor: np.floating) -> np.ndarray:
        outputs = np.empty_like(p.samples)
        for t, x in enumerate(p.samples):
            end = count + t + 1
            centers[:, end - 1], coefficients[:, end - 1] = x, p.rate * (x - p.goal)
            outputs[t] = coefficients[:, :end] @ np.exp(factor * ((centers[:, :end] - x[:, None]) ** 2).sum(axis=0))
        return outputs

    def in_place(centers: np.ndarray, coefficients: np.ndarray, factor: np.floating) -> np.ndarray:
        outputs, differences, work = np.empty_like(p.samples), np.empty_like(centers), np.empty_like(centers[0])
        factors = np.full(n, factor)
        for last, (x, u) in enumerate(zip(p.samples, outputs, strict=True), count):
            centers[:, last], coefficients[:, last] = x, p.rate * (x - p.goal)
            squares = np.subtract(centers[:, : last + 1], x[:, None], out=differences[:, : last + 1])
            kernel = np.matmul(factors, np.square(squares, out=squares), out=work[: last + 1])
            np.matmul(coefficients[:, : last + 1], np.exp(kernel, out=kernel), out=u)
        return outputs

    def expanded(centers: np.ndarray, coefficients: np.ndarray, factor: np.floating) -> np.ndarray:
        outputs, probe, work = (
            np.empty_like(p.samples),
            np.full(n + 2, factor),
            np.empty(centers.shape[1], factor.dtype),
        )
        centers[n + 1] = 1
        for last, (x, u) in enumerate(zip(p.samples, outputs, strict=True), count):
            square = x @ x
            centers[:n, last], centers[n, last], coefficients[:, last] = x, square, p.rate * (x - p.goal)
            probe[:n], probe[n + 1] = -2 * factor * x, factor * square
            kernel = np.matmul(probe, centers[:, : last + 1], out=work[: last + 1])
            np.matmul(coefficients[:, : last + 1], np.exp(kernel, out=kernel), out=u)
        return outputs

    *tables, factor = _tables(p, expanded=True)
    return {
        "plain": partial(plain, *_tables(p)),
        "in place": partial(in_place, *_tables(p)),
        "expanded, n by N": partial(expanded, *tables, factor),
        "expanded, N by n": partial(expanded, *map(np.asfortranarray, tables), factor),
    }


def jax_runners(p: Problem) -> Runners:
    n, count = p.centers.shape

    def runner(expanded: bool, product: bool) -> Callable[[], np.ndarray]:
        *start, factor = _tables(p, expanded)

        def step(carry: list[jax.Array], sample: tuple[jax.Array, jax.Array]) -> tuple[object, jax.Array]:
            last, x = sample
            centers = carry[0].at[:, last].set(jnp.append(x, jnp.array([x @ x, 1], x.dtype)) if expanded else x)
            coefficients = carry[1].at[:, last].set(p.rate * (x - p.goal))
            if expanded:
                exponent = (factor * jnp.append(-2 * x, jnp.array([1, x @ x], x.dtype))) @ centers
            else:
                # Written out by row, the sum fuses with the exponential into one loop.
                exponent = factor * sum((centers[i] - x[i]) ** 2 for i in range(n))
            kernel = jnp.exp(exponent)
            return [centers, coefficients], coefficients @ kernel if product else (coefficients * kernel).sum(axis=1)

        return scan_runner(step, start, (count + np.arange(len(p.samples)), p.samples))

    return {
        f"scan{', expanded' * expanded}, {'product' if product else 'sum'}": runner(expanded, product)
        for expanded in (False, True)
        for product in (True, False)
    }


def numba_runners(p: Problem) -> Runners:
    n, count = p.centers.shape  # constants to the compiler, as they are in generated C
    rate, goal, zero = p.rate, p.goal, p.centers.dtype.type(0)
    centers, coefficients, factor = _tables(p)

    @jit
    def by_center(centers, coefficients, samples):
        outputs = np.zeros_like(samples)
        for t in range(len(samples)):
            x, u = samples[t], outputs[t]
            for i in range(n):
                centers[count + t, i], coefficients[count + t, i] = x[i], rate * (x[i] - goal)
            for k in range(count + t + 1):
                square = zero
                for i in range(n):
                    square += (centers[k, i] - x[i]) * (centers[k, i] - x[i])
                kernel = np.exp(factor * square)
                for i in range(n):
                    u[i] += coefficients[k, i] * kernel
        return outputs

    def by_row(expanded: bool) -> Callable[[], np.ndarray]:
        @jit
        def run(centers, coefficients, samples):
            outputs, kernel = np.empty_like(samples), np.empty_like(centers[0])
            for t in range(len(samples)):
                x, end, own = samples[t].copy(), count + t + 1, zero
                for i in range(n):
                    centers[i, end - 1], coefficients[i, end - 1] = x[i], rate * (x[i] - goal)
                    own += x[i] * x[i]
                if expanded:
                    centers[n, end - 1] = own
                for k in range(end):
                    square = own + centers[n, k] if expanded else zero
                    for i in range(n):
                        z = centers[i, k]
                        square += -(x[i] + x[i]) * z if expanded else (z - x[i]) * (z - x[i])
                    kernel[k] = factor * square
                for k in range(end):
                    kernel[k] = np.exp(kernel[k])
                for i in range(n):
                    total = zero
                    for k in range(end):
                        total += coefficients[i, k] * kernel[k]
                    outputs[t, i] = total
            return outputs

        return partial(run, *_tables(p, expanded)[:2], p.samples)

    return {
        "by centre": partial(by_center, centers.T.copy(), coefficients.T.copy(), p.samples),
        "by row": by_row(expanded=False),
        "by row, expanded": by_row(expanded=True),
    }


# The caller appends in place, because a CasADi function could only return a copy of the whole table.
_APPEND = """
        real *center = tables[0] + {count} + t, *coefficient = tables[1] + {count} + t, square = 0;
        for (int i = 0; i < {n}; ++i) {{
            if (t == 0) memset(coefficient + i * {room}, 0, steps * sizeof(real));
            center[i * {room}] = x[i], coefficient[i * {room}] = (real){rate!r} * (x[i] - (real){goal!r});
            square += x[i] * x[i];
        }}
        if ({expanded:d}) center[{n} * {room}] = square;
"""


def casadi_runners(p: Problem) -> Runners:
    n, count = p.centers.shape
    x, state, runners = casadi.MX.sym("x", n), casadi.MX.sym("state", 0), {}
    for name, expanded in (("direct", False), ("expanded", True)):
        centers, coefficients, factor = _tables(p, expanded)
        z, c = casadi.MX.sym("z", *centers.T.shape), casadi.MX.sym("c", *coefficients.T.shape)
        if expanded:
            # By row, because gcc does not vectorise CasADi's matrix product.
            probe, rows = float(factor) * casadi.vertcat(-2 * x, 1), casadi.horzsplit(z)[:-1]
            exponent = sum(row * probe[i] for i, row in enumerate(rows)) + float(factor) * casadi.sumsqr(x)
        else:
            exponent = float(factor) * sum((row - x[i]) ** 2 for i, row in enumerate(casadi.horzsplit(z)))
        kernel = casadi.exp(exponent)
        u = casadi.vertcat(*(casadi.dot(row, kernel) for row in casadi.horzsplit(c)))
        function = casadi.Function("peer_step", [x, state, z, c], [u, state])
        append = _APPEND.format(
            n=n, count=count, room=centers.shape[1], rate=float(p.rate), goal=float(p.goal), expanded=expanded
        )
        runners |= compiled_runners(name, function, p.samples, np.empty(0), [centers.T, coefficients.T], append)
    return runners


PEERS: dict[str, Callable[[Problem], Runners]] = {
    "numpy": numpy_runners,
    "JAX": jax_runners,
    "numba": numba_runners,
    "CasADi": casadi_runners,
}
