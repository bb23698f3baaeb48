"""The tables' memory: the same rows, on the same size of page, in every variant."""

import contextlib
import itertools
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

from pt2bench.data import shared
from pt2bench.scenario import current_device
from pt2bench.scenarios.jagged_embedding.case import Case, shares_tables

PATTERN_ROWS = 1021


def packed(case: Case) -> list[int]:
    """Where each table starts, and the last ends, with no gaps."""
    return list(itertools.accumulate((rows * case.dim for rows in case.table_rows), initial=0))


def tables_in(weights: Tensor, case: Case, starts: Sequence[int] | None = None) -> list[Tensor]:
    places = zip(starts or packed(case), case.table_rows, strict=False)
    return [weights[at : at + rows * case.dim].view(rows, case.dim) for at, rows in places]


def filled(case: Case, starts: Sequence[int] | None = None, huge: bool = False) -> Tensor:
    """All tables in one flat tensor. Where nothing writes to them, every worker maps one copy."""
    starts, dtype = starts or packed(case), getattr(torch, case.dtype)

    def fill(weights: Tensor) -> Tensor:
        _fill(tables_in(weights, case, starts))
        return weights

    if current_device() != "cpu":
        return fill(torch.zeros(starts[-1], dtype=dtype, device=current_device()))
    if shared.is_offered() and case.pages == "small" and starts == packed(case):
        if shares_tables(case):
            return shared.read_only(starts[-1], dtype, fill)
        return fill(shared.borrowed(starts[-1], dtype))
    memory = mmap.mmap(-1, starts[-1] * dtype.itemsize, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # A kernel without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE if huge or case.pages == "huge" else mmap.MADV_NOHUGEPAGE)
    return fill(torch.frombuffer(memory, dtype=dtype))


def _fill(tables: Sequence[Tensor]) -> None:
    """The same distinct rows in every variant, made quickly as sums of two small random sets."""
    generator = torch.Generator().manual_seed(0)
    for table in tables:
        rows, dim = table.shape
        whole, rest = divmod(rows, PATTERN_ROWS)
        within = (torch.rand(min(rows, PATTERN_ROWS), dim, generator=generator) - 0.5).to(table)
        across = (torch.rand(whole + 1, 1, dim, generator=generator) - 0.5).to(table)
        if whole:
            torch.add(within, across[:-1], out=table[: rows - rest].view(whole, PATTERN_ROWS, dim))
        torch.add(within[:rest], across[-1], out=table[rows - rest :])
