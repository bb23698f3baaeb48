"""Evidence goes in, and frozen rows come out."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pt2bench.cases import parameters, stored_params
from pt2bench.measure.arm import Arm, Evidence, baseline_of
from pt2bench.measure.groups import groups, typical
from pt2bench.measure.intervals import Interval, across_groups, levels, paired
from pt2bench.measure.stopping import UntilKnown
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
    return replace(
        row,
        status=Status.FALLBACK if seen.fallbacks else Status.OK,
        reason="; ".join(seen.fallbacks) or None,
        latency_s=typical(seen.step_seconds),
        compile_cold_s=cold,
        compile_warm_s=statistics.median(warm) if warm else None,
        peak_bytes=seen.peak_bytes,
        extra=seen.figures | _disturbances(seen),
    )


def _disturbances(seen: Evidence) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if seen.voided:
        found["voided_samples"] = seen.voided
    if seen.retaken:
        found["retaken_turns"] = seen.retaken
    if seen.stretch > 1:
        found["waited_share"] = round(1 - 1 / seen.stretch, 3)
    by_speed = groups(seen.step_seconds)
    if len(by_speed) > 1:
        found["groups"] = [
            {"processes": len(group), "latency_s": statistics.geometric_mean(group)}
            for group in by_speed
        ]
    return found


def rows_of(arms: Sequence[Arm], rule: UntilKnown, bandwidth: float | None) -> list[Row]:
    """The arms of one case that have a time, each set against the others."""
    timed = {arm.variant.name: arm for arm in arms if arm.has_time}
    latencies = dict(
        zip(timed.values(), levels([a.evidence.step_seconds for a in timed.values()]), strict=True)
    )
    baseline = baseline_of(arms)

    def speedup(arm: Arm, over: Arm) -> Interval:
        ratio = paired(over.evidence.step_seconds, arm.evidence.step_seconds, rule.tail)
        if arm is not over:
            ratio = ratio.allowing(over.evidence.stretch, arm.evidence.stretch)
        return ratio.around(latencies[over] / latencies[arm])

    rows = []
    for arm in timed.values():
        latency = latencies[arm]
        own = across_groups(arm.evidence.step_seconds, rule.tail).allowing(arm.evidence.stretch)
        _, low, high = own.around(latency)
        row = replace(row_of(arm), latency_s=latency, latency_low_s=low, latency_high_s=high)
        extra = row.extra | _rates(arm, row, bandwidth)
        extra |= {
            "versus": {name: list(speedup(arm, o)) for name, o in timed.items() if o is not arm},
            "processes": len(arm.evidence.step_seconds),
            "stopped_on": str(rule.stopped_on(arm)),
            "race_s": round(rule.seconds, 1),
        }
        if baseline:
            if baseline.variant.name != row.baseline:
                extra["baseline_stands_in_for"] = row.baseline
            centre, low, high = speedup(arm, baseline)
            row = replace(row, speedup=centre, speedup_low=low, speedup_high=high)
            row = replace(row, baseline=baseline.variant.name)
        twin = timed.get(arm.variant.eager_twin or row.baseline or "")
        if twin and twin is not arm and row.compile_cold_s and row.graphs:
            extra |= payback(twin, speedup(arm, twin), row)
        rows.append(replace(row, extra=extra))
    return rows


def _rates(arm: Arm, row: Row, bandwidth: float | None) -> dict[str, Any]:
    if not (arm.evidence.bytes_moved and row.latency_s):
        return {}
    rate = arm.evidence.bytes_moved / row.latency_s
    if not bandwidth:
        return {"bytes_per_s": rate}
    share = rate / bandwidth
    return {"bytes_per_s": rate, "bandwidth_share": share, "bandwidth_bytes_per_s": bandwidth}


def payback(eager: Arm, speedup: Interval, row: Row) -> dict[str, Any]:
    assert row.latency_s and row.compile_cold_s
    saved = (speedup.centre - 1) * row.latency_s
    return {
        "payback_steps": math.ceil(row.compile_cold_s / saved) if saved > 0 else "never",
        "payback_against": eager.variant.name,
        "payback_within_noise": not speedup.shows_order,
    }
