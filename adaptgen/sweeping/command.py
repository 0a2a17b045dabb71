"""`sweep`, from its arguments to its files."""

import difflib
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from adaptgen.commands import PathLike, read_precision, require_choice, require_outputs
from adaptgen.errors import AdaptgenError
from adaptgen.model.loader import ModelLike, load
from adaptgen.model.model import Model
from adaptgen.reporting.plots import write_figure
from adaptgen.running.compiler import NoCompilerError, find_compiler
from adaptgen.running.simulation import Progress, choose_scenario
from adaptgen.sweeping.cluster import Cluster
from adaptgen.sweeping.collection import Collection
from adaptgen.sweeping.outputs import write_table
from adaptgen.sweeping.plan import plan
from adaptgen.sweeping.results import Origin, Sweep
from adaptgen.sweeping.study import Study
from adaptgen.sweeping.values import MOST_RUNS
from adaptgen.sweeping.workers import Threads

_MOST_WORKERS = 1024


def sweep(
    model: ModelLike,
    vary: Mapping[Any, Any] | None = None,
    runs: int | None = None,
    *,
    seed: int = 0,
    scenario: str | None = None,
    seconds: float | None = None,
    backend: str | None = None,
    precision: str = "float64",
    worst: str | None = None,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    show: Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> Sweep:
    """Runs a scenario at every point of a grid, with `runs` random draws at each. docs/sweeps.md has the names.

    `vary` gives each name a list, or text such as "uniform:0:1". With `out`, an interrupted sweep resumes.
    `worst` is the column by which runs are judged, and `show` names the signals that get bands.
    """
    require_choice("backend", backend, [None, "c", "numpy"])
    _require_whole("the number of runs", runs, 1, MOST_RUNS)
    _require_whole("the number of workers", workers, 1, _MOST_WORKERS)
    _require_whole("the seed", seed, 0, 2**32 - 1)
    if not isinstance(vary, Mapping | None):
        raise AdaptgenError(f"vary is {vary!r:.80}", 'give a dictionary, such as {"gain": [1, 2, 5]}')
    if workers is not None and scheduler is not None:
        raise AdaptgenError("a cluster has its own number of workers", "give --workers or --scheduler, and not both")
    table, figure = (None if path is None else Path(path) for path in (out, plot))
    require_outputs(table, figure)
    chosen, loaded = read_precision(precision), load(model)
    run = choose_scenario(loaded, scenario, seconds)
    columns = plan(loaded, run, {str(name): values for name, values in (vary or {}).items()}, runs, seed or 0)
    shown = [show] if isinstance(show, str) else list(map(str, show)) if show is not None else [] if figure else None
    study = Study(loaded, run, columns, _backend(backend, scheduler is not None), chosen, shown)
    judged_by, collection = _judge(study, worst), Collection(study, table)
    # numpy's steps hold Python's lock, so more threads would only take turns.
    pool = Threads(workers if study.backend == "c" else 1) if scheduler is None else Cluster(scheduler)
    with closing(pool):
        collection.complete(pool, progress)
    options = {"scenario": scenario, "seconds": seconds, "backend": study.backend, "precision": precision}
    options = {name: value for name, value in options.items() if value not in (None, "c", "float64")}
    origin = Origin(None if isinstance(model, Model) else os.fspath(model), options)
    result = Sweep(study, collection.rows, judged_by, origin, collection.resumed, collection.bands())
    if table:
        write_table(result.table, table)
    if figure:
        write_figure(result.plot(), figure)
    collection.discard_journal()
    return result


def _require_whole(what: str, value: Any, least: int, most: int) -> None:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if value is not None and not (is_whole and least <= value <= most):
        raise AdaptgenError(f"{what} is {value!r}", f"give a whole number from {least} to {most:,}")


def _backend(wanted: str | None, on_cluster: bool) -> str:
    """A cluster's workers compile for themselves, so this machine needs no compiler then."""
    if wanted == "numpy" or on_cluster:
        return wanted or "c"
    try:
        find_compiler()
    except NoCompilerError as error:
        if wanted:
            raise
        logging.getLogger("adaptgen").warning(f"{error.cause}, so the numpy target is swept instead, on one core")
        return "numpy"
    return "c"


def _judge(study: Study, column: str | None) -> str:
    names = [name for name in study.measures.names if name.startswith(("final.", "peak.", "rms"))]
    if column is None:
        return study.measures.usual
    if column not in names:
        close = difflib.get_close_matches(str(column), names, 3, cutoff=0)
        raise AdaptgenError(f"there is no measure {column!r} to judge by", f"give a column such as {', '.join(close)}")
    return column
