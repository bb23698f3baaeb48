"""The CPU back end: hands tensors to the C++ core. Scratch space comes from torch's allocator."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.native.build import library
from pt2bench_kernels.rule import OVERFLOW, Rule
from pt2bench_kernels.tables import Bags

WEIGHTING_CODES = {"equal": 0, "impressions": 1, "positives": 2}
FORMATS = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, 8: 3, 4: 4}
Lookup = ctypes.c_int64 * 15


def _call(name: str, *arguments: Any) -> int:
    """Tensors go as pointers, floats as doubles, the rest as int64. Negative means bad input."""
    function = _function(name, *map(type, arguments))
    values = [one.data_ptr() if isinstance(one, Tensor) else one for one in arguments]
    return function(*values, torch.get_num_threads())


@functools.cache
def _function(name: str, *types: type) -> Any:
    numbers: dict[type, Any] = {float: ctypes.c_double, int: ctypes.c_int64, bool: ctypes.c_int64}
    in_c = (numbers.get(kind, ctypes.c_void_p) for kind in types)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *in_c, ctypes.c_int64)((name, library()))


def _lookup(weights: Sequence[Tensor], bags: Bags) -> Any:
    """Mirrors `Lookup` in pooled.h."""
    tables, fields, wide = bags.tables, bags.tables.fields(weights), _is_wide(bags.indices)
    lookup: Any = Lookup(
        *(weights[0].data_ptr(), fields.data_ptr()),
        *(bags.indices.data_ptr(), wide, bags.offsets.data_ptr(), wide),
        0 if bags.sample_weights is None else bags.sample_weights.data_ptr(),
        *(len(tables.features), tables.keys, bags.batch, bags.indices.numel()),
        *(tables.width, tables.widest, bags.padding, FORMATS[tables.bits or weights[0].dtype]),
    )
    lookup.fields = fields  # Another thread may push it out of its cache meanwhile.
    return lookup


def _rule(rule: Rule) -> Any:
    """Mirrors `Rule` in pooled.h."""
    tensors = (rule.rate, rule.momentum, rule.eps, rule.seed)
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    return (ctypes.c_int64 * 5)(*addresses, rule.only_finite)


def _is_wide(integers: Tensor) -> bool:
    return integers.dtype == torch.int64


def _explain(check: Any, *arguments: Any) -> None:
    check(*arguments)
    raise ValueError("the input is too large for the native kernels")


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    pooled = weights[0].new_empty((bags.batch, bags.tables.width), dtype=torch.float32)
    if _call("pooled_lookup", _lookup(weights, bags), pooled) < 0:
        _explain(checks.check_bags, bags)
    return pooled


def max_lookup(
    weights: Sequence[Tensor], bags: Bags, maxima: Tensor, chosen: Tensor | None
) -> None:
    if _call("max_lookup", _lookup(weights, bags), maxima, chosen) < 0:
        _explain(checks.check_bags, bags)


def pooled_update(weights: Sequence[Tensor], gradient: Tensor, bags: Bags, rule: Rule) -> None:
    lookup = _lookup(weights, bags)
    # This validates the whole batch, so a bad id leaves every weight as it was.
    if (size := _call("pooled_update_scratch", lookup)) < 0:
        _explain(checks.check_bags, bags)
    scratch = gradient.new_empty(size, dtype=torch.uint8)
    if _call("pooled_update", lookup, _rule(rule), gradient, scratch, size):
        raise FloatingPointError(OVERFLOW)


def sample_gradient(weights: Sequence[Tensor], gradient: Tensor, bags: Bags) -> Tensor:
    result = gradient.new_zeros(bags.indices.shape)
    if _call("sample_gradient", _lookup(weights, bags), gradient, result) < 0:
        _explain(checks.check_bags, bags)
    return result


def _convert(
    name: str, values: Tensor, total: int, offsets: Tensor, padded: Tensor, *more: Any
) -> bool:
    bags, length, *row = padded.shape
    sizes = (total, bags, length, math.prod(row) * values.element_size())
    return _call(name, values, padded, offsets, _is_wide(offsets), *sizes, *more) >= 0


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    total = values.shape[0]
    if not _convert("jagged_to_padded", values, total, offsets, padded, padding, padding.itemsize):
        _explain(checks.check_offsets, offsets, total, "rows")


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    if not _convert("padded_to_jagged", values, values.shape[0], offsets, padded):
        _explain(checks.check_offsets, offsets, len(values), "rows")


def padded_lookup(weight: Tensor, indices: Tensor, offsets: Tensor, padded: Tensor) -> None:
    ids = (indices, _is_wide(indices), weight.shape[0])
    if not _convert("padded_lookup", weight, indices.numel(), offsets, padded, *ids):
        checks.check_offsets(offsets, len(indices), "ids")
        _explain(checks.check_ids, indices, len(weight))


def gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    tasks, samples = predictions.shape
    sums = predictions.new_empty((tasks, 2), dtype=torch.float64)
    options = (predictions.dtype == torch.float64, WEIGHTING_CODES[weighting], sums)
    inputs = (predictions, labels, weights, lengths, lengths.numel(), samples, tasks, *options)
    if (needed := _call("gauc_sums", *inputs, None, 0)) > 0:
        needed = _call("gauc_sums", *inputs, sums.new_empty(needed, dtype=torch.uint8), needed)
    if needed:
        _explain(checks.check_groups, predictions, labels, lengths, weights)
    return sums
