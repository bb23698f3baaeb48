"""Bags of ids for embedding tables, as arrays: drawn at random, or read from a log or a trace."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pt2bench.data import draws
from pt2bench.data.handover import read_once
from pt2bench.scenarios.jagged_embedding import sources
from pt2bench.scenarios.jagged_embedding.case import Case

MOST_BATCHES_FROM_FILE = 256


@dataclass(frozen=True)
class TableBags:
    ids: np.ndarray
    lengths: np.ndarray

    @property
    def rows(self) -> int:
        return int(self.ids.max(initial=0)) + 1


def stream(case: Case) -> Iterator[list[TableBags]]:
    """Each batch has `case.batch` bags for each table."""
    if case.data:
        yield from _batches_of(from_file(case), case.batch)
        return
    rng = np.random.default_rng(case.seed)
    for _ in range(case.batches):
        batch = []
        for rows, mean in zip(case.table_rows, case.table_bags, strict=True):
            lengths = draws.lengths(rng, case.batch, mean, case.lengths)
            batch.append(TableBags(draws.ids(rng, int(lengths.sum()), rows, case.zipf), lengths))
        yield batch


def _batches_of(tables: list[TableBags], size: int) -> Iterator[list[TableBags]]:
    offsets = [draws.offsets_of(table.lengths) for table in tables]
    bags = len(tables[0].lengths)
    for first in range(0, bags, size)[:MOST_BATCHES_FROM_FILE]:
        last = min(first + size, bags)
        yield [  # Empty bags fill the last batch.
            TableBags(
                t.ids[at[first] : at[last]], np.pad(t.lengths[first:last], (0, first + size - last))
            )
            for t, at in zip(tables, offsets, strict=True)
        ]


def from_file(case: Case) -> list[TableBags]:
    flags = {"user": case.user_column, "item": case.item_column}
    hints = {
        "header": case.header,
        "quotes": case.quotes,
        "encoding": case.encoding,
        "bag_in_cell": case.bag_in_cell,
    }
    arrays = read_once(sources.read, str(case.data), flags, hints)
    ends = arrays["lengths"].sum(1).cumsum()
    return list(map(TableBags, np.split(arrays["ids"], ends[:-1]), arrays["lengths"]))
