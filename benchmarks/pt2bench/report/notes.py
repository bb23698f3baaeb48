"""The plain lines under a case's table, drawn from its rows alone."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pt2bench.report import tuning
from pt2bench.report.brevity import Notes
from pt2bench.report.standings import listed
from pt2bench.results.rows import Row, Status
from pt2bench.units import human_figure, human_seconds

MOST_NAMED = 3
FEWER_CORES = 0.8


def notes(rows: Sequence[Row]) -> Notes:
    """Return why rows have no figure, and then the other notes in order of importance."""
    timed = [row for row in rows if row.latency_s]
    untimed = [row for row in rows if not row.latency_s]
    explained = tuning.worth_explaining(rows)
    reasons_to_doubt = [
        *_by_variant(timed, _reason),
        *_by_variant(rows, _cautions),
        *_busy_machine(rows),
        *_groups(rows),
        *_stand_ins(rows),
        *tuning.notes(rows),
        *_stopped_early(rows),
        *_fewer_cores(rows),
    ]
    findings = [
        *_gauc(rows),
        *_matmul_shares(rows),
        *_recompiles(explained),
        *_graph_breaks(explained),
        *_payback(explained),
        *_host_and_device(rows),
        *_bandwidth(rows),
        *_by_variant(rows, _details),
        *_retaken_turns(rows),
    ]
    return Notes(essential=_by_variant(untimed, _reason), others=reasons_to_doubt + findings)


def _by_variant(rows: Sequence[Row], remarks_on: Callable[[Row], Iterable[str]]) -> list[str]:
    """Return each remark once, led by the variants that it is true of."""
    variants_by_remark: dict[str, list[str]] = {}
    for row in rows:
        for remark in remarks_on(row):
            variants_by_remark.setdefault(remark, []).append(row.variant)
    return [f"{', '.join(names)}: {remark}" for remark, names in variants_by_remark.items()]


def _reason(row: Row) -> Iterator[str]:
    if row.reason and row.status == row.expected:
        yield f"{row.status}, as declared: {row.reason}"
    elif row.reason:
        yield f"{row.status}: {row.reason}"


def _cautions(row: Row) -> Iterator[str]:
    if row.expected and row.status not in (row.expected, Status.UNSUPPORTED):
        yield f"declared as {row.expected}, but now {row.status}"
    if row.extra.get("threads"):
        yield f"its own code set the threads to {row.extra['threads']}"
    parts = row.extra.get("not_compared")
    if parts:
        named = ", ".join(parts[:MOST_NAMED])
        if len(parts) > MOST_NAMED:
            named += f" and {len(parts) - MOST_NAMED} more"
        yield f"not compared: {named}"
    if "read_on_the_clock" in row.extra:
        kinds = ", ".join(row.extra["read_on_the_clock"])
        yield f"its time includes reading its output, because a {kinds} can put work off until then"


def _details(row: Row) -> Iterator[str]:
    if row.extra.get("note"):
        yield str(row.extra["note"])
    blocks = row.extra.get("blocks")
    if blocks:
        yield "the blocks are " + ", ".join(f"{count} × {kind}" for kind, count in blocks.items())


def _rows_with(key: str, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if key in row.extra]


def _retaken_count(rows: Sequence[Row]) -> int:
    return sum(row.extra.get("retaken_turns", 0) for row in rows)


def _busy_machine(rows: Sequence[Row]) -> Iterator[str]:
    waiting = _rows_with("waited_share", rows)
    if waiting:
        worst = max(row.extra["waited_share"] for row in waiting)
        yield (
            "The machine was busy; measure on an idle one, or with fewer --threads. "
            f"{listed(waiting)} waited for a CPU for up to {worst:.0%} of the time, which the "
            f"intervals allow for, though {_retaken_count(rows)} turn(s) were taken again."
        )


def _retaken_turns(rows: Sequence[Row]) -> Iterator[str]:
    count = _retaken_count(rows)
    if count and not _rows_with("waited_share", rows):
        yield f"{count} turn(s) waited for a busy CPU, and were taken again."


def _groups(rows: Sequence[Row]) -> Iterator[str]:
    for row in _rows_with("groups", rows):
        larger, smaller = (
            f"{group['processes']} took {human_seconds(group['latency_s'])}"
            for group in row.extra["groups"]
        )
        yield (
            f"The processes of {row.variant} fall into two groups: {larger}, and {smaller}. "
            "Its figures are the first group's, and its intervals span both."
        )


def _stand_ins(rows: Sequence[Row]) -> Iterator[str]:
    rebased = _rows_with("baseline_stands_in_for", rows)
    if rebased:
        absent = rebased[0].extra["baseline_stands_in_for"]
        yield f"{absent} cannot run here, so {rebased[0].baseline} stands in as the baseline."
    checked = _rows_with("checked_against", rows)
    if checked:
        yield f"Answers are checked against those of {checked[0].extra['checked_against']}."


def _stopped_early(rows: Sequence[Row]) -> Iterator[str]:
    stopped = [row for row in rows if row.extra.get("stopped_on") == "budget"]
    if stopped:
        yield f"{listed(stopped)} stopped on the budget, short of the precision; see --budget."


def _fewer_cores(rows: Sequence[Row]) -> Iterator[str]:
    """Name the variants that used fewer cores than the fastest one that has any such peers."""
    measured = _rows_with("cores_used", rows)
    for row in sorted(measured, key=lambda row: row.latency_s or 0):
        limit = FEWER_CORES * row.extra["cores_used"]
        # A step that sleeps still has one core to itself.
        fewer = [peer for peer in measured if max(peer.extra["cores_used"], 1) < limit]
        if fewer:
            yield (
                f"{listed(fewer)} used fewer cores than {row.variant}; --threads 1 compares them "
                "core for core."
            )
            return


def _payback(rows: Sequence[Row]) -> Iterator[str]:
    parts = []
    for row in rows:
        steps = row.extra.get("payback_steps")
        if steps is None:
            continue
        when = "never" if steps == "never" else f"after {steps:,} steps"
        if row.extra.get("payback_within_noise"):
            when += " (within noise)"
        parts.append(f"{row.variant} {when}")
    if parts:
        yield f"Compiling pays for itself: {'; '.join(parts)}."


def _host_and_device(rows: Sequence[Row]) -> Iterator[str]:
    for key, label in (("host_s", "Host"), ("device_s", "Device")):
        parts = [
            f"{row.variant} {human_figure(row.extra[key], 'seconds')}"
            for row in _rows_with(key, rows)
            if row.latency_s
        ]
        if parts:
            yield f"{label} time for a step: {', '.join(parts)}."


def _bandwidth(rows: Sequence[Row]) -> Iterator[str]:
    rated = _rows_with("bandwidth_share", rows)
    parts = []
    for row in rated:
        gigabytes = row.extra["bytes_per_s"] / 1e9
        parts.append(f"{row.variant} {gigabytes:.1f} ({row.extra['bandwidth_share']:.0%})")
    if rated:
        streaming = rated[0].extra["bandwidth_bytes_per_s"] / 1e9
        yield f"GB/s, and share of the {streaming:.1f} GB/s streamed here: {', '.join(parts)}."


def _matmul_shares(rows: Sequence[Row]) -> Iterator[str]:
    rated = _rows_with("matmul_share", rows)
    if rated:
        rate = rated[0].extra["matmul_flops_per_s"] / 1e9
        shares = ", ".join(f"{row.variant} {row.extra['matmul_share']:.0%}" for row in rated)
        yield f"Share of the {rate:,.0f} GFLOP/s of a float32 matmul here: {shares}."


def _gauc(rows: Sequence[Row]) -> Iterator[str]:
    rows_by_rounded_value: dict[float, list[Row]] = {}
    for row in rows:
        value = row.extra.get("gauc")
        if isinstance(value, float):
            rows_by_rounded_value.setdefault(round(value, 6), []).append(row)
    if not rows_by_rounded_value:
        return
    parts = []
    for rounded, alike in rows_by_rounded_value.items():
        long_forms = {f"{row.extra['gauc']:.10f}" for row in alike}
        shown = long_forms.pop() if len(long_forms) == 1 else str(rounded)
        parts.append(f"{shown} ({', '.join(row.variant for row in alike)})")
    yield f"GAUC: {'; '.join(parts)}."
    if rows[0].params.get("data") and not rows[0].params.get("batch"):
        yield "The whole file is one batch, which is the worst case for padding; see --batch."


def _recompiles(rows: Sequence[Row]) -> Iterator[str]:
    def guard_without_sizes(reason: str) -> str:
        # A guard that fails again with other sizes is the same cause.
        guard = reason.partition(": ")[2]
        return re.sub(r"(?<!index )(?<!\d)\d+", "", guard)

    return _causes(rows, "recompile_reasons", "recompiled", cause_of=guard_without_sizes)


def _graph_breaks(rows: Sequence[Row]) -> Iterator[str]:
    return _causes(rows, "break_reasons", "broke", cause_of=lambda reason: reason)


def _causes(
    rows: Sequence[Row], key: str, verb: str, cause_of: Callable[[str], str]
) -> Iterator[str]:
    """Yield each cause among the rows' reasons once, with the place where it first struck."""
    first_reasons: dict[str, str] = {}
    variants_by_cause: dict[str, list[str]] = {}
    for row in rows:
        for reason in row.figure(key):
            cause = cause_of(reason)
            first_reasons.setdefault(cause, reason)
            variants_by_cause.setdefault(cause, []).append(row.variant)
    for cause, variants in variants_by_cause.items():
        distinct = list(dict.fromkeys(variants))
        happened = f"{verb} {len(variants)} times, first" if len(variants) > len(distinct) else verb
        yield f"{', '.join(distinct)}: {happened} at {first_reasons[cause]}"
