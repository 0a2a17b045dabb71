"""The time of one step called from Python: the compiled controller against the generated numpy class."""

import runpy
import tempfile
import timeit

import numpy as np

import adaptgen as ag
from adaptgen.backends.numpy import class_name

CALLS = {
    "mrac": "step(x=0.1, r=0.2)",
    "wing_rock": "step(phi=0.1, p=0.2, r=0.3)",
    "lti_fourier": "step(x=x)",
}


def microseconds(call: str, controller: object) -> float:
    timer = timeit.Timer(call, globals={"step": controller.step, "x": np.full(5, 1.4)})
    return min(timer.repeat(30, 1000)) * 1e3


def main() -> None:
    print(f"{'µs a call':14}{'compiled':>10}{'numpy':>10}")
    for name, call in CALLS.items():
        with tempfile.TemporaryDirectory() as folder:
            (path,) = ag.generate(name, "numpy", folder).files
            printed = runpy.run_path(str(path))[class_name(name)]()
        print(f"{name:14}{microseconds(call, ag.controller(name)):10.2f}{microseconds(call, printed):10.2f}")


if __name__ == "__main__":
    main()
