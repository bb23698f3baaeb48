"""Sums up a row's verdicts in one word, and a whole comparison in an exit status."""

import enum
from collections.abc import Sequence

from pt2bench.metrics import LATENCY
from pt2bench.results.rows import FAILURES, Status
from pt2bench.verdicts.compare import ANSWER, ROW, STATUS, Change, Verdict


class RowOutcome(enum.StrEnum):
    """The outcomes of a row, the worst first."""

    REGRESSED = "regressed"
    FAILING = "failing"
    NOT_COMPARED = "not compared"
    INCONCLUSIVE = "inconclusive"
    NEW = "new or redefined"
    IMPROVED = "improved"
    UNCHANGED = "unchanged"


BY_CHANGE = {
    Change.INCONCLUSIVE: RowOutcome.INCONCLUSIVE,
    Change.IMPROVEMENT: RowOutcome.IMPROVED,
    Change.UNCHANGED: RowOutcome.UNCHANGED,
}
IN_DOUBT = {RowOutcome.NOT_COMPARED, RowOutcome.INCONCLUSIVE}


class ExitStatus(enum.IntEnum):
    FINE = 0
    FINDING = 1
    UNSETTLED = 3


def by_row(verdicts: Sequence[Verdict]) -> dict[str, RowOutcome]:
    """Return, by row name, the worst outcome among that row's verdicts."""
    worst_first = list(RowOutcome)
    outcomes: dict[str, RowOutcome] = {}
    for verdict in verdicts:
        so_far = outcomes.get(verdict.row_name, RowOutcome.UNCHANGED)
        outcomes[verdict.row_name] = min(so_far, outcome_of(verdict), key=worst_first.index)
    return outcomes


def outcome_of(verdict: Verdict) -> RowOutcome:
    if verdict.verdict == Change.REGRESSION:
        return RowOutcome.REGRESSED
    undecided = verdict.verdict == Change.INCONCLUSIVE
    if verdict.metric in (ROW, STATUS) and undecided and verdict.head in FAILURES:
        return RowOutcome.FAILING
    if verdict.metric == ROW:
        return RowOutcome.NEW if verdict.new else RowOutcome.NOT_COMPARED
    if verdict.metric == STATUS:
        base_failed = undecided and verdict.base in FAILURES
        if base_failed or Status.UNSUPPORTED in (verdict.base, verdict.head):
            return RowOutcome.NOT_COMPARED
    # One sample of a compile time, say, is only a hint, and decides nothing.
    is_only_a_hint = not verdict.pairs and verdict.metric not in (STATUS, ANSWER, LATENCY.key)
    if undecided and is_only_a_hint:
        return RowOutcome.UNCHANGED
    return BY_CHANGE[verdict.verdict]


def nothing_was_compared(verdicts: Sequence[Verdict]) -> bool:
    """Return whether there is no row, or all that there are fail as they declared."""
    return all(verdict.head in FAILURES for verdict in verdicts if verdict.metric in (ROW, STATUS))


def exit_status(verdicts: Sequence[Verdict], strict: bool) -> ExitStatus:
    found = set(by_row(verdicts).values())
    if found & {RowOutcome.REGRESSED, RowOutcome.FAILING}:
        return ExitStatus.FINDING
    if found & IN_DOUBT or nothing_was_compared(verdicts):
        return ExitStatus.FINDING if strict else ExitStatus.UNSETTLED
    if strict and RowOutcome.NEW in found:
        return ExitStatus.FINDING
    return ExitStatus.FINE


def exit_status_of_stored_runs(verdicts: Sequence[Verdict]) -> ExitStatus:
    """Return the status that `ab` would, unless no row in the two runs could be compared."""
    status = exit_status(verdicts, strict=False)
    shared = [verdict for verdict in verdicts if not verdict.new]
    if status == ExitStatus.FINE and nothing_was_compared(shared):
        return ExitStatus.UNSETTLED
    return status
