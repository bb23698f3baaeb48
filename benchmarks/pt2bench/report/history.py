"""Series and their change points as records and as text."""

from collections.abc import Sequence
from typing import Any

from pt2bench.report.brevity import Notes
from pt2bench.report.formats import markdown_list, markdown_table, markdown_text, paragraphs
from pt2bench.report.text import fitted, wrapped
from pt2bench.units import human_figure, human_seconds
from pt2bench.verdicts.history import Series

KEYS = ("scenario", "case", "variant", "conditions", "runs", "latency_s", "change_points")
HEADERS = ("scenario", "case", "variant", "runs", "latest", "changes")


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
    before = human_figure(change["before"], change["unit"])
    after = human_figure(change["after"], change["unit"])
    cause = ", ".join(change["changed"]) or "same commit and libraries"
    if change["until"]:
        span = f"from {change['run']} to {change['until']}"
        return f"{change['metric']} drift {before} → {after} {span} ({cause})"
    return f"{change['metric']} {before} → {after} at {change['run']} ({cause})"


def render_history(records: Sequence[dict[str, Any]], markdown: bool, verbose: bool = False) -> str:
    """Return a table for each set of conditions, with its change points as notes."""
    records_by_conditions: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        records_by_conditions.setdefault(record["conditions"], []).append(record)
    blocks = []
    for conditions, alike in records_by_conditions.items():
        lines = [_cells(record) for record in alike]
        notes = Notes(essential=[], others=_changes_latest_first(alike))
        if markdown:
            blocks.append(f"### {markdown_text(conditions)}")
            blocks.append(markdown_table(HEADERS, lines))
            blocks.append(markdown_list(notes.shown(verbose)))
        else:
            table = fitted(HEADERS, lines, text_columns=3)
            blocks.append("\n".join([wrapped(conditions), table, *notes.for_terminal(verbose)]))
    return paragraphs(blocks)


def _cells(record: dict[str, Any]) -> list[str]:
    return [
        record["scenario"],
        record["case"],
        record["variant"],
        str(len(record["runs"])),
        human_seconds(record["latency_s"][-1]),
        str(len(record["change_points"])),
    ]


def _changes_latest_first(records: Sequence[dict[str, Any]]) -> list[str]:
    changes = []
    for record in records:
        row_name = f"{record['scenario']}/{record['case']}/{record['variant']}"
        changes += [(row_name, change) for change in record["change_points"]]
    # A run's id starts with its time.
    changes.sort(key=lambda named: named[1]["run"], reverse=True)
    return [f"{row_name}: {describe_change(change)}" for row_name, change in changes]
