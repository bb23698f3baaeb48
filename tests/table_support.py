"""One small model on our two modules of tables, and on ATen's, to be trained side by side."""

import torch
import torch.nn.functional as F
from torch import nn
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.optim import RowWiseAdagrad

from kernel_support import random_bags
from pt2bench_kernels import TableBatchedEmbeddingBag, optim
from pt2bench_kernels.torchrec import EmbeddingBagCollection

ROWS = [9, 6]
DIMS = [3, 4]
NAMES = ["films", "genres"]
KINDS = ["flat", "collection"]
RULES = ["sgd", "adagrad"]
RATE = 0.1
EPS = 1e-3


def batch(seed, size=4, **options):
    return random_bags(seed, ROWS, size, **options)


class Model(nn.Module):
    """Its `kind` of tables is "flat", "collection" or "aten". All start with the same weights."""

    def __init__(self, kind, **options):
        super().__init__()
        self.kind = kind
        shapes = list(zip(ROWS, DIMS, strict=True))
        if kind == "flat":
            self.tables = TableBatchedEmbeddingBag(shapes, **options)
        elif kind == "collection":
            configs = [
                EmbeddingBagConfig(*one, name) for one, name in zip(shapes, NAMES, strict=True)
            ]
            self.tables = EmbeddingBagCollection(configs, **options)
        else:
            self.tables = nn.ParameterList(torch.empty(shape) for shape in shapes)
        torch.manual_seed(0)
        self.head = nn.Linear(sum(DIMS), 1)
        for table in self.weights():
            table.copy_(torch.randn(table.shape))

    def weights(self):
        if self.kind == "flat":
            return self.tables.tables()
        return [table.detach() for table in self.tables.parameters()]

    def pool(self, ids, offsets, scales=None):
        if self.kind == "flat":
            return self.tables(ids, offsets, scales)
        if self.kind == "collection":
            return self.tables(KeyedJaggedTensor(NAMES, ids, offsets=offsets)).values()
        size = len(offsets) // len(ROWS)
        parts = []
        for number, table in enumerate(self.tables):
            own = offsets[number * size : (number + 1) * size + 1]
            span = slice(own[0], own[-1])
            weights = None if scales is None else scales[span]
            starts = own[:-1] - own[0]
            parts.append(
                F.embedding_bag(ids[span], table, starts, mode="sum", per_sample_weights=weights)
            )
        return torch.cat(parts, 1)

    def forward(self, *bags):
        return self.head(self.pool(*bags).sin()).square().mean()


def table_optimizer(model, rule):
    """Ours for our tables, and torch's or torchrec's for ATen's."""
    if model.kind == "aten" and rule == "sgd":
        return torch.optim.SGD(model.tables, lr=RATE)
    if model.kind == "aten":
        return RowWiseAdagrad(model.tables, lr=RATE, eps=EPS)
    if rule == "sgd":
        return optim.SGD(model.tables, lr=RATE)
    return optim.RowwiseAdagrad(model.tables, lr=RATE, eps=EPS)


def assert_same_weights(model, other):
    torch.testing.assert_close(model.weights(), other.weights())
    torch.testing.assert_close(model.head.state_dict(), other.head.state_dict())
