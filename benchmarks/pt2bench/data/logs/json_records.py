"""Reads JSON Lines, or a JSON array of objects."""

import functools
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import duckdb

from pt2bench.data import nameless
from pt2bench.data.logs import columns, text
from pt2bench.data.logs.limits import LONGEST_LINE, TOO_LONG
from pt2bench.data.logs.request import Part, Request
from pt2bench.errors import InputError

Form = Literal["array", "newline_delimited"]
OBJECTS = f"read_json_objects($1, format=$2, ignore_errors=$3, maximum_object_size={LONGEST_LINE})"
# Each distinct list of keys, with the first row that has it. A malformed line has no keys.
KEYS = f"""
    SELECT json_keys(json), min(n)
    FROM (SELECT json, row_number() OVER () - 1 AS n FROM {OBJECTS})
    GROUP BY 1 ORDER BY 2
"""


def read(db: duckdb.DuckDBPyConnection, content: text.Text, request: Request, form: Form) -> Part:
    """Read the chosen fields of all the records, as text."""
    place = functools.partial(_place, content.file, request.encoding, form)
    blocks: Iterable[str] = itertools.chain([content.head], content.rest)
    if form != "array":
        blocks = text.short_lines(blocks, content.lines_above)
    with nameless.copy_of(block.encode() for block in blocks) as copy:
        try:
            key_lists = db.execute(KEYS, [copy, form, form != "array"]).fetchall()
        except duckdb.InvalidInputException as error:
            if "maximum_object_size" in str(error):
                raise InputError(f"a record {TOO_LONG}") from None
            raise
        for keys, row in key_lists:
            if not keys:
                raise InputError(f"{place(row)} is not one JSON object{_reason(db, copy, form)}")
        names = list(dict.fromkeys(name for keys, _row in key_lists for name in keys))
        used = columns.used_positions(request, names)
        # Two unused names might differ only in case, which DuckDB takes for a clash.
        fields = [name if at in used else f"unused {at}" for at, name in enumerate(names)]
        rows = db.read_json(
            copy,
            format=form,
            records="true",
            columns=dict.fromkeys(fields, "VARCHAR"),
            maximum_object_size=LONGEST_LINE,
        )
        return Part(columns.fetch(rows, columns.selection(request, names)), place)


def _reason(db: duckdb.DuckDBPyConnection, copy: str, form: Form) -> str:
    """Return what DuckDB finds wrong with the first malformed record, in brackets."""
    try:
        db.execute(f"SELECT count(json) FROM {OBJECTS}", [copy, form, False]).fetchall()
    except duckdb.InvalidInputException as error:
        found = re.search(r"at byte \d+ in [\w/ ]+: ([^.]+)", str(error))
        if found:
            return f" ({found[1]})"
    return ""


def _place(file: Path, encoding: str | None, form: Form, row: int) -> str:
    if form == "array":
        return f"row {row + 1}"
    lines = text.lines_of(file, encoding)
    filled = (number for number, line in enumerate(lines, 1) if line.strip())
    return f"line {next(itertools.islice(filled, row, None))}"
