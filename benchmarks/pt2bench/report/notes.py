"""The plain lines under a case's table, drawn from its rows alone."""

import re
from collections.abc import Iterator, Sequence

from pt2bench.report import tuning
from pt2bench.report.standings import listed
from pt2bench.results.rows import Row
from pt2bench.units import human_figure, human_seconds

MOST_NAMED = 3
FEWER_CORES = 0.8


def notes(rows: Sequence[Row]) -> list[str]:
    by_remark: dict[str, list[str]] = {}
    for row in rows:
        for remark in _remarks(row):
            by_remark.setdefault(remark, []).append(row.variant)
    explained = tuning.worth_explaining(rows)
    return [
        *tuning.notes(rows),
        *_busy_machine(rows),
        *_groups(rows),
        *_terms(rows),
        *_payback(explained),
        *_host_and_device(rows),
        *_bandwidth(rows),
        *_gauc(rows),
        *(f"{', '.join(variants)}: {remark}" for remark, variants in by_remark.items()),
        *_causes(explained, "recompile_reasons", "recompiled"),
        *_causes(explained, "break_reasons", "broke"),
    ]


def _busy_machine(rows: Sequence[Row]) -> Iterator[str]:
    retaken = sum(row.extra.get("retaken_turns", 0) for row in rows)
    waiting = [row for row in rows if "waited_share" in row.extra]
    if waiting:
        worst = max(row.extra["waited_share"] for row in waiting)
        yield (
            f"The machine was busy. Though {retaken} turn(s) were taken again, {listed(waiting)} "
            f"waited for a CPU for up to {worst:.0%} of the time, which the intervals allow for. "
            "Measure on an idle machine, or with fewer --threads."
        )
    elif retaken:
        yield f"{retaken} turn(s) waited for a busy CPU, and were taken again."


def _groups(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        if "groups" in row.extra:
            larger, smaller = (
                f"{group['processes']} took {human_seconds(group['latency_s'])}"
                for group in row.extra["groups"]
            )
            yield (
                f"The processes of {row.variant} fall into two groups: {larger}, and {smaller}. "
                "Its figures are the first group's, and its intervals span both."
            )


def _terms(rows: Sequence[Row]) -> Iterator[str]:
    if row := next((row for row in rows if "baseline_stands_in_for" in row.extra), None):
        absent = row.extra["baseline_stands_in_for"]
        yield f"{absent} cannot run here, so {row.baseline} stands in as the baseline."
    if row := next((row for row in rows if "checked_against" in row.extra), None):
        yield f"Answers are checked against those of {row.extra['checked_against']}."
    if short := [row for row in rows if row.extra.get("stopped_on") == "budget"]:
        yield f"{listed(short)} stopped on the budget, short of the precision; see --budget."
    cores = {row.variant: row.extra["cores_used"] for row in rows if "cores_used" in row.extra}
    for row in sorted((r for r in rows if r.variant in cores), key=lambda r: r.latency_s or 0):
        used = cores[row.variant]
        fewer = [r for r in rows if max(cores.get(r.variant, used), 1) < FEWER_CORES * used]
        if fewer:
            yield (
                f"{listed(fewer)} used fewer cores than {row.variant}; --threads 1 compares them "
                "core for core."
            )
            return


def _payback(rows: Sequence[Row]) -> Iterator[str]:
    parts = []
    for row in rows:
        if (steps := row.extra.get("payback_steps")) is not None:
            when = steps if steps == "never" else f"after {steps:,} steps"
            noise = " (within noise)" * bool(row.extra.get("payback_within_noise"))
            parts.append(f"{row.variant} {when}{noise}")
    if parts:
        yield f"Compiling pays for itself: {'; '.join(parts)}."


def _host_and_device(rows: Sequence[Row]) -> Iterator[str]:
    for key, lead in (("host_s", "Host time for a step"), ("device_s", "Device time for a step")):
        if timed := [row for row in rows if row.latency_s and key in row.extra]:
            parts = (f"{row.variant} {human_figure(row.extra[key], 'seconds')}" for row in timed)
            yield f"{lead}: {', '.join(parts)}."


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
    if parts and rows[0].params.get("data") and not rows[0].params.get("batch"):
        yield "The whole file is one batch, which is the worst case for padding; see --batch."


def _remarks(row: Row) -> Iterator[str]:
    if row.reason:
        yield f"{row.status}{', as declared' * (row.status == row.expected)}: {row.reason}"
    if row.expected and row.status not in (row.expected, "unsupported"):
        yield f"declared as {row.expected}, but now {row.status}"
    if threads := row.extra.get("threads"):
        yield f"its own code set the threads to {threads}"
    if blocks := row.extra.get("blocks"):
        yield "the blocks are " + ", ".join(f"{count} × {kind}" for kind, count in blocks.items())
    if parts := row.extra.get("not_compared"):
        more = f" and {len(parts) - MOST_NAMED} more" * (len(parts) > MOST_NAMED)
        yield f"not compared: {', '.join(parts[:MOST_NAMED])}{more}"
    if "read_on_the_clock" in row.extra:
        kinds = ", ".join(row.extra["read_on_the_clock"])
        yield f"its time includes reading its output, because a {kinds} can put work off until then"
    if note := row.extra.get("note"):
        yield str(note)


def _causes(rows: Sequence[Row], key: str, verb: str) -> Iterator[str]:
    """Each once, with its first place. A guard that fails with other sizes is the same cause."""
    found: dict[str, list[tuple[str, str]]] = {}
    for row in rows:
        for reason in row.figure(key):
            guard = re.sub(r"(?<!index )(?<!\d)\d+", "", reason.partition(": ")[2])
            found.setdefault(guard if verb == "recompiled" else reason, []).append(
                (row.variant, reason)
            )
    for cases in found.values():
        variants = dict.fromkeys(variant for variant, _ in cases)
        often = f" {len(cases)} times, first" * (len(cases) > len(variants))
        yield f"{', '.join(variants)}: {verb}{often} at {cases[0][1]}"
