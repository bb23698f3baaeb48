"""From one file, in any format, to the cells of its chosen columns."""

import contextlib
import gzip
import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data import nameless, packed
from pt2bench.data.logs import columns, delimited, json_records, text
from pt2bench.data.logs.request import Part, Request
from pt2bench.data.logs.values import Column
from pt2bench.errors import InputError

MEMORY_PER_PARQUET_ROW = 70
ARCHIVES = (b"PK\3\4", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # zip, bzip2, xz and zstd


def read_part(db: duckdb.DuckDBPyConnection, file: Path, request: Request) -> Part | None:
    """Read one file. Return None if there is nothing in it."""
    with packed.opened(file) as stream:
        first_bytes = stream.peek(8)
        if first_bytes.startswith(ARCHIVES):
            raise InputError("it is a workbook or an archive; save it as CSV, plain or gzipped")
        if first_bytes.startswith(b"PAR1") and isinstance(stream, gzip.GzipFile):
            with nameless.copy_of(packed.blocks_of(stream)) as copy:
                return _read_parquet(db, copy, request)
        if first_bytes.startswith(b"PAR1"):
            # Not by its own name, which DuckDB might take for a pattern.
            return _read_parquet(db, nameless.path_of(stream), request)
    return _read_text(db, file, request)


def _read_parquet(db: duckdb.DuckDBPyConnection, path: str, request: Request) -> Part:
    rows = db.read_parquet(path)
    chosen = columns.selection(request, rows.columns)
    packed.require_room(MEMORY_PER_PARQUET_ROW * len(rows))
    return Part(columns.fetch(rows, chosen), lambda row: f"row {row + 1}")


def _read_text(db: duckdb.DuckDBPyConnection, file: Path, request: Request) -> Part | None:
    with contextlib.closing(text.blocks_of(file, request.encoding)) as blocks:
        content = text.start(file, blocks)
        if not content.head:
            return None
        _refuse_binary(content)
        if re.match(r"\s*\[\s*\{", content.head):
            part = json_records.read(db, content, request, "array")
        elif re.match(r"\s*\{", content.head):
            part = json_records.read(db, content, request, "newline_delimited")
        else:
            part = delimited.read(db, content, request)
    _refuse_unreadable_cells(part)
    return part


def _refuse_binary(content: text.Text) -> None:
    at = content.head.find("\0", 0, 4096)
    if at >= 0:
        line = content.lines_above + content.head.count("\n", 0, at) + 1
        raise InputError(
            f"line {line} has a zero byte; if it is UTF-16 with no byte order mark, pass "
            "--encoding utf-16-le or --encoding utf-16-be; otherwise save it as CSV in UTF-8"
        )


def _refuse_unreadable_cells(part: Part) -> None:
    """Refuse a cell with a byte that is no text, because two ids might differ only in that."""
    cause = "{} has a character that cannot be read; " + text.ENCODING_ADVICE
    for key, cells in zip(part.cells.column_names, part.cells.columns, strict=True):
        _role, name = columns.role_and_name(key)
        lines = pc.binary_join(cells, " ") if pa.types.is_list(cells.type) else cells
        if not all(_is_ascii(chunk) for chunk in lines.chunks):
            Column(name, lines, part.place).reject(
                pc.match_substring(lines, text.UNREADABLE), cause
            )


def _is_ascii(strings: pa.StringArray) -> bool:
    """Test all the strings' bytes at once, which is far quicker than a search in each."""
    _validity, _offsets, characters = strings.buffers()
    return characters is None or characters.to_pybytes().isascii()
