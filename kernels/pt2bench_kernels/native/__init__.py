"""The CPU back end: hands tensors to the C++ core. Scratch space comes from torch's allocator."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.native.build import library
from pt2bench_kernels.tables import Bags

WEIGHTING_CODES = {"equal": 0, "impressions": 1, "positives": 2}


def _call(name: str, *arguments: Any) -> int:
    """Tensors go as pointers, floats as doubles, the rest as int64. Negative means bad input."""
    function = getattr(library(), name)
    function.restype = ctypes.c_int64
    return function(*map(_as_c, (*arguments, torch.get_num_threads())))


def _as_c(value: Any) -> Any:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, float):
        return ctypes.c_double(value)
    return ctypes.c_int64(value) if isinstance(value, int) else value


class _Lookup(ctypes.Structure):
    """Mirrors `Lookup` in pooled.h."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("weights", "tables", "ids", "offsets", "scales")),
        *(
            (name, ctypes.c_int64)
            for name in ("table_count", "batch", "id_count", "width", "widest")
        ),
        *((name, ctypes.c_int64) for name in ("weight_type", "wide_ids", "mean")),
    ]


def _lookup(weights: Tensor, bags: Bags) -> Any:
    tables = bags.tables
    tensors = (weights, tables.on(weights.device), bags.indices, bags.offsets, bags.sample_weights)
    return ctypes.byref(
        _Lookup(
            *(None if tensor is None else tensor.data_ptr() for tensor in tensors),
            *(len(tables), bags.batch, bags.indices.numel(), tables.width, tables.widest),
            checks.TABLE_DTYPES.index(weights.dtype),
            bags.indices.dtype == torch.int64,
            bags.mean,
        )
    )


def _explain(check: Any, *arguments: Any) -> None:
    check(*arguments)
    raise ValueError("the input is too large for the native kernels")


def pooled_lookup(weights: Tensor, bags: Bags) -> Tensor:
    pooled = weights.new_empty(bags.batch, bags.tables.width, dtype=torch.float32)
    if _call("pooled_lookup", _lookup(weights, bags), pooled) < 0:
        _explain(checks.check_bags, bags)
    return pooled


def pooled_update(
    weights: Tensor, momentum: Tensor | None, gradient: Tensor, bags: Bags, rate: float, eps: float
) -> None:
    lookup = _lookup(weights, bags)
    # This validates the whole batch, so a bad id leaves every weight as it was.
    if (size := _call("pooled_update_scratch", lookup)) < 0:
        _explain(checks.check_bags, bags)
    scratch = weights.new_empty(size, dtype=torch.uint8)
    _call("pooled_update", lookup, momentum, gradient, rate, eps, scratch, size)


def sample_gradient(weights: Tensor, gradient: Tensor, bags: Bags) -> Tensor:
    result = gradient.new_empty(bags.indices.shape)
    if _call("sample_gradient", _lookup(weights, bags), gradient, result) < 0:
        _explain(checks.check_bags, bags)
    return result


def _convert(name: str, values: Tensor, offsets: Tensor, padded: Tensor, *more: Any) -> None:
    row_bytes = math.prod(values.shape[1:]) * values.element_size()
    sizes = (len(values), *padded.shape[:2], row_bytes)
    if _call(name, values, padded, offsets.long(), *sizes, *more) < 0:
        _explain(checks.check_offsets, offsets, len(values), "rows")


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    _convert("jagged_to_padded", values, offsets, padded, padding, padding.element_size())


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    _convert("padded_to_jagged", values, offsets, padded)


def gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    tasks, samples = predictions.shape
    sums = predictions.new_empty(tasks, 2, dtype=torch.float64)
    if (size := _call("gauc_scratch", lengths, len(lengths), samples)) < 0:
        _explain(checks.check_groups, predictions, labels, lengths, weights)
    scratch = predictions.new_empty(size, dtype=torch.uint8)
    options = (predictions.dtype == torch.float64, WEIGHTING_CODES[weighting])
    inputs = (predictions, labels, weights, lengths, len(lengths), samples, tasks)
    if _call("gauc_sums", *inputs, *options, scratch, sums) < 0:
        _explain(checks.check_groups, predictions, labels, lengths, weights)
    return sums
