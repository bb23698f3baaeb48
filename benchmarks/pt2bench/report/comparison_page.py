"""What the HTML templates need to draw a stored comparison."""

import itertools
from typing import Any

from pt2bench.metrics import LATENCY
from pt2bench.report.causes import explained_verdicts
from pt2bench.report.comparisons import date_of, facts, title
from pt2bench.report.log_scale import LogScale
from pt2bench.report.standings import ratio_digits
from pt2bench.report.verdicts import headline, notes_on, worth_showing
from pt2bench.units import MISSING
from pt2bench.verdicts.compare import Change, Verdict
from pt2bench.verdicts.comparison_store import StoredComparison
from pt2bench.verdicts.outcomes import ExitStatus

# The style sheet names its colors for the statuses of a row.
COLOR_OF_CHANGE = {
    Change.REGRESSION: "error",
    Change.INCONCLUSIVE: "fallback",
    Change.IMPROVEMENT: "ok",
    Change.UNCHANGED: "checked",
}
COLOR_OF_EXIT_STATUS = {
    ExitStatus.FINE: "ok",
    ExitStatus.FINDING: "error",
    ExitStatus.UNSETTLED: "fallback",
}
ROUND_RATIOS = (1000, 100, 10, 5, 2, 1.5, 1.2, 1.1, 1.05, 1.02, 1.01)
ROUND_RATIOS_UNDER_ONE = (0.001, 0.01, 0.1, 0.2, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99)
PIXELS_FOR_A_TICK = 36


def comparison_view(comparison: StoredComparison) -> dict[str, Any]:
    shown = worth_showing(comparison.verdicts)
    slower = 1 + comparison.settings.threshold
    ratios = [1 / slower, slower]
    for verdict in shown:
        ratios += _positive(verdict.ratio, verdict.ratio_low, verdict.ratio_high)
    x = LogScale.over(ratios, start=15, end=205, margin=1.02)
    return {
        "id": comparison.id,
        "headline": headline(comparison.verdicts),
        "color": COLOR_OF_EXIT_STATUS[ExitStatus(comparison.exit_status)],
        "title": title(comparison),
        "date": date_of(comparison),
        "lines": [_line(verdict) for verdict in shown],
        "notes": notes_on(shown).all(),
        "explained": explained_verdicts(shown),
        "facts": facts(comparison),
        "x": x,
        "ticks": _ticks(x),
        "faster": 1 / slower,
        "slower": slower,
    }


def _positive(*values: float | None) -> list[float]:
    """Return those that have a place on a log scale. A count that fell to zero has none."""
    return [value for value in values if value is not None and value > 0]


def _line(verdict: Verdict) -> dict[str, Any]:
    ends = _positive(verdict.ratio_low, verdict.ratio_high)
    has_interval = len(ends) == 2
    return {
        "verdict": verdict,
        "color": COLOR_OF_CHANGE[verdict.verdict],
        "ratio": MISSING if verdict.ratio is None else f"{verdict.ratio:.2f}×",
        "interval": " to ".join(map(ratio_digits, ends)) if has_interval else MISSING,
        "is_drawn": bool(_positive(verdict.ratio)),
        "has_interval": has_interval,
        "has_threshold": verdict.metric == LATENCY.key,
    }


def _ticks(x: LogScale) -> list[float]:
    """Return 1, and the round ratios on the scale whose labels do not touch."""
    ticks = [1.0]
    for ratio in itertools.chain(ROUND_RATIOS, ROUND_RATIOS_UNDER_ONE):
        is_clear = all(abs(x(ratio) - x(tick)) >= PIXELS_FOR_A_TICK for tick in ticks)
        if x.least <= ratio <= x.most and is_clear:
            ticks.append(ratio)
    return ticks
