"""Evidence goes in, and frozen rows come out."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pt2bench.cases import parameters, stored_params
from pt2bench.measure.arm import Arm
from pt2bench.measure.intervals import estimate, ratio_interval
from pt2bench.results.rows import Row, Status

INTERPRETED = "run in Triton's interpreter on a reduced case; time it on a GPU"


def row_of(arm: Arm) -> Row:
    """What one arm's evidence shows by itself."""
    planned, seen, expect = arm.planned, arm.evidence, arm.variant.expect
    expected = expect(planned.named.case) if callable(expect) else expect
    row = Row(
        scenario=planned.scenario.name,
        case=planned.named.name,
        params=planned.named.params,
        variant=arm.variant.name,
        status=Status.CHECKED,
        scenario_version=seen.scenario_version,
        baseline=planned.scenario.baseline_name,
        # Whatever the variant declares, it is not that its reference fails.
        expected=expected if seen.has_reference else None,
        metrics=planned.scenario.metrics,
        **seen.counts,
    )
    if seen.failure:  # What it said about its own work is no figure either.
        return replace(row, status=Status(seen.failure.status), reason=seen.failure.reason)
    if arm.interpreted:
        reduced = stored_params(arm.case, parameters(planned.scenario))
        changed = {key: value for key, value in reduced.items() if value != row.params.get(key)}
        return replace(row, reason=INTERPRETED, extra={"reduced_params": changed, **seen.figures})
    if not arm.timed:
        return replace(row, extra=seen.figures)
    cold, *later = seen.compile_seconds
    warm = [seconds for seconds in later if seconds is not None]
    latency, low, high = seen.step_seconds[0], None, None
    if len(seen.step_seconds) > 1:
        latency, low, high = estimate(seen.step_seconds)
    return replace(
        row,
        status=Status.FALLBACK if seen.fallbacks else Status.OK,
        reason="; ".join(seen.fallbacks) or None,
        latency_s=latency,
        latency_low_s=low,
        latency_high_s=high,
        compile_cold_s=cold,
        compile_warm_s=statistics.median(warm) if warm else None,
        peak_bytes=seen.peak_bytes,
        extra=seen.figures | ({"voided_samples": seen.voided} if seen.voided else {}),
    )


def rows_of(arms: Sequence[Arm], bandwidth: float | None) -> list[Row]:
    """The timed arms of one case, each set against the others."""
    by_name = {arm.variant.name: arm for arm in arms}
    rows = []
    for arm in arms:
        row = row_of(arm)
        extra = row.extra | _rates(arm, row, bandwidth)
        if baseline := by_name.get(row.baseline or ""):
            speedup, low, high = _speedup(baseline, arm)
            row = replace(row, speedup=speedup, speedup_low=low, speedup_high=high)
        twin = by_name.get(arm.variant.eager_twin or row.baseline or "")
        if twin and twin is not arm and row.compile_cold_s and row.graphs:
            extra |= _payback(twin, arm, row)
        rows.append(replace(row, extra=extra))
    return rows


def _speedup(over: Arm, arm: Arm) -> tuple[float, float, float]:
    return ratio_interval(over.evidence.step_seconds, arm.evidence.step_seconds)


def _rates(arm: Arm, row: Row, bandwidth: float | None) -> dict[str, Any]:
    if not (arm.evidence.bytes_moved and row.latency_s and bandwidth):
        return {}
    rate = arm.evidence.bytes_moved / row.latency_s
    share = rate / bandwidth
    return {"bytes_per_s": rate, "bandwidth_share": share, "bandwidth_bytes_per_s": bandwidth}


def _payback(eager: Arm, arm: Arm, row: Row) -> dict[str, Any]:
    assert row.latency_s and row.compile_cold_s
    speedup, low, high = _speedup(eager, arm)
    saved = (speedup - 1) * row.latency_s
    return {
        "payback_steps": math.ceil(row.compile_cold_s / saved) if saved > 0 else "never",
        "payback_against": eager.variant.name,
        "payback_within_noise": low <= 1 <= high,
    }
