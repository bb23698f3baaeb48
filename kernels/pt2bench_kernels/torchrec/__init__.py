"""Modules that stand in for torchrec's. Only this package needs torchrec."""

from pt2bench_kernels.torchrec import internals
from pt2bench_kernels.torchrec.collection import EmbeddingBagCollection

internals.install()

__all__ = ["EmbeddingBagCollection"]
