"""What is checked of each step, and the right answer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.jagged_embedding import weights
from pt2bench.scenarios.jagged_embedding.batches import Batch, OneTable
from pt2bench.scenarios.jagged_embedding.case import EPS, LEARNING_RATE, SCALE_AND_BIAS_BYTES, Case

ROWS_AT_ONCE = 1 << 14


def checked(case: Case, step: Step, tables: Sequence[Tensor]) -> Observed:
    """Have a step's output checked and, after an update, a checksum of each row of each table."""
    generator = torch.Generator().manual_seed(1)
    factors = torch.rand(max(case.table_dims), generator=generator) + 0.5
    factors = factors.to(current_device())

    def answer(pooled: Tensor) -> dict[str, Tensor]:
        if case.step == "forward":
            return {"pooled": pooled}
        checksums = []
        for table in tables:
            for rows in table.split(ROWS_AT_ONCE):
                checksums.append(rows.float() @ factors[: rows.shape[1]])
        return {"pooled": pooled, "weights": torch.cat(checksums)}

    return Observed(step, answer)


def _in_float64(rows: Tensor, bits: int) -> Tensor:
    """Decode rows. A quantised one is a float16 scale, a float16 bias, and then its codes."""
    if not bits:
        return rows.double()
    header = rows[:, :SCALE_AND_BIAS_BYTES].flatten().clone()
    scale, bias = header.view(torch.float16).view(-1, 2, 1).double().unbind(1)
    codes = rows[:, SCALE_AND_BIAS_BYTES:]
    if bits == 4:  # Two codes a byte, the low one first.
        codes = torch.stack([codes % 16, codes // 16], 2).flatten(1)
    return scale * codes + bias


def _bag_of_each_id(bags: OneTable) -> Tensor:
    return torch.repeat_interleave(bags.offsets.diff())


def _scaled(case: Case, bags: OneTable, rows: Tensor) -> Tensor:
    """Scale each id's row by its share in its bag."""
    if case.pooling == "mean":
        lengths = bags.offsets.diff()
        share = 1 / lengths[_bag_of_each_id(bags)].double()
        return rows * share[:, None]
    if bags.weights is not None:
        return rows * bags.weights[:, None]
    return rows


def _lookup(case: Case, table: Tensor, bags: OneTable) -> Tensor:
    rows = _scaled(case, bags, _in_float64(table[bags.ids], case.bits))
    pooled = rows.new_zeros(len(bags.offsets) - 1, rows.shape[1])
    pooled.index_add_(0, _bag_of_each_id(bags), rows)
    return pooled.float()


def _update(case: Case, table: Tensor, momentum: Tensor, bags: OneTable, gradient: Tensor) -> None:
    by_id = _scaled(case, bags, gradient.double()[_bag_of_each_id(bags)])
    rows, slot = bags.ids.unique(return_inverse=True)
    change = by_id.new_zeros(len(rows), by_id.shape[1])
    change.index_add_(0, slot, by_id)
    if case.step == "adagrad":
        momentum[rows] += (change * change).mean(1)
        change /= momentum[rows, None].sqrt() + EPS
    table[rows] = (table[rows].double() - LEARNING_RATE * change).to(table.dtype)


def float64(case: Case) -> Step:
    """Build the reference: gather, scale and add in float64, and round only to store a row."""
    # It is not timed, so it may have huge pages when the variants do not.
    tables = weights.tables_in(weights.filled(case, huge=True), case)
    momenta = [table.new_zeros(len(table), dtype=torch.float64) for table in tables]

    def step(batch: Batch) -> Tensor:
        pooled = []
        for table, bags in zip(tables, batch.by_table, strict=True):
            pooled.append(_lookup(case, table, bags))
        if batch.gradient is not None:
            gradients = batch.gradient.split(case.table_dims, 1)
            for number, bags in enumerate(batch.by_table):
                _update(case, tables[number], momenta[number], bags, gradients[number])
        return torch.cat(pooled, 1)

    return checked(case, step, tables)
