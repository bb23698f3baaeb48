"""A user's log or trace as bags: all `ids`, table by table, and `lengths` as `[tables, bags]`."""

import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pt2bench.data import draws, packed
from pt2bench.data.grouping import stable_order
from pt2bench.data.handover import Arrays, read_once
from pt2bench.errors import InputError, first_lines


def bags_of(case: Any) -> Arrays:
    """Read the `data` of a case that also has the flags for its columns and its format."""
    flags = {"user": case.user_column, "item": case.item_column}
    hints = {
        "header": case.header,
        "quotes": case.quotes,
        "encoding": case.encoding,
        "bag_in_cell": case.bag_in_cell,
    }
    return read_once(read, str(case.data), flags, hints)


def read(path: Path, flags: Mapping[str, str | None], hints: Mapping[str, Any]) -> Arrays:
    if packed.is_trace(path):
        ids, lengths, summary = _trace(path)
    else:
        ids, lengths, summary = _log(path, flags, hints)
    count, bags = np.shape(lengths)
    sizes = f"{count} table(s) of {bags:,} bags, {sum(map(len, ids)):,} ids"
    empty = np.count_nonzero(lengths == 0)
    if empty:
        sizes += f", {empty:,} empty bag(s)"
    print(f"{summary}; {sizes}", file=sys.stderr)
    return {"ids": np.concatenate(ids, dtype=np.int64), "lengths": lengths.astype(np.int64)}


def _log(
    path: Path, flags: Mapping[str, str | None], hints: Mapping[str, Any]
) -> tuple[list[np.ndarray], np.ndarray, str]:
    from pt2bench.data.logs import read_log

    log = read_log(path, flags, **hints)
    tables = log.items
    user = log.columns.get("user")
    summary = log.summary
    if not any(len(table.ids) for table in tables):
        raise InputError("every item cell is empty")
    is_plain_column = len(tables) == 1 and not tables[0].are_bags
    # A column with gaps, chosen by a flag, is a feature such as Criteo's, which has no user.
    is_chosen_feature = bool(flags["item"]) and len(tables[0].ids) < log.rows
    if user is None and is_plain_column and not is_chosen_feature:
        raise InputError(
            "no user column; name one with --user-column NAME or NUMBER, or make each row a bag "
            "with --bag-in-cell true"
        )
    if user is None or any(table.are_bags for table in tables):
        user = np.arange(log.rows)
        summary += "; each row is a bag"
    ids = [table.ids[stable_order(user[table.rows])] for table in tables]
    lengths = [np.bincount(user[table.rows], minlength=user.max() + 1) for table in tables]
    return ids, np.stack(lengths), summary


def _trace(path: Path) -> tuple[list[np.ndarray], np.ndarray, str]:
    """Read `(indices, offsets, lengths)`, as in Meta's dlrm_datasets, and renumber the ids."""
    import torch

    with packed.opened(path) as stream:
        data = io.BytesIO()
        data.writelines(packed.blocks_of(stream))
    data.seek(0)
    try:
        indices, offsets, lengths = (
            tensor.numpy() for tensor in torch.load(data, map_location="cpu", weights_only=True)
        )
    except Exception as error:
        cause = "it holds other objects" if "weights_only" in str(error) else first_lines(error, 1)
        raise InputError(f"it is not a trace of (indices, offsets, lengths): {cause}") from None
    problem = _trace_problem(indices, offsets, lengths)
    if problem:
        raise InputError(problem)

    bags = lengths.shape[1]
    table_starts = offsets[bags:-1:bags]
    tables = []
    for ids in np.split(indices, table_starts):
        _, ids_without_gaps = np.unique(ids, return_inverse=True)
        tables.append(ids_without_gaps)
    return tables, lengths, path.name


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
