"""Arbitrary expressions through lowering and both printers, against sympy's own evaluation."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tool

import adaptgen as ag
from adaptgen.algebra.calculus import total_derivative
from adaptgen.program.builder import Builder
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import ProgramError
from adaptgen.program.statements import Assign
from adaptgen.scalar.jacobian import jacobian

UNARY = [
    *(sp.sin, sp.cos, sp.tan, sp.atan, sp.tanh, sp.asinh, sp.erf, sp.erfc, sp.Abs, sp.sign, sp.sinc, sp.sech),
    *(sp.floor, sp.ceiling, sp.Heaviside, lambda a: -a, lambda a: a / 3, lambda a: 0.3 - a),
    *(lambda a, power=power: (1 + a**2) ** power for power in (-3, -1, -0.5, 0.5, 1.5, 2, 0.3)),
    *(lambda a, f=f: f(sp.sin(a) / 2) for f in (sp.asin, sp.acos, sp.atanh, sp.exp, sp.sinh, sp.cosh)),
    *(lambda a: sp.log(2 + a**2), lambda a: sp.acosh(2 + a**2), lambda a: a**3, lambda a: sp.Mod(a, 0.7)),
]
BINARY = [
    *(lambda a, b: a + b, lambda a, b: a - 2 * b, lambda a, b: a * b, lambda a, b: a / (2 + sp.cos(b))),
    *(sp.Max, sp.Min, lambda a, b: sp.atan2(a, 1 + b**2), lambda a, b: 2 ** sp.sin(a) * b),
    lambda a, b: sp.Piecewise((a, sp.Piecewise((a, b < 0), (b, True)) > 0.2), (b, True)),
    lambda a, b: sp.Piecewise((a, (a > b) & (b < 0.4)), (2, (a <= -0.3) | ~(b < 0.9)), (b, True)),
]


def random_outputs(seed):
    """A model whose outputs mix elementwise work, matrix products and irregular cells."""
    random = np.random.RandomState(seed)
    size = random.choice([1, 2, 3, 5, 8])
    m = ag.Model("random", dt=1)
    values = {}

    def declare(name, shape):
        value = random.uniform(-1.5, 1.5, shape).round(4) + 1e-5
        symbols = m.input(name, simulated=value)
        values.update(zip(np.ravel(symbols), np.ravel(value).tolist(), strict=True))
        return sp.Matrix(np.array(symbols, object).reshape(shape or 1))

    x, y, M, scalar = declare("x", (size,)), declare("y", (size,)), declare("M", (size, size)), declare("s", ())[0]

    def pick(options):
        return options[random.randint(len(options))]

    def vector(depth):
        if not depth:
            shuffled = sp.Matrix([pick([*x, *y, scalar, 0, 2]) for _ in x])
            return pick([x, y, x, y, M[:, -1], M[0, :].T, x[::-1, :], shuffled, sp.ones(size, 1) * scalar])
        a, b = vector(depth - 1), vector(random.randint(depth))
        numbers = sp.Matrix(random.randint(-2, 3, (size, size)) * (random.rand(size, size) < pick([0.3, 1])))
        function = pick(BINARY)
        return pick(
            [
                lambda: a.applyfunc(pick(UNARY)),
                lambda: sp.Matrix([pick(UNARY)(cell) for cell in a]),
                lambda: sp.Matrix([function(p, q) for p, q in zip(a, b, strict=True)]),
                lambda: numbers * a + b,
                lambda: pick([M, M.T]) * a * pick([1, -2, scalar]),
                lambda: a * b.dot(x) + numbers[:, 0],
            ]
        )()

    outputs = {"v": vector(2), "w": vector(2), "outer": vector(1) * vector(1).T + M, "total": vector(1).dot(vector(1))}
    for name, expression in outputs.items():
        m.output(name, expression)
    return m, outputs, values


@settings(max_examples=15)
@given(st.integers(0, 2**31))
def test_random_arrays_evaluate_as_sympy_does(seed):
    tool("cc")
    m, outputs, values = random_outputs(seed)
    point = {symbol: sp.Float(value, 30) for symbol, value in values.items()}
    for backend in ("c", "numpy"):
        final = ag.simulate(m, seconds=1, backend=backend).final
        for name, expression in outputs.items():
            expected = np.array(sp.sympify(expression).xreplace(point).evalf(20), float).ravel()
            assert np.ravel(final[name]) == pytest.approx(expected, rel=1e-9, abs=1e-9), (backend, name)


@pytest.mark.parametrize("backend", [None, "numpy"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
def test_every_function_means_what_it_does_in_sympy(backend, precision, tolerance):
    m = ag.Model("functions", dt=1)
    xs, y = [-2.3, -0.6, 0, 0.45, 1.9], -0.35
    x, other = m.input("x", simulated=xs), m.input("y", simulated=y)
    functions = [*(lambda a, b, f=f: f(a) for f in UNARY), *BINARY]
    for number, function in enumerate(functions):
        m.output(f"f{number}", [function(cell, other) for cell in x])
    final = ag.simulate(m, seconds=1, backend=backend, precision=precision).final
    for number, function in enumerate(functions):
        expected = [float(function(sp.Rational(str(value)), sp.Rational(str(y)))) for value in xs]
        assert final[f"f{number}"] == pytest.approx(expected, abs=tolerance), function(x[0], other)


@given(st.sampled_from(UNARY), st.sampled_from(BINARY), st.sampled_from(UNARY))
def test_both_ways_to_differentiate_agree_with_a_difference_quotient(outer, combine, inner):
    m = ag.Model("slopes", dt=1)
    x, y = m.input("x"), m.input("y")
    expression = m.d(outer(combine(inner(x * y + x), y)) * x, 0)
    point, step = {x: sp.Float("0.3712", 40), y: sp.Float("-0.8123", 40)}, sp.Float("1e-15", 40)
    quotient = (expression.xreplace(point | {x: point[x] + step}) - expression.xreplace(point)) / step
    by_casadi = jacobian([expression], [x, y])[0].get(x, sp.S.Zero)
    by_chain_rule = total_derivative(expression, lambda symbol: sp.Integer(int(symbol == x)))
    for slope in (by_casadi, by_chain_rule):
        assert float(slope.xreplace(point)) == pytest.approx(float(quotient.evalf(30)), rel=1e-8, abs=1e-10)


def test_a_product_that_overwrites_its_operand_goes_through_a_temporary():
    builder = Builder(Namespace())
    x, A = builder.variable("x", (3,)), builder.variable("A", (3, 3))
    with builder.when(x[0]):
        builder.assign(x, x * 2)
        builder.assign(x, A @ x)
    (block,) = builder._block
    assert [s.target.variable.name for s in block.body if isinstance(s, Assign)] == ["x", "x_new", "x"]
    with pytest.raises(ProgramError):
        builder.assign(x, A)
