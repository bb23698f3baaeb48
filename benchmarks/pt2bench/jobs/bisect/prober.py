"""Runs the candidates of a bisection, each beside the good end."""

import contextlib
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pt2bench.errors import InputError, shortened
from pt2bench.jobs.ab import Contender, compare_sides, open_contender, run_on_own_code
from pt2bench.jobs.bisect.search import Reading
from pt2bench.jobs.bisect.symptoms import Symptom, symptoms_in
from pt2bench.jobs.duel import Duel, Enough, Terms
from pt2bench.measure.plan import PlannedCase, Request
from pt2bench.metrics import COLD, LATENCY
from pt2bench.processes.sides import SideSpec
from pt2bench.results.rows import scrubbed
from pt2bench.verdicts.compare import Change, Verdict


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
        terms: Terms,
        deadline: float,
    ) -> None:
        self.line = line
        self.request = request
        self.plan = plan
        self.deadline = deadline
        self.symptoms: list[Symptom] = []
        self.skipped: dict[str, str] = {}
        self.confirmed: list[Verdict] = []
        self._terms = terms
        self._open: dict[int, tuple[Contender, contextlib.ExitStack]] = {}
        self._latest: dict[Reading, int] = {}

    @property
    def terms(self) -> Terms:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return replace(self._terms, budget=min(self._terms.budget, left))

    def close(self, but: Sequence[int] = ()) -> None:
        for index in self._open.keys() - set(but):
            self._open.pop(index)[1].close()

    def _contender(self, index: int) -> Contender:
        if index not in self._open:
            stack = contextlib.ExitStack()
            opening = open_contender(self.line[index].spec, self.request, self.plan)
            self._open[index] = stack.enter_context(opening), stack
        return self._open[index][0]

    def compare_ends(self, metrics: Sequence[str]) -> list[Verdict]:
        terms = self.terms
        ends = self._contender(0), self._contender(len(self.line) - 1)
        verdicts = compare_sides(*ends, self.plan, terms, coverage={})
        self.symptoms = symptoms_in(verdicts, self.plan, terms, metrics)
        self.confirmed = [verdict for one in self.symptoms for verdict in one.verdicts]
        self.plan = [replace(one.planned, variants=[one.variant]) for one in self.symptoms]
        self._latest[Reading.BAD] = len(self.line) - 1
        return verdicts

    def _pair(
        self, before: int, index: int, symptom: Symptom, terms: Terms, enough: dict[str, Enough]
    ) -> tuple[Duel, list[Verdict]]:
        base, head = self._contender(before), self._contender(index)
        row = symptom.planned, symptom.variant
        terms = replace(terms, compile_time=COLD.key in symptom.thresholds)
        duel = Duel(base.arm(*row), head.arm(*row), terms)
        return duel, run_on_own_code(duel, base, head, enough)

    def read(self, index: int, care: int) -> Reading:
        reading, reason = Reading.GOOD, None
        for symptom in self.symptoms:
            try:
                duel, found = self._pair(0, index, symptom, self.terms, symptom.enough(care))
                own, why = symptom.reading(duel, found)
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
        _say(
            f"{self.line[index].label} is {reading}"
            + f": {shortened(reason or '', 200)}" * bool(reason)
        )
        return reading

    def confirm(self, before: int, index: int) -> bool:
        _say(f"confirming {self.line[index].label} against {self.line[before].label}")
        for symptom in self.symptoms:
            terms, enough = self.terms, symptom.enough(care=0)
            # A time is judged by the paired rule itself, with the threshold that led here.
            shares = (low / terms.threshold_for(key) for key, low in symptom.thresholds.items())
            terms = replace(terms, threshold=terms.threshold * min(shares, default=1))
            untimed = {
                key: enough[key] for key in {LATENCY.key, COLD.key} - symptom.thresholds.keys()
            }
            _, found = self._pair(before, index, symptom, terms, untimed)
            metrics = {verdict.metric for verdict in symptom.verdicts}
            if worse := [
                v for v in found if v.metric in metrics and v.verdict == Change.REGRESSION
            ]:
                self.confirmed = worse
                return True
        return False


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
