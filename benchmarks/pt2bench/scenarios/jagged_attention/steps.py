"""The batches of `jagged-attention`, its reference, and a step for each form of attention."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import pt2bench_kernels as kernels
from pt2bench.data import draws
from pt2bench.errors import Unsupported
from pt2bench.scenario import Step, current_device
from pt2bench.scenarios.jagged_attention import forms, hstu
from pt2bench.scenarios.jagged_attention.case import Case
from pt2bench.scenarios.jagged_attention.forms import Attend, Histories
from pt2bench.scenarios.jagged_attention.histories import lengths_by_batch

ITEM_POPULARITY_SLOPE = 0.9
# What float64 leaves of a sum that cancels. The check would take it for a small, exact value.
RESIDUE = 1e-13


class Batch(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    histories: Histories
    gradient: Tensor | None


def stream(case: Case) -> Iterator[Batch | hstu.Items]:
    rng = np.random.default_rng(case.seed)
    for lengths in lengths_by_batch(case, rng):
        histories = Histories(torch.from_numpy(draws.offsets_of(lengths)), lengths.tolist())
        total = int(lengths.sum())
        if case.step == "hstu":
            ids = draws.ids(rng, 3 * total, case.rows, ITEM_POPULARITY_SLOPE)
            yield hstu.Items(torch.from_numpy(ids).view(3, total), histories)
            continue
        dtype = getattr(torch, case.dtype)
        q, k, v = (torch.randn(total, case.heads, case.dim).to(dtype) for _ in range(3))
        gradient = torch.randn_like(v) if case.step == "backward" else None
        yield Batch(q, k, v, histories, gradient)


def flops(case: Case, batch: Batch) -> int:
    """Count only the pairs that the mask keeps, and no product that is worked out twice."""
    if case.step == "hstu":
        return 0
    pairs = 0
    for length in batch.histories.lengths:
        pairs += length * (length + 1) // 2 if case.causal else length * length
    products = 6 if case.step == "backward" else 2
    return 2 * products * pairs * case.heads * case.dim


def _attention_step(attend: Attend) -> Step:
    def step(batch: Batch) -> dict[str, Tensor]:
        if batch.gradient is None:
            return {"out": attend(batch.q, batch.k, batch.v, batch.histories)}
        q, k, v = (rows.detach().requires_grad_() for rows in (batch.q, batch.k, batch.v))
        out = attend(q, k, v, batch.histories)
        d_q, d_k, d_v = torch.autograd.grad(out, (q, k, v), batch.gradient)
        return {"out": out, "q gradient": d_q, "k gradient": d_k, "v gradient": d_v}

    return step


def _torch_step(case: Case, attend: Attend) -> Step:
    if case.step == "hstu":
        return hstu.training_step(case, attend, hstu.torch_table(case))
    return _attention_step(attend)


def float64(case: Case) -> Step:
    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        results = []
        parts = [rows.double().split(histories.lengths) for rows in (q, k, v)]
        for own_q, own_k, own_v in zip(*parts, strict=True):
            position = torch.arange(len(own_q), device=q.device)
            unseen = (position > position[:, None]) & case.causal
            scores = torch.einsum("ihd,jhd->hij", own_q, own_k) / math.sqrt(case.dim)
            if case.activation == "softmax":
                weights = scores.masked_fill(unseen, -math.inf).softmax(2)
            else:
                weights = F.silu(scores).masked_fill(unseen, 0) / max(histories.lengths)
            results.append(torch.einsum("hij,jhd->ihd", weights, own_v))
        return torch.cat(results)

    if case.step == "hstu":
        return hstu.training_step(case, attend, hstu.torch_table(case, torch.float64))
    step = _attention_step(attend)

    def without_residues(batch: Batch) -> dict[str, Tensor]:
        return {name: F.hardshrink(value, RESIDUE) for name, value in step(batch).items()}

    return without_residues


def loop(case: Case) -> Step:
    return _torch_step(case, forms.loop(case))


def padded(case: Case) -> Step:
    return _torch_step(case, forms.padded(case))


def padded_compiled(case: Case) -> Step:
    wrap = torch.compile(backend=case.backend, fullgraph=True)
    return _torch_step(case, forms.padded(case, wrap))


def sdpa_padded(case: Case) -> Step:
    return _torch_step(case, forms.sdpa_padded(case))


def sdpa_loop(case: Case) -> Step:
    return _torch_step(case, forms.sdpa_loop(case))


def nested(case: Case) -> Step:
    if case.causal and (current_device() == "cpu" or case.dtype == "float32"):
        raise Unsupported("nested tensors have causal attention only on a GPU, in 16 bits")
    return _torch_step(case, forms.nested(case))


def flex(case: Case) -> Step:
    if case.step == "backward" and current_device() == "cpu":
        raise Unsupported("flex_attention has no backward pass on a CPU")
    return _torch_step(case, forms.flex(case))


def fbgemm(case: Case) -> Step:
    if case.causal:
        raise Unsupported("fbgemm masks after its softmax, so it is not causal; try --no-causal")
    return _torch_step(case, forms.fbgemm(case))


def native(case: Case, backend: str = "native") -> Step:
    def attend(q: Tensor, k: Tensor, v: Tensor, histories: Histories) -> Tensor:
        return kernels.jagged_attention(
            q,
            k,
            v,
            histories.offsets,
            activation=case.activation,
            causal=case.causal,
            divisor=max(histories.lengths) if case.activation == "silu" else 1,
            backend=backend,
        )

    if case.step == "hstu":
        return hstu.training_step(case, attend, hstu.our_table(case, backend))
    return _attention_step(attend)


def triton(case: Case) -> Step:
    return native(case, "triton")
