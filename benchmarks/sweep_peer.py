"""The closed loop of models/wing_rock.py in JAX, for benchmarks/sweep.py.

It has the same sampled law, and one step of Runge-Kutta for each sample. It is spared the error estimate, the
substeps and the test for divergence. It gives the final value, the peak and the rms of each signal.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

DT, SAMPLES, KP, KD = 0.01, 4001, 1.5, 1.3
SIGNALS = ["phi", "p", "r", "u", "phi_m", "p_m", *(f"W_hat[{i}]" for i in range(6))]

_SLOPE = scipy.linalg.solve_continuous_lyapunov(np.array([[0, -KP], [1, -KD]]), -np.eye(2))[1].tolist()
# The reference model is advanced exactly, with its command held.
_HOLD = scipy.linalg.expm(DT * np.array([[0, 1, 0], [-1, -1, 1], [0, 0, 0]]))[:2].tolist()


def _basis(phi, p):
    return 1.0, phi, p, abs(phi) * p, abs(p) * p, phi**3


def _dot(left, right):
    first, *others = (a * b for a, b in zip(left, right, strict=True))
    return sum(others, first)


def _run(gain, weights, phi):
    """Vectors are tuples of scalars, so that under vmap every array runs along the runs alone.

    Stacking them took three times as long, and unrolling the scan gained nothing.
    """

    def sample(carry, r):
        (phi, p, phi_m, p_m, *estimates), _, peaks, squares = carry
        errors, basis = (phi - phi_m, p - p_m), _basis(phi, p)
        push = DT * gain * _dot(_SLOPE, errors)
        estimates = [each + push * part for each, part in zip(estimates, basis, strict=True)]
        u = r - phi_m - p_m - _dot((KP, KD), errors) - _dot(estimates, basis)
        row = [phi, p, r, u, phi_m, p_m, *estimates]
        squared = [*(each**2 for each in row), _dot(errors, errors)]

        def rate(share, slope):
            at = (phi + share * DT * slope[0], p + share * DT * slope[1]) if share else (phi, p)
            return at[1], u + _dot(weights, _basis(*at))

        slopes = [rate(0, None)]
        for share in (0.5, 0.5, 1):
            slopes.append(rate(share, slopes[-1]))
        plant = [x + DT / 6 * (a + 2 * (b + c) + d) for x, a, b, c, d in zip((phi, p), *slopes, strict=True)]
        state = [*plant, *(_dot(each, (phi_m, p_m, r)) for each in _HOLD), *estimates]
        peaks = [jnp.maximum(peak, abs(each)) for peak, each in zip(peaks, row, strict=True)]
        return (state, (phi, p, u, phi_m, p_m), peaks, jax.tree.map(jnp.add, squares, squared)), None

    times = np.arange(SAMPLES) / round(1 / DT)
    command = ((times >= 15) & (times < 17)).astype(float) - ((times >= 25) & (times < 27))
    start = ([phi, 1.0, 1.2, 1.0, *[0.0] * 6], (0.0,) * 5, [0.0] * len(SIGNALS), [0.0] * (len(SIGNALS) + 1))
    (state, last, peaks, squares), _ = jax.lax.scan(sample, start, command)
    final = [*last[:2], command[-1], *last[2:], *state[4:]]
    return jnp.asarray(final), jnp.asarray(peaks), jnp.sqrt(jnp.asarray(squares) / SAMPLES)


def compiled(devices: int, block: int) -> Callable[..., list[np.ndarray]]:
    """The runs are shared among the devices, and each goes through its own in blocks, or all at once."""

    def one(arguments):
        return _run(*arguments)

    def many(arguments):
        return jax.lax.map(one, arguments, batch_size=block) if block else jax.vmap(one)(arguments)

    if devices > 1:
        along = jax.sharding.PartitionSpec("runs")
        mesh = jax.sharding.Mesh(jax.devices()[:devices], ("runs",))
        many = jax.shard_map(many, mesh=mesh, in_specs=along, out_specs=along, check_vma=False)
    jitted = jax.jit(many)
    return lambda gain, weights, phi: [np.asarray(each) for each in jitted((gain, tuple(weights), phi))]
