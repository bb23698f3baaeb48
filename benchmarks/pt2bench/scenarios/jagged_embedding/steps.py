"""The ways to look up and update embedding tables that `jagged-embedding` times."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench.data import draws
from pt2bench.errors import Unsupported
from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.jagged_embedding import bags, weights
from pt2bench.scenarios.jagged_embedding.case import Case
from pt2bench_kernels import TableBatchedEmbeddingBag

# Large enough that one missed update is far outside every dtype's tolerance.
LEARNING_RATE = 0.125
EPS = 1e-8
UNEQUAL_PAGES = "its tables alone are on huge pages, so these are not equal terms"


class OneTable(NamedTuple):
    ids: Tensor
    offsets: Tensor
    weights: Tensor | None


class Batch(NamedTuple):
    """The same bags in the layout that each library wants, so that none pays to convert them."""

    indices: Tensor
    offsets: Tensor
    weights: Tensor | None
    by_table: list[OneTable]
    gradient: Tensor | None


def stream(case: Case) -> Iterator[Batch]:
    dtype = getattr(torch, case.dtype)
    width = len(case.table_rows) * case.dim
    for tables in bags.stream(case):
        by_table = []
        for table in tables:
            # Exact in bfloat16, because ATen takes them in the table's dtype.
            drawn = (torch.rand(len(table.ids)) + 0.5).bfloat16().to(dtype)
            offsets = torch.from_numpy(draws.offsets_of(table.lengths))
            weighted = drawn if case.pooling == "weighted" else None
            by_table.append(OneTable(torch.tensor(table.ids), offsets, weighted))
        given = [table.weights.float() for table in by_table if table.weights is not None]
        yield Batch(
            indices=torch.cat([table.ids for table in by_table]),
            offsets=torch.from_numpy(draws.offsets_of(np.concatenate([t.lengths for t in tables]))),
            weights=torch.cat(given) if given else None,
            by_table=by_table,
            gradient=None if case.step == "forward" else torch.randn(case.batch, width),
        )


def bytes_moved(case: Case, batch: Batch) -> int:
    """Each id and its row in, the pooled rows out; an update reads and writes each distinct row."""
    row = case.dim * getattr(torch, case.dtype).itemsize
    per_id = row + 8 + (0 if batch.weights is None else 4)
    pooled = (len(batch.offsets) - 1) * case.dim * 4
    total = len(batch.indices) * per_id + batch.offsets.nbytes + pooled
    if case.step != "forward":
        distinct = sum(len(table.ids.unique()) for table in batch.by_table)
        total += pooled + 2 * distinct * (row + (4 if case.step == "adagrad" else 0))
    return total


def _observed(case: Case, step: Step, tables: Sequence[Tensor]) -> Observed:
    """Checks every row of every table after an update, through its product with a fixed vector."""
    probe = torch.rand(case.dim, generator=torch.Generator().manual_seed(1)) + 0.5
    probe = probe.to(tables[0].device)

    def answer(pooled: Tensor) -> dict[str, Tensor]:
        if case.step == "forward":
            return {"pooled": pooled}
        sketches = [part.float() @ probe for table in tables for part in table.split(1 << 14)]
        return {"pooled": pooled, "weights": torch.cat(sketches)}

    return Observed(step, answer)


def _mode(case: Case) -> str:
    return "mean" if case.pooling == "mean" else "sum"


def float64(case: Case) -> Step:
    """The definition: gather, scale and add in float64, and round only to store a row."""
    tables = weights.tables_in(weights.filled(case, huge=True), case)  # It is not timed.
    momenta = [table.new_zeros(len(table), dtype=torch.float64) for table in tables]

    def one_table(number: int, bags: OneTable, gradient: Tensor | None) -> Tensor:
        table, lengths = tables[number], bags.offsets.diff()
        bag = torch.repeat_interleave(lengths)
        scale = 1 / lengths[bag].double() if case.pooling == "mean" else bags.weights
        scaled: Any = (lambda rows: rows) if scale is None else (lambda rows: rows * scale[:, None])
        pooled = table.new_zeros(len(lengths), case.dim, dtype=torch.float64)
        pooled.index_add_(0, bag, scaled(table[bags.ids].double()))
        if gradient is not None:
            rows, slot = bags.ids.unique(return_inverse=True)
            of_bags = gradient[:, number * case.dim : (number + 1) * case.dim].double()
            change = pooled.new_zeros(len(rows), case.dim).index_add_(0, slot, scaled(of_bags[bag]))
            if case.step == "adagrad":
                momenta[number][rows] += (change * change).mean(1)
                change /= momenta[number][rows, None].sqrt() + EPS
            table[rows] = (table[rows].double() - LEARNING_RATE * change).to(table.dtype)
        return pooled.float()

    def step(batch: Batch) -> Tensor:
        return torch.cat(
            [one_table(*pair, batch.gradient) for pair in enumerate(batch.by_table)], 1
        )

    return _observed(case, step, tables)


def _fused_step(module: torch.nn.Module) -> Step:
    def step(batch: Batch) -> Tensor:
        with torch.set_grad_enabled(batch.gradient is not None):
            pooled = module(batch.indices, batch.offsets, batch.weights)
        if batch.gradient is not None:
            pooled.backward(batch.gradient)
        return pooled

    return step


def fbgemm(case: Case) -> Step:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    if case.dim % 4:
        raise Unsupported(f"fbgemm needs a dim that is a multiple of 4, not {case.dim}")
    if case.dtype == "bfloat16":
        raise Unsupported("fbgemm trains no bfloat16 tables; use float16 or float32")
    on_cpu = current_device() == "cpu"
    location = tbe.EmbeddingLocation.HOST if on_cpu else tbe.EmbeddingLocation.DEVICE
    compute = tbe.ComputeDevice.CPU if on_cpu else tbe.ComputeDevice.CUDA
    adagrad = case.step == "adagrad"
    module_type = tbe.SplitTableBatchedEmbeddingBagsCodegen
    flat = weights.filled(case)
    takes_buffers = "preallocated_host_buffers" in inspect.signature(module_type).parameters
    module = module_type(
        [(rows, case.dim, location, compute) for rows in case.table_rows],
        weights_precision=tbe.SparseType.from_dtype(getattr(torch, case.dtype)),
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD if adagrad else tbe.OptimType.EXACT_SGD,
        learning_rate=LEARNING_RATE,
        eps=EPS,
        stochastic_rounding=False,
        pooling_mode=tbe.PoolingMode[_mode(case).upper()],
        bounds_check_mode=tbe.BoundsCheckMode.WARNING,  # Its default: every id is checked.
        **({"preallocated_host_buffers": {"weights": flat}} if on_cpu and takes_buffers else {}),
    )
    (module.weights_host if on_cpu else module.weights_dev).data = flat
    return _observed(case, _fused_step(module), module.split_embedding_weights())


def native(case: Case, backend: str = "native") -> Step:
    module = TableBatchedEmbeddingBag(
        [(rows, case.dim) for rows in case.table_rows],
        mode=_mode(case),
        optimizer="adagrad" if case.step == "adagrad" else "sgd",
        learning_rate=LEARNING_RATE,
        eps=EPS,
        dtype=getattr(torch, case.dtype),
        device=current_device(),
        backend=backend,
        initialize=False,
        huge_pages=False,
    )
    starts = [*(int(table.storage_offset()) for table in module.tables()), len(module.weights)]
    module.weights = weights.filled(case, starts, huge=case.pages == "own")
    step = _observed(case, _fused_step(module), module.tables())
    return replace(step, figures=lambda _: {"note": UNEQUAL_PAGES}) if case.pages == "own" else step


def triton(case: Case) -> Step:
    return native(case, "triton")


def _aten_lookup(tables: Sequence[Tensor], by_table: Sequence[OneTable], mode: str) -> Tensor:
    pooled = [
        F.embedding_bag(
            ids, table, offsets, mode=mode, per_sample_weights=scales, include_last_offset=True
        )
        for table, (ids, offsets, scales) in zip(tables, by_table, strict=True)
    ]
    return pooled[0] if len(pooled) == 1 else torch.cat(pooled, 1)


def _aten_update(
    table: Tensor, momentum: Tensor | None, bags: OneTable, gradient: Tensor, mode: str
) -> None:
    lengths = bags.offsets.diff()
    if mode == "mean":
        gradient = gradient / lengths.clamp(min=1)[:, None]
    change = gradient.index_select(
        0, torch.repeat_interleave(lengths, output_size=bags.ids.shape[0])
    )
    if bags.weights is not None:
        change *= bags.weights[:, None]
    if momentum is None and table.dtype == torch.float32:
        table.index_add_(0, bags.ids, change, alpha=-LEARNING_RATE)
        return
    # Adagrad, and rounding to 16 bits, must see the sum for a repeated id.
    rows, slot = bags.ids.unique(return_inverse=True)
    change = change.new_zeros(rows.shape[0], change.shape[1]).index_add_(0, slot, change)
    if momentum is not None:
        momentum.index_add_(0, rows, change.square().mean(1))
        change /= momentum[rows, None].sqrt() + EPS
    updated = table.index_select(0, rows).float().sub_(change, alpha=LEARNING_RATE)
    table.index_copy_(0, rows, updated.to(table.dtype))


def aten(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Step:
    tables = weights.tables_in(weights.filled(case), case)
    adagrad = case.step == "adagrad"
    momenta = [t.new_zeros(len(t), dtype=torch.float32) if adagrad else None for t in tables]
    lookup, update = wrap(_aten_lookup), wrap(_aten_update)

    def step(batch: Batch) -> Tensor:
        pooled = lookup(tables, batch.by_table, _mode(case))
        if batch.gradient is not None:
            gradients = batch.gradient.split(case.dim, 1)
            for table, momentum, one, part in zip(
                tables, momenta, batch.by_table, gradients, strict=True
            ):
                update(table, momentum, one, part.contiguous(), _mode(case))
        return pooled

    return _observed(case, step, tables)


def compiled(case: Case) -> Step:
    """The lookup of all tables is one graph; one more, for the update, serves each table."""
    return aten(case, torch.compile(backend=case.backend, fullgraph=True, dynamic=True))
