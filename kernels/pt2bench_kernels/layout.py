"""Jagged to padded and back, and unpooled lookup on top."""

from typing import Any, cast

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, needs_dispatcher, operator
from pt2bench_kernels.lookups import Lookup
from pt2bench_kernels.summing import OPS
from pt2bench_kernels.tables import NO_PADDING


def jagged_to_padded(
    values: Tensor,
    offsets: Tensor,
    max_length: int,
    padding_value: float = 0.0,
    *,
    backend: str = "auto",
) -> Tensor:
    """Turn `[total, ...]` into `[bags, max_length, ...]`, cutting long bags and padding others."""
    checks.require_no_tangent(values)
    run = OPS.jagged_to_padded.default if needs_dispatcher(values, offsets) else _to_padded
    return run(values, offsets, max_length, padding_value, backend)


def padded_to_jagged(
    padded: Tensor, offsets: Tensor, total: int | None = None, *, backend: str = "auto"
) -> Tensor:
    """Turn `[bags, max_length, ...]` into `[total, ...]`. Rows beyond `max_length` are zeros.

    `total` is `offsets[-1]`; passing it spares a host sync.
    """
    if total is None:
        checks.require_offsets(offsets)
        total = cast(int, offsets[-1].item())
    checks.require_no_tangent(padded)
    run = OPS.padded_to_jagged.default if needs_dispatcher(padded, offsets) else _to_jagged
    return run(padded, offsets, total, backend)


def embedding_sequence(
    weight: Tensor, indices: Tensor, offsets: Tensor, max_length: int, *, backend: str = "auto"
) -> Tensor:
    """Return each bag's rows of `weight` in order, padded with zeros: `[bags, max_length, dim]`."""
    checks.require_no_tangent(weight)
    dispatches = needs_dispatcher(weight, indices, offsets)
    run = OPS.padded_lookup.default if dispatches else _padded_lookup
    return run(weight, indices, offsets, max_length, backend)


@operator(
    "jagged_to_padded(Tensor values, Tensor offsets, SymInt max_length, Scalar padding_value, "
    "str backend) -> Tensor"
)
def _to_padded(
    values: Tensor, offsets: Tensor, length: int, padding: float, backend: str
) -> Tensor:
    _require_offsets_and_length(offsets, length)
    if values.dim() < 1:
        raise ValueError("values must be [total, ...], but has no dimensions")
    padded = _empty_padded(values, offsets, length)
    choose(backend, values.device.type).to_padded(
        values.contiguous(), offsets.contiguous(), padded, values.new_full((), padding)
    )
    return padded


@operator("padded_to_jagged(Tensor padded, Tensor offsets, SymInt total, str backend) -> Tensor")
def _to_jagged(padded: Tensor, offsets: Tensor, total: int, backend: str) -> Tensor:
    checks.require_offsets(offsets)
    if padded.dim() < 2 or len(padded) != offsets.numel() - 1:
        raise ValueError(
            f"padded must be [bags, max_length, ...] with {offsets.numel() - 1} bags, as offsets "
            f"has; its shape is {list(padded.shape)}"
        )
    if total < 0:
        raise ValueError(f"offsets must end at the number of rows, not at {total}")
    values = _empty_jagged(padded, offsets, total)
    choose(backend, padded.device.type).to_jagged(padded.contiguous(), offsets.contiguous(), values)
    return values


@operator(
    "padded_lookup(Tensor weight, Tensor indices, Tensor offsets, SymInt max_length, str backend) "
    "-> Tensor"
)
def _padded_lookup(
    weight: Tensor, indices: Tensor, offsets: Tensor, length: int, backend: str
) -> Tensor:
    _require_offsets_and_length(offsets, length)
    checks.require_table(weight)
    checks.require_dtype("weight", weight, checks.TABLE_DTYPES)
    checks.require_index_vector("indices", indices)
    padded = _empty_sequences(weight, indices, offsets, length)
    choose(backend, weight.device.type).padded_lookup(
        weight.contiguous(), indices.contiguous(), offsets.contiguous(), padded
    )
    return padded


def _require_offsets_and_length(offsets: Tensor, length: int) -> None:
    checks.require_offsets(offsets)
    if length < 0:
        raise ValueError(f"max_length must not be negative, but is {length}")


def _empty_sequences(
    weight: Tensor, indices: Tensor, offsets: Tensor, length: int, *_: Any
) -> Tensor:
    checks.require_one_device(weight=weight, indices=indices)
    return _empty_padded(weight, offsets, length)


def _empty_padded(values: Tensor, offsets: Tensor, length: int, *_: Any) -> Tensor:
    checks.require_one_device(values=values, offsets=offsets)
    return values.new_empty(offsets.numel() - 1, length, *values.shape[1:])


def _empty_jagged(padded: Tensor, offsets: Tensor, total: int, *_: Any) -> Tensor:
    checks.require_one_device(padded=padded, offsets=offsets)
    return padded.new_empty(total, *padded.shape[2:])


def _save_for_to_padded(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, offsets, _max_length, _padding_value, backend = inputs
    ctx.save_for_backward(offsets)
    ctx.total = values.shape[0]
    ctx.backend = backend


def _to_padded_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (offsets,) = ctx.saved_tensors
    of_values = padded_to_jagged(gradient, offsets, total=ctx.total, backend=ctx.backend)
    return of_values, None, None, None, None


def _save_for_to_jagged(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    padded, offsets, _total, backend = inputs
    ctx.save_for_backward(offsets)
    ctx.max_length = padded.shape[1]
    ctx.backend = backend


def _to_jagged_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (offsets,) = ctx.saved_tensors
    of_padded = jagged_to_padded(gradient, offsets, max_length=ctx.max_length, backend=ctx.backend)
    return of_padded, None, None, None


def _save_for_padded_lookup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, indices, offsets, _max_length, backend = inputs
    ctx.save_for_backward(weight, indices, offsets)
    ctx.backend = backend


def _padded_lookup_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    weight, indices, offsets = ctx.saved_tensors
    rows, dim = weight.shape
    id_count = indices.shape[0]
    of_ids = padded_to_jagged(gradient, offsets, total=id_count, backend=ctx.backend).float()
    one_id_per_bag = Lookup(
        indices=indices,
        offsets=torch.arange(id_count + 1, dtype=indices.dtype, device=indices.device),
        sample_weights=None,
        rows=[rows],
        dims=[dim],
        routes="sum",
        padding=NO_PADDING,
        backend=ctx.backend,
    )
    (of_weight,) = OPS.table_gradients.default([weight], of_ids, *one_id_per_bag)
    return of_weight, None, None, None, None


torch.library.register_fake("pt2bench::jagged_to_padded", _empty_padded)
torch.library.register_fake("pt2bench::padded_to_jagged", _empty_jagged)
torch.library.register_fake("pt2bench::padded_lookup", _empty_sequences)
torch.library.register_autograd(
    "pt2bench::jagged_to_padded", _to_padded_backward, setup_context=_save_for_to_padded
)
torch.library.register_autograd(
    "pt2bench::padded_to_jagged", _to_jagged_backward, setup_context=_save_for_to_jagged
)
torch.library.register_autograd(
    "pt2bench::padded_lookup", _padded_lookup_backward, setup_context=_save_for_padded_lookup
)
