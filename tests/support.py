import atexit
import contextlib
import functools
import io
import itertools
import json
import os
import subprocess
import sys
import time
import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import psutil

from pt2bench.answers import flatten
from pt2bench.cli import main
from pt2bench.measure.measurements import Timing
from pt2bench.processes.pool import WorkerPool
from pt2bench.report.table import render_run
from pt2bench.results.manifest import Manifest
from pt2bench.results.rows import Row
from pt2bench.results.store import RunWriter
from pt2bench.scenario import Observed
from pt2bench.worker.check import Check, Expected
from pt2bench.worker.recorder import Recorder
from pt2bench.worker.reference import read_pass

ROOT = Path(__file__).parents[1]
PLANTED = ROOT / "tests" / "planted"
FIRST_ENVIRONMENT = dict(os.environ)
BENCH = [sys.executable, "-m", "pt2bench"]
# One thread, because two test processes share two cores.
SMALL = ["--preset", "smoke", "--processes", "2", "--threads", "1"]


def bench(*arguments, cwd=None, env=None, status=0):
    done = subprocess.run(
        [*BENCH, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@functools.cache
def _pool(device, threads):
    # It outlives the test that first asks for it, so it must not take that one's variables.
    with mock.patch.dict(os.environ, FIRST_ENVIRONMENT, clear=True):
        pool = WorkerPool(device, threads, cwd=ROOT)
    atexit.register(pool.__exit__)
    return pool


@contextlib.contextmanager
def shared_workers():
    """A fork server takes longer to start than most tests take to run, so they share one."""

    def borrow(*place):
        return contextlib.nullcontext(_pool(*place))

    with contextlib.ExitStack() as patches:
        for job in ("run", "calibrate.alerts", "calibrate.intervals"):
            patches.enter_context(mock.patch(f"pt2bench.jobs.{job}.WorkerPool", borrow))
        yield


def bench_here(*arguments, status=0):
    """As `bench`, in this process."""
    out, err = io.StringIO(), io.StringIO()
    streams = contextlib.redirect_stdout(out), contextlib.redirect_stderr(err)
    with streams[0], streams[1], shared_workers(), warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        code = main(list(map(str, arguments)))
    assert code == status, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


def run_rows(results, *arguments, **options):
    command = bench if options.keys() & {"env", "cwd"} else bench_here
    done = command("run", *SMALL, "--results", results, "--format", "json", *arguments, **options)
    return json.loads(done.stdout)


def by_variant(rows, **params):
    chosen = [row for row in rows if params.items() <= row["params"].items()]
    assert len({row["variant"] for row in chosen}) == len(chosen) > 0
    return {row["variant"]: row for row in chosen}


def mismatch(got, want, tolerance=None, has_own_reference=True):
    return Check(tolerance, has_own_reference).mismatch(flatten(got), Expected.of(flatten(want)))


def record(folder, build, batches, tolerance=None):
    """Record a reference in this process, and return a function that learns its rounding."""
    recorder = Recorder(lambda: Observed.of(build()), batches, tolerance, folder)
    recorder.record()

    def learn_rounding():
        for number in itertools.count():
            if not recorder.probe(number).goes_on:
                return

    return learn_rounding


def with_rounding(folder, build, batches, tolerance=None):
    """The first batch's right answer, with its rounding learnt."""
    learn_rounding = record(folder / "answers", build, batches, tolerance)
    learn_rounding()
    return read_pass(folder / "answers", "0")[0]


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def add_round(rounds, times):
    """Record a round of one second, in which each runner had this step time."""
    for runner, seconds in times.items():
        runner.measurements.timings.append(Timing(seconds))
        runner.measurements.compile_seconds.append(None)
    rounds.add(times, began=len(rounds), ended=len(rounds) + 1)


def git(repo, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=repo, text=True).strip()


def commit_all(repo):
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--allow-empty", "-m", "change")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def marked_processes(mark):
    """Those that inherited the environment variable MARK=mark."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get("MARK") == mark]


def make_row(variant="eager", **fields):
    usual = {"status": "ok", "latency_s": 0.01, "graphs": 1, "recompiles": 0, "graph_breaks": 0}
    names = {"scenario": "demo", "case": "default", "params": {"n": 1}, "peak_bytes": 1000}
    return Row(variant=variant, **names | usual | fields)


def make_manifest(day=0, **fields):
    usual = {
        "created": (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)).isoformat(),
        "commit": "a" * 40,
        "versions": {"python": "3.11.7", "torch": "2.13.0"},
        "hardware": {"cpu": "Test CPU", "gpu": None},
        "hardware_key": "test-cpu",
        "device": "cpu",
        "threads": 2,
        "timer": "perf_counter",
        "preset": "quick",
    }
    return Manifest(**usual | fields)


def store_run(results, rows, day=0, **manifest):
    writer = RunWriter(Path(results), render_run)
    writer.begin(make_manifest(day, **manifest))
    writer.append(rows, {row.name: [[row.latency_s] * 3] * 2 for row in rows if row.latency_s})
    run = writer.finish({"total": 1.0})
    writer.release()
    return run
