"""From one file to its columns. DuckDB parses a copy, which is UTF-8 with one row on each line."""

import functools
import gzip
import io
import itertools
import json
import mmap
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pt2bench.data.logs import delimited
from pt2bench.data.logs.columns import Flags, candidates
from pt2bench.data.packed import opened, require_room
from pt2bench.errors import InputError

MEMORY_PER_BYTE, MEMORY_PER_ROW = 2, 70
HEAD, BLOCK = 1 << 20, 1 << 17  # A larger block would be given new pages each time it is copied.
CSV = {
    "header": False,
    "auto_detect": False,
    "null_padding": True,
    "quotechar": '"',
    "escapechar": '"',
}
KEYS = """SELECT json_keys(json), min(n) FROM (SELECT json, row_number() OVER () - 1 AS n FROM
    read_json_objects($1, format=$2, ignore_errors=($2 = 'nd'))) GROUP BY 1 ORDER BY 2"""
# Half of an emoji, or a byte that was no text, is no reason to refuse a JSON record.
BAD_ESCAPE = re.compile(r"\\(?:(\\)|(?=x|u[dD][89a-fA-F]))")


def read_part(db: Any, file: Path, copy: Path, flags: Flags, **hints: bool | None) -> Any:
    """Its columns' names, and its rows."""
    with opened(file) as stream:
        if (head := stream.peek(512)).startswith(b"PAR1"):
            if isinstance(stream, gzip.GzipFile):
                with copy.open("wb") as unpacked:
                    shutil.copyfileobj(stream, unpacked)
            else:
                copy.symlink_to(file.resolve())  # DuckDB would take some names for patterns.
            require_room(MEMORY_PER_ROW * len(rows := db.read_parquet(str(copy))))
            return rows.columns, rows
        text = io.TextIOWrapper(stream, json.detect_encoding(head), "backslashreplace")
        first = text.read(HEAD) + text.readline()
        blocks = iter(lambda: text.read(BLOCK) + text.readline(), "")
        if "\0" in first[:4096] or head.startswith((b"PK\3\4", b"BZh9")):
            raise InputError("it is a workbook, an archive or other binary data; save it as CSV")
        while not delimited.CONTENT.search(first):
            if not (rest := text.read()):
                return [], None
            first += rest
        if found := re.match(r"\s*(\[\s*)?\{", first):
            _write(copy, first, blocks, functools.partial(BAD_ESCAPE.sub, r"\1\1"))
            return _read_json(db, copy, flags, "array" if found[1] else "nd")
        mark, names, above = delimited.layout(first, flags, hints.get("header"))
        first = "\n" * above + "".join(first.split("\n", above)[above:])
        _write(copy, first, blocks, functools.partial(delimited.without_padding, mark))
    with copy.open("r+b") as stream:
        if (whole := mmap.mmap(stream.fileno(), 0)).find(b'"') >= 0:
            used = candidates(flags, names) or [0]
            delimited.settle_quotes(whole, mark, used, hints.get("multiline"))
    types = dict.fromkeys(map(str, range(max(len(names), 2))), "VARCHAR")
    return names, db.read_csv(str(copy), sep=mark, columns=types, **CSV)


def _write(copy: Path, first: str, rest: Iterable[str], tidy: Callable[[str], str]) -> None:
    with copy.open("w", encoding="utf-8") as stream:
        for number, block in enumerate(itertools.chain([first], rest, "\n")):
            stream.write(tidy(block))
            if number % 32 == 0:
                require_room(MEMORY_PER_BYTE * stream.tell())


def _read_json(db: Any, copy: Path, flags: Flags, form: str) -> Any:
    keys = db.execute(KEYS, [str(copy), form]).fetchall()
    if broken := [row for own, row in keys if not own]:
        raise InputError(f"{place(copy, broken[0])} is not one JSON object")
    names = list(dict.fromkeys(name for own, _ in keys for name in own))
    used = candidates(flags, names)  # Two others might differ only in case, and so clash.
    types = {name if at in used else f"unused {at}": "VARCHAR" for at, name in enumerate(names)}
    return names, db.read_json(str(copy), format=form, records="true", columns=types)


def place(copy: Path, row: int) -> str:
    with copy.open("rb") as lines:
        if re.match(rb"PAR1|\s*\[\s*\{", lines.peek()):
            return f"row {row + 1}"
        filled = (number for number, line in enumerate(lines, 1) if line.strip())
        return f"line {next(itertools.islice(filled, row, None))}"
