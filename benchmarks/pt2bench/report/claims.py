"""Whether the rows show that one entry is faster than another by a stated factor."""

import math

from pt2bench.measure.intervals import TIE, Interval
from pt2bench.report.keywords import with_keywords
from pt2bench.report.standings import range_over, times, versus
from pt2bench.results.rows import Row, Status

WHAT_HAPPENED = {
    Status.WRONG: "gave a wrong answer",
    Status.ERROR: "failed",
    Status.TIMEOUT: "ran out of time",
    Status.LOSSY: "gave up some quality",
    Status.FALLBACK: "fell back to eager code",
    Status.UNSUPPORTED: "cannot run here",
    Status.CHECKED: "was checked but not timed",
}
NEAREST_TO_SETTLE = 0.01
MOST_GROWTH = 10
"""How many times as many processes are advised at most. A few exaggerate the width."""


def why_not_shown(row: Row, other: Row, factor: float) -> str | None:
    """Say why `row` is not shown to be `factor` times as fast as `other`. Return None if it is."""
    claim = f"The claim that {row.variant} is at least {factor:g}× as fast as {other.variant}"
    unsound = [what_happened(one) for one in (row, other) if one.status != Status.OK]
    if unsound:
        return f"{claim} cannot be judged: {'; '.join(unsound)}"

    lead = versus(row, other)
    found = f"{row.variant} is {range_over(row, other)}"
    if lead.high < factor:
        return f"{claim} is refuted: {found}."
    if lead.is_tie and factor >= 1:
        return f"{claim} is refuted: they are tied within {TIE:.0%}."
    if lead.low < factor:
        return f"{claim} is undecided: {found}. {_what_to_do(row, other, lead, factor)}"
    return None


def what_happened(row: Row) -> str:
    """Return words such as "mine gave a wrong answer (…)", for a row that is not `ok`."""
    text = f"{row.variant} {WHAT_HAPPENED[row.status]}"
    if row.reason:
        text += f" ({with_keywords(row.reason)})"
    return text


def _what_to_do(row: Row, other: Row, lead: Interval, factor: float) -> str:
    if any(one.extra.get("waited_share", 0) > TIE for one in (row, other)):
        return "The machine was busy, which widens the interval. Measure again on an idle one."
    distance = abs(math.log(lead.centre / factor))
    if distance < NEAREST_TO_SETTLE:
        return (
            f"The estimate, {times(lead.centre)}, is too near the claim for more measuring to "
            "be likely to settle it. Claim a smaller factor."
        )
    # A count is advised, because a precision lets a race stop as soon as its order is clear.
    # An interval narrows with the square root of the count, and should end halfway to the claim.
    narrowing = math.log1p(lead.half_width) / (distance / 2)
    processes = math.ceil(row.extra.get("processes", 2) * min(narrowing**2, MOST_GROWTH))
    advice = f"To narrow it, pass processes={processes} to compare, with no precision or budget."
    if lead.centre < factor:
        return f"{advice} The estimate is {times(lead.centre)}, so expect it to be refuted."
    return f"{advice} Or claim a smaller factor."
