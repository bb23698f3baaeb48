"""One night: set a new run against the accepted baseline, pair its rows, and bisect what broke."""

import json
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pt2bench.environment import git, rebuild
from pt2bench.errors import InputError
from pt2bench.jobs.ab import paired_plan, run_ab
from pt2bench.jobs.bisect.session import bisect_commits
from pt2bench.jobs.paired_comparison import Settings
from pt2bench.jobs.run import run_session
from pt2bench.measure.plan import SKIPPED, PlannedCase, Request
from pt2bench.metrics import COLD, LATENCY
from pt2bench.processes.provenance import Provenance
from pt2bench.processes.sides import SideSpec
from pt2bench.processes.trees import Tree, imported_by_children
from pt2bench.results import baselines
from pt2bench.results.rows import Row, Status, different_work, scrubbed
from pt2bench.results.store import NIGHTLY, Run, write_whole
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import ANSWER, ROW, STATUS, Change, Verdict
from pt2bench.verdicts.night import UNCONFIRMED, Night

BISECT_SECONDS = 900.0


@dataclass(frozen=True)
class Confirmation:
    budget: float
    every_row: bool = False
    python: str | None = None
    """An interpreter that has the baseline's libraries."""
    rebuild_stack: bool = False
    threshold: float = sequential.THRESHOLD
    compile_time: bool = False
    bisect_seconds: float = BISECT_SECONDS
    build: str | None = None
    tree: Tree | None = None
    """Tonight's code, which is a built copy if there is a `build`."""

    def settings(self, rows: int) -> Settings:
        return Settings(self.budget, self.threshold, self.compile_time, rows)


def measure(request: Request, results: Path, tree: Tree | None) -> Run:
    """Store a run of the same code that the head of each pair will have."""
    if tree is None:
        return run_session(request, results, skipping=True)
    with tempfile.TemporaryDirectory(prefix="pt2bench-imports-") as folder:
        provenance = Provenance(tree, Path(folder) / "imports.jsonl")
        with provenance.explaining_errors(), imported_by_children(tree, provenance.log):
            run = run_session(request, results, skipping=True)
        if any(row.status != Status.UNSUPPORTED for row in run.rows):
            provenance.require_own_code()
        # The run itself took the files of a built copy for a library's.
        if tree.is_copy and provenance.imported_untracked_source():
            run.manifest = replace(run.manifest, dirty=True)
    return run


def judge(run: Run, request: Request, how: Confirmation, job: str | None = None) -> Night:
    baseline = baselines.baseline_for(run)
    night = Night(run, baseline, job or run.folder.resolve().parents[1].name)
    for held in baseline.runs:
        rows = [one.row for one in baseline.rows.values() if one.run is held]
        night.verdicts += _against(held, rows, run, request, how)
    if baseline.rows:
        new = [row for row in run.rows if row.name not in baseline.rows]
        night.verdicts += compare.compare_rows([], new, None)
    adopted = [row.name for row in run.rows if baseline.would_adopt(row)]
    night.doubt = _doubt(night, adopting=bool(adopted))
    _store(night)  # Before the bisection, which a job's time limit may cut short.
    if adopted and night.has_a_figure and not baseline.lost and not run.manifest.dirty:
        reason = baselines.FIRST_SEEN if baseline.rows else baselines.FIRST_NIGHT
        baselines.accept(run, reason, adopted, automatic=True)
    night.culprits += _culprits(night, request, how)
    _store(night)
    return night


def _doubt(night: Night, adopting: bool) -> str | None:
    """Say why this night or its baseline is one that no night can be paired with."""
    manifest = night.run.manifest
    if not manifest.commit:
        return "No night can be paired outside a git repository. Commit the code to one."
    if adopting and manifest.dirty:
        return (
            "This night ran an edited or untracked file, so it became no row's baseline: no later "
            "night could be paired with it. Commit the file to this repository."
        )
    for held in night.baseline.runs:
        if held.manifest.dirty or not held.manifest.commit:
            return (
                f"The baseline, run {held.id}, ran uncommitted code, so no night can be paired "
                "with it. Commit every file that is measured, run a night, and `bench accept` it."
            )
    return None


def _store(night: Night) -> None:
    write_whole(night.run.folder / NIGHTLY, json.dumps(night.to_dict(), indent=1) + "\n")


def _against(
    baseline: Run, rows: Sequence[Row], run: Run, request: Request, how: Confirmation
) -> list[Verdict]:
    """Statuses and counts are set against the stored rows, and the rest against a live base."""
    before = {row.name: row for row in rows}
    after = {row.name: row for row in run.rows if row.name in before}
    conditions = run.manifest.other_conditions(baseline.manifest)
    stored = compare.compare_rows(rows, list(after.values()), conditions)
    verdicts = {(verdict.row_name, verdict.metric): verdict for verdict in stored}
    for name, row in after.items():
        if (name, STATUS) in verdicts and not (row.reason or "").startswith(SKIPPED):
            verdicts[name, STATUS] = compare.status_verdict(before[name], row)
    doubted = {verdict.row_name for verdict in stored if _needs_pairs(verdict, how)}
    names = {
        name
        for name, row in after.items()
        if (how.every_row or name in doubted)
        and (row.ran and before[name].ran and not different_work(before[name], row))
    }
    try:
        paired = _paired_verdicts(names, baseline, run, request, how) if names else []
    except InputError as error:
        paired, obstacle = [], scrubbed(str(error))
    else:
        obstacle = "it could not be timed on both sides"
    causes = {v.row_name: v.reason for v in paired if v.metric in (ROW, STATUS) and v.reason}
    for verdict in paired:
        known = verdicts.get(key := (verdict.row_name, verdict.metric))
        if verdict.pairs or verdict.metric == ANSWER:
            verdicts[key] = _worded(verdict, known)
        elif known and known.verdict == Change.INCONCLUSIVE and known.reason == conditions:
            verdicts[key] = verdict  # Such as the peak, when the hardware has changed.
        elif verdict.metric == STATUS and verdict.verdict == Change.REGRESSION:
            verdicts[key] = verdict
    for name in names:
        cause = causes.get(name, obstacle)
        time_of = verdicts.get((name, LATENCY.key))
        if time_of and not time_of.pairs:
            undecided = replace(time_of, verdict=Change.INCONCLUSIVE, reason=cause)
            verdicts[name, LATENCY.key] = _worded(undecided, time_of)
        elif (name, ANSWER) not in verdicts:  # A row that is only checked has no time to doubt.
            undecided = Verdict.on(after[name], ANSWER, Change.INCONCLUSIVE, reason=cause)
            verdicts[name, ANSWER] = _worded(undecided, None)
    return list(verdicts.values())


def _needs_pairs(stored: Verdict, how: Confirmation) -> bool:
    """Return whether two stored times differ, by the usual slack or by a lower threshold."""
    if stored.metric != LATENCY.key and not (how.compile_time and stored.metric == COLD.key):
        return False
    threshold = how.settings(rows=1).threshold_for(stored.metric)
    return stored.verdict != Change.UNCHANGED or (stored.ratio or 0) > 1 + threshold


def _worded(live: Verdict, stored: Verdict | None) -> Verdict:
    if live.verdict == Change.INCONCLUSIVE:
        suspect = bool(stored and stored.suspect)
        return replace(live, reason=f"{UNCONFIRMED}{live.reason}", suspect=suspect)
    if live.pairs and live.verdict != Change.UNCHANGED:
        return replace(live, reason="confirmed by a paired run")
    return live


def _plan_of(names: Collection[str], request: Request) -> list[PlannedCase]:
    chosen = (
        replace(case, variants=[v for v in case.variants if case.row_name(v) in names])
        for case in paired_plan(request)
    )
    return [case for case in chosen if case.variants]


def _paired_verdicts(
    names: set[str], baseline: Run, run: Run, request: Request, how: Confirmation
) -> list[Verdict]:
    commit, versions = baseline.manifest.commit, baseline.manifest.versions
    if baseline.manifest.dirty:
        raise InputError("the baseline was measured with uncommitted changes")
    if not (commit and git.commit_of(commit)):
        raise InputError(
            "the baseline's commit is not in this repository; fetch it, or `bench accept` a night"
        )
    with tempfile.TemporaryDirectory(prefix="pt2bench-stack-") as folder:
        if rebuild.same_stack(versions, run.manifest.versions):
            python = sys.executable
        elif how.python:
            python = SideSpec.of_interpreter(how.python).python
        elif how.rebuild_stack:
            python = rebuild.rebuild(versions, request.device, Path(folder))
        else:
            raise InputError(
                "the baseline had other libraries; see --baseline-python and --rebuild-stack"
            )
        base = SideSpec(commit=commit, python=python, borrows_untracked=False, build=how.build)
        head = SideSpec(build=how.build, tree=how.tree)
        settings = how.settings(rows=len(run.rows))
        comparison = run_ab(base, head, request, _plan_of(names, request), settings)
    if not rebuild.same_stack(versions, comparison.versions[0]):
        raise InputError("the interpreter for the baseline does not have the baseline's libraries")
    return comparison.verdicts


def _culprits(night: Night, request: Request, how: Confirmation) -> Iterator[dict[str, Any]]:
    """A row of each case at a time, since one commit tends to break a case's rows together."""
    deadline, bad = time.monotonic() + how.bisect_seconds, night.run.manifest.commit
    by_case: dict[tuple[str, str], list[str]] = {}
    for verdict in night.verdicts:
        rows = by_case.setdefault((verdict.scenario, verdict.case), [])
        if verdict.verdict == Change.REGRESSION and verdict.row_name not in rows:
            rows.append(verdict.row_name)
    turns = sorted((turn, name) for rows in by_case.values() for turn, name in enumerate(rows))
    for _, name in turns:
        good = night.baseline.rows[name].run.manifest.commit
        if not (good and bad and good != bad and (left := deadline - time.monotonic()) > 0):
            continue
        try:
            plan = _plan_of([name], request)
            settings = how.settings(rows=1)
            found = vars(bisect_commits(good, bad, request, plan, settings, left, build=how.build))
        except InputError as error:
            found = {"commit": None, "reason": str(error)}
        yield found | {"row": name, "reason": scrubbed(found["reason"])}
