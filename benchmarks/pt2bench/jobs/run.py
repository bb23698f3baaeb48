"""A whole run: every planned case measured, stored as it finishes, and handed on."""

import contextlib
import itertools
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from pt2bench.environment import git
from pt2bench.environment.hardware import describe_hardware, hardware_key
from pt2bench.errors import InputError
from pt2bench.jobs import resume
from pt2bench.jobs.live.call import LiveCall
from pt2bench.jobs.sources import Sources
from pt2bench.measure.explaining.rows import with_causes
from pt2bench.measure.plan import PlannedCase, make_plan
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.rows import row_of, rows_of
from pt2bench.measure.runner import Runner
from pt2bench.measure.sampler import Sampler
from pt2bench.measure.until_known import UntilKnown
from pt2bench.measure.wall_clock import WallClock
from pt2bench.processes.cluster import Cluster
from pt2bench.processes.handles import Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.progress import Progress
from pt2bench.report.table import render_run
from pt2bench.results.manifest import Manifest
from pt2bench.results.rows import Row
from pt2bench.results.store import PROFILES, Run, RunWriter
from pt2bench.scenario import torchrun_world_size
from pt2bench.worker.sources import digest_of

Samples = Sequence[Sequence[float]]


def run_session(
    request: Request | None,
    results: Path,
    on_scenario: Callable[[Sequence[Row], Request], None] = lambda *_: None,
    *,
    resuming: bool = False,
    skipping: bool = False,
    live: LiveCall | None = None,
) -> Run:
    """Measure and store. `on_scenario` gets each scenario's rows, also when it is cut short.

    To resume the latest run whatever its options, give no request.
    """
    clock = WallClock()
    earlier = None
    if resuming:
        earlier, request = resume.interrupted_run(request, results)
    assert request is not None
    plan = make_plan(request, skipping)
    request.announce_threads()
    sources = Sources(request, live)
    if earlier:
        resume.require_same_sources(earlier, sources)
    writer = RunWriter(results, render=render_run)
    with contextlib.ExitStack() as stack:
        stack.callback(writer.release)
        with clock.charge("toolchain"):
            pool = stack.enter_context(pool_for(request, plan, live))
            sources.add(pool.sources)
            manifest = as_it_ran(make_manifest(request, pool, results), [], results, sources)
        if earlier:
            resume.require_unchanged(earlier, manifest, plan)
            writer.reopen(earlier)
        else:
            writer.begin(manifest)
        for name, cases in itertools.groupby(plan, key=lambda planned: planned.scenario.name):
            try:
                for planned in cases:
                    _announce(planned, plan)
                    _measure(planned, request, pool, writer, sources, clock)
            finally:
                rows = [row for row in writer.rows if row.scenario == name]
                if rows:
                    on_scenario(rows, request)
    resume.forget(writer.run)
    return writer.finish(clock.split())


def make_manifest(request: Request, pool: WorkerPool, results: Path) -> Manifest:
    hardware = describe_hardware(pool.stack.gpu)
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        commit=git.commit_of("HEAD"),
        dirty=git.is_dirty(results),
        versions=pool.stack.versions,
        hardware=hardware,
        hardware_key=hardware_key(hardware),
        device=request.device,
        threads=request.thread_count,
        timer=pool.device.timer,
        preset=request.preset,
        request=request.stored(),
    )


def _measure(
    planned: PlannedCase,
    request: Request,
    pool: WorkerPool,
    writer: RunWriter,
    sources: Sources,
    clock: WallClock,
) -> None:
    place = (planned.scenario.name, planned.named.name)
    stored = {row.variant for row in writer.rows if (row.scenario, row.case) == place}
    if all(variant.name in stored for variant in planned.variants):
        return

    def keep(rows: Sequence[Row], samples: Mapping[str, Samples]) -> None:
        new = [row.redacted() for row in rows if row.variant not in stored]
        # Before the rows, so that a kill leaves no row whose sources are unknown.
        sources.add(pool.sources)
        resume.remember(writer.run, request, sources)
        writer.amend(as_it_ran(writer.run.manifest, writer.rows + new, writer.results, sources))
        writer.append(
            new, {row.name: samples[row.variant] for row in new if row.variant in samples}
        )

    # All of them, even on resuming: a speed-up needs its baseline timed beside it.
    profiles = writer.run.folder / PROFILES if request.profile else None
    measure_case(planned, pool, keep, clock, profiles, request.explain)
    writer.flush()


def as_it_ran(manifest: Manifest, rows: Sequence[Row], results: Path, sources: Sources) -> Manifest:
    """Add the sources so far, edits since the run began, and threads that the code set itself."""
    edited = git.is_dirty(results) or git.commit_of("HEAD") != manifest.commit
    dirty = manifest.dirty or edited or sources.any_untracked()
    asked = Request(threads=manifest.request.get("threads")).thread_count
    used = {row.extra.get("threads", asked) for row in rows if row.latency_s}
    threads = used.pop() if len(used) == 1 else asked
    digests = dict(sorted(sources.digests.items()))
    return replace(manifest, dirty=dirty, threads=threads, sources=digests)


def measure_case(
    planned: PlannedCase,
    pool: WorkerPool,
    on_rows: Callable[[Sequence[Row], Mapping[str, Samples]], object],
    clock: WallClock | None = None,
    profiles: Path | None = None,
    explain: bool = False,
) -> None:
    """Measure a case's variants side by side. `on_rows` gets each row as soon as it is final."""
    clock = clock or WallClock()
    sampler = Sampler(clock, on_untimed=lambda runner: on_rows([row_of(runner)], {}))
    rounds = Rounds()
    with References(pool) as references:
        runners = [Runner(planned, variant, references) for variant in planned.variants]
        criterion = UntilKnown(runners)
        try:
            sampler.run(criterion, rounds)
        finally:
            for runner in runners:
                runner.close()

        timed = [runner for runner in runners if runner.has_time]
        bandwidth = None
        matmul_rate = None
        with clock.charge("measuring"):
            if any(runner.measurements.bytes_moved for runner in timed):
                bandwidth = pool.bandwidth
            if any(runner.measurements.flops for runner in timed):
                matmul_rate = pool.matmul_rate
        samples = {runner.variant.name: runner.measurements.samples for runner in timed}
        rows = rows_of(criterion, rounds, bandwidth, matmul_rate)
        try:
            if explain:
                with clock.charge("profiling"):
                    rows = with_causes(rows, timed)
        finally:  # The figures stand, even if this is interrupted.
            on_rows(rows, samples)
        if profiles:
            with clock.charge("profiling"):
                for runner in timed:
                    _save_profile(runner, profiles)


def _save_profile(runner: Runner, profiles: Path) -> None:
    name = row_of(runner).name
    try:
        runner.save_profile(profiles / re.sub(r"[^\w=-]+", "_", name))
    except Failure as failure:
        warnings.warn(f"no profile of {name}: {failure.reason}", stacklevel=1)


def follow_session(request: Request) -> None:
    """Repeat rank 0's requests, as every other rank does under `torchrun`."""
    with WorkerPool(request.device, request.thread_count) as pool:
        set_up(pool, make_plan(request))
        Cluster(pool).follow()


@contextlib.contextmanager
def pool_for(
    request: Request, plan: Sequence[PlannedCase], live: LiveCall | None = None
) -> Iterator[WorkerPool]:
    if live is not None:  # Its pool outlives the run.
        set_up(live.pool, plan)
        yield live.pool
        return
    with WorkerPool(request.device, request.thread_count) as pool:
        set_up(pool, plan)
        cluster = Cluster(pool) if torchrun_world_size() else None
        pool.cluster_worker = cluster.worker if cluster else None
        yield pool
        if cluster:  # After a failure here, torchrun itself ends the other ranks.
            cluster.dismiss()


def set_up(pool: WorkerPool, plan: Sequence[PlannedCase]) -> None:
    """Probe and preload all that the plan needs, so that every worker starts from one state."""
    with Progress("starting torch, and what the variants need").shown():
        _set_up(pool, plan)


def _set_up(pool: WorkerPool, plan: Sequence[PlannedCase]) -> None:
    files = {Path(file).resolve() for planned in plan for file in planned.code_files}
    pool.sources = {str(file): digest_of(file) for file in files if file.is_file()}
    variants = [(planned, variant) for planned in plan for variant in planned.variants]
    _ = pool.stack  # This starts the server, so a broken side shows here.
    for planned, variant in variants:
        if variant.compiled:
            require_backend(pool, planned.backend)
    needs = [need for planned, variant in variants for need in planned.needs(variant, pool.device)]
    interpreted = any(variant.interpreted for _, variant in variants)
    pool.prepare(needs, interpreter=interpreted and not pool.device.runs_triton)


def require_backend(pool: WorkerPool, backend: str) -> None:
    if backend not in pool.stack.backends:
        raise InputError(f"torch has no backend '{backend}'. Try inductor or aot_eager.")


def _announce(planned: PlannedCase, plan: Sequence[PlannedCase]) -> None:
    text = f"measuring {planned.scenario.name}: {planned.named.name}"
    if len(plan) > 1:
        number = [one is planned for one in plan].index(True) + 1
        text += f" ({number} of {len(plan)})"
    print(text, file=sys.stderr, flush=True)
