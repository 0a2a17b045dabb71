"""Excitation, information, regret and permanence, against closed forms and plain numpy."""

import numpy as np
import pytest
import scipy.optimize

import adaptgen as ag
from adaptgen.analysis.excitation import classify

TIME = np.arange(20_000) * np.pi / 500
CIRCLE = np.column_stack([np.sin(TIME), np.cos(TIME)])
# Longley's x1 to x6, from the NIST Statistical Reference Datasets.
LONGLEY = np.array(
    [
        [83, 234289, 2356, 1590, 107608, 1947],
        [88.5, 259426, 2325, 1456, 108632, 1948],
        [88.2, 258054, 3682, 1616, 109773, 1949],
        [89.5, 284599, 3351, 1650, 110929, 1950],
        [96.2, 328975, 2099, 3099, 112075, 1951],
        [98.1, 346999, 1932, 3594, 113270, 1952],
        [99, 365385, 1870, 3547, 115094, 1953],
        [100, 363112, 3578, 3350, 116219, 1954],
        [101.2, 397469, 2904, 3048, 117388, 1955],
        [104.6, 419180, 2822, 2857, 118734, 1956],
        [108.4, 442769, 2936, 2798, 120445, 1957],
        [110.8, 444546, 4681, 2637, 121950, 1958],
        [112.6, 482704, 3813, 2552, 123366, 1959],
        [114.2, 502601, 3931, 2514, 125368, 1960],
        [115.7, 518173, 4806, 2572, 127852, 1961],
        [116.9, 554894, 4007, 2827, 130081, 1962],
    ]
)


def normal(*shape, seed=0):
    return np.random.RandomState(seed).normal(size=shape)


def printed(values, digits):
    return np.char.mod(f"%.{digits}g", values).astype(float)


def test_a_gramian_over_one_period_of_a_circle_is_pi():
    windows = ag.gramian(CIRCLE, 2 * np.pi, dt=np.pi / 500)
    assert windows.shape == (19_001, 2, 2)
    assert np.abs(windows - np.pi * np.eye(2)).max() < 1e-12
    assert ag.gramian(CIRCLE, time=TIME) == pytest.approx(20 * np.pi * np.eye(2), abs=1e-9)
    result = ag.excitation(CIRCLE, window=2 * np.pi, time=TIME)
    assert (result.kind, result.level, result.window) == ("persistent", pytest.approx(np.pi), pytest.approx(2 * np.pi))


def test_windows_over_uneven_samples_of_several_equations():
    rows, time = normal(60, 2, 3), np.cumsum(normal(60, seed=1) ** 2)
    steps = np.append(np.diff(time), time[-1] - time[-2])
    terms = np.einsum("k,kei,kej->kij", steps, rows, rows)
    starts = time[time + 5 <= time[-1] + steps[-1]]
    expected = [terms[(time >= start) & (time < start + 5)].sum(axis=0) for start in starts]
    assert ag.gramian(rows, 5, time=time) == pytest.approx(np.array(expected))


def test_a_loud_past_does_not_hide_a_quiet_window():
    assert ag.gramian([1e9] * 5 + [1e-3] * 5, 2)[-1].item() == pytest.approx(2e-6)


@pytest.mark.parametrize("units", [(1, 1), (1e-9, 1e6)])
@pytest.mark.parametrize(
    ("rows", "kind", "flat"),
    [
        (CIRCLE, "persistent", []),
        (CIRCLE * np.exp(-TIME / 5)[:, None] + 1e-4 * normal(20_000, 2), "finite", []),
        (np.column_stack([np.ones(20_000), TIME > 60]), "finite", []),
        (CIRCLE * [1, 0], "partial", ["b"]),
        (CIRCLE * 0, "none", ["a", "b"]),
    ],
)
def test_kinds_of_excitation_from_samples_and_from_blocks(rows, kind, flat, units):
    rows, dt = rows * units, TIME[1]
    blocks = np.split(rows, np.arange(1, 200) ** 2 // 2)
    roots = [np.linalg.qr(block * dt**0.5, mode="r") for block in blocks]
    for result in (ag.excitation(rows, ["a", "b"], dt=dt), classify(roots, [len(b) * dt for b in blocks], ["a", "b"])):
        assert (result.kind, result.unidentified) == (kind, flat)
        assert (result.level > 0) == (not flat)


def test_the_level_is_the_least_eigenvalue():
    found = ag.excitation(CIRCLE, time=TIME)
    assert found.window < 1
    assert found.level == pytest.approx((found.window - np.sin(found.window)) / 2, rel=1e-3)
    burst = CIRCLE * (np.arange(20_000) < 1000)[:, None]
    assert ag.excitation(burst, time=TIME).level == pytest.approx(np.pi)
    assert ag.excitation(np.eye(2)).kind == "finite"


def test_poorly_conditioned_data_is_still_identified():
    assert ag.unidentified(np.column_stack([np.ones(16), LONGLEY])) == []
    assert ag.unidentified(np.vander(np.linspace(0, 1000, 200), 8)) == []
    repeated = np.column_stack([np.ones(16), LONGLEY, LONGLEY[:, 2] + LONGLEY[:, 3]])
    assert ag.unidentified(repeated, list("oabcdefg")) == ["c + d - g"]


@pytest.mark.parametrize("digits", [6, 9, 17])
@pytest.mark.parametrize("seed", range(5))
def test_combinations_are_named_through_rounding(digits, seed):
    x, y, z, w = normal(4, 300, seed=seed)
    rows = printed(np.column_stack([w, 2 * x, x, 0 * x, 1e6 * y, z, y - z / 4]), digits)
    for root in (rows, np.linalg.qr(rows, mode="r")):
        assert ag.unidentified(root, list("wabcdef")) == ["a - 2*b", "c", "d - 2.5e+05*e - 1e+06*f"]
        assert ag.identified(root, list("wabcdef")) == ["w", "a + 0.5*b", "d + 4e-06*e", "d + 1e-06*f"]


def test_fewer_samples_than_estimates():
    assert ag.unidentified([[1, 1, -3]]) == ["theta[0] + 0.3333*theta[2]", "theta[1] + 0.3333*theta[2]"]
    assert ag.identified([[1, 1, -3]], list("abc")) == ["a + b - 3*c"]


def test_fisher_information_and_its_criteria():
    rows, covariance = normal(40, 2, 3), np.array([[2, 0.5], [0.5, 1]])
    expected = sum(row.T @ np.linalg.solve(covariance, row) for row in rows)
    assert ag.fisher_information(rows, covariance) == pytest.approx(expected)
    assert ag.fisher_information(rows, [2, 3]) == pytest.approx(ag.gramian(rows / [[2], [3]]))
    criteria, values = ag.design_criteria(expected), np.linalg.eigvalsh(expected)
    assert (criteria.a, criteria.d, criteria.e) == pytest.approx((sum(1 / values), sum(np.log(values)), values[0]))
    singular = ag.design_criteria(ag.fisher_information(normal(2, 3)))
    assert (singular.a, singular.d, singular.e) == (np.inf, -np.inf, 0)


@pytest.mark.parametrize("rank", [2, 4])
def test_mutual_information_is_the_sum_over_the_recursion(rank):
    rows, prior = normal(50, 4), normal(4, rank, seed=1) @ normal(4, rank, seed=1).T
    covariance, total = prior, 0
    for row in rows:
        spread = covariance @ row
        total += np.log1p(row @ spread / 0.3**2) / 2
        covariance = covariance - np.outer(spread, spread) / (0.3**2 + row @ spread)
    assert ag.mutual_information(rows, 0.3, prior) == pytest.approx(total)


@pytest.mark.parametrize(
    ("within", "options"),
    [
        (None, {}),
        (ag.Box([-1, 0.5, -np.inf], [1, 0.5, 0]), {"bounds": [(-1, 1), (0.5, 0.5), (None, 0)]}),
        (
            ag.Ball(1, center=[1, 0, 0]),
            {"constraints": {"type": "ineq", "fun": lambda v: 1 - sum((v - [1, 0, 0]) ** 2)}},
        ),
        (ag.Ball(100), {}),
    ],
)
def test_regret_is_against_the_best_in_the_set(within, options):
    rows, estimates = normal(30, 2, 3), normal(30, 3, seed=1)
    targets = rows @ [2, -1, -3] + normal(30, 2, seed=2)
    best = scipy.optimize.minimize(
        lambda v: np.mean((rows @ v - targets) ** 2), np.zeros(3), method="SLSQP", tol=1e-13, **options
    ).x
    excess = [sum((r @ e - y) ** 2 - (r @ best - y) ** 2) / 2 for r, e, y in zip(rows, estimates, targets, strict=True)]
    found = ag.regret(estimates, rows, targets, within)
    assert found.best == pytest.approx(best, abs=1e-5)
    assert found.curve == pytest.approx(np.cumsum(excess), abs=1e-3)
    assert found.final == found.curve[-1]


@pytest.mark.parametrize("decay", [0, 0.5, 0.8, 1])
def test_greedy_projection_keeps_its_bound(decay):
    rows, counts = normal(2000, 3), np.arange(1, 2001)
    targets, estimate, estimates, slope = rows @ [2, 0.3, -0.5] + normal(2000, seed=1), np.zeros(3), [], 0
    for k, row, target in zip(counts, rows, targets, strict=True):
        estimates.append(estimate)
        gradient = (row @ estimate - target) * row
        estimate, slope = np.clip(estimate - 0.2 / k**decay * gradient, -1, 1), max(slope, np.linalg.norm(gradient))
    found, bound = (
        ag.regret(estimates, rows, targets, ag.Box(-1, 1)),
        ag.regret_bound(counts, 12**0.5, slope, 0.2, decay),
    )
    assert found.final > 0
    assert (found.curve <= bound).all()
    summed = 12 * counts**decay / 0.4 + 0.1 * slope**2 * np.cumsum(1.0 / counts**decay)
    assert (bound >= summed * (1 - 1e-12)).all()
    assert (bound <= summed + 0.1 * slope**2).all()


def test_the_bound_for_the_square_root_step():
    assert ag.regret_bound(100, diameter=3, gradient=2, step=0.5) == pytest.approx(9 * 10 + 0.5 * 4 * 9.5)


def stays(*lengths):
    return np.concatenate([[*[0] * length, 1] for length in lengths])


def test_stays_grow_between_powers_of_two():
    t = np.arange(1, 3001)
    found = ag.permanence(np.where(t & (t - 1), 1 / t**2, 1), 0.2)
    assert found.lengths.tolist() == [*(2 ** np.arange(1, 11) - 1), 3000 - 2048]
    assert found.starts.tolist() == (2 ** np.arange(1, 12)).tolist()
    assert (found.verdict, found.ends_inside) == ("growing", True)


@pytest.mark.parametrize(
    ("sequence", "verdict"),
    [
        (0.9 ** np.arange(100), "settled"),
        (np.sin(TIME), "not growing"),
        (CIRCLE, "never inside"),
        (stays(1, 2, 9), "undecided"),
        (stays(*range(1, 20), *[20] * 30), "not growing"),
        (np.append(stays(*range(1, 20)), np.ones(500)), "not growing"),
    ],
)
def test_verdicts_on_permanence(sequence, verdict):
    assert ag.permanence(sequence, 0.5).verdict == verdict


def test_noise_is_seldom_taken_for_growth():
    assert sum(ag.permanence(normal(500, seed=seed), 1).verdict == "growing" for seed in range(200)) <= 4


def test_bounds_on_a_disturbed_system():
    pendulum = np.eye(2) + 0.01 * np.array([[0, 1], [-4, -2]])
    assert ag.linear_bound(pendulum) == pytest.approx(186.7, abs=0.05)
    partial = sum(np.linalg.norm(np.linalg.matrix_power(pendulum, k), 2) for k in range(4000))
    assert partial * (1 - 1e-13) <= ag.linear_bound(pendulum) <= partial * (1 + 1e-8)
    assert ag.linear_bound(0.9, 0.2) == pytest.approx(2) == ag.contraction_bound(0.9, 0.2)
    assert ag.linear_bound([[0, 5], [0, 0]]) == pytest.approx(6)
    assert ag.linear_bound(1 - 1e-8) == pytest.approx(1e8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.gramian([[1, np.nan]]), r"nan at index \[0, 1\]"),
        (lambda: ag.gramian([[1, 2], [3]]), "real numbers"),
        (lambda: ag.gramian([]), "shape"),
        (lambda: ag.gramian([1, 2, 3], time=[0, 2, 1]), "backwards at index 2"),
        (lambda: ag.gramian([1, 2, 3], time=[0, 1]), "2 times for 3"),
        (lambda: ag.gramian([1, 2], time=[0, 1], dt=1), "both"),
        (lambda: ag.excitation([1, 2], window=3), "record only 2"),
        (lambda: ag.unidentified(np.eye(2), ["a"]), "1 names for 2"),
        (lambda: classify([np.eye(2)], [1, 1]), "do not fit"),
        (lambda: ag.fisher_information([1, 2], 0), "infinite"),
        (lambda: ag.fisher_information([1, 2], -1), "semidefinite"),
        (lambda: ag.mutual_information(np.eye(2), 1, [1, 2, 3]), "prior has shape"),
        (lambda: ag.design_criteria([[1, 2], [0, 1]]), "symmetric"),
        (lambda: ag.regret([1, 2, 3], [1, 2], [1, 2]), "estimates have shape"),
        (lambda: ag.regret([1, 2], [1, 2], [1, 2], (-1, 1)), "ag.Box"),
        (lambda: ag.regret([1, 2], [1, 2], [1, 2], ag.Box([0, 0], 1)), "does not fit"),
        (lambda: ag.regret_bound(0, 1, 1), "from 1"),
        (lambda: ag.permanence([1, 2], -1), "radius"),
        (lambda: ag.linear_bound([[0.6, 0.8], [-0.8, 0.6]]), "not stable"),
        (lambda: ag.contraction_bound(1), "no contraction"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ag.AdaptgenError, match=message):
        call()
