"""Modules that stand in for torchrec's. Only this package needs torchrec."""

from pt2bench_kernels.torchrec.collection import EmbeddingBagCollection

__all__ = ["EmbeddingBagCollection"]
