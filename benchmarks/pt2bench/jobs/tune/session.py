"""One `bench tune`: validate, search, store the rows, and hand over the file."""

import contextlib
import os
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from pt2bench.errors import InputError, unknown
from pt2bench.jobs.live.call import LiveCall
from pt2bench.jobs.run import as_it_ran, make_manifest, pool_for
from pt2bench.jobs.sources import Sources
from pt2bench.jobs.tune.goal import Goal
from pt2bench.jobs.tune.rows import rows_of, samples_of
from pt2bench.jobs.tune.scoreboard import Scoreboard
from pt2bench.jobs.tune.screening import Screening
from pt2bench.jobs.tune.search import Search
from pt2bench.measure.plan import PlannedCase, make_plan
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.sampler import Sampler
from pt2bench.measure.wall_clock import WallClock
from pt2bench.models.compile_plan import Regions
from pt2bench.models.plan_file import is_an_unedited_plan
from pt2bench.report.table import render_run
from pt2bench.results.store import Run, RunWriter, write_whole
from pt2bench.scenario import torchrun_world_size

SCENARIO = "compile-granularity"


@dataclass(frozen=True)
class Tuned:
    run: Run
    source: str | None
    """The chosen plan's file. There is none if the model fails even eagerly."""
    meets_the_goal: bool
    interrupted: bool


def tune_session(
    request: Request,
    goal: Goal,
    results: Path,
    emit: Path | None = None,
    live: LiveCall | None = None,
) -> Tuned:
    began = time.monotonic()
    clock = WallClock()
    planned = _planned(request)
    also = _named_plans(request)
    if Regions.NESTED in also and planned.named.case.checkpoint:
        raise InputError("a nested region would bypass --checkpoint")
    if emit:
        _require_writable(emit, planned)
    request.announce_threads()
    sources = Sources(request, live)
    writer = RunWriter(results, render_run)
    board = Scoreboard(goal)
    interrupted = False

    def say(text: str) -> None:
        print(
            f"{tqdm.format_interval(time.monotonic() - began)} {text}", file=sys.stderr, flush=True
        )

    with contextlib.ExitStack() as stack:
        stack.callback(writer.release)
        say(f"setting up, with a budget of {goal.budget:g} s; Ctrl-C gives the best plan so far")
        with clock.charge("toolchain"):
            pool = stack.enter_context(pool_for(request, [planned], live))
            manifest = make_manifest(request, pool, results)
        writer.begin(replace(manifest, request=manifest.request | {"tune": vars(goal)}))
        references = stack.enter_context(References(pool))

        def store() -> None:
            if len(board.plans) > 1:
                sources.add(pool.sources)
                _store(board, writer, sources)

        screening = Screening(planned, references, board, Sampler(clock), say)
        try:
            Search(screening, began + goal.budget, store).run(also)
        except KeyboardInterrupt:
            if len(board.plans) <= 1:  # There is no best plan so far.
                raise
            interrupted = True
        finally:
            for one in board.plans:
                one.close()
            store()
        run = writer.finish(clock.split())
    chosen = board.choice()
    if chosen and emit:
        _require_writable(emit, planned)  # Again, because the search took minutes.
        write_whole(emit, chosen.source)
    meets_the_goal = chosen is not None and not board.excess(chosen)
    return Tuned(run, chosen.source if chosen else None, meets_the_goal, interrupted)


def _store(board: Scoreboard, writer: RunWriter, sources: Sources) -> None:
    rows = [row.redacted() for row in rows_of(board)]
    samples = {}
    for one, row in zip(board.plans, rows, strict=True):
        if one.has_time:
            samples[row.name] = samples_of(board, one)
    writer.amend(as_it_ran(writer.run.manifest, rows, writer.results, sources))
    writer.rewrite(rows, samples)


def _planned(request: Request) -> PlannedCase:
    if "model" not in request.flags:
        raise InputError("bench tune needs --model FILE.py:FACTORY")
    if "plan" in request.flags:
        raise InputError("bench tune makes a plan; to measure one, use `bench run --plan`")
    if "candidate" in request.flags:
        raise InputError("bench tune only compiles; to measure a candidate, use `bench run`")
    planned, *others = make_plan(replace(request, scenarios=[SCENARIO], variants=()))
    if others:
        raise InputError(f"bench tune takes one case, and these flags make {len(others) + 1}")
    if planned.ranks or torchrun_world_size():
        raise InputError(
            "bench tune runs on one rank; measure its plan with `bench run --fsdp --plan`"
        )
    # The goal's budget is all the time there is, so rounds may not grow with the model.
    return replace(planned, budget=replace(planned.budget, seconds_are_given=True))


def _named_plans(request: Request) -> list[Regions]:
    known = set(Regions) - {Regions.UNBROKEN}
    for name in request.variants:
        if name not in known:
            raise unknown("named plan", name, known)
    return [Regions(name) for name in request.variants]


def _require_writable(emit: Path, planned: PlannedCase) -> None:
    if emit.is_dir() or emit.suffix != ".py":
        raise InputError(f"--emit takes the name of a .py file, not '{emit}'")
    if emit.exists() and any(
        Path(file).exists() and emit.samefile(file) for file in planned.code_files
    ):
        raise InputError(f"--emit would overwrite the model's own file, {emit}")
    if emit.exists() and emit.stat().st_size and not is_an_unedited_plan(emit):
        raise InputError(
            f"--emit would overwrite {emit}, which is not a plan as `bench tune` wrote it; "
            "give another name, or delete the file"
        )
    emit.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(emit.parent, os.W_OK):
        raise InputError(f"cannot write {emit}: permission denied")
