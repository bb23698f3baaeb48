"""Turns measurements into rows."""

import math
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from pt2bench.cases import parameters, stored_params
from pt2bench.measure.groups import groups, typical
from pt2bench.measure.intervals import Interval
from pt2bench.measure.measurements import Measurements
from pt2bench.measure.purpose import baseline_of
from pt2bench.measure.quality import Loss, shortfall
from pt2bench.measure.references import BadReference
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import Runner
from pt2bench.measure.splits import at_latency
from pt2bench.measure.until_known import UntilKnown
from pt2bench.results.rows import Row, Status

INTERPRETED = "run in Triton's interpreter on a reduced case; time it on a GPU"
ROUNDING_LOSS = 0.001
"""In percent, the most that a variant with the same answer may seem to lose."""


def row_of(runner: Runner) -> Row:
    """Return what one variant's measurements show by themselves."""
    measured = runner.measurements
    row = _row_without_figures(runner)
    if measured.failure:  # What it said about its own work is no figure either.
        return replace(row, status=Status(measured.failure.status), reason=measured.failure.reason)
    if runner.interpreted:
        reduced = stored_params(runner.case, parameters(runner.planned.scenario))
        changed = {key: value for key, value in reduced.items() if value != row.params.get(key)}
        extra = {"reduced_params": changed, **measured.figures}
        return replace(row, reason=INTERPRETED, extra=extra)
    if not runner.timed:
        return replace(row, extra=measured.figures)

    cold, *later = measured.compile_seconds
    warm = [seconds for seconds in later if seconds is not None]
    row = replace(
        row,
        status=Status.FALLBACK if measured.fallbacks else Status.OK,
        reason="; ".join(measured.fallbacks) or None,
        latency_s=typical(measured.step_seconds),
        compile_cold_s=cold,
        compile_warm_s=statistics.median(warm) if warm else None,
        peak_bytes=measured.peak_bytes,
        extra=measured.figures | measured.splits.figures() | _disturbances(measured),
    )
    return _with_quality(row, runner, measured.loss) if measured.loss else row


def _with_quality(row: Row, runner: Runner, loss: Loss) -> Row:
    extra = row.extra | {"quality": stored_quality(runner, loss)}
    differs = extra.pop("differs", False) or loss.interval.centre > ROUNDING_LOSS
    if not differs:
        return replace(row, extra=extra)
    reasons = list(runner.measurements.fallbacks)
    max_loss = runner.case.max_loss
    if max_loss is not None and not loss.is_within(max_loss):
        reasons.append(shortfall(loss, max_loss, available=loss.inputs))
    return replace(row, status=Status.LOSSY, reason="; ".join(reasons) or None, extra=extra)


def stored_quality(runner: Runner, loss: Loss) -> dict[str, Any]:
    return loss.stored(Path(runner.case.quality).name, runner.case.max_loss)


def _row_without_figures(runner: Runner) -> Row:
    planned = runner.planned
    measured = runner.measurements
    expect = runner.variant.expect
    expected = expect(planned.named.case) if callable(expect) else expect
    counts = vars(measured.counts) if measured.counts else {}
    return Row(
        scenario=planned.scenario.name,
        case=planned.named.name,
        params=planned.named.params,
        variant=runner.variant.name,
        status=Status.CHECKED,
        scenario_version=measured.scenario_version,
        baseline=planned.scenario.baseline_name,
        # Whatever the variant declares, it is not that its reference fails.
        expected=None if isinstance(measured.failure, BadReference) else expected,
        metrics=planned.scenario.metrics,
        **counts,
    )


def _disturbances(measured: Measurements) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if measured.voided_turns:
        found["voided_samples"] = measured.voided_turns
    if measured.retaken_turns:
        found["retaken_turns"] = measured.retaken_turns
    if measured.stretch > 1:
        found["waited_share"] = round(1 - 1 / measured.stretch, 3)
    by_speed = groups(measured.step_seconds)
    if len(by_speed) > 1:
        found["groups"] = [
            {"processes": len(group), "latency_s": statistics.geometric_mean(group)}
            for group in by_speed
        ]
    return found


def rows_of(
    criterion: UntilKnown, rounds: Rounds, bandwidth: float | None, matmul_rate: float | None
) -> list[Row]:
    """Return a row for each variant that has a time, set against the others."""
    timed = {runner.variant.name: runner for runner in criterion.runners if runner.has_time}
    latencies = rounds.latencies(timed.values())
    baseline = baseline_of(criterion.runners)

    def speedup(runner: Runner, over: Runner) -> Interval:
        ratio = rounds.ratio(over, runner, criterion.tail(rounds, over, runner))
        return ratio.around(latencies[over] / latencies[runner])

    rows = []
    for runner in timed.values():
        latency = rounds.latency(runner, criterion.tail(rounds, runner)).around(latencies[runner])
        row = with_latency(row_of(runner), latency)
        extra = row.extra | _traffic(runner.measurements.bytes_moved, latency.centre, bandwidth)
        extra |= _arithmetic(runner.measurements.flops, latency.centre, matmul_rate)
        extra["versus"] = {
            name: list(speedup(runner, over=other))
            for name, other in timed.items()
            if other is not runner
        }
        extra["processes"] = len(runner.measurements.timings)
        extra["stopped_on"] = str(criterion.stopped_on(runner, rounds))
        extra["race_s"] = round(criterion.seconds_spent(rounds), 1)
        if baseline is not None:
            if baseline.variant.name != row.baseline:
                extra["baseline_stands_in_for"] = row.baseline
            row = with_speedup(row, speedup(runner, over=baseline))
            row = replace(row, baseline=baseline.variant.name)
        eager = timed.get(runner.variant.eager_twin or row.baseline or "")
        if eager is not None and eager is not runner:
            extra |= payback(row, eager.variant.name, speedup(runner, over=eager))
        rows.append(replace(row, extra=extra))
    return rows


def with_latency(row: Row, latency: Interval) -> Row:
    return replace(
        row,
        latency_s=latency.centre,
        latency_low_s=latency.low,
        latency_high_s=latency.high,
        extra=row.extra | at_latency(row.extra, latency.centre),
    )


def with_speedup(row: Row, speedup: Interval) -> Row:
    return replace(row, speedup=speedup.centre, speedup_low=speedup.low, speedup_high=speedup.high)


def _traffic(bytes_moved: float | None, latency: float, bandwidth: float | None) -> dict[str, Any]:
    if not bytes_moved:
        return {}
    rates = {"bytes_per_s": bytes_moved / latency}
    if bandwidth:
        rates["bandwidth_share"] = rates["bytes_per_s"] / bandwidth
        rates["bandwidth_bytes_per_s"] = bandwidth
    return rates


def _arithmetic(flops: float | None, latency: float, matmul_rate: float | None) -> dict[str, Any]:
    if not flops:
        return {}
    rates = {"flops_per_s": flops / latency}
    if matmul_rate:
        rates["matmul_share"] = rates["flops_per_s"] / matmul_rate
        rates["matmul_flops_per_s"] = matmul_rate
    return rates


def payback(row: Row, eager_name: str, speedup: Interval) -> dict[str, Any]:
    """Say after how many steps a row's compiling has paid for itself, if it compiled."""
    if not (row.latency_s and row.compile_cold_s and row.graphs):
        return {}
    saved_each_step = (speedup.centre - 1) * row.latency_s
    steps = math.ceil(row.compile_cold_s / saved_each_step) if saved_each_step > 0 else "never"
    return {
        "payback_steps": steps,
        "payback_against": eager_name,
        "payback_within_noise": not speedup.shows_order,
    }
