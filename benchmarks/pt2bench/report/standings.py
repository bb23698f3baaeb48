"""How the rows of one case stand against each other, and the words for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pt2bench.measure.intervals import Interval
from pt2bench.results.rows import Row, Status
from pt2bench.units import three_digits

DEBUGGING_BACKENDS = ("eager", "aot_eager", "aot_ts", "pre_dispatch_eager", "non_leaf_compile")


@dataclass(frozen=True)
class Standings:
    """The rows that are `ok`, around the quickest. A fallback's time is not its label's."""

    best: Row
    tied: list[Row]
    undecided: list[Row]
    beaten: list[Row]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Standings | None":
        sound = [row for row in rows if row.status == Status.OK and row.latency_s]
        if not sound:
            return None
        best, *others = sorted(sound, key=lambda row: row.latency_s or 0)
        found = cls(best, [], [], [])
        for row in others:
            lead = versus(best, row)
            behind = found.beaten if lead.shows_order else found.undecided
            (found.tied if lead.is_tie else behind).append(row)
        return found


def versus(row: Row, other: Row) -> Interval:
    """How many times as fast `row` is. Older runs have paired intervals only with the baseline."""
    stored = row.extra.get("versus")
    if isinstance(stored, dict) and other.variant in stored:
        return Interval(*stored[other.variant])
    if row is other:
        return Interval(1, 1, 1)
    (centre, low, high), (base, base_low, base_high) = map(_speed, (row, other))
    return Interval(centre / base, low / base_high, high / base_low)


def _speed(row: Row) -> tuple[float, float, float]:
    if row.speedup and row.speedup_low and row.speedup_high:
        return row.speedup, row.speedup_low, row.speedup_high
    assert row.latency_s
    return 1 / row.latency_s, 1 / (row.latency_high_s or 1e9), 1 / (row.latency_low_s or 1e-12)


def lead_over(best: Row, other: Row) -> str:
    lead = versus(best, other)
    return f"{times(lead.centre)} ({plus_or_minus(lead)}) as fast as {other.variant}"


def debugging_backend(rows: Sequence[Row]) -> str | None:
    backend = str(rows[0].params.get("backend"))
    return (
        backend if backend.startswith(DEBUGGING_BACKENDS) and any(r.graphs for r in rows) else None
    )


def listed(rows: Sequence[Row]) -> str:
    *first, last = (row.variant for row in rows)
    return f"{', '.join(first)} and {last}" if first else last


def times(ratio: float) -> str:
    return f"{three_digits(ratio)}×"


def plus_or_minus(interval: Interval) -> str:
    percent = 100 * interval.half_width
    return f"±{percent:.{int(percent < 9.95)}f}%" if percent < 999 else ">999%"
