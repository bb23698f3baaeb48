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
from pt2bench.measure.plan import SKIPPED, PlannedCase
from pt2bench.measure.request import Request
from pt2bench.metrics import COLD, LATENCY, PEAK
from pt2bench.processes.provenance import Provenance
from pt2bench.processes.sides import SideSpec
from pt2bench.processes.trees import Tree, imported_by_children
from pt2bench.redaction import scrubbed
from pt2bench.results import baselines
from pt2bench.results.rows import Row, Status, different_work
from pt2bench.results.store import NIGHTLY, Run, write_whole
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import ANSWER, ROW, STATUS, Change, Verdict
from pt2bench.verdicts.night import UNCONFIRMED, Night

BISECT_SECONDS = 900.0
ByRowAndMetric = dict[tuple[str, str], Verdict]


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
    for earlier in baseline.runs:
        rows = [one.row for one in baseline.rows.values() if one.run is earlier]
        night.verdicts += _against(earlier, rows, run, request, how)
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
    for earlier in night.baseline.runs:
        if earlier.manifest.dirty or not earlier.manifest.commit:
            return (
                f"The baseline, run {earlier.id}, ran uncommitted code, so no night can be paired "
                "with it. Commit every file that is measured, run a night, and `bench accept` it."
            )
    return None


def _store(night: Night) -> None:
    write_whole(night.run.folder / NIGHTLY, json.dumps(night.to_dict(), indent=1) + "\n")


def _against(
    baseline: Run, rows: Sequence[Row], run: Run, request: Request, how: Confirmation
) -> list[Verdict]:
    """Set statuses and counts against the stored rows, and the rest against a live base."""
    before = {row.name: row for row in rows}
    after = {row.name: row for row in run.rows if row.name in before}
    conditions = run.manifest.other_conditions(baseline.manifest)
    stored = compare.compare_rows(rows, list(after.values()), conditions)
    verdicts = {(verdict.row_name, verdict.metric): verdict for verdict in stored}
    for name, row in after.items():
        was_skipped = (row.reason or "").startswith(SKIPPED)
        if (name, STATUS) in verdicts and not was_skipped:
            verdicts[name, STATUS] = compare.status_verdict(before[name], row)

    doubted = {verdict.row_name for verdict in stored if _needs_pairs(verdict, how)}
    grown = {one.row_name for one in stored if _is_a_higher_peak(one)}
    to_pair = set()
    for name, row in after.items():
        is_comparable = row.ran and before[name].ran and not different_work(before[name], row)
        if is_comparable and (how.every_row or name in doubted):
            to_pair.add(name)
    paired: list[Verdict] = []
    obstacle = "it could not be timed on both sides"
    if to_pair or grown:
        try:
            paired = _paired_verdicts(to_pair | grown, baseline, run, request, how)
        except InputError as error:
            obstacle = scrubbed(str(error))

    _take_live_verdicts(verdicts, paired, conditions)
    causes = {v.row_name: v.reason for v in paired if v.metric in (ROW, STATUS) and v.reason}
    for name in to_pair:
        _doubt_what_was_not_paired(verdicts, after[name], causes.get(name, obstacle))
    return list(verdicts.values())


def _take_live_verdicts(
    verdicts: ByRowAndMetric, paired: Sequence[Verdict], conditions: str | None
) -> None:
    for live in paired:
        key = (live.row_name, live.metric)
        stored = verdicts.get(key)
        if live.pairs or live.metric == ANSWER:
            verdicts[key] = _worded(live, stored)
        elif stored and stored.verdict == Change.INCONCLUSIVE and stored.reason == conditions:
            verdicts[key] = live  # Such as the peak, when the hardware has changed.
        elif live.metric == STATUS and live.verdict == Change.REGRESSION:
            verdicts[key] = live
        elif stored and _is_a_higher_peak(stored) and _is_a_higher_peak(live):
            verdicts[key] = live  # It has the causes.


def _is_a_higher_peak(verdict: Verdict) -> bool:
    return verdict.metric == PEAK.key and verdict.verdict == Change.REGRESSION


def _doubt_what_was_not_paired(verdicts: ByRowAndMetric, row: Row, cause: str) -> None:
    of_time = verdicts.get((row.name, LATENCY.key))
    if of_time and not of_time.pairs:
        undecided = replace(of_time, verdict=Change.INCONCLUSIVE, reason=cause)
        verdicts[row.name, LATENCY.key] = _worded(undecided, of_time)
    elif (row.name, ANSWER) not in verdicts:  # A row that is only checked has no time to doubt.
        undecided = Verdict.on(row, ANSWER, Change.INCONCLUSIVE, reason=cause)
        verdicts[row.name, ANSWER] = _worded(undecided, None)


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
    commit = baseline.manifest.commit
    versions = baseline.manifest.versions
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
        settings = replace(how.settings(rows=len(run.rows)), explain=True)
        comparison = run_ab(base, head, request, _plan_of(names, request), settings)
    if not rebuild.same_stack(versions, comparison.versions[0]):
        raise InputError("the interpreter for the baseline does not have the baseline's libraries")
    return comparison.verdicts


def _culprits(night: Night, request: Request, how: Confirmation) -> Iterator[dict[str, Any]]:
    """Bisect a row of each case first, since one commit tends to break a case's rows together."""
    deadline = time.monotonic() + how.bisect_seconds
    bad = night.run.manifest.commit
    by_case: dict[tuple[str, str], list[str]] = {}
    for verdict in night.verdicts:
        rows = by_case.setdefault((verdict.scenario, verdict.case), [])
        if verdict.verdict == Change.REGRESSION and verdict.row_name not in rows:
            rows.append(verdict.row_name)
    in_order = sorted((rank, name) for rows in by_case.values() for rank, name in enumerate(rows))
    for _, name in in_order:
        good = night.baseline.rows[name].run.manifest.commit
        left = deadline - time.monotonic()
        if not good or not bad or good == bad or left <= 0:
            continue
        try:
            plan = _plan_of([name], request)
            settings = how.settings(rows=1)
            found = vars(bisect_commits(good, bad, request, plan, settings, left, build=how.build))
        except InputError as error:
            found = {"commit": None, "reason": str(error)}
        yield found | {"row": name, "reason": scrubbed(found["reason"])}
