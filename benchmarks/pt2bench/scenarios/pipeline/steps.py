"""torchrec's train pipelines around a model whose collections are fed in different ways."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn
from torchrec import KeyedJaggedTensor
from torchrec.distributed.train_pipeline import TrainPipelineBase, TrainPipelineSparseDist
from torchrec.streamable import Pipelineable

from pt2bench.environment import torch_private, torchrec_private
from pt2bench.environment.devices import this_device
from pt2bench.models import sparse_features
from pt2bench.models.sparse_features import DENSE_FEATURES
from pt2bench.scenario import Observed, Step
from pt2bench.scenarios.pipeline.case import Case

DENSE_LEARNING_RATE = 0.05


@dataclass
class Example(Pipelineable):
    dense: Tensor
    sparse: KeyedJaggedTensor
    labels: Tensor

    def to(self, device: torch.device, non_blocking: bool = False) -> "Example":
        return Example(
            dense=self.dense.to(device, non_blocking=non_blocking),
            sparse=self.sparse.to(device, non_blocking=non_blocking),
            labels=self.labels.to(device, non_blocking=non_blocking),
        )

    def record_stream(self, stream: Any) -> None:
        for part in vars(self).values():
            part.record_stream(stream)


@torch.fx.wrap
def halve_ids(sparse: KeyedJaggedTensor) -> KeyedJaggedTensor:
    return KeyedJaggedTensor(sparse.keys(), sparse.values() // 2, lengths=sparse.lengths())


class HalveIds(nn.Module):
    def forward(self, sparse: KeyedJaggedTensor) -> KeyedJaggedTensor:
        return halve_ids(sparse)


class Model(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.feeds = case.feeds
        names = sparse_features.feature_names(case.features)
        for feed in case.feeds:
            self.add_module(feed, sparse_features.collection(case, names, "meta", prefix=feed))
        self.halve = HalveIds()
        width = DENSE_FEATURES + len(case.feeds) * case.features * case.dim
        self.head = nn.Sequential(nn.Linear(width, 64), nn.Tanh(), nn.Linear(64, 1))

    def forward(self, example: Example) -> tuple[Tensor, Tensor]:
        transforms: dict[str, Any] = {
            "direct": lambda sparse: sparse,
            "module": self.halve,
            "function": halve_ids,
        }
        lookups = [getattr(self, feed)(transforms[feed](example.sparse)) for feed in self.feeds]
        logits = self.head(torch.cat([example.dense, *(one.values() for one in lookups)], 1))
        loss = F.binary_cross_entropy_with_logits(logits[:, 0], example.labels)
        return loss, loss.detach()


def base(case: Case) -> Step:
    return _step(case, sparse_dist=False)


def sparse_dist(case: Case) -> Step:
    return _step(case, sparse_dist=True)


def sparse_dist_postproc(case: Case) -> Step:
    return _step(case, sparse_dist=True, postproc=True)


def _step(case: Case, sparse_dist: bool, postproc: bool = False) -> Step:
    plain = Model(case)
    model = sparse_features.shard(plain, data_parallel=True)
    optimizer = torch.optim.SGD(plain.head.parameters(), lr=DENSE_LEARNING_RATE)
    device = sparse_features.device()
    pipeline: Any
    if sparse_dist:
        pipeline = TrainPipelineSparseDist(model, optimizer, device, pipeline_postproc=postproc)
    else:
        pipeline = TrainPipelineBase(model, optimizer, device)
    keys = sparse_features.feature_names(case.features)
    stream = list(sparse_features.stream(case))
    batches = itertools.cycle(torch_private.map_tensors(this_device().staged, stream))
    examples = (Example(batch.dense, batch.sparse(keys), batch.labels) for batch in batches)
    reasons = torchrec_private.watch_pipelining()

    def figures(_: object) -> dict[str, Any]:
        if not sparse_dist:
            return {}
        left_out = {
            name: reasons.get(name, "the tracer did not reach it")
            for name in torchrec_private.modules_not_pipelined(pipeline, plain)
        }
        note = "; ".join(f"'{name}' is not pipelined: {why}" for name, why in left_out.items())
        return {
            "not_pipelined": list(left_out),
            "not_pipelined_reasons": left_out,
            "note": note or None,
        }

    return Observed(
        lambda _: pipeline.progress(examples),
        answer=lambda loss: {"loss": loss, "weights": sparse_features.local_tables(model)},
        figures=figures,
    )
