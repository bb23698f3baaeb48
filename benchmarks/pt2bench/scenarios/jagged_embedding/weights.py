"""The tables' memory: the same rows, on the same size of page, in every variant."""

import contextlib
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

from pt2bench.data import shared
from pt2bench.errors import Unsupported
from pt2bench.scenario import current_device
from pt2bench.scenarios.jagged_embedding.case import SCALE_AND_BIAS_BYTES, Case

PATTERN_ROWS = 1021
QUANTIZED_TABLE_ALIGNMENT = 128


def dtype_of(case: Case) -> torch.dtype:
    return torch.uint8 if case.bits else getattr(torch, case.dtype)


def _shapes(case: Case) -> list[tuple[int, int]]:
    """Return each table's rows, and the elements in a row. Those of a quantised row are bytes."""
    sizes = map(case.row_bytes, case.table_dims) if case.bits else case.table_dims
    return list(zip(case.table_rows, sizes, strict=True))


def packed(case: Case) -> list[int]:
    """Return where each table starts, and where the last ends, in fbgemm's layout."""
    alignment = QUANTIZED_TABLE_ALIGNMENT if case.bits else 1
    starts = [0]
    for rows, row_size in _shapes(case):
        end = starts[-1] + rows * row_size
        padding = -end % alignment
        starts.append(end + padding)
    return starts


def tables_in(weights: Tensor, case: Case, starts: Sequence[int] | None = None) -> list[Tensor]:
    """Return a view of each table in a flat tensor."""
    starts = starts or packed(case)
    tables = []
    for start, (rows, row_size) in zip(starts, _shapes(case), strict=False):
        tables.append(weights[start : start + rows * row_size].view(rows, row_size))
    return tables


def filled(case: Case, starts: Sequence[int] | None = None, huge: bool = False) -> Tensor:
    """Return all tables in one flat tensor. On small pages, all variants share one copy."""
    if case.bits and case.step != "forward":
        raise Unsupported(f"{case.dtype} tables cannot be trained; use --step forward")
    if case.bits == 4 and any(dim % 2 for dim in case.table_dims):
        raise Unsupported("int4 tables need even dims")
    starts = starts or packed(case)
    elements = starts[-1]
    dtype = dtype_of(case)

    def fill(weights: Tensor) -> Tensor:
        tables = tables_in(weights, case, starts)
        if case.bits:
            _fill_quantized(tables)
        else:
            _fill(tables)
        return weights

    if current_device() != "cpu":
        return fill(torch.zeros(elements, dtype=dtype, device=current_device()))
    if shared.is_offered() and case.pages == "small" and starts == packed(case):
        if case.step == "forward":
            return shared.read_only(elements, dtype, fill)
        # The reference must train its own copy: it can run again in the middle of a check.
        if not huge:
            return fill(shared.writable(elements, dtype))
    memory = mmap.mmap(-1, elements * dtype.itemsize, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # A kernel without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE if huge or case.pages == "huge" else mmap.MADV_NOHUGEPAGE)
    return fill(torch.frombuffer(memory, dtype=dtype))


def _fill(tables: Sequence[Tensor]) -> None:
    """Write distinct rows, the same in every variant, as sums of two small random sets."""
    generator = torch.Generator().manual_seed(0)
    for table in tables:
        rows, dim = table.shape
        whole, rest = divmod(rows, PATTERN_ROWS)
        within = (torch.rand(min(rows, PATTERN_ROWS), dim, generator=generator) - 0.5).to(table)
        across = (torch.rand(whole + 1, 1, dim, generator=generator) - 0.5).to(table)
        if whole:
            torch.add(within, across[:-1], out=table[: rows - rest].view(whole, PATTERN_ROWS, dim))
        torch.add(within[:rest], across[-1], out=table[rows - rest :])


def _fill_quantized(tables: Sequence[Tensor]) -> None:
    """Write codes that repeat now and then, with a random scale and bias for each row."""
    generator = torch.Generator().manual_seed(0)
    for table in tables:
        shape = (PATTERN_ROWS, table.shape[1])
        pattern = torch.randint(256, shape, generator=generator, dtype=torch.uint8).to(table.device)
        for part in table.split(PATTERN_ROWS):
            part.copy_(pattern[: len(part)])
        header = (torch.rand(len(table), 2, generator=generator) + 1) * torch.tensor([2**-8, -0.25])
        table[:, :SCALE_AND_BIAS_BYTES] = header.half().view(torch.uint8)
