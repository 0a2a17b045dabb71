"""Simulations of generated code against closed forms, peers and published values."""

import control
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import sympy as sp
from designs import DESIGNS
from support import edited, numpy_controller

import adaptgen as ag


def test_mrac_ends_where_python_control_does():
    def rates(t, z, inputs, parameters):
        x, xm, kx, kr = z
        r = np.sign(np.sin(np.pi * t / 10))
        return [-x + 0.5 * (kx * x + kr * r), -2 * xm + 2 * r, -(x - xm) * x, -(x - xm) * r]

    loop = control.nlsys(rates, states=4, inputs=0)
    options = {"rtol": 1e-8, "atol": 1e-10}
    peer = control.input_output_response(loop, [0, 99.9], solve_ivp_kwargs=options).states[2:, -1]
    for precision in ("float64", "float32"):
        final = ag.simulate("mrac", precision=precision).final
        assert [final["kx"], final["kr"]] == pytest.approx(list(peer), abs=0.005)
        assert [final["kx"], final["kr"]] == pytest.approx([-1.1900, 3.1895], abs=0.005)  # its published example


def test_wing_rock_tends_to_the_continuous_law_at_first_order(tmp_path):
    W = np.array([0.8, 0.2314, 0.6918, -0.6245, 0.0095, 0.0214])
    P = scipy.linalg.solve_continuous_lyapunov(np.array([[0, 1], [-1.5, -1.3]]).T, -np.eye(2))

    def rates(t, z, r):
        (phi, p), reference, estimate = z[:2], z[2:4], z[4:]
        basis = np.array([1, phi, p, abs(phi) * p, abs(p) * p, phi**3])
        e, wanted = z[:2] - reference, r - reference.sum()
        u = wanted - 1.5 * e[0] - 1.3 * e[1] - estimate @ basis
        return [p, u + W @ basis, reference[1], wanted, *(basis * (P[1] @ e))]

    z, expected = [1.2, 1, 1.2, 1, *np.zeros(6)], []
    for start, stop, r in ((0, 15, 0), (15, 17, 1), (17, 25, 0), (25, 27, -1), (27, 40, 0)):
        times = np.arange(start, stop) + 1
        part = scipy.integrate.solve_ivp(rates, (start, stop), z, t_eval=times, args=(r,), rtol=1e-10, atol=1e-12).y.T
        z, expected = part[-1], [*expected, *part]
    gaps = []
    for dt in (0.01, 0.005, 0.0025):
        run = ag.simulate(edited("wing_rock", tmp_path, ("dt=0.01", f"dt={dt}")))
        actual = np.column_stack([run[name] for name in ("phi", "p", "phi_m", "p_m", "W_hat")])
        gaps.append(np.abs(actual[:: round(1 / dt)][1:] - expected).max())
    assert gaps[0] < 0.02
    assert [gaps[0] / gaps[1], gaps[1] / gaps[2]] == pytest.approx([2, 2], abs=0.1)
    assert np.linalg.norm(run.final["W_hat"] - W) == pytest.approx(0.96, abs=0.01)


def constant_bias(dt, gain, delay=0):
    m = ag.Model("bias", dt=dt)
    e, u = m.state("e"), m.control("u")
    m.ode(e, -2 * e + u)
    theta = m.estimate("theta", initial=1)
    m.feedback(u, theta)
    m.adapt(theta, ag.Lyapunov(e**2 / 2, error=e), geometry=ag.Gain(gain))
    m.scenario("run", seconds=8, delay=delay)
    return m


def test_a_second_order_error_follows_its_closed_form():
    run = ag.simulate(constant_bias(1e-4, 5))
    assert run["e"] == pytest.approx(np.exp(-run.time) * np.sin(2 * run.time) / 2, abs=1e-4)


def test_updating_before_the_control_raises_the_gain_limit():
    """The limit is 4/dt² = 4e6. With a sample of delay it is a/dt = 2e3, as if the control came first."""
    assert ag.simulate(constant_bias(1e-3, 3.9e6)).divergence is None
    assert ag.simulate(constant_bias(1e-3, 4.1e6)).divergence
    stable, unstable = (ag.simulate(constant_bias(1e-3, gain, delay=1))["theta"] for gain in (1.8e3, 2.2e3))
    assert abs(stable[-500:]).max() < 1 < abs(unstable[-500:]).max()


def test_the_two_link_arm_reaches_the_published_estimates():
    model = DESIGNS["arm_by_hand"]()
    model.dt = sp.Rational(1, 50_000)
    run = ag.simulate(model, seconds=3)
    assert run.final["a_hat"] == pytest.approx([0.1735, 0.6606, 1.7592, 1.3201], rel=0.01)


def test_the_lyapunov_function_falls_by_the_integral_of_its_rate():
    model = DESIGNS["full_gain"]()
    model.dt = sp.Rational(1, 20_000)
    run = ag.simulate(model)
    e, miss = run["x"] - run["xm"], np.column_stack([run["kx"] + 2, run["kr"] - 1.5])
    V = e**2 / 2 + 2 * np.einsum("ti,ij,tj->t", miss, [[0.3, 0.07], [0.07, 0.9]], miss) / 2
    assert V[-1] + scipy.integrate.trapezoid(3 * e**2, run.time) == pytest.approx(V[0], rel=1e-3)


def test_a_bank_equals_the_kernel_sum_over_its_history(tmp_path):
    controller = numpy_controller("lti_fourier", tmp_path)
    frequencies, phases = ag.Fourier(800, length_scale=0.1, seed=0).tables(5)
    states = 1.5 + np.random.default_rng(0).normal(0, 0.05, (40, 5))
    features = np.sqrt(2 / 800) * np.cos(2 * np.pi * (states @ frequencies + phases))
    expected = np.tril(features @ features.T) @ (-0.001 * 20 * (states - 1.5) / 2)
    assert np.array([controller.step(x=x).u for x in states]) == pytest.approx(expected, abs=1e-14)


def test_features_estimate_the_gaussian_kernel_with_the_known_variance():
    x, y, scales, count = np.array([0.1, 0.4]), np.array([0.3, -0.5]), np.array([0.3, 1.5]), 200
    kernel = np.exp(-(((x - y) / scales) ** 2).sum() / 2)
    estimates = []
    for seed in range(1500):
        frequencies, phases = ag.Fourier(count, scales, seed).tables(2)
        estimates.append(2 * np.cos(2 * np.pi * (np.array([x, y]) @ frequencies + phases)).prod(axis=0).mean())
    assert np.mean(estimates) == pytest.approx(kernel, abs=0.005)
    assert np.var(estimates) == pytest.approx((1 + kernel**4 / 2 - kernel**2) / count, rel=0.12)


def test_the_shipped_bank_learns_its_function_at_the_set_point():
    final = ag.simulate("lti_fourier").final
    assert final["x"] == pytest.approx([1.5] * 5, abs=1e-3)
    assert final["h_hat"] == pytest.approx([np.sin(1.5) * scipy.special.erf(1.5)] * 5, abs=5e-3)


def test_derived_laws_are_the_textbook_ones():
    law = {str(estimate): rate for estimate, rate in ag.derive(DESIGNS["log_cosh"]()).law.items()}
    x, xm, r = sp.symbols("x xm r", real=True)
    assert sp.simplify(law["kr"] + sp.tanh(x - xm) * r) == 0
    law = {str(estimate): rate for estimate, rate in ag.derive(DESIGNS["negative_input_gain"]()).law.items()}
    assert [sp.expand(law["kx"] - 2 * (x - xm) * x), sp.expand(law["kr"] - 3 * (x - xm) * r)] == [0, 0]
    # The tuning function of adaptive backstepping.
    (estimate, rate), _ = ag.derive(DESIGNS["backstepping"]()).law.items()
    z = sp.Symbol("v", real=True) + x + estimate * x**2
    assert sp.expand(rate - x**2 * (x + (1 + 2 * estimate * x) * z)) == 0


@pytest.mark.parametrize("size", [1, 3, 12])
def test_lyapunov_matrix_agrees_with_python_control(size):
    A = np.random.default_rng(size).normal(size=(size, size)) - size * np.eye(size)
    Q = np.diag(np.arange(1.0, size + 1))
    assert np.array(ag.lyapunov_matrix(A, Q), float) == pytest.approx(control.lyap(A.T, Q), abs=1e-13)
