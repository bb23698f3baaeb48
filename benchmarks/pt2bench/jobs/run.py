"""A whole run: every planned case measured, stored as it finishes, and handed on."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from pt2bench.errors import InputError
from pt2bench.jobs import resume
from pt2bench.measure.contest import Contest, Samples, WallClock
from pt2bench.measure.entrant import needs_of
from pt2bench.measure.plan import PlannedCase, Request, make_plan
from pt2bench.processes.cluster import Cluster
from pt2bench.processes.handles import Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.report.table import render_run
from pt2bench.results.manifest import make_manifest
from pt2bench.results.rows import Row
from pt2bench.results.store import PROFILES, Run, RunWriter
from pt2bench.scenario import torchrun_world_size


def run_session(
    request: Request,
    results: Path,
    on_scenario: Callable[[Sequence[Row]], None] = lambda rows: None,
    *,
    resuming: bool = False,
) -> Run:
    """Measure and store. `on_scenario` gets each scenario's rows, also when it is cut short."""
    clock = WallClock()
    earlier, request = resume.interrupted_run(request, results) if resuming else (None, request)
    plan = make_plan(request)
    writer = RunWriter(results, render=render_run)
    with contextlib.ExitStack() as stack:
        stack.callback(writer.release)
        bar = stack.enter_context(_progress(sum(planned.effort.processes for planned in plan)))
        with clock.charge("toolchain"):
            pool = stack.enter_context(_pool_for(request, plan))
            manifest = make_manifest(request, pool.ask("describe"), results)
        if earlier:
            resume.require_unchanged(earlier, manifest)
            writer.reopen(earlier)
        else:
            writer.begin(manifest)
        profiles = writer.run.folder / PROFILES if request.profile else None
        for name, cases in itertools.groupby(plan, key=lambda planned: planned.scenario.name):
            try:
                for planned in cases:
                    _announce(bar, f"{name}: {planned.named.name}")
                    _measure(Contest(pool, planned, clock, profiles), writer, bar)
            finally:
                if rows := [row for row in writer.rows if row.scenario == name]:
                    with tqdm.external_write_mode():
                        on_scenario(rows)
    return writer.finish(clock.split())


def _measure(contest: Contest, writer: RunWriter, bar: tqdm) -> None:
    planned = contest.planned
    stored = {
        row.variant
        for row in writer.rows
        if (row.scenario, row.case) == (planned.scenario.name, planned.named.name)
    }

    def keep(row: Row, samples: Samples) -> None:
        if row.variant not in stored:
            writer.append(row.without_paths(), samples)

    if all(variant.name in stored for variant in planned.variants):
        bar.update(contest.effort.processes)
    else:  # All of them, even on resuming: a speed-up needs its baseline timed beside it.
        contest.run(keep, bar.update)
        writer.flush()


def follow_session(request: Request) -> None:
    """What a rank other than 0 does under `torchrun`."""
    with WorkerPool(request.device, request.thread_count) as pool:
        set_up(pool, make_plan(request))
        Cluster(pool).follow()


@contextlib.contextmanager
def _pool_for(request: Request, plan: Sequence[PlannedCase]) -> Iterator[WorkerPool]:
    with WorkerPool(request.device, request.thread_count) as pool:
        set_up(pool, plan)
        cluster = Cluster(pool) if torchrun_world_size() else None
        pool.cluster_worker = cluster.worker if cluster else None
        yield pool
        if cluster:  # After a failure here, torchrun itself ends the other ranks.
            cluster.dismiss()


def set_up(pool: WorkerPool, plan: Sequence[PlannedCase]) -> None:
    """Probe and preload all that the plan needs, so that every worker starts from one state."""
    try:
        pool.ask("describe")
        for planned in plan:
            for variant in planned.variants:
                problem = pool.problem(needs_of(planned, variant, pool.device))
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
