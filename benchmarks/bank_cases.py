"""Learned functions: Fourier control, the ten-body predictor, a kernel and a network."""

import math
from functools import partial
from types import ModuleType

import fourier_peers
import kernel_peers
import network_peers
import numpy as np
import predictor_peers
from bank_model import DT, GAIN, GOAL, LENGTH_SCALE, bank_model, control_model, predictor_model
from peers import Case, Cases, cast

import adaptgen as ag

RATE = -DT * GAIN / 2  # P is I/2


def circle(steps: int, n: int, first: int = 0) -> np.ndarray:
    time = DT * np.arange(first, first + steps)[:, None]
    return GOAL + np.sin(2 * np.pi * (time + np.arange(n) / n))


def case(module: ModuleType, values: tuple, precision: str, model: ag.Model, output: str, **more: object) -> Case:
    p, exact = (module.Problem(*cast(each, *values)) for each in (precision, "float64"))
    peers = {name: runners(p) for name, runners in module.PEERS.items()}
    return Case(model, p.samples, output, peers, module.numpy_runners(exact)["plain"](), **more)


def fourier_values(n: int, count: int) -> tuple:
    w, b = (math.tau * table for table in ag.Fourier(count, length_scale=LENGTH_SCALE).tables(n))
    # The scale sqrt(2/K) enters once in the update and once in the control.
    return w, b, RATE * 2 / count, GOAL, circle(max(100, min(4000, 10_000_000 // (n * count))), n)


def fourier(n: int, count: int, precision: str) -> Case:
    return case(fourier_peers, fourier_values(n, count), precision, bank_model(n, count), "held.u")


def predictor(count: int, precision: str) -> Case:
    n, gain, k = 60, 500, 5
    features, samples = ag.Fourier(count, length_scale=10, structure="symplectic"), circle(1_000_000 // count, n)
    w, b = (math.tau * table for table in features.tables(n))
    values = (w, b, -DT * gain * 2 / count, DT, -math.expm1(-k * DT), samples[0], samples)
    return case(predictor_peers, values, precision, predictor_model(features, samples[0], gain, k), "held.f_hat")


def kernel(count: int, length_scale: float, precision: str) -> Case:
    n, steps = 5, 160
    past = circle(count, n)
    values = (past.T, RATE * (past.T - GOAL), length_scale, RATE, GOAL, circle(steps, n, count))
    model = control_model(n, ag.Kernel(length_scale, capacity=count + steps))
    return case(kernel_peers, values, precision, model, "held.u", past=past.astype(precision))


def network(width: int, precision: str) -> Case:
    n, features = 5, ag.Network([width])
    (w, v), samples = features.first_weights(n, n), GOAL + 0.1 * (circle(4000, n) - GOAL)
    values = (w, np.zeros(width), v, np.zeros(n), RATE, GOAL, samples)
    return case(network_peers, values, precision, control_model(n, features), "held.u")


CASES: Cases = {
    **{
        ("Fourier control", f"n = {n}, K = {count:,}"): partial(fourier, n, count)
        for n, count in ((2, 50), (7, 333), (5, 800), (5, 8000), (10, 5000), (30, 2000))
    },
    **{("Ten-body predictor", f"K = {count:,}"): partial(predictor, count) for count in (2500, 20_000)},
    # Most centres are out of range at the shipped model's length scale, and none at the other.
    **{
        (f"Kernel, {name}", f"{count:,} centres"): partial(kernel, count, scale)
        for name, scale, count in (("narrow", 0.1, 20_000), ("wide", 1, 2000), ("wide", 1, 20_000))
    },
    **{("Network", f"width {width}"): partial(network, width) for width in (13, 64, 640)},
}
