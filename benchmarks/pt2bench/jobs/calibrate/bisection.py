"""Measures `bench bisect` here: a planted culprit among real commits, beside a busy core."""

import contextlib
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from pt2bench.environment import git
from pt2bench.environment.remote import AUTHOR
from pt2bench.jobs.ab import paired_plan
from pt2bench.jobs.bisect.session import bisect_commits
from pt2bench.jobs.calibrate import planted
from pt2bench.jobs.calibrate.alerts import WORKLOADS, busy_neighbour
from pt2bench.jobs.paired_comparison import Settings
from pt2bench.measure.request import Request

COMMITS = 64
SLOWDOWN = 7
SCENARIO = "perf.py"


def calibrate_bisection(trials: int, budget: float) -> list[dict[str, Any]]:
    with busy_neighbour():
        return [_trial(WORKLOADS[number % len(WORKLOADS)], budget) for number in range(trials)]


def _trial(workload: str, budget: float) -> dict[str, Any]:
    culprit = random.randint(1, COMMITS)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        line = _make_history(culprit)
        flags = {"workload": workload, **planted.IN_PERCENT}
        request = Request([SCENARIO], variants=["work"], flags=flags, threads=1)
        began = time.monotonic()
        found = bisect_commits(line[0], line[-1], request, paired_plan(request), Settings(budget))
    return {
        "workload": workload,
        "culprit": culprit,
        "named": line.index(found.commit) if found.commit else None,
        "right": found.commit == line[culprit],
        "seconds": round(time.monotonic() - began),
    }


def _make_history(culprit: int) -> list[str]:
    source = Path(planted.__file__).read_text()
    line: list[str] = []
    git.demand("init", "--quiet")
    for number in range(COMMITS + 1):
        extra = SLOWDOWN if number >= culprit else 0
        Path(SCENARIO).write_text(source.replace("+ case.extra", f"+ {extra}") + f"# {number}\n")
        git.demand("add", SCENARIO)
        parent = ("-p", line[-1]) if line else ()
        tree = git.demand("write-tree")
        line.append(git.demand(*AUTHOR, "commit-tree", *parent, "-m", f"Commit {number}", tree))
    return line
