"""One row on two sides, in interleaved pairs of new processes."""

import contextlib
import statistics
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
from pt2bench.results.rows import Row, different_work, scrubbed
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import ANSWER, Change, Verdict
from pt2bench.verdicts.sittings import Move, Sittings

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
        self.sittings: dict[str, Sittings] = {}
        """By metric."""

    @property
    def rows(self) -> list[Row]:
        return [row_of(arm).without_paths() for arm in self.arms]

    def run(self, enough: dict[str, Enough] | None = None) -> list[Verdict]:
        """`enough` replaces the paired rule's stopping, by metric, and allows only one sitting."""
        enough = enough or {}
        self._race(self.arms, LATENCY.key, enough.get(LATENCY.key))
        base, head = self.rows
        if reason := different_work(base, head):
            raised = head.scenario_version > base.scenario_version
            return [Verdict.redefined(head, reason, new=raised)]
        verdicts = compare.live_verdicts(base, head)
        if base.ran and head.ran:
            verdicts.append(self._answer(head))
        if self.terms.compile_time and base.compile_cold_s and head.compile_cold_s:
            cold = [ColdArm(arm.planned, arm.variant, arm.references) for arm in self.arms]
            self._race(cold, COLD.key, enough.get(COLD.key))
        return [*verdicts, *map(self._paired, compare.noisy_verdicts(base, head))]

    def _race(self, arms: Sequence[Arm], metric: str, enough: Enough | None) -> None:
        terms, deadline, last = self.terms, time.monotonic() + self.terms.budget, time.monotonic()
        sittings = self.sittings[metric] = Sittings(terms.rows, terms.threshold_for(metric))

        def in_doubt(running: Sequence[Arm]) -> Sequence[Arm]:
            nonlocal deadline, last
            if len(running) < 2 or different_work(*map(row_of, arms)):
                return []
            base, head = (_seconds(arm, metric)[-1] for arm in arms)
            if not (base and head):
                return []
            began, last = last, time.monotonic()
            deadline += (last - began) * sittings.next_pair_is_free
            sittings.add(head / base)
            if enough:
                return arms if last < deadline and not enough(sittings.ratios) else []
            if (move := sittings.move(in_budget=last < deadline)) == Move.START_AFRESH:
                for arm in arms:
                    arm.start_afresh()
            return [] if move == Move.STOP else arms

        Race(arms).run(in_doubt)

    def ratios(self, metric: str) -> list[float]:
        return self.sittings[metric].ratios if metric in self.sittings else []

    def _paired(self, verdict: Verdict) -> Verdict:
        if not self.ratios(verdict.metric):
            return verdict
        timers = {arm.pool.wire_version >= arm.pool.device.timer_since_wire for arm in self.arms}
        if len(timers) > 1 and verdict.metric == LATENCY.key:
            too_old = "one side's pt2bench is so old that it times this device in another way"
            return Verdict.on(self.rows[1], verdict.metric, Change.INCONCLUSIVE, reason=too_old)
        sittings = self.sittings[verdict.metric]
        found = sittings.decide()
        change = found.verdict
        reason = _why_unsettled(sittings) if change == Change.INCONCLUSIVE else None
        stretches = [arm.evidence.stretch for arm in self.arms]
        threshold = self.terms.threshold_for(verdict.metric)
        if not sequential.outlasts_waiting(found, stretches[0], stretches[1], threshold):
            change = Change.INCONCLUSIVE
            share = 1 - 1 / max(stretches)
            reason = f"the machine was busy: a side waited for a CPU for {share:.0%} of its time"
        return replace(
            verdict,
            verdict=change,
            reason=reason,
            suspect=False,
            ratio=found.ratio,
            ratio_low=found.low,
            ratio_high=found.high,
            pairs=len(sittings.ratios),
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


def _why_unsettled(sittings: Sittings) -> str:
    reason = f"the budget ended after {(pairs := len(sittings.ratios))} pair(s); see --budget"
    if pairs >= sequential.LOOKS[-1]:
        reason = f"it is too close to the threshold to tell in {pairs} pairs, which is the most"
    if not sittings.second:
        return reason
    first, second = map(statistics.geometric_mean, (sittings.first, sittings.second))
    return f"it read {first:.2f}, and then {second:.2f} after a fresh start; {reason}"
