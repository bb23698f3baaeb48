"""Runs the candidates of a bisection, each beside the good end."""

import contextlib
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pt2bench.errors import InputError, shortened
from pt2bench.jobs.ab import ReadySide, compare_each_row, open_ready_side, run_on_own_code
from pt2bench.jobs.bisect.search import Reading
from pt2bench.jobs.bisect.symptoms import Symptom, symptoms_in
from pt2bench.jobs.paired_comparison import PairedComparison, Settings
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.request import Request
from pt2bench.metrics import COLD, LATENCY
from pt2bench.processes.sides import SideSpec
from pt2bench.redaction import scrubbed
from pt2bench.verdicts.compare import Change, Verdict
from pt2bench.verdicts.paired_criteria import Question


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    name: str
    """A commit's full hash, or an interpreter as the user gave it."""
    spec: SideSpec

    @property
    def label(self) -> str:
        return self.name[:8] if self.spec.commit else self.name


class LiveProber:
    """It keeps the good end open, and the latest good and bad candidates, for the confirmation."""

    def __init__(
        self,
        line: Sequence[Candidate],
        request: Request,
        plan: Sequence[PlannedCase],
        settings: Settings,
        deadline: float,
    ) -> None:
        self.line = line
        self.request = request
        self.plan = plan
        self.deadline = deadline
        self.symptoms: list[Symptom] = []
        self.skipped: dict[str, str] = {}
        self.confirmed: list[Verdict] = []
        self._settings = replace(settings, explain=False)
        self._explains = settings.explain
        """Only the culprit's change is worth explaining."""
        self._open: dict[int, tuple[ReadySide, contextlib.ExitStack]] = {}
        self._latest: dict[Reading, int] = {}

    @property
    def settings(self) -> Settings:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return replace(self._settings, budget=min(self._settings.budget, left))

    def close(self, but: Sequence[int] = ()) -> None:
        for index in self._open.keys() - set(but):
            self._open.pop(index)[1].close()

    def _side(self, index: int) -> ReadySide:
        if index not in self._open:
            stack = contextlib.ExitStack()
            opening = open_ready_side(self.line[index].spec, self.request, self.plan)
            self._open[index] = stack.enter_context(opening), stack
        return self._open[index][0]

    def compare_ends(self, metrics: Sequence[str]) -> list[Verdict]:
        settings = self.settings
        ends = self._side(0), self._side(len(self.line) - 1)
        verdicts = []
        for found in compare_each_row(*ends, self.plan, settings, coverage={}):
            verdicts += found
        self.symptoms = symptoms_in(verdicts, self.plan, settings, metrics)
        self.confirmed = [verdict for one in self.symptoms for verdict in one.verdicts]
        self.plan = [replace(one.planned, variants=[one.variant]) for one in self.symptoms]
        self._latest[Reading.BAD] = len(self.line) - 1
        return verdicts

    def _pair(
        self,
        before: int,
        index: int,
        symptom: Symptom,
        settings: Settings,
        questions: dict[str, Question],
    ) -> tuple[PairedComparison, list[Verdict]]:
        base = self._side(before)
        head = self._side(index)
        settings = replace(settings, compile_time=COLD.key in symptom.thresholds)
        comparison = PairedComparison(
            base.runner(symptom.planned, symptom.variant),
            head.runner(symptom.planned, symptom.variant),
            settings,
        )
        return comparison, run_on_own_code(comparison, base, head, questions)

    def read(self, index: int, care: int) -> Reading:
        reading, reason = Reading.GOOD, None
        for symptom in self.symptoms:
            try:
                comparison, found = self._pair(
                    0, index, symptom, self.settings, symptom.questions(care)
                )
                own, why = symptom.reading(comparison, found)
            except InputError as error:
                own, why = Reading.SKIPPED, scrubbed(str(error))
            if own != Reading.GOOD:
                reading, reason = own, why
            if own == Reading.BAD:
                break
        if reading == Reading.SKIPPED:
            self.skipped[self.line[index].name] = reason or "it could not run"
        else:
            self._latest[reading] = index
        self.close(but=[0, *self._latest.values()])
        news = f"{self.line[index].label} is {reading}"
        if reason:
            news += f": {shortened(reason, 200)}"
        _say(news)
        return reading

    def confirm(self, before: int, index: int) -> bool:
        _say(f"confirming {self.line[index].label} against {self.line[before].label}")
        for symptom in self.symptoms:
            # A time is judged by the paired rule itself, with the threshold that led here.
            settings = self.settings
            shares = [low / settings.threshold_for(key) for key, low in symptom.thresholds.items()]
            threshold = settings.threshold * min(shares, default=1)
            settings = replace(settings, threshold=threshold, explain=self._explains)
            other_times = {LATENCY.key, COLD.key} - symptom.thresholds.keys()
            questions = {key: Question(threshold=None) for key in other_times}
            _, found = self._pair(before, index, symptom, settings, questions)

            metrics = {verdict.metric for verdict in symptom.verdicts}
            worse = [one for one in found if one.verdict == Change.REGRESSION]
            worse = [one for one in worse if one.metric in metrics]
            if worse:
                self.confirmed = worse
                return True
        return False


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
