"""Logs as people save them give the same numbers as a clean one, or a message with the cause and the place."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from adaptgen.errors import AdaptgenError
from adaptgen.logs import Signal, open_log, table, text
from adaptgen.running.results import CsvWriter

XY = [Signal("x", None), Signal("y", None)]
T, X, Y = [0.0, 0.25, 0.5], [1.5, -2.0, 3.25], [4.0, 5.5, 6.0]
ROWS = "0,1.5,4\n0.25,-2,5.5\n0.5,3.25,6\n"
CLEAN = "t,x,y\n" + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SHARED = Path(__file__).parents[2] / "shared" / "data"


def read(source, signals=XY, **mapping):
    log = open_log(source, signals, mapping)
    chunks = list(log.chunks())
    found = {name: np.concatenate([chunk.values[name] for chunk in chunks]).tolist() for name in log.columns}
    if log.time_column:
        found["t"] = np.concatenate([chunk.time for chunk in chunks]).tolist()
    return found


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode(encoding))
        return path

    return save


def timed(name, *times):
    return f"{name};x;y\n" + "".join(f"{t};{x};{y}\n" for t, x, y in zip(times, X, Y, strict=True))


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", "  "),
    "quoted decimal commas": 't,x,y\n0,"1,5",4\n"0,25",-2,"5,5"\n"0,5","3,25",6\n',
    "bars": CLEAN.replace(",", " | "),
    "aligned": "  Time (s)   x [m]   y\n  --------   -----   -\n" + ROWS.replace(",", "    "),
    "aligned names with spaces": "t   x   y   motor speed\n" + ROWS.replace(",", "   ").replace("\n", "  7\n"),
    "commented header": "# run 4\n# t x y\n" + ROWS,
    "title and settings": "Bench run,,\nRate,100,5\nTime,10:00:00\nChannels,x,y\n\n" + CLEAN,
    "comments": CLEAN.replace("\n0.25", '\n# a 5" pipe, 1,2,3,4\n0.25').replace("6\n", "6 # last\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n  \n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows only": "t,x,y\n" + ROWS.replace("\n", ",,,,\n"),
    "case and units": " TIME [s] ,X (rad), y / V\n" + ROWS,
    "index and text": ',t,note,x,y\n0,0,"a,\nb",1.5,4\n1,0.25,,-2,5.5\n2,0.5,5" pipe,3.25,6\n',
    "hashes in a text column": "id,t,x,y\n" + "".join(f"#{n},{row}\n" for n, row in enumerate(ROWS.split())),
    "other minus sign": CLEAN.replace("-", "−"),
    "padding": CLEAN + "\0" * 40,
    "units row": "Time,x,y\nms,V,V\n-250,1.5,4\n0,-2,5.5\n250,3.25,6\n",
    "units above the header": "ms,V,V\nTime,x,y\n-250,1.5,4\n0,-2,5.5\n250,3.25,6\n",
    "names on two lines": '"Time\n(ms)","x\n(V)",y\n-250,1.5,4\n0,-2,5.5\n250,3.25,6\n',
    "units in cells": "t,x,y [V]\n0 sec,1.5,4 V\n0.25 sec,-2,5.5 V\n0.5 sec,3.25,6 V\n",
    "a table of settings": "Gains\n1,2,3\n4,5,6\n7,8,9\n" + CLEAN,
    "durations": timed("time", "0 days 00:00:00", "0 days 00:00:00.25", "0 days 00:00:00.5"),
    "zone names": timed("time", *(f"20260304 10:00:00.{n} CET" for n in (0, 25, 5))),
    "an empty second time": timed("t;time", ";0", ";0.25", ";0.5"),
    "time_ms": timed("time_ms", 1000, 1250, 1500),
    "micros": timed("micros", 0, 250000, 500000),
    "t[us]": timed("t[µs]", 0, 250000, 500000),
    "iso": timed("timestamp", "2026-03-04T10:00:00Z", "2026-03-04T11:00:00.25+01:00", "2026-03-04 10:00:00.5Z"),
    "one ambiguous day": timed("Time", *(f"03/04/2026 1:00:00.{n} PM" for n in (0, 25, 5))),
    "month names": timed("DateTime", "31 Jan 2026 23:59:59,75", "1 Feb 2026 00:00:00", "1 Feb 2026 00:00:00,25"),
    "month first": timed("time", "1/12/26 23:59:59.75", "1/13/26 00:00:00", "1/13/26 00:00:00.25"),
    "dotted dates": timed("time", "03.04.2026 23:59:59.75", "04.04.2026 00:00:00", "04.04.2026 00:00:00.25"),
    "midnight": timed("time", "23:59:59.75", "00:00:00", "00:00:00.25"),
    "minutes and seconds": timed("time", "00:59.75", "01:00.0", "01:00.25"),
    "date column": timed("Date;Time", "2026-03-04;23:59:59.75", "2026-03-05;00:00:00", "2026-03-05;00:00:00.25"),
    "stamps between spaces": timed("time", *(f"2026-03-04 10:00:00.{n}" for n in (0, 25, 5))).replace(";", " "),
    "two times that agree": timed("t;time_ms", "0;100", "0.25;350", "0.5;600"),
    "a temperature called T": timed("T;time", "20;0", "21;0.25", "19;0.5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_reads_as_the_clean_one(saved, form):
    log = open_log(saved(FORMS[form]), XY)
    assert [chunk.index.tolist() for chunk in log.chunks()] == [[0, 1, 2]]
    assert log.skipped_rows == 0
    assert read(saved(FORMS[form])) == {"t": T, "x": X, "y": Y}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [3, 9000])
def test_encodings(saved, encoding, rows):
    content = "t (µs),x (°),y,note\n" + "".join(f"{n},1,2,été\n" for n in range(rows))
    assert read(saved(content, encoding))["t"] == [n / 1e6 for n in range(rows)]


REFUSED = {
    "": "empty",
    "t,x,y\n": "no usable row",
    "t,x,y\n0,1,\n1,2,\n": "'y' never holds a number",
    "t,x,z\n" + ROWS: "no column matches y. The columns are 't', 'x', 'z'",
    ROWS: "no names",
    "t,x (m),X [mm],y,x (ft)\n0,1,2,3,4\n": r"'x \(m\)', 'x \(ft\)' match x equally well",
    "t,x,y\n0,1,2\n\n2,1,2\n1,1,2\n": "csv:5: time runs backwards.* line 4",
    't,x,y,note\n0,1,2,"a\nb"\n0,1,2,\n': "csv:4: the time stamp in 't' repeats",
    "t,x,y\n0,1,2\n1,1,5,2\n": "csv:3: the row has 4 cells for 3 columns",
    "t,x,y\n0,0,1,5,4,0\n0,25,2,0,5,5\n": "csv:2: the row has 6 cells",
    "t;x;y\n0;1,234;2\n1;2,345;3\n": "csv:2: '1,234' in 'x' is ambiguous",
    "t;x;y\n0,5;1.234;2\n1,5;2.345;3\n": "csv:2: '1.234' in 'x' is ambiguous",
    't,x,y\n0,1,2\n1,"1,2\n2,1,2\n': "csv:3: a quote opens",
    "t,x,y\n0,1,2\nt,y,x\n1,2,1\n": "csv:3: the header comes again",
    timed("t;time", "0;0", "1;2", "2;4"): "'t' and 'time' both look like time",
    timed("time", "03/04/2026 23:59", "04/04/2026 00:00", "04/04/2026 00:01"): "csv:3: .*day or the month",
    timed("time (ticks)", 0, 1, 2): "not a known unit of time",
    timed("timestamp", 1772618400000, 1772618400010, 1772618400020): "t=timestamp:ms",
    "t (s),x,y\nms,V,V\n" + ROWS: "by the row of units",
    "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\2": "not text",
}


@pytest.mark.parametrize(("content", "message"), REFUSED.items(), ids=list(REFUSED.values()))
def test_refusals_name_the_cause(saved, content, message):
    with pytest.raises(AdaptgenError, match=message):
        read(saved(content))


def test_limits(saved):
    for content, message in [
        (CLEAN + "1" * (table.LINE_LENGTH + 1), "csv:5: the line is longer"),
        ("title\n" * (table.LINES_ABOVE_DATA + 1) + CLEAN, "first 2,000 lines"),
        ("1," * table.COLUMNS + "1\n", "20,001 columns"),
    ]:
        with pytest.raises(AdaptgenError, match=message):
            open_log(saved(content), XY)


@pytest.mark.parametrize("block", [1, 20, 1 << 21])
def test_skipped_rows_are_counted_wherever_a_block_ends(saved, monkeypatch, block):
    monkeypatch.setattr(text, "_BLOCK", block)
    content = 't,x,y,note\n0,ERR,ERR,\n1,1,2,"a\nb"\n\n2,,2,\n3,inf,2,\n,,,only a note\n5,1,2,\n6,True,2,\n7,1'
    log = open_log(saved(content), XY)
    for _ in range(2):
        chunks = list(log.chunks())
        assert np.concatenate([chunk.index for chunk in chunks]).tolist() == [1, 5]
        assert np.concatenate([chunk.time for chunk in chunks]).tolist() == [1, 5]
        assert (log.rows, log.skipped_rows, log.first_skipped) == (2, 6, [2, 6, 7, 8, 10])


def test_an_empty_cell_between_spaces_shifts_nothing(saved):
    assert read(saved("t x y z\n0 1 2 3\n1   2 3\n2 1 2 3\n3 1 2 3\n"))["t"] == [0, 2, 3]


def test_a_row_of_totals_is_no_sample(saved):
    assert read(saved("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n,,\n")) == {"x": [1, 3], "y": [2, 4]}
    assert read(saved("name,x,y\na,1,2\nb,3,4\nTotal,,\n")) == {"x": [1, 3], "y": [2, 4]}


def test_other_cells_settle_a_decimal_mark(saved):
    assert read(saved("t;x;y\n1,000;0,5;1\nERR;1;1\n1,250;1;1\n"))["t"] == [0, 0.25]
    assert read(saved("t;x;y\n0,5;1,234;1.234,5\n1;2;2.000\n")) == {"t": [0, 0.5], "x": [1.234, 2], "y": [1234.5, 2000]}


def test_floats_are_exact_even_beside_text(saved):
    x = (np.random.default_rng(0).normal(size=500) * np.logspace(-20, 20, 500)).tolist()
    assert read(saved("x,y\n" + "".join(f"{each},{each}\n" for each in x) + "1,off\n")) == {"x": x, "y": x}


@pytest.mark.parametrize(
    ("name", "times", "step"),
    [
        ("time", [f"1772618400.00{n}" for n in (1, 2, 3)], 1e-3),
        ("time", [f"1772618400.00000000{n}" for n in (1, 2, 3)], 1e-9),
        ("time_ns", [1772618400000000001 + n for n in range(3)], 1e-9),
    ],
)
def test_epoch_times_keep_their_intervals(saved, name, times, step):
    assert read(saved(timed(name, *times) + ";1;2\n"))["t"] == pytest.approx([0, step, 2 * step], rel=1e-12, abs=0)


def test_the_order_of_day_and_month_is_settled_later_or_by_the_mapping(saved, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 1)
    assert read(saved(timed("t", "11/04/2026", "12/04/2026", "13/04/2026")))["t"] == [0, 86400, 2 * 86400]
    assert read(saved(timed("t", "04/03/2026", "04/04/2026", "04/06/2026")), t="t:mdy")["t"] == [0, 86400, 3 * 86400]


@pytest.mark.parametrize("names", ["x[0],x[1]", "x0,x1", "X_0 (m),X_1 (m)", "x1,x2", "x(1),x(2)", "x[0][0],x[0][1]"])
def test_vectors(saved, names):
    assert read(saved(f"{names}\n1,2\n3,4\n"), [Signal("x", 2)]) == {"x": [[1, 2], [3, 4]]}


def test_a_vector_of_another_length_is_refused(saved):
    with pytest.raises(AdaptgenError, match="2 entries, which does not fit 'x0', 'x1', 'x2'"):
        open_log(saved("x0,x1,x2\n1,2,3\n"), [Signal("x", 2)])


def test_mappings(saved):
    path, vector = saved("clock,a,b,x[0]\n0,1,2,3\n500,4,5,6\n"), [Signal("x", 2), Signal("r", None, required=False)]
    assert read(path, vector, x="b,A", t="clock:ms") == {"t": [0, 0.5], "x": [[2, 1], [5, 4]]}
    assert read(path, vector, t="none", **{"x[1]": "2"}) == {"x": [[3, 1], [6, 4]]}
    with pytest.raises(AdaptgenError, match=r"'z', which is not a signal\n.*x \(x\[0\] to x\[1\]\), r"):
        read(path, vector, z="a")
    with pytest.raises(AdaptgenError, match="no column '9'"):
        read(path, vector, x="1,9")
    assert read(saved("A title\n" + ROWS), t="1", x="2", y="3") == {"t": T, "x": X, "y": Y}


def test_signals_claim_their_own_columns_first(saved):
    log = open_log(saved("t,X,x (m)\n3,2,1\n"), [Signal(name, None) for name in "xXt"])
    assert (log.columns, log.time_column) == ({"x": ["x (m)"], "X": ["X"], "t": ["t"]}, None)


def test_a_simulation_reads_back(tmp_path):
    with (tmp_path / "run.csv").open("wb") as file:
        CsvWriter(file, ["time", "x[0]", "x[1]"]).write(np.column_stack([T, Y, X, Y]))
    found = read(tmp_path / "run.csv", [Signal("time", None), Signal("x", 2)])
    assert found == {"t": T, "time": Y, "x": np.column_stack([X, Y]).tolist()}


def test_arrays_frames_and_their_files(tmp_path):
    columns = {"t": T, "x": X, "y": Y}
    np.savez(tmp_path / "a.npz", **columns, rate=4, notes=np.array([{}]))
    savemat(tmp_path / "a.mat", columns | {"Ts": 0.25, "title": "run"})
    savemat(tmp_path / "struct.mat", {"run": columns}, oned_as="column")
    frame, offsets = pd.DataFrame(columns), pd.to_timedelta(T, unit="s")
    stamps = pd.Timestamp("2026-03-04", tz="UTC") + offsets
    frames = [frame, frame.set_index("t"), frame.convert_dtypes(), frame.assign(t=stamps), frame.astype(str)]
    frames += [frame[["x", "y"]].set_index(index) for index in (offsets, stamps)]
    for source in [columns, frame.to_records(), *frames, *tmp_path.iterdir()]:
        assert read(source) == columns
    assert read(frame.to_numpy(), t="1", x="2", y="3") == columns
    for matrix in (np.array([X, Y]), np.array([X, Y]).T):
        assert read({"t": T, "q": matrix}, [Signal("x", 2)], x="q")["x"] == np.column_stack([X, Y]).tolist()


def test_long_arrays_come_in_contiguous_chunks():
    chunks = list(open_log({"x": np.ones((table.CHUNK_ROWS + 1, 2), order="F")}, [Signal("x", 2)]).chunks())
    assert [len(chunk.index) for chunk in chunks] == [table.CHUNK_ROWS, 1]
    assert all(chunk.values["x"].flags.c_contiguous for chunk in chunks)


def test_bad_sources(tmp_path):
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    (tmp_path / "cut.npz").write_bytes(b"PK\3\4")
    for source, message in [
        (tmp_path / "new.mat", "v7.3"),
        (tmp_path / "cut.npz", "damaged"),
        (tmp_path / "absent.csv", "no such file"),
        (np.ones((3, 2)), "no names"),
        ({"x": X, "y": Y[:2]}, "differ in length"),
        ({"x": X, "y": [1j] * 3}, "complex"),
        ({"t": [0, 2, 1], "x": X, "y": Y}, "row 3: time runs backwards"),
        (7, "not a log"),
    ]:
        with pytest.raises(AdaptgenError, match=message):
            read(source)


def test_importing_the_reader_leaves_pandas_out():
    code = "import sys, adaptgen.logs; print('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.skipif(not (SHARED / "log_forms").is_dir(), reason="the sample logs are absent")
def test_sample_logs():
    clean = read(SHARED / "log_forms" / "clean.csv")
    for path in (SHARED / "log_forms").iterdir():
        if path.stem == "time_runs_backwards":
            with pytest.raises(AdaptgenError, match=":9: time runs backwards"):
                read(path)
        elif path.stem == "empty_cell":
            assert read(path) == {name: values[:5] + values[6:] for name, values in clean.items()}
        else:
            assert read(path) == clean
