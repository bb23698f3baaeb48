"""A DLRM-style training step over KeyedJaggedTensors, eager or compiled in several ways."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchrec import KeyedJaggedTensor

from pt2bench.environment import torch_private, torchrec_private
from pt2bench.errors import Unsupported
from pt2bench.models import sparse_features
from pt2bench.models.sparse_features import DENSE_FEATURES, Batch
from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.kjt_compile.case import Case


class Ranker(nn.Module):
    """Dense and pooled sparse features meet in pairwise dot products, as in DLRM."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        names = sparse_features.feature_names(case.features)
        self.sparse = sparse_features.collection(case, names, "meta" if case.sharded else "cpu")
        self.bottom = nn.Linear(DENSE_FEATURES, case.dim)
        self.top = nn.Linear(case.dim + (case.features + 1) ** 2, 1)

    def forward(self, dense: Tensor, sparse: KeyedJaggedTensor) -> Tensor:
        bottom = self.bottom(dense).tanh()
        pooled = self.sparse(sparse).values()
        vectors = torch.cat([bottom, pooled], 1).unflatten(1, (-1, bottom.shape[1]))
        return self.top(torch.cat([bottom, (vectors @ vectors.mT).flatten(1).tanh()], 1))[:, 0]


def stream(case: Case) -> Iterator[Batch]:
    return sparse_features.stream(case, case.variable_batch)


def _step(
    case: Case,
    compile_options: dict[str, Any] | None = None,
    prepare: Callable[[KeyedJaggedTensor], KeyedJaggedTensor] = lambda sparse: sparse,
) -> Step:
    model: nn.Module = Ranker(case)
    if case.sharded:
        # Without DDP, whose own graph splitting would hide what the KJT does to the counts.
        model = sparse_features.shard(model, data_parallel=False)
    else:
        model = model.to(current_device())
    keys = sparse_features.feature_names(case.features)
    trained = dict(model.named_parameters())
    if case.sharded:
        # A sharded table has no gradient to keep: its fused optimizer has already used it.
        trained = {name: parameter for name, parameter in trained.items() if "sparse" not in name}

    def train(
        forward: Callable[..., Tensor], batch: Batch, sparse: KeyedJaggedTensor
    ) -> dict[str, Any]:
        logits = forward(batch.dense, sparse)
        F.binary_cross_entropy_with_logits(logits, batch.labels).backward()
        gradients = {name: parameter.grad for name, parameter in trained.items()}
        for parameter in trained.values():
            parameter.grad = None
        return {"output": logits, "gradient": gradients}

    # torchrec builds its communication lazily, which no compiler can trace. All variants do this.
    first = next(stream(case))
    first = torch_private.map_tensors(lambda tensor: tensor.to(current_device()), first)
    train(model, first, first.sparse(keys))
    forward: Any = model
    if compile_options is not None:
        forward = torch.compile(model, backend=case.backend, **compile_options)
    return Observed(
        lambda batch: train(forward, batch, prepare(batch.sparse(keys))),
        answer=lambda output: output | {"weights": sparse_features.local_tables(model)},
    )


def eager(case: Case) -> Step:
    return _step(case)


def compiled(case: Case) -> Step:
    return _step(case, compile_options={})


def fullgraph(case: Case) -> Step:
    return _step(case, compile_options={"fullgraph": True})


def fullgraph_flag(case: Case) -> Step:
    if not torch_private.treat_kjt_sizes_as_unbacked():
        raise Unsupported("this torch no longer has Dynamo's KJT flag; see fullgraph-unbacked")
    return fullgraph(case)


def fullgraph_unbacked(case: Case) -> Step:
    return _step(
        case, compile_options={"fullgraph": True}, prepare=torchrec_private.with_unbacked_lengths
    )


def fullgraph_patched(case: Case) -> Step:
    torchrec_private.patch_for_sharded_fullgraph()
    return fullgraph_unbacked(case)
