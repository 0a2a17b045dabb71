"""The generated C on emulated cores, in packages, and under sanitizers, a fuzzer and cppcheck.

ADAPTGEN_LONG=1 gives every model a million hostile steps and cppcheck, and the snapshot reader ten minutes of fuzzing.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from learners import LEARNERS, learner
from support import STRICT, command, edited, tool

import adaptgen as ag
from adaptgen.backends import c, c_trigonometry
from adaptgen.backends.cores import CORES
from adaptgen.backends.printer import Precision
from adaptgen.design.design import design
from adaptgen.firmware.profiling import harness
from adaptgen.firmware.toolchain import MissingToolError, Toolchain
from adaptgen.firmware.vectors import probe_of
from adaptgen.model.declarations import Role
from adaptgen.model.loader import shipped_models
from adaptgen.program.builder import size_of

LONG = bool(os.environ.get("ADAPTGEN_LONG"))
QUICK_TO_CHECK = ("two_link_arm", "cruise_safety", "lti_kernel", "pendulum_id", "quadrotor_wind", "shared_budget")
DRIVERS = Path(__file__).parent / "c"
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SINGLE_ROUTINES = re.compile(
    r"mem(set|cpy)|[a-z0-9]+f|__issignalingf|__aeabi_(f(?!2d)\w+|u?[il]2f|u?idiv(mod)?|lmul|ll?s[lr]|mem\w+)"
    r"|__(u?(div|mod)|mul)[sd]i3|__gnu_thumb1_case_\w+"
)


def toolchain(core, folder, emulator=True):
    tools = Toolchain(CORES[core], folder)
    try:
        tools.require(emulator)
    except MissingToolError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(error.cause)
    return tools


def printed(designed, core="cortex-m4f", precision=Precision.FLOAT32):
    return c.print_controller(designed.step.program, precision, ["For a test."], 0.001, CORES.get(core))


@pytest.fixture(scope="module", params=shipped_models())
def shipped(request):
    return design(ag.load(request.param))


def test_it_runs_on_a_cortex_m4f_as_on_the_host(shipped, tmp_path):
    toolchain("cortex-m4f", tmp_path)
    result = ag.profile(shipped.model, samples=20 if shipped.model.name == "ten_body" else 300)
    assert (result.mismatch, result.difference < 1e-3) == (None, True)
    assert result.instructions.max >= result.instructions.median > 30
    assert result.source.startswith("scenario")


@pytest.mark.parametrize("core", CORES)
def test_it_links_without_a_warning_a_double_or_the_heap(shipped, core, tmp_path):
    tools = toolchain(core, tmp_path, emulator=False)
    objects = tools.compile(printed(shipped, core), strict=True)
    needed = {name for name in tools.symbols(objects, "--undefined-only") if not name.startswith(shipped.model.name)}
    assert [name for name in needed if not SINGLE_ROUTINES.fullmatch(name) or name in ("erf", "modf")] == []
    assert tools.run(f"{tools.prefix}size", "-t", *objects).splitlines()[-1].split()[1:3] == ["0", "0"], "tables in RAM"
    assert "dynamic" not in "".join(path.read_text() for path in tmp_path.glob("*.ci")), "a variable-length array"
    entries = (f"-Wl,--undefined={name}" for name in tools.symbols(objects, "--defined-only"))
    tools.link([*objects, *tools.compile(harness(CORES[core], probe_of(shipped)))], "firmware.elf", *entries)
    assert not {"malloc", "_sbrk", "sbrk"} & set(tools.symbols(["firmware.elf"], "--defined-only"))


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m7", "rv32imf"])
def test_the_other_cores_run_too(core, tmp_path):
    toolchain(core, tmp_path)
    assert ag.profile("two_link_arm", core, 100).mismatch is None


@pytest.mark.parametrize("name", LEARNERS)
def test_the_layout_for_a_core_computes_what_the_host_does(name, tmp_path):
    toolchain("cortex-m4f", tmp_path)
    assert ag.profile(learner(name)).difference < 1e-4


def test_the_arm_and_a_bank_are_small(tmp_path):
    toolchain("cortex-m4f", tmp_path)
    arm = json.loads(command("profile", "two_link_arm", "--mcu", "cortex-m4f", "--json").stdout)
    assert (arm["flash_bytes"] < 2500, arm["stack_bytes"] < 256, arm["ram_bytes"] < 100) == (True, True, True)
    assert 4800 < ag.profile(edited("lti_fourier", tmp_path, ("800", "200")), samples=20).flash_bytes < 8000


@pytest.mark.parametrize("core", ["cortex-m4f", "rv32imf"])
def test_the_count_is_exact_and_a_wrong_result_is_seen(core, tmp_path, monkeypatch):
    toolchain(core, tmp_path)
    plain, print_controller = ag.profile("mrac", core, 50), c.print_controller

    def changed(old, new):
        def printer(program, precision, banner, dt, core=None, kind=None):
            files = print_controller(program, precision, banner, dt, core, kind)
            assert not core or old in files["mrac.c"]
            return files | {"mrac.c": files["mrac.c"].replace(old, new)} if core else files

        monkeypatch.setattr(c, "print_controller", printer)
        return ag.profile("mrac", core, 50)

    few, many = (
        changed("    self->tick +=", f'__asm__ volatile(".rept {n}\\n nop\\n .endr"); self->tick +=') for n in (1, 101)
    )
    assert many.instructions.max - few.instructions.max == 100
    assert abs(few.instructions.max - plain.instructions.max) < 5
    assert "differs from the host" in changed("gain = 1.0f", "gain = 1.01f").mismatch


def test_a_missing_tool_and_a_model_too_large_are_named(tmp_path):
    result = command("profile", "mrac", PATH=str(tmp_path))
    assert result.returncode == 2
    assert "apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm" in result.stderr
    with pytest.raises(ag.AdaptgenError, match="bytes of flash"):
        ag.profile(edited("lti_fourier", tmp_path, ("800", "200_000")))
    with pytest.raises(ag.AdaptgenError, match="choose from: cortex-m0plus"):
        ag.generate("mrac", "c", tmp_path, mcu="z80")
    with pytest.raises(ag.AdaptgenError, match="is in float32"):
        ag.generate("mrac", "c", tmp_path, "float64", mcu="cortex-m7")


@pytest.mark.parametrize("fused", ["-ffp-contract=off", "-march=native"])
@pytest.mark.parametrize(("real", "is_host"), [("float32", False), ("float32", True), ("float64", True)])
def test_the_inline_sine_and_cosine(real, is_host, fused, tmp_path):
    functions = "\n".join(c_trigonometry.definitions({"sin", "cos"}, Precision(real), "test", is_host))
    loop = (
        "R x; while (fread(&x, sizeof x, 1, stdin)) fwrite((R[]){sin_inline(x), cos_inline(x)}, sizeof x, 2, stdout);"
    )
    includes = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "stdio", "string"))
    (tmp_path / "main.c").write_text(f"{includes}{functions}\nint main(void) {{ {loop} }}\n")
    options = ["-O2", fused, f"-DR={'float' if real == 'float32' else 'double'}"]
    subprocess.run([tool("gcc"), *options, "main.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    sizes = np.concatenate([np.linspace(0, 20, 200_001), np.geomspace(1e-30, 1e30 if is_host else 6e6, 200_000)])
    x = np.concatenate([sizes, -sizes, [np.inf, np.nan] if is_host else [7e6, -1e30, np.inf, np.nan]]).astype(real)
    found = np.frombuffer(subprocess.check_output([tmp_path / "main"], input=x.tobytes()), real).reshape(-1, 2)
    assert np.isnan(found[2 * len(sizes) :]).all()
    x, found, epsilon = x[: 2 * len(sizes)], found[: 2 * len(sizes)], np.finfo(real).eps
    errors = np.abs(found - np.column_stack([np.sin(x.astype(np.longdouble)), np.cos(x.astype(np.longdouble))]))
    assert (errors.max(axis=1) <= np.maximum(epsilon, 0 if is_host else np.spacing(np.abs(x)))).all()
    assert (errors[:, 0] <= epsilon * np.abs(x))[np.abs(x) < 1].all()
    assert np.abs(found).max() == 1


@pytest.mark.parametrize(
    ("name", "mcu"),
    [("bounded_mrac", None), ("pendulum_id", "cortex-m7"), ("hybrid_predictor", "rv32imf"), ("double_well", None)],
)
def test_the_cmake_library_builds_and_its_example_runs(name, mcu, tmp_path):
    ag.generate(name, "c", tmp_path, mcu=mcu, package="cmake")
    for step in (["-B", "build", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"], ["--build", "build"]):
        subprocess.run([tool("cmake"), *step], cwd=tmp_path, check=True, capture_output=True)
    subprocess.run([tmp_path / "build" / f"{name}_example"], check=True)
    ag.generate(name, "c", tmp_path, mcu=mcu, package="cmake", check=True)


def test_the_arduino_sketch_builds_as_cpp_and_its_self_test_can_fail(tmp_path):
    files = ag.generate("dc_motor", "c", tmp_path, mcu="cortex-m4f", package="arduino").files
    assert "name=dc_motor" in (tmp_path / "library.properties").read_text()
    (tmp_path / "main.cpp").write_text(
        "#include <cstdio>\nstruct { void begin(long) {} void println(const char *s) { puts(s); } } Serial;\n"
        "unsigned long micros() { static unsigned long now; return now += 500; }\n"
        '#include "examples/dc_motor_example/dc_motor_example.ino"\n'
        "int main() { setup(); for (int k = 0; k < 99; ++k) loop(); return controller.tick == 0; }\n"
    )

    def run():
        subprocess.run([tool("gcc"), "-Os", "-c", *(p for p in files if p.suffix == ".c")], cwd=tmp_path, check=True)
        subprocess.run(
            [tool("g++"), "-Wall", "-Werror", "-Isrc", "main.cpp", *tmp_path.glob("*.o")], cwd=tmp_path, check=True
        )
        result = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
        return result.returncode, result.stdout.strip()

    assert run() == (0, "The self-test passed.")
    step = tmp_path / "src" / "dc_motor.c"
    step.write_text(step.read_text().replace("dt = 0.001f", "dt = 0.0011f"))
    assert run() == (1, "The self-test FAILED.")


def built(designed, driver, folder, core, precision, *options, steps=0):
    model, name = designed.model, designed.step.program.name
    controls = {each: view.variable.name for each, view in designed.step.results.items() if each.role is Role.CONTROL}
    checks, sample = [], ["&in"] * bool(probe_of(designed).inputs)
    for each, member in controls.items():
        ends = (np.broadcast_to(side, each.shape).ravel() for side in each.limits or (-sp.oo, sp.oo))
        lower, upper = (
            ", ".join(str(float(end)) if end.is_number and end.is_finite else far for end in side)
            for side, far in zip(ends, ("-INFINITY", "INFINITY"), strict=True)
        )
        checks.append(
            f"check((real *)&out.{member}, {each.symbols.size}, (double[]){{{lower}}}, (double[]){{{upper}}});"
        )
    settings = {
        "NAMED(x)": f"{name}_##x",
        "real": "float" if precision is Precision.FLOAT32 else "double",
        "STEPS": steps,
        "SNAPSHOT_BYTES": f"{name.upper()}_SNAPSHOT_BYTES",
        "CONTROLS": " ".join(checks),
        "TAKE_OVER": f"{name}_take_over({', '.join(['&c', *sample, *(f'out.{each}' for each in controls.values())])})",
        "SET_INTERVAL": f"in.dt *= (real){float(model.dt)} * (draw(9) ? in.dt : 1)" * model.uneven,
    }
    sources = printed(designed, core, precision)
    sources["settings.h"] = f'#include "{name}.h"\n' + "".join(f"#define {k} {v}\n" for k, v in settings.items())
    for file, text in sources.items():
        (folder / file).write_text(text)
    units = [DRIVERS / driver, *(file for file in sources if file.endswith(".c"))]
    subprocess.run([*options, *SANITIZERS, "-I.", *units, "-lm", "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def abuse(designed, folder, core, precision):
    size = sum(size_of(each.shape) for each in (*designed.step.program.fields, *designed.step.program.constants))
    steps = min(10**6, (10**9 if LONG else 10**6) // size + 1000)
    program = built(designed, "abuse.c", folder, core, precision, tool("gcc"), "-O1" if LONG else "-O0", steps=steps)
    result = subprocess.run([program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert steps / 20 < int(result.stdout) <= steps - len(probe_of(designed).inputs)


def test_hostile_samples_give_no_bad_control(shipped, tmp_path):
    abuse(shipped, tmp_path, "cortex-m4f", Precision.FLOAT32)


@pytest.mark.parametrize("name", LEARNERS)
def test_nor_do_they_on_a_host(name, tmp_path):
    abuse(design(learner(name)), tmp_path, None, Precision.FLOAT64)


@pytest.mark.parametrize(
    ("name", "core"), [("budget", "cortex-m4f"), ("entropy", "cortex-m4f"), ("stack", None), ("budget", None)]
)
def test_the_snapshot_reader_survives_fuzzing(name, core, tmp_path):
    model, precision = learner(name), Precision.FLOAT32 if core else Precision.FLOAT64
    program = built(
        design(model), "fuzz_restore.c", tmp_path, core, precision, tool("clang"), "-O1", "-fsanitize=fuzzer"
    )
    (corpus := tmp_path / "corpus").mkdir()
    for each in Precision:
        ag.simulate(model, seconds=0.05, backend="numpy", precision=each, snapshot=corpus / each)
    length = "-max_total_time=150" if LONG else "-runs=20000"
    result = subprocess.run([program, corpus, "-seed=1", length], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert len(list(corpus.iterdir())) > 10


@pytest.mark.parametrize("name", [name for name in shipped_models() if LONG or name in QUICK_TO_CHECK])
def test_cppcheck_finds_nothing(name, tmp_path):
    sources = printed(design(ag.load(name)))
    for file, text in sources.items():
        (tmp_path / file).write_text(text)
    units = [file for file in sources if file.endswith(".c") and not file.endswith("_tables.c")]
    options = ["--enable=warning,style,performance,portability", "--std=c99", "--platform=unix32", "-q", "-D__GNUC__"]
    result = subprocess.run(
        [tool("cppcheck"), *options, "--template=gcc", *units], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout + result.stderr == ""


def test_a_name_that_arduino_defines_is_refused(tmp_path):
    with pytest.raises(ag.AdaptgenError, match="B1 is a macro"):
        ag.generate(edited("mrac", tmp_path, ('"kx"', '"B1"')), "c", tmp_path / "library", package="arduino")


def test_a_design_that_fails_in_float32_alone_is_not_timed_or_reported_as_sound(tmp_path):
    toolchain("cortex-m4f", tmp_path)
    m = ag.Model("phase", dt=0.01)
    x = m.state("x", initial=1)
    m.ode(x, (u := m.control("u")) - (h := m.unknown_function("h", x, true=sp.sin(x))))
    m.feedback(u, (h_hat := m.estimate("h_hat", of=h, features=ag.Fourier(5, length_scale=1e-9))) - x)
    m.adapt(h_hat, ag.Lyapunov(x**2 / 2, error=x))
    m.scenario("hold", seconds=1)
    assert "The count is too low" in ag.profile(m).warnings[0]
    assert "in float32 alone" in ag.report(m, out=tmp_path / "report.html").problems[0]
