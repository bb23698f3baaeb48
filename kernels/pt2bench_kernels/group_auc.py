"""Group AUC, as a function of one batch and as a metric over many batches and ranks."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, operator

WEIGHTINGS = ("equal", "impressions", "positives")


def gauc(
    predictions: Tensor,
    labels: Tensor,
    lengths: Tensor,
    weights: Tensor | None = None,
    *,
    weighting: str = "equal",
    backend: str = "auto",
) -> Tensor:
    """The mean AUC of consecutive groups of `lengths` samples, in float64.

    Takes `[n]` or `[tasks, n]` and gives `[]` or `[tasks]`. Ties earn half credit. Groups with one
    class are left out; with none left, the result is NaN. A sample of weight w counts as w samples.
    """
    sums = _sums(predictions, labels, lengths, weights, weighting, backend)
    return (sums[:, 0] / sums[:, 1]).reshape(predictions.shape[:-1])


class GAUC(nn.Module):
    """Accumulates `gauc`. Each group must lie within one batch on one rank."""

    def __init__(
        self,
        tasks: int | None = None,
        *,
        weighting: str = "equal",
        process_group: Any = None,
        device: torch.device | str | None = None,
        backend: str = "auto",
    ) -> None:
        """`tasks` is the leading size of 2-D inputs, or None for 1-D ones."""
        super().__init__()
        _require_weighting(weighting)
        self.shape = () if tasks is None else (tasks,)
        self.weighting = weighting
        self.process_group = process_group
        self.backend = backend
        # Not a buffer: DDP would overwrite it with rank 0's, and `.half()` would round it.
        self.sums = torch.zeros(tasks or 1, 2, dtype=torch.float64, device=device)

    def update(
        self, predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None = None
    ) -> None:
        tasks = predictions.shape[0] if predictions.dim() == 2 else 1
        if tasks != len(self.sums):
            raise ValueError(f"this metric has tasks={len(self.sums)}, but predictions has {tasks}")
        batch = _sums(predictions, labels, lengths, weights, self.weighting, self.backend)
        self.sums = self.sums.to(batch.device) + batch

    def compute(self) -> Tensor:
        """The value over all ranks; once `torch.distributed` is up, each of them must call it."""
        sums = self.sums.clone()
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums, group=self.process_group)
        return (sums[:, 0] / sums[:, 1]).reshape(self.shape)

    def reset(self) -> None:
        self.sums = torch.zeros_like(self.sums)


def _require_weighting(weighting: str) -> None:
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weighting must be equal, impressions or positives, not '{weighting}'")


def _sums(
    predictions: Tensor,
    labels: Tensor,
    lengths: Tensor,
    weights: Tensor | None,
    weighting: str,
    backend: str,
) -> Tensor:
    weights = None if weights is None else weights.detach()
    return torch.ops.pt2bench.gauc_sums.default(
        predictions.detach(), labels.detach(), lengths, weights, weighting, backend
    )


@operator(
    "gauc_sums(Tensor predictions, Tensor labels, Tensor lengths, Tensor? weights, str weighting, "
    "str backend) -> Tensor"
)
def _gauc_sums(
    predictions: Tensor,
    labels: Tensor,
    lengths: Tensor,
    weights: Tensor | None,
    weighting: str,
    backend: str,
) -> Tensor:
    """`[tasks, 2]`: the sums over groups of weight × AUC, and of weight."""
    _require_weighting(weighting)
    checks.require_one_device(
        predictions=predictions, labels=labels, lengths=lengths, weights=weights
    )
    checks.require_dtype("predictions", predictions, (*checks.TABLE_DTYPES, torch.float64))
    checks.require_index_vector("lengths", lengths)
    if predictions.dim() not in (1, 2):
        raise ValueError(f"predictions must be [n] or [tasks, n], not {list(predictions.shape)}")
    checks.require_shape("labels, like predictions,", labels, tuple(predictions.shape))
    if weights is not None and weights.shape != predictions.shape[-1:]:
        checks.require_shape("weights, like predictions,", weights, tuple(predictions.shape))
    given = [predictions, labels] + ([] if weights is None else [weights])
    wide = any(tensor.dtype == torch.float64 for tensor in given)
    shape = torch.atleast_2d(predictions).shape
    predictions, labels, *rest = (
        tensor.to(torch.float64 if wide else torch.float32).expand(shape).contiguous()
        for tensor in given
    )
    return choose(backend, predictions.device.type).gauc_sums(
        predictions, labels, lengths.long().contiguous(), rest[0] if rest else None, weighting
    )


@torch.library.register_fake("pt2bench::gauc_sums")
def _fake_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, *_: Any
) -> Tensor:
    checks.require_one_device(
        predictions=predictions, labels=labels, lengths=lengths, weights=weights
    )
    tasks = predictions.shape[0] if predictions.dim() == 2 else 1
    return predictions.new_empty(tasks, 2, dtype=torch.float64)
