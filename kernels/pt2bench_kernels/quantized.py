"""Row-wise int8 and int4 tables for inference, in the format of fbgemm's `IntNBit` operator.

A row is a float16 scale and bias, and then its codes. Of two 4-bit codes, the low one comes first.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.backends import needs_dispatcher, operator
from pt2bench_kernels.flat_tables import FlatTables
from pt2bench_kernels.lookups import LOOKUP_SCHEMA, Lookup, empty_pooled
from pt2bench_kernels.summing import OPS, run_lookup

ROWS_AT_ONCE = 1 << 14


class QuantizedTableBatchedEmbeddingBag(FlatTables):
    """A `TableBatchedEmbeddingBag` whose tables are bytes, start as zeros and do not train."""

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        *,
        bits: int = 8,
        mode: str = "sum",
        device: torch.device | str | None = None,
        backend: str = "auto",
        initialize: bool = True,
        huge_pages: bool = True,
    ) -> None:
        super().__init__(tables, mode, backend)
        if bits not in (4, 8):
            raise ValueError(f"bits must be 8 or 4, not {bits}")
        self.bits = bits
        self.register_buffer("weights", self._allocate(torch.uint8, device, huge_pages))
        if initialize:
            self.weights.zero_()

    @classmethod
    def from_float(cls, tables: Sequence[Tensor], **options: Any) -> Self:
        """Quantise the tables, so that each row's codes span its least and greatest value."""
        for table in tables:
            checks.require_table(table)
        options = {"device": tables[0].device if tables else None, "initialize": False, **options}
        module = cls([(table.shape[0], table.shape[1]) for table in tables], **options)
        for number, (table, codes) in enumerate(zip(tables, module.tables(), strict=True)):
            for first in range(0, len(table), ROWS_AT_ONCE):
                rows = slice(first, first + ROWS_AT_ONCE)
                codes[rows] = _quantized(table[rows].detach().float(), module.bits, number)
        return module

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        checks.require_no_tangent(per_sample_weights)
        wants_gradient = per_sample_weights is not None and per_sample_weights.requires_grad
        if wants_gradient and torch.is_grad_enabled():
            raise RuntimeError(
                "quantised tables give per_sample_weights no gradient; detach them, or call the "
                "module under torch.no_grad()"
            )
        weights = [self.weights]
        lookup = self._lookup(indices, offsets, per_sample_weights)
        if needs_dispatcher(*weights, indices, offsets, per_sample_weights):
            return OPS.sum_quantized_bags.default(weights, *lookup, self.bits)
        return run_lookup(weights, lookup, bits=self.bits)

    def extra_repr(self) -> str:
        return f"rows={self.rows}, dims={self.dims}, bits={self.bits}"


def _quantized(rows: Tensor, bits: int, table: int) -> Tensor:
    least, most = rows.aminmax(dim=1, keepdim=True)
    top = 2**bits - 1
    bias = _half_towards(least, -torch.inf)
    scale = _half_towards((most - bias) / top, torch.inf)
    header = torch.cat([scale, bias], 1)
    if not header.isfinite().all():
        raise ValueError(f"table {table} has NaN, or values beyond a float16 scale and bias")
    codes = ((rows - bias) / scale).nan_to_num(0).round().clamp(0, top).to(torch.uint8)
    if bits == 4:
        codes = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return torch.cat([header.view(torch.uint8), codes], 1)


def _half_towards(values: Tensor, end: float) -> Tensor:
    """Round towards `end`, so that no value is clipped and each is within half a step."""
    near = values.half()
    fell_short = near < values if end > 0 else near > values
    return torch.where(fell_short, near.nextafter(torch.full_like(near, end)), near)


@operator(f"sum_quantized_bags(Tensor[] weights, {LOOKUP_SCHEMA}, int bits) -> Tensor")
def _sum_quantized_bags(weights: list[Tensor], *arguments: Any) -> Tensor:
    *fields, bits = arguments
    return run_lookup(weights, Lookup(*fields), bits=bits)


@torch.library.register_fake("pt2bench::sum_quantized_bags")
def _fake_sums(weights: list[Tensor], *arguments: Any) -> Tensor:
    *fields, _bits = arguments
    return empty_pooled(weights, Lookup(*fields))
