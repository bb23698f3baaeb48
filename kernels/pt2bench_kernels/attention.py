"""Attention within each sequence of a jagged batch, with no padding."""

from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.attention_call import Attention, Gradients
from pt2bench_kernels.backends import choose, needs_dispatcher, operator
from pt2bench_kernels.summing import OPS

ACTIVATIONS = ("softmax", "silu")
_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, Tensor offsets, Tensor? num_targets, Tensor divisor, "
    "str activation, bool causal, float? scale, SymInt? window, str backend"
)


def jagged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *,
    activation: str = "softmax",
    causal: bool = True,
    scale: float | None = None,
    divisor: float | Tensor = 1.0,
    num_targets: Tensor | None = None,
    window: int | None = None,
    backend: str = "auto",
) -> Tensor:
    """Return `[total, heads, v's dim]`, from `q`, `k` and `v` of `[total, heads, dim]`.

    The weights are `softmax(scale * q·k)`, or HSTU's `silu(scale * q·k) / divisor`.
    The last `num_targets[b]` rows of a sequence see its history and themselves, but not each other.
    A `window` keeps the keys at most that far away, with all targets at the history's end.
    """
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be softmax or silu, not {activation!r}")
    if activation == "softmax" and (isinstance(divisor, Tensor) or divisor != 1):
        raise ValueError("divisor is for activation='silu'; a softmax divides by its own sum")
    if num_targets is not None and not isinstance(num_targets, Tensor):
        raise TypeError("num_targets must be a tensor, with a count for each sequence")
    checks.require_no_tangent(q, k, v)
    q, k, v = _under_autocast(q, k, v)
    divisor = _as_tensor(divisor, q.device)
    dispatches = needs_dispatcher(q, k, v, offsets, num_targets, divisor)
    run = OPS.jagged_attention.default if dispatches else _forward
    out, _ = run(q, k, v, offsets, num_targets, divisor, activation, causal, scale, window, backend)
    return out


def _under_autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Cast as torch's own attention does, because a norm may have left one of them in float32."""
    device = q.device.type
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        return q, k, v
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        checks.require_dtype(name, tensor, checks.TABLE_DTYPES)
    dtype = torch.get_autocast_dtype(device)
    return q.to(dtype), k.to(dtype), v.to(dtype)


def _as_tensor(divisor: float | Tensor, device: torch.device) -> Tensor:
    """Make the divisor a tensor. It often follows the batch, and a number would recompile."""
    if not isinstance(divisor, Tensor):
        return torch.ones((), dtype=torch.float32, device=device) * divisor
    if divisor.numel() != 1 or divisor.requires_grad:
        raise ValueError("a divisor that is a tensor must be one number that needs no gradient")
    return divisor.to(device, torch.float32).reshape(())


@operator(f"jagged_attention({_ARGUMENTS}) -> (Tensor, Tensor)")
def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    """Return the result, and for softmax the log2 of what each query's weights were divided by."""
    *given, backend = arguments
    out, log_sums = _empty_results(*arguments)
    attention = _attention(*given)
    choose(backend, out.device.type).attention_forward(attention, out, log_sums)
    return out, log_sums


@operator(
    f"jagged_attention_backward(Tensor gradient, Tensor? out, Tensor? log_sums, {_ARGUMENTS}) "
    "-> (Tensor, Tensor, Tensor)"
)
def _backward(
    gradient: Tensor, out: Tensor | None, log_sums: Tensor | None, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    *given, backend = arguments
    attention = _attention(*given)
    wanted = _empty_gradients(gradient, out, log_sums, *arguments)
    gradients = Gradients(_with_contiguous_rows(gradient), *wanted)
    if out is not None and log_sums is not None:
        out, log_sums = out.contiguous(), log_sums.contiguous()
    choose(backend, gradient.device.type).attention_backward(attention, out, log_sums, gradients)
    return wanted


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    num_targets: Tensor | None,
    divisor: Tensor,
    activation: str,
    causal: bool,
    scale: float | None,
    window: int | None,
) -> Attention:
    if window is not None and not isinstance(window, int):
        raise TypeError(f"window must be a whole number or None, not {window!r}")
    if window is not None and window < 0:
        raise ValueError(f"window must not be negative, but is {window}")
    total, _, dim = q.shape
    return Attention(
        q=_with_contiguous_rows(q),
        k=_with_contiguous_rows(k),
        v=_with_contiguous_rows(v),
        offsets=offsets.contiguous(),
        num_targets=None if num_targets is None else num_targets.contiguous(),
        is_softmax=activation == "softmax",
        causal=bool(causal),
        scale=dim**-0.5 if scale is None else float(scale),
        divisor=divisor,
        window=total if window is None else min(window, total),
    )


def _with_contiguous_rows(tensor: Tensor) -> Tensor:
    """Keep views such as the parts of one projection as they are, and copy any other."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _empty_results(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    num_targets: Tensor | None,
    divisor: Tensor,
    activation: str,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    checks.require_one_device(q=q, k=k, v=v, offsets=offsets, num_targets=num_targets)
    checks.require_dtype("q", q, checks.TABLE_DTYPES)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        checks.require_dtype(name, tensor, [q.dtype])
        if tensor.dim() != 3 or tensor.shape[2] == 0:
            raise ValueError(f"{name} must be [total, heads, dim], not {list(tensor.shape)}")
    total, heads, _dim = q.shape
    checks.require_shape("k", k, q.shape)
    checks.require_shape("v", v, (total, heads, v.shape[2]))
    checks.require_offsets(offsets)
    if num_targets is not None:
        checks.require_index_vector("num_targets", num_targets)
        checks.require_shape("num_targets", num_targets, (offsets.shape[0] - 1,))
    log_sums = q.new_empty((total, heads) if activation == "softmax" else 0, dtype=torch.float32)
    return v.new_empty(v.shape), log_sums


def _empty_gradients(
    gradient: Tensor,
    out: Tensor | None,
    log_sums: Tensor | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    tensors, ctx.options = inputs[:6], inputs[6:]
    activation = ctx.options[0]
    # SiLU's gradient does without the result, which the caller may then change in place.
    results = output if activation == "softmax" else (None, None)
    ctx.save_for_backward(*results, *tensors)
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, gradient: Tensor, _of_log_sums: Tensor) -> tuple[Tensor | None, ...]:
    of_qkv = OPS.jagged_attention_backward.default(gradient, *ctx.saved_tensors, *ctx.options)
    of_the_rest = [None] * (3 + len(ctx.options))
    return *of_qkv, *of_the_rest


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise NotImplementedError("jagged_attention has no second derivative")


torch.library.register_fake("pt2bench::jagged_attention", _empty_results)
torch.library.register_fake("pt2bench::jagged_attention_backward", _empty_gradients)
torch.library.register_autograd("pt2bench::jagged_attention", _differentiate, setup_context=_save)
torch.library.register_autograd("pt2bench::jagged_attention_backward", _refuse_second_derivative)
