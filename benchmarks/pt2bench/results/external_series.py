"""A series of figures from another tool: a pyperf file, or a CSV."""

import csv
import math
from pathlib import Path

from pt2bench.errors import InputError, first_lines


def read_series(file: Path) -> dict[str, list[float]]:
    """Read each series, by name. A CSV has one: its column `value`, or else its last column."""
    try:
        if file.name.endswith((".json", ".json.gz")):
            import pyperf

            suite = pyperf.BenchmarkSuite.load(str(file))
            return {bench.get_name(): list(bench.get_values()) for bench in suite}
        with file.open(encoding="utf-8-sig", newline="") as stream:
            header, *rows = csv.reader(stream)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"cannot read a series from {file}: {first_lines(error)}") from error
    column = header.index("value") if "value" in header else len(header) - 1
    values = []
    for line, row in enumerate(rows, 2):
        if not row:
            continue
        try:
            value = float(row[column])
        except (ValueError, IndexError):
            value = math.nan
        if not 0 < value < math.inf:
            raise InputError(f"{file}, line {line}: expected a number above 0")
        values.append(value)
    return {header[column]: values}
