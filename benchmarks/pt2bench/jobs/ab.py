"""Live comparison: each row on two sides, in interleaved pairs of new processes."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pt2bench.jobs.run import set_up
from pt2bench.measure.arm import Arm
from pt2bench.measure.conclude import row_of
from pt2bench.measure.loop import Race
from pt2bench.measure.plan import BUDGET_SECONDS, PlannedCase, Request
from pt2bench.measure.references import References
from pt2bench.metrics import LATENCY
from pt2bench.processes.sides import Side, SideSpec, open_side
from pt2bench.results.rows import Status
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import Change, Verdict


@dataclass
class Duel:
    base: Arm
    head: Arm
    rows: int
    """In the whole run, over which the allowed error is divided."""
    budget: float = BUDGET_SECONDS
    deadline: float | None = None

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.base.evidence.step_seconds, self.head.evidence.step_seconds, strict=False)
        return [head / base for base, head in pairs]

    def _in_doubt(self, arms: Sequence[Arm]) -> Sequence[Arm]:
        self.deadline = self.deadline or time.monotonic() + self.budget  # The cold compile is free.
        comparable = len(arms) == 2 and not compare.different_work(*map(row_of, arms))
        if comparable and time.monotonic() < self.deadline:
            return [] if sequential.is_settled(self.ratios, self.rows) else arms
        return []

    def run(self) -> list[Verdict]:
        Race([self.base, self.head]).run(self._in_doubt)
        base, head = (row_of(arm).without_paths() for arm in (self.base, self.head))
        if reason := compare.different_work(base, head):
            return [Verdict.not_compared(head, reason)]
        status, *verdicts = compare.exact_verdicts(base, head)
        if base.status == head.status and (head.is_finding or head.status == Status.UNSUPPORTED):
            reason = f"on both sides: {head.reason}"
            status = replace(status, verdict=Change.INCONCLUSIVE, reason=reason)
        for verdict in compare.noisy_verdicts(base, head):
            verdicts.append(self._paired(verdict) if verdict.metric == LATENCY.key else verdict)
        return [status, *verdicts]

    def _paired(self, latency: Verdict) -> Verdict:
        found, pairs = sequential.decide(self.ratios, self.rows), len(self.ratios)
        undecided = found.verdict == Change.INCONCLUSIVE
        return replace(
            latency,
            verdict=found.verdict,
            reason=f"the budget ended after {pairs} pair(s)" if undecided else None,
            suspect=False,
            ratio=found.ratio,
            ratio_low=found.low,
            ratio_high=found.high,
            pairs=pairs,
        )


@dataclass(frozen=True)
class Comparison:
    verdicts: list[Verdict]
    versions: Sequence[dict[str, str]]
    """Of base and of head."""


def run_ab(
    base: SideSpec,
    head: SideSpec,
    request: Request,
    plan: Sequence[PlannedCase],
    budget: float = BUDGET_SECONDS,
    rows: int | None = None,
) -> Comparison:
    rows = rows or sum(len(planned.variants) for planned in plan)
    verdicts = []
    place = (request.device, request.thread_count)
    with open_side(base, *place) as first, open_side(head, *place) as second:
        for side in (first, second):
            set_up(side.pool, [_on(side, planned) for planned in plan])
        for planned in plan:
            with References(first.pool) as old, References(second.pool) as new:
                cases = ((_on(first, planned), old), (_on(second, planned), new))
                for variant in planned.variants:
                    before, after = (Arm(case, variant, own) for case, own in cases)
                    print(f"comparing {planned.row_name(variant)}", file=sys.stderr, flush=True)
                    verdicts += Duel(before, after, rows, budget).run()
        return Comparison(verdicts, [side.pool.facts["versions"] for side in (first, second)])


def _on(side: Side, planned: PlannedCase) -> PlannedCase:
    named = replace(planned.named, case=side.case(planned.scenario, planned.named.case))
    return replace(planned, source=side.source(planned.source), named=named)
