"""Compares two rows, or two stored runs."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pt2bench.causes import Cause
from pt2bench.metrics import LATENCY, Metric
from pt2bench.results.rows import FAILURES, Row, Status, different_work
from pt2bench.results.store import Run

# A higher rank is worse, and all failures are equally bad.
STATUS_RANK = {
    Status.OK: 0,
    Status.CHECKED: 1,
    Status.LOSSY: 2,
    Status.FALLBACK: 2,
    Status.UNSUPPORTED: 3,
    Status.WRONG: 4,
    Status.ERROR: 4,
    Status.TIMEOUT: 4,
}

# What a verdict can be about, besides a figure.
ROW = "row"
STATUS = "status"
ANSWER = "answer"

# The reasons given for a row that only one side has.
NEW = "new"
VANISHED = "vanished: not in head"


class Change(enum.StrEnum):
    REGRESSION = "regression"
    INCONCLUSIVE = "inconclusive"
    IMPROVEMENT = "improvement"
    UNCHANGED = "unchanged"

    @classmethod
    def of(cls, worsening: float) -> "Change":
        """Name a change, given how much worse it made things."""
        if worsening == 0:
            return cls.UNCHANGED
        return cls.REGRESSION if worsening > 0 else cls.IMPROVEMENT


@dataclass(frozen=True)
class Verdict:
    scenario: str
    case: str
    variant: str
    metric: str
    verdict: Change
    ratio: float | None = None
    """The head's figure divided by the base's."""
    base: Any = None
    head: Any = None
    reason: str | None = None
    suspect: bool = False
    """A time that looks worse, and that only a paired run can confirm."""
    ratio_low: float | None = None
    ratio_high: float | None = None
    pairs: int | None = None
    unit: str = ""
    new: bool = False
    """The row is new or its version was raised, so it is not meant to be compared."""
    causes: list[Cause] = field(default_factory=list)
    """With the next two, the fields of an `Explanation`."""
    unexplained: float | None = None
    explain_error: str | None = None

    @property
    def row_name(self) -> str:
        return f"{self.scenario}/{self.case}/{self.variant}"

    @classmethod
    def on(cls, row: Row, metric: str, verdict: Change, **rest: Any) -> "Verdict":
        return cls(row.scenario, row.case, row.variant, metric, verdict, **rest)

    @classmethod
    def not_compared(cls, row: Row, reason: str, **rest: Any) -> "Verdict":
        return cls.on(row, ROW, Change.INCONCLUSIVE, reason=reason, **rest)

    @classmethod
    def redefined(cls, row: Row, reason: str, new: bool) -> "Verdict":
        """Judge a row that has no like in the base. That does not excuse failing or not running."""
        if row.status == Status.UNSUPPORTED:
            return cls.not_compared(row, f"{reason}; {row.reason}")
        if row.is_finding:
            return cls.not_compared(row, f"{reason}; {row.reason}", head=row.status)
        return cls.not_compared(row, reason, new=new)


VERDICT_KEYS = tuple(one.name for one in fields(Verdict))


def any_regression(verdicts: Sequence[Verdict]) -> bool:
    return any(verdict.verdict == Change.REGRESSION for verdict in verdicts)


def compare_runs(base: Run, head: Run) -> list[Verdict]:
    """Judge two stored runs. As in `ab`, an undeclared failure counts even if the base has it."""
    conditions = head.manifest.other_conditions(base.manifest)
    rows = {row.name: row for row in head.rows}
    verdicts = []
    for verdict in compare_rows(base.rows, head.rows, conditions):
        row = rows.get(verdict.row_name)
        if row and verdict.reason == NEW:
            verdicts.append(Verdict.redefined(row, NEW, new=True))
        elif row and row.is_finding and verdict.verdict == Change.UNCHANGED:
            reason = f"on both sides: {row.reason}"
            verdicts.append(replace(verdict, verdict=Change.INCONCLUSIVE, reason=reason))
        else:
            verdicts.append(verdict)
    for run in (base, head):
        if run.wall_s is None:
            reason = f"run {run.id} did not finish, so rows may be missing"
            verdicts.append(
                Verdict(
                    scenario="*",
                    case="*",
                    variant="*",
                    metric=ROW,
                    verdict=Change.INCONCLUSIVE,
                    reason=reason,
                )
            )
    return verdicts


def compare_rows(base: Sequence[Row], head: Sequence[Row], conditions: str | None) -> list[Verdict]:
    """Judge each row by its namesake. `conditions` says how the machines or threads differed."""
    unmatched = {row.name: row for row in base}
    verdicts = []
    for row in head:
        base_row = unmatched.pop(row.name, None)
        if base_row is None:
            verdicts.append(Verdict.not_compared(row, NEW, head=row.status, new=True))
        else:
            verdicts += _compare_row(base_row, row, conditions)
    for row in unmatched.values():
        verdicts.append(Verdict.not_compared(row, VANISHED, base=row.status))
    return verdicts


def _compare_row(base: Row, head: Row, conditions: str | None) -> list[Verdict]:
    difference = different_work(base, head)
    if difference:
        version_was_raised = head.scenario_version > base.scenario_version
        return [Verdict.redefined(head, difference, new=version_was_raised)]

    verdicts = []
    for verdict in (*exact_verdicts(base, head), *noisy_verdicts(base, head)):
        if conditions and _depends_on_the_machine(verdict, head):
            verdicts.append(
                replace(
                    verdict,
                    verdict=Change.INCONCLUSIVE,
                    reason=conditions,
                    ratio=None,
                    suspect=False,
                )
            )
        else:
            verdicts.append(verdict)
    return verdicts


def _depends_on_the_machine(verdict: Verdict, row: Row) -> bool:
    if verdict.metric == STATUS:
        if verdict.base == verdict.head:
            return False
        for_lack_of_hardware = (Status.CHECKED, Status.UNSUPPORTED)
        return verdict.base in for_lack_of_hardware or verdict.head in for_lack_of_hardware
    return any(metric.key == verdict.metric and not metric.portable for metric in row.all_metrics)


def exact_verdicts(base: Row, head: Row) -> Iterator[Verdict]:
    """Judge the status first, and then each figure that has no noise."""
    status = status_verdict(base, head)
    yield status
    if Status.UNSUPPORTED in (base.status, head.status):
        return
    if base.status in FAILURES and head.status in FAILURES:
        return
    for metric in head.all_metrics:
        if metric.noisy:
            continue
        verdict = _figure_verdict(metric, base, head)
        if verdict is None:
            continue
        # A row that failed early, or fell back, compiled less. That is no gain, and a fix no loss.
        if {verdict.verdict, status.verdict} == {Change.REGRESSION, Change.IMPROVEMENT}:
            continue
        yield verdict


def status_verdict(base: Row, head: Row) -> Verdict:
    change = Change.of(STATUS_RANK[head.status] - STATUS_RANK[base.status])
    if base.status != head.status:
        # Rank says nothing in these two cases. Only a new, undeclared failure is a regression.
        fails_differently = base.status in FAILURES and head.status in FAILURES
        runs_as_declared = base.status == Status.UNSUPPORTED and head.status == head.expected
        if fails_differently or runs_as_declared:
            is_new_finding = head.is_finding and not base.is_finding
            change = Change.REGRESSION if is_new_finding else Change.INCONCLUSIVE
    reason = None if change == Change.UNCHANGED else head.reason
    return Verdict.on(head, STATUS, change, base=base.status, head=head.status, reason=reason)


def live_verdicts(base: Row, head: Row) -> list[Verdict]:
    """Judge the status and the exact figures of a row that has just run on both sides."""
    status, *figures = exact_verdicts(base, head)
    if base.status == head.status and (head.is_finding or head.status == Status.UNSUPPORTED):
        reason = f"on both sides: {head.reason}"
        return [replace(status, verdict=Change.INCONCLUSIVE, reason=reason)]
    if status.verdict != Change.IMPROVEMENT:
        return [status, *figures]
    # A base that gave a wrong answer has shown its fault. One that gave none may only have lacked
    # something here, and says nothing of how the head compares.
    if base.ran or (base.status == Status.WRONG and head.ran):
        return [replace(status, reason=f"on the base: {base.reason}"), *figures]
    reason = f"the base gave nothing to compare with: {base.reason}"
    return [replace(status, verdict=Change.INCONCLUSIVE, reason=reason)]


def _figure_verdict(metric: Metric, base: Row, head: Row) -> Verdict | None:
    """Judge one figure: a number, or a list of names. Return None if either row lacks it."""
    before = base.figure(metric.key)
    after = head.figure(metric.key)
    ratio = None
    reason = None
    rise: float
    if isinstance(before, list) and isinstance(after, list):
        new_names = [str(name) for name in after if name not in before]
        # A new name is a rise, even if another name has gone.
        rise = len(new_names) if new_names else len(after) - len(before)
        reason = ", ".join(new_names) or None
    elif isinstance(before, int | float) and isinstance(after, int | float):
        is_beyond_slack = abs(after - before) > metric.slack * abs(before)
        rise = after - before if is_beyond_slack else 0
        ratio = _ratio(before, after)
    else:
        return None

    change = Change.of(rise if metric.worse == "higher" else -rise)
    if metric.reasons and change == Change.REGRESSION:
        reason = _new_causes(metric.reasons, base, head)
    return Verdict.on(
        head,
        metric.key,
        change,
        reason=reason,
        ratio=ratio,
        base=before,
        head=after,
        unit=metric.unit,
    )


def _ratio(before: float, after: float) -> float | None:
    if before != 0:
        return after / before
    return 1.0 if after == 0 else None


def _new_causes(key: str, base: Row, head: Row) -> str:
    """Describe the causes that only the head lists under `key`, or else its last one."""
    base_causes = base.figure(key) or []
    head_causes = head.figure(key) or []
    causes = [cause for cause in head_causes if cause not in base_causes]
    if not causes:
        causes = head_causes[-1:]
    return "; ".join(str(cause) for cause in causes)


def noisy_verdicts(base: Row, head: Row) -> Iterator[Verdict]:
    """Judge the times. Separate runs prove nothing, so a change is only ever `inconclusive`."""
    for metric in head.all_metrics:
        if not metric.noisy:
            continue
        verdict = _figure_verdict(metric, base, head)
        if verdict is None:
            continue
        if verdict.verdict == Change.REGRESSION:
            yield replace(verdict, verdict=Change.INCONCLUSIVE, reason="suspect", suspect=True)
        elif metric is LATENCY and _lost_ground(base, head):
            reason = f"suspect: it lost ground to {head.baseline}"
            yield replace(verdict, verdict=Change.INCONCLUSIVE, reason=reason, suspect=True)
        elif verdict.verdict == Change.IMPROVEMENT:
            yield replace(verdict, verdict=Change.INCONCLUSIVE, reason=None)
        else:
            yield replace(verdict, reason=None)


def _lost_ground(base: Row, head: Row) -> bool:
    """Return whether the speed-up fell. It shows a slowdown that a faster machine would hide."""
    if not (base.speedup and head.speedup and base.baseline == head.baseline):
        return False
    return base.speedup > (1 + LATENCY.slack) * head.speedup
