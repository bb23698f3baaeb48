"""Two rows, or two stored runs, set against each other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pt2bench.results.rows import FAILURES, Row
from pt2bench.results.store import Run

BYTES_SLACK = 0.02
SUSPECT_RATIO = 1.05
# A single cold compile is far noisier than a median of many steps.
COMPILE_SUSPECT_RATIO = 1.25
CONDITIONS = ("hardware_key", "device", "threads", "timer")
STATUS_RANK = {"ok": 0, "checked": 1, "fallback": 2, "unsupported": 3} | dict.fromkeys(FAILURES, 4)
COUNTS = {"graphs": None, "recompiles": "recompile_reasons", "graph_breaks": "break_reasons"}
# In `extra`; +1 where more is worse.
EXACT_EXTRAS = {
    "registers": 1,
    "spill_bytes": 1,
    "shared_bytes": 1,
    "load_bytes": -1,
    "eager_modules": 1,
}


@dataclass
class Verdict:
    scenario: str
    case: str
    variant: str
    metric: str
    verdict: str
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

    @property
    def row_name(self) -> str:
        return f"{self.scenario}/{self.case}/{self.variant}"

    @classmethod
    def on(cls, row: Row, metric: str, verdict: str, **rest: Any) -> "Verdict":
        return cls(row.scenario, row.case, row.variant, metric, verdict, **rest)


VERDICT_KEYS = tuple(field.name for field in fields(Verdict))


def any_regression(verdicts: Sequence[Verdict]) -> bool:
    return any(verdict.verdict == "regression" for verdict in verdicts)


def different_conditions(base: Mapping[str, Any], head: Mapping[str, Any]) -> str | None:
    changed = [
        f"{key.removesuffix('_key')} {base[key]} → {head[key]}"
        for key in CONDITIONS
        if base[key] != head[key]
    ]
    return "measured under different conditions: " + ", ".join(changed) if changed else None


def what_changed(base: Mapping[str, Any], head: Mapping[str, Any]) -> list[str]:
    """The commit and the libraries that differ between two manifests."""

    def facts(manifest: Mapping[str, Any]) -> dict[str, str]:
        commit = str(manifest.get("commit") or "none")[:8] + "+edits" * bool(manifest.get("dirty"))
        return {"commit": commit, **manifest["versions"]}

    before, after = facts(base), facts(head)
    return [
        f"{name} {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def compare_runs(base: Run, head: Run) -> list[Verdict]:
    conditions = different_conditions(base.manifest, head.manifest)
    return compare_rows(base.rows, head.rows, conditions)


def compare_rows(base: Sequence[Row], head: Sequence[Row], conditions: str | None) -> list[Verdict]:
    before = {row.name: row for row in base}
    verdicts = []
    for row in head:
        if (old := before.pop(row.name, None)) is None:
            verdicts.append(Verdict.on(row, "row", "inconclusive", head=row.status, reason="new"))
        elif reason := different_work(old, row):
            verdicts.append(Verdict.on(row, "row", "inconclusive", reason=reason))
        else:
            verdicts += _under(conditions, [*exact_verdicts(old, row), *time_verdicts(old, row)])
    return verdicts + [
        Verdict.on(row, "row", "inconclusive", base=row.status, reason="vanished: not in head")
        for row in before.values()
    ]


def _under(conditions: str | None, verdicts: list[Verdict]) -> list[Verdict]:
    """Times and memory depend on the machine and its threads; statuses and counts do not."""
    for verdict in verdicts if conditions else ():
        if verdict.metric == "status":
            statuses = {verdict.base, verdict.head}
            by_machine = len(statuses) > 1 and not statuses.isdisjoint({"checked", "unsupported"})
        else:
            by_machine = verdict.metric.endswith("_s") or verdict.metric == "peak_bytes"
        if by_machine:
            verdict.verdict, verdict.reason = "inconclusive", conditions
            verdict.ratio, verdict.suspect = None, False
    return verdicts


def different_work(base: Row, head: Row) -> str | None:
    if base.scenario_version != head.scenario_version:
        return f"not compared: scenario version {base.scenario_version} → {head.scenario_version}"
    # A parameter that only one side has was added later, with a default that changes nothing.
    if changed := [k for k in base.params if k in head.params and base.params[k] != head.params[k]]:
        return f"not compared: different {', '.join(changed)}"
    return None


def exact_verdicts(base: Row, head: Row) -> Iterator[Verdict]:
    status = _status(base, head)
    yield status
    if base.status == "unsupported" or head.status == "unsupported":
        return
    # A row that failed early, or fell back, compiled less; that is no gain, and its mend no loss.
    misleading = {"regression": "improvement", "improvement": "regression"}.get(status.verdict)
    if base.status in FAILURES and head.status in FAILURES:
        return
    yield from (verdict for verdict in _figures(base, head) if verdict.verdict != misleading)


def _status(base: Row, head: Row) -> Verdict:
    verdict = _direction(STATUS_RANK[head.status] - STATUS_RANK[base.status])
    became_runnable = base.status == "unsupported" and head.status == head.expected
    if base.status != head.status and (verdict == "unchanged" or became_runnable):
        verdict = "regression" if head.is_finding and not base.is_finding else "inconclusive"
    reason = None if verdict == "unchanged" else head.reason
    return Verdict.on(head, "status", verdict, base=base.status, head=head.status, reason=reason)


def _figures(base: Row, head: Row) -> Iterator[Verdict]:
    for metric, reasons in COUNTS.items():
        for verdict in _number(head, metric, getattr(base, metric), getattr(head, metric)):
            if reasons and verdict.verdict == "regression":
                known, now = getattr(base, reasons), getattr(head, reasons)
                verdict.reason = "; ".join(
                    [reason for reason in now if reason not in known] or now[-1:]
                )
            yield verdict
    yield from _number(head, "peak_bytes", base.peak_bytes, head.peak_bytes, slack=BYTES_SLACK)
    for metric, sign in EXACT_EXTRAS.items():
        yield from _number(head, metric, base.extra.get(metric), head.extra.get(metric), sign)
    before, after = base.extra.get("not_pipelined"), head.extra.get("not_pipelined")
    if before is not None and after is not None:
        dropped = sorted(set(after) - set(before))
        verdict_name = _direction(len(dropped) or len(after) - len(before))
        reason = f"dropped out of the pipeline: {', '.join(dropped)}" if dropped else None
        yield Verdict.on(
            head, "not_pipelined", verdict_name, base=before, head=after, reason=reason
        )


def _number(
    row: Row, metric: str, base: Any, head: Any, sign: int = 1, slack: float = 0.0
) -> Iterator[Verdict]:
    if isinstance(base, int | float) and isinstance(head, int | float):
        change = (head - base) * sign if abs(head - base) > slack * base else 0
        ratio = head / base if base else 1.0 if head == base else None
        yield Verdict.on(row, metric, _direction(change), ratio=ratio, base=base, head=head)


def _direction(worsening: float) -> str:
    return "regression" if worsening > 0 else "improvement" if worsening < 0 else "unchanged"


def time_verdicts(base: Row, head: Row) -> Iterator[Verdict]:
    """Times from separate runs prove nothing: a change is `inconclusive`, and a rise a suspect."""
    for metric in ("latency_s", "compile_cold_s", "compile_warm_s"):
        before, after = getattr(base, metric), getattr(head, metric)
        if not (before and after):
            continue
        ratio = after / before
        limit = SUSPECT_RATIO if metric == "latency_s" else COMPILE_SUSPECT_RATIO
        reason = None
        if ratio > limit:
            reason = "suspect"
        elif metric == "latency_s" and (base.speedup or 0) > limit * (head.speedup or float("inf")):
            # A machine that is faster tonight hides a slowdown, but not from a ratio.
            reason = f"suspect: it lost ground to {head.baseline}"
        verdict = "inconclusive" if reason or ratio < 1 / limit else "unchanged"
        figures = {"ratio": ratio, "base": before, "head": after}
        yield Verdict.on(head, metric, verdict, reason=reason, suspect=bool(reason), **figures)
