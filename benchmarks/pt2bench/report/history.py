"""Series and their change points as records and as text."""

from collections.abc import Sequence
from typing import Any

from pt2bench.report.formats import markdown_table, markdown_text
from pt2bench.report.table import fitted, wrapped
from pt2bench.units import human_figure, human_seconds
from pt2bench.verdicts.history import Series

KEYS = ("scenario", "case", "variant", "conditions", "runs", "latency_s", "change_points")
HEADERS = ("scenario", "case", "variant", "runs", "latest", "changes")
MOST_CHANGES_SHOWN = 5


def history_records(series: Sequence[Series]) -> list[dict[str, Any]]:
    return [
        {
            "scenario": one.rows[-1].scenario,
            "case": one.rows[-1].case,
            "variant": one.rows[-1].variant,
            "conditions": f"{one.conditions}, version {one.rows[-1].scenario_version}",
            "runs": [run.id for run in one.runs],
            "latency_s": [row.latency_s for row in one.rows],
            "change_points": [vars(change) for change in one.changes()],
        }
        for one in series
    ]


def describe_change(change: dict[str, Any]) -> str:
    before, after = (human_figure(change[key], change["unit"]) for key in ("before", "after"))
    cause = ", ".join(change["changed"]) or "same commit and libraries"
    if change["until"]:
        span = f"from {change['run']} to {change['until']}"
        return f"{change['metric']} drift {before} → {after} {span} ({cause})"
    return f"{change['metric']} {before} → {after} at {change['run']} ({cause})"


def render_history(records: Sequence[dict[str, Any]], markdown: bool) -> str:
    blocks = []
    for conditions in dict.fromkeys(record["conditions"] for record in records):
        own = [record for record in records if record["conditions"] == conditions]
        lines, notes = [], []
        for record in own:
            names, changes = [record[key] for key in KEYS[:3]], record["change_points"]
            latest = human_seconds(record["latency_s"][-1])
            lines.append([*names, str(len(record["runs"])), latest, str(len(changes))])
            notes += [
                f"{'/'.join(names)}: {describe_change(c)}" for c in changes[-MOST_CHANGES_SHOWN:]
            ]
        if markdown:
            bullets = "\n".join(f"- {markdown_text(note)}" for note in notes)
            blocks += [f"### {markdown_text(conditions)}", markdown_table(HEADERS, lines), bullets]
        else:
            table = fitted(HEADERS, lines, text_columns=3)
            blocks.append(
                "\n".join([wrapped(conditions), table, *(wrapped(n, "  ") for n in notes)])
            )
    return "\n\n".join(filter(None, blocks))
