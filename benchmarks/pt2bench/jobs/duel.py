"""One row on two sides, in interleaved pairs of new processes."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pt2bench.measure.arm import Arm
from pt2bench.measure.cold_arm import ColdArm
from pt2bench.measure.conclude import row_of
from pt2bench.measure.loop import Race
from pt2bench.measure.plan import BUDGET_SECONDS
from pt2bench.metrics import COLD, LATENCY
from pt2bench.processes.handles import Failure
from pt2bench.results.rows import Row, Status, different_work, scrubbed
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import ANSWER, Change, Verdict

COMPARES_ANSWERS_SINCE_WIRE = 4
Enough = Callable[[Sequence[float]], bool]
"""Of the ratios so far."""


@dataclass(frozen=True)
class Terms:
    budget: float = BUDGET_SECONDS
    threshold: float = sequential.THRESHOLD
    compile_time: bool = False
    rows: int = 1
    """In the whole run, over which the allowed error is divided."""

    def threshold_for(self, metric: str) -> float:
        return self.threshold * (COLD.slack / LATENCY.slack if metric == COLD.key else 1)


class Duel:
    def __init__(self, base: Arm, head: Arm, terms: Terms) -> None:
        self.arms = (base, head)
        self.terms = terms
        self.ratios: dict[str, list[float]] = {}
        """By metric, head over base."""

    @property
    def rows(self) -> list[Row]:
        return [row_of(arm).without_paths() for arm in self.arms]

    def run(self, enough: dict[str, Enough] | None = None) -> list[Verdict]:
        """`enough` replaces the paired rule's stopping, by metric."""
        enough = enough or {}
        self._race(self.arms, LATENCY.key, enough.get(LATENCY.key))
        base, head = self.rows
        if reason := different_work(base, head):
            return [Verdict.redefined(head, reason)]
        status, *verdicts = compare.exact_verdicts(base, head)
        if base.status == head.status and (head.is_finding or head.status == Status.UNSUPPORTED):
            reason = f"on both sides: {head.reason}"
            status = replace(status, verdict=Change.INCONCLUSIVE, reason=reason)
        elif status.verdict == Change.IMPROVEMENT:
            status = replace(status, reason=f"on the base: {base.reason}")
        if base.ran and head.ran:
            verdicts.append(self._answer(head))
        if self.terms.compile_time and base.compile_cold_s and head.compile_cold_s:
            cold = [ColdArm(arm.planned, arm.variant, arm.references) for arm in self.arms]
            self._race(cold, COLD.key, enough.get(COLD.key))
        return [status, *verdicts, *map(self._paired, compare.noisy_verdicts(base, head))]

    def _race(self, arms: Sequence[Arm], metric: str, enough: Enough | None) -> None:
        terms, deadline = self.terms, None

        def in_doubt(running: Sequence[Arm]) -> Sequence[Arm]:
            nonlocal deadline
            if len(running) < 2 or different_work(*map(row_of, arms)):
                return []
            pairs = zip(*(_seconds(arm, metric) for arm in arms), strict=True)
            ratios = self.ratios[metric] = [head / base for base, head in pairs if base and head]
            deadline = deadline or time.monotonic() + terms.budget  # The first pair is free.
            if time.monotonic() >= deadline or not ratios:
                return []
            if enough:
                return [] if enough(ratios) else arms
            settled = sequential.is_settled(ratios, terms.rows, terms.threshold_for(metric))
            return [] if settled else arms

        Race(arms).run(in_doubt)

    def _paired(self, verdict: Verdict) -> Verdict:
        if not (ratios := self.ratios.get(verdict.metric)):
            return verdict
        timers = {arm.pool.wire_version >= arm.pool.device.timer_since_wire for arm in self.arms}
        if len(timers) > 1 and verdict.metric == LATENCY.key:
            reason = "one side's pt2bench is so old that it times this device in another way"
            return Verdict.on(self.rows[1], verdict.metric, Change.INCONCLUSIVE, reason=reason)
        threshold = self.terms.threshold_for(verdict.metric)
        found, pairs = sequential.decide(ratios, self.terms.rows, threshold), len(ratios)
        reason = f"the budget ended after {pairs} pair(s); see --budget"
        if pairs == sequential.LOOKS[-1]:
            reason = f"it is too close to the threshold to tell in {pairs} pairs, which is the most"
        return replace(
            verdict,
            verdict=found.verdict,
            reason=reason if found.verdict == Change.INCONCLUSIVE else None,
            suspect=False,
            ratio=found.ratio,
            ratio_low=found.low,
            ratio_high=found.high,
            pairs=pairs,
        )

    def _answer(self, head: Row) -> Verdict:
        """Each side has matched its own reference, so it is the references that are compared."""
        able = [arm for arm in self.arms if arm.pool.wire_version >= COMPARES_ANSWERS_SINCE_WIRE]
        answers = [str(arm.pool.scratch / str(arm.evidence.answers)) for arm in self.arms]
        streams = [str(arm.pool.scratch / arm.job()["stream"]) for arm in self.arms]
        try:
            if not able:
                raise Failure("unsupported", "the pt2bench of both sides is too old")
            judge = able[-1]
            known = judge.references.compared
            if (key := tuple(answers)) not in known:
                with contextlib.closing(
                    judge.pool.worker(judge.timeout, interpreted=judge.interpreted)
                ) as worker:
                    places = {"answers": answers, "streams": streams}
                    known[key] = worker.call("compare_sides", job=judge.job(), **places)["change"]
        except Failure as failure:
            reason = scrubbed(f"the answers were not compared: {failure.reason}")
            return Verdict.on(head, ANSWER, Change.INCONCLUSIVE, reason=reason)
        if change := known[key]:
            reason = scrubbed(f"the answer changed: {change}")
            return Verdict.on(head, ANSWER, Change.REGRESSION, reason=reason)
        return Verdict.on(head, ANSWER, Change.UNCHANGED)


def _seconds(arm: Arm, metric: str) -> Sequence[float | None]:
    return arm.evidence.compile_seconds if metric == COLD.key else arm.evidence.step_seconds
