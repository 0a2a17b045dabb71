"""The relations in section 7 of the nonparametric paper, on the runs that reproduction/paper_figures.py draws."""

import subprocess
import sys
from itertools import pairwise

import pytest
from support import ROOT

from adaptgen.files import written_by_adaptgen

sys.path.append(str(ROOT / "reproduction"))

import paper_cases as cases
import paper_figures as figures
from paper_cases import median_late, median_peak


def falls(values, by):
    return all(before > by * after for before, after in pairwise(values))


def test_the_set_point_is_reached_with_any_features_and_the_kernel_does_not_lead():
    runs = cases.set_point(seeds=3)
    assert all(run.late("error", 2) < 0.01 for each in runs.values() for run in each)
    assert [median_late(each, "learned", 2) for each in runs.values()] == pytest.approx([2.155] * 4, rel=0.01)
    kernel = median_late(runs.pop("kernel"), "error", 2)
    assert min(run.late("error", 2) for each in runs.values() for run in each) < kernel / 1.5


def test_on_a_moving_target_more_features_do_better_and_the_kernel_does_best():
    runs = cases.moving_target(seeds=5)
    error, size, misfit = ([median_late(r, name, 2) for r in runs.values()] for name in ("error", "learned", "misfit"))
    assert falls(error, by=1.05) and falls(size, by=1.05) and falls(misfit, by=1.5)
    assert error == pytest.approx([0.147, 0.104, 0.090, 0.085], rel=0.25)
    assert misfit == pytest.approx([2.72, 1.43, 0.67, 0.36], rel=0.15)


@pytest.fixture(scope="module")
def prediction():
    return cases.ten_bodies(seeds=1)


def test_the_ten_body_predictor_is_fifty_times_better_than_no_learning(prediction):
    error, idle = median_late(prediction.best, "error", 5), prediction.no_learning.late("error", 5)
    assert idle > 50 * error
    assert [error, idle] == pytest.approx([0.0053, 0.676], rel=0.1)


def test_its_errors_fall_with_the_count_of_features(prediction):
    for signal in ("error", "misfit"):
        assert falls([median_late(runs, signal, 5) for runs in prediction.by_count.values()], by=1.02)
    assert prediction.power_law("error")[0] == pytest.approx(0.84, abs=0.1)


def test_its_interpolation_error_falls_as_a_power_of_the_count(prediction):
    assert prediction.power_law("misfit")[0] == pytest.approx(0.88, abs=0.1)


def test_it_tracks_more_than_it_learns(prediction):
    assert prediction.bias.late("error", 5) == pytest.approx(median_late(prediction.best, "error", 5), rel=0.2)
    wrong = dict(zip(cases.SECONDS_BACK, prediction.wrong_behind, strict=True))
    assert wrong[0] < 0.05
    assert wrong[1] == pytest.approx(0.84, abs=0.1)


def test_a_figure_is_signed_so_that_it_can_be_redrawn(prediction, tmp_path):
    figures.save(figures.prediction_figure(prediction), tmp_path / "figure.png")
    assert written_by_adaptgen(tmp_path / "figure.png")


def test_the_unstable_system_blows_up_without_adaptation():
    (alone,), (nominal,) = cases.unadapted().values()
    assert alone.diverged and alone.time[-1] == pytest.approx(2.79, abs=0.05)
    assert nominal.late("error", 5) < 1e-4


def test_features_and_networks_both_hold_it_but_a_network_starts_with_a_large_input():
    fourier, narrow, wide = cases.unstable(seeds=3).values()
    for runs in (fourier, narrow, wide):
        assert not any(run.diverged for run in runs)
        assert median_late(runs, "error", 5) == pytest.approx(0.017, rel=0.35)
    assert [median_peak(fourier), median_peak(narrow)] == pytest.approx([1.1, 15], rel=0.2)


def test_the_hidden_layer_learns():
    assert cases.network_weights().moved("hidden") > 0.1


def test_the_command_spares_a_file_that_it_did_not_write(tmp_path):
    (mine := tmp_path / figures.NAMES[-1]).write_text("mine")
    done = subprocess.run([sys.executable, figures.__file__, "--out", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and "will not be overwritten" in done.stderr
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
