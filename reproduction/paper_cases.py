"""The experiments of section 7 of the nonparametric paper, run on the shipped models and variants of them."""

import runpy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

import adaptgen as ag

if TYPE_CHECKING:
    from adaptgen.running.results import Simulation

Array = NDArray[np.float64]

CONTROL_COUNTS = (50, 200, 800)
PREDICTOR_COUNTS = (100, 250, 500, 1000, 2500)
SECONDS_BACK = (0, 0.25, 0.5, 1, 2)
SECONDS_AHEAD = (0.1, 0.5, 1, 2)


@dataclass(frozen=True)
class Run:
    """The norms that the paper plots, at every sample."""

    time: Array
    error: Array
    learned: Array
    """The size of the learned function along the path. In control, that is the input."""
    misfit: Array
    """The paper's interpolation error: the learned function less the true one, along the path."""
    diverged: bool

    @classmethod
    def of(cls, result: "Simulation", function: str = "h") -> Self:
        learned = result[f"{function}_hat"]
        vectors = np.column_stack(list(result.errors.values())), learned, learned - result[function]
        return cls(result.time, *(np.linalg.norm(each, axis=1) for each in vectors), bool(result.divergence))

    def late(self, signal: str, seconds: float) -> float:
        """The root mean square over the last `seconds`."""
        values = getattr(self, signal)[self.time >= self.time[-1] - seconds]
        return np.inf if self.diverged else float(np.sqrt(np.mean(values**2)))


def median_late(runs: Sequence[Run], signal: str, seconds: float) -> float:
    return float(np.median([run.late(signal, seconds) for run in runs]))


def median_peak(runs: Sequence[Run]) -> float:
    return float(np.median([run.learned.max() for run in runs]))


def variant(name: str, edits: dict[str, str]) -> ag.Model:
    """A shipped model with some of its text replaced, since a model file takes no arguments."""
    source = (files("adaptgen_models") / f"{name}.py").read_text("utf-8")
    for old, new in edits.items():
        if source.count(old) != 1:
            raise ag.AdaptgenError(f"the model {name} does not hold {old!r} exactly once", f"update {__file__}")
        source = source.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(source, "utf-8")
        return ag.load(path)


def set_point(seeds: int) -> dict[str, list[Run]]:
    """Section 7.1 as the paper states it."""
    return _features_and_kernel("lti_fourier", "ag.Fourier(800, length_scale=0.1, seed=0)", seeds)


def moving_target(seeds: int) -> dict[str, list[Run]]:
    """Section 7.1 on a path, where one constant cannot cancel the unknown function."""
    return _features_and_kernel("lti_kernel", "ag.Kernel(length_scale=0.1)", seeds)


def _features_and_kernel(name: str, shipped: str, seeds: int) -> dict[str, list[Run]]:
    choices = {
        f"K = {count}": [f"ag.Fourier({count}, length_scale=0.1, seed={seed})" for seed in range(seeds)]
        for count in CONTROL_COUNTS
    } | {"kernel": ["ag.Kernel(length_scale=0.1)"]}
    return {
        label: [Run.of(ag.simulate(variant(name, {shipped: features}))) for features in draws]
        for label, draws in choices.items()
    }


@dataclass(frozen=True)
class Prediction:
    by_count: dict[int, list[Run]]
    no_learning: Run
    bias: Run
    positions: dict[str, Array]
    """By sample, body and axis: the truth, and its predictions with "learning" and "no learning"."""
    wrong_behind: Array
    """The frozen field's relative error at each of SECONDS_BACK. Like what follows, a median at the largest count."""
    wrong_ahead: dict[str, Array]
    """The error of a forecast at each of SECONDS_AHEAD, as a share of how far the state moves."""

    @property
    def best(self) -> list[Run]:
        return self.by_count[max(self.by_count)]

    def power_law(self, signal: str) -> tuple[float, float]:
        """The exponent and factor of factor·K^−exponent, from a line through the logarithms of the medians."""
        medians = [median_late(runs, signal, 5) for runs in self.by_count.values()]
        slope, offset = np.polyfit(np.log(list(self.by_count)), np.log(medians), 1)
        return float(-slope), float(np.exp(offset))


def ten_bodies(seeds: int) -> Prediction:
    """Section 7.2."""
    by_count = {}
    for count in PREDICTOR_COUNTS:
        edits = [{"Fourier(2500": f"Fourier({count}", "seed=0": f"seed={seed}"} for seed in range(seeds)]
        results = [ag.simulate(variant("ten_body", each)) for each in edits]
        by_count[count] = [Run.of(result, "f") for result in results]
    first, end = results[0], results[0].time[-1]
    idle = ag.simulate("ten_body", "no_learning")
    # The symplectic kernel is I/ℓ² at zero distance, so a constant matches its gain at γ/ℓ².
    constant = {"of=f, features=features, at=x_hat": "n", "Gain(gain)": "Gain(gain / 100)"}
    bias = ag.simulate(variant("ten_body", constant))

    # The bodies ignore their predictor, so a longer run shows what a forecast should have said.
    truth = ag.simulate("ten_body", "no_learning", seconds=end + max(SECONDS_AHEAD))

    def true(signal: str, time: float) -> Array:
        return truth[signal][np.abs(truth.time - time).argmin()]

    def behind(result: "Simulation") -> list[float]:
        times = end - np.array(SECONDS_BACK)
        return [_share(result.learned.evaluate_f_hat(true("x", t)) - true("f", t), true("f", t)) for t in times]

    def ahead(result: "Simulation") -> list[float]:
        start = true("x", end)
        return [
            _share(result.learned.forecast_x_hat(start, span) - true("x", end + span), true("x", end + span) - start)
            for span in SECONDS_AHEAD
        ]

    states = {"truth": first["x"], "learning": first["x_hat"], "no learning": idle["x_hat"]}
    return Prediction(
        by_count,
        Run.of(idle, "f"),
        Run.of(bias, "f"),
        {label: x[:, :30].reshape(-1, 10, 3) for label, x in states.items()},
        np.median([behind(result) for result in results], axis=0),
        {"features": np.median([ahead(result) for result in results], axis=0), "bias": np.array(ahead(bias))},
    )


def _share(part: Array, whole: Array) -> float:
    return float(np.linalg.norm(part) / np.linalg.norm(whole))


def unstable(seeds: int, gain: float | None = None) -> dict[str, list[Run]]:
    """Section 7.3, at the paper's gains unless one is given."""

    def draws(name: str, shipped_gain: str, edits: dict[str, str]) -> list[Run]:
        edits = edits | ({shipped_gain: f"Gain({gain})"} if gain else {})
        return [Run.of(ag.simulate(variant(name, edits | {"seed=0": f"seed={seed}"}))) for seed in range(seeds)]

    return {
        "Fourier, K = 200": draws("unstable_fourier", "Gain(gain)", {}),
        "network, width 32": draws("unstable_network", "Gain(10)", {}),
        "network, width 64": draws("unstable_network", "Gain(10)", {"[32]": "[64]"}),
    }


def unadapted() -> dict[str, list[Run]]:
    """Section 7.3 with no input: with the unknown function, and without it."""
    model = ag.load("unstable_fourier")
    model.scenario("nominal", seconds=30, values={"h": 0, "gain": 1e-12})
    return {
        "no adaptation": [Run.of(ag.simulate(model, "no_adaptation"))],
        "nominal (h = 0)": [Run.of(ag.simulate(model, "nominal"))],
    }


@dataclass(frozen=True)
class Weights:
    """A row for each time, and a column for each weight."""

    time: Array
    linear: Array
    hidden: Array

    def moved(self, layer: str) -> float:
        """How far a layer ends from its start, as a share of the start's size."""
        weights = getattr(self, layer)
        return _share(weights[-1] - weights[0], weights[0])


def network_weights(stride: int = 10) -> Weights:
    """A simulation keeps no weights, so the generated numpy class is stepped through the simulated states."""
    result = ag.simulate("unstable_network")
    with tempfile.TemporaryDirectory() as folder:
        (path,) = ag.generate("unstable_network", "numpy", folder).files
        controller = runpy.run_path(str(path))["UnstableNetwork"]()
    linear, hidden, inputs = [], [], []
    for sample, (x, goal, rate) in enumerate(zip(result["x"], result["goal"], result["goal_dot"], strict=True)):
        if sample % stride == 0:
            linear.append(controller.estimates.h_hat.flatten())
            hidden.append(controller.estimates.h_hat_layer1.flatten())
        inputs.append(controller.step(x=x, goal=goal, goal_dot=rate).u)
    np.testing.assert_allclose(inputs, result["u"], atol=1e-8, err_msg="these are not the simulation's weights")
    return Weights(result.time[::stride], np.array(linear), np.array(hidden))
