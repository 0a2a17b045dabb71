"""Random models through their life cycle, in both targets and precisions and in a core's layout, against the textbook.

ADAPTGEN_MODELS is the number of models, and ADAPTGEN_SEED chooses other ones. CC may have options, such as -O2.
"""

import ctypes
import os
import re
import subprocess
import traceback

import mpmath
import numpy as np
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from random_models import RandomModel
from support import STRICT, tool
from textbook import OK, Textbook, exact

from adaptgen.backends import c, numpy
from adaptgen.backends.cores import CORES
from adaptgen.backends.printer import MEMBERS, Precision, render
from adaptgen.design.design import design
from adaptgen.program.nodes import REJECTED, Scope, Status, extent
from adaptgen.running.compiled import CompiledController
from adaptgen.running.layout import Compiled, Member

BATCH = 8
TOLERANCES = {Precision.FLOAT64: 1e-9, Precision.FLOAT32: 1e-3}  # beside one more than an array's largest value
MONTH = 2**28  # samples
_FILE_SCOPE = re.compile(
    r"^(?:\w+_RARE )?static [^=(\[]*?(\w+)(?:[(\[]| =)|^} (\w+);|^#define (AT)\b|(WHOLE|COUNT|IN_USE)[, ]", re.M
)


class Build(Compiled):
    """One printing of the C, with a tag on the names in its files' scope, so that many can be compiled as one file."""

    def __init__(self, program, precision, core, tag):
        self.program, self.real, self.dt, self.tag = program, np.dtype(precision.value), 1.0, tag
        name, files = program.name, c.print_controller(program, precision, ["For a test."], 1.0, core)
        # A bank's layout is the printer's own business. Its weights are compared through snapshots.
        shown = [each for each in program.fields if not each.bank and each.scope is not Scope.LEARNING]
        self.placed = [("in" if each.scope is Scope.INPUT else MEMBERS.get(each.scope, ""), each) for each in shown]
        self.placed += [("out", each) for each in program.scope(Scope.OUTPUT)]
        paths = [
            f"{'' if part in ('in', 'out') else 'self.'}{part}.{each.name}".replace("..", ".")
            for part, each in self.placed
        ]
        files["python.c"] = render("compiled.c", name=name, prefix=f"{name}_python", members=paths, rejected=REJECTED)
        self.text = ""
        for number, (file, text) in enumerate(files.items()):
            own = {word for found in _FILE_SCOPE.findall(text) for word in found if word and file.endswith(".c")}
            if own := "|".join(word for word in own if not word.startswith(f"{name}_")):
                text = re.sub(rf"(?<![.>\w])({own})\b", rf"\1_{tag}_{number}", text)
            self.text += self._tagged(text)

    def _tagged(self, text):
        name = self.program.name
        return re.sub(rf"\b(?:{name}|{name.upper()})_\w+", rf"\g<0>_{self.tag}", re.sub('#include ".*"', "", text))

    def __getitem__(self, symbol):
        return self._shared[f"{symbol}_{self.tag}"]

    def controller(self, library):
        self._shared, self.library, prefix = library, self, f"{self.program.name}_python"
        layout = (ctypes.c_size_t * (4 + len(self.placed))).in_dll(library, f"{prefix}_layout_{self.tag}")
        self.block_bytes, self.step = layout[0], self[f"{prefix}_step"]
        self.members = [
            Member(part, each, offset, tuple(map(extent, each.shape)), self._type(each))
            for (part, each), offset in zip(self.placed, layout[4:], strict=True)
        ]
        return CompiledController(self)


def compiled(builds, path):
    path.with_suffix(".c").write_text("".join(build.text for build in builds))
    options = [*STRICT, "-Wshadow", "-O0", "-pipe", "-shared", "-fPIC", path.with_suffix(".c"), "-lm", "-o", path]
    compiler, *own = os.environ.get("CC", "gcc").split()
    result = subprocess.run([tool(compiler), *options, *own], capture_output=True, text=True)
    assert not result.returncode, result.stderr[:2000]
    library = ctypes.CDLL(str(path))
    for file in (path, path.with_suffix(".c")):  # a long run would fill the disk
        file.unlink()
    return library


class Trial:
    def __init__(self, case):
        self.case, self.step = case, design(case.m).step
        self.program, self.owner = self.step.program, case.m.owner
        self.variables = {each: view.variable for each, view in (self.step.fields | self.step.results).items()}
        core = CORES[case.pick(["cortex-m4f", "cortex-m4f", "cortex-m0plus"])]
        kinds = [(Precision.FLOAT64, None), (Precision.FLOAT32, None), (Precision.FLOAT32, core)]
        self.builds = [Build(self.program, *kind, f"s{case.seed}b{k}") for k, kind in enumerate(kinds)]
        self.targets, self.history = {}, []

    def run(self, library):
        for precision in (Precision.FLOAT64, Precision.FLOAT32):
            (source,) = numpy.print_controller(self.program, precision, [""], 1.0).values()
            exec(source, module := {})
            self.targets["numpy", precision] = module[numpy.class_name(self.program.name)]()
        for label, build in zip(("C", "C", "core"), self.builds, strict=True):
            self.targets[label, Precision(build.real.name)] = build.controller(library)
        self.leader, case = self.targets["numpy", Precision.FLOAT64], self.case
        self.book = Textbook(case.description, lambda symbols: exact(self.read(self.leader, symbols)))
        for each in (self.book, *self.targets.values()):
            each.tick = MONTH * case.is_long
        events = [self.sample] * 12 + [self.faults, self.faults, self.take_over, self.retune, self.retune, self.switch]
        events += [self.switch, self.reload]
        self.compare()
        for _ in range(20):
            case.pick(events)()
            self.compare()
        if self.program.snapshot:
            self.exchange_snapshots()

    def read(self, target, symbols):
        variables = map(self.variables.get, dict.fromkeys(map(self.owner.get, symbols)))
        return np.concatenate([getattr(getattr(target, MEMBERS[each.scope]), each.name) for each in variables], None)

    def call(self, method, *arguments, **named):
        self.history.append(method)
        return {key: getattr(target, method)(*arguments, **named) for key, target in self.targets.items()}

    def snapshots(self):
        return {key: target.save() for key, target in self.targets.items() if self.program.snapshot}

    def draw(self, arrays, spoil=False):
        """Values that float32 holds exactly, as keywords and by symbol."""
        case = self.case
        values = {s: float(np.float32(case.random.uniform(-1.5, 1.5))) for symbols in arrays for s in symbols}
        if spoil and values:
            symbol = case.pick(list(values))
            beyond = [end * 1.0625 for end in case.description.valid.get(symbol, ())]
            values[symbol] = case.pick([np.nan, np.inf, -np.inf, *beyond * 2])
        return values

    def keywords(self, values):
        owners = dict.fromkeys(map(self.owner.get, values))
        return {
            self.variables[each].name: np.reshape([values[s] for s in each.symbols.flat], each.shape) for each in owners
        }

    def interval(self):
        interval, dt = self.step.clock.interval, float(self.case.description.dt)
        return {interval.variable.name: float(np.float32(dt * self.case.random.uniform(0.5, 2)))} if interval else {}

    def sample(self, spoil=False):
        case, interval = self.case, self.interval()
        values = self.draw(case.inputs, spoil)
        if case.root is not None and case.chance(0.15):
            values[case.root] = -1.875
        before = self.snapshots()
        results = self.call("step", **self.keywords(values), **interval)
        status = self.book.step({s: mpmath.mpf(value) for s, value in values.items()}, *interval.values() or [None])
        statuses = {key: int(result.status) for key, result in results.items()}
        assert len(set(statuses.values())) == 1, statuses
        assert all(found == status or (status == OK and found not in REJECTED) for found in statuses.values()), (
            status,
            statuses,
        )
        for key, saved in self.snapshots().items() if status != OK or self.book.frozen else ():
            kept = slice(None) if status != OK else slice(36, 36 + saved[8] * int.from_bytes(saved[20:24], "little"))
            assert np.array_equal(*(np.frombuffer(each[kept], "f4") for each in (saved, before[key])), True), key
        for key, result in results.items():
            for each in self.program.scope(Scope.OUTPUT):
                assert np.array_equal(getattr(result, each.name), getattr(self.targets[key].held, each.name)), key

    def faults(self):
        for _ in range(self.case.pick([1, 2, 4])):
            self.sample(spoil=True)
            self.compare()

    def take_over(self):
        case = self.case
        sample = self.draw(case.inputs, case.chance(0.15))
        controls = self.draw([each.symbols for each in case.description.controls], case.chance(0.15))
        found = self.call("take_over", **self.keywords(sample | controls), **self.interval())
        status = self.book.take_over(*({s: mpmath.mpf(v) for s, v in each.items()} for each in (sample, controls)))
        assert set(found.values()) == {status}, found

    def retune(self):
        case = self.case
        if case.settings:
            symbols, may_shrink = case.pick(case.settings)
            factor, is_bad = case.random.uniform(0.8 if may_shrink else 1, 1.25), case.chance(0.3)
            values = {symbol: float(np.float32(float(self.book.values[symbol]) * factor)) for symbol in symbols}
            values |= {case.pick(symbols): case.pick([np.nan, np.inf, 0.0, -1.0])} if is_bad else {}
            ((name, value),) = self.keywords(values).items()
            found = self.call(f"set_{name}", value)
            assert set(found.values()) == {Status.OUT_OF_BOUNDS if is_bad else Status.OK}, (value, found)
            self.book.values |= {} if is_bad else dict(zip(values, exact(value), strict=True))

    def switch(self):
        method = (
            "resume" if self.book.frozen else self.case.pick(["freeze", "freeze", "reset_estimates", "reset_internals"])
        )
        self.call(method)
        getattr(self.book, method)()

    def reload(self):
        """Which the textbook does not notice."""
        self.history.append("restore")
        for key, saved in self.snapshots().items():
            self.targets[key].reset_estimates()
            assert self.targets[key].restore(saved) == Status.OK, key
            assert self.targets[key].save() == saved, key

    def compare(self):
        model, book = self.case.description, self.book
        arrays = [law.values for law in model.laws] + [symbols for symbols, _ in model.outputs]
        arrays += [each.symbols for each in (*model.controls, *model.internals)] + [
            symbols for symbols, _ in self.case.settings
        ]
        for symbols in arrays:
            expected = np.array([book.values[symbol] for symbol in symbols], float)
            for key, target in self.targets.items():
                self.require_close(self.read(target, symbols), expected, key, self.owner[symbols[0]].name)
        for key, target in self.targets.items():
            counts = (target.tick, target.frozen, target.telemetry.rejected, target.telemetry.rejected_in_a_row)
            assert counts == (book.tick, book.frozen, book.rejected, book.rejected_in_a_row), key

    def require_close(self, found, expected, key, name):
        # A month in, float64 holds a phase to its rounding of rate·t.
        tolerance = max(TOLERANCES[key[1]], 1e-4 * self.case.is_long)
        is_close = np.abs(found - expected).max(initial=0) <= tolerance * (1 + np.abs(expected).max(initial=0))
        assert is_close, f"{name} in {key[0]} {key[1]} is {found}, not {expected}, after {self.history}"

    def exchange_snapshots(self):
        def numbers(snapshot):
            return np.frombuffer(snapshot[36:-4], f"<f{snapshot[8]}")

        snapshots, reference = self.snapshots(), self.leader.save()
        count = int.from_bytes(reference[20:24], "little")
        for source, saved in snapshots.items():
            assert saved[12:36] == reference[12:36], source
            self.require_close(numbers(saved)[:count], numbers(reference)[:count], source, "the snapshot")
            for key, target in self.targets.items():
                assert target.restore(saved) == Status.OK, (source, key)
                again = numbers(target.save())
                assert np.allclose(again, numbers(saved).astype(again.dtype), 0, 1.2e-38), (source, key)


def faults_in(seeds, folder):
    """What went wrong, by the seed of the model."""
    faults, trials, library = {}, [], None

    def attempt(seed, action, *arguments):
        try:
            with mpmath.workprec(133):
                return action(*arguments)
        except Exception:
            faults[seed] = traceback.format_exc(-3)

    for each in seeds:
        trials += filter(None, [attempt(each, lambda seed: Trial(RandomModel(seed)), each)])
    library = attempt(
        None, compiled, [build for trial in trials for build in trial.builds], folder / f"all{seeds[0]}.so"
    )
    faults.pop(None, None)  # each is then compiled alone, to find whose it is
    for trial in trials:
        own = library or attempt(trial.case.seed, compiled, trial.builds, folder / f"one{trial.case.seed}.so")
        if own:
            attempt(trial.case.seed, trial.run, own)
    return faults


def test_every_target_does_what_the_manual_says(tmp_path):
    tool("gcc")
    faults, tried = {}, set()

    @seed(int(os.environ.get("ADAPTGEN_SEED", "0")))
    @settings(max_examples=-(-int(os.environ.get("ADAPTGEN_MODELS", "16")) // BATCH), phases=[Phase.generate])
    @given(st.integers(0, 2**31))
    def try_batch(batch):
        """A long run reports each fault as it goes, and does not stop at the first."""
        seeds = range(batch * BATCH, (batch + 1) * BATCH)
        tried.update(seeds)
        for each, fault in faults_in(seeds, tmp_path).items():
            faults[each] = fault
            print(f"RandomModel({each}): {fault}")
        print(f"{len(tried)} models, {len(faults)} faults", flush=True)

    try_batch()
    assert not faults
