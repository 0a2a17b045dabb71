"""One run of a sweep as an ordinary simulation, with every sample."""

from pathlib import Path

from adaptgen.commands import require_outputs, run_prepared
from adaptgen.design.closed_loop import closed_loop
from adaptgen.design.design import design
from adaptgen.running.engines import load
from adaptgen.running.results import Simulation
from adaptgen.running.simulation import Prepared
from adaptgen.sweeping.study import Study


def simulate_run(study: Study, run: int, table: Path | None, figure: Path | None) -> Simulation:
    require_outputs(table, figure)
    model, scenario = study.single(run)
    designed = design(model)
    loop = closed_loop(designed, scenario)
    engine = load(designed, loop.program, study.precision, study.backend, fused=False)
    return run_prepared(Prepared(designed, loop, study.precision, *engine), scenario, table, figure, None)
