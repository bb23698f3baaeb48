"""What a session keeps of each comparison, in a form that can pass between processes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from pt2bench.results.manifest import Manifest
from pt2bench.results.rows import Row


@dataclass(frozen=True)
class Record:
    name: str
    summary: list[str]
    """Its lines in the summary at the end of the session."""
    manifest: Manifest
    rows: list[Row]
    samples: dict[str, list[list[float]]]
    """By row name, the times of each process."""
    wall_s: dict[str, float]
    is_stored: bool
    """Whether the call gave its own `results=`."""

    def encoded(self) -> str:
        return json.dumps(msgspec.to_builtins(self))


def decoded(texts: Iterable[str]) -> list[Record]:
    """Return the records in the order of their names, which no parallel worker can change."""
    records = [msgspec.convert(json.loads(text), Record) for text in texts]
    return sorted(records, key=lambda record: record.name)
