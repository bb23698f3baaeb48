"""CSV and its kin: finds the separator and the header, and reads the wanted columns as text."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from pt2bench.data.logs.columns import Column, RawTable, Wanted

COLONS = "\x1f"  # Stands in for "::", because parsers take a single character.
SEPARATORS = (",", "\t", ";", "|", COLONS, " ")
COLONS_HEADER = ("user", "item", "rating", "timestamp")
MOST_TITLE_LINES = 100
NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
BLOCK_ROWS = 100_000


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Sequence[str]
    skipped_lines: int
    remark: str = ""


def read_delimited(text: bytes, wanted: Wanted) -> RawTable:
    head = text[: 1 << 20].decode(errors="ignore").split("\n")[:MOST_TITLE_LINES]
    layout = _find_layout([line.rstrip("\r") for line in head], wanted)
    chosen = wanted.resolve(layout.header)
    if layout.separator == COLONS:
        text = text.replace(b"::", COLONS.encode())
    start = 0
    for _ in range(layout.skipped_lines):
        start = text.find(b"\n", start) + 1 or len(text)
    body = Body(text, start, layout, wanted)
    cells = body.read_quickly(list(chosen.values())) or body.read_carefully(list(chosen.values()))
    columns = {
        role: Column(layout.header[at].strip(), column, body.place)
        for (role, at), column in zip(chosen.items(), cells, strict=True)
    }
    return RawTable(columns, layout.remark)


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("::", COLONS) if separator == COLONS else line
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _find_layout(lines: Sequence[str], wanted: Wanted) -> Layout:
    filled = [(number, line) for number, line in enumerate(lines) if line.strip()]
    if not filled:
        raise wanted.error("it is empty")
    # The header is the line that names the most roles. A title may name some too, between spaces.
    best, most = None, 0.0
    for (number, line), separator in itertools.product(filled, SEPARATORS):
        names = _split(line, separator)
        by_name = [role for role, flag in wanted.flags.items() if not (flag or "").isdecimal()]
        found = float(sum(bool(wanted.matches(role, names)) for role in by_name))
        if separator == " " and any(mark in lines[-2:][0] for mark in (",", "\t", ";", "|", "::")):
            continue
        if found > most and len(names) > 1:
            titles = sum(earlier < number for earlier, _ in filled)
            remark = f"; {titles} line(s) above the header skipped" * bool(titles)
            best, most = Layout(separator, names, number + 1, remark), found
    if best:
        return best
    number, line = filled[0]
    separator = max(SEPARATORS[:-1], key=lambda candidate: len(_split(line, candidate)))
    if len(_split(line, separator)) == 1:
        separator = " "
    first = _split(line, separator)
    numbered = [str(position) for position in range(1, len(first) + 1)]
    if separator == COLONS:
        return Layout(
            separator, [*COLONS_HEADER, *numbered[4:]][: len(first)], number, "; no header"
        )
    if any(NUMBER.fullmatch(cell) for cell in first):
        if not wanted.by_number_only:
            flags = ", ".join(f"--{role}-column" for role in wanted.flags)
            raise wanted.error(f"it seems to have no header; give column numbers with {flags}")
        return Layout(separator, numbered, number, "; no header")
    return Layout(separator, first, number + 1, f"; line {number + 1} taken as the header")


@dataclass(frozen=True)
class Body:
    text: bytes
    start: int
    layout: Layout
    wanted: Wanted

    def read_quickly(self, positions: Sequence[int]) -> list[pa.ChunkedArray] | None:
        """With Arrow; None if the rows are ragged or oddly quoted."""
        separator = self.layout.separator
        if (
            separator == " "
            or self.text.count(b'"', self.start) % 2
            or f'{separator} "'.encode() in self.text
        ):
            return None
        blank_row = rb'\n(?:[ \t%s]|"")+(?=\r?\n|\r?\Z)' % re.escape(separator).encode()
        body = memoryview(self.text)[max(self.start - 1, 0) :]
        cleaned = re.sub(blank_row, b"\n", body) if re.search(blank_row, body) else body
        names = [str(position) for position in range(len(self.layout.header))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(cleaned)),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    include_columns=[names[position] for position in positions],
                    column_types=dict.fromkeys(names, pa.string()),
                ),
            )
        except pa.ArrowInvalid:
            return None
        return table.columns

    def read_carefully(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        width = len(self.layout.header)
        blocks: list[list[pa.Array]] = [[] for _ in positions]
        cells: list[list[str]] = [[] for _ in positions]

        def flush() -> None:
            for block, column in zip(blocks, cells, strict=True):
                block.append(pa.array(column, pa.string()))
                column.clear()

        for line, row in self._rows():
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise self.wanted.error(
                    f"line {line} has {len(row)} fields, and the header has {width}; a value that "
                    "holds the separator, such as a decimal comma, needs quotes"
                )
            for column, position in zip(cells, positions, strict=True):
                column.append(row[position] if position < len(row) else "")
            if len(cells[0]) == BLOCK_ROWS:
                flush()
        flush()
        return [pa.chunked_array(block) for block in blocks]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        stream = io.BytesIO(self.text)
        stream.seek(self.start)
        lines = io.TextIOWrapper(stream, "utf-8", newline="")
        reader = csv.reader(
            lines, delimiter=self.layout.separator, skipinitialspace=True, strict=True
        )
        line = self.layout.skipped_lines + 1
        try:
            for row in reader:
                if "".join(row).strip():
                    yield line, row
                line = self.layout.skipped_lines + reader.line_num + 1
        except csv.Error as error:
            raise self.wanted.error(f"line {line} has a stray quote ({error})") from None

    def place(self, row: int) -> str:
        line, _ = next(itertools.islice(self._rows(), row, None), ("?", []))
        return f"{self.wanted.file}, line {line}"
