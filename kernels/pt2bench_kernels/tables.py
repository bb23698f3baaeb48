"""Where each of several tables lies in one flat tensor of weights."""

import functools
from dataclasses import dataclass

import torch

# In elements. Rows then start on a cache line whenever their size allows it.
TABLE_ALIGNMENT = 32


@dataclass(frozen=True)
class Table:
    """Its fields, in this order, are the columns of `Tables.on` and a struct in pooled.cpp."""

    start: int
    rows: int
    dim: int
    column: int
    """Its first column in the pooled output."""
    first_row: int
    """Its first entry in the row-wise optimizer state."""

    def of(self, weights: torch.Tensor) -> torch.Tensor:
        return weights[self.start : self.start + self.rows * self.dim].view(self.rows, self.dim)


class Tables:
    def __init__(self, rows: tuple[int, ...], dims: tuple[int, ...]) -> None:
        if not rows or len(rows) != len(dims) or min(rows) < 0 or min(dims) < 1:
            raise ValueError(
                f"tables need rows >= 0 and a dim >= 1 each; got rows {rows} and dims {dims}"
            )
        self.each: list[Table] = []
        self.elements = self.width = self.rows = 0
        for count, dim in zip(rows, dims, strict=True):
            start = -(-self.elements // TABLE_ALIGNMENT) * TABLE_ALIGNMENT
            self.each.append(Table(start, count, dim, self.width, self.rows))
            self.elements = start + count * dim
            self.width += dim
            self.rows += count
        self.dims = dims
        self.widest = max(dims)
        self._tensors: dict[torch.device, torch.Tensor] = {}

    def __len__(self) -> int:
        return len(self.each)

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self._tensors:
            fields = [list(vars(table).values()) for table in self.each]
            self._tensors[device] = torch.tensor(fields, dtype=torch.int64, device=device)
        return self._tensors[device]


tables_of = functools.lru_cache(maxsize=1024)(Tables)


@dataclass(frozen=True)
class Bags:
    """A batch of lookups: `batch` bags for each table in turn. All tensors are contiguous."""

    tables: Tables
    indices: torch.Tensor
    offsets: torch.Tensor
    sample_weights: torch.Tensor | None
    mean: bool

    @property
    def batch(self) -> int:
        return (self.offsets.numel() - 1) // len(self.tables)
