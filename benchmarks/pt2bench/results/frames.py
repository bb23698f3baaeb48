"""Stored runs as pandas tables."""

from collections.abc import Iterable

import pandas as pd

from pt2bench.results.rows import KEYS
from pt2bench.results.store import Run

RUN_KEYS = ("created", "commit", "hardware_key", "device", "threads", "timer", "preset")
LIBRARIES = ("torch", "triton", "fbgemm", "torchrec")
COUNTS = ("graphs", "recompiles", "graph_breaks", "peak_bytes")


def to_frame(runs: Iterable[Run]) -> pd.DataFrame:
    records = []
    for run in runs:
        facts = {"run": run.id, "finished": run.wall_s is not None}
        facts |= {key: getattr(run.manifest, key) for key in RUN_KEYS}
        facts |= {name: run.manifest.versions.get(name) for name in LIBRARIES}
        records += [row.to_dict() | facts for row in run.rows]
    frame = pd.DataFrame(records, columns=[*KEYS, "run", "finished", *RUN_KEYS, *LIBRARIES])
    frame["created"] = pd.to_datetime(frame["created"], utc=True, format="ISO8601")
    figures = [key for key in KEYS if key.endswith("_s") or key.startswith("speedup")]
    return frame.astype(dict.fromkeys(figures, "float64") | dict.fromkeys(COUNTS, "Int64"))
