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
        sparse = torch.from_numpy(ids), torch.from_numpy(lengths)
        labels = (torch.rand(case.batch) < 0.25).float()
        yield Batch(torch.randn(case.batch, DENSE_FEATURES), *sparse, labels)


def _keys(case: Case) -> list[str]:
    return [f"sparse_{number}" for number in range(case.features)]


def _configs(case: Case) -> list[Any]:
    from torchrec import EmbeddingBagConfig

    return [
        EmbeddingBagConfig(case.rows, case.dim, key, feature_names=[key]) for key in _keys(case)
    ]


def _optimizer(case: Case) -> tuple[Any, dict[str, float]]:
    from torchrec.optim import RowWiseAdagrad

    rate = {"lr": LEARNING_RATES[case.optimizer]}
    return (
        (torch.optim.SGD, rate)
        if case.optimizer == "sgd"
        else (RowWiseAdagrad, rate | {"eps": EPS})
    )


def _smooth_dlrm(case: Case, collection: Any, device: torch.device) -> Any:
    """With SiLU. Rounding alone tips a ReLU within ten steps, and two right runs then part ways."""
    from torchrec.models.dlrm import DLRM
    from torchrec.modules.mlp import MLP

    below, above = [512, 256, case.dim], [512, 256]
    model = DLRM(collection, DENSE_FEATURES, below, [*above, 1], device)
    interactions = case.dim + case.features * (case.features + 1) // 2
    model.dense_arch.model = MLP(DENSE_FEATURES, below, activation=F.silu, device=device)
    model.over_arch.model[0] = MLP(interactions, above, activation=F.silu, device=device)
    return model


def _step(case: Case, collection: Any, fused: bool) -> Step:
    """Checked by its loss, and by how far each row of each table has moved."""
    from torchrec import KeyedJaggedTensor

    keys, device = _keys(case), torch.device(current_device())
    tables = [collection.embedding_bags[key].weight for key in keys]
    torch.manual_seed(0)  # Each collection draws its own amount of random numbers.
    for table in tables:
        table.detach().uniform_(-0.05, 0.05)
    model = _smooth_dlrm(case, collection, device)
    dense = [*model.dense_arch.parameters(), *model.over_arch.parameters()]
    kind, options = _optimizer(case)
    optimizers = [torch.optim.SGD(dense, lr=0.1), *([] if fused else [kind(tables, **options)])]
    probe = torch.rand(case.dim, device=device) + 0.5

    def sketch() -> Tensor:
        return torch.cat([table.detach() @ probe for table in tables])

    def step(batch: Batch) -> Tensor:
        sparse = KeyedJaggedTensor(keys, batch.ids, lengths=batch.lengths)
        loss = F.binary_cross_entropy_with_logits(model(batch.dense, sparse)[:, 0], batch.labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    start = sketch()
    return Observed(step, lambda loss: {"loss": loss, "moved": sketch() - start})


def torchrec(case: Case) -> Step:
    from torchrec import EmbeddingBagCollection

    device = torch.device(current_device())
    return _step(case, EmbeddingBagCollection(_configs(case), device=device), fused=False)


def torchrec_fused(case: Case) -> Step:
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    if case.dim % 4:
        raise Unsupported(f"fbgemm needs a dim that is a multiple of 4, not {case.dim}")
    device = torch.device(current_device())
    collection = FusedEmbeddingBagCollection(_configs(case), *_optimizer(case), device=device)
    return _step(case, collection, fused=True)


def ours(case: Case, **fusing: Any) -> Step:
    from pt2bench_kernels.torchrec import EmbeddingBagCollection

    # By name, so that it cannot fall back; on small pages, as torchrec's tables are.
    backend = "native" if current_device() == "cpu" else "triton"
    collection = EmbeddingBagCollection(
        _configs(case), device=current_device(), backend=backend, huge_pages=False, **fusing
    )
    return _step(case, collection, fused=bool(fusing))


def ours_fused(case: Case) -> Step:
    return ours(
        case, optimizer=case.optimizer, learning_rate=LEARNING_RATES[case.optimizer], eps=EPS
    )
