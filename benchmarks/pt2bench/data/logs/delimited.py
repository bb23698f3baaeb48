"""Reads CSV and its relatives. DuckDB parses a copy of the rows, which is UTF-8."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow.compute as pc

from pt2bench.data import nameless
from pt2bench.data.logs import adjacency, columns, text, totals
from pt2bench.data.logs.layout import Layout, find_layout, shape_of
from pt2bench.data.logs.limits import LONGEST_LINE, TOO_LONG
from pt2bench.data.logs.line_numbers import LineNumbers
from pt2bench.data.logs.request import Part, Request
from pt2bench.errors import InputError

QUOTES: dict[str, dict[str, Any]] = {
    "standard": {"quotechar": '"', "escapechar": '"'},
    "backslash": {"quotechar": '"', "escapechar": "\\"},
    "none": {"quotechar": "", "escapechar": ""},
}
OPTIONS: dict[str, Any] = {
    "header": False,
    "auto_detect": False,
    "null_padding": True,
    "max_line_size": LONGEST_LINE,
    "buffer_size": 2 * LONGEST_LINE,
}
# With null_padding, DuckDB drops all that follows an unclosed quote, and reports nothing.
# So the copy ends with a row that has this in a spare column, and that row must come back.
END = "END_OF_COPY"
NO_SEPARATOR = "\x1f"
FILLED = r"'[^\s\pZ]'"
BAD_QUOTE = (
    "has a quote that does not close at the end of its cell; pass --quotes none if quotes are "
    'plain text, or --quotes backslash if they are written as \\", as Spark does'
)


def read(db: duckdb.DuckDBPyConnection, content: text.Text, request: Request) -> Part:
    """Read the chosen columns of a table, or of lines that end with a bag."""
    csv.field_size_limit(2**31 - 1)  # The default is less than a long bag.
    # A line beyond the limit is refused before anything tries to split it.
    (head,) = text.short_lines([content.head], content.lines_above)
    start = None
    rest_of_line = re.fullmatch(r"([1-9]\d*)-", request.flags.get("item") or "")
    if rest_of_line:
        start = int(rest_of_line[1]) - 1
        request = replace(request, flags={**request.flags, "item": rest_of_line[1]})

    layout = find_layout(content, request)
    body = "\n".join(head.split("\n")[layout.lines_above - content.lines_above :])
    if start is None:
        start = adjacency.start_of_bag(body, layout, request)

    blocks = text.short_lines(itertools.chain([body], content.rest), layout.lines_above)
    if layout.separator == " ":
        blocks = map(_without_alignment, blocks)
    lines = LineNumbers(content.file, layout, request)
    if start is None:
        return _read_table(db, blocks, layout, request, lines)
    return _read_bags(db, blocks, layout, request, lines, start)


def _without_alignment(block: str) -> str:
    """Leave one space between fields, because DuckDB takes each space for a separator."""
    if "  " in block or "\n " in block or block.startswith(" "):
        return re.sub(r"(?<![^\n ]) +", "", block)
    return block


@contextlib.contextmanager
def _copy(blocks: Iterable[str], last_line: str) -> Iterator[tuple[str, bool]]:
    """Yield the path of a copy of the text, and whether there is a quote in it."""
    has_quotes = False

    def encoded() -> Iterator[bytes]:
        nonlocal has_quotes
        for block in blocks:
            has_quotes = has_quotes or '"' in block
            yield block.encode()
        yield f"\n{last_line}\n".encode()

    with nameless.copy_of(encoded()) as path:
        yield path, has_quotes


def _read_table(
    db: duckdb.DuckDBPyConnection,
    blocks: Iterable[str],
    layout: Layout,
    request: Request,
    lines: LineNumbers,
) -> Part:
    """Read rows that have one cell for each name, or fewer."""
    chosen = columns.selection(request, layout.names)
    width = len(layout.names)
    fields = [f"field{at}" for at in range(width + 1)]  # The last is the spare one.
    whole_row = f"concat_ws({columns.text_in_sql(layout.separator)}, {', '.join(fields[:-1])})"
    checks = {"spare": f"CASE WHEN regexp_matches({fields[-1]}, {FILLED}) THEN {fields[-1]} END"}
    if "item" in request.flags:
        # A total is labelled in the first column, which need not be among the chosen ones.
        checks["total"] = f"CASE WHEN regexp_matches(field0, '{totals.LABEL}') THEN field0 END"
    # The first test spares nearly every row the second.
    is_filled = (
        f"CASE WHEN regexp_matches(field0, {FILLED}) THEN true "
        f"ELSE regexp_matches(concat({', '.join(fields)}), {FILLED}) END"
    )
    with _copy(blocks, layout.separator * width + END) as (path, has_quotes), _explained(lines):
        if has_quotes and request.quotes is None:
            checks["spanning"] = f"CASE WHEN contains({whole_row}, chr(10)) THEN {whole_row} END"
        rows = db.read_csv(
            path,
            sep=layout.separator,
            columns=dict.fromkeys(fields, "VARCHAR"),
            # DuckDB's threads cannot both pad short rows and follow a quote across lines.
            parallel=not has_quotes,
            **OPTIONS | QUOTES[request.quotes or "standard"],
        )
        table = columns.fetch(rows.filter(is_filled), chosen | checks)

    spare = table["spare"]
    if not len(table) or spare[-1].as_py() != END:
        raise InputError(f"{lines.of_last_record()} {BAD_QUOTE}")
    if "spanning" in checks:
        used = columns.used_positions(request, layout.names)
        _refuse_swallowed_rows(table["spanning"], used or [0], lines)
    first_too_wide = pc.index(spare.is_valid(), True).as_py()
    if first_too_wide < len(table) - 1:
        raise _too_many_fields(lines.of_row(first_too_wide), lines)
    if "total" in checks:
        totals.refuse_totals(table["total"][:-1], lines.of_row)
    return Part(table.select(list(chosen))[:-1], lines.of_row)


def _refuse_swallowed_rows(spanning: Any, used: list[int], lines: LineNumbers) -> None:
    """Refuse a cell that spans lines which look like rows: two stray quotes may have made it."""
    separator = lines.layout.separator
    rows = pc.indices_nonzero(spanning.is_valid()).to_pylist()
    for row, whole_row in zip(rows, spanning.drop_null(), strict=True):
        first, *below = (line.split(separator) for line in whole_row.as_py().split("\n"))
        if any(_is_like(fields, first, used) for fields in below):
            raise InputError(
                f"{lines.of_row(row)} opens a quote over {len(below)} line(s) that look like "
                "rows; pass --quotes none if they are, or else --quotes standard"
            )


def _is_like(fields: list[str], other: list[str], used: list[int]) -> bool:
    """Return whether two lines have the same kind of value in half of the used columns or more."""
    if min(len(fields), len(other)) <= max(used):
        return False
    pairs = [(fields[at], other[at]) for at in used if fields[at] and other[at]]
    # Prose has a space after each comma, which a row has only if all rows do.
    if not pairs or any(one.startswith(" ") != two.startswith(" ") for one, two in pairs):
        return False
    alike = sum(_kind(one) == _kind(two) for one, two in pairs)
    return alike >= len(pairs) / 2


def _kind(cell: str) -> tuple[int, bool]:
    return shape_of(cell), " " in cell.strip()


def _read_bags(
    db: duckdb.DuckDBPyConnection,
    blocks: Iterable[str],
    layout: Layout,
    request: Request,
    lines: LineNumbers,
    start: int,
) -> Part:
    """Read each line's fields, from `start` to its end, as one cell that is a list."""
    names = layout.names[:start]
    names += [str(at + 1) for at in range(len(names), start)]  # The first line may be short.
    names.append(f"{start + 1}-")
    request = replace(request, flags={**request.flags, "item": str(start + 1)})
    chosen = columns.selection(request, names)
    separator = columns.text_in_sql(layout.separator)
    cells = [f"fields[{at + 1}]" for at in range(start)] + [f"fields[{start + 1}:]"]
    with nameless.copy_of(block.encode() for block in blocks) as path, _explained(lines):
        rows = db.read_csv(
            path, sep=NO_SEPARATOR, columns={"line": "VARCHAR"}, **OPTIONS | QUOTES["none"]
        )
        rows = rows.filter(f"regexp_matches(replace(line, {separator}, ''), {FILLED})")
        rows = rows.select(f"string_split(line, {separator}) AS fields, line")
        rows = rows.select(", ".join([*cells, "line"]))
        table = columns.fetch(rows, chosen | {"has_quote": "contains(line, '\"')"})

    first_quoted = pc.index(table["has_quote"], True).as_py()
    if first_quoted >= 0 and request.quotes != "none":
        raise InputError(
            f"{lines.of_row(first_quoted)} has a quote, but a bag that fills the line cannot have "
            "quoted cells; remove the quotes, or pass --quotes none if they belong to the ids"
        )
    return Part(table.select(list(chosen)), lines.of_row)


@contextlib.contextmanager
def _explained(lines: LineNumbers) -> Iterator[None]:
    """Reword DuckDB's complaint about a record, with its line and the flag that settles it."""
    try:
        yield
    except duckdb.InvalidInputException as error:
        message = str(error)
        found = re.search(r"CSV Error on Line: (\d+)", message)
        if not found:
            raise
        line = lines.of_record(int(found[1]) - 1)
        if "Maximum line size" in message:
            raise InputError(f"{line} {TOO_LONG}, or {BAD_QUOTE}") from None
        if "Expected Number of Columns" in message:
            raise _too_many_fields(line, lines) from None
        raise InputError(f"{line} {BAD_QUOTE}") from None


def _too_many_fields(line: str, lines: LineNumbers) -> InputError:
    advice = "a value that holds the separator, such as a decimal comma, needs quotes"
    items = []
    if "item" in lines.request.flags:
        items = columns.matches("item", lines.request.flags["item"], lines.layout.names)
    if len(items) == 1:
        advice += f"; if the rest of each line is a bag, pass --item-column {items[0] + 1}-"
    return InputError(f"{line} has more than {len(lines.layout.names)} fields; {advice}")
