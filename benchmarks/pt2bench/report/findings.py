"""The plain lines under a case's table, drawn from its rows alone."""

from collections.abc import Iterator, Sequence

from pt2bench.results.rows import Row
from pt2bench.units import three_digits


def findings(rows: Sequence[Row], most_reasons: int = 2) -> list[str]:
    lines = [*_winner(rows), *_payback(rows), *_bandwidth(rows), *_gauc(rows)]
    if rows[0].params.get("model"):  # The user can mend their own code, so show every place.
        most_reasons = max(most_reasons, 10)
    by_cause: dict[str, list[str]] = {}
    for row in rows:
        for cause in _causes(row, most_reasons):
            by_cause.setdefault(cause, []).append(row.variant)
    return (
        lines
        + [f"{', '.join(variants)}: {cause}" for cause, variants in by_cause.items()]
        + _advice(rows)
    )


def _advice(rows: Sequence[Row]) -> list[str]:
    """For a user's own model. Among granularities too close to call, the cheapest to compile."""
    eager = next((row for row in rows if row.variant == row.baseline and row.latency_s), None)
    if not (eager and eager.params.get("model")):
        return []
    gains = [row for row in rows if row.status == "ok" and (row.speedup_low or 0) > 1]
    if not gains:
        return ["Advice: stay eager; no granularity was measurably faster and fully compiled."]
    fastest = min(gains, key=lambda row: row.latency_s or 0)
    close = [row for row in gains if row is fastest or _too_close(fastest, row)]
    best = min(close, key=lambda row: row.compile_cold_s or 0)
    advice = (
        f"Advice: use {best.variant}, {three_digits(best.speedup or 0)}× eager. It pays back after "
        f"{best.extra.get('payback_steps')} steps; stay eager for shorter jobs."
    )
    if best.recompiles:
        advice += " If its recompiles come from changing shapes, try --dynamic true."
    if best.graph_breaks:
        advice += " Removing the breaks above would give it larger graphs."
    return [advice]


def _winner(rows: Sequence[Row]) -> Iterator[str]:
    # A fallback cannot win: its time is not that of the code its label names.
    ranked = sorted((row for row in rows if row.status == "ok"), key=lambda row: row.latency_s or 0)
    if len(ranked) < 2:
        return
    best, second = ranked[:2]
    line = f"Fastest: {best.variant}"
    if best.speedup and best.variant != best.baseline:
        line += f", {three_digits(best.speedup)}× {best.baseline}"
    if best.within_noise:
        line += ", but within noise of it"
    elif _too_close(best, second):
        line += f", but within noise of {second.variant}"
    yield line + "."


def _too_close(best: Row, second: Row) -> bool:
    if best.baseline in (best.variant, second.variant):
        return best.within_noise or second.within_noise
    if best.speedup_low and second.speedup_high:
        return best.speedup_low <= second.speedup_high
    return (best.latency_high_s or 0) >= (second.latency_low_s or 0)


def _payback(rows: Sequence[Row]) -> Iterator[str]:
    parts = []
    for row in rows:
        if (steps := row.extra.get("payback_steps")) is not None:
            when = steps if steps == "never" else f"after {steps:,} steps"
            noise = " (within noise)" * bool(row.extra.get("payback_within_noise"))
            parts.append(f"{row.variant} {when}{noise}")
    if parts:
        yield f"Compiling pays for itself: {'; '.join(parts)}."


def _bandwidth(rows: Sequence[Row]) -> Iterator[str]:
    if rated := [row for row in rows if "bandwidth_share" in row.extra]:
        parts = ", ".join(
            f"{row.variant} {row.extra['bytes_per_s'] / 1e9:.1f} "
            f"({row.extra['bandwidth_share']:.0%})"
            for row in rated
        )
        streaming = rated[0].extra["bandwidth_bytes_per_s"] / 1e9
        yield f"GB/s, and share of the {streaming:.1f} GB/s streamed here: {parts}."


def _gauc(rows: Sequence[Row]) -> Iterator[str]:
    alike: dict[float, dict[str, float]] = {}
    for row in rows:
        if isinstance(value := row.extra.get("gauc"), float):
            alike.setdefault(round(value, 6), {})[row.variant] = value
    parts = []
    for rounded, values in alike.items():
        digits = {f"{value:.10f}" for value in values.values()}
        parts.append(f"{digits.pop() if len(digits) == 1 else rounded} ({', '.join(values)})")
    if parts:
        yield f"GAUC: {'; '.join(parts)}."


def _causes(row: Row, most_reasons: int) -> Iterator[str]:
    if row.reason:
        yield f"{row.status}{', as declared' * (row.status == row.expected)}: {row.reason}"
    if row.expected and row.status not in (row.expected, "unsupported"):
        yield f"declared as {row.expected}, but now {row.status}"
    for verb, reasons in (("recompiled", row.recompile_reasons), ("broke", row.break_reasons)):
        distinct = list(dict.fromkeys(reasons))
        for number, reason in enumerate(distinct[:most_reasons], 1):
            more = len(distinct) - most_reasons if number == most_reasons else 0
            yield f"{verb} at {reason}" + f" (and {more} more)" * (more > 0)
    if note := row.extra.get("note"):
        yield str(note)
