"""Group AUC, as a function of one batch and as a metric over many batches and ranks."""

import contextlib
import threading
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pt2bench_kernels import checks
from pt2bench_kernels.backends import choose, needs_dispatcher, operator

OPS = torch.ops.pt2bench
WEIGHTINGS = ("equal", "impressions", "positives")
# Added to a saved weighting's number, so that a loader that drops unknown keys is noticed.
WITH_SAMPLES = 100
_LOCK = threading.Lock()  # For all metrics, because one that held a lock could not be copied.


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
    """Return the mean AUC, in float64, of the groups that `lengths` or `group_ids` gives.

    Takes `[n]` or `[tasks, n]` and gives `[]` or `[tasks]`. Groups of `lengths` are consecutive.
    Ties earn half credit. Groups with one class are left out; with none left, the result is NaN.
    A sample of weight w counts as w samples.
    """
    sums = _sums(
        predictions,
        labels,
        lengths=lengths,
        weights=weights,
        group_ids=group_ids,
        weighting=weighting,
        backend=backend,
    )
    if predictions.dim() != 2:
        sums = sums[0]
    weighted_auc, weight = sums.unbind(-1)
    return weighted_auc / weight


class _Kept:
    """Samples, linked to earlier ones. With a list, each compiled update would compile again."""

    def __init__(self, ids: Tensor, samples: Tensor, earlier: "_Kept | None" = None) -> None:
        self.ids = ids
        self.samples = samples
        self.earlier = earlier


class GAUC(nn.Module):
    """Accumulates `gauc` over batches and ranks.

    A group of `lengths` is whole, and is scored at once. One of `group_ids` may go on in any batch
    and on any rank, so its samples are kept until `compute`.
    """

    _kept: _Kept | None = None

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
        batch = _sums(
            predictions,
            labels,
            lengths=lengths,
            weights=weights,
            group_ids=group_ids,
            weighting=self.weighting,
            backend=self.backend,
        )
        with _lock_unless_compiling():
            self.sums = self.sums.to(batch.device)
            if group_ids is None:
                self.sums = self.sums + batch
            else:  # The batch was scored only to refuse bad input where it is given.
                ids = group_ids.to(torch.int64, copy=True)
                self._kept = _Kept(ids, _stacked(predictions, labels, weights), self._kept)

    def _kept_samples(self) -> list[tuple[Tensor, Tensor]]:
        """Return the ids and their `[3, tasks, n]` samples as one pair, if there are any."""
        with _LOCK:
            parts = []
            link = self._kept
            while link is not None:
                parts.append((link.ids, link.samples))
                link = link.earlier
            if not parts:
                return []
            ids, samples = _joined(parts[::-1], self.sums.device)
            self._kept = _Kept(ids, samples)
            return [(ids, samples)]

    def compute(self) -> Tensor:
        """Return the value over all ranks. Once `torch.distributed` is up, each must call it."""
        sums = self.sums.clone()
        kept = self._kept_samples()
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums, group=self.process_group)
            by_rank: list[Any] = [None] * dist.get_world_size(self.process_group)
            own = [(ids.cpu(), samples.cpu()) for ids, samples in kept]
            dist.all_gather_object(by_rank, own, group=self.process_group)
            kept = [pair for pairs in by_rank for pair in pairs]
        if kept:
            ids, samples = _joined(kept, sums.device)
            predictions, labels, weights = samples
            sums += _sums(
                predictions,
                labels,
                lengths=None,
                weights=weights,
                group_ids=ids,
                weighting=self.weighting,
                backend=self.backend,
            )
        return (sums[:, 0] / sums[:, 1]).reshape(self.shape)

    def reset(self) -> None:
        with _lock_unless_compiling():
            self.sums = torch.zeros_like(self.sums)
            self._kept = None

    def __getstate__(self) -> dict[str, Any]:
        self._kept_samples()  # It joins the chain, which is too deep to copy or pickle.
        return super().__getstate__()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + "sums"] = self.sums.clone()
        code = WEIGHTINGS.index(self.weighting)
        for ids, samples in self._kept_samples():
            destination[prefix + "group_ids"] = ids
            destination[prefix + "samples"] = samples
            code += WITH_SAMPLES
        destination[prefix + "weighting"] = torch.tensor(code)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # The oldest checkpoints hold nothing of a metric, and leave it as it is.
        if prefix + "sums" in state_dict and prefix + "weighting" in state_dict:
            problem = self._take_from(state_dict, prefix)
            if problem:
                error_msgs.append(f"the checkpoint of '{prefix}sums' {problem}")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _take_from(self, state: dict[str, Any], prefix: str) -> str | None:
        """Return what is wrong with the state, if it cannot be loaded."""
        sums = state.pop(prefix + "sums")
        has_samples, code = divmod(int(state.pop(prefix + "weighting")), WITH_SAMPLES)
        ids = state.pop(prefix + "group_ids", None)
        samples = state.pop(prefix + "samples", None)
        if sums.shape != self.sums.shape or WEIGHTINGS[code] != self.weighting:
            return (
                f"has {len(sums)} task(s) and the weighting {WEIGHTINGS[code]}, "
                f"but this metric has {len(self.sums)} and {self.weighting}"
            )
        if has_samples and (ids is None or samples is None):
            return "lacks its samples; save the metric's state_dict with torch.save, on each rank"
        device = sums.device if self.sums.is_meta else self.sums.device
        self.sums = sums.to(device, torch.float64, copy=True)
        self._kept = _Kept(ids.clone(), samples.clone()) if has_samples else None
        return None


def _lock_unless_compiling() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if torch.compiler.is_compiling() else _LOCK


def _stacked(predictions: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
    """Return a copy as `[3, tasks, n]`, because the caller may reuse its buffers."""
    weights = torch.ones_like(predictions) if weights is None else weights
    dtype, shape = _dtype_and_shape(predictions, labels, weights)
    return torch.stack(
        [one.detach().to(dtype).expand(shape) for one in (predictions, labels, weights)]
    )


def _dtype_and_shape(
    predictions: Tensor, labels: Tensor, weights: Tensor | None
) -> tuple[torch.dtype, tuple[int, ...]]:
    """Return what the back ends take all three in: one float type, and `[tasks, n]`."""
    dtype = torch.float32
    for tensor in (predictions, labels, weights):
        if tensor is not None and tensor.dtype == torch.float64:
            dtype = torch.float64
    shape = predictions.shape if predictions.dim() == 2 else (1, len(predictions))
    return dtype, shape


def _converted(tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape != shape:
        tensor = tensor.expand(shape)
    return tensor.to(dtype=dtype).contiguous()


def _joined(parts: list[tuple[Tensor, Tensor]], device: torch.device) -> tuple[Tensor, Tensor]:
    ids = torch.cat([own.to(device) for own, _ in parts])
    samples = torch.cat([own.to(device) for _, own in parts], dim=-1)
    return ids, samples


def _require_weighting(weighting: str) -> None:
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weighting must be equal, impressions or positives, not '{weighting}'")


def _sums(
    predictions: Tensor,
    labels: Tensor,
    *,
    lengths: Tensor | None,
    weights: Tensor | None,
    group_ids: Tensor | None,
    weighting: str,
    backend: str,
) -> Tensor:
    if (lengths is None) == (group_ids is None):
        raise ValueError("give the groups either by lengths or by group_ids")
    predictions = _detached(predictions)
    labels = _detached(labels)
    if weights is not None:
        weights = _detached(weights)
    if lengths is None:
        return OPS.gauc_sums_by_id.default(
            predictions, labels, group_ids, weights, weighting, backend
        )
    if needs_dispatcher(predictions, labels, lengths, weights):
        return OPS.gauc_sums.default(predictions, labels, lengths, weights, weighting, backend)
    return _gauc_sums(predictions, labels, lengths, weights, weighting, backend)


def _detached(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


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
    """Return `[tasks, 2]`: the sums over groups of weight × AUC, and of weight."""
    _require_weighting(weighting)
    _require_samples(predictions, labels, lengths, weights)
    checks.require_index_vector("lengths", lengths)
    dtype, shape = _dtype_and_shape(predictions, labels, weights)
    return choose(backend, predictions.device.type).gauc_sums(
        predictions=_converted(predictions, dtype, shape),
        labels=_converted(labels, dtype, shape),
        lengths=lengths.long().contiguous(),
        weights=None if weights is None else _converted(weights, dtype, shape),
        weighting=weighting,
    )


@operator(
    "gauc_sums_by_id(Tensor predictions, Tensor labels, Tensor group_ids, Tensor? weights, "
    "str weighting, str backend) -> Tensor"
)
def _gauc_sums_by_id(
    predictions: Tensor,
    labels: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    weighting: str,
    backend: str,
) -> Tensor:
    _require_samples(predictions, labels, ids, weights)
    checks.require_index_vector("group_ids", ids)
    checks.require_shape("group_ids", ids, tuple(predictions.shape[-1:]))
    ids, order = ids.sort(stable=True)
    if ids.is_cpu:
        _, lengths = ids.unique_consecutive(return_counts=True)
    else:  # Counting the groups would wait for the device, so empty ones fill the gaps.
        starts = torch.searchsorted(ids, ids)
        lengths = torch.zeros_like(starts).index_add_(0, starts, torch.ones_like(starts))
    try:
        return _gauc_sums(
            predictions=predictions[..., order],
            labels=labels[..., order],
            lengths=lengths,
            weights=None if weights is None else weights[..., order],
            weighting=weighting,
            backend=backend,
        )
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
