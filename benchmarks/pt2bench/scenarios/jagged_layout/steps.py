"""The ways to go between jagged and padded that `jagged-layout` times."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import pt2bench_kernels
from pt2bench.data import draws
from pt2bench.scenario import Step, current_device
from pt2bench.scenarios.jagged_layout.case import Case


class Batch(NamedTuple):
    values: Tensor
    """Rows, or the ids of rows for a lookup."""
    offsets: Tensor
    gradient: Tensor | None


def stream(case: Case) -> Iterator[Batch]:
    rng = np.random.default_rng(case.seed)
    for _ in range(case.batches):
        offsets = draws.offsets_of(draws.lengths(rng, case.bags, case.length, case.lengths))
        rows = torch.randn(offsets[-1], case.dim).to(getattr(torch, case.dtype))
        ids = torch.from_numpy(draws.ids(rng, len(rows), case.rows, slope=0.0))
        gradient = torch.randn_like(rows) if case.step == "backward" else None
        values = ids if case.step == "lookup" else rows
        yield Batch(values, torch.from_numpy(offsets), gradient)


def bytes_moved(case: Case, batch: Batch) -> int:
    kept = int(batch.offsets.diff().clamp(max=case.max_length).sum())
    rows = kept + case.bags * case.max_length  # Read and written on the way to the padded block.
    if case.step != "lookup":
        rows += kept + len(batch.values)  # And on the way back.
    if case.step == "backward":
        rows *= 2
    return rows * case.dim * getattr(torch, case.dtype).itemsize


def _step(
    case: Case,
    to_padded: Callable[[Tensor, Tensor, int], Tensor],
    to_jagged: Callable[[Tensor, Tensor, int], Tensor],
    lookup: Callable[[Tensor, Tensor, Tensor, int], Tensor] | None = None,
) -> Step:
    if case.step == "lookup":
        table = torch.randn(case.rows, case.dim).to(current_device(), getattr(torch, case.dtype))
        if lookup is not None:
            return lambda batch: lookup(table, batch.values, batch.offsets, case.max_length)
        return lambda batch: to_padded(
            F.embedding(batch.values, table), batch.offsets, case.max_length
        )

    def step(batch: Batch) -> dict[str, Any]:
        values = batch.values if batch.gradient is None else batch.values.detach().requires_grad_()
        padded = to_padded(values, batch.offsets, case.max_length)
        answer: dict[str, Any] = {"padded": padded}
        answer["jagged"] = to_jagged(padded, batch.offsets, len(values))
        if batch.gradient is not None:
            answer["gradient"] = torch.autograd.grad(answer["jagged"], values, batch.gradient)
        return answer

    return step


def by_bag(case: Case) -> Step:
    """Build the reference, which pads or cuts one bag at a time."""

    def to_padded(values: Tensor, offsets: Tensor, length: int) -> Tensor:
        bags = values.split(offsets.diff().tolist())
        return torch.stack([F.pad(bag, (0, 0, 0, length - len(bag))) for bag in bags])

    def to_jagged(padded: Tensor, offsets: Tensor, total: int) -> Tensor:
        pairs = zip(padded.unbind(), offsets.diff().tolist(), strict=True)
        return torch.cat([F.pad(bag, (0, 0, 0, length - len(bag))) for bag, length in pairs])

    return _step(case, to_padded, to_jagged)


def plain_torch(case: Case) -> Step:
    def kept(offsets: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Return the jagged rows that fit in the padded block, and their slots in it."""
        rows = offsets[:-1, None] + torch.arange(length, device=offsets.device)
        slots = (rows < offsets[1:, None]).flatten().nonzero()[:, 0]
        return rows.flatten()[slots], slots

    def to_padded(values: Tensor, offsets: Tensor, length: int) -> Tensor:
        rows, slots = kept(offsets, length)
        padded = values.new_zeros((len(offsets) - 1) * length, values.shape[1])
        return padded.index_copy_(0, slots, values.index_select(0, rows)).unflatten(0, (-1, length))

    def to_jagged(padded: Tensor, offsets: Tensor, total: int) -> Tensor:
        rows, slots = kept(offsets, padded.shape[1])
        values = padded.flatten(0, 1).index_select(0, slots)
        if len(values) == total:
            return values
        return padded.new_zeros(total, padded.shape[2]).index_copy_(0, rows, values)

    return _step(case, to_padded, to_jagged)


def fbgemm(case: Case) -> Step:
    import fbgemm_gpu  # noqa: F401  Importing registers its operators.

    ops = torch.ops.fbgemm
    return _step(
        case,
        to_padded=lambda values, offsets, length: ops.jagged_to_padded_dense(
            values, [offsets], [length]
        ),
        to_jagged=lambda padded, offsets, total: ops.dense_to_jagged(padded, [offsets], total)[0],
    )


def native(case: Case, backend: str = "native") -> Step:
    return _step(
        case,
        to_padded=functools.partial(pt2bench_kernels.jagged_to_padded, backend=backend),
        to_jagged=functools.partial(pt2bench_kernels.padded_to_jagged, backend=backend),
        lookup=functools.partial(pt2bench_kernels.embedding_sequence, backend=backend),
    )


def triton(case: Case) -> Step:
    return native(case, "triton")
