"""A row's verdicts as one word, and a comparison's as an exit status."""

import enum
from collections.abc import Sequence

from pt2bench.metrics import LATENCY
from pt2bench.results.rows import FAILURES, Status
from pt2bench.verdicts.compare import ANSWER, ROW, STATUS, Change, Verdict


class RowOutcome(enum.StrEnum):
    """The worst first."""

    REGRESSED = "regressed"
    FAILING = "failing"
    NOT_COMPARED = "not compared"
    INCONCLUSIVE = "inconclusive"
    IMPROVED = "improved"
    UNCHANGED = "unchanged"


BY_CHANGE = {
    Change.INCONCLUSIVE: RowOutcome.INCONCLUSIVE,
    Change.IMPROVEMENT: RowOutcome.IMPROVED,
    Change.UNCHANGED: RowOutcome.UNCHANGED,
}
IN_DOUBT = {RowOutcome.NOT_COMPARED, RowOutcome.INCONCLUSIVE}


def by_row(verdicts: Sequence[Verdict]) -> dict[str, RowOutcome]:
    outcomes: dict[str, RowOutcome] = {}
    for verdict in verdicts:
        so_far = outcomes.get(verdict.row_name, RowOutcome.UNCHANGED)
        outcomes[verdict.row_name] = min(so_far, _outcome(verdict), key=list(RowOutcome).index)
    return outcomes


def _outcome(verdict: Verdict) -> RowOutcome:
    if verdict.verdict == Change.REGRESSION:
        return RowOutcome.REGRESSED
    undecided = verdict.verdict == Change.INCONCLUSIVE
    if verdict.metric in (ROW, STATUS) and undecided and verdict.head in FAILURES:
        return RowOutcome.FAILING
    if verdict.metric == ROW or (
        verdict.metric == STATUS and Status.UNSUPPORTED in (verdict.base, verdict.head)
    ):
        return RowOutcome.NOT_COMPARED
    # One sample of a compile time, say, is only a hint, and decides nothing.
    if undecided and not (verdict.pairs or verdict.metric in (STATUS, ANSWER, LATENCY.key)):
        return RowOutcome.UNCHANGED
    return BY_CHANGE[verdict.verdict]


def fails(verdicts: Sequence[Verdict], strict: bool) -> bool:
    failing = {RowOutcome.REGRESSED, RowOutcome.FAILING} | (IN_DOUBT if strict else set())
    return not failing.isdisjoint(by_row(verdicts).values())
