"""One `bench tune`: validate, search, store the rows, and hand over the file."""

import contextlib
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from pt2bench.errors import InputError
from pt2bench.jobs.live.call import LiveCall
from pt2bench.jobs.run import as_it_ran, make_manifest, pool_for, require_backend
from pt2bench.jobs.sources import Sources
from pt2bench.jobs.tune import plan_files
from pt2bench.jobs.tune.goal import Goal
from pt2bench.jobs.tune.rows import rows_of, samples_of
from pt2bench.jobs.tune.scoreboard import Scoreboard
from pt2bench.jobs.tune.screening import Screening
from pt2bench.jobs.tune.search import Search
from pt2bench.jobs.tune.surveying import planned_case, require_facts_to_fit, surveyed
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.sampler import Sampler
from pt2bench.measure.wall_clock import WallClock
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.report.table import render_run
from pt2bench.results.store import Run, RunWriter
from pt2bench.scenarios.compile_granularity.case import named_plan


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
    planned = planned_case(request, goal)
    case = planned.named.case
    also = [Plan.named(name, named_plan(case, Regions.WHOLE)) for name in request.variants]
    if case.checkpoint and any(plan.regions == Regions.NESTED for plan in also):
        raise InputError("a nested region would bypass --checkpoint")
    if emit:
        plan_files.require_writable(emit, planned.code_files)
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
            # The compiler is slow to set up, so that waits until a plan needs it.
            only_eager = replace(planned, variants=planned.variants[:1])
            pool = stack.enter_context(pool_for(request, [only_eager], live))
            require_backend(pool, planned.backend)
            manifest = make_manifest(request, pool, results)
        references = stack.enter_context(References(pool))
        with clock.charge("checking"):
            planned, facts, survey_failure = surveyed(planned, references, goal)
        set_up_seconds = time.monotonic() - began
        if survey_failure is None:
            require_facts_to_fit(planned, facts, goal)
        writer.begin(replace(manifest, request=manifest.request | {"tune": vars(goal)}))
        screening = Screening(planned, facts, references, board, Sampler(clock), say)

        def store() -> None:
            if board.plans:
                sources.add(pool.sources)
                _store(screening, writer, sources)

        search = Search(screening, began + goal.budget, set_up_seconds, store)
        search.time_eager()
        if survey_failure is not None and board.eager.has_time:
            raise InputError(f"cannot list the model's modules: {survey_failure.reason}")
        try:
            if board.eager.has_time:
                search.run(also)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            for one in board.plans:
                one.close()
            store()
        run = writer.finish(clock.split())
        chosen = board.choice()
        if chosen and emit:
            plan_files.require_writable(emit, planned.code_files)  # The search took minutes.
            plan_files.emit_plan(chosen, emit)
    meets_the_goal = chosen is not None and not board.excess(chosen)
    return Tuned(run, chosen.source if chosen else None, meets_the_goal, interrupted)


def _store(screening: Screening, writer: RunWriter, sources: Sources) -> None:
    board = screening.board
    rows = [row.redacted() for row in rows_of(board, screening.facts)]
    samples = {}
    for one, row in zip(board.plans, rows, strict=True):
        if one.has_time:
            samples[row.name] = samples_of(board, one)
    writer.amend(as_it_ran(writer.run.manifest, rows, writer.results, sources))
    writer.rewrite(rows, samples)
