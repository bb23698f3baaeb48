"""Errors that name their cause.

`require_*` look at shapes and types only. `check_*` read the values: the torch forms call them
first, and the C++ back end only once its own quicker test has failed.
"""

import math
from collections.abc import Collection

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pt2bench_kernels.attention_call import Attention
from pt2bench_kernels.tables import Bags

INDEX_DTYPES = (torch.int32, torch.int64)
TABLE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def require_dtype(name: str, tensor: Tensor, allowed: Collection[torch.dtype]) -> None:
    if tensor.dtype not in allowed:
        names = " or ".join(dict.fromkeys(map(str, allowed)))
        raise TypeError(f"{name} must have dtype {names}, not {tensor.dtype}")


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")


def require_table(weight: Tensor) -> None:
    if weight.dim() != 2:
        raise ValueError(f"weight must be [rows, dim], but has {weight.dim()} dimensions")


def require_index_vector(name: str, tensor: Tensor) -> None:
    require_dtype(name, tensor, INDEX_DTYPES)
    if tensor.dim() != 1:
        raise ValueError(f"{name} must have one dimension, not {tensor.dim()}")


def require_offsets(offsets: Tensor) -> None:
    require_index_vector("offsets", offsets)
    if offsets.numel() == 0:
        raise ValueError("offsets needs one entry more than there are bags, but is empty")


def require_one_device(**tensors: Tensor | None) -> None:
    if len({tensor.device for tensor in tensors.values() if tensor is not None}) > 1:
        places = (f"{name} on {one.device}" for name, one in tensors.items() if one is not None)
        raise ValueError(f"all tensors must be on one device; got {', '.join(places)}")


def require_no_tangent(*tensors: Tensor | None) -> None:
    """Refuse a tangent, which torch would drop at a custom operator, to give a zero derivative."""
    for tensor in tensors:
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(
                "pt2bench_kernels has no forward-mode derivatives, as torch.func.jvp takes; "
                "torch.autograd.functional.jvp gets the same by reverse mode"
            )


def check_offsets(offsets: Tensor, total: int, items: str) -> None:
    if offsets[0] != 0:
        raise ValueError(f"offsets must start at 0, not {int(offsets[0])}")
    at = _first(offsets[1:] < offsets[:-1])
    if at is not None:
        raise ValueError(
            f"offsets must not decrease, but offsets[{at + 1}] = {int(offsets[at + 1])} "
            f"follows {int(offsets[at])}"
        )
    if offsets[-1] != total:
        raise ValueError(
            f"offsets must end at the number of {items}, {total}, not at {int(offsets[-1])}"
        )


def check_bags(bags: Bags) -> None:
    check_offsets(bags.offsets, bags.indices.numel(), "ids")
    for feature in bags.tables.features:
        first, end = bags.offsets_of(feature)[[0, -1]].tolist()
        table = feature.table
        check_ids(bags.indices[first:end], rows=table.rows, table=table.number, first=first)


def check_ids(ids: Tensor, rows: int, table: int = 0, first: int = 0) -> None:
    """Raise if an id is no row of the table. `first` is the position of `ids` in the batch."""
    at = _first((ids < 0) | (ids.long() >= rows))
    if at is None:
        return
    problem = "negative, out of range" if ids[at] < 0 else "out of range"
    raise IndexError(
        f"id {int(ids[at])} at indices[{first + at}] is {problem} for table {table}, "
        f"which has {rows} rows"
    )


def check_sequences(attention: Attention) -> None:
    check_offsets(attention.offsets, len(attention.q), "rows")
    targets = attention.num_targets
    if targets is None:
        return
    lengths = attention.offsets.diff()
    at = _first((targets < 0) | (targets > lengths))
    if at is not None:
        raise ValueError(
            f"num_targets[{at}] must be from 0 to its sequence's length, {int(lengths[at])}, "
            f"not {int(targets[at])}"
        )


def divisor_of(attention: Attention) -> float:
    """Return the checked divisor. An empty batch may give 0, as its longest length."""
    divisor = attention.divisor.item()
    if len(attention.q) and (divisor == 0 or not math.isfinite(divisor)):
        raise ValueError(f"divisor must be finite and not 0, but is {divisor}")
    return divisor


def check_groups(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None
) -> None:
    samples = predictions.shape[-1]
    at = _first(lengths < 0)
    if at is not None:
        raise ValueError(f"lengths must not be negative, but lengths[{at}] = {int(lengths[at])}")
    # In Python, because huge lengths would wrap around in int64.
    total = sum(lengths.tolist())
    if total != samples:
        raise ValueError(f"lengths must sum to the number of samples, {samples}, not to {total}")
    rules = [
        ("predictions must not be NaN", predictions, predictions.isnan()),
        ("labels must be 0 or 1", labels, (labels != 0) & (labels != 1)),
    ]
    if weights is not None:
        bad = ~weights.isfinite() | (weights < 0)
        rules.append(("weights must be finite and not negative", weights, bad))
    for rule, values, broken in rules:
        at = _first(broken.flatten())
        if at is not None:
            raise ValueError(f"{rule}, but sample {at % samples} has {values.flatten()[at].item()}")


def _first(mask: Tensor) -> int | None:
    return int(mask.byte().argmax()) if mask.any() else None
