"""Stored runs as pandas tables."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pt2bench.results.rows import KEYS
from pt2bench.results.store import Run, read_runs

if TYPE_CHECKING:
    import pandas as pd

RUN_KEYS = ("created", "commit", "hardware_key", "device", "threads", "timer", "preset")
LIBRARIES = ("torch", "triton", "fbgemm", "torchrec")
COUNTS = ("graphs", "recompiles", "graph_breaks", "peak_bytes")


def load_results(directory: str | os.PathLike[str] = "results") -> pd.DataFrame:
    """One line for each row of each run at or under `directory`, with its run's facts beside it."""
    return to_frame(read_runs(Path(directory)))


def to_frame(runs: Iterable[Run]) -> pd.DataFrame:
    import pandas as pd

    records = []
    for run in runs:
        facts = {"run": run.id, "finished": run.wall_s is not None}
        facts |= {key: run.manifest.get(key) for key in RUN_KEYS}
        facts |= {name: run.manifest["versions"].get(name) for name in LIBRARIES}
        records += [row.to_dict() | facts for row in run.rows]
    frame = pd.DataFrame(records, columns=[*KEYS, "run", "finished", *RUN_KEYS, *LIBRARIES])
    frame["created"] = pd.to_datetime(frame["created"], utc=True, format="ISO8601")
    figures = [key for key in KEYS if key.endswith("_s") or key.startswith("speedup")]
    return frame.astype(dict.fromkeys(figures, "float64") | dict.fromkeys(COUNTS, "Int64"))
