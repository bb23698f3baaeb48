"""Reads users' interaction logs, however they were saved. No row is dropped or guessed at."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pt2bench.data.logs import files, values
from pt2bench.data.logs.columns import Wanted
from pt2bench.data.logs.delimited import read_delimited
from pt2bench.data.logs.records import read_json_lines, read_parquet

PARSERS = {
    "user": values.ids,
    "item": values.ids,
    "label": values.labels,
    "score": values.numbers,
    "weight": values.weights,
}


@dataclass(frozen=True)
class Log:
    columns: dict[str, np.ndarray]
    """By role. Ids are renumbered from 0 in order of first appearance."""
    summary: str


def read_log(path: str, flags: Mapping[str, str | None]) -> Log:
    """`flags` has the roles to read, each with the column that the user named for it, if any."""
    wanted = Wanted(Path(path).name, flags)
    kind = files.kind_of(path)
    if kind == "parquet":
        table = read_parquet(path, wanted)
    else:
        text = files.read_text(path)
        is_json = text[:1000].lstrip().startswith(b"{")
        table = (read_json_lines if is_json else read_delimited)(text, wanted)
    if not (rows := len(table.columns["user"].cells)):
        raise wanted.error("it has no data rows")
    chosen = ", ".join(f"{role} = '{column.name}'" for role, column in table.columns.items())
    parsed = {role: PARSERS[role](table.columns.pop(role)) for role in list(table.columns)}
    return Log(parsed, f"{wanted.file}: {rows:,} rows; {chosen}{table.remark}")
