"""From one file to its columns, with DuckDB."""

import gzip
import io
import itertools
import json
import re
from pathlib import Path
from typing import Any

from pt2bench.data.logs import delimited
from pt2bench.data.logs.columns import Flags, candidates
from pt2bench.data.packed import contents, opened
from pt2bench.errors import InputError

CSV = {
    "header": False,
    "auto_detect": False,
    "null_padding": True,
    "quotechar": '"',
    "escapechar": '"',
}
KEYS = """SELECT json_keys(json), min(n) FROM (SELECT json, row_number() OVER () - 1 AS n FROM
    read_json_objects($1, format=$2, ignore_errors=($2 = 'nd'))) GROUP BY 1 ORDER BY 2"""


def read_part(db: Any, file: Path, copy: Path, flags: Flags, **hints: bool | None) -> Any:
    """Its columns' names and its rows. DuckDB may take a name for a pattern, so it gets `copy`."""
    with opened(file) as stream:
        if (head := stream.peek(512)).startswith(b"PAR1"):
            packed = isinstance(stream, gzip.GzipFile)
            copy.write_bytes(contents(stream)) if packed else copy.symlink_to(file.resolve())
            return (rows := db.read_parquet(str(copy), hive_partitioning=False)).columns, rows
        text = contents(io.TextIOWrapper(stream, json.detect_encoding(head), "backslashreplace"))
    if b"\0" in text[:4096] or head.startswith((b"PK\x03\x04", b"BZh9")):
        raise InputError("it is a workbook, an archive or other binary data; save it as CSV")
    if not re.search(rb"\S", text):
        return [], None
    if found := re.match(rb"\s*(\[\s*)?\{", text):
        # Half of an emoji, or a byte that was no text, is no reason to refuse a record.
        copy.write_bytes(re.sub(rb"\\(?:(\\)|(?=x|u[dD][89a-fA-F]))", rb"\1\1", text))
        keys = db.execute(KEYS, [str(copy), form := "array" if found[1] else "nd"]).fetchall()
        if broken := [row for own, row in keys if not own]:
            raise InputError(f"{place(copy, broken[0])} is not one JSON object")
        names = list(dict.fromkeys(name for own, _ in keys for name in own))
        used = candidates(flags, names)  # Any other two might differ only in case, and so clash.
        types = {name if at in used else f"unused {at}": "VARCHAR" for at, name in enumerate(names)}
        return names, db.read_json(str(copy), format=form, records="true", columns=types)
    head = text[: 1 << 20].decode(errors="ignore")
    mark, names, above = delimited.layout(head, flags, hints.get("header"))
    text[: sum(len(x.encode()) + 1 for x in head.split("\n")[:above])] = b"\n" * above
    text += b"\n"
    text = delimited.without_padding(text, mark)
    if b'"' in text:
        delimited.settle_quotes(text, mark, candidates(flags, names) or [0], hints.get("multiline"))
    copy.write_bytes(text)
    types = dict.fromkeys(map(str, range(max(len(names), 2))), "VARCHAR")
    return names, db.read_csv(str(copy), sep=mark, columns=types, **CSV)


def place(copy: Path, row: int) -> str:
    with copy.open("rb") as lines:
        if re.match(rb"PAR1|\s*\[\s*\{", lines.peek()):
            return f"row {row + 1}"
        filled = (number for number, line in enumerate(lines, 1) if line.strip())
        return f"line {next(itertools.islice(filled, row, None))}"
