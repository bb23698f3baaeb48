"""Each row's figures across runs, and the runs at which they changed."""

import itertools
import json
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pt2bench.metrics import LATENCY, WARM
from pt2bench.results.rows import Row
from pt2bench.results.store import Run
from pt2bench.verdicts import compare

LEAST_POINTS = 3
LEAST_NOISE = 0.002


@dataclass(frozen=True)
class Step:
    index: int
    """The first point at the new level."""
    before: float
    after: float


def change_points(values: Sequence[float], least: float = 1 + LATENCY.slack) -> list[Step]:
    """Lasting steps of at least the ratio `least` in positive values, by asv's robust detector."""
    from asv.step_detect import solve_potts_approx

    if len(values) < 2 * LEAST_POINTS:
        return []
    logs = [math.log(value) for value in values]
    # asv's own search for the cost of a step is twenty times slower than estimating the noise.
    noise = statistics.median(abs(b - a) for a, b in itertools.pairwise(logs))
    cost = 2 * max(noise, LEAST_NOISE) * math.log(len(logs))
    ends, _, _ = solve_potts_approx(logs, [1.0] * len(logs), gamma=cost)
    levels = [
        (first, statistics.median(values[first:last]))
        for first, last in itertools.pairwise([0, *ends])
        if last - first >= LEAST_POINTS  # A shorter one is a blip.
    ]
    return [
        Step(index, before, after)
        for (_, before), (index, after) in itertools.pairwise(levels)
        if max(after / before, before / after) >= least
    ]


@dataclass(frozen=True)
class ChangePoint:
    index: int
    run: str
    metric: str
    before: Any
    after: Any
    unit: str
    worse: bool
    changed: list[str]
    """What differs from the run before: the commit, torch, Triton, fbgemm."""


@dataclass
class Series:
    """One row under one set of conditions, oldest run first."""

    runs: list[Run] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def conditions(self) -> str:
        manifest = self.runs[-1].manifest
        return f"{manifest.hardware_key}, {manifest.device}, {manifest.threads} thread(s)"

    def changes(self) -> list[ChangePoint]:
        return sorted([*self._steps(), *self._exact_changes()], key=lambda change: change.index)

    def _steps(self) -> Iterator[ChangePoint]:
        for metric in self.rows[-1].all_metrics:
            if not metric.noisy or metric is WARM:  # It steps with the cold compile.
                continue
            values = [row.figure(metric.key) for row in self.rows]
            known = [at for at, v in enumerate(values) if isinstance(v, int | float) and v > 0]
            for step in change_points([values[at] for at in known], 1 + metric.slack):
                worse = (step.after > step.before) == (metric.worse == "higher")
                figures = (metric.key, step.before, step.after, metric.unit, worse)
                yield self._point(known[step.index - 1], known[step.index], figures)

    def _exact_changes(self) -> Iterator[ChangePoint]:
        facts = list(map(_exact_facts, self.rows))
        for at in range(1, len(facts)):
            if facts[at - 1] == facts[at]:
                continue
            for found in compare.exact_verdicts(self.rows[at - 1], self.rows[at]):
                if found.verdict != compare.Change.UNCHANGED:
                    worse = found.verdict == compare.Change.REGRESSION
                    figures = (found.metric, found.base, found.head, found.unit, worse)
                    yield self._point(at - 1, at, figures)

    def _point(
        self, previous: int, at: int, figures: tuple[str, Any, Any, str, bool]
    ) -> ChangePoint:
        changed = self.runs[at].manifest.changes_since(self.runs[previous].manifest)
        return ChangePoint(at, self.runs[at].id, *figures, changed)


def _exact_facts(row: Row) -> list[Any]:
    return [row.status, *(row.figure(m.key) for m in row.all_metrics if not m.noisy)]


def series_of(runs: Iterable[Run]) -> list[Series]:
    """Rows of different conditions, versions or parameters never share a series."""
    by_name: dict[str, list[Series]] = {}
    for run in runs:
        conditions = json.dumps(run.manifest.conditions)
        for row in run.rows:
            rivals = by_name.setdefault(conditions + row.name, [])
            fitting = (one for one in rivals if not compare.different_work(one.rows[-1], row))
            if (series := next(fitting, None)) is None:
                rivals.append(series := Series())
            series.runs.append(run)
            series.rows.append(row)
    return [series for rivals in by_name.values() for series in rivals]
