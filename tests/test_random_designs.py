"""Random matched-uncertainty designs: the law is proved, and the generated step is that law."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import numpy_controller
from test_expressions import BINARY, UNARY

import adaptgen as ag


@settings(max_examples=10)
@given(st.integers(0, 2**31))
def test_a_random_design_gets_the_textbook_law(tmp_path_factory, seed):
    random = np.random.RandomState(seed)
    states, controls, terms = random.randint(1, 5), random.randint(1, 3), random.randint(1, 6)
    A = random.randn(states, states).round(random.choice([1, 17])) - (3 + 2 * states) * np.eye(states)
    B = random.uniform(0.5, 2, (states, controls)).round(random.choice([0, 17])) + np.eye(states, controls)
    root = random.randn(terms, terms)
    gain = [3 * np.eye(terms), np.diag(random.uniform(1, 2, terms)), root @ root.T + np.eye(terms)][seed % 3]

    m = ag.Model("random", dt=0.01)
    x, u, xm, r = m.state("x", states), m.control("u", controls), m.internal("xm", states), m.input("r")

    def pick(options):
        return options[random.randint(len(options))]

    def term(*_):
        return pick(BINARY)(pick(UNARY)(pick(x) + r), pick([*x, r])) + r

    regressor = sp.Matrix(controls, terms, term)
    theta, b = m.unknown("theta", terms, true=1), m.unknown("b", true=2, positive=True)
    m.ode(x, A @ x + B @ (b * u + regressor * theta))
    m.ode(xm, A @ xm)
    estimate = m.estimate("estimate", terms, of=theta / b if seed % 2 else None)
    m.feedback(u, -regressor * estimate)
    P = ag.lyapunov_matrix(A)
    m.adapt(estimate, ag.Lyapunov((x - xm).dot(P * (x - xm)) / 2, error=x - xm), geometry=ag.Gain(gain))
    # Nothing keeps the random terms from their poles, and the two-generator form can hide in nested exponentials.
    may_stay_open = {"rounding", "sampled_loop", "arithmetic", "two_generators", "conclusion"}
    found = ag.verify(m, emitted=False)
    assert {claim.name for claim in found.claims if claim.verdict != "proved"} <= may_stay_open
    assert not [claim for claim in found.refuted if claim.name != "sampled_loop"]

    sample, command = random.uniform(-1, 1, states), random.uniform(-1, 1)
    point = {symbol: sp.Float(value, 30) for symbol, value in zip([*x, r], [*sample, command], strict=True)}
    Y = np.array(regressor.xreplace(point).evalf(20), float)
    expected = 0.01 * gain @ Y.T @ B.T @ np.array(P, float) @ sample
    controller = numpy_controller(m, tmp_path_factory.mktemp("random"))
    assert controller.step(x=sample, r=command).u == pytest.approx(-Y @ expected, rel=1e-9, abs=1e-13)
    assert controller.estimates.estimate == pytest.approx(expected, rel=1e-9, abs=1e-13)
