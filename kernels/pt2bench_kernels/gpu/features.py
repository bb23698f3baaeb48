"""What kernels know of the tables: worked out once on the host, and read on the device."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.launch import alignment
from pt2bench_kernels.tables import Tables

FIELDS = tl.constexpr(9)


class Placement:
    """Features that read one key do so in turn, in rounds. Most models have only one."""

    def __init__(self, tables: Tables, starts: tuple[int, ...], device: torch.device) -> None:
        by_key: list[list[int]] = [[] for _ in range(tables.keys)]
        fields = tables.field_rows(starts)
        for number, feature in enumerate(tables.features):
            fields[number].append(len(by_key[feature.key]))
            by_key[feature.key].append(number)
        self.rounds = max(map(len, by_key))
        readers = [
            [own[at] if at < len(own) else -1 for own in by_key] for at in range(self.rounds)
        ]
        # Under `reduce-overhead`, what this thread allocates is the CUDA graph's to overwrite.
        with ThreadPoolExecutor(1) as thread:
            made = thread.map(functools.partial(torch.tensor, device=device), (fields, readers))
        self.features: Tensor = next(made)
        """`Tables.field_rows`, each with its round."""
        self.readers: Tensor = next(made)
        """`[rounds, keys]`: the feature that reads each key, or -1."""
        self.align = 1 if tables.bits else alignment(*tables.dims, *starts)
        self.columns = triton.next_power_of_2(tables.widest)


_placement = functools.lru_cache(maxsize=1024)(Placement)


def placement(tables: Tables, weights: Sequence[Tensor]) -> Placement:
    return _placement(tables, tables.starts_in(weights), weights[0].device)


@triton.jit
def feature_fields(
    features: tl.tensor, feature: tl.tensor, ALIGN: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Its start, rows, dim, column and first row. Rounding to ALIGN only proves wide loads safe."""
    own = features + feature * FIELDS
    start = tl.load(own) // ALIGN * ALIGN
    dim = tl.load(own + 2).to(tl.int32) // ALIGN * ALIGN
    return start, tl.load(own + 1), dim, tl.load(own + 3) // ALIGN * ALIGN, tl.load(own + 4)


@triton.jit
def is_mean(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + 6)


@triton.jit
def trains(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + 7) != 0


@triton.jit
def round_of(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + 8)


@triton.jit
def bag_ends(
    features: tl.tensor, feature: tl.tensor, offsets: tl.tensor, bag: tl.tensor, batch: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Its first position and the one after its last. A bag beyond the batch is empty."""
    own = offsets + tl.load(features + feature * FIELDS + 5) * batch + bag
    first = tl.load(own, mask=bag < batch, other=0).to(tl.int64)
    return first, tl.load(own + 1, mask=bag < batch, other=0).to(tl.int64)
