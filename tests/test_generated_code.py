"""The generated controller, used as firmware and scripts use it."""

import platform
import re
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import sympy as sp
from designs import DESIGNS
from support import ROOT, STRICT, command, edited, numpy_controller, run_firmware, tool

import adaptgen as ag
from adaptgen.backends import c_elementary
from adaptgen.backends.printer import Precision


@pytest.mark.parametrize("model", ["mrac", "wing_rock"])
@pytest.mark.parametrize("target", ["c", "numpy"])
def test_the_committed_examples_are_current(model, target):
    """`make generated` refreshes them."""
    assert ag.generate(model, target, ROOT / "generated" / model, check=True).files


def test_one_step_by_hand_in_both_targets(tmp_path):
    kx, kr = -0.001 * 2 * 2, -0.001 * 2 * 3
    expected = [0, kx * 2 + kr * 3, kx, 3 * (1 - np.exp(-0.002))]
    main = """
        static mrac_instance c;
        mrac_init(&c);
        mrac_inputs in = {.x = 2, .r = 3};
        mrac_outputs out;
        mrac_status status = mrac_step(&c, &in, &out);
        printf("%d %.17g %.17g %.17g", status - MRAC_OK, out.u, c.estimates.kx, c.internals.xm);
    """
    assert run_firmware("mrac", tmp_path, main) == pytest.approx(expected, rel=1e-12)
    c = numpy_controller("mrac", tmp_path)
    out = c.step(x=2, r=3)
    assert [out.status, out.u, c.estimates.kx, c.internals.xm] == pytest.approx(expected, rel=1e-12)


def rooted_bank():
    m = ag.Model("rooted", dt=0.01)
    x, u = m.state("x", 2), m.control("u", 2)
    h = m.unknown_function("h", x, 2)
    known = x.applyfunc(sp.sqrt)
    m.ode(x, u + h - known)
    h_hat, bias = m.estimate("h_hat", of=h, features=ag.Fourier(20)), m.estimate("bias", 2)
    m.feedback(u, known - x - h_hat - bias)
    m.adapt([h_hat, bias], ag.Lyapunov(x.dot(x), error=x))
    return m


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("sample", "status"), [("NAN", 1), ("INFINITY", 1), ("-1", 2), ("1e30", 2)])
def test_a_bad_sample_holds_the_control_and_changes_nothing(tmp_path, precision, sample, status):
    main = f"""
        static rooted_instance c, before;
        rooted_inputs good = {{{{1, 2}}}}, bad = {{{{1, {sample}}}}};
        rooted_outputs first, out;
        rooted_init(&c);
        rooted_step(&c, &good, &first);
        memcpy(&before, &c, sizeof c);
        printf("%d ", rooted_step(&c, &bad, &out));
        before.telemetry.rejected = before.telemetry.rejected_in_a_row = 1;
        printf("%d %d %d", memcmp(&before, &c, sizeof c), memcmp(&first, &out, sizeof out), out.u[0] != 0);
    """
    assert run_firmware(rooted_bank(), tmp_path, main, precision) == [status, 0, 0, 1]
    c = numpy_controller(rooted_bank(), tmp_path, precision)
    first, weights = c.step(x=[1, 2]), c.estimates.h_hat.copy()
    out = c.step(x=[1, float(sample)])
    assert (out.status, c.tick, out.u.dtype) == (status, 1, precision)
    assert (out.u == first.u).all()
    assert (c.estimates.h_hat == weights).all()


@pytest.mark.parametrize(("precision", "status"), [("float32", 2), ("float64", 0)])
def test_an_argument_too_large_for_the_phases_is_rejected(tmp_path, precision, status):
    main = """
        static rooted_instance c; rooted_inputs in = {{1, 1e8}}; rooted_outputs out;
        rooted_init(&c); printf("%d", rooted_step(&c, &in, &out));
    """
    assert run_firmware(rooted_bank(), tmp_path, main, precision) == [status]
    assert numpy_controller(rooted_bank(), tmp_path, precision).step(x=[1, 1e8]).status == status


@pytest.mark.parametrize("model", ["lti_fourier", "wide_bank"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_gcc_vectorises_the_cosine_without_masks_or_pragmas(tmp_path, model, precision):
    """A select or a branch in the pass stops gcc on any processor older than AVX-512."""
    if platform.system() != "Linux":
        pytest.skip("gcc may be another name for clang here")
    step = ag.generate(DESIGNS[model]() if model in DESIGNS else model, "c", tmp_path, precision).files[1]
    report = subprocess.check_output([tool("gcc"), "-O3", "-fopt-info-vec-optimized=stdout", "-c", step], cwd=tmp_path)
    lines = step.read_text().splitlines()
    call = max(number for number, line in enumerate(lines) if "= cos_turns(" in line)
    loop = max(number for number in range(call) if "for (int lane" in lines[number])
    assert re.search(rf":{loop + 1}:\d+: optimized: loop vectorized".encode(), report)


@pytest.mark.parametrize(
    ("term", "status"),
    [
        (lambda h, r: h * (r + 1) / abs(r + 1), 0),
        (lambda h, r: sp.Piecewise((h + sp.log(r), r > 0), (0, True)), 0),
        (lambda h, r: sp.Piecewise((h + sp.log(r), r < 0), (0, True)), 2),
        (lambda h, r: h / (r + 1), 2),
        (lambda h, r: sp.tanh(h * sp.sqrt(r)) / (1 + h**2), 2),
    ],
)
def test_weights_move_exactly_when_the_sample_is_accepted(tmp_path, term, status):
    m = ag.Model("guarded", dt=0.01)
    x, u, r = m.state("x"), m.control("u"), m.input("r")
    h = m.unknown_function("h", x)
    h_hat = m.estimate("h_hat", of=h, features=ag.Fourier(10))
    m.ode(x, u + h)
    m.feedback(u, -x - h_hat)
    m.output("y", term(h_hat, r))
    m.adapt(h_hat, ag.Lyapunov(x**2, error=x))
    c = numpy_controller(m, tmp_path)
    assert (c.step(x=1, r=-1).status, c.estimates.h_hat.any()) == (status, status == 0)


def test_numpy_keeps_no_array_that_its_caller_holds(tmp_path):
    m = ag.Model("echo", dt=1)
    m.output("y", m.input("x", 2))
    c, x = numpy_controller(m, tmp_path), np.array([1.0, 2.0])
    c.step(x=x).y[0] = 7
    x[1] = 8
    assert c.step(x=[np.nan, 0]).y.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"x has shape \(3,\)"):
        c.step(x=[1, 2, 3])


def test_tunables_change_at_run_time(tmp_path):
    m = ag.Model("scaled", dt=1)
    m.output("y", m.input("x") / m.tunable("k", 2))
    main = """
        scaled_instance c; scaled_inputs in = {6}; scaled_outputs out;
        scaled_init(&c);
        scaled_step(&c, &in, &out); printf("%g ", out.y);
        c.tunables.k = 3;
        scaled_step(&c, &in, &out); printf("%g", out.y);
    """
    assert run_firmware(m, tmp_path, main) == [3, 2]
    c = numpy_controller(m, tmp_path)
    c.tunables.k = 3
    assert c.step(x=6).y == 2
    c.tunables.k = 0
    assert c.step(x=6).status.name == "BAD_RESULT"


def test_derivatives_of_norms_are_finite_at_rest(tmp_path):
    m = ag.Model("drag", dt=1)
    v = m.input("v", 2, derivatives=1)
    m.output("y", m.d(v * v.norm()) + m.d(v * abs(v[0])))
    assert numpy_controller(m, tmp_path).step(v=[0, 0], v_dot=[1, 1]).y.tolist() == [0, 0]
    main = """
        drag_instance c; drag_inputs in = {{0, 0}, {1, 1}}; drag_outputs out;
        drag_init(&c);
        printf("%d ", drag_step(&c, &in, &out)); printf("%g", out.y[0]);
    """
    assert run_firmware(m, tmp_path, main) == [0, 0]
    assert numpy_controller(m, tmp_path).step(v=[3, 4], v_dot=[1, 0]).y == pytest.approx([12.8, 6.4])


def test_float32_time_does_not_drift(tmp_path):
    m = ag.Model("clock", dt=0.001)
    m.output("now", m.t)
    main = """
        clock_instance c; clock_inputs in = {0}; clock_outputs out;
        clock_init(&c);
        for (long k = 0; k <= 3600000; ++k) clock_step(&c, &in, &out);
        printf("%.9g", (double)out.now);
    """
    assert run_firmware(m, tmp_path, main, "float32") == [3600]


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only"])
def test_fast_math_is_refused(flag):
    source = ROOT / "generated" / "mrac" / "mrac.c"
    result = subprocess.run([tool("gcc"), flag, "-fsyntax-only", source], capture_output=True, text=True)
    assert result.returncode
    assert "checks for NaN" in result.stderr


@pytest.mark.parametrize(("precision", "bound"), [(Precision.FLOAT64, 5e-16), (Precision.FLOAT32, 3e-7)])
def test_the_inline_cosine_has_a_small_relative_error(tmp_path, precision, bound):
    near_zeros = 0.25 + np.outer([-1, 1], np.logspace(-7, -2, 40)).ravel()
    far = np.array([-1, 1]) * (0.5 / float(np.finfo(precision).eps) - 1.5)
    turns = np.concatenate([np.random.default_rng(0).uniform(-50, 50, 3000), near_zeros, far]).astype(precision)
    (helper,) = c_elementary.definitions({"cos_turns"}, precision, "test")
    calls = "".join(f'printf("%.17g ", (double)cos_turns({value!r}));' for value in turns.tolist())
    (tmp_path / "cos.c").write_text(f"#include <math.h>\n#include <stdio.h>\n{helper}\nint main(void) {{ {calls} }}")
    subprocess.run([tool("gcc"), "-std=c99", "cos.c", "-lm", "-o", "cos"], cwd=tmp_path, check=True)
    values = np.array(subprocess.check_output([tmp_path / "cos"]).split(), float)
    expected = np.array([float(mpmath.cospi(2 * mpmath.mpf(value))) for value in turns.tolist()])
    assert np.abs(values / expected - 1).max() < bound


@pytest.mark.parametrize("flags", [[], ["-DTEST_USE_LIBM"]])
@pytest.mark.parametrize("precision", list(Precision))
def test_the_inline_exponential_and_power_are_accurate(tmp_path, precision, flags):
    random, epsilon = np.random.default_rng(0), np.finfo(precision).eps
    x, bases = (values.astype(precision) for values in (random.uniform(-80, 80, 500), 10 ** random.uniform(-6, 6, 500)))
    helpers = "\n".join(c_elementary.definitions({"exp_inline", "pow_inline"}, precision, "test"))
    calls = [
        *(f"exp_inline({v!r})" for v in [*x.tolist(), -1e30, 1e30]),
        *(f"pow_inline({v!r}, 2.25)" for v in [*bases.tolist(), 0]),
    ]
    includes = "".join(f"#include <{header}.h>\n" for header in ("math", "stdint", "stdio", "string"))
    prints = "".join(f'printf("%.17g ", (double){call});' for call in calls)
    (tmp_path / "exp.c").write_text(f"{includes}{helpers}\nint main(void) {{ {prints} }}")
    subprocess.run([tool("gcc"), "-std=c99", *flags, "exp.c", "-lm", "-o", "exp"], cwd=tmp_path, check=True)
    grown, ends, powers, zero = np.split(
        np.array(subprocess.check_output([tmp_path / "exp"]).split(), float), [500, 502, -1]
    )
    assert np.abs(grown / np.exp(x.astype(float)) - 1).max() < 2 * epsilon
    assert 0 < ends[0] < 1e-37 < 1e37 < ends[1] < np.inf
    # The logarithm's rounding is magnified by its own size, which is up to 31 here.
    assert np.abs(powers / bases.astype(float) ** 2.25 - 1).max() < 40 * epsilon
    assert zero < 1e-37


def test_libm_can_replace_the_inline_cosine(tmp_path):
    main = """
        static rooted_instance c; rooted_inputs in = {{1, 2}}; rooted_outputs out;
        rooted_init(&c); rooted_step(&c, &in, &out); printf("%.17g", out.h_hat[0]);
    """
    inline = run_firmware(rooted_bank(), tmp_path, main)
    assert run_firmware(rooted_bank(), tmp_path, main, flags=["-DROOTED_USE_LIBM"]) == pytest.approx(inline, rel=1e-13)
    assert b"cos" in subprocess.check_output([tool("nm"), "-u", tmp_path / "main"])


def test_the_step_does_not_grow_with_the_bank(tmp_path):
    lines = []
    for count in (7, 800, 20_000):
        path = edited("lti_fourier", tmp_path, ("Fourier(800", f"Fourier({count}"))
        header, step, tables, _ = ag.generate(path, "c", tmp_path).files
        lines.append([len(file.read_text().splitlines()) for file in (header, step)])
        assert tables.stat().st_size > count * 6 * 5
    assert lines[0] == lines[1] == lines[2]


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_true_values_and_scenarios_never_reach_the_source(tmp_path, target):
    changes = ("true=-1", "true=-1.2345"), ("true=0.5", "true=0.75"), ("99.9", "5"), ("/ 10", "/ 7")
    ag.generate("mrac", target, tmp_path)
    assert ag.generate(edited("mrac", tmp_path, *changes), target, tmp_path, check=True).files


def test_the_same_model_gives_the_same_bytes(tmp_path):
    for name in ("arm_by_hand", "beside_lqr", "bank_and_parameter", "hostile_names"):
        model = tmp_path / f"{name}_model.py"
        model.write_text(f"from designs import DESIGNS\nm = DESIGNS[{name!r}]()")
        ag.generate(DESIGNS[name](), "c", tmp_path / name)
        arguments = ("generate", model, "--target", "c", "--out", tmp_path / name, "--check")
        result = command(*arguments, PYTHONHASHSEED="123", PYTHONPATH=str(ROOT / "tests"))
        assert result.returncode == 0, result.stderr


def test_a_name_may_be_that_of_a_package_s_guard(tmp_path):
    m = ag.Model("rig", dt=0.01)
    m.output("RIG_SELFTEST_H", m.input("x"))
    ag.generate(m, "c", tmp_path, package="cmake")
    subprocess.run([tool("gcc"), *STRICT, "-c", "rig_selftest.c"], cwd=tmp_path, check=True)


def test_a_model_s_file_hides_no_module_that_numpy_imports(tmp_path):
    m = ag.Model("platform", dt=0.01)
    m.output("y", m.input("x"))
    (path,) = ag.generate(m, "numpy", tmp_path).files
    subprocess.run([sys.executable, path], check=True)


def test_awkward_names_become_distinct_identifiers(tmp_path):
    model = DESIGNS["hostile_names"]()
    model.description = 'Ends a comment */ and a string """ and a line \\'
    c = numpy_controller(model, tmp_path)
    inputs = dict.fromkeys(("q_dot", "t", "errno_", "in_", "v_1_1", "v"), 0)
    out = c.step(q_dot_2=1.5, **inputs)
    assert (out.int_, c.tunables.lambda_, c.tunables.lambda_2, c.estimates.theta) == (-3, 0.1, 2, 0)
    main = """
        hostile_names_instance c; hostile_names_inputs in = {.q_dot_2 = 1.5}; hostile_names_outputs out;
        hostile_names_init(&c); hostile_names_step(&c, &in, &out); printf("%g", out.int_);
    """
    assert run_firmware(model, tmp_path, main) == [-3]


def test_a_constant_that_float32_cannot_hold_is_refused(tmp_path):
    m = ag.Model("big", dt=1)
    m.output("y", 1e45 * m.input("x"))
    with pytest.raises(ag.AdaptgenError, match="does not fit in float32"):
        ag.generate(m, "c", tmp_path, "float32")
