"""A series of figures from another tool: a pyperf file, or a CSV."""

import csv
import math
from pathlib import Path

from pt2bench.errors import InputError, first_lines


def read_series(file: Path) -> dict[str, list[float]]:
    """By name. Of a CSV, it is the column `value`, or else the last one."""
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
            values.append(float(row[column]))
            if not 0 < values[-1] < math.inf:
                raise ValueError
        except (ValueError, IndexError):
            raise InputError(f"{file}, line {line}: expected a number above 0") from None
    return {header[column]: values}
