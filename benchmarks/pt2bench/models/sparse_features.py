"""KeyedJaggedTensor batches and the embedding collections that the torchrec scenarios share."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan

from pt2bench.data import draws
from pt2bench.scenario import current_device

DENSE_FEATURES = 13
LEARNING_RATE = 0.5  # So that one missed update stands far outside the check's tolerance.


class Batch(NamedTuple):
    """One batch as plain tensors. A KJT caches what it works out, so each step makes its own."""

    values: Tensor
    lengths: Tensor
    strides: list[list[int]] | None
    """Each feature's own number of bags, if the batch is variable."""
    inverse: Tensor | None
    dense: Tensor
    labels: Tensor

    def sparse(self, keys: list[str]) -> KeyedJaggedTensor:
        if self.strides is None or self.inverse is None:
            return KeyedJaggedTensor(
                keys, self.values, lengths=self.lengths, stride=len(self.labels)
            )
        return KeyedJaggedTensor(
            keys,
            self.values,
            lengths=self.lengths,
            stride_per_key_per_rank=torch.tensor(self.strides, dtype=torch.int32),
            inverse_indices=(keys, self.inverse),
        )


def feature_names(count: int) -> list[str]:
    return [f"feature{number}" for number in range(count)]


def stream(case: Any, variable_batch: bool = False) -> Iterator[Batch]:
    """Draw the batches of a case that has `SparseShape`'s fields. Each rank draws its own."""
    rng = np.random.default_rng(dist.get_rank() if dist.is_initialized() else 0)
    for _ in range(case.batches):
        bags = np.full(case.features, case.batch)
        inverse = None
        if variable_batch:
            bags = rng.integers((case.batch + 1) // 2, case.batch + 1, case.features)
            bag_of_sample = [rng.permutation(case.batch) % max(count, 1) for count in bags]
            inverse = torch.tensor(np.stack(bag_of_sample))
        lengths = draws.lengths(rng, int(bags.sum()), case.bag, "skewed")
        yield Batch(
            values=torch.from_numpy(draws.ids(rng, int(lengths.sum()), case.rows, slope=0.9)),
            lengths=torch.from_numpy(lengths),
            strides=bags[:, None].tolist() if variable_batch else None,
            inverse=inverse,
            dense=torch.from_numpy(rng.standard_normal((case.batch, DENSE_FEATURES), np.float32)),
            labels=torch.from_numpy(rng.integers(0, 2, case.batch)).float(),
        )


def collection(case: Any, features: Sequence[str], device: str, prefix: str = "table") -> Any:
    tables = [
        EmbeddingBagConfig(
            name=f"{prefix}_{name}",
            num_embeddings=case.rows,
            embedding_dim=case.dim,
            feature_names=[name],
        )
        for name in features
    ]
    return EmbeddingBagCollection(tables, device=torch.device(device))


def device() -> torch.device:
    if current_device() == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def shard(model: nn.Module, *, data_parallel: bool) -> DistributedModelParallel:
    """Deal out each collection's tables to the ranks, with SGD fused into their backward."""
    sharder: Any = EmbeddingBagCollectionSharder(fused_params={"learning_rate": LEARNING_RATE})
    size = dist.get_world_size()
    plans: dict[str, Any] = {}
    for path, module in model.named_modules():
        if isinstance(module, EmbeddingBagCollection):
            placement = {
                table.name: table_wise(rank=number % size, compute_kernel="fused")
                for number, table in enumerate(module.embedding_bag_configs())
            }
            plans[path] = construct_module_sharding_plan(
                module,
                placement,
                sharder=sharder,
                local_size=int(os.environ["LOCAL_WORLD_SIZE"]),
                world_size=size,
                device_type=current_device(),
            )
    return DistributedModelParallel(
        model,
        device=device(),
        plan=ShardingPlan(plans),
        sharders=[sharder],
        init_data_parallel=data_parallel,
    )


def local_tables(model: nn.Module) -> dict[str, Tensor]:
    """Return the tables that this rank holds."""
    tables = {}
    for name, value in model.state_dict().items():
        if hasattr(value, "local_shards"):
            for local in value.local_shards():
                tables[name] = local.tensor
    return tables
