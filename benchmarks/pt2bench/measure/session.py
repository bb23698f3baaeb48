"""A whole run: every planned case measured, stored as it finishes, and handed on."""

import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from pt2bench.errors import InputError
from pt2bench.measure.contest import Contest, Samples, WallClock
from pt2bench.measure.entrant import needs_of
from pt2bench.measure.lab import Lab
from pt2bench.measure.plan import PlannedCase, Request, make_plan
from pt2bench.measure.processes import Failure
from pt2bench.report.table import render_run
from pt2bench.results.manifest import make_manifest
from pt2bench.results.rows import Row
from pt2bench.results.store import Run, RunWriter


def run_session(
    request: Request,
    results: Path,
    on_scenario: Callable[[Sequence[Row]], None] = lambda rows: None,
) -> Run:
    """Measure and store. `on_scenario` gets each scenario's rows, also when it is cut short."""
    clock = WallClock()
    plan = make_plan(request)
    writer = RunWriter(results, render=render_run)
    with (
        Lab(request.device, request.thread_count) as lab,
        _progress(len(plan) * request.effort.processes) as bar,
    ):
        with clock.charge("toolchain"):
            set_up(lab, plan)
            writer.begin(make_manifest(request, lab.ask("describe"), results))
        for _, cases in itertools.groupby(plan, key=lambda planned: planned.source):
            rows: list[Row] = []

            def keep(row: Row, samples: Samples, rows: list[Row] = rows) -> None:
                rows.append(row.without_paths())
                writer.append(rows[-1], samples)

            try:
                for planned in cases:
                    _announce(bar, f"{planned.scenario.name}: {planned.named.name}")
                    Contest(lab, planned, request.effort, clock, keep).run(bar.update)
                    writer.flush()
            finally:
                if rows:
                    with tqdm.external_write_mode():
                        on_scenario(rows)
    return writer.finish(clock.split())


def set_up(lab: Lab, plan: Sequence[PlannedCase]) -> None:
    """Probe and preload all that the plan needs, so that every worker starts from one state."""
    try:
        lab.ask("describe")
        for planned in plan:
            for variant in planned.variants:
                problem = lab.problem(needs_of(planned, variant, lab.device))
                if problem and problem.startswith("torch has no backend"):
                    raise InputError(problem)
    except Failure as failure:
        raise InputError(f"cannot start torch workers: {failure.reason}") from None


def _progress(total: int) -> tqdm:
    shape = "{percentage:3.0f}% |{bar:20}| {elapsed} {desc}"
    return tqdm(total=total, desc="setting up", bar_format=shape, leave=False, disable=None)


def _announce(bar: tqdm, text: str) -> None:
    if bar.disable:
        print(f"measuring {text}", file=sys.stderr, flush=True)
    else:
        bar.set_description_str(text)
