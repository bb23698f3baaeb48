"""Group AUC, as a function of one batch and as a metric over many batches and ranks."""

import contextlib
import threading
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, needs_dispatcher, operator

WEIGHTINGS = ("equal", "impressions", "positives")
_ADDING = threading.Lock()  # For all metrics, because one that held a lock could not be copied.


def gauc(
    predictions: Tensor,
    labels: Tensor,
    lengths: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    group_ids: Tensor | None = None,
    weighting: str = "equal",
    backend: str = "auto",
) -> Tensor:
    """The mean AUC of groups, in float64: consecutive ones of `lengths`, or those of `group_ids`.

    Takes `[n]` or `[tasks, n]` and gives `[]` or `[tasks]`. Ties earn half credit. Groups with one
    class are left out; with none left, the result is NaN. A sample of weight w counts as w samples.
    """
    sums = _sums(predictions, labels, lengths, weights, group_ids, weighting, backend)
    return torch.div(*(sums if predictions.dim() == 2 else sums[0]).unbind(-1))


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
        self,
        predictions: Tensor,
        labels: Tensor,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        group_ids: Tensor | None = None,
    ) -> None:
        tasks = predictions.shape[0] if predictions.dim() == 2 else 1
        if tasks != len(self.sums):
            raise ValueError(f"this metric has tasks={len(self.sums)}, but predictions has {tasks}")
        samples = (predictions, labels, lengths, weights, group_ids)
        batch = _sums(*samples, self.weighting, self.backend)
        with contextlib.nullcontext() if torch.compiler.is_compiling() else _ADDING:
            self.sums = self.sums.to(batch.device) + batch

    def compute(self) -> Tensor:
        """The value over all ranks; once `torch.distributed` is up, each of them must call it."""
        sums = self.sums.clone()
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums, group=self.process_group)
        return (sums[:, 0] / sums[:, 1]).reshape(self.shape)

    def reset(self) -> None:
        with contextlib.nullcontext() if torch.compiler.is_compiling() else _ADDING:
            self.sums = torch.zeros_like(self.sums)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + "sums"] = self.sums.clone()
        destination[prefix + "weighting"] = torch.tensor(WEIGHTINGS.index(self.weighting))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:  # type: ignore[override]
        """The oldest checkpoints hold nothing of a metric, and leave it as it is."""
        if prefix + "sums" in state and prefix + "weighting" in state:
            sums, code = state.pop(prefix + "sums"), int(state.pop(prefix + "weighting"))
            if (sums.shape, WEIGHTINGS[code]) == (self.sums.shape, self.weighting):
                device = sums.device if self.sums.is_meta else self.sums.device
                self.sums = sums.to(device, torch.float64, copy=True)
            else:
                rest[-1].append(
                    f"the checkpoint of '{prefix}sums' has {len(sums)} task(s) and the weighting "
                    f"{WEIGHTINGS[code]}, but this metric has {len(self.sums)} and {self.weighting}"
                )
        super()._load_from_state_dict(state, prefix, *rest)


def _require_weighting(weighting: str) -> None:
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weighting must be equal, impressions or positives, not '{weighting}'")


def _sums(
    predictions: Tensor,
    labels: Tensor,
    lengths: Tensor | None,
    weights: Tensor | None,
    group_ids: Tensor | None,
    weighting: str,
    backend: str,
) -> Tensor:
    if (lengths is None) == (group_ids is None):
        raise ValueError("give the groups either by lengths or by group_ids")
    groups = lengths if group_ids is None else group_ids
    samples: tuple[Any, Any, Any, Any] = (
        _detached(predictions),
        _detached(labels),
        groups,
        _detached(weights),
    )
    if group_ids is not None:
        return torch.ops.pt2bench.gauc_sums_by_id.default(*samples, weighting, backend)
    run = torch.ops.pt2bench.gauc_sums.default if needs_dispatcher(*samples) else _gauc_sums
    return run(*samples, weighting, backend)


def _detached(tensor: Tensor | None) -> Tensor | None:
    return tensor.detach() if tensor is not None and tensor.requires_grad else tensor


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
    _require_samples(predictions, labels, lengths, weights)
    checks.require_index_vector("lengths", lengths)
    given = [predictions, labels] + ([] if weights is None else [weights])
    dtype = torch.float64 if any(one.dtype == torch.float64 for one in given) else torch.float32
    shape = predictions.shape if predictions.dim() == 2 else (1, len(predictions))
    predictions, labels, *rest = (
        (one if one.shape == shape else one.expand(shape)).to(dtype=dtype).contiguous()
        for one in given
    )
    return choose(backend, predictions.device.type).gauc_sums(
        predictions, labels, lengths.long().contiguous(), rest[0] if rest else None, weighting
    )


@operator(
    "gauc_sums_by_id(Tensor predictions, Tensor labels, Tensor group_ids, Tensor? weights, "
    "str weighting, str backend) -> Tensor"
)
def _gauc_sums_by_id(
    predictions: Tensor, labels: Tensor, ids: Tensor, weights: Tensor | None, *rest: str
) -> Tensor:
    _require_samples(predictions, labels, ids, weights)
    checks.require_index_vector("group_ids", ids)
    checks.require_shape("group_ids", ids, tuple(predictions.shape[-1:]))
    ids, order = ids.sort(stable=True)
    if ids.is_cpu:
        lengths = ids.unique_consecutive(return_counts=True)[1]
    else:  # Counting the groups would wait for the device, so empty ones fill the gaps.
        starts = torch.searchsorted(ids, ids)
        lengths = torch.zeros_like(starts).index_add_(0, starts, torch.ones_like(starts))
    own = None if weights is None else weights[..., order]
    try:
        return _gauc_sums(predictions[..., order], labels[..., order], lengths, own, *rest)
    except ValueError as error:
        failure = error
    checks.check_groups(predictions, labels, lengths, weights)  # Names the caller's position.
    raise failure


def _require_samples(
    predictions: Tensor, labels: Tensor, groups: Tensor, weights: Tensor | None
) -> None:
    checks.require_one_device(
        predictions=predictions, labels=labels, groups=groups, weights=weights
    )
    checks.require_dtype("predictions", predictions, (*checks.TABLE_DTYPES, torch.float64))
    if predictions.dim() not in (1, 2):
        raise ValueError(f"predictions must be [n] or [tasks, n], not {list(predictions.shape)}")
    checks.require_shape("labels, like predictions,", labels, predictions.shape)
    if weights is not None and weights.shape != predictions.shape[-1:]:
        checks.require_shape("weights, like predictions,", weights, predictions.shape)


@torch.library.register_fake("pt2bench::gauc_sums_by_id")
@torch.library.register_fake("pt2bench::gauc_sums")
def _fake_sums(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, *_: Any
) -> Tensor:
    checks.require_one_device(
        predictions=predictions, labels=labels, lengths=lengths, weights=weights
    )
    tasks = predictions.shape[0] if predictions.dim() == 2 else 1
    return predictions.new_empty(tasks, 2, dtype=torch.float64)
