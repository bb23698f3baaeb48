"""Jagged attention as people write it with torch and its libraries."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench.scenario import current_device
from pt2bench.scenarios.jagged_attention.case import Case


class Histories(NamedTuple):
    offsets: Tensor
    lengths: list[int]
    """The same on the host, so that no peer waits to read them."""


Attend = Callable[[Tensor, Tensor, Tensor, Histories], Tensor]
"""Takes q, k and v of `[total, heads, dim]`, and returns the same shape."""


def _one_at_a_time(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Any:
    """Return each history's q, k and v, as views of `[heads, length, dim]`."""
    parts = [tensor.transpose(0, 1).split(histories.lengths, 1) for tensor in (q, k, v)]
    return zip(*parts, strict=True)


def _joined(results: list[Tensor]) -> Tensor:
    return torch.cat([result.transpose(0, 1) for result in results])


def loop(case: Case) -> Attend:
    size = (case.max_length, case.max_length)
    dtype = getattr(torch, case.dtype)
    hides_future = torch.full(size, -math.inf, dtype=dtype, device=current_device()).triu(1)

    def weights_of(q: Tensor, k: Tensor) -> Tensor:
        length = q.shape[1]
        if case.activation == "silu":
            weights = F.silu(torch.bmm(q, k.mT), inplace=not q.requires_grad)
            return weights.tril_() if case.causal else weights
        if case.causal:
            return torch.baddbmm(hides_future[:length, :length], q, k.mT).softmax(2)
        return torch.bmm(q, k.mT).softmax(2)

    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        each = _one_at_a_time(q * case.dim**-0.5, k, v, histories)
        out = _joined([torch.bmm(weights_of(q, k), v) for q, k, v in each])
        return out.div_(max(histories.lengths)) if case.activation == "silu" else out

    return attend


def sdpa_loop(case: Case) -> Attend:
    def of_one(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # The fused kernel takes only tensors with a batch dim.
        out = F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=case.causal)
        return out.squeeze(0)

    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        return _joined([of_one(*one) for one in _one_at_a_time(q, k, v, histories)])

    return attend


def _on_padded(
    attend_padded: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    wrap: Callable[[Any], Any] = lambda function: function,
) -> Attend:
    """Pad to the longest history, and call `attend_padded(q, k, v, filled)` by head."""

    def with_padding(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor, longest: int) -> Tensor:
        total, heads, dim = q.shape
        lengths = offsets.diff()
        batch = lengths.shape[0]
        owner = torch.repeat_interleave(lengths, output_size=total)
        slots = owner * longest + torch.arange(total, device=q.device) - offsets[owner]
        filled = torch.arange(longest, device=q.device) < lengths[:, None]

        def padded(rows: Tensor) -> Tensor:
            block = rows.new_zeros(batch * longest, heads, dim).index_copy_(0, slots, rows)
            return block.view(batch, longest, heads, dim).transpose(1, 2)

        out = attend_padded(padded(q), padded(k), padded(v), filled[:, None, None, :])
        return out.transpose(1, 2).flatten(0, 1).index_select(0, slots)

    wrapped = wrap(with_padding)
    return lambda q, k, v, histories: wrapped(q, k, v, histories.offsets, max(histories.lengths))


def padded(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Attend:
    def attend(q: Tensor, k: Tensor, v: Tensor, filled: Tensor) -> Tensor:
        longest = q.shape[2]
        scores = (q * case.dim**-0.5) @ k.mT
        if case.activation == "silu":  # Padding needs no mask, because its values are zeros.
            weights = F.silu(scores, inplace=not q.requires_grad)
            return (weights.tril_() if case.causal else weights) @ v / longest
        # Padding comes last, so the causal mask hides it too.
        seen = filled.new_ones(longest, longest).tril() if case.causal else filled
        return scores.masked_fill_(~seen, -math.inf).softmax(3) @ v

    return _on_padded(attend, wrap)


def sdpa_padded(case: Case) -> Attend:
    def attend(q: Tensor, k: Tensor, v: Tensor, filled: Tensor) -> Tensor:
        mask = None if case.causal else filled
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=case.causal)

    return _on_padded(attend)


def nested(case: Case) -> Attend:
    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        nest = functools.partial(
            torch.nested.nested_tensor_from_jagged,
            offsets=histories.offsets,
            min_seqlen=min(histories.lengths),
            max_seqlen=max(histories.lengths),
        )
        q, k, v = (nest(rows).transpose(1, 2) for rows in (q, k, v))
        out = F.scaled_dot_product_attention(q, k, v, is_causal=case.causal)
        return out.transpose(1, 2).values()

    return attend


def flex(case: Case) -> Attend:
    """Attend over all rows as one sequence, under a mask of histories.

    A model makes that mask once for all its layers, so making it is not timed.
    """
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    compiled = torch.compile(flex_attention, backend=case.backend, dynamic=False)
    masks: dict[tuple[int, ...], Any] = {}

    def mask_of(histories: Histories) -> Any:
        owner = torch.repeat_interleave(histories.offsets.diff())

        def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            same_history = owner[query] == owner[key]
            return same_history & (key <= query) if case.causal else same_history

        return create_block_mask(sees, None, None, len(owner), len(owner), device=owner.device)

    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        lengths = tuple(histories.lengths)
        if lengths not in masks:
            masks[lengths] = mask_of(histories)
        q, k, v = (rows.transpose(0, 1)[None] for rows in (q, k, v))
        return compiled(q, k, v, block_mask=masks[lengths])[0].transpose(0, 1)

    return attend


def fbgemm(case: Case) -> Attend:
    """Call fbgemm's for each head. It has no scale, and divides by the longest length."""
    import fbgemm_gpu.sll  # noqa: F401  Importing registers its operators.

    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        longest = max(histories.lengths)
        by_head = [rows.transpose(0, 1).contiguous() for rows in (q * case.dim**-0.5, k, v)]
        results = [
            torch.ops.fbgemm.sll_jagged_flash_attention_basic(
                *head, histories.offsets, longest, allow_tf32=False
            )
            for head in zip(*by_head, strict=True)
        ]
        return torch.stack(results, 1) * longest

    return attend
