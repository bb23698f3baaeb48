"""Each row's figures across runs, and the runs at which they changed."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pt2bench.metrics import WARM
from pt2bench.results.rows import Row, different_work
from pt2bench.results.store import Run
from pt2bench.verdicts import compare
from pt2bench.verdicts.steps import change_points, steps_and_drift

__all__ = ["Series", "change_points", "series_of"]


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
    kind: str = "step"
    """Or `drift`, which goes on until the run `until`; `changed` then spans it all."""
    until: str | None = None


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
            for step in steps_and_drift([values[at] for at in known], 1 + metric.slack):
                worse = (step.after > step.before) == (metric.worse == "higher")
                figures = (metric.key, step.before, step.after, metric.unit, worse)
                point = self._point(known[step.index - 1], known[step.index], figures)
                if step.until:
                    last = self.runs[known[step.until]]
                    changed = last.manifest.changes_since(self.runs[known[step.index - 1]].manifest)
                    point = replace(point, changed=changed, kind=step.kind, until=last.id)
                yield point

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
            fitting = (one for one in rivals if not different_work(one.rows[-1], row))
            if (series := next(fitting, None)) is None:
                rivals.append(series := Series())
            series.runs.append(run)
            series.rows.append(row)
    return [series for rivals in by_name.values() for series in rivals]
