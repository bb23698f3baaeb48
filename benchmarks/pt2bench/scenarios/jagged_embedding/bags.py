"""Bags of ids for embedding tables, as arrays: drawn at random, or read from a log or a trace."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pt2bench.data import bag_files, draws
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
    """Yield the batches, each with `case.batch` bags for each table."""
    if case.data:
        yield from _batches_of(from_file(case), case.batch)
        return
    rng = np.random.default_rng(case.seed)
    for _ in range(case.batches):
        batch = []
        for rows, mean in zip(case.table_rows, case.table_bags, strict=True):
            lengths = draws.lengths(rng, case.batch, mean, case.lengths)
            ids = draws.ids(rng, int(lengths.sum()), rows, case.zipf)
            batch.append(TableBags(ids, lengths))
        yield batch


def _batches_of(tables: list[TableBags], size: int) -> Iterator[list[TableBags]]:
    all_offsets = [draws.offsets_of(table.lengths) for table in tables]
    bags = min(len(tables[0].lengths), size * MOST_BATCHES_FROM_FILE)
    for first in range(0, bags, size):
        end = min(first + size, bags)
        empty_bags = size - (end - first)  # They fill the last batch.
        batch = []
        for table, offsets in zip(tables, all_offsets, strict=True):
            ids = table.ids[offsets[first] : offsets[end]]
            lengths = np.pad(table.lengths[first:end], (0, empty_bags))
            batch.append(TableBags(ids, lengths))
        yield batch


def from_file(case: Case) -> list[TableBags]:
    arrays = bag_files.bags_of(case)
    table_ends = arrays["lengths"].sum(1).cumsum()
    ids_by_table = np.split(arrays["ids"], table_ends[:-1])
    return [
        TableBags(ids, lengths)
        for ids, lengths in zip(ids_by_table, arrays["lengths"], strict=True)
    ]
