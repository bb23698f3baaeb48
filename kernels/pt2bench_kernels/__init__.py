"""Jagged kernels for recommenders: C++ on CPUs and Triton on GPUs, as torch operators."""

from pt2bench_kernels import optim
from pt2bench_kernels.attention import jagged_attention
from pt2bench_kernels.group_auc import GAUC, gauc
from pt2bench_kernels.layout import embedding_sequence, jagged_to_padded, padded_to_jagged
from pt2bench_kernels.pooled import embedding_bag
from pt2bench_kernels.quantized import QuantizedTableBatchedEmbeddingBag
from pt2bench_kernels.table_batched import TableBatchedEmbeddingBag

__all__ = [
    "GAUC",
    "QuantizedTableBatchedEmbeddingBag",
    "TableBatchedEmbeddingBag",
    "embedding_bag",
    "embedding_sequence",
    "gauc",
    "jagged_attention",
    "jagged_to_padded",
    "optim",
    "padded_to_jagged",
]
