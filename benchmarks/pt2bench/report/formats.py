"""Rows as JSON, CSV and Markdown. Users' text stays text in each."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.notes import notes
from pt2bench.report.table import by_case, cells, fitted, printable
from pt2bench.report.tuning import code_of
from pt2bench.results.rows import KEYS, Row
from pt2bench.units import human_figure

FORMATS = ("table", "markdown", "csv", "json")


def format_rows(rows: Sequence[Row], form: str, request: Mapping[str, Any]) -> str:
    """`rows` in any format but the terminal table."""
    if form == "markdown":
        return "\n\n".join(
            _markdown_case(heading, group, request) for heading, group in by_case(rows).items()
        )
    return format_records([row.to_dict() for row in rows], KEYS, form)


def format_records(records: Sequence[Mapping[str, Any]], keys: Sequence[str], form: str) -> str:
    if form == "json":
        return json.dumps(records, indent=1)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows([_csv_cell(record[key]) for key in keys] for record in records)
    return text.getvalue().removesuffix("\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # Or a spreadsheet would run it as a formula.
    return value


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", printable(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped.replace("@", "@&#8203;")  # The zero-width space stops a GitHub mention.


def markdown_table(headers: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    escaped = [[markdown_text(cell) for cell in line] for line in lines]
    return tabulate(
        escaped, [*map(markdown_text, headers)], tablefmt="github", disable_numparse=True
    )


def _markdown_case(heading: str, rows: Sequence[Row], request: Mapping[str, Any]) -> str:
    found = answer(rows, request)
    parts = [
        f"### {markdown_text(heading)}",
        markdown_text(found.sentence),
        f"To settle it:\n\n    {printable(' '.join(found.command))}" * bool(found.command),
        markdown_text(advice(rows) or ""),
        markdown_table(*cells(rows)),
        "\n".join(f"- {markdown_text(line)}" for line in notes(rows)),
        "The plan:\n\n" * bool(code_of(rows)) + textwrap.indent(code_of(rows).rstrip(), "    "),
    ]
    return "\n\n".join(filter(None, parts))


def format_flat(records: Sequence[Mapping[str, Any]], form: str, text_columns: int = 1) -> str:
    """Records in any format, a line each."""
    keys = list(records[0])
    if form in ("json", "csv"):
        return format_records(records, keys, form)
    lines = [[_flat_cell(record[key]) for key in keys] for record in records]
    return markdown_table(keys, lines) if form == "markdown" else fitted(keys, lines, text_columns)


def _flat_cell(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else human_figure(value)
