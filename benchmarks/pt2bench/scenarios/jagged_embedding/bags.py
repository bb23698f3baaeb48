"""Bags of ids for embedding tables, as arrays: drawn at random, or read from a log or a trace."""

import functools
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pt2bench.data import draws
from pt2bench.errors import InputError, first_lines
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
    return _read(case.data, case.user_column, case.item_column)


@functools.lru_cache(maxsize=1)
def _read(path: str, user_column: str | None, item_column: str | None) -> list[TableBags]:
    from pt2bench.data.logs import files, read_log

    if files.kind_of(path) == "trace":
        return _read_trace(path)
    log = read_log(path, {"user": user_column, "item": item_column})
    print(log.summary, file=sys.stderr)
    user, item = log.columns["user"], log.columns["item"]
    return [TableBags(item[np.argsort(user, kind="stable")].astype(np.int64), np.bincount(user))]


def _read_trace(path: str) -> list[TableBags]:
    """`(indices, offsets, lengths)` as in Meta's dlrm_datasets. Ids are renumbered without gaps."""
    import torch

    from pt2bench.data.logs import files

    files.refuse_if_too_big(path, 3 * files.unpacked_size(path))
    with files.opened(path) as stream:
        data = io.BytesIO(stream.read())
    try:
        indices, offsets, lengths = (
            tensor.numpy() for tensor in torch.load(data, map_location="cpu", weights_only=True)
        )
    except Exception as error:
        cause = "it holds other objects" if "weights_only" in str(error) else first_lines(error, 1)
        raise InputError(f"{path} is not a trace of (indices, offsets, lengths): {cause}") from None
    if problem := _trace_problem(indices, offsets, lengths):
        raise InputError(f"{path}: {problem}")
    count, bags = lengths.shape
    print(
        f"{Path(path).name}: {count} tables, {bags:,} bags each, {len(indices):,} ids",
        file=sys.stderr,
    )
    return [
        TableBags(np.unique(ids, return_inverse=True)[1], lengths[table].astype(np.int64))
        for table, ids in enumerate(np.split(indices, offsets[bags:-1:bags]))
    ]


def _trace_problem(indices: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> str | None:
    if any(array.dtype.kind not in "iu" for array in (indices, offsets, lengths)):
        return "indices, offsets and lengths must be integers"
    if indices.ndim != 1 or lengths.ndim != 2 or not lengths.size:
        return "indices must be a vector, and lengths [tables, batch]"
    if (lengths < 0).any() or (indices < 0).any():
        return "an id or a length is negative"
    if not np.array_equal(offsets, draws.offsets_of(lengths.ravel())):
        return "offsets must be the running sum of lengths, with tables × batch + 1 entries"
    if offsets[-1] != len(indices):
        return f"offsets end at {offsets[-1]}, but there are {len(indices)} ids"
    return None
