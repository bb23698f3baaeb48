"""What kernels know of the tables: worked out once on the host, and read on the device.

A size that is a multiple of ALIGN is still rounded to one, which tells Triton that it may use wide
loads.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl
from torch import Tensor

from pt2bench_kernels.gpu.launch import alignment
from pt2bench_kernels.tables import FeatureFields, Tables

# A feature's row in `Placement.features` has its `FeatureFields`, and then its pass.
_NAMES = (*FeatureFields._fields, "pass")
FIELDS = tl.constexpr(len(_NAMES))
START = tl.constexpr(_NAMES.index("start"))
ROW_COUNT = tl.constexpr(_NAMES.index("rows"))
DIM = tl.constexpr(_NAMES.index("dim"))
COLUMN = tl.constexpr(_NAMES.index("column"))
FIRST_ROW = tl.constexpr(_NAMES.index("first_row"))
KEY = tl.constexpr(_NAMES.index("key"))
MEAN = tl.constexpr(_NAMES.index("mean"))
TRAINS = tl.constexpr(_NAMES.index("trains"))
PASS = tl.constexpr(_NAMES.index("pass"))


class Placement:
    """The features, on the device. Those that read the same key do so in separate passes.

    Most models need only one pass.
    """

    def __init__(self, tables: Tables, starts: tuple[int, ...], device: torch.device) -> None:
        readers_of_key: list[list[int]] = [[] for _ in range(tables.keys)]
        feature_rows = []
        for number, fields in enumerate(tables.feature_fields(starts)):
            pass_number = len(readers_of_key[fields.key])
            feature_rows.append([*fields, pass_number])
            readers_of_key[fields.key].append(number)
        self.passes = max(map(len, readers_of_key))
        readers = [[-1] * tables.keys for _ in range(self.passes)]
        for key, numbers in enumerate(readers_of_key):
            for pass_number, number in enumerate(numbers):
                readers[pass_number][key] = number
        # Under `reduce-overhead`, what this thread allocates is the CUDA graph's to overwrite.
        with ThreadPoolExecutor(1) as thread:
            self.features = thread.submit(torch.tensor, feature_rows, device=device).result()
            """`[features, FIELDS]`."""
            self.readers = thread.submit(torch.tensor, readers, device=device).result()
            """`[passes, keys]`: the feature that reads each key, or -1."""
        self.align = 1 if tables.bits else alignment(*tables.dims, *starts)
        self.columns = triton.next_power_of_2(tables.widest)


_placement = functools.lru_cache(maxsize=1024)(Placement)


def placement(tables: Tables, weights: Sequence[Tensor]) -> Placement:
    return _placement(tables, tables.starts_in(weights), weights[0].device)


@triton.jit
def start_of(features: tl.tensor, feature: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    """Return where its table starts in the weights."""
    return tl.load(features + feature * FIELDS + START) // ALIGN * ALIGN


@triton.jit
def row_count_of(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + ROW_COUNT)


@triton.jit
def dim_of(features: tl.tensor, feature: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    return tl.load(features + feature * FIELDS + DIM).to(tl.int32) // ALIGN * ALIGN


@triton.jit
def column_of(features: tl.tensor, feature: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    """Return its first column in the pooled output."""
    return tl.load(features + feature * FIELDS + COLUMN) // ALIGN * ALIGN


@triton.jit
def first_row_of(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    """Return its table's first row among the rows of all tables."""
    return tl.load(features + feature * FIELDS + FIRST_ROW)


@triton.jit
def is_mean(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + MEAN)


@triton.jit
def trains(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + TRAINS) != 0


@triton.jit
def pass_of(features: tl.tensor, feature: tl.tensor) -> tl.tensor:
    return tl.load(features + feature * FIELDS + PASS)


@triton.jit
def bag_range(
    features: tl.tensor, feature: tl.tensor, offsets: tl.tensor, bag: tl.tensor, batch: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return a bag's first position, and the one after its last. Beyond the batch it is empty."""
    key = tl.load(features + feature * FIELDS + KEY)
    offset = offsets + key * batch + bag
    first = tl.load(offset, mask=bag < batch, other=0).to(tl.int64)
    end = tl.load(offset + 1, mask=bag < batch, other=0).to(tl.int64)
    return first, end
