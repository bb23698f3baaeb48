"""Compares one row on two sides, in interleaved pairs of new processes."""

import contextlib
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pt2bench import protocol
from pt2bench.measure.budget import BUDGET_SECONDS
from pt2bench.measure.explaining.explainer import Explainer
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.rows import row_of
from pt2bench.measure.runner import Reuse, Runner
from pt2bench.measure.sampler import Sampler
from pt2bench.metrics import COLD, LATENCY, PEAK
from pt2bench.processes.handles import Failure
from pt2bench.redaction import scrubbed
from pt2bench.results.rows import Row, different_work
from pt2bench.verdicts import compare, sequential
from pt2bench.verdicts.compare import ANSWER, Change, Verdict
from pt2bench.verdicts.paired_criteria import Pair, Question, UntilAnswered, UntilSettled
from pt2bench.verdicts.replicates import Next, Replicates


@dataclass(frozen=True)
class Settings:
    budget: float = BUDGET_SECONDS
    threshold: float = sequential.THRESHOLD
    compile_time: bool = False
    rows: int = 1
    """The count in the whole run, over which the allowed error is divided."""
    explain: bool = False
    """Whether a change of time, or a rise of the peak, gets its causes."""

    def threshold_for(self, metric: str) -> float:
        if metric == COLD.key:
            return self.threshold * (COLD.slack / LATENCY.slack)
        return self.threshold


class PairedComparison:
    def __init__(self, base: Runner, head: Runner, settings: Settings) -> None:
        self.base = base
        self.head = head
        self.settings = settings
        self.replicates: dict[str, Replicates] = {}
        """By metric."""

    @property
    def rows(self) -> list[Row]:
        return [row_of(runner).redacted() for runner in (self.base, self.head)]

    def ratios(self, metric: str) -> list[float]:
        return self.replicates[metric].ratios if metric in self.replicates else []

    def run(self, questions: Mapping[str, Question] | None = None) -> list[Verdict]:
        """A metric that has a question is measured only until that is answered."""
        questions = questions or {}
        budget = self.settings.budget
        self._measure(Pair(self.base, self.head, LATENCY.key, budget), questions.get(LATENCY.key))
        base, head = self.rows
        reason = different_work(base, head)
        if reason:
            is_raised = head.scenario_version > base.scenario_version
            return [Verdict.redefined(head, reason, new=is_raised)]

        verdicts = compare.live_verdicts(base, head)
        if base.ran and head.ran:
            verdicts.append(self._verdict_on_answer(head))
        if self.settings.compile_time and base.compile_cold_s and head.compile_cold_s:
            cold = Pair(_always_cold(self.base), _always_cold(self.head), COLD.key, budget)
            self._measure(cold, questions.get(COLD.key))
        for verdict in compare.noisy_verdicts(base, head):
            verdicts.append(self._decided_by_pairs(verdict))
        if not (self.settings.explain and self.base.has_time and self.head.has_time):
            return verdicts
        with contextlib.closing(Explainer(self.base, self.head)) as explainer:
            return [_explained(verdict, explainer) for verdict in verdicts]

    def _measure(self, pair: Pair, question: Question | None) -> None:
        pair.base.label = "the base"
        pair.head.label = "the head"
        rows = self.settings.rows
        threshold = self.settings.threshold_for(pair.metric)
        with contextlib.closing(pair.base), contextlib.closing(pair.head):
            if question is None:
                replicates = _measure_until_settled(UntilSettled(pair, rows, threshold))
            else:
                rounds = Rounds()
                Sampler().run(UntilAnswered(pair, question), rounds)
                replicates = Replicates(rows, threshold, pair.ratios(rounds))
        self.replicates[pair.metric] = replicates

    def _decided_by_pairs(self, verdict: Verdict) -> Verdict:
        if not self.ratios(verdict.metric):
            return verdict
        replicates = self.replicates[verdict.metric]
        found = replicates.decide()
        change = found.verdict
        reason = _why_unsettled(replicates) if change == Change.INCONCLUSIVE else None

        base_stretch = self.base.measurements.stretch
        head_stretch = self.head.measurements.stretch
        if not sequential.outlasts_waiting(found, base_stretch, head_stretch, replicates.threshold):
            change = Change.INCONCLUSIVE
            share = 1 - 1 / max(base_stretch, head_stretch)
            reason = f"the machine was busy: a side waited for a CPU for {share:.0%} of its time"
        return replace(
            verdict,
            verdict=change,
            reason=reason,
            suspect=False,
            ratio=found.ratio,
            ratio_low=found.low,
            ratio_high=found.high,
            pairs=len(replicates.ratios),
        )

    def _verdict_on_answer(self, head: Row) -> Verdict:
        try:
            change = self._change_of_answer()
        except Failure as failure:
            reason = scrubbed(f"the answers were not compared: {failure.reason}")
            return Verdict.on(head, ANSWER, Change.INCONCLUSIVE, reason=reason)
        if change:
            reason = scrubbed(f"the answer changed: {change}")
            return Verdict.on(head, ANSWER, Change.REGRESSION, reason=reason)
        return Verdict.on(head, ANSWER, Change.UNCHANGED)

    def _change_of_answer(self) -> str | None:
        """Each side has matched its own reference, so it is the references that are compared."""
        base = self.base
        head = self.head
        request = protocol.CompareSides(
            job=head.job(),
            base_answers=f"{base.pool.scratch}/{base.measurements.answers}",
            head_answers=f"{head.pool.scratch}/{head.measurements.answers}",
            base_stream=f"{base.pool.scratch}/{base.job().stream}",
            head_stream=f"{head.pool.scratch}/{head.job().stream}",
        )
        compared = head.references.compared
        key = (request.base_answers, request.head_answers)
        if key not in compared:
            worker = head.pool.worker(head.timeout, interpreted=head.interpreted)
            with contextlib.closing(worker):
                compared[key] = base.check_in(worker, request).problem
        return compared[key]


def _explained(verdict: Verdict, explainer: Explainer) -> Verdict:
    is_confirmed = verdict.verdict in (Change.REGRESSION, Change.IMPROVEMENT)
    if verdict.metric == LATENCY.key and is_confirmed and verdict.ratio is not None:
        found = explainer.of_time(verdict.base, difference=verdict.base * (verdict.ratio - 1))
    elif verdict.metric == PEAK.key and verdict.verdict == Change.REGRESSION:
        found = explainer.of_memory(verdict.base, difference=verdict.head - verdict.base)
    else:
        return verdict
    return replace(verdict, **scrubbed(vars(found)))


def _measure_until_settled(criterion: UntilSettled) -> Replicates:
    sampler = Sampler()
    rounds = Rounds()
    sampler.run(criterion, rounds)
    if criterion.next(rounds) is Next.SECOND_REPLICATE:
        for runner in criterion.pair.runners:
            runner.start_new_replicate()
        criterion = replace(criterion, first=rounds)
        rounds = Rounds()
        sampler.run(criterion, rounds)
    return criterion.replicates(rounds)


def _always_cold(runner: Runner) -> Runner:
    return Runner(runner.planned, runner.variant, runner.references, Reuse.NOTHING)


def _why_unsettled(replicates: Replicates) -> str:
    pairs = len(replicates.ratios)
    if pairs >= sequential.INTERIM_TESTS[-1]:
        reason = f"it is too close to the threshold to tell in {pairs} pairs, which is the most"
    else:
        reason = f"the budget ended after {pairs} pair(s); see --budget"
    if not replicates.second:
        return reason
    first = statistics.geometric_mean(replicates.first)
    second = statistics.geometric_mean(replicates.second)
    return f"it read {first:.2f}, and then {second:.2f} after a fresh start; {reason}"
