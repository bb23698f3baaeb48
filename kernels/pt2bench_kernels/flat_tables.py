"""What modules share that keep all their tables in one flat tensor."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench_kernels.huge_pages import use_huge_pages
from pt2bench_kernels.lookups import Lookup
from pt2bench_kernels.tables import NO_PADDING, Tables, tables_of


class FlatTables(nn.Module):
    weights: Tensor
    bits = 0

    def __init__(self, tables: Sequence[tuple[int, int]], mode: str, backend: str) -> None:
        super().__init__()
        if mode not in ("sum", "mean"):
            raise ValueError(f"mode must be 'sum' or 'mean', not '{mode}'")
        self.rows = tuple(rows for rows, _ in tables)
        self.dims = tuple(dim for _, dim in tables)
        self.mean = mode == "mean"
        self.backend = backend

    @property
    def _layout(self) -> Tables:
        return tables_of(self.rows, self.dims, bits=self.bits)

    def _lookup(self, indices: Tensor, offsets: Tensor, sample_weights: Tensor | None) -> Lookup:
        return Lookup(
            indices=indices,
            offsets=offsets,
            sample_weights=sample_weights,
            rows=self.rows,
            dims=self.dims,
            routes="mean" if self.mean else "sum",
            padding=NO_PADDING,
            backend=self.backend,
        )

    def _allocate(self, dtype: torch.dtype, device: Any, huge_pages: bool) -> Tensor:
        weights = torch.empty(self._layout.elements, dtype=dtype, device=device)
        if huge_pages:
            use_huge_pages(weights)
        self._clear_gaps(weights)
        return weights

    def _clear_gaps(self, weights: Tensor) -> None:
        for table, following in itertools.pairwise(self._layout.each):
            weights[table.start + table.rows * table.row_size : following.start] = 0

    def tables(self) -> list[Tensor]:
        """A writable view of each table, with a row for each id."""
        return [table.of([self.weights.detach()]) for table in self._layout.each]

    def _shapes(self) -> list[list[int]]:
        return [[rows, dim, self.bits] for rows, dim in zip(self.rows, self.dims, strict=True)]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "shapes"] = torch.tensor(self._shapes(), device="cpu")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # The oldest checkpoints have no shapes, so only their size can be checked.
        shapes = state_dict.pop(prefix + "shapes", None)
        if shapes is not None and shapes.tolist() != self._shapes():
            error_msgs.append(
                f"the checkpoint of '{prefix}weights' has the tables "
                f"{_described(shapes.tolist())}, but this module has {_described(self._shapes())}"
            )
            return
        self._take_from(state_dict, prefix)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _take_from(self, state: dict[str, Any], prefix: str) -> None:
        """Remove what a subclass saved beside its tensors."""


def _described(shapes: list[list[int]]) -> str:
    text = str([(rows, dim) for rows, dim, _ in shapes])
    _, _, bits = shapes[0]
    if bits:
        text += f" in {bits} bits"
    return text
