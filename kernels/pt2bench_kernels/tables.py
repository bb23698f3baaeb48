"""Where each table lies, and which bags are looked up in it."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# In elements. Rows then start on a cache line whenever their size allows it.
TABLE_ALIGNMENT = 32
QUANTIZED_TABLE_ALIGNMENT = 128  # As fbgemm's.
SCALE_AND_BIAS_BYTES = 4
NO_PADDING = -1


@dataclass(frozen=True)
class Table:
    number: int
    start: int
    """Its first element in one flat tensor of all the tables."""
    rows: int
    dim: int
    row_size: int
    """Elements of the weights: the dim, or a quantised row's bytes."""
    first_row: int
    """Its first entry in the row-wise optimizer state."""

    def of(self, weights: Sequence[Tensor]) -> Tensor:
        """Return its rows, from the flat tensor or from a `[rows, dim]` tensor for each table."""
        if weights[0].dim() == 2:
            return weights[self.number]
        end = self.start + self.rows * self.row_size
        return weights[0][self.start : end].view(self.rows, self.row_size)


@dataclass(frozen=True)
class Feature:
    """The bags of one key, looked up in one table."""

    table: Table
    key: int
    column: int
    """Its first column in the pooled output."""
    mean: bool
    trains: bool


class FeatureFields(NamedTuple):
    """A feature as the kernels read it. `Feature` in pooled.h and gpu/features.py mirror it."""

    start: int
    rows: int
    dim: int
    column: int
    first_row: int
    key: int
    mean: bool
    trains: bool


def route(table: int, key: int, mode: str, trains: bool) -> str:
    return f" {table}:{key}:{mode}:{'trains' if trains else 'frozen'}"


class Tables:
    def __init__(
        self, rows: tuple[int, ...], dims: tuple[int, ...], routes: str = "sum", bits: int = 0
    ) -> None:
        """`routes` is "sum" or "mean" if each table has one key, in their own order.

        Otherwise it is the number of keys, and then a `route` for each feature, table by table. As
        text, it costs little to pass to an operator, and is a constant to the compiler.
        """
        if not rows or len(rows) != len(dims) or min(rows) < 0 or min(dims) < 1:
            raise ValueError(
                f"tables need rows >= 0 and a dim >= 1 each; got rows {rows} and dims {dims}"
            )
        if bits not in (0, 4, 8):
            raise ValueError(f"bits must be 8 or 4, not {bits}")
        if bits == 4 and any(dim % 2 for dim in dims):
            raise ValueError(f"4-bit tables need even dims, not {dims}")
        self.each: list[Table] = []
        self.elements = 0
        self.rows = 0
        alignment = QUANTIZED_TABLE_ALIGNMENT if bits else TABLE_ALIGNMENT
        for number, (count, dim) in enumerate(zip(rows, dims, strict=True)):
            start = (self.elements + alignment - 1) // alignment * alignment
            row_size = SCALE_AND_BIAS_BYTES + dim * bits // 8 if bits else dim
            table = Table(
                number=number,
                start=start,
                rows=count,
                dim=dim,
                row_size=row_size,
                first_row=self.rows,
            )
            self.each.append(table)
            self.elements = start + count * row_size
            self.rows += count
        self.row_counts = rows
        self.dims = dims
        self.bits = bits
        self.widest = max(dims)
        self.keys, self.features = self._read_routes(routes)
        self.width = sum(feature.table.dim for feature in self.features)
        self.has_mean = any(feature.mean for feature in self.features)
        self._flat_starts = tuple(table.start for table in self.each)

    def _read_routes(self, routes: str) -> tuple[int, list[Feature]]:
        """Return the number of keys, and the features."""
        if routes in ("sum", "mean"):
            mode = routes
            routes = str(len(self.each))
            for table in self.each:
                routes += route(table.number, key=table.number, mode=mode, trains=True)
        if not re.fullmatch(r"\d+( \d+:\d+:(sum|mean):(trains|frozen))+", routes):
            raise ValueError(f"cannot read the routes '{routes}'")
        key_count, *words = routes.split()
        features = []
        column = 0
        previous_number = 0
        for word in words:
            number, key, mode, state = word.split(":")
            is_in_order = previous_number <= int(number) < len(self.each)
            if not is_in_order or int(key) >= int(key_count):
                raise ValueError(f"routes must take existing keys to the tables in turn: {routes}")
            table = self.each[int(number)]
            feature = Feature(
                table=table,
                key=int(key),
                column=column,
                mean=mode == "mean",
                trains=state == "trains",
            )
            features.append(feature)
            column += table.dim
            previous_number = table.number
        return int(key_count), features

    def starts_in(self, weights: Sequence[Tensor]) -> tuple[int, ...]:
        """Return each table's start, in elements from the one address that a kernel is given."""
        if weights[0].dim() == 1:
            return self._flat_starts
        first_address = weights[0].data_ptr()
        element_bytes = weights[0].element_size()
        return tuple((table.data_ptr() - first_address) // element_bytes for table in weights)

    def fields_tensor(self, weights: Sequence[Tensor]) -> Tensor:
        """Return `feature_fields` as a CPU tensor, with a row for each feature."""
        return _fields_tensor(self, self.starts_in(weights))

    def feature_fields(self, starts: Sequence[int]) -> list[FeatureFields]:
        return [
            FeatureFields(
                start=starts[feature.table.number],
                rows=feature.table.rows,
                dim=feature.table.dim,
                column=feature.column,
                first_row=feature.table.first_row,
                key=feature.key,
                mean=feature.mean,
                trains=feature.trains,
            )
            for feature in self.features
        ]


tables_of = functools.lru_cache(maxsize=1024)(Tables)


@functools.lru_cache(maxsize=1024)
def _fields_tensor(tables: Tables, starts: tuple[int, ...]) -> Tensor:
    return torch.tensor(tables.feature_fields(starts), dtype=torch.int64, device="cpu")


@dataclass(slots=True)
class Bags:
    """A batch of lookups: `batch` bags for each key in turn. All tensors are contiguous."""

    tables: Tables
    indices: Tensor
    offsets: Tensor
    sample_weights: Tensor | None = None
    padding: int = NO_PADDING
    """An id that adds nothing and gets no gradient, though a mean counts it."""

    @property
    def batch(self) -> int:
        return (self.offsets.numel() - 1) // self.tables.keys

    def offsets_of(self, feature: Feature) -> Tensor:
        return self.offsets[feature.key * self.batch : (feature.key + 1) * self.batch + 1]
