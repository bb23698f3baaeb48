"""Reads users' interaction logs, however they were saved. No row is dropped or guessed at."""

import contextlib
import functools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from pt2bench.data.logs import folders, totals, values
from pt2bench.data.logs.columns import role_and_name
from pt2bench.data.logs.items import Items, read_items
from pt2bench.data.logs.parts import read_part
from pt2bench.data.logs.request import Flags, Part, Place, Request
from pt2bench.errors import InputError, first_lines

PARSERS = {
    "user": values.ids,
    "label": values.labels,
    "score": values.numbers,
    "weight": values.weights,
}
THREADS = 2
SETTINGS: Any = {
    "autoinstall_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,  # It goes by path, and nameless files reuse paths.
}


class Log(NamedTuple):
    columns: dict[str, np.ndarray]
    """By role. Ids are renumbered from 0, in order of first appearance."""
    items: list[Items]
    rows: int
    summary: str


class Span(NamedTuple):
    """The rows that came from one file, and the words that name it in a message."""

    label: str
    rows: int
    place: Place


def read_log(path: Path, flags: Flags, **hints: Any) -> Log:
    """Read a file or a folder. The `hints` are the fields of `Request` that follow `flags`."""
    request = Request(flags, **hints)
    with duckdb.connect(config=SETTINGS) as db:
        db.execute("SET enable_progress_bar = false")  # It would go to standard output.
        table, place = _read_cells(db, path, request)

        def parse(key: str) -> Any:
            role, name = role_and_name(key)
            column = values.Column(name, table[key], place)
            with _library_errors(f"column '{name}', of type {column.cells.type}: "):
                if role == "item":
                    return read_items(db, column, request.bag_in_cell)
                return PARSERS[role](column)

        with ThreadPoolExecutor(THREADS) as threads:
            parsed = list(threads.map(parse, table.column_names))

    columns = {}
    items = []
    choices = []
    for key, result in zip(table.column_names, parsed, strict=True):
        role, name = role_and_name(key)
        choices.append(f"{role} = '{name}'")
        if role == "item":
            items.append(result)
        else:
            columns[role] = result
    summary = f"{path.name}: {len(table):,} rows; {', '.join(choices)}"
    return Log(columns, items, len(table), summary)


def _read_cells(
    db: duckdb.DuckDBPyConnection, path: Path, request: Request
) -> tuple[pa.Table, Place]:
    """Return the chosen columns of all the files as one table, and the place of its rows."""
    with _library_errors(""):
        files = folders.files_of(path)
    tables = []
    spans = []
    for file, partition in files.items():
        label = f"{file}, " if path.is_dir() else ""
        try:
            with _library_errors(""):
                part = read_part(db, path / file, replace(request, partition=partition))
                if part is not None and "item" in request.flags:
                    _refuse_a_total_as_a_user(part)
        except InputError as error:
            raise InputError(f"{label}{error}") from None
        if part is not None:
            tables.append(part.cells)
            spans.append(Span(label, len(part.cells), part.place))
    if not tables:
        raise InputError("it is empty")
    if not any(span.rows for span in spans):
        raise InputError("it has no data rows")
    with _library_errors("its parts differ: "):
        table = pa.concat_tables(tables, promote_options="permissive")
    return table, functools.partial(_place, spans)


def _refuse_a_total_as_a_user(part: Part) -> None:
    for key in part.cells.column_names:
        role, _name = role_and_name(key)
        if role == "user":
            totals.refuse_totals(part.cells[key], part.place)


def _place(spans: list[Span], row: int) -> str:
    for span in spans:
        if row < span.rows:
            return span.label + span.place(row)
        row -= span.rows
    raise IndexError(row)


@contextlib.contextmanager
def _library_errors(prefix: str) -> Iterator[None]:
    """Report an error of DuckDB or Arrow as one in the input."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException) as error:
        cause = re.sub(r"""["']/proc/\d+/fd/\d+["']""", "it", first_lines(error, 1))
        raise InputError(prefix + cause) from None
