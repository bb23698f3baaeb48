"""Where each table lies, and which bags are looked up in it."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# In elements. Rows then start on a cache line whenever their size allows it.
TABLE_ALIGNMENT = 32
QUANTIZED_TABLE_ALIGNMENT = 128  # As fbgemm's.
SCALE_AND_BIAS_BYTES = 4


@dataclass(frozen=True)
class Table:
    number: int
    start: int
    """In one flat tensor of all the tables."""
    rows: int
    dim: int
    row_size: int
    """Elements of the weights: the dim, or a quantised row's bytes."""
    first_row: int
    """Its first entry in the row-wise optimizer state."""

    def of(self, weights: Sequence[Tensor]) -> Tensor:
        """`weights` is that flat tensor alone, or a `[rows, dim]` tensor for each table."""
        if weights[0].dim() == 2:
            return weights[self.number]
        own = weights[0][self.start : self.start + self.rows * self.row_size]
        return own.view(self.rows, self.row_size)


@dataclass(frozen=True)
class Feature:
    """The bags of one key, looked up in one table."""

    table: Table
    key: int
    column: int
    """Its first column in the pooled output."""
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
        self.elements = self.rows = 0
        alignment = QUANTIZED_TABLE_ALIGNMENT if bits else TABLE_ALIGNMENT
        for number, (count, dim) in enumerate(zip(rows, dims, strict=True)):
            start = -(-self.elements // alignment) * alignment
            row_size = SCALE_AND_BIAS_BYTES + dim * bits // 8 if bits else dim
            self.each.append(Table(number, start, count, dim, row_size, self.rows))
            self.elements = start + count * row_size
            self.rows += count
        self.row_counts, self.dims, self.bits, self.widest = rows, dims, bits, max(dims)
        self.keys, self.features = self._routed(routes)
        self.width = sum(feature.table.dim for feature in self.features)
        self.has_mean = any(feature.mean for feature in self.features)
        self._flat_starts = tuple(table.start for table in self.each)

    def _routed(self, routes: str) -> tuple[int, list[Feature]]:
        if routes in ("sum", "mean"):
            count = len(self.each)
            routes = str(count) + "".join(route(at, at, routes, True) for at in range(count))
        if not re.fullmatch(r"\d+( \d+:\d+:(sum|mean):(trains|frozen))+", routes):
            raise ValueError(f"cannot read the routes '{routes}'")
        keys, *words = routes.split()
        features: list[Feature] = []
        column = least = 0
        for table, key, mode, state in (word.split(":") for word in words):
            if not (least <= int(table) < len(self.each) and int(key) < int(keys)):
                raise ValueError(f"routes must take existing keys to the tables in turn: {routes}")
            own = self.each[least := int(table)]
            features.append(Feature(own, int(key), column, mode == "mean", state == "trains"))
            column += own.dim
        return int(keys), features

    def starts_in(self, weights: Sequence[Tensor]) -> tuple[int, ...]:
        """In elements from the first tensor, whose address alone a kernel is given."""
        if weights[0].dim() == 1:
            return self._flat_starts
        first, size = weights[0].data_ptr(), weights[0].element_size()
        return tuple((table.data_ptr() - first) // size for table in weights)

    def feature_fields(self, weights: Sequence[Tensor]) -> Tensor:
        return _fields(self, self.starts_in(weights))

    def field_rows(self, starts: Sequence[int]) -> list[list[int]]:
        """A row for each feature, with the fields of `Feature` in pooled.h."""

        def row(feature: Feature) -> list[int]:
            table = feature.table
            place = [starts[table.number], table.rows, table.dim, feature.column, table.first_row]
            return [*place, feature.key, feature.mean, feature.trains]

        return list(map(row, self.features))


tables_of = functools.lru_cache(maxsize=1024)(Tables)


@functools.lru_cache(maxsize=1024)
def _fields(tables: Tables, starts: tuple[int, ...]) -> Tensor:
    return torch.tensor(tables.field_rows(starts), dtype=torch.int64, device="cpu")


@dataclass(slots=True)
class Bags:
    """A batch of lookups: `batch` bags for each key in turn. All tensors are contiguous."""

    tables: Tables
    indices: Tensor
    offsets: Tensor
    sample_weights: Tensor | None = None
    padding: int = -1
    """An id that adds nothing and gets no gradient, though a mean counts it."""

    @property
    def batch(self) -> int:
        return (self.offsets.numel() - 1) // self.tables.keys

    def offsets_of(self, feature: Feature) -> Tensor:
        return self.offsets[feature.key * self.batch : (feature.key + 1) * self.batch + 1]
