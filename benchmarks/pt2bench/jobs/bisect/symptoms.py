"""What got worse between the good end and the bad one, and whether a candidate shows it."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.jobs.bisect.search import Reading
from pt2bench.jobs.paired_comparison import PairedComparison, Settings
from pt2bench.measure.plan import PlannedCase
from pt2bench.metrics import COLD, LATENCY
from pt2bench.results.rows import Row, Status
from pt2bench.scenario import Variant
from pt2bench.verdicts.compare import ROW, STATUS, Change, Verdict
from pt2bench.verdicts.paired_criteria import Question

MOST_ROWS = 4


@dataclass(frozen=True)
class Symptom:
    """One row's regressions."""

    planned: PlannedCase
    variant: Variant
    verdicts: list[Verdict]
    thresholds: dict[str, float]
    """For each time that rose: halfway to the bad end, or the usual one if that is less."""

    def questions(self, care: int) -> dict[str, Question]:
        """Ask of each time which side of its threshold it is on."""
        return {key: Question(self.thresholds.get(key), care) for key in (LATENCY.key, COLD.key)}

    def reading(
        self, comparison: PairedComparison, found: Sequence[Verdict]
    ) -> tuple[Reading, str | None]:
        """Say whether a candidate shows it, and the reason if the candidate is skipped."""
        _, head = comparison.rows
        by_metric = {verdict.metric: verdict for verdict in found}
        if ROW in by_metric:
            return Reading.SKIPPED, by_metric[ROW].reason
        if not head.ran:
            if any(_is_the_same_failure(verdict, head) for verdict in self.verdicts):
                return Reading.BAD, None
            return Reading.SKIPPED, head.reason
        for verdict in self.verdicts:
            metric = verdict.metric
            ratios = comparison.ratios(metric)
            if metric in self.thresholds and ratios:
                if statistics.geometric_mean(ratios) > 1 + self.thresholds[metric]:
                    return Reading.BAD, None
            elif metric not in by_metric or by_metric[metric].verdict == Change.INCONCLUSIVE:
                return Reading.SKIPPED, f"its {metric} could not be compared"
            elif by_metric[metric].verdict == Change.REGRESSION:
                return Reading.BAD, None
        return Reading.GOOD, None


def _is_the_same_failure(at_bad_end: Verdict, row: Row) -> bool:
    if at_bad_end.metric != STATUS or at_bad_end.head != row.status:
        return False
    return row.status != Status.ERROR or _cause(at_bad_end.reason) == _cause(row.reason)


def _cause(reason: str | None) -> str:
    """Return a reason without line numbers and sizes, which other commits change."""
    return re.sub(r"0x\w+|\d+", "", reason or "")


def symptoms_in(
    verdicts: Sequence[Verdict],
    plan: Sequence[PlannedCase],
    settings: Settings,
    metrics: Sequence[str],
) -> list[Symptom]:
    """List the rows that got worse: first those that need no timing, and then the largest."""
    worse = [v for v in verdicts if v.verdict == Change.REGRESSION]
    worse = [v for v in worse if not metrics or v.metric in metrics]
    symptoms = []
    for planned in plan:
        for variant in planned.variants:
            own = [v for v in worse if v.row_name == planned.row_name(variant)]
            if any(v.metric == STATUS and v.head != Status.FALLBACK for v in own):
                own = [v for v in own if v.metric == STATUS]  # A failed row's counts mean nothing.
            thresholds = {
                v.metric: min(math.sqrt(v.ratio) - 1, settings.threshold_for(v.metric))
                for v in own
                if v.pairs and v.ratio
            }
            if own:
                symptoms.append(Symptom(planned, variant, own, thresholds))
    symptoms.sort(key=lambda one: (bool(one.thresholds), -max(v.ratio or 0 for v in one.verdicts)))
    return symptoms[:MOST_ROWS]
