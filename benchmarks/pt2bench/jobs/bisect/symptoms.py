"""What got worse between the good end and the bad one, and whether a candidate shows it."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.jobs.bisect.search import Reading
from pt2bench.jobs.duel import Duel, Enough, Terms
from pt2bench.measure.intervals import estimate
from pt2bench.measure.plan import PlannedCase
from pt2bench.metrics import COLD, LATENCY
from pt2bench.results.rows import Status
from pt2bench.scenario import Variant
from pt2bench.verdicts.compare import ROW, STATUS, Change, Verdict

MOST_ROWS = 4
LEAST_PAIRS, MOST_PAIRS = 3, 24
WRONG_TURNS = 0.02


@dataclass(frozen=True)
class Symptom:
    """One row's regressions."""

    planned: PlannedCase
    variant: Variant
    verdicts: list[Verdict]
    thresholds: dict[str, float]
    """For each time that rose: halfway to the bad end, or the usual one if that is less."""

    def enough(self, care: int) -> dict[str, Enough]:
        """To tell which side of its threshold a time is on. Anything else takes one pair."""

        def rule(threshold: float | None) -> Enough:
            def is_enough(ratios: Sequence[float]) -> bool:
                if threshold is None or len(ratios) >= MOST_PAIRS << care:
                    return True
                if len(ratios) < LEAST_PAIRS << care:
                    return False
                _, low, high = estimate(ratios, WRONG_TURNS / 10**care)
                return not low <= 1 + threshold <= high

            return is_enough

        return {key: rule(self.thresholds.get(key)) for key in (LATENCY.key, COLD.key)}

    def reading(self, duel: Duel, found: Sequence[Verdict]) -> tuple[Reading, str | None]:
        """With the reason, if the candidate is skipped."""
        head, by_metric = duel.rows[1], {verdict.metric: verdict for verdict in found}
        if ROW in by_metric:
            return Reading.SKIPPED, by_metric[ROW].reason
        if not head.ran:
            same = any(
                (v.metric, v.head) == (STATUS, head.status)
                and (head.status != Status.ERROR or _cause(v.reason) == _cause(head.reason))
                for v in self.verdicts
            )
            return (Reading.BAD, None) if same else (Reading.SKIPPED, head.reason)
        for metric in (verdict.metric for verdict in self.verdicts):
            if metric in self.thresholds and (ratios := duel.ratios(metric)):
                if statistics.geometric_mean(ratios) > 1 + self.thresholds[metric]:
                    return Reading.BAD, None
            elif metric not in by_metric or by_metric[metric].verdict == Change.INCONCLUSIVE:
                return Reading.SKIPPED, f"its {metric} could not be compared"
            elif by_metric[metric].verdict == Change.REGRESSION:
                return Reading.BAD, None
        return Reading.GOOD, None


def _cause(reason: str | None) -> str:
    """Without line numbers and sizes, which other commits change."""
    return re.sub(r"0x\w+|\d+", "", reason or "")


def symptoms_in(
    verdicts: Sequence[Verdict], plan: Sequence[PlannedCase], terms: Terms, metrics: Sequence[str]
) -> list[Symptom]:
    """Those that need no timing first, and then the largest."""
    worse = [v for v in verdicts if v.verdict == Change.REGRESSION]
    worse = [v for v in worse if not metrics or v.metric in metrics]
    symptoms = []
    for planned in plan:
        for variant in planned.variants:
            own = [v for v in worse if v.row_name == planned.row_name(variant)]
            if any(v.metric == STATUS and v.head != Status.FALLBACK for v in own):
                own = [v for v in own if v.metric == STATUS]  # A failed row's counts mean nothing.
            thresholds = {
                v.metric: min(math.sqrt(v.ratio) - 1, terms.threshold_for(v.metric))
                for v in own
                if v.pairs and v.ratio
            }
            symptoms += [Symptom(planned, variant, own, thresholds)] * bool(own)
    symptoms.sort(key=lambda one: (bool(one.thresholds), -max(v.ratio or 0 for v in one.verdicts)))
    return symptoms[:MOST_ROWS]
