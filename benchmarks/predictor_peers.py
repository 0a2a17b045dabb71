"""One step of the Hamiltonian predictor, written for each peer in each way that might be its fastest.

    e = xh - x;  psi = cos(xh @ w + b);  alpha += rate * psi * ((J.T @ e) @ w)
    f = J @ (w @ (alpha * psi));  xh += dt * f - pull * e

J = [[0, I], [-I, 0]] is never multiplied out. Runners start from alpha = 0 and xh = start, and return each f.
The table w is read three times, or twice with xh and J.T @ e stacked; blocks keep it in cache between the reads.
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
    w: np.ndarray  # n by K, in radians; n is even
    b: np.ndarray
    rate: np.floating
    dt: np.floating
    pull: np.floating
    start: np.ndarray
    samples: np.ndarray  # a row for each step


def _swap(p: Problem) -> tuple[np.ndarray, np.ndarray]:
    """J @ y is sign * y[order], and J.T is -J."""
    half = len(p.w) // 2
    return np.roll(np.arange(2 * half), half), np.repeat(np.array([1, -1], p.w.dtype), half)


def numpy_runners(p: Problem) -> Runners:
    order, sign = _swap(p)

    def plain() -> np.ndarray:
        alpha, xh, outputs = np.zeros_like(p.b), p.start.copy(), np.empty_like(p.samples)
        for t, x in enumerate(p.samples):
            e = xh - x
            psi = np.cos(xh @ p.w + p.b)
            alpha += p.rate * psi * ((-sign * e[order]) @ p.w)
            outputs[t] = sign * (p.w @ (alpha * psi))[order]
            xh += p.dt * outputs[t] - p.pull * e
        return outputs

    def in_place(tables: list[np.ndarray], phases: list[np.ndarray], stacked: bool) -> np.ndarray:
        blocks = [(w, b, np.zeros_like(b), np.empty((2, len(b)), b.dtype)) for w, b in zip(tables, phases, strict=True)]
        pair, outputs, signed_rate = np.stack([p.start, p.start]), np.zeros_like(p.samples), -p.rate * sign
        xh, turned = pair
        for x, f in zip(p.samples, outputs, strict=True):
            e = xh - x
            np.multiply(signed_rate, e[order], out=turned)
            for w, b, alpha, products in blocks:
                if stacked:
                    psi, work = np.dot(pair, w, out=products)
                else:
                    psi, work = np.dot(xh, w, out=products[0]), np.dot(turned, w, out=products[1])
                psi += b
                np.cos(psi, out=psi)
                work *= psi
                alpha += work
                psi *= alpha
                f += np.dot(w, psi)
            np.multiply(sign, f[order], out=f)
            xh += p.dt * f - p.pull * e
        return outputs

    cuts = -(-p.w.nbytes // 2**19)  # half a megabyte stays in the second cache
    blocks = [np.ascontiguousarray(w) for w in np.array_split(p.w, cuts, axis=1)]
    return {
        "plain": plain,
        "in place": partial(in_place, [p.w], [p.b], stacked=False),
        "in place, in blocks": partial(in_place, blocks, np.array_split(p.b, cuts), stacked=False),
        "stacked, K by n": partial(in_place, [np.asfortranarray(p.w)], [p.b], stacked=True),
    }


def jax_runners(p: Problem) -> Runners:
    order, sign = _swap(p)

    def runner(layout: str, stacked: bool) -> Callable[[], np.ndarray]:
        w = jnp.asarray(p.w if layout == "nk" else p.w.T)

        def step(carry: tuple[jax.Array, jax.Array], x: jax.Array) -> tuple[object, jax.Array]:
            alpha, xh = carry
            e = xh - x
            pair = [xh, -p.rate * sign * e[order]]
            if stacked:
                phase, slope = jnp.einsum(f"{layout},sn->sk", w, jnp.stack(pair))
            else:
                phase, slope = (jnp.einsum(f"{layout},n->k", w, each) for each in pair)
            psi = jnp.cos(phase + p.b)
            alpha = alpha + psi * slope
            f = sign * jnp.einsum(f"{layout},k->n", w, alpha * psi)[order]
            return (alpha, xh + p.dt * f - p.pull * e), f

        return scan_runner(step, (np.zeros_like(p.b), p.start), p.samples)

    return {
        f"scan, {name}{', stacked' * stacked}": runner(layout, stacked)
        for name, layout in (("n by K", "nk"), ("K by n", "kn"))
        for stacked in (False, True)
    }


def numba_runners(p: Problem) -> Runners:
    n, count = p.w.shape  # constants to the compiler, as they are in generated C
    rate, dt, pull, zero = p.rate, p.dt, p.pull, p.w.dtype.type(0)
    order, sign = _swap(p)
    width = 512 // p.w.itemsize  # a block of 60 rows stays in the first cache

    # Each way adds w @ (alpha * psi) to `total`.
    @jit
    def by_feature(w, b, alpha, xh, turned, total):
        for k in range(count):
            phase, slope = b[k], zero
            for i in range(n):
                phase += w[k, i] * xh[i]
                slope += w[k, i] * turned[i]
            psi = np.cos(phase)
            alpha[k] += psi * slope
            weight = alpha[k] * psi
            for i in range(n):
                total[i] += w[k, i] * weight

    @jit
    def by_block(w, b, alpha, xh, turned, total):
        psi, slope = np.empty(width, b.dtype), np.empty(width, b.dtype)
        for block in range(len(w)):
            for k in range(width):
                psi[k], slope[k] = b[block, k], zero
            for i in range(n):
                position, error = xh[i], turned[i]
                for k in range(width):
                    psi[k] += w[block, i, k] * position
                    slope[k] += w[block, i, k] * error
            for k in range(width):
                psi[k] = np.cos(psi[k])
            for k in range(width):
                alpha[block, k] += psi[k] * slope[k]
                psi[k] *= alpha[block, k]
            for i in range(n):
                row = zero
                for k in range(width):
                    row += w[block, i, k] * psi[k]
                total[i] += row

    @jit
    def with_blas(w, b, alpha, xh, turned, total):
        pair = np.stack((xh, turned))
        for block in range(len(w)):
            products = pair @ w[block]
            psi = products[0]
            for k in range(width):
                psi[k] = np.cos(psi[k] + b[block, k])
            for k in range(width):
                alpha[block, k] += psi[k] * products[1, k]
                psi[k] *= alpha[block, k]
            total += w[block] @ psi

    def runner(sweep: Callable, w: np.ndarray, b: np.ndarray, unit: float = 1) -> Callable[[], np.ndarray]:
        """`unit` is what the table is counted in. In turns it holds float32 numbers, and adaptgen stores it so too."""
        unit = p.w.dtype.type(unit)

        @jit
        def run(w, b, start, samples):
            alpha, xh, outputs = np.zeros_like(b), start.copy(), np.empty_like(samples)
            turned, total = np.empty_like(xh), np.empty_like(xh)
            for t in range(len(samples)):
                for i in range(n):
                    turned[i], total[i] = -rate * sign[i] * (xh[order[i]] - samples[t, order[i]]), zero
                sweep(w, b, alpha, xh * unit, turned * unit, total)
                for i in range(n):
                    outputs[t, i] = sign[i] * unit * total[order[i]]
                    xh[i] += dt * outputs[t, i] - pull * (xh[i] - samples[t, i])
            return outputs

        return partial(run, np.ascontiguousarray(w), b, p.start, p.samples)

    # A column of zeros adds nothing to f.
    blocks = np.pad(p.w, [(0, 0), (0, -count % width)]).reshape(n, -1, width).swapaxes(0, 1)
    phases = np.pad(p.b, (0, -count % width)).reshape(-1, width)
    return {
        "by feature": runner(by_feature, p.w.T, p.b),
        "in blocks": runner(by_block, blocks, phases),
        "in blocks, float32 table": runner(by_block, (blocks / np.pi / 2).astype(np.float32), phases, 2 * np.pi),
        "in blocks, with BLAS": runner(with_blas, blocks, phases),
    }


def casadi_runners(p: Problem) -> Runners:
    n, count = p.w.shape
    x, state, b = casadi.MX.sym("x", n), casadi.MX.sym("state", count + n), casadi.MX.sym("b", count)
    alpha, xh = casadi.vertsplit(state, [0, count, count + n])

    def times_j(y: casadi.MX) -> casadi.MX:
        return casadi.vertcat(y[n // 2 :], -y[: n // 2])

    runners, e, start = {}, xh - x, np.concatenate([np.zeros_like(p.b), p.start])
    turned = -float(p.rate) * times_j(e)
    w = casadi.MX.sym("w", count, n)
    rows = casadi.horzsplit(w)
    # CasADi's matrix product is a triple loop that gcc does not vectorise, unlike its sums and dot products.
    for name, by_row in (("products", False), ("by row", True)):
        phase, slope = (sum(row * y[i] for i, row in enumerate(rows)) if by_row else w @ y for y in (xh, turned))
        psi = casadi.cos(phase + b)
        learned = alpha + psi * slope
        weight = learned * psi
        f = times_j(casadi.vertcat(*(casadi.dot(row, weight) for row in rows)) if by_row else (weight.T @ w).T)
        following = casadi.vertcat(learned, xh + float(p.dt) * f - float(p.pull) * e)
        function = casadi.Function("peer_step", [x, state, w, b], [f, following])
        runners |= compiled_runners(name, function, p.samples, start, [p.w.T, p.b])
    return runners


PEERS: dict[str, Callable[[Problem], Runners]] = {
    "numpy": numpy_runners,
    "JAX": jax_runners,
    "numba": numba_runners,
    "CasADi": casadi_runners,
}
