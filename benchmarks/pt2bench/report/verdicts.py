"""Verdicts as a terminal table, Markdown, CSV or JSON, led by what they come to."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pt2bench.report.formats import format_records, markdown_table, markdown_text
from pt2bench.report.table import fitted, wrapped
from pt2bench.units import MISSING, human_figure
from pt2bench.verdicts.compare import VERDICT_KEYS, Change, Verdict
from pt2bench.verdicts.outcomes import RowOutcome, by_row, nothing_was_compared

HEADERS = ("scenario", "case", "variant", "metric", "verdict", "base", "head", "ratio")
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
    return f"Of {counts.total()} row{'s' * (counts.total() != 1)}: {parts or 'none'}."


def headline(verdicts: Sequence[Verdict]) -> str:
    found = by_row(verdicts).values()
    usual = "Unsettled: nothing was compared" if nothing_was_compared(verdicts) else "No regression"
    words = next((HEADLINES[name] for name in HEADLINES if name in found), usual)
    return f"{words}. {row_counts(verdicts)}"


def format_verdicts(verdicts: Sequence[Verdict], form: str, lead: str | None = None) -> str:
    """`lead` replaces the headline."""
    if form in ("json", "csv"):
        return format_records([vars(verdict) for verdict in verdicts], VERDICT_KEYS, form)
    # An unchanged figure is news only when pairs were run to establish it.
    shown = [
        verdict for verdict in verdicts if verdict.verdict != Change.UNCHANGED or verdict.pairs
    ]
    shown.sort(key=lambda verdict: list(Change).index(verdict.verdict))
    lead = headline(verdicts) if lead is None else lead
    lines, notes = list(map(_cells, shown)), _notes(shown)
    if form == "markdown":
        table = markdown_table(HEADERS, lines) if lines else ""
        bullets = "\n".join(f"- {markdown_text(note)}" for note in notes)
        return "\n\n".join(filter(None, [markdown_text(lead), table, bullets]))
    tables = [fitted(HEADERS, lines, text_columns=5)] if lines else []
    return "\n".join([wrapped(lead), *tables, *(wrapped(note, indent="  ") for note in notes)])


def _cells(verdict: Verdict) -> list[str]:
    ratio = MISSING if verdict.ratio is None else f"{verdict.ratio:.2f}"
    if verdict.ratio and verdict.ratio_high:
        ratio += f" ±{verdict.ratio_high - verdict.ratio:.2f}"
    figures = [human_figure(value, verdict.unit) for value in (verdict.base, verdict.head)]
    names = [verdict.scenario, verdict.case, verdict.variant, verdict.metric, verdict.verdict]
    return [*names, *figures, ratio]


def _notes(verdicts: Sequence[Verdict]) -> list[str]:
    by_reason: dict[str, dict[str, list[str]]] = {}
    for verdict in verdicts:
        if verdict.reason:
            rows = by_reason.setdefault(verdict.reason, {})
            rows.setdefault(verdict.row_name, []).append(verdict.metric)
    notes = []
    for reason, rows in by_reason.items():
        names = ", ".join(f"{row} {' and '.join(metrics)}" for row, metrics in rows.items())
        notes.append(f"{names if len(rows) <= 3 else f'{len(rows)} rows'}: {reason}")
    return notes


def culprit_sentence(found: Mapping[str, Any]) -> str:
    """Of what `bench bisect --format json` gives."""
    if found["commit"]:
        return f"{found['commit']} is the first bad commit: {found['subject']}"
    if found.get("python"):
        return f"{found['python']} is the first bad interpreter."
    sentence = f"No culprit is named, because {found['reason']}."
    if left := found.get("range"):
        count = len(left["candidates"])
        sentence += f" That leaves {count} after {left['good']}, up to {left['bad']}."
    return sentence


def format_finding(found: Mapping[str, Any], form: str) -> str:
    if form == "json":
        return json.dumps(found, indent=1)
    if form == "csv":
        return format_records([found], list(found), form)
    verdicts = [Verdict(**stored) for stored in found["verdicts"]]
    return format_verdicts(verdicts, form, culprit_sentence(found))
