"""One night: compare a new run with the accepted baseline, and confirm suspects by pairs."""

import dataclasses
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pt2bench.environment import git, rebuild
from pt2bench.errors import InputError
from pt2bench.jobs.ab import run_ab
from pt2bench.measure.plan import Request, make_plan
from pt2bench.metrics import LATENCY
from pt2bench.processes.sides import SideSpec
from pt2bench.results import baselines
from pt2bench.results.rows import scrubbed
from pt2bench.results.store import NIGHTLY, Run, write_whole
from pt2bench.verdicts import compare
from pt2bench.verdicts.compare import Change, Verdict


@dataclass(frozen=True)
class Confirmation:
    budget: float
    every_row: bool = False
    python: str | None = None
    """An interpreter that has the baseline's libraries."""
    rebuild_stack: bool = False


@dataclass
class Night:
    run: Run
    baselines: list[Run] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        if not self.baselines:
            return "baseline-set"
        if compare.any_regression(self.verdicts):
            return "regression"
        doubted = any(v.suspect and v.metric == LATENCY.key for v in self.verdicts)
        return "unconfirmed" if doubted else "clean"

    @property
    def changed(self) -> list[str]:
        pairs = (self.run.manifest.changes_since(base.manifest) for base in self.baselines)
        return list(dict.fromkeys(change for changes in pairs for change in changes))

    def to_dict(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "run": self.run.id,
            "baselines": [run.id for run in self.baselines],
            "changed": self.changed,
            "failing": [f"{r.name}: {r.status}: {r.reason}" for r in self.run.rows if r.is_finding],
            "verdicts": [vars(verdict) for verdict in self.verdicts],
        }


def judge(run: Run, request: Request, confirmation: Confirmation) -> Night:
    accepted = baselines.baseline_for(run)
    night = Night(run, list({held.id: held for held in accepted.values()}.values()))
    rows = [row for held in night.baselines for row in held.rows if accepted.get(row.name) is held]
    if accepted:
        night.verdicts = compare.compare_rows(rows, run.rows, None)
    for held in night.baselines:
        doubts = [
            verdict
            for verdict in night.verdicts
            if verdict.metric == LATENCY.key
            and accepted[verdict.row_name] is held
            and (verdict.suspect or confirmation.every_row)
        ]
        settled = _confirm(doubts, held, run, request, confirmation) if doubts else []
        for doubt, verdict in zip(doubts, settled, strict=True):
            night.verdicts[night.verdicts.index(doubt)] = verdict
    write_whole(run.folder / NIGHTLY, json.dumps(night.to_dict(), indent=1) + "\n")
    if not accepted:
        baselines.accept(run, "the first night")
    # A new or redefined row would otherwise go unwatched until someone accepted a run.
    measured = {row.name for row in run.rows}
    if fresh := [
        v.row_name for v in night.verdicts if v.metric == "row" and v.row_name in measured
    ]:
        baselines.accept(run, "first seen", fresh)
    return night


def _confirm(
    doubts: Sequence[Verdict], baseline: Run, run: Run, request: Request, how: Confirmation
) -> list[Verdict]:
    try:
        paired = _paired_verdicts({doubt.row_name for doubt in doubts}, baseline, run, request, how)
    except InputError as error:
        paired, obstacle = {}, scrubbed(str(error))
    else:
        obstacle = "it could not be timed on both sides"
    settled = []
    for doubt in doubts:
        result = paired.get(doubt.row_name) or dataclasses.replace(
            doubt, verdict=Change.INCONCLUSIVE, reason=obstacle
        )
        undecided = result.verdict == Change.INCONCLUSIVE
        reason = f"unconfirmed: {result.reason}" if undecided else "confirmed by a paired run"
        suspect = undecided and doubt.suspect
        settled.append(dataclasses.replace(result, reason=reason, suspect=suspect))
    return settled


def _paired_verdicts(
    names: set[str], baseline: Run, run: Run, request: Request, how: Confirmation
) -> dict[str, Verdict]:
    commit, versions = baseline.manifest.commit, baseline.manifest.versions
    if baseline.manifest.dirty:
        raise InputError("the baseline was measured with uncommitted changes")
    if not (commit and git.commit_of(commit)):
        raise InputError("the baseline's commit is not in this repository")
    chosen = (
        dataclasses.replace(case, variants=[v for v in case.variants if case.row_name(v) in names])
        for case in make_plan(request)
    )
    plan = [case for case in chosen if case.variants]
    with tempfile.TemporaryDirectory(prefix="pt2bench-stack-") as folder:
        if rebuild.same_stack(versions, run.manifest.versions):
            python = sys.executable
        elif how.python:
            python = how.python
        elif how.rebuild_stack:
            python = rebuild.rebuild(versions, request.device, Path(folder))
        else:
            raise InputError(
                "the baseline had other libraries; see --baseline-python and --rebuild-stack"
            )
        base = SideSpec(commit=commit, python=python, borrows_untracked=False)
        comparison = run_ab(base, SideSpec(), request, plan, how.budget)
    if not rebuild.same_stack(versions, comparison.versions[0]):
        raise InputError("the interpreter for the baseline does not have the baseline's libraries")
    return {v.row_name: v for v in comparison.verdicts if v.metric == LATENCY.key}
