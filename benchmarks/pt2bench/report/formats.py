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
from pt2bench.report.causes import Explained, explained_rows
from pt2bench.report.notes import notes
from pt2bench.report.table import by_case, cells
from pt2bench.report.text import fitted, printable
from pt2bench.report.tuning import code_of
from pt2bench.results.rows import KEYS, Row
from pt2bench.units import human_figure

FORMATS = ("table", "markdown", "csv", "json")


def format_rows(
    rows: Sequence[Row], form: str, request: Mapping[str, Any], verbose: bool = False
) -> str:
    """Return `rows` in any format but the terminal table."""
    if form != "markdown":
        return format_records([row.to_dict() for row in rows], KEYS, form)
    blocks = [
        _markdown_case(heading, case, request, verbose) for heading, case in by_case(rows).items()
    ]
    return "\n\n".join(blocks)


def format_records(records: Sequence[Mapping[str, Any]], keys: Sequence[str], form: str) -> str:
    if form == "json":
        return json.dumps(records, indent=1)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(keys)
    for record in records:
        writer.writerow([_csv_cell(record[key]) for key in keys])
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
    escaped_headers = [markdown_text(header) for header in headers]
    escaped_lines = []
    for line in lines:
        escaped_lines.append([markdown_text(cell) for cell in line])
    return tabulate(escaped_lines, escaped_headers, tablefmt="github", disable_numparse=True)


def markdown_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(item)}" for item in items)


def markdown_causes(explained: Explained) -> str:
    entries = [f"{figure}: {words}" for figure, words in explained.entries()]
    return paragraphs([markdown_text(explained.lead), markdown_list(entries)])


def paragraphs(parts: Iterable[str]) -> str:
    """Join the parts that are not empty, with a blank line between them."""
    return "\n\n".join(part for part in parts if part)


def _markdown_case(
    heading: str, rows: Sequence[Row], request: Mapping[str, Any], verbose: bool
) -> str:
    found = answer(rows, request)
    parts = [f"### {markdown_text(heading)}", markdown_text(found.sentence)]
    if found.command:
        parts += ["To settle it:", "    " + printable(" ".join(found.command))]
    parts.append(markdown_text(advice(rows) or ""))
    headers, lines = cells(rows)
    parts.append(markdown_table(headers, lines))
    parts.append(markdown_list(notes(rows).shown(verbose)))
    parts += map(markdown_causes, explained_rows(rows))
    code = code_of(rows)
    if code:
        parts += ["The plan:", textwrap.indent(code.rstrip(), "    ")]
    return paragraphs(parts)


def format_flat(records: Sequence[Mapping[str, Any]], form: str, text_columns: int = 1) -> str:
    """Return records in any format, a line each."""
    keys = list(records[0])
    if form in ("json", "csv"):
        return format_records(records, keys, form)
    lines = []
    for record in records:
        lines.append([_flat_cell(record[key]) for key in keys])
    if form == "markdown":
        return markdown_table(keys, lines)
    return fitted(keys, lines, text_columns)


def _flat_cell(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else human_figure(value)
