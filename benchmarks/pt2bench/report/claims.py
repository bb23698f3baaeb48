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
    Status.FALLBACK: "fell back to eager code",
    Status.UNSUPPORTED: "cannot run here",
    Status.CHECKED: "was checked but not timed",
}
MOST_PROCESSES = 200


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
        return f"{claim} is undecided: {found}. {_what_to_do(row, lead, factor)}"
    return None


def what_happened(row: Row) -> str:
    """Return words such as "mine gave a wrong answer (…)", for a row that is not `ok`."""
    text = f"{row.variant} {WHAT_HAPPENED[row.status]}"
    if row.reason:
        text += f" ({with_keywords(row.reason)})"
    return text


def _what_to_do(row: Row, lead: Interval, factor: float) -> str:
    # A count is advised, because a precision lets a race stop as soon as its order is clear.
    processes = _processes_to_settle(row, lead, factor)
    if processes is None:
        return (
            f"The estimate, {times(lead.centre)}, is too near the claim for more measuring to "
            "be likely to settle it. Claim a smaller factor."
        )
    advice = f"To settle it, pass processes={processes} to compare, with no precision or budget."
    if lead.centre < factor:
        advice += f" The estimate is {times(lead.centre)}, so expect it to be refuted."
    return advice


def _processes_to_settle(row: Row, lead: Interval, factor: float) -> int | None:
    """Return a count that should leave `factor` well outside the interval, if there is one."""
    wanted_half_width = abs(math.log(lead.centre / factor)) / 2
    if wanted_half_width == 0:
        return None
    # An interval narrows with the square root of the count.
    narrowing = math.log1p(lead.half_width) / wanted_half_width
    processes = math.ceil(row.extra.get("processes", 2) * narrowing**2)
    if processes > MOST_PROCESSES:
        return None
    return processes
