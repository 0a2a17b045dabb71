"""The design report: what it says, what it draws, and what a browser makes of it."""

import html
import json
import os
import re
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy as sp
from support import STRICT, command, edited, tool

import adaptgen as ag
from adaptgen.design.design import design
from adaptgen.program.counting import ADDITIONS, COMPARISONS, FUNCTIONS, PRODUCTS, count_operations
from adaptgen.reporting import descent_charts, signal_charts
from adaptgen.reporting.excitation_chart import excitation
from adaptgen.reporting.mathml import mathml, pieces
from adaptgen.reporting.trace import Trace

SCRIPT = "<script>document.title='ran'</script>"
AWKWARD = f'''"""=1+1 {SCRIPT} */ --> \\'\\'\\' </title></style>"""
import adaptgen as ag

m = ag.Model("=m */ </title>{SCRIPT}", dt=0.01)
x, u = m.state("{SCRIPT}", initial=1), m.control("=SUM(A1) */", limits=(-9, 9))
a = m.unknown("$a$ <img src=x onerror=alert(1)>", true=1)
m.ode(x, a * x + u)
k = m.estimate("</svg></math><b>k", of=a)
m.feedback(u, -(k + 2) * x)
m.adapt(k, ag.Lyapunov(x**2 / 2, error=x), constraint=ag.Projection(ag.Inequalities([k**2 <= 4])), when=x > -9)
m.scenario("{SCRIPT} */", seconds=2, values={{a: 1.5}}, noise={{x: 0.001}}, expect=x < 0)
'''

# Added to a copy of the page, to ask the browser about it.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)], box = each => each.getBoundingClientRect();
const inside = (each, around) => box(each).left >= box(around).left - 1 && box(each).right <= box(around).right + 1;
document.body.textContent = JSON.stringify({
    title: document.title,
    text: document.body.innerText,
    tags: [...new Set(all("*").map(each => each.localName))],
    scripts: all("script").length - 1,
    loaded: performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    stacked: all("mfrac").map(each => box(each.children[0]).bottom <= box(each.children[1]).top),
    clipped: all(".equation > span").filter(each => each.scrollWidth > each.clientWidth + 1).length,
    charts: all("svg").map(each => box(each).height),
    labels: all("svg text").map(each => each.textContent),
    stray: all("svg text").filter(each => !inside(each, each.closest("svg"))).map(each => each.textContent),
    lost: all("a").map(each => each.getAttribute("href")).filter(to => !document.querySelector(to)),
});
</script>"""


def in_browser(page, folder):
    # Without its own policy, which would stop the probe and would also hide anything that slipped through.
    unguarded, count = re.subn(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", page)
    assert count == 1
    (copy := folder / "probed.html").write_text(unguarded + PROBE, encoding="utf-8")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it does not start otherwise
    options = ["--headless", "--disable-gpu", "--no-first-run", "--window-size=1100,900", *offline, *as_root]
    dump = subprocess.run(
        [tool("chromium"), *options, f"--user-data-dir={folder / 'browser'}", "--dump-dom", copy.as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=120,
    )
    return SimpleNamespace(**json.loads(html.unescape(re.search(r"<body[^>]*>(.*)</body>", dump.stdout, re.S)[1])))


def words(report):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", report.html)).split())


def traced(model, seconds=None):
    model = ag.load(model)
    designed, run = design(model.copied()), ag.simulate(model, seconds=seconds)
    return Trace(designed, next(iter(model.scenarios.values())), run), descent_charts.ideal_values(designed)


def curves(charts):
    return {
        (panel.title, each.label): each.values for chart in charts for panel in chart.panels for each in panel.curves
    }


def test_a_browser_shows_a_whole_report_offline(tmp_path):
    tool("qemu-system-arm")
    report, profile = ag.report("cruise_safety", tmp_path / "cruise.html"), ag.profile("cruise_safety")
    assert not report.failed
    assert report.path.read_text(encoding="utf-8") == report.html
    assert not re.search(r'https?:|@import|@font-face|\bsrc=|url\((?!#)|href="(?!#)', report.html)
    assert len(ids := re.findall(r' id="([^"]*)"', report.html)) == len(set(ids))

    seen = in_browser(report.html, tmp_path)
    assert (seen.scripts, seen.loaded, seen.overflow, seen.clipped, seen.stray, seen.lost) == (0, 0, 0, 0, [], [])
    assert seen.stacked and all(seen.stacked), "fractions are typeset"
    assert len(seen.charts) >= 8 and min(seen.charts) > 150
    assert {"force", "limits", "rolling_hat", "ideal", "Q", "V", "least"} <= set(seen.labels)
    for claim in report.verification.claims:
        assert f"{claim.verdict}\t{claim.name}\t{claim.detail}" in seen.text
    headings = [line for line in str(ag.derive("cruise_safety")).splitlines() if line[:1].isalpha()]
    assert all(seen.text.count(f"\n{heading.replace(' -', ' −')}\n") == 1 for heading in headings)
    for expected in (
        "2 of 2 expectations met",
        "float32 error",
        "Time of a step",
        f"{profile.flash_bytes:,}",
        "m.safety(gap",
    ):
        assert expected in seen.text


@pytest.fixture
def awkward(tmp_path):
    (path := tmp_path / "awkward.py").write_text(AWKWARD)
    return path


def test_awkward_names_stay_text_in_html(awkward, tmp_path):
    model, report = ag.load(awkward), ag.report(awkward, tmp_path / "report.html")
    seen = in_browser(report.html, tmp_path)
    assert (seen.scripts, seen.loaded, seen.stray) == (0, 0, [])
    assert "img" not in seen.tags
    assert seen.title == f"{model.name}: design report"
    assert all(text in seen.text for text in (model.description, *model.declarations, *model.scenarios))
    assert {"=SUM(A1) */", "</svg></math><b>k"} <= set(seen.labels)
    for shown in (model, ag.derive(model), report.verification, ag.simulate(model), report):
        assert not re.search("<script|<img|<b>k", shown._repr_html_())


def test_awkward_names_stay_text_in_source_and_tables(awkward, tmp_path):
    files = {path.suffix: path for path in ag.build(awkward, tmp_path / "build").files}
    subprocess.run([tool("gcc"), *STRICT, "-fsyntax-only", files[".c"]], check=True)
    code = re.sub(r"/\*.*?\*/", "", files[".c"].read_text() + files[".h"].read_text(), flags=re.S)
    assert "<script>" not in code and "SUM(A1)" not in code
    lines = files[".py"].read_text().splitlines()
    exec("\n".join(lines), {})
    assert all("<script>" not in line.partition("#")[0] for line in lines)
    assert files[".csv"].read_text().partition("\n")[0] == f"time,{SCRIPT},'=SUM(A1) */,</svg></math><b>k"
    assert ag.load(ag.new(tmp_path / "twin", awkward)).description == ag.load(awkward).description
    assert ag.controller(awkward).to_control().ninputs == 1


def test_a_refuted_design_that_diverges_gets_its_report_and_fails(tmp_path):
    path = edited("mrac", tmp_path, ("true=0.5, positive", "true=-0.5, positive"), ("seconds=99.9", "seconds=20"))
    done = command("report", path, "--out", tmp_path / "bad.html")
    assert done.returncode == 1 and "Traceback" not in done.stderr and "Warning" not in done.stderr
    assert "declared_signs is refuted" in done.stderr and "square_wave diverged" in done.stderr
    page = (tmp_path / "bad.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Needs attention", "<b>Fails at</b> b = -0.5", "bounds nothing", "<svg"))


def test_what_cannot_be_measured_is_said(tmp_path, monkeypatch):
    m = ag.Model("scale", dt=0.1)
    x, y, k = m.input("x"), m.input("y"), m.estimate("k")
    m.adapt(k, ag.Regression(sp.Eq(y, 1e60 * k * x)), geometry=ag.LeastSquares())
    report = ag.report(m, out := tmp_path / "scale.html")
    assert not report.failed
    for expected in ("None is declared", "random inputs", "does not fit in float32", "Not measured"):
        assert expected in words(report)
    assert "x has no value to simulate with" in ag.report(m, out, seconds=1).problems[0]

    monkeypatch.setenv("CC", "no-such-compiler")
    m.scenario("ones", seconds=0.1, values={x: 1, y: 1})
    assert all(text in words(ag.report(m, out)) for text in ("generated numpy", "no float32", "was not compiled"))


def test_bad_requests_are_refused_and_nothing_is_overwritten(tmp_path):
    (theirs := tmp_path / "theirs.html").write_text(content := "<!DOCTYPE html>\n<p>Generated by adaptgen, I hear")
    for options, cause in (
        ({"out": theirs}, "adaptgen did not write it"),
        ({"out": tmp_path}, "adaptgen did not write it"),
        ({"out": tmp_path / "report.pdf"}, "end it in .html"),
        ({"out": tmp_path / "new.html", "scenario": "none"}, "choose from: square_wave"),
        ({"out": tmp_path / "new.html", "seconds": -1}, "positive"),
    ):
        with pytest.raises(ag.AdaptgenError, match=cause):
            ag.report("mrac", **options)
    assert theirs.read_text() == content and list(tmp_path.iterdir()) == [theirs]


def test_v_starts_at_its_value_by_hand_and_falls_as_the_proof_says():
    trace, ideal = traced("mrac", 20)
    drawn = curves([*descent_charts.lyapunov(trace, ideal), *signal_charts.estimates(trace, ideal)])
    assert (drawn["kx", "ideal"][0], drawn["kr", "ideal"][0]) == (-2, 4)
    v, q = drawn["V", ""], drawn["Q", ""]
    assert v[0] == pytest.approx(0.5 * (2**2 + 4**2) / 2)
    assert v[0] - v[-1] == pytest.approx(np.trapezoid(4 * q, trace.time), rel=2e-3)  # dV/dt = −2e²


def test_v_of_a_mirror_law_is_the_relative_entropy():
    shares = np.array([0.125, 0.625, 0.25])
    v = curves(descent_charts.lyapunov(*traced("mixture_weights", 5)))["V", ""]
    assert v[0] == pytest.approx(shares @ np.log(3 * shares) / 40, rel=1e-6)


def test_moving_limits_are_drawn_with_the_time_spent_on_them():
    trace, _ = traced("payload_arm", 20)
    (chart,) = signal_charts.control(trace)
    assert {tuple(np.unique(each.values)) for each in chart.panels[0].curves[1:]} == {(-60, -36), (36, 60)}
    assert re.fullmatch(r"torque is at a limit for \d\d\.\d% of the run\.", chart.caption)


def test_excitation_has_the_known_eigenvalues_and_names_what_is_left_open():
    m = ag.Model("waves", dt=0.01)
    phi = m.input("phi", 3, simulated=[sp.sin(2 * sp.pi * m.t), 3 * sp.cos(2 * sp.pi * m.t), sp.sin(2 * sp.pi * m.t)])
    theta = m.estimate("theta", 3)
    m.adapt(theta, ag.Regression(sp.Eq(m.input("y", simulated=phi[0]), theta.dot(phi))))
    m.scenario("turning", seconds=32)
    (chart,) = excitation(traced(m)[0])
    drawn = curves([chart])
    assert np.allclose(drawn["theta", "largest"], 4.5) and np.allclose(drawn["theta", "median"], 1)
    assert "2 of 3 directions, and leaves open theta[0] - theta[2]" in chart.caption


def test_operations_are_counted_as_by_hand():
    counts = count_operations(design(ag.load("mrac")).step.program, capped=True)
    # Six values are tested for being finite, and `frozen` once for each branch. The two laws share dt·gain·error.
    assert counts == {ADDITIONS: 6, PRODUCTS: 10, COMPARISONS: 8}
    assert count_operations(design(ag.load("lti_fourier")).step.program, capped=True)[FUNCTIONS] == 800
    solved = design(ag.load("inertia_barrier")).step.program
    assert count_operations(solved, capped=True).total() > 10 * count_operations(solved, capped=False).total()


def read_back(node):
    """MathML as Python, with only the grouping that a reader would see."""
    parts = list(map(read_back, node))
    forms = {"mfrac": "(({})/({}))", "msup": "{}**({})", "msub": "{}{}", "msubsup": "{}{}**({})", "mspace": "*"}
    if node.tag == "msqrt":
        return f"sqrt({''.join(parts)})"
    if parts[:1] == ["|"]:
        return f"Abs({''.join(parts[1:-1])})"
    signs = {"−": "-", "·": "*", "×": "*", "π": "pi", "min": "Min", "max": "Max"}
    return forms[node.tag].format(*parts) if node.tag in forms else signs.get(node.text, node.text) or "".join(parts)


@pytest.mark.parametrize("seed", range(4))
def test_typeset_mathematics_reads_back_as_the_same_function(seed):
    random, names = np.random.RandomState(seed), ["x", "gain", "w[0]", "w[1]"]
    leaves = [*sp.symbols(names, real=True) * 2, sp.pi, *map(sp.S, "-1 2 -1/2 2/3 3/1000000 -17/10".split())]  # noqa: SIM905
    joins = [sp.Add, sp.Add, sp.Mul, sp.Mul, lambda a, b: a - b, lambda a, b: a / (b**2 + 1), lambda a, b: -a * b**3]
    joins += [
        lambda a, b: a * sp.sin(b),
        lambda a, b: a / sp.sqrt(abs(b) + 1),
        lambda a, b: sp.Min(a, b, evaluate=False),
    ]

    def grown(depth):
        if not depth:
            return leaves[random.randint(len(leaves))]
        return joins[random.randint(len(joins))](grown(depth - 1), grown(depth - 1))

    point = dict(zip(names, random.uniform(0.5, 1.5, 4), strict=True))
    known = {"sqrt": np.sqrt, "sin": np.sin, "Abs": abs, "Min": min, "Max": max, "pi": np.pi}
    known |= {re.sub(r"\W", "", name): value for name, value in point.items()}
    for expression in (grown(depth) for depth in (1, 2, 3, 4) * 4):
        exact = float(expression.xreplace({symbol: point[symbol.name] for symbol in expression.free_symbols}))
        for markup in (mathml(expression), "".join(pieces(expression))):
            written = read_back(ElementTree.fromstring(f"<math>{markup}</math>"))
            assert eval(written, known) == pytest.approx(exact, rel=1e-3, abs=1e-4), expression


@pytest.mark.skipif(not os.environ.get("ADAPTGEN_ALL_REPORTS"), reason="a few minutes; set ADAPTGEN_ALL_REPORTS=1")
@pytest.mark.parametrize("name", [each.name for each in ag.models()])
def test_every_shipped_model_has_a_report(name, tmp_path):
    report = ag.report(name, tmp_path / "report.html")
    assert report.failed == (name == "unstable_fourier")
    assert len(report.html) < 1e6 and "does not record" not in report.html
    seen = in_browser(report.html, tmp_path)
    assert (seen.overflow, seen.clipped, seen.stray) == (0, 0, [])
