"""Enters one more kernel in `jagged-embedding`, beside fbgemm's, ATen's and ours.

bench run examples/own_kernel.py --step forward --rows 1000:200000 --dim 16:128 --bag 1:30
"""

import torch

import pt2bench
from pt2bench.scenarios import jagged_embedding

scenario = pt2bench.built_in("jagged-embedding")


@scenario.variant
def segment_reduce(case):
    if case.step != "forward" or case.pooling != "sum" or case.bits:
        raise pt2bench.Unsupported("it only sums rows of floats")
    tables = jagged_embedding.tables(case)

    def step(batch):
        pooled = [
            torch.segment_reduce(table[bags.ids].float(), "sum", offsets=bags.offsets)
            for table, bags in zip(tables, batch.by_table, strict=True)
        ]
        return torch.cat(pooled, 1)

    return jagged_embedding.checked(case, step, tables)
