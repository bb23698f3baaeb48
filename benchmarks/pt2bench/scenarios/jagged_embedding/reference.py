"""What is checked of each step, and the right answer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.jagged_embedding import weights
from pt2bench.scenarios.jagged_embedding.batches import Batch, OneTable
from pt2bench.scenarios.jagged_embedding.case import EPS, LEARNING_RATE, SCALE_AND_BIAS_BYTES, Case


def checked(case: Case, step: Step, tables: Sequence[Tensor]) -> Observed:
    """Checks every row of every table after an update, through its product with a fixed vector."""
    probe = torch.rand(max(case.table_dims), generator=torch.Generator().manual_seed(1)) + 0.5
    probe = probe.to(current_device())

    def answer(pooled: Tensor) -> dict[str, Tensor]:
        if case.step == "forward":
            return {"pooled": pooled}
        parts = (part for table in tables for part in table.split(1 << 14))
        sketches = [part.float() @ probe[: part.shape[1]] for part in parts]
        return {"pooled": pooled, "weights": torch.cat(sketches)}

    return Observed(step, answer)


def _in_float64(rows: Tensor, bits: int) -> Tensor:
    if not bits:
        return rows.double()
    header, codes = rows[:, :SCALE_AND_BIAS_BYTES], rows[:, SCALE_AND_BIAS_BYTES:]
    scale, bias = header.flatten().clone().view(torch.float16).view(-1, 2, 1).double().unbind(1)
    if bits == 4:
        codes = torch.stack([codes % 16, codes // 16], 2).flatten(1)
    return scale * codes + bias


def float64(case: Case) -> Step:
    """The definition: gather, scale and add in float64, and round only to store a row."""
    tables = weights.tables_in(weights.filled(case, huge=True), case)  # It is not timed.
    momenta = [table.new_zeros(len(table), dtype=torch.float64) for table in tables]

    def one_table(number: int, bags: OneTable, gradient: Tensor | None) -> Tensor:
        table, dim, lengths = tables[number], case.table_dims[number], bags.offsets.diff()
        bag = torch.repeat_interleave(lengths)
        scale = 1 / lengths[bag].double() if case.pooling == "mean" else bags.weights
        scaled: Any = (lambda rows: rows) if scale is None else (lambda rows: rows * scale[:, None])
        pooled = table.new_zeros(len(lengths), dim, dtype=torch.float64)
        pooled.index_add_(0, bag, scaled(_in_float64(table[bags.ids], case.bits)))
        if gradient is not None:
            rows, slot = bags.ids.unique(return_inverse=True)
            of_bags = gradient.split(case.table_dims, 1)[number].double()
            change = pooled.new_zeros(len(rows), dim).index_add_(0, slot, scaled(of_bags[bag]))
            if case.step == "adagrad":
                momenta[number][rows] += (change * change).mean(1)
                change /= momenta[number][rows, None].sqrt() + EPS
            table[rows] = (table[rows].double() - LEARNING_RATE * change).to(table.dtype)
        return pooled.float()

    def step(batch: Batch) -> Tensor:
        return torch.cat(
            [one_table(*pair, batch.gradient) for pair in enumerate(batch.by_table)], 1
        )

    return checked(case, step, tables)
