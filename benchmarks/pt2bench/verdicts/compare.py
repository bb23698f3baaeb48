"""Two rows, or two stored runs, set against each other."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pt2bench.metrics import LATENCY, Metric
from pt2bench.results.rows import FAILURES, Row, Status, different_work
from pt2bench.results.store import Run

STATUS_RANK = {status: min(rank, 4) for rank, status in enumerate(Status)}  # Failures are equal.
# What a verdict can be about, besides a figure.
ROW, STATUS, ANSWER = "row", "status", "answer"
NEW, VANISHED = "new", "vanished: not in head"


class Change(enum.StrEnum):
    REGRESSION = "regression"
    INCONCLUSIVE = "inconclusive"
    IMPROVEMENT = "improvement"
    UNCHANGED = "unchanged"

    @classmethod
    def of(cls, worsening: float) -> "Change":
        return cls.REGRESSION if worsening > 0 else cls.IMPROVEMENT if worsening else cls.UNCHANGED


@dataclass(frozen=True)
class Verdict:
    scenario: str
    case: str
    variant: str
    metric: str
    verdict: Change
    ratio: float | None = None
    """Head over base."""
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
        """Being new, or of a raised version, is no excuse for failing or for not running."""
        if row.status == Status.UNSUPPORTED:
            return cls.not_compared(row, f"{reason}; {row.reason}")
        if not row.is_finding:
            return cls.not_compared(row, reason, new=new)
        return cls.not_compared(row, f"{reason}; {row.reason}", head=row.status)


VERDICT_KEYS = tuple(field.name for field in fields(Verdict))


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
            verdicts.append(Verdict("*", "*", "*", ROW, Change.INCONCLUSIVE, reason=reason))
    return verdicts


def compare_rows(base: Sequence[Row], head: Sequence[Row], conditions: str | None) -> list[Verdict]:
    """`conditions` says how the machines or threads differed, if they did."""
    before = {row.name: row for row in base}
    verdicts = []
    for row in head:
        if (old := before.pop(row.name, None)) is None:
            verdicts.append(Verdict.not_compared(row, NEW, head=row.status, new=True))
        elif reason := different_work(old, row):
            raised = row.scenario_version > old.scenario_version
            verdicts.append(Verdict.redefined(row, reason, new=raised))
        else:
            for verdict in (*exact_verdicts(old, row), *noisy_verdicts(old, row)):
                if conditions and _depends_on_the_machine(verdict, row):
                    unknown = replace(verdict, ratio=None, suspect=False, reason=conditions)
                    verdicts.append(replace(unknown, verdict=Change.INCONCLUSIVE))
                else:
                    verdicts.append(verdict)
    gone = [Verdict.not_compared(row, VANISHED, base=row.status) for row in before.values()]
    return verdicts + gone


def _depends_on_the_machine(verdict: Verdict, row: Row) -> bool:
    if verdict.metric == STATUS:
        statuses = {verdict.base, verdict.head}
        return len(statuses) > 1 and not statuses.isdisjoint({Status.CHECKED, Status.UNSUPPORTED})
    return any(metric.key == verdict.metric and not metric.portable for metric in row.all_metrics)


def exact_verdicts(base: Row, head: Row) -> Iterator[Verdict]:
    status = status_verdict(base, head)
    yield status
    statuses = {base.status, head.status}
    if Status.UNSUPPORTED in statuses or statuses <= set(FAILURES):
        return
    # A row that failed early, or fell back, compiled less; that is no gain, and its mend no loss.
    opposed = {Change.REGRESSION, Change.IMPROVEMENT}
    for metric in head.all_metrics:
        verdict = None if metric.noisy else _figure(metric, base, head)
        if verdict and {verdict.verdict, status.verdict} != opposed:
            yield verdict


def status_verdict(base: Row, head: Row) -> Verdict:
    change = Change.of(STATUS_RANK[head.status] - STATUS_RANK[base.status])
    became_runnable = base.status == Status.UNSUPPORTED and head.status == head.expected
    if base.status != head.status and (change == Change.UNCHANGED or became_runnable):
        new_finding = head.is_finding and not base.is_finding
        change = Change.REGRESSION if new_finding else Change.INCONCLUSIVE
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


def _figure(metric: Metric, base: Row, head: Row) -> Verdict | None:
    before, after = base.figure(metric.key), head.figure(metric.key)
    ratio = reason = None
    rise: float
    if isinstance(before, list) and isinstance(after, list):
        new = [str(name) for name in after if name not in before]
        rise, reason = len(new) or len(after) - len(before), ", ".join(new) or None
    elif isinstance(before, int | float) and isinstance(after, int | float):
        rise = after - before if abs(after - before) > metric.slack * abs(before) else 0
        ratio = after / before if before else 1.0 if after == before else None
    else:
        return None
    change = Change.of(rise if metric.worse == "higher" else -rise)
    if metric.reasons and change == Change.REGRESSION:
        known, now = (row.figure(metric.reasons) or [] for row in (base, head))
        reason = "; ".join(map(str, [cause for cause in now if cause not in known] or now[-1:]))
    figures = {"ratio": ratio, "base": before, "head": after, "unit": metric.unit}
    return Verdict.on(head, metric.key, change, reason=reason, **figures)


def noisy_verdicts(base: Row, head: Row) -> Iterator[Verdict]:
    """Times from separate runs prove nothing: a change is `inconclusive`, and a rise a suspect."""
    for metric in head.all_metrics:
        if not (metric.noisy and (verdict := _figure(metric, base, head))):
            continue
        reason = "suspect" if verdict.verdict == Change.REGRESSION else None
        if metric is LATENCY and not reason and _lost_ground(base, head):
            reason = f"suspect: it lost ground to {head.baseline}"
        changed = reason or verdict.verdict != Change.UNCHANGED
        change = Change.INCONCLUSIVE if changed else Change.UNCHANGED
        yield replace(verdict, verdict=change, reason=reason, suspect=bool(reason))


def _lost_ground(base: Row, head: Row) -> bool:
    """A machine that is faster tonight hides a slowdown, but not from a ratio."""
    if not (base.speedup and head.speedup and base.baseline == head.baseline):
        return False
    return base.speedup > (1 + LATENCY.slack) * head.speedup
