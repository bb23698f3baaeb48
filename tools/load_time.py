"""The time and memory that `--data` takes to turn a made-up log into arrays, in a new process.

Usage: python tools/load_time.py [ROWS ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROWS_A_USER = 20
REPEATS = 3
FORMS = [
    ("csv", "integer"),
    ("csv", "text"),
    ("parquet", "integer"),
    ("parquet", "text"),
    ("jsonl", "integer"),
]
# 64-bit ids in random order, and scores of 17 digits.
MAKE = """COPY (
    SELECT {prefix}hash(hash(n) % {users}) AS user_id,
        {prefix}hash(hash(n, 1) % 1000000) AS item_id,
        (hash(n, 2) % 4 = 0)::INT AS label, hash(n, 3) / 2 ** 64 AS score
    FROM range({rows}) t(n)
) TO '{file}'"""
LOAD = """
import resource, sys
from pt2bench.registry import load_scenario
scenario = load_scenario(sys.argv[1])
scenario.prepared(scenario.case_type(data=sys.argv[2]))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def run(code: str, *arguments: object) -> str:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def load(scenario: str, file: Path) -> tuple[float, float]:
    """Load a file once. Return the seconds, with Python's start, and the peak resident GiB."""
    began = time.monotonic()
    peak_kib = int(run(LOAD, scenario, file))
    return time.monotonic() - began, peak_kib / 2**20


def measure(rows: int, suffix: str, ids: str) -> str:
    """Make one log, load it in each scenario, and return a line of figures."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"log.{suffix}")
        prefix = "'x' || " if ids == "text" else ""
        query = MAKE.format(prefix=prefix, rows=rows, users=rows // ROWS_A_USER, file=file)
        run("import duckdb, sys; duckdb.sql(sys.argv[1])", query)

        size_mib = file.stat().st_size // 2**20
        cells = [f"{rows:>11,} rows, {suffix:<7} {ids:<7} {size_mib:>5} MiB"]
        for scenario in ("gauc", "jagged-embedding"):
            loads = [load(scenario, file) for _ in range(REPEATS)]
            typical_seconds = median(seconds for seconds, _ in loads)
            highest_peak = max(peak for _, peak in loads)
            cells.append(f"{scenario} {typical_seconds:4.1f} s, {highest_peak:.2f} GiB")
    return "; ".join(cells)


def main() -> None:
    for rows in map(int, sys.argv[1:] or [2_500_000, 10_000_000, 20_000_000]):
        for suffix, ids in FORMS:
            print(measure(rows, suffix, ids), flush=True)


if __name__ == "__main__":
    main()
