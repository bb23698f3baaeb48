"""Each row's figures across runs, and the runs at which they changed."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pt2bench.metrics import WARM, Metric
from pt2bench.results.rows import Row, different_work
from pt2bench.results.store import Run
from pt2bench.verdicts import compare
from pt2bench.verdicts.steps import steps_and_drift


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
    """`step` or `drift`. A drift lasts until the run `until`, and `changed` spans all of it."""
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
            # The warm compile time changes with the cold one, which is reported already.
            if metric.noisy and metric is not WARM:
                yield from self._steps_in(metric)

    def _steps_in(self, metric: Metric) -> Iterator[ChangePoint]:
        run_indices = []
        values: list[float] = []
        for index, row in enumerate(self.rows):
            value = row.figure(metric.key)
            if isinstance(value, int | float) and value > 0:
                run_indices.append(index)
                values.append(value)

        for step in steps_and_drift(values, 1 + metric.slack):
            index = run_indices[step.index]
            previous = self.runs[run_indices[step.index - 1]]
            last = self.runs[run_indices[step.until or step.index]]
            rose = step.after > step.before
            yield ChangePoint(
                index=index,
                run=self.runs[index].id,
                metric=metric.key,
                before=step.before,
                after=step.after,
                unit=metric.unit,
                worse=rose if metric.worse == "higher" else not rose,
                changed=last.manifest.changes_since(previous.manifest),
                kind=step.kind,
                until=last.id if step.until else None,
            )

    def _exact_changes(self) -> Iterator[ChangePoint]:
        facts = [_exact_facts(row) for row in self.rows]
        for index in range(1, len(self.rows)):
            if facts[index - 1] == facts[index]:
                continue
            run = self.runs[index]
            for verdict in compare.exact_verdicts(self.rows[index - 1], self.rows[index]):
                if verdict.verdict == compare.Change.UNCHANGED:
                    continue
                yield ChangePoint(
                    index=index,
                    run=run.id,
                    metric=verdict.metric,
                    before=verdict.base,
                    after=verdict.head,
                    unit=verdict.unit,
                    worse=verdict.verdict == compare.Change.REGRESSION,
                    changed=run.manifest.changes_since(self.runs[index - 1].manifest),
                )


def _exact_facts(row: Row) -> list[Any]:
    figures = [row.figure(metric.key) for metric in row.all_metrics if not metric.noisy]
    return [row.status, *figures]


def series_of(runs: Iterable[Run]) -> list[Series]:
    """Group rows by name into series. Other conditions, versions or parameters start another."""
    groups: dict[tuple[str, str], list[Series]] = {}
    for run in runs:
        conditions = json.dumps(run.manifest.conditions)
        for row in run.rows:
            group = groups.setdefault((conditions, row.name), [])
            series = _series_continued_by(row, group)
            if series is None:
                series = Series()
                group.append(series)
            series.runs.append(run)
            series.rows.append(row)
    return [series for group in groups.values() for series in group]


def _series_continued_by(row: Row, group: list[Series]) -> Series | None:
    for series in group:
        if not different_work(series.rows[-1], row):
            return series
    return None
