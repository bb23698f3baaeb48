"""Live comparison: one row on two sides, in interleaved pairs of fresh processes."""

import contextlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pt2bench.jobs.run import set_up
from pt2bench.measure.entrant import Entrant, References
from pt2bench.measure.plan import BUDGET_SECONDS, PlannedCase, Request
from pt2bench.processes.handles import Failure
from pt2bench.processes.sides import Side, SideSpec, open_side
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import Verdict

PAIR_SECONDS = 0.6
LEAST_ROUNDS = 3


@dataclass
class Duel:
    base: Entrant
    head: Entrant
    rows: int
    """In the whole run, over which the allowed error is divided."""
    budget: float = BUDGET_SECONDS
    ratios: list[float] = field(default_factory=list)

    def run(self) -> list[Verdict]:
        try:
            decision = self._race()
        finally:
            self.base.close()
            self.head.close()
        base, head = self.base.row.without_paths(), self.head.row.without_paths()
        if reason := compare.different_work(base, head):
            return [Verdict.on(head, "row", "inconclusive", reason=reason)]
        verdicts = list(compare.exact_verdicts(base, head))
        if base.status == head.status and (head.is_finding or head.status == "unsupported"):
            verdicts[0].verdict, verdicts[0].reason = (
                "inconclusive",
                f"on both sides: {head.reason}",
            )
        if decision is None:
            return verdicts
        latency = Verdict.on(head, "latency_s", decision.verdict, ratio=decision.ratio)
        latency.base, latency.head, latency.pairs = base.latency_s, head.latency_s, len(self.ratios)
        latency.ratio_low, latency.ratio_high = decision.low, decision.high
        if decision.verdict == "inconclusive":
            latency.reason = f"the budget ended after {len(self.ratios)} pair(s)"
        compile_times = [v for v in compare.time_verdicts(base, head) if v.metric != "latency_s"]
        return [*verdicts, latency, *compile_times]

    def _race(self) -> sequential.Decision | None:
        deadline = None
        while self._pair():
            deadline = deadline or time.monotonic() + self.budget  # The cold compile is free.
            last = time.monotonic() >= deadline or len(self.ratios) == sequential.LOOKS[-1]
            if last or len(self.ratios) in sequential.LOOKS:
                decision = sequential.decide(self.ratios, self.rows)
                if last or decision.verdict != "inconclusive":
                    self.base.conclude()
                    self.head.conclude()
                    return decision
        return None

    def _pair(self) -> bool:
        """Add one ratio; False if a side cannot be timed."""
        running = [self.base, self.head]

        def each(action: Callable[[Entrant], None]) -> None:
            for entrant in random.sample(running, len(running)):
                try:
                    action(entrant)
                except Failure as failure:
                    entrant.fail(failure)
                    running.remove(entrant)

        each(Entrant.start)
        if not self.head.timed:
            for entrant in running:
                entrant.row.status = "checked"
            return False
        deadline, rounds = time.monotonic() + PAIR_SECONDS, 0
        while rounds < LEAST_ROUNDS or (len(running) == 2 and time.monotonic() < deadline):
            each(Entrant.sample)
            rounds += 1
        each(Entrant.finish)
        if len(running) < 2 or self.base.row.scenario_version != self.head.row.scenario_version:
            for entrant in running:
                entrant.conclude()
            return False
        by_round = zip(self.base.samples[-1], self.head.samples[-1], strict=False)
        self.ratios.append(statistics.median(head / base for base, head in by_round))
        return True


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
        sides = (first, second)
        plans = [[_on(side, planned) for planned in plan] for side in sides]
        for side, own in zip(sides, plans, strict=True):
            set_up(side.pool, own)
        for cases in zip(*plans, strict=True):
            with contextlib.ExitStack() as stack:
                references = [
                    stack.enter_context(References(side.pool, cases[0].effort.timeout))
                    for side in sides
                ]
                for duel in duels(cases, references, rows, budget):
                    print(f"comparing {duel.head.row.name}", file=sys.stderr, flush=True)
                    verdicts += duel.run()
        versions = [side.pool.ask("describe")["versions"] for side in sides]
    return Comparison(verdicts, versions)


def _on(side: Side, planned: PlannedCase) -> PlannedCase:
    named = replace(planned.named, case=side.case(planned.scenario, planned.named.case))
    return replace(planned, source=side.source(planned.source), named=named)


def duels(
    cases: Sequence[PlannedCase], references: Sequence[References], rows: int, budget: float
) -> Iterator[Duel]:
    """One for each variant, given the case and its references on base and on head."""
    for variant in cases[0].variants:
        base, head = (
            Entrant(case, variant, own) for case, own in zip(cases, references, strict=True)
        )
        yield Duel(base, head, rows, budget)
