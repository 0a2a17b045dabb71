"""Input past a size limit is refused before it takes memory, and large input below the limits stays lean."""

import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from scipy.io import savemat
from support import ROOT

import adaptgen as ag
from adaptgen import limits
from adaptgen.logs import Signal, arrays, open_log, table

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import adaptgen as ag, sympy as sp
for line in sys.argv[1:]:
    m = ag.Model("large", dt=0.001)
    try:
        exec(line)
    except ag.AdaptgenError as error:
        print(error.cause)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_each_limit_is_enforced_under_a_cap_on_memory(tmp_path):
    with open(tmp_path / "long.csv", "wb") as file:
        file.truncate(table.TEXT_BYTES + 1)  # a hole, which takes no room
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive:
        archive.writestr("theta.npy", b"")
        archive.infolist()[0].file_size = 2**31 - 1
    packed = zlib.compress(struct.pack("<II", 14, 2**31))
    header = b"MATLAB 5.0".ljust(124) + b"\0\1IM"
    (tmp_path / "large.mat").write_bytes(header + struct.pack("<II", 15, len(packed)) + packed)
    function = "of=m.unknown_function('h', m.state('x'))"
    cases = {
        "for i in range(10**6): m.state(f'x{i}', 100)": "with x20, the count of states is 2,100",
        "m.control('u', (50, 50))": "count of controls is 2,500",
        "for i in range(10**6): m.estimate(f'a{i}')": "count of estimates is 4,097",
        "m.lag(m.state('x', 1000), 1000)": "count of internal states is 11,000",
        f"m.estimate('f', {function}, features=ag.Fourier(10**8))": "numbers in the bank",
        "x = m.state('x')\nfor _ in range(70): x = sp.sin(x)\nm.output('y', x)": "nested more than 60",
        "ag.simulate('mrac', seconds=1e9)": "1e+12 steps",
        "ag.replay('pendulum_id', 'long.csv')": "long.csv has 274,877,906,945 bytes",
        "ag.replay('pendulum_id', 'large.npz')": "large.npz holds 2,147,483,647 bytes",
        "ag.replay('pendulum_id', 'large.mat')": "large.mat holds 2,147,483,648 bytes",
    }
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves address space
    causes = subprocess.check_output([sys.executable, "-c", CAPPED, *cases], cwd=tmp_path, env=environment, text=True)
    for cause, words in zip(causes.splitlines(), cases.values(), strict=True):
        assert words in cause


@pytest.mark.parametrize("compressed", [False, True])
def test_a_matlab_file_is_measured_with_all_that_its_structs_hold(tmp_path, monkeypatch, compressed):
    path = tmp_path / "log.mat"
    savemat(path, {"t": np.arange(1000.0), "rig": {"x": np.ones(1000)}}, do_compression=compressed)
    monkeypatch.setattr(arrays, "ARRAY_BYTES", 17_000)
    assert open_log(path, [Signal("x", None)]).columns == {"x": ["x"]}
    monkeypatch.setattr(arrays, "ARRAY_BYTES", 16_000)
    with pytest.raises(ag.AdaptgenError, match="the limit is 16,000"):
        open_log(path, [Signal("x", None)])


def test_the_code_for_a_chain_of_states_grows_with_its_length(tmp_path):
    def size(count):
        m = ag.Model("chain", dt=0.01)
        x = m.input("x", count, simulated=list(range(count)))
        m.output("y", [x[i - 1] - 2 * x[i] + x[(i + 1) % count] for i in range(count)])
        assert ag.simulate(m, seconds=0.01).final["y"] == [count, *[0] * (count - 2), -count]
        return sum(path.stat().st_size for path in ag.generate(m, "c", tmp_path).files)

    assert size(200) < 2.2 * size(100)


def test_the_manual_states_the_limits():
    page = (ROOT / "docs/model-file.md").read_text(encoding="utf-8").partition("## Size limits")[2]
    counts = (limits.STATES, limits.ESTIMATES, limits.ELEMENTS, limits.EXPRESSION_DEPTH, limits.EXPRESSION_NODES)
    assert all(f"| {count:,}" in page for count in counts)
    assert all(f" {size // 2**30} GiB of" in page for size in (table.TEXT_BYTES, table.ARRAY_BYTES))
