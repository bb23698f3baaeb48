"""How the rows of one case stand against each other, and the words for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pt2bench.measure.intervals import Interval
from pt2bench.results.rows import Row, Status
from pt2bench.units import three_digits

DEBUGGING_BACKENDS = ("eager", "aot_eager", "aot_ts", "pre_dispatch_eager", "non_leaf_compile")
WIDE = 0.5
"""The half-width beyond which ± misleads, because the ends are far from evenly spaced."""


@dataclass(frozen=True)
class Standings:
    """The fastest `ok` row, and how the others compare. A fallback's time is not its label's."""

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
        standings = cls(best, tied=[], undecided=[], beaten=[])
        for row in others:
            lead = versus(best, row)
            if lead.is_tie:
                standings.tied.append(row)
            elif lead.shows_order:
                standings.beaten.append(row)
            else:
                standings.undecided.append(row)
        return standings


def versus(row: Row, other: Row) -> Interval:
    """Return how many times as fast `row` is as `other`."""
    stored = row.extra.get("versus")
    if isinstance(stored, dict) and other.variant in stored:
        return Interval(*stored[other.variant])
    if row is other:
        return Interval(1, 1, 1)
    # Older runs have paired intervals only with the baseline.
    speed = _speed(row)
    base = _speed(other)
    return Interval(speed.centre / base.centre, speed.low / base.high, speed.high / base.low)


def _speed(row: Row) -> Interval:
    if row.speedup and row.speedup_low and row.speedup_high:
        return Interval(row.speedup, row.speedup_low, row.speedup_high)
    assert row.latency_s
    slowest = row.latency_high_s or 1e9
    fastest = row.latency_low_s or 1e-12
    return Interval(1 / row.latency_s, 1 / slowest, 1 / fastest)


def lead_over(best: Row, other: Row) -> str:
    """Return words such as "1.25× (±1.0%) as fast as eager"."""
    lead = versus(best, other)
    return f"{times(lead.centre)} ({spread(lead)}) as fast as {other.variant}"


def range_over(best: Row, other: Row) -> str:
    """Return words such as "between 0.90× and 1.20× as fast as eager"."""
    lead = versus(best, other)
    return f"between {times(lead.low)} and {times(lead.high)} as fast as {other.variant}"


def debugging_backend(rows: Sequence[Row]) -> str | None:
    """Return the backend, if it compiled something and is not built for speed."""
    backend = str(rows[0].params.get("backend"))
    if backend.startswith(DEBUGGING_BACKENDS) and any(row.graphs for row in rows):
        return backend
    return None


def backend_caution(rows: Sequence[Row]) -> str:
    """Return the words to end a sentence with if the backend is for debugging, or else none."""
    backend = debugging_backend(rows)
    if backend is None:
        return ""
    return f" (with the debugging backend {backend}, which is not built for speed)"


def listed(rows: Sequence[Row]) -> str:
    """Return the rows' variants as "a, b and c"."""
    *first, last = (row.variant for row in rows)
    return f"{', '.join(first)} and {last}" if first else last


def times(ratio: float) -> str:
    return f"{ratio_digits(ratio)}×"


def ratio_digits(ratio: float) -> str:
    # The end of a wide interval can be far too small or large for fixed decimals.
    if 0.01 <= ratio < 1e5:
        return three_digits(ratio)
    return f"{ratio:.1g}"


def is_wide(interval: Interval) -> bool:
    return interval.half_width > WIDE


def spread(ratio: Interval) -> str:
    """Return the interval of a ratio as a percentage, or as a range if it is wide."""
    if is_wide(ratio):
        return f"{ratio_digits(ratio.low)}–{times(ratio.high)}"
    return plus_or_minus(ratio)


def plus_or_minus(interval: Interval) -> str:
    percent = 100 * interval.half_width
    return f"±{percent:.1f}%" if percent < 9.95 else f"±{percent:.0f}%"
