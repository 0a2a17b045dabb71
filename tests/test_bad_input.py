"""Each mistake gives exit status 2 and a message with the file, the line and a remedy."""

import sys

import pytest
from support import command, edited

import adaptgen as ag
from adaptgen.cli.main import main

FEEDBACK = "kx * x + kr * r"

# The model, the text to replace, its replacement, text on the line to blame, and words of the message.
MISTAKES = [
    ("mrac", "a * x + b * u", "[x, u]", "m.ode(x,", "shape mismatch"),
    ("lti_fourier", "A * e + u - h", "A[:3, :] * e", "m.ode(x", "a vector of 3, but a vector of 5"),
    ("lti_fourier", "A * e + u - h", "e * A", "m.ode(x", "shapes do not match"),
    ("wing_rock", '"W", 6', '"W", 5', '"W", 5', "shape mismatch"),
    ("wing_rock", "ag.Gain(1)", "ag.Gain([1, 2])", "m.adapt", "2 rows"),
    ("wing_rock", "e.dot(P * e) / 2", "P * e", "m.adapt", "must be a scalar"),
    ("mrac", FEEDBACK, 'kx * sp.Symbol("y")', "m.feedback", "undeclared symbol y"),
    ("mrac", FEEDBACK, 'kx * sp.Symbol("x")', "m.feedback", "use the symbol that the declaration"),
    ("mrac", 'm.internal("xm")', 'm.internal("x")', 'internal("x")', "duplicate symbol: x"),
    ("mrac", "m.ode(xm,", "m.ode(x,", "-2 * xm", "already has its equation"),
    ("mrac", "m.ode(xm,", "m.ode(u,", "-2 * xm", "declared as control"),
    ("mrac", "m.ode(x, a * x + b * u)", "", 'm.state("x")', "state x has no equation"),
    ("lti_fourier", "m.ode(x, A * e + u - h)", "m.ode(x[0], u[0])", 'm.state("x"', "x[1] has no equation"),
    ("mrac", f"m.feedback(u, {FEEDBACK})", "", "m.control", "control u has no law"),
    ("mrac", "[kx, kr]", "[kx]", "m.estimate", "estimate kr has no law"),
    ("wing_rock", "m.adapt(W_hat,", "m.adapt(W_hat[0],", "m.adapt", "part of an estimate"),
    ("mrac", "ag.Gain(1)", "ag.Gain(-1)", "m.adapt", "not positive definite"),
    ("mrac", "ag.Gain(1)", "ag.Gain([1, 0])", "m.adapt", "not positive definite"),
    ("mrac", "ag.Gain(1)", "ag.Gain([[1, 2], [2, 1]])", "m.adapt", "not positive definite"),
    ("mrac", "ag.Gain(1)", "ag.Gain([[1, 1], [1, 1]])", "m.adapt", "not positive definite"),
    ("mrac", "ag.Gain(1)", "ag.Gain([[2, 1], [0, 2]])", "m.adapt", "not symmetric"),
    ("mrac", "ag.Gain(1)", 'ag.Gain(m.tunable("g", -1))', "m.adapt", "g = -1"),
    ("mrac", "ag.Gain(1)", "ag.Gain(1 + x**2)", "m.adapt", "not constant"),
    ("mrac", ", positive=True", "", "m.adapt", "depends on the unknown b"),
    ("mrac", "b * u", "(b + x**2) * u", "m.adapt", "depends on the unknown b"),
    ("mrac", FEEDBACK, f"{FEEDBACK} - a * x", "m.feedback", "depends on the unknown a"),
    ("mrac", FEEDBACK, f"{FEEDBACK} + m.d(r)", "m.feedback", "derivatives="),
    ("mrac", FEEDBACK, f"{FEEDBACK} + u / 2", "m.feedback", "in terms of itself"),
    ("mrac", FEEDBACK, "kx * x", "m.adapt", "does not depend on kr"),
    ("mrac", "-2 * xm", "a * xm", "m.ode(xm", "depends on the unknown a"),
    ("mrac", '"x")', '"x", measured=False)', "m.feedback", "not measured"),
    ("mrac", "e**2 / 2,", "e**2 / 2 + (kr - 4) ** 2,", "m.adapt", "adaptgen adds that term"),
    ("mrac", FEEDBACK, "kx * sp.besselj(0, x)", "m.feedback", "unsupported function besselj"),
    ("mrac", FEEDBACK, 'sp.Function("f")(x)', "m.feedback", "m.unknown_function"),
    ("mrac", FEEDBACK, "sp.Piecewise((kx, x > 0))", "m.feedback", "every case"),
    ("mrac", FEEDBACK, "sp.Piecewise((kx, r), (0, True))", "m.feedback", "r as a condition"),
    ("mrac", FEEDBACK, "sp.Piecewise((x > 1, r > 0), (0, True))", "m.feedback", "as a value"),
    ("mrac", FEEDBACK, "kx / 0", "m.feedback", "not a finite real number"),
    ("mrac", FEEDBACK, "'kx * x'", "m.feedback", "holds 'kx * x'"),
    ("mrac", FEEDBACK, "kx * y", "m.feedback", "NameError"),
    ("mrac", FEEDBACK, "kx * * x", "m.feedback", "SyntaxError"),
    ("mrac", FEEDBACK, "max(x, 1)", "m.feedback", "sp.Max"),
    ("lti_fourier", "sp.sin(z)", "np.sin(z)", "unknown_function", "use sympy's"),
    ("mrac", "e = x - xm", "raise SystemExit(0)", "raise", "SystemExit"),
    ("mrac", "dt=0.001", "dt=0", "ag.Model", "not a positive number"),
    ("mrac", "true=-1", 'true=float("nan")', '"a"', "not a finite real number"),
    ("mrac", ", true=-1", "", '"a"', "no value to simulate with"),
    ("mrac", "-2 * xm", "1e6 * xm", "m.ode(xm", "too fast"),
    ("mrac", "m.scenario", 'm.output("high", x > 1)\nm.scenario', "m.output", "Piecewise"),
    ("lti_fourier", "u - h)", "u - h + 1)", "m.ode(x", "shapes do not match"),
    ("lti_fourier", "of=h,", "of=h * m.t,", "ag.Fourier", "do not see"),
    ("mrac", "seconds=99.9", "delay=0.002", "m.scenario", "counts samples"),
    ("mrac", "seconds=99.9", 'values={"c": 1}', "m.scenario", "undeclared"),
    ("mrac", "seconds=99.9", "seconds=1e12", "m.scenario", "the limit is"),
    ("mrac", '"x")', '"x", 10**9)', "m.state", "the limit is"),
    ("mrac", "e = x - xm", "e = x\nfor _ in range(70): e = sp.sin(e)", "m.adapt", "nested more than"),
    ("lti_fourier", "Fourier(800", "Fourier(10**8", "ag.Fourier", "the limit is"),
    ("lti_fourier", "length_scale=0.1", "length_scale=0", "ag.Fourier", "not a positive number"),
    ("lti_fourier", "of=h, ", "", "ag.Fourier", "unknown function"),
]


@pytest.mark.parametrize(("model", "old", "new", "blamed", "words"), MISTAKES, ids=[case[-1] for case in MISTAKES])
def test_a_mistake_is_named_where_it_is(tmp_path, monkeypatch, capsys, model, old, new, blamed, words):
    path = edited(model, tmp_path, (old, new))
    (line,) = (number for number, text in enumerate(path.read_text().splitlines(), 1) if blamed in text)
    monkeypatch.setattr(sys, "argv", ["adaptgen", "simulate", str(path)])
    with pytest.raises(SystemExit) as stopped:
        main()
    message = capsys.readouterr().err
    assert stopped.value.code == 2
    assert message.startswith(f"error: {path}:{line}: ")
    assert words in message
    assert "\n  remedy: " in message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["verify", "no_such_model"], "wing_rock"),
        (["simulate", "mrac", "--scenario", "other"], "square_wave"),
        (["simulate", "mrac", "--seconds", "-1"], "positive"),
        (["simulate", "mrac", "--plot", "plot.bmp"], ".png"),
        (["generate", "mrac", "--target", "rust", "--out", "."], "numpy"),
    ],
)
def test_a_bad_command_line_is_explained(tmp_path, arguments, words):
    result = command(*arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert words in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "content", [b"", b"\xff\xfe\x00", b"import adaptgen as ag\na = ag.Model('a', 1)\nb = ag.Model('b', 1)"]
)
def test_a_file_that_does_not_build_one_model_is_refused(tmp_path, content):
    (tmp_path / "model.py").write_bytes(content)
    with pytest.raises(ag.ModelError, match=r"model\.py:\d"):
        ag.load(tmp_path / "model.py")


def test_a_model_built_in_python_blames_the_callers_line():
    m = ag.Model("direct", dt=1)
    m.state("x")
    with pytest.raises(ag.ModelError) as raised:
        m.state("x")
    assert (raised.value.place.file, raised.value.place.line) == (__file__, raised.tb.tb_lineno)
