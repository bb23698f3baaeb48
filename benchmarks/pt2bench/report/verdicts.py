"""Verdicts as a terminal table, Markdown, CSV or JSON, and the nightly summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pt2bench.report.formats import format_records, markdown_table, markdown_text
from pt2bench.report.table import fitted, wrapped
from pt2bench.units import MISSING, human_figure
from pt2bench.verdicts.compare import VERDICT_KEYS, Change, Verdict

HEADERS = ("scenario", "case", "variant", "metric", "verdict", "base", "head", "ratio")
OUTCOMES = {
    "baseline-set": "First night: this run set the baseline.",
    "clean": "No regression.",
    "unconfirmed": "No confirmed regression. Some suspects are unconfirmed.",
    "regression": 'Regression. If it is intended, run `bench accept --reason "..."`.',
}


def format_verdicts(verdicts: Sequence[Verdict], form: str) -> str:
    if form in ("json", "csv"):
        return format_records([vars(verdict) for verdict in verdicts], VERDICT_KEYS, form)
    # An unchanged figure is news only when pairs were run to establish it.
    shown = [
        verdict for verdict in verdicts if verdict.verdict != Change.UNCHANGED or verdict.pairs
    ]
    shown.sort(key=lambda verdict: list(Change).index(verdict.verdict))
    counts = Counter(verdict.verdict for verdict in verdicts)
    total = ", ".join(f"{counts[name]} {name}" for name in Change) + "."
    lines, notes = list(map(_cells, shown)), _notes(shown)
    if form == "markdown":
        table = markdown_table(HEADERS, lines) if lines else ""
        bullets = "\n".join(f"- {markdown_text(note)}" for note in notes)
        return "\n\n".join(filter(None, [table, bullets, total]))
    tables = [fitted(HEADERS, lines, text_columns=5)] if lines else []
    return "\n".join([*tables, *(wrapped(note, indent="  ") for note in notes), total])


def _cells(verdict: Verdict) -> list[str]:
    ratio = MISSING if verdict.ratio is None else f"{verdict.ratio:.2f}"
    if verdict.ratio and verdict.ratio_high:
        ratio += f" ±{verdict.ratio_high - verdict.ratio:.2f}"
    figures = [human_figure(value, verdict.unit) for value in (verdict.base, verdict.head)]
    names = [verdict.scenario, verdict.case, verdict.variant, verdict.metric, verdict.verdict]
    return [*names, *figures, ratio]


def _notes(verdicts: Sequence[Verdict]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for verdict in verdicts:
        if verdict.reason:
            by_reason.setdefault(verdict.reason, []).append(f"{verdict.row_name} {verdict.metric}")
    return [
        f"{', '.join(names) if len(names) <= 3 else f'{len(names)} figures'}: {reason}"
        for reason, names in by_reason.items()
    ]


def night_markdown(night: Mapping[str, Any]) -> str:
    parts = [f"## pt2bench nightly, run {markdown_text(night['run'])}", OUTCOMES[night["outcome"]]]
    if night["baselines"]:
        changed = ", ".join(night["changed"]) or "neither the commit nor a library"
        parts.append(
            markdown_text(f"Baseline: {', '.join(night['baselines'])}. Changed: {changed}.")
        )
        parts.append(
            format_verdicts([Verdict(**stored) for stored in night["verdicts"]], "markdown")
        )
    if failing := night.get("failing"):
        parts.append(
            "Rows that fail:\n\n" + "\n".join(f"- {markdown_text(row)}" for row in failing)
        )
    return "\n\n".join(parts)
