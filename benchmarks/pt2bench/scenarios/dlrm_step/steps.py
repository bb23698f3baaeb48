"""The collections that `dlrm-step` puts into one DLRM."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench.data import draws
from pt2bench.errors import Unsupported
from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.dlrm_step.case import Case

DENSE_FEATURES = 13
LEARNING_RATES = {"sgd": 0.1, "adagrad": 0.01}
# With a tiny one, a row's first Adagrad step would magnify the rounding in a gradient near zero.
EPS = 1e-5


class Batch(NamedTuple):
    dense: Tensor
    ids: Tensor
    lengths: Tensor
    labels: Tensor


def stream(case: Case) -> Iterator[Batch]:
    rng = np.random.default_rng(0)
    for _ in range(case.batches):
        lengths = draws.lengths(rng, case.features * case.batch, case.bag, "even")
        ids = draws.ids(rng, int(lengths.sum()), case.rows, case.zipf)
        labels = (torch.rand(case.batch) < 0.25).float()
        dense = torch.randn(case.batch, DENSE_FEATURES)
        yield Batch(dense, torch.from_numpy(ids), torch.from_numpy(lengths), labels)


def _keys(case: Case) -> list[str]:
    return [f"sparse_{number}" for number in range(case.features)]


def _configs(case: Case) -> list[Any]:
    from torchrec import EmbeddingBagConfig

    return [
        EmbeddingBagConfig(
            num_embeddings=case.rows, embedding_dim=case.dim, name=key, feature_names=[key]
        )
        for key in _keys(case)
    ]


def _optimizer(case: Case) -> tuple[Any, dict[str, float]]:
    """Return the class of the tables' optimizer, and its options."""
    from torchrec.optim import RowWiseAdagrad

    learning_rate = LEARNING_RATES[case.optimizer]
    if case.optimizer == "sgd":
        return torch.optim.SGD, {"lr": learning_rate}
    return RowWiseAdagrad, {"lr": learning_rate, "eps": EPS}


def _dense_optimizer(case: Case, collection: Any) -> torch.optim.Optimizer:
    optimizer_type, options = _optimizer(case)
    return optimizer_type(collection.parameters(), **options)


def _smooth_dlrm(case: Case, collection: Any, device: torch.device) -> Any:
    """Build a DLRM with SiLU. Rounding tips a ReLU within ten steps, and right runs then differ."""
    from torchrec.models.dlrm import DLRM
    from torchrec.modules.mlp import MLP

    below = [512, 256, case.dim]
    above = [512, 256]
    model = DLRM(
        collection,
        dense_in_features=DENSE_FEATURES,
        dense_arch_layer_sizes=below,
        over_arch_layer_sizes=[*above, 1],
        dense_device=device,
    )
    interactions = case.dim + case.features * (case.features + 1) // 2
    model.dense_arch.model = MLP(DENSE_FEATURES, below, activation=F.silu, device=device)
    model.over_arch.model[0] = MLP(interactions, above, activation=F.silu, device=device)
    return model


def _step(case: Case, collection: Any, of_tables: torch.optim.Optimizer | None) -> Step:
    """Build a training step. It is checked by its loss, and by how far each row has moved.

    `of_tables` is None if the collection updates itself.
    """
    from torchrec import KeyedJaggedTensor

    keys = _keys(case)
    device = torch.device(current_device())
    tables = [collection.embedding_bags[key].weight for key in keys]
    torch.manual_seed(0)  # Each collection draws its own amount of random numbers.
    for table in tables:
        table.detach().uniform_(-0.05, 0.05)
    model = _smooth_dlrm(case, collection, device)
    dense = [*model.dense_arch.parameters(), *model.over_arch.parameters()]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.SGD(dense, lr=0.1)]
    if of_tables is not None:
        optimizers.append(of_tables)
    row_weights = torch.rand(case.dim, device=device) + 0.5

    def row_checksums() -> Tensor:
        return torch.cat([table.detach() @ row_weights for table in tables])

    def step(batch: Batch) -> Tensor:
        sparse = KeyedJaggedTensor(keys, batch.ids, lengths=batch.lengths)
        loss = F.binary_cross_entropy_with_logits(model(batch.dense, sparse)[:, 0], batch.labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    start = row_checksums()
    return Observed(step, lambda loss: {"loss": loss, "moved": row_checksums() - start})


def torchrec(case: Case) -> Step:
    from torchrec import EmbeddingBagCollection

    device = torch.device(current_device())
    collection = EmbeddingBagCollection(_configs(case), device=device)
    return _step(case, collection, _dense_optimizer(case, collection))


def torchrec_fused(case: Case) -> Step:
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    if case.dim % 4:
        raise Unsupported(f"fbgemm needs a dim that is a multiple of 4, not {case.dim}")
    device = torch.device(current_device())
    optimizer_type, options = _optimizer(case)
    collection = FusedEmbeddingBagCollection(_configs(case), optimizer_type, options, device=device)
    return _step(case, collection, of_tables=None)


def _our_collection(case: Case, **fusing: Any) -> Any:
    from pt2bench_kernels.torchrec import EmbeddingBagCollection

    # A named backend cannot fall back. The pages are small, as those of torchrec's tables are.
    backend = "native" if current_device() == "cpu" else "triton"
    return EmbeddingBagCollection(
        _configs(case), device=current_device(), backend=backend, huge_pages=False, **fusing
    )


def ours(case: Case) -> Step:
    collection = _our_collection(case)
    return _step(case, collection, _dense_optimizer(case, collection))


def ours_optim(case: Case) -> Step:
    from pt2bench_kernels import optim

    collection = _our_collection(case)
    rate = LEARNING_RATES[case.optimizer]
    if case.optimizer == "sgd":
        return _step(case, collection, optim.SGD(collection, lr=rate))
    return _step(case, collection, optim.RowwiseAdagrad(collection, lr=rate, eps=EPS))


def ours_fused(case: Case) -> Step:
    rate = LEARNING_RATES[case.optimizer]
    collection = _our_collection(case, optimizer=case.optimizer, learning_rate=rate, eps=EPS)
    return _step(case, collection, of_tables=None)
