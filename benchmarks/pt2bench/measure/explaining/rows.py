"""Gives each row of a case the causes of its difference from the baseline."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from pt2bench.measure.explaining.explainer import Explainer
from pt2bench.measure.runner import Runner
from pt2bench.results.rows import Row


def with_causes(rows: Sequence[Row], runners: Sequence[Runner]) -> list[Row]:
    """Take the timed rows and their runners. If the baseline is not one, the first stands in."""
    by_name = {runner.variant.name: runner for runner in runners}
    baselines = [row for row in rows if row.variant == row.baseline] or rows
    return [_against(row, baselines[0], by_name) for row in rows]


def _against(row: Row, baseline: Row, runners: dict[str, Runner]) -> Row:
    if row is baseline:
        return row
    assert row.latency_s is not None and baseline.latency_s is not None
    with contextlib.closing(
        Explainer(runners[baseline.variant], runners[row.variant])
    ) as explainer:
        found = explainer.of_time(baseline.latency_s, row.latency_s - baseline.latency_s)
    return replace(row, extra=row.extra | vars(found) | {"causes_against": baseline.variant})
