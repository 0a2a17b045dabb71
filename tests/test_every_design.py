"""The contract that every model's output keeps."""

import ast
import re
import subprocess

import numpy as np
import pytest
from designs import DESIGNS
from support import STRICT, tool

import adaptgen as ag
from adaptgen.backends import c, numpy
from adaptgen.backends.printer import Precision
from adaptgen.design.design import design
from adaptgen.model.loader import shipped_models

# The arm's mass matrix is positive definite only for some parameters, and none are declared.
NOT_PROVED = {
    "arm_by_hand": {"positive_definite": "sampled"},
    "seven_link_arm": dict.fromkeys(["mass_matrix", "positive_definite", "regressor"], "sampled"),
    # Nothing keeps their estimate of the input gain from zero.
    **{name: {"arithmetic": "undecided"} for name in ("indirect", "indirect_tracking")},
    "double_well": {"convex_loss": "undecided"},
    "no_regret_pendulum": {"closed_loop": "undecided"},
    "unstable_network": {"cancellation": "undecided", "decrease": "undecided"},
    "ten_body": {"displacement": "sampled"},
    "hybrid_predictor": {"displacement": "sampled", "intervals": "sampled"},
}
NOT_LINEARISED = {"unstable_network", "twin_drives"}
ASSUMPTIONS = {
    "lti_fourier": {"approximation"},
    "quadrotor_wind": {"approximation", "limits"},
    "dc_motor": {"limits"},
    "payload_arm": {"limits"},
    "cruise_safety": {"limits", "safety", "zero_dynamics"},
    "lti_kernel": {"kernel"},
    "unstable_fourier": {"approximation"},
    "ten_body": {"approximation", "reference_model"},
    "hybrid_predictor": {"approximation", "reference_model", "uneven_samples"},
    "curved_metric": {"geodesic", "ranges"},
    "bank_and_parameter": {"approximation"},
    "wide_bank": {"approximation", "rounding"},
    "beside_lqr": {"rounding"},
    "inertia_barrier": {"overdamped"},
    "double_well": {"noise"},
    "pendulum_id": {"data", "least_squares"},
    "wing_rock_concurrent": {"data", "consistent_loss"},
    "rbf_regression": {"no_regret"},
    "no_regret_pendulum": {"no_regret", "gate"},
    "heater_id": {"data(windowed)", "data(faded)", "least_squares", "metric"},
    "drifting_boat": {"approximation", "kernel"},
    "twin_drives": {"approximation", "backpropagation"},
}


@pytest.fixture(scope="module", params=[*shipped_models(), *DESIGNS])
def model(request):
    return DESIGNS[request.param]() if request.param in DESIGNS else ag.load(request.param)


@pytest.fixture(scope="module")
def program(model):
    return design(model).step.program


def written(printer, program, folder, precision="float64"):
    """As `generate` would, without verifying again."""
    sources = printer.print_controller(program, Precision(precision), ["For a test."], 0.001)
    for name, text in sources.items():
        (folder / name).write_text(text)
    return [folder / name for name in sources]


def test_the_argument_is_proved(model):
    claims = ag.verify(model).claims
    sampled = {claim.name: claim.verdict for claim in claims if claim.name in ("sampled_loop", "emitted_code")}
    assert sampled["emitted_code"] == "sampled"
    assert sampled.get("sampled_loop", "sampled") == ("undecided" if model.name in NOT_LINEARISED else "sampled")
    claims = [claim for claim in claims if claim.name not in (*sampled, "conclusion")]
    expected = dict.fromkeys(ASSUMPTIONS.get(model.name, ()), "assumed") | NOT_PROVED.get(model.name, {})
    assert {claim.name: claim.verdict for claim in claims if claim.verdict != "proved"} == expected
    tracks = any(adaptation.law.tracking for adaptation in model.adaptations)
    needed = {"cancellation", "decrease", "matching"} if tracks else {"descent"}
    assert needed <= {claim.name.split("(")[0] for claim in claims}


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_c_compiles_strictly_and_needs_only_libm(program, compiler, precision, tmp_path):
    units = [path for path in written(c, program, tmp_path, precision) if path.suffix == ".c"]
    subprocess.run(
        [tool(compiler), *STRICT, "-Wshadow", "-O2", "-fno-stack-protector", "-c", *units], cwd=tmp_path, check=True
    )
    listing = subprocess.check_output([tool("nm"), *tmp_path.glob("*.o")], text=True)
    symbols = re.findall(r" ([A-Za-z]) (\S+)$", listing, re.MULTILINE)
    assert not [name for kind, name in symbols if kind in "bBcCdD"], "mutable globals"
    suffix = "f" if precision == "float32" else ""
    libm = {name + suffix for name in "sin cos sincos tanh sinh asinh cosh exp log sqrt ceil".split()}  # noqa: SIM905
    needed = {name for kind, name in symbols if kind == "U" and not name.startswith(program.name)}
    assert needed <= libm | {"memset", "memcpy"}


def test_the_header_compiles_as_cpp(program, tmp_path):
    header = written(c, program, tmp_path)[0]
    subprocess.run([tool("g++"), "-x", "c++", "-Wall", "-pedantic", "-Werror", "-fsyntax-only", header], check=True)


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 2e-3)])
def test_c_and_numpy_agree_over_a_thousand_steps(model, precision, tolerance):
    tool("cc")
    seconds = float(1000 * model.dt)
    first, second = (ag.simulate(model, seconds=seconds, backend=b, precision=precision) for b in ("c", "numpy"))
    assert (first.steps, second.steps, first.backend, second.backend) == (1000, 1000, "c", "numpy")
    for name, values in first.signals.items():
        scale = 1 if precision == "float64" else max(1, np.abs(values).max())
        assert np.abs(values - second[name]).max() < tolerance * scale, name


def test_numpy_stands_alone_and_loops_over_no_array(program, tmp_path):
    (path,) = written(numpy, program, tmp_path)
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {
        getattr(n, "module", None) or n.names[0].name for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)
    }
    assert imported == {"enum", "math", "numpy", "struct", "typing", "zlib"}
    snapshots = [node for node in nodes if getattr(node, "name", "") in ("save", "restore")]
    nodes = set(nodes) - {node for each in snapshots for node in ast.walk(each)}
    counters = {node.target.id.split("_")[0] for node in nodes if isinstance(node, ast.For | ast.comprehension)}
    factorisations = {"row", "pivot", "index", "point", "squaring"}
    assert counters <= {"stage", "substep", "iteration", "attempt", "equation", "reflection", *factorisations}


def test_the_derivation_prints(model):
    assert "Update law" in str(ag.derive(model))
    latex = str(ag.derive(model, latex=True)).replace(r"\{", "").replace(r"\}", "")
    assert r"\frac{d}{dt}" in latex
    assert latex.count("{") == latex.count("}")
