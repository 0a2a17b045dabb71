"""A command that is stopped, or whose disk or tools fail it, says so and leaves earlier output as it was."""

import ctypes
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import casadi
import pytest
from support import edited, tool

import adaptgen as ag
from adaptgen.cli.main import app, main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mishaps are staged with Linux's calls")

COMMANDS = {
    "generate": "generate MODEL --target c --out c",
    "cmake": "generate MODEL --target c --mcu cortex-m4f --package cmake --out cmake",
    "arduino": "generate MODEL --target c --package arduino --out arduino",
    "build": "build MODEL",
    "simulate": "simulate MODEL --out run.csv --snapshot run.snapshot --plot run.png",
    "snapshot": "simulate MODEL --snapshot alone.snapshot",
    "replay": "replay MODEL LOG --snapshot log.snapshot --plot log.png",
    "report": "report MODEL --mcu none",
}
COMPILING = ["build", "simulate", "snapshot", "replay", "report"]
FORK = multiprocessing.get_context("fork")  # a child then starts with everything imported
every_command = pytest.mark.parametrize("name", COMMANDS)


class Run:
    """The command line in a child process, which first calls `mishap`."""

    def __init__(self, line, folder, mishap=lambda: None, **environment):
        self.errors, errors = os.pipe()

        def child():
            os.chdir(folder)
            os.environ.update(environment)
            os.dup2(errors, 2)
            sys.argv = ["adaptgen", *line.split()]
            with open(os.devnull, "w") as sys.stdout, open(2, "w", buffering=1, closefd=False) as sys.stderr:
                mishap()
                main()

        self.process = FORK.Process(target=child)
        self.process.start()
        os.close(errors)

    def outcome(self):
        with open(self.errors) as errors:
            said = errors.read()
        self.process.join()
        assert "Traceback" not in said, said
        return self.process.exitcode, said


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Project:
    """The output of every command for a model, and for the same model once it has been retuned."""

    def __init__(self, root):
        self.log, self.models, self.folders = root / "log.csv", {}, {}
        for version, gain in (("earlier", 1), ("later", 2)):
            folder = self.folders[version] = root / version / "output"
            folder.mkdir(parents=True)
            self.models[version] = edited("mrac", folder.parent, ("99.9", "0.02"), ("Gain(1)", f"Gain({gain})"))
            ag.simulate(self.models[version], out=self.log)
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(folder)
                for name in COMMANDS:
                    app(self.line(name, version).split(), standalone_mode=False)

    def line(self, name, version="later"):
        return COMMANDS.get(name, name).replace("MODEL", str(self.models[version])).replace("LOG", str(self.log))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    tool("cc")
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def folder(project, tmp_path):
    return shutil.copytree(project.folders["earlier"], tmp_path / "output")


@pytest.fixture
def fails(project, folder):
    """Runs a command over the earlier output, which must not change, and returns what it said."""

    def run(name, mishap=lambda: None, status=2, **environment):
        found, said = Run(project.line(name), folder, mishap, **environment).outcome()
        assert found == status, said
        assert contents(folder) == contents(project.folders["earlier"])
        return said

    return run


def room_for(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def stand_in(folder, name, script):
    """A PATH on which this script is found in place of the program."""
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@every_command
def test_a_full_disk(fails, name):
    # There is room for the first of a command's files and not for the last.
    size = {"snapshot": 8, "generate": 2000, "cmake": 2000, "arduino": 2000}.get(name, 20_000)
    said = fails(name, room_for(size))
    assert "error: cannot write" in said and "room" in said


@pytest.mark.parametrize("name", ["simulate", "profile MODEL"])
def test_a_full_disk_under_the_compiler(fails, tmp_path, name):
    if name != "simulate":
        tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    assert "TMPDIR" in fails(name, room_for(1000), ADAPTGEN_CACHE=str(tmp_path / "cache"))


def test_a_full_disk_leaves_no_half_of_a_starter(fails):
    assert "cannot write rig.py" in fails("new rig", room_for(100))


@pytest.mark.parametrize("name", [*COMMANDS, "new rig"])
def test_a_read_only_folder(fails, folder, name):
    def give_up_privileges():
        # Root would write anyway. These are capset's header, at version 3, and its empty sets.
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0

    for each in [folder, *filter(Path.is_dir, folder.rglob("*"))]:
        each.chmod(0o555)
    said = fails(name, give_up_privileges)
    assert "error: cannot write" in said and "remedy: choose a folder" in said


def interrupt_at(event, count, ending):
    """Ctrl-C, as Python is about to do this to a file for the count-th time."""
    seen = []

    def hook(name, arguments):
        if name == event and str(arguments[0]).endswith(ending):
            seen.append(name)
            if len(seen) == count:
                signal.raise_signal(signal.SIGINT)

    def mishap():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(hook)

    return mishap


@every_command
def test_ctrl_c_at_the_last_file(fails, name):
    files = {"generate": 3, "cmake": 7, "arduino": 7, "build": 6, "simulate": 3, "replay": 2}.get(name, 1)
    assert "interrupted" in fails(name, interrupt_at("open", files, ".tmp"), status=130)


def test_ctrl_c_while_files_take_their_places_leaves_a_whole_set(project, folder):
    status, _ = Run(project.line("cmake"), folder, interrupt_at("os.rename", 2, ".tmp")).outcome()
    assert (status, contents(folder / "cmake")) == (130, contents(project.folders["later"] / "cmake"))


def test_a_ctrl_c_that_casadi_swallows_still_stops_the_command(monkeypatch):
    def swallowing(*arguments, jacobian=casadi.jacobian):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return jacobian(*arguments)

    monkeypatch.setattr(casadi, "jacobian", swallowing)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            ag.derive("mrac")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("name", COMPILING)
def test_a_failing_compiler(fails, tmp_path, name):
    path = stand_in(tmp_path, "broken", '#!/bin/sh\ncase "$*" in *-dM*) exit 0;; esac\necho internal error >&2; exit 4')
    said = fails(name, PATH=path, CC="broken")
    assert "broken failed with status 4:\ninternal error" in said and "set CC" in said


@pytest.mark.parametrize("name", ["profile MODEL", "report MODEL"])
@pytest.mark.parametrize(
    ("program", "script", "words"),
    [
        ("arm-none-eabi-gcc", "#!/bin/sh\necho no licence >&2; exit 1", "gcc failed with status 1:\nno licence"),
        ("qemu-system-arm", "#!/bin/sh\necho no such board >&2; exit 1", "arm failed with status 1:\nno such board"),
        ("qemu-system-arm", "#!/bin/sh\necho cut short > results", "qemu-system-arm ended without"),
    ],
    ids=["compiler", "emulator", "silent emulator"],
)
def test_a_failing_cross_compiler_or_emulator(fails, tmp_path, name, program, script, words):
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    said = fails(name, PATH=stand_in(tmp_path, program, script))
    assert words in said and ("--mcu none" in said) == name.startswith("report")


def test_a_damaged_cache_changes_no_result(project, folder, tmp_path):
    cache = shutil.copytree(os.environ["ADAPTGEN_CACHE"], tmp_path / "cache")
    for number, library in enumerate(sorted(cache.glob("*/*.so"))):
        library.write_bytes(library.read_bytes()[: number % 2 * 3000])
        (library.parent / "stray.so").mkdir()
    for name in ("simulate", "replay"):
        assert Run(project.line(name), folder, ADAPTGEN_CACHE=str(cache)).outcome()[0] == 0
    for file in ("run.csv", "run.snapshot", "log.snapshot"):
        assert (folder / file).read_bytes() == (project.folders["later"] / file).read_bytes()


@pytest.mark.parametrize(("name", "output"), [("cmake", "cmake"), ("build", "build/mrac")])
def test_of_two_runs_at_once_one_leaves_all_of_its_files(project, folder, name, output):
    halfway, finished, renames = FORK.Event(), FORK.Event(), []

    def wait_halfway(event, arguments):
        if event == "os.rename" and not renames.append(event) and len(renames) == 2:
            halfway.set()
            assert finished.wait(60)

    def go_as_far_as_possible(event, arguments):
        if event == "fcntl.flock":
            finished.set()

    first = Run(project.line(name), folder, lambda: sys.addaudithook(wait_halfway))
    assert halfway.wait(60)
    second = Run(project.line(name, "earlier"), folder, lambda: sys.addaudithook(go_as_far_as_possible))
    assert second.outcome()[0] == 0
    finished.set()
    assert first.outcome()[0] == 0
    assert contents(folder / output) == contents(project.folders["earlier"] / output)
