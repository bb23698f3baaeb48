"""The ways to look up and update embedding tables that `jagged-embedding` times."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pt2bench_kernels as kernels
from pt2bench.errors import Unsupported
from pt2bench.scenario import Step, current_device
from pt2bench.scenarios.jagged_embedding import weights
from pt2bench.scenarios.jagged_embedding.batches import Batch, OneTable, bytes_moved, stream
from pt2bench.scenarios.jagged_embedding.case import EPS, LEARNING_RATE, Case
from pt2bench.scenarios.jagged_embedding.reference import checked, float64

__all__ = ["bytes_moved", "checked", "float64", "stream"]

UNEQUAL_PAGES = "its tables alone are on huge pages, so these are not equal terms"
# Off in all variants, because the reference and ATen can only round a 16-bit row to the nearest.
STOCHASTIC_ROUNDING = False


def tables(case: Case) -> list[Tensor]:
    """Return tables with the rows, and on the pages, that every variant starts with."""
    return weights.tables_in(weights.filled(case), case)


def _mode(case: Case) -> str:
    return "mean" if case.pooling == "mean" else "sum"


def _shapes(case: Case) -> list[tuple[int, int]]:
    return list(zip(case.table_rows, case.table_dims, strict=True))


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

    if case.bits:
        return _fbgemm_quantized(case)
    for dim in case.table_dims:
        if dim % 4:
            raise Unsupported(f"fbgemm needs a dim that is a multiple of 4, not {dim}")
    if case.dtype == "bfloat16":
        raise Unsupported("fbgemm trains no bfloat16 tables; use float16 or float32")
    on_cpu = current_device() == "cpu"
    location = tbe.EmbeddingLocation.HOST if on_cpu else tbe.EmbeddingLocation.DEVICE
    compute = tbe.ComputeDevice.CPU if on_cpu else tbe.ComputeDevice.CUDA
    adagrad = case.step == "adagrad"
    module_type = tbe.SplitTableBatchedEmbeddingBagsCodegen
    flat = weights.filled(case)
    buffers = {}
    if on_cpu and "preallocated_host_buffers" in inspect.signature(module_type).parameters:
        buffers["preallocated_host_buffers"] = {"weights": flat}
    module = module_type(
        [(*shape, location, compute) for shape in _shapes(case)],
        weights_precision=tbe.SparseType.from_dtype(getattr(torch, case.dtype)),
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD if adagrad else tbe.OptimType.EXACT_SGD,
        learning_rate=LEARNING_RATE,
        eps=EPS,
        stochastic_rounding=STOCHASTIC_ROUNDING,
        pooling_mode=tbe.PoolingMode[_mode(case).upper()],
        bounds_check_mode=tbe.BoundsCheckMode.WARNING,  # Its default: every id is checked.
        **buffers,
    )
    if on_cpu:
        module.weights_host.data = flat
    else:
        module.weights_dev.data = flat
    return checked(case, _fused_step(module), module.split_embedding_weights())


def _fbgemm_quantized(case: Case) -> Step:
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe

    on_cpu = current_device() == "cpu"
    flat = weights.filled(case)
    location = tbe.EmbeddingLocation.HOST if on_cpu else tbe.EmbeddingLocation.DEVICE
    module = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *shape, tbe.SparseType(case.dtype), location) for shape in _shapes(case)],
        pooling_mode=tbe.PoolingMode[_mode(case).upper()],
        device=current_device(),
        bounds_check_mode=tbe.BoundsCheckMode.WARNING,
        output_dtype=tbe.SparseType.FP32,
    )
    module.initialize_weights()
    if on_cpu:
        module.weights_host = flat
    else:  # On a GPU, fbgemm pads each row.
        padded = module.split_embedding_weights(split_scale_shifts=False)
        for (own, _), table in zip(padded, weights.tables_in(flat, case), strict=True):
            own[:, : table.shape[1]] = table
    return checked(case, _fused_step(module), ())


def _options(case: Case, backend: str) -> dict[str, Any]:
    return {
        "mode": _mode(case),
        "device": current_device(),
        "backend": backend,
        "initialize": False,
        "huge_pages": False,
    }


def _our_tables(case: Case, backend: str, **fusing: Any) -> kernels.TableBatchedEmbeddingBag:
    module = kernels.TableBatchedEmbeddingBag(
        _shapes(case),
        dtype=weights.dtype_of(case),
        **_options(case, backend),
        **fusing,
    )
    # Not an argument, because `ab` may run this on the kernels of a commit that lacks it.
    module.stochastic_rounding = STOCHASTIC_ROUNDING
    starts = [int(table.storage_offset()) for table in module.tables()]
    starts.append(len(module.weights))
    module.weights.data = weights.filled(case, starts, huge=case.pages == "own")
    return module


def _our_quantized_tables(case: Case, backend: str) -> kernels.QuantizedTableBatchedEmbeddingBag:
    flat = weights.filled(case, huge=case.pages == "own")
    module = kernels.QuantizedTableBatchedEmbeddingBag(
        _shapes(case), bits=case.bits, **_options(case, backend)
    )
    module.weights = flat[: len(module.weights)]
    return module


def _checked_with_its_pages(case: Case, step: Step, tables: Sequence[Tensor]) -> Step:
    observed = checked(case, step, tables)
    if case.pages == "own":
        return replace(observed, figures=lambda _: {"note": UNEQUAL_PAGES})
    return observed


def native(case: Case, backend: str = "native") -> Step:
    module: Any
    if case.bits:
        module = _our_quantized_tables(case, backend)
    else:
        optimizer = "adagrad" if case.step == "adagrad" else "sgd"
        module = _our_tables(
            case, backend, optimizer=optimizer, learning_rate=LEARNING_RATE, eps=EPS
        )
    return _checked_with_its_pages(case, _fused_step(module), module.tables())


def native_optim(case: Case) -> Step:
    module = _our_tables(case, "native")
    optimizer: torch.optim.Optimizer
    if case.step == "adagrad":
        optimizer = kernels.optim.RowwiseAdagrad(module, lr=LEARNING_RATE, eps=EPS)
    else:
        optimizer = kernels.optim.SGD(module, lr=LEARNING_RATE)

    def step(batch: Batch) -> Tensor:
        pooled = module(batch.indices, batch.offsets, batch.weights)
        pooled.backward(batch.gradient)
        optimizer.step()
        optimizer.zero_grad()
        return pooled

    return _checked_with_its_pages(case, step, module.tables())


def triton(case: Case) -> Step:
    return native(case, "triton")


def embedding_bag(case: Case) -> Step:
    (table,) = tables(case)
    mode = _mode(case)

    def step(batch: Batch) -> Tensor:
        ids, offsets, scales = batch.by_table[0]
        return kernels.embedding_bag(
            table, ids, offsets, mode=mode, per_sample_weights=scales, backend="native"
        )

    return checked(case, step, [table])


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


def _aten_step(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Step:
    own_tables = tables(case)
    dims = case.table_dims
    momenta: list[Tensor | None] = [None for _ in own_tables]
    if case.step == "adagrad":
        momenta = [table.new_zeros(len(table), dtype=torch.float32) for table in own_tables]
    lookup = wrap(_aten_lookup)
    update = wrap(_aten_update)

    def step(batch: Batch) -> Tensor:
        pooled = lookup(own_tables, batch.by_table, _mode(case))
        if batch.gradient is not None:
            gradients = batch.gradient.split(dims, 1)
            for table, momentum, bags, gradient in zip(
                own_tables, momenta, batch.by_table, gradients, strict=True
            ):
                update(table, momentum, bags, gradient.contiguous(), _mode(case))
        return pooled

    return checked(case, step, own_tables)


def aten(case: Case) -> Step:
    return _aten_step(case)


def aten_stacked(case: Case) -> Step:
    """Take all the tables as one, so that the number of calls does not grow with theirs."""
    dim = case.table_dims[0]
    flat = weights.filled(case)
    stacked = flat.view(-1, dim)
    momentum = None
    if case.step == "adagrad":
        momentum = stacked.new_zeros(len(stacked), dtype=torch.float32)

    def step(batch: Batch) -> Tensor:
        scales = None if batch.weights is None else batch.weights.to(stacked.dtype)
        bags = OneTable(batch.stacked_indices, batch.offsets, scales)
        by_table = _aten_lookup([stacked], [bags], _mode(case)).view(-1, case.batch, dim)
        if batch.gradient is not None:
            gradient = batch.gradient.view(case.batch, -1, dim).transpose(0, 1).reshape(-1, dim)
            _aten_update(stacked, momentum, bags, gradient, _mode(case))
        return by_table.transpose(0, 1).reshape(case.batch, -1)

    return checked(case, step, weights.tables_in(flat, case))


def compiled(case: Case) -> Step:
    """Compile the lookup of all tables as one graph, and the update of any table as another."""
    return _aten_step(case, wrap=torch.compile(backend=case.backend, fullgraph=True, dynamic=True))
