"""Finds the line of a row in a delimited file. It reads the file again, so only errors use it."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pt2bench.data.logs import text
from pt2bench.data.logs.layout import Layout, for_csv_module
from pt2bench.data.logs.request import Request

DIALECTS: dict[str, dict[str, Any]] = {
    "standard": {},
    "backslash": {"escapechar": "\\", "doublequote": False},
    "none": {"quoting": csv.QUOTE_NONE},
}


@dataclass(frozen=True)
class LineNumbers:
    """A record is a row or an empty line below the header, and may span several lines."""

    file: Path
    layout: Layout
    request: Request

    def of_row(self, row: int) -> str:
        lines = (line for line, cells in self._records() if "".join(cells).strip())
        return self._pick(lines, row)

    def of_record(self, record: int) -> str:
        return self._pick((line for line, _cells in self._records()), record)

    def of_last_record(self) -> str:
        return f"line {max(line for line, _cells in self._records())}"

    def _pick(self, lines: Iterator[int], index: int) -> str:
        line = next(itertools.islice(lines, index, None), None)
        return f"row {index + 1}" if line is None else f"line {line}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each record's first line and its cells."""
        separator = self.layout.separator
        above = self.layout.lines_above
        body = itertools.islice(text.lines_of(self.file, self.request.encoding), above, None)
        reader = csv.reader(
            (for_csv_module(line, separator) for line in body),
            delimiter=for_csv_module(separator, separator),
            skipinitialspace=True,
            **DIALECTS[self.request.quotes or "standard"],
        )
        first_line = above + 1
        for cells in reader:
            yield first_line, cells
            first_line = above + reader.line_num + 1
