"""The arguments that all operators on bags share, and their checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pt2bench_kernels import checks
from pt2bench_kernels.tables import Bags, Tables, tables_of

# In an operator's schema, they follow `Tensor[] weights`: one flat tensor, or one for each table.
LOOKUP_SCHEMA = (
    "Tensor indices, Tensor offsets, Tensor? per_sample_weights, SymInt[] rows, SymInt[] dims, "
    "str routes, SymInt padding, str backend"
)


class Lookup(NamedTuple):
    """The arguments of `LOOKUP_SCHEMA`, in its order, not yet checked.

    An operator cannot take an object, so it is called with `*lookup`, and builds this again.
    """

    indices: Tensor
    offsets: Tensor
    sample_weights: Tensor | None
    rows: Sequence[int]
    dims: Sequence[int]
    routes: str
    """Which key is looked up in which table; see `Tables`."""
    padding: int
    """An id that adds nothing, or `NO_PADDING`."""
    backend: str


def settings_of(lookup: Lookup) -> dict[str, Any]:
    """Return the fields that are not tensors, which a backward pass keeps apart from the rest."""
    return {
        "rows": lookup.rows,
        "dims": lookup.dims,
        "routes": lookup.routes,
        "padding": lookup.padding,
        "backend": lookup.backend,
    }


def checked_bags(weights: Sequence[Tensor], lookup: Lookup, bits: int = 0) -> Bags:
    """Check the shapes and types, and return the bags as the back ends take them."""
    indices = lookup.indices
    offsets = lookup.offsets
    sample_weights = lookup.sample_weights
    tables = tables_of(tuple(lookup.rows), tuple(lookup.dims), lookup.routes, bits)
    require_tables(weights, tables)
    checks.require_one_device(
        weight=weights[0], indices=indices, offsets=offsets, per_sample_weights=sample_weights
    )
    checks.require_index_vector("indices", indices)
    checks.require_offsets(offsets)
    checks.require_dtype("offsets, like indices,", offsets, [indices.dtype])
    if (offsets.numel() - 1) % tables.keys:
        raise ValueError(
            f"offsets needs tables × batch + 1 entries, but has {offsets.numel()} "
            f"for {tables.keys} tables"
        )
    if sample_weights is not None:
        if tables.has_mean:
            raise ValueError("per_sample_weights need mode 'sum'")
        allowed = (torch.float32, torch.float16 if bits else weights[0].dtype)
        checks.require_dtype("per_sample_weights", sample_weights, allowed)
        checks.require_shape("per_sample_weights", sample_weights, tuple(indices.shape))
        sample_weights = sample_weights.float().contiguous()
    return Bags(tables, indices.contiguous(), offsets.contiguous(), sample_weights, lookup.padding)


def require_tables(weights: Sequence[Tensor], tables: Tables) -> None:
    flat = len(weights) == 1 and weights[0].dim() != 2
    if not flat and len(weights) != len(tables.each):
        raise ValueError(f"there are {len(weights)} weights for {len(tables.each)} tables")
    first = weights[0]
    checks.require_dtype("weight", first, [torch.uint8] if tables.bits else checks.TABLE_DTYPES)
    if flat:
        checks.require_shape("the flat weights", first, (tables.elements,))
        return
    for weight, table in zip(weights, tables.each, strict=True):
        checks.require_shape("a table's weight", weight, (table.rows, table.row_size))
        if weight.dtype != first.dtype or weight.device != first.device:
            raise TypeError(
                f"all tables need one dtype and one device, but table {table.number} is "
                f"{weight.dtype} on {weight.device}, and table 0 is {first.dtype} on {first.device}"
            )


def require_gradient(gradient: Tensor, bags: Bags) -> None:
    checks.require_one_device(gradient=gradient, indices=bags.indices)
    checks.require_dtype("gradient", gradient, [torch.float32])
    checks.require_shape("gradient", gradient, (bags.batch, bags.tables.width))


def contiguous(weights: Sequence[Tensor]) -> list[Tensor]:
    return [weight.contiguous() for weight in weights]


def empty_pooled(weights: Sequence[Tensor], lookup: Lookup) -> Tensor:
    """Return a tensor in the shape of the lookup's output. It takes fake tensors too."""
    # One meta tensor among real ones also leads here.
    checks.require_one_device(
        weight=weights[0],
        indices=lookup.indices,
        offsets=lookup.offsets,
        per_sample_weights=lookup.sample_weights,
    )
    ones = (1,) * len(lookup.dims)  # The sizes may be symbols, which the routes do not depend on.
    routed = tables_of(rows=ones, dims=ones, routes=lookup.routes)
    batch = (lookup.offsets.numel() - 1) // routed.keys
    width = sum(lookup.dims[feature.table.number] for feature in routed.features)
    return weights[0].new_empty(batch, width, dtype=torch.float32)
