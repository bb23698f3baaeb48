"""A whole bisection, from the names of its ends to what it found."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pt2bench.environment import git
from pt2bench.errors import InputError
from pt2bench.jobs.bisect.prober import Candidate, LiveProber, OutOfTime
from pt2bench.jobs.bisect.search import Search
from pt2bench.jobs.paired_comparison import Settings
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.request import Request
from pt2bench.processes.sides import SideSpec
from pt2bench.verdicts import outcomes
from pt2bench.verdicts.compare import Change, Verdict

INTERRUPTED = "it was interrupted"


@dataclass(frozen=True)
class Finding:
    """Its fields are the keys of `bench bisect --format json`."""

    range: dict[str, Any]
    """`good`, `bad`, and the `candidates` after the one up to the other."""
    commit: str | None = None
    python: str | None = None
    subject: str | None = None
    reason: str | None = None
    """Why no culprit is named."""
    verdicts: list[dict[str, Any]] = field(default_factory=list)
    """What is worse at the culprit than just before it, or else at the bad end."""
    skipped: dict[str, str] = field(default_factory=dict)


def bisect_commits(
    good: str,
    bad: str,
    request: Request,
    plan: Sequence[PlannedCase],
    settings: Settings,
    seconds: float = math.inf,
    metrics: Sequence[str] = (),
    build: str | None = None,
) -> Finding:
    deadline = time.monotonic() + seconds
    commits = git.line_between(good, bad)
    line = [Candidate(commit, SideSpec(commit=commit, build=build)) for commit in commits]
    found = _bisect(line, request, plan, settings, deadline, metrics)
    if found.reason:
        return found
    before, culprit = found.range["good"], found.range["bad"]
    metrics = [verdict["metric"] for verdict in found.verdicts]
    # A merge is to blame only if no commit that it brought in is.
    for parent in set(git.parents_of(culprit)) - {before}:
        fork = git.ask("merge-base", before, parent)
        with contextlib.suppress(InputError):
            left = deadline - time.monotonic()
            start = fork or before
            inner = bisect_commits(start, parent, request, plan, settings, left, metrics, build)
            if inner.commit:
                return replace(inner, skipped=found.skipped | inner.skipped)
    return replace(found, commit=culprit, subject=git.ask("log", "-1", "--format=%s", culprit))


def bisect_interpreters(
    names: Sequence[str],
    request: Request,
    plan: Sequence[PlannedCase],
    settings: Settings,
    seconds: float = math.inf,
    metrics: Sequence[str] = (),
    build: str | None = None,
) -> Finding:
    line = []
    for name in names:
        spec = replace(SideSpec.of_interpreter(name), build=build, only_the_stack_differs=True)
        line.append(Candidate(name, spec))
    found = _bisect(line, request, plan, settings, time.monotonic() + seconds, metrics)
    return found if found.reason else replace(found, python=found.range["bad"])


def _bisect(
    line: Sequence[Candidate],
    request: Request,
    plan: Sequence[PlannedCase],
    settings: Settings,
    deadline: float,
    metrics: Sequence[str],
) -> Finding:
    search = Search(len(line))
    with contextlib.closing(LiveProber(line, request, plan, settings, deadline)) as prober:
        try:
            reason = _search(search, prober, metrics)
        except OutOfTime:
            reason = "its time ran out"
        except KeyboardInterrupt:
            reason = INTERRUPTED
    good, bad = search.bounds
    names = [candidate.name for candidate in line]
    left = {"good": names[good], "bad": names[bad], "candidates": names[good + 1 : bad + 1]}
    verdicts = [vars(verdict) for verdict in prober.confirmed]
    return Finding(left, reason=reason, verdicts=verdicts, skipped=prober.skipped)


def _search(search: Search, prober: LiveProber, metrics: Sequence[str]) -> str | None:
    """Run the search. If it leaves more than one candidate, return the reason."""
    verdicts = prober.compare_ends(metrics)
    if not prober.symptoms:
        return _why_nothing_is_worse(verdicts)
    if not search.run(prober):
        return "no single step was confirmed; the change may be gradual, or too small for the noise"
    good, bad = search.bounds
    return None if bad == good + 1 else "the candidates before the bad one cannot run"


def _why_nothing_is_worse(verdicts: Sequence[Verdict]) -> str:
    by_row = outcomes.by_row(verdicts)
    doubts = (
        f"{v.row_name}: {v.reason}"
        for v in verdicts
        if v.reason and v.verdict != Change.REGRESSION and by_row[v.row_name] != "unchanged"
    )
    return "; ".join(["the bad end was not shown to be worse than the good one", *doubts][:3])
