"""Verdicts as a terminal table, Markdown, CSV or JSON, led by what they come to."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pt2bench.measure.intervals import Interval
from pt2bench.report.brevity import Notes
from pt2bench.report.causes import explained_verdicts
from pt2bench.report.formats import (
    format_records,
    markdown_causes,
    markdown_list,
    markdown_table,
    markdown_text,
    paragraphs,
)
from pt2bench.report.standings import is_wide, ratio_digits
from pt2bench.report.text import fitted, wrapped
from pt2bench.units import MISSING, human_figure
from pt2bench.verdicts.compare import VERDICT_KEYS, Change, Verdict
from pt2bench.verdicts.outcomes import RowOutcome, by_row, nothing_was_compared

HEADERS = ("scenario", "case", "variant", "metric", "verdict", "base", "head", "ratio")
MOST_ROWS_NAMED = 3
HEADLINES = {
    RowOutcome.REGRESSED: "Regression",
    RowOutcome.FAILING: "Failing",
    RowOutcome.NOT_COMPARED: "Unsettled: not every row was compared",
    RowOutcome.INCONCLUSIVE: "Unsettled: not every row was settled",
    RowOutcome.NEW: "No regression was found, but a new or redefined row is not compared",
}


def row_counts(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(by_row(verdicts).values())
    parts = ", ".join(f"{counts[name]} {name}" for name in RowOutcome if counts[name])
    noun = "row" if counts.total() == 1 else "rows"
    return f"Of {counts.total()} {noun}: {parts or 'none'}."


def headline(verdicts: Sequence[Verdict]) -> str:
    return f"{_worst_outcome(verdicts)}. {row_counts(verdicts)}"


def _worst_outcome(verdicts: Sequence[Verdict]) -> str:
    outcomes = set(by_row(verdicts).values())
    for outcome, words in HEADLINES.items():
        if outcome in outcomes:
            return words
    if nothing_was_compared(verdicts):
        return "Unsettled: nothing was compared"
    return "No regression"


def format_verdicts(
    verdicts: Sequence[Verdict], form: str, lead: str | None = None, verbose: bool = False
) -> str:
    """Return the verdicts in any format. `lead` replaces the headline."""
    if form in ("json", "csv"):
        return format_records([asdict(verdict) for verdict in verdicts], VERDICT_KEYS, form)
    shown = worth_showing(verdicts)
    if lead is None:
        lead = headline(verdicts)
    lines = [_cells(verdict) for verdict in shown]
    notes = notes_on(shown)
    if form == "markdown":
        table = markdown_table(HEADERS, lines) if lines else ""
        causes = [markdown_causes(one) for one in explained_verdicts(shown)]
        return paragraphs(
            [markdown_text(lead), table, markdown_list(notes.shown(verbose)), *causes]
        )
    parts = [wrapped(lead)]
    if lines:
        parts.append(fitted(HEADERS, lines, text_columns=5))
    parts += notes.for_terminal(verbose)
    for explained in explained_verdicts(shown):
        parts += ["", *explained.for_terminal(verbose)]
    return "\n".join(parts)


def worth_showing(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return the verdicts that a table shows, the worst first."""
    # An unchanged figure is news only when pairs were run to establish it.
    shown = [
        verdict for verdict in verdicts if verdict.verdict != Change.UNCHANGED or verdict.pairs
    ]
    return sorted(shown, key=lambda verdict: list(Change).index(verdict.verdict))


def _cells(verdict: Verdict) -> list[str]:
    return [
        verdict.scenario,
        verdict.case,
        verdict.variant,
        verdict.metric,
        verdict.verdict,
        human_figure(verdict.base, verdict.unit),
        human_figure(verdict.head, verdict.unit),
        _ratio(verdict),
    ]


def _ratio(verdict: Verdict) -> str:
    if verdict.ratio is None:
        return MISSING
    if not (verdict.ratio and verdict.ratio_high):
        return f"{verdict.ratio:.2f}"
    if verdict.ratio_low and is_wide(
        Interval(verdict.ratio, verdict.ratio_low, verdict.ratio_high)
    ):
        return f"{ratio_digits(verdict.ratio_low)}–{ratio_digits(verdict.ratio_high)}"
    return f"{verdict.ratio:.2f} ±{verdict.ratio_high - verdict.ratio:.2f}"


def notes_on(verdicts: Sequence[Verdict]) -> Notes:
    """Return each reason once. That of a regression, or of a missing figure, is always shown."""
    verdicts_by_reason: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.reason:
            verdicts_by_reason.setdefault(verdict.reason, []).append(verdict)
    essential = []
    others = []
    for reason, alike in verdicts_by_reason.items():
        note = f"{_subjects(alike)}: {reason}"
        if any(one.verdict == Change.REGRESSION or one.ratio is None for one in alike):
            essential.append(note)
        else:
            others.append(note)
    return Notes(essential, others)


def _subjects(verdicts: Sequence[Verdict]) -> str:
    metrics_by_row: dict[str, list[str]] = {}
    for verdict in verdicts:
        metrics_by_row.setdefault(verdict.row_name, []).append(verdict.metric)
    if len(metrics_by_row) > MOST_ROWS_NAMED:
        return f"{len(metrics_by_row)} rows"
    return ", ".join(f"{row} {' and '.join(metrics)}" for row, metrics in metrics_by_row.items())


def culprit_sentence(found: Mapping[str, Any]) -> str:
    """Return a sentence for the object that `bench bisect --format json` gives."""
    if found["commit"]:
        return f"{found['commit']} is the first bad commit: {found['subject']}"
    if found.get("python"):
        return f"{found['python']} is the first bad interpreter."
    sentence = f"No culprit is named, because {found['reason']}."
    left = found.get("range")
    if left:
        count = len(left["candidates"])
        sentence += f" That leaves {count} after {left['good']}, up to {left['bad']}."
    return sentence


def format_finding(found: Mapping[str, Any], form: str, verbose: bool = False) -> str:
    if form == "json":
        return json.dumps(found, indent=1)
    if form == "csv":
        return format_records([found], list(found), form)
    verdicts = [Verdict(**stored) for stored in found["verdicts"]]
    return format_verdicts(verdicts, form, lead=culprit_sentence(found), verbose=verbose)
