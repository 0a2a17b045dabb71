"""Saving what was learned and restoring it: across targets, precisions, layouts and releases."""

import ctypes
import json
import math
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from learners import LEARNERS, fitter, learner, regulator
from support import STRICT, command, edited, numpy_controller, tool

import adaptgen as ag

STORED = Path(__file__).parent / "snapshots"
OK, OUT_OF_BOUNDS, CORRUPT, FOREIGN = 0, 6, 7, 8


class Compiled:
    """The generated C, with an instance in plain bytes."""

    def __init__(self, model, folder, **options):
        units = [
            path for path in ag.generate(model, "c", folder, allow_refuted=True, **options).files if path.suffix == ".c"
        ]
        subprocess.run([tool("gcc"), *STRICT, "-shared", "-fPIC", *units, "-lm", "-o", folder / "c.so"], check=True)
        self.library, self.name = ctypes.CDLL(str(folder / "c.so")), model.name
        self.memory = ctypes.create_string_buffer(2**16)
        self.call("init")

    def call(self, function, *arguments):
        return self.library[f"{self.name}_{function}"](self.memory, *arguments)

    def save(self, room=2**16):
        buffer = ctypes.create_string_buffer(room)
        size = self.call("save", buffer, ctypes.c_size_t(room))
        return buffer.raw[:size]

    def restore(self, snapshot):
        before, status = self.memory.raw, self.call("restore", snapshot, ctypes.c_size_t(len(snapshot)))
        assert status == OK or self.memory.raw == before
        return status


def numbers(snapshot):
    """Read by the manual's description alone."""
    magic, version, width, _, estimates, _, states = struct.unpack_from("<4sIIQIQI", snapshot)
    assert (magic, version, len(snapshot)) == (b"AGSN", 1, 40 + width * (estimates + states))
    assert zlib.crc32(snapshot[:-4]).to_bytes(4, "little") == snapshot[-4:]
    return np.frombuffer(snapshot[36:-4], f"<f{width}")


def signed(content):
    return content + zlib.crc32(content).to_bytes(4, "little")


def with_number(snapshot, position, value):
    values = numbers(snapshot).copy()
    values[position] = value
    return signed(snapshot[:36] + values.tobytes())


def both_targets(model, folder):
    return Compiled(model, folder, mcu="cortex-m4f"), numpy_controller(model, folder)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_snapshot_crosses_targets_precisions_and_layouts(name, tmp_path):
    model = learner(name)
    saved = ag.simulate(model, backend="c").learned.save()
    assert numbers(saved) == pytest.approx(
        numbers(ag.simulate(model, backend="numpy").learned.save()), rel=1e-7, abs=1e-9
    )
    narrow = numbers(saved).astype(np.float32)
    for target, expected in (
        (Compiled(model, tmp_path / "host"), numbers(saved)),
        (Compiled(model, tmp_path / "board", mcu="cortex-m4f"), narrow),
        (numpy_controller(model, tmp_path, "float32"), narrow),
    ):
        assert numbers(target.save()).tolist() != expected.tolist()
        assert target.restore(saved + b"\xff" * 7) == OK
        assert numbers(target.save()).tolist() == expected.tolist()
    wide = Compiled(model, tmp_path / "wide")
    assert wide.restore(target.save()) == OK
    assert numbers(wide.save()).tolist() == narrow.tolist()


@pytest.mark.parametrize("name", LEARNERS)
def test_learning_goes_on_as_if_it_had_never_stopped(name, tmp_path):
    model = learner(name)
    run, (first, second) = ag.simulate(model, backend="numpy"), (numpy_controller(model, tmp_path) for _ in range(2))
    given = [each for each in ("x", "y", "goal", "goal_dot") if each in run.signals]
    samples = [{each: run[each][k] for each in given} for k in range(100)]
    for sample in samples[:60]:
        first.step(**sample)
    assert second.restore(first.save()) == OK
    for sample in samples[60:]:
        assert first.step(**sample)[0] == pytest.approx(second.step(**sample)[0], rel=1e-12)


@pytest.mark.parametrize("name", LEARNERS)
def test_what_format_1_saved_still_opens_whole(name, tmp_path):
    saved, (controller, expected) = (
        (STORED / f"{name}.v1").read_bytes(),
        json.loads((STORED / "v1.json").read_text())[name],
    )
    target = numpy_controller(learner(name), tmp_path)
    assert target.restore(saved) == OK
    assert target.save() == saved
    assert np.ravel(target.step(**controller)[0]).tolist() == pytest.approx(expected, rel=1e-9)


def test_every_damaged_byte_and_every_cut_is_refused(tmp_path):
    model = learner("least_squares")
    saved = ag.simulate(model).learned.save()
    for target in both_targets(model, tmp_path):
        before = target.save()
        for at in range(len(saved)):
            assert target.restore(saved[:at]) == CORRUPT
            assert target.restore(saved[:at] + bytes([saved[at] ^ 1 << at % 8]) + saved[at + 1 :]) == CORRUPT
        assert target.restore(signed(saved[:4] + b"\2" + saved[5:-4])) == FOREIGN
        assert target.save() == before


@pytest.mark.parametrize(
    ("name", "position", "value"),
    [
        ("gradient", 0, 0.6),
        ("gradient", 1, math.nan),
        ("entropy", 0, 0.9),
        ("fourier", 30, 1.01),
        ("network", 7, math.inf),
        ("least_squares", 2, -1),
        ("multipliers", 3, -1),
        ("kernel", 0, 501),
        ("kernel", 0, -1),
    ],
)
def test_a_value_out_of_bounds_is_refused(name, position, value, tmp_path):
    model = learner(name)
    saved = ag.simulate(model).learned.save()
    for target in both_targets(model, tmp_path):
        assert target.restore(with_number(saved, position, value)) == OUT_OF_BOUNDS
        assert target.restore(saved) == OK


def test_a_glitch_that_made_a_mass_negative_is_not_restored(tmp_path):
    model = ag.load(edited("mrac", tmp_path, ('m.estimate("kr")', 'm.estimate("kr", valid=(0, None))')))
    saved = ag.simulate(model, seconds=5).learned.save()
    board, host = both_targets(model, tmp_path)
    assert [each.restore(with_number(saved, 0, -0.1)) for each in (board, host)] == [OUT_OF_BOUNDS] * 2
    assert [each.restore(with_number(saved, 1, 1e39)) for each in (board, host)] == [OUT_OF_BOUNDS, OK]
    assert board.save(room=47) == b""


def test_retuning_keeps_a_snapshot_and_other_features_do_not(tmp_path):
    def bank(name="bank", count=8, seed=0, scale=1, **law):
        return regulator(name, ag.Fourier(count, length_scale=scale, seed=seed), **law)

    saved = ag.simulate(bank()).learned.save()
    assert numpy_controller(bank(geometry=ag.Gain(50), leakage=0.1), tmp_path).restore(saved) == OK
    for other in (bank("other"), bank(count=9), bank(seed=1), bank(scale=2), bank(geometry=ag.Mirror(ag.PNorm(1.5)))):
        assert numpy_controller(other, tmp_path).restore(saved) == FOREIGN
    kernel = ag.simulate(regulator("k", ag.Kernel(length_scale=1))).learned.save()
    assert Compiled(regulator("k", ag.Kernel(length_scale=1, capacity=333)), tmp_path).restore(kernel) == OK


def test_another_law_sets_out_from_the_estimates(tmp_path):
    saved = ag.simulate(fitter("line", ag.Gain(20))).learned.save()
    for target in both_targets(fitter("line", ag.LeastSquares()), tmp_path):
        assert target.restore(saved) == OK
        assert numbers(target.save())[:2] == pytest.approx(numbers(saved))
    assert target.step(x=0, y=target.estimates.offset).status == OK
    assert [target.estimates.offset, target.estimates.slope] == pytest.approx(numbers(saved))


def test_what_a_replay_learns_starts_the_firmware_warm(tmp_path):
    time = np.arange(0, 3, 0.013)
    log = {"t": time, "x": np.sin(time), "y": 3 * np.sin(time) - 1}
    model = fitter("line", ag.LeastSquares(forgetting=0.999))
    ag.replay(model, log, snapshot=tmp_path / "line.snapshot")
    board, saved = Compiled(model, tmp_path, mcu="cortex-m4f"), (tmp_path / "line.snapshot").read_bytes()
    assert board.restore(saved) == OK
    assert numbers(board.save()) == pytest.approx(numbers(saved), rel=1e-6)
    out = (ctypes.c_float * 1)()
    assert board.call("step", (ctypes.c_float * 2)(0.5, 0.5), out) == OK
    assert out[0] == pytest.approx(0.5, abs=1e-4)


def test_the_command_line_saves_and_restores(tmp_path):
    path = tmp_path / "mrac.snapshot"
    cold = json.loads(command("simulate", "mrac", "--snapshot", path, "--json").stdout)
    warm = ag.simulate("mrac", seconds=1, restore=path, snapshot=path)
    assert warm["kr"][0] == cold["final"]["kr"]
    refused = command("simulate", "wing_rock", "--restore", path)
    assert refused.returncode == 2
    assert f"{path} is of another model" in refused.stderr


def test_no_file_is_lost_to_a_snapshot(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ag.AdaptgenError, match="did not write it"):
        ag.simulate("mrac", seconds=1, snapshot=path)
    with pytest.raises(ag.AdaptgenError, match="not a snapshot"):
        ag.simulate("mrac", seconds=1, restore=path)
    model = regulator("runaway")
    model.scenario("unstable", odes={"x": sp.ones(2, 1) * 1e15})
    good = ag.simulate(model, snapshot=(path := tmp_path / "good")).learned.save()
    assert ag.simulate(model, "unstable", snapshot=path).divergence
    assert path.read_bytes() == good


@pytest.mark.parametrize(
    ("details", "kept"),
    [({"initial": 10}, ag.Ball(0.01, 10)), ({"initial": 0.7, "valid": (0.7, 5)}, ag.Box(0.7, 5))],
    ids=["small_set_far_from_zero", "at_the_end_of_valid"],
)
def test_estimates_on_a_boundary_are_restored_in_the_other_precision(details, kept, tmp_path):
    m = ag.Model("edge", dt=0.01)
    x, theta = m.input("x", 2), m.estimate("theta", 2, **details)
    m.adapt(theta, ag.Regression(sp.Eq(theta.dot(x), 40)), constraint=ag.Projection(kept))
    pair = [numpy_controller(m, tmp_path, precision) for precision in ("float32", "float64")]
    for source, target in (pair, pair[::-1]):
        source.reset_estimates()
        for sample in np.random.RandomState(0).uniform(-1, 1, (20, 2)):
            assert target.restore(source.save()) == OK
            source.step(x=sample)
