"""The ways to compute GAUC that the `gauc` scenario times."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import pt2bench_kernels
from pt2bench.data.draws import LONGEST_OVER_MEAN
from pt2bench.environment import torch_private, torchrec_private
from pt2bench.environment.machine import available_memory
from pt2bench.errors import Unsupported
from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.gauc import groups, oracles
from pt2bench.scenarios.gauc.case import Case
from pt2bench.scenarios.gauc.groups import Groups
from pt2bench.units import human_bytes
from pt2bench_kernels.torch_forms.jagged_gauc import group_weights, jagged_gauc_sums

BYTES_PER_PADDED_SLOT = 80  # torchrec's peak, measured.
TORCHREC_NOTE = (
    "torchrec breaks ties by sort order and drops all-tied groups, so its value differs; it is "
    "checked against that definition."
)


def stream(case: Case) -> Iterator[Groups]:
    for batch in groups.stream(case):
        yield Groups(
            predictions=torch.from_numpy(batch.predictions),
            labels=torch.from_numpy(batch.labels),
            lengths=torch.from_numpy(batch.lengths),
            weights=None if batch.weights is None else torch.from_numpy(batch.weights),
            ones=torch.from_numpy(batch.ones),
        )


def _padded_slots(case: Case) -> float:
    if case.file_slots:
        return case.file_slots
    longest = case.length * {"fixed": 1, "even": 1.5, "skewed": LONGEST_OVER_MEAN}[case.lengths]
    groups_in_a_batch = min(case.batch or case.groups, case.groups)
    return groups_in_a_batch * longest * case.tasks


def _require_room_to_pad(case: Case) -> None:
    if current_device() != "cpu":
        return
    needed = BYTES_PER_PADDED_SLOT * _padded_slots(case)
    free = available_memory()
    if needed > free:
        raise Unsupported(
            f"padding every group to the longest needs about {human_bytes(needed)}, and "
            f"{human_bytes(free)} is free; use a padding-free variant"
        )


def by_pairs(case: Case) -> Step:
    return lambda batch: oracles.gauc(batch, case.weighting)


def by_sort_order(case: Case) -> Callable[..., Tensor]:
    if case.weighting != "equal":
        raise Unsupported("torchrec weights groups equally; use --weighting equal")
    _require_room_to_pad(case)
    return oracles.gauc_as_torchrec_defines_it


def by_sort_order_at_the_bound(case: Case) -> Step:
    return functools.partial(by_sort_order(case), padded_to=groups.longest(case))


def _reported(case: Case, step: Step, sums: Callable[[Groups], Tensor], **hooks: Any) -> Observed:
    """Make a step report the first batch's GAUC or, for a file, that of all its batches."""

    def whole_file(batches: Sequence[Groups], values: Sequence[Tensor]) -> dict[str, Any]:
        shares = torch.stack([sums(batch)[1] for batch in batches])
        weighted = torch.stack(list(values)).double().cpu().nan_to_num() * shares
        return {"gauc": (weighted.sum(0) / shares.sum(0)).mean().item()}

    def figures(by_task: Tensor) -> dict[str, Any]:
        reported: dict[str, Any] = {"gauc": by_task.mean().item()}
        if sums is oracles.torchrec_sums:
            reported["note"] = TORCHREC_NOTE
        return reported

    totals = whole_file if case.data and case.batch else None
    return Observed(step, figures=figures, totals=totals, **hooks)


def _weights_for_torchrec(batch: Groups) -> Tensor:
    return batch.ones if batch.weights is None else batch.weights


def torchrec(case: Case) -> Step:
    from torchrec.metrics.gauc import GAUCMetric
    from torchrec.metrics.rec_metric import RecComputeMode, RecTaskInfo

    names = [f"task{number}" for number in range(case.tasks)]
    metric = GAUCMetric(
        world_size=1,
        my_rank=0,
        batch_size=1,
        tasks=[RecTaskInfo(name=name) for name in names],
        compute_mode=RecComputeMode.FUSED_TASKS_COMPUTATION,
        window_size=2**40,
    ).to(current_device())

    def update(batch: Groups) -> None:
        metric.update(
            predictions=batch.predictions,
            labels=batch.labels,
            weights=_weights_for_torchrec(batch),
            num_candidates=batch.lengths,
        )

    def compute(_: None) -> Tensor:
        values = metric.compute()
        return torch.stack([values[f"gauc-{name}|lifetime_gauc"].reshape(()) for name in names])

    return _reported(case, update, oracles.torchrec_sums, answer=compute, before=metric.reset)


def torchrec_compiled(case: Case) -> Step:
    gauc_states, gauc_from_states = torchrec_private.gauc_functions()

    # Compiling `gauc_states` itself would strip its decorator, and measure something else.
    @torch.compile(backend=case.backend)
    def caller(predictions: Tensor, labels: Tensor, weights: Tensor, lengths: Tensor) -> Any:
        return gauc_states(labels, predictions, weights, lengths)

    def step(batch: Groups) -> Any:
        return caller(batch.predictions, batch.labels, _weights_for_torchrec(batch), batch.lengths)

    return _reported(case, step, oracles.torchrec_sums, answer=gauc_from_states)


def torchrec_bounded(case: Case) -> Step:
    """Run torchrec's own scoring as one graph, on groups padded to a bound with no host sync."""
    bound = groups.longest(case)
    to_3d, gauc_3d = torchrec_private.padded_gauc_functions()
    _, gauc_from_states = torchrec_private.gauc_functions()
    compiled = torch.compile(gauc_3d, backend=case.backend, fullgraph=True)

    def step(batch: Groups) -> Any:
        columns = (batch.predictions, batch.labels, _weights_for_torchrec(batch))
        # Contiguous first: with several tasks, the graph is three times slower on strided blocks.
        blocks = [to_3d(x.T, batch.lengths, bound).permute(2, 0, 1).contiguous() for x in columns]
        for block in blocks:
            torch_private.mark_dynamic(block, 1)
        return compiled(*blocks)

    return _reported(case, step, oracles.torchrec_sums, answer=gauc_from_states)


def padded_gauc(
    predictions: Tensor,
    labels: Tensor,
    lengths: Tensor,
    weights: Tensor | None,
    weighting: str,
    assume_not_empty: bool = False,
) -> Tensor:
    """Pad every group to the longest, which takes a host sync. Padding has no weight."""
    longest: Any = lengths.max().item()
    if assume_not_empty:
        for size in (longest, *lengths.shape, *predictions.shape):
            torch_private.assume(size >= 1)
    slot = torch.arange(longest, device=lengths.device)
    filled = slot < lengths[:, None]
    sample = ((lengths.cumsum(0) - lengths)[:, None] + slot) * filled
    scores, order = predictions[:, sample].sort(-1)
    weight = filled if weights is None else weights[:, sample] * filled
    positive = (labels[:, sample] * weight).gather(-1, order)
    negative = ((1 - labels[:, sample]) * weight).gather(-1, order)
    starts_run = scores != scores[..., (slot - 1).clamp(min=0)]

    def below(mass: Tensor) -> Tensor:
        """Return, for each sample, the mass of those with a strictly lower score."""
        return ((mass.cumsum(-1) - mass) * starts_run).cummax(-1).values

    # The weight of the pairs that a positive wins, less that of those it loses.
    margin = (positive * below(negative) - negative * below(positive)).sum(-1).double()
    positives = positive.sum(-1).double()
    negatives = negative.sum(-1).double()
    share = group_weights(positives, negatives, weighting)
    auc = torch.where(share > 0, (1 + margin / (positives * negatives)) / 2, 0)
    return (share * auc).sum(1) / share.sum(1)


def jagged_gauc(
    predictions: Tensor, labels: Tensor, lengths: Tensor, weights: Tensor | None, weighting: str
) -> Tensor:
    sums = jagged_gauc_sums(predictions, labels, lengths, weights, weighting)
    return sums[:, 0] / sums[:, 1]


def _step(case: Case, function: Callable[..., Tensor], **named: Any) -> Step:
    weighting = case.weighting

    def step(batch: Groups) -> Tensor:
        predictions, labels, lengths, weights, _ = batch
        return function(predictions, labels, lengths, weights, weighting=weighting, **named)

    return _reported(case, step, functools.partial(oracles.gauc_sums, weighting=weighting))


def padded(case: Case) -> Step:
    _require_room_to_pad(case)
    return _step(case, padded_gauc)


def padded_compiled(case: Case) -> Step:
    _require_room_to_pad(case)
    return _step(case, torch.compile(padded_gauc, backend=case.backend))


def padded_mended(case: Case) -> Step:
    """Compile the padded form as one graph, by telling the compiler that no size is zero."""
    _require_room_to_pad(case)
    return _step(case, _one_graph(padded_gauc, case), assume_not_empty=True)


def jagged(case: Case) -> Step:
    return _step(case, jagged_gauc)


def jagged_compiled(case: Case) -> Step:
    return _step(case, _one_graph(jagged_gauc, case))


def _one_graph(function: Callable[..., Tensor], case: Case) -> Callable[..., Tensor]:
    compiled = torch.compile(function, backend=case.backend, fullgraph=True)

    def call(*tensors: Tensor | None, **named: Any) -> Tensor:
        # Merely dynamic sizes would recompile for a batch with a single group.
        for tensor in tensors:
            if tensor is not None:
                torch_private.mark_unbacked(tensor, tensor.dim() - 1)
        return compiled(*tensors, **named)

    return call


def native(case: Case) -> Step:
    return _step(case, pt2bench_kernels.gauc, backend="native")


def triton(case: Case) -> Step:
    return _step(case, pt2bench_kernels.gauc, backend="triton")
