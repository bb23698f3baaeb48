"""The CPU back end: hands tensors to the C++ core. Scratch space comes from torch's allocator.

The core only says that its input is bad. The slower `checks` then find the cause and raise it.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.native import interface
from pt2bench_kernels.native.attention import attention_backward, attention_forward
from pt2bench_kernels.native.interface import BAD_INPUT, TOO_LARGE, address, function, integers
from pt2bench_kernels.rule import OVERFLOW, Rule
from pt2bench_kernels.tables import Bags

__all__ = [
    "attention_backward",
    "attention_forward",
    "gauc_sums",
    "max_lookup",
    "padded_lookup",
    "pooled_lookup",
    "pooled_update",
    "sample_gradient",
    "to_jagged",
    "to_padded",
]


def _lookup(weights: Sequence[Tensor], bags: Bags) -> interface.Lookup:
    tables = bags.tables
    features = tables.fields_tensor(weights)
    lookup = interface.Lookup(
        weights=weights[0].data_ptr(),
        features=features.data_ptr(),
        ids=integers(bags.indices),
        offsets=integers(bags.offsets),
        scales=address(bags.sample_weights),
        feature_count=len(tables.features),
        keys=tables.keys,
        batch=bags.batch,
        id_count=bags.indices.numel(),
        width=tables.width,
        widest=tables.widest,
        padding=bags.padding,
        format=interface.FORMATS[tables.bits or weights[0].dtype],
    )
    lookup.kept_alive = features  # Another thread may push it out of its cache meanwhile.
    return lookup


def _rule(rule: Rule) -> interface.Rule:
    return interface.Rule(
        rate=rule.rate.data_ptr(),
        momentum=address(rule.momentum),
        eps=address(rule.eps),
        seed=address(rule.seed),
        only_finite=rule.only_finite,
    )


def _layout(offsets: Tensor, jagged_rows: int, padded: Tensor) -> interface.Layout:
    bags, max_length, *row_shape = padded.shape
    return interface.Layout(
        offsets=integers(offsets),
        jagged_rows=jagged_rows,
        bags=bags,
        max_length=max_length,
        row_bytes=math.prod(row_shape) * padded.element_size(),
    )


def pooled_lookup(weights: Sequence[Tensor], bags: Bags) -> Tensor:
    pooled = weights[0].new_empty((bags.batch, bags.tables.width), dtype=torch.float32)
    status = function("pooled_lookup")(
        lookup=_lookup(weights, bags), out=pooled.data_ptr(), threads=torch.get_num_threads()
    )
    if status == BAD_INPUT:
        checks.check_bags(bags)
        raise ValueError(TOO_LARGE)
    return pooled


def max_lookup(
    weights: Sequence[Tensor], bags: Bags, maxima: Tensor, chosen: Tensor | None
) -> None:
    status = function("max_lookup")(
        lookup=_lookup(weights, bags),
        out=maxima.data_ptr(),
        chosen=address(chosen),
        threads=torch.get_num_threads(),
    )
    if status == BAD_INPUT:
        checks.check_bags(bags)
        raise ValueError(TOO_LARGE)


def pooled_update(weights: Sequence[Tensor], gradient: Tensor, bags: Bags, rule: Rule) -> None:
    lookup = _lookup(weights, bags)
    threads = torch.get_num_threads()
    # This validates the whole batch, so a bad id leaves every weight as it was.
    scratch_bytes = function("pooled_update_scratch")(lookup=lookup, threads=threads)
    if scratch_bytes == BAD_INPUT:
        checks.check_bags(bags)
        raise ValueError(TOO_LARGE)
    scratch = gradient.new_empty(scratch_bytes, dtype=torch.uint8)
    overflowed = function("pooled_update")(
        lookup=lookup,
        rule=_rule(rule),
        gradient=gradient.data_ptr(),
        scratch=scratch.data_ptr(),
        scratch_bytes=scratch_bytes,
        threads=threads,
    )
    if overflowed:
        raise FloatingPointError(OVERFLOW)


def sample_gradient(weights: Sequence[Tensor], gradient: Tensor, bags: Bags) -> Tensor:
    result = gradient.new_zeros(bags.indices.shape)
    status = function("sample_gradient")(
        lookup=_lookup(weights, bags),
        gradient=gradient.data_ptr(),
        out=result.data_ptr(),
        threads=torch.get_num_threads(),
    )
    if status == BAD_INPUT:
        checks.check_bags(bags)
        raise ValueError(TOO_LARGE)
    return result


def to_padded(values: Tensor, offsets: Tensor, padded: Tensor, padding: Tensor) -> None:
    status = function("jagged_to_padded")(
        layout=_layout(offsets, values.shape[0], padded),
        values=values.data_ptr(),
        padded=padded.data_ptr(),
        padding=padding.data_ptr(),
        element_bytes=padding.itemsize,
        threads=torch.get_num_threads(),
    )
    if status == BAD_INPUT:
        checks.check_offsets(offsets, len(values), "rows")
        raise ValueError(TOO_LARGE)


def to_jagged(padded: Tensor, offsets: Tensor, values: Tensor) -> None:
    status = function("padded_to_jagged")(
        layout=_layout(offsets, values.shape[0], padded),
        padded=padded.data_ptr(),
        values=values.data_ptr(),
        threads=torch.get_num_threads(),
    )
    if status == BAD_INPUT:
        checks.check_offsets(offsets, len(values), "rows")
        raise ValueError(TOO_LARGE)


def padded_lookup(weight: Tensor, indices: Tensor, offsets: Tensor, padded: Tensor) -> None:
    status = function("padded_lookup")(
        layout=_layout(offsets, indices.numel(), padded),
        table=weight.data_ptr(),
        table_rows=weight.shape[0],
        indices=integers(indices),
        padded=padded.data_ptr(),
        threads=torch.get_num_threads(),
    )
    if status == BAD_INPUT:
        checks.check_offsets(offsets, len(indices), "ids")
        checks.check_ids(indices, len(weight))
        raise ValueError(TOO_LARGE)


def gauc_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    tasks, sample_count = predictions.shape
    groups = interface.Groups(
        scores=predictions.data_ptr(),
        labels=labels.data_ptr(),
        weights=address(weights),
        lengths=lengths.data_ptr(),
        group_count=lengths.numel(),
        sample_count=sample_count,
        tasks=tasks,
        is_float64=predictions.dtype == torch.float64,
        weighting=interface.WEIGHTINGS[weighting],
    )
    sums = predictions.new_empty((tasks, 2), dtype=torch.float64)
    threads = torch.get_num_threads()
    status = function("gauc_sums")(
        groups=groups, sums=sums.data_ptr(), scratch=None, scratch_bytes=0, threads=threads
    )
    if status > 0:  # Long groups are sorted, and this is the bytes that they need.
        scratch = sums.new_empty(status, dtype=torch.uint8)
        status = function("gauc_sums")(
            groups=groups,
            sums=sums.data_ptr(),
            scratch=scratch.data_ptr(),
            scratch_bytes=status,
            threads=threads,
        )
    if status != 0:
        checks.check_groups(predictions, labels, lengths, weights)
        raise ValueError(TOO_LARGE)
    return sums
