"""Hands jagged attention to the C++ core."""

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.attention_call import Attention, Gradients
from pt2bench_kernels.native import interface
from pt2bench_kernels.native.interface import BAD_INPUT, TOO_LARGE, address, function, integers


def attention_forward(attention: Attention, out: Tensor, log_sums: Tensor) -> None:
    described = _described(attention, out, log_sums)
    threads = torch.get_num_threads()
    scratch = _scratch("attention_forward_scratch", attention, described, threads)
    function("attention_forward")(attention=described, scratch=scratch.data_ptr(), threads=threads)


def attention_backward(
    attention: Attention, out: Tensor | None, log_sums: Tensor | None, gradients: Gradients
) -> None:
    described = _described(attention, out, log_sums)
    threads = torch.get_num_threads()
    scratch = _scratch("attention_backward_scratch", attention, described, threads)
    function("attention_backward")(
        attention=described,
        gradients=interface.AttentionGradients(
            out=_heads(gradients.out),
            q=_heads(gradients.q),
            k=_heads(gradients.k),
            v=_heads(gradients.v),
        ),
        scratch=scratch.data_ptr(),
        threads=threads,
    )


def _heads(tensor: Tensor) -> interface.Heads:
    return interface.Heads(
        data=tensor.data_ptr(),
        row_stride=tensor.stride(0),
        head_stride=tensor.stride(1),
        dim=tensor.shape[2],
    )


def _described(
    attention: Attention, out: Tensor | None, log_sums: Tensor | None
) -> interface.Attention:
    total, heads, _ = attention.q.shape
    targets = attention.num_targets
    return interface.Attention(
        q=_heads(attention.q),
        k=_heads(attention.k),
        v=_heads(attention.v),
        out=interface.Heads() if out is None else _heads(out),
        log_sums=address(log_sums),
        offsets=integers(attention.offsets),
        targets=interface.Integers() if targets is None else integers(targets),
        sequences=attention.offsets.numel() - 1,
        total=total,
        heads=heads,
        window=attention.window,
        causal=attention.causal,
        is_softmax=attention.is_softmax,
        format=interface.FORMATS[attention.q.dtype],
        scale=attention.scale,
        divisor=checks.divisor_of(attention),
    )


def _scratch(
    sizer: str, attention: Attention, described: interface.Attention, threads: int
) -> Tensor:
    scratch_bytes = function(sizer)(attention=described, threads=threads)
    if scratch_bytes == BAD_INPUT:
        checks.check_sequences(attention)
        raise ValueError(TOO_LARGE)
    return attention.q.new_empty(scratch_bytes, dtype=torch.uint8)
